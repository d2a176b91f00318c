"""What can be done with a job wherever it runs, where it stands, and what it returns."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from decimal import Decimal
from math import inf
from pathlib import Path
from types import EllipsisType
from typing import Any, Self

import pandas as pd

from braket_evqkan.cost.bookkeeper import SEARCH_LAG
from braket_evqkan.cost.dispatch import FIRST_WAIT, LONGEST_WAIT
from braket_evqkan.cost.ledger import RECORD
from braket_evqkan.display import Displayed, View
from braket_evqkan.documents import Document
from braket_evqkan.errors import EVQKANError
from braket_evqkan.estimators.loading import Estimator, load_evqkan
from braket_evqkan.money import ZERO, Amount, dollars, exactly
from braket_evqkan.tables.stored import StoredTable
from braket_evqkan.warning import warn

ENDED = ("COMPLETED", "FAILED", "CANCELLED", "REFUSED")
# In the checkpoint folder, which all attempts of a job share.
LEDGER, CHECKPOINT = "ledger", "training.json"
# In the results folder.
SUMMARY, MODEL, TUNING, RUN = "summary.json", "model.json", "tuning.json", "run"
# In the submitter's folder for the job.
OUTPUT, KEPT = "output", "kept.json"


class JobError(EVQKANError):
    """The job is not in a state that allows what was asked."""


class SummaryFile(Document):
    """The last file that a job writes, as the sign of a whole result.

    `fault` says why a paid device's results must not be relied on. With `device_failed` the work
    is unfinished, and a resume buys what is missing.
    """

    KIND = "job result"
    MAX_BYTES = 4 * 2**30

    predictions: StoredTable | None
    notes: list[str]
    fault: str = ""
    device_failed: bool = False


class KeptFile(StoredTable, Document):
    """The columns that go beside the predictions. They never leave this computer."""

    KIND = "job columns"
    MAX_BYTES = 4 * 2**30


@dataclass(frozen=True, repr=False)
class JobStatus(Displayed):
    """Amounts are US dollars over all attempts, by the ledger and not by AWS's bill.

    Attributes:
        state: QUEUED, RUNNING, CANCELLING, COMPLETED, FAILED or CANCELLED, as on AWS; REFUSED if
            AWS created no job; UNCONFIRMED if it is not known whether it did. A job whose chip
            failed is FAILED, although AWS calls it completed if it returned some rows.
        reason: Why it stopped or waits, or why a completed job's results are not to be relied on.
        tasks, shots: Without the tasks that were cancelled at no cost.
        queued_tasks: Tasks that have not ended. They are counted in `task_cost`.
        instance_cost: Of the attempts that have ended.
        held: What the job may still spend, which counts against the budget until it has ended.
        resumable: False if it has stopped in a way that no resume can mend.
    """

    id: str
    kind: str
    device: str
    state: str
    reason: str = ""
    arn: str = ""
    attempts: int = 1
    tasks: int = 0
    queued_tasks: int = 0
    shots: int = 0
    task_cost: Decimal = ZERO
    instance_minutes: int = 0
    instance_cost: Decimal = ZERO
    held: Decimal = ZERO
    max_cost: Decimal | None = None
    resumable: bool = True

    @property
    def cost(self) -> Decimal:
        return self.task_cost + self.instance_cost

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    def to_json(self) -> dict[str, Any]:
        figures = asdict(self) | {"cost": self.cost}
        return {key: f"{x:f}" if isinstance(x, Decimal) else x for key, x in figures.items()}

    def __str__(self) -> str:
        lines = [f"Job {self.id} ({self.kind} on {self.device}) is {self.state}.", self.reason]
        if self.max_cost is None:
            lines.append("It runs on this computer and costs nothing.")
        else:
            lines.append(
                f"Cost: {dollars(self.cost)} of a cap of {exactly(self.max_cost)} "
                f"(tasks {self.tasks:,}, shots {self.shots:,}: {dollars(self.task_cost)}; "
                f"instance minutes {self.instance_minutes:,}: {dollars(self.instance_cost)})."
            )
        if self.held:
            lines.append(
                f"It may spend {dollars(self.held)} more, this attempt's instance included."
            )
        if self.ended and self.queued_tasks:
            use = "A resume uses their results. " if self.resumable else ""
            lines.append(
                f"Tasks that have not ended, and are billed if they run: {self.queued_tasks:,}. "
                f"{use}To cancel them: evqkan job cancel {self.id}"
            )
        if self.state == "UNCONFIRMED":
            lines.append(
                "AWS may or may not have it. It holds its cap until a search finds it, or two "
                f"searches {SEARCH_LAG.seconds // 60} minutes apart do not: "
                f"evqkan job status {self.id}"
            )
        stopped = self.state == "UNCONFIRMED" or (self.ended and self.state != "COMPLETED")
        if stopped and self.resumable:
            lines.append(
                f"To go on without paying for any circuit twice: evqkan job resume {self.id}"
            )
        return "\n".join(filter(None, lines))

    def _view(self) -> View:
        headline, *notes = str(self).splitlines()
        return View(headline, {}, notes)


@dataclass(frozen=True, eq=False, repr=False)
class JobResult(Displayed):
    """A job's `model` or `predictions`; `folder` has every file that it wrote.

    Attributes:
        predictions: The columns of `evqkan predict`, indexed by position in the table.
        device_failed: A paid device failed the rows that the column `device_failed` marks. The
            job is unfinished, and `resume` buys those rows.
        reliable: False if so, or if a paid device's results do not agree with the exact model.
        record_path: The run record of a prediction from shots.
    """

    status: JobStatus
    model: Estimator | None
    predictions: pd.DataFrame | None
    notes: list[str]
    folder: Path
    device_failed: bool
    reliable: bool
    record_path: Path | None

    @property
    def cost(self) -> Decimal:
        return self.status.cost

    def _view(self) -> View:
        headline, _, notes = self.status._view()
        table = {} if self.predictions is None else self.predictions
        return View(headline, table, [*notes, *self.notes])


class Job(ABC):
    """A job keeps its `id` through every stop and resume. `folder` holds its files."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self.id, self.kind = folder, folder.name, kind

    def __repr__(self) -> str:
        return f"<{self.kind} job {self.id}>"

    @property
    def names(self) -> list[str]:
        """All that the job is known by."""
        return [self.id]

    @abstractmethod
    def status(self) -> JobStatus:
        """Find out where the job stands and what it has cost, and bring the ledger up to date."""

    @abstractmethod
    def logs(self) -> str:
        """All that the job has printed so far, metrics included."""

    @abstractmethod
    def cancel(self) -> JobStatus:
        """Stop the job and cancel its queued tasks. It can be resumed."""

    def abandon(self) -> JobStatus:
        """Cancel the job, and let other work use its device although it is unfinished."""
        return self.cancel()

    def resume(
        self,
        *,
        max_cost: Amount | EllipsisType = ...,
        budget: Amount | EllipsisType | None = ...,
        prices: Mapping[str, Amount] | EllipsisType = ...,
        tags: Mapping[str, str] | EllipsisType = ...,
        reservation_arn: str | EllipsisType | None = ...,
        poll_timeout: float | EllipsisType = ...,
        instance: str | EllipsisType = ...,
        max_minutes: int | EllipsisType | None = ...,
        role_arn: str | EllipsisType | None = ...,
        image_uri: str | EllipsisType | None = ...,
    ) -> Self:
        """Continue a stopped job from its checkpoint. A term that is not given stays as it was.

        Args:
            max_cost: A new cap, for all attempts together.
            prices: Rates to add to those that were given before.
            budget, tags, reservation_arn, poll_timeout, instance, max_minutes, role_arn,
                image_uri: As for `prediction_job`. None goes back to the default.
        """
        terms = {
            "max_cost": max_cost,
            "budget": budget,
            "prices": prices,
            "tags": tags,
            "reservation_arn": reservation_arn,
            "poll_timeout": poll_timeout,
            "instance": instance,
            "max_minutes": max_minutes,
            "role_arn": role_arn,
            "image_uri": image_uri,
        }
        self._resume({name: term for name, term in terms.items() if term is not ...})
        return self

    @abstractmethod
    def _resume(self, changes: Mapping[str, Any]) -> None: ...

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Return the status when the job has ended, or after `timeout` seconds."""
        deadline, seconds = time.monotonic() + (inf if timeout is None else timeout), FIRST_WAIT
        while not (status := self.status()).ended and status.state != "UNCONFIRMED":
            if (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(seconds, left))
            seconds = min(1.5 * seconds, LONGEST_WAIT)
        return status

    def result(self, timeout: float | None = None) -> JobResult:
        """Wait up to `timeout` seconds, and return the model or predictions with their cost.

        If the chip failed during a prediction, the good rows are returned with a warning.
        """
        try:
            status = self.wait(timeout)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Stopped waiting, but job {self.id} goes on. Get its result with "
                f"`evqkan job result {self.id}`, or stop it with `evqkan job cancel {self.id}`."
            ) from None
        output = self.folder / OUTPUT
        if not (status.state == "COMPLETED" or (status.ended and (output / SUMMARY).exists())):
            raise JobError(f"There is no result{'' if status.ended else ' yet'}. {status}")
        summary = SummaryFile.read(output / SUMMARY)
        if summary.fault:
            warn([summary.fault])  # As an error it loses nothing: the result stays in `output`.
        model = load_evqkan(output / MODEL) if (output / MODEL).exists() else None
        predictions = None
        if summary.predictions:
            frame = summary.predictions.to_frame()
            kept = KeptFile.read(self.folder / KEPT).to_frame().reindex(frame.index)
            kept = kept.rename(columns=lambda name: f"input_{name}" if name in frame else name)
            predictions = pd.concat([kept, frame], axis=1)
        record = output / RUN / RECORD
        return JobResult(
            status,
            model,
            predictions,
            summary.notes,
            output,
            device_failed=summary.device_failed,
            reliable=not summary.fault,
            record_path=record if record.exists() else None,
        )
