"""A round's requests cut into tasks, and the tasks' counts put together again."""

import hashlib
import logging
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain, groupby, islice
from operator import itemgetter

import numpy as np

from braket_evqkan.cost.batching import Demand, Packing, TaskGroup
from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.estimate import task_seconds
from braket_evqkan.cost.ledger import OPEN_STATES, Entry, RunLog
from braket_evqkan.cost.money import ZERO, whole_cents
from braket_evqkan.cost.prices import Price
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.executor import (
    DeviceError,
    Executor,
    Measured,
    Outcome,
    RejectedError,
    Task,
    UnavailableError,
)
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.progress import progress

Piece = tuple[int, int]  # A request's number, and a circuit's number in that request.

_NUMBER = re.compile(r"(?<=[( ])(-?\d[\d.]*(?:e[-+]?\d+)?)")
_DIGEST_DECIMALS = 6


@dataclass(frozen=True)
class Part:
    """One task of a run. `failures` counts the attempts that this process has seen fail."""

    round: int
    number: int
    group: TaskGroup
    pieces: tuple[Piece, ...]
    attempt: int = 0
    first: int = 0
    failures: int = 0

    @property
    def place(self) -> str:
        """Its name, which follows from the work and the results alone, never from timing."""
        retry = f"-{self.attempt}-{self.first}" if self.attempt else ""
        return f"{self.round}-{self.number}{retry}"


class Parts:
    """The tasks of round `number`, and the counts that they have brought so far."""

    def __init__(self, requests: Sequence[Request], packing: Packing, number: int) -> None:
        self.requests, self.packing, self.number = requests, packing, number
        self.groups = packing.pack(
            Demand(request.purpose, count, shots, batch.n_gates, len(batch.measured_qubits))
            for request in requests
            for batch in [request.circuits]
            for shots, count in Counter(request.shots.tolist()).items()
        )
        self._counts: defaultdict[Piece, Counter[str]] = defaultdict(Counter)

    def __iter__(self) -> Iterator[Part]:
        by_shots: defaultdict[int, list[Piece]] = defaultdict(list)
        for index, request in enumerate(self.requests):
            for circuit, shots in enumerate(request.shots.tolist()):
                for count, size in self.packing.pieces(shots):
                    by_shots[size] += [(index, circuit)] * count
        pieces = chain.from_iterable(by_shots[size] for size in sorted(by_shots, reverse=True))
        for number, group in enumerate(_each_task(self.groups)):
            yield Part(self.number, number, group, tuple(islice(pieces, group.circuits)))

    def check(self, profile: Profile) -> None:
        """Refuse the whole round, before any of it is sent, if the device would refuse a part."""
        for request in self.requests:
            if len(request.circuits):
                fewest = min(int(request.shots.min()), profile.max_shots)
                check_circuits(request.circuits, fewest, profile)

    def task(self, part: Part) -> Task:
        sources = []
        for index, pieces in groupby(part.pieces, itemgetter(0)):
            batch = self.requests[index].circuits
            sources += batch[[circuit for _, circuit in pieces]].to_openqasm()
        return Task(sources, part.group.shots, len(batch.qubits), batch.verbatim)

    def absorb(self, part: Part, results: list[Measured | None], arn: str) -> list[Part]:
        """Add a task's counts, and return the tasks that would run the circuits that it missed."""
        missing = []
        for piece, result in zip(part.pieces, results or [None] * len(part.pieces), strict=True):
            if result is None:
                missing.append(piece)
            else:
                wanted = self.requests[piece[0]].circuits.measured_qubits
                self._add(self._counts[piece], result, wanted, arn)
        retries = []
        groups = self.packing.fit(replace(part.group, circuits=len(missing)))
        start = 0
        for group in _each_task(groups):
            pieces = tuple(missing[start : start + group.circuits])
            first = part.first + start
            retries.append(
                replace(part, group=group, pieces=pieces, attempt=part.attempt + 1, first=first)
            )
            start += group.circuits
        return retries

    def counts(self) -> list[Counts]:
        return [
            Counts.from_dicts(
                request.circuits.measured_qubits,
                [self._counts[index, circuit] for circuit in range(len(request.circuits))],
            )
            for index, request in enumerate(self.requests)
        ]

    @staticmethod
    def _add(total: Counter[str], result: Measured, wanted: Sequence[int], arn: str) -> None:
        """A device may report more qubits than were asked for, and in an order of its own."""
        if not set(wanted) <= set(result["qubits"]):
            raise DeviceError(
                f"The task {arn} reports the qubits {result['qubits']}, but its circuit measures "
                f"{list(wanted)}. Its counts are in the ledger; please report this."
            )
        columns = [result["qubits"].index(qubit) for qubit in wanted]
        for key, count in result["counts"].items():
            total["".join(key[column] for column in columns)] += count  # type: ignore[assignment]


