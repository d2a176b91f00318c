"""What a job may cost and where it runs: its terms, their price, and the request that AWS gets.

`AwsQuantumJob.create` is of no use here: it takes no client token and cannot show its request.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any

from braket.jobs import Framework, InstanceConfig, retrieve_image
from pydantic import AwareDatetime, PlainSerializer

from braket_evqkan.cost.cap import Cap, missing_cap
from braket_evqkan.cost.estimate import MARGIN_MINUTES, CostEstimate, price_plan
from braket_evqkan.cost.ledger import Dollars, Ledger, RunHeader
from braket_evqkan.cost.prices import Price, live_price
from braket_evqkan.cost.terms import live_profile, open_hours
from braket_evqkan.devices.aws import LiveDevice
from braket_evqkan.documents import Document, Stored
from braket_evqkan.jobs.work import ARCHIVE, ENTRY_MODULE
from braket_evqkan.money import ZERO
from braket_evqkan.options import JobTerms, Payment, declarations, pick
from braket_evqkan.runs.experiment import Experiment

# An attempt's input. It is no hyperparameter, since those are cut short and rewritten.
CHANNEL, TERMS = "terms", "terms.json"


# Those that hold for the tasks inside a job, and those that a resume starts from.
TASK_TERMS = {"max_cost", "prices", "tags", "debias", "reservation_arn", "poll_timeout"}
_KEPT_TERMS = declarations(JobTerms).keys() - {"resume", "ledger", "run_id"}


def _only(names: Collection[str]) -> PlainSerializer:
    return PlainSerializer(lambda terms: {k: v for k, v in vars(terms).items() if k in names})


class TermsFile(Document):
    """What one attempt reads. Its `payment` is None on a free device."""

    KIND = "job terms"

    job: str
    payment: Annotated[Payment, _only(TASK_TERMS)] | None


class JobAttempt(Stored):
    """One Hybrid Job on AWS, as the journal has it.

    Attributes:
        request: What CreateJob is sent, and `inside` what the job then reads.
        limit: The most that its instance and the tasks of all attempts can cost together.
        state: As in `JobStatus`.
        first_missed: When AWS first failed to show it, by AWS's clock.
        cancelling: It was cancelled while unconfirmed, so it is stopped if it turns up.
    """

    request: dict[str, Any]
    terms: Annotated[JobTerms, _only(_KEPT_TERMS)]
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

    @property
    def archive_uri(self) -> str:
        return self.request["algorithmSpecification"]["scriptModeConfig"]["s3Uri"]

    @property
    def terms_uri(self) -> str:
        return self.request["inputDataConfig"][0]["dataSource"]["s3DataSource"]["s3Uri"]


@dataclass(frozen=True, eq=False)
class JobPlan:
    """The price of one attempt at `experiment`: offline, unless a live `price` is given."""

    experiment: Experiment
    terms: JobTerms
    price: Price | None = None

    def __post_init__(self) -> None:
        self.experiment.check()  # The job would refuse only once it is being paid for.

    def on(self, live: LiveDevice) -> "JobPlan":
        """The same for the device as it is now."""
        live.require_available()
        offline, payment = self.experiment.profile, self.terms
        experiment = self.experiment.on(live_profile(offline, live.document, payment))
        return JobPlan(experiment, self.terms, live_price(offline, payment, live.advertised_price))

    @cached_property
    def estimate(self) -> CostEstimate:
        """The tasks, and the instance for as long as it may run."""
        return price_plan(self.experiment.plan, self.terms, price=self.price)

    @property
    def minutes(self) -> int:
        """The maximum runtime."""
        return self.estimate.instance_minutes - MARGIN_MINUTES

    @property
    def closure_note(self) -> str:
        """When the device next opens, if the job could meet a closure."""
        note = open_hours(self.experiment.profile, self.terms).closure_note(within=self.minutes)
        return note and f"{self.experiment.profile.name} {note}"

    def cap(self, ledger: Ledger) -> Cap:
        if self.terms.max_cost is None:
            raise missing_cap(self.estimate, "A job's instance is paid for")
        return Cap(ledger, self.terms, self.estimate)

    def attempt(self, job: RunHeader, number: int, role_arn: str, room: Decimal) -> JobAttempt:
        """`room` is what the cap leaves for all of the job's tasks and this attempt's instance."""
        paid, fees = self.experiment.profile.paid, self.estimate.instance_fees
        payment = pick(Payment, vars(self.terms), max_cost=room - fees) if paid else None
        return JobAttempt(
            request=self._request(job, number, role_arn),
            terms=self.terms,
            inside=TermsFile(job=str(job.job), payment=payment),
            limit=room if paid else fees,
        )

    def _request(self, job: RunHeader, number: int, role_arn: str) -> dict[str, Any]:
        """Attempt `number` has one name and one token, whoever sends it and however often."""
        profile, terms = self.experiment.profile, self.terms
        name = f"evqkan-{job.job}-{number}"
        # All attempts share the archive and the checkpoints.
        folder = f"{job.s3_folder.rstrip('/')}/jobs/evqkan-{job.job}"
        source = {"s3DataSource": {"s3Uri": f"{folder}/attempt-{number}/{TERMS}"}}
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
                    "s3Uri": f"{folder}/{ARCHIVE}",
                    "compressionType": "GZIP",
                },
                "containerImage": {"uri": terms.image_uri or _base_image(job.region)},
            },
            "inputDataConfig": [{"channelName": CHANNEL, "dataSource": source}],
            "checkpointConfig": {
                "localPath": "/opt/jobs/checkpoints",
                "s3Uri": f"{folder}/checkpoints",
            },
            "outputDataConfig": {"s3Path": f"{folder}/attempt-{number}/data"},
            "tags": dict(terms.tags),
        }
        if profile.paid and (reservation := terms.reservation_arn):
            request["associations"] = [{"arn": reservation, "type": "RESERVATION_TIME_WINDOW_ARN"}]
        return request


def _base_image(region: str) -> str:
    """Its address differs from one region to the next only by the region's name."""
    return retrieve_image(Framework.BASE, "us-east-1").replace("us-east-1", region)
