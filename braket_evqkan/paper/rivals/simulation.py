"""The quantum rivals' gates, simulated for many rows at once.

A state is `[amplitude, row]`, with qubit 0 as the most significant bit, as in Braket.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array

N_QUBITS = 4
_BASIS = np.arange(2**N_QUBITS)
Z_SIGNS = 1 - 2 * (_BASIS >> np.arange(N_QUBITS)[::-1, None] & 1)  # [qubit, amplitude]


class AnsatzGate(NamedTuple):
    """A rotation `exp(-iθP/2)` named by its Pauli letters, such as "Y" or "ZX", or a "CZ"."""

    name: str
    qubits: tuple[int, ...]


def zero_state(n_rows: int) -> Array:
    state = np.zeros((2**N_QUBITS, n_rows), dtype=complex)
    state[0] = 1
    return state


def apply_gates(state: Array, gates: Sequence[AnsatzGate], angles: Array) -> Array:
    """Apply `gates` in order. `angles` is `[rotation, row]`: a CZ takes none."""
    turns = zip(np.cos(angles / 2), np.sin(angles / 2), strict=True)
    for gate in gates:
        source, factor = _action(gate)
        if gate.name == "CZ":
            state = factor * state
        else:
            cos, sin = next(turns)
            state = cos * state + sin * factor * state[source]
    return state


@cache
def _action(gate: AnsatzGate) -> tuple[Array, Array]:
    """Where each amplitude comes from, and its factor, under a CZ or under -iP."""
    if gate.name == "CZ":
        return _BASIS, np.where((Z_SIGNS[list(gate.qubits)] < 0).all(axis=0), -1, 1)[:, None]
    source, factor = _BASIS, np.full(2**N_QUBITS, -1j)
    for letter, qubit in zip(gate.name, gate.qubits, strict=True):
        if letter != "Z":
            source = source ^ (1 << N_QUBITS - 1 - qubit)
        factor = factor * {"X": 1, "Y": -1j * Z_SIGNS[qubit], "Z": Z_SIGNS[qubit]}[letter]
    return source, factor[:, None]
