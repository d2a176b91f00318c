"""What a job may cost and where it runs: its terms, their price, and the request that AWS gets.

`AwsQuantumJob.create` is of no use here: it takes no client token and cannot show its request.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from braket.jobs import Framework, InstanceConfig, retrieve_image
from pydantic import AwareDatetime, field_validator

from braket_evqkan.cost.cap import Cap, missing_cap
from braket_evqkan.cost.estimate import (
    MARGIN_MINUTES,
    MAX_JOB_MINUTES,
    CostEstimate,
    open_hours,
    price_plan,
)
from braket_evqkan.cost.ledger import Dollars, Ledger
from braket_evqkan.cost.paid_run import live_price, live_profile
from braket_evqkan.cost.payment import Payment, TermsKeywords
from braket_evqkan.cost.prices import DEFAULT_INSTANCE, Price
from braket_evqkan.devices.aws import LiveDevice
from braket_evqkan.documents import Document, Stored
from braket_evqkan.errors import InputError, option, require_count
from braket_evqkan.jobs.work import ARCHIVE, ENTRY_MODULE
from braket_evqkan.keywords import pick
from braket_evqkan.money import ZERO
from braket_evqkan.runs.plan import Plan

# An attempt's input. It is no hyperparameter, since those are cut short and rewritten.
CHANNEL, TERMS = "terms", "terms.json"

_FORMS = {
    "instance": (r"ml\.[a-z0-9-]+\.[a-z0-9]+", DEFAULT_INSTANCE),
    "role_arn": (r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+", "arn:aws:iam::ACCOUNT:role/NAME"),
    "image_uri": (r"\d+\.dkr\.ecr\.\S+/\S+:\S+", "ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME:TAG"),
}


class TaskTerms(Stored):
    """The keywords of `Payment` that hold for the tasks inside a job."""

    max_cost: Dollars | None
    prices: dict[str, Dollars]
    tags: dict[str, str]
    debias: bool
    reservation_arn: str | None
    poll_timeout: float

    @field_validator("poll_timeout", mode="before")
    @classmethod
    def _finite(cls, seconds: Any) -> Any:
        return 1e9 if seconds == float("inf") else seconds


@dataclass(frozen=True)
class JobMachine:
    """What a job runs on.

    Attributes:
        instance: The type of the machine that the job runs on.
        max_minutes: The maximum runtime of one attempt. The default allows for four times the
            tasks' likely time, at least an hour, and for the hours in which the device is closed.
        role_arn: The IAM role that the job runs as, in place of Braket's default jobs role.
        image_uri: The container image, in place of Braket's base image.
    """

    instance: str = DEFAULT_INSTANCE
    max_minutes: int | None = None
    role_arn: str | None = None
    image_uri: str | None = None


class JobKeywords(TermsKeywords, total=False):
    instance: str
    max_minutes: int | None
    role_arn: str | None
    image_uri: str | None


class JobTerms(TaskTerms):
    """What a resume may change. `max_cost` covers the tasks and the instance of all attempts."""

    budget: Dollars | None
    s3_folder: str | None
    instance: str = DEFAULT_INSTANCE
    max_minutes: int | None = None
    role_arn: str | None = None
    image_uri: str | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Check those of a call's `arguments` that are terms. None stands for the default."""
        given = {
            name: arguments[name] for name in cls.model_fields if arguments.get(name) is not None
        }
        if "max_minutes" in given:
            given["max_minutes"] = require_count(
                option("max_minutes"), given["max_minutes"], 1, MAX_JOB_MINUTES
            )
        for name, (pattern, example) in _FORMS.items():
            if name in given and not re.fullmatch(pattern, str(given[name]), re.ASCII):
                raise InputError(f"{option(name)} must look like {example}, not {given[name]!r}.")
        return cls.model_validate(given | vars(pick(Payment, given)))

    @property
    def payment(self) -> Payment:
        return pick(Payment, dict(self))


class TermsFile(Document):
    """What one attempt reads. Its `payment` is None on a free device."""

    KIND = "job terms"

    job: str
    payment: TaskTerms | None


class JobAttempt(Stored):
    """One Hybrid Job on AWS, as the journal has it.

    Attributes:
        request: What CreateJob is sent, and `inside` what the job then reads.
        limit: The most that its instance and the tasks of all attempts can cost together.
        state: As in `JobStatus`.
        first_missed: When AWS first failed to show it, by AWS's clock.
        cancelling: It was cancelled while in doubt, so it is stopped if it turns up.
    """

    request: dict[str, Any]
    terms: JobTerms
    inside: TermsFile
    limit: Dollars
    state: str = "UNCONFIRMED"
    arn: str = ""
    reason: str = ""
    minutes: int = 0
    instance_cost: Dollars = ZERO
    first_missed: AwareDatetime | None = None
    cancelling: bool = False

    @property
    def name(self) -> str:
        return self.request["jobName"]


