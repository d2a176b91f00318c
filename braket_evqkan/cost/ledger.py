"""The ledger: a folder with every paid run, and the budget that holds across them.

A run's state is whatever its journal says, so that memory never runs ahead of the disk.
docs/cost.md describes the files.
"""

import logging
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AliasPath,
    AwareDatetime,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from braket_evqkan.cost.prices import Price
from braket_evqkan.devices.catalog import ARNS
from braket_evqkan.devices.manifest import Manifest
from braket_evqkan.devices.tasks import EndState, Histogram
from braket_evqkan.documents import Document, Stored
from braket_evqkan.errors import InputError, option
from braket_evqkan.files import PathLike
from braket_evqkan.journal import REPAIR, Journal, JournalLine, is_locked, locked, sync_folder
from braket_evqkan.money import ZERO, parse_amount

OPEN_STATES = ("SENDING", "SENT")
HEADER, DEVICE, JOURNAL, COUNTS = "run.json", "device.json", "tasks.jsonl", "counts.jsonl"
RECORD = "record.json"

_ID_TIME = "%Y%m%d-%H%M%S"
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
_PLACE = re.compile(r"[0-9]+-[0-9]+")
_COUNTS_LINE = re.compile(rb'\{"task":"([^"]+)"')
_NAMES = {arn: name for name, arn in ARNS.items()}

Dollars = Annotated[Decimal, Field(ge=0)]
# A batch's number in its round, and a segment's in that batch.
Segment = tuple[NonNegativeInt, NonNegativeInt]
Phase = Literal["running", "delivering", "finished", "abandoned"]
Status = Literal["running", "unfinished", "finished", "abandoned"]

log = logging.getLogger(__name__)


def new_run_id() -> str:
    """The time in UTC, from which the run's tasks are searched for on AWS, and a random part."""
    return f"{datetime.now(UTC):{_ID_TIME}}-{secrets.token_hex(4)}"


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def start_of(run_id: str) -> datetime:
    return datetime.strptime(run_id.rpartition("-")[0], _ID_TIME).replace(tzinfo=UTC)


def round_of(place: str) -> int:
    """A task's place is its round, its number and, for a retry, the attempt and first circuit."""
    return int(place.partition("-")[0])


class RunHeader(Document):
    """What a run is a run of, and where. `identity` is the hash of the work `description`.

    `job`, `kind` and `s3_folder` are set for a Hybrid Job, which may need no `device_arn`.
    """

    KIND = "ledger run"
    VERSION = 3
    FIX = REPAIR

    device: str
    identity: str = ""
    description: dict[str, JsonValue] = Field(default_factory=dict)
    device_arn: str | None = None
    account: str = ""
    region: str = ""
    debias: bool = False
    release: str = ""
    job: str | None = None
    kind: str = ""
    s3_folder: str = ""
    version: int = VERSION


class _Device(Document):
    """The device's capability document when a run began, or when it was recalibrated."""

    KIND = "ledger device"
    MAX_BYTES = 50_000_000

    capabilities: dict[str, Any]


class Task(Stored):
    """Some `circuits` of a batch, counted through its kinds, that are sent as one quantum task."""

    # Version 1 has other names for these two.
    segment: Segment = Field(validation_alias="leg")
    circuit_shots: PositiveInt = Field(validation_alias=AliasPath("group", "shots"))
    circuits: tuple[NonNegativeInt, ...]

    @property
    def shots(self) -> int:
        return len(self.circuits) * self.circuit_shots


class StoredRound(Document):
    """What the tasks of a round carry. It is on disk before the first of them is sent.

    `batches` has, for each kind of circuits in each batch, their number and each site's qubits.
    """

    KIND, VERSION, MAX_BYTES = "ledger round", 2, 2**30

    batches: list[list[tuple[PositiveInt, tuple[tuple[int, ...], ...]]]]
    tasks: list[Task]
    contents: Manifest

    @model_validator(mode="after")
    def _tasks_fit(self) -> "StoredRound":
        sizes = [sum(size for size, _ in batch) for batch in self.batches]
        for task in self.tasks:
            if task.segment[0] >= len(sizes) or max(task.circuits) >= sizes[task.segment[0]]:
                raise ValueError("a task has circuits that the round has not")
        return self


class RunState(Stored):
    """What the journal says of a run. A line holds the fields that changed.

    Attributes:
        needed: What it expects to cost in all. Others leave that of the budget while it runs.
        quoted: A price above its estimate that the user has been told of.
        overhead: Its cost apart from tasks, such as a job's instance.
        held: The part of `overhead` that a live job may spend, and has not yet.
        chip_failed: The chip failed, so the run is unfinished and its resume surveys again.
        stranded: Its tasks cannot be matched to its rows, as the file that names those is lost.
    """

    phase: Phase = "running"
    max_cost: Dollars | None = None
    needed: Dollars = ZERO
    quoted: Dollars = ZERO
    price: Price = Price()
    overhead: Dollars = ZERO
    held: Dollars = ZERO
    chip_failed: bool = False
    stranded: bool = False


