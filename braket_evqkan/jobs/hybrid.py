"""A job on Amazon Braket: its attempts are sent one at a time, each at most once.

In its submitter's ledger a job is one run, which holds every attempt and mirrors every task. That
run's overhead is the instance time, and all that a live attempt may still spend.
"""

import logging
import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from decimal import ROUND_UP, Decimal
from functools import cached_property
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from braket_evqkan.cost.bookkeeper import (
    NEVER_ARRIVED,
    Bookkeeper,
    cancelling,
    creating,
    is_proved_absent,
    mark_abandoned,
    session_of,
)
from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.estimate import MARGIN_MINUTES
from braket_evqkan.cost.ledger import (
    HEADER,
    JOURNAL,
    OPEN_STATES,
    RECORD,
    Ledger,
    Phase,
    RunHeader,
    RunLog,
    RunState,
    new_run_id,
)
from braket_evqkan.cost.prices import instance_cost
from braket_evqkan.cost.repeats import earlier_run, start_run
from braket_evqkan.devices.aws import (
    default_bucket,
    describe_device,
    open_session,
    require_reachable,
    require_spending_room,
    time_of,
)
from braket_evqkan.devices.tasks import DeviceError, RequestError, UnavailableError
from braket_evqkan.documents import Stored
from braket_evqkan.errors import InputError, option
from braket_evqkan.files import write_atomically
from braket_evqkan.jobs.job import (
    ENDED,
    KEPT,
    LEDGER,
    OUTPUT,
    RUN,
    SUMMARY,
    Job,
    JobError,
    JobStatus,
    KeptFile,
    SummaryFile,
)
from braket_evqkan.jobs.service import JobService
from braket_evqkan.jobs.terms import JobAttempt, JobPlan
from braket_evqkan.jobs.work import ARCHIVE, Work, pack, unpack, unpack_work
from braket_evqkan.journal import Journal
from braket_evqkan.money import ZERO, dollars
from braket_evqkan.options import JobTerms, not_none
from braket_evqkan.runs.experiment import identity_of

LOCK_SECONDS = 120
CANCEL_SECONDS = 60

_MICRODOLLAR = Decimal("0.000001")
# A task only ever moves up this order, and then ends, whichever ledger has seen it do so.
_PROGRESS = {"SENDING": 0, "REFUSED": 1, "SENT": 2}

log = logging.getLogger(__name__)


class _JobState(Stored):
    """What a job adds to the lines of its run's journal."""

    attempts: tuple[JobAttempt, ...] = ()


