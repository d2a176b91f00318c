import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning, NotFittedError

from braket_evqkan import EVQKANClassifier, EVQKANRegressor
from braket_evqkan.errors import InputError


def table(n_rows=150, n_features=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, n_features))
    return X, 5 + np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.02, n_rows)


@pytest.fixture(scope="module")
def fitted():
    return EVQKANRegressor().fit(*table())


def test_the_default_model_generalises_and_survives_postselection(fitted):
    X, y = table(seed=1)
    assert fitted.score(X, y) > 0.98
    assert np.median(fitted.acceptance(X)) > 0.6


@pytest.mark.parametrize(
    "settings",
    [
        {"n_layers": 3},
        {"n_qubits": 2},
        {"n_qubits": 4, "n_splines": 6},
        {"wiring": "row"},
        {"wiring": "column"},
        {"observable": "2*X0 - Z1 X2 + 3"},
    ],
)
def test_other_shapes_learn_too(settings):
    assert EVQKANRegressor(**settings).fit(*table()).score(*table(seed=1)) > 0.9


def test_several_targets_keep_their_own_units():
    X, y = table()
    model = EVQKANRegressor().fit(X, pd.DataFrame({"small": y / 1000, "large": 1e4 * X[:, 2]}))
    assert model.target_names_ == ["small", "large"]
    assert_allclose(model.predict([[0.5, 0.5, 0.5]]), [[0.00625, 5000]], rtol=0.03)


def test_targets_share_shots_unless_that_would_drown_them():
    X = np.random.default_rng(0).normal(size=(300, 4))
    related = np.tanh(X[:, :1]) * [1, 2]
    assert len(EVQKANRegressor().untrained(X, related).networks_) == 1
    assert len(EVQKANRegressor(n_qubits=3).untrained(X, X).networks_) == 1
    model = EVQKANRegressor().fit(X, X)
    assert len(model.networks_) == 4
    assert np.mean((model.run(X, shots=1000, seed=0).values - model.predict(X)) ** 2) < 0.015


def test_outputs_past_the_qubits_take_several_networks():
    X = np.random.default_rng(0).normal(size=(120, 1))
    y = np.digitize(X[:, 0], [-0.8, -0.3, 0.3, 0.8])
    model = EVQKANClassifier(n_qubits=3).fit(X, y)
    assert [len(each.network.outputs) for each in model.networks_] == [3, 2]
    assert model.score(X, y) > 0.9
    assert np.mean(model.run(X, shots=1000, seed=0).labels == y) > 0.85


@pytest.mark.parametrize(("n_classes", "n_qubits"), [(2, 3), (4, 3), (5, 4), (10, 5), (33, 6)])
def test_qubits_follow_the_number_of_classes(n_classes, n_qubits):
    y = np.arange(3 * n_classes) // 3
    assert EVQKANClassifier().untrained(y[:, None], y).n_qubits_ == n_qubits


def test_useless_features_are_shrunk_away():
    model = EVQKANRegressor().fit(*table(120, 40))
    assert model.score(*table(200, 40, seed=1)) > 0.97


def test_pure_noise_is_not_learned():
    rng = np.random.default_rng(0)
    model = EVQKANRegressor().fit(rng.normal(size=(80, 5)), rng.normal(size=80))
    assert model.score(rng.normal(size=(500, 5)), rng.normal(size=500)) > -0.15


def test_a_long_tail_is_reached_and_holds_up_under_shots():
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = np.exp(1.2 * X[:, 0])
    model = EVQKANRegressor().fit(X, y)
    assert not len(model.outliers_)
    assert model.predict(X).max() > 0.9 * y.max()
    result = model.run(X, shots=1000, seed=0)
    assert np.mean((result.values - result.exact) ** 2) < 0.02 * y.var()
    assert 0.92 < np.mean(abs(result.values - result.exact) < 1.96 * result.stderr) < 0.98


