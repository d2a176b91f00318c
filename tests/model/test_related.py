import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_blobs

from braket_evqkan.model.related import deal_folds, distinct_rows, related_groups


def noisy_table(n_rows, n_features, rng):
    x = rng.random((n_rows, n_features))
    return x, x[:, 0] + rng.normal(0, 0.3, n_rows)


def design(levels, repeats):
    return np.repeat(np.array([*itertools.product(*map(range, levels))], float), repeats, axis=0)


def assert_found(groups, origins):
    assert (pd.Series(groups).groupby(origins).nunique() == 1).mean() > 0.97
    assert groups.max() + 1 > 0.7 * len(set(origins))


@pytest.mark.parametrize("noise", [0, 1e-9, 0.003])
@pytest.mark.parametrize(("n_features", "copies"), [(2, 3), (3, 2), (3, 20), (40, 3), (4, 70)])
def test_copies_share_a_group(n_features, copies, noise):
    rng = np.random.default_rng(1)
    x, y = noisy_table(70, n_features, rng)
    origins = rng.permutation(np.repeat(np.arange(70), copies))
    x, y = (each[origins] + rng.normal(0, noise, each[origins].shape) for each in (x, y))
    assert_found(related_groups(x * 10.0 ** np.arange(n_features), y), origins)


@pytest.mark.parametrize("copies", [2, 3, 5])
def test_noisy_copies_share_a_group(copies):
    rng = np.random.default_rng(6)
    x, y = noisy_table(150, 4, rng)
    origins = np.repeat(np.arange(150), copies)
    x, y = (rng.normal(each[origins], 0.07 * each.std()) for each in (x, y))
    assert_found(related_groups(x, y), origins)


def test_replicates_share_a_group():
    rng = np.random.default_rng(2)
    x, _ = noisy_table(50, 3, rng)
    origins, y = np.repeat(np.arange(50), 4), rng.normal(size=200)
    assert_found(related_groups(x[origins], y), origins)


def test_repeats_are_told_by_their_target_where_the_features_have_few_values():
    rng = np.random.default_rng(2)
    x, y = rng.integers(0, 5, (80, 3)).astype(float), rng.normal(size=80)
    origins = np.repeat(np.arange(80), 3)
    assert related_groups(x, y).max() == 79
    assert_found(related_groups(x[origins], y[origins]), origins)


@pytest.mark.parametrize("seed", range(5))
def test_rounded_clumps_and_categories_beside_a_skewed_column_are_left_apart(seed):
    rng = np.random.default_rng(seed)
    long = rng.random(270) < 0.6
    minutes = (rng.normal(2 + 2.3 * long, 0.3) * 12).round() / 12
    assert related_groups(minutes[:, None], rng.normal(33 + 11 * minutes, 5).round()).max() == 269
    size = rng.lognormal(7, 1.2, 100).round()
    x = np.column_stack([size, np.eye(6)[rng.integers(0, 6, 100)], rng.integers(0, 2, 100)])
    assert related_groups(x, rng.normal(size / 50, 3).round(1)).max() == 99


@pytest.mark.parametrize(("n_features", "noise"), [(2, 0), (5, 0), (5, 0.01)])
def test_an_oversampled_class_is_grouped(n_features, noise):
    rng = np.random.default_rng(3)
    origins = np.r_[np.arange(400), rng.integers(0, 15, 370)]
    x = rng.normal(size=(400, n_features))[origins] + rng.normal(0, noise, (770, n_features))
    assert_found(related_groups(x, np.where(origins < 15, "fault", "fine")), origins)


@pytest.mark.parametrize(
    "x",
    [
        np.linspace(0, 1, 2000)[:, None],
        np.random.default_rng(0).random((40_000, 1)),
        np.logspace(-3, 3, 200)[:, None],
        np.random.default_rng(0).random((300, 2)),
        np.random.default_rng(0).lognormal(0, 1.5, (300, 3)),
        np.eye(30)[np.arange(600) % 30],
        design((2, 2), 25),
        design((3, 3, 3), 4),
        design((25, 100), 1),
        design((8,), 10),
        design((2,) * 6, 10),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.3])
def test_curves_designs_and_categories_are_left_apart(x, noise):
    y = np.sin(x @ np.arange(1, 1 + x.shape[1]) / 7) + np.random.default_rng(4).normal(
        0, noise, len(x)
    )
    # Without noise, a design's rows may be exact repeats, and only those may share a group.
    distinct = len(np.unique(np.column_stack([x, y]), axis=0))
    assert related_groups(x, y).max() + 1 in (len(x), distinct)


def test_rows_that_share_a_place_but_differ_in_several_measurements_are_left_apart():
    rng = np.random.default_rng(7)
    x = np.column_stack([np.repeat(rng.random((50, 2)), 4, axis=0), rng.random((200, 4))])
    assert related_groups(x, rng.normal(size=200)).max() == 199


def test_copies_are_grouped_but_not_the_rows_along_a_dense_curve_beside_them():
    rng = np.random.default_rng(8)
    origins = np.repeat(np.arange(150), 3)
    copies = rng.normal(rng.random((150, 4))[origins], 0.005)
    rows = np.vstack([copies, np.linspace([0.3] * 4, [0.5] * 4, 100)])
    groups = related_groups(rows[:, :3], rows[:, 3])
    assert_found(groups[:450], origins)
    assert len(set(groups[450:])) == 100


def test_tight_classes_are_not_taken_for_copies():
    x, y = make_blobs(400, 4, centers=40, cluster_std=0.1, random_state=0)
    assert related_groups(x, y).max() == 399


def test_given_groups_are_joined_with_those_found_but_never_into_one():
    x, y = noisy_table(60, 3, np.random.default_rng(5))
    x[7], y[7] = x[0], y[0]
    groups = related_groups(x, y, np.arange(60) // 3)
    assert groups[:12].tolist() == [0, 0, 0, 1, 1, 1, 0, 0, 0, 2, 2, 2]
    subjects = np.repeat(np.arange(6), 60)
    assert (related_groups(np.tile(x, (6, 1)), np.arange(360.0), subjects) == subjects).all()


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(3, 60), st.integers(1, 4), st.sampled_from([0, 1, 9]))
def test_whole_weights_equal_repeated_rows_in_any_order(seed, n_rows, n_features, decimals):
    rng = np.random.default_rng(seed)
    x, y = (each.round(decimals) for each in noisy_table(n_rows, n_features, rng))
    counts = np.r_[1, rng.integers(0, 4, n_rows - 1)]
    repeats = rng.permutation(np.repeat(np.arange(n_rows), counts))
    weighted, repeated = distinct_rows(x, y, counts * 1.0), distinct_rows(x[repeats], y[repeats])
    np.testing.assert_array_equal(x[weighted.positions], x[repeats][repeated.positions])
    np.testing.assert_array_equal(weighted.weights, repeated.weights)
    np.testing.assert_array_equal(weighted.groups, repeated.groups)
    assert ((weighted.stand_ins < 0) == (counts == 0)).all()
    np.testing.assert_array_equal(
        y[weighted.positions[weighted.stand_ins]][counts > 0], y[counts > 0]
    )


def test_folds_keep_groups_whole_and_share_out_a_rare_class():
    groups = np.repeat(np.arange(100), 3)
    rare = groups % 10 == 0
    folds = deal_folds(groups, rare * 1.0, 5, np.random.default_rng(0))
    assert (folds.reshape(100, 3) == folds[::3, None]).all()
    assert np.bincount(folds).tolist() == [60] * 5
    assert np.bincount(folds[rare]).tolist() == [6] * 5
