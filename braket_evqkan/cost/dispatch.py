"""Sending a round of circuits as tasks, so that none is paid for twice and the cap holds.

`Bookkeeper` keeps the ledger in step with AWS, one task at a time. `Dispatcher` decides what to
send, and when to wait.
"""

import hashlib
import logging
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial

import numpy as np

from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.doubt import create_once
from braket_evqkan.cost.estimate import task_seconds
from braket_evqkan.cost.exposure import Exposure
from braket_evqkan.cost.ledger import (
    OPEN_STATES,
    SEARCH_LAG,
    RunLog,
    TaskState,
    is_proved_absent,
    start_of,
)
from braket_evqkan.cost.round_tasks import PlannedTask, RoundTasks
from braket_evqkan.devices.aws import AwsExecutor
from braket_evqkan.devices.executor import (
    DeviceError,
    Histogram,
    RejectedError,
    RequestError,
    TaskOutcome,
    TaskPayload,
    UnavailableError,
)
from braket_evqkan.devices.profile import Profile
from braket_evqkan.money import ZERO, dollars
from braket_evqkan.progress import progress

MAX_ATTEMPTS = 3
MAX_IN_FLIGHT = {"qpu": 500, "simulator": 50}
FIRST_WAIT, LONGEST_WAIT = 0.2, 15.0
OUTAGE_SECONDS = 900
# A simulator's bill is known only afterwards. Tasks run side by side only while the cap would
# hold if each took this many times longer than the longest so far.
SIMULATOR_MARGIN = 10

_CANCELLING_WAITS = (0, 1, 2, 4, 8)
_NUMBER = re.compile(r"(?<=[( ])(-?\d[\d.]*(?:e[-+]?\d+)?)")
_DIGEST_DECIMALS = 6

log = logging.getLogger(__name__)


def digest(task: TaskPayload) -> str:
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


