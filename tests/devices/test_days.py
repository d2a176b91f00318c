"""Wide circuits on the emulators, on each kind of day, and devices of the user's own."""

import numpy as np
import pytest
from braket.circuits import Circuit, Gate, Noise
from braket.circuits.noise_model import GateCriteria, MeasureCriteria, NoiseModel
from braket.device_schema.rigetti import RigettiDeviceCapabilitiesV2
from braket.devices import LocalSimulator
from braket.emulation.local_emulator import LocalEmulator

from braket_evqkan.circuits.batch import CircuitBatch, WideBatch
from braket_evqkan.circuits.gates import gate, rotation
from braket_evqkan.devices.compiler import compile_circuits
from braket_evqkan.devices.days import draw_faults
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import SimulatedSampler, probabilities
from braket_evqkan.errors import InputError
from tests.cost.paid_work import batch_of
from tests.devices.test_simulator import run_exactly

QUARTER = np.pi / 2
LISTED = find_profile("emulator:rigetti")


def disjoint_edges(chip):
    taken = set()
    for pair in sorted(chip.edge_errors, key=chip.edge_errors.get):
        if pair[1] in chip.neighbours.get(pair[0], ()) and taken.isdisjoint(pair):
            taken.update(pair)
            yield pair


def entangled(first, second, phases):
    """With a phase of π, a Bell pair whose qubits differ; with 0, one whose qubits agree."""
    gates = [rotation("x", first, QUARTER), rotation("x", second, QUARTER)]
    gates += [gate("cz", first, second), rotation("z", second, phases + np.pi)]
    return CircuitBatch(
        (*gates, rotation("x", second, QUARTER)), (first, second), len(phases), True
    )


def dense(counts):
    table = np.zeros((len(counts), 2 ** len(counts.measured_qubits)))
    for row, found in zip(table, counts.to_dicts(), strict=True):
        row[[int(key, 2) for key in found]] = list(found.values())
    return table


def chances(profile, *batches):
    [reply] = SimulatedSampler(profile, expected=True).sample([batch_of(batches, 1)]).replies
    return [dense(found) for parts in reply for found in parts]


def test_each_part_gets_its_own_answers_in_order():
    rng, pairs = np.random.default_rng(0), list(disjoint_edges(LISTED.chip))
    wide = [WideBatch.join([entangled(*p, rng.uniform(0, 6, n)) for p in pairs]) for n in (2, 3)]
    local = find_profile("local")
    expected = [probabilities(part, local) for batch in wide for part in batch.parts]
    assert len(wide[0].qubits) > 80
    for found, exact in zip(chances(local, *wide), expected, strict=True):
        np.testing.assert_allclose(found, exact, atol=1e-12)


def test_a_rough_day_equals_a_braket_circuit_with_its_faults_written_out():
    profile = find_profile("emulator:rigetti:rough:3")
    faults, pairs = draw_faults(profile.chip, profile.day), list(disjoint_edges(profile.chip))
    wide = WideBatch.join([entangled(*pair, np.array([0.7])) for pair in pairs])
    part, circuit = wide.parts[4], Circuit()
    for name, qubits, angles in part.gates:
        error = faults.gate_error(qubits, part.qubits, frozenset(wide.qubits))
        if name == "cz":
            circuit.cz(*qubits).cphaseshift(*qubits, faults.phases[qubits])
            circuit.two_qubit_depolarizing(*qubits, error * 5 / 4)
        else:
            stretch = 1 + faults.over_rotations[qubits[0]] * (name == "rx")
            getattr(circuit, name)(*qubits, float(np.ravel(angles)[0]) * stretch)
            circuit.depolarizing(*qubits, error * 3 / 2)
    misreads = faults.misreads[list(part.qubits)]
    confusion = np.kron(*([[1 - up, down], [up, 1 - down]] for up, down in misreads))
    expected = confusion @ run_exactly(circuit, part.qubits, "braket_dm")
    np.testing.assert_allclose(chances(profile, wide)[4][0], expected, atol=1e-12)
    assert misreads[:, 1] == pytest.approx(4 * misreads[:, 0])


def test_days_get_worse_and_a_bad_one_spares_only_spaced_sites():
    parts = [entangled(*pair, np.zeros(1)) for pair in disjoint_edges(LISTED.chip)]
    ideal = probabilities(parts[0], find_profile("local"))[0] > 0.1

    def right(day, *batches):
        found = chances(find_profile(f"emulator:rigetti:{day}"), *batches)
        return np.array(found)[:, 0, ideal].sum(axis=1)

    listed, rough, bad = (right(day, WideBatch.join(parts)) for day in ("listed", "rough", "bad"))
    assert np.median(listed) > np.median(rough) + 0.02 > np.median(bad) + 0.14
    assert np.mean(listed < 0.7) < np.mean(rough < 0.7) < 0.4
    assert np.sort(right("bad", *parts))[-5] > 0.85 > bad.max()
    assert np.array_equal(rough, right("rough:0", WideBatch.join(parts)))
    assert not np.allclose(rough, right("rough:1", WideBatch.join(parts)), atol=0.05)


@pytest.mark.parametrize(("day", "drift"), [("listed", 0), ("rough", 0.08)])
def test_readout_drifts_between_bundles_and_not_within_one(day, drift):
    flipped = CircuitBatch((rotation("x", 10, np.pi),), (10,), 2, verbatim=True)
    requests = [batch_of([flipped, flipped], 10**10)] * 200
    found = SimulatedSampler(find_profile(f"emulator:rigetti:{day}"), 0).sample(requests).replies
    misread = np.log([dense(counts)[:, 0] for reply in found for [counts] in reply]).reshape(200, 4)
    assert misread.std(axis=1).max() < 1e-3
    assert misread[:, 0].std() == pytest.approx(drift, abs=0.015)


def test_a_device_of_the_users_own_runs_with_its_noise():
    noise = NoiseModel().add_noise(Noise.BitFlip(0.3), GateCriteria(Gate.X))
    noise.add_noise(Noise.BitFlip(0.1), MeasureCriteria(qubits=[1]))
    profile = find_profile(LocalSimulator("braket_dm", noise_model=noise))
    batch = CircuitBatch((gate("x", 0), rotation("y", 1, np.array([0, np.pi]))), (1, 0), 2)
    [[[counts]]] = SimulatedSampler(profile).sample([batch_of([batch], 4000)]).replies
    assert (profile.noisy, profile.paid, counts.shots.tolist()) == (True, False, [4000, 4000])
    ones = counts.table @ counts.bits([0, 1]).astype(float) / counts.shots[:, None]
    np.testing.assert_allclose(ones, [[0.7, 0.1], [0.7, 0.9]], atol=0.045)


def test_brakets_own_emulator_gets_native_gates():
    properties = RigettiDeviceCapabilitiesV2.parse_raw(LISTED.document)
    profile = find_profile(LocalEmulator.from_device_properties(properties))
    batch = compile_circuits(CircuitBatch.from_braket(Circuit().h(0).cnot(0, 1)), profile)
    [[[counts]]] = SimulatedSampler(profile).sample([batch_of([batch], 4000)]).replies
    np.testing.assert_allclose(dense(counts) / 4000, probabilities(batch, LISTED), atol=0.045)
    with pytest.raises(InputError, match="does not say which gates and qubits"):
        find_profile(LocalEmulator.from_json(LISTED.document))
    with pytest.raises(InputError, match="does not run gate circuits"):
        find_profile(LocalSimulator("braket_ahs"))
