"""One round on a paid device: send its tasks together, wait, and retry what failed."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from braket_evqkan.cost.bookkeeping import Bookkeeper
from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.estimate import task_seconds
from braket_evqkan.cost.money import ZERO, whole_cents
from braket_evqkan.cost.run_log import OPEN_STATES, Entry
from braket_evqkan.devices.executor import DeviceError, UnavailableError
from braket_evqkan.devices.profile import Profile
from braket_evqkan.progress import progress
from braket_evqkan.runs.dispatch_parts import Part, Parts, digest

MAX_ATTEMPTS = 3
MAX_IN_FLIGHT = {"qpu": 500, "simulator": 50}
FIRST_WAIT, LONGEST_WAIT = 0.2, 15.0
OUTAGE_SECONDS = 900
# A simulator's bill is known only afterwards. Tasks run side by side only while the cap would
# hold if each took this many times longer than the longest so far.
SIMULATOR_MARGIN = 10

log = logging.getLogger(__name__)


class Dispatcher:
    """Runs rounds. A task that the ledger has is taken from there and never sent again."""

    def __init__(self, books: Bookkeeper, cap: Cap, profile: Profile) -> None:
        self.books, self.cap, self.profile = books, cap, profile
        self.run = books.run
        self._longest = ZERO
        self._ready: deque[Part] = deque()
        self._flying: dict[str, Part] = {}
        # Tasks that this process has seen queued. The others ended before the user asked to
        # resume, which is the user's consent to send them again.
        self._watched: set[str] = set()
        self._last_answer = self._last_result = self._quiet_until = 0.0

    def complete(self, parts: Parts) -> None:
        """Return when `parts` has the counts of every circuit."""
        self._parts, self._unsent = parts, iter(parts)
        self._ready.clear()
        self._flying.clear()
        self._last_answer = self._last_result = time.monotonic()
        wait = FIRST_WAIT
        with progress("tasks", sum(group.tasks for group in parts.groups)) as self._advance:
            while self._next() or self._flying:
                last_result = self._last_result
                self._try(self._send_more)
                self._try(self._collect)
                if self._last_result > last_result:
                    wait = FIRST_WAIT
                elif self._ready or self._flying:
                    self._wait(wait)
                    wait = min(1.5 * wait, LONGEST_WAIT)

    def record_overhead(self) -> None:
        if self.cap.payment.overhead:
            overhead = whole_cents(self.cap.payment.overhead())
            if overhead > self.run.amount("overhead"):
                self.run.write(overhead=overhead)

    def _next(self) -> Part | None:
        if not self._ready and (part := next(self._unsent, None)):
            self._ready.append(part)
        return self._ready[0] if self._ready else None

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
        while part := self._next():
            entry = self.run.tasks.get(part.place, Entry())
            seconds = task_seconds(part.group, self.profile)
            planned = self.books.price.of_task(len(part.pieces) * part.group.shots, seconds)
            cost = max(planned, self._longest)
            if not entry.arn and not self._has_room(cost):
                return
            task = self._parts.task(part)
            token = self.books.token(part.place, digest(task))
            if entry.state != "REFUSED" and entry.token != token:
                raise DeviceError(
                    f"Run {self.run.id} sent other circuits as its task {part.place} than it asks "
                    "for now, so those counts would be wrong here. Resume it with the inputs and "
                    "the release that began it, or pay for a new run with --new-run."
                )
            if not entry.arn:
                self.record_overhead()
                self.books.send(part.place, task, token, self.cap, planned, cost)
                self._watched.add(part.place)
                self._last_answer = time.monotonic()
            self._ready.popleft()
            if entry.state in OPEN_STATES or self.run.results(part.place) is None:
                self._flying[part.place] = part
            else:
                self._finish(part)

    def _has_room(self, cost: Decimal) -> bool:
        if not self._flying:
            return True
        if len(self._flying) >= MAX_IN_FLIGHT[self.profile.kind]:
            return False
        if not self.books.price.per_minute:
            return True
        at_risk = SIMULATOR_MARGIN * cost * (len(self._flying) + 1)
        return self._longest > 0 and at_risk <= self.cap.room(self.run)

    def _collect(self) -> None:
        for place in list(self._flying):
            if self.books.collect(place):
                self._finish(self._flying.pop(place))
            else:
                self._watched.add(place)
            self._last_answer = time.monotonic()

    def _finish(self, part: Part) -> None:
        entry = self.run.tasks[part.place]
        self._last_result = time.monotonic()
        if self.books.price.per_minute:
            self._longest = max(self._longest, entry.cost)
        retries = self._parts.absorb(part, self.run.results(part.place) or [], entry.arn)
        self._advance(1 - len(retries))
        watched = part.place in self._watched
        self._watched.discard(part.place)
        failures = part.failures + watched
        if retries and retries[0].place not in self.run.tasks:
            missed = sum(len(retry.pieces) for retry in retries)
            story = (
                f"The task {entry.arn} ended as {entry.state} with {missed} of its "
                f"{len(part.pieces)} circuits not run ({entry.reason or 'AWS gave no reason'})."
            )
            final = entry.state == "CANCELLED" or not entry.retryable or failures == MAX_ATTEMPTS
            if watched and final:
                raise DeviceError(f"{story} That was attempt {failures}; no other was made.")
            log.warning("%s Those will be sent again.", story)
        self._ready.extend(replace(retry, failures=failures) for retry in retries)

    def _wait(self, seconds: float) -> None:
        left = self._timeout - (time.monotonic() - self._last_result)
        if left <= 0 and self._flying:
            oldest = self.run.tasks[next(iter(self._flying))]
            raise DeviceError(
                f"No task has ended for {self._timeout:,g} seconds, the poll timeout. "
                f"The oldest that is still waiting is {oldest.arn}."
            )
        if self.cap.payment.overhead:  # Waiting costs money too.
            self.record_overhead()
            with self.cap.spending(self.run, ZERO):
                pass
        time.sleep(min(seconds, max(left, FIRST_WAIT)))

    @property
    def _timeout(self) -> float:
        return self.cap.payment.poll_timeout
