"""Evolve a batch's density matrices under the noise of Braket's `LocalEmulator`.

A state is held as its real coefficients in the Pauli basis, and a noisy gate as the matrix that
acts on them. A qubit has 4 coefficients only from its first two-qubit gate to its last: none
before, and its 2 outcomes after. That keeps deep networks, whose registers come and go, small.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gates import Gate, braket_operator, gate_matrix
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError

_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_BASES = {
    2: _PAULIS.reshape(4, 4),
    4: np.array([np.kron(a, b).ravel() for a, b in product(_PAULIS, repeat=2)]),
}
_ZERO = np.array([[1.0], [0], [0], [1]])
_OUTCOMES = np.array([[1.0, 0, 0, 1], [1, 0, 0, -1]]) / 2
_TRACE = np.array([[1.0, 0, 0, 0]])
# Circuits are evolved together until their states hold this many numbers.
_CHUNK = 2**18


class _Wire(NamedTuple):
    """A qubit's gates `before` a block and, if the block is its last, those `after` it."""

    qubit: int
    before: list[Gate]
    after: list[Gate] | None


def peak_size(batch: CircuitBatch) -> int:
    """The most numbers that one circuit's state holds at a time."""
    sizes: dict[int, int] = {}
    peak = 1
    for _, wires in _blocks(batch):
        for qubit, _, after in wires:
            sizes[qubit] = 4 if after is None else 1 + (qubit in batch.measured_qubits)
        peak = max(peak, prod(sizes.values()))
    return peak


def emulate(batch: CircuitBatch, profile: Profile) -> Array:
    """`[circuit, outcome]` for verbatim circuits that have passed `check_circuits`."""
    noise = _noise(profile)
    found = np.empty((len(batch), 2 ** len(batch.measured_qubits)))
    step = max(1, _CHUNK // max(peak_size(batch), 256))
    for start in range(0, len(batch), step):
        found[start : start + step] = _evolve(batch[start : start + step], noise)
    return found


def _blocks(batch: CircuitBatch) -> Iterator[tuple[Gate | None, list[_Wire]]]:
    """Each two-qubit gate with the one-qubit gates around it, then each qubit that has none."""
    runs: dict[int, list[list[Gate]]] = defaultdict(lambda: [[]])
    pairs = []
    for step in batch.gates:
        if len(step.qubits) == 1:
            runs[step.qubits[0]][-1].append(step)
            continue
        pairs.append((step, [len(runs[qubit]) - 1 for qubit in step.qubits]))
        for qubit in step.qubits:
            runs[qubit].append([])
    for step, positions in pairs:
        yield (
            step,
            [
                _Wire(q, runs[q][k], runs[q][-1] if k + 2 == len(runs[q]) else None)
                for q, k in zip(step.qubits, positions, strict=True)
            ],
        )
    for qubit in batch.qubits:
        if len(runs[qubit]) == 1:
            yield None, [_Wire(qubit, runs[qubit][0], [])]


def _evolve(batch: CircuitBatch, noise: "_Noise") -> Array:
    state = np.ones(len(batch))
    axes: list[int] = []
    for step, wires in _blocks(batch):
        entering, leaving = [], []
        for qubit, before, after in wires:
            entering.append(noise.apply(before, np.eye(4) if qubit in axes else _ZERO))
            leaving.append(noise.apply(after or (), np.eye(4)))
            if after is not None:
                measured = qubit in batch.measured_qubits
                ending = _OUTCOMES @ noise.after("measure", (qubit,)) if measured else _TRACE
                leaving[-1] = ending @ leaving[-1]
        block = reduce(_kron, leaving) @ noise.apply(
            [step] if step else (), reduce(_kron, entering)
        )

        present = [wire.qubit for wire in wires if wire.qubit in axes]
        others = [qubit for qubit in axes if qubit not in present]
        state = state.transpose(0, *(1 + axes.index(qubit) for qubit in present + others))
        rest = state.shape[1 + len(present) :]
        state = block @ state.reshape(len(batch), block.shape[-1], -1)
        sizes = {
            w.qubit: m.shape[-2] for w, m in zip(wires, leaving, strict=True) if m.shape[-2] > 1
        }
        state, axes = state.reshape(len(batch), *sizes.values(), *rest), [*sizes, *others]
    state = state.transpose(0, *(1 + axes.index(qubit) for qubit in batch.measured_qubits))
    return state.reshape(len(batch), -1)


def _kron(first: Array, second: Array) -> Array:
    outer = first[..., :, None, :, None] * second[..., None, :, None, :]
    return outer.reshape(*outer.shape[:-4], first.shape[-2] * second.shape[-2], -1)


def _transfer_matrix(kraus: Iterable[Array]) -> Array:
    """A channel's action on Pauli coefficients."""
    superoperator = reduce(np.add, (_kron(matrix, matrix.conj()) for matrix in kraus))
    dimension = round(superoperator.shape[-1] ** 0.5)
    basis = _BASES[dimension]
    return (basis.conj() @ superoperator @ basis.T).real / dimension


class _Noise:
    """The channels that a `LocalEmulator` puts after each gate and before each measurement."""

    def __init__(self, model: Any) -> None:
        self.rules = model.get_instructions_by_type()
        self.after = lru_cache(maxsize=None)(self._after)
        self.constant_gate: Callable[..., Array] = lru_cache(maxsize=4096)(self._gate)

    def apply(self, gates: Iterable[Gate], matrix: Array) -> Array:
        for step in gates:
            matrix = (self._gate if step.varies else self.constant_gate)(step) @ matrix
        return matrix

    def _gate(self, step: Gate) -> Array:
        noise = self.after(step.name, step.qubits, len(step.angles))
        return noise @ _transfer_matrix([gate_matrix(step)])

    def _after(self, name: str, qubits: tuple[int, ...], n_angles: int = 0) -> Array:
        from braket.circuits import Instruction
        from braket.circuits.measure import Measure
        from braket.circuits.noise_model.measure_criteria import MeasureCriteria

        if name == "measure":
            operator = Measure()
            rules = [r for r in self.rules.readout_noise if isinstance(r.criteria, MeasureCriteria)]
        else:
            operator, rules = braket_operator(name, *[0.0] * n_angles), self.rules.gate_noise
        instruction = Instruction(operator, qubits)
        matrix = np.eye(4 ** len(qubits))
        for rule in rules:
            if rule.criteria.instruction_matches(instruction):
                matrix = _transfer_matrix(rule.noise.to_matrix()) @ matrix
        return matrix


@lru_cache(maxsize=8)
def _noise(profile: Profile) -> _Noise:
    from braket.emulation.local_emulator import LocalEmulator

    try:
        return _Noise(LocalEmulator.from_json(profile.document).noise_model)
    except (ImportError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"Braket's LocalEmulator cannot use the document of {profile.name}: {error}. Save it "
            "again, or upgrade amazon-braket-sdk."
        ) from error
