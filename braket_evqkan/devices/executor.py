"""The seam between a paid run and the service that runs its tasks, one task at a time."""

from dataclasses import dataclass
from typing import Protocol, TypedDict

from braket_evqkan.errors import EVQKANError


class DeviceError(EVQKANError):
    """The service or the device cannot do the work."""


class UnavailableError(DeviceError):
    """Throttling, a quota or a broken connection: the same call may succeed later."""


class RejectedError(DeviceError):
    """The service said no. If the call was `repeated`, an earlier try may have gone through."""

    def __init__(self, message: str, repeated: bool = False) -> None:
        super().__init__(message)
        self.repeated = repeated


@dataclass(frozen=True)
class Task:
    """OpenQASM circuits that get `shots` each. More than one make a program set."""

    sources: list[str]
    shots: int
    qubits: int
    verbatim: bool


class Measured(TypedDict):
    """One circuit's counts, as the device gave them: character k of a key is `qubits[k]`."""

    qubits: list[int]
    counts: dict[str, float]


@dataclass(frozen=True)
class Outcome:
    """How a task ended. `results` has None for a circuit that did not run, or may be empty."""

    state: str
    results: list[Measured | None]
    reason: str = ""
    retryable: bool = True
    milliseconds: int | None = None
    shots_run: int = 0


class Executor(Protocol):
    def submit(self, task: Task, token: str) -> str:
        """Create the task and return its ARN. The same token never creates a second one."""

    def collect(self, arn: str) -> Outcome | None:
        """Return how the task ended, or None while it has not."""

    def cancel(self, arn: str) -> None:
        """Ask for the task to be cancelled, unless it is too late."""

    def find(self) -> dict[str, tuple[str, int]]:
        """Return the ARN and total shots of each task of this run that exists, by its token."""
