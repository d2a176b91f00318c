"""The shots that each row needs for a standard error, forecast from the exact model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import extrapolation_weights
from braket_evqkan.network import TrainedNetwork
from braket_evqkan.runs.measure import (
    ExactMeasurer,
    Probe,
    RowGroup,
    chunks,
    evaluate_all,
    measure_groups,
)
from braket_evqkan.runs.options import MAX_SHOTS
from braket_evqkan.runs.schedule import (
    DeviceSetup,
    Schedule,
)

# With this many survivors no row is lost, and its error bar can be trusted.
ENOUGH_KEPT = 30
# Shots are rounded up to powers of this, so that a plan has few different numbers of them.
LADDER = 1.03
# Below this fidelity more shots buy a precise value of the noise, so none are added for it.
MIN_FIDELITY = 0.5
# Below this many survivors, a deep network is also tried with its features kicked aside, and
# gets more shots until no kick takes the variance past `KICKED_EXCESS` times that allowed.
TANGENT_KEPT = 5000
KICKS, KICK_SIZE, KICKED_EXCESS = 8, 1.5, 1.7

# Returns, for each row, the variance of an estimate over the variance that is allowed.
Excess = Callable[[Estimate], Array]


class Forecast(ExactMeasurer):
    """Expected counts, with the error bars that a device would give them.

    The device's noise is taken as white: a shot that suffers any error reads at random. With a
    `kick`, every value errs by `KICK_SIZE` standard errors, up or down in a pattern of that number.
    """

    def __init__(self, setup: DeviceSetup, kick: int | None = None) -> None:
        profile, self._kick = setup.profile, kick
        super().__init__(replace(profile, min_shots=1), None, setup.scales)
        # The built-in figures, not that day's, so that the run takes the shots that were priced.
        self._setup = replace(setup, profile=find_profile(profile.arn)) if profile.arn else setup

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        found = super().measure(probes)
        return [self._spoil(one, p.setting.shape) for p, one in zip(probes, found, strict=True)]

    def _spoil(self, estimate: Estimate, shape: Shape) -> Estimate:
        width = estimate.values.shape[1]
        if (fidelity := max(self._setup.fidelity(shape), MIN_FIDELITY)) < 1:
            gain = sum(weight**2 for weight in extrapolation_weights(self.scales))
            added = gain * (1 - fidelity**2) / (estimate.shots * estimate.acceptance)
            covariance = estimate.covariance + added[:, None, None] * np.eye(width)
            estimate = replace(estimate, covariance=covariance / fidelity**2)
        if self._kick is None:
            return estimate
        # Walsh functions and their negatives, which spread evenly over the directions.
        signs = (-1.0) ** np.bitwise_count(self._kick & (2 * np.arange(width) + 1))
        return replace(estimate, values=estimate.values + KICK_SIZE * signs * estimate.stderr)


def forecast_shots(
    networks: Sequence[TrainedNetwork],
    x: Array,
    schedule: Schedule,
    setup: DeviceSetup,
    excess: Excess,
) -> Array:
    """Return each row's shots; infinity where no number of shots would do."""

    def forecast(x: Array, shots: Array, kick: int | None = None) -> Estimate:
        group = RowGroup(x, np.ceil(np.minimum(shots, MAX_SHOTS)).astype(int))
        return measure_groups(networks, schedule, [group], Forecast(setup, kick))[0]

    def solve(x: Array) -> Array:
        # The excess is a / shots + b / shots², where b is the allowance for few survivors.
        plenty = forecast(x, np.full(len(x), MAX_SHOTS))
        a = np.nan_to_num(excess(plenty) * MAX_SHOTS, nan=np.inf, posinf=np.inf)
        least = ENOUGH_KEPT / np.maximum(plenty.acceptance, 1e-30)
        trial = np.clip(np.maximum(a, least), None, MAX_SHOTS)
        b = np.nan_to_num((excess(forecast(x, trial)) * trial - a) * trial).clip(0, None)
        shots = np.maximum((a + np.sqrt(a**2 + 4 * b)) / 2, least)

        # Few shots can throw a layer's features to where the next layer is much steeper.
        doubtful = np.full(len(x), len(schedule.networks[0]) > 1)
        while (doubtful := doubtful & (shots * plenty.acceptance < TANGENT_KEPT)).any():
            rows = np.flatnonzero(doubtful)
            kicked = (forecast(x[rows], shots[rows], kick) for kick in range(KICKS))
            worst = np.max([excess(replace(k, values=plenty.values[rows])) for k in kicked], axis=0)
            doubtful[rows] = worst > KICKED_EXCESS
            shots[doubtful] *= 1.5
        return shots

    shots = np.concatenate([solve(x[rows]) for rows in chunks(networks, len(x))])
    return np.ceil(LADDER ** np.ceil(np.log(shots) / np.log(LADDER)))


def shots_needed(networks: Sequence[TrainedNetwork], x: Array, tried: int = 0) -> str:
    """Say how many shots rows of low acceptance need, which is more than were `tried` in vain."""
    acceptance = evaluate_all(networks, x)[1].min()
    needed = max(ENOUGH_KEPT / max(acceptance, 1e-300), 10 * tried)
    if needed > MAX_SHOTS:
        return f"At acceptance {acceptance:.2g} no number of shots will do: use fewer layers."
    return (
        f"At acceptance {acceptance:.2g}, use about {float(f'{needed:.2g}'):,.0f} shots, or give "
        "a precision, which chooses the shots for each row."
    )
