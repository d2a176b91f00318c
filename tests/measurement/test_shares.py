import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import MissingOutcomes, key_padding, shots_from_shares

histograms = st.lists(st.integers(1, 16), min_size=2, max_size=60).map(np.array)


@given(histograms, st.integers(3, 17))
def test_enough_decimals_give_back_the_exact_counts(counts, decimals):
    found = shots_from_shares((counts / counts.sum()).round(decimals), counts.sum())
    assert found.dtype.kind == "i"
    assert found.tolist() == counts.tolist()


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=60).map(np.array), st.integers(2, 5))
def test_any_rounding_gives_all_the_shots_and_stays_within_it(counts, decimals):
    shots = counts.sum()
    found = shots_from_shares((counts / shots).round(decimals), shots)
    assert found.sum() == pytest.approx(shots)
    assert abs(found - counts).max() <= shots / 10**decimals + 1e-6


def test_outcomes_whose_shares_were_rounded_to_nothing_still_count():
    counts = np.array([1] * 1990 + [510])
    assert shots_from_shares((counts / 2500).round(3), 2500) == pytest.approx(counts, abs=1)


@pytest.mark.parametrize("shots", [100, 300, 700, 1000])
@pytest.mark.parametrize("decimals", [3, 6, 17])
def test_one_missing_shot_is_noticed(shots, decimals):
    counts = np.random.default_rng(shots).multinomial(shots - 1, np.ones(80) / 80)
    with pytest.raises(MissingOutcomes):
        shots_from_shares((counts[counts > 0] / shots).round(decimals), shots)


@pytest.mark.parametrize("shares", [[0.7, 0.4], [np.nan, 1], [1.5, -0.5]])
def test_shares_of_no_histogram_are_refused(shares):
    with pytest.raises(InputError, match="probabilities"):
        shots_from_shares(np.array(shares), 100)


@pytest.mark.parametrize("least", [1, 10])
@pytest.mark.parametrize("order", [1, -1])
def test_keys_show_the_end_that_was_cut(least, order):
    numbers = np.random.default_rng(0).integers(2**11, size=50).tolist()
    keys = [f"{number:0{least}b}"[::order] for number in numbers]
    pad = key_padding(keys)
    assert [pad(key, 11, "0") for key in keys] == [f"{n:011b}"[::order] for n in numbers]


def test_keys_that_lost_other_bits_are_not_padded():
    assert key_padding(["010", "0110"]) is None
    assert key_padding(["010", "100"]) is None
