from dataclasses import replace

import numpy as np
import pytest
from braket.circuits import Circuit, Gate
from braket.devices import LocalSimulator
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.circuits.shape import SYNTHESES, Shape
from braket_evqkan.circuits.synthesis import mirrored, synthesise
from braket_evqkan.circuits.walk import walsh_angles, walsh_signs
from braket_evqkan.devices.compiler import compile_shape
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import probabilities
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import decode
from braket_evqkan.network import postselected_states
from tests.circuits.outcomes import kept, random_angles
from tests.network.reference import layer_matrix, on_qubits, rotation


def state_vector(circuit):
    gates = Circuit(step for step in circuit.instructions if isinstance(step.operator, Gate))
    return LocalSimulator().run(gates.state_vector(), shots=0).result().values[0]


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

    batch, layout = synthesise(shape, start, angles)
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
            batch, _ = synthesise(shape, *random_angles(shape, 0, rows=1))
            assert batch.n_two_qubit_gates == layers * size * (size - 1) + size - saved
            assert batch.qubits == batch.measured_qubits == tuple(range(shape.width))


def test_toffoli_shots_are_kept_only_if_the_work_ancillae_read_zero():
    shape = Shape(3, 1, "ry", "ZZZ", "toffoli")
    assert synthesise(shape, *random_angles(shape, 0))[1].postselected == (3, 4, 5, 6, 7)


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
        synthesise(shape, start, angles[:, :1])
    with pytest.raises(InputError, match="NaN or infinity"):
        synthesise(shape, start, angles * np.nan)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_circuit_and_its_mirror_err_in_opposite_ways_under_pulses_that_overshoot(layers):
    template = compile_shape(Shape(3, layers, "uniform", "ZZZ", "split"), find_profile("rigetti"))
    start, angles = (
        np.zeros((20, 3, 2)),
        np.random.default_rng(0).normal(1, 0.6, (20, layers, 4, 4)),
    )

    def measured(circuits, stretch):
        batch = template.bind(*circuits)
        gates = (
            g._replace(angles=(g.angles[0] * stretch,)) if g.name == "rx" else g
            for g in batch.gates
        )
        chances = probabilities(replace(batch, gates=tuple(gates)), find_profile("local"))
        return decode(
            Counts.from_table(batch.measured_qubits, chances), template.layout, ["ZZI"]
        ).values

    exact = measured((start, angles), 1)
    plain, mirror = (
        measured(one, 1.01) - exact for one in [(start, angles), mirrored(start, angles)]
    )

    np.testing.assert_allclose(measured(mirrored(start, angles), 1), exact, atol=1e-12)
    assert np.abs(plain + mirror).mean() / 2 < 0.2 * np.abs(plain).mean()
