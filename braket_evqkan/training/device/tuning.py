"""One training from shots: its steps, its checkpoints, its last check and its report."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import JsonValue, PlainSerializer
from scipy.special import stdtrit

from braket_evqkan.arrays import Array
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Sampler, SurveyError
from braket_evqkan.display import Displayed, View
from braket_evqkan.documents import Document
from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike, check_output
from braket_evqkan.measurement.decoder import PostselectionError
from braket_evqkan.model.file import ModelFile, fingerprint
from braket_evqkan.model.model import HistoryEntry, Model
from braket_evqkan.options import Payment
from braket_evqkan.runs.sites import Sites
from braket_evqkan.runs.survey import SurveyedSite
from braket_evqkan.training.device.checkpoint import (
    Checkpoint,
    read_checkpoint,
)
from braket_evqkan.training.device.experiment import Training, TrainingExperiment
from braket_evqkan.training.device.measured_fit import MeasuredFit
from braket_evqkan.training.device.objective import ChipFailedError, DeviceObjective
from braket_evqkan.training.device.optimizers import Optimizer, State, StepSizes
from braket_evqkan.warning import Notes

log = logging.getLogger(__name__)

CONFIDENCE = 0.95
SPLIT_STREAM = 0
# Steps that follow each other faster than this share a write. A paid run replays the few that a
# kill would lose from its ledger.
SECONDS_BETWEEN_WRITES = 1.0
TUNED_FOR = "This model was tuned to make up for the noise of"
# In a paid run's folder. The model's name says whether it passed the check.
REPORT_FILE = "tuning.json"
MODEL_FILES = {True: "model.json", False: "rejected-model.json"}

Callback = Callable[[HistoryEntry], object]


class Check(NamedTuple):
    """Mean losses, with no penalty, of the `rows` that both models had survivors for.

    `stderr` is that of their difference. All three are None with fewer than two such rows.
    `lost_before` and `lost_after` count the measurements that had no survivor.
    """

    rows: int
    before: float | None
    after: float | None
    stderr: float | None
    lost_before: int
    lost_after: int

    @property
    def passed(self) -> bool:
        """A one-sided paired t-test, which a model cannot pass by losing its hard rows."""
        if self.before is None or self.after is None or self.lost_after > self.lost_before:
            return False
        return bool(self.before - self.after > stdtrit(self.rows - 1, CONFIDENCE) * self.stderr)


def split_rows(n_rows: int, training: Training, seed: int) -> tuple[Array, Array]:
    """The rows to train on, and those to check on."""
    order = np.random.default_rng([seed, SPLIT_STREAM]).permutation(n_rows)
    return np.sort(order[training.check_rows :]), order[: training.check_rows]


def compare(objective: DeviceObjective, start: Array, tuned: Array, rows: Array) -> Check:
    """Both models get new shots in the same rounds, so neither luck nor drift favours one."""
    repeated = rows.repeat(objective.training.check_repeats)
    old, new = objective.measure([start, tuned], repeated, "check")
    alive, lost = old.alive & new.alive, (int((~old.alive).sum()), int((~new.alive).sum()))
    _, row, repeats = np.unique(repeated[alive], return_inverse=True, return_counts=True)
    if (count := len(repeats)) < 2:
        return Check(count, None, None, None, *lost)
    before, after = (np.bincount(row, objective.row_losses(m, alive)) / repeats for m in (old, new))
    stderr = float(np.std(before - after, ddof=1) / np.sqrt(count))
    return Check(count, float(before.mean()), float(after.mean()), stderr, *lost)


class TuningFile(Document):
    """A `TuningReport` without its coefficients. `start` is the starting model's fingerprint."""

    KIND = "tuning"

    start: str | None = None
    device: str
    settings: dict[str, JsonValue]
    kept: bool
    check: Annotated[Check, PlainSerializer(Check._asdict)] | None
    receipt: dict[str, Any] | None
    notes: list[str]
    history: list[HistoryEntry]