def digest(task: Task) -> str:
    """Identify a task's content, ignoring the last digits of angles, which differ between CPUs."""
    text = _NUMBER.split("\n".join([*task.sources, f"shots={task.shots}"]))
    numbers = np.array(text[1::2], dtype="<f8").round(_DIGEST_DECIMALS) + 0.0  # No negative zero.
    return hashlib.sha256("".join(text[::2]).encode() + numbers.tobytes()).hexdigest()[:12]


def _each_task(groups: list[TaskGroup]) -> Iterator[TaskGroup]:
    return (group for group in groups for _ in range(group.tasks))


_CANCELLING_WAITS = (0, 1, 2, 4)


@dataclass(frozen=True)
class Bookkeeper:
    """A task is known by its `place` in the run, and its token is "RUN_PLACE_DIGEST"."""

    executor: Executor
    run: RunLog
    price: Price

    def token(self, place: str, digest: str) -> str:
        return f"{self.run.id}_{place}_{digest}"

    def recover(self) -> None:
        """Enter the tasks that exist on AWS although their reply, or their line, was lost."""
        for token, (arn, shots) in self.executor.find().items():
            place = token.split("_")[1]
            known = self.run.tasks.get(place, Entry())
            if not known.arn:
                planned = known.planned or self.price.of_task(shots)
                costs = {"cost": known.cost or planned, "planned": planned}
                self.run.write(task=place, state="SENT", token=token, arn=arn, shots=shots, **costs)

    def send(
        self, place: str, task: Task, token: str, cap: Cap, planned: Decimal, cost: Decimal
    ) -> None:
        """Count `cost` against the cap, and only then let the request leave."""
        before = self.run.tasks.get(place, Entry())
        shots = task.shots * len(task.sources)
        with cap.spending(self.run, cost - before.cost):
            self.run.write(
                task=place, state="SENDING", token=token, shots=shots, cost=cost, planned=planned
            )
        try:
            arn = self.executor.submit(task, token)
        except RejectedError as error:
            if error.repeated or before.state == "SENDING":
                self.recover()
            self._release(place, str(error))
            raise
        self.run.write(task=place, state="SENT", arn=arn)

    def collect(self, place: str) -> bool:
        """Store the task's counts and final cost, if it has ended."""
        entry = self.run.tasks[place]
        outcome = self.executor.collect(entry.arn)
        if outcome is None:
            return False
        self.run.store_results(place, outcome.results)
        self.run.write(
            task=place,
            state=outcome.state,
            cost=self._cost(entry, outcome),
            retry=self._retry(entry, outcome),
            reason=outcome.reason,
            retryable=outcome.retryable,
        )
        return True

    def cancel(self) -> None:
        """Cancel every queued task, and keep the counts of those that ran all the same."""
        self.recover()
        for place in self.run.places("SENDING"):
            self._release(place, "It never reached AWS.")
        for place in self.run.places("SENT"):
            self.executor.cancel(self.run.tasks[place].arn)
        for seconds in _CANCELLING_WAITS:
            if queued := self.run.places("SENT"):
                time.sleep(seconds)
            for place in queued:
                self.collect(place)

    def _release(self, place: str, reason: str) -> None:
        if self.run.tasks[place].state == "SENDING":
            self.run.write(task=place, state="REFUSED", cost=ZERO, reason=reason)

    def _cost(self, entry: Entry, outcome: Outcome) -> Decimal:
        """What AWS bills for a failed or partly run task is not known, so it counts in full."""
        if self.price.per_minute:
            if outcome.milliseconds is None:
                return entry.cost
            return self.price.of_time(Decimal(outcome.milliseconds) / 1000)
        ran = outcome.shots_run or any(outcome.results)
        return ZERO if outcome.state == "CANCELLED" and not ran else entry.cost

    def _retry(self, entry: Entry, outcome: Outcome) -> Decimal:
        if not any(outcome.results):
            return entry.planned
        missing = outcome.results.count(None)
        return (
            self.price.of_task(entry.shots // len(outcome.results) * missing) if missing else ZERO
        )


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
