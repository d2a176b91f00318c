"""The executor for Amazon Braket.

It works on the SDK's session, below `AwsDevice.run`, which takes no client token, and
`run_batch`, which submits a task again whenever it has no result.
"""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import boto3
import numpy as np
from botocore import exceptions
from botocore.config import Config
from braket.aws import AwsDevice, AwsQuantumTask, AwsSession
from braket.device_schema import GateModelParameters
from braket.device_schema.ionq import IonqDeviceParameters
from braket.device_schema.rigetti import RigettiDeviceParameters
from braket.device_schema.simulators import GateModelSimulatorDeviceParameters
from braket.error_mitigation import Debias
from braket.ir.openqasm import Program, ProgramSet

from braket_evqkan.devices.executor import (
    DeviceError,
    Measured,
    Outcome,
    RejectedError,
    Task,
    UnavailableError,
)

_PASSING = {"ThrottlingException", "ServiceQuotaExceededException", "SlowDown"}
_SIGN_IN = (
    "Run `aws configure` or `aws sso login`, or set AWS_PROFILE. "
    "The devices 'local' and 'emulator:…' need no account."
)
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_NO_ACCESS = "Enable Amazon Braket and third-party devices in its console, and check your policy."
_FIXES = {
    "AccessDenied": _NO_ACCESS,
    "AccessDeniedException": _NO_ACCESS,
    "DeviceOfflineException": "The device is offline: try again later, or choose another.",
    "DeviceRetiredException": "The device is retired: choose another from `evqkan devices`.",
    "ResourceNotFoundException": "Check the ARN and its region: a QPU exists in one region only.",
    "NoSuchKey": "The result has been removed from S3: restore it, or pay again with --new-run.",
    **dict.fromkeys(_BAD_CREDENTIALS, f"Your credentials are wrong or have expired. {_SIGN_IN}"),
}
_SPENDING_LIMIT = (
    "This is your AWS account's own spending limit on the device, not max_cost: "
    "raise it in the Braket console."
)


