"""One paid run's folder in the ledger: its tasks, what they cost, and their counts."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from braket_evqkan.cost.journal import BusyError, Journal, locked
from braket_evqkan.cost.money import ZERO
from braket_evqkan.devices.profile_catalog import ARNS
from braket_evqkan.files import read_document

RUN_VERSION = 1
ID_TIME = "%Y%m%d-%H%M%S"
OPEN_STATES = ("SENDING", "SENT")
_MAX_DOCUMENT_BYTES = 50_000_000
_NAMES = {arn: name for name, arn in ARNS.items()}


def start_of(run_id: str) -> datetime:
    return datetime.strptime(run_id.rpartition("-")[0], ID_TIME).replace(tzinfo=UTC)


@dataclass(frozen=True)
class Entry:
    """What is known of one task.

    `state` is SENDING (written before the request leaves), SENT, REFUSED (no task exists), or how
    the task ended on AWS. `cost` counts against the cap; `planned` is the task's price in the
    estimate, and `retry` the price of sending its circuits that did not run again.
    """

    token: str = ""
    state: str = "REFUSED"
    arn: str = ""
    shots: int = 0
    cost: Decimal = ZERO
    planned: Decimal = ZERO
    retry: Decimal = ZERO
    reason: str = ""
    retryable: bool = True


_ENTRY_TYPES: dict[str, Any] = {field.name: field.type for field in fields(Entry)}


class RunLog:
    """The state of a run is whatever its journal says, so that memory never runs ahead of disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.header = self._document("run")
        self.record_path = folder / "record.json"
        self.tasks: dict[str, Entry] = {}
        self.facts: dict[str, Any] = {}
        self._task_costs = ZERO
        self._events = Journal(folder / "tasks.jsonl")
        self._counts = Journal(folder / "counts.jsonl")
        self._positions: dict[str, int] = {}

    @property
    def capabilities(self) -> dict[str, Any]:
        """The device's document when the run began. A resume keeps its qubits and limits."""
        return self._document("device")["capabilities"]

    def refresh(self) -> "RunLog":
        """Read what has been written since the last call, by this process or another."""
        for _, line in self._events.news():
            if (place := line.get("task")) is None:
                self.facts.update(line)
                continue
            before = self.tasks.get(place, Entry())
            known = {name: kind(line[name]) for name, kind in _ENTRY_TYPES.items() if name in line}
            self.tasks[place] = replace(before, **known)
            self._task_costs += self.tasks[place].cost - before.cost
        return self

    def write(self, **facts: Any) -> None:
        """Record facts of the run or, with `task=place`, of a task. The latest value holds."""
        self._events.append({"time": datetime.now(UTC).isoformat(timespec="seconds"), **facts})
        self.refresh()

    def store_results(self, place: str, results: list[Any]) -> None:
        self._counts.append({"task": place, "results": results})

    def results(self, place: str) -> list[Any] | None:
        """Return what `store_results` was given, if it is on disk."""
        for position, line in self._counts.news():
            self._positions[line["task"]] = position
        if place not in self._positions:
            return None
        return self._counts.line_at(self._positions[place])["results"]

    def amount(self, name: str) -> Decimal:
        return Decimal(self.facts.get(name, 0))

    @property
    def spent(self) -> Decimal:
        """What counts against the cap: finished, queued and failed tasks, and any overhead."""
        return self._task_costs + self.amount("overhead")

    @property
    def unconfirmed(self) -> Decimal:
        """The part of `spent` that AWS may not bill: queued and failed tasks, a job's reserve."""
        unsure = (task for task in self.tasks.values() if task.state != "COMPLETED" or task.retry)
        return sum((task.cost for task in unsure), self.amount("held"))

    def places(self, *states: str) -> list[str]:
        return [place for place, task in self.tasks.items() if task.state in states]

    @property
    def sent(self) -> list[Entry]:
        """The tasks that exist on AWS, or may."""
        return [task for task in self.tasks.values() if task.state != "REFUSED"]

    def lock(self, seconds: float = 1) -> AbstractContextManager[None]:
        busy = (
            f"Run {self.id} is in use by another process. Wait for that one or stop it. To pay for "
            "an independent run of the same work, pass --new-run (in Python, resume=False)."
        )
        return locked(self.folder / "lock", seconds, busy)

    @property
    def in_use(self) -> bool:
        try:
            with self.lock(seconds=0):
                return False
        except BusyError:
            return True

    @property
    def status(self) -> str:
        """One of "running", "unfinished" and "finished"."""
        phase = self.facts.get("phase")
        if phase == "finished":
            return phase
        if not self.in_use:
            return "unfinished"
        return "finished" if phase == "delivering" else "running"

    def summary(self) -> dict[str, Any]:
        sent = self.sent
        return {
            "run": self.id,
            "device": _NAMES.get(self.header["device"], self.header["device"]),
            "status": self.status,
            "tasks": len(sent),
            "queued": len(self.places(*OPEN_STATES)),
            "shots": sum(task.shots for task in sent),
            "cost": self.spent,
            "unconfirmed": self.unconfirmed,
        }

    def _document(self, kind: str) -> dict[str, Any]:
        path = self.folder / f"{kind}.json"
        return read_document(path, f"ledger {kind}", RUN_VERSION, max_bytes=_MAX_DOCUMENT_BYTES)
