import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.circuits.shape import SYNTHESES, Shape, walsh_angles, walsh_signs
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import probabilities
from braket_evqkan.errors import InputError
from braket_evqkan.network import postselected_states
from tests.circuits.outcomes import kept, random_angles, shapes, state_vector
from tests.network.reference import layer_matrix, on_qubits, rotation


@pytest.mark.parametrize(
    ("synthesis", "n_qubits", "n_layers"),
    [("compact", n, layers) for n in (2, 3, 4) for layers in (1, 2, 3)]
    + [("split", 2, 3), ("split", 3, 1), ("split", 3, 2), ("toffoli", 2, 3), ("toffoli", 3, 1)],
)
def test_the_postselected_state_is_the_engines_and_that_of_equations_2_and_3(
    synthesis, n_qubits, n_layers
):
    start_name = ("uniform", "ry_rx", "ry")[(n_qubits + n_layers) % 3]
    shape = Shape(n_qubits, n_layers, start_name, "Z" * n_qubits, synthesis)
    start, angles = random_angles(shape, seed=n_qubits, rows=1)
    dense = on_qubits((rotation("X", x) @ rotation("Y", y))[:, 0] for y, x in start[0])
    for theta in angles[0]:
        dense = layer_matrix(theta) @ dense / shape.n_indices

    batch, layout = shape.circuits(start, angles), shape.layout
    states = np.array([state_vector(circuit) for circuit in batch.to_braket()])
    state = kept(states, batch.measured_qubits, layout).ravel() / np.sqrt(shape.strata)

    np.testing.assert_allclose(state, dense, atol=1e-10, rtol=0)
    np.testing.assert_allclose(state, postselected_states(start, angles)[0], atol=1e-10, rtol=0)


@given(st.integers(2, 6), st.integers(1, 4))
def test_the_walk_takes_its_promised_number_of_gates(n_qubits, n_layers):
    size = 2 ** (n_qubits - 1)
    for synthesis, layers in (("compact", n_layers), ("split", n_layers - 1)):
        for start, saved in (("ry", 0), ("uniform", 1)):
            shape = Shape(n_qubits, n_layers, start, "Z" * n_qubits, synthesis)
            batch = shape.circuits(*random_angles(shape, 0, rows=1))
            assert batch.n_two_qubit_gates == layers * size * (size - 1) + size - saved
            assert batch.qubits == batch.measured_qubits == tuple(range(shape.width))


def test_toffoli_shots_are_kept_only_if_the_work_ancillae_read_zero():
    shape = Shape(3, 1, "ry", "ZZZ", "toffoli")
    assert shape.layout.postselected == (3, 4, 5, 6, 7)


def test_walsh_angles_add_up_to_the_angles():
    angles, signs = np.random.default_rng(0).normal(size=(8, 8)), walsh_signs(8)
    np.testing.assert_allclose(
        np.einsum("st,si,tj->ij", walsh_angles(angles), signs, signs), angles
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((7, 1, "ry", "Z" * 7, "split"), "n_qubits must be a whole number from 2 to 6"),
        ((3, 0, "ry", "ZZZ", "split"), "n_layers"),
        ((3, 1, "ry", "ZZ", "split"), "for each of 3 qubits"),
        ((3, 1, "ry", "ZYZ", "split"), "Use the compact"),
        ((3, 1, "ry", "ZZZ", "auto"), "toffoli, compact, split"),
    ],
)
def test_an_impossible_shape_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Shape(*arguments)


@pytest.mark.parametrize("synthesis", SYNTHESES)
def test_angles_of_another_network_or_not_finite_are_refused(synthesis):
    shape = Shape(3, 2, "ry", "ZZZ", synthesis)
    start, angles = random_angles(shape, 0)
    with pytest.raises(InputError, match=r"shape \(2, 2, 4, 4\), not \(2, 1, 4, 4\)"):
        shape.circuits(start, angles[:, :1])
    with pytest.raises(InputError, match="NaN or infinity"):
        shape.circuits(start, angles * np.nan)


@pytest.mark.parametrize("synthesis", SYNTHESES)
@given(data=st.data())
def test_controls_give_their_answers_and_the_kickback_turns_every_ancilla(synthesis, data):
    shape, local = data.draw(shapes(synthesis, max_width=9)), find_profile("local")
    (circuits, answers, kickback), layout = shape.controls, shape.layout

    found = kept(probabilities(circuits, local), circuits.measured_qubits, layout)

    [pauli], outcomes = answers.paulis, np.arange(found.shape[1])
    read = sum(1 << qubit for qubit, letter in enumerate(pauli) if letter != "I")
    signs = (-1.0) ** np.bitwise_count(outcomes & read)
    np.testing.assert_allclose([found.sum(axis=1), found @ signs], answers.means.T, atol=1e-10)
    if synthesis != "toffoli":
        chances = probabilities(kickback, local).reshape([2] * shape.width)
        ones = tuple(1 if q in layout.postselected else slice(None) for q in range(shape.width))
        assert chances[ones].sum() == pytest.approx(1)
