"""The shots that each row needs for a standard error, forecast from the exact model."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import extrapolation_weights
from braket_evqkan.options import MAX_SHOTS
from braket_evqkan.runs.chain import Chain, chunks, evaluate_all
from braket_evqkan.runs.measurer import ExactMeasurer, stratum_spreads
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.rounds import Execution
from braket_evqkan.runs.schedule import RowGroup, Schedule
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoises, expected_bias

# With this many survivors no row is lost, and its error bar can be trusted.
ENOUGH_KEPT = 30
# Shots are rounded up to powers of this, so that a plan has few different numbers of them.
LADDER = 1.03
# On sites, a row's circuits get shots in proportion to their spreads. Whole slots keep this much of
# what that saves.
WHOLE_SLOTS = 0.7
# The share of the allowed variance that more shots can make up for: four times as many do.
MAX_BIAS_SHARE = 0.75
# Below this many survivors, a deep network is also tried with its features kicked aside, and
# gets more shots until no kick takes the variance past `KICKED_EXCESS` times that allowed.
TANGENT_KEPT = 5000
KICKS, KICK_SIZE, KICKED_EXCESS = 8, 1.5, 1.7

# Returns, for each row, the variance of an estimate over the variance that is allowed.
Excess = Callable[[Estimate], Array]


class Forecast(ExactMeasurer):
    """Expected counts, with the error bars that a device would give them.

    With a `kick`, every value errs by `KICK_SIZE` standard errors, up or down in a pattern of that
    number.
    """

    def __init__(
        self, setup: DeviceSetup, site_noises: SiteNoises, kick: int | None = None
    ) -> None:
        super().__init__(None, setup.scales)
        self._setup, self._site_noises, self._kick = setup, site_noises, kick

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        found = super().measure(probes)
        return [self._spoil(one, p) for p, one in zip(probes, found, strict=True)]

    def _spoil(self, estimate: Estimate, probe: Probe) -> Estimate:
        site_noise, width = self._site_noises(probe.family), estimate.values.shape[1]
        bias = expected_bias(probe.family, site_noise, self._setup).at(estimate.acceptance)
        estimate = replace(estimate, bias=estimate.bias + bias[:, None] ** 2)
        if self._setup.corrects:
            # Correction widens the scatter of a shot's weight, and that of its value more.
            weight, value = site_noise.moments
            added = (weight - 1) * (1 - estimate.values**2) + value - weight
            gain = np.square(extrapolation_weights(self.scales)) @ np.sqrt(self.scales)
            added *= gain / (estimate.shots * estimate.acceptance)[:, None]
            covariance = estimate.covariance + added[:, :, None] * np.eye(width)
            if self._setup.surveys:
                spreads = stratum_spreads(probe, value - 1)
                saved = 1 - spreads.mean(axis=1) ** 2 / np.mean(spreads**2, axis=1)
                covariance *= (1 - WHOLE_SLOTS * saved)[:, None, None]
            estimate = replace(estimate, covariance=covariance)
        if self._kick is None:
            return estimate
        # Walsh functions and their negatives, which spread evenly over the directions.
        signs = (-1.0) ** np.bitwise_count(self._kick & (2 * np.arange(width) + 1))
        return replace(estimate, values=estimate.values + KICK_SIZE * signs * estimate.stderr)


def forecast_shots(
    chains: Sequence[Chain],
    schedule: Schedule,
    setup: DeviceSetup,
    site_noises: SiteNoises,
    excess: Excess,
) -> tuple[Array, Array]:
    """Return each row's shots, and the share of its allowed variance that the device's bias takes.

    The shots are infinite where no number of them would do even without that bias.
    """
    deep = len(schedule.rounds[0]) > 1

    def forecast(x: Array, shots: Array, kick: int | None = None, bias: float = 0) -> Estimate:
        group = RowGroup(x, np.ceil(np.minimum(shots, MAX_SHOTS)).astype(int))
        measurer, factors = (
            Forecast(setup, site_noises, kick),
            defaultdict[tuple[int, int], float](lambda: bias),
        )
        return Execution(chains, schedule, measurer, factors).measure([group])[group.purpose]

    def solve(x: Array) -> tuple[Array, Array]:
        # The excess is a / shots + b / shots², where b is the allowance for few survivors.
        plenty = forecast(x, np.full(len(x), MAX_SHOTS))
        a = np.nan_to_num(excess(plenty) * MAX_SHOTS, nan=np.inf, posinf=np.inf)
        biased = forecast(x, np.full(len(x), MAX_SHOTS), bias=1) if deep else plenty
        share = (
            np.nan_to_num(excess(biased.widened()) - a / MAX_SHOTS).clip(0) * setup.profile.noisy
        )
        least = ENOUGH_KEPT / np.maximum(plenty.acceptance, 1e-30)
        trial = np.clip(np.maximum(a, least), None, MAX_SHOTS)
        b = np.nan_to_num((excess(forecast(x, trial)) * trial - a) * trial).clip(0, None)
        left = 1 - np.minimum(share, MAX_BIAS_SHARE)
        shots = np.maximum((a + np.sqrt(a**2 + 4 * b * left)) / (2 * left), least)

        # Few shots can throw a layer's features to where the next layer is much steeper.
        doubtful = np.full(len(x), deep)
        while (doubtful := doubtful & (shots * plenty.acceptance < TANGENT_KEPT)).any():
            rows = np.flatnonzero(doubtful)
            kicked = (forecast(x[rows], shots[rows], kick) for kick in range(KICKS))
            worst = np.max([excess(replace(k, values=plenty.values[rows])) for k in kicked], axis=0)
            doubtful[rows] = worst > KICKED_EXCESS
            shots[doubtful] *= 1.5
        return shots, share

    parts = chunks(chains, len(schedule.x))
    shots, share = np.hstack([solve(schedule.x[rows]) for rows in parts])
    return np.ceil(LADDER ** np.ceil(np.log(shots) / np.log(LADDER))), share


def shots_needed(chains: Sequence[Chain], x: Array, tried: int = 0) -> str:
    """Say how many shots rows of low acceptance need, which is more than were `tried` in vain."""
    acceptance = evaluate_all(chains, x)[1].min()
    needed = max(ENOUGH_KEPT / max(acceptance, 1e-300), 10 * tried)
    if needed > MAX_SHOTS:
        return f"At acceptance {acceptance:.2g} no number of shots will do: use fewer layers."
    return (
        f"At acceptance {acceptance:.2g}, use about {float(f'{needed:.2g}'):,.0f} shots, or give "
        "a precision, which chooses the shots for each row."
    )
