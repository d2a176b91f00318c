"""What has come back: which counts their controls vouch for, and what each circuit still lacks."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.devices.batch import READOUT_CIRCUITS
from braket_evqkan.devices.manifest import BatchContents, MarkedRows, SiteContents, row_numbers
from braket_evqkan.devices.sampler import Reply
from braket_evqkan.measurement.controls import Calibration, Controlled, supports
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import Reading
from braket_evqkan.measurement.faults import Misses
from braket_evqkan.measurement.health import Healthy, vouched, working
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.runs.probe import Probe


class Received(NamedTuple):
    """A batch with its counts.

    `sound` marks its wide circuits of rows that ran while the chip worked. `readings` has one for
    each site, with -1 for every slot that is of no use. `dead_sites` are the places of the sites
    that had died by the end, and `chip_failed` says that the chip as a whole failed at some time.
    A batch that is `judged` has its rows searched for gross faults too.
    """

    contents: BatchContents
    sound: Array
    readings: Sequence[Reading]
    dead_sites: Sequence[int] = ()
    chip_failed: bool = False
    judged: bool = False

    def without(self, faults: Array) -> "Received":
        """Leave out the slots that are marked in `faults` [wide circuit, site]."""
        readings = [
            reading._replace(circuits=np.where(own, -1, reading.circuits))
            for reading, own in zip(self.readings, faults.T, strict=True)
        ]
        return self._replace(readings=readings, sound=self.sound & ~faults.all(axis=1))


def failed_controls(contents: BatchContents, healthy: Sequence[Healthy], reply: Reply) -> Array:
    """[circuit]: whether it is a control that shows that the chip as a whole had failed."""
    chip = working(_evidence(contents.sites, healthy, reply[1]).sum(axis=1, keepdims=True))[:, 0]
    return np.pad(~chip, (READOUT_CIRCUITS, len(contents.slots)))


def _evidence(
    sites: Sequence[SiteContents], healthy: Sequence[Healthy], controls: Sequence[Counts]
) -> Array:
    each = zip(sites, healthy, controls, strict=False)  # Idle qubits may follow the sites.
    return np.column_stack([h.evidence(s.layout, counts, s.answers) for s, h, counts in each])


def uncontrolled(
    contents: BatchContents, reply: Reply, readouts: Sequence[Counts], judged: bool
) -> Received:
    """A batch with no controls. `readouts` are the counts of a device that has no sites."""
    sound, slots = reply[-1][0].shots > 0, np.array(contents.slots)
    layouts = [site.layout for site in contents.sites] or [*filter(None, [contents.layout])]
    # Nobody knows which qubits the provider took, so all get the mean errors.
    readout = Readout.from_counts(readouts, pooled=True) if readouts else None
    readings = [
        Reading(
            layout,
            np.where(sound, own, -1),
            counts,
            Calibration(layout, readout) if readout else None,
        )
        for layout, own, counts in zip(layouts, slots.T, reply[-1], strict=False)
    ]
    return Received(contents, sound, readings, judged=judged)


def controlled(
    contents: BatchContents, reply: Reply, healthy: Sequence[Healthy], rescales: bool, judged: bool
) -> Received:
    """A batch with controls. Where it is `judged`, a site's slots count only if it shows that it
    works: its controls lie nearer to the survey's than to coin flips."""
    readouts, controls, rows = reply
    ran, before = controls[0].shots > 0, np.array(contents.controls_before)
    evidence = _evidence(contents.sites, healthy, controls) * judged
    chip = working(evidence.sum(axis=1, keepdims=True))[:, 0]
    evidence *= chip[:, None]  # No site is blamed for the whole chip's failure.
    states, sound = working(evidence), vouched(chip, ran, before) & (rows[0].shots > 0)
    next_row = np.searchsorted(before[:-1], np.arange(len(ran)), "right")  # For each control.
    readings, dead = [], []
    for place, (site, well) in enumerate(zip(contents.sites, healthy, strict=True)):
        fires = well.fires(site.layout, rows[place]) | (not judged)
        states[:, place] &= fires[next_row]
        passed = chip & states[:, place]
        used = (passed & ran).reshape(-1, 2).all(axis=1).repeat(2)  # They come in pairs.
        # The survey's readout is pooled with the batch's. The controls take up any drift.
        own = [readouts[place]] if passed[0] and readouts[place].shots.all() else []
        own = [each for each in own if not judged or well.reads(each)]
        dead += [place] * (not states[-1, place])
        # Folded gates may leave too little signal to show anything.
        shown = contents.scale > 1 or evidence[used, place].sum() >= 0
        if shown and used.any():
            readout = Readout.from_counts([*well.readout.counts, *own])
            known = controls[place].take(used), site.answers.take(used)
            usable = sound & fires & vouched(passed, ran, before)
            circuits = np.where(usable, [wide[place] for wide in contents.slots], -1)
            seen = Controlled(site.layout, readout, *known, rescales)
            readings.append(Reading(site.layout, circuits, rows[place], seen))
        else:
            readings.append(Reading(site.layout, np.full(len(sound), -1), rows[place]))
    return Received(contents, sound, readings, dead, not chip[ran].all(), judged)


