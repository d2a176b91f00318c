"""Describing a job, to show it, try it on this computer or submit it; and finding it again."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import pandas as pd

from braket_evqkan.cost.estimate import CostEstimate
from braket_evqkan.cost.ledger import Ledger, RunHeader, is_run_id
from braket_evqkan.cost.terms import require_plain_folder
from braket_evqkan.display import Displayed, View
from braket_evqkan.errors import DataWarning, EVQKANError, InputError, option
from braket_evqkan.estimators.base import Data
from braket_evqkan.estimators.loading import Estimator
from braket_evqkan.files import PathLike
from braket_evqkan.jobs.hybrid import HybridJob, submit
from braket_evqkan.jobs.job import KEPT, Job, KeptFile
from braket_evqkan.jobs.local import LOCAL_HEADER, LocalJob, local_folder
from braket_evqkan.jobs.terms import JobPlan
from braket_evqkan.jobs.work import Work, pack
from braket_evqkan.money import whole_cents
from braket_evqkan.options import (
    JobTerms,
    PredictionJobKeywords,
    RunOptions,
    TrainingJobKeywords,
    TuneOptions,
    not_none,
    pick,
    spelled_out,
)
from braket_evqkan.tables import find_columns
from braket_evqkan.warning import warn

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Preview(Displayed):
    """Words in angle brackets in the `request` stand for what is known only at submission.

    `files` has the bytes of each file that goes beside the package's source. `refusal` says why
    `submit` would refuse the job, as far as that is known offline.
    """

    request: dict[str, Any]
    terms: dict[str, Any]
    files: dict[str, int]
    estimate: CostEstimate
    refusal: str | None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"estimate": self.estimate.to_json()}

    def __str__(self) -> str:
        files = ", ".join(f"{name} ({size:,} bytes)" for name, size in self.files.items())
        minutes = self.request["stoppingCondition"]["maxRuntimeInSeconds"] // 60
        instance = self.request["instanceConfig"]["instanceType"]
        job = (
            f"The job would run on {instance} for at most {minutes:,} minutes, "
            f"and upload the source of braket_evqkan and {files}."
        )
        return "\n".join([self.estimate.headline, *self._refused(), *self.estimate.notes, job])

    def _refused(self) -> list[str]:
        reason = (self.refusal or "").replace(f"\n{self.estimate}\n", " ")
        return [f"As it stands, it would be refused: {reason}"] if reason else []

    def _view(self) -> View:
        headline, table, notes = self.estimate._view()
        return View(f"Nothing was sent. {headline}", table, [*self._refused(), *notes])


class JobSpec(Displayed):
    """Made by `prediction_job` and `training_job`. It holds a copy of the model and the rows."""

    def __init__(self, work: Work, terms: JobTerms, kept: pd.DataFrame) -> None:
        experiment = work.experiment(terms)
        require_plain_folder(terms.s3_folder)
        self._work, self._plan = work, JobPlan(experiment, terms)
        self._estimate, self._table_notes = self._plan.estimate, experiment.table_notes
        self._kept = KeptFile.of(kept.reset_index(drop=True))

    @property
    def estimate(self) -> CostEstimate:
        """The tasks, and the instance for its maximum runtime: the least `max_cost`."""
        return self._estimate

    def preview(self) -> Preview:
        """The request and the price. Nothing is sent or written, and no credentials are needed."""
        self._warn_of_table()
        plan, terms, profile = self._plan, self._plan.terms, self._plan.experiment.profile
        if plan.closure_note:
            log.warning("%s", plan.closure_note)
        refusal = None
        try:
            plan.cap(Ledger()).admit()
        except EVQKANError as error:
            refusal = str(error)
        region = (profile.region if profile.paid else None) or "<region>"
        bucket = terms.s3_folder or f"s3://amazon-braket-{region}-<account>"
        role_arn = terms.role_arn or os.getenv("BRAKET_JOBS_ROLE_ARN") or "<the default jobs role>"
        cap = terms.max_cost if terms.max_cost and not refusal else whole_cents(self.estimate.total)
        header = RunHeader(device=profile.name, job="<id>", region=region, s3_folder=bucket)
        attempt = plan.attempt(header, 1, role_arn, cap)
        files = {name: len(content) for name, content in self._work.files().items()}
        inside = json.loads(attempt.inside.text())
        return Preview(attempt.request, inside, files, self.estimate, refusal)

    def run_locally(self) -> Job:
        """Run the packed archive in a subprocess that cannot reach AWS, and wait for it."""
        if (profile := self._plan.experiment.profile).paid:
            free = profile.vendor.emulator or "local"
            raise InputError(
                f"A local job never spends, so it cannot use {profile.name}. Try the job with "
                f"{option('device', free)}, or see its request and price in a dry run."
            )
        job = LocalJob.create(pack(self._work.files()), self._work.kind, profile.name)
        self._kept.write(job.folder / KEPT)
        return job.resume()

    def submit(self) -> Job:
        """Start the job on Amazon Braket, or resume a stopped job of the same work."""
        self._warn_of_table()
        return submit(self._work, self._plan, self._kept)

    def _view(self) -> View:
        headline, table, notes = self.estimate._view()
        return View(f"A {self._work.kind} job. {headline}", table, notes)

    def _warn_of_table(self) -> None:
        """The job says the same, but only once it is being paid for."""
        warn(self._table_notes, DataWarning)


@spelled_out
def prediction_job(
    model: Estimator,
    X: Data,
    *,
    device: str = "exact",
    shots: int | None = None,
    synthesis: str = RunOptions.synthesis,
    keep: Sequence[str] = (),
    script: PathLike | None = None,
    **keywords: Unpack[PredictionJobKeywords],
) -> JobSpec:
    """Describe a job that calls `model.run` on the rows `X`. Nothing is sent until `submit`.

    Its `max_cost` covers the tasks and the instance, over all attempts.

    Args:
        model: A fitted regressor or classifier.
        X: The rows. Only the columns that the model reads are uploaded.
        device, shots, synthesis: As for `run`. A free device runs on the job's own instance.
        keep: Columns of `X`, such as an ID, to put beside the predictions. They are not uploaded.
        script: A Python file whose `main(job)` runs in place of the standard code.
    """
    terms = _terms(keywords)
    options = pick(RunOptions, keywords, device=device, shots=shots, synthesis=synthesis)
    work = Work.describe(model, X, None, options, script=script)
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
    return JobSpec(work, terms, table.iloc[:, find_columns(table.columns, names)])


@spelled_out
def training_job(
    model: Estimator,
    X: Data,
    y: Data,
    *,
    device: str = "exact",
    shots: int | None = None,
    synthesis: str = RunOptions.synthesis,
    script: PathLike | None = None,
    **keywords: Unpack[TrainingJobKeywords],
) -> JobSpec:
    """Describe a job that calls `model.tune` on `X` and `y`. Nothing is sent until `submit`.

    Args:
        model: A regressor or a classifier. One that is not fitted is trained from scratch.
        X, y: The rows and their targets, as for `fit`.
        device, shots, synthesis, script: As for `prediction_job`.
    """
    if y is None:
        raise InputError("A training job needs the targets y. To predict, use prediction_job.")
    terms = _terms(keywords)
    options = pick(RunOptions, keywords, device=device, shots=shots, synthesis=synthesis)
    work = Work.describe(model, X, y, options, pick(TuneOptions, keywords), script)
    return JobSpec(work, terms, pd.DataFrame())


def _terms(keywords: Mapping[str, Any]) -> JobTerms:
    """None stands for a term's default, but a guess at what it means for `resume` could cost."""
    return pick(JobTerms, not_none(keywords), resume=keywords.get("resume", True))


