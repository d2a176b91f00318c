"""A job in its submitter's ledger: one run that holds every attempt and mirrors every task."""

from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from typing import Any

from braket_evqkan.cost.ledger import OPEN_STATES, RunLog
from braket_evqkan.cost.money import ZERO
from braket_evqkan.jobs.results import ENDED, JobStatus

# A task only ever moves up this order, and then ends, whichever ledger has seen it do so.
_PROGRESS = {"SENDING": 0, "REFUSED": 1, "SENT": 2}


@dataclass(frozen=True)
class Attempt:
    """One Hybrid Job on AWS. Amounts are text, as they are in the journal.

    `inside` is what it reads as its terms. `limit` is the most that its instance and the tasks of
    all attempts can cost together.
    """

    request: dict[str, Any]
    terms: dict[str, Any]
    inside: dict[str, Any]
    limit: str
    state: str = "UNCONFIRMED"
    arn: str = ""
    reason: str = ""
    minutes: int = 0
    instance_cost: str = "0"

    @property
    def name(self) -> str:
        return self.request["jobName"]


@dataclass(frozen=True)
class JobBooks:
    """The run's overhead is the instance time, and all that a live attempt may still spend."""

    run: RunLog

    @property
    def attempts(self) -> list[Attempt]:
        return [Attempt(**attempt) for attempt in self.run.facts.get("attempts", [])]

    @property
    def instance_cost(self) -> Decimal:
        return sum((Decimal(attempt.instance_cost) for attempt in self.attempts), ZERO)

    @property
    def task_cost(self) -> Decimal:
        return sum((task.cost for task in self.run.tasks.values()), ZERO)

    def add(self, attempt: Attempt) -> None:
        self._write([*self.attempts, attempt])

    def update(self, **facts: Any) -> None:
        """Change the last attempt, and hold what it may spend in the light of the tasks."""
        *earlier, last = self.attempts
        self._write([*earlier, replace(last, **facts)])

    def mirror(self, inner: RunLog) -> None:
        """Take over what the ledger inside the job knows, and this one does not."""
        for place, task in inner.refresh().tasks.items():
            known = self.run.tasks.get(place)
            if not known or _progress(task.state) > _progress(known.state):
                self.run.write(task=place, **asdict(task))
        if (price := inner.facts.get("price")) and price != self.run.facts.get("price"):
            self.run.write(price=price)

    def status(self) -> JobStatus:
        attempts = self.attempts
        tasks = [task for task in self.run.sent if task.cost or task.state != "CANCELLED"]
        last = attempts[-1]
        return JobStatus(
            id=self.run.id,
            kind=self.run.header["kind"],
            device=self.run.header["device"],
            state=last.state,
            reason=last.reason,
            arn=last.arn,
            attempts=sum(bool(attempt.arn) for attempt in attempts),
            tasks=len(tasks),
            queued_tasks=len(self.run.places(*OPEN_STATES)),
            shots=sum(task.shots for task in tasks),
            task_cost=self.task_cost,
            instance_minutes=sum(attempt.minutes for attempt in attempts),
            instance_cost=self.instance_cost,
            held=self.run.amount("held"),
            max_cost=Decimal(last.terms["max_cost"]),
        )

    def _write(self, attempts: list[Attempt]) -> None:
        last = attempts[-1]
        instance = sum((Decimal(attempt.instance_cost) for attempt in attempts), ZERO)
        left = max(Decimal(last.limit) - self.task_cost, ZERO)
        held = ZERO if last.state in ENDED else left
        facts = {
            "attempts": [asdict(attempt) for attempt in attempts],
            "held": f"{held:f}",
            "overhead": f"{instance + held:f}",
            "phase": "finished" if last.state == "COMPLETED" else "running",
        }
        if not facts.items() <= self.run.facts.items():
            self.run.write(**facts)


def _progress(state: str) -> int:
    return _PROGRESS.get(state, len(_PROGRESS))