class HybridJob(Job):
    """Whatever changes the ledger happens under the run's lock."""

    def __init__(self, ledger: Ledger, run: RunLog) -> None:
        super().__init__(run.folder, run.header.kind)
        self._ledger, self._run = ledger, run
        self._journal, self._state = Journal(run.folder / JOURNAL), _JobState()

    @property
    def attempts(self) -> tuple[JobAttempt, ...]:
        """Each time that the job was sent to AWS, by this process or another."""
        run = self._run.refresh()
        for line in self._journal.news():
            try:
                self._state = line.apply(self._state, line.decode())
            except InputError as error:  # The job must still be stopped if need be.
                run.damage = run.damage or str(error)
        if run.damage and not self._state.attempts:
            raise InputError(run.damage)
        return self._state.attempts

    @property
    def names(self) -> list[str]:
        sent = [attempt for attempt in self.attempts if attempt.arn]
        return [self.id, *(name for attempt in sent for name in (attempt.name, attempt.arn))]

    def status(self) -> JobStatus:
        with self._run.lock(LOCK_SECONDS):
            self._refresh()
            if self._run.damage:
                log.warning("%s", self._run.damage)
            return self._status()

    def logs(self) -> str:
        names = [attempt.name for attempt in self.attempts if attempt.state != "REFUSED"]
        lines = (line for name in names for line in self._service.logs(name))
        return "".join(line.rstrip("\n") + "\n" for line in lines)

    def abandon(self) -> JobStatus:
        with self._run.lock(LOCK_SECONDS):
            mark_abandoned(self._run)
        return self.cancel()

    def cancel(self) -> JobStatus:
        with self._run.lock(LOCK_SECONDS), cancelling(self._run):
            if (last := self.attempts[-1]).state == "UNCONFIRMED":
                self._update(cancelling=True)
            elif last.state not in ENDED:
                self._service.cancel(last.arn)
            before = len(self._run.places("CANCELLED"))
            for _ in range(CANCEL_SECONDS):
                self._refresh(tasks=False)
                if self._status().ended or not self.attempts[-1].arn:
                    break
                time.sleep(1)
            status = self._status()
            if self._has_tasks and (status.state != "COMPLETED" or status.queued_tasks):
                self._tasks.cancel()
                self._update()
                log.info(
                    "Queued tasks cancelled: %d. A task that AWS runs all the same is billed, and "
                    "a resume uses its result.",
                    len(self._run.places("CANCELLED")) - before,
                )
            return self._status()

    def _resume(self, changes: Mapping[str, Any]) -> None:
        earlier = self.attempts[-1].terms
        terms = JobTerms(**not_none({**vars(earlier), **changes}))
        # A price that the user has given stays in force beside a new one.
        self.continue_under(replace(terms, prices={**earlier.prices, **terms.prices}))

    def continue_under(self, terms: JobTerms, advice: str = "") -> None:
        """Start another attempt if the last has stopped, or see to one whose fate is unknown."""
        with self._run.lock(LOCK_SECONDS):
            if (last := self.attempts[-1]).cancelling and not last.arn:
                self._update(cancelling=False)
            if self._run.damage:
                raise InputError(self._run.damage)
            self._refresh()
            status = self._status()
            if last.state == "UNCONFIRMED" and not status.ended and terms != last.terms:
                raise JobError(
                    f"AWS may already have job {self.id} on its earlier terms, so they cannot "
                    f"change yet. See `evqkan job status {self.id}`, then resume or cancel it."
                )
            if status.state == "UNCONFIRMED":
                self._update(first_missed=None)
                self.send(repeated=True)
            elif not status.resumable:
                raise JobError(f"Nothing was sent. {status}")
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

    def hold(self, plan: JobPlan, cap: Cap, role_arn: str) -> None:
        """Enter a new attempt, and hold its money. Call it under the ledger's lock too."""
        run, attempts = self._run, self.attempts
        cap.admit(run)
        limit = run.spent + cap.room(run)
        if plan.experiment.profile.paid and limit < cap.payment.max_cost:
            log.warning("The budget lowers this job's cap to %s.", dollars(limit))
        self._ledger.announce_claim()
        run.update(RunState(max_cost=plan.terms.max_cost, price=plan.estimate.price))
        room = limit - _instance_cost(attempts)
        attempt = plan.attempt(run.header, len(attempts) + 1, role_arn, room)
        self._write((*attempts, attempt), reopen=True)

    def send(self, repeated: bool = False) -> None:
        """Create the last attempt on AWS. If `repeated`, an earlier try may have done so."""
        service, last = self._service, self.attempts[-1]
        unconfirmed = (
            f"AWS may or may not have job {self.id}. `evqkan job status {self.id}` finds out, and "
            f"`evqkan job resume {self.id}` sends it only if it is not there."
        )

        def release(reason: str) -> None:
            self._update(state="REFUSED", reason=reason)

        def upload() -> None:
            try:
                service.upload(last.archive_uri, (self.folder / ARCHIVE).read_bytes())
                service.upload(last.terms_uri, last.inside.text().encode())
            except DeviceError as error:  # Whatever became of the files, this made no job.
                raise RequestError(str(error)) from error

        try:
            with creating(repeated, release, self._recover):
                upload()
                arn = service.create(last.request)
            self._update(arn=arn, state="QUEUED")
        except DeviceError as error:
            if self.attempts[-1].state == "REFUSED":
                raise
            if not self.attempts[-1].arn:
                raise UnavailableError(f"{error}\n{unconfirmed}") from error
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"Interrupted. {unconfirmed}") from None
        folder = last.archive_uri.removesuffix(f"/{ARCHIVE}")
        log.info("Submitted job %s. Its files on AWS are in %s.", self.id, folder)

    def _start_again(self, terms: JobTerms) -> None:
        with TemporaryDirectory() as folder:
            unpack_work(self.folder, Path(folder))
            work = Work.unpacked(Path(folder))
        plan = JobPlan(work.experiment(terms), terms)
        plan = _checked_online(plan, self._service, self._run.task_cost)
        role_arn = terms.role_arn or self._service.default_role()
        with self._ledger.lock():
            self.hold(plan, plan.cap(self._ledger), role_arn)
        log.info("Resuming job %s from its checkpoint.", self.id)
        self.send()

    @cached_property
    def _service(self) -> JobService:
        return JobService(session_of(self._run))

    @cached_property
    def _tasks(self) -> Bookkeeper:
        return Bookkeeper(self._run, self._service.session)

    @property
    def _has_tasks(self) -> bool:
        return bool(self._run.header.device_arn) and any(each.arn for each in self.attempts)

    def _refresh(self, tasks: bool = True) -> None:
        """Bring the ledger up to date with AWS. A job that has completed needs no call."""
        self._recover()
        last, news = self.attempts[-1], {}
        if last.arn and last.state not in ENDED:
            news = self._read(last)
        # The tasks are read after the state, and before what the job holds is let go.
        if self._has_tasks:
            ended = news.get("state", last.state) in ENDED
            if last.state != "COMPLETED":
                self._mirror_checkpoints(last)
                if ended:
                    self._tasks.recover()
            for place in self._run.places("SENT") if ended and tasks else ():
                self._tasks.collect(place)
        self._update(**news)

    def _recover(self) -> None:
        """Take up the last attempt if AWS has it although its reply was lost."""
        if (last := self.attempts[-1]).arn:
            return
        arn, now = self._service.find(last.name)
        if arn:
            if last.cancelling:
                self._service.cancel(arn)
            self._update(arn=arn, state="QUEUED", reason="", first_missed=None)
        elif last.state == "UNCONFIRMED" and is_proved_absent(last.first_missed, now):
            self._update(state="REFUSED", reason=NEVER_ARRIVED)
        elif last.state == "UNCONFIRMED" and not last.first_missed:
            self._update(first_missed=now)

    def _read(self, attempt: JobAttempt) -> dict[str, Any]:
        """What is new of a live attempt."""
        job = self._service.describe(attempt.arn)
        if "status" not in job:
            if not is_proved_absent(attempt.first_missed, now := time_of(job)):
                first_missed = attempt.first_missed or now
                return {"reason": "AWS does not know it just now.", "first_missed": first_missed}
            # Its result may still be there. How long it ran is not, so the most is counted.
            job = attempt.request | {"status": "COMPLETED", "billableDuration": 1}
        state, reason = job["status"], _reason(job)
        if state not in ENDED:
            return {"state": state, "reason": reason, "first_missed": None}
        if state != "CANCELLED":
            try:
                summary = self._download(attempt)
                state, reason = (
                    "FAILED" if summary.device_failed else state,
                    summary.fault or reason,
                )
            except InputError as error:
                state, reason = "FAILED", reason or str(error)
        minutes = _billed_minutes(job)
        cost = instance_cost(attempt.terms.instance, minutes, attempt.terms.prices)
        return {
            "state": state,
            "reason": reason,
            "minutes": minutes,
            "instance_cost": cost.quantize(_MICRODOLLAR, ROUND_UP),
        }

    def _download(self, attempt: JobAttempt) -> SummaryFile:
        """Fetch the result, or say why not. AWS calls a job completed that never started."""
        output = self.folder / OUTPUT
        uri = f"{attempt.request['outputDataConfig']['s3Path']}/output/model.tar.gz"
        packed = self._service.download(uri)
        with TemporaryDirectory() as folder:  # An earlier attempt's rows give way only to a result.
            if packed:
                unpack(packed, Path(folder), uri)
            self._mirror(Path(folder, RUN))
            whole = Path(folder, SUMMARY).exists()
            if whole or not (output / SUMMARY).exists():
                shutil.rmtree(output, ignore_errors=True)
                shutil.copytree(folder, output)
        if not whole:
            raise InputError("It ended without a result. Its logs may say why.")
        if (output / RUN / RECORD).exists():
            shutil.copyfile(output / RUN / RECORD, self._run.record_path)
        return SummaryFile.read(output / SUMMARY)

    def _mirror_checkpoints(self, attempt: JobAttempt) -> None:
        checkpoints = attempt.request["checkpointConfig"]["s3Uri"]
        with TemporaryDirectory() as folder:
            for name in (HEADER, JOURNAL):
                uri = f"{checkpoints}/{LEDGER}/runs/{self.id}/{name}"
                if content := self._service.download(uri):
                    Path(folder, name).write_bytes(content)
            self._mirror(Path(folder))

    def _mirror(self, folder: Path) -> None:
        """Take over what the ledger inside the job knows. The search finds what it has lost."""
        with suppress(FileNotFoundError, InputError):
            inner = RunLog(folder).refresh()
            for place, task in inner.tasks.items():
                known = self._run.tasks.get(place)
                if not known or _progress(task.state) > _progress(known.state):
                    self._run.update_task(place, task)
            if inner.tasks and inner.state.price != self._run.state.price:
                self._run.update(RunState(price=inner.state.price))
            if inner.state.stranded > self._run.state.stranded:
                self._run.update(RunState(stranded=True))

    def _update(self, **news: object) -> None:
        """Change the last attempt, and hold what it may spend in the light of the tasks."""
        *earlier, last = self.attempts
        self._write((*earlier, last.model_copy(update=news)))

    def _write(self, attempts: tuple[JobAttempt, ...], reopen: bool = False) -> None:
        last, before = attempts[-1], self._run.state
        held = ZERO if last.state in ENDED else max(last.limit - self._run.task_cost, ZERO)
        overhead = _instance_cost(attempts) + held
        phase: Phase = "abandoned" if before.phase == "abandoned" and not reopen else "running"
        if last.state == "COMPLETED":
            phase = "finished"
        elif all(attempt.state == "REFUSED" for attempt in attempts):
            phase = "abandoned"  # It never existed, so the same work starts afresh.
        changed = (held, overhead, phase) != (before.held, before.overhead, before.phase)
        if changed or attempts != self.attempts:
            state = RunState(phase=phase, held=held, overhead=overhead)
            self._run.update(_JobState(attempts=attempts), state)

    def _status(self) -> JobStatus:
        attempts, run = self.attempts, self._run
        tasks = [task for task in run.sent if task.cost or task.state != "CANCELLED"]
        last = attempts[-1]
        reason, stranded = last.reason, run.state.stranded
        if stranded:
            reason = (
                "Its checkpoints were lost, and the device has changed since, so the tasks that it "
                "has paid for cannot be matched to its rows and no resume can finish it. To pay "
                f"for the work anew, submit it with {option('resume', False)}. To give it up: "
                f"evqkan runs abandon {self.id}"
            )
        return JobStatus(
            id=self.id,
            kind=self.kind,
            device=run.header.device,
            state=last.state,
            reason=reason,
            arn=last.arn,
            attempts=sum(bool(attempt.arn) for attempt in attempts),
            tasks=len(tasks),
            queued_tasks=len(run.places(*OPEN_STATES)),
            shots=sum(task.shots for task in tasks),
            task_cost=run.task_cost,
            instance_minutes=sum(attempt.minutes for attempt in attempts),
            instance_cost=_instance_cost(attempts),
            held=run.state.held,
            max_cost=last.terms.max_cost,
            resumable=not stranded,
        )


