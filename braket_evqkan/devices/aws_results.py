"""Read a finished task's result files.

The SDK's reader is of no use here: it skips the finished circuits of a cancelled set, raises when
a failed set has no file, and fetches a set's files one by one without the session's credentials.
"""

import json
import posixpath
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from braket_evqkan.devices.executor import DeviceError, Measured, Outcome

_PARALLEL_DOWNLOADS = 8


def read_outcome(s3: Any, task: dict[str, Any]) -> Outcome:
    """Read the outcome of a task that has ended; `task` is GetQuantumTask's reply."""
    state = task["status"]
    folder = _Folder(s3, task["outputS3Bucket"], task["outputS3Directory"], state == "COMPLETED")
    is_set = task.get("actionMetadata", {}).get("actionType", "").endswith("program_set")
    document = folder.read("results.json") if folder.complete or is_set else {}
    shots_run = task.get("numSuccessfulShots", 0)
    if "programResults" in document:
        if document.get("s3Location"):
            bucket, directory = document["s3Location"]
            folder = _Folder(s3, bucket, directory, folder.complete)
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            programs = list(pool.map(folder.read_program, document["programResults"]))
        entries = [entry for entry, _ in programs]
        durations = [_milliseconds(program) for _, program in programs]
        shots = task["shots"] // len(programs)
    else:
        entries, durations = [document], [_milliseconds(document)]
        shots = shots_run or task["shots"]
    failures = [entry["failureMetadata"] for entry in entries if "failureMetadata" in entry]
    results = [_measured(entry, shots) for entry in entries] if document else []
    if folder.complete and results.count(None) > len(failures):
        # Sending it again would pay twice for a circuit that has run.
        raise DeviceError(
            f"The task {task['quantumTaskArn']} completed, but its result in "
            f"s3://{folder.bucket}/{folder.directory} holds no measurements. Report this to AWS."
        )
    reasons = [task.get("failureReason"), *(failure["failureReason"] for failure in failures)]
    return Outcome(
        state=state,
        results=results,
        reason="; ".join(list(dict.fromkeys(filter(None, reasons)))[:3]),
        retryable=all(failure["retryable"] for failure in failures),
        milliseconds=sum(durations) or None,
        shots_run=shots_run,
    )


@dataclass(frozen=True)
class _Folder:
    """A task's files in S3. Only a task that is not `complete` may lack some."""

    s3: Any
    bucket: str
    directory: str
    complete: bool

    def read(self, part: str | dict[str, Any], within: str = "") -> dict[str, Any]:
        """Return a part of the result, which is either given inline or is a file's path."""
        if not isinstance(part, str):
            return part
        key = posixpath.join(self.directory, within, part)
        try:
            return json.load(self.s3.get_object(Bucket=self.bucket, Key=key)["Body"])
        except self.s3.exceptions.NoSuchKey:
            if self.complete:
                raise
            return {}

    def read_program(self, part: str | dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the result of a program's one executable, and the program's own."""
        program = self.read(part)
        within = posixpath.dirname(part) if isinstance(part, str) else ""
        return self.read((program.get("executableResults") or [{}])[0], within), program


def _measured(entry: dict[str, Any], shots: int) -> Measured | None:
    counts: dict[str, float]
    if entry.get("measurements"):
        characters = np.array(entry["measurements"], dtype=np.uint8) + ord("0")
        keys, numbers = np.unique(characters.view(f"S{characters.shape[1]}"), return_counts=True)
        counts = dict(zip(keys.astype(str).tolist(), numbers.tolist(), strict=True))
    elif shares := entry.get("measurementProbabilities"):
        # Fractions are kept: rounding would drop every outcome below half a shot.
        expected = {key: round(float(share) * shots, 6) for key, share in shares.items()}
        counts = {key: int(n) if n.is_integer() else n for key, n in expected.items()}
    else:
        return None
    return {"qubits": entry.get("measuredQubits") or [], "counts": counts}


def _milliseconds(result: dict[str, Any]) -> int:
    simulator = result.get("additionalMetadata", {}).get("simulatorMetadata") or {}
    return simulator.get("executionDuration", 0)
