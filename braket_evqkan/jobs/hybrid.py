"""A job on Amazon Braket: its attempts are sent one at a time, each at most once."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from braket_evqkan.cost.delivery import close_on_delivery
from braket_evqkan.cost.ledger import Ledger, RunLog
from braket_evqkan.devices.executor import DeviceError, RejectedError, UnavailableError
from braket_evqkan.errors import InputError
from braket_evqkan.jobs import layout
from braket_evqkan.jobs.archive import unpack
from braket_evqkan.jobs.job import Job, JobError
from braket_evqkan.jobs.offer import Offer
from braket_evqkan.jobs.results import JobResult, JobStatus
from braket_evqkan.jobs.terms import Terms
from braket_evqkan.jobs.tracking import Tracker
from braket_evqkan.jobs.work import Work

LOCK_SECONDS = 120
CANCEL_SECONDS = 60
FIXED_TERMS = ("debias", "s3_folder", "resume")

log = logging.getLogger(__name__)


class HybridJob(Job):
    def __init__(self, ledger: Ledger, run: RunLog) -> None:
        super().__init__(run.folder, run.header["kind"])
        self._ledger, self._run, self._tracker = ledger, run, Tracker(run)
        self._books = self._tracker.books

    @property
    def names(self) -> list[str]:
        sent = [attempt for attempt in self._books.attempts if attempt.arn]
        return [self.id, *(name for attempt in sent for name in (attempt.name, attempt.arn))]

    def status(self) -> JobStatus:
        with self._run.lock(LOCK_SECONDS):
            self._tracker.refresh()
            return self._books.status()

    def logs(self) -> str:
        self._run.refresh()
        names = [attempt.name for attempt in self._books.attempts if attempt.state != "REFUSED"]
        lines = (line for name in names for line in self._tracker.service.logs(name))
        return "".join(line.rstrip("\n") + "\n" for line in lines)

    def result(self, timeout: float | None = None) -> JobResult:
        with ExitStack() as closing:
            closing.enter_context(self._delivery())
            result = super().result(timeout)
            close_on_delivery(closing)
            return result

    def cancel(self) -> JobStatus:
        with self._run.lock(LOCK_SECONDS):
            self._run.refresh()
            self._tracker.recover()
            if (last := self._books.attempts[-1]).state == "UNCONFIRMED":
                self._books.update(state="REFUSED", reason="It never reached AWS.")
            elif not self._books.status().ended:
                self._tracker.service.cancel(last.arn)
            before = len(self._run.places("CANCELLED"))
            deadline = time.monotonic() + CANCEL_SECONDS
            self._tracker.refresh()
            while not self._books.status().ended and time.monotonic() < deadline:
                time.sleep(1)
                self._tracker.refresh()
            if self._books.status().state != "COMPLETED" or self._books.status().queued_tasks:
                self._tracker.cancel_tasks()
            if self._run.header["device_arn"]:
                log.info(
                    "Queued tasks cancelled, at no cost: %d. A task that the device had begun is "
                    "billed, and a resume uses its result.",
                    len(self._run.places("CANCELLED")) - before,
                )
            return self._books.status()

    def resume(self, **changes: Any) -> Self:
        if fixed := [name for name in FIXED_TERMS if name in changes]:
            raise InputError(f"A job keeps its {fixed[0]} when it is resumed. Leave it out.")
        self._run.refresh()
        earlier = self._books.attempts[-1].terms
        terms, others = Terms.take(earlier | changes)
        # A price that the user has given stays in force beside a new one.
        prices = earlier["prices"] | dict(terms.payment.prices)
        terms = replace(terms, payment=replace(terms.payment, prices=prices))
        if others:
            raise InputError(
                f"A resumed job does the same work, so {next(iter(others))} cannot be given. "
                "Submit a new job for other work."
            )
        self.continue_under(terms, "")
        return self

    def continue_under(self, terms: Terms, advice: str) -> None:
        """Start another attempt if the last has stopped, or see to one whose fate is unknown."""
        with self._run.lock(LOCK_SECONDS):
            self._run.refresh()
            last = self._books.attempts[-1]
            if last.state == "UNCONFIRMED" and terms.to_json() != last.terms:
                raise JobError(
                    f"AWS may already have job {self.id} on its earlier terms, so they cannot "
                    f"change yet. See `evqkan job status {self.id}`, then resume or cancel it."
                )
            self._tracker.refresh()
            status = self._books.status()
            if status.state == "UNCONFIRMED":
                self.send(repeated=True)
            elif status.ended and status.state != "COMPLETED":
                self._start_again(terms)
            elif last.arn:
                step = "result" if status.ended else "status"
                raise JobError(
                    f"Job {self.id} is {status.state}, so nothing was sent. "
                    f"See `evqkan job {step} {self.id}`. {advice}".rstrip()
                )
            else:
                log.info("Job %s did reach AWS, and was not sent again.", self.id)

    def send(self, repeated: bool = False) -> None:
        """Create the attempt that the books end with. Call it under the run's lock."""
        service, place = self._tracker.service, self._tracker.place
        attempts, unsure = self._books.attempts, repeated
        try:
            service.upload(place.archive, (self.folder / layout.ARCHIVE).read_bytes())
            service.upload(place.terms(len(attempts)), json.dumps(attempts[-1].inside).encode())
            unsure = True
            arn = service.create(attempts[-1].request)
        except RejectedError as error:
            if repeated or error.repeated:
                self._tracker.recover()
            if not self._books.attempts[-1].arn:
                self._books.update(state="REFUSED", reason=str(error))
                raise
        except DeviceError as error:
            if not unsure:
                self._books.update(state="REFUSED", reason=str(error))
                raise
            raise UnavailableError(f"{error}\n{self._in_doubt}") from error
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Interrupted. {self._in_doubt}") from None
        else:
            self._books.update(state="QUEUED", arn=arn)
        log.info("Submitted job %s. Its files on AWS are in %s.", self.id, place.folder)

    def _start_again(self, terms: Terms) -> None:
        with TemporaryDirectory() as folder:
            unpack((self.folder / layout.ARCHIVE).read_bytes(), Path(folder))
            work = Work.read(Path(folder))
        service = self._tracker.service
        offer = Offer.make(work, terms).checked_online(service)
        role_arn = terms.role_arn or service.default_role()
        with self._ledger.lock():
            offer.enter(self._ledger, self._books, self._tracker.place, role_arn)
        log.info("Resuming job %s from its checkpoint.", self.id)
        self.send()

    @property
    def _in_doubt(self) -> str:
        return (
            f"AWS may or may not have job {self.id}. `evqkan job status {self.id}` finds out, and "
            f"`evqkan job resume {self.id}` sends it only if it is not there."
        )

    @contextmanager
    def _delivery(self) -> Iterator[None]:
        """Until the user has the result, submitting the same work again is taken for a slip."""
        yield
        if not self._run.facts.get("delivered"):
            self._run.write(delivered=True)
