"""Measuring networks on a device, round by round.

A layer's angles come from the features that the round before measured, so a network of `L` layers
takes `L` rounds. A measurer turns each round's angles into postselected estimates.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from typing import NamedTuple, Protocol

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Layout, Shape
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request, Sampler
from braket_evqkan.devices.simulator import draw_shots
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.controls import RemainingBias
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import decode, stratum_signs
from braket_evqkan.measurement.estimate import Estimate, join_quantities
from braket_evqkan.measurement.mitigation import Recalibration, extrapolate
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.measurement.settings import weights_of
from braket_evqkan.network import TrainedNetwork, postselected_states
from braket_evqkan.progress import progress
from braket_evqkan.runs.schedule import (
    DeviceSetup,
    Rounds,
    Schedule,
    Setting,
    purpose_at,
    round_observables,
    shots_per_circuit,
)

# The rows of each matrix are the bras of the letter's +1 and -1 eigenstates.
EIGENBRAS = {
    "X": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "Y": np.array([[1, -1j], [1, 1j]]) / np.sqrt(2),
    "Z": np.eye(2),
}
# No circuit is starved of shots on the word of the exact model.
_LEAST_SPREAD = 0.2


@dataclass(frozen=True, eq=False)
class Probe:
    """Measure one setting for some rows.

    `start_angles` is [row, qubit, 2], `angles` [row, layer, i, j] and `shots` [row], summed over a
    row's circuits. `rows` and `network` only say in a run record what was measured.
    """

    setting: Setting
    start_angles: Array
    angles: Array
    shots: Array
    purpose: str = "prediction"
    rows: Array | None = None
    network: int = 0


@dataclass(frozen=True, eq=False)
class Reading:
    """The counts of one probe at one noise scale."""

    layout: Layout
    counts: Counts


class Measurer(ABC):
    """Turns probes into mitigated estimates. Set `log` to a list to keep what was read."""

    def __init__(self, scales: tuple[int, ...] = (1,)) -> None:
        self.scales = scales
        self.readout: Readout | None = None
        self.calibrations: list[Counts] = []
        self.pooled_readout = False
        self.log: list[tuple[Probe, list[Reading]]] | None = None

    @abstractmethod
    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        """Measure the probes as one round; each estimate's quantities are its setting's strings."""


class LoneMeasurer(Measurer):
    """Runs each circuit by itself, and corrects all of them by one calibration of the readout."""

    @abstractmethod
    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        """Return each probe's reading at each noise scale."""

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        found = list(zip(probes, self.read(probes), strict=True)) if probes else []
        if self.log is not None:
            self.log.extend(found)
        if self.calibrations and self.readout is None:
            self.readout = Readout.from_counts(self.calibrations, pooled=self.pooled_readout)
        return [
            extrapolate(
                [decode(r.counts, r.layout, probe.setting.paulis, self.readout) for r in readings],
                self.scales,
            )
            for probe, readings in found
        ]


class ExactMeasurer(LoneMeasurer):
    """Draws the counts that noiseless circuits would give from the exact engine's states.

    Without a generator, counts are their expectations. `profile` sets the least shots.
    """

    def __init__(
        self,
        profile: Profile,
        generator: np.random.Generator | None,
        scales: tuple[int, ...] = (1,),
    ) -> None:
        super().__init__(scales)
        self._profile = profile
        self._generator = generator

    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        return [[self._read(probe)] * len(self.scales) for probe in probes]

    def _read(self, probe: Probe) -> Reading:
        shape = probe.setting.shape
        layout, qubits, outcomes, rotation = _stand_for_circuits(shape)
        states = postselected_states(probe.start_angles, probe.angles)
        if rotation is not None:
            states = states @ rotation
        chances = np.empty((len(states) * shape.strata, len(outcomes)))
        chances[:, :-1] = (states.real**2 + states.imag**2).reshape(len(chances), -1) * shape.strata
        chances[:, -1] = 1 - chances[:, :-1] @ np.ones(len(outcomes) - 1)
        shots = shots_per_circuit(probe.shots, shape.strata, self._profile).repeat(shape.strata)
        table = draw_shots(shots, chances.clip(0, 1), self._generator)
        return Reading(layout, Counts(qubits, outcomes, table))