@dataclass(eq=False, repr=False)
class TuningReport(Displayed):
    """`params` are the trained coefficients, which the model has only if they were `kept`.

    `settings` are the options with every default filled in. `check` is None where none was made,
    and `receipt` on a free device. `sites` are those that were surveyed, as in a `RunResult`.
    """

    device: str
    settings: dict[str, JsonValue]
    params: Array
    history: list[HistoryEntry]
    check: Check | None
    receipt: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    sites: tuple[SurveyedSite, ...] = ()

    @property
    def kept(self) -> bool:
        return self.check is None or self.check.passed

    @property
    def before(self) -> float | None:
        """The starting model's mean loss on the check's rows, as the device measured it."""
        return self.check.before if self.check else None

    @property
    def after(self) -> float | None:
        """The same for the trained coefficients."""
        return self.check.after if self.check else None

    def to_json(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "settings": self.settings,
            "kept": self.kept,
            "check": self.check._asdict() if self.check else None,
            "receipt": self.receipt,
            "notes": self.notes,
            "history": self.history,
        }

    def _view(self) -> View:
        return View(str(self), pd.DataFrame(self.history), self.notes)

    def __str__(self) -> str:
        done = f"Trained for {len(self.history):,} steps on {self.device}."
        if (check := self.check) is None:
            return f"{done} The result was not checked against the start."
        if check.before is None:
            found = "Too few rows had a surviving shot to compare the result with the start."
        else:
            found = (
                f"On {check.rows:,} held-out rows, the measured loss went from {check.before:.4g} "
                f"to {check.after:.4g} (standard error of the change {check.stderr:.2g})."
            )
        if check.passed:
            return f"{done} {found}"
        reason = "That is no clear gain"
        if check.lost_after > check.lost_before:
            reason = "The result left more rows with no surviving shot"
        return f"{done} {found} {reason}, so the model is unchanged."


def tune(
    experiment: TrainingExperiment,
    payment: Payment,
    callback: Callback | None = None,
    checkpoint: PathLike | None = None,
) -> tuple[Model, TuningReport]:
    """Carry out `experiment`. Return the model to keep, which is the start if the check failed."""
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of a history entry, not {callback!r}.")
    saved, notes = None, Notes()
    if checkpoint is not None:
        check_output(checkpoint)
        saved, experiment = read_checkpoint(checkpoint, experiment)
    if saved and saved.run_id and saved.version < saved.VERSION and payment.resume:
        # Its ledger does not say what it holds, so only the checkpoint's steps carry over.
        if finished := _finished_report(Ledger(payment.ledger), saved.run_id):
            notes.say([f"Run {saved.run_id} has finished this training. Nothing was sent."])
            trained = _trained_model(experiment.start, finished, experiment.profile)
            return trained if finished.kept else experiment.start, finished
        saved = saved.inherited()
    if experiment.profile.paid and not (payment.resume or payment.run_id):
        saved = None
    if saved and saved.inherited_steps:
        experiment = replace(experiment, steps_done=saved.inherited_steps)
        payment = replace(payment, resume=True)
    if saved and payment.resume is True and not payment.run_id:
        payment = replace(payment, run_id=saved.run_id)
    notes += experiment.table_notes  # The caller has shown them.
    with experiment.open(payment) as (live, sampler):
        if live.profile.paid:
            notes += live.plan.notes  # They have been shown with the estimate.
        else:
            notes.say(live.training.notes() if live.profile.kind == "exact" else live.plan.notes)
        report = _Trainer(live, sampler, experiment.identity, saved, callback, checkpoint).train(
            notes
        )
        _conclude(report, live.profile, notes)
        trained = _trained_model(experiment.start, report, live.profile)
        report.receipt = sampler.receipt()
        if folder := sampler.folder:
            ModelFile.of(trained).write(folder / MODEL_FILES[report.kept])
            TuningFile(start=fingerprint(experiment.start), **report.to_json()).write(
                folder / REPORT_FILE
            )
        return trained if report.kept else experiment.start, report


def _finished_report(ledger: Ledger, run_id: str) -> TuningReport | None:
    """What a paid training left in its folder of the ledger, if it got that far."""
    if not ledger.has(run_id) or not ((folder := ledger.run(run_id).folder) / REPORT_FILE).exists():
        return None
    stored = TuningFile.read(folder / REPORT_FILE)
    params = ModelFile.read(folder / MODEL_FILES[stored.kept]).model.params
    return TuningReport(
        stored.device,
        stored.settings,
        params,
        stored.history,
        stored.check,
        stored.receipt,
        stored.notes,
    )


