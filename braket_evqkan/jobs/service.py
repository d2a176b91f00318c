"""The calls to AWS that concern a job, with plain errors."""

import os
from contextlib import suppress
from datetime import datetime
from typing import Any

from braket.aws import AwsQuantumJob, AwsSession
from braket.jobs.logs import log_stream

from braket_evqkan.devices.aws import QUOTA, plain_errors, search, time_of
from braket_evqkan.devices.tasks import DeviceError, RejectedError, UnavailableError
from braket_evqkan.errors import option


class JobService:
    def __init__(self, session: AwsSession) -> None:
        self.session = session

    def default_role(self) -> str:
        try:
            with plain_errors(f"look for the jobs role ({option('role_arn')} names one)"):
                return os.getenv("BRAKET_JOBS_ROLE_ARN") or self.session.get_default_jobs_role()
        except RuntimeError as error:
            raise DeviceError(
                "Your account has no role named AmazonBraketJobsExecutionRole. Create the default "
                f"role under Permissions in the Braket console, or pass {option('role_arn')}."
            ) from error

    def create(self, request: dict[str, Any]) -> str:
        try:
            with plain_errors(f"create the job {request['jobName']}"):
                return self.session.create_job(**request)
        except UnavailableError as error:
            if error.code != QUOTA:
                raise
            raise RejectedError(
                f"{error} That is a quota of your account: a region runs 3 jobs at once, and many "
                "instance types start with a quota of 0. Wait for another job to end, choose "
                f"another {option('instance')}, or ask for more in AWS's Service Quotas console.",
                error.code,
                error.unconfirmed,
            ) from error

    def find(self, name: str) -> tuple[str | None, datetime | None]:
        """The ARN of the job called `name` if AWS lists it, and the time by AWS's clock."""
        filters = [{"name": "jobName", "operator": "EQUAL", "values": [name]}]
        with plain_errors(f"search for the job {name}"):
            pages = list(search(self.session, "jobs", filters))
        arns = (job["jobArn"] for page in pages for job in page["jobs"] if job["jobName"] == name)
        return next(arns, None), time_of(pages[0])

    def describe(self, arn: str) -> dict[str, Any]:
        """GetJob's reply. It has no "status" if AWS does not know the job."""
        client = self.session.braket_client
        with plain_errors(f"read the job {arn}"):
            try:
                return client.get_job(jobArn=arn, additionalAttributeNames=["QueueInfo"])
            except client.exceptions.ResourceNotFoundException as error:
                return error.response

    def cancel(self, arn: str) -> None:
        errors = self.session.braket_client.exceptions
        too_late = suppress(errors.ConflictException, errors.ResourceNotFoundException)
        with plain_errors(f"cancel the job {arn}"), too_late:
            self.session.cancel_job(arn)

    def logs(self, name: str) -> list[str]:
        group = AwsQuantumJob.LOG_GROUP
        # The group is created when the first job of a region prints its first line.
        no_group = suppress(self.session.logs_client.exceptions.ResourceNotFoundException)
        with plain_errors(f"read the logs of {name}"), no_group:
            streams = self.session.describe_log_streams(group, f"{name}/")["logStreams"]
            return [
                event["message"]
                for stream in streams
                for event in log_stream(self.session, group, stream["logStreamName"])
            ]
        return []

    def upload(self, uri: str, content: bytes) -> None:
        bucket, key = _bucket_and_key(uri)
        with plain_errors(f"write {uri}"):
            self.session.s3_client.put_object(Bucket=bucket, Key=key, Body=content)

    def download(self, uri: str) -> bytes | None:
        """Return the file, or None if there is none."""
        bucket, key = _bucket_and_key(uri)
        s3 = self.session.s3_client
        with plain_errors(f"read {uri}"), suppress(s3.exceptions.NoSuchKey):
            return s3.get_object(Bucket=bucket, Key=key)["Body"].read()
        return None


def _bucket_and_key(uri: str) -> list[str]:
    """The SDK's own parser refuses a bucket with a dot in its name."""
    return uri.removeprefix("s3://").split("/", 1)
