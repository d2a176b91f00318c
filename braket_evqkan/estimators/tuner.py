"""One training of a model from shots: its start, what is refused beforehand, and its result."""

import json
import logging
from collections.abc import Callable
from copy import copy
from dataclasses import asdict, replace
from hashlib import sha256
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from braket_evqkan.cost.batching import Plan
from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.simulator import require_simulable
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.runner import MIN_EXPECTED_KEPT
from braket_evqkan.estimators.tuning_report import TuningReport
from braket_evqkan.files import PathLike, write_document
from braket_evqkan.measurement.postselection import PostselectionError
from braket_evqkan.runs.options import RunOptions
from braket_evqkan.runs.precision import ENOUGH_KEPT
from braket_evqkan.training.device.checkpoint import Checkpoint, read_checkpoint
from braket_evqkan.training.device.optimizers import Entry
from braket_evqkan.training.device.options import TuneOptions
from braket_evqkan.training.device.plan import Course, chart_course
from braket_evqkan.training.device.trainer import Trainer
from braket_evqkan.training.objective import evaluate

logger = logging.getLogger(__name__)

REPORT_VERSION = 1
TUNED_FOR = "This model was tuned to make up for the noise of"


class Tuner:
    """Trains a copy of `model` on the table `X`."""

    def __init__(
        self, model: Any, X: Any, y: Any, tuning: TuneOptions, options: RunOptions
    ) -> None:
        self._tuning, self._options = tuning, options
        self._warm_start = model.__sklearn_is_fitted__()
        self._start = model if self._warm_start else _untrained(model, X, y, options)
        self._exact = self._start.objective(X, y)
        found = model.prepare(X).encoded.notes if self._warm_start else self._start.notes_
        self._table_notes = list(found)
        self._notes: list[str] = []

    def course(self, profile: Profile) -> Course:
        networks, rows = self._exact.networks, len(self._exact.x)
        return chart_course(
            networks, rows, self._tuning, self._options, profile, warm_start=self._warm_start
        )

    def check(self, profile: Profile) -> Course:
        """Refuse, before anything is run, what has no survivors or cannot be simulated."""
        course = self.course(profile)
        if self._options.uses_shots:
            self._require_survivors(course)
        if profile.kind in ("local", "emulator"):
            for shape in reversed(course.schedule.shapes):
                require_simulable(course.bench.template(shape), profile)
        return course

    def tune(
        self,
        profile: Profile,
        payment: Payment,
        callback: Callable[[Entry], object] | None,
        path: PathLike | None,
    ) -> Any:
        """Return the model to keep, with the report as its `tuning_`."""
        course, params = self.check(profile), self._start.params_
        work = self._work(course)
        saved = None if path is None else read_checkpoint(path, work, len(params))
        trainer = Trainer(self._exact, params, course, self._tuning.learning_rate, callback, path)
        self._say(*self._table_notes)
        if profile.paid:
            return self._tune_paid(trainer, work, saved, payment)
        self._say(*(course.notes() if profile.kind == "exact" else course.plan().notes))
        return self._conclude(self._report(trainer, work, saved), profile)

    def _tune_paid(
        self, trainer: Trainer, work: str, saved: Checkpoint | None, payment: Payment
    ) -> Any:
        from braket_evqkan.cost.paid_run import open_paid_run

        def make_plan(profile: Profile) -> Plan:
            return self.course(profile).plan()

        if saved and payment.resume is True and not payment.run_id:
            payment = replace(payment, run_id=saved.run_id)
        with open_paid_run(self._options.device, payment, work, make_plan) as paid:
            self._notes += paid.plan.notes  # They have been shown with the estimate.
            trainer = replace(trainer, course=self.course(paid.profile), paid=paid)
            report = self._report(trainer, work, saved)
            report.receipt = paid.receipt()
            model = self._conclude(report, paid.profile)
            # The run is finished once this block ends, so its result must be on disk by then.
            name = "model.json" if report.kept else "rejected-model.json"
            self._trained(report, paid.profile).save(paid.log.folder / name)
            body = {"start": self._start.fingerprint(), **report.to_json()}
            write_document(paid.log.folder / "tuning.json", "tuning", REPORT_VERSION, body)
            return model

    def _report(self, trainer: Trainer, work: str, saved: Checkpoint | None) -> TuningReport:
        params, history, check = trainer.train(work, saved)
        if all(entry["loss"] is None for entry in history):
            raise PostselectionError(
                "No row had a surviving shot in any step, so nothing was learned. Use more shots."
            )
        course = trainer.course
        device = course.bench.profile.name
        return TuningReport(device, self._settings(course), params, history, check)

    def _conclude(self, report: TuningReport, profile: Profile) -> Any:
        if lost := sum(entry["lost_rows"] for entry in report.history):
            self._say(
                f"A row had no surviving shot {lost:,} times, and was left out of that step. "
                "More shots would avoid that.",
                level=logging.WARNING,
            )
        self._say(str(report), level=logging.INFO if report.kept else logging.WARNING)
        if report.kept and profile.noisy:
            self._say(_noise_note(profile))
        report.notes = self._notes
        model = self._trained(report, profile) if report.kept else copy(self._start)
        model.tuning_ = report
        return model

    def _trained(self, report: TuningReport, profile: Profile) -> Any:
        model = copy(self._start)
        model.params_, model.history_, model.held_out_ = report.params, list(report.history), None
        model.notes_ = [note for note in model.notes_ if not note.startswith(TUNED_FOR)]
        model.notes_ += [_noise_note(profile)] * profile.noisy
        return model

    def _settings(self, course: Course) -> dict[str, Any]:
        names = ("warm_start", "steps", "batch_size", "shift_shots", "check_rows")
        decided = {name: getattr(course, name) for name in names}
        measured = ("synthesis", "seed", "readout_correction", "native")
        return {
            **asdict(self._tuning),
            **decided,
            "shots": course.shots if self._options.uses_shots else None,
            **{name: getattr(self._options, name) for name in measured},
        }

    def _work(self, course: Course) -> str:
        """Hash all that decides which circuits are asked for, given the same counts."""
        work = [self._start.fingerprint(), self._options.device, self._settings(course)]
        digest = sha256(json.dumps(work, sort_keys=True).encode())
        for array in (self._exact.x, self._exact.loss.targets):
            digest.update(np.ascontiguousarray(array, dtype="<f8").data)
        return digest.hexdigest()

    def _require_survivors(self, course: Course) -> None:
        acceptance = evaluate(self._exact.networks, self._start.params_, self._exact.x)[1]
        typical = max(float(np.median(acceptance.min(axis=1))), 1e-12)
        if typical * max(course.shots, course.bench.profile.min_shots) < MIN_EXPECTED_KEPT:
            raise PostselectionError(
                f"At acceptance {typical:.2g}, fewer than {MIN_EXPECTED_KEPT} of {course.shots:,} "
                "shots would survive postselection in most rows, so nothing was run. Use about "
                f"{ENOUGH_KEPT / typical:,.0f} shots, or fewer layers."
            )

    def _say(self, *notes: str, level: int = logging.INFO) -> None:
        self._notes += notes
        for note in notes:
            logger.log(level, note)


def _untrained(model: Any, X: Any, y: Any, options: RunOptions) -> Any:
    if model.growing_grid:
        raise InputError("growing_grid works only with fit. Leave it off to train from shots.")
    model = clone(model)
    if not isinstance(model.random_state, Integral):  # A resumed run needs the same start.
        model.set_params(random_state=options.seed or 0)
    return model.untrained(X, y)


def _noise_note(profile: Profile) -> str:
    return (
        f"{TUNED_FOR} {profile.name}. Run it there, with the same options: its exact "
        "predictions may be worse."
    )
