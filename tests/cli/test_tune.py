"""`evqkan tune` as a user runs it."""

import json

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, load
from braket_evqkan.cli.main import main

X = pd.DataFrame(np.random.default_rng(0).uniform(size=(120, 2)), columns=["a", "b"])
Y = (X.a + X.b**2).rename("load")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EVQKANRegressor(max_iter=30).fit(X, Y).save("model.json")
    X.assign(load=0.8 * Y).to_csv("data.csv", index=False)


def tune(options):
    return main(["tune", "model.json", "data.csv", *options.split()])


def test_it_equals_the_python_call_and_a_second_time_resumes(capsys):
    options = "-o tuned.json --shots 500 --seed 3 --steps 20 --checkpoint state.json --json"
    assert tune(options) == 0
    report = json.loads(capsys.readouterr().out)
    expected = load("model.json").tune(X, 0.8 * Y, shots=500, seed=3, steps=20)
    np.testing.assert_allclose(load("tuned.json").params_, expected.params_, atol=1e-6)
    assert (report["kept"], len(report["history"])) == (True, 20)
    assert tune(options) == 0
    output = capsys.readouterr()
    assert json.loads(output.out) == report
    assert "Resuming after step 20" in output.err


def test_a_worse_model_is_not_written(capsys):
    assert tune("-o tuned.json --shots 100 --seed 0 --learning-rate 3") == 0
    assert "unchanged model" in capsys.readouterr().out
    assert load("tuned.json").fingerprint() == load("model.json").fingerprint()


def test_a_classifier_from_scratch():
    labels = pd.Series(np.where(Y > 0.8, "high", "low"), name="kind")
    EVQKANClassifier(max_iter=1).fit(X, labels).save("model.json")
    X.assign(kind=labels).to_csv("data.csv", index=False)
    assert tune("-o tuned.json --from-scratch --shots 500 --seed 0") == 0
    assert load("tuned.json").score(X, labels) > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o model.json", "also an input"),
        ("-o out.json --checkpoint data.csv", "also an input"),
        ("-o out.json --checkpoint ./out.json", "same file"),
        ("-o out.json --drop load", "load"),
        ("-o out.json --steps 0", "steps must be"),
        ("-o out.json --device ionq", "--max-cost"),
    ],
)
def test_refusals(capsys, tmp_path, options, message):
    assert tune(options) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "model.json"]
