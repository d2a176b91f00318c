import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score

from braket_evqkan.estimators import baselines
from braket_evqkan.estimators.methods import METHODS, Spec

LEARNERS = ["linear", "boosting", "gp", "mlp", "svm"]
X, NEW = np.random.default_rng(0).random((2, 200, 3))


def baseline(name, classify, tuned=True):
    return METHODS[name].make(Spec(classify, tuned=tuned))


@pytest.mark.parametrize("name", LEARNERS)
def test_each_learns_from_a_small_table_in_any_units(name):
    units = np.array([1e-30, 1, 1e30])
    model = clone(baseline(name, False)).fit(X[:20] * units, 1e60 * X[:20, 0])
    assert r2_score(1e60 * NEW[:, 0], model.predict(NEW * units)) > 0.8


@pytest.mark.parametrize("name", LEARNERS)
def test_each_names_three_classes_from_a_small_table(name):
    names = np.array(["low", "mid", "top"])
    known, new = (names[(3 * rows[:, 0]).astype(int)] for rows in (X[:36], NEW))
    assert np.mean(baseline(name, True).fit(X[:36], known).predict(NEW) == new) > 0.75


@pytest.mark.parametrize("classify", [False, True])
@pytest.mark.parametrize("name", ["linear", "boosting", "constant"])
def test_heavy_rows_outweigh_light_ones_that_contradict_them(name, classify):
    rows, y, weights = np.tile(X[:20], (2, 1)), np.repeat([0, 1], 20), np.repeat([0.2, 1.8], 20)
    model = baseline(name, classify, tuned=False).fit(rows, y, weights)
    found = model.predict_proba(NEW)[:, 1] if classify else model.predict(NEW)
    np.testing.assert_allclose(found, 0.9, atol=0.05)


def test_the_gaussian_process_learns_which_features_matter():
    rows, new = np.random.default_rng(1).random((2, 80, 8))
    model = baseline("gp", False).fit(rows, np.sin(8 * rows[:, 0]))
    assert r2_score(np.sin(8 * new[:, 0]), model.predict(new)) > 0.99


def test_the_gaussian_process_keeps_a_rare_class_in_its_sample(monkeypatch):
    monkeypatch.setattr(baselines, "KERNEL_ROWS", (10, 20))
    monkeypatch.setattr(baselines, "GP_ROWS", 20)
    rare = X[:, 0] == X[:, 0].max()
    chances = baseline("gp", True).fit(X, rare).predict_proba(X)[:, 1]
    assert chances[rare] > np.median(chances)


def test_tuning_follows_the_noise_and_is_not_misled_by_replicates():
    noise = np.random.default_rng(2).normal(size=60)
    assert baseline("svm", False).fit(X[:60], np.sin(4 * X[:60, 0])).chosen_["C"] > 1
    rows, y, groups = np.repeat(X[:60], 3, axis=0), np.repeat(noise, 3), np.arange(180) // 3
    misled, wary = (baseline("mlp", False).fit(rows, y, groups=each) for each in (None, groups))
    assert misled.chosen_["alpha"] < wary.chosen_["alpha"]


@pytest.mark.parametrize("name", LEARNERS)
def test_a_class_of_one_row_stops_no_tuning(name):
    labels = np.r_[["rare"], np.where(X[1:40, 0] > 0.5, "high", "low")]
    predicted = baseline(name, True).fit(X[:40], labels).predict(NEW)
    assert np.mean(predicted == np.where(NEW[:, 0] > 0.5, "high", "low")) > 0.75
