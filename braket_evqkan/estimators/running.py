"""Running a fitted model with shots: the plan, the device, the result and its record."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.plan import Plan
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.devices.simulator import require_simulable
from braket_evqkan.errors import InputError
from braket_evqkan.estimators import reporting
from braket_evqkan.estimators.records import save_record
from braket_evqkan.estimators.reporting import Rows
from braket_evqkan.estimators.results import RunResult
from braket_evqkan.files import PathLike, check_output
from braket_evqkan.measurement.postselection import PostselectionError
from braket_evqkan.runs import planning
from braket_evqkan.runs.circuit_meter import Bench, CircuitMeter
from braket_evqkan.runs.execution import Execution, choose_reference, evaluate_all
from braket_evqkan.runs.meter import ExactMeter, Meter
from braket_evqkan.runs.options import RunOptions
from braket_evqkan.runs.record import MAX_RECORDED_CIRCUITS
from braket_evqkan.runs.rounds import chunks
from braket_evqkan.runs.schedule import Schedule, shots_per_circuit
from braket_evqkan.runs.simulated import SimulatedSampler

logger = logging.getLogger(__name__)

# A paid row that expects fewer survivors has over a 5% chance of giving nothing at all.
MIN_EXPECTED_KEPT = 3
# Few enough for the progress bar to move while circuits are simulated.
SIMULATED_CHUNK_ROWS = 128
# Rows that a price for fixed shots reads, to notice a table that does not suit the model.
CHECKED_ROWS = 1000


class RowCircuits(list[Any]):
    """A list of Braket circuits. `bases` and `layouts` say, for each, what is read and where."""

    def __init__(self) -> None:
        super().__init__()
        self.bases: list[str] = []
        self.layouts: list[Any] = []


class RunMixin:
    """Gives a fitted estimator `run` and `circuits`."""

    def run(
        self: Any,
        X: Any,
        device: str = "exact",
        shots: int | None = None,
        *,
        record: PathLike | None = None,
        **keywords: Any,
    ) -> RunResult:
        """Predict from shots on `device`, with postselection and error bars.

        Args:
            X: The rows, as for `predict`.
            device: "exact", "local", "emulator:ionq", "emulator:rigetti" or "emulator:FILE", which
                are free; "ionq", "rigetti", "sv1", "dm1" or an ARN, which need `max_cost`.
            shots: For one row and measurement setting, before postselection. 1,000 unless given;
                "exact" without `shots` or `precision` gives the exact values.
            record: A file for the run's record. A paid run always leaves one in the ledger too.
            **keywords: `precision`, `synthesis`, `seed`, `readout_correction`, `extrapolation`,
                `reference_rows`, `native` and `sample`, as in `RunOptions`; `max_cost` and the
                other terms of `Payment`.
        """
        options, payment = parse_keywords({"device": device, "shots": shots} | keywords)
        if record is not None:
            check_output(record)
            if not options.uses_shots:
                raise InputError("A run without shots has no counts to record. Give shots.")
        profile, rows = find_profile(device), select_rows(self, X, options)
        if profile.paid:
            return _run_paid(self, rows, options, payment, record)
        if options.uses_shots:
            return _run_free(self, rows, options, profile, record)
        parts = ((part, None) for part in chunks(self.networks_, len(rows.x)))
        result = reporting.collect(self, rows, profile.name, parts)
        _say(result, logging.INFO, reporting.remarks_about(self, rows, result, noisy=False))
        return result

    def circuits(
        self: Any,
        x: Any,
        device: str = "local",
        *,
        synthesis: str = "auto",
        shots: int | None = None,
        native: bool = True,
    ) -> RowCircuits:
        """Return the Braket circuits that measure one row's outputs, as `device` would get them.

        They are the last round's, with exact features between the layers. `shots` matter only to
        the choice of the "auto" synthesis.
        """
        options = RunOptions(device, shots, synthesis=synthesis, native=native)
        features = select_rows(self, _as_table(x), options).x
        if len(features) != 1:
            raise InputError(f"circuits takes one row, not {len(features):,}. Pass X[i].")
        bench, found = Bench(find_profile(device), options), RowCircuits()
        schedule = planning.schedule_run(self.networks_, 1, options, bench.profile)
        for trained, rounds in zip(self.networks_, schedule.networks, strict=True):
            start = trained.network.start_angles(features)
            angles = trained.network.angles(trained.params, features)
            for setting in rounds[-1]:
                template = bench.template(setting.shape)
                found += template.bind(start, angles).to_braket()
                found.bases += [setting.shape.basis] * setting.shape.strata
                found.layouts += [template.layout] * setting.shape.strata
        return found


def parse_keywords(keywords: dict[str, Any]) -> tuple[RunOptions, Payment]:
    """Check the keywords of `run`, and split them into what is measured and how it is paid."""
    options, others = RunOptions.take(keywords)
    terms = [field.name for field in fields(Payment)]
    if unknown := sorted(set(others).difference(terms)):
        known = ", ".join([*(field.name for field in fields(RunOptions)), *terms])
        raise InputError(f"There is no option {unknown[0]!r}. The options are {known}.")
    return options, Payment(**others)


def plan_for(model: Any, X: Any, options: RunOptions, profile: Profile) -> Plan:
    """Return the plan that `model.run` carries out for the table `X`, or for a number of rows."""
    if isinstance(X, int):
        return planning.plan_run(model.networks_, X, options, profile)
    if options.precision is None and isinstance(X, np.ndarray | pd.DataFrame) and X.ndim == 2:
        model.prepare(X[:CHECKED_ROWS] if isinstance(X, np.ndarray) else X.head(CHECKED_ROWS))
        return planning.plan_run(model.networks_, len(X), options, profile)
    rows = select_rows(model, X, options)
    return _plan(_schedule(model, rows, options, profile), rows, options, profile)


def select_rows(model: Any, X: Any, options: RunOptions) -> Rows:
    prepared = model.prepare(X)
    total = len(prepared.values)
    if not total:
        raise InputError("The table has no rows to run.")
    chosen = planning.pilot_rows(total, options)
    labels = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(total)
    x, outside = prepared.values[chosen], prepared.outside_range[chosen]
    return Rows(x, outside, np.arange(total)[chosen], total, labels[chosen])


def _as_table(row: Any) -> Any:
    if isinstance(row, pd.Series | dict):
        return pd.DataFrame([row])
    return [row] if np.ndim(row) == 1 else row


def _schedule(model: Any, rows: Rows, options: RunOptions, profile: Profile) -> Schedule:
    excess = partial(reporting.excess, model.head_, options.precision or 0.0)
    return planning.schedule_run(model.networks_, rows.x, options, profile, excess, rows.name)


def _plan(schedule: Schedule, rows: Rows, options: RunOptions, profile: Profile) -> Plan:
    notes = planning.pilot_notes(rows.total, options)
    return planning.plan_schedule(schedule, options, profile, notes)


def _run_free(
    model: Any, rows: Rows, options: RunOptions, profile: Profile, record: PathLike | None
) -> RunResult:
    schedule, bench = _schedule(model, rows, options, profile), Bench(profile, options)
    if record is not None:
        _require_recordable(schedule)
    if profile.kind == "exact":
        notes = planning.pilot_notes(rows.total, options)
        notes += planning.schedule_notes(schedule, options, profile)
        meter: Meter = ExactMeter(profile, np.random.default_rng(options.seed))
        parts = chunks(model.networks_, len(rows.x))
    else:
        # The last round is the widest, and must be refused before the others have been run.
        for shape in reversed(schedule.shapes):
            require_simulable(bench.template(shape), profile)
        notes = list(_plan(schedule, rows, options, profile).notes)
        calibration = bench.calibration(schedule.shapes, schedule.shots)
        meter = CircuitMeter(SimulatedSampler(profile, options.seed), bench, calibration)
        parts = chunks(model.networks_, len(rows.x), SIMULATED_CHUNK_ROWS)
    reference = choose_reference(model.networks_, schedule.reference_rows)
    execution = Execution(model.networks_, schedule, rows.x, reference, meter)
    meter.log = None if record is None else []
    result = _carry_out(model, rows, execution, list(parts), bench, notes)
    if record is not None:
        save_record(record, model, rows, bench, execution, result)
    return result


def _run_paid(
    model: Any, rows: Rows, options: RunOptions, payment: Payment, record: PathLike | None
) -> RunResult:
    from braket_evqkan.runs.paid import open_paid_run

    schedules: dict[Profile, Schedule] = {}

    def make_plan(profile: Profile) -> Plan:
        schedule = schedules[profile] = _schedule(model, rows, options, profile)
        _require_recordable(schedule)
        _require_survivors(model, rows, schedule, profile)
        return _plan(schedule, rows, options, profile)

    noisy = find_profile(options.device).noisy
    reference = choose_reference(model.networks_, options.reference_rows if noisy else 0)
    with open_paid_run(options.device, payment, _identity(model, rows, options), make_plan) as paid:
        schedule, bench = schedules[paid.profile], Bench(paid.profile, options)
        meter = CircuitMeter(paid, bench, bench.calibration(schedule.shapes, schedule.shots))
        meter.log = []
        execution = Execution(model.networks_, schedule, rows.x, reference, meter)
        whole = [slice(0, len(rows.x))]
        result = _carry_out(model, rows, execution, whole, bench, list(paid.plan.notes))
        result.receipt = paid.receipt()
        for path in filter(None, [paid.record_path, record]):
            save_record(path, model, rows, bench, execution, result)
        logger.info("The run's record is in %s.", result.record_path)
        return result


def _carry_out(
    model: Any, rows: Rows, execution: Execution, parts: list[slice], bench: Bench, notes: list[str]
) -> RunResult:
    for note in notes:
        logger.info(note)
    profile = bench.profile
    result = reporting.collect(model, rows, profile.name, execution.estimates(parts))
    result.notes += notes
    _say(result, logging.INFO, execution.remarks)
    _say(result, logging.INFO, reporting.remarks_about(model, rows, result, noisy=profile.noisy))
    precision = bench.options.precision
    _say(result, logging.WARNING, execution.warnings)
    _say(result, logging.WARNING, reporting.warnings_about(model, rows, result, precision))
    return result


def _say(result: RunResult, level: int, notes: list[str]) -> None:
    result.notes += notes
    for note in notes:
        logger.log(level, note)


def _identity(model: Any, rows: Rows, options: RunOptions) -> str:
    """Hash all that decides which circuits are asked for, given the same counts."""
    digest = sha256(json.dumps([model.fingerprint(), asdict(options)], sort_keys=True).encode())
    digest.update(np.ascontiguousarray(rows.x, dtype="<f8").data)
    return digest.hexdigest()


def _require_recordable(schedule: Schedule) -> None:
    circuits = len(schedule.shots) * sum(shape.strata for shape in schedule.shapes)
    if circuits > MAX_RECORDED_CIRCUITS:
        raise InputError(
            f"This run has {circuits:,} circuits, and a paid or recorded run at most "
            f"{MAX_RECORDED_CIRCUITS:,}. Run the table in parts."
        )


def _require_survivors(model: Any, rows: Rows, schedule: Schedule, profile: Profile) -> None:
    strata = {shape.strata for shape in schedule.shapes}
    shots = np.min([k * shots_per_circuit(schedule.shots, k, profile) for k in strata], axis=0)
    expected = shots * evaluate_all(model.networks_, rows.x)[1]
    if (starved := np.flatnonzero(expected < MIN_EXPECTED_KEPT)).size:
        raise PostselectionError(
            f"Fewer than {MIN_EXPECTED_KEPT} of {shots[starved].max():,} shots would survive "
            f"postselection in {rows.name(starved)}, so nothing was sent. "
            f"{reporting.shots_needed(model, rows.x[starved])}"
        )
