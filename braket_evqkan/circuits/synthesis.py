"""From a network's angles to its circuits, in plain gates on qubits 0, 1, 2, …"""

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gates import Gate, gate, rotation
from braket_evqkan.circuits.ladder import select_ry
from braket_evqkan.circuits.shape import Layout, Shape
from braket_evqkan.circuits.walk import walk
from braket_evqkan.errors import InputError


def synthesise(shape: Shape, start_angles: Array, angles: Array) -> tuple[CircuitBatch, Layout]:
    """`shape.strata` circuits for each row, row after row, and where to read their results.

    `start_angles[row, qubit]` holds the Ry angle, then the Rx angle; the uniform start reads
    neither. `angles` is `[row, layer, i, j]`.
    """
    start_angles, angles = np.asarray(start_angles, float), np.asarray(angles, float)
    rows, size = len(angles), shape.n_indices
    for name, given, expected in (
        ("angles", angles, (rows, shape.n_layers, size, size)),
        ("start_angles", start_angles, (rows, shape.n_qubits, 2)),
    ):
        if given.shape != expected:
            raise InputError(f"{name} must have the shape {expected}, not {given.shape}.")
        if not np.isfinite(given).all():
            raise InputError(f"{name} holds NaN or infinity. Check the model's parameters.")
    layers, layout = (_sum_of_tiles if shape.synthesis == "toffoli" else walk)(shape, angles)
    start = _start_state(shape, np.repeat(start_angles, shape.strata, axis=0))
    gates = (*start, *layers, *_basis_change(shape.basis, layout))
    return CircuitBatch(gates, layout.measured_qubits, rows * shape.strata), layout


def mirrored(start_angles: Array, angles: Array) -> tuple[Array, Array]:
    """Angles that give the same postselected state, with every index but the last one reversed.

    A pulse that overshoots on an index qubit errs the other way in the mirrored circuit, so the
    mean of the two is free of it to first order.
    """
    start_angles, angles = start_angles.copy(), angles[..., ::-1].copy()
    start_angles[:, 1:, 0] = np.pi - start_angles[:, 1:, 0]
    angles[:, :-1] = angles[:, :-1, ::-1]
    return start_angles, angles


def _sum_of_tiles(shape: Shape, angles: Array) -> tuple[list[Gate], Layout]:
    """The toffoli synthesis between start and measurement: the paper's combination of K tiles.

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


def _start_state(shape: Shape, start_angles: Array) -> list[Gate]:
    if shape.start == "uniform":
        return [gate("h", qubit) for qubit in range(1, shape.n_qubits)]
    return [
        rotation(axis, qubit, start_angles[:, qubit, position])
        for qubit in range(shape.n_qubits)
        for position, axis in enumerate("yx" if shape.start == "ry_rx" else "y")
    ]


def _basis_change(basis: str, layout: Layout) -> list[Gate]:
    return [
        gate("h", qubit) if letter == "X" else rotation("x", qubit, np.pi / 2)
        for letter, qubit in zip(basis, layout.work, strict=True)
        if letter in "XY" and qubit is not None
    ]
