"""The measured loss and the shift rule, against the exact engine's adjoint."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import SimulatedSampler
from braket_evqkan.model.model import Penalty
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.options import RunOptions, TuneOptions
from braket_evqkan.runs.measurer import ExactMeasurer
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.side_by_side import SiteMeasurer
from braket_evqkan.training.device.experiment import size_training
from braket_evqkan.training.device.objective import DeviceObjective
from braket_evqkan.training.gauss_newton import exact_slopes
from braket_evqkan.training.losses import AbsoluteError
from braket_evqkan.training.objective import Objective

DEFAULT = ("uniform", "linear", "dense")
PAPER = ("ry_rx", "acos", "row")


def problem(kind, n_layers, outputs, *, n_qubits=3, n_networks=1, rows=3, seed=0):
    rng = np.random.default_rng(seed)
    sums = tuple(PauliSum.parse(text, n_qubits) for text in outputs)
    networks = [Network(n_qubits, n_layers, 2, 4, *kind, sums)] * n_networks
    params = rng.normal(0, 0.15 if kind[1] == "acos" else 0.4, n_networks * networks[0].n_params)
    loss = AbsoluteError.ranked(rng.uniform(-1, 1, (rows, n_networks * len(sums))))
    splines = len(params) // (4 * networks[0].n_slots)
    penalty = Penalty(np.tile(0.01 * np.eye(4), (splines, 1, 1)), 0.2)
    return Objective(networks, rng.uniform(size=(rows, 2)), loss, penalty), params


def on_device(exact, device="exact", generator=None, **options):
    profile, options = find_profile(device), RunOptions(device, **options)
    training = size_training(
        exact.networks, 9, TuneOptions(), DeviceSetup(profile, options), warm_start=True
    )
    measurer = ExactMeasurer(generator)
    if device != "exact":
        measurer = SiteMeasurer(SimulatedSampler(profile, expected=True), training.setup)
    return DeviceObjective(exact, training, measurer)


def measure(objective, params, shift_shots=100):
    rows = np.arange(len(objective.exact.x))
    return objective.measure([params], rows, shift_shots=shift_shots)[0]


def assert_equals_adjoint(objective, params):
    value, gradient = objective.exact(params)
    measured = measure(objective, params)
    assert abs(gradient).max() > 1e-2
    assert objective.value(measured, measured.alive) == pytest.approx(value, abs=1e-8)
    np.testing.assert_allclose(objective.gradient(measured), gradient, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "synthesis", "outputs"),
    [
        (DEFAULT, "split", ["Z0 Z1", "Z0 Z2"]),
        (DEFAULT, "compact", ["0.5*Z0 X1 - X0 + 0.1"]),
        (PAPER, "auto", ["Z0 Z1"]),
    ],
)
def test_the_shift_rule_on_brakets_simulator_equals_the_adjoint(kind, synthesis, outputs):
    exact, params = problem(kind, 3, outputs, rows=1)
    assert_equals_adjoint(on_device(exact, "local", synthesis=synthesis), params)


@given(
    kind=st.sampled_from([DEFAULT, PAPER, ("ry", "acos", "column"), ("ry_rx", "acos", "dense")]),
    n_layers=st.integers(1, 4),
    n_qubits=st.integers(2, 4),
    outputs=st.lists(st.sampled_from(["Z0 Z1", "Z1", "X0 Z1 - 0.3", "Z0 + 0.5*X1"]), min_size=1),
    n_networks=st.integers(1, 2),
    synthesis=st.sampled_from(["split", "compact"]),
    seed=st.integers(0, 1000),
)
def test_the_shift_rule_equals_the_adjoint_for_any_network(synthesis, **sizes):
    exact, params = problem(**sizes)
    assert_equals_adjoint(on_device(exact, synthesis=synthesis), params)


@pytest.mark.parametrize(("n_layers", "n_networks"), [(1, 2), (3, 1), (2, 2)])
def test_measured_slopes_in_the_angles_equal_the_exact_ones(n_layers, n_networks):
    exact, params = problem(DEFAULT, n_layers, ["Z0 Z1", "X0 Z2"], n_networks=n_networks)
    found = measure(on_device(exact), params).layer_slopes()
    for ours, theirs in zip(found, exact_slopes(exact.networks, params, exact.x), strict=True):
        np.testing.assert_allclose(ours.features, theirs.features, atol=1e-8)
        np.testing.assert_allclose(ours.slopes, theirs.slopes, atol=1e-8)


@pytest.mark.parametrize("corrected", [False, True])
def test_under_noise_the_gradient_is_that_of_the_noisy_loss(corrected):
    exact, params = problem(DEFAULT, 2, ["Z0 Z1"], rows=1)
    objective = on_device(exact, "emulator:ionq", readout_correction=corrected)
    gradient = objective.gradient(measure(objective, params))
    direction = 1e-5 * np.random.default_rng(1).normal(size=len(params))
    up, down = (measure(objective, params + sign * direction, 0) for sign in (1, -1))
    rise = objective.value(up, up.alive) - objective.value(down, down.alive)
    assert 2 * gradient @ direction == pytest.approx(rise, rel=1e-5)
    # Controls take the noise out, and without them it must show.
    assert (2 * exact(params)[1] @ direction == pytest.approx(rise, rel=1e-2)) == corrected


def test_shifted_circuits_with_no_survivor_do_not_bias_the_gradient():
    exact, params = problem(DEFAULT, 1, ["Z0 Z1"], rows=1)
    copies = np.zeros(4000, int)
    objective = on_device(
        exact, "exact", np.random.default_rng(0), shots=10**6, synthesis="compact"
    )
    found = objective.gradient(objective.measure([params], copies, shift_shots=1)[0])
    expected = exact(params)[1]
    assert np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected)


@pytest.mark.parametrize("n_layers", [1, 3])
def test_lost_rows_are_left_out_and_the_others_stand_in(n_layers):
    exact, params = problem(DEFAULT, n_layers, ["Z0 Z1"], rows=200)
    objective = on_device(exact, "exact", np.random.default_rng(0), shots=1, synthesis="compact")
    measured = measure(objective, params)
    alive, weights = measured.alive, exact.loss.weights
    assert 0 < alive.sum() < 200
    errors = abs(measured.outputs - exact.loss.targets)[alive, 0]
    expected = np.average(errors, weights=weights[alive]) * weights.sum()
    expected += exact.penalty(params)[0]
    assert objective.value(measured, alive) == pytest.approx(expected)
    assert np.isfinite(objective.gradient(measured)).all()
    assert objective.value(measured, np.zeros(200, bool)) is None
