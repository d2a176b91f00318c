"""The quantum methods of a comparison, each fitted to a user's table and used in the same way."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.documents import Document
from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.estimators.classifier import EVQKANClassifier
from braket_evqkan.estimators.inputs import as_table
from braket_evqkan.estimators.loading import Estimator, estimator_of
from braket_evqkan.estimators.regressor import EVQKANRegressor
from braket_evqkan.estimators.rivals import gradients
from braket_evqkan.estimators.rivals.ansatz import MAX_LAYERS, N_QUBITS
from braket_evqkan.estimators.rivals.quantum import QNN, VQKAN, AdaptiveVQKAN, QuantumRival
from braket_evqkan.files import PathLike
from braket_evqkan.model.file import ModelFile
from braket_evqkan.model.heads import ClassificationHead, Head, RegressionHead
from braket_evqkan.model.model import Model
from braket_evqkan.model.presets import Hyperparameters, build_networks
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import RunResult
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.training.fitting import Examples, fit_model, untrained_model
from braket_evqkan.training.lbfgs import thread_pools

QUANTUM = ("evqkan", "unentangled", "paper", "qnn", "vqkan", "avqkan")
HAS_QUBITS = ("evqkan", "unentangled", "paper")
PAPER_LAYERS = 3
# The paper's methods train on a random sample of a larger table: a step costs the cube of this.
MOST_ROWS = 1000
MAX_EFFORT = 100
_RIVALS = {
    "qnn": (QNN, gradients.train_qnn),
    "vqkan": (VQKAN, gradients.train_vqkan),
    "avqkan": (AdaptiveVQKAN, gradients.train_adaptive_vqkan),
}
_TIED = "The angles within each row of its grids were tied. Further training would part them."


class ScalingFile(Document):
    """From a user's table to a rival's inputs, and from its output to the target or the class.

    Each entry is that of a model file.
    """

    KIND = "scaling"

    task: JsonValue
    targets: JsonValue
    columns: JsonValue
    input_maps: JsonValue
    head: JsonValue


@dataclass(frozen=True, eq=False)
class QuantumFit(ABC):
    """A fitted method. It takes rows as the user has them, and answers in the user's terms."""

    qubits: int
    layers: int
    n_params: int

    @abstractmethod
    def predict(self, X: pd.DataFrame) -> Array:
        """The exact values or labels of the rows `X`."""

    @abstractmethod
    def experiment(self, X: pd.DataFrame, setup: DeviceSetup) -> PredictionExperiment:
        """The plan that measures the rows `X` on the device of `setup`."""

    @abstractmethod
    def read(self, result: RunResult) -> Array:
        """The values or labels in the `result` of such a plan. A lost row has NaN or None."""

    @abstractmethod
    def entanglement(self, X: pd.DataFrame) -> float:
        """The mean over the rows `X` of `EVQKANRegressor.entanglement`, or NaN for a rival."""

    @abstractmethod
    def save(self, path: PathLike) -> None:
        """Write a file for `braket_evqkan.load` to `path`, and a rival's scaling beside it."""


@dataclass(frozen=True, eq=False)
class _NetworkFit(QuantumFit):
    estimator: Estimator

    def predict(self, X: pd.DataFrame) -> Array:
        return self.estimator.predict(X)

    def experiment(self, X: pd.DataFrame, setup: DeviceSetup) -> PredictionExperiment:
        return self.estimator.experiment_to_run(X, setup)

    def read(self, result: RunResult) -> Array:
        return result.values

    def entanglement(self, X: pd.DataFrame) -> float:
        return float(self.estimator.entanglement(X).mean())

    def save(self, path: PathLike) -> None:
        self.estimator.save(path)


@dataclass(frozen=True, eq=False)
class _RivalFit(QuantumFit):
    """`scaling` lends its encoding, its input maps and its head. Its own network is not used."""

    rival: QuantumRival
    scaling: Model

    def predict(self, X: pd.DataFrame) -> Array:
        return self._answers(self.rival.predict(self._features(X)))

    def experiment(self, X: pd.DataFrame, setup: DeviceSetup) -> PredictionExperiment:
        return self.rival.experiment_to_run(self._features(X), setup)

    def read(self, result: RunResult) -> Array:
        return self._answers(result.values)

    def entanglement(self, X: pd.DataFrame) -> float:
        return np.nan

    def save(self, path: PathLike) -> None:
        self.rival.save(path)
        stored = ModelFile.of(self.scaling).model_dump(
            mode="json", include=set(ScalingFile.model_fields)
        )
        ScalingFile(**stored).write(Path(path).with_suffix(".scaling.json"))

    def _features(self, X: pd.DataFrame) -> Array:
        return self.scaling.prepare(as_table(X)).values

    def _answers(self, outputs: Array) -> Array:
        if isinstance(head := self.scaling.head, RegressionHead):
            return head.values(outputs[:, None])[:, 0]
        labels, lost = head.classes[head.logits(outputs[:, None]).argmax(axis=1)], np.isnan(outputs)
        return np.where(lost, np.array(None), labels) if lost.any() else labels