class _Trainer:
    """Begins the work `identity` on an open device, or goes on from where `saved` left it."""

    def __init__(
        self,
        experiment: TrainingExperiment,
        sampler: Sampler,
        identity: str,
        saved: Checkpoint | None,
        callback: Callback | None,
        path: PathLike | None,
    ) -> None:
        self._experiment, self._sampler = experiment, sampler
        self._callback, self._path = callback, path
        run_id = sampler.folder.name if sampler.folder else None
        if saved is None or saved.run_id not in (None, run_id):
            saved = Checkpoint.at_start(experiment.start.params, identity, run_id)
        elif saved.history:
            log.info("Resuming after step %d, from %s.", len(saved.history), path)
        if saved.generator and sampler.generator:
            sampler.generator.bit_generator.state = saved.generator.model_dump()
        sampler.rounds_done = saved.rounds_done
        measurer = self._measurer = experiment.measurer(sampler)
        readouts = [counts.unpack() for counts in saved.calibrations]
        measurer.sites, measurer.stage = (
            Sites(measurer.sites.setup, saved.sites, readouts),
            saved.stage,
        )
        self._state, self._history = saved.state, list(saved.history)
        # The step and the checkpoint change in one assignment, so that Ctrl-C cannot part them.
        update = {"work": identity, "run_id": run_id, "version": saved.VERSION}
        self._latest = len(saved.history), saved.model_copy(update=update)
        self._sites_priced = 0

    def train(self, notes: Notes) -> TuningReport:
        """However it ends, the last step is on disk."""
        self._write()
        try:
            self._survey(notes)
            params, check = self._optimise()
        except (ChipFailedError, SurveyError):
            if self._measurer.failed or self._history:
                self._sampler.leave_unfinished()
            raise
        finally:
            self._write()
        if all(entry["loss"] is None for entry in self._history):
            raise PostselectionError(
                "No row had a surviving shot in any step, so nothing was learned. Use more shots."
            )
        experiment = self._experiment
        report = TuningReport(
            experiment.profile.name, experiment.settings, params, self._history, check
        )
        report.sites = self._latest[1].sites
        return report

    def _survey(self, notes: Notes) -> None:
        measurer = self._measurer
        notes.say(measurer.survey(self._experiment.training.rounds_after(self._state.step)))
        notes.warn(measurer.sites.warnings)
        self._afford_rest()

    def _afford_rest(self) -> None:
        """After each survey, as after a recalibration, stop unless the rest fits the cap."""
        measurer, training = self._measurer, self._experiment.training
        if len(measurer.sites.surveyed) > self._sites_priced:
            measurer.afford(training.rounds_after(self._state.step))
            self._sites_priced = len(measurer.sites.surveyed)

    def _optimise(self) -> tuple[Array, Check | None]:
        experiment = self._experiment
        training, start = experiment.training, experiment.start.params
        seed = (
            experiment.options.seed or 0
        )  # Never drawn afresh: a resume asks for the same circuits.
        objective = DeviceObjective(experiment.objective, training, self._measurer)
        rows, check_rows = split_rows(len(experiment.objective.x), training, seed)
        sizes = partial(
            StepSizes, experiment.objective, start, training, experiment.tuning.learning_rate
        )
        optimizer = Optimizer(objective, rows, seed, self._report)
        if training.optimizer == "gauss-newton":
            params = optimizer.solve(self._state, MeasuredFit(experiment))
        elif training.optimizer == "cobyla":
            params = optimizer.search(start, self._state, self._history, sizes())
        else:
            params = optimizer.descend(self._state, sizes())
        check = compare(objective, start, params, check_rows) if training.check_rows else None
        return params, check

    def _report(self, state: State, entry: HistoryEntry) -> None:
        self._history.append(entry)
        self._state = state
        self._latest = state.step, self._latest[1].after(state, self._measurer, self._sampler)
        if time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
            self._write()
        if self._callback:
            self._callback(dict(entry))
        self._afford_rest()

    def _write(self) -> None:
        if self._path is not None:
            step, saved = self._latest
            saved.model_copy(update={"history": tuple(self._history[:step])}).write(self._path)
        self._written = time.monotonic()


def _conclude(report: TuningReport, profile: Profile, notes: Notes) -> None:
    if lost := sum(entry["lost_rows"] or 0 for entry in report.history):
        warning = (
            f"A row had no surviving shot {lost:,} times, and was left out of that step. "
            "More shots would avoid that."
        )
        notes.warn([warning])
    (notes.say if report.kept else notes.warn)([str(report)])
    if report.kept and profile.noisy:
        notes.say([_noise_note(profile)])
    report.notes = list(notes)


def _trained_model(start: Model, report: TuningReport, profile: Profile) -> Model:
    notes = [note for note in start.notes if not note.startswith(TUNED_FOR)]
    notes += [_noise_note(profile)] * profile.noisy
    return start.with_params(report.params, history=tuple(report.history), notes=tuple(notes))


def _noise_note(profile: Profile) -> str:
    return (
        f"{TUNED_FOR} {profile.name}. Run it there, with the same options: its exact "
        "predictions may be worse."
    )