class TaskState(Stored):
    """What the journal says of a task. A line holds the fields that changed.

    Attributes:
        state: SENDING is written before the request leaves, so the task may or may not exist.
            SENT is one that does and has not ended, and REFUSED one that does not.
        cost: What counts against the cap.
        planned, retry: Its price in the estimate, and that of the circuits that it left undone.
        parts: For each stretch of wide circuits, their number and the qubits of each part.
        cancelling: AWS has agreed to cancel it.
        first_missed: When a search first failed to find it while SENDING, by AWS's clock.
    """

    token: str = ""
    state: Literal["SENDING", "SENT", "REFUSED"] | EndState = "REFUSED"
    arn: str = ""
    shots: int = Field(default=0, ge=0)
    cost: Dollars = ZERO
    planned: Dollars = ZERO
    retry: Dollars = ZERO
    reason: str = ""
    retryable: bool = True
    parts: tuple[tuple[int, tuple[tuple[int, ...], ...]], ...] = ()
    cancelling: bool = False
    first_missed: AwareDatetime | None = None


class _StoredCounts(Stored):
    """A line of the counts file: the histograms of each of a task's circuits."""

    results: list[list[Histogram] | None]

    @model_validator(mode="before")
    @classmethod
    def _whole_circuits_as_one_part(cls, line: Any) -> Any:
        if not isinstance(line, dict) or not isinstance(line.get("results"), list):
            return line
        return {"results": [[each] if isinstance(each, dict) else each for each in line["results"]]}

    @model_validator(mode="after")
    def _fit_their_qubits(self) -> "_StoredCounts":
        for qubits, counts in (part for circuit in self.results for part in circuit or ()):
            if isinstance(counts, list):
                fits = len(counts) == 2 ** len(qubits)
            else:
                fits = all(len(bits) == len(qubits) and not bits.strip("01") for bits in counts)
            if not (counts and fits):
                raise ValueError(f"the counts do not fit the qubits {list(qubits)}")
        return self


class RunSummary(Stored):
    """A run's totals, and all that other runs need to know of it. `damage` names a bad line."""

    run: str
    device: str = "unknown"
    status: Status = "unfinished"
    tasks: int = 0
    queued: int = 0
    shots: int = 0
    cost: Dollars = ZERO
    unconfirmed: Dollars = ZERO
    identity: str = ""
    device_arn: str | None = None
    debias: bool = False
    is_job: bool = False
    phase: Phase = "running"
    needed: Dollars = ZERO
    held: Dollars = ZERO
    damage: str = ""

    def to_json(self) -> dict[str, Any]:
        """The figures that commands print."""
        shown = {"run", "device", "status", "tasks", "queued", "shots", "cost", "unconfirmed"}
        return self.model_dump(mode="json", include=shown | ({"damage"} if self.damage else set()))


class _Totals(Document):
    """Each run's summary, with the sizes and times of the files that it was made from."""

    KIND = "ledger totals"
    MAX_BYTES = 2**30

    runs: dict[str, tuple[tuple[int, ...], RunSummary]]


class _Budget(Document):
    KIND = "budget"
    FIX = "Set the budget again with `evqkan spend`."

    usd: Dollars | None


