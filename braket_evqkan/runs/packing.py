"""Packing a round's rows into batches, in the cheapest way. The price and the run both use it.

A wide circuit has one circuit on each site, and a slot is one site in one wide circuit. All
circuits of a batch get the same shots, so a row gets its own by taking more or fewer slots.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count
from math import ceil
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.family import Answers, Family
from braket_evqkan.devices.batch import READOUT_CIRCUITS, Batch, even_shares
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.compiler import Template, calibration_circuits
from braket_evqkan.devices.manifest import SiteContents
from braket_evqkan.devices.sites import Site, side_by_side
from braket_evqkan.runs.probe import Probe, shot_levels, shots_per_circuit
from braket_evqkan.runs.setup import MIN_SLOT_SHOTS, DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoise, idle_gates

# A batch's controls get at least this many shots, times the second moment of what they measure.
MIN_CONTROL_SHOTS = 40
# Where each circuit is a task, this many share their controls.
LOOSE_BATCH = 250
# Spare slots make the shots fit better, but each costs our own time and room in the ledger.
FREE_SLOTS, SLOTS_PER_CIRCUIT = 12_000, 1.15
# Rows with unlike shots are laid out apart, in groups that fill about this many wide circuits.
GROUP_CIRCUITS, MAX_GROUPS = 75, 16
# The shortest segment has room for the readout circuits, and a row between two controls.
LEAST_SEGMENT = READOUT_CIRCUITS + 3


class Packing(NamedTuple):
    """Rows that ask for `levels[k]` shots take `slots[k]` slots each, in `batches`."""

    levels: tuple[int, ...]
    slots: tuple[int, ...]
    batches: tuple[Batch, ...]


@dataclass(frozen=True)
class Packer:
    """Packs circuits of `family`, folded to `scale`, on sites that have that `noise`.

    A segment is to stay within `segment_shots`, unless that is 0.
    """

    setup: DeviceSetup
    family: Family
    noise: SiteNoise
    scale: int = 1
    segment_shots: int = 0

    def batches(self, probes: Sequence[Probe]) -> list[Batch]:
        """What measuring `probes` takes. Circuits that cannot run are refused."""
        check_circuits(self._template.example, None, self.setup.profile)
        purpose = probes[0].purpose if self.scale == 1 else "mitigation"
        return [
            replace(batch, purpose=purpose, repeats=batch.repeats * probes[0].repeats)
            for packing in self._packings([each.row_shots for each in probes], self.family.strata)
            for batch in packing.batches
        ]

    def filled(
        self, probes: Sequence[Probe], lacking: Array, spreads: Array, sites: Sequence[Site]
    ) -> Iterator[Batch]:
        """The same with circuits, each [row, stratum] for the `lacking` share of its row's shots.

        `spreads` say how a row's shots are shared among its circuits. With no `sites`, the device
        places the circuits itself.
        """
        angles = map(np.concatenate, zip(*(probe.angles for probe in probes), strict=True))
        plain, turns = self.family.circuits(*angles), count()
        shots, numbers, spreads = _in_turn(probes, lacking, spreads)
        strata = numbers.shape[1]
        # Frames are for coherent errors, which a provider's compiler would put elsewhere.
        compile_ = self._template.in_frames if sites else self._template.compile
        for packing in self._packings([shots], strata):
            slots = self._slots(packing, strata * shots_per_circuit(shots, strata), spreads)
            slots = np.where(slots < 0, -1, numbers.ravel()[slots])
            compiled, places = compile_(plain[slots.ravel()]), np.arange(slots.size)
            for batch in (each for each in packing.batches for _ in range(each.repeats)):
                own, places = np.split(places, [batch.size * self.noise.n_sites])
                own = own.reshape(batch.size, -1)
                rows = [compiled[column] for column in own.T]
                yield self._fill(batch, rows, slots.ravel()[own], sites, next(turns))

    def _fill(
        self, batch: Batch, rows: list[CircuitBatch], slots: Array, sites: Sequence[Site], turn: int
    ) -> Batch:
        template, circuits = self._template, list[CircuitBatch]()
        answers: Sequence[Answers | None] = [None] * len(sites)
        before = np.zeros(0, int)
        if batch.controls:
            circuits, answers = known_circuits(template, sites, batch.controls, turn)
            is_row = np.concatenate(batch.order())[READOUT_CIRCUITS:] >= batch.calibration
            before = np.cumsum(~is_row)[is_row]
        return batch.filled(
            [*circuits, side_by_side(template, sites, rows) if sites else rows[0]],
            family=self.family.name,
            scale=self.scale,
            sites=[SiteContents.of(template, *each) for each in zip(sites, answers, strict=True)],
            layout=None if sites else template.layout,
            slots=slots.tolist(),
            controls_before=before.tolist(),
        )

    def _slots(self, packing: Packing, shots: Array, spreads: Array) -> Array:
        """Return each slot's circuit, as [wide circuit, site], with -1 where one is only filled.

        A row's slots go to its circuits in proportion to their `spreads`, and at least one to each.
        """
        rows, strata = np.flatnonzero(np.isin(shots, packing.levels)), spreads.shape[1]
        taken = np.array(packing.slots)[np.searchsorted(packing.levels, shots[rows])]
        spreads = spreads[rows].round(6)  # Every machine must pack alike.
        fair = (taken - strata)[:, None] * spreads / spreads.sum(axis=1, keepdims=True)
        slots = np.maximum(fair.astype(int), 1)
        while (short := np.flatnonzero(slots.sum(axis=1) < taken)).size:
            gains = spreads[short] ** 2 / (slots[short] * (slots[short] + 1))
            slots[short, gains.argmax(axis=1)] += 1
        # A circuit's repeats follow each other, so they lie on different sites and in other frames.
        circuits = (rows[:, None] * strata + np.arange(strata)).ravel().repeat(slots.ravel())
        spare = -len(circuits) % self.noise.n_sites
        return np.pad(circuits, (0, spare), constant_values=-1).reshape(-1, self.noise.n_sites)

    def _packings(self, row_shots: Sequence[Array], strata: int) -> tuple[Packing, ...]:
        rows: Counter[int] = Counter()
        for levels, counts in map(shot_levels, row_shots):
            even = strata * shots_per_circuit(levels, strata)
            for level, number in zip(even.tolist(), counts.tolist(), strict=True):
                rows[level] += number
        return pack(self, *zip(*sorted(rows.items()), strict=True), strata)

    @cached_property
    def _template(self) -> Template:
        return self.setup.template(self.family, self.scale)

    @cached_property
    def one_circuit(self) -> Batch:
        """A batch of one wide circuit with one shot, which has the size of them all."""
        setup, example, n_sites = self.setup, self._template.example, self.noise.n_sites
        gates = n_sites * example.n_gates + idle_gates(setup) * setup.surveys
        qubits = min(n_sites * len(example.qubits), setup.profile.n_qubits)
        return Batch(
            1, 1, gates=gates, qubits=qubits, two_qubit_gates=n_sites * example.n_two_qubit_gates
        )

    @property
    def control_noise(self) -> float:
        """The variance of a control's shot as a share of a row's; 0 where there are no controls."""
        weight, value = self.noise.moments
        # A control's slope and its offset both count, and a row's shot varies less than `value`.
        share = max(1.5 * (value - weight) / (value - 0.3), 0.02)
        return round(share, 3) * (self.setup.corrects and self.setup.surveys)

    @property
    def has_sets(self) -> bool:
        sets = self.setup.profile.program_sets
        return bool(sets and sets.max_executables > 1)


def known_circuits(
    template: Template, sites: Sequence[Site], controls: int, turn: int
) -> tuple[list[CircuitBatch], list[Answers]]:
    """The readout circuits and `controls` controls for all of `sites`, and each site's answers.

    Each site, and each `turn`, takes the next of the family's controls.
    """
    answers = template.family.controls.answers
    numbers = np.arange(len(sites) * controls).reshape(-1, controls) + turn * len(sites) * controls
    numbers %= len(template.controls)
    readout = calibration_circuits(template.measured_qubits, template.target.profile)
    kinds = [readout] * len(sites), [template.controls[own] for own in numbers]
    return (
        [side_by_side(template, sites, each) for each in kinds],
        [answers.take(own % len(answers.means)) for own in numbers],
    )


def _in_turn(probes: Sequence[Probe], lacking: Array, spreads: Array) -> tuple[Array, Array, Array]:
    """The shots of each row that is to run, and the numbers and `spreads` of its circuits."""
    shots = np.concatenate([probe.row_shots for probe in probes])
    # Made-up rows lie evenly among the user's, so that any part of a run has its share of them.
    turns = np.concatenate([(np.arange(len(p.rows)) + 0.5) / len(p.rows) for p in probes])
    order = np.argsort(turns, kind="stable")
    numbers = np.arange(lacking.size).reshape(lacking.shape)[order]
    shots, lacking, spreads = shots[order], lacking[order], spreads[order]
    if (lacking == 1).all():
        return shots, numbers, spreads
    # Each circuit is then a row of its own.
    own = shots[:, None] * lacking * spreads / spreads.sum(axis=1, keepdims=True)
    numbers = numbers[own > 0][:, None]
    return np.ceil(own[own > 0].round(6)).astype(int), numbers, np.ones(numbers.shape)


@lru_cache(maxsize=256)
def pack(
    packer: Packer, levels: tuple[int, ...], rows: tuple[int, ...], strata: int
) -> tuple[Packing, ...]:
    """Pack `rows[k]` rows of `strata` circuits that need `levels[k]` shots, which ascend."""
    n_sites = packer.noise.n_sites
    if n_sites == 1 and not (packer.has_sets or packer.control_noise):
        return tuple(_alone(packer, *each, strata) for each in zip(levels, rows, strict=True))
    asked, counts = np.array(levels), np.array(rows)
    circuits = strata * sum(rows)
    n_groups = min(max(circuits // (GROUP_CIRCUITS * n_sites), 1), MAX_GROUPS)
    groups = (np.cumsum(counts) - counts) * n_groups // sum(rows)
    slots_per_row = max(FREE_SLOTS, SLOTS_PER_CIRCUIT * circuits) / sum(rows)
    return tuple(
        _cheapest(packer, asked[groups == k], counts[groups == k], strata, slots_per_row)
        for k in np.unique(groups)
    )


def _alone(packer: Packer, level: int, rows: int, strata: int) -> Packing:
    """Circuits that share nothing get their own shots, in as few tasks as take them."""
    profile = packer.setup.profile
    slots = strata * (ceil(level / strata / profile.max_shots) if profile.paid else 1)
    shots = max(-(-level // slots), profile.min_shots)
    batch = replace(packer.one_circuit, circuit_shots=shots, size=rows * slots)
    return Packing((level,), (slots,), (batch,))


def slots_for(needed: Array, shots: Array, strata: int) -> Array:
    """The fewest slots of `shots` that are worth `needed` shots shared equally among the strata.

    >>> slots_for(np.array([10, 400, 401, 700, 800]), np.array(100), 4).tolist()
    [4, 4, 5, 8, 8]
    """
    each = np.maximum(needed // (strata * shots), 1)
    # A row's variance goes as the sum, over its strata, of one over their slots.
    more = (strata / each - strata**2 * shots / needed) * each * (each + 1)
    return (strata * each + np.ceil(more.clip(0, strata) - 1e-9)).astype(np.int64)


def _cheapest(
    packer: Packer, levels: Array, rows: Array, strata: int, slots_per_row: float
) -> Packing:
    """Each array has an entry for every number of shots that is tried for a slot."""
    setup, n_sites, n_rows = packer.setup, packer.noise.n_sites, rows.sum()
    shots = _shots_to_try(setup, levels, np.average(levels, weights=rows) / slots_per_row, strata)
    capacity = packer.one_circuit.capacity(setup.profile)
    capacity = capacity if packer.has_sets else LOOSE_BATCH

    longest = np.full(len(shots), 2 * capacity)
    # A run that is too small for the shortest segment to keep within its limit is one segment.
    if packer.control_noise and packer.segment_shots >= LEAST_SEGMENT * shots[0]:
        shots = shots[LEAST_SEGMENT * shots <= packer.segment_shots]
        longest = packer.segment_shots // shots
    slots = slots_for(levels, shots[:, None], strata)
    controls = np.zeros(len(shots), dtype=int)
    if packer.control_noise:
        # A row's slots average out the errors of as many calibrations as they have sites,
        # and about half of the error cancels between the circuits that share one.
        filled = np.minimum(slots @ rows / n_sites, capacity)
        shared = packer.control_noise * np.clip(slots @ rows / n_rows / n_sites / 2, 1, capacity)
        moment = round(packer.noise.moments[1], 2)
        fewest = MIN_CONTROL_SHOTS * moment / max(setup.profile.min_shots, MIN_SLOT_SHOTS)
        controls = _even(np.minimum(np.maximum(np.sqrt(shared * filled), fewest), capacity / 3))
        if setup.options.precision:  # More shots make up for the noise that the controls add.
            slots = slots_for(levels * (1 + shared / controls)[:, None], shots[:, None], strata)
            filled = np.minimum(slots @ rows / n_sites, capacity)
        # One opens the batch, and one ends each segment.
        fences = 1 + np.ceil((filled + READOUT_CIRCUITS + 1) / (longest - 1))
        controls = np.maximum(controls, _even(np.minimum(fences, capacity / 3)))
    calibration = controls + READOUT_CIRCUITS * (controls > 0)
    wide = -(-(slots @ rows) // n_sites)
    batches = -(-wide // np.maximum(capacity - calibration, 1))
    circuits = (wide + batches * calibration).astype(float)
    segments = np.minimum(np.ceil(circuits / batches / longest), (controls - 1).clip(1))
    tasks = batches * segments if packer.has_sets else circuits

    taken, allowed = slots @ rows, slots_per_row * n_rows
    if taken.min() > allowed:  # The shots of a slot have reached their limit.
        allowed = 2 * taken.min()
    best = np.where(
        taken <= allowed, circuits * shots + setup.fee_in_shots * tasks, np.inf
    ).argmin()
    chosen = replace(
        packer.one_circuit,
        circuit_shots=int(shots[best]),
        controls=int(controls[best]),
        segments=int(segments[best]),
    )
    shares = even_shares(int(wide[best]), int(batches[best]))
    found = tuple(replace(chosen, size=size, repeats=number) for number, size in shares)
    return Packing(tuple(levels.tolist()), tuple(slots[best].tolist()), found)


def _even(controls: Array) -> Array:
    """Controls come in pairs."""
    return 2 * np.ceil(controls / 2).astype(int)


def _shots_to_try(setup: DeviceSetup, levels: Array, roomy: float, strata: int) -> Array:
    """A slot's shots, ascending. With about `roomy` or more, the slots are few enough.

    For one level these are the same fractions of it whatever it is, so that more shots never
    cost less. On a free device, a circuit may get more shots than a task takes.
    """
    profile = setup.profile
    least, most = max(profile.min_shots, MIN_SLOT_SHOTS), profile.max_shots
    if (sets := profile.program_sets) and sets.max_executables > 1:
        least = max(least, ceil(sets.min_total_shots / (2 * READOUT_CIRCUITS + 1)))
        most = min(most, sets.max_total_shots // sets.max_executables)
    most = max(most, least, 0 if profile.paid else ceil(1.5 * roomy))
    found = []
    for level in {levels[0], levels[-1]}:
        repeats = max(level // (strata * most), 1) + np.arange(400)
        found.append(-(-level // (strata * repeats)))
    if len(levels) > 1 or setup.options.precision:
        top = np.clip(1.5 * levels[-1] / strata, least, most)
        found.append(np.geomspace(least, top, 200).astype(np.int64))
    return np.unique(np.concatenate(found).clip(least, most))