def fit_quantum(
    method: str,
    X: pd.DataFrame,
    y: pd.Series,
    *,
    classify: bool,
    groups: Array | None,
    qubits: int | None,
    layers: int | None,
    seed: int,
    effort: int = 1,
) -> QuantumFit:
    """Fit one method, with the encoding and scaling that EVQKAN learns from these rows.

    Args:
        method: One of `QUANTUM`. "unentangled" ties the angles within each row of a grid. With one
            layer, no circuit that a device runs then entangles anything. With more, the earlier
            layers still entangle the target with the qubits that choose the row.
        X, y, groups: As for `EVQKANRegressor.fit`, with one target.
        classify: Whether `y` holds labels. The paper's methods tell only two classes apart.
        qubits, layers: None takes the method's default. Only `HAS_QUBITS` read `qubits`.
        seed: Chooses where training starts.
        effort: Multiplies the training of the paper's methods. EVQKAN's ends by itself.
    """
    require_choice("method", method, QUANTUM)
    require_count("effort", effort, 1, MAX_EFFORT)
    blank = EVQKANClassifier() if classify else EVQKANRegressor()
    examples = blank.examples(X, y, groups=groups)
    settings = Hyperparameters("auto" if qubits is None else qubits, random_state=seed)
    if method in ("evqkan", "unentangled"):
        settings = settings if layers is None else replace(settings, n_layers=layers)
        tied = method == "unentangled"
        model = fit_model(examples, settings, seed, tied=tied)
        return _network_fit(replace(model, notes=(*model.notes, _TIED)) if tied else model)
    if classify and (n_classes := len(np.unique(examples.y))) > 2:
        raise InputError(
            f"{method} tells 2 classes apart, not {n_classes}. Leave it out, or merge classes."
        )
    settings = replace(settings, n_layers=PAPER_LAYERS if layers is None else layers)
    # More BLAS threads slow these small products, and make the result depend on the cores.
    with thread_pools().limit(limits=1, user_api="blas"):
        return _fit_by_gradients(method, examples, settings, seed, effort)


def _fit_by_gradients(
    method: str, examples: Examples, settings: Hyperparameters, seed: int, effort: int
) -> QuantumFit:
    scaling, rng = untrained_model(examples, Hyperparameters(), seed), np.random.default_rng(seed)
    rows = np.sort(rng.permutation(len(examples.y))[:MOST_ROWS])
    x, numbers = scaling.prepare(examples.table).values[rows], examples.y[rows].ravel()
    if isinstance(scaling.head, ClassificationHead):
        numbers = np.where(numbers == scaling.head.classes[1], 1.0, -1.0)
    targets = (numbers - numbers.mean()) / (numbers.std() or 1)
    if method == "paper":
        settings = _paper_settings(settings, examples.task, x.shape[1])
        networks = build_networks(settings, examples.task, len(x), x.shape[1], 1)
        found = gradients.train_paper(networks[0], x, targets, rng, effort)
        head = _head(scaling.head, numbers, *found.line())
        changes = {"hyperparameters": settings, "networks": networks, "penalty": None}
        return _network_fit(scaling.with_params(found.params, head=head, **changes))
    kind, train = _RIVALS[method]
    layers = require_count("layers", settings.n_layers, 1, MAX_LAYERS)
    ended, rival = train(layers, x, targets, rng, effort), kind(layers)
    rival.ansatz_, rival.params_, rival.history_ = ended.circuit.ansatz, ended.params, []
    rival.n_features_in_ = x.shape[1]
    scaling = replace(scaling, head=_head(scaling.head, numbers, *ended.line()))
    return _RivalFit(N_QUBITS, layers, len(ended.params), rival, scaling)


def _paper_settings(settings: Hyperparameters, task: str, n_features: int) -> Hyperparameters:
    """A row of the paper's grid reads one feature. With more features than rows, it reads all."""
    settings = replace(settings, preset="paper", wiring="dense")
    n_rows = build_networks(settings, task, 1, n_features, 1)[0].n_indices
    return settings if n_features > n_rows else replace(settings, wiring="row")


def _head(like: Head, numbers: Array, slope: float, offset: float) -> Head:
    """The head for a line from the output to the standardised `numbers`."""
    slope, offset = slope * numbers.std(), numbers.mean() + offset * numbers.std()
    if isinstance(like, ClassificationHead):
        # A fit `f` to labels of ±1 is a chance of (1 + f) / 2, whose logit is about 2f.
        signs = np.array([-1.0, 1.0])
        return ClassificationHead(like.classes, slope * signs[None], offset * signs)
    figures = np.array([[offset], [slope], [0], [0], [numbers.std() / abs(slope) if slope else 1]])
    return RegressionHead(figures[0], figures[1], figures[2], figures[3], figures[4], flat=True)


def _network_fit(model: Model) -> QuantumFit:
    network = model.networks[0]
    return _NetworkFit(network.n_qubits, network.n_layers, len(model.params), estimator_of(model))
