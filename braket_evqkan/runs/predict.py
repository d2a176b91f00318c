"""Carrying out a plan of predictions, and saying what its results mean."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from braket_evqkan.cost.ledger import RECORD
from braket_evqkan.devices.sampler import Sampler
from braket_evqkan.errors import DataWarning, InputError, option
from braket_evqkan.files import PathLike, check_output
from braket_evqkan.options import Payment
from braket_evqkan.runs.chain import chunks
from braket_evqkan.runs.measurer import Measurer
from braket_evqkan.runs.precision import shots_needed
from braket_evqkan.runs.prediction import PredictionExperiment, pilot_notes, schedule_notes
from braket_evqkan.runs.record import RunRecord
from braket_evqkan.runs.result import Rows, RunResult
from braket_evqkan.runs.rounds import Execution
from braket_evqkan.warning import Notes, keeping_result

# An error bar is itself an estimate, so one that is a little over `precision` is no miss.
PRECISION_SLACK = 1.5
# Chance puts one row in two million this many standard errors from its exact value.
FAR = 5
# Few enough for the progress bar to move while circuits are simulated.
SIMULATED_CHUNK_ROWS = 128


def predict(
    experiment: PredictionExperiment, payment: Payment, record: PathLike | None = None
) -> RunResult:
    """Carry out `experiment` on its device, and write its record to `record` if that is given."""
    predictor, rows, notes = experiment.predictor, experiment.rows, Notes()
    if record is not None:
        check_output(record)
        if not experiment.options.uses_shots:
            raise InputError(
                f"A run without shots has no counts to record. Give {option('shots')}."
            )
        experiment.require_recordable()
    notes.warn(
        experiment.table_notes, DataWarning
    )  # As an error, it comes before anything is paid.
    if not experiment.options.uses_shots:
        notes.say(pilot_notes(rows.total, experiment.options))
        exactly = ((part, None) for part in chunks(predictor.chains, len(rows.x)))
        result = predictor.collect(rows, experiment.profile.name, exactly)
        notes.say(_remarks_about(experiment, result))
        result.notes = list(notes)
        return result
    with keeping_result() as keep, experiment.open(payment) as (experiment, sampler):
        records = [*filter(None, [sampler.folder and sampler.folder / RECORD, record])]
        _announce(experiment, notes)
        return keep(carry_out(experiment, experiment.measurer(sampler), sampler, notes, records))


def carry_out(
    experiment: PredictionExperiment,
    measurer: Measurer,
    sampler: Sampler,
    notes: Notes,
    records: Sequence[PathLike],
) -> RunResult:
    """Survey, measure and conclude on an open device, and write the record to each of `records`."""
    predictor = experiment.predictor
    measurer.log, measurer.failed = [] if records else None, {}
    notes.say(measurer.survey(experiment.schedule.planned_rounds()))
    schedule = experiment.schedule_for(measurer.sites.noise)
    measurer.afford(schedule.planned_rounds())
    execution = Execution(predictor.chains, schedule, measurer)
    estimates = execution.estimates(_parts(experiment))
    result = predictor.collect(experiment.rows, experiment.profile.name, estimates)
    _conclude(experiment, execution, result, notes)
    if result.device_failed:
        sampler.leave_unfinished()
    result.notes, result.receipt = list(notes), sampler.receipt()
    if records:
        stored = RunRecord.of(experiment, schedule, measurer.log or (), result)
        for path in records:
            stored.write(path)
        result.record_path = Path(records[-1])
    return result


def _conclude(
    experiment: PredictionExperiment, execution: Execution, result: RunResult, notes: Notes
) -> None:
    """Mark the rows that the device failed, and say what the result means."""
    measurer, own = execution.measurer, {family.name for family in execution.schedule.families}
    result.sites = tuple(site for site in measurer.sites.surveyed if site.family in own)
    if any(site.in_use and not site.outdated for site in result.sites):  # It may be a later one.
        notes.say([line for line in measurer.sites.describe() if line not in notes])
    notes.warn(measurer.sites.warnings)
    result.failed[[*measurer.failed.get("prediction", ())]] = True
    result.failed |= any(site.verdict == "last resort" for site in result.sites)
    notes.say(execution.remarks + _remarks_about(experiment, result))
    if not result.failed.all():
        notes.warn(execution.warnings + _warnings_about(experiment, result))
        if experiment.profile.noisy:
            _compare(result, experiment.rows, notes)
    notes.warn([_failure(experiment, result)] if result.device_failed else [])


def _parts(experiment: PredictionExperiment) -> Iterable[slice]:
    """The rows that are measured together: on a paid device all, so that they share tasks."""
    chains, n_rows = experiment.predictor.chains, len(experiment.rows.x)
    if experiment.profile.paid:
        return [slice(0, n_rows)]
    if experiment.profile.kind == "exact" or experiment.setup.surveys:
        return chunks(chains, n_rows)
    return chunks(chains, n_rows, SIMULATED_CHUNK_ROWS)


def _announce(experiment: PredictionExperiment, notes: Notes) -> None:
    if experiment.profile.kind == "exact":  # It has no circuits to compile.
        notes.say(pilot_notes(experiment.rows.total, experiment.options))
        notes.say(schedule_notes(experiment.schedule, experiment.setup))
        return
    warnings = experiment.warnings
    notes.say(note for note in experiment.plan.notes if note not in warnings)
    notes.warn(warnings)


def _failure(experiment: PredictionExperiment, result: RunResult) -> str:
    good = np.count_nonzero(~result.failed)
    what = (
        f"{len(result.failed) - good:,} of the {len(result.failed):,} rows have no value, and are "
        "marked in device_failed. The others are good."
    )
    if not good:
        what = "These results are not usable."
    advice = "Try shallower circuits, or another day."
    if experiment.profile.paid:
        advice = "A resume surveys the chip again, and buys only the rows that are missing."
    return (
        f"The device FAILED: it got circuits of known outcome wrong, and more shots will not help. "
        f"{what} {advice}"
    )


def _warnings_about(experiment: PredictionExperiment, result: RunResult) -> list[str]:
    """Name the rows whose results need care."""
    chains, rows, precision = (
        experiment.predictor.chains,
        experiment.rows,
        experiment.options.precision,
    )
    notes = []
    stderr = result.stderr.reshape(len(rows.x), -1).max(axis=1)
    if (lost := np.flatnonzero(np.isnan(stderr) & ~result.failed)).size:
        notes.append(
            f"No shot survived postselection in {rows.name(lost)}, so there is no prediction "
            "there; other rows are complete. "
            + shots_needed(chains, rows.x[lost], result.shots[lost].max())
        )
    advice = "Run those again with more shots if it matters."
    if experiment.profile.noisy:
        advice = "The device was noisier than expected there, so more shots may not help."
    if precision and (missed := np.flatnonzero(stderr > PRECISION_SLACK * precision)).size:
        notes.append(
            f"The standard error is up to {stderr[missed].max():.3g} in {rows.name(missed)}, where "
            f"{precision:g} was forecast. {advice}"
        )
    if failed := [site.qubits for site in result.sites if site.verdict == "failed later"]:
        notes.append(
            f"{len(failed)} of the sites failed after the survey, such as that on "
            f"the qubits {list(failed[0])}. Their shots from then on were left out."
        )
    return notes


def _compare(result: RunResult, rows: Rows, notes: Notes) -> None:
    """Say how well a noisy run agrees with the exact model, and plainly when it does not."""
    agreement = result.agreement
    if not agreement.values:
        return
    found = (
        f"The results lie {agreement.distance:.2g} from the exact model's (root mean square), and "
        f"{agreement.coverage:.0%} are within their 95% error bars."
    )
    if (far := result.rows_beyond(FAR)).size:
        found += f" More than {FAR} standard errors off: {rows.name(far)}."
    if agreement.poor:
        warning = (
            f"This run does NOT agree with the exact model. {found} The device erred in a way that "
            "its controls did not show, and more shots will not help. Do not rely on these results."
        )
        notes.warn([warning])
    else:
        (notes.warn if far.size else notes.say)([found])


def _remarks_about(experiment: PredictionExperiment, result: RunResult) -> list[str]:
    """Say which rows were extrapolated, and what the error bars leave out."""
    notes = []
    if outside := np.count_nonzero(result.outside_range):
        notes.append(
            f"A feature lies outside the training range in {outside:,} of {len(result.rows):,} "
            "rows. They are flagged in outside_range."
        )
    if clipped := np.count_nonzero(result.clipped):
        notes.append(
            f"Noise took an output past what its observable can give in {clipped:,} of "
            f"{len(result.rows):,} rows, where it is held at that end. To average, use unclipped."
        )
    notes += result.notes
    if result.shots.any():
        covers = "covers shot noise, and the device's bias as its controls show it"
        said = f"stderr {covers if experiment.profile.noisy else 'is shot noise only'}."
        notes.append(f"{said} {experiment.predictor.own_error()}".rstrip())
    return notes
