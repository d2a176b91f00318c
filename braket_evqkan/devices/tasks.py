"""A quantum task as plain values that need no AWS library, and how its result files are read."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.measurement.counts import (
    MissingOutcomes,
    Padding,
    key_padding,
    shots_from_shares,
)

# LOST is ours: AWS no longer knows the task, or its result is gone or cannot be read.
EndState = Literal["COMPLETED", "FAILED", "CANCELLED", "LOST"]

# By the number of a task's circuit, the groups of its qubits that are counted apart.
Grouping = Mapping[int, Sequence[Sequence[int]]]

_PARALLEL_DOWNLOADS = 8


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


class ResultReader:
    """Reads from S3 the result of a task that has ended; `task` is GetQuantumTask's reply."""

    def __init__(self, s3: Any, task: dict[str, Any], grouping: Grouping) -> None:
        self._s3, self._task, self._grouping = s3, task, grouping
        self._bucket, self._directory = task["outputS3Bucket"], task["outputS3Directory"]
        self._missing: list[str] = []
        self._unusable: list[str] = []
        self._failures: list[dict[str, Any]] = []
        self._milliseconds: list[int] = []

    def outcome(self) -> TaskOutcome:
        task, state = self._task, self._task["status"]
        is_set = task.get("actionMetadata", {}).get("actionType", "").endswith("program_set")
        document = self._read("results.json") if state == "COMPLETED" or is_set else {}
        shots_run = task.get("numSuccessfulShots", 0)
        if programs := document.get("programResults"):
            if document.get("s3Location"):
                self._bucket, self._directory = document["s3Location"]
            with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
                entries = list(pool.map(self._read_program, programs))
            shots = task["shots"] // len(programs)
        else:
            self._note_time(document)
            entries, shots = [document] if document else [], shots_run or task["shots"]
        pad = key_padding([key for entry in entries for key in _shares(entry)])
        results = [self._histograms(n, entry, shots, pad) for n, entry in enumerate(entries)]
        reasons = [task.get("failureReason"), *(each["failureReason"] for each in self._failures)]
        if state == "COMPLETED" and (not results or results.count(None) > len(self._failures)):
            state, reasons = "LOST", [*self._unusable, *sorted(self._missing), *reasons]
        elif state == "COMPLETED" and self._failures:
            state = "FAILED"
        return TaskOutcome(
            state=state,
            results=results if any(results) else [],
            reason="; ".join(list(dict.fromkeys(filter(None, reasons)))[:3]),
            # What AWS wrote wrongly once, it would probably write wrongly again.
            retryable=not self._unusable and all(each["retryable"] for each in self._failures),
            milliseconds=sum(self._milliseconds) or None,
            shots_run=shots_run,
        )

    def _read(self, part: str | dict[str, Any], within: str = "") -> dict[str, Any]:
        """Return a part of the result, which is either given inline or is a file's path."""
        if not isinstance(part, str):
            return part
        key, errors = posixpath.join(self._directory, within, part), self._s3.exceptions
        try:
            content = self._s3.get_object(Bucket=self._bucket, Key=key)["Body"].read()
        except (errors.NoSuchKey, errors.NoSuchBucket):
            self._missing.append(f"s3://{self._bucket}/{key} is gone")
            return {}
        with suppress(ValueError):
            if (document := json.loads(content)) and isinstance(document, dict):
                return document
        self._missing.append(f"s3://{self._bucket}/{key} is cut short or damaged")
        return {}

    def _read_program(self, part: str | dict[str, Any]) -> dict[str, Any]:
        """Return the result of a program's one executable."""
        program = self._read(part)
        self._note_time(program)
        within = posixpath.dirname(part) if isinstance(part, str) else ""
        return self._read((program.get("executableResults") or [{}])[0], within)

    def _note_time(self, result: dict[str, Any]) -> None:
        simulator = result.get("additionalMetadata", {}).get("simulatorMetadata") or {}
        self._milliseconds.append(simulator.get("executionDuration", 0))

    def _histograms(
        self, number: int, entry: dict[str, Any], shots: int, pad: Padding | None
    ) -> list[Histogram] | None:
        if "failureMetadata" in entry:
            self._failures.append(entry["failureMetadata"])
        elif entry:
            qubits, groups = entry.get("measuredQubits") or [], self._grouping.get(number, ())
            try:
                return split_readings(qubits, *_readings(entry, shots, pad), groups)
            except InputError as error:
                reason = f"s3://{self._bucket}/{self._directory}: {error}".rstrip(".")
                if isinstance(error, MissingOutcomes):
                    self._failures.append({"failureReason": reason, "retryable": True})
                elif self._task["status"] == "COMPLETED":
                    self._unusable.append(reason)
        return None


def _shares(entry: dict[str, Any]) -> dict[str, Any]:
    shares = entry.get("measurementProbabilities")
    return shares if isinstance(shares, dict) else {}


def _readings(entry: dict[str, Any], shots: int, pad: Padding | None) -> tuple[Array, Array]:
    """Return the bits of a circuit's outcomes, and how many shots read each."""
    rows, shares = entry.get("measurements") or [], _shares(entry)
    if not (rows or shares):
        raise InputError("The result holds no measurements.")
    width = len(entry.get("measuredQubits") or [])
    try:
        keys = (pad(key, width, "0") if pad else key for key in shares)
        lines = list(map(bytes, rows)) if rows else [key.encode() for key in keys]
        weights = np.ones(len(rows), int) if rows else np.fromiter(shares.values(), float)
    except (TypeError, ValueError) as error:
        raise InputError("The result holds something other than bits and their shares.") from error
    bits = np.frombuffer(b"".join(lines), np.uint8) - (0 if rows else ord("0"))
    if not width or set(map(len, lines)) != {width} or bits.max() > 1:
        raise InputError(f"The result does not hold one bit for each of its {width} qubits.")
    return bits.reshape(-1, width), weights if rows else shots_from_shares(weights, shots)
