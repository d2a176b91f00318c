"""A model's training loss as a device measures it, and its gradient by the shift rule."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.devices.tasks import DeviceError
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.model.chain import NetworkChain
from braket_evqkan.model.model import param_slices
from braket_evqkan.runs.chain import Round, Setting
from braket_evqkan.runs.measurer import Measurer
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.rounds import RoundSequence
from braket_evqkan.runs.schedule import RowGroup
from braket_evqkan.training.device import shift_rule
from braket_evqkan.training.device.experiment import Training
from braket_evqkan.training.gauss_newton import LayerSlopes
from braket_evqkan.training.objective import Objective

# Readout correction of a handful of shots can give any number, which would overflow a softmax.
MAX_OVERSHOOT = 2


class ChipFailedError(DeviceError):
    """A step cannot be taken, because the chip failed some of its rows."""


class Trace:
    """One network's measurements of a batch. With `shift_shots`, they include its slopes."""

    def __init__(
        self,
        chain: NetworkChain,
        rounds: Sequence[Round],
        group: RowGroup,
        number: int,
        shift_shots: int,
    ) -> None:
        self._trained, self._x, self._shift_shots = chain, group.x, shift_shots
        self._sequence = RoundSequence(chain, rounds, group, number)
        self._slopes: list[list[tuple[Setting, Probe, shift_rule.Slopes]]] = []

    def probes(self) -> list[Probe]:
        centres = self._sequence.probes()
        shifted = centres if self._shift_shots else []
        return [*centres, *(shift_rule.shifted_probe(p, self._shift_shots) for p in shifted)]

    def absorb(self, found: Iterator[Estimate]) -> None:
        asked = self._sequence.asked
        centres = [next(found) for _ in asked]
        shifted = [next(found) for _ in asked if self._shift_shots]
        self._sequence.absorb(iter(centres))
        pairs = zip(asked, centres, shifted, strict=False)
        self._slopes.append([(s, p, shift_rule.slopes(p, *pair)) for (s, p), *pair in pairs])

    def results(self) -> tuple[Array, Array]:
        """Outputs [row, output], which are NaN for a lost row, and acceptance [row]."""
        network, last = self._trained.network, self._sequence.estimates[-1]
        if len(self._sequence.estimates) < network.n_layers:
            return np.full((len(self._x), len(network.outputs)), np.nan), last.acceptance
        limits = MAX_OVERSHOOT * np.array([output.reach for output in network.outputs])
        return last.values.clip(-limits, limits), last.acceptance

    def backward(
        self, alive: Array, d_outputs: Array, d_log_acceptance: Array
    ) -> tuple[Array, Array]:
        """Take the derivatives of the `alive` rows back through every round: to the parameters,
        and to each row's angles [row, layer, i, j]."""
        network, params = self._trained.network, self._trained.params
        k, d_measured = network.n_indices, d_outputs
        d_angles = np.zeros((len(d_outputs), network.n_layers, k, k))
        d_params = np.zeros(network.n_params)
        for layer in reversed(range(network.n_layers)):
            for setting, probe, slopes in self._slopes[layer]:
                rows = alive[probe.rows]
                d_angles[:, : layer + 1] += np.einsum(
                    "rp,rplij->rlij", d_measured @ setting.weights.T, slopes.values[rows]
                )
                if layer == network.n_layers - 1:
                    share = d_log_acceptance / len(self._slopes[layer])
                    d_angles += share[:, None, None, None] * slopes.log_acceptance[rows]
            pulled, d_measured = network.pull_angles(
                params, layer, self._features(layer)[alive], d_angles[:, layer]
            )
            d_params += pulled
        return d_params, d_angles

    def layer_slopes(self, alive: Array, seeds: Array) -> list[LayerSlopes]:
        """Of the `alive` rows, for the sums of this network's outputs in `seeds[sum, output]`."""
        none = np.zeros(alive.sum())
        slopes = [self.backward(alive, np.tile(seed, (len(none), 1)), none)[1] for seed in seeds]
        by_layer = np.stack(slopes, axis=2).swapaxes(0, 1)
        return [LayerSlopes(self._features(n)[alive], each) for n, each in enumerate(by_layer)]

    def _features(self, layer: int) -> Array:
        return (self._sequence.estimates[layer - 1].values if layer else self._x).clip(0, 1)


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

    def layer_slopes(self) -> list[LayerSlopes]:
        """As `exact_slopes` gives them, for the `alive` rows of what was measured with shifts."""
        edges = np.cumsum([trace.results()[0].shape[1] for trace in self.traces])
        seeds = np.split(np.eye(edges[-1]), edges[:-1], axis=1)
        pairs = zip(self.traces, seeds, strict=True)
        return [layer for trace, own in pairs for layer in trace.layer_slopes(self.alive, own)]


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
        parts = list(zip(networks, param_slices(networks), schedule.rounds, strict=True))
        traces = [
            Trace(NetworkChain(network, point[own]), rounds, group, number, shift_shots)
            for number, (point, (network, own, rounds)) in enumerate(product(points, parts))
        ]
        for _ in range(networks[0].n_layers):
            found = iter(self._measurer.measure([p for trace in traces for p in trace.probes()]))
            for trace in traces:
                trace.absorb(found)
            if self._measurer.failed:
                raise ChipFailedError(
                    "The device FAILED: it got its control circuits wrong, so training has stopped "
                    "and no model was saved. A resume surveys the chip again, and goes on from the "
                    "last good step."
                )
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
            trace.backward(alive, own, -self._acceptance_weight * weights)[0]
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
