import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANRegressor, analyse_record, load
from braket_evqkan.estimators.loading import estimator_of
from braket_evqkan.estimators.methods import METHODS, Spec
from braket_evqkan.estimators.rivals.on_tables import ScalingFile
from braket_evqkan.model.predictor import prediction_experiment
from braket_evqkan.options import Payment, RunOptions
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.series import Part
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.tables import Schema

QUANTUM = [name for name, method in METHODS.items() if method.sizes]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-50, 50, (90, 4)), columns=list("abcd"))
X["kind"] = RNG.choice(["red", "blue"], 90)
Y = (1000 + X["a"] + 40 * (X["kind"] == "red") + RNG.normal(0, 3, 90)).rename("price")
X.loc[::17, "c"] = np.nan
LABELS = pd.Series(np.where(Y.gt(1020), "dear", "cheap"))
TRAIN, TEST = slice(50), slice(50, None)


def fit(method, x=X, y=Y, classify=False, layers=1):
    return METHODS[method].make(Spec(classify, layers=layers)).fit(x[TRAIN], y[TRAIN])


@cache
def fitted(method, classify=False):
    layers = 2 if method in ("qnn", "vqkan") else 1
    return fit(method, y=LABELS if classify else Y, classify=classify, layers=layers)


def measure(model, rows, shots, record=None):
    setup = DeviceSetup.resolve(RunOptions("local"), Payment())
    rows = prediction_experiment(model.predictor_.model, rows, setup).rows
    return predict(Part(model.predictor_, rows, shots).on(setup, seed=0), Payment(), record)


@pytest.mark.parametrize("method", QUANTUM)
def test_a_method_learns_a_raw_table_and_its_shots_agree_in_the_users_units(method, tmp_path):
    model = pickle.loads(pickle.dumps(fitted(method)))
    exact = model.predict(X[TEST])
    assert np.sqrt(np.mean((exact - Y[TEST]) ** 2)) < 0.7 * Y[TEST].std()
    measured = measure(model, X[TEST][:4], 50_000, tmp_path / "record.json").values
    np.testing.assert_allclose(measured, exact[:4], atol=0.15 * Y.std())
    np.testing.assert_allclose(analyse_record(tmp_path / "record.json").values, measured)


@pytest.mark.parametrize("method", ["unentangled", "paper", "vqkan", "splines"])
def test_two_classes_are_told_apart_by_their_own_labels(method):
    assert np.mean(fitted(method, True).predict(X[TEST]) == LABELS[TEST]) > 0.8


@pytest.mark.parametrize("method", ["paper", "qnn", "avqkan", "splines"])
def test_three_classes_are_told_apart(method):
    labels = pd.cut(Y, 3, labels=["low", "middle", "high"]).astype(str)
    model = fit(method, y=labels, classify=True)
    assert np.mean(model.predict(X[TEST]) == labels[TEST]) > 0.7
    if method != "splines":
        measured = measure(model, X[:3], 100_000).probabilities
        np.testing.assert_allclose(measured, model.predict_proba(X[:3]), atol=0.1)


def test_a_rival_finds_the_few_features_that_matter_among_many_categories():
    rng = np.random.default_rng(1)
    wide = X.assign(**{f"k{k}": rng.choice([*"pqrs"], 90) for k in range(4)})
    model = fit("qnn", wide, layers=2)
    assert np.sqrt(np.mean((model.predict(wide[TEST]) - Y[TEST]) ** 2)) < 0.4 * Y[TEST].std()


@pytest.mark.parametrize("method", ["paper", "qnn", "splines"])
def test_all_get_the_bend_of_evqkans_head(method):
    skewed = np.exp(X["a"] / 15)
    ours = EVQKANRegressor().fit(X[TRAIN], skewed[TRAIN]).model_.head
    head = fit(method, y=skewed).scaling_.head
    assert ours.bend[0] > 0
    # In the target's own units: where it starts to bend, and about which value.
    assert abs(head.scale / head.bend) == pytest.approx(ours.scale / ours.bend)
    assert head.offset == pytest.approx(ours.offset)


def test_splines_fit_a_sum_of_curves_and_no_interaction():
    x = pd.DataFrame(np.random.default_rng(3).uniform(-1, 1, (300, 2)), columns=["u", "v"])
    curves, product = np.sin(4 * x.u) + x.v**2, x.u * x.v
    for y, low, high in [(curves, 0, 0.05), (product, 0.9, 1.2)]:
        model = METHODS["splines"].make(Spec(False)).fit(x[:200], y[:200])
        assert low <= np.std(model.predict(x[200:]) - y[200:]) / y[200:].std() < high


@pytest.mark.parametrize("layers", [1, 2])
def test_the_control_has_equal_angles_within_each_row_of_its_grids(layers):
    control = estimator_of(fit("unentangled", layers=layers).scaling_)
    assert np.ptp(control.angles(X), axis=-1).max() < 1e-9


def test_with_one_layer_the_control_has_no_entanglement_in_its_circuits():
    control, ours = (estimator_of(fitted(name).scaling_) for name in ("unentangled", "evqkan"))
    assert control.entanglement(X).mean() < 1e-9 < ours.entanglement(X).mean()


def test_the_paper_presets_file_predicts_the_raw_table(tmp_path):
    estimator_of(fitted("paper").scaling_).save(tmp_path / "m.json")
    np.testing.assert_allclose(load(tmp_path / "m.json").predict(X), fitted("paper").predict(X))


@pytest.mark.parametrize("method", ["qnn", "vqkan", "avqkan"])
def test_a_rivals_two_files_give_its_predictions_with_evqkans_scaling(method, tmp_path):
    fitted(method).predictor_.save(tmp_path / "m.json")
    scaling = ScalingFile.read(tmp_path / "m.scaling.json")
    ours = fitted("evqkan").predictor_.stored()
    assert (scaling.columns, scaling.input_maps) == (ours["columns"], ours["input_maps"])
    columns = Schema.from_json(scaling.columns).encode(X).values.T
    pairs = zip(columns, scaling.input_maps["corners"], strict=True)
    x = np.transpose([np.interp(column, *corners) for column, corners in pairs])
    head, outputs = scaling.head, load(tmp_path / "m.json").predict(x)
    bent = np.sinh(head["bend"] * (outputs - head["pivot"])) / head["bend"]
    np.testing.assert_allclose(head["offset"] + head["scale"] * bent, fitted(method).predict(X))


@pytest.mark.parametrize("method", ["paper", "avqkan", "splines"])
def test_a_constant_target_of_one_feature_is_predicted(method):
    model = fit(method, X[["a"]], pd.Series(np.full(90, 7.0)))
    np.testing.assert_allclose(model.predict(X[["a"]]), 7, atol=1e-4)