def stratum_spreads(probe: Probe, noise: float) -> Array:
    """[row, stratum]: the standard deviation that one shot of each circuit adds to the values.

    `noise` is the variance that the device adds to a surviving shot.
    """
    shape, paulis = probe.setting.shape, probe.setting.paulis
    if shape.strata == 1:
        return np.ones((len(probe.angles), 1))
    states = postselected_states(probe.start_angles, probe.angles).reshape(-1, shape.strata, 2)
    chances = shape.strata * np.abs(states @ EIGENBRAS.get(shape.basis[0], np.eye(2)).T) ** 2
    support = np.array([[letter != "I" for letter in pauli] for pauli in paulis])
    kept = chances.sum(axis=2, keepdims=True)
    signed = np.where(support[:, 0], chances[..., :1] - chances[..., 1:], kept)
    signed = signed * stratum_signs(support[:, 1:])
    values = signed.sum(axis=1, keepdims=True) / kept.sum(axis=1, keepdims=True).clip(1e-300)
    variance = kept * (1 + noise + values**2) - 2 * values * signed - (signed - values * kept) ** 2
    return np.sqrt(variance.mean(axis=2).clip(0) + _LEAST_SPREAD**2)


@cache
def _stand_for_circuits(shape: Shape) -> tuple[Layout, tuple[int, ...], Array, Array | None]:
    """Describe the counts: the measured work qubits, and one more that marks a discarded shot."""
    n_work = 1 if shape.strata > 1 else shape.n_qubits
    layout = Layout((*range(n_work), *[None] * (shape.n_qubits - n_work)), (n_work,))
    outcomes = np.arange(2**n_work + 1)[:, None] >> np.arange(n_work + 1) & 1
    rotation = reduce(np.kron, [EIGENBRAS[letter] for letter in reversed(shape.basis)]).T
    diagonal = set(shape.basis) == {"Z"}
    return layout, tuple(range(n_work + 1)), outcomes, None if diagonal else rotation


class CircuitMeasurer(LoneMeasurer):
    """Sends each round as one call of `sampler`, with `calibration` ahead of the first.

    Work that goes on from a checkpoint passes the calibration's counts as `measured`.
    """

    def __init__(
        self,
        sampler: Sampler,
        setup: DeviceSetup,
        calibration: Sequence[Request] = (),
        measured: Sequence[Counts] = (),
    ) -> None:
        super().__init__(setup.scales)
        self._sampler, self._setup = sampler, setup
        self.calibrations = list(measured)
        self._uncalibrated = [] if measured else list(calibration)
        self.pooled_readout = any(not request.circuits.verbatim for request in calibration)

    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        requests, layouts = list(self._uncalibrated), []
        for probe in probes:
            shape = probe.setting.shape
            shots = shots_per_circuit(probe.shots, shape.strata, self._setup.profile)
            for scale in self.scales:
                template = self._setup.template(shape, scale)
                circuits = template.bind(probe.start_angles, probe.angles)
                purpose = purpose_at(probe.purpose, scale)
                requests.append(Request(circuits, shots.repeat(shape.strata), purpose))
                layouts.append(template.layout)
        counts = iter(self._sampler.sample(requests))
        self.calibrations += [next(counts) for _ in self._uncalibrated]
        self._uncalibrated = []
        readings = map(Reading, layouts, counts)
        return [[next(readings) for _ in self.scales] for _ in probes]


def add_feature_noise(
    trained: TrainedNetwork, x: Array, features: Sequence[Estimate], outputs: Estimate
) -> Estimate:
    """Add each earlier round's noise to that of the outputs. Rounds have independent shots."""
    measured = np.stack([estimate.values for estimate in features], axis=1)
    measured = np.nan_to_num(measured, nan=0.5).clip(0, 1)
    step = trained.network.chunk_rows
    slopes = np.concatenate(
        [
            _slopes(trained, x[start : start + step], measured[start : start + step])
            for start in range(0, len(x), step)
        ],
        axis=1,
    )
    covariance, shifts = outputs.covariance, outputs.shifts
    for slope, estimate in zip(slopes, features, strict=True):
        covariance = covariance + slope @ estimate.covariance @ slope.mT
        shifts = shifts + slope @ estimate.shifts
    return replace(outputs, covariance=covariance, shifts=shifts)


def _slopes(trained: TrainedNetwork, x: Array, measured: Array) -> Array:
    """Return d output / d feature as [round, row, output, feature].

    They are taken halfway between the exact features and the measured ones. That is the slope of
    the chord between them, which stays right where the noise is too large for a tangent.
    """
    network, params = trained.network, trained.params
    halfway = (network.forward(params, x, taped=False).features + measured) / 2
    there = network.forward(params, x, halfway)
    seeds = np.eye(len(network.outputs))
    slopes = [there.backward(np.tile(seed, (len(x), 1)))[1] for seed in seeds]
    return np.array(slopes).transpose(2, 1, 0, 3)


# About 16 MB for the largest array of a chunk.
CHUNK_NUMBERS = 2**21
MAX_CHUNK_ROWS = 4096


class RowGroup(NamedTuple):
    """Rows that are measured for one purpose. `first` is the number of the first in its table."""

    x: Array
    shots: Array
    purpose: str = "prediction"
    first: int = 0


