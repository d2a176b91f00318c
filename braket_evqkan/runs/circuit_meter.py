"""Measuring through real circuits and a sampler, and the demands that this will make of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.cost.batching import Demand
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.compiler import Template, calibration_circuits, compile_shape
from braket_evqkan.devices.placement import estimated_fidelity
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request, Sampler
from braket_evqkan.runs.meter import Meter, Probe, Reading
from braket_evqkan.runs.options import RunOptions
from braket_evqkan.runs.schedule import noise_scales, shots_per_circuit, tally_shots

# Each of the two calibration circuits gets this share of the run's shots, within these multiples
# of one row's shots: its error then stays below a row's own, at a small part of the price.
CALIBRATION_SHARE = 0.05
CALIBRATION_MULTIPLES = (0.25, 4)
MIN_CALIBRATION_SHOTS = 100


@dataclass(frozen=True)
class Bench:
    """A device with the options that shape its circuits."""

    profile: Profile
    options: RunOptions

    @property
    def scales(self) -> tuple[int, ...]:
        return noise_scales(self.options, self.profile)

    def template(self, shape: Shape, scale: int = 1) -> Template:
        return compile_shape(shape, self.profile, native=self.options.native, fold=scale)

    def fidelity(self, shape: Shape) -> float:
        """The chance that a shot suffers no error, as far as the device's calibration tells."""
        chip = self.profile.chip
        if not (chip and (batch := self.template(shape).example).verbatim):
            return 1.0
        return estimated_fidelity(batch.gates, batch.measured_qubits, chip)

    def survival(self, shape: Shape, acceptance: Array) -> Array:
        """The share of shots that survive at worst: if any error makes a shot read at random."""
        fidelity, by_chance = (
            self.fidelity(shape),
            0.5 ** len(self.template(shape).layout.postselected),
        )
        return fidelity * acceptance + (1 - fidelity) * by_chance

    def demands(self, shape: Shape, shots: Array, purpose: str) -> list[Demand]:
        """What a probe with `shots` [row] will request. Circuits that cannot run are refused."""
        levels, rows = tally_shots(shots)
        each, level = np.unique(
            shots_per_circuit(levels, shape.strata, self.profile), return_inverse=True
        )
        circuits = np.bincount(level, rows).astype(int) * shape.strata
        demands = []
        for scale in self.scales:
            batch = self.template(shape, scale).example
            demands += [
                self._demand(batch, _purpose_at(purpose, scale), int(number), int(amount))
                for number, amount in zip(circuits, each, strict=True)
            ]
        return demands

    def calibration(self, shapes: Iterable[Shape], shots: Array) -> list[Request]:
        """The circuits that measure the readout errors for `shapes`, if those get corrected."""
        if not (self.profile.noisy and self.options.readout_correction):
            return []
        needed = {self.template(shape).measured_qubits for shape in shapes}
        if self.profile.paid:
            # One pair, so that the price does not depend on where that day's circuits lie.
            # It could be too wide for an emulator.
            needed = {tuple(sorted({qubit for qubits in needed for qubit in qubits}))}
        levels, rows = tally_shots(shots)
        least, most = (multiple * levels[-1] for multiple in CALIBRATION_MULTIPLES)
        if self.options.precision:
            least = levels[-1]
        amount = np.clip(CALIBRATION_SHARE * (levels @ rows), least, most)
        amount = max(int(amount), MIN_CALIBRATION_SHOTS, self.profile.min_shots)
        return [
            Request(
                calibration_circuits(qubits, self.profile, native=self.options.native),
                np.full(2, amount),
                "calibration",
            )
            for qubits in _widest(needed)
        ]

    def calibration_demands(self, calibration: Sequence[Request]) -> list[Demand]:
        return [self._demand(r.circuits, r.purpose, 2, int(r.shots[0])) for r in calibration]

    def _demand(self, batch: CircuitBatch, purpose: str, circuits: int, shots: int) -> Demand:
        # More shots than a task takes are spread over several tasks.
        check_circuits(batch, min(shots, self.profile.max_shots), self.profile)
        return Demand(purpose, circuits, shots, batch.n_gates, len(batch.measured_qubits))


class CircuitMeter(Meter):
    """Sends each round as one call of `sampler`, with `calibration` ahead of the first."""

    def __init__(self, sampler: Sampler, bench: Bench, calibration: Sequence[Request] = ()) -> None:
        super().__init__(bench.scales)
        self._sampler, self._bench = sampler, bench
        self._uncalibrated = list(calibration)
        self.pooled_readout = any(not request.circuits.verbatim for request in calibration)

    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        requests, layouts = list(self._uncalibrated), []
        for probe in probes:
            shape = probe.setting.shape
            shots = shots_per_circuit(probe.shots, shape.strata, self._bench.profile)
            for scale in self.scales:
                template = self._bench.template(shape, scale)
                circuits = template.bind(probe.start_angles, probe.angles)
                purpose = _purpose_at(probe.purpose, scale)
                requests.append(Request(circuits, shots.repeat(shape.strata), purpose))
                layouts.append(template.layout)
        counts = iter(self._sampler.sample(requests))
        self.calibrations += [next(counts) for _ in self._uncalibrated]
        self._uncalibrated = []
        readings = map(Reading, layouts, counts)
        return [[next(readings) for _ in self.scales] for _ in probes]


def _purpose_at(purpose: str, scale: int) -> str:
    return purpose if scale == 1 else "mitigation"


def _widest(needed: set[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Choose sets of qubits, widest first, until every qubit is in one."""
    chosen: list[tuple[int, ...]] = []
    for qubits in sorted(needed, key=lambda qubits: (-len(qubits), qubits)):
        if set(qubits).difference(*chosen):
            chosen.append(qubits)
    return chosen