def list_jobs() -> list[Job]:
    """Every job that was submitted or run with this ledger, oldest first."""
    ledger = Ledger()
    jobs: list[Job] = []
    names = [run.run for run in ledger.summaries() if run.is_job]
    names += [path.parent.name for path in local_folder().glob(f"*/{LOCAL_HEADER}")]
    for name in sorted(names):
        try:
            jobs += filter(None, [_job_with_id(ledger, name)])
        except InputError as error:  # One damaged job must not hide the others.
            log.warning("%s", error)
    return jobs


def open_job(job: str) -> Job:
    """Find a job.

    Args:
        job: Its id, or the name or ARN that AWS shows for one of its attempts.
    """
    ledger = Ledger()
    found = _job_with_id(ledger, job) if is_run_id(job) else None
    if found := found or next((each for each in list_jobs() if job in each.names), None):
        return found
    raise InputError(
        f"There is no job {job!r} in {ledger.home}. `evqkan job status` lists the jobs that "
        "were submitted from there."
    )


def _job_with_id(ledger: Ledger, job_id: str) -> Job | None:
    if (local_folder() / job_id / LOCAL_HEADER).exists():
        return LocalJob(local_folder() / job_id)
    if ledger.has(job_id) and (job := HybridJob(ledger, ledger.run(job_id))).attempts:
        return job
    return None
