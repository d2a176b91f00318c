"""Open a model file as the estimator that wrote it."""

from braket_evqkan.estimators.classifier import EVQKANClassifier
from braket_evqkan.estimators.regressor import EVQKANRegressor
from braket_evqkan.files import PathLike
from braket_evqkan.model.file import ModelFile
from braket_evqkan.model.model import Model

Estimator = EVQKANRegressor | EVQKANClassifier
ESTIMATORS: dict[str, type[Estimator]] = {
    "regression": EVQKANRegressor,
    "classification": EVQKANClassifier,
}


def load(path: PathLike) -> Estimator:
    """Read the file at `path`, which `model.save` or `evqkan fit` wrote."""
    return estimator_of(ModelFile.read(path).model)


def estimator_of(model: Model) -> Estimator:
    """The regressor or the classifier that holds `model`."""
    return ESTIMATORS[model.task].from_model(model)