def submit(work: Work, plan: JobPlan, kept: KeptFile) -> HybridJob:
    """Start a new job on AWS, unless the same work is already there."""
    ledger, profile, terms = Ledger(), plan.experiment.profile, plan.terms
    cap, description = plan.cap(ledger), work.description(plan.experiment)
    header = RunHeader(
        device=profile.name,
        device_arn=profile.arn if profile.paid else None,
        identity=identity_of(description),
        description=description,
        debias=terms.debias,
        kind=work.kind,
    )
    if earlier := earlier_run(ledger, header, terms) or _sent_unconfirmed(ledger, header):
        job = HybridJob(ledger, earlier)
        if job.attempts:
            if not (isinstance(terms.resume, str) and job.status().state == "COMPLETED"):
                advice = f"To pay for an independent job, pass {option('resume', False)}."
                job.continue_under(replace(terms, resume=True), advice)
            kept.write(job.folder / KEPT)
            return job
        with earlier.lock(LOCK_SECONDS):  # Its submission is either under way or was cut short.
            if not job.attempts:
                mark_abandoned(earlier)
        return submit(work, replace(plan, terms=replace(terms, resume=bool(terms.resume))), kept)
    cap.admit()

    service = JobService(open_session(header.device_arn))
    plan = _checked_online(plan, service)
    role_arn = terms.role_arn or service.default_role()
    # A role of the user's own can reach any bucket, but Braket's writes the tasks' results.
    if profile.paid or not terms.role_arn:
        require_reachable(service.session, terms.s3_folder)
    s3_folder = terms.s3_folder or f"s3://{default_bucket(service.session)}"
    archive, job_id = pack(work.files()), new_run_id()
    header = header.model_copy(update={"job": job_id, "s3_folder": s3_folder})
    cap = plan.cap(ledger)
    with ExitStack() as holding:
        with start_run(job_id, header, cap, service.session) as run:
            holding.enter_context(run.lock(LOCK_SECONDS))
            write_atomically(run.folder / ARCHIVE, archive)
            kept.write(run.folder / KEPT)
            job = HybridJob(ledger, run)
            job.hold(plan, cap, role_arn)
        log.info("%s", plan.estimate)
        job.send()
        return job


