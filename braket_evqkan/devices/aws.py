"""Every call to Amazon Braket for a task: paced, patient when throttled, and with plain errors.

It works on the SDK's session, below `AwsDevice.run`, which takes no client token, and
`run_batch`, which submits a task again whenever it has no result.
"""

import json
import logging
import os
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from functools import cached_property
from math import inf
from pkgutil import resolve_name
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from braket.aws import AwsDevice, AwsQuantumTask, AwsSession
from braket.device_schema import GateModelParameters
from braket.error_mitigation import Debias
from braket.ir.openqasm import Program, ProgramSet

from braket_evqkan.devices.catalog import vendor_of
from braket_evqkan.devices.tasks import (
    DeviceError,
    FoundTask,
    Grouping,
    RejectedError,
    RequestError,
    ResultReader,
    TaskOutcome,
    TaskPayload,
    TaskSearch,
    UnavailableError,
)
from braket_evqkan.errors import option
from braket_evqkan.money import ZERO, dollars, exactly
from braket_evqkan.options import Payment

log = logging.getLogger(__name__)

# Requests a second, and in one burst, from AWS's page of Braket's quotas.
RATES = {
    "CreateQuantumTask": (20, 40),
    "GetQuantumTask": (100, 500),
    "CancelQuantumTask": (2, 20),
    "SearchQuantumTasks": (5, 50),
    "GetDevice": (5, 50),
    "CreateJob": (1, 5),
    "GetJob": (5, 25),
    "CancelJob": (2, 5),
    "SearchJobs": (5, 50),
}
THROTTLED_TRIES = 120  # About a quarter of an hour.
SIMULATOR_REGIONS = ("us-east-1", "us-west-1", "us-west-2", "eu-west-2")
# A new task can take a moment to be known everywhere in AWS, so it is lost only once it has been
# unknown for the first of these times, and is older than the second.
UNKNOWN_SECONDS, NEW_TASK_SECONDS = 4, 20
QUOTA = "ServiceQuotaExceededException"

_THROTTLED = {"ThrottlingException", "Throttling", "TooManyRequestsException", "SlowDown"}
_CLOCK_ERROR = timedelta(days=1)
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
    **dict.fromkeys(_BAD_CREDENTIALS, f"Your credentials are wrong or have expired. {_SIGN_IN}"),
}
_TOKEN_TAKEN = (
    "An earlier request for these circuits, with other settings, has already created a task. That "
    "task is billed, and no second one was made. Resume the run to collect it; AWS may need a few "
    "minutes to list it."
)

_WHOSE = "Your AWS account's own spending limit on this device"


