"""Keeping the ledger in step with AWS, so that nothing is created twice or forgotten.

A request that creates something billable, be it a task or a job, is written down before it leaves.
It is then unconfirmed until AWS has answered, or until a search has settled the matter.
"""

import hashlib
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

import numpy as np
from braket.aws import AwsSession

from braket_evqkan.cost.ledger import OPEN_STATES, RunLog, RunState, TaskState, start_of
from braket_evqkan.cost.round_tasks import RoundTasks
from braket_evqkan.devices.aws import AwsExecutor, account_of, open_session
from braket_evqkan.devices.tasks import (
    DeviceError,
    RejectedError,
    RequestError,
    TaskOutcome,
    TaskPayload,
    UnavailableError,
)
from braket_evqkan.errors import EVQKANError, InputError, option
from braket_evqkan.journal import BusyError
from braket_evqkan.money import ZERO, dollars
from braket_evqkan.options import Payment
from braket_evqkan.progress import progress

_CANCELLING_WAITS = (0, 1, 2, 4, 8)
_NUMBER = re.compile(r"(?<=[( ])(-?\d[\d.]*(?:e[-+]?\d+)?)")
_DIGEST_DECIMALS = 6
# A signed request is good for 15 minutes, and AWS does not say how far its search can lag.
SEARCH_LAG = timedelta(minutes=30)
NEVER_ARRIVED = "It never reached AWS."

log = logging.getLogger(__name__)


@contextmanager
def creating(
    was_unconfirmed: bool, release: Callable[[str], None], search: Callable[[], None]
) -> Iterator[None]:
    """Make the request in this block, once the ledger has it as unconfirmed.

    If it fails, `release` frees its money and is told why, but only if no try can have arrived.
    Otherwise it stays unconfirmed. A rejection may then mean that it exists, so `search` looks.
    """
    try:
        yield
    except RequestError as error:
        if not (error.unconfirmed or was_unconfirmed):
            release(str(error))
        elif isinstance(error, RejectedError):
            search()
        raise


def is_proved_absent(first_missed: datetime | None, now: datetime | None) -> bool:
    """Whether two searches that missed something lie far enough apart, by AWS's clock."""
    return bool(first_missed and now and now - first_missed >= SEARCH_LAG)


def task_digest(task: TaskPayload) -> str:
    """Identify a task's content, ignoring the last digits of angles, which differ between CPUs."""
    text = _NUMBER.split("\n".join([*task.sources, f"shots={task.shots}"]))
    numbers = np.array(text[1::2], dtype="<f8").round(_DIGEST_DECIMALS) + 0.0  # No negative zero.
    return hashlib.sha256("".join(text[::2]).encode() + numbers.tobytes()).hexdigest()[:12]


def open_tasks_report(run: RunLog) -> list[str]:
    """Say which of the run's tasks AWS may still bill for."""
    kinds = {
        ("SENT", False): "Tasks still queued on AWS, which will be billed: {}.",
        ("SENT", True): "Tasks that AWS has not stopped yet, which count until it has: {}.",
        ("SENDING", False): "Tasks that may or may not have reached AWS: {}. They count until a "
        f"search finds them, or two searches {SEARCH_LAG.seconds // 60} minutes apart do not.",
    }
    lines = []
    for kind, sentence in kinds.items():
        if costs := [t.cost for t in run.tasks.values() if (t.state, t.cancelling) == kind]:
            lines.append(sentence.format(f"{len(costs):,}, for {dollars(sum(costs, ZERO))}"))
    return lines


