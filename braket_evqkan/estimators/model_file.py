"""The model file: versioned JSON with everything that a fitted estimator holds."""

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from braket_evqkan import __version__
from braket_evqkan.arrays import finite
from braket_evqkan.files import PathLike, read_document, write_document
from braket_evqkan.model.heads import ClassificationHead, RegressionHead
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.tables import Schema
from braket_evqkan.training.objective import Penalty

if TYPE_CHECKING:
    from braket_evqkan.estimators.fitted import Fitted

VERSION = 1
MAX_BYTES = 256 * 2**20
DECISIVE = ("task", "columns", "input_maps", "network", "outputs", "params", "head")
_SHAPE = ("n_qubits", "n_layers", "n_features", "n_splines", "start", "activation", "wiring")


def write(path: PathLike, body: Mapping[str, Any]) -> None:
    write_document(path, "model", VERSION, body)


def read(path: PathLike) -> dict[str, Any]:
    return read_document(path, "model", VERSION, max_bytes=MAX_BYTES)


def describe(model: "Fitted") -> dict[str, Any]:
    networks, penalty = [each.network for each in model.networks_], model.penalty_
    return {
        "written_by": __version__,
        "task": model.task,
        "settings": {name: _setting(value) for name, value in model.get_params().items()},
        "targets": model.target_names_,
        "columns": model.schema_.to_json(),
        "input_maps": model.input_maps_.to_json(),
        "network": {name: getattr(networks[0], name) for name in _SHAPE},
        "outputs": [[str(output) for output in network.outputs] for network in networks],
        "head": model.head_.to_json(),
        "held_out": model.held_out_,
        "notes": model.notes_,
        "outliers": model.outliers_.tolist(),
        "params": model.params_.tolist(),
        "penalty": penalty
        and {"acceptance": penalty.acceptance, "smoothness": penalty.smoothness.tolist()},
        "history": model.history_,
    }


def restore(model: "Fitted", document: Mapping[str, Any]) -> None:
    """Make `model` the fitted model that `document` describes, or raise if its parts disagree."""
    shape = {name: document["network"][name] for name in _SHAPE}
    Network(**shape, outputs=())  # Refuses sizes past the limits before anything is built.
    model._networks = tuple(
        Network(**shape, outputs=tuple(PauliSum.parse(text, shape["n_qubits"]) for text in texts))
        for texts in document["outputs"]
    )
    model.params_ = document["params"]
    model.schema_ = Schema.from_json(document["columns"])
    model.input_maps_ = InputMaps.from_json(document["input_maps"])
    head = RegressionHead if model.task == "regression" else ClassificationHead
    model.head_ = head.from_json(document["head"])
    if not shape["n_features"] == model.schema_.n_features == len(model.input_maps_.corners):
        raise ValueError("its parts disagree on the number of features")
    if model.head_.n_outputs != sum(len(network.outputs) for network in model._networks):
        raise ValueError("its parts disagree on the number of outputs")
    model.target_names_ = [str(name) for name in document["targets"]]
    if len(model.target_names_) != (model.head_.n_outputs if head is RegressionHead else 1):
        raise ValueError("its parts disagree on the number of targets")
    model.penalty_ = None
    if penalty := document["penalty"]:
        size, n_slots = shape["n_splines"], model._networks[0].n_slots
        matrices = (len(model.params_) // (size * n_slots), size, size)
        model.penalty_ = Penalty(
            finite(penalty["smoothness"], matrices), float(penalty["acceptance"])
        )
    model.held_out_ = document["held_out"] and dict(document["held_out"])
    model.notes_ = [str(note) for note in document["notes"]]
    model.outliers_ = np.array(document["outliers"], dtype=int)
    model.history_ = [dict(entry) for entry in document["history"]]


def _setting(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, str | PauliSum):
        return str(value)
    # What is left is a list of observables, or a random generator, whose state is not kept.
    return [str(item) for item in value] if isinstance(value, list | tuple) else None