class RoundSequence:
    """One network's way through its rounds, for one group of rows."""

    def __init__(
        self, trained: TrainedNetwork, rounds: Rounds, group: RowGroup, number: int
    ) -> None:
        self._trained, self._rounds, self._group, self._number = trained, rounds, group, number
        network, n_rows = trained.network, len(group.x)
        self._start_angles = network.start_angles(group.x)
        self._angles = np.zeros((n_rows, network.n_layers, network.n_indices, network.n_indices))
        self._alive = np.ones(n_rows, dtype=bool)
        self.estimates: list[Estimate] = []

    def probes(self) -> list[Probe]:
        """Return the next round's probes. A row that was lost is not measured again."""
        layer = len(self.estimates)
        if layer == len(self._rounds) or not self._alive.any():
            return []
        x, shots, purpose, first = self._group
        rows = slice(None) if self._alive.all() else self._alive
        numbers = first + np.flatnonzero(self._alive)
        features = self.estimates[-1].values[rows].clip(0, 1) if layer else x
        network, params = self._trained.network, self._trained.params
        depth = network.round_depths[layer]
        self._angles[rows, layer:depth] = network.round_angles(params, layer, features)
        circuits = self._start_angles[rows], self._angles[rows, :depth], shots[rows]
        return [
            Probe(setting, *circuits, purpose, numbers, self._number)
            for setting in self._rounds[layer]
        ]

    def absorb(self, found: Sequence[Estimate]) -> None:
        """Take the estimates of the probes that `probes` has just returned."""
        if not found:
            return
        network, layer = self._trained.network, len(self.estimates)
        sums = round_observables(network, layer)
        constant = weights_of(sums, ("I" * network.n_qubits,))[0]
        first, *others = (
            estimate.map(weights_of(sums, setting.paulis), constant if place == 0 else 0.0)
            for place, (setting, estimate) in enumerate(
                zip(self._rounds[layer], found, strict=True)
            )
        )
        self.estimates.append(sum(others, first).spread(self._alive))
        self._alive = ~self.estimates[-1].lost

    def outputs(self) -> Estimate:
        """Return the outputs, with the noise of every round in their error bars."""
        *earlier, last = self.estimates
        if len(self.estimates) < len(self._rounds):
            unknown = np.full((last.values.shape[1], len(self._trained.network.outputs)), np.nan)
            last = last.map(unknown)
        elif earlier:
            last = add_feature_noise(self._trained, self._group.x, earlier, last)
        if self._alive.all():
            return last
        # A lost row reports the round in which it was lost.
        kept, shots = last.kept, last.shots
        for estimate in reversed(earlier):
            kept = np.where(shots > 0, kept, estimate.kept)
            shots = np.where(shots > 0, shots, estimate.shots)
        return replace(last, kept=kept, shots=shots)


class RoundByRound(Protocol):
    def probes(self) -> list[Probe]:
        """Return what the next round is to measure."""

    def absorb(self, found: Sequence[Estimate]) -> None:
        """Take the estimates of those probes."""


def measure_rounds(sequences: Sequence[RoundByRound], n_rounds: int, measurer: Measurer) -> None:
    """Take all of `sequences` through rounds that they share."""
    for _ in range(n_rounds):
        asked = [sequence.probes() for sequence in sequences]
        found = iter(measurer.measure([probe for probes in asked for probe in probes]))
        for sequence, probes in zip(sequences, asked, strict=True):
            sequence.absorb([next(found) for _ in probes])


def measure_groups(
    networks: Sequence[TrainedNetwork],
    schedule: Schedule,
    groups: Sequence[RowGroup],
    measurer: Measurer,
) -> list[Estimate]:
    """Measure all outputs for each group of rows, in rounds that they share."""
    sequences = [
        [
            RoundSequence(trained, rounds, group, number)
            for number, (trained, rounds) in enumerate(
                zip(networks, schedule.networks, strict=True)
            )
        ]
        for group in groups
    ]
    n_rounds = max(map(len, schedule.networks))
    measure_rounds([sequence for group in sequences for sequence in group], n_rounds, measurer)
    return [join_quantities([sequence.outputs() for sequence in group]) for group in sequences]