class Bookkeeper:
    """The tasks of one run. `payment` is needed only to send them.

    A task's client token is "RUN_PLACE_DIGEST", and so is the same whoever sends it.
    """

    def __init__(self, run: RunLog, session: AwsSession, payment: Payment | None = None) -> None:
        self.run, arn = run.refresh(), str(run.header.device_arn)
        self.executor = AwsExecutor(session, arn, run.id, payment or Payment())

    def token(self, place: str, task: TaskPayload) -> str:
        return f"{self.run.id}_{place}_{task_digest(task)}"

    def has_others(self, tasks: RoundTasks) -> bool:
        """Whether other circuits have been sent in the places of `tasks`."""
        return any(
            self.run.tasks[place].token != self.token(place, tasks.payload(task))
            for place, task in tasks.tasks.items()
            if self.run.task(place).state != "REFUSED"
        )

    def recover(self) -> None:
        """Enter the tasks that exist on AWS although their reply, or their line, was lost."""
        run = self.run
        # The run's id has the local clock's time, which must not hide a task that is unconfirmed.
        found = self.executor.find(None if run.places("SENDING") else start_of(run.id))
        arns = {task.arn for task in run.tasks.values()}
        for token, arn, shots in found.tasks:
            if arn in arns:
                continue
            arns.add(arn)
            place = token.split("_")[1]
            known, price = run.task(place), run.state.price.of_task(shots)
            planned = known.planned or price
            if known.arn:  # AWS has created it twice, and bills for both.
                place, known, planned = f"{place}-twin-{arn[-8:]}", TaskState(), ZERO
            cost = known.cost or planned or price
            run.update_task(
                place,
                TaskState(
                    state="SENT", token=token, arn=arn, shots=shots, cost=cost, planned=planned
                ),
            )
        for place in run.places("SENDING"):
            if is_proved_absent(first_missed := run.tasks[place].first_missed, found.time):
                self._release(place, NEVER_ARRIVED)
            elif not first_missed:
                run.update_task(place, TaskState(first_missed=found.time))

    def send(self, place: str, task: TaskPayload, sending: TaskState) -> None:
        """Write the task down as `sending`, and only then let the request leave."""
        was_unconfirmed = self.run.task(place).state == "SENDING"
        _ = self.executor.destination  # A failure to make the bucket leaves no task unconfirmed.
        self.run.update_task(place, sending)
        with creating(was_unconfirmed, partial(self._release, place), self.recover):
            arn = self.executor.submit(task, sending.token)
        self.run.update_task(place, TaskState(state="SENT", arn=arn))

    def collect(self, place: str) -> bool:
        """Store the task's counts and final cost, if it has ended."""
        task = self.run.tasks[place]
        parts = dict(enumerate(qubits for circuits, qubits in task.parts for _ in range(circuits)))
        outcome = self.executor.collect(task.arn, parts)
        if outcome is None:
            return False
        self.run.store_results(place, outcome.results)
        ended = TaskState(
            state=outcome.state,
            cost=self._cost(task, outcome),
            retry=self._retry(task, outcome),
            reason=outcome.reason,
            retryable=outcome.retryable,
        )
        self.run.update_task(place, ended)
        return True

    def ask_to_cancel(self, place: str) -> None:
        if self.executor.cancel(self.run.tasks[place].arn):
            self.run.update_task(place, TaskState(cancelling=True))

    def cancel(self) -> None:
        """Cancel every queued task, and keep the counts of those that ran all the same.

        Trouble with one task, or with the search, is raised only when the rest has been done.
        """
        asked: set[str] = set()
        troubles: dict[str, DeviceError] = {}

        def attempt(step: str, action: Callable[..., object], *arguments: str) -> None:
            try:
                action(*arguments)
                troubles.pop(step, None)
            except RequestError as error:
                troubles[step] = error
                # Once AWS has failed three times, it is down, and the next pass tries again.
                if sum(isinstance(each, UnavailableError) for each in troubles.values()) >= 3:
                    raise

        def ask(place: str) -> None:
            self.ask_to_cancel(place)
            asked.add(place)

        def ask_for_all() -> None:
            queued = [place for place in self.run.places("SENT") if place not in asked]
            # An earlier cancel may have been cut short, so what it did not reach goes first.
            for place in sorted(queued, key=lambda place: self.run.tasks[place].cancelling):
                attempt(f"cancel {place}", ask, place)
                advance(1)

        with progress("cancelling", len(self.run.places("SENT"))) as advance:
            for seconds in _CANCELLING_WAITS:
                time.sleep(seconds)
                with suppress(RequestError):
                    ask_for_all()
                    if not seconds or "search" in troubles or self.run.places("SENDING"):
                        attempt("search", self.recover)
                        ask_for_all()
                    for place in self.run.places("SENT"):
                        attempt(f"collect {place}", self.collect, place)
                if not self.run.places(*OPEN_STATES) and "search" not in troubles:
                    return
        if troubles:
            raise next(iter(troubles.values()))

    def _release(self, place: str, reason: str) -> None:
        self.run.update_task(place, TaskState(state="REFUSED", cost=ZERO, reason=reason))

    def _cost(self, task: TaskState, outcome: TaskOutcome) -> Decimal:
        """AWS counts nothing for a task that failed, and of a partly run one the part that ran.

        A task that is lost may have run, and so may a simulator's that was cancelled.
        """
        price, delivered = self.run.state.price, sum(map(bool, outcome.results))
        ran = max(outcome.shots_run, delivered and task.shots * delivered // len(outcome.results))
        if price.per_minute:
            if outcome.milliseconds is not None:
                return price.of_time(Decimal(outcome.milliseconds) / 1000)
            return ZERO if outcome.state == "FAILED" and not ran else task.cost
        if outcome.state in ("COMPLETED", "LOST"):
            return task.cost
        return min(price.of_task(ran), task.cost) if ran else ZERO

    def _retry(self, task: TaskState, outcome: TaskOutcome) -> Decimal:
        if not outcome.results:
            return task.planned
        shots = task.shots // len(outcome.results) * outcome.results.count(None)
        return min(self.run.state.price.of_task(shots), task.planned) if shots else ZERO


def session_of(run: RunLog) -> AwsSession:
    session = open_session(run.header.device_arn, run.header.region)
    if (account := account_of(session)) != run.header.account:
        raise InputError(
            f"Run {run.id} has its tasks in the AWS account {run.header.account}, and your "
            f"credentials are for {account}. Switch to that account, or pass "
            f"{option('resume', False)}."
        )
    return session


def cancel_run(run: RunLog, abandon: bool = False) -> None:
    """Cancel the run's queued tasks. It keeps its counts, and can still be resumed.

    With `abandon`, it no longer stands in the way of other work, even if AWS cannot be reached.
    """
    if run.in_use:
        raise BusyError(
            f"Run {run.id} is in use by a process that would send more tasks. Stop that one first."
        )
    with run.lock(), cancelling(run):
        if abandon:
            mark_abandoned(run)
        Bookkeeper(run, session_of(run)).cancel()


def mark_abandoned(run: RunLog) -> None:
    if run.refresh().state.phase == "finished":
        raise InputError(f"Run {run.id} has finished, so there is nothing to abandon.")
    run.update(RunState(phase="abandoned", needed=ZERO))


@contextmanager
def cancelling(run: RunLog) -> Iterator[None]:
    """If this block is stopped, say what is still queued and how to go on."""

    def report() -> str:
        if not (lines := open_tasks_report(run.refresh())):
            return "The ledger shows none of its tasks as queued."
        command = f"evqkan {'job' if run.header.job else 'runs'} cancel {run.id}"
        return "\n".join([*lines, f"To go on cancelling: {command}"])

    with reporting(report):
        yield


@contextmanager
def reporting(report: Callable[[], str]) -> Iterator[None]:
    """Add `report()` to whatever stops this block."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        raise KeyboardInterrupt(f"{str(interruption) or 'Interrupted.'}\n{report()}") from None
    except EVQKANError as error:
        error.standing = report()
        raise
    except Exception:
        log.warning("%s", report())
        raise