class FamilyCounts:
    """The readings of one family's `probes` at each noise scale, and the share still `lacking`."""

    def __init__(self, probes: Sequence[Probe], scales: Sequence[int]) -> None:
        self.probes, self.family = probes, probes[0].family
        self.labels = [probe.label for probe in probes]
        self.size = sum(len(probe.rows) for probe in probes), self.family.strata
        self.lacking = {scale: np.ones(self.size) for scale in scales}
        # With each reading, the circuits of all its slots, whether they are of use or not.
        self._readings: dict[int, list[tuple[Reading, Array]]] = {scale: [] for scale in scales}

    def add(
        self,
        probes: Sequence[MarkedRows],
        batches: Sequence[Received],
        judge: Callable[[Received, Misses], Received],
    ) -> None:
        """Take a round that was to make up all that its circuits lacked then.

        `judge` returns a batch without the slots that miss the exact means grossly. Slots on a site
        that failed are forgiven if the circuit has others: its error bar says so.
        """
        name, strata = self.family.name, self.family.strata
        rows = row_numbers([probe for probe in probes if probe.family == name], self.labels)
        numbers = np.where(rows[:, None] < 0, -1, rows[:, None] * strata + np.arange(strata))
        numbers = np.append(numbers, -1)
        for scale, lacking in self.lacking.items():
            planned, sound, usable = np.zeros((3, lacking.size + 1))
            for one in batches:
                if (one.contents.family, one.contents.scale) != (name, scale):
                    continue
                readings = [each._replace(circuits=numbers[each.circuits]) for each in one.readings]
                one = one._replace(readings=readings)
                if one.judged:
                    one = judge(one, Misses.of(readings, *self._exact))
                slots = numbers[np.array(one.contents.slots)]
                np.add.at(planned, slots, one.contents.circuit_shots)
                np.add.at(sound, slots[one.sound], one.contents.circuit_shots)
                usable[np.array([reading.circuits for reading in one.readings])] = 1
                self._readings[scale] += zip(one.readings, slots.T, strict=True)
            lacking *= (1 - usable * sound / planned.clip(1))[:-1].reshape(lacking.shape)

    @cached_property
    def _exact(self) -> tuple[Array, Array]:
        paulis = [pauli for probe in self.probes for pauli in probe.paulis]
        support = np.unique(supports(self.family.layout, paulis)[0], axis=0)
        return support, np.concatenate([probe.exact_means(support) for probe in self.probes])

    @property
    def incomplete(self) -> Array:
        """[row]: whether any of its circuits lacks shots."""
        return np.any([*self.lacking.values()], axis=(0, 2))

    def readings(self) -> tuple[list[list[Reading]], list[list[Reading]]]:
        """For each noise scale: the readings of the complete rows, and all other slots that ran."""
        incomplete = np.append(self.incomplete.repeat(self.family.strata), True)
        layout = self.family.layout
        nothing = Reading(layout, np.array([-1]), Counts.from_dicts(layout.measured_qubits, [{}]))
        found, left_out = [], []
        for readings in self._readings.values():
            kept, others = [], []
            for reading, circuits in readings:
                if (used := ~incomplete[reading.circuits]).any():
                    kept.append(reading._replace(circuits=np.where(used, circuits, -1)))
                if (rest := ~used & (circuits >= 0) & (reading.counts.shots > 0)).any():
                    others.append(
                        Reading(reading.layout, circuits[rest], reading.counts.take(rest))
                    )
            found.append(kept or [nothing])
            left_out.append(others)
        return found, left_out
