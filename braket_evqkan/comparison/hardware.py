"""Measuring fitted methods on a device, at equal dollars and under one cap."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from braket_evqkan.comparison.workers import in_parallel
from braket_evqkan.cost.cap import CapError, cap_of
from braket_evqkan.cost.estimate import CostEstimate, price_plan
from braket_evqkan.cost.ledger import Ledger, RunSummary
from braket_evqkan.devices.check import CircuitError
from braket_evqkan.devices.sampler import SurveyError
from braket_evqkan.errors import InputError, option
from braket_evqkan.measurement.decoder import PostselectionError
from braket_evqkan.money import ZERO, dollars, exactly
from braket_evqkan.options import Payment, RunOptions
from braket_evqkan.progress import progress
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import RunResult
from braket_evqkan.runs.setup import DeviceSetup

log = logging.getLogger(__name__)

OK, CHIP_FAILED = "ok", "The chip failed during the run."
# The shots that are tried for a price, 2% apart. With fewer than the first, a row says nothing.
_SHOTS = np.unique(np.geomspace(100, 10**7, 600).astype(int)).tolist()
_UNRUNNABLE = (InputError, CircuitError, PostselectionError, SurveyError)


class Entry(NamedTuple):
    """A method's test rows: their `experiment` for any setup, and where its record goes."""

    experiment: Callable[[DeviceSetup], PredictionExperiment]
    record: Path | None = None


class Heat(NamedTuple):
    """Entries that get the same dollars: what the first costs at `shots`, or more if another
    cannot run for that. On a device that has no price for a shot, all get those shots.
    `seed` draws a free device's shots."""

    entries: Sequence[Entry]
    shots: int
    seed: int = 0


class Outcome(NamedTuple):
    """`status` is "ok", or says why there is no `result`.

    `price` is the expected one; for an emulator, that of the device which it stands for. `bill` is
    what a paid run counted against its cap.
    """

    result: RunResult | None
    status: str
    shots: int | None = None
    price: Decimal | None = None
    bill: Decimal | None = None
    two_qubit_gates: int | None = None


def measure(
    heats: Sequence[Heat], options: RunOptions, payment: Payment, jobs: int | None = None
) -> list[list[Outcome]]:
    """Run every entry with `options`, but for their shots. One that cannot run stops no other."""
    setup = DeviceSetup.resolve(options, payment)
    if not setup.profile.paid:
        return in_parallel(partial(_free, setup, payment), heats, jobs, "Measuring")
    planned = []
    with progress("Pricing", len(heats)) as advance:
        for heat in heats:
            planned.append(_plans(heat, setup, payment))
            advance(1)
    study = _PaidStudy([p for heat in planned for p in heat if not isinstance(p, str)], payment)
    return [
        [*map(study.outcome, experiments, heat.entries)]
        for experiments, heat in zip(planned, heats, strict=True)
    ]


def _free(setup: DeviceSetup, payment: Payment, heat: Heat) -> list[Outcome]:
    pairs = zip(_plans(heat, setup, payment), heat.entries, strict=True)
    return [_outcome(experiment, entry, payment) for experiment, entry in pairs]


def _plans(heat: Heat, setup: DeviceSetup, payment: Payment) -> list[PredictionExperiment | str]:
    """Each entry's plan, or why it has none."""

    def planned(entry: Entry, shots: int) -> PredictionExperiment:
        return entry.experiment(
            replace(setup, options=replace(setup.options, shots=shots, seed=heat.seed))
        )

    def price(entry: Entry, shots: int) -> Decimal:
        return _price(planned(entry, shots), payment) or ZERO

    def attempt(entry: Entry, shots: int) -> PredictionExperiment | str:
        try:
            (experiment := planned(entry, shots)).check()
            _price(experiment, payment)
        except _UNRUNNABLE as error:
            return _first_line(error)
        return experiment

    experiments = [attempt(entry, heat.shots) for entry in heat.entries]
    able = [
        e
        for e, experiment in zip(heat.entries, experiments, strict=True)
        if not isinstance(experiment, str)
    ]
    if len(able) < 2 or not (asked := price(able[0], heat.shots)):
        return experiments
    budget = max(asked, *(price(entry, _SHOTS[0]) for entry in able))
    for k, entry in enumerate(heat.entries):
        if entry in able and not (entry is able[0] and budget == asked):
            affordable = bisect_right(_SHOTS, budget, key=partial(price, entry))
            experiments[k] = attempt(entry, _SHOTS[max(affordable - 1, 0)])
    return experiments


