"""Sending a round of circuits as tasks, so that none is paid for twice and the cap holds."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal

from braket_evqkan.cost.bookkeeper import Bookkeeper
from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.exposure import Exposure
from braket_evqkan.cost.ledger import Task, TaskState
from braket_evqkan.cost.prices import Price, circuit_seconds
from braket_evqkan.cost.round_tasks import RoundTasks
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.tasks import (
    DeviceError,
    Histogram,
    RejectedError,
    RequestError,
    UnavailableError,
)
from braket_evqkan.money import ZERO
from braket_evqkan.progress import progress

MAX_ATTEMPTS = 3
MAX_IN_FLIGHT = {"qpu": 500, "simulator": 50}
FIRST_WAIT, LONGEST_WAIT = 0.2, 15.0
OUTAGE_SECONDS = 900
# A simulator's bill is known only afterwards. Tasks run side by side only while the cap would
# hold if each took this many times longer than the longest so far.
SIMULATOR_MARGIN = 10


log = logging.getLogger(__name__)


class Dispatcher:
    """Sends a run's rounds. A task that the ledger has is taken from there and never sent again.

    `look` brings the price up to date and returns the device as it is now. No more is sent once
    the chip has failed, which `stopped` tells.
    """

    def __init__(self, books: Bookkeeper, cap: Cap, look: Callable[[], Profile]) -> None:
        self.stopped, self._exposure = False, Exposure(cap.estimate.expected)
        self._books, self._cap, self._look, self._run = books, cap, look, books.run
        self._live: Profile | None = None
        self._longest = ZERO  # The price of the dearest simulator task so far.
        self._flying: list[str] = []
        # Tasks that this process has seen queued. The others ended before the user asked to
        # resume, which is the user's consent to send them again.
        self._watched: set[str] = set()
        # By place: the earlier attempts at its circuits that this process has seen fail.
        self._failures: Counter[str] = Counter()
        self._quiet_until = 0.0

    def complete(self, tasks: RoundTasks, give_up: Callable[[Profile], None] | None) -> None:
        """Return when every task of the round has ended.

        If the device has changed so that it would refuse one, `give_up` is told, and the round only
        collects what it has sent. With no `give_up`, it does so from the start.
        """
        self._tasks, self._profile, self._give_up = tasks, tasks.profile, give_up
        self._ready, wait = deque(tasks.tasks), FIRST_WAIT
        self._last_answer = self._last_result = self._last_look = time.monotonic()
        self._exposure.next_round()
        with progress("tasks", len(self._ready)) as self._advance:
            while self._ready or self._flying:
                last_result, self._live = self._last_result, None
                with self._through_outages():
                    while self._ready and not self._must_wait(self._ready[0]):
                        self._send(self._ready[0])
                        self._follow(self._ready.popleft())
                with self._through_outages():
                    self._collect()
                if self._last_result > last_result:
                    wait = FIRST_WAIT
                elif self._ready or self._flying:
                    self._wait(wait)
                    wait = min(1.5 * wait, LONGEST_WAIT)

    @contextmanager
    def _through_outages(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            if time.monotonic() - self._last_answer > min(OUTAGE_SECONDS, self._timeout):
                raise
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + OUTAGE_SECONDS
                log.warning("%s Trying again.", error)

    def _is_to_send(self, place: str) -> bool:
        return bool(self._give_up) and not self._run.task(place).arn

    def _must_wait(self, place: str) -> bool:
        if not self._is_to_send(place) or self._has_room(self._tasks.tasks[place]):
            return False
        if not self._flying:  # Failed segments have used up all that may be risked.
            self._stop()
        return bool(self._flying)

    def _send(self, place: str) -> None:
        task, known = self._tasks.tasks[place], self._run.task(place)
        if not self._is_to_send(place) or (known.state != "SENDING" and self._is_outdated(task)):
            return
        planned, cost = self._prices(task)
        self._cap.allow(self._run, max(cost - known.cost, ZERO))
        payload = self._tasks.payload(task)
        sending = TaskState(
            state="SENDING",
            token=self._books.token(place, payload),
            shots=task.shots,
            cost=max(cost, known.cost),
            planned=planned,
        )
        if parts := self._tasks.parts(task):
            sending = sending.model_copy(update={"parts": parts})
        if known.first_missed:  # A new request starts the wait for proof anew.
            sending = sending.model_copy(update={"first_missed": None})
        try:
            self._books.send(place, payload, sending)
        except RejectedError:
            self._live = None
            if self._run.task(place).state == "REFUSED" and self._is_outdated(task):
                return
            raise
        self._watched.add(place)
        self._last_answer = time.monotonic()

    def _follow(self, place: str) -> None:
        """Wait for a task that exists, or take its result from the ledger."""
        if not (known := self._run.task(place)).arn:
            return
        if self._tasks.is_watched(task := self._tasks.tasks[place]):
            self._exposure.begin(task.segment, self._tasks.segment_price(task, self._price))
        if known.state == "SENT" or (results := self._run.results(place)) is None:
            self._flying.append(place)
        else:
            self._finish(place, results)

    def _is_outdated(self, task: Task) -> bool:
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

    def _prices(self, task: Task) -> tuple[Decimal, Decimal]:
        """The task's price in the estimate, and what it counts as until it has ended."""
        seconds = len(task.circuits) * circuit_seconds(self._tasks.batch(task), self._profile)
        planned = self._price.of_task(task.shots, seconds)
        return planned, max(planned, self._longest)

    def _has_room(self, task: Task) -> bool:
        if self._tasks.is_watched(task) and not self._exposure.has_room(
            task.segment, self._tasks.segment_price(task, self._price)
        ):
            return False
        if not self._flying:
            return True
        if len(self._flying) >= MAX_IN_FLIGHT[self._profile.kind]:
            return False
        if not self._price.per_minute:
            return True
        at_risk = SIMULATOR_MARGIN * self._prices(task)[1] * (len(self._flying) + 1)
        return self._longest > 0 and self._cap.claim_more(self._run, at_risk)

    def _collect(self) -> None:
        for place in list(self._flying):
            if self._books.collect(place):
                self._flying.remove(place)
                self._finish(place, self._run.results(place) or [])
            elif not self._run.tasks[place].cancelling:
                self._watched.add(place)
            self._last_answer = time.monotonic()

    def _finish(self, place: str, results: list[list[Histogram] | None]) -> None:
        task, ended = self._tasks.tasks[place], self._run.tasks[place]
        self._last_result = time.monotonic()
        if self._price.per_minute:
            self._longest = max(self._longest, ended.cost)
        retries = self._tasks.absorb(place, results, ended.arn)
        self._advance(1 - len(retries))
        for segment, failed in self._tasks.verdicts(task).items():
            self._exposure.end(segment, failed)
        if self._exposure.chip_is_dead and not self.stopped:
            self._stop()
        watched = place in self._watched
        self._watched.discard(place)
        failures = self._failures[place] + watched
        if retries and self._give_up and not self._run.task(retries[0]).arn:
            missed = sum(len(self._tasks.tasks[retry].circuits) for retry in retries)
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
        # They go first, since their segment takes up room until they have run.
        self._ready.extendleft(reversed(retries))
        self._failures.update(dict.fromkeys(retries, failures))

    def _stop(self) -> None:
        self.stopped, self._give_up = True, None
        for place in self._run.places("SENT"):
            with suppress(RequestError):  # What cannot be cancelled is waited for.
                self._books.ask_to_cancel(place)

    def _wait(self, seconds: float) -> None:
        left = self._timeout - (time.monotonic() - self._last_result)
        if left <= 0 and self._flying:
            oldest = self._run.tasks[self._flying[0]]
            raise DeviceError(
                f"No task has ended for {self._timeout:,g} seconds, the poll timeout. "
                f"The oldest that is still waiting is {oldest.arn}."
            )
        time.sleep(min(seconds, max(left, FIRST_WAIT)))

    @property
    def _price(self) -> Price:
        return self._run.state.price

    @property
    def _timeout(self) -> float:
        return self._cap.payment.poll_timeout
