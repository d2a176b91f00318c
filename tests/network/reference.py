"""The network built literally from the paper's equations, with dense matrices and no engine."""

from functools import reduce

import numpy as np
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.linalg import expm
from scipy.special import expit

from braket_evqkan.network import Network, PauliSum

PAULI = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}


def on_qubits(factors):
    """Qubit 0 is the least significant bit."""
    return reduce(np.kron, reversed(list(factors)))


def pauli_matrix(string):
    return on_qubits(PAULI[letter] for letter in string)


def rotation(axis, angle):
    return expm(-0.5j * angle * PAULI[axis])


def layer_matrix(theta):
    """Equations 2 and 3, with φ[j, p] = θ[j xor p, j]."""
    size = len(theta)
    n_qubits = size.bit_length()

    def controlled_ry(j, angle):
        selected = np.diag(np.arange(size) == j)
        return np.kron(selected, rotation("Y", angle)) + np.kron(np.eye(size) - selected, np.eye(2))

    def tiles(k, first):
        if k == 0:
            return reduce(np.matmul, [controlled_ry(j, theta[j ^ first, j]) for j in range(size)])
        flip = pauli_matrix("I" * k + "X" + "I" * (n_qubits - 1 - k))
        return tiles(k - 1, first) + flip @ tiles(k - 1, first + 2 ** (k - 1))

    return tiles(n_qubits - 1, 0)


def start_state(network, x):
    def qubit_state(q):
        zero = np.array([1, 0])
        if network.start == "uniform":
            return np.array([1, 1]) / np.sqrt(2) if q else zero
        turn = np.arccos(2 * x - 1)
        if network.start == "ry":
            return rotation("Y", turn[q % len(x)]) @ zero
        first = rotation("Y", turn[2 * q % len(x)])
        return rotation("X", turn[(2 * q + 1) % len(x)]) @ first @ zero

    return on_qubits(qubit_state(q) for q in range(network.n_qubits))


def layer_angles(network, coefficients, x):
    size = network.n_indices
    knots = np.r_[[0] * 3, np.linspace(0, 1, network.n_splines - 2), [1] * 3]

    def term(group, slot):
        feature = x[group % len(x)]
        value = BSpline(knots, coefficients[group, :, slot], 3)(feature)
        if network.activation == "linear":
            return value
        return 2 * np.arccos(np.clip(feature * expit(feature) + value, 1e-9 - 1, 1 - 1e-9))

    def angle(i, j):
        if network.wiring == "dense":
            return sum(term(group, i * size + j) for group in range(len(x)))
        return term(i, j) if network.wiring == "row" else term(j, i)

    return np.array([[angle(i, j) for j in range(size)] for i in range(size)])


def run_row(network, params, x):
    """Outputs, acceptance, angles and the normalised state."""

    def expectation(string):
        return np.vdot(state, pauli_matrix(string) @ state).real

    state, acceptance, angles = start_state(network, x), 1.0, []
    groups = list(params.reshape(-1, network.n_splines, network.n_slots))
    for _ in range(network.n_layers):
        count = len(x) if network.wiring == "dense" else network.n_indices
        angles.append(layer_angles(network, np.array(groups[:count]), x))
        groups = groups[count:]
        state = layer_matrix(angles[-1]) @ state
        acceptance *= np.linalg.norm(state) ** 2 / network.n_indices**2
        state /= np.linalg.norm(state)
        x = np.clip([(expectation(string) + 1) / 2 for string in network.feature_paulis], 0, 1)
    outputs = [sum(w * expectation(s) for w, s in output.terms) for output in network.outputs]
    return np.array(outputs), acceptance, np.array(angles), state


PRESETS = [("uniform", "linear"), ("ry_rx", "acos"), ("ry", "acos")]


@st.composite
def networks(draw, preset, wiring, max_qubits=4):
    """A network, its parameters and some rows."""
    n_qubits = draw(st.integers(2, max_qubits))
    term = st.tuples(st.floats(-2, 2), st.text("IXYZ", min_size=n_qubits, max_size=n_qubits))
    sums = st.lists(term, min_size=1, max_size=3).map(lambda terms: PauliSum(tuple(terms)))
    n_features = draw(st.integers(1, 5 if wiring == "dense" else min(5, 2 ** (n_qubits - 1))))
    outputs = tuple(draw(st.lists(sums, min_size=1, max_size=2)))
    n_layers, n_splines = draw(st.integers(1, 3)), draw(st.integers(4, 9))
    network = Network(n_qubits, n_layers, n_features, n_splines, *preset, wiring, outputs)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    spread = 1.0 if preset[1] == "linear" else 0.3
    x = rng.uniform(size=(draw(st.integers(1, 19)), n_features))
    return network, rng.normal(0, spread, network.n_params), x
