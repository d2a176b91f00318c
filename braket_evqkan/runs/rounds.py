"""Networks measured round by round: each layer's angles come from the features measured before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.estimate import Estimate, side_by_side
from braket_evqkan.measurement.settings import weights_of
from braket_evqkan.network import TrainedNetwork
from braket_evqkan.runs.feedforward import add_feature_noise
from braket_evqkan.runs.meter import Meter, Probe
from braket_evqkan.runs.schedule import Rounds, Schedule, round_observables

# About 16 MB for the largest array of a chunk.
CHUNK_NUMBERS = 2**21
MAX_CHUNK_ROWS = 4096


class Group(NamedTuple):
    """Rows that are measured for one purpose. `first` is the number of the first in its table."""

    x: Array
    shots: Array
    purpose: str = "prediction"
    first: int = 0


class Walk:
    """One network's way through its rounds, for one group of rows."""

    def __init__(self, trained: TrainedNetwork, rounds: Rounds, group: Group, number: int) -> None:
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
        self._angles[rows, layer] = network.layer_angles(params, layer, features)
        circuits = self._start_angles[rows], self._angles[rows, : layer + 1], shots[rows]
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


def measure_groups(
    networks: Sequence[TrainedNetwork],
    schedule: Schedule,
    groups: Sequence[Group],
    meter: Meter,
) -> list[Estimate]:
    """Measure all outputs for each group of rows, in rounds that they share."""
    walks = [
        [
            Walk(trained, rounds, group, number)
            for number, (trained, rounds) in enumerate(
                zip(networks, schedule.networks, strict=True)
            )
        ]
        for group in groups
    ]
    every_walk = [walk for group in walks for walk in group]
    for _ in range(max(map(len, schedule.networks))):
        asked = [walk.probes() for walk in every_walk]
        found = iter(meter.measure([probe for probes in asked for probe in probes]))
        for walk, probes in zip(every_walk, asked, strict=True):
            walk.absorb([next(found) for _ in probes])
    return [side_by_side([walk.outputs() for walk in group]) for group in walks]


def chunks(
    networks: Sequence[TrainedNetwork], rows: int, most: int = MAX_CHUNK_ROWS
) -> Iterator[slice]:
    """Cut rows into slices of at most `most`, and small enough to bound the memory."""
    outputs = sum(len(trained.network.outputs) for trained in networks)
    angles = sum(t.network.n_layers * t.network.n_indices**2 for t in networks)
    step = max(1, min(most, CHUNK_NUMBERS // (4 * angles + outputs**2)))
    return (slice(start, start + step) for start in range(0, rows, step))
