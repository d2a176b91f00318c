"""A job that is ready to be shown, tried on this computer or submitted."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from braket_evqkan.cost.estimate import CostEstimate
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.money import whole_cents
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.estimators.loading import Estimator
from braket_evqkan.files import PathLike
from braket_evqkan.jobs.archive import pack
from braket_evqkan.jobs.job import Job, JobError
from braket_evqkan.jobs.local import LocalJob
from braket_evqkan.jobs.offer import Offer
from braket_evqkan.jobs.request import Place
from braket_evqkan.jobs.results import write_kept
from braket_evqkan.jobs.submission import submit
from braket_evqkan.jobs.terms import Terms
from braket_evqkan.jobs.work import Work
from braket_evqkan.tables.names import find_columns

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Preview:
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
        lines = [
            json.dumps(self.request, indent=2),
            f"The archive holds the source of braket_evqkan and {files}.",
            str(self.estimate),
        ]
        if self.refusal:
            reason = self.refusal.replace(f"\n{self.estimate}\n", " ")
            lines.append(f"As it stands, it would be refused: {reason}")
        return "\n".join(lines)


class JobSpec:
    """Made by `prediction_job` and `training_job`. It holds a copy of the model and the rows."""

    def __init__(self, work: Work, terms: Terms, kept: pd.DataFrame) -> None:
        self._offer, self._kept = Offer.make(work, terms), kept

    @property
    def estimate(self) -> CostEstimate:
        """The tasks, and the instance for its maximum runtime: the least `max_cost`."""
        return self._offer.estimate

    def preview(self) -> Preview:
        """The request and the price. Nothing is sent or written, and no credentials are needed."""
        self._warn_of_table()
        offer, terms, refusal = self._offer, self._offer.terms, None
        try:
            offer.cap(Ledger()).admit()
        except EVQKANError as error:
            refusal = str(error)
        region = offer.profile.region if offer.profile.paid else None
        region = region or "<region>"
        bucket = terms.payment.s3_folder or f"s3://amazon-braket-{region}-<account>"
        role_arn = terms.role_arn or os.getenv("BRAKET_JOBS_ROLE_ARN") or "<the default jobs role>"
        cap = whole_cents(offer.estimate.total) if refusal else terms.payment.max_cost
        attempt = offer.attempt(Place("<id>", region, bucket), 1, role_arn, cap)
        files = {name: len(content) for name, content in offer.work.files().items()}
        return Preview(attempt.request, attempt.inside, files, offer.estimate, refusal)

    def run_locally(self) -> Job:
        """Run the packed archive in a subprocess that cannot reach AWS, and wait for it."""
        work, profile = self._offer.work, self._offer.profile
        if profile.paid:
            emulated = profile.provider in ("ionq", "rigetti")
            free = f"emulator:{profile.provider}" if emulated else "local"
            raise InputError(
                f"A local job never spends, so it cannot use {profile.name}. Try the job with "
                f"--device {free}, or see its request and price with --dry-run."
            )
        job = LocalJob.create(pack(work.files()), work.kind, profile.name)
        write_kept(job.folder, self._kept)
        if (status := job.resume().status()).state != "COMPLETED":
            raise JobError(str(status))
        return job

    def submit(self) -> Job:
        """Start the job on Amazon Braket, or resume a stopped job of the same work."""
        self._warn_of_table()
        return submit(self._offer, self._kept)

    def _warn_of_table(self) -> None:
        """The job says the same, but only once it is being paid for."""
        for note in self._offer.work.table_notes():
            log.warning("%s", note)


def prediction_job(
    model: Estimator,
    X: Any,
    *,
    keep: Sequence[str] = (),
    script: PathLike | None = None,
    **keywords: Any,
) -> JobSpec:
    """Describe a job that calls `model.run(X, **keywords)`.

    Args:
        keep: Columns of `X`, such as an ID, to put beside the predictions. They are not uploaded.
        script: A Python file whose `main(job)` runs in place of the standard code.
        **keywords: Those of `run`, and `instance`, `max_minutes`, `role_arn` and `image_uri`.
            `max_cost` covers the instance too.
    """
    terms, options = Terms.take(keywords)
    work = Work.describe(model, X, None, options, script)
    table = X if isinstance(X, pd.DataFrame) else work.X
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    return JobSpec(work, terms, table.iloc[:, find_columns(table.columns, names)])


def training_job(
    model: Estimator, X: Any, y: Any, *, script: PathLike | None = None, **keywords: Any
) -> JobSpec:
    """Describe a job that calls `model.tune(X, y, **keywords)`; see `prediction_job`."""
    if y is None:
        raise InputError("A training job needs the targets y. To predict, use prediction_job.")
    terms, options = Terms.take(keywords)
    return JobSpec(Work.describe(model, X, y, options, script), terms, pd.DataFrame())
