"""Open a model file as the estimator that wrote it."""

from braket_evqkan.estimators.classifier import EVQKANClassifier
from braket_evqkan.estimators.regressor import EVQKANRegressor
from braket_evqkan.estimators.rivals.quantum import QuantumRival, RivalFile
from braket_evqkan.files import PathLike
from braket_evqkan.model.file import ModelFile
from braket_evqkan.model.model import Model

Estimator = EVQKANRegressor | EVQKANClassifier
ESTIMATORS: dict[str, type[Estimator]] = {
    "regression": EVQKANRegressor,
    "classification": EVQKANClassifier,
}


def load(path: PathLike) -> Estimator | QuantumRival:
    """Read the file at `path`, which `evqkan fit` or the `save` of a model or a rival wrote."""
    return QuantumRival.load(path) if RivalFile.is_at(path) else load_evqkan(path)


def load_evqkan(path: PathLike) -> Estimator:
    return estimator_of(ModelFile.read(path).model)


def estimator_of(model: Model) -> Estimator:
    """The regressor or the classifier that holds `model`."""
    return ESTIMATORS[model.task].from_model(model)
