import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from braket_evqkan.cost.batching import Demand, Packing
from braket_evqkan.errors import InputError

RIGETTI = Packing(10, 50_000, 100, 1, 200_000, fee_in_shots=705)
IONQ = Packing(100, 5000)
SETS_WITH_A_MINIMUM = Packing(100, 5000, 100, 2500, 200_000, fee_in_shots=3)

demand_lists = st.lists(
    st.builds(
        Demand,
        st.just("prediction"),
        st.integers(0, 250),
        st.integers(100, 3000) | st.integers(100, 120_000),
        st.sampled_from([20, 4000]),
        st.just(3),
    ),
    max_size=6,
)


def shapes(packing, *demands):
    groups = packing.pack(Demand("prediction", *demand) for demand in demands)
    return [(group.tasks, group.circuits, group.shots) for group in groups]


@pytest.mark.parametrize(
    ("packing", "demands", "expected"),
    [
        (RIGETTI, [(100, 2000)], [(1, 100, 2000)]),
        (RIGETTI, [(101, 1000)], [(1, 100, 1000), (1, 1, 1000)]),
        (RIGETTI, [(100, 2001)], [(1, 99, 2001), (1, 1, 2001)]),
        (RIGETTI, [(1, 50_001)], [(1, 2, 25_001)]),
        (RIGETTI, [(4, 1000), (4, 900)], [(1, 8, 1000)]),
        (RIGETTI, [(4, 1000), (4, 800)], [(1, 4, 1000), (1, 4, 800)]),
        (RIGETTI, [(100, 100, 4000)], [(4, 24, 100), (1, 4, 100)]),
        (IONQ, [(3, 5000)], [(3, 1, 5000)]),
        (IONQ, [(3, 5001)], [(3, 1, 2501), (3, 1, 2500)]),
        (SETS_WITH_A_MINIMUM, [(124, 100)], [(1, 100, 100), (24, 1, 100)]),
    ],
)
def test_known_packings(packing, demands, expected):
    assert shapes(packing, *demands) == expected


@settings(max_examples=100)
@given(st.sampled_from([RIGETTI, IONQ, SETS_WITH_A_MINIMUM]), demand_lists)
def test_tasks_keep_every_limit_and_give_every_piece_its_shots(packing, demands):
    groups = packing.pack(demands)
    for group in groups:
        assert packing.min_shots <= group.shots <= packing.max_shots
        assert group.circuits <= packing.max_circuits
        assert group.circuits * group.gates * 50 < 5_000_000
        if group.circuits > 1:
            assert packing.min_set_shots <= group.circuits * group.shots <= packing.max_set_shots
    needed = []
    for demand in demands:
        pieces = [shots for number, shots in packing.pieces(demand.shots) for _ in range(number)]
        assert sum(pieces) == demand.shots
        needed += pieces * demand.circuits
    offered = [group.shots for group in groups for _ in range(group.tasks * group.circuits)]
    assert all(a >= b for a, b in zip(offered, sorted(needed, reverse=True), strict=True))


@given(demand_lists)
def test_the_order_and_division_of_demands_do_not_matter(demands):
    one_by_one = [
        Demand(d.purpose, 1, d.shots, d.gates, d.qubits) for d in demands for _ in range(d.circuits)
    ]
    assert RIGETTI.pack(reversed(one_by_one)) == RIGETTI.pack(demands)


@given(demand_lists)
def test_padding_never_costs_more_than_it_saves(demands):
    def cost(packing):
        return sum(g.tasks * (705 + g.circuits * g.shots) for g in packing.pack(demands))

    assert cost(RIGETTI) <= cost(Packing(10, 50_000, 100, 1, 200_000))


def test_rows_that_all_differ_in_shots_still_share_sets():
    groups = shapes(RIGETTI, *((4, shots) for shots in range(500, 1500)))
    assert sum(tasks for tasks, _, _ in groups) == 40


def test_a_circuit_beyond_the_payload_is_refused():
    with pytest.raises(InputError, match=r"200,000 gates.*5 MB"):
        shapes(RIGETTI, (1, 100, 200_000))