class RunLog:
    """One run's folder. A task is known by its `place` in the run, such as "0-12"."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.id = folder, folder.name
        self.header = RunHeader.read(folder / HEADER)
        self.record_path = folder / RECORD
        self.state = RunState()
        self.tasks: dict[str, TaskState] = {}
        self.task_cost = ZERO
        self.damage = ""
        self._journal, self._counts = Journal(folder / JOURNAL), Journal(folder / COUNTS)
        self._counts_lines: dict[str, JournalLine] = {}

    def refresh(self) -> "RunLog":
        """Read what has been written since the last call, by this process or another."""
        for line in self._journal.news():
            try:
                self._take(line)
            except InputError as error:
                self.damage = self.damage or str(error)
        return self

    def _take(self, line: JournalLine) -> None:
        content = line.decode()
        if not (isinstance(content, dict) and "task" in content):
            self.state = line.apply(self.state, content)
            return
        place = str(content["task"])
        if place not in self.tasks and not ("cost" in content and _PLACE.match(place)):
            raise InputError(f"{line.source} is damaged (task {place} was never entered). {REPAIR}")
        before = self.task(place)
        self.tasks[place] = line.apply(before, content)
        self.task_cost += self.tasks[place].cost - before.cost

    def task(self, place: str) -> TaskState:
        return self.tasks.get(place) or TaskState()

    def update(self, *changes: Stored) -> None:
        """Record what is new of the run. A job adds fields of its own to those of `RunState`."""
        self._journal.record(*changes)
        self.refresh()

    def update_task(self, place: str, change: TaskState) -> None:
        self._journal.record(change, task=place)
        self.refresh()

    def store_results(self, place: str, results: Sequence[list[Histogram] | None]) -> None:
        circuits = [
            {"qubits": parts[0].qubits, "counts": parts[0].by_bits()}
            if parts and len(parts) == 1
            else parts
            for parts in results
        ]
        self._counts.append({"task": place, "results": circuits})

    def results(self, place: str) -> list[list[Histogram] | None] | None:
        """Return what `store_results` was given, if it is whole on disk."""
        for line in self._counts.news():
            if start := _COUNTS_LINE.match(line.text):
                self._counts_lines[start[1].decode(errors="replace")] = line._replace(text=b"")
        if not (found := self._counts_lines.get(place)):
            return None
        try:
            content = found._replace(text=self._counts.text_at(found.position)).decode()
            return _StoredCounts.parse(content, found.source).results
        except InputError:
            log.warning("%s is damaged. Reading that task's result from AWS again.", found.source)
            del self._counts_lines[place]
            return None

    def device(self) -> dict[str, Any]:
        """The device when the run began. A resume keeps its qubits and limits."""
        return _Device.read(self.folder / DEVICE).capabilities

    def round(self, number: int) -> StoredRound | None:
        return StoredRound.read(self._round_path(number)) if self.has_round(number) else None

    def has_round(self, number: int) -> bool:
        return self._round_path(number).exists()

    def store_round(self, number: int, stored: StoredRound) -> None:
        stored.write(self._round_path(number))
        sync_folder(self.folder)

    def _round_path(self, number: int) -> Path:
        return self.folder / f"round-{number}.json"

    def recalibrations(self) -> dict[int, dict[str, Any]]:
        """The device from each round on that a recalibration or a failure cut short."""
        paths = {path.stem.partition("-")[2]: path for path in self.folder.glob("device-*.json")}
        return {
            int(n): _Device.read(path).capabilities for n, path in paths.items() if n.isdecimal()
        }

    def store_recalibration(self, round_number: int, device: dict[str, Any]) -> None:
        _Device(capabilities=device).write(self.folder / f"device-{round_number}.json")
        sync_folder(self.folder)

    @property
    def spent(self) -> Decimal:
        """What counts against the cap: finished, queued and failed tasks, and any overhead."""
        return self.task_cost + self.state.overhead

    @property
    def unconfirmed(self) -> Decimal:
        """The part of `spent` that AWS may not bill: queued and failed tasks, a job's reserve."""
        unsure = (task for task in self.tasks.values() if task.state != "COMPLETED" or task.retry)
        return sum((task.cost for task in unsure), self.state.held)

    def places(self, *states: str) -> list[str]:
        return [place for place, task in self.tasks.items() if task.state in states]

    @property
    def sent(self) -> list[TaskState]:
        """The tasks that exist on AWS, or may."""
        return [task for task in self.tasks.values() if task.state != "REFUSED"]

    def lock(self, seconds: float = 1) -> AbstractContextManager[None]:
        busy = (
            f"Run {self.id} is in use by another process. Wait for that one or stop it. To pay for "
            f"an independent run of the same work, pass {option('resume', False)}."
        )
        return locked(self.folder / "lock", seconds, busy)

    @property
    def in_use(self) -> bool:
        return is_locked(self.folder / "lock")

    @property
    def has_all_its_shots(self) -> bool:
        return self.state.phase in ("delivering", "finished")

    @property
    def status(self) -> Status:
        return self.summary().status

    def summary(self) -> RunSummary:
        header, state, sent = self.header, self.state, self.sent
        summary = RunSummary(
            run=self.id,
            device=_NAMES.get(header.device, header.device),
            tasks=len(sent),
            queued=len(self.places(*OPEN_STATES)),
            shots=sum(task.shots for task in sent),
            cost=self.spent,
            unconfirmed=self.unconfirmed,
            identity=header.identity,
            device_arn=header.device_arn,
            debias=header.debias,
            is_job=header.job is not None,
            phase=state.phase,
            needed=state.needed,
            held=state.held,
            damage=self.damage,
        )
        return _with_status(summary, self.folder.parent)


def require_whole(runs: Sequence[RunSummary]) -> None:
    """Name every damaged run, after totals that may therefore be too low have been shown."""
    if damage := [run.damage for run in runs if run.damage]:
        raise InputError("\n".join([*damage, "Until then, these figures may be too low."]))


