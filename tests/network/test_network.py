import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from braket_evqkan.errors import InputError
from braket_evqkan.network import Network, PauliSum, postselected_states
from tests.network.reference import (
    PRESETS,
    layer_matrix,
    networks,
    pauli_matrix,
    run_row,
    start_state,
)

every_preset = pytest.mark.parametrize("preset", PRESETS)
every_wiring = pytest.mark.parametrize("wiring", ["dense", "row", "column"])


def plain(n_qubits=3, n_layers=1, n_features=2, n_splines=8, preset=PRESETS[0], wiring="dense"):
    outputs = (PauliSum.parse("Z0 Z1", n_qubits),)
    return Network(n_qubits, n_layers, n_features, n_splines, *preset, wiring, outputs)


def slope(function, point, direction, step=1e-7):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def assert_matches_dense_matrices(network, params, x):
    outputs, acceptance = network.evaluate(params, x)
    angles = network.angles(params, x)
    states = postselected_states(network.start_angles(x), angles)
    expected = run_row(network, params, x[-1])
    assert_allclose(outputs[-1], expected[0], atol=1e-10, rtol=0)
    assert_allclose(acceptance[-1], expected[1], atol=1e-10, rtol=0)
    assert_allclose(angles[-1], expected[2], atol=1e-9, rtol=0)
    assert_allclose(states[-1], expected[3] * np.sqrt(expected[1]), atol=1e-10, rtol=0)


@every_preset
@every_wiring
@settings(max_examples=10)
@given(data=st.data())
def test_engine_equals_the_dense_matrix_of_equations_2_and_3(preset, wiring, data):
    assert_matches_dense_matrices(*data.draw(networks(preset, wiring)))


@pytest.mark.parametrize(("n_qubits", "preset"), [(5, PRESETS[1]), (6, PRESETS[0])])
def test_the_widest_networks_equal_the_dense_matrix(n_qubits, preset):
    network, rng = plain(n_qubits, preset=preset), np.random.default_rng(n_qubits)
    assert_matches_dense_matrices(
        network, rng.normal(0, 0.3, network.n_params), rng.uniform(size=(9, 2))
    )


@every_preset
@every_wiring
@settings(max_examples=10)
@given(data=st.data())
def test_adjoint_matches_finite_differences(preset, wiring, data):
    network, params, x = data.draw(networks(preset, wiring, max_qubits=5))
    rng = np.random.default_rng(0)
    d_outputs, d_log = rng.normal(size=(len(x), len(network.outputs))), rng.normal(size=len(x))

    def scalar(params):
        outputs, acceptance = network.evaluate(params, x)
        return np.vdot(d_outputs, outputs) + d_log @ np.log(acceptance)

    gradient, _ = network.forward(params, x).backward(d_outputs, d_log)
    direction = rng.normal(size=len(params)) / np.sqrt(len(params))
    assert_allclose(gradient @ direction, slope(scalar, params, direction), rtol=1e-4, atol=1e-6)


@every_preset
def test_feature_derivatives_follow_a_shift_through_all_later_layers(preset):
    network, rng = plain(n_layers=3, n_features=4, preset=preset), np.random.default_rng(1)
    params, x = rng.normal(0, 0.1, network.n_params), rng.uniform(size=(5, 4))
    exact = network.forward(params, x)

    def total_output(shift):
        features = exact.features.copy()
        features[:, 0] += shift
        angles = [network.layer_angles(params, *each) for each in enumerate([x, features[:, 0]])]
        states = postselected_states(network.start_angles(x), np.stack(angles, axis=1))
        states /= np.linalg.norm(states, axis=1, keepdims=True)
        for k, string in enumerate(network.feature_paulis):
            features[:, 1, k] = (1 + expectations(states, string)) / 2
        return network.forward(params, x, features).outputs.sum()

    def expectations(states, string):
        return np.einsum("ra,ab,rb->r", states.conj(), pauli_matrix(string), states).real

    d_features = exact.backward(np.ones((5, 1)))[1][:, 0]
    direction = rng.normal(size=d_features.shape)
    expected = slope(total_output, 0 * direction, direction)
    assert_allclose(np.vdot(d_features, direction), expected, rtol=1e-5)


@every_preset
@every_wiring
def test_pull_angles_is_the_adjoint_of_layer_angles(preset, wiring):
    network, rng = plain(3, 2, 3, 6, preset, wiring), np.random.default_rng(2)
    params, d_angles = rng.normal(0, 0.1, network.n_params), rng.normal(size=(11, 4, 4))
    features = rng.uniform(0.1, 0.9, (11, network.layer_features(1)))
    d_params, d_features = network.pull_angles(params, 1, features, d_angles)
    along_params, along_features = rng.normal(size=params.shape), rng.normal(size=features.shape)

    def scalar(t):
        moved = network.layer_angles(params + t * along_params, 1, features + t * along_features)
        return np.vdot(d_angles, moved)

    pulled = d_params @ along_params + np.vdot(d_features, along_features)
    assert_allclose(pulled, slope(scalar, 0.0, 1.0), rtol=1e-5)


