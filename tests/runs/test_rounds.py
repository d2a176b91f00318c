import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import SimulatedSampler
from braket_evqkan.model.chain import NetworkChain
from braket_evqkan.network import postselected_states
from braket_evqkan.options import RunOptions
from braket_evqkan.runs.measurer import ExactMeasurer
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.side_by_side import SiteMeasurer
from tests.runs.networks import MISREADING, PRESETS, SUM, MisreadingSampler, measure, random_network

EXACT, LOCAL = find_profile("exact"), find_profile("local")


def expecting_meters(options):
    sampler = SimulatedSampler(LOCAL, expected=True)
    return ExactMeasurer(), SiteMeasurer(sampler, DeviceSetup(LOCAL, options))


@given(
    seed=st.integers(0, 2**32),
    preset=st.sampled_from(list(PRESETS)),
    n_layers=st.integers(1, 3),
    n_qubits=st.integers(2, 3),
    synthesis=st.sampled_from(["compact", "split", "toffoli"]),
)
def test_expected_counts_give_the_engines_outputs_and_one_covariance(
    seed, preset, n_layers, n_qubits, synthesis
):
    trained = random_network(seed, preset, n_layers, (SUM, "Z0"), 0.5, n_qubits)
    x, options = np.random.default_rng(seed).random((2, 4)), RunOptions(synthesis=synthesis)
    outputs, acceptance = trained.network.evaluate(trained.params, x)

    ours, brakets = (
        measure(trained, x, 1000, options, LOCAL, m) for m in expecting_meters(options)
    )

    for found in (ours, brakets):
        np.testing.assert_allclose(found.values, outputs, atol=1e-9)
        np.testing.assert_allclose(found.acceptance, acceptance, atol=1e-9)
    np.testing.assert_allclose(ours.covariance, brakets.covariance, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("synthesis", ["compact", "split"])
@pytest.mark.parametrize("kept", [40, 2000])
@pytest.mark.parametrize(
    ("preset", "n_layers", "spread", "outputs"),
    [
        ("default", 1, 1.5, ("Z0 Z1", "Z0 Z2", "Z0")),
        ("default", 1, 3.0, (SUM,)),
        ("default", 3, 0.7, ("Z0 Z1",)),
        ("paper", 1, 0.3, ("Z0 Z1",)),
        ("paper", 3, 0.1, (SUM,)),
        ("paper", 3, 0.8, ("Z0 Z1",)),
    ],
)
def test_intervals_cover_in_93_to_97_percent(preset, n_layers, spread, outputs, kept, synthesis):
    generator, covered = np.random.default_rng(1), []
    for seed in range(8):
        trained = random_network(seed, preset, n_layers, outputs, spread)
        x = generator.random((800, 4))
        exact, acceptance = trained.network.evaluate(trained.params, x)
        shots = np.ceil(kept / acceptance).astype(int)
        measurer = ExactMeasurer(generator)
        found = measure(trained, x, shots, RunOptions(synthesis=synthesis), EXACT, measurer)
        covered.append(np.abs(found.values - exact) <= 1.96 * found.stderr)

    assert 0.93 <= np.mean(covered) <= 0.97


def test_the_covariance_of_deep_outputs_is_their_scatter_over_repeated_runs():
    trained = random_network(3, "default", 3, ("Z0 Z1", "Z0 Z1 + Z0"), 1.5)
    x = np.full((4000, 4), 0.3)

    found = measure(trained, x, 10**6, RunOptions(), EXACT, ExactMeasurer(np.random.default_rng(0)))

    np.testing.assert_allclose(np.cov(found.values.T), found.covariance.mean(axis=0), rtol=0.1)


@pytest.mark.parametrize(("n_layers", "synthesis"), [(1, "split"), (2, "compact")])
def test_intervals_cover_once_unequal_readout_errors_are_corrected(n_layers, synthesis):
    """A short calibration makes its own noise as large as that of the rows."""
    generator, options = np.random.default_rng(0), RunOptions(synthesis=synthesis)
    setup, shots, covered, raw = DeviceSetup(MISREADING, options), np.full(2, 4000), [], []
    for seed in range(400):
        trained = random_network(seed, "default", n_layers, spread=1.5, n_qubits=2)
        x = generator.random((2, 4))
        measurer = SiteMeasurer(MisreadingSampler(generator), setup)
        found = measure(trained, x, shots, options, MISREADING, measurer)
        exact, _ = trained.network.evaluate(trained.params, x)
        covered.append(np.abs(found.values - exact) <= 1.96 * found.stderr)
        raw.append(np.abs(found.raw - exact) <= 1.96 * found.stderr)

    assert 0.93 <= np.mean(covered) <= 0.97
    assert np.mean(raw) < 0.8


def test_a_lost_row_is_not_measured_again_and_spoils_no_other():
    trained, x = random_network(0, n_layers=3, spread=3), np.random.default_rng(0).random((200, 4))
    measurer = ExactMeasurer(np.random.default_rng(0))
    measurer.log = []

    found = measure(trained, x, 8, RunOptions(), EXACT, measurer)

    rows = [len(probe.rows) for each in measurer.log for probe in each.probes]
    assert 200 == rows[0] > rows[1] > rows[2] > np.sum(~found.lost) > 0
    np.testing.assert_array_equal(found.lost, found.kept == 0)
    assert (found.stderr[~found.lost] > 0).all()
    assert (found.shots == 8).all()


def test_any_paulis_after_any_angles_give_the_ratio_and_its_denominator():
    trained = random_network(0, "paper", 2, ("Y0 Z2", "Z0 X1", "Z2"))
    generator, shots = np.random.default_rng(0), np.full(3, 100)
    start, angles = generator.normal(size=(3, 3, 2)), generator.normal(size=(3, 2, 4, 4))
    paulis = ["YIZ", "ZXI", "IIZ"]
    letters = {
        "I": np.eye(2),
        "X": [[0, 1], [1, 0]],
        "Y": [[0, -1j], [1j, 0]],
        "Z": np.diag([1, -1]),
    }
    matrices = [np.kron(letters[c], np.kron(letters[b], letters[a])) for a, b, c in paulis]
    states = postselected_states(start, angles)
    numerators = np.einsum("ra,pab,rb->rp", states.conj(), matrices, states).real
    chain = NetworkChain(trained.network, trained.params)
    settings = chain.rounds(shots, DeviceSetup(LOCAL, RunOptions()))[-1].settings

    for measurer in expecting_meters(RunOptions()):
        found = measurer.measure(
            [
                Probe(
                    family=each.family,
                    paulis=each.paulis,
                    angles=(start, angles),
                    row_shots=shots,
                    rows=np.arange(3),
                )
                for each in settings
            ]
        )

        for setting, estimate in zip(settings, found, strict=True):
            own = numerators[:, [paulis.index(pauli) for pauli in setting.paulis]]
            np.testing.assert_allclose(
                estimate.values * estimate.acceptance[:, None], own, atol=1e-10
            )
            np.testing.assert_allclose(estimate.acceptance, (abs(states) ** 2).sum(axis=1))
    assert sorted(pauli for setting in settings for pauli in setting.paulis) == sorted(paulis)
    assert [setting.family.synthesis for setting in settings] == ["split", "compact"]
