"""One run of a model on a table: its plan, what is refused beforehand, the device and the notes."""

import json
import logging
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from braket_evqkan.cost.batching import Plan
from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.simulator import SimulatedSampler, require_simulable
from braket_evqkan.errors import InputError
from braket_evqkan.estimators import reporting
from braket_evqkan.estimators.records import save_record
from braket_evqkan.estimators.reporting import Rows
from braket_evqkan.files import PathLike
from braket_evqkan.measurement.postselection import PostselectionError
from braket_evqkan.runs import planning
from braket_evqkan.runs.circuit_meter import Bench, CircuitMeter
from braket_evqkan.runs.execution import Execution, choose_reference, evaluate_all
from braket_evqkan.runs.meter import ExactMeter, Meter
from braket_evqkan.runs.options import RunOptions
from braket_evqkan.runs.record import MAX_RECORDED_CIRCUITS
from braket_evqkan.runs.result import RunResult
from braket_evqkan.runs.rounds import chunks
from braket_evqkan.runs.schedule import Schedule, shots_per_circuit

logger = logging.getLogger(__name__)

# A paid row that expects fewer survivors has over a 5% chance of giving nothing at all.
MIN_EXPECTED_KEPT = 3
# Few enough for the progress bar to move while circuits are simulated.
SIMULATED_CHUNK_ROWS = 128


