import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from braket_evqkan.model.extremes import core
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.presets import Hyperparameters, build_networks
from braket_evqkan.model.target_scale import skew, target_head

RANGE = np.array([[-1.0], [1.0]])
columns = arrays(float, st.tuples(st.integers(2, 60), st.just(1)), elements=st.floats(-1e9, 1e9))
skewed = st.builds(
    lambda seed, sigma: np.random.default_rng(seed).lognormal(0, sigma, (500, 1)),
    st.integers(0, 1000),
    st.floats(0.01, 4),
)


@given(columns | skewed)
def test_an_input_map_rises_within_the_unit_interval_and_reads_back(values):
    maps = InputMaps.learn(values)
    mapped = maps(np.sort(np.r_[values, [[-1e300], [1e300]]], axis=0))[0][:, 0]
    assert 0 <= mapped[0] <= mapped[-1] <= 1
    assert (np.diff(mapped) >= 0).all()


def test_even_values_are_scaled_linearly_and_skewed_ones_spread_out():
    rng = np.random.default_rng(0)
    values = np.c_[rng.uniform(3, 5, 500), rng.lognormal(size=500)]
    mapped = InputMaps.learn(values)(values)[0]
    assert_allclose(np.corrcoef(mapped[:, 0], values[:, 0])[0, 1], 1)
    assert np.median(values[:, 1]) / values[:, 1].max() < 0.15
    assert 0.25 < np.median(mapped[:, 1]) < 0.5


@given(columns | skewed, st.booleans())
def test_every_target_is_within_the_outputs_reach(targets, by_skew):
    networks = build_networks(Hyperparameters(), "regression", len(targets), 1, 1)
    low, high = target_head(targets, networks, by_skew=by_skew).values(RANGE)[:, 0]
    assert low - 1e-6 <= targets.min() <= targets.max() <= high + 1e-6
    assert not by_skew or high - low <= 1.15 * np.ptp(targets) + 1e-6


@given(st.integers(0, 1000), st.sampled_from([-1, 1]))
def test_a_skew_starts_at_the_end_without_a_tail(seed, sign):
    rng = np.random.default_rng(seed)
    bills = sign * rng.lognormal(0, 1.5, 500)
    assert abs(skew(bills).pivot) <= np.median(abs(bills)) + 1e-9
    assert skew(bills).width < bills.std()
    assert skew(rng.random(500)).width > 0.2


def test_the_core_keeps_a_tail_and_a_rare_indicator_but_not_a_stray_value():
    tail, indicator = np.geomspace(1, 1000, 200), np.r_[np.zeros(199), 1]
    assert len(core(tail)) == len(core(indicator)) == 200
    assert core(np.r_[-1e5, tail, 1e4]).tolist() == tail.tolist()


@given(st.floats(3, 1e12))
def test_a_far_value_keeps_its_own_place_and_leaves_the_others_most_of_the_map(far):
    values = np.r_[np.linspace(0, 1, 50), far][:, None]
    mapped, outside = InputMaps.learn(values)(values)
    assert not outside.any()
    assert mapped[-2] - mapped[0] > 0.6
    assert mapped[-1] - mapped[-2] > 0.1