def chunks(
    networks: Sequence[TrainedNetwork], rows: int, most: int = MAX_CHUNK_ROWS
) -> Iterator[slice]:
    """Cut rows into slices of at most `most`, and small enough to bound the memory."""
    outputs = sum(len(trained.network.outputs) for trained in networks)
    angles = sum(t.network.n_layers * t.network.n_indices**2 for t in networks)
    step = max(1, min(most, CHUNK_NUMBERS // (4 * angles + outputs**2)))
    return (slice(start, start + step) for start in range(0, rows, step))


REFERENCE_CANDIDATES = 1024
# Reference outputs closer together than this cannot show a slope.
MIN_REFERENCE_SPREAD = 0.05


@dataclass(eq=False)
class Execution:
    """The rows `x` of a run, and what was learned about the device on the way.

    `reference` and `controls` are made-up rows. The first recalibrate the output, and the second
    show how far the bias that then remains is from `expected_bias`.
    """

    networks: Sequence[TrainedNetwork]
    schedule: Schedule
    x: Array
    reference: Array
    measurer: Measurer
    controls: Array = field(default_factory=lambda: np.empty(0))
    expected_bias: RemainingBias | None = None
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def estimates(self, parts: Iterable[slice]) -> Iterator[tuple[slice, Estimate]]:
        """Measure the outputs of each part of the rows. Made-up rows travel with the first."""
        schedule, recalibration, bias = self.schedule, None, self.expected_bias
        made_up = [
            RowGroup(self.reference, schedule.reference_shots, "mitigation"),
            RowGroup(self.controls, schedule.control_shots, "control"),
        ]
        with progress("Measuring", len(self.x)) as advance:
            for rows in parts:
                groups = [RowGroup(self.x[rows], schedule.shots[rows], first=rows.start)]
                groups += [group for group in made_up if rows.start == 0 and len(group.x)]
                measured = measure_groups(self.networks, schedule, groups, self.measurer)
                of = {group.purpose: one for group, one in zip(groups, measured, strict=True)}
                if "mitigation" in of:
                    recalibration = self._recalibrate(of["mitigation"])
                if recalibration:
                    of = {purpose: recalibration.apply(one) for purpose, one in of.items()}
                if bias and "control" in of:
                    exact = evaluate_all(self.networks, self.controls)[0]
                    bias = bias.updated(of["control"], exact)
                found = bias.widen(of["prediction"]) if bias else of["prediction"]
                yield rows, found
                advance(len(found.values))
        if (readout := self.measurer.readout) and readout.unreadable.any():
            qubits = np.array(readout.qubits)[readout.unreadable].tolist()
            self.warnings.append(
                f"Qubits {qubits} hardly told 0 from 1 in the calibration, so their readout was "
                "not corrected. Do not trust these results."
            )

    def _recalibrate(self, measured: Estimate) -> Recalibration | None:
        line = Recalibration.fit(measured, evaluate_all(self.networks, self.reference)[0])
        if line:
            self.remarks.append(
                f"Recalibrated: the device gave {line.slope:.3f} × exact {line.offset:+.3f}."
            )
        else:
            self.warnings.append(
                "The reference rows showed no clear signal, so the output was not recalibrated. "
                "Use more shots or a shallower circuit."
            )
        return line


def evaluate_all(networks: Sequence[TrainedNetwork], x: Array) -> tuple[Array, Array]:
    """Return all networks' exact outputs [row, output], and their lowest acceptance [row]."""
    outputs, acceptance = zip(*(t.network.evaluate(t.params, x) for t in networks), strict=True)
    return np.hstack(outputs), np.minimum.reduce(acceptance)


def choose_reference(networks: Sequence[TrainedNetwork], count: int) -> Array:
    """Make up rows with good acceptance whose exact outputs lie evenly over the model's range.

    They are the same for every table, so a row's own answer never takes part in correcting it.
    """
    if not count:
        return np.empty((0, networks[0].network.n_features))
    candidates, outputs = _made_up_rows(networks, seed=0)
    widest = outputs[:, np.ptp(outputs, axis=0).argmax()]
    if np.ptp(widest) < MIN_REFERENCE_SPREAD:
        raise InputError(
            "This model's output hardly varies, so reference rows cannot recalibrate it. "
            "Leave reference_rows out."
        )
    wanted = np.linspace(widest.min(), widest.max(), count)
    return candidates[np.abs(widest - wanted[:, None]).argmin(axis=1)]


def choose_controls(networks: Sequence[TrainedNetwork], count: int) -> Array:
    """Make up rows at random, apart from the reference rows and the same for every table."""
    if not count:
        return np.empty((0, networks[0].network.n_features))
    return _made_up_rows(networks, seed=1)[0][:count]


def _made_up_rows(networks: Sequence[TrainedNetwork], seed: int) -> tuple[Array, Array]:
    """Random rows, less the quarter with the lowest acceptance, and their exact outputs."""
    size = REFERENCE_CANDIDATES, networks[0].network.n_features
    candidates = np.random.default_rng(seed).random(size)
    if (network := networks[0].network).takes_angles:
        # Angles that are alike along a row of the grid keep acceptance high.
        alike = candidates[:, :: network.n_indices].repeat(network.n_indices, axis=1)
        candidates = np.pi * alike + 0.5 * candidates
    outputs, acceptance = evaluate_all(networks, candidates)
    good = acceptance >= np.quantile(acceptance, 0.25)
    return candidates[good], outputs[good]
