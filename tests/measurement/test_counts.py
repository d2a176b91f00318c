import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts

outcomes = st.text("01", min_size=70, max_size=70)


@given(st.lists(st.dictionaries(outcomes, st.integers(1, 10**9), max_size=5), max_size=4))
def test_dicts_survive_a_round_trip_on_more_qubits_than_an_integer_holds(dicts):
    counts = Counts.from_dicts(range(70), dicts)

    assert json.loads(json.dumps(counts.to_dicts())) == dicts
    assert counts.shots.tolist() == [sum(one.values()) for one in dicts]


def test_a_table_has_its_first_qubit_as_the_most_significant_bit():
    counts = Counts.from_table([9, 4], np.array([[0, 7, 2, 0]]))

    assert counts.to_dicts() == [{"01": 7, "10": 2}]
    assert counts.bits([4]).tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("qubits", "counts", "message"),
    [
        ([0, 1], {"011": 1}, "not a string of 2 bits"),
        ([0, 1, 2], {"021": 1}, "not a string of 3 bits"),
        ([0], {1: 1}, "not a string of 1 bits"),
        ([0], {"1": -1}, "none of them negative"),
        ([0], {"1": "many"}, "numbers of shots"),
        ([0, 0], {"11": 1}, "each qubit once"),
    ],
)
def test_malformed_counts_are_refused(qubits, counts, message):
    with pytest.raises(InputError, match=message):
        Counts.from_dicts(qubits, [counts])


def test_a_result_of_probabilities_keeps_outcomes_below_half_a_shot():
    from braket.circuits import Circuit
    from braket.default_simulator import StateVectorSimulator
    from braket.tasks import GateModelQuantumTaskResult

    reply = StateVectorSimulator().run(Circuit().h(0).h(1).to_ir("OPENQASM"), shots=100)
    reply.measurements = None
    reply.measurementProbabilities = {"00": 0.57, "01": 0.426, "11": 0.004}

    counts = Counts.from_result(GateModelQuantumTaskResult.from_object(reply))

    assert counts.to_dicts() == [{"00": 57, "01": 42.6, "11": 0.4}]