def test_inputs_outside_the_training_range_are_held_and_flagged(fitted):
    X = np.array([[0.5, 0.5, 0.5], [2, 0.5, 0.5], [1e9, 0.5, 0.5]])
    result = fitted.run(X)
    assert result.outside_range.tolist() == [False, True, True]
    assert result.values[1] == result.values[2] == pytest.approx(5.25 + np.sin(3), abs=0.15)


@pytest.mark.parametrize("factor", [10, 0.1, -100])
def test_a_mistyped_target_is_named_and_does_no_harm(factor):
    X, y = table()
    y[17] *= factor
    kept, model = (EVQKANRegressor(keep_outliers=keep).fit(X, y) for keep in (True, False))
    assert abs(kept.predict(X)[17] - y[17]) < abs(model.predict(X)[17] - y[17])
    assert model.outliers_.tolist() == kept.outliers_.tolist() == [17]
    assert "row 17" in model.notes_[-1]
    assert model.score(*table(seed=1)) > 0.98


def test_a_tenfold_target_within_the_range_is_named_too():
    X, y = table(300)
    y = np.exp(2.5 * (y - 5))
    low = np.argsort(y)[60]
    y[low] *= 10
    assert y[low] < y.max()
    assert EVQKANRegressor().fit(X, y).outliers_.tolist() == [low]


def test_large_counts_that_the_features_explain_are_believed():
    named = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(120, 2))
        named += len(EVQKANRegressor().fit(X, rng.poisson(np.exp(1.2 * X[:, 0]))).outliers_)
    assert named <= 1


def test_an_outlying_cell_is_named_and_does_no_harm():
    X, y = table()
    X[4, 0] = 9999
    model = EVQKANRegressor().fit(pd.DataFrame(X, columns=["a", "b", "c"]), y)
    assert "'a' in row 4" in model.notes_[0]
    assert model.score(*table(seed=1)) > 0.97


def test_a_constant_feature_has_no_effect():
    X, y = table()
    X[:, 2] = 7
    model = EVQKANRegressor().fit(X, y)
    assert model.score(X, y) > 0.98
    assert_array_equal(model.predict(X), model.predict(X + np.array([0, 0, 5])))


def test_a_constant_target_is_predicted_exactly():
    X, _ = table(20)
    model = EVQKANRegressor().fit(X, np.full(20, 3.7))
    assert_array_equal(model.predict(X), 3.7)
    assert_array_equal(model.run(X, shots=100).values, 3.7)


def test_a_target_near_a_million_keeps_its_detail():
    (X, y), (X_new, y_new) = table(), table(seed=1)
    assert EVQKANRegressor().fit(X, 1e6 + 1e3 * y).score(X_new, 1e6 + 1e3 * y_new) > 0.98


def test_infinities_are_named():
    X, y = table(20)
    with pytest.raises(InputError, match="infinite in row 3"):
        EVQKANRegressor().fit(X, np.where(np.arange(20) == 3, np.inf, y))
    X[5, 1] = -np.inf
    with pytest.raises(InputError, match=r"(?i)row 5.*x1|x1.*row 5"):
        EVQKANRegressor().fit(X, y)


def test_two_rows_are_enough_and_one_is_not():
    X = np.array([[0.0], [1.0]])
    low, high = EVQKANRegressor().fit(X, [10, 20]).predict(X)
    assert 10 <= low < high <= 20
    assert EVQKANClassifier().fit(X, ["a", "b"]).predict(X).tolist() == ["a", "b"]
    with pytest.raises(InputError, match="at least 2 rows"):
        EVQKANRegressor().fit(X[:1], [10])


def test_one_class_is_refused():
    with pytest.raises(InputError, match="Every row has the label 'a'"):
        EVQKANClassifier().fit(table(9)[0], ["a"] * 9)


def test_a_class_with_one_member_is_kept():
    X, _ = table(60)
    y = np.where(X[:, 0] > 0.5, "high", "low")
    y[0] = "rare"
    model = EVQKANClassifier().fit(X, y)
    assert model.classes_.tolist() == ["high", "low", "rare"]
    assert model.score(X, y) > 0.9
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("labels", [[3, 7], [False, True], ["=1+1", "$x_$"], [-1.0, 1.0]])
def test_labels_come_back_as_given(labels):
    X, _ = table(40)
    model = EVQKANClassifier().fit(X, [labels[int(high)] for high in X[:, 0] > 0.5])
    assert model.predict([[0.1, 0.5, 0.5], [0.9, 0.5, 0.5]]).tolist() == labels


