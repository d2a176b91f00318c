"""A quantum rival as Braket circuits, run with shots: one round for each of its stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gates import Gate, gate, rotation
from braket_evqkan.circuits.shape import Layout
from braket_evqkan.cost.batching import Demand, Round, Workload
from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.compiler import calibration_circuits, compile_circuits
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request, Sampler
from braket_evqkan.measurement.decoder import decode
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.paper.rivals.ansatz import Ansatz
from braket_evqkan.paper.rivals.simulation import N_QUBITS, AnsatzGate
from braket_evqkan.runs.device import open_device
from braket_evqkan.runs.options import DEFAULT_SHOTS
from braket_evqkan.runs.plan import Plan, digest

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
            result = device.plan._measure(device.sampler)
            return replace(result, receipt=device.paid.receipt()) if device.paid else result

    def _choices(self) -> dict[str, JsonValue]:
        rows = digest(self.params, self.x)
        return {"work": "rival", "model": repr(self.ansatz), "rows": rows, "shots": self.shots}

    def _requests(self, features: Sequence[Array]) -> list[Request]:
        profile, native, shots = self.profile, self.options.native, self.shots
        circuits = build_circuits(self.ansatz, self.params, features)
        batch = compile_circuits(circuits, profile, native=native)
        requests = [Request(batch, np.full(len(batch), shots))]
        if profile.noisy:  # Each round may end on other physical qubits.
            calibration = calibration_circuits(batch.measured_qubits, profile, native=native)
            requests.append(Request(calibration, np.full(2, shots), "calibration"))
        return requests

    def _measure(self, sampler: Sampler) -> RivalResult:
        n_features = self.x.shape[1]
        features, measured = [self.x], []
        for _ in self.ansatz.stages[1:]:
            signs = self._round(features, _FEATURES[:n_features], sampler)
            measured.append(signs.map(np.eye(n_features) / 2, 0.5))
            features.append(measured[-1].values)
        output = self._round(features, [_OUTPUT], sampler)
        variance = output.stderr[:, 0] ** 2
        for stage, estimate in enumerate(measured, start=1):
            variance += self._variance_fed_forward(stage, estimate.total_covariance)
        return RivalResult(output.values[:, 0], np.sqrt(variance))

    def _round(
        self, features: Sequence[Array], paulis: Sequence[str], sampler: Sampler
    ) -> Estimate:
        requests = self._requests(features)
        counts, *calibration = sampler.sample(requests)
        batch = requests[0].circuits
        pooled = not batch.verbatim
        readout = Readout.from_counts(calibration, pooled=pooled) if calibration else None
        return decode(counts, Layout(batch.measured_qubits, ()), paulis, readout)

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
