"""Where a job stands, and what it returns."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from braket_evqkan.cost.money import ZERO, dollars, exactly
from braket_evqkan.estimators.loading import Estimator, load
from braket_evqkan.files import read_document, write_document
from braket_evqkan.jobs import layout
from braket_evqkan.jobs.frames import frame_from_json, frame_to_json

VERSION = 1
MAX_BYTES = 4 * 2**30
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "REFUSED")


@dataclass(frozen=True)
class JobStatus:
    """Amounts are US dollars over all attempts, by the ledger and not by AWS's bill.

    Attributes:
        state: QUEUED, RUNNING, CANCELLING, COMPLETED, FAILED or CANCELLED, as on AWS; REFUSED if
            AWS created no job; UNCONFIRMED if it is not known whether it did.
        tasks, shots: Without the tasks that were cancelled at no cost.
        queued_tasks: Tasks that have not ended. They are counted in `task_cost`.
        instance_cost: Of the attempts that have ended.
        held: What the job may still spend, which counts against the budget until it has ended.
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
            lines.append(
                f"Tasks that have not ended, and are billed if they run: {self.queued_tasks:,}. "
                f"A resume uses their results. To cancel them: evqkan job cancel {self.id}"
            )
        if self.state == "UNCONFIRMED" or (self.ended and self.state != "COMPLETED"):
            lines.append(
                f"To go on without paying for any circuit twice: evqkan job resume {self.id}"
            )
        return "\n".join(filter(None, lines))


@dataclass(frozen=True, eq=False)
class JobResult:
    """A job's `model` or `predictions`; `folder` has every file that it wrote.

    `predictions` has the columns of `evqkan predict`, indexed by position in the table.
    """

    status: JobStatus
    model: Estimator | None
    predictions: pd.DataFrame | None
    notes: list[str]
    folder: Path

    @property
    def cost(self) -> Decimal:
        return self.status.cost


def write_summary(output: Path, predictions: dict[str, Any] | None, notes: list[str]) -> None:
    body = {"predictions": predictions, "notes": notes}
    write_document(output / layout.SUMMARY, "job result", VERSION, body)


def write_kept(folder: Path, kept: pd.DataFrame) -> None:
    """Store the columns that go beside the predictions. They never leave this computer."""
    body = frame_to_json(kept.reset_index(drop=True))
    write_document(folder / layout.KEPT, "job columns", VERSION, body)


def read_result(folder: Path, status: JobStatus) -> JobResult:
    output = folder / layout.OUTPUT
    summary = read_document(output / layout.SUMMARY, "job result", VERSION, max_bytes=MAX_BYTES)
    model = load(output / layout.MODEL) if (output / layout.MODEL).exists() else None
    predictions = None
    if summary["predictions"]:
        frame = frame_from_json(summary["predictions"])
        columns = read_document(folder / layout.KEPT, "job columns", VERSION, max_bytes=MAX_BYTES)
        kept = frame_from_json(columns).reindex(frame.index)
        kept = kept.rename(columns=lambda name: f"input_{name}" if name in frame else name)
        predictions = pd.concat([kept, frame], axis=1)
    return JobResult(status, model, predictions, summary["notes"], output)
