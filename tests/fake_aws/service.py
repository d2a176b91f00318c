"""Amazon Braket's task routes: it enforces the limits, runs the circuits and keeps its own bill."""

import json
import re
import threading
import uuid
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from tests.fake_aws import results
from tests.fake_aws.circuits import parse, run
from tests.fake_aws.rules import (
    MAX_PAYLOAD,
    RATES,
    SET,
    AwsError,
    Device,
    require,
    standard_devices,
)

PAGE = 5


class LostReply(Exception):
    """The request has had its effect, and the connection drops before the reply."""


@dataclass
class Failure:
    """How a task goes wrong: as a whole and with no file, or in some `entries` of a set."""

    entries: tuple | None = None
    reason: str = "The device lost its calibration"
    retryable: bool = True
    state: str = "FAILED"


@dataclass
class FakeTask:
    arn: str
    device: Device
    request: dict
    programs: list
    is_set: bool
    milliseconds: int
    price: Fraction
    created: datetime
    status: str = "QUEUED"
    reason: str = ""
    successful_shots: int = 0
    polls: int = 0
    forgotten: bool = False
    sources_run: list = field(default_factory=list)

    @property
    def shots(self):
        return self.request["shots"]

    @property
    def directory(self):
        return f"{self.request['outputS3KeyPrefix']}/{self.arn.split('/')[-1]}"

    @property
    def cost(self):
        """As a spending limit counts it: of a task that did not complete, only what ran."""
        if self.request.get("associations"):
            return Fraction(0)
        if self.status in ("QUEUED", "COMPLETED") and not self.reason:
            return self.price
        fee, share = self.device.price(0, 0), Fraction(self.successful_shots, self.shots)
        return fee + share * (self.price - fee) if share else Fraction(0)

    def summary(self):
        return {
            "quantumTaskArn": self.arn,
            "status": self.status,
            "deviceArn": self.device.arn,
            "shots": self.shots,
            "outputS3Bucket": self.request["outputS3Bucket"],
            "outputS3Directory": self.directory,
            "createdAt": self.created.isoformat(),
            "tags": self.request.get("tags", {}),
        }


