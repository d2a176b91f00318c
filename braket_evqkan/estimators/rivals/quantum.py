"""The paper's quantum rivals on 4 qubits: trained by COBYLA, and run with shots on any device."""

from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from sklearn.utils.validation import check_is_fitted

from braket_evqkan.arrays import Array
from braket_evqkan.devices.compiler import compile_circuits
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.estimators.rivals.ansatz import (
    CANONICAL_LAYER,
    MAX_LAYERS,
    ROTATION_POOL,
    Ansatz,
    AnsatzGate,
    Reuploading,
    SplineRotations,
)
from braket_evqkan.estimators.rivals.base import Rival
from braket_evqkan.estimators.rivals.chain import RivalChain, RivalFile, build_circuits
from braket_evqkan.files import PathLike
from braket_evqkan.network.architecture import MAX_FEATURES
from braket_evqkan.options import RunKeywords, spelled_out
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import Rows, RunResult
from braket_evqkan.runs.setup import DeviceSetup, resolve
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.losses import AbsoluteError

if TYPE_CHECKING:
    from braket.circuits import Circuit
    from braket.devices import Device

MAX_EPOCHS = 200
MAX_CIRCUIT_ROWS = 20_000
# A rotation that commutes with all that follows it changes the loss by rounding alone.
_LEAST_GAIN = 1e-9


class QuantumRival(Rival):
    """After `fit`, `ansatz_.stages` lists the gates."""

    n_layers: int
    ansatz_: Ansatz
    _max_features = MAX_FEATURES

    @spelled_out
    def run(
        self,
        X: Any,
        device: "str | Device" = "local",
        shots: int | None = None,
        *,
        record: PathLike | None = None,
        **keywords: Unpack[RunKeywords],
    ) -> RunResult:
        """Predict from shots, just as `EVQKANRegressor.run` does. A VQKAN takes a round a layer.

        Args:
            X: The rows.
            device, shots, record: As for `EVQKANRegressor.run`.
        """
        setup, payment = resolve(keywords, device=device, shots=shots)
        return predict(self.experiment_to_run(X, setup), payment, record)

    def experiment_to_run(self, X: Any, setup: DeviceSetup) -> PredictionExperiment:
        """What `run` carries out for the rows `X` on the device of `setup`."""
        return PredictionExperiment.of(self.chain(), Rows.of(self._inputs(X).clip(0, 1)), setup)

    def chain(self) -> RivalChain:
        """The fitted rival as the code that measures sees it."""
        return _chain_of(self._file().model_dump_json())

    def save(self, path: PathLike) -> None:
        """Write the fitted rival to `path`. `braket_evqkan.load` reads it."""
        self._file().write(path)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the file at `path`, which `save` of this class wrote."""
        file = RivalFile.read(path)
        if not issubclass(kind := RIVALS[file.method], cls):
            raise InputError(f"{path} holds a {file.method}. Open it with braket_evqkan.load.")
        rival = kind().set_params(**file.settings)
        rival.ansatz_, rival.params_, rival.history_ = file.ansatz, file.params, file.history
        rival.n_features_in_ = file.n_features
        if file.feature_names:
            rival.feature_names_in_ = np.array(file.feature_names, dtype=object)
        return rival

    def _file(self) -> RivalFile:
        check_is_fitted(self, "params_")
        names = getattr(self, "feature_names_in_", None)
        settings = self.get_params().items()
        content = {
            "method": next(name for name, kind in RIVALS.items() if isinstance(self, kind)),
            "settings": {name: int(v) if isinstance(v, Integral) else None for name, v in settings},
            "n_features": self.n_features_in_,
            "feature_names": None if names is None else names.tolist(),
            "layers": getattr(self.ansatz_, "layers", ()),
            "params": np.ravel(self.params_).tolist(),
            "history": self.history_,
        }
        return RivalFile.parse(content, "This model", "Fit it again.")

    def circuits(self, X: Any, device: str = "local") -> list["Circuit"]:
        """Each row's whole last circuit in the gates of `device`, with exact features in it."""
        x = self._inputs(X)
        require_count("The number of rows to make circuits for", len(x), 1, MAX_CIRCUIT_ROWS)
        _, features = self.ansatz_.simulate(self.params_, x)
        batch = build_circuits(self.ansatz_, self.params_, features)
        return compile_circuits(batch, find_profile(device)).to_braket()

    def _outputs(self, params: Array, x: Array) -> Array:
        return self.ansatz_.outputs(params, x)

    def _depth(self) -> int:
        return require_count("n_layers", self.n_layers, 1, MAX_LAYERS)