@contextmanager
def plain_errors(action: str, denied: str = "") -> Iterator[None]:
    """Turn boto3's errors into a `RequestError` that says what `action` failed, and the fix.

    `denied` is the fix for a lack of permission, where there is a particular one.
    """
    try:
        yield
    except exceptions.ClientError as error:
        raise _explain(action, error, denied) from error
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    ) as error:
        raise UnavailableError(
            f"Could not reach AWS to {action}: {error}. Check the network and the region.",
            unconfirmed=True,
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


def _explain(action: str, error: exceptions.ClientError, denied: str) -> RequestError:
    code = error.response.get("Error", {}).get("Code", "")
    words = error.response.get("Error", {}).get("Message", "").rstrip(".")
    if failures := error.response.get("programSetValidationFailures"):
        words += f": {failures[0]}"
    reply = error.response.get("ResponseMetadata", {})
    unconfirmed = reply.get("Unconfirmed", False)
    passing = code in (*_THROTTLED, QUOTA) or reply.get("HTTPStatusCode", 0) >= 500
    if passing and "spending limit" not in words.lower():
        message = f"AWS could not {action} for now ({code}: {words})."
        return UnavailableError(message, code, unconfirmed)
    fix = denied if denied and code.startswith("AccessDenied") else _FIXES.get(code, "")
    message = f"AWS refused to {action} ({code}: {words}). {fix}".rstrip()
    return RejectedError(message, code, unconfirmed)


class _Pacer:
    """Handlers of botocore's events, so that they cover every call, and each page of a search."""

    def __init__(self) -> None:
        self._allowance: dict[str, tuple[float, float]] = {}

    def wait_for_turn(self, event_name: str, **_: object) -> None:
        if (operation := event_name.rpartition(".")[2]) not in RATES:
            return
        rate, burst = RATES[operation]
        left, then = self._allowance.get(operation, (burst, -inf))
        left = min(left + rate * (time.monotonic() - then), burst)
        if left < 1:
            time.sleep((1 - left) / rate)
        self._allowance[operation] = (max(left - 1, 0), time.monotonic())

    @staticmethod
    def seconds_to_retry(
        response: Any, attempts: int, request_dict: dict[str, Any], **_: object
    ) -> float | None:
        """Wait out throttling, and note whether any try ended without a clear answer."""
        context = request_dict["context"]
        if response is None or response[0].status_code >= 500:
            context["unconfirmed"] = True
        if response is None:
            return None
        reply = response[1]
        reply.setdefault("ResponseMetadata", {})["Unconfirmed"] = context.get("unconfirmed", False)
        if reply.get("Error", {}).get("Code") not in _THROTTLED or attempts >= THROTTLED_TRIES:
            return None
        if attempts == 6:
            log.warning("AWS is limiting the rate of this account's requests. Waiting for it.")
        return min(2**attempts / 8, 10) * random.SystemRandom().uniform(0.5, 1)


def open_session(device_arn: str | None, region: str | None = None) -> AwsSession:
    """A session in `region`, else the device's own, else the user's.

    A simulator has no region of its own, and a job that needs only its instance has no device.
    """
    region = region or (device_arn and device_arn.split(":")[3])
    with plain_errors("start a session"):
        if not region:
            region = os.environ.get("AWS_REGION") or boto3.Session().region_name or "us-east-1"
            offered = SIMULATOR_REGIONS if device_arn else AwsDevice.REGIONS
            if region not in offered:
                what = device_arn.rpartition("/")[2].upper() if device_arn else "Amazon Braket"
                raise DeviceError(
                    f"{what} is not offered in your AWS region, {region}. "
                    f"Set AWS_REGION to one of {', '.join(offered)}."
                )
        session, pacer = boto3.Session(region_name=region), _Pacer()
        session.events.register("before-send.braket", pacer.wait_for_turn)
        session.events.register("needs-retry", pacer.seconds_to_retry)
        # botocore repeats a request with the same client token, so its retries never pay twice.
        return AwsSession(session, config=Config(retries={"mode": "standard"}))


def account_of(session: AwsSession) -> str:
    with plain_errors("identify your account"):
        return session.account_id


def default_bucket(session: AwsSession) -> str:
    """The name of Braket's default bucket, which is created if need be."""
    instead = f"Name a bucket of your own with {option('s3_folder', 's3://amazon-braket-NAME')}."
    try:
        with plain_errors("create Braket's default bucket", denied=instead):
            return session.default_bucket()
    except ValueError as error:
        raise DeviceError(
            f"Another account owns the name of your default bucket. {instead}"
        ) from error


def require_reachable(session: AwsSession, s3_folder: str | None) -> None:
    """Refuse a bucket that Braket's role cannot write to. Where that cannot be told, AWS will."""
    if not s3_folder or s3_folder.startswith("s3://amazon-braket-"):
        return
    bucket = s3_folder.removeprefix("s3://").partition("/")[0]
    try:
        with plain_errors(f"read the tags of {bucket}"):
            tags = session.s3_client.get_bucket_tagging(Bucket=bucket)["TagSet"]
    except RequestError as error:
        if error.code != "NoSuchTagSet":
            return
        tags = []
    if {"Key": "AmazonBraket", "Value": "true"} not in tags:
        raise DeviceError(
            f"Nothing was sent, because Braket could not store results in {s3_folder}. It reaches "
            "a bucket whose name starts with amazon-braket-, or one that has attribute-based "
            "access control on and the tag AmazonBraket=true. Tag this one, or leave out "
            f"{option('s3_folder')}."
        )


def search(session: AwsSession, kind: str, filters: list[dict[str, Any]]) -> Iterator[Any]:
    """Yield the pages of a search for "quantum_tasks", "jobs" or "spending_limits"."""
    paginator = session.braket_client.get_paginator(f"search_{kind}")
    return iter(paginator.paginate(filters=filters, PaginationConfig={"PageSize": 100}))


def time_of(reply: Mapping[str, Any]) -> datetime | None:
    """When AWS sent `reply`, by its own clock."""
    date = reply["ResponseMetadata"]["HTTPHeaders"].get("date")
    return parsedate_to_datetime(date) if date else None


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
            advice = self._online_sibling() or "choose another device"
            raise DeviceError(f"{self.arn} is offline and takes no tasks. Try later, or {advice}.")

    def _online_sibling(self) -> str | None:
        """Advice to use another QPU of the same maker, if one is online."""
        for other in vendor_of(self.arn).devices:
            if other.is_qpu and other.arn != self.arn:
                with suppress(DeviceError):  # A failed look must not hide why the run stops.
                    if describe_device(open_session(other.arn), other.arn).status == "ONLINE":
                        name = other.arn.rpartition("/")[2]
                        return f"use {name}, which is online, with {option('device', other.arn)}"
        return None


def describe_device(session: AwsSession, arn: str) -> LiveDevice:
    with plain_errors(f"look up {arn} in the region {session.region}"):
        reply = session.get_device(arn)
    return LiveDevice(arn, reply["deviceStatus"], json.loads(reply["deviceCapabilities"]))


@dataclass(frozen=True)
class SpendingLimit:
    """`used` counts queued tasks too. AWS takes tasks from `start` to `end`; `now` is its time."""

    amount: Decimal
    used: Decimal
    start: datetime
    end: datetime
    now: datetime

    @property
    def left(self) -> Decimal:
        return max(self.amount - self.used, ZERO)

    @property
    def is_open(self) -> bool:
        return self.start <= self.now <= self.end

    def obstacle(self, needed: Decimal | None = None) -> str:
        """Say why work that costs `needed` cannot run, and the fix."""
        if not self.is_open:
            start, end = (f"{at.astimezone(UTC):%Y-%m-%d %H:%M}" for at in (self.start, self.end))
            fix = "Wait until then, or change" if self.now < self.start else "Extend"
            return (
                f"{_WHOSE} allows tasks only from {start} to {end} UTC, whatever its amount. "
                f"{fix} its time period in the Braket console."
            )
        work = f", and the work is expected to cost another {dollars(needed)}" if needed else ""
        return (
            f"{_WHOSE} has {exactly(self.left)} left of {exactly(self.amount)}{work}. "
            f"Raise it in the Braket console: {option('max_cost')} does not change it."
        )


def spending_limit(session: AwsSession, arn: str) -> SpendingLimit | None:
    """The account's limit on the device `arn`, if it has one and this user may read it."""
    client = session.braket_client
    if "/qpu/" not in arn or not hasattr(client, "search_spending_limits"):
        return None
    filters = [{"name": "deviceArn", "operator": "EQUAL", "values": [arn]}]
    # AWS enforces the limit in any case, so a failed look stops nothing.
    with suppress(DeviceError), plain_errors("read the spending limit"):
        for page in search(session, "spending_limits", filters):
            for limit in page["spendingLimits"]:  # A device has at most one.
                return SpendingLimit(
                    amount=Decimal(limit["spendingLimit"]),
                    used=Decimal(limit["totalSpend"]) + Decimal(limit["queuedSpend"]),
                    start=limit["timePeriod"]["startAt"],
                    end=limit["timePeriod"]["endAt"],
                    now=time_of(page) or datetime.now(UTC),
                )
    return None


def require_spending_room(session: AwsSession, arn: str, dollars: Decimal) -> None:
    """Refuse new tasks for `dollars` on the device `arn` if the account's own limit would."""
    limit = spending_limit(session, arn) if dollars > 0 else None
    if limit and (dollars > limit.left or not limit.is_open):
        raise DeviceError(f"Nothing was sent. {limit.obstacle(dollars)}")


@dataclass
class AwsExecutor:
    """Runs the tasks of the run `run_id` on one device."""

    session: AwsSession
    device_arn: str
    run_id: str
    payment: Payment = field(default_factory=Payment)

    def __post_init__(self) -> None:
        self._created: dict[str, float] = {}
        self._first_missed: dict[str, float] = {}

    @cached_property
    def destination(self) -> tuple[str, str]:
        """The bucket and folder for results."""
        if uri := self.payment.s3_folder or os.environ.get("AMZN_BRAKET_TASK_RESULTS_S3_URI"):
            bucket, _, folder = uri.removeprefix("s3://").partition("/")
            return bucket, folder.strip("/") or "tasks"
        return default_bucket(self.session), "tasks"

    def submit(self, task: TaskPayload, token: str) -> str:
        """Create the task and return its ARN. The same token creates no second one."""
        bucket, prefix = self.destination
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
        elif self.payment.debias:
            raise DeviceError("Braket ignores debiasing in a program set: send single circuits.")
        else:
            request["action"] = ProgramSet(programs=programs).json()
        if self.payment.tags:
            request["tags"] = dict(self.payment.tags)
        if self.payment.reservation_arn:
            association = {
                "arn": self.payment.reservation_arn,
                "type": "RESERVATION_TIME_WINDOW_ARN",
            }
            request["associations"] = [association]
        try:
            with plain_errors(f"create a task on {self.device_arn}"):
                arn = self.session.create_quantum_task(**request)
        except RejectedError as error:
            raise self._explained(error) from error
        self._created[arn] = time.monotonic()
        return arn

    def collect(self, arn: str, grouping: Grouping) -> TaskOutcome | None:
        """Return how the task ended, or None while it has not."""
        with plain_errors(f"read the task {arn}"):
            if (task := self._describe(arn)) is None:
                now = time.monotonic()
                missed = now - self._first_missed.setdefault(arn, now)
                if (
                    missed < UNKNOWN_SECONDS
                    or now - self._created.get(arn, -inf) < NEW_TASK_SECONDS
                ):
                    return None
                return TaskOutcome("LOST", [], "AWS no longer knows the task")
            self._first_missed.pop(arn, None)
            if task["status"] not in AwsQuantumTask.TERMINAL_STATES:
                return None
            return ResultReader(self.session.s3_client, task, grouping).outcome()

    def cancel(self, arn: str) -> bool:
        """Ask for the task to be cancelled. Return False if it is too late for that."""
        errors = self.session.braket_client.exceptions
        too_late = suppress(
            errors.ConflictException, errors.ValidationException, errors.ResourceNotFoundException
        )
        with plain_errors(f"cancel the task {arn}"), too_late:
            # AWS allows fifty looks for each cancellation, so none is spent on an ended task.
            status = (self._describe(arn) or {}).get("status")
            if status in AwsQuantumTask.TERMINAL_STATES:
                return status == "CANCELLED"
            if status != "CANCELLING":
                self.session.cancel_quantum_task(arn)
            return True
        return False

    def find(self, since: datetime | None) -> TaskSearch:
        """Search for the run's tasks: among all of the device's, or those from about `since`."""
        filters = [{"name": "deviceArn", "operator": "EQUAL", "values": [self.device_arn]}]
        if since:
            earliest = f"{since - _CLOCK_ERROR:%Y-%m-%dT%H:%M:%SZ}"
            filters.append({"name": "createdAt", "operator": "GTE", "values": [earliest]})
        found, began = [], None
        with plain_errors(f"search for the tasks of run {self.run_id}"):
            for page in search(self.session, "quantum_tasks", filters):
                began = began or time_of(page)
                for task in page["quantumTasks"]:
                    _, ours, path = task["outputS3Directory"].rpartition(f"/{self.run_id}/")
                    if ours:
                        token = path.split("/")[0]
                        found.append(FoundTask(token, task["quantumTaskArn"], task["shots"]))
        return TaskSearch(found, began)

    def _explained(self, refusal: RejectedError) -> RejectedError:
        if refusal.code == "ConflictException":
            # Being unconfirmed, the task stays on the books and is searched for.
            return RejectedError(f"{refusal} {_TOKEN_TAKEN}", refusal.code, unconfirmed=True)
        limit = (
            None if self.payment.reservation_arn else spending_limit(self.session, self.device_arn)
        )
        message = f"{refusal} {explain_refusal(str(refusal), limit)}".rstrip()
        return RejectedError(message, refusal.code, refusal.unconfirmed)

    def _describe(self, arn: str) -> dict[str, Any] | None:
        client = self.session.braket_client
        with suppress(client.exceptions.ResourceNotFoundException):
            return client.get_quantum_task(quantumTaskArn=arn)
        return None

    def _parameters(self, task: TaskPayload) -> str:
        vendor = vendor_of(self.device_arn)
        paradigm = GateModelParameters(
            qubitCount=task.qubits, disableQubitRewiring=task.verbatim and vendor.disables_rewiring
        )
        mitigation = {"errorMitigation": Debias().serialize()} if self.payment.debias else {}
        schema = resolve_name(f"braket.device_schema.{vendor.parameters}")
        return schema(paradigmParameters=paradigm, **mitigation).json(exclude_none=True)


def explain_refusal(words: str, limit: SpendingLimit | None) -> str:
    """What to add to the `words` in which AWS refused a task, if the `limit` may be the cause."""
    blamed = "spending limit" in words.lower()
    if limit and (blamed or not limit.is_open):
        return limit.obstacle()
    if blamed:
        return (
            f"{_WHOSE} has too little left, or is outside its time period. Check both in the "
            f"Braket console: {option('max_cost')} does not change it."
        )
    return ""
