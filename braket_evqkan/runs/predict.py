"""Carrying out a plan of predictions, and saying what its results mean."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from braket_evqkan.cost.payment import Payment
from braket_evqkan.errors import InputError, option
from braket_evqkan.files import PathLike, check_output
from braket_evqkan.model.model import Model
from braket_evqkan.runs.device import open_device
from braket_evqkan.runs.measure import Execution, chunks
from braket_evqkan.runs.plan import PredictionPlan, noise_warnings, pilot_notes, schedule_notes
from braket_evqkan.runs.precision import shots_needed
from braket_evqkan.runs.record import RunRecord
from braket_evqkan.runs.result import RunResult, collect

logger = logging.getLogger(__name__)

# An error bar is itself an estimate, so one that is a little over `precision` is no miss.
PRECISION_SLACK = 1.5
# Few enough for the progress bar to move while circuits are simulated.
SIMULATED_CHUNK_ROWS = 128


class Notes(list[str]):
    """What some work had to say, kept for its result and logged as it comes."""

    def say(self, notes: Iterable[str], level: int = logging.INFO) -> None:
        for note in notes:
            self.append(note)
            logger.log(level, note)


def predict(plan: PredictionPlan, payment: Payment, record: PathLike | None = None) -> RunResult:
    """Carry out `plan` on its device, and write the run's record to `record` if that is given."""
    model, rows, notes = plan.model, plan.rows, Notes()
    if record is not None:
        check_output(record)
        if not plan.options.uses_shots:
            raise InputError(
                f"A run without shots has no counts to record. Give {option('shots')}."
            )
        plan.require_recordable()
    notes.say(plan.table_notes, logging.WARNING)
    if not plan.options.uses_shots:
        notes.say(pilot_notes(rows.total, plan.options))
        exactly = ((part, None) for part in chunks(model.trained_networks, len(rows.x)))
        result = collect(model, rows, plan.profile.name, exactly)
        notes.say(_remarks_about(model, result, noisy=False))
        result.notes = list(notes)
        return result

    with open_device(plan, payment) as device:
        plan, measurer, paid = device.plan, device.measurer(), device.paid
        records = [path for path in (paid and paid.record_path, record) if path]
        measurer.log = [] if records else None
        _announce(plan, notes)
        execution = Execution(
            model.trained_networks, plan.schedule, rows.x, plan.reference, measurer
        )
        result = collect(model, rows, plan.profile.name, execution.estimates(_parts(plan)))
        notes.say(execution.remarks + _remarks_about(model, result, noisy=plan.profile.noisy))
        notes.say(execution.warnings + _warnings_about(plan, result), logging.WARNING)
        result.notes, result.receipt = list(notes), paid.receipt() if paid else None
        if records:
            stored = RunRecord.of(plan, execution, result)
            for path in records:
                stored.write(path)
            result.record_path = Path(records[-1])
        return result


def _parts(plan: PredictionPlan) -> Iterable[slice]:
    """The rows that are measured together: on a paid device all, so that they share tasks."""
    networks, n_rows = plan.model.trained_networks, len(plan.rows.x)
    if plan.profile.paid:
        return [slice(0, n_rows)]
    if plan.profile.kind == "exact":
        return chunks(networks, n_rows)
    return chunks(networks, n_rows, SIMULATED_CHUNK_ROWS)


def _announce(plan: PredictionPlan, notes: Notes) -> None:
    if plan.profile.kind == "exact":  # It has no circuits to compile.
        notes.say(pilot_notes(plan.rows.total, plan.options))
        notes.say(schedule_notes(plan.schedule, plan.options, plan.profile))
        return
    warnings = noise_warnings(plan.schedule, plan.setup)
    notes.say(note for note in plan.workload.notes if note not in warnings)
    notes.say(warnings, logging.WARNING)


def _warnings_about(plan: PredictionPlan, result: RunResult) -> list[str]:
    """Name the rows whose results need care."""
    networks, rows, precision = plan.model.trained_networks, plan.rows, plan.options.precision
    notes = []
    stderr = result.stderr.reshape(len(rows.x), -1).max(axis=1)
    if (lost := np.flatnonzero(np.isnan(stderr))).size:
        notes.append(
            f"No shot survived postselection in {rows.name(lost)}, so there is no prediction "
            "there; other rows are complete. "
            + shots_needed(networks, rows.x[lost], result.shots[lost].max())
        )
    if precision and (missed := np.flatnonzero(stderr > PRECISION_SLACK * precision)).size:
        notes.append(
            f"The standard error is up to {stderr[missed].max():.3g} in {rows.name(missed)}, where "
            f"{precision:g} was forecast. Run those again with more shots if it matters."
        )
    return notes


def _remarks_about(model: Model, result: RunResult, *, noisy: bool) -> list[str]:
    """Say which rows were extrapolated, and what the error bars leave out."""
    notes = []
    if outside := np.count_nonzero(result.outside_range):
        notes.append(
            f"A feature lies outside the training range in {outside:,} of {len(result.rows):,} "
            "rows. They are flagged in outside_range."
        )
    if result.shots.any():
        held_out = (
            model.held_out.summary if model.held_out else "It was not measured on held-out rows."
        )
        notes.append(
            "stderr is shot noise only. It leaves out "
            f"{'the bias that device noise leaves, and ' * noisy}the model's own error. {held_out}"
        )
    return notes
