"""The shots that each row needs for a standard error, forecast from the exact model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import extrapolation_weights
from braket_evqkan.network import TrainedNetwork
from braket_evqkan.runs.circuit_meter import Bench
from braket_evqkan.runs.meter import ExactMeter, Probe
from braket_evqkan.runs.options import MAX_SHOTS
from braket_evqkan.runs.rounds import Group, chunks, measure_groups
from braket_evqkan.runs.schedule import Schedule

# With this many survivors no row is lost, and its error bar can be trusted.
ENOUGH_KEPT = 30
# Shots are rounded up to powers of this, so that a plan has few different numbers of them.
LADDER = 1.03
# Below this fidelity more shots buy a precise value of the noise, so none are added for it.
MIN_FIDELITY = 0.5

# Returns, for each row, the variance of an estimate over the variance that is allowed.
Excess = Callable[[Estimate], Array]


class Forecast(ExactMeter):
    """Expected counts with the exact values, and the error bars that a device would give them.

    The device's noise is taken as white: a shot that suffers any error reads at random.
    """

    def __init__(self, bench: Bench) -> None:
        super().__init__(replace(bench.profile, min_shots=1), None, bench.scales)
        self._bench = bench

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        found = super().measure(probes)
        if not self._bench.profile.noisy:
            return found
        return [self._blur(one, p.setting.shape) for p, one in zip(probes, found, strict=True)]

    def _blur(self, estimate: Estimate, shape: Shape) -> Estimate:
        fidelity = max(self._bench.fidelity(shape), MIN_FIDELITY)
        gain = sum(weight**2 for weight in extrapolation_weights(self.scales))
        added = gain * (1 - fidelity**2) / (estimate.shots * estimate.acceptance)
        white = added[:, None, None] * np.eye(estimate.values.shape[1])
        return replace(estimate, covariance=(estimate.covariance + white) / fidelity**2)


def forecast_shots(
    networks: Sequence[TrainedNetwork], x: Array, schedule: Schedule, bench: Bench, excess: Excess
) -> Array:
    """Return each row's shots; infinity where no number of shots would do."""
    meter, shots = Forecast(bench), np.empty(len(x))

    def forecast(rows: slice, trial: Array) -> Estimate:
        group = Group(x[rows], np.minimum(trial, MAX_SHOTS).astype(int))
        return measure_groups(networks, schedule, [group], meter)[0]

    for rows in chunks(networks, len(x)):
        # The excess is a / shots + b / shots², where b is the allowance for few survivors.
        plenty = forecast(rows, np.full(len(x[rows]), MAX_SHOTS))
        a = np.nan_to_num(excess(plenty) * MAX_SHOTS, nan=np.inf, posinf=np.inf)
        least = ENOUGH_KEPT / np.maximum(plenty.acceptance, 1e-30)
        trial = np.ceil(np.clip(a, least, None).clip(None, MAX_SHOTS))
        b = np.nan_to_num((excess(forecast(rows, trial)) * trial - a) * trial).clip(0, None)
        shots[rows] = np.maximum((a + np.sqrt(a**2 + 4 * b)) / 2, least)
    return np.ceil(LADDER ** np.ceil(np.log(shots) / np.log(LADDER)))
