import numpy as np
import pytest

from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.gates import Gate, gate, rotation
from braket_evqkan.devices.check import CircuitError, check_circuits
from braket_evqkan.devices.profile import find_profile
from tests.circuits.outcomes import real_profile

PULSE = Gate("gpi", (0,), (0.0,))


def batch(*gates, verbatim=True, measured=None):
    qubits = sorted({qubit for step in gates for qubit in step.qubits})
    return CircuitBatch(gates, tuple(measured or qubits), verbatim=verbatim)


@pytest.mark.parametrize(
    ("device", "circuits", "shots", "message"),
    [
        ("ionq", batch(PULSE), 99, "100 to 5,000 shots .* not 99"),
        ("ionq", batch(PULSE), np.array([100, 5001]), "not 5,001"),
        ("ionq", batch(*[PULSE] * 2001), 100, "2,001 gates, and ionq takes at most 2,000"),
        ("ionq", batch(rotation("z", 0, 0.1)), 100, "does not take rz inside"),
        ("ionq", batch(PULSE, verbatim=False), 100, "does not take gpi outside"),
        ("ionq", batch(gate("cz", 0, 1), verbatim=False), 100, "does not take cz"),
        ("ionq", batch(PULSE, PULSE.on(2)), 100, r"in order, not \(0, 2\)"),
        ("ionq", batch(PULSE, measured=[0, 1]), 100, "Qubit 1 has no gate"),
        ("ionq", batch(*map(PULSE.on, range(37))), 100, "37 qubits, and ionq takes at most 36"),
        ("rigetti", batch(rotation("x", 0, 1.570796326794896)), 10, "exactly ±π/2 or ±π"),
        ("rigetti", batch(rotation("x", 0, np.array([np.pi, 0.3]))), 10, "not 0.3"),
        ("rigetti", batch(rotation("z", 0, np.array([0, np.inf]))), 10, "not finite"),
        ("rigetti", batch(gate("cz", 0, 2)), 10, "no working edge between qubits 0 and 2"),
        ("rigetti", batch(rotation("z", 8, 0.1)), 10, "no working qubit 8"),
        ("emulator:rigetti", batch(gate("h", 0), verbatim=False), 10, "verbatim box"),
        ("dm1", batch(gate("h", 17), verbatim=False), 10, "no qubit 17"),
    ],
)
def test_each_broken_rule_is_named(device, circuits, shots, message):
    with pytest.raises(CircuitError, match=message):
        check_circuits(circuits, shots, find_profile(device))


def test_a_listed_edge_that_is_out_of_service_is_refused(shared_file):
    profile = real_profile(shared_file, "rigetti")
    check_circuits(batch(gate("cz", 19, 20)), 50_000, profile)
    with pytest.raises(CircuitError, match="no working edge between qubits 18 and 19"):
        check_circuits(batch(gate("cz", 18, 19)), 10, profile)
