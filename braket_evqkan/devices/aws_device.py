"""A session in a device's region, and what Amazon Braket says of the device right now."""

import json
import os
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import boto3
from botocore.config import Config
from braket.aws import AwsDevice, AwsSession

from braket_evqkan.devices.aws_errors import plain_errors
from braket_evqkan.devices.executor import DeviceError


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
