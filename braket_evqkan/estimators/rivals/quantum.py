"""The paper's quantum rivals on 4 qubits: trained by COBYLA, and run with shots on any device."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np
from pydantic import Field, JsonValue, model_validator
from sklearn.utils.validation import check_is_fitted

from braket_evqkan import __version__
from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gate_family import GateFamily
from braket_evqkan.circuits.gates import Gate, gate, rotation
from braket_evqkan.devices.compiler import compile_circuits
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.documents import Document, Vector
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.estimators.rivals.ansatz import (
    CANONICAL_LAYER,
    MAX_LAYERS,
    N_QUBITS,
    ROTATION_POOL,
    Ansatz,
    AnsatzGate,
    Projected,
    Reuploading,
    SplineRotations,
)
from braket_evqkan.estimators.rivals.base import Rival
from braket_evqkan.files import PathLike
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.model.model import HistoryEntry
from braket_evqkan.network.architecture import MAX_FEATURES
from braket_evqkan.options import RunKeywords, spelled_out
from braket_evqkan.runs.chain import Chain, Predictor, Round, Setting
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import Rows, RunResult
from braket_evqkan.runs.setup import DeviceSetup, resolve
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.losses import AbsoluteError

if TYPE_CHECKING:
    from braket.circuits import Circuit
    from braket.devices import Device


_OUTPUT = ("ZZII",)
_FEATURES = ("ZIII", "IZII", "IIZI", "IIIZ")
# The quarter turns that carry one Pauli operator onto another.
_ONTO_Z = {"X": ("y", -np.pi / 2), "Y": ("x", np.pi / 2)}
_Z_ONTO_X = ("y", np.pi / 2)
TYPICAL_ROWS = 256
# Draws of the features' noise. They give its effect on the output within about a tenth.
DRAWS = 48

MAX_EPOCHS = 200
MAX_CIRCUIT_ROWS = 20_000
# A rotation that commutes with all that follows it changes the loss by rounding alone.
_LEAST_GAIN = 1e-9


class RivalFile(Document):
    """A fitted quantum rival. `layers` lists a VQKAN's gates; docs/formats.md has the rest."""

    KIND, VERSION = "rival", 2
    FIX = "Restore the file from a copy, or fit again."

    written_by: str = __version__
    method: Literal["QNN", "VQKAN", "AdaptiveVQKAN"]
    settings: dict[str, int | None]
    n_features: int = Field(ge=1, le=MAX_FEATURES)
    feature_names: list[str] | None
    layers: tuple[tuple[AnsatzGate, ...], ...] = Field(max_length=MAX_LAYERS)
    projected: bool = False
    params: Vector
    history: list[HistoryEntry]

    @cached_property
    def ansatz(self) -> Ansatz:
        n_inputs = N_QUBITS if self.projected else self.n_features
        n_weights = N_QUBITS * (1 + self.n_features) * self.projected
        n_layers = (len(self.params) - n_weights) // Reuploading(1, n_inputs).n_params
        inner = (
            SplineRotations(self.layers, n_inputs)
            if self.layers
            else Reuploading(n_layers, n_inputs)
        )
        return Projected(inner, self.n_features) if self.projected else inner

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if not {step for layer in self.layers for step in layer} <= set(ROTATION_POOL):
            raise ValueError("one of its gates is unknown")
        if (
            bool(self.layers) == (self.method == "QNN")
            or not 0 < len(self.params) == self.ansatz.n_params
            or not self.ansatz.stages[0]
        ):
            raise ValueError("its parameters do not fit its gates")
        return self


