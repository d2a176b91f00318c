"""The experiment of predicting some rows: each row's shots, the plan, and what is refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from typing import Self

import numpy as np
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Family
from braket_evqkan.cost.estimate import Plan
from braket_evqkan.devices.sampler import SurveyError
from braket_evqkan.errors import InputError, option, require_count
from braket_evqkan.measurement.decoder import PostselectionError
from braket_evqkan.measurement.mitigation import extrapolation_weights
from braket_evqkan.options import DEFAULT_SHOTS, MAX_SHOTS, RunOptions
from braket_evqkan.runs.chain import Chain, Predictor, evaluate_all, made_up_rows, reference_rows
from braket_evqkan.runs.experiment import (
    MAX_ROWS,
    MIN_EXPECTED_KEPT,
    Experiment,
    digest,
    require_runnable,
    syntheses,
)
from braket_evqkan.runs.plan import plan_of
from braket_evqkan.runs.precision import ENOUGH_KEPT, MAX_BIAS_SHARE, forecast_shots, shots_needed
from braket_evqkan.runs.probe import alike, shot_levels, shots_per_circuit
from braket_evqkan.runs.result import Rows
from braket_evqkan.runs.schedule import ASSUMED_ACCEPTANCE, MAX_CONTROL_ROWS, Schedule
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoises, expected_bias, listed_noise

# A recorded run holds all its counts in memory, and a paid one all the circuits of a round.
MAX_RECORDED_CIRCUITS = 1_000_000
LOW_FIDELITY = 0.5


class OutOfReachError(InputError):
    """The bias of a device is too large for the precision, however many shots are taken."""


@dataclass(frozen=True, eq=False)
class PredictionExperiment(Experiment):
    """Predicting `rows` with `predictor`. `table_notes` say what was made of their cells."""

    predictor: Predictor
    rows: Rows
    table_notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, predictor: Predictor, rows: Rows, setup: DeviceSetup, notes: Sequence[str] = ()
    ) -> Self:
        """Set out to predict `rows`, or a pilot's share, which is the same each time."""
        if not rows.total:
            raise InputError("The table has no rows to run.")
        if (sample := setup.options.sample) is not None and sample < rows.total:
            generator = np.random.default_rng(setup.options.seed or 0)
            rows = rows.take(np.sort(generator.choice(rows.total, sample, replace=False)))
        return cls(setup, predictor, rows, tuple(notes))

    @property
    def families(self) -> list[Family]:
        return self._listed[0].families

    @cached_property
    def schedule(self) -> Schedule:
        """Every round's settings, and every row's shots if the chip keeps to its calibration."""
        return self._listed[0].with_fitting_controls(partial(listed_noise, self.setup), self.setup)

    def schedule_for(self, site_noises: SiteNoises) -> Schedule:
        """The schedule on surveyed sites. A paid one refuses a precision that they cannot give."""
        schedule = self._listed[0]
        if self.options.precision and self.setup.surveys:
            shots, shares = self._forecast(schedule, site_noises)
            if self.profile.paid and self._typical(shares) > 1:
                raise SurveyError(self._out_of_reach(shares))
            schedule = replace(schedule, row_shots=shots)
        return schedule.with_fitting_controls(site_noises, self.setup)

    @cached_property
    def _listed(self) -> tuple[Schedule, Array]:
        """With each row's share of the variance that `precision` allows which goes to the bias."""
        chains, setup, x = self.predictor.chains, self.setup, self.rows.x
        shots = MAX_SHOTS if self.options.precision else None
        schedule, shares = replace(schedule_alike(chains, len(x), setup, shots), x=x), np.zeros(1)
        if len(schedule.reference):
            schedule = replace(schedule, reference=reference_rows(chains, len(schedule.reference)))
        if len(schedule.controls):
            schedule = replace(schedule, controls=made_up_rows(chains, 2 * MAX_CONTROL_ROWS, 1)[0])
        # The families may depend on the shots, and the shots a little on the families.
        for last in (False, True) if self.options.precision else ():
            needed, shares = self._forecast(schedule, partial(listed_noise, setup))
            schedule, chosen = (
                replace(schedule, row_shots=needed),
                Schedule.of(chains, needed, setup),
            )
            if last or chosen.families == schedule.families:
                break
            schedule = replace(schedule, rounds=chosen.rounds)
        return schedule, shares

    def _forecast(self, schedule: Schedule, site_noises: SiteNoises) -> tuple[Array, Array]:
        allowed = partial(self.predictor.excess, self.options.precision or 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            needed, shares = forecast_shots(
                self.predictor.chains, schedule, self.setup, site_noises, allowed
            )
        return _require_reachable(needed, self.options, self.rows.name), shares

    def _typical(self, shares: Array) -> float:
        return float(np.quantile(shares, self.predictor.deciding_quantile))

    def _out_of_reach(self, shares: Array) -> str:
        precision = self.options.precision or 0.0
        bias = precision * self._typical(shares) ** 0.5
        return (
            f"A precision of {precision:g} is out of reach on {self.profile.name}: its noise "
            f"leaves a bias of about {bias:.2g}, which no number of shots removes. Ask "
            f"for {option('precision', float(f'{1.5 * bias:.2g}'))} or more."
            + self.families[-1].advice
        )

    @property
    def warnings(self) -> list[str]:
        """What the user should know before the first circuit."""
        warnings, shares = noise_warnings(self.schedule, self.setup), self._listed[1]
        if self._typical(shares) > MAX_BIAS_SHARE:
            warnings.append(self._out_of_reach(shares))
        elif (beyond := np.flatnonzero(shares > 1)).size:
            warnings.append(
                f"The bias of {self.profile.name} will keep {self.rows.name(beyond)} from a "
                f"precision of {self.options.precision:g}. Their error bars will say so."
            )
        return warnings

    @cached_property
    def plan(self) -> Plan:
        shares, precision = self._listed[1], self.options.precision
        if self.profile.paid and self._typical(shares) > MAX_BIAS_SHARE:
            raise OutOfReachError(self._out_of_reach(shares))
        notes = [*pilot_notes(self.rows.total, self.options), *self.warnings]
        found = prediction_plan(self.schedule, self.setup, notes)
        if precision and self.profile.noisy:
            return replace(found, bias=precision * self._typical(shares) ** 0.5)
        return found

    def check(self) -> None:
        if self.profile.paid:
            self.require_recordable()
            self._require_survivors()
        require_runnable(self.families, self.setup)

    def require_recordable(self) -> None:
        probes = (each for one in self.schedule.planned_rounds() for each in one)
        circuits = sum(
            len(each.row_shots) * each.family.strata
            for each in probes
            if each.purpose == "prediction"
        )
        if circuits > MAX_RECORDED_CIRCUITS:
            raise InputError(
                f"This run has {circuits:,} circuits, and a paid or recorded run at most "
                f"{MAX_RECORDED_CIRCUITS:,}. Run the table in parts."
            )

    def _choices(self) -> dict[str, JsonValue]:
        options, first, least = self.options, self.schedule.row_shots[0], self.profile.min_shots
        each = [int(shots_per_circuit(first, one.strata, least)) for one in self.families]
        return {
            "work": "prediction",
            "model": self.predictor.fingerprint,
            "rows": digest(self.rows.x),
            "syntheses": syntheses(self.families),
            "shots_per_circuit": None if options.precision else [*each],
            "precision": options.precision,
            "reference_rows": len(self.schedule.reference) or None,
        }

    def _require_survivors(self) -> None:
        rows, chains, least = self.rows, self.predictor.chains, self.profile.min_shots
        strata = {family.strata for family in self.families}
        totals = [k * shots_per_circuit(self.schedule.row_shots, k, least) for k in strata]
        shots, acceptance = np.min(totals, axis=0), evaluate_all(chains, rows.x)[1]
        if (starved := np.flatnonzero(shots * acceptance < MIN_EXPECTED_KEPT)).size:
            raise PostselectionError(
                f"Fewer than {MIN_EXPECTED_KEPT} of {shots[starved].max():,} shots would survive "
                f"postselection in {rows.name(starved)}, so nothing was sent. "
                + shots_needed(chains, rows.x[starved])
            )
        survival = np.min([self.setup.survival(f, acceptance) for f in self.families], axis=0)
        if (drowned := np.flatnonzero(shots * survival < 1)).size:
            raise PostselectionError(
                f"Under {self.profile.name}'s noise perhaps no shot would survive postselection in "
                f"{rows.name(drowned)}, so nothing was sent. Use fewer layers, the split "
                "synthesis or more shots."
            )


def sized_plan(
    chains: Sequence[Chain], n_rows: int, setup: DeviceSetup, acceptance: float = ASSUMED_ACCEPTANCE
) -> Plan:
    """What predicting `n_rows` unknown rows takes. Only `precision` depends on `acceptance`."""
    options, listed = setup.options, partial(listed_noise, setup)
    notes, schedule, bias = pilot_notes(n_rows, options), schedule_alike(chains, n_rows, setup), 0.0
    if options.precision:
        if not 0 < acceptance <= 1:
            raise InputError(f"acceptance must be above 0 and at most 1, not {acceptance!r}.")
        gain = sum(weight**2 for weight in extrapolation_weights(setup.scales))
        needed = max(gain / options.precision / options.precision, ENOUGH_KEPT) / acceptance
        [shots] = _require_reachable(np.array([needed]), options, lambda _: "a row")
        schedule = schedule_alike(chains, n_rows, setup, shots)
        if setup.corrects:
            markup = max(listed(family).moments[1] for family in schedule.families)
            schedule = replace(
                schedule, row_shots=alike(ceil(needed * markup), len(schedule.row_shots))
            )
        biases = (expected_bias(family, listed(family), setup) for family in schedule.families)
        bias = max(float(each.at(np.array(acceptance))) for each in biases)
        notes.append(
            f"With no model, precision is that of an output near 0 on the scale of -1 to 1, at "
            f"acceptance {acceptance:g}, before the device's bias and the noise of earlier layers."
        )
    notes += noise_warnings(schedule, setup)
    found = prediction_plan(schedule.with_fitting_controls(listed, setup), setup, notes)
    return replace(found, bias=bias or None)


def schedule_alike(
    chains: Sequence[Chain], n_rows: int, setup: DeviceSetup, shots: int | None = None
) -> Schedule:
    """Give every row of the table or the pilot the same shots."""
    options = setup.options
    n_rows = min(require_count("The number of rows", n_rows, 1, MAX_ROWS), options.sample or n_rows)
    return Schedule.of(chains, alike(shots or options.shots or DEFAULT_SHOTS, n_rows), setup)


def pilot_notes(total: int, options: RunOptions) -> list[str]:
    if options.sample is None or options.sample >= total:
        return []
    return [f"This is a pilot on {options.sample:,} of the {total:,} rows, drawn at random."]


def prediction_plan(schedule: Schedule, setup: DeviceSetup, notes: Sequence[str]) -> Plan:
    planned = schedule.planned_rounds()
    return plan_of(setup, planned, [*notes, *schedule_notes(schedule, setup)], len(planned) > 1)


def schedule_notes(schedule: Schedule, setup: DeviceSetup) -> list[str]:
    """Say where the run differs from what was asked for."""
    notes, options, profile, least = [], setup.options, setup.profile, setup.least_shots
    asked = shot_levels(schedule.row_shots)[0][0]
    strata = {family.strata for family in schedule.families}
    run = max(k * int(shots_per_circuit(asked, k, least)) for k in strata)
    if asked < max(strata) * least and run > asked and least > 1:
        rule = f"{profile.name} takes" if least == profile.min_shots else "A site takes"
        notes.append(
            f"{rule} at least {least:,} shots a circuit, which raises {asked:,} shots for a row "
            f"to {run:,}."
        )
    elif run > asked and not (options.precision or setup.surveys):
        notes.append(f"{asked:,} shots become {run:,}, equal shares for {max(strata)} circuits.")
    if options.synthesis == "split" and 1 in strata:
        notes.append("Settings with X or Y on an index qubit cannot be split, and run as compact.")
    if not profile.noisy and (options.extrapolation or options.reference_rows):
        notes.append(f"{profile.name} has no noise to mitigate, so no circuit is added for that.")
    return notes


def noise_warnings(schedule: Schedule, setup: DeviceSetup) -> list[str]:
    fidelity = min(map(setup.fidelity, schedule.families))
    if fidelity >= LOW_FIDELITY:
        return []
    return [
        f"Only about {100 * fidelity:.2g}% of the shots of the deepest circuit will be free of "
        "errors, so expect wide error bars." + schedule.families[-1].advice
    ]


def _require_reachable(
    shots: Array, options: RunOptions, name_rows: Callable[[Array], str]
) -> Array:
    if (beyond := np.flatnonzero(~(shots <= MAX_SHOTS))).size:
        raise InputError(
            f"A precision of {options.precision:g} takes more than the limit of {MAX_SHOTS:,} "
            f"shots for {name_rows(beyond)}. Ask for a larger standard error, or give shots."
        )
    return np.ceil(shots).astype(np.int64)