def _with_status(summary: RunSummary, runs: Path) -> RunSummary:
    """A run is alive while its lock is held, and a job while it holds money."""
    status: str = summary.phase
    if status in ("running", "delivering"):
        if summary.held or is_locked(runs / summary.run / "lock"):
            status = "finished" if status == "delivering" else "running"
        else:
            status = "unfinished"
    return summary if status == summary.status else summary.model_copy(update={"status": status})


class Ledger:
    """The folder `home`, by default `$EVQKAN_HOME` or `~/.evqkan`."""

    def __init__(self, home: PathLike | None = None) -> None:
        self.home = Path(home or os.environ.get("EVQKAN_HOME") or "~/.evqkan").expanduser()
        self._logs: dict[str, RunLog] = {}
        self._totals: _Totals | None = None
        self._totals_are_new = False

    def has(self, run_id: str) -> bool:
        return (self._folder(run_id) / HEADER).exists()

    def run(self, run_id: str) -> RunLog:
        if not self.has(run_id):
            raise InputError(f"There is no run {run_id} in {self.home}. `evqkan runs` lists them.")
        if run_id not in self._logs:
            self._logs[run_id] = RunLog(self._folder(run_id))
        return self._logs[run_id].refresh()

    def runs(self) -> list[RunLog]:
        """Every run in full, oldest first."""
        return [self.run(summary.run) for summary in self.summaries()]

    def summaries(self) -> list[RunSummary]:
        """Every run, oldest first. Only the journals that have changed are read."""
        folder = self.home / "runs"
        if self._totals is None:
            self._totals = _Totals(runs={})
            with suppress(OSError, InputError):  # They can be worked out again.
                self._totals = _Totals.read(self.home / "totals.json")
        known, found = self._totals.runs, {}
        for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
            if is_run_id(name) and (stamp := _stamp(f"{folder}{os.sep}{name}")):
                if name in known and known[name][0] == stamp and not known[name][1].damage:
                    found[name] = known[name]
                else:
                    found[name], self._totals_are_new = (stamp, _summarize(folder / name)), True
        self._totals = _Totals.model_construct(runs=found)
        return [_with_status(summary, folder) for _, summary in found.values()]

    def create(
        self, run_id: str, header: RunHeader, device: dict[str, Any] | None = None
    ) -> RunLog:
        folder = self._folder(run_id)
        folder.mkdir(parents=True, exist_ok=True)
        if device:
            _Device(capabilities=device).write(folder / DEVICE)
        header.write(folder / HEADER)  # Written last: a folder without it is no run.
        for made in (folder, folder.parent, self.home):
            sync_folder(made)
        return self.run(run_id)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes from starting a run or drawing on the budget."""
        self.home.mkdir(parents=True, exist_ok=True)
        busy = f"Another process has held the ledger {self.home} for a minute. Stop that one."
        with locked(self.home / "lock", 60, busy):
            yield
            if self._totals and self._totals_are_new:
                self._totals.write(self.home / "totals.json")
                self._totals_are_new = False

    def announce_claim(self) -> None:
        """Tell running runs that less of the budget is free. Call it under the lock."""
        with (self.home / "claims").open("ab") as file:
            file.write(b".")

    @property
    def claims(self) -> int:
        """A number that grows with every `announce_claim`, by any process."""
        with suppress(FileNotFoundError):
            return (self.home / "claims").stat().st_size
        return 0

    @property
    def spent(self) -> Decimal:
        return sum((summary.cost for summary in self.summaries()), ZERO)

    @property
    def budget(self) -> Decimal | None:
        """The stored limit on `spent`, which holds for every run until it is changed."""
        path = self.home / "budget.json"
        return _Budget.read(path).usd if path.exists() else None

    @budget.setter
    def budget(self, amount: object) -> None:
        usd = None if amount is None else parse_amount("The budget", amount)
        with self.lock():
            _Budget(usd=usd).write(self.home / "budget.json")

    def _folder(self, run_id: str) -> Path:
        if not is_run_id(run_id):
            raise InputError(
                f"{run_id!r} is not a run's id, which looks like 20260504-093000-1f2e3d4c. "
                "`evqkan runs` lists them."
            )
        return self.home / "runs" / run_id


def _stamp(folder: str) -> tuple[int, ...]:
    """The sizes and times of a run's header and journal. It is empty where there is no run."""
    stamp: tuple[int, ...] = ()
    with suppress(FileNotFoundError, NotADirectoryError):
        for name in (HEADER, JOURNAL):
            facts = os.stat(f"{folder}{os.sep}{name}")
            stamp += (facts.st_size, facts.st_mtime_ns)
    return stamp


def _summarize(folder: Path) -> RunSummary:
    try:
        return RunLog(folder).refresh().summary()
    except (InputError, OSError) as error:
        return RunSummary(run=folder.name, damage=str(error))
