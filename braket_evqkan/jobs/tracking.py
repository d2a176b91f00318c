"""Bring the ledger up to date with what a job and its tasks have done on AWS."""

import shutil
from decimal import ROUND_UP, Decimal
from functools import cached_property
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from braket_evqkan.cost.dispatch import Bookkeeper
from braket_evqkan.cost.ledger import RunLog, start_of
from braket_evqkan.cost.paid_run import session_of
from braket_evqkan.cost.prices import Price, instance_cost
from braket_evqkan.devices.aws import AwsExecutor
from braket_evqkan.jobs import layout
from braket_evqkan.jobs.archive import unpack
from braket_evqkan.jobs.books import Attempt, JobBooks
from braket_evqkan.jobs.request import Place
from braket_evqkan.jobs.results import ENDED
from braket_evqkan.jobs.service import JobService
from braket_evqkan.jobs.terms import MARGIN_MINUTES, Terms

_MICRODOLLAR = Decimal("0.000001")


class Tracker:
    """Call it under the run's lock. A job that has completed needs no AWS any more."""

    def __init__(self, run: RunLog) -> None:
        self.run, self.books = run, JobBooks(run)
        self.place = Place(run.id, run.header["region"], run.header["s3_folder"])
        self._output = run.folder / layout.OUTPUT

    @cached_property
    def service(self) -> JobService:
        return JobService(session_of(self.run))

    def refresh(self) -> None:
        self.run.refresh()
        self.recover()
        last, facts = self.books.attempts[-1], {}
        if last.arn and last.state not in ENDED:
            facts = self._read(last)
        # The tasks are read after the state, and before what the job holds is let go.
        if self.run.header["device_arn"] and any(each.arn for each in self.books.attempts):
            ended = facts.get("state", last.state) in ENDED
            if last.state != "COMPLETED":
                self._mirror(completed=facts.get("state") == "COMPLETED")
                if ended:
                    self._tasks.recover()
            for place in self.run.places("SENT") if ended else ():
                self._tasks.collect(place)
        self.books.update(**facts)

    def recover(self) -> None:
        """Take up the last attempt if AWS has it although its reply was lost."""
        last = self.books.attempts[-1]
        if not last.arn and (arn := self.service.find(last.name)):
            self.books.update(arn=arn, state="QUEUED", reason="")

    def cancel_tasks(self) -> None:
        if self.run.header["device_arn"]:
            self._tasks.cancel()
            self.books.update()

    @property
    def _tasks(self) -> Bookkeeper:
        run = self.run
        price = Price(**{rate: Decimal(usd) for rate, usd in run.facts["price"].items()})
        session, device = self.service.session, run.header["device_arn"]
        return Bookkeeper(AwsExecutor(session, device, run.id, start_of(run.id)), run, price)

    def _read(self, attempt: Attempt) -> dict[str, Any]:
        job = self.service.describe(attempt.arn)
        state, reason = job["status"], _reason(job)
        if state not in ENDED:
            return {"state": state, "reason": reason}
        if state == "COMPLETED" and not self._download(attempt):
            state, reason = "FAILED", reason or "It ended without a result. Its logs may say why."
        terms, minutes = Terms.take(attempt.terms)[0], _billed_minutes(job)
        cost = instance_cost(terms.instance, minutes, terms.payment.prices)
        return {
            "state": state,
            "reason": "" if state == "COMPLETED" else reason,
            "minutes": minutes,
            "instance_cost": f"{cost.quantize(_MICRODOLLAR, ROUND_UP):f}",
        }

    def _download(self, attempt: Attempt) -> bool:
        """AWS also calls a job completed that its launcher could not start."""
        folder = attempt.request["outputDataConfig"]["s3Path"]
        shutil.rmtree(self._output, ignore_errors=True)
        if packed := self.service.download(f"{folder}/output/model.tar.gz"):
            unpack(packed, self._output)
        record = self._output / layout.RUN / self.run.record_path.name
        if record.exists():
            shutil.copyfile(record, self.run.record_path)
        return (self._output / layout.SUMMARY).exists()

    def _mirror(self, completed: bool) -> None:
        if completed:
            return self._mirror_folder(self._output / layout.RUN)
        with TemporaryDirectory() as folder:
            for name in ("run.json", "tasks.jsonl"):
                uri = f"{self.place.checkpoints}/{layout.LEDGER}/runs/{self.run.id}/{name}"
                if content := self.service.download(uri):
                    Path(folder, name).write_bytes(content)
            self._mirror_folder(Path(folder))

    def _mirror_folder(self, folder: Path) -> None:
        if (folder / "run.json").exists():
            self.books.mirror(RunLog(folder))


def _reason(job: dict[str, Any]) -> str:
    if any(event.get("eventType") == "MAX_RUNTIME_EXCEEDED" for event in job.get("events", [])):
        return "It reached its maximum runtime (--max-minutes)."
    if job["status"] == "QUEUED" and (queue := job.get("queueInfo")):
        return f"Its place in the queue is {queue['position']}. Waiting there costs nothing."
    return job.get("failureReason", "")


def _billed_minutes(job: dict[str, Any]) -> int:
    """From the job's start to its end: the API gives no unit for its `billableDuration`."""
    if "startedAt" in job and "endedAt" in job:
        return max(ceil((job["endedAt"] - job["startedAt"]).total_seconds() / 60), 1)
    if "startedAt" in job or job.get("billableDuration"):
        return job["stoppingCondition"]["maxRuntimeInSeconds"] // 60 + MARGIN_MINUTES
    return 0
