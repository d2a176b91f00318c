"""Running a fitted model with shots."""


class RunMixin:
    """Gives an estimator `run` and `circuits`."""
