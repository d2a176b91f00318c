"""The paper's quantum rivals on 4 qubits: trained by COBYLA, and run with shots on any device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gates import Gate, gate, rotation
from braket_evqkan.circuits.shape import Layout
from braket_evqkan.cost.batching import Demand, Round, Workload
from braket_evqkan.cost.money import Amount
from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.compiler import calibration_circuits, compile_circuits
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.devices.sampler import Recalibrated, Request
from braket_evqkan.errors import require_count
from braket_evqkan.files import PathLike
from braket_evqkan.measurement.decoder import decode
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.paper.rivals.ansatz import (
    CANONICAL_LAYER,
    N_QUBITS,
    ROTATION_POOL,
    Ansatz,
    AnsatzGate,
    Reuploading,
    SplineRotations,
)
from braket_evqkan.paper.rivals.base import Rival
from braket_evqkan.runs.device import OpenDevice, open_device
from braket_evqkan.runs.options import DEFAULT_SHOTS, RunOptions, pick
from braket_evqkan.runs.plan import Plan, digest
from braket_evqkan.runs.schedule import DeviceSetup
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.losses import AbsoluteError

_OUTPUT = "ZZII"
_FEATURES = ("ZIII", "IZII", "IIZI", "IIIZ")
# The quarter turns that carry one Pauli operator onto another.
_ONTO_Z = {"X": ("y", -np.pi / 2), "Y": ("x", np.pi / 2)}
_Z_ONTO_X = ("y", np.pi / 2)


@dataclass(frozen=True, eq=False)
class RivalResult:
    """`stderr` is shot noise about the exact output, and says nothing of the model's own error.

    `receipt` holds a paid run's tasks and cost.
    """

    values: Array
    stderr: Array
    receipt: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class RivalPlan(Plan):
    """Predicting the rows `x` with a rival's `ansatz`."""

    ansatz: Ansatz
    params: Array
    x: Array

    @property
    def shots(self) -> int:
        return max(self.options.shots or DEFAULT_SHOTS, self.profile.min_shots)

    @cached_property
    def workload(self) -> Workload:
        """Angles change no gate, so the inputs can stand in for the features yet to be measured."""
        rounds = []
        for stages in range(1, len(self.ansatz.stages) + 1):
            requests = self._requests([self.x] * stages)
            rounds.append(Round(tuple(_demand(request, self.profile) for request in requests)))
        return Workload(self.profile, tuple(rounds))

    def check(self) -> None:
        """Four qubits fit every simulator, and a rival discards no shot."""

    def carry_out(self, payment: Payment) -> RivalResult:
        with open_device(self, payment) as device:
            result = device.plan._measure(device)
            return replace(result, receipt=device.paid.receipt()) if device.paid else result

    def _choices(self) -> dict[str, JsonValue]:
        rows = digest(self.params, self.x)
        return {"work": "rival", "model": repr(self.ansatz), "rows": rows, "shots": self.shots}

    def _requests(self, features: Sequence[Array]) -> list[Request]:
        profile, native, shots = self.profile, self.options.native, self.shots
        circuits = build_circuits(self.ansatz, self.params, features)
        batch = compile_circuits(circuits, profile, native=native)
        requests = []
        if profile.noisy:  # Each round may end on other physical qubits.
            calibration = calibration_circuits(batch.measured_qubits, profile, native=native)
            requests.append(Request(calibration, np.full(2, shots), "calibration"))
        # The rows come last, so that any that run before a recalibration can be corrected.
        return [*requests, Request(batch, np.full(len(batch), shots))]

    def _measure(self, device: OpenDevice) -> RivalResult:
        n_features = self.x.shape[1]
        features, measured = [self.x], []
        for _ in self.ansatz.stages[1:]:
            signs = self._round(features, _FEATURES[:n_features], device)
            measured.append(signs.map(np.eye(n_features) / 2, 0.5))
            features.append(measured[-1].values)
        output = self._round(features, [_OUTPUT], device)
        variance = output.stderr[:, 0] ** 2
        for stage, estimate in enumerate(measured, start=1):
            variance += self._variance_fed_forward(stage, estimate.total_covariance)
        return RivalResult(output.values[:, 0], np.sqrt(variance))

    def _round(
        self, features: Sequence[Array], paulis: Sequence[str], device: OpenDevice
    ) -> Estimate:
        """Measure every row. Those that a recalibration cuts off are placed anew."""
        requests = (self.on(device.paid.profile) if device.paid else self)._requests(features)
        try:
            *calibration, counts = device.sampler.sample(requests)
        except Recalibrated as change:
            *calibration, counts = change.counts
        ran = (counts.shots > 0) & all(each.shots.all() for each in calibration)
        batch, parts = requests[-1].circuits, []
        if ran.any():
            pooled = not batch.verbatim
            readout = Readout.from_counts(calibration, pooled=pooled) if calibration else None
            counts = replace(counts, table=counts.table[np.flatnonzero(ran)])
            parts.append(decode(counts, Layout(batch.measured_qubits, ()), paulis, readout))
        if not ran.all():
            parts.append(self._round([values[~ran] for values in features], paulis, device))
        order = np.argsort(np.argsort(~ran, kind="stable"))
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Estimate(*(np.concatenate(column)[order] for column in columns))

    def _variance_fed_forward(self, stage: int, covariance: Array) -> Array:
        """Move a stage's features by one standard error, both ways along each independent axis.

        Equation 1's arccosine has an infinite slope where it is clipped, so a tangent would not do.
        """
        variances, axes = np.linalg.eigh(covariance)
        exact = self.ansatz.outputs(self.params, self.x)
        nudges = np.zeros((len(self.ansatz.stages), *self.x.T.shape))
        variance = np.zeros(len(self.x))
        for step in (axes * np.sqrt(variances.clip(0))[:, None]).T:
            for sign in (1, -1):
                nudges[stage] = sign * step
                variance += (self.ansatz.outputs(self.params, self.x, nudges) - exact) ** 2 / 2
        return variance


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