def test_a_column_of_targets_is_the_same_as_a_vector(fitted):
    X, y = table()
    assert_array_equal(EVQKANRegressor().fit(X, y[:, None]).predict(X), fitted.predict(X)[:, None])
    with pytest.warns(DataConversionWarning):
        assert EVQKANClassifier().fit(X, y[:, None] > 6).predict(X).shape == (150,)


def test_predicting_and_failed_fits_never_change_the_model(fitted):
    X, y = table()
    before = fitted.to_json()
    fitted.predict(100 * X), fitted.run(X, shots=10), fitted.importances(X, y)
    with pytest.raises(InputError, match="inconsistent"):
        fitted.fit(X, y[:-1])
    assert fitted.to_json() == before


def test_assigned_parameters_take_effect():
    X, y = table(20)
    model = EVQKANRegressor.paper(n_layers=1, max_iter=1).fit(X, y - 6.1)
    assert_allclose(model.angles(X)[:, 0, 0, 0], 2 * np.arccos(X[:, 0] / (1 + np.exp(-X[:, 0]))))
    model.params_ = np.full(len(model.params_), -2.0)
    assert_allclose(model.angles(X), 2 * np.pi, atol=1e-4)
    with pytest.raises(InputError, match="params_ must be 128 finite numbers"):
        model.params_ = np.zeros(3)
    with pytest.raises(NotFittedError):
        EVQKANRegressor().params_ = np.zeros(3)


def test_max_iter_bounds_the_steps():
    assert EVQKANRegressor(max_iter=20).fit(*table()).n_iter_ <= 20


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (EVQKANRegressor(n_qubits=40), "n_qubits must be a whole number from 2 to 6"),
        (EVQKANRegressor(n_splines=10**9), "n_splines must be"),
        (EVQKANRegressor(n_layers=10**9), "n_layers must be"),
        (EVQKANRegressor(max_iter=0), "max_iter must be"),
        (EVQKANRegressor(preset="fast"), "preset must be one of default, paper"),
        (EVQKANRegressor(observable="Y0"), "always 0"),
        (EVQKANRegressor(observable=["Z0", "Z1"]), "1 output"),
        (EVQKANRegressor(growing_grid=True), "belongs to the paper preset"),
        (EVQKANRegressor(random_state=-1), "random_state"),
        (EVQKANRegressor.paper(), "needs targets from -1 to 1"),
    ],
)
def test_bad_settings_name_the_cause(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(*table(20))


def test_the_paper_preset_refuses_what_it_would_have_to_scale():
    X, y = table(20)
    with pytest.raises(InputError, match=r"features in \[0, 1\], unlike 'x0'"):
        EVQKANRegressor.paper().fit(X + np.array([1, 0, 0]), y - 6.1)
    with pytest.raises(InputError, match="2 classes apart, not 3"):
        EVQKANClassifier.paper().fit(X, np.arange(20) % 3)


SEEDED = """
import sys, numpy as np, braket_evqkan
X = np.random.default_rng(0).uniform(size=(40, 2))
model = braket_evqkan.EVQKANRegressor(n_layers=2, random_state=3).fit(X, X[:, 0] * X[:, 1])
model.predict(X)
print(model.fingerprint(), model.run(X[:3], shots=100, seed=1).values.tolist())
assert not {"braket", "boto3", "botocore"} & set(sys.modules)
print(model.run(X[:3], device="local", shots=100, seed=1).values.tolist())
"""


def test_two_processes_agree_and_load_braket_only_for_circuits(monkeypatch):
    printed = []
    for threads in "12":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", threads)
        printed.append(subprocess.check_output([sys.executable, "-c", SEEDED]))
    assert printed[0] == printed[1]
