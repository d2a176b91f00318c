"""An executor whose every step is in the ledger before anything depends on it."""

import time
from dataclasses import dataclass
from decimal import Decimal

from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.money import ZERO
from braket_evqkan.cost.prices import Price
from braket_evqkan.cost.run_log import Entry, RunLog
from braket_evqkan.devices.executor import Executor, Outcome, RejectedError, Task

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
