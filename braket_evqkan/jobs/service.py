"""The calls to AWS that concern a job, with plain errors."""

import os
from contextlib import suppress
from typing import Any

from braket.aws import AwsQuantumJob, AwsSession
from braket.jobs.logs import log_stream

from braket_evqkan.devices.aws import plain_errors
from braket_evqkan.devices.executor import DeviceError


class JobService:
    def __init__(self, session: AwsSession) -> None:
        self.session = session

    def default_role(self) -> str:
        try:
            with plain_errors("look for the jobs role (--role-arn names one)"):
                return os.getenv("BRAKET_JOBS_ROLE_ARN") or self.session.get_default_jobs_role()
        except RuntimeError as error:
            raise DeviceError(
                "Your account has no role named AmazonBraketJobsExecutionRole. Create the default "
                "role under Permissions in the Braket console, or pass --role-arn."
            ) from error

    def default_folder(self) -> str:
        try:
            with plain_errors("create Braket's default bucket"):
                return f"s3://{self.session.default_bucket()}"
        except ValueError as error:
            raise DeviceError(f"{error} Here that is --s3-folder.") from error

    def create(self, request: dict[str, Any]) -> str:
        with plain_errors(f"create the job {request['jobName']}"):
            return self.session.create_job(**request)

    def find(self, name: str) -> str | None:
        """The ARN of the job called `name`. The API does not say which filters it knows."""
        search = self.session.braket_client.get_paginator("search_jobs")
        with plain_errors(f"search for the job {name}"):
            jobs = search.paginate(filters=[]).search("jobs")
            return next((job["jobArn"] for job in jobs if job["jobName"] == name), None)

    def describe(self, arn: str) -> dict[str, Any]:
        with plain_errors(f"read the job {arn}"):
            return self.session.get_job(arn)

    def cancel(self, arn: str) -> None:
        too_late = suppress(self.session.braket_client.exceptions.ConflictException)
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
