"""What passes between a paid run and AWS, as plain values that need no AWS library."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import EVQKANError

# LOST is ours: AWS no longer knows the task, or its result is gone or cannot be read.
EndState = Literal["COMPLETED", "FAILED", "CANCELLED", "LOST"]


class DeviceError(EVQKANError):
    """The service or the device cannot do the work."""


class RequestError(DeviceError):
    """A call to AWS failed with the error `code`. If `unconfirmed`, it may have had its effect."""

    def __init__(self, message: str, code: str = "", unconfirmed: bool = False) -> None:
        super().__init__(message)
        self.code, self.unconfirmed = code, unconfirmed


class UnavailableError(RequestError):
    """Throttling, a quota or a broken connection: the same call may succeed later."""


class RejectedError(RequestError):
    """The service said no."""


@dataclass(frozen=True)
class TaskPayload:
    """OpenQASM circuits that get `shots` each. More than one make a program set."""

    sources: list[str]
    shots: int
    qubits: int
    verbatim: bool


class Histogram(NamedTuple):
    """The shots of each outcome of `qubits`, where bit k from the left belongs to `qubits[k]`.

    `counts` is keyed by the bits as text, or is a list with a place for every outcome.
    """

    qubits: tuple[int, ...]
    counts: dict[str, int | float] | list[int | float]

    @classmethod
    def tally(cls, qubits: Sequence[int], bits: Array, shots: Array) -> "Histogram":
        """Add up `shots[n]` readings of `bits[n]`, in whichever form is shorter.

        >>> Histogram.tally([4, 2], np.array([[0, 1], [1, 1], [0, 1]]), np.array([1, 5, 2]))
        Histogram(qubits=(4, 2), counts=[0, 3, 0, 5])
        """
        if (width := len(qubits)) <= _WIDEST_LIST:
            numbers = bits @ (1 << np.arange(width)[::-1])
            totals = np.bincount(numbers, shots, 2**width).astype(shots.dtype)
            return cls(tuple(qubits), totals.round(6).tolist())
        text = np.ascontiguousarray(bits + ord("0"), np.uint8).view(f"S{width}").ravel()
        keys, numbers = np.unique(text, return_inverse=True)
        totals = np.bincount(numbers, shots).astype(shots.dtype).round(6)
        return cls(
            tuple(qubits), dict(zip(keys.astype(str).tolist(), totals.tolist(), strict=True))
        )

    def by_bits(self) -> dict[str, int | float]:
        if isinstance(self.counts, dict):
            return self.counts
        width = len(self.qubits)
        return {f"{number:0{width}b}": n for number, n in enumerate(self.counts) if n}

    def of(self, groups: Sequence[Sequence[int]]) -> list["Histogram"]:
        """The histogram of each group of its qubits, whatever the others read."""
        counts = self.by_bits()
        bits = np.frombuffer("".join(counts).encode(), np.uint8).reshape(len(counts), -1) - ord("0")
        return split_readings(self.qubits, bits, np.array(list(counts.values())), groups)


_WIDEST_LIST = 6


def split_readings(
    qubits: Sequence[int], bits: Array, shots: Array, groups: Sequence[Sequence[int]]
) -> list[Histogram]:
    """Tally each group of `qubits` by itself. With no groups, or one not read, keep them whole."""
    column = {qubit: number for number, qubit in enumerate(qubits)}
    if not groups or not all(qubit in column for group in groups for qubit in group):
        groups = [qubits]
    return [Histogram.tally(g, bits[:, [column[qubit] for qubit in g]], shots) for g in groups]


@dataclass(frozen=True)
class TaskOutcome:
    """How a task ended. `results` has each circuit's histograms, or None where it gave none.

    It is empty if the task left no result at all.
    """

    state: EndState
    results: list[list[Histogram] | None]
    reason: str = ""
    retryable: bool = True
    milliseconds: int | None = None
    shots_run: int = 0


class FoundTask(NamedTuple):
    token: str
    arn: str
    shots: int


class TaskSearch(NamedTuple):
    """The tasks of a run that AWS listed, and the time by AWS's clock if it gave one."""

    tasks: list[FoundTask]
    time: datetime | None
