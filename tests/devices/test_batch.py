from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from braket_evqkan.cost.prices import usage
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.profile import ProgramSetLimits, find_profile
from braket_evqkan.errors import InputError

RIGETTI, IONQ = find_profile("rigetti"), find_profile("ionq")
NO_SETS = replace(IONQ, program_sets=None)
SETS_WITH_A_MINIMUM = replace(IONQ, program_sets=ProgramSetLimits(100, 2500, 200_000))


def batch(circuits, shots, gates=20, count=1):
    return Batch(shots, circuits, gates=gates, qubits=3, repeats=count)


def shapes(profile, *batches):
    return [(*tasks, each[1]) for each in batches for tasks in batch(*each).tasks(profile)]


@pytest.mark.parametrize(
    ("profile", "batches", "expected"),
    [
        (RIGETTI, [(100, 2000)], [(1, 100, 2000)]),
        (RIGETTI, [(101, 1000)], [(1, 100, 1000), (1, 1, 1000)]),
        (RIGETTI, [(100, 2001)], [(1, 99, 2001), (1, 1, 2001)]),
        (RIGETTI, [(4, 1000), (4, 1000)], [(1, 4, 1000), (1, 4, 1000)]),
        (RIGETTI, [(100, 100, 4000)], [(4, 24, 100), (1, 4, 100)]),
        (NO_SETS, [(3, 5000)], [(3, 1, 5000)]),
        (RIGETTI, [(101, 1000, 20, 3)], [(3, 100, 1000), (3, 1, 1000)]),
        (SETS_WITH_A_MINIMUM, [(124, 100)], [(1, 100, 100), (24, 1, 100)]),
    ],
)
def test_known_packings(profile, batches, expected):
    assert shapes(profile, *batches) == expected


@settings(max_examples=100)
@given(
    st.sampled_from([RIGETTI, NO_SETS, SETS_WITH_A_MINIMUM]),
    st.integers(0, 250),
    st.integers(100, 5000),
    st.sampled_from([20, 4000]),
    st.integers(1, 3),
)
def test_tasks_keep_every_limit_and_run_every_circuit_once(profile, circuits, shots, gates, count):
    asked, sets = batch(circuits, shots, gates, count), profile.program_sets

    tasks = asked.tasks(profile)

    for _, size in tasks:
        assert size * gates * 50 < 5_000_000
        if size > 1:
            assert size <= sets.max_executables
            assert sets.min_total_shots <= size * shots <= sets.max_total_shots
    assert sum(number * size for number, size in tasks) == circuits * count
    assert usage([asked], profile) == (sum(n for n, _ in tasks), circuits * count * shots, 0)


def test_a_circuit_beyond_the_payload_is_refused():
    with pytest.raises(InputError, match=r"200,000 gates.*5 MB"):
        shapes(RIGETTI, (1, 100, 200_000))
