"""The CreateJob request, and the terms that the job reads.

`AwsQuantumJob.create` is of no use here: it takes no client token and cannot show its request.
"""

from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from braket.jobs import Framework, InstanceConfig, retrieve_image

from braket_evqkan.devices.profile import Profile
from braket_evqkan.jobs import layout
from braket_evqkan.jobs.terms import TASK_TERMS, Terms


@dataclass(frozen=True)
class Place:
    """Where a job lives. All its attempts share the archive and the checkpoints."""

    id: str
    region: str
    s3_folder: str

    @property
    def folder(self) -> str:
        return f"{self.s3_folder.rstrip('/')}/jobs/evqkan-{self.id}"

    @property
    def archive(self) -> str:
        return f"{self.folder}/{layout.ARCHIVE}"

    @property
    def checkpoints(self) -> str:
        return f"{self.folder}/checkpoints"

    def terms(self, number: int) -> str:
        return f"{self.folder}/attempt-{number}/{layout.TERMS}"


def build_request(
    place: Place, number: int, profile: Profile, terms: Terms, minutes: int, role_arn: str
) -> dict[str, Any]:
    """Attempt `number` has one name and one token, whoever sends it and however often."""
    name = f"evqkan-{place.id}-{number}"
    source = {"s3DataSource": {"s3Uri": place.terms(number)}}
    request: dict[str, Any] = {
        "jobName": name,
        "clientToken": name,
        "roleArn": role_arn,
        "deviceConfig": {"device": profile.arn if profile.paid else f"local:evqkan/{profile.kind}"},
        "instanceConfig": asdict(InstanceConfig(terms.instance)),
        "stoppingCondition": {"maxRuntimeInSeconds": 60 * minutes},
        "algorithmSpecification": {
            "scriptModeConfig": {
                "entryPoint": f"{layout.ENTRY_MODULE}:main",
                "s3Uri": place.archive,
                "compressionType": "GZIP",
            },
            "containerImage": {"uri": terms.image_uri or _base_image(place.region)},
        },
        "inputDataConfig": [{"channelName": layout.CHANNEL, "dataSource": source}],
        "checkpointConfig": {"localPath": "/opt/jobs/checkpoints", "s3Uri": place.checkpoints},
        "outputDataConfig": {"s3Path": f"{place.folder}/attempt-{number}/data"},
        "tags": dict(terms.payment.tags),
    }
    if profile.paid and (reservation := terms.payment.reservation_arn):
        request["associations"] = [{"arn": reservation, "type": "RESERVATION_TIME_WINDOW_ARN"}]
    return request


def terms_inside(job_id: str, profile: Profile, terms: Terms, for_tasks: Decimal) -> dict[str, Any]:
    """The job's own cap is what the instance leaves over, `for_tasks`, earlier tasks included."""
    payment = {name: terms.to_json()[name] for name in TASK_TERMS} | {"max_cost": f"{for_tasks:f}"}
    return {
        "format": "braket-evqkan job terms",
        "version": layout.TERMS_VERSION,
        "job": job_id,
        "payment": payment if profile.paid else None,
    }


def _base_image(region: str) -> str:
    """Its address differs from one region to the next only by the region's name."""
    return retrieve_image(Framework.BASE, "us-east-1").replace("us-east-1", region)
