"""What can be done with a job, wherever it runs."""

import time
from abc import ABC, abstractmethod
from math import inf
from pathlib import Path
from typing import Any, Self

from braket_evqkan.errors import EVQKANError
from braket_evqkan.jobs.results import JobResult, JobStatus, read_result

FIRST_WAIT, LONGEST_WAIT = 0.2, 15.0


class JobError(EVQKANError):
    """The job is not in a state that allows what was asked."""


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

    @abstractmethod
    def resume(self, **changes: Any) -> Self:
        """Continue a stopped job from its checkpoint, with any `changes` to its terms."""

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
        """Wait for the job, and return its model or predictions with what they cost."""
        try:
            status = self.wait(timeout)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Stopped waiting, but job {self.id} goes on. Get its result with "
                f"`evqkan job result {self.id}`, or stop it with `evqkan job cancel {self.id}`."
            ) from None
        if status.state != "COMPLETED":
            raise JobError(f"There is no result{'' if status.ended else ' yet'}. {status}")
        return read_result(self.folder, status)
