"""The executor for Amazon Braket.

It works on the SDK's session, below `AwsDevice.run`, which takes no client token, and
`run_batch`, which submits a task again whenever it has no result.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from braket.aws import AwsQuantumTask, AwsSession
from braket.device_schema import GateModelParameters
from braket.device_schema.ionq import IonqDeviceParameters
from braket.device_schema.rigetti import RigettiDeviceParameters
from braket.device_schema.simulators import GateModelSimulatorDeviceParameters
from braket.error_mitigation import Debias
from braket.ir.openqasm import Program, ProgramSet

from braket_evqkan.devices.aws_errors import plain_errors
from braket_evqkan.devices.aws_results import read_outcome
from braket_evqkan.devices.executor import DeviceError, Outcome, RejectedError, Task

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