@dataclass(frozen=True)
class Bookkeeper:
    """A task's client token is "RUN_PLACE_DIGEST", and so is the same whoever sends it."""

    executor: AwsExecutor
    run: RunLog

    def token(self, place: str, task: TaskPayload) -> str:
        return f"{self.run.id}_{place}_{digest(task)}"

    def has_others(self, tasks: RoundTasks) -> bool:
        """Whether other circuits have been sent in the places of `tasks`."""
        sent = (task for task in tasks.tasks if self.run.task(task.place).state != "REFUSED")
        return any(
            self.run.tasks[task.place].token != self.token(task.place, tasks.payload(task))
            for task in sent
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
                self._release(place, "It never reached AWS.")
            elif not first_missed:
                run.update_task(place, TaskState(first_missed=found.time))

    def send(self, place: str, task: TaskPayload, sending: TaskState) -> None:
        """Write the task down as `sending`, and only then let the request leave."""
        was_unconfirmed = self.run.task(place).state == "SENDING"
        _ = self.executor.destination  # A failure to make the bucket leaves no task unconfirmed.
        self.run.update_task(place, sending)
        submit = partial(self.executor.submit, task, sending.token)
        arn = create_once(submit, was_unconfirmed, partial(self._release, place), self.recover)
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
        """What AWS bills for a failed or partly run task is not known, so it counts in full."""
        if (price := self.run.state.price).per_minute:
            if outcome.milliseconds is None:
                return task.cost
            return price.of_time(Decimal(outcome.milliseconds) / 1000)
        ran = outcome.shots_run or any(outcome.results)
        return ZERO if outcome.state == "CANCELLED" and not ran else task.cost

    def _retry(self, task: TaskState, outcome: TaskOutcome) -> Decimal:
        if not outcome.results:
            return task.planned
        shots = task.shots // len(outcome.results) * outcome.results.count(None)
        return min(self.run.state.price.of_task(shots), task.planned) if shots else ZERO


class Dispatcher:
    """Runs one round. A task that the ledger has is taken from there and never sent again.

    `look` brings the price up to date and returns the device as it is now. If that would refuse a
    task, `give_up` is told, and the round only collects what it has sent. With no `give_up`, it
    does so from the start. It also sends no more once the chip has failed, which `stopped` tells.
    """

    def __init__(
        self,
        tasks: RoundTasks,
        books: Bookkeeper,
        cap: Cap,
        profile: Profile,
        look: Callable[[], Profile],
        give_up: Callable[[Profile], None] | None,
        exposure: Exposure,
    ) -> None:
        self.stopped, self._exposure = False, exposure
        self._tasks, self._books, self._cap, self._profile = tasks, books, cap, profile
        self._look, self._give_up, self._run = look, give_up, books.run
        self._live: Profile | None = None
        self._longest = ZERO
        self._ready = deque(tasks.tasks)
        self._flying: dict[str, PlannedTask] = {}
        # Tasks that this process has seen queued. The others ended before the user asked to
        # resume, which is the user's consent to send them again.
        self._watched: set[str] = set()
        self._last_answer = self._last_result = self._last_look = time.monotonic()
        self._quiet_until = 0.0

    def complete(self, longest: Decimal) -> Decimal:
        """Return when every task has ended. Takes and returns the dearest simulator task so far."""
        self._longest, wait = longest, FIRST_WAIT
        with progress("tasks", len(self._ready)) as self._advance:
            while self._ready or self._flying:
                last_result, self._live = self._last_result, None
                self._try(self._send_more)
                self._try(self._collect)
                if self._last_result > last_result:
                    wait = FIRST_WAIT
                elif self._ready or self._flying:
                    self._wait(wait)
                    wait = min(1.5 * wait, LONGEST_WAIT)
        return self._longest

    def _try(self, step: Callable[[], None]) -> None:
        try:
            step()
        except UnavailableError as error:
            if time.monotonic() - self._last_answer > min(OUTAGE_SECONDS, self._timeout):
                raise
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + OUTAGE_SECONDS
                log.warning("%s Trying again.", error)

    def _send_more(self) -> None:
        while self._ready:
            task = self._ready[0]
            if not self._run.task(task.place).arn and self._give_up:
                if self._has_room(task):
                    self._send(task)
                elif self._flying:
                    return
                else:  # Failed legs have used up all that may be risked.
                    self._stop()
            self._ready.popleft()
            if not (known := self._run.task(task.place)).arn:
                continue
            if self._tasks.is_watched(task):
                self._exposure.begin(task.leg, self._leg_price(task))
            if known.state == "SENT" or (results := self._run.results(task.place)) is None:
                self._flying[task.place] = task
            else:
                self._finish(task, results)

    def _send(self, task: PlannedTask) -> None:
        known = self._run.task(task.place)
        if known.state != "SENDING" and self._is_outdated(task):
            return
        planned, cost = self._prices(task)
        self._cap.allow(self._run, max(cost - known.cost, ZERO))
        payload = self._tasks.payload(task)
        sending = TaskState(
            state="SENDING",
            token=self._books.token(task.place, payload),
            shots=payload.shots * len(payload.sources),
            cost=max(cost, known.cost),
            planned=planned,
        )
        if parts := self._tasks.parts(task):
            sending = sending.model_copy(update={"parts": parts})
        if known.first_missed:  # A new request starts the wait for proof anew.
            sending = sending.model_copy(update={"first_missed": None})
        try:
            self._books.send(task.place, payload, sending)
        except RejectedError:
            self._live = None
            if self._run.task(task.place).state == "REFUSED" and self._is_outdated(task):
                return
            raise
        self._watched.add(task.place)
        self._last_answer = time.monotonic()

    def _is_outdated(self, task: PlannedTask) -> bool:
        """Give up sending if the device has changed so that it would refuse `task`."""
        live = self._live_profile()
        if live.document == self._profile.document or self._tasks.suits(task, live):
            return False
        if self._give_up and not self._run.places("SENDING"):
            self._give_up(live)
            self._give_up = None
        return self._give_up is None

    def _live_profile(self) -> Profile:
        """The device is looked at again before each burst of tasks, and during a long one."""
        if self._live is None or time.monotonic() - self._last_look > LONGEST_WAIT:
            self._live, self._last_look = self._look(), time.monotonic()
        return self._live

    def _prices(self, task: PlannedTask) -> tuple[Decimal, Decimal]:
        """The task's price in the estimate, and what it counts as until it has ended."""
        seconds = task_seconds(task.group, self._profile)
        planned = self._run.state.price.of_task(len(task.circuits) * task.group.shots, seconds)
        return planned, max(planned, self._longest)

    def _leg_price(self, task: PlannedTask) -> Decimal:
        return self._tasks.price_of(task.leg, self._run.state.price)

    def _has_room(self, task: PlannedTask) -> bool:
        watched = self._tasks.is_watched(task)
        if watched and not self._exposure.has_room(task.leg, self._leg_price(task)):
            return False
        if not self._flying:
            return True
        if len(self._flying) >= MAX_IN_FLIGHT[self._profile.kind]:
            return False
        if not self._run.state.price.per_minute:
            return True
        at_risk = SIMULATOR_MARGIN * self._prices(task)[1] * (len(self._flying) + 1)
        return self._longest > 0 and self._cap.claim_more(self._run, at_risk)

    def _collect(self) -> None:
        for place in list(self._flying):
            if self._books.collect(place):
                self._finish(self._flying.pop(place), self._run.results(place) or [])
            elif not self._run.tasks[place].cancelling:
                self._watched.add(place)
            self._last_answer = time.monotonic()

    def _finish(self, task: PlannedTask, results: list[list[Histogram] | None]) -> None:
        ended = self._run.tasks[task.place]
        self._last_result = time.monotonic()
        if self._run.state.price.per_minute:
            self._longest = max(self._longest, ended.cost)
        retries = self._tasks.absorb(task, results, ended.arn)
        self._advance(1 - len(retries))
        for leg, failed in self._tasks.verdicts(task.leg).items():
            self._exposure.end(leg, failed)
        if self._exposure.chip_is_dead and not self.stopped:
            self._stop()
        watched = task.place in self._watched
        self._watched.discard(task.place)
        failures = task.failures + watched
        if retries and self._give_up and not self._run.task(retries[0].place).arn:
            missed = sum(len(retry.circuits) for retry in retries)
            fate = "lost" if ended.state == "LOST" else "not delivered"
            story = (
                f"The task {ended.arn} ended as {ended.state} with {missed} of its "
                f"{len(task.circuits)} circuits {fate} "
                f"({ended.reason or 'AWS gave no reason'})."
            )
            final = ended.state == "CANCELLED" or not ended.retryable or failures == MAX_ATTEMPTS
            if watched and final:
                raise DeviceError(f"{story} That was attempt {failures}; no other was made.")
            log.warning("%s Those will be sent again.", story)
            self._live = None  # A change to the device may be why it failed.
        # They go first, since their leg takes up room until they have run.
        self._ready.extendleft(replace(retry, failures=failures) for retry in reversed(retries))

    def _stop(self) -> None:
        self.stopped, self._give_up = True, None
        for place in self._run.places("SENT"):
            with suppress(RequestError):  # What cannot be cancelled is waited for.
                self._books.ask_to_cancel(place)

    def _wait(self, seconds: float) -> None:
        left = self._timeout - (time.monotonic() - self._last_result)
        if left <= 0 and self._flying:
            oldest = self._run.tasks[next(iter(self._flying))]
            raise DeviceError(
                f"No task has ended for {self._timeout:,g} seconds, the poll timeout. "
                f"The oldest that is still waiting is {oldest.arn}."
            )
        time.sleep(min(seconds, max(left, FIRST_WAIT)))

    @property
    def _timeout(self) -> float:
        return self._cap.payment.poll_timeout
