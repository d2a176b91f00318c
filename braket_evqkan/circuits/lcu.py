"""The toffoli synthesis: the paper's linear combination of K tiles."""

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.gates import Gate, gate
from braket_evqkan.circuits.ladder import select_ry
from braket_evqkan.circuits.shape import Layout, Shape


def sum_of_tiles(shape: Shape, angles: Array) -> tuple[list[Gate], Layout]:
    """The gates between the start state and the measurement, for `angles[row, layer, i, j]`.

    After the work qubits come each layer's LCU ancillae, then the ladder's, which layers share.
    """
    bits = shape.n_qubits - 1
    index = range(1, shape.n_qubits)
    ladder = range(shape.n_qubits + shape.n_layers * bits, shape.width)
    tile, column = np.divmod(np.arange(shape.n_indices**2), shape.n_indices)
    gates = []
    for layer in range(shape.n_layers):
        selector = range(shape.n_qubits + layer * bits, shape.n_qubits + (layer + 1) * bits)
        hadamards = [gate("h", qubit) for qubit in selector]
        turns = list(angles[:, layer, tile ^ column, column].T)
        gates += hadamards
        gates += select_ry([*selector[::-1], *index[::-1]], 0, ladder, turns)
        gates += [gate("cnot", *pair) for pair in zip(selector, index, strict=True)]
        gates += hadamards
    return gates, Layout(tuple(range(shape.n_qubits)), tuple(range(shape.n_qubits, shape.width)))