def _price(experiment: PredictionExperiment, payment: Payment) -> Decimal | None:
    """The expected one, and for an emulator its vendor's usual QPU's. A simulator has none."""
    plan, profile = experiment.plan, experiment.profile
    if profile.kind == "emulator" and (qpu := profile.vendor.usual_qpu):
        plan = replace(plan, profile=replace(profile, kind="qpu", arn=qpu.arn))
    return price_plan(plan, payment).expected if plan.profile.kind == "qpu" else None


def _outcome(experiment: PredictionExperiment | str, entry: Entry, payment: Payment) -> Outcome:
    if isinstance(experiment, str):
        return Outcome(None, experiment)
    gates = max(
        experiment.setup.template(each).example.n_two_qubit_gates for each in experiment.families
    )
    planned = Outcome(None, OK, experiment.options.shots, _price(experiment, payment), None, gates)
    try:
        result = predict(experiment, payment, entry.record)
    except _UNRUNNABLE as error:
        return planned._replace(status=_first_line(error))
    if result.device_failed:
        none = any(site.verdict == "last resort" for site in result.sites)
        why = "No site works for these circuits." if none else CHIP_FAILED
        return planned._replace(status=why)
    return planned._replace(result=result)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


class _PaidStudy:
    """Each plan is a run of its own in the ledger, which a repeat of the study finds again.

    A run's cap is its own `total`, and no more than the study's cap has left.
    """

    def __init__(self, experiments: Sequence[PredictionExperiment], payment: Payment) -> None:
        if isinstance(payment.resume, str) or payment.run_id:
            raise InputError(f"A study is many runs. To resume it, leave out {option('resume')}.")
        self._payment, self._ledger = payment, Ledger(payment.ledger)
        self._estimates: dict[str, CostEstimate] = {
            experiment.identity: price_plan(experiment.plan, payment) for experiment in experiments
        }
        self._outcomes: dict[str, Outcome] = {}
        self._older = set() if payment.resume else {run.run for run in self._ledger.summaries()}
        runs = self._runs()
        over = {name for name, run in runs.items() if run.status in ("finished", "abandoned")}
        spent = sum((runs[name].cost for name in over), ZERO)
        left = [estimate for name, estimate in self._estimates.items() if name not in over]
        expected, total = (
            spent + sum(each, ZERO)
            for each in ([e.expected for e in left], [e.total for e in left])
        )
        story = (
            f"This study is {len(self._estimates):,} paid runs: {dollars(expected)} expected, and "
            f"at most {dollars(total)}."
        )
        if left and (payment.max_cost is None or payment.max_cost < total):
            cap = (
                "no cap was given"
                if payment.max_cost is None
                else f"its cap is {exactly(payment.max_cost)}"
            )
            raise CapError(
                f"{story} Nothing was sent, since {cap}.\nTo run it, pass {cap_of(total)} or more."
            )
        log.info(story)

    def outcome(self, experiment: PredictionExperiment | str, entry: Entry) -> Outcome:
        if isinstance(experiment, str):
            return Outcome(None, experiment)
        if experiment.identity not in self._outcomes:  # Two budgets may come to the same run.
            self._outcomes[experiment.identity] = self._bought(experiment, entry)
            return self._outcomes[experiment.identity]
        return self._outcomes[experiment.identity]._replace(bill=ZERO)

    def _bought(self, experiment: PredictionExperiment, entry: Entry) -> Outcome:
        runs = self._runs()
        run, cap = runs.get(experiment.identity), self._payment.max_cost or ZERO
        if run and run.status == "abandoned":
            return Outcome(
                None, f"Run {run.run} was given up, as when no site works.", bill=run.cost
            )
        others = sum((each.cost for each in runs.values() if each is not run), ZERO)
        most = min(self._estimates[experiment.identity].total, cap - others)
        if run:  # What a failure has wasted may use the room that other runs have left.
            most = cap - others
        # A run of this study that has stopped must not stand in the way of the next.
        clear = not any(each.status == "unfinished" for each in runs.values())
        resume = run.run if run else bool(self._payment.resume) and clear
        try:
            found = _outcome(
                experiment, entry, replace(self._payment, max_cost=max(most, ZERO), resume=resume)
            )
        except CapError as error:
            found = Outcome(None, _first_line(error))
        run = self._runs().get(experiment.identity)
        return found._replace(bill=run.cost if run else ZERO)

    def _runs(self) -> dict[str, RunSummary]:
        """The latest run of each plan."""
        ours = (run for run in self._ledger.summaries() if run.identity in self._estimates)
        return {
            run.identity: run
            for run in ours
            if run.run not in self._older and run.debias == self._payment.debias and not run.is_job
        }
