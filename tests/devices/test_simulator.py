import numpy as np
import pytest
from braket.circuits import Circuit, Gate, Noise
from braket.devices import LocalSimulator
from braket.emulation.local_emulator import LocalEmulator
from scipy.stats import chisquare

from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.devices import emulator as emulation
from braket_evqkan.devices.compiler import calibration_circuits, compile_circuits, compile_shape
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import probabilities, require_simulable
from braket_evqkan.errors import InputError
from tests.circuits.outcomes import DOCUMENTS, random_angles, real_profile

LOCAL = find_profile("local")
SHAPE = Shape(2, 2, "ry_rx", "YX", "compact")
EMULATED = [("ionq", False), ("rigetti", False), *((name, True) for name in DOCUMENTS)]


def run_exactly(circuit, measured_qubits, backend):
    """`LocalSimulator.run` on the circuit's gates and noise, readout flips included."""
    labels = {qubit: k for k, qubit in enumerate(sorted(circuit.qubits))}
    bare = Circuit().i(labels.values())
    for step in circuit.instructions:
        if isinstance(step.operator, Gate | Noise):
            bare.add_instruction(step, target_mapping=labels)
    found = LocalSimulator(backend).run(bare.probability(), shots=0).result().values[0]
    read = [labels[qubit] for qubit in measured_qubits]
    return np.einsum(found.reshape([2] * len(labels)), range(len(labels)), read).ravel()


def partly_measured():
    circuit = Circuit().ry(0, 0.4).rx(2, 1.1).h(5).cnot(0, 5).cz(2, 5).rx(5, 0.8).cnot(5, 0).x(6)
    return circuit.measure([5, 3, 0, 6])


def test_local_equals_local_simulator_run():
    ours = compile_shape(SHAPE, LOCAL).bind(*random_angles(SHAPE, 0))
    for batch in (ours, CircuitBatch.from_braket(partly_measured())):
        expected = [run_exactly(c, batch.measured_qubits, "default") for c in batch.to_braket()]
        np.testing.assert_allclose(probabilities(batch, LOCAL), expected, atol=1e-13, rtol=0)


@pytest.mark.parametrize(("provider", "real"), EMULATED)
def test_emulation_equals_the_circuit_that_local_emulator_runs(shared_file, provider, real):
    profile = real_profile(shared_file, provider) if real else find_profile(f"emulator:{provider}")
    emulator = LocalEmulator.from_json(profile.document)
    ours = compile_shape(SHAPE, profile).bind(*random_angles(SHAPE, 0))
    for batch in (ours, compile_circuits(CircuitBatch.from_braket(partly_measured()), profile)):
        noisy = emulator.transform(batch[-1].to_braket()[0])
        expected = run_exactly(noisy, batch.measured_qubits, "braket_dm")
        found = probabilities(batch, profile)[-1]
        np.testing.assert_allclose(found, expected, atol=1e-12, rtol=0)
        assert abs(found - probabilities(batch, LOCAL)[-1]).sum() > 0.01


def test_the_counts_of_local_emulator_run_follow_our_probabilities():
    profile = find_profile("emulator:rigetti")
    shape = Shape(3, 1, "uniform", "ZZZ", "split")
    batch = compile_shape(shape, profile).bind(*random_angles(shape, 0, rows=1))[0]
    result = LocalEmulator.from_json(profile.document).run(batch.to_braket()[0], 20_000).result()
    assert tuple(result.measured_qubits) == batch.measured_qubits
    counts = [result.measurement_counts[f"{outcome:03b}"] for outcome in range(8)]
    # The emulator takes no seed. Without the readout flips the p-value is below 1e-100.
    assert chisquare(counts, 20_000 * probabilities(batch, profile)[0]).pvalue > 1e-9


def test_calibration_circuits_show_the_profiles_readout_error():
    profile = find_profile("emulator:rigetti")
    found = probabilities(calibration_circuits([10], profile), profile)
    error = profile.chip.readout_errors[10]
    gates = 2 * profile.chip.gate_errors[10]
    assert error < found[0, 1] < error + 1.5 * gates
    assert error < found[1, 0] < error + 1.5 * gates


def test_circuits_give_the_same_in_one_chunk_and_in_many(monkeypatch):
    profile = find_profile("emulator:ionq")
    batch = compile_shape(SHAPE, profile).bind(*random_angles(SHAPE, 0, rows=5))
    whole = probabilities(batch, profile)
    monkeypatch.setattr(emulation, "_CHUNK", 512)
    np.testing.assert_allclose(probabilities(batch, profile), whole, atol=1e-15, rtol=0)
    assert probabilities(batch[:0], profile).shape == (0, 16)


def test_what_is_too_large_is_refused_with_its_size():
    profile = find_profile("emulator:ionq")
    template = compile_shape(Shape(4, 2, "ry", "ZZZZ", "toffoli"), profile)
    with pytest.raises(InputError, match=r"too wide to emulate: on its 15 qubits .* 1,024 MiB"):
        require_simulable(template, profile)
    wide = CircuitBatch.from_braket(Circuit().h(range(25)))
    with pytest.raises(InputError, match="25 qubits, and local takes at most 24"):
        probabilities(wide, LOCAL)
    many = CircuitBatch.from_braket([Circuit().h(range(24))] * 5)
    with pytest.raises(InputError, match="at most 4 circuits at a time"):
        probabilities(many, LOCAL)
    with pytest.raises(InputError, match="ionq does not simulate"):
        probabilities(wide, find_profile("ionq"))
