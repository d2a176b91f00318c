"""Open a model file as the estimator that wrote it."""

from collections.abc import Mapping
from typing import Any

from braket_evqkan.errors import InputError
from braket_evqkan.estimators import model_file
from braket_evqkan.estimators.classifier import EVQKANClassifier
from braket_evqkan.estimators.regressor import EVQKANRegressor
from braket_evqkan.files import PathLike

Model = EVQKANRegressor | EVQKANClassifier
ESTIMATORS: dict[str, type[Model]] = {
    "regression": EVQKANRegressor,
    "classification": EVQKANClassifier,
}


def load(path: PathLike) -> Model:
    """Read a file written by `model.save`."""
    return from_json(model_file.read(path), source=str(path))


def from_json(document: Mapping[str, Any], source: str = "The model") -> Model:
    """Rebuild a model from its `to_json()`."""
    try:
        model = ESTIMATORS[document["task"]](**document["settings"])
        model_file.restore(model, document)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(
            f"{source} is damaged ({cause}). Restore the file from a copy, or fit again."
        ) from error
    return model