@dataclass(frozen=True, eq=False)
class RivalChain(Chain, Predictor):
    """Each stage of the ansatz is a round. No shot is discarded.

    A run knows a family by its name, so one that is `among_others` names them by its fingerprint.
    """

    KIND = "rival"

    file: RivalFile
    among_others: bool = False

    @property
    def chains(self) -> list[Self]:
        return [self]

    def stored(self) -> dict[str, JsonValue]:
        return self.file.model_dump(mode="json")

    @property
    def fingerprint(self) -> str:
        decisive = self.file.model_dump(mode="json", include={"n_features", "layers", "params"})
        decisive |= {"projected": True} if self.file.projected else {}
        return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()

    def own_error(self) -> str:
        return "It leaves out the model's own error."

    @property
    def row_size(self) -> int:
        return 4 * 2**N_QUBITS + sum(map(len, self.file.ansatz.stages))

    @property
    def extremes(self) -> list[tuple[float, float]]:
        return [(-1.0, 1.0)]

    def rounds(self, shots: Array, setup: DeviceSetup) -> tuple[Round, ...]:
        return self._rounds

    @cached_property
    def _rounds(self) -> tuple[Round, ...]:
        ansatz, params, rounds = self.file.ansatz, self.file.params, []
        _, features = ansatz.simulate(params, self.made_up(TYPICAL_ROWS, np.random.default_rng(0)))
        for stages in range(1, len(features) + 1):
            # A feature is (⟨Z⟩ + 1) / 2.
            half = 0.5 * (stages < len(features))
            strings = _FEATURES[: self.file.n_features] if half else _OUTPUT
            family = GateFamily(
                f"stages-{stages}" + f"-{self.fingerprint[:12]}" * self.among_others,
                build_circuits(ansatz, params, features[:stages]),
                strings,
            )
            setting = Setting(family, family.paulis, (1 - half) * np.eye(len(strings)))
            rounds.append(Round((setting,), np.full(len(strings), half)))
        return tuple(rounds)

    def angles(self, number: int, features: Array, earlier: Sequence[Array]) -> tuple[Array, ...]:
        added = self.file.ansatz.angles(self.file.params, number, features.T).T
        return (np.hstack([*earlier, added]),)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        return self.file.ansatz.outputs(self.file.params, x)[:, None], np.ones(len(x))

    def made_up(self, count: int, generator: np.random.Generator) -> Array:
        return generator.random((count, self.file.n_features))

    def fed_forward(self, x: Array, features: Sequence[Estimate]) -> Array:
        """The mean square of what random draws of that noise do to the exact output.

        Equation 1's arccosine has an infinite slope where it is clipped, so a tangent would not do.
        """
        ansatz, params = self.file.ansatz, self.file.params
        variances, axes = np.linalg.eigh(np.nan_to_num([each.covariance for each in features]))
        steps = axes * np.sqrt(variances.clip(0))[:, :, None]
        exact, variance = ansatz.outputs(params, x), np.zeros(len(x))
        for draw in np.random.default_rng(0).normal(size=(DRAWS, *variances.shape[::2])):
            nudges = np.einsum("srfa,sa->sfr", steps, draw)
            variance += (ansatz.outputs(params, x, nudges) - exact) ** 2 / DRAWS
        return variance[:, None, None]


def build_circuits(ansatz: Ansatz, params: Array, features: Sequence[Array]) -> CircuitBatch:
    """One circuit a row, with as many stages as there are `features`, each `[row, feature]`."""
    gates = []
    for stage, values in enumerate(features):
        angles = iter(ansatz.angles(params, stage, values.T))
        for step in ansatz.stages[stage]:
            gates += [gate("cz", *step.qubits)] if step.name == "CZ" else _turn(step, next(angles))
    return CircuitBatch(tuple(gates), tuple(range(N_QUBITS)), len(features[0]))


def _turn(step: AnsatzGate, angle: Array) -> list[Gate]:
    """Between two CZ gates, a turn of one qubit about X or Y is a turn about ZX or ZY."""
    if len(step.qubits) == 1:
        return [rotation(step.name.lower(), step.qubits[0], angle)]
    first, second, (control, target) = step.name[0], step.name[1], step.qubits
    changes = [(control, *_ONTO_Z[first])] if first != "Z" else []
    changes += [(target, *_Z_ONTO_X)] if second == "Z" else []
    return [
        *(rotation(axis, qubit, quarter) for qubit, axis, quarter in changes),
        gate("cz", control, target),
        rotation("y" if second == "Y" else "x", target, angle),
        gate("cz", control, target),
        *(rotation(axis, qubit, -quarter) for qubit, axis, quarter in changes),
    ]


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
            "layers": getattr(getattr(self.ansatz_, "inner", self.ansatz_), "layers", ()),
            "projected": isinstance(self.ansatz_, Projected),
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
