"""A probe: some rows to measure with circuits of one family. Plans and runs both ask by probes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.devices.manifest import Label, MarkedRows
from braket_evqkan.options import pick


@dataclass(frozen=True, eq=False, kw_only=True)
class Probe(Label):
    """Measure `paulis` with the circuits of `family` that have `angles`.

    `row_shots` [row] are summed over a row's circuits, and `marks` are as in `MarkedRows`. In a
    plan, a probe has no angles yet, and stands for its like in `repeats` rounds.
    """

    family: Family
    row_shots: Array
    angles: tuple[Array, ...] = ()
    marks: Array | None = None
    repeats: int = 1

    @property
    def label(self) -> MarkedRows:
        """What is kept of it in a file."""
        marks = np.zeros(len(self.rows)) if self.marks is None else self.marks
        return pick(MarkedRows, vars(self), family=self.family.name, marks=marks)

    def exact_means(self, support: Array) -> Array:
        """[circuit, string]: `⟨P·Π⟩` without noise, for strings that read the qubits `support`."""
        bits = np.arange(2 ** support.shape[1])[:, None] >> np.arange(support.shape[1]) & 1
        return self.family.chances(*self.angles) @ (-1.0) ** (bits @ support.T)


def by_family(probes: Iterable[Probe]) -> list[list[Probe]]:
    """The probes that can share batches."""
    found: dict[Family, list[Probe]] = defaultdict(list)
    for probe in probes:
        found[probe.family].append(probe)
    return [*found.values()]


def alike(shots: int, rows: int) -> Array:
    """The same shots for every row, in no memory."""
    return np.broadcast_to(np.int64(shots), rows)


def shots_per_circuit(shots: Array, strata: int, least: int = 1) -> Array:
    """Share each row's shots equally among its circuits."""
    return np.maximum(-(-shots // strata), least)


def shot_levels(shots: Array) -> tuple[Array, Array]:
    """Return the different numbers of shots, ascending, and how many rows have each."""
    if shots.strides == (0,):
        return shots[:1], np.array([len(shots)])
    return np.unique(shots, return_counts=True)
