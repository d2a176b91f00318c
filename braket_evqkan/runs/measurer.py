"""Measuring: probes go in, and estimates come back. Every device's counts take this one way."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family, Layout
from braket_evqkan.devices.manifest import Label
from braket_evqkan.devices.simulator import draw_shots
from braket_evqkan.measurement.controls import supports
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import Reading, decode
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import RemainingBias, extrapolate
from braket_evqkan.runs.probe import Probe, by_family, shots_per_circuit
from braket_evqkan.runs.setup import NO_DEVICE
from braket_evqkan.runs.sites import Sites

# No circuit is starved of shots on the word of the exact model.
_LEAST_SPREAD = 0.2


class Measurement(NamedTuple):
    """One family's part of a round: the `readings` at each noise scale, and the bias to expect.

    The readings number the circuits through the rows of one probe after another. `left_out` has,
    in the same form, the slots that ran and were not used.
    """

    family: str
    probes: Sequence[Label]
    readings: Sequence[Sequence[Reading]]
    bias: RemainingBias = RemainingBias()
    left_out: Sequence[Sequence[Reading]] = ()

    def estimates(self, scales: Sequence[int]) -> list[Estimate]:
        """For each probe, its strings."""
        paulis = list(dict.fromkeys(pauli for probe in self.probes for pauli in probe.paulis))
        ends = np.cumsum([len(probe.rows) for probe in self.probes]).tolist()
        found = extrapolate([decode(each, ends[-1], paulis) for each in self.readings], scales)
        found = replace(found, bias=found.bias + self.bias.at(found.acceptance)[:, None] ** 2)
        if len(self.probes) == 1:
            return [found]
        return [
            found.take(slice(end - len(probe.rows), end)).map(
                np.eye(len(paulis))[:, [paulis.index(pauli) for pauli in probe.paulis]]
            )
            for probe, end in zip(self.probes, ends, strict=True)
        ]


class Measurer:
    """Unless a subclass says otherwise, its device has no noise, no sites and no price.

    Set `log` to a list to keep what was read. `failed` has the rows, by their purpose, that have no
    value because the device failed, and `stage` counts the rounds that were asked of circuits.
    """

    def __init__(self, scales: tuple[int, ...] = (1,)) -> None:
        self.scales, self.sites, self.stage = scales, Sites(NO_DEVICE), 0
        self.log: list[Measurement] | None = None
        self.failed: dict[str, set[int]] = {}

    def survey(self, planned: Sequence[Sequence[Probe]]) -> list[str]:
        """Find working sites for the families of the `planned` rounds, and say what was found."""
        return []

    def afford(self, planned: Sequence[Sequence[Probe]]) -> None:
        """Stop a paid run unless all that is still `planned` fits its cap on the sites found."""

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        """Measure the probes as one round. Each estimate's quantities are its probe's strings."""
        measurements, found = self.read(round_ := by_family(probes)), dict[Probe, Estimate]()
        for alike, measurement in zip(round_, measurements, strict=True):
            found |= zip(alike, measurement.estimates(self.scales), strict=True)
        if self.log is not None:
            self.log += measurements
        return [found[probe] for probe in probes]

    def read(self, round_: Sequence[Sequence[Probe]]) -> list[Measurement]:
        """Take the counts of each family's probes."""
        raise NotImplementedError


class ExactMeasurer(Measurer):
    """Draws counts from the chances that circuits have without noise, and builds no circuit.

    Without a generator, counts are their expectations.
    """

    def __init__(
        self, generator: np.random.Generator | None = None, scales: tuple[int, ...] = (1,)
    ) -> None:
        super().__init__(scales)
        self._generator = generator

    def read(self, round_: Sequence[Sequence[Probe]]) -> list[Measurement]:
        return [self._read(probes[0].family, probes) for probes in round_]

    def _read(self, family: Family, probes: Sequence[Probe]) -> Measurement:
        layout, outcomes = _marking_discards(family.layout)
        kept = np.concatenate([family.chances(*probe.angles) for probe in probes])
        chances = np.column_stack([kept, 1 - kept @ np.ones(kept.shape[1])]).clip(0, 1)
        shots = shots_per_circuit(
            np.concatenate([probe.row_shots for probe in probes]), family.strata
        )
        table = draw_shots(shots.repeat(family.strata), chances, self._generator)
        counts = Counts(layout.measured_qubits, outcomes, table)
        readings = [[Reading(layout, np.arange(len(table)), counts)]] * len(self.scales)
        return Measurement(family.name, [probe.label for probe in probes], readings)


@cache
def _marking_discards(layout: Layout) -> tuple[Layout, Array]:
    """The work qubits that are read, one more that marks a discarded shot, and their outcomes."""
    n_work = len(layout.work) - layout.work.count(None)
    numbers = iter(range(n_work))
    work = tuple(None if qubit is None else next(numbers) for qubit in layout.work)
    return Layout(work, (n_work,)), np.arange(2**n_work + 1)[:, None] >> np.arange(n_work + 1) & 1


def stratum_spreads(probe: Probe, noise: float) -> Array:
    """[row, stratum]: the standard deviation that one shot of each circuit adds to the values.

    `noise` is the variance that the device adds to a surviving shot.
    """
    family = probe.family
    if family.strata == 1:
        return np.ones((len(probe.row_shots), 1))
    support, signs = supports(family.layout, probe.paulis)
    means = probe.exact_means(support)
    kept, signed = np.split(means.reshape(-1, *signs.shape) * signs, [1], axis=2)
    values = signed.sum(axis=1, keepdims=True) / kept.sum(axis=1, keepdims=True).clip(1e-300)
    variance = kept * (1 + noise + values**2) - 2 * values * signed - (signed - values * kept) ** 2
    return np.sqrt(variance.mean(axis=2).clip(0) + _LEAST_SPREAD**2)
