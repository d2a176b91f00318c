"""Random inputs for a shape, and what its circuits should and do give."""

import numpy as np
from hypothesis import strategies as st

from braket_evqkan.circuits.shape import STARTS, Shape
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import probabilities
from braket_evqkan.network import postselected_states
from tests.network.reference import on_qubits

DOCUMENTS = {
    "ionq": "devices/ionq-forte-enterprise-1.json",
    "rigetti": "devices/rigetti-cepheus-1-108q.json",
    "iqm": "devices/iqm-garnet.json",
}
# Rows are the conjugated eigenvectors for +1 and -1.
EIGENBASES = {
    "X": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "Y": np.array([[1, -1j], [1, 1j]]) / np.sqrt(2),
    "Z": np.eye(2),
}


def real_profile(shared_file, provider):
    return find_profile(f"emulator:{shared_file(DOCUMENTS[provider])}")


@st.composite
def shapes(draw, synthesis, max_width=13):
    sizes = [
        (n, layers)
        for n in (2, 3, 4)
        for layers in (1, 2, 3)
        if Shape(n, layers, "ry", "Z" * n, synthesis).width <= max_width
    ]
    n, layers = draw(st.sampled_from(sizes))
    index = "Z" if synthesis == "split" else "XYZ"
    basis = draw(st.sampled_from("XYZ")) + draw(st.text(index, min_size=n - 1, max_size=n - 1))
    return Shape(n, layers, draw(st.sampled_from(STARTS)), basis, synthesis)


def random_angles(shape, seed, rows=2, spread=2.0):
    """The first row's angles are multiples of π/2, where Euler angles are degenerate."""
    rng = np.random.default_rng(seed)
    start = rng.uniform(0, np.pi, (rows, shape.n_qubits, 2))
    angles = rng.normal(0, spread, (rows, shape.n_layers, shape.n_indices, shape.n_indices))
    if rows > 1:
        for array in (start, angles):
            array[0] = np.round(array[0] / (np.pi / 2)) * np.pi / 2
    if shape.start != "ry_rx":
        start[..., 1] = 0
    if shape.start == "uniform":
        start[..., 0] = [0] + [np.pi / 2] * (shape.n_qubits - 1)
    return start, angles


def expected_outcomes(shape, start, angles):
    """`[row, outcome of the work qubits]`: the engine's chance of it in a shot that is kept."""
    change = on_qubits(EIGENBASES[letter] for letter in shape.basis)
    return abs(postselected_states(start, angles) @ change.T) ** 2


def kept(values, measured_qubits, layout):
    """`values[circuit, outcome]` where all ancillae read 0, with work qubit 0 as the lowest bit."""
    tensor = values.reshape(len(values), *[2] * len(measured_qubits))
    work = [qubit for qubit in layout.work[::-1] if qubit is not None]
    axes = [1 + measured_qubits.index(qubit) for qubit in (*layout.postselected, *work)]
    return tensor.transpose(0, *axes).reshape(len(values), -1)[:, : 2 ** len(work)]


def simulated_outcomes(template, start, angles, profile=None):
    """The same from the template's circuits, by default without noise."""
    batch = template.bind(start, angles)
    found = probabilities(batch, profile or find_profile("local"))
    found = kept(found, batch.measured_qubits, template.layout)
    return found.reshape(len(angles), -1) / template.shape.strata
