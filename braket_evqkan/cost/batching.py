"""What a run will ask of a device: how many circuits, with how many shots, in which rounds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from braket_evqkan.errors import InputError

if TYPE_CHECKING:
    from braket_evqkan.devices.profile import Profile


@dataclass(frozen=True)
class Demand:
    """`circuits` circuits of `shots` shots each, for "prediction", "calibration" or "mitigation".

    The shots already meet the device's minimum, and may exceed its maximum for one task.
    `gates` and `qubits` are the size of one circuit as it is sent.
    """

    purpose: str
    circuits: int
    shots: int
    gates: int = 0
    qubits: int = 0


@dataclass(frozen=True)
class Bundle:
    """Circuits with equal shots that share a task with no others, `count` times over."""

    demands: tuple[Demand, ...]
    count: int = 1

    @property
    def group(self) -> TaskGroup:
        circuits = sum(demand.circuits for demand in self.demands)
        widest = max(self.demands, key=lambda demand: demand.gates)
        return TaskGroup(1, circuits, widest.shots, widest.gates, widest.qubits)


@dataclass(frozen=True)
class Round:
    """Circuits that are sent together, `repeats` times one after another."""

    demands: tuple[Demand, ...]
    repeats: int = 1
    bundles: tuple[Bundle, ...] = ()

    @property
    def every_demand(self) -> list[tuple[int, Demand]]:
        """Each demand, bundled or not, with the number of times that it is made."""
        bundled = [(one.count, demand) for one in self.bundles for demand in one.demands]
        once = [*((1, demand) for demand in self.demands), *bundled]
        return [(self.repeats * times, demand) for times, demand in once]

    def tasks(self, packing: Packing) -> list[TaskGroup]:
        """The tasks of one of its repeats."""
        return packing.pack(self.demands) + [
            replace(group, tasks=group.tasks * bundle.count)
            for bundle in self.bundles
            for group in packing.fit(bundle.group)
        ]


@dataclass(frozen=True)
class Workload:
    """The most circuits and shots that a plan takes. With `upper_bound`, it may take fewer.

    `expected_rounds`, if there are any, are those of a chip that keeps to its calibration.
    `bias` is the error that no number of shots removes, in the units of a precision that was asked.
    """

    profile: Profile
    rounds: tuple[Round, ...]
    upper_bound: bool = False
    notes: tuple[str, ...] = ()
    expected_rounds: tuple[Round, ...] = ()
    bias: float | None = None

    @property
    def circuits(self) -> int:
        return sum(n * demand.circuits for one in self.rounds for n, demand in one.every_demand)

    @property
    def shots(self) -> int:
        return sum(n * d.circuits * d.shots for one in self.rounds for n, d in one.every_demand)


MAX_PAYLOAD_BYTES = 5_000_000
# Upper bounds on a request's text. They are known before any angle is, so the estimate can use
# them too.
_BYTES_PER_GATE = 50
_BYTES_PER_QUBIT = 32
_BYTES_PER_CIRCUIT = 300
_BYTES_PER_REQUEST = 30_000


@dataclass(frozen=True)
class TaskGroup:
    """`tasks` tasks that each hold `circuits` circuits of `shots` shots, none above this size."""

    tasks: int
    circuits: int
    shots: int
    gates: int
    qubits: int


@dataclass(frozen=True)
class Packing:
    """A device's limits on one task. `max_circuits` is 1 where there are no program sets.

    `fee_in_shots` is the number of shots that cost as much as one task.
    """

    min_shots: int
    max_shots: int
    max_circuits: int = 1
    min_set_shots: int = 0
    max_set_shots: int = 0
    fee_in_shots: int = 0

    def pieces(self, shots: int) -> list[tuple[int, int]]:
        """Cut one circuit's shots into near-equal pieces that fit a task, as (number, shots).

        >>> Packing(min_shots=100, max_shots=5000).pieces(10_001)
        [(2, 3334), (1, 3333)]
        """
        count = max(1, -(-shots // self.max_shots))
        size, larger = divmod(shots, count)
        sizes = ((larger, size + 1), (count - larger, size))
        return [(number, max(size, self.min_shots)) for number, size in sizes if number]

    def pack(self, demands: Iterable[Demand]) -> list[TaskGroup]:
        """Return a round's tasks. They take its pieces in order of falling shots.

        All circuits of a set get the same shots. Circuits that need fewer join a set all the same
        when their extra shots cost less than the task fee that this saves.
        """
        levels: dict[int, tuple[int, int, int]] = {}
        for demand in demands:
            for number, shots in self.pieces(demand.shots) if demand.circuits else ():
                count, gates, qubits = levels.get(shots, (0, 0, 0))
                levels[shots] = (
                    count + number * demand.circuits,
                    max(gates, demand.gates),
                    max(qubits, demand.qubits),
                )
        batches: list[TaskGroup] = []
        for shots, (count, gates, qubits) in sorted(levels.items(), reverse=True):
            level = TaskGroup(1, count, shots, gates, qubits)
            if batches and (joined := self._joined(batches[-1], level)):
                batches[-1] = joined
            else:
                batches.append(level)
        return [group for batch in batches for group in self.fit(batch)]

    def fit(self, batch: TaskGroup) -> list[TaskGroup]:
        """Spread the circuits of one task, however many, over tasks that the device accepts."""
        capacity = self.capacity(batch)
        full, rest = divmod(batch.circuits, capacity)
        groups = []
        for tasks, circuits in ((full, capacity), (1, rest)):
            if tasks and circuits:
                too_small_a_set = circuits * batch.shots < self.min_set_shots
                shape = (tasks * circuits, 1) if too_small_a_set else (tasks, circuits)
                groups.append(TaskGroup(*shape, batch.shots, batch.gates, batch.qubits))
        return groups

    def weigh(self, rounds: Iterable[Round]) -> int:
        """The price of `rounds`, in shots."""
        return sum(
            round_.repeats * group.tasks * (self.fee_in_shots + group.circuits * group.shots)
            for round_ in rounds
            for group in round_.tasks(self)
        )

    def capacity(self, batch: TaskGroup) -> int:
        """How many such circuits one task holds."""
        size = _BYTES_PER_CIRCUIT + batch.gates * _BYTES_PER_GATE + batch.qubits * _BYTES_PER_QUBIT
        by_payload = (MAX_PAYLOAD_BYTES - _BYTES_PER_REQUEST) // size
        if not by_payload:
            raise InputError(
                f"A circuit of {batch.gates:,} gates may not fit the 5 MB that a task can carry. "
                "Use fewer qubits or layers, or the synthesis 'compact'."
            )
        return max(1, min(self.max_circuits, self.max_set_shots // batch.shots, by_payload))

    def _joined(self, batch: TaskGroup, level: TaskGroup) -> TaskGroup | None:
        """Return both as one batch, if that is cheaper."""
        if self.max_circuits == 1:
            return None
        joined = replace(
            batch,
            circuits=batch.circuits + level.circuits,
            gates=max(batch.gates, level.gates),
            qubits=max(batch.qubits, level.qubits),
        )
        saved = self._count(batch) + self._count(level) - self._count(joined)
        extra_shots = level.circuits * (batch.shots - level.shots)
        return joined if extra_shots < saved * self.fee_in_shots else None

    def _count(self, batch: TaskGroup) -> int:
        return sum(group.tasks for group in self.fit(batch))