@given(st.floats(-1e4, 1e4))
def test_rotations_stay_exact_for_large_angles(angle):
    network, x = plain(2), np.zeros((1, 2))
    theta = np.array([[angle, -angle], [0.5 * angle, 1.0]])
    state = postselected_states(network.start_angles(x), theta[None, None])[0]
    assert_allclose(state, layer_matrix(theta) @ start_state(network, x[0]) / 2, atol=1e-10)


def test_the_ends_of_the_unit_interval_are_inside_the_grid():
    network = plain(preset=PRESETS[1])
    params = np.random.default_rng(3).normal(0, 0.3, network.n_params)
    assert_matches_dense_matrices(network, params, np.array([[0.0, 1.0]]))


def test_threads_change_no_digit(monkeypatch):
    network, rng = plain(n_layers=2), np.random.default_rng(5)
    params = rng.normal(size=network.n_params)
    x = rng.uniform(size=(3 * network.chunk_rows + 5, 2))
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    assert_array_equal(network.evaluate(params, x)[0], network.forward(params, x).outputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_qubits": 7}, "n_qubits must be a whole number from 2 to 6"),
        ({"n_splines": 10**9}, "n_splines must be a whole number from 4 to 256"),
        ({"n_layers": 0}, "n_layers must be"),
        ({"n_features": 5, "wiring": "row"}, "read 4 features, and the data has 5"),
        ({"n_features": 7, "wiring": "column", "preset": PRESETS[1]}, "read 6 features"),
        ({"n_qubits": 6, "n_features": 5000}, "the limit is 5,000,000"),
    ],
)
def test_impossible_networks_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        plain(**options)


def test_arrays_of_the_wrong_shape_never_reach_a_kernel():
    network = plain()
    with pytest.raises(InputError, match=r"params must have shape \(256,\), not \(3,\)"):
        network.evaluate(np.zeros(3), np.zeros((1, 2)))
    with pytest.raises(InputError, match=r"x must have shape \(1, 2\)"):
        network.evaluate(np.zeros(256), np.zeros((1, 3)))


def weighted_sum(network, params, x, d_outputs, d_log):
    outputs, acceptance = network.evaluate(params, x)
    return np.vdot(d_outputs, outputs) + d_log @ np.log(acceptance)


@every_preset
@every_wiring
@settings(max_examples=10)
@given(data=st.data())
def test_derivatives_in_the_features_match_finite_differences(preset, wiring, data):
    network, params, x = data.draw(networks(preset, wiring))
    rng, x = np.random.default_rng(0), 0.02 + 0.96 * x
    seeds = rng.normal(size=(len(x), len(network.outputs))), rng.normal(size=len(x))
    d_params, d_x = network.forward(params, x, with_d_x=True).backward_to_x(*seeds)
    direction = rng.normal(size=x.shape)
    expected = slope(lambda x: weighted_sum(network, params, x, *seeds), x, direction, 1e-8)
    assert_allclose(np.vdot(d_x, direction), expected, rtol=1e-4, atol=1e-5)
    assert_array_equal(d_params, network.forward(params, x).backward(*seeds)[0])


@given(st.integers(2, 4), st.integers(1, 3), st.integers(1, 19))
def test_given_angles_equal_the_dense_matrix_and_its_derivative(n_qubits, n_layers, n_rows):
    string = "XZ".ljust(n_qubits, "I")
    network = Network.of_angles(n_qubits, n_layers, (PauliSum(((1.0, string),)),))
    rng, none = np.random.default_rng(n_rows), np.empty(0)
    x = rng.uniform(-15, 15, (n_rows, network.n_features))
    state = start_state(network, x[-1])
    for theta in x[-1].reshape(n_layers, network.n_indices, -1):
        state = layer_matrix(theta) @ state / network.n_indices
    outputs, acceptance = network.evaluate(none, x)
    assert_allclose(network.states(none, x)[-1], state, atol=1e-12)
    assert_allclose(acceptance[-1], np.vdot(state, state).real)
    assert_allclose(outputs[-1, 0] * acceptance[-1], np.vdot(state, pauli_matrix(string) @ state))
    assert list(network.round_depths) == [n_layers]

    seeds, direction = (rng.normal(size=(n_rows, 1)), rng.normal(size=n_rows)), rng.random(x.shape)
    d_x = network.forward(none, x, with_d_x=True).backward_to_x(*seeds)[1]
    expected = slope(lambda x: weighted_sum(network, none, x, *seeds), x, direction, 1e-6)
    assert_allclose(np.vdot(d_x, direction), expected, rtol=1e-5, atol=1e-6)
