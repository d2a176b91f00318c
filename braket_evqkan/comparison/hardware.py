"""A study's methods on a device: for equal dollars each, and on a paid one as one run."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import JsonValue

from braket_evqkan.comparison.entries import OK, Allowance, Entry, StudyPlan
from braket_evqkan.comparison.workers import in_parallel
from braket_evqkan.cost.estimate import CostEstimate, price_plan
from braket_evqkan.cost.ledger import Ledger, RunHeader, RunLog
from braket_evqkan.devices.check import CircuitError
from braket_evqkan.errors import InputError, option
from braket_evqkan.files import write_atomically
from braket_evqkan.journal import BusyError
from braket_evqkan.measurement.decoder import PostselectionError
from braket_evqkan.money import ZERO, dollars
from braket_evqkan.options import Payment
from braket_evqkan.runs.experiment import Experiment
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.record import RunRecord
from braket_evqkan.runs.result import RunResult
from braket_evqkan.runs.series import Series, record_path, run_series
from braket_evqkan.runs.setup import DeviceSetup

log = logging.getLogger(__name__)

PLAN_FILE = "plan.json"
# The shots that are tried for a price, 2% apart. With fewer than the first, a row says nothing.
_SHOTS = np.unique(np.geomspace(100, 10**7, 600).astype(int)).tolist()
_UNRUNNABLE = (InputError, CircuitError, PostselectionError)


class Outcome(NamedTuple):
    """What came of an allowance. `status` is "ok", or says what its `result` lacks.

    `bill` is what it counted against the cap of a paid run.
    """

    entry: Entry
    allowance: Allowance
    status: str
    result: RunResult | None = None
    bill: Decimal | None = None

    @property
    def coverage(self) -> float | None:
        """The share of rows whose error bar held the exact value. A lost row's did not."""
        if not (self.result and (agreement := self.result.agreement).values):
            return None
        return (
            agreement.coverage * agreement.values / (agreement.values + len(self.result.lost_rows))
        )


class DeviceStudy:
    """The part of a study that a device runs. Make it before any training.

    `work` says what was asked for, by which the ledger knows a paid study again. Its `entries` are
    then those that were stored, and nothing is fitted or planned anew.

    Attributes:
        run: The paid run, once there is one.
        estimate: The price of the whole, once it has been planned, if the device has prices.
    """

    def __init__(self, setup: DeviceSetup, payment: Payment, work: dict[str, JsonValue]) -> None:
        self.series, self._payment = Series(setup, work), payment
        self.entries: list[Entry] = []
        self.allowances: list[Allowance] = []
        self.estimate: CostEstimate | None = None
        self.run = self._earlier_run() if setup.profile.paid else None
        if self.run and (self.run.sent or (self.run.folder / PLAN_FILE).exists()):
            stored = StudyPlan.read(path := self.run.folder / PLAN_FILE)
            self.entries, self.allowances = stored.unpack(path), stored.allowances

    @property
    def is_unfinished(self) -> bool:
        """Whether results are missing that a repeat would buy."""
        return bool(self.run and not self.run.refresh().has_all_its_shots)

    def plan(self, entries: list[Entry], budgets: Sequence[int], jobs: int | None) -> list[Outcome]:
        """Share out each budget among the entries of each seed, and price the whole."""
        setup = self.series.setup
        if not self.entries:
            self.entries, seeds = entries, dict.fromkeys(entry.seed for entry in entries)
            heats = [
                ({k: entry for k, entry in enumerate(entries) if entry.seed == seed}, budget)
                for seed, budget in product(seeds, budgets)
            ]
            shared = in_parallel(partial(_allowances, setup, self._payment), heats, jobs, "Pricing")
            self.allowances = [each for heat in shared for each in heat]
        # Two budgets may come to the same shots, which are then taken once.
        self._wanted = [*dict.fromkeys((a.entry, a.shots) for a in self.allowances if a.shots)]
        self.series = replace(self.series, parts=[self.entries[k].at(n) for k, n in self._wanted])
        self.estimate = _estimate(self.series, self._payment) if self._wanted else None
        return [Outcome(self.entries[each.entry], each, each.status) for each in self.allowances]

    def measure(self, records: Path | None, jobs: int | None) -> list[Outcome]:
        """Run what was planned, and write each entry's record for each budget into `records`."""
        paths: dict[tuple[int, int | None], list[Path]] = {key: [] for key in self._wanted}
        for each in (each for each in self.allowances if each.shots and records):
            entry = self.entries[each.entry]
            name = f"{entry.method}-seed{entry.seed}-{each.budget}.json"
            paths[each.entry, each.shots].append(Path(records or "", name))
        bills: Sequence[Decimal | None] = [None] * len(paths)
        if self.series.profile.paid and paths:
            results, run = self._buy()
            bills = self.series.bills(run)
            for k, own in enumerate(paths.values()):
                _copy(record_path(run.folder, k), own)
        else:
            work = [(self.entries[k], shots, own) for (k, shots), own in paths.items()]
            results = in_parallel(partial(_simulate, self.series.setup), work, jobs, "Measuring")
        found, outcomes = dict(zip(paths, zip(results, bills, strict=True), strict=True)), []
        for each in self.allowances:
            result, bill = found.get(key := (each.entry, each.shots), (each.status, None))
            found[key] = result, bill and ZERO
            entry = self.entries[each.entry]
            if isinstance(result, str):
                outcomes.append(Outcome(entry, each, result, None, bill))
            else:
                outcomes.append(Outcome(entry, each, _status(result), result, bill))
        return outcomes

    def _buy(self) -> tuple[Sequence[RunResult | str], RunLog]:
        payment, run = self._payment, self.run
        if run and run.status == "finished":
            if len(stored := [*filter(None, self.series.stored_results(run.folder))]) == len(
                self._wanted
            ):
                log.info("These results are from the shots of run %s. Nothing was paid.", run.id)
                return stored, run
        elif not run and payment.resume:
            self._refuse_to_buy_again()
        with self.series.open(replace(payment, resume=run.id) if run else payment) as (
            series,
            sampler,
        ):
            assert sampler.folder
            self.run = Ledger(payment.ledger).run(sampler.folder.name)
            if not (path := sampler.folder / PLAN_FILE).exists():
                StudyPlan.of(self.entries, self.allowances).write(path)
            elif not run:
                raise BusyError("Another process has just begun this study. Run the command again.")
            sampler.spend_up_to_the_cap()
            return run_series(series, sampler), self.run.refresh()

    def _earlier_run(self) -> RunLog | None:
        from braket_evqkan.cost.repeats import RepeatError, earlier_run  # It loads Braket.

        series, ledger = self.series, Ledger(self._payment.ledger)
        work = RunHeader(
            device=series.profile.name,
            device_arn=series.profile.arn,
            identity=series.identity,
            description=series.description,
            debias=self._payment.debias,
        )
        finished = [
            run.run
            for run in ledger.summaries()
            if (run.identity, run.debias, run.status) == (work.identity, work.debias, "finished")
        ]
        try:
            return earlier_run(ledger, work, self._payment)
        except RepeatError:
            if not finished:
                raise
            return ledger.run(finished[-1])

    def _refuse_to_buy_again(self) -> None:
        """Release 0.3.0 paid for a study as many runs, of which the first is like our first."""
        from braket_evqkan.cost.repeats import RepeatError

        ledger, (_, _, predictor, rows, _) = Ledger(self._payment.ledger), self.entries[0]
        ours = _subject(predictor.stored())
        for summary in ledger.summaries():
            if summary.device_arn != self.series.profile.arn or summary.damage:
                continue
            run = ledger.run(summary.run)
            if run.header.release == "0.3.0" and run.record_path.exists():
                record = RunRecord.read(run.record_path)
                if (
                    _subject(record.model) == ours
                    and 0.8 <= record.table_rows / len(rows.x) <= 1.25
                ):
                    raise RepeatError(
                        f"Run {run.id} of release 0.3.0 paid {dollars(run.spent)} for what looks "
                        "like part of this study, and this release cannot take it over. Nothing "
                        "was sent.\n"
                        "Finish that study with 0.3.0, or pay for a new one with "
                        f"{option('resume', False)}."
                    )


