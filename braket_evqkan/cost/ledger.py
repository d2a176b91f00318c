"""The ledger: a folder with every paid run, and the budget that holds across them."""

import json
import os
import re
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from braket_evqkan.cost.money import ZERO, parse_amount
from braket_evqkan.devices.catalog import ARNS
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.files import PathLike, read_document, write_document


class BusyError(EVQKANError):
    """Another process holds the lock."""


class Journal:
    """A file of JSON lines. A line that a crash cut short is passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read = 0

    def append(self, line: dict[str, Any]) -> None:
        """Return once the line is on disk."""
        text = json.dumps(line, separators=(",", ":"), default=str).encode() + b"\n"
        with self.path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            file.write(text if file.read() in (b"", b"\n") else b"\n" + text)
            file.flush()
            os.fsync(file.fileno())
        if not size:
            sync_folder(self.path.parent)

    def news(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the position and content of each line that has not been read yet."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._read)
            for text in file:
                try:
                    line = json.loads(text)
                except ValueError:
                    if not text.endswith(b"\n"):
                        return  # Its writer may still be at work.
                else:
                    yield self._read, line
                self._read += len(text)

    def line_at(self, position: int) -> dict[str, Any]:
        with self.path.open("rb") as file:
            file.seek(position)
            return json.loads(file.readline())


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` survive a power cut. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(path: Path, seconds: float, busy: str) -> Iterator[None]:
    """Hold `path` against other processes and threads, or raise `busy` after `seconds`.

    SQLite's is the one lock in the standard library that works on every system and that is
    released when its process is killed.
    """
    with closing(_connect(path, seconds, busy)):
        yield


def _connect(path: Path, seconds: float, busy: str) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(path, timeout=seconds)
    except sqlite3.Error as error:
        raise EVQKANError(f"Cannot open {path} ({error}). Make its folder writable.") from error
    try:
        connection.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        connection.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise BusyError(busy) from error
        raise EVQKANError(
            f"Cannot lock {path} ({error}). Set EVQKAN_HOME to a writable folder on a local disk."
        ) from error
    return connection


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


BUDGET_VERSION = 1
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


def new_run_id() -> str:
    """The time in UTC, from which the run's tasks are searched for on AWS, and a random part."""
    return f"{datetime.now(UTC):{ID_TIME}}-{secrets.token_hex(4)}"


class Ledger:
    def __init__(self, home: PathLike | None = None) -> None:
        self.home = Path(home or os.environ.get("EVQKAN_HOME") or "~/.evqkan").expanduser()
        self._runs: dict[str, RunLog] = {}

    def runs(self, identity: str | None = None) -> list[RunLog]:
        """Every run, or every run of the work `identity`, oldest first and up to date."""
        logs = (self._log(path.parent) for path in sorted(self.home.glob("runs/*/run.json")))
        return [log.refresh() for log in logs if identity in (None, log.header.get("identity"))]

    def has(self, run_id: str) -> bool:
        return (self._folder(run_id) / "run.json").exists()

    def run(self, run_id: str) -> RunLog:
        if not self.has(run_id):
            raise InputError(f"There is no run {run_id} in {self.home}. `evqkan runs` lists them.")
        return self._log(self._folder(run_id)).refresh()

    def create(
        self, run_id: str, header: dict[str, Any], capabilities: dict[str, Any] | None = None
    ) -> RunLog:
        """Start a run's folder. `header` names at least its "device"."""
        folder = self._folder(run_id)
        folder.mkdir(parents=True, exist_ok=True)
        if capabilities:
            body = {"capabilities": capabilities}
            write_document(folder / "device.json", "ledger device", RUN_VERSION, body)
        # Written last: a folder without it is no run.
        write_document(folder / "run.json", "ledger run", RUN_VERSION, header)
        for made in (folder, folder.parent, self.home):
            sync_folder(made)
        return self.run(run_id)

    def lock(self) -> AbstractContextManager[None]:
        """Keep other processes from starting a run or drawing on the budget."""
        self.home.mkdir(parents=True, exist_ok=True)
        busy = f"Another process has held the ledger {self.home} for a minute. Stop that one."
        return locked(self.home / "lock", 60, busy)

    @property
    def spent(self) -> Decimal:
        return sum((run.spent for run in self.runs()), ZERO)

    @property
    def budget(self) -> Decimal | None:
        """The stored limit on `spent`, which holds for every run until it is changed."""
        path = self.home / "budget.json"
        if not path.exists():
            return None
        amount = read_document(path, "budget", BUDGET_VERSION, max_bytes=10_000).get("usd")
        return None if amount is None else parse_amount(f"The budget in {path}", amount)

    @budget.setter
    def budget(self, amount: object) -> None:
        usd = None if amount is None else str(parse_amount("The budget", amount))
        with self.lock():
            write_document(self.home / "budget.json", "budget", BUDGET_VERSION, {"usd": usd})

    def _folder(self, run_id: str) -> Path:
        if not _RUN_ID.fullmatch(run_id):
            raise InputError(
                f"{run_id!r} is not a run's id, which looks like 20260504-093000-1f2e3d4c. "
                "`evqkan runs` lists them."
            )
        return self.home / "runs" / run_id

    def _log(self, folder: Path) -> RunLog:
        if folder.name not in self._runs:
            self._runs[folder.name] = RunLog(folder)
        return self._runs[folder.name]