class FakeBraket:
    """Set its attributes to inject faults, and add routes with `route`."""

    def __init__(self, clock):
        self.clock = clock
        self.devices = standard_devices()
        self.tasks = {}
        self.shots_run = Counter()  # By the circuit's text.
        self.charges = []  # Anything else on the bill, such as a job's instance.
        self.calls = Counter()

        self.errors = defaultdict(deque)  # By a handler's name: what its next calls raise.
        self.failures = deque()  # For the next tasks that run: a Failure, or None.
        self.lost_replies = 0
        self.on_create = lambda task: None
        # True, or a set of qubits, to read coin flips. Tasks are numbered from 0 as they run.
        self.coin_flips = lambda task_number, circuit_number: False
        self.stuck = lambda task_number, circuit_number: {}  # What qubits read, by their numbers.
        self.tasks_run = 0
        self.hold = False  # Keeps tasks queued until `release`.
        self.queued_polls = 0
        self.nested = False
        self.per_shot_up_to = 1000  # More shots a circuit, and IonQ's, come as probabilities.
        self.milliseconds = 40
        self.spending_limit = None  # Dollars, on each QPU.
        self.spending_period = (0, 4e9)  # In seconds since 1970.
        self.rewrite_shares = lambda shares: shares  # For each histogram of probabilities.
        self.search_lag = 0  # Seconds before a search lists a new task or job.
        self.throttled = Counter()
        self._allowance = {}

        self.tokens = {}
        self.generator = np.random.default_rng(0)
        self._lock = threading.RLock()
        self._routes = []
        self.route("GET", "/device/(.+)", self.get_device)
        self.route("POST", "/quantum-task", self.create_task)
        self.route("GET", "/quantum-task/(.+)", self.get_task)
        self.route("PUT", "/quantum-task/(.+)/cancel", self.cancel_task)
        self.route("POST", "/quantum-tasks", self.search_tasks)
        self.route("POST", "/spending-limits", self.search_spending_limits)

    def route(self, method, pattern, handler):
        """`handler(call, *groups)` returns the reply. One handler runs at a time."""
        self._routes.insert(0, (method, re.compile(pattern), handler))

    def handle(self, method, path, call):
        for its_method, pattern, handler in self._routes:
            if its_method == method and (match := pattern.fullmatch(path)):
                with self._lock:
                    self.calls[handler.__name__] += 1
                    self._throttle(handler.__name__)
                    if self.errors[handler.__name__]:
                        raise self.errors[handler.__name__].popleft()
                    return handler(call, *match.groups())
        raise AwsError("UnknownOperationException", f"{method} {path}", 404)

    def _throttle(self, name):
        rate, burst = RATES[name]
        left, then = self._allowance.get(name, (burst, now := self.clock.monotonic()))
        left = min(left + rate * (now - then), burst)
        self._allowance[name] = (left - (left >= 1), now)
        if left < 1:
            self.throttled[name] += 1
            raise AwsError("ThrottlingException", "Rate exceeded", 429)

    def is_listed(self, created):
        return (self.clock.now() - created).total_seconds() >= self.search_lag

    def spoil_result(self, task, how, name="results.json"):
        """Make a file of the task's "gone" or "cut", or replace it with the document `how`."""
        bucket, key = task.request["outputS3Bucket"], f"{task.directory}/{name}"
        if how == "gone":
            _s3().delete_object(bucket, key)
        else:
            whole = _s3().get_object(bucket, key).value
            content = whole[: len(whole) // 2] if how == "cut" else json.dumps(how).encode()
            _s3().put_object(bucket, key, content)

    @property
    def bill(self):
        with self._lock:
            total = sum(map(Fraction, self.charges), sum(task.cost for task in self.tasks.values()))
        return Decimal(total.numerator) / total.denominator

    @property
    def statuses(self):
        return [task.status for task in self.tasks.values()]

    def release(self):
        with self._lock:
            self.hold = False
            for task in self.tasks.values():
                if task.status == "QUEUED":
                    self._run(task)

    def get_device(self, call, arn):
        return self._device(call, arn).describe()

    def create_task(self, call):
        request = call.body
        require(len(request["clientToken"]) <= 64, "The client token is too long")
        if task := self.tokens.get(request["clientToken"]):
            if task.request != request:
                raise AwsError("ConflictException", "This token came with another request", 409)
        else:
            task = self._admit(call)
            self.tasks[task.arn] = self.tokens[request["clientToken"]] = task
            if not self.hold:
                self._run(task)
            self.on_create(task)
        if self.lost_replies:
            self.lost_replies -= 1
            raise LostReply
        return {"quantumTaskArn": task.arn}

    def get_task(self, call, arn):
        task = self._task(call, arn)
        task.polls += 1
        kind = SET if task.is_set else "braket.ir.openqasm.program"
        reply = task.summary() | {
            "actionMetadata": {"actionType": kind},
            "queueInfo": {"queue": "QUANTUM_TASKS_QUEUE", "position": "None"},
        }
        if task.polls <= self.queued_polls:
            return reply | {"status": "QUEUED"}
        reason = {"failureReason": task.reason} if task.reason else {}
        return reply | reason | {"numSuccessfulShots": task.successful_shots}

    def cancel_task(self, call, arn):
        task = self._task(call, arn)
        if task.status != "QUEUED":
            raise AwsError("ConflictException", f"The task is {task.status}", 409)
        task.status = "CANCELLED"
        return {"quantumTaskArn": arn, "cancellationStatus": "CANCELLING"}

    def search_tasks(self, call):
        tasks = [task for task in self.tasks.values() if task.arn.split(":")[3] == call.region]
        for rule in call.body["filters"]:
            name, (value,) = rule["name"], rule["values"]
            if (name, rule["operator"]) == ("createdAt", "GTE"):
                tasks = [task for task in tasks if task.created >= datetime.fromisoformat(value)]
            else:
                require(rule["operator"] == "EQUAL", "Unsupported filter")
                tasks = [task for task in tasks if task.summary().get(name) == value]
        start = int(call.body.get("nextToken", 0))
        tasks = [task for task in tasks if self.is_listed(task.created) and not task.forgotten]
        tasks = tasks[start:]
        more = {"nextToken": str(start + PAGE)} if tasks[PAGE:] else {}
        return {"quantumTasks": [task.summary() for task in tasks[:PAGE]], **more}

    def search_spending_limits(self, call):
        if self.spending_limit is None:
            return {"spendingLimits": []}
        ((arn,),) = (rule["values"] for rule in call.body["filters"] if rule["name"] == "deviceArn")
        queued = self._spent_on(self._device(call, arn), "QUEUED")
        limit = {
            "deviceArn": arn,
            "timePeriod": dict(zip(("startAt", "endAt"), self.spending_period, strict=True)),
            "spendingLimit": f"{self.spending_limit:.2f}",
            "queuedSpend": f"{float(queued):.2f}",
            "totalSpend": f"{float(self._spent_on(self.devices[arn]) - queued):.2f}",
        }
        return {"spendingLimits": [limit]}

    def _spent_on(self, device, status=None):
        tasks = (task for task in self.tasks.values() if task.device is device)
        return sum(task.cost for task in tasks if status in (None, task.status))

    def _device(self, call, arn):
        if arn not in self.devices or not self.devices[arn].exists_in(call.region):
            raise AwsError("ResourceNotFoundException", f"Braket device '{arn}' not found", 404)
        return self.devices[arn]

    def _task(self, call, arn):
        if arn not in self.tasks or self.tasks[arn].forgotten or arn.split(":")[3] != call.region:
            raise AwsError("ResourceNotFoundException", f"Task '{arn}' not found", 404)
        return self.tasks[arn]

    def _admit(self, call):
        request, device = call.body, self._device(call, call.body["deviceArn"])
        if device.status in ("OFFLINE", "RETIRED"):
            raise AwsError(f"Device{device.status.title()}Exception", "No tasks are taken")
        require(call.size <= MAX_PAYLOAD, "The request is larger than 5 MB")
        require(len(request.get("tags", {})) <= 50, "Too many tags")
        require(request["outputS3Bucket"] in _s3().buckets, "The bucket does not exist")
        tags = _s3().get_bucket_tagging(bucket := request["outputS3Bucket"])["Tags"]
        tagged = {"Key": "AmazonBraket", "Value": "true"} in tags
        require(tagged or bucket.startswith("amazon-braket-"), "No access to the bucket")
        require("./" not in request["outputS3KeyPrefix"], "Bad key prefix")
        if not device.is_qpu and self.statuses.count("QUEUED") >= 50:
            raise AwsError("ServiceQuotaExceededException", "Too many concurrent tasks", 402)
        action = json.loads(request["action"])
        is_set = action["braketSchemaHeader"]["name"] == SET
        programs = action["programs"] if is_set else [action]
        debias, reserved = (
            "Debias" in request.get("deviceParameters", ""),
            "associations" in request,
        )
        device.check_shots(request["shots"], len(programs), is_set, debias, reserved)
        for program in programs:
            require(not (debias and "verbatim" in program["source"]), "Verbatim is not debiased")
            device.check_circuit(parse(program["source"]), reserved)
        arn = f"arn:aws:braket:{call.region}:{DEFAULT_ACCOUNT_ID}:quantum-task/{uuid.uuid4()}"
        price = device.price(request["shots"], self.milliseconds)
        task = FakeTask(
            arn, device, request, programs, is_set, self.milliseconds, price, self.clock.now()
        )
        if self.spending_limit is not None and device.is_qpu and not reserved:
            start, end = self.spending_period
            require(start <= task.created.timestamp() <= end, "The spending limit is not active")
            within = self._spent_on(device) + task.cost <= self.spending_limit
            require(within, "The task's cost exceeds the remaining spending limit")
        return task

    def _run(self, task):
        failure = self.failures.popleft() if self.failures else None
        task.status, task.reason = (failure.state, failure.reason) if failure else ("COMPLETED", "")
        if failure and failure.entries is None:
            return
        shots, entries = task.shots // len(task.programs), []
        per_shot = shots <= self.per_shot_up_to and "/ionq/" not in task.device.arn
        device, circuits = task.device, [parse(program["source"]) for program in task.programs]
        readings = run(circuits, shots, device.noise, device.readout_error, self.generator)
        for number, (program, bits) in enumerate(zip(task.programs, readings, strict=True)):
            if failure and number in failure.entries:
                entries.append(results.failure(failure.reason, failure.retryable))
                continue
            bits = self._with_coin_flips(bits, qubits := sorted(circuits[number].measured), number)
            for qubit, bit in self.stuck(self.tasks_run, number).items():
                bits[:, np.equal(qubits, qubit)] = bit
            entries.append(
                results.measurements(circuits[number], bits, per_shot, self.rewrite_shares)
            )
            self.shots_run[program["source"]] += shots
            task.successful_shots += shots
            task.sources_run.append(program["source"])
        self.tasks_run += 1
        if task.is_set:
            files = results.set_files(task, entries, self.nested)
        else:
            files = results.single_files(task, entries[0])
        for name, document in files.items():
            key = f"{task.directory}/{name}"
            _s3().put_object(task.request["outputS3Bucket"], key, json.dumps(document).encode())

    def _with_coin_flips(self, bits, qubits, circuit_number):
        if not (dead := self.coin_flips(self.tasks_run, circuit_number)):
            return bits
        columns = np.isin(qubits, list(dead)) if isinstance(dead, set | frozenset) else True
        return np.where(columns, self.generator.integers(2, size=bits.shape), bits).astype(
            bits.dtype
        )


def _s3():
    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
