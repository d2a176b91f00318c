"""Rewrite a circuit to the same effect: break up large gates, and merge runs of small ones."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import lru_cache, reduce
from typing import NamedTuple, cast

import numpy as np

from braket_evqkan.circuits.gates import Angle, Gate, gate, gate_matrix, rotation
from braket_evqkan.circuits.ladder import toffoli
from braket_evqkan.errors import InputError


def _between(before: list[Gate], middle: Gate, after: list[Gate] | None = None) -> list[Gate]:
    return [*before, middle, *(after or before)]


# Each takes the gate's qubits, then its angles.
_PARTS: dict[str, Callable[..., list[Gate]]] = {
    "cnot": lambda a, b: _between([gate("h", b)], gate("cz", a, b)),
    "cz": lambda a, b: _between([gate("h", b)], gate("cnot", a, b)),
    "cy": lambda a, b: _between([gate("si", b)], gate("cnot", a, b), [gate("s", b)]),
    "swap": lambda a, b: _between([gate("cnot", a, b)], gate("cnot", b, a)),
    "zz": lambda a, b, t: _between([gate("cnot", a, b)], rotation("z", b, t)),
    "xx": lambda a, b, t: _between([gate("cnot", a, b)], rotation("x", a, t)),
    "yy": lambda a, b, t: _between(
        [gate("si", a), gate("si", b)], Gate("xx", (a, b), (t,)), [gate("s", a), gate("s", b)]
    ),
    "cphaseshift": lambda a, b, t: [
        *(rotation("z", qubit, t / 2) for qubit in (a, b)),
        Gate("zz", (a, b), (-t / 2,)),
    ],
    "ccnot": toffoli,
}
_REFLECTIONS = {"h", "x", "z"}


def expand(gates: Iterable[Gate], keep: Collection[str]) -> Iterator[Gate]:
    """Break every gate on several qubits into those in `keep`, which has `cz` or `cnot`."""
    for step in gates:
        if len(step.qubits) == 1 or step.name in keep:
            yield step
        elif step.name in _PARTS:
            yield from expand(_PARTS[step.name](*step.qubits, *step.angles), keep)
        else:
            raise InputError(
                f"Cannot compile the gate {step.name}. Write it with one-qubit gates and "
                f"{', '.join(_PARTS)}."
            )


class Turn(NamedTuple):
    """A run of one-qubit gates as Rz(`before`), then Ry(`tilt`), then Rz(`after`)."""

    qubit: int
    before: Angle
    tilt: Angle
    after: Angle


def merge_runs(gates: Iterable[Gate]) -> Iterator[Gate | Turn]:
    """Replace each run of one-qubit gates by one `Turn`.

    Which of its angles are constants follows from the gates' names, never from their values, so a
    row's circuit does not depend on the other rows of its batch.
    """
    runs: dict[int, list[Gate]] = defaultdict(list)
    for step in gates:
        if len(step.qubits) == 1:
            runs[step.qubits[0]].append(step.on(0))
            continue
        for qubit in step.qubits:
            if qubit in runs:
                yield _merge(qubit, runs.pop(qubit))
        yield step
    for qubit in sorted(runs):
        yield _merge(qubit, runs[qubit])


def always_equals(angle: Angle, value: float = 0.0) -> bool:
    """Whether `angle` is a constant that equals `value`, up to whole turns."""
    if isinstance(angle, np.ndarray):
        return False
    return abs((angle - value + np.pi) % (2 * np.pi) - np.pi) < 1e-13


def _merge(qubit: int, run: list[Gate]) -> Turn:
    if not any(step.varies for step in run):
        return Turn(qubit, *_constant_angles(cast(Hashable, tuple(run))))
    names = [step.name for step in run]
    if set(names) == {"rz"}:
        return Turn(qubit, 0.0, 0.0, sum(step.angles[0] for step in run))
    if set(names) <= {"ry", *_REFLECTIONS}:
        # A real run is Ry after an optional Z: H is Ry(π/2)·Z, and X is Ry(π)·Z.
        tilt: Angle = 0.0
        for name, _, angles in run:
            tilt = tilt + angles[0] if angles else {"h": np.pi / 2, "x": np.pi, "z": 0}[name] - tilt
        return Turn(qubit, np.pi * (sum(name in _REFLECTIONS for name in names) % 2), tilt, 0.0)
    return Turn(qubit, *_euler_angles(run))


@lru_cache(maxsize=4096)
def _constant_angles(run: tuple[Gate, ...]) -> tuple[float, ...]:
    before, tilt, after = map(float, _euler_angles(run))
    if always_equals(tilt):
        return 0.0, 0.0, before + after
    if always_equals(tilt, np.pi):
        return 0.0, np.pi, after - before
    return before, tilt, after


def _euler_angles(run: Iterable[Gate]) -> tuple[Angle, Angle, Angle]:
    matrix = reduce(lambda product, step: gate_matrix(step) @ product, run, np.eye(2))
    # With determinant 1, the bottom row is sin(tilt/2)·e^(i·difference), cos(tilt/2)·e^(i·total).
    phase = np.sqrt(matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0])
    left, right = matrix[..., 1, 0] / phase, matrix[..., 1, 1] / phase
    difference, total = np.angle(left), np.angle(right)
    return total - difference, 2 * np.arctan2(abs(left), abs(right)), total + difference
