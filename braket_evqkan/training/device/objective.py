"""A model's training loss as a device measures it, and its gradient by the shift rule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.settings import weights_of
from braket_evqkan.model.model import param_slices
from braket_evqkan.network import TrainedNetwork
from braket_evqkan.runs.measure import Measurer, Probe, RoundSequence, RowGroup, measure_rounds
from braket_evqkan.runs.schedule import Rounds, round_observables
from braket_evqkan.training.device import shift_rule
from braket_evqkan.training.device.plan import Training
from braket_evqkan.training.objective import Objective

# Readout correction of a handful of shots can give any number, which would overflow a softmax.
MAX_OVERSHOOT = 2


class Trace:
    """One network's measurements of a batch. With `shift_shots`, they include its slopes."""

    def __init__(self, trained: TrainedNetwork, rounds: Rounds, group: RowGroup, shift_shots: int):
        self._trained, self._x, self._shift_shots = trained, group.x, shift_shots
        self._sequence = RoundSequence(trained, rounds, group, 0)
        self._centres: list[Probe] = []
        self._slopes: list[list[tuple[Probe, shift_rule.Slopes]]] = []

    def probes(self) -> list[Probe]:
        self._centres = self._sequence.probes()
        shifted = self._centres if self._shift_shots else []
        return [*self._centres, *(shift_rule.shifted_probe(p, self._shift_shots) for p in shifted)]

    def absorb(self, found: Sequence[Estimate]) -> None:
        centres, shifted = found[: len(self._centres)], found[len(self._centres) :]
        self._sequence.absorb(centres)
        pairs = zip(self._centres, centres, shifted, strict=False)
        self._slopes.append([(p, shift_rule.slopes(p.setting, *pair)) for p, *pair in pairs])

    def results(self) -> tuple[Array, Array]:
        """Outputs [row, output], which are NaN for a lost row, and acceptance [row]."""
        network, last = self._trained.network, self._sequence.estimates[-1]
        if len(self._sequence.estimates) < network.n_layers:
            return np.full((len(self._x), len(network.outputs)), np.nan), last.acceptance
        limits = MAX_OVERSHOOT * np.array([output.reach for output in network.outputs])
        return last.values.clip(-limits, limits), last.acceptance

    def backward(self, alive: Array, d_outputs: Array, d_log_acceptance: Array) -> Array:
        """Take the derivatives of the `alive` rows back through every round to the parameters."""
        network, params = self._trained.network, self._trained.params
        k, d_measured = network.n_indices, d_outputs
        d_angles = np.zeros((len(d_outputs), network.n_layers, k, k))
        d_params = np.zeros(network.n_params)
        for layer in reversed(range(network.n_layers)):
            for probe, slopes in self._slopes[layer]:
                rows = alive[probe.rows]
                weights = weights_of(round_observables(network, layer), probe.setting.paulis)
                d_angles[:, : layer + 1] += np.einsum(
                    "rp,rplij->rlij", d_measured @ weights.T, slopes.values[rows]
                )
                if layer == network.n_layers - 1:
                    share = d_log_acceptance / len(self._slopes[layer])
                    d_angles += share[:, None, None, None] * slopes.log_acceptance[rows]
            features = self._sequence.estimates[layer - 1].values if layer else self._x
            pulled, d_measured = network.pull_angles(
                params, layer, features[alive].clip(0, 1), d_angles[:, layer]
            )
            d_params += pulled
        return d_params


class MeasuredBatch(NamedTuple):
    """Some `rows` of the table at `params`: outputs [row, output] and acceptance [row, network]."""

    params: Array
    rows: Array
    outputs: Array
    acceptance: Array
    traces: list[Trace]

    @property
    def alive(self) -> Array:
        return ~np.isnan(self.outputs.sum(axis=1))


class DeviceObjective:
    """`exact` with its outputs and acceptance taken from `measurer`.

    A row with no surviving shot is left out, and the others' weights grow to make up for it.
    """

    def __init__(self, exact: Objective, training: Training, measurer: Measurer) -> None:
        self.exact, self.training, self._measurer = exact, training, measurer
        self._total_weight = exact.loss.weights.sum()
        self._acceptance_weight = exact.penalty.acceptance if exact.penalty else 0.0

    def measure(
        self, points: Sequence[Array], rows: Array, purpose: str = "training", shift_shots: int = 0
    ) -> list[MeasuredBatch]:
        """Measure `rows` at each of the parameter arrays `points`, in rounds that they share."""
        networks, schedule = self.exact.networks, self.training.schedule
        group = RowGroup(self.exact.x[rows], np.full(len(rows), self.training.shots), purpose)
        parts = list(zip(networks, param_slices(networks), schedule.networks, strict=True))
        traces = [
            Trace(TrainedNetwork(network, point[own]), rounds, group, shift_shots)
            for point in points
            for network, own, rounds in parts
        ]
        measure_rounds(traces, networks[0].n_layers, self._measurer)
        measured = []
        for number, point in enumerate(points):
            own = traces[number * len(networks) :][: len(networks)]
            outputs, acceptance = zip(*(trace.results() for trace in own), strict=True)
            measured.append(
                MeasuredBatch(point, rows, np.hstack(outputs), np.stack(acceptance, 1), own)
            )
        return measured

    def value(self, measured: MeasuredBatch, alive: Array) -> float | None:
        """The loss as the `alive` rows estimate it, penalties included. None if there are none."""
        if (weights := self._weights(measured.rows[alive])) is None:
            return None
        logs = np.log(measured.acceptance[alive]).sum(axis=1)
        losses = self.row_losses(measured, alive) - self._acceptance_weight * logs
        return float(weights @ losses) + self._smoothness(measured.params)[0]

    def gradient(self, measured: MeasuredBatch) -> Array | None:
        """The gradient of `value`, for what was measured with shifts."""
        alive, loss = measured.alive, self.exact.loss
        if (weights := self._weights(measured.rows[alive])) is None:
            return None
        _, slopes = loss.errors(measured.outputs[alive], loss.targets[measured.rows[alive]])
        edges = np.cumsum([len(network.outputs) for network in self.exact.networks])
        d_outputs = np.split(slopes * weights[:, None], edges[:-1], axis=1)
        pulled = [
            trace.backward(alive, own, -self._acceptance_weight * weights)
            for trace, own in zip(measured.traces, d_outputs, strict=True)
        ]
        return np.concatenate(pulled) + self._smoothness(measured.params)[1]

    def row_losses(self, measured: MeasuredBatch, alive: Array) -> Array:
        """Each `alive` row's own loss, with no weight and no penalty."""
        loss = self.exact.loss
        return loss.errors(measured.outputs[alive], loss.targets[measured.rows[alive]])[0]

    def _weights(self, rows: Array) -> Array | None:
        weights = self.exact.loss.weights[rows]
        return weights * (self._total_weight / weights.sum()) if weights.any() else None

    def _smoothness(self, params: Array) -> tuple[float, Array]:
        penalty = self.exact.penalty
        return penalty(params) if penalty else (0.0, np.zeros(len(params)))
