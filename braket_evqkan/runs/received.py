"""What has come back: which counts their controls vouch for, and what each circuit still lacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.devices.batch import READOUT_CIRCUITS
from braket_evqkan.devices.manifest import BatchContents, MarkedRows, SiteContents, row_numbers
from braket_evqkan.devices.sampler import Reply
from braket_evqkan.measurement.controls import Calibration, Controlled
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import Reading
from braket_evqkan.measurement.health import Healthy, vouched, working
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.runs.probe import Probe


class Received(NamedTuple):
    """A batch with its counts.

    `sound` marks its wide circuits of rows that ran while the chip worked. `readings` has one for
    each site, with -1 for every slot that is of no use. `dead_sites` are the places of the sites
    that had died by the end, and `chip_failed` says that the chip as a whole failed at some time.
    """

    contents: BatchContents
    sound: Array
    readings: Sequence[Reading]
    dead_sites: Sequence[int] = ()
    chip_failed: bool = False


def failed_controls(contents: BatchContents, healthy: Sequence[Healthy], reply: Reply) -> Array:
    """[circuit]: whether it is a control that shows that the chip as a whole had failed."""
    chip = working(_evidence(contents.sites, healthy, reply[1]).sum(axis=1, keepdims=True))[:, 0]
    return np.pad(~chip, (READOUT_CIRCUITS, len(contents.slots)))


def _evidence(
    sites: Sequence[SiteContents], healthy: Sequence[Healthy], controls: Sequence[Counts]
) -> Array:
    each = zip(sites, healthy, controls, strict=False)  # Idle qubits may follow the sites.
    return np.column_stack([h.evidence(s.layout, counts, s.answers) for s, h, counts in each])


def uncontrolled(contents: BatchContents, reply: Reply, readouts: Sequence[Counts]) -> Received:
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
    return Received(contents, sound, readings)


def controlled(
    contents: BatchContents, reply: Reply, healthy: Sequence[Healthy], rescales: bool, judged: bool
) -> Received:
    """A batch with controls. Where it is `judged`, a site's slots count only if it shows that it
    works: it reads its qubits, and its controls lie nearer to the survey's than to coin flips."""
    readouts, controls, rows = reply
    ran, before = controls[0].shots > 0, np.array(contents.controls_before)
    evidence = _evidence(contents.sites, healthy, controls) * judged
    chip = working(evidence.sum(axis=1, keepdims=True))[:, 0]
    evidence *= chip[:, None]  # No site is blamed for the whole chip's failure.
    states, sound = working(evidence), vouched(chip, ran, before) & (rows[0].shots > 0)
    readings, dead = [], []
    for place, (site, well) in enumerate(zip(contents.sites, healthy, strict=True)):
        passed = chip & states[:, place]
        used = (passed & ran).reshape(-1, 2).all(axis=1).repeat(2)  # They come in pairs.
        # The survey's readout is pooled with the batch's. The controls take up any drift.
        own = [readouts[place]] if passed[0] and readouts[place].shots.all() else []
        reads = not judged or all(map(well.reads, own))
        dead += [place] * (not (reads and states[-1, place]))
        # Folded gates may leave too little signal to show anything.
        shown = contents.scale > 1 or evidence[used, place].sum() >= 0
        if reads and shown and used.any():
            readout = Readout.from_counts([*well.readout.counts, *own])
            known = controls[place].take(used), site.answers.take(used)
            usable = sound & vouched(passed, ran, before)
            circuits = np.where(usable, [wide[place] for wide in contents.slots], -1)
            seen = Controlled(site.layout, readout, *known, rescales)
            readings.append(Reading(site.layout, circuits, rows[place], seen))
    return Received(contents, sound, readings, dead, not chip[ran].all())


class FamilyCounts:
    """The readings of one family's `probes` at each noise scale, and the share still `lacking`."""

    def __init__(self, probes: Sequence[Probe], scales: Sequence[int]) -> None:
        self.probes, self.family = probes, probes[0].family
        self.labels = [probe.label for probe in probes]
        self.size = sum(len(probe.rows) for probe in probes), self.family.strata
        self.lacking = {scale: np.ones(self.size) for scale in scales}
        self._readings: dict[int, list[Reading]] = {scale: [] for scale in scales}

    def add(self, probes: Sequence[MarkedRows], batches: Sequence[Received]) -> None:
        """Take a round that was to make up all that its circuits lacked then.

        Slots on a site that failed are forgiven if the circuit has others: its error bar says so.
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
                slots = numbers[np.array(one.contents.slots)]
                np.add.at(planned, slots, one.contents.circuit_shots)
                np.add.at(sound, slots[one.sound], one.contents.circuit_shots)
                for reading in one.readings:
                    usable[circuits := numbers[reading.circuits]] = 1
                    self._readings[scale].append(reading._replace(circuits=circuits))
            lacking *= (1 - usable * sound / planned.clip(1))[:-1].reshape(lacking.shape)

    @property
    def incomplete(self) -> Array:
        """[row]: whether any of its circuits lacks shots."""
        return np.any([*self.lacking.values()], axis=(0, 2))

    def readings(self) -> list[list[Reading]]:
        """For each noise scale, the readings of the complete rows."""
        left_out = np.append(self.incomplete.repeat(self.family.strata), True)
        layout = self.family.layout
        nothing = Counts.from_dicts(layout.measured_qubits, [{}])
        found = []
        for readings in self._readings.values():
            kept = (
                r._replace(circuits=np.where(left_out[r.circuits], -1, r.circuits))
                for r in readings
            )
            found.append(
                [r for r in kept if r.circuits.max() >= 0]
                or [Reading(layout, np.array([-1]), nothing)]
            )
        return found