class Runner:
    """Runs `model` on the table `X`, or on a pilot's share of it."""

    def __init__(self, model: Any, X: Any, options: RunOptions) -> None:
        self._model, self._options = model, options
        self._networks = model.networks_
        prepared = model.prepare(X)
        self._rows = Rows.select(X, prepared, planning.pilot_rows(len(prepared.values), options))
        self._table_notes = prepared.encoded.notes
        self._notes: list[str] = []

    def schedule(self, profile: Profile) -> Schedule:
        rows, options = self._rows, self._options
        excess = partial(reporting.excess, self._model.head_, options.precision or 0.0)
        return planning.schedule_run(self._networks, rows.x, options, profile, excess, rows.name)

    def plan(self, schedule: Schedule, profile: Profile) -> Plan:
        return planning.plan_schedule(schedule, self._options, profile, self._pilot_notes())

    def check(self, profile: Profile) -> Plan:
        """Refuse all that a run on `profile` would refuse, short of its cap, and give its plan."""
        schedule = self.schedule(profile)
        self._require_runnable(schedule, profile)
        choose_reference(self._networks, schedule.reference_rows)
        return self.plan(schedule, profile)

    def run_without_shots(self, profile: Profile) -> RunResult:
        self._say(self._table_notes, logging.WARNING)
        self._say(self._pilot_notes())
        parts = ((part, None) for part in chunks(self._networks, len(self._rows.x)))
        result = reporting.collect(self._model, self._networks, self._rows, profile.name, parts)
        self._say(reporting.remarks_about(self._model, result, noisy=False))
        result.notes = self._notes
        return result

    def run_free(self, profile: Profile, record: PathLike | None) -> RunResult:
        schedule, bench = self.schedule(profile), Bench(profile, self._options)
        n_rows, seed = len(self._rows.x), self._options.seed
        if record is not None:
            _require_recordable(schedule)
        self._say(self._table_notes, logging.WARNING)
        if profile.kind == "exact":
            self._say(self._pilot_notes())
            self._say(planning.schedule_notes(schedule, self._options, profile))
            meter: Meter = ExactMeter(profile, np.random.default_rng(seed))
            parts = chunks(self._networks, n_rows)
        else:
            self._require_runnable(schedule, profile)
            self._announce(self.plan(schedule, profile), schedule)
            calibration = bench.calibration(schedule.shapes, schedule.shots)
            meter = CircuitMeter(SimulatedSampler(profile, seed), bench, calibration)
            parts = chunks(self._networks, n_rows, SIMULATED_CHUNK_ROWS)
        reference = choose_reference(self._networks, schedule.reference_rows)
        execution = Execution(self._networks, schedule, self._rows.x, reference, meter)
        meter.log = None if record is None else []
        result = self._measure(execution, parts, profile)
        if record is not None:
            save_record(record, self._model, self._rows, bench, execution, result)
        return result

    def run_paid(self, offline: Profile, payment: Payment, record: PathLike | None) -> RunResult:
        from braket_evqkan.cost.paid_run import open_paid_run

        options, schedules = self._options, {}

        def make_plan(profile: Profile) -> Plan:
            schedule = schedules[profile] = self.schedule(profile)
            if payment.max_cost is not None:  # Otherwise the refusal that shows the price is next.
                self._require_runnable(schedule, profile)
            return self.plan(schedule, profile)

        self._say(self._table_notes, logging.WARNING)
        reference = choose_reference(self._networks, options.reference_rows * offline.noisy)
        with open_paid_run(options.device, payment, self._identity(), make_plan) as paid:
            schedule, bench = schedules[paid.profile], Bench(paid.profile, options)
            self._announce(paid.plan, schedule)
            meter = CircuitMeter(paid, bench, bench.calibration(schedule.shapes, schedule.shots))
            meter.log = []
            execution = Execution(self._networks, schedule, self._rows.x, reference, meter)
            result = self._measure(execution, [slice(0, len(self._rows.x))], paid.profile)
            result.receipt = paid.receipt()
            for path in filter(None, [paid.record_path, record]):
                save_record(path, self._model, self._rows, bench, execution, result)
            return result

    def _measure(self, execution: Execution, parts: Iterable[slice], profile: Profile) -> RunResult:
        model, networks, rows = self._model, self._networks, self._rows
        result = reporting.collect(model, networks, rows, profile.name, execution.estimates(parts))
        self._say(execution.remarks + reporting.remarks_about(model, result, noisy=profile.noisy))
        warnings = reporting.warnings_about(networks, rows, result, self._options.precision)
        self._say(execution.warnings + warnings, logging.WARNING)
        result.notes = self._notes
        return result

    def _say(self, notes: Iterable[str], level: int = logging.INFO) -> None:
        for note in notes:
            self._notes.append(note)
            logger.log(level, note)

    def _announce(self, plan: Plan, schedule: Schedule) -> None:
        warnings = planning.noise_warnings(schedule, Bench(plan.profile, self._options))
        self._say(note for note in plan.notes if note not in warnings)
        self._say(warnings, logging.WARNING)

    def _pilot_notes(self) -> list[str]:
        return planning.pilot_notes(self._rows.total, self._options)

    def _identity(self) -> str:
        """Hash all that decides which circuits are asked for, given the same counts."""
        work = [self._model.fingerprint(), asdict(self._options)]
        digest = sha256(json.dumps(work, sort_keys=True).encode())
        digest.update(np.ascontiguousarray(self._rows.x, dtype="<f8").data)
        return digest.hexdigest()

    def _require_runnable(self, schedule: Schedule, profile: Profile) -> None:
        if profile.paid:
            _require_recordable(schedule)
            self._require_survivors(schedule, profile)
        elif profile.kind != "exact":
            for shape in reversed(schedule.shapes):  # The widest first.
                require_simulable(Bench(profile, self._options).template(shape), profile)

    def _require_survivors(self, schedule: Schedule, profile: Profile) -> None:
        strata = {shape.strata for shape in schedule.shapes}
        shots = np.min([k * shots_per_circuit(schedule.shots, k, profile) for k in strata], axis=0)
        acceptance = evaluate_all(self._networks, self._rows.x)[1]
        expected = shots * acceptance
        if (starved := np.flatnonzero(expected < MIN_EXPECTED_KEPT)).size:
            raise PostselectionError(
                f"Fewer than {MIN_EXPECTED_KEPT} of {shots[starved].max():,} shots would survive "
                f"postselection in {self._rows.name(starved)}, so nothing was sent. "
                + reporting.shots_needed(self._networks, self._rows.x[starved])
            )
        bench = Bench(profile, self._options)
        survival = np.min([bench.survival(shape, acceptance) for shape in schedule.shapes], axis=0)
        if (drowned := np.flatnonzero(shots * survival < 1)).size:
            raise PostselectionError(
                f"Under {profile.name}'s noise perhaps no shot would survive postselection in "
                f"{self._rows.name(drowned)}, so nothing was sent. Use fewer layers, the split "
                "synthesis or more shots."
            )


def _require_recordable(schedule: Schedule) -> None:
    circuits = len(schedule.shots) * sum(shape.strata for shape in schedule.shapes)
    if circuits > MAX_RECORDED_CIRCUITS:
        raise InputError(
            f"This run has {circuits:,} circuits, and a paid or recorded run at most "
            f"{MAX_RECORDED_CIRCUITS:,}. Run the table in parts."
        )