@dataclass(frozen=True)
class JobLocation:
    """Where a job lives. All its attempts share the archive and the checkpoints."""

    id: str
    region: str
    s3_folder: str

    @property
    def folder(self) -> str:
        return f"{self.s3_folder.rstrip('/')}/jobs/evqkan-{self.id}"

    @property
    def archive(self) -> str:
        return f"{self.folder}/{ARCHIVE}"

    @property
    def checkpoints(self) -> str:
        return f"{self.folder}/checkpoints"

    def terms(self, number: int) -> str:
        return f"{self.folder}/attempt-{number}/{TERMS}"


@dataclass(frozen=True, eq=False)
class JobQuote:
    """The price of one attempt at `plan`: offline, unless the device's live `price` is given."""

    plan: Plan
    terms: JobTerms
    price: Price | None = None

    def __post_init__(self) -> None:
        self.plan.check()  # The job would refuse only once it is being paid for.

    def on(self, live: LiveDevice) -> "JobQuote":
        """The same for the device as it is now."""
        live.require_available()
        offline, payment = self.plan.profile, self.terms.payment
        plan = self.plan.on(live_profile(offline, live.document, payment))
        return JobQuote(plan, self.terms, live_price(offline, payment, live))

    @cached_property
    def estimate(self) -> CostEstimate:
        """The tasks, and the instance for as long as it may run."""
        terms = self.terms
        return price_plan(
            self.plan.workload,
            terms.payment,
            instance=terms.instance,
            job_minutes=terms.max_minutes,
            price=self.price,
        )

    @property
    def minutes(self) -> int:
        """The maximum runtime."""
        return self.estimate.instance_minutes - MARGIN_MINUTES

    @property
    def closure_note(self) -> str:
        """When the device next opens, if the job could meet a closure."""
        note = open_hours(self.plan.profile, self.terms.payment).closure_note(within=self.minutes)
        return note and f"{self.plan.profile.name} {note}"

    def cap(self, ledger: Ledger) -> Cap:
        if self.terms.max_cost is None:
            raise missing_cap(self.estimate, "A job's instance is paid for")
        return Cap(ledger, self.terms.payment, self.estimate)

    def attempt(self, where: JobLocation, number: int, role_arn: str, room: Decimal) -> JobAttempt:
        """`room` is what the cap leaves for all of the job's tasks and this attempt's instance."""
        paid, fees = self.plan.profile.paid, self.estimate.instance_fees
        for_tasks = dict(self.terms) | {"max_cost": room - fees}
        payment = TaskTerms.model_validate(for_tasks) if paid else None
        return JobAttempt(
            request=self._request(where, number, role_arn),
            terms=self.terms,
            inside=TermsFile(job=where.id, payment=payment),
            limit=room if paid else fees,
        )

    def _request(self, where: JobLocation, number: int, role_arn: str) -> dict[str, Any]:
        """Attempt `number` has one name and one token, whoever sends it and however often."""
        profile, terms = self.plan.profile, self.terms
        name = f"evqkan-{where.id}-{number}"
        source = {"s3DataSource": {"s3Uri": where.terms(number)}}
        request: dict[str, Any] = {
            "jobName": name,
            "clientToken": name,
            "roleArn": role_arn,
            "deviceConfig": {
                "device": profile.arn if profile.paid else f"local:evqkan/{profile.kind}"
            },
            "instanceConfig": asdict(InstanceConfig(terms.instance)),
            "stoppingCondition": {"maxRuntimeInSeconds": 60 * self.minutes},
            "algorithmSpecification": {
                "scriptModeConfig": {
                    "entryPoint": f"{ENTRY_MODULE}:main",
                    "s3Uri": where.archive,
                    "compressionType": "GZIP",
                },
                "containerImage": {"uri": terms.image_uri or _base_image(where.region)},
            },
            "inputDataConfig": [{"channelName": CHANNEL, "dataSource": source}],
            "checkpointConfig": {"localPath": "/opt/jobs/checkpoints", "s3Uri": where.checkpoints},
            "outputDataConfig": {"s3Path": f"{where.folder}/attempt-{number}/data"},
            "tags": dict(terms.tags),
        }
        if profile.paid and (reservation := terms.reservation_arn):
            request["associations"] = [{"arn": reservation, "type": "RESERVATION_TIME_WINDOW_ARN"}]
        return request


def _base_image(region: str) -> str:
    """Its address differs from one region to the next only by the region's name."""
    return retrieve_image(Framework.BASE, "us-east-1").replace("us-east-1", region)
