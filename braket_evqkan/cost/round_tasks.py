"""Cutting a round's batches into tasks, and putting the tasks' counts together again.

A task is known by its place: the round and its number there, and for a retry the attempt and its
first circuit among those missed. That follows from the work and the results, never from timing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import groupby, islice
from typing import Self

from braket_evqkan.cost.ledger import Segment, StoredRound, Task
from braket_evqkan.cost.prices import Price
from braket_evqkan.devices.batch import Batch, Reply
from braket_evqkan.devices.check import CircuitError, check_circuits
from braket_evqkan.devices.manifest import Manifest
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.tasks import DeviceError, Histogram, TaskPayload
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.money import ZERO


class RoundTasks:
    """The tasks of round `number` on the device `profile`, and the counts that they have brought.

    What is `stored` is enough to read them. Only to send them takes the `batches`.
    """

    def __init__(
        self, stored: StoredRound, number: int, profile: Profile, batches: Sequence[Batch] = ()
    ) -> None:
        self.stored, self.number, self.profile, self.batches = stored, number, profile, batches
        self.tasks = {f"{number}-{k}": task for k, task in enumerate(stored.tasks)}
        # By batch and circuit: the circuit's kind, and its number there.
        self._kinds = [
            [(kind, k) for kind, (size, _) in enumerate(batch) for k in range(size)]
            for batch in stored.batches
        ]
        self._counts: dict[tuple[int, int, int], list[dict[str, float]]] = {}
        self._segments: dict[Segment, list[Task]] = defaultdict(list)
        for task in stored.tasks:
            self._segments[task.segment].append(task)
        self._awaited = Counter(task.segment for task in stored.tasks)

    @classmethod
    def of(
        cls, batches: Sequence[Batch], manifest: Manifest, number: int, profile: Profile
    ) -> Self:
        tasks = [
            task
            for k, batch in enumerate(batches)
            for segment, circuits in enumerate(batch.order())
            for task in _cut(batch, (k, segment), circuits.tolist(), profile)
        ]
        shapes = [
            [(len(kind), tuple(p.measured_qubits for p in kind.parts)) for kind in batch.circuits]
            for batch in batches
        ]
        stored = StoredRound(batches=shapes, tasks=tasks, contents=manifest)
        return cls(stored, number, profile, batches)

    def batch(self, task: Task) -> Batch:
        return self.batches[task.segment[0]]

    def suits(self, task: Task, profile: Profile) -> bool:
        """Whether the device, as `profile` now describes it, would take the task."""
        circuits, sets = len(task.circuits), profile.program_sets
        if circuits > 1 and not (
            sets
            and circuits <= sets.max_executables
            and sets.min_total_shots <= task.shots <= sets.max_total_shots
        ):
            return False
        with suppress(CircuitError):
            for kind in {kind for kind, _ in self._located(task)}:
                check_circuits(self.batch(task).circuits[kind][0], task.circuit_shots, profile)
            return True
        return False

    def payload(self, task: Task) -> TaskPayload:
        located, texts = self._located(task), dict[tuple[int, int], str]()
        for kind in sorted({kind for kind, _ in located}):
            circuits = self.batch(task).circuits[kind]
            own = [each for each in located if each[0] == kind]
            texts |= zip(own, circuits[[k for _, k in own]].to_openqasm(), strict=True)
        sources = [texts[each] for each in located]
        return TaskPayload(sources, task.circuit_shots, len(circuits.qubits), circuits.verbatim)

    def parts(self, task: Task) -> tuple[tuple[int, tuple[tuple[int, ...], ...]], ...]:
        """The task's `TaskState.parts`, by which its shots are tallied when they arrive."""
        each = [self.stored.batches[task.segment[0]][kind][1] for kind, _ in self._located(task)]
        if max(map(len, each)) == 1:
            return ()
        return tuple((len(list(same)), parts) for parts, same in groupby(each))

    def is_watched(self, task: Task) -> bool:
        return bool(self.batches and self.batch(task).watch)

    def segment_price(self, task: Task, price: Price) -> Decimal:
        return sum((price.of_task(each.shots) for each in self._segments[task.segment]), ZERO)

    def absorb(self, place: str, results: list[list[Histogram] | None], arn: str) -> list[str]:
        """Add a task's counts. Return the places of tasks that would run what it missed."""
        task, missing = self.tasks[place], []
        batch = task.segment[0]
        if len(results) != len(task.circuits):
            results = [None] * len(task.circuits)
        for circuit, result in zip(task.circuits, results, strict=True):
            kind, k = self._kinds[batch][circuit]
            if result is None:
                missing.append(circuit)
            else:
                parts = self.stored.batches[batch][kind][1]
                self._counts[batch, kind, k] = _counts_of_parts(result, parts, arn)
        _, number, attempt, first, *_ = *map(int, place.split("-")), 0, 0
        retries = {}
        for retry in _cut(
            Batch(task.circuit_shots, len(missing)), task.segment, missing, self.profile
        ):
            retries[f"{self.number}-{number}-{attempt + 1}-{first}"] = retry
            first += len(retry.circuits)
        self.tasks |= retries
        self._awaited[task.segment] += len(retries) - 1
        return [*retries]

    def verdicts(self, task: Task) -> dict[Segment, bool]:
        """Once the task's segment has ended: whether each ended one of its batch has failed."""
        if self._awaited[task.segment] or not (self.batches and (watch := self.batch(task).watch)):
            return {}
        failed = watch(self._reply(batch := task.segment[0]))
        return {
            segment: any(failed[[*each.circuits]].any() for each in tasks)
            for segment, tasks in self._segments.items()
            if segment[0] == batch and not self._awaited[segment]
        }

    def replies(self) -> list[Reply]:
        return [*map(self._reply, range(len(self.stored.batches)))]

    def _reply(self, batch: int) -> Reply:
        reply = []
        for kind, (size, parts) in enumerate(self.stored.batches[batch]):
            circuits = [self._counts.get((batch, kind, k)) for k in range(size)]
            reply.append(
                [
                    Counts.from_dicts(qubits, [each[k] if each else {} for each in circuits])
                    for k, qubits in enumerate(parts)
                ]
            )
        return reply

    def _located(self, task: Task) -> list[tuple[int, int]]:
        return [self._kinds[task.segment[0]][circuit] for circuit in task.circuits]


def _cut(
    batch: Batch, segment: Segment, circuits: Sequence[int], profile: Profile
) -> Iterator[Task]:
    """The tasks that the device takes for these `circuits` of `batch`."""
    left, shots = iter(circuits), batch.circuit_shots
    for count, size in batch.tasks_for(len(circuits), profile):
        for _ in range(count):
            yield Task(segment=segment, circuit_shots=shots, circuits=tuple(islice(left, size)))


def _counts_of_parts(
    result: list[Histogram], parts: Sequence[tuple[int, ...]], arn: str
) -> list[dict[str, float]]:
    """A device may report more qubits than were asked for, and in an order of its own."""
    if len(result) == 1 and (result[0].qubits,) != parts:
        result = result[0].of(parts)
    if tuple(histogram.qubits for histogram in result) != parts:
        raise DeviceError(
            f"The task {arn} reports the qubits {[list(each.qubits) for each in result]}, but its "
            f"circuit measures {list(map(list, parts))}. Its counts are in the ledger; please "
            "report this."
        )
    return [histogram.by_bits() for histogram in result]
