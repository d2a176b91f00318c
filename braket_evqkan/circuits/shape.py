"""A network's circuits as a family: from its angles to plain gates on qubits 0, 1, 2, …

A CZ from a control qubit reverses every later Ry on the target when the control is 1. So once CZs
from a set of controls have been applied, Ry(w) turns the target by ±w, as their parity says, and a
layer's angles are a sum of such turns: their Walsh transform.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import pairwise

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.family import Answers, Controls, Family, Layout
from braket_evqkan.circuits.gates import Angle, Gate, gate, gate_matrix, rotation, to_z_basis
from braket_evqkan.circuits.ladder import select_ry
from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.network import postselected_states
from braket_evqkan.options import SYNTHESES

STARTS = ("uniform", "ry", "ry_rx")
MAX_GATES = 500_000
# Fitted to depolarising, decaying and coherent noise on one to three layers. The controls have
# real amplitudes and a uniform start, so they stand less well for a start that encodes the row.
SPLIT_BIAS, UNSPLIT_BIAS, ENCODED_BIAS = (0.003, 0.05), (0.005, 0.15), (0.05, 0.15)

TARGET = 0


def split_applies(basis: str) -> bool:
    """Whether a measurement in `basis` is diagonal on the index register.

    >>> split_applies("XZZ"), split_applies("ZYZ")
    (True, False)
    """
    return set(basis[1:]) <= set("IZ")


@dataclass(frozen=True)
class Shape(Family):
    """The first `n_layers` of a network, measured in `basis`: one Pauli letter a work qubit.

    Its angles are the start's `[row, qubit]`, with the Ry angle and then the Rx angle, of which
    the uniform start reads neither; and the layers' `[row, layer, i, j]`.
    """

    n_qubits: int
    n_layers: int
    start: str
    basis: str
    synthesis: str

    def __post_init__(self) -> None:
        require_count("n_qubits", self.n_qubits, 2, 6)
        require_count("n_layers", self.n_layers, 1, 1000)
        require_choice("start", self.start, STARTS)
        require_choice("synthesis", self.synthesis, SYNTHESES)
        if len(self.basis) != self.n_qubits or not set(self.basis) <= set("IXYZ"):
            raise InputError(
                f"basis must have one of X, Y and Z for each of {self.n_qubits} qubits, "
                f"not {self.basis!r}."
            )
        if self.synthesis == "split" and not split_applies(self.basis):
            raise InputError(
                f"The split synthesis measures the index qubits in Z, and this setting is "
                f"{self.basis}. Use the compact or auto synthesis."
            )

    @property
    def name(self) -> str:
        return f"{self.synthesis}-{self.n_layers}-{self.start}-{self.basis}"

    @property
    def n_indices(self) -> int:
        return 1 << (self.n_qubits - 1)

    @property
    def width(self) -> int:
        """
        >>> [Shape(3, 1, "uniform", "ZZZ", synthesis).width for synthesis in SYNTHESES]
        [8, 5, 3]
        """
        register = self.n_qubits - 1
        extra = {"toffoli": 2 * register - 1, "compact": 0, "split": -register}[self.synthesis]
        return self.n_qubits + self.n_layers * register + extra

    @cached_property
    def layout(self) -> Layout:
        """In `split` the index qubits are chosen classically, and in `compact` they come last."""
        bits, width = self.n_qubits - 1, self.width
        if self.synthesis == "toffoli":
            return Layout(tuple(range(self.n_qubits)), tuple(range(self.n_qubits, width)))
        if self.synthesis == "split":
            return Layout((0, *[None] * bits), tuple(range(1, width)))
        return Layout((0, *range(width - bits, width)), tuple(range(1, width - bits)))

    @property
    def example(self) -> CircuitBatch:
        gates = self.n_layers * self.n_indices**2 * (22 if self.synthesis == "toffoli" else 2)
        if gates > MAX_GATES:
            raise InputError(
                f"The {self.synthesis} circuit of {self.n_layers} layers on {self.n_qubits} qubits "
                f"has about {gates:,} gates, and the limit is {MAX_GATES:,}. Use fewer layers."
            )
        return self.circuits(*self._uniform(1))

    def circuits(self, *angles: Array) -> CircuitBatch:
        start, layers = (np.asarray(each, float) for each in angles)
        rows, size = len(layers), self.n_indices
        for name, given, expected in (
            ("angles", layers, (rows, self.n_layers, size, size)),
            ("start_angles", start, (rows, self.n_qubits, 2)),
        ):
            if given.shape != expected:
                raise InputError(f"{name} must have the shape {expected}, not {given.shape}.")
            if not np.isfinite(given).all():
                raise InputError(f"{name} holds NaN or infinity. Check the model's parameters.")
        gates = self._start_state(np.repeat(start, self.strata, axis=0))
        if self.synthesis == "toffoli":
            gates += self._sum_of_tiles(layers)
        else:
            gates += walk(layers, self.synthesis == "split", self.start == "uniform")
        for letter, qubit in zip(self.basis, self.layout.work, strict=True):
            gates += [] if qubit is None else to_z_basis(letter, qubit)
        return CircuitBatch(tuple(gates), self.layout.measured_qubits, rows * self.strata)

    def chances(self, *angles: Array) -> Array:
        states = postselected_states(*angles)
        if set(self.basis) & set("XY"):
            states = states @ _basis_change(self.basis)
        chances = (states.real**2 + states.imag**2) * self.strata
        return chances.reshape(len(states) * self.strata, -1)

    @property
    def controls(self) -> Controls:
        """Two circuits that every shot survives, and that make one string +1 and -1.

        Real amplitudes cannot make Y certain. Those two then show the acceptance alone.
        """
        target, index = self.basis.replace("I", "Z")[0], self.basis.replace("I", "Z")[1:]
        with_index = self.strata == 1 and target != "Y" and set(index) == {"Z"}
        pauli = (target + "Z" * with_index).ljust(self.n_qubits, "I")
        answers = Answers((pauli,), np.array([[1.0, 1], [1, -1]]), paired=True)
        start, layers = self._uniform(2)
        if target != "Y":
            flips = np.arange(2)[:, None] + with_index * (np.arange(self.n_indices) & 1)
            layers[:, -1] = np.pi * (flips + (target == "X") / 2)[:, :, None]
        elif self.start == "ry_rx":
            start[:, 0, 1] = -np.pi / 2, np.pi / 2
        else:
            answers = Answers(("I" * self.n_qubits,), np.ones((2, 2)))
        circuits = self.circuits(start, layers)[:: self.strata]
        if self.synthesis == "toffoli":  # A ladder's ancillae cannot be kicked.
            return Controls(circuits, answers)
        layers[:] = 2 * np.pi * (np.bitwise_count(np.arange(self.n_indices)) % 2)
        return Controls(circuits, answers, self.circuits(start, layers)[0])

    @property
    def bias_shares(self) -> tuple[float, float]:
        if self.start != "uniform":
            return ENCODED_BIAS
        return SPLIT_BIAS if self.strata > 1 else UNSPLIT_BIAS

    @property
    def advice(self) -> str:
        deep = self.n_layers > 1 or self.strata == 1
        return " One layer with the split synthesis suffers least." * deep

    def _uniform(self, rows: int) -> tuple[Array, Array]:
        """Angles that start the index register in uniform superposition, and turn nothing."""
        start = np.zeros((rows, self.n_qubits, 2))
        start[:, 1:, 0] = np.pi / 2
        return start, np.zeros((rows, self.n_layers, self.n_indices, self.n_indices))

    def _start_state(self, angles: Array) -> list[Gate]:
        if self.start == "uniform":
            return [gate("h", qubit) for qubit in range(1, self.n_qubits)]
        return [
            rotation(axis, qubit, angles[:, qubit, position])
            for qubit in range(self.n_qubits)
            for position, axis in enumerate("yx" if self.start == "ry_rx" else "y")
        ]

    def _sum_of_tiles(self, angles: Array) -> list[Gate]:
        """The toffoli synthesis: the paper's linear combination of K tiles.

        After the work qubits come each layer's LCU ancillae, then the ladder's, which layers share.
        """
        bits = self.n_qubits - 1
        index = range(1, self.n_qubits)
        ladder = range(self.n_qubits + self.n_layers * bits, self.width)
        tile, column = np.divmod(np.arange(self.n_indices**2), self.n_indices)
        gates = []
        for layer in range(self.n_layers):
            selector = range(self.n_qubits + layer * bits, self.n_qubits + (layer + 1) * bits)
            hadamards = [gate("h", qubit) for qubit in selector]
            turns = list(angles[:, layer, tile ^ column, column].T)
            gates += hadamards
            gates += select_ry([*selector[::-1], *index[::-1]], 0, ladder, turns)
            gates += [gate("cnot", *pair) for pair in zip(selector, index, strict=True)]
            gates += hadamards
        return gates


@cache
def _basis_change(basis: str) -> Array:
    """What `to_z_basis` does to states that are the rows of a matrix."""
    each = (next(map(gate_matrix, to_z_basis(letter, 0)), np.eye(2)) for letter in basis[::-1])
    return reduce(np.kron, each).T


def walsh_signs(size: int) -> Array:
    """`signs[s, i]` is -1 where `s` and `i` share an odd number of bits, and 1 elsewhere."""
    indices = np.arange(size)
    return (-1.0) ** np.bitwise_count(indices[:, None] & indices)


def walsh_angles(angles: Array) -> Array:
    """`w[..., s, t]`, such that `angles[..., i, j]` sums `w[..., s, t]·signs[s, i]·signs[t, j]`."""
    signs = walsh_signs(angles.shape[-1]) / angles.shape[-1]
    return signs @ angles @ signs


def walk(angles: Array, split: bool, target_is_zero: bool) -> list[Gate]:
    """The gates between the start state and the measurement, for `angles[row, layer, i, j]`.

    Register `r` is the `n - 1` qubits from `1 + r·(n - 1)` up. Layer `l` leads from register `l`
    to register `l + 1`, but the last layer of a split has its index out as the circuit's number.
    """
    bits, last_register = angles.shape[-1].bit_length() - 1, angles.shape[1] - split
    width, turns = 1 + (last_register + 1) * bits, _turns(angles, split)
    path = list(_parities(bits, last_register))
    controls = [(before ^ after).bit_length() for before, after in pairwise(path)]
    last_use = {control: position for position, control in enumerate(controls)}
    output = () if split else tuple(range(width - bits, width))

    gates = []
    waiting = set(range(1 + bits, width))
    for position, (control, parity) in enumerate(zip(controls, path[1:], strict=True)):
        if control in waiting:
            waiting.remove(control)
            gates.append(gate("h", control))
        if position or not target_is_zero:  # A CZ does nothing while the target is |0⟩.
            gates.append(gate("cz", control, TARGET))
        if position == last_use[control] and control not in output:
            gates.append(gate("h", control))
        gates.append(rotation("y", TARGET, turns[parity]))
    return gates


def _parities(bits: int, last_register: int) -> Iterator[int]:
    """Each parity that occurs, once, from none back to none. Bit `b` stands for qubit `1 + b`."""
    gray = [code ^ (code >> 1) for code in range(1 << bits)]
    yield 0
    for register in range(last_register + 1):
        # Sweeps are odd in number, so each leaves the next register at its last code.
        sweep = gray if register < last_register else [0]
        for old in gray[:0:-1] if register else gray[1:]:
            for new in sweep:
                yield (old | new << bits) << register * bits
            sweep = sweep[::-1]
    yield 0


def _turns(angles: Array, split: bool) -> dict[int, Angle]:
    """The angle of each parity in each circuit, summed over the layers that share it."""
    _, n_layers, size, _ = angles.shape
    bits = size.bit_length() - 1
    turns: dict[int, Angle] = defaultdict(float)
    for layer in range(n_layers):
        if split and layer == n_layers - 1:
            walsh = (angles[:, layer] @ walsh_signs(size) / size).reshape(-1, size)
        else:
            walsh = walsh_angles(angles[:, layer]).reshape(-1, size * size)
            walsh = np.repeat(walsh, size if split else 1, axis=0)
        for parity, column in enumerate(walsh.T):
            turns[parity << layer * bits] += column
    return turns
