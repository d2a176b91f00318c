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
class Round:
    """Circuits that are sent together, `repeats` times one after another."""

    demands: tuple[Demand, ...]
    repeats: int = 1


@dataclass(frozen=True)
class Workload:
    """The circuits and shots of a plan. With `upper_bound`, results may shrink a later round."""

    profile: Profile
    rounds: tuple[Round, ...]
    upper_bound: bool = False
    notes: tuple[str, ...] = ()

    @property
    def circuits(self) -> int:
        return sum(
            round_.repeats * demand.circuits for round_ in self.rounds for demand in round_.demands
        )

    @property
    def shots(self) -> int:
        return sum(
            round_.repeats * demand.circuits * demand.shots
            for round_ in self.rounds
            for demand in round_.demands
        )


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
        bundles: list[TaskGroup] = []
        for shots, (count, gates, qubits) in sorted(levels.items(), reverse=True):
            level = TaskGroup(1, count, shots, gates, qubits)
            if bundles and (joined := self._joined(bundles[-1], level)):
                bundles[-1] = joined
            else:
                bundles.append(level)
        return [group for bundle in bundles for group in self.fit(bundle)]

    def fit(self, bundle: TaskGroup) -> list[TaskGroup]:
        """Spread the circuits of one task, however many, over tasks that the device accepts."""
        capacity = self._capacity(bundle)
        full, rest = divmod(bundle.circuits, capacity)
        groups = []
        for tasks, circuits in ((full, capacity), (1, rest)):
            if tasks and circuits:
                too_small_a_set = circuits * bundle.shots < self.min_set_shots
                shape = (tasks * circuits, 1) if too_small_a_set else (tasks, circuits)
                groups.append(TaskGroup(*shape, bundle.shots, bundle.gates, bundle.qubits))
        return groups

    def _capacity(self, bundle: TaskGroup) -> int:
        size = (
            _BYTES_PER_CIRCUIT + bundle.gates * _BYTES_PER_GATE + bundle.qubits * _BYTES_PER_QUBIT
        )
        by_payload = (MAX_PAYLOAD_BYTES - _BYTES_PER_REQUEST) // size
        if not by_payload:
            raise InputError(
                f"A circuit of {bundle.gates:,} gates may not fit the 5 MB that a task can carry. "
                "Use fewer qubits or layers, or the synthesis 'compact'."
            )
        return max(1, min(self.max_circuits, self.max_set_shots // bundle.shots, by_payload))

    def _joined(self, bundle: TaskGroup, level: TaskGroup) -> TaskGroup | None:
        """Return both as one bundle, if that is cheaper."""
        if self.max_circuits == 1:
            return None
        joined = replace(
            bundle,
            circuits=bundle.circuits + level.circuits,
            gates=max(bundle.gates, level.gates),
            qubits=max(bundle.qubits, level.qubits),
        )
        saved = self._count(bundle) + self._count(level) - self._count(joined)
        extra_shots = level.circuits * (bundle.shots - level.shots)
        return joined if extra_shots < saved * self.fee_in_shots else None

    def _count(self, bundle: TaskGroup) -> int:
        return sum(group.tasks for group in self.fit(bundle))
