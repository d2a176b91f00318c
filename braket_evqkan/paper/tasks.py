"""The paper's tasks as seeded points: five functions to fit, and a boundary to classify by.

Inputs are uniform on [0, 1] and targets lie in [-1, 1]. A seed fixes the test points whatever the
training size, and a larger training set starts with the smaller one.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_choice, require_count

MAX_POINTS = 10_000_000
MAX_SEED = 2**32 - 1

# The coefficients d0 to d7 of equation 9 that the paper's Table 5 lists for each method.
# fmt: off
TABLE_5 = {
    "qnn": (0.05032284, 0.56652581, 0.46472661, 0.06069136,
            0.85112123, 0.63853428, 0.46654711, 0.10255578),
    "vqkan": (0.96629125, 0.36456586, 0.84095567, 0.27823314,
              0.92940895, 0.96658072, 0.280281, 0.68565531),
    "avqkan": (0.95920638, 0.16102327, 0.85609211, 0.78577276,
               0.61996019, 0.76609034, 0.92957889, 0.6526101),
    "evqkan": (0.9378999, 0.89590818, 0.14850074, 0.48032931,
               0.9705268, 0.87458637, 0.90574578, 0.72820845),
    "transposed": (0.18577828, 0.72439646, 0.11626765, 0.8763747,
                   0.89123351, 0.57006874, 0.26581059, 0.68152472),
}
# fmt: on


class Points(NamedTuple):
    """Points to train on and points to test on."""

    x_train: Array
    y_train: Array
    x_test: Array
    y_test: Array


class TaskFunction(NamedTuple):
    """A function of four inputs in [0, 1], and the fixed range that is mapped onto [-1, 1]."""

    formula: str
    function: Callable[[Array], Array]
    low: float
    high: float

    def scaled(self, x: Array) -> Array:
        return _rescale(self.function(x), self.low, self.high)


def _equation_8(x: Array) -> Array:
    squares = (2 * x - 1) ** 2
    return np.exp(np.sin(squares[:, :2].sum(axis=1)) + np.sin(squares[:, 2:].sum(axis=1)))


FUNCTIONS = {
    "equation8": TaskFunction("equation 8", _equation_8, 1, np.e**2),
    "exponential": TaskFunction(
        "exp((x0-x1)²/(2(x2+0.1)))",
        lambda x: np.exp((x[:, 0] - x[:, 1]) ** 2 / (2 * (x[:, 2] + 0.1))),
        1,
        np.e**5,
    ),
    "logarithm": TaskFunction(
        "log(x0/x1)", lambda x: np.log(x[:, 0] / x[:, 1]), -np.log(1e13), np.log(1e13)
    ),
    "fraction": TaskFunction("1/(1+x0·x1)", lambda x: 1 / (1 + x[:, 0] * x[:, 1]), 0.5, 1),
    "radius": TaskFunction(
        "√(x0²+x1²+x2²)", lambda x: np.linalg.norm(x[:, :3], axis=1), 0, np.sqrt(3)
    ),
}


def fitting_task(
    name: str = "equation8", *, seed: int = 0, train_size: int = 10, test_size: int = 50
) -> Points:
    """Draw points of one of `FUNCTIONS`. Each has four inputs, whether it reads them all or not.

    >>> x_train, y_train, x_test, y_test = fitting_task(seed=3, train_size=200)
    >>> x_train.shape, y_test.shape
    ((200, 4), (50,))
    """
    target = FUNCTIONS[require_choice("The function", name, FUNCTIONS)]
    return _draw(target.scaled, 4, seed, train_size, test_size)


def classification_task(
    *,
    seed: int = 0,
    train_size: int = 10,
    test_size: int = 50,
    coefficients: Sequence[float] | None = None,
) -> Points:
    """Draw points of the unit square, labelled 1 above the boundary and -1 on or below it.

    `coefficients` are d0 to d7, such as a row of `TABLE_5`; without them the seed draws eight.
    The points do not depend on the boundary. A few training points may all have one label.
    """
    d = random_coefficients(seed) if coefficients is None else coefficients
    return _draw(
        lambda x: np.where(2 * x[:, 1] - 1 > boundary(2 * x[:, 0] - 1, d), 1, -1),
        2,
        seed,
        train_size,
        test_size,
    )


def random_coefficients(seed: int) -> list[float]:
    """The boundary that `classification_task` draws for `seed`."""
    return _generator(seed, stream=2).random(8).tolist()


def boundary(x0: Array, coefficients: Sequence[float]) -> Array:
    """Equation 9 at `x0` in [-1, 1], rescaled so that it spans [-1, 1] over that range."""
    d = np.asarray(coefficients, dtype=float)
    if d.shape != (8,) or not ((d >= 0) & (d <= 1)).all():
        raise InputError(f"A boundary takes eight coefficients from 0 to 1, not {coefficients!r}.")

    def curve(x: Array) -> Array:
        arc = d[2] * np.sqrt(1 - d[3] * x**2)
        return np.exp(d[0] * x + d[1]) + arc + np.cos(d[4] * x + d[5]) + np.sin(d[6] * x + d[7])

    span = curve(np.linspace(-1, 1, 2001))
    if np.ptp(span) < 1e-9:
        raise InputError(
            f"The coefficients {coefficients!r} give a flat curve, which cannot be rescaled to "
            "[-1, 1]. Raise d0, d4 or d6 above 0."
        )
    return _rescale(curve(x0), span.min(), span.max())


def _rescale(values: Array, low: float, high: float) -> Array:
    return 2 * (values - low) / (high - low) - 1


def _generator(seed: int, stream: int) -> np.random.Generator:
    # Apart from `default_rng(seed)`, which a model with the same seed draws its start from.
    return np.random.default_rng([require_count("seed", seed, 0, MAX_SEED), 1 + stream])


def _draw(
    target: Callable[[Array], Array], n_features: int, seed: int, train_size: int, test_size: int
) -> Points:
    require_count("train_size", train_size, 1, MAX_POINTS)
    require_count("test_size", test_size, 1, MAX_POINTS)
    x_train = _generator(seed, stream=0).random((train_size, n_features))
    x_test = _generator(seed, stream=1).random((test_size, n_features))
    return Points(x_train, target(x_train), x_test, target(x_test))