class QNN(QuantumRival):
    """Each layer is Ry, a CZ ladder, `Rx(2x)`, Ry and a CZ ladder, from random angles."""

    def __init__(self, n_layers: int = 3, *, max_iter: int = 1000, random_state: int | None = 0):
        self.n_layers = n_layers
        self.max_iter = max_iter
        self.random_state = random_state

    def _train(self, x: Array, y: Array) -> tuple[Array, list[float]]:
        self.ansatz_ = Reuploading(self._depth(), x.shape[1])
        generator = np.random.default_rng(self.random_state)
        start = generator.uniform(0, 2 * np.pi, self.ansatz_.n_params)
        return minimize_cobyla(_loss(self.ansatz_, x, y), start, self.max_iter)


class VQKAN(QuantumRival):
    """Each layer turns every qubit about Y and every pair about ZY, by learned spline angles."""

    def __init__(self, n_layers: int = 3, *, max_iter: int = 1000):
        self.n_layers = n_layers
        self.max_iter = max_iter

    def _train(self, x: Array, y: Array) -> tuple[Array, list[float]]:
        self.ansatz_ = ansatz = SplineRotations((CANONICAL_LAYER,) * self._depth(), x.shape[1])
        start = np.zeros(ansatz.n_params)
        return minimize_cobyla(_loss(ansatz, x, y), start, self.max_iter)


class AdaptiveVQKAN(QuantumRival):
    """A VQKAN whose layers start as one X rotation of qubit 0, and grow between epochs.

    An epoch has up to `max_iter` trials. Before the next, the one- or two-qubit Pauli rotation
    that lowers the loss most, if any does, joins the end of a layer. `history_` leaves that
    search out.
    """

    def __init__(self, n_layers: int = 3, *, n_epochs: int = 15, max_iter: int = 1000):
        self.n_layers = n_layers
        self.n_epochs = n_epochs
        self.max_iter = max_iter

    def _train(self, x: Array, y: Array) -> tuple[Array, list[float]]:
        require_count("n_epochs", self.n_epochs, 1, MAX_EPOCHS)
        ansatz = SplineRotations(((AnsatzGate("X", (0,)),),) * self._depth(), x.shape[1])
        start = np.zeros(ansatz.n_params)
        params, losses = minimize_cobyla(_loss(ansatz, x, y), start, self.max_iter)
        for _ in range(self.n_epochs - 1):
            ansatz, params = _grow(ansatz, params, x, y)
            if np.array_equal(params, start):
                break  # Every further epoch would repeat the last one exactly.
            start = params
            params, more = minimize_cobyla(_loss(ansatz, x, y), start, self.max_iter)
            losses += more
        self.ansatz_ = ansatz
        return params, losses


RIVALS: dict[str, type[QuantumRival]] = {"QNN": QNN, "VQKAN": VQKAN, "AdaptiveVQKAN": AdaptiveVQKAN}


@lru_cache(maxsize=8)
def _chain_of(file: str) -> RivalChain:
    """A price and a run of the same rival share its families, which take a while to place."""
    return RivalChain(RivalFile.model_validate_json(file))


def _grow(
    ansatz: SplineRotations, params: Array, x: Array, y: Array
) -> tuple[SplineRotations, Array]:
    best, lowest = (ansatz, params), _loss(ansatz, x, y)(params)
    for layer in range(len(ansatz.layers)):
        for candidate in ROTATION_POOL:
            longer, padded = ansatz.grown(params, layer, candidate)
            loss = _loss(longer, x, y)(padded)
            if loss < lowest - _LEAST_GAIN:
                best, lowest = (longer, padded), loss
    return best


def _loss(ansatz: Ansatz, x: Array, y: Array) -> Callable[[Array], float]:
    weights = AbsoluteError.ranked(y).weights
    return lambda params: float(weights @ np.abs(ansatz.outputs(params, x) - y))
