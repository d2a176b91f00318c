from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, load
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.holdout import score_on_test
from braket_evqkan.estimators.trial import FitArguments


def table(seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(300, 3)), columns=["idle", "wave", "slope"])
    X.insert(2, "colour", rng.choice(["red", "green", "blue"], 300))
    return X, np.sin(12 * X["wave"]) + X["slope"]


@pytest.fixture(scope="module")
def coarse():
    return EVQKANRegressor(n_splines=5).fit(*table())


def test_importance_is_twice_a_columns_share_of_the_variance():
    X, y = table()
    falls = EVQKANRegressor().fit(X, y).importances(X, y)
    shares = [0, np.sin(12 * X["wave"]).var(), 0, X["slope"].var()] / y.var()
    assert list(falls) == list(X.columns)
    assert_allclose(list(falls.values()), 2 * shares, atol=0.1)


@pytest.mark.parametrize("factor", [2, 3])
def test_refining_changes_neither_predictions_nor_the_loss(coarse, factor):
    X, y = table(1)
    fine = coarse.refine(factor=factor)
    assert fine.networks_[0].network.n_splines == 2 * factor + 3
    assert_allclose(fine.predict(X), coarse.predict(X), atol=1e-10)
    losses = [model.objective(X, y)(model.params_)[0] for model in (coarse, fine)]
    assert_allclose(*losses, rtol=1e-6)


def test_the_paper_preset_is_refined_exactly_too():
    X = np.random.default_rng(0).uniform(size=(10, 4))
    model = EVQKANRegressor.paper(n_layers=2, max_iter=1).fit(X, X[:, 0])
    model.params_ = np.random.default_rng(1).normal(0, 0.1, len(model.params_))
    assert_allclose(model.refine().angles(X), model.angles(X), atol=1e-9)


def test_training_on_a_finer_grid_finds_what_the_coarse_one_missed():
    X, X_new = np.random.default_rng(0).uniform(size=(2, 600, 2))
    y, y_new = (x.sum(axis=1) + np.exp(-(((x[:, 0] - 0.37) / 0.02) ** 2)) for x in (X, X_new))
    coarse = EVQKANRegressor(n_splines=5, max_iter=500).fit(X, y)
    before = coarse.fingerprint()
    fine = coarse.refine(X, y, factor=16)
    assert 1 - fine.score(X_new, y_new) < 0.7 * (1 - coarse.score(X_new, y_new))
    assert coarse.fingerprint() == before


def test_training_further_keeps_a_precise_models_precision():
    X = np.random.default_rng(0).uniform(size=(120, 2))
    y = np.sin(3 * X[:, 0]) * X[:, 1]
    model = EVQKANRegressor(planned_shots=None).fit(X, y)
    assert 1 - model.refine(X, y).score(X, y) <= 1.01 * (1 - model.score(X, y)) + 1e-9 < 1e-6


@pytest.mark.parametrize("n_layers", [1, 2])
def test_a_pruned_model_needs_only_the_columns_that_matter(n_layers, tmp_path):
    X, y = table()
    EVQKANRegressor(n_layers=n_layers).fit(X, y).prune(X, y).save(tmp_path / "small.json")
    X, y = table(1)
    small = load(tmp_path / "small.json")
    assert small.schema_.feature_names == ["wave", "slope"]
    assert small.score(X[["slope", "wave"]], y) > 0.97


def test_a_classifier_on_arrays_is_pruned_and_still_takes_whole_rows():
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = np.digitize(X[:, 2], [-0.5, 0.5])
    small = EVQKANClassifier().fit(X, y).prune(X, y, threshold=0.03)
    assert small.schema_.feature_names == ["x2"]
    assert small.score(X, y) > 0.95


def test_refusals(coarse):
    with pytest.raises(InputError, match="n_splines must be"):
        coarse.refine(factor=200)
    with pytest.raises(InputError, match="threshold must be a number"):
        coarse.prune(*table(), threshold="small")
    X = np.random.default_rng(0).uniform(size=(10, 2))
    with pytest.raises(InputError, match="Only the default preset"):
        EVQKANRegressor.paper(max_iter=1).fit(X, X[:, 0]).prune(X, X[:, 0])


def assign(model):
    model.params_ = model.params_ + 0.1


def change_in_place(model):
    model.params_[0] += 0.1


@pytest.mark.parametrize("change", [assign, change_in_place])
def test_other_coefficients_drop_the_old_ones_score(change):
    model = load(Path(__file__).parent / "format_1" / "regression.json")
    rows = pd.read_csv(Path(__file__).parent / "format_1" / "predictions.csv")
    scored = FitArguments(rows, pd.DataFrame(model.predict(rows)) + 3)
    model = model.from_model(score_on_test(model, scored, scored, seed=0))
    before = model.fingerprint()
    assert "was 3" in " ".join(model.run(rows, shots=100).notes)

    change(model)

    assert model.fingerprint() != before
    assert model.held_out_ is None
    with pytest.raises(InputError, match="coefficients have changed"):
        model.predict_interval(rows)
    assert "was 3" not in " ".join(model.run(rows, shots=100).notes)