def _sent_unconfirmed(ledger: Ledger, work: RunHeader) -> RunLog | None:
    """Even an independent job is asked for only once if its submission is repeated."""
    for summary in ledger.summaries():
        if summary.is_job and summary.identity == work.identity and summary.status == "running":
            run = ledger.run(summary.run)
            states = [attempt.state for attempt in HybridJob(ledger, run).attempts]
            if states == ["UNCONFIRMED"] and not run.in_use:
                return run
    return None


def _checked_online(plan: JobPlan, service: JobService, paid: Decimal = ZERO) -> JobPlan:
    """`paid` is what earlier attempts have spent on tasks."""
    if plan.experiment.profile.paid:
        arn = str(plan.experiment.profile.arn)
        plan = plan.on(describe_device(service.session, arn))
        tasks = plan.estimate.expected - plan.estimate.instance_fees
        require_spending_room(service.session, arn, tasks - paid)
    if plan.closure_note:
        log.warning("%s", plan.closure_note)
    return plan


def _instance_cost(attempts: tuple[JobAttempt, ...]) -> Decimal:
    return sum((attempt.instance_cost for attempt in attempts), ZERO)


def _progress(state: str) -> int:
    return _PROGRESS.get(state, len(_PROGRESS))


def _reason(job: dict[str, Any]) -> str:
    if any(event.get("eventType") == "MAX_RUNTIME_EXCEEDED" for event in job.get("events", [])):
        return f"It reached its maximum runtime ({option('max_minutes')})."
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
