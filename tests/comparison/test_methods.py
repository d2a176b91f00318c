import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import InputError, load
from braket_evqkan.comparison.methods import QUANTUM, ScalingFile, fit_quantum
from braket_evqkan.options import Payment, RunOptions
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.tables import Schema

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(-50, 50, (90, 4)), columns=list("abcd"))
X["kind"] = RNG.choice(["red", "blue"], 90)
Y = (1000 + X["a"] + 40 * (X["kind"] == "red") + RNG.normal(0, 3, 90)).rename("price")
X.loc[::17, "c"] = np.nan
LABELS = pd.Series(np.where(Y.gt(1020), "dear", "cheap"))
TRAIN, TEST = slice(50), slice(50, None)


def fit(method, x=X, y=Y, classify=False, layers=1):
    return fit_quantum(
        method, x[TRAIN], y[TRAIN], classify=classify, groups=None, qubits=None, layers=layers,
        seed=0,
    )  # fmt: skip


@cache
def fitted(method, classify=False):
    layers = 2 if method in ("qnn", "vqkan") else 1
    return fit(method, y=LABELS if classify else Y, classify=classify, layers=layers)


def measure(model, rows, shots):
    setup = DeviceSetup.resolve(RunOptions("local", shots, seed=0), Payment())
    return predict(model.experiment(rows, setup), Payment(), None)


@pytest.mark.parametrize("method", QUANTUM)
def test_a_method_learns_a_raw_table_and_its_shots_agree_in_the_users_units(method):
    model = pickle.loads(pickle.dumps(fitted(method)))
    exact = model.predict(X[TEST])
    assert np.sqrt(np.mean((exact - Y[TEST]) ** 2)) < 0.7 * Y[TEST].std()
    measured = model.read(measure(model, X[TEST][:4], 50_000))
    np.testing.assert_allclose(measured, exact[:4], atol=0.15 * Y.std())


@pytest.mark.parametrize("method", ["unentangled", "paper", "vqkan"])
def test_two_classes_are_told_apart_by_their_own_labels(method):
    assert np.mean(fitted(method, True).predict(X[TEST]) == LABELS[TEST]) > 0.8


def test_a_rivals_lost_row_has_no_label():
    model = fitted("vqkan", True)
    result = measure(model, X[:3], 100)
    result.values[1] = np.nan
    assert [label is None for label in model.read(result)] == [False, True, False]


@pytest.mark.parametrize("method", ["paper", "qnn", "vqkan", "avqkan"])
def test_the_papers_methods_refuse_three_classes(method):
    with pytest.raises(InputError, match="2 classes apart, not 3"):
        fit(method, y=pd.Series(list("xyz") * 30), classify=True)


@pytest.mark.parametrize("layers", [1, 2])
def test_the_control_has_equal_angles_within_each_row_of_its_grids(layers):
    assert np.ptp(fit("unentangled", layers=layers).estimator.angles(X), axis=-1).max() < 1e-9


def test_with_one_layer_the_control_has_no_entanglement_in_its_circuits():
    assert fitted("unentangled").entanglement(X) < 1e-9 < fitted("evqkan").entanglement(X)


def test_the_paper_presets_file_predicts_the_raw_table(tmp_path):
    fitted("paper").save(tmp_path / "m.json")
    np.testing.assert_allclose(load(tmp_path / "m.json").predict(X), fitted("paper").predict(X))


@pytest.mark.parametrize("method", ["qnn", "vqkan", "avqkan"])
def test_a_rivals_two_files_give_its_predictions_with_evqkans_scaling(method, tmp_path):
    fitted(method).save(tmp_path / "m.json")
    scaling = ScalingFile.read(tmp_path / "m.scaling.json")
    ours = fitted("evqkan").estimator.to_json()
    assert (scaling.columns, scaling.input_maps) == (ours["columns"], ours["input_maps"])
    columns = Schema.from_json(scaling.columns).encode(X).values.T
    pairs = zip(columns, scaling.input_maps["corners"], strict=True)
    x = np.transpose([np.interp(column, *corners) for column, corners in pairs])
    values = scaling.head["offset"] + scaling.head["scale"] * load(tmp_path / "m.json").predict(x)
    np.testing.assert_allclose(values, fitted(method).predict(X))


@pytest.mark.parametrize("method", ["paper", "avqkan"])
def test_a_constant_target_of_one_feature_is_predicted(method):
    model = fit(method, X[["a"]], pd.Series(np.full(90, 7.0)))
    np.testing.assert_allclose(model.predict(X[["a"]]), 7)
