"""Kinds of table on which a default fit could go wrong while it reports a fine score."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, load


def curve(x, y, **settings):
    return EVQKANRegressor(**settings).fit(x[:, None], y)


def relative_error(model, X, y):
    return np.sqrt(1 - model.score(X, y))


def noisy(n_rows, rng):
    X = rng.random((n_rows, 3))
    return X, X[:, 0] + 0.5 * np.sin(4 * X[:, 2]) + rng.normal(0, 0.3, n_rows)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_repeating_rows_costs_little(jitter):
    rng = np.random.default_rng(0)
    (X, y), fresh = noisy(60, rng), noisy(1000, rng)
    copies = [rng.normal(np.repeat(each, 3, axis=0), jitter) for each in (X, y)]
    once = EVQKANRegressor().fit(X, y).score(*fresh)
    assert EVQKANRegressor().fit(*copies).score(*fresh) > once - 0.05 > 0.4


@pytest.mark.parametrize("kind", ["bills", "losses", "visits", "wages"])
def test_a_skewed_noisy_target_is_fitted_by_its_mean(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(21_000, 6))
    mean = np.exp(0.5 * X[:, 0] + 0.4 * (X[:, 1] > 0))
    bills = (rng.random(len(X)) < 0.7) / 0.7 * rng.lognormal(-1, 2**0.5, len(X))
    y, mean = {
        "bills": (mean * bills, mean),
        "losses": (-mean * bills, -mean),
        "visits": (rng.poisson(mean * rng.gamma(0.3, 1 / 0.3, len(X))) * 1.0, mean),
        "wages": (mean * rng.lognormal(-0.32, 0.8, len(X)), mean),
    }[kind]
    model = EVQKANRegressor().fit(X[:1000], y[:1000])
    predicted, (lower, upper) = model.predict(X[1000:]), model.predict_interval(X[1000:]).T
    assert model.score(X[1000:], y[1000:]) > 0.02
    assert predicted.mean() == pytest.approx(mean.mean(), rel=0.2)
    assert abs(predicted).max() < abs(y[:1000]).max()
    assert 0.93 < np.mean(((lower <= y[1000:]) & (y[1000:] <= upper))[np.isfinite(lower)]) < 0.98


def test_columns_that_repeat_each_other_are_fitted_as_well_as_by_ridge_regression():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(700, 5)) * [1, 0.3, 0.1, 0.03, 0.01]
    X = sources @ np.cos(np.outer(range(5), np.linspace(0, 3, 60)))
    y = sources[:, 2] / 0.1 + rng.normal(0, 0.4, 700)
    ridge = RidgeCV(np.logspace(-6, 2, 9)).fit(X[:200], y[:200]).score(X[200:], y[200:])
    assert EVQKANRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:]) > ridge - 0.05


def test_weights_decide_between_rows_that_disagree():
    x = np.random.default_rng(0).random((200, 1))
    weights = np.where(np.arange(200) % 2, 0.3, 0.1)
    y = (weights > 0.2).astype(float)
    assert EVQKANRegressor().fit(x, y, weights).predict(x).mean() == pytest.approx(0.75, abs=0.03)
    chances = EVQKANClassifier().fit(x, y, weights).predict_proba(x)
    assert chances[:, 1].mean() == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("x", "law"),
    [
        (np.linspace(0.88, 3, 16), lambda r: 4 * (r**-12 - r**-6)),
        (np.linspace(0, 2, 31), lambda f: 1 / np.hypot(1 - f**2, 0.025 * f)),
    ],
    ids=["wall", "resonance"],
)
def test_an_extreme_value_that_its_neighbours_lead_up_to_is_fitted(x, law):
    model = curve(x, law(x))
    assert not len(model.outliers_)
    assert model.predict(x[:, None]).max() == pytest.approx(law(x).max(), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_peak_of_one_noisy_row_and_its_shoulders_is_reached(seed):
    x, noise = np.linspace(0, 1, 101), np.random.default_rng(seed).normal(0, 0.1, 101)
    model = curve(x, 10 / (1 + ((x - 0.4) / 0.004) ** 2) + noise)
    assert model.predict([[0.4]])[0] == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("n_rows", [300, 400, 500, 3000])
def test_one_huge_bill_among_many_zeros_is_not_chased(n_rows):
    rng = np.random.default_rng(n_rows)
    X, new = rng.normal(size=(2, n_rows, 5))
    y = (rng.random(n_rows) < 0.4) * rng.lognormal(0, 1, n_rows)
    y[0] = 3 * n_rows**0.5
    assert EVQKANRegressor().fit(X, y).predict(new).var() < 0.1 * y.var()


def test_a_distant_point_is_inside_the_range_and_does_not_bend_the_curve():
    x = np.r_[np.linspace(0.4, 2, 16), 12]
    model = curve(x, x / (0.5 + x))
    between = np.array([2.2, 4, 8, 12])
    assert_allclose(model.predict(between[:, None]), between / (0.5 + between), atol=0.06)
    near = np.array([2.1, 2.2, 12])
    assert_allclose(model.predict(near[:, None]), near / (0.5 + near), atol=0.008)
    assert not model.run(between[:, None]).outside_range.any()


def test_clean_long_tails_lose_no_rows():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.random((80, 2))
        tail = rng.lognormal(0, 1.5, 80) if seed % 2 else rng.pareto(1.5, 80)
        assert not len(EVQKANRegressor(max_iter=200).fit(X, (1 + X[:, 0]) * tail).outliers_)


def test_every_copy_of_a_mistyped_row_is_named_whether_or_not_it_is_kept():
    X, y = noisy(60, np.random.default_rng(1))
    y += 5
    y[7] *= 10
    twice = np.tile(X, (2, 1)), np.tile(y, 2)
    assert EVQKANRegressor().fit(*twice).outliers_.tolist() == [7, 67]
    assert EVQKANRegressor(keep_outliers=False).fit(*twice).outliers_.tolist() == [7, 67]


def test_the_grid_grows_for_a_fast_wave_unless_it_was_given():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    y = np.sin(2 * np.pi * 25 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, 1500)
    assert EVQKANRegressor().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95
    assert EVQKANRegressor(n_splines=9).fit(X, y).networks_[0].network.n_splines == 9


def test_a_step_is_sharp():
    rng = np.random.default_rng(0)
    X = rng.random((600, 3))
    model = EVQKANRegressor().fit(X, (X[:, 0] > 0.37) + X[:, 1] + rng.normal(0, 0.15, 600))
    assert_allclose(model.predict([[0.36, 0.5, 0.5], [0.38, 0.5, 0.5]]), [0.5, 1.5], atol=0.15)


def test_interactions_with_no_additive_part_are_found():
    X = np.random.default_rng(0).uniform(-1, 1, (900, 6))
    y, labels = (X[:, ::2] * X[:, 1::2]).sum(axis=1), X[:, 0] * X[:, 1] > 0
    assert EVQKANRegressor().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.97
    assert EVQKANClassifier().fit(X[:400], labels[:400]).score(X[400:], labels[400:]) > 0.95


def test_precision_is_not_bought_with_an_acceptance_that_cannot_be_run():
    X, new = np.random.default_rng(1).uniform(-1, 1, (2, 1000, 6))
    y, new_y = ((each[:, ::2] * each[:, 1::2]).sum(axis=1) for each in (X, new))
    model = EVQKANRegressor().fit(X, y)
    assert model.score(new, new_y) > 0.98
    assert np.median(model.acceptance(new)) > 0.1


def test_rare_categories_count():
    rng = np.random.default_rng(0)
    labels, effects = rng.integers(50, size=900), rng.normal(size=50)
    X = pd.DataFrame({"site": [f"site {k}" for k in labels], "dose": rng.normal(size=900)})
    y = effects[labels] + X["dose"] + rng.normal(0, 0.3, 900)
    assert EVQKANRegressor().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.92


def test_a_power_law_is_fitted_precisely_and_reads_back(tmp_path):
    X = np.random.default_rng(0).uniform(1, 5, (900, 3))
    y = X[:, 0] * X[:, 1] / X[:, 2] ** 2
    EVQKANRegressor(planned_shots=None).fit(X[:500], y[:500]).save(tmp_path / "law.json")
    model = load(tmp_path / "law.json")
    assert relative_error(model, X[500:], y[500:]) < 5e-3
    assert model.n_qubits_ == 3
    assert np.median(model.acceptance(X)) > 0.6
    result = model.run(X, shots=2000, seed=0)
    assert 0.92 < np.mean(abs(result.values - result.exact) < 1.96 * result.stderr) < 0.98


def test_a_model_is_best_at_the_shots_that_it_was_planned_for():
    X = np.random.default_rng(0).uniform(1, 3, (900, 2))
    y = np.exp(-((X[:, 0] / X[:, 1]) ** 2) / 2) / X[:, 1]
    planned, exact = (EVQKANRegressor(planned_shots=n).fit(X[:200], y[:200]) for n in (1000, None))

    def from_shots(model):
        return np.mean((model.run(X[200:], shots=1000, seed=0).values - y[200:]) ** 2)

    assert from_shots(planned) < 0.7 * from_shots(exact)
    assert relative_error(exact, X[200:], y[200:]) < relative_error(planned, X[200:], y[200:]) / 3
    for model in (planned, exact):
        low, high = model.model_.head.values(np.array([[-1.0], [1.0]]))[:, 0]
        assert low < y[:200].min() < y[:200].max() < high
        lower, upper = np.asarray(model.predict_interval(X[200:])).T
        assert np.mean((y[200:] < lower) | (y[200:] > upper)) < 0.1


def test_targets_that_share_a_network_are_fitted_together():
    X = np.random.default_rng(0).random((400, 2))
    y = np.tanh(2 * X[:, :1] - X[:, 1:]) * [1, 2] + X[:, 1:] * [0, 0.2]
    model = EVQKANRegressor(n_qubits=3, planned_shots=None).fit(X[:150], y[:150])
    assert len(model.networks_) == 1
    assert relative_error(model, X[150:], y[150:]) < 0.01
