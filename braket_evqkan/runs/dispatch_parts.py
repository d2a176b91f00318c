"""A round's requests cut into tasks, and the tasks' counts put together again."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from operator import itemgetter

import numpy as np

from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.executor import DeviceError, Measured, Task
from braket_evqkan.devices.packing import Packing, TaskGroup
from braket_evqkan.devices.plan import Demand
from braket_evqkan.devices.profile import Profile
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.runs.sampler import Request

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
