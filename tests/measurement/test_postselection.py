import numpy as np
import pytest
from braket.circuits import Circuit
from braket.devices import LocalSimulator
from braket.program_sets import ProgramSet
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from braket_evqkan import ResultWarning
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import PostselectionError, postselect


def test_qubits_are_found_through_the_results_own_order():
    circuit = Circuit().x(5).h(2).cnot(2, 7).measure([7, 5, 2])
    result = LocalSimulator().run(circuit, shots=200).result()

    found = postselect(result, "2*Z0 + 0.5*Z1 + 1", work=[5, 7], postselected=[2])

    assert found.value == pytest.approx(-2 + 0.5 + 1)
    assert found.kept == result.measurement_counts["010"]
    assert found.acceptance == found.kept / 200
    assert 0 < found.stderr < 0.2


def test_a_program_set_gives_a_row_for_each_entry_and_keeps_the_others_of_a_lost_one():
    circuits = [Circuit().x(0).i(1), Circuit().i(0).x(1), Circuit().i(0).i(1)]
    result = LocalSimulator().run(ProgramSet(circuits), shots=30).result()

    with pytest.warns(ResultWarning, match=r"None of 10 shots passed postselection in rows \[1\]"):
        found = postselect(result, "Z0", work=[0], postselected=[1])

    np.testing.assert_array_equal(found.value, [-1, np.nan, 1])
    assert found.kept.tolist() == [10, 0, 10]
    assert postselect(result[0][0], "Z0", work=[0]).value == -1
    with pytest.raises(PostselectionError, match=r"None of 10 shots .* try 300 shots"):
        postselect(result[1][0], "Z0", work=[0], postselected=[1])


@given(st.integers(0, 2**32))
def test_value_and_error_equal_those_of_a_loop_over_the_shots_of_a_split(seed):
    """Two circuits stand for qubit 1 being 0 and 1. They read qubit 0 and an ancilla."""
    generator = np.random.default_rng(seed)
    table = np.array([generator.multinomial(n, generator.dirichlet([3] * 4)) for n in (9e4, 2e4)])
    kept = [np.repeat([1, 0, 1, 0], row) for row in table]
    z0 = [np.repeat([1, 1, -1, -1], row) for row in table]
    scores = [keep * (z * sign + 0.5 * z) for keep, z, sign in zip(kept, z0, (1, -1), strict=True)]
    total = sum(keep.mean() for keep in kept)
    value = sum(score.mean() for score in scores) / total
    variance = sum(np.var(s - value * k) / len(s) for s, k in zip(scores, kept, strict=True))

    found = postselect(Counts.from_table([3, 8], table), "Z0 Z1 + 0.5*Z0", [3, None], [8])

    assert found.value == pytest.approx([value], abs=1e-12)
    assert found.stderr == pytest.approx([np.sqrt(variance) / total], rel=2e-3)


@pytest.mark.parametrize("kept", [5, 10, 30, 100, 1000])
def test_exact_binomial_coverage_holds_for_few_survivors_and_near_the_ends(kept):
    ups = np.arange(kept + 1)
    table = np.column_stack([ups, np.full(kept + 1, 50), kept - ups, 0 * ups])
    found = postselect(Counts.from_table([0, 1], table), "Z0", [0], [1])

    def coverage(truths):
        covered = np.abs(found.value - truths[:, None]) <= 1.96 * found.stderr
        return (binom.pmf(ups, kept, (1 + truths[:, None]) / 2) * covered).sum(axis=1).mean()

    assert found.stderr.min() > 0
    assert 0.93 <= coverage(np.linspace(-0.9, 0.9, 999)) <= 0.975
    assert coverage(np.linspace(0.9, 1, 999)) >= 0.945


@pytest.mark.parametrize(
    ("observable", "work", "postselected", "message"),
    [
        ("Z0 + X0", [0], [], "needs the settings Z, X"),
        ("Z0", [4], [], "Qubit 4 was not measured"),
        ("Z0", [0], [0], "each qubit once"),
        ("Z0", [0, None], [], "takes 2 circuits, but there are 1"),
    ],
)
def test_a_request_that_the_result_cannot_answer_is_refused(
    observable, work, postselected, message
):
    with pytest.raises(InputError, match=message):
        postselect(Counts.from_dicts([0, 1], [{"00": 1}]), observable, work, postselected)


def test_a_failed_task_and_results_on_different_qubits_are_refused():
    with pytest.raises(InputError, match="NoneType holds no shots"):
        postselect(None, "Z0", [0])
    with pytest.raises(InputError, match="same qubits in the same order"):
        postselect([Counts.from_dicts([q], [{"0": 1}]) for q in (0, 1)], "Z0", [0])
