from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan import estimate_cost
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.options import RunOptions
from braket_evqkan.runs.packing import Packer, pack, slots_for
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.site_noise import SiteNoise

RIGETTI, IONQ = find_profile("rigetti"), replace(find_profile("ionq"), program_sets=None)


def worth(slots, shots, strata):
    """The shots that would give the same variance if the strata shared them equally."""
    each = np.bincount(np.arange(slots) % strata, minlength=strata) * shots
    return strata**2 / np.sum(1 / each)


@given(st.integers(1, 10**5), st.integers(25, 2000), st.sampled_from([1, 2, 4, 8]))
def test_a_row_gets_the_fewest_slots_that_are_worth_its_shots(needed, shots, strata):
    slots = int(slots_for(np.array(needed), np.array(shots), strata))

    assert worth(slots, shots, strata) >= needed - 1e-6
    assert slots == strata or worth(slots - 1, shots, strata) < needed


@given(
    st.dictionaries(st.integers(1, 10**5), st.integers(1, 3000), min_size=1, max_size=6),
    st.sampled_from([RIGETTI, IONQ]),
    st.integers(1, 35),
)
def test_every_row_has_room_and_every_batch_fits_a_task(asked, profile, n_sites):
    levels, rows = zip(*sorted(asked.items()), strict=True)

    setup, noise = DeviceSetup(profile, RunOptions()), SiteNoise(n_sites, moments=(1.25, 1.5))

    packings = pack(Packer(setup, Shape(3, 1, "uniform", "ZZZ", "split"), noise), levels, rows, 4)

    assert sum((packing.levels for packing in packings), ()) == levels
    for one in packings:
        taken = sum(asked[level] * n for level, n in zip(one.levels, one.slots, strict=True))
        assert (
            0 <= sum(each.repeats * each.size for each in one.batches) * n_sites - taken < n_sites
        )
        for batch in one.batches:
            assert profile.min_shots <= batch.circuit_shots <= profile.max_shots
            if profile is RIGETTI:
                assert batch.n_circuits <= 100
                assert batch.n_circuits * batch.circuit_shots <= 200_000


@pytest.mark.parametrize("device", ["ionq", "rigetti"])
@pytest.mark.parametrize("rows", [5, 200, 10_000])
def test_more_shots_never_cause_a_jump_in_price(device, rows):
    for shots in (39, 99, 100, 233, 266, 399, 400, 800, 8000, 20_000):
        fewer, more = (estimate_cost(None, rows, device, n) for n in (shots, shots + 1))
        assert 1 <= more.expected / fewer.expected <= Decimal("1.05")
        # The reserve is rounded up to whole circuits.
        assert Decimal("0.995") <= more.total / fewer.total <= Decimal("1.05")


@pytest.mark.parametrize("device", ["ionq", "rigetti"])
@pytest.mark.parametrize("amount", [{"shots": 100}, {"shots": 4000}, {"precision": 0.05}])
@pytest.mark.parametrize("sizes", [{}, {"n_layers": 3}, {"synthesis": "compact"}])
def test_no_run_is_dearer_than_on_one_site(device, amount, sizes):
    for rows in (5, 200):
        one = estimate_cost(None, rows, device, copies=1, **amount, **sizes)
        for copies in (2, 4, "auto"):
            many = estimate_cost(None, rows, device, copies=copies, **amount, **sizes)
            assert many.expected <= one.expected
        assert many.total <= one.total
