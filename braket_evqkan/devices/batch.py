"""A batch: circuits that get the same shots and share their tasks with no others.

A price is the sum over the batches that a run would send. A batch is given its circuits only when
it is sent, so that a large estimate stays quick.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.devices.manifest import BatchContents
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts

READOUT_CIRCUITS = 2
MAX_PAYLOAD_BYTES = 5_000_000
# Upper bounds on a request's text. They are known before any angle is, so the estimate can use
# them too.
_BYTES_PER_GATE = 50
_BYTES_PER_QUBIT = 32
_BYTES_PER_CIRCUIT = 300
_BYTES_PER_REQUEST = 30_000

# For each of a batch's kinds of circuits, the counts of each site.
Reply = list[list[Counts]]

_EMPTY = BatchContents.model_construct(circuit_shots=1)


@dataclass(frozen=True)
class Batch:
    """`size` circuits of `circuit_shots` each for one `purpose`, which are sent `repeats` times.

    Attributes:
        controls: The circuits of known outcome that lie among them. If there are any, the
            readout circuits come too.
        gates, qubits: The size of the largest circuit, as it is sent.
        two_qubit_gates: How many of those gates act on two qubits.
        segments: The stretches into which it is cut. Each ends with a control, and is one program
            set, or a task for each circuit on a device that has none.
        circuits: Each kind of its circuits, in the order that `contents` describes.
        watch: From the counts so far, it marks the circuits that show the chip to have failed.
            A paid device is then sent no more segments.
    """

    circuit_shots: int
    size: int
    purpose: str = "prediction"
    controls: int = 0
    gates: int = 0
    qubits: int = 0
    two_qubit_gates: int = 0
    segments: int = 1
    repeats: int = 1
    circuits: Sequence[CircuitBatch] = ()
    contents: BatchContents = _EMPTY
    watch: Callable[[Reply], Array] | None = None

    @property
    def calibration(self) -> int:
        """The number of its readout circuits and controls."""
        return self.controls and READOUT_CIRCUITS + self.controls

    @property
    def n_circuits(self) -> int:
        return self.calibration + self.size

    def filled(self, circuits: Sequence[CircuitBatch], **contents: Any) -> Self:
        """This batch once, with its `circuits` and the fields of its `contents`."""
        return replace(
            self,
            repeats=1,
            gates=max(kind.n_gates for kind in circuits),
            qubits=max(len(kind.measured_qubits) for kind in circuits),
            circuits=circuits,
            contents=BatchContents.model_construct(circuit_shots=self.circuit_shots, **contents),
        )

    def repeated(self, times: int) -> Self:
        return replace(self, repeats=self.repeats * times)

    def enlarged(self, factor: float) -> Self:
        """All its circuits, `factor` times over, in more segments if it had to be cut into any."""
        size, known = (ceil(factor * self.repeats * n) for n in (self.size, self.calibration))
        segments = self.repeats * (ceil(factor * self.segments) if self.segments > 1 else 1)
        controls = known and known - READOUT_CIRCUITS
        return replace(self, size=size, controls=controls, segments=segments, repeats=1)

    def order(self) -> list[Array]:
        """The numbers of each segment's circuits, counted through readout, controls and rows.

        The controls lie evenly among the rows, and every row lies between two.

        >>> [segment.tolist() for segment in Batch(100, 6, controls=4, segments=2).order()]
        [[0, 1, 2, 6, 7, 3], [8, 9, 4, 10, 11, 5]]
        """
        numbers, opening = np.arange(self.n_circuits), READOUT_CIRCUITS + 1
        if not self.controls:
            return [numbers]
        controls, rows = np.split(numbers[opening:], [self.controls - 1])
        segments: list[Array] = []
        # The first segment has the opening circuits, so the last ones take any controls left over.
        shares = [len(each) for each in np.array_split(controls, self.segments)][::-1]
        for whole, own in zip(np.array_split(numbers, self.segments), shares, strict=True):
            segment = [*numbers[: 0 if segments else opening]]
            mine, rows = np.split(rows, [max(len(whole) - len(segment) - own, 0)])
            for stretch in np.array_split(mine, own):
                segment += [*stretch, controls[0]]
                controls = controls[1:]
            segments.append(np.array(segment))
        return segments

    def tasks(self, profile: Profile) -> list[tuple[int, int]]:
        """How many of its tasks on that device have how many circuits."""
        return [
            (self.repeats * segments * tasks, circuits)
            for segments, length in even_shares(self.n_circuits, self.segments)
            for tasks, circuits in self.tasks_for(length, profile)
        ]

    def tasks_for(self, length: int, profile: Profile) -> list[tuple[int, int]]:
        """The same for one stretch of `length` circuits."""
        capacity, sets = self.capacity(profile), profile.program_sets
        full, rest = divmod(length, capacity)
        least = sets.min_total_shots if sets else 0
        return [
            (tasks * circuits, 1) if circuits * self.circuit_shots < least else (tasks, circuits)
            for tasks, circuits in ((full, capacity), (1, rest))
            if tasks and circuits
        ]

    def capacity(self, profile: Profile) -> int:
        """How many such circuits one task holds."""
        size = _BYTES_PER_CIRCUIT + self.gates * _BYTES_PER_GATE + self.qubits * _BYTES_PER_QUBIT
        if not (by_payload := (MAX_PAYLOAD_BYTES - _BYTES_PER_REQUEST) // size):
            raise InputError(
                f"A circuit of {self.gates:,} gates may not fit the 5 MB that a task can carry. "
                "Use fewer qubits or layers, or the synthesis 'compact'."
            )
        if not (sets := profile.program_sets):
            return 1
        by_shots = sets.max_total_shots // self.circuit_shots
        return max(1, min(sets.max_executables, by_shots, by_payload))


def even_shares(total: int, parts: int) -> list[tuple[int, int]]:
    """How many of the parts get how much, the larger ones first.

    >>> even_shares(11, 3)
    [(2, 4), (1, 3)]
    """
    size, larger = divmod(total, parts)
    return [pair for pair in ((larger, size + 1), (parts - larger, size)) if pair[0]]
