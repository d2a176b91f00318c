"""Start states: one `Ry` and then one `Rx` on each work qubit."""

import numpy as np

from braket_evqkan.arrays import Array

# How many features each start state reads for each qubit.
FEATURES_PER_QUBIT = {"uniform": 0, "ry": 1, "ry_rx": 2}


def start_angles(start: str, n_qubits: int, x: Array) -> Array:
    """The `Ry` and `Rx` angles as `[row, qubit, 2]`. Feature numbers wrap round."""
    angles = np.zeros((len(x), n_qubits, 2))
    count = FEATURES_PER_QUBIT[start]
    if count:
        read = x[:, np.arange(n_qubits * count) % x.shape[1]]
        angles[:, :, :count] = np.arccos(2 * read - 1).reshape(len(x), n_qubits, count)
    else:
        angles[:, 1:, 0] = np.pi / 2
    return angles


def start_states(angles: Array) -> Array:
    """The product states, as `[row, amplitude]`: all real parts, then all imaginary parts."""
    cos_y, cos_x = np.cos(angles.T / 2)
    sin_y, sin_x = np.sin(angles.T / 2)
    zero, one = cos_x * cos_y - 1j * sin_x * sin_y, cos_x * sin_y - 1j * sin_x * cos_y
    state = np.ones((1, len(angles)), complex)
    for qubit in range(angles.shape[1]):
        state = np.concatenate([state * zero[qubit], state * one[qubit]])
    return np.concatenate([state.real, state.imag]).T.copy()