def _demand(request: Request, profile: Profile) -> Demand:
    batch, shots = request.circuits, int(request.shots[0])
    check_circuits(batch, min(shots, profile.max_shots), profile)  # More take several tasks.
    return Demand(request.purpose, len(batch), shots, batch.n_gates, len(batch.measured_qubits))


if TYPE_CHECKING:
    from braket.circuits import Circuit

MAX_LAYERS = 24
MAX_EPOCHS = 200
MAX_CIRCUIT_ROWS = 20_000
# A rotation that commutes with all that follows it changes the loss by rounding alone.
_LEAST_GAIN = 1e-9


class QuantumRival(Rival):
    """After `fit`, `ansatz_.stages` lists the gates."""

    n_layers: int
    ansatz_: Ansatz
    _max_features = N_QUBITS

    def run(
        self,
        X: Any,
        device: str = "local",
        shots: int = DEFAULT_SHOTS,
        *,
        seed: int | None = None,
        max_cost: Amount | None = None,
        budget: Amount | None = None,
        prices: Mapping[str, Amount] | None = None,
        tags: Mapping[str, str] | None = None,
        debias: bool = Payment.debias,
        reservation_arn: str | None = None,
        resume: bool | str = Payment.resume,
        poll_timeout: float = Payment.poll_timeout,
        s3_folder: str | None = None,
        ledger: PathLike | None = None,
    ) -> RivalResult:
        """Predict from `shots` shots a row and round, on any device that EVQKAN runs on.

        A VQKAN takes one round a layer. On a noisy device each round has two more circuits, which
        correct the readout.

        Args:
            X: The rows.
            device, shots, seed, max_cost, budget, prices, tags, debias, reservation_arn, resume,
                poll_timeout, s3_folder, ledger: As for `EVQKANRegressor.run`.
        """
        payment = pick(Payment, locals())
        options = RunOptions("local" if device == "exact" else device, shots, seed=seed)
        setup, x = DeviceSetup.resolve(options, payment), self._circuit_inputs(X)
        return RivalPlan(setup, self.ansatz_, self.params_, x).carry_out(payment)

    def circuits(self, X: Any, device: str = "local") -> list["Circuit"]:
        """Each row's last circuit as `device` would get it, with exact features between layers."""
        x = self._circuit_inputs(X)
        _, features = self.ansatz_.simulate(self.params_, x)
        batch = build_circuits(self.ansatz_, self.params_, features)
        return compile_circuits(batch, find_profile(device)).to_braket()

    def _circuit_inputs(self, X: Any) -> Array:
        x = self._inputs(X)
        require_count("The number of rows to make circuits for", len(x), 1, MAX_CIRCUIT_ROWS)
        return x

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
        self.ansatz_ = Reuploading(self._depth())
        generator = np.random.default_rng(self.random_state)
        start = generator.uniform(0, 2 * np.pi, self.n_layers * 2 * N_QUBITS)
        return minimize_cobyla(_loss(self.ansatz_, x, y), start, self.max_iter)


class VQKAN(QuantumRival):
    """Each layer turns every qubit about Y and every pair about ZY, by learned spline angles."""

    def __init__(self, n_layers: int = 3, *, max_iter: int = 1000):
        self.n_layers = n_layers
        self.max_iter = max_iter

    def _train(self, x: Array, y: Array) -> tuple[Array, list[float]]:
        self.ansatz_ = ansatz = SplineRotations((CANONICAL_LAYER,) * self._depth())
        start = np.zeros(ansatz.first_param(self.n_layers))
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
        ansatz = SplineRotations(((AnsatzGate("X", (0,)),),) * self._depth())
        start = np.zeros(ansatz.first_param(self.n_layers))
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
