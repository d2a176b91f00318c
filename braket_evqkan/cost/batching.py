"""What a run will ask of a device: how many circuits, with how many shots, in which tasks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil
from typing import TYPE_CHECKING

from braket_evqkan.errors import InputError

if TYPE_CHECKING:
    from braket_evqkan.devices.profile import Profile
    from braket_evqkan.devices.sampler import Request


@dataclass(frozen=True)
class Bundle:
    """Circuits of `shots` each that share a task with no others, `count` times over.

    `purposes` says how many serve what, such as "prediction" or "calibration". `gates` and
    `qubits` are the size of one circuit as it is sent. They are shared evenly among `legs`.
    """

    purposes: tuple[tuple[str, int], ...]
    shots: int
    gates: int = 0
    qubits: int = 0
    count: int = 1
    legs: int = 1

    @classmethod
    def of(cls, request: Request) -> Bundle:
        rows, circuits = request.batches[-1], sum(map(len, request.batches))
        sizes = request.shots, rows.n_gates, len(rows.measured_qubits)
        return cls((("prediction", circuits),), *sizes, legs=len(request.legs) or 1)

    @property
    def circuits(self) -> int:
        return sum(number for _, number in self.purposes)

    def repeated(self, times: int) -> Bundle:
        return replace(self, count=self.count * times)

    def enlarged(self, factor: float) -> Bundle:
        """All its circuits, `factor` times over, in more legs if it had to be cut into any."""
        purposes = tuple((purpose, ceil(factor * self.count * n)) for purpose, n in self.purposes)
        legs = ceil(factor * self.legs) if self.legs > 1 else 1
        return replace(self, purposes=purposes, count=1, legs=self.count * legs)


@dataclass(frozen=True)
class Plan:
    """The most circuits and shots that a plan takes. With `upper_bound`, it may take fewer.

    `expected`, if there are any, are the bundles of a chip that keeps to its calibration.
    `bias` is the error that no number of shots removes, in the units of a precision that was asked.
    `leg_shots` are the shots that one leg of a bundle is to stay within.
    """

    profile: Profile
    bundles: tuple[Bundle, ...]
    upper_bound: bool = False
    notes: tuple[str, ...] = ()
    expected: tuple[Bundle, ...] = ()
    bias: float | None = None
    leg_shots: int = 0

    @property
    def circuits(self) -> int:
        return sum(bundle.count * bundle.circuits for bundle in self.bundles)

    @property
    def shots(self) -> int:
        return sum(bundle.count * bundle.circuits * bundle.shots for bundle in self.bundles)


def even_shares(total: int, parts: int) -> list[tuple[int, int]]:
    """How many of the parts get how much, the larger ones first.

    >>> even_shares(11, 3)
    [(2, 4), (1, 3)]
    """
    size, larger = divmod(total, parts)
    return [pair for pair in ((larger, size + 1), (parts - larger, size)) if pair[0]]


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

    def tasks(self, bundles: Iterable[Bundle]) -> list[TaskGroup]:
        return [
            replace(group, tasks=group.tasks * one.count * legs)
            for one in bundles
            for legs, circuits in even_shares(one.circuits, one.legs)
            for group in self.fit(TaskGroup(1, circuits, one.shots, one.gates, one.qubits))
        ]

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

    def weigh(self, bundles: Iterable[Bundle]) -> int:
        """The price of `bundles`, in shots."""
        return sum(
            group.tasks * (self.fee_in_shots + group.circuits * group.shots)
            for group in self.tasks(bundles)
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