def _subject(model: dict[str, Any]) -> tuple[object, object]:
    return model.get("targets"), model.get("network", {}).get("n_features")


def _allowances(
    setup: DeviceSetup, payment: Payment, heat: tuple[dict[int, Entry], int]
) -> list[Allowance]:
    """All get the dollars that the first costs at the budget's shots, or more if another cannot run
    for that. On a device that has no price for a shot, all get those shots."""
    entries, budget = heat

    def price(entry: Entry, shots: int) -> Decimal:
        estimate = _estimate(entry.at(shots).on(setup), payment)
        return estimate.expected if estimate and estimate.price.per_shot else ZERO

    def allowed(k: int, shots: int) -> Allowance:
        try:
            (experiment := entries[k].at(shots).on(setup)).check()
            cost = price(entries[k], shots) or None
        except _UNRUNNABLE as error:
            return Allowance(entry=k, budget=budget, status=first_line(error))
        gates = max(setup.template(each).example.n_two_qubit_gates for each in experiment.families)
        return Allowance(entry=k, budget=budget, shots=shots, price=cost, two_qubit_gates=gates)

    found = {k: allowed(k, budget) for k in entries}
    able = [k for k, each in found.items() if each.price]
    if len(able) > 1 and (asked := found[able[0]].price):
        amount = max(asked, *(price(entries[k], _SHOTS[0]) for k in able))
        for k in able[amount == asked :]:
            affordable = bisect_right(_SHOTS, amount, key=partial(price, entries[k]))
            found[k] = allowed(k, _SHOTS[max(affordable - 1, 0)])
    return [*found.values()]


def _estimate(experiment: Experiment, payment: Payment) -> CostEstimate | None:
    """For an emulator, that of its vendor's usual QPU. Other free devices have none."""
    profile = experiment.profile
    if profile.kind == "emulator" and (qpu := profile.vendor.usual_qpu):
        profile = replace(profile, kind="qpu", arn=qpu.arn)
    return price_plan(replace(experiment.plan, profile=profile), payment) if profile.paid else None


def _simulate(setup: DeviceSetup, work: tuple[Entry, int, list[Path]]) -> RunResult | str:
    entry, shots, records = work
    try:
        result = predict(
            entry.at(shots).on(setup, entry.seed), Payment(), next(iter(records), None)
        )
    except _UNRUNNABLE as error:
        return first_line(error)
    for first in records[:1]:
        _copy(first, records[1:])
    return "No site works for these circuits." if result.failed.all() else result


def _copy(record: Path, paths: Sequence[Path]) -> None:
    for path in paths if record.exists() else ():
        write_atomically(path, record.read_bytes())


def _status(result: RunResult) -> str:
    if not (lost := len(result.lost_rows)):
        return OK
    cause = "The chip failed" if result.device_failed else "No shot survived postselection"
    return f"{cause} in {lost:,} of {len(result.rows):,} rows, which count as the constant's guess."


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
