"""What a job's script is given: the work, the terms of its run, and places for its results."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from braket.jobs.metrics import log_metric

from braket_evqkan.cost.ledger import COUNTS, DEVICE, HEADER, JOURNAL, RECORD, Ledger, RunState
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.loading import Estimator
from braket_evqkan.jobs.job import CHECKPOINT, LEDGER, MODEL, RUN, SUMMARY, TUNING, SummaryFile
from braket_evqkan.jobs.terms import CHANNEL, TASK_TERMS, TERMS, TermsFile
from braket_evqkan.jobs.work import Work
from braket_evqkan.options import Payment
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import RunResult
from braket_evqkan.tables.stored import StoredTable
from braket_evqkan.training.device.tuning import TuningFile


class JobContext:
    """The argument of a script's `main(job)`.

    Attributes:
        model, X, y: As they were submitted. `y` is None in a prediction job.
        keywords: For `model.run` or `model.tune`: the device, the shots and the other options.
            On a paid device they also carry the cap and the job's ledger, and serve one call.
        checkpoint: The file to pass to `model.tune`. It and its folder outlive a stopped job.
        results: A folder whose files come back with the result.
    """

    def __init__(self, work: Work) -> None:
        self.model, (self.X, self.y) = work.estimator, work.examples
        self.results = Path(os.environ["AMZN_BRAKET_JOB_RESULTS_DIR"])
        checkpoints = Path(os.environ["AMZN_BRAKET_CHECKPOINT_DIR"])
        self.checkpoint = checkpoints / CHECKPOINT
        self._ledger = Ledger(checkpoints / LEDGER)
        path = Path(os.environ["AMZN_BRAKET_INPUT_DIR"], CHANNEL, TERMS)
        terms = TermsFile.read(path)
        self.id = terms.job
        self._forget_half_a_header()
        self._work, self._paid = work, bool(terms.payment)
        self.keywords = work.keywords
        if terms.payment:
            self.keywords |= {name: vars(terms.payment)[name] for name in TASK_TERMS}
            self.keywords |= {"ledger": self._ledger.home, "run_id": self.id}
        self._predictions: StoredTable | None = None
        self._notes: list[str] = []
        self._fault = ""
        (self.results / RUN).mkdir(exist_ok=True)

    @cached_property
    def record(self) -> Path | None:
        """The `record` to pass to `model.run`. None if the run has no shots, or too many circuits.

        A paid run's record comes back without it.
        """
        if not self._paid:
            experiment = self._work.experiment(Payment())
            if not (isinstance(experiment, PredictionExperiment) and experiment.options.uses_shots):
                return None
            try:
                experiment.require_recordable()
            except InputError:
                self._notes.append("The run has too many circuits to keep a record of them.")
                return None
        return self.results / RUN / RECORD

    def log_metrics(self, figures: Mapping[str, Any]) -> None:
        """Send numbers to the job's metrics, at their "step" if they have one."""
        for name, value in figures.items():
            if name != "step" and isinstance(value, Real) and isfinite(value):
                log_metric(name, float(value), iteration_number=figures.get("step"))

    def save_predictions(self, result: RunResult, X: pd.DataFrame) -> None:
        """Return the result of running `X`, which is `job.X` or some of its rows, to the user."""
        positions = self.X.index.get_indexer(X.index[result.rows])
        self._predictions = StoredTable.of(result.to_frame().set_axis(positions))
        self._notes += result.notes
        if result.receipt and result.device_failed:
            self._fault = (
                f"The device FAILED {result.failed.sum():,} of the {len(result.failed):,} rows. "
                f"`evqkan job result {self.id}` marks them in the column device_failed. A resume "
                "surveys the chip again, and buys only those."
            )
        elif result.receipt and result.agreement.poor:
            self._fault = "Its results do NOT agree with the exact model. Do not rely on them."
        figures = {"rows": len(result.rows), "lost_rows": len(result.lost_rows)}
        if result.shots.any():
            figures["median_acceptance"] = np.median(result.acceptance)
        self.log_metrics(figures)

    def save_model(self, model: Estimator) -> None:
        """Return `model` to the user."""
        model.save(self.results / MODEL)
        if tuning := getattr(model, "tuning_", None):
            self._notes += tuning.notes
            TuningFile(**tuning.to_json()).write(self.results / TUNING)

    def finish(self) -> None:
        """Called after the script. The summary is written last, as the sign of a whole result."""
        failed = self.return_ledger().chip_failed
        fault = self._fault or ("The device FAILED before the work was done." if failed else "")
        SummaryFile(
            predictions=self._predictions, notes=self._notes, fault=fault, device_failed=failed
        ).write(self.results / SUMMARY)

    def return_ledger(self) -> RunState:
        """Put the paid run's files among the results, which AWS keeps even if the job fails."""
        if self._ledger.has(self.id):
            run = self._ledger.run(self.id)
            self.log_metrics({"task_cost_usd": float(run.spent)})
            # By name, since the copies that AWS makes while it syncs this folder come and go.
            names = [HEADER, DEVICE, JOURNAL, COUNTS, RECORD, MODEL, f"rejected-{MODEL}", TUNING]
            for pattern in [*names, "device-*.json", "round-*.json"]:
                for path in run.folder.glob(pattern):
                    with suppress(FileNotFoundError):
                        shutil.copyfile(path, self.results / RUN / path.name)
            return run.state
        return RunState()

    def _forget_half_a_header(self) -> None:
        """AWS copies checkpoints one file at a time, so a stop can part a run from its device."""
        folder = self._ledger.home / "runs" / self.id
        if not (folder / DEVICE).exists():
            (folder / HEADER).unlink(missing_ok=True)