@contextmanager
def plain_errors(action: str) -> Iterator[None]:
    """Turn boto3's errors into a `DeviceError` that says what `action` failed, and the fix."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _explain(action, error) from error
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    ) as error:
        raise UnavailableError(
            f"Could not reach AWS to {action}: {error}. Check the network and the region."
        ) from error
    except (
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
        exceptions.SSOError,
        exceptions.TokenRetrievalError,
    ) as error:
        raise DeviceError(f"No usable AWS credentials were found ({error}). {_SIGN_IN}") from error
    except exceptions.BotoCoreError as error:
        raise DeviceError(f"Could not {action}: {error}") from error


def _explain(action: str, error: exceptions.ClientError) -> DeviceError:
    code = error.response.get("Error", {}).get("Code", "")
    words = error.response.get("Error", {}).get("Message", "").rstrip(".")
    if failures := error.response.get("programSetValidationFailures"):
        words += f": {failures[0]}"
    reply = error.response.get("ResponseMetadata", {})
    if "spending limit" in words.lower():
        fix = _SPENDING_LIMIT
    elif code in _PASSING or reply.get("HTTPStatusCode", 0) >= 500:
        return UnavailableError(f"AWS could not {action} for now ({code}: {words}).")
    else:
        fix = _FIXES.get(code, "")
    message = f"AWS refused to {action} ({code}: {words}). {fix}".rstrip()
    return RejectedError(message, repeated=reply.get("RetryAttempts", 0) > 0)


@dataclass(frozen=True)
class LiveDevice:
    arn: str
    status: str
    document: dict[str, Any]

    @property
    def advertised_price(self) -> Decimal:
        """Dollars a shot for a QPU and a minute for a simulator, or 0 if it names neither."""
        cost = self.document["service"].get("deviceCost") or {}
        unit = "shot" if "/qpu/" in self.arn else "minute"
        return Decimal(str(cost["price"])) if cost.get("unit") == unit else Decimal(0)

    def require_available(self) -> None:
        if self.status == "RETIRED":
            raise DeviceError(f"{self.arn} is retired. Choose another from `evqkan devices`.")
        if self.status == "OFFLINE":
            raise DeviceError(
                f"{self.arn} is offline and takes no tasks. Try later, or choose another device."
            )


def open_session(device_arn: str, region: str | None = None) -> AwsSession:
    """A session in `region`, else the device's own, else (for a simulator) the user's."""
    region = region or device_arn.split(":")[3]
    with plain_errors("start a session"):
        if not region:
            region = os.environ.get("AWS_REGION") or boto3.Session().region_name or "us-east-1"
            if region not in AwsDevice.REGIONS:
                raise DeviceError(
                    f"Amazon Braket is not offered in your AWS region, {region}. "
                    f"Set AWS_REGION to one of {', '.join(AwsDevice.REGIONS)}."
                )
        # botocore repeats a request with the same client token, so its retries never pay twice.
        config = Config(retries={"mode": "standard"})
        return AwsSession(boto3.Session(region_name=region), config=config)


def describe_device(session: AwsSession, arn: str) -> LiveDevice:
    with plain_errors(f"look up {arn} in the region {session.region}"):
        reply = session.get_device(arn)
    return LiveDevice(arn, reply["deviceStatus"], json.loads(reply["deviceCapabilities"]))


def account_of(session: AwsSession) -> str:
    with plain_errors("identify your account"):
        return session.account_id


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


_CLOCK_ERROR = timedelta(days=1)


@dataclass
class AwsExecutor:
    """Runs the tasks of the run `run_id`, which began at `started` (in UTC), on one device."""

    session: AwsSession
    device_arn: str
    run_id: str
    started: datetime
    tags: Mapping[str, str] = field(default_factory=dict)
    debias: bool = False
    reservation_arn: str | None = None
    s3_folder: str | None = None

    def submit(self, task: Task, token: str) -> str:
        bucket, prefix = self._destination
        programs = [Program(source=source, inputs={}) for source in task.sources]
        request: dict[str, Any] = {
            "clientToken": token,
            "deviceArn": self.device_arn,
            "outputS3Bucket": bucket,
            # AWS does not say how long it honours a token, so `find` reads it from this path.
            "outputS3KeyPrefix": f"{prefix}/{self.run_id}/{token}",
            "shots": task.shots * len(programs),
        }
        if len(programs) == 1:
            request |= {"action": programs[0].json(), "deviceParameters": self._parameters(task)}
        elif self.debias:
            raise DeviceError("Braket ignores debiasing in a program set: send single circuits.")
        else:
            request["action"] = ProgramSet(programs=programs).json()
        if self.tags:
            request["tags"] = dict(self.tags)
        if self.reservation_arn:
            association = {"arn": self.reservation_arn, "type": "RESERVATION_TIME_WINDOW_ARN"}
            request["associations"] = [association]
        with plain_errors(f"create a task on {self.device_arn}"):
            return self.session.create_quantum_task(**request)

    def collect(self, arn: str) -> Outcome | None:
        with plain_errors(f"read the task {arn}"):
            task = self.session.get_quantum_task(arn)
            if task["status"] not in AwsQuantumTask.TERMINAL_STATES:
                return None
            return read_outcome(self.session.s3_client, task)

    def cancel(self, arn: str) -> None:
        errors = self.session.braket_client.exceptions
        too_late = suppress(errors.ConflictException, errors.ValidationException)
        with plain_errors(f"cancel the task {arn}"), too_late:
            self.session.cancel_quantum_task(arn)

    def find(self) -> dict[str, tuple[str, int]]:
        since = f"{self.started - _CLOCK_ERROR:%Y-%m-%dT%H:%M:%SZ}"
        filters = [
            {"name": "deviceArn", "operator": "EQUAL", "values": [self.device_arn]},
            {"name": "createdAt", "operator": "GTE", "values": [since]},
        ]
        search = self.session.braket_client.get_paginator("search_quantum_tasks")
        found = {}
        with plain_errors(f"search for the tasks of run {self.run_id}"):
            for task in search.paginate(filters=filters).search("quantumTasks"):
                _, ours, path = task["outputS3Directory"].rpartition(f"/{self.run_id}/")
                if ours:
                    found[path.split("/")[0]] = (task["quantumTaskArn"], task["shots"])
        return found

    @cached_property
    def _destination(self) -> tuple[str, str]:
        """The bucket and folder for results. The default bucket is created if need be."""
        if uri := self.s3_folder or os.environ.get("AMZN_BRAKET_TASK_RESULTS_S3_URI"):
            bucket, _, folder = uri.removeprefix("s3://").partition("/")
            return bucket, folder.strip("/") or "tasks"
        try:
            with plain_errors("create Braket's default bucket"):
                return self.session.default_bucket(), "tasks"
        except ValueError as error:
            raise RejectedError(
                "Another account owns the name of your default bucket. Pass --s3-folder."
            ) from error

    def _parameters(self, task: Task) -> str:
        """The device parameters that the SDK sends with a circuit."""
        is_rigetti = "/rigetti/" in self.device_arn
        paradigm = GateModelParameters(
            qubitCount=task.qubits, disableQubitRewiring=task.verbatim and is_rigetti
        )
        parameters: Any
        if "/ionq/" in self.device_arn:
            mitigation = Debias().serialize() if self.debias else None
            parameters = IonqDeviceParameters(
                paradigmParameters=paradigm, errorMitigation=mitigation
            )
        elif is_rigetti:
            parameters = RigettiDeviceParameters(paradigmParameters=paradigm)
        else:
            parameters = GateModelSimulatorDeviceParameters(paradigmParameters=paradigm)
        return parameters.json(exclude_none=True)
