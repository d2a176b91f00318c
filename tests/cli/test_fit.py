import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

from braket_evqkan import EVQKANRegressor, load
from braket_evqkan.estimators.inputs import holds_classes
from braket_evqkan.estimators.trial import split_rows
from tests.tables.samples import evqkan, plants, saved


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(table, *options, target="height"):
    return evqkan("fit", saved(table, "in.csv"), "--target", target, "-o", "m.json", *options)


def report(table, *options, **target):
    done = fit(table, "--json", "--max-iter", 30, *options, **target)
    assert done.status == 0, done.err
    return json.loads(done.out)


def test_scores_equal_a_split_made_by_hand_and_the_saved_model_saw_every_row():
    table = plants()
    table["height"] += 20 * np.sin(table["heat"] / 2).round(2)
    held_out = report(table, "--seed", 3)["held_out"]
    table = pd.read_csv("in.csv")
    X, y = table.drop(columns=["id", "height"]), table["height"]
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=3)
    model = EVQKANRegressor(max_iter=30, random_state=3).fit(X_train, y_train)
    line = LinearRegression().fit(pd.get_dummies(X_train), y_train)

    r2 = {name: score["r2"] for name, score in held_out["scores"]["height"].items()}
    assert r2["exact"] == pytest.approx(model.score(X_test, y_test))
    assert r2["shots"] == pytest.approx(
        r2_score(y_test, model.run(X_test, shots=1000, seed=3).values)
    )
    assert r2["linear"] == pytest.approx(line.score(pd.get_dummies(X_test), y_test), abs=0.05)
    assert r2["constant"] == pytest.approx(r2_score(y_test, np.full(24, y_train.mean())))
    median = np.median(model.acceptance(X_test))
    assert held_out["median_acceptance"] == pytest.approx(median, abs=0.03)
    assert load("m.json").held_out_ == held_out
    np.testing.assert_allclose(load("m.json").predict(X), model.fit(X, y).predict(X))


def test_the_plain_report_and_the_notes_name_the_files_lines():
    table = plants()
    table.loc[3, "height"] = table.loc[7, "heat"] = None
    done = fit(table, "--drop", "noise", target="HEIGHT")
    assert "Left out line 5: the target is missing" in done.err
    assert done.err.count("'heat' is empty in line 9") == 1
    assert "'id' is left out" in done.err
    assert "trained on all 119 rows" in done.out
    assert "from 'heat', 'soil'." in done.out
    assert "exact 1,000 shots linear boosting constant R² 0.9" in " ".join(done.out.split())
    assert done.out.index("R²") < done.out.index("Entanglement") < done.out.index("compare`")


def test_a_mistyped_target_is_named_by_its_line():
    table = plants()
    table.loc[3, "height"] = None
    table.loc[worst := table["height"].idxmax(), "height"] *= 10
    done = fit(table, "--no-score", "--drop-outliers")
    assert f"looks mistyped in line {worst + 2}:" in done.err
    assert "trained on 118 of 119 rows" in done.out


def test_several_targets():
    found = report(plants().eval("depth = -heat"), "--target", "depth")
    assert found["columns"] == ["heat", "soil", "noise"]
    assert all(found["held_out"]["scores"][t]["exact"]["r2"] > 0.9 for t in ("height", "depth"))


def test_a_test_file_is_scored_with_its_labels_matched_to_the_training_ones():
    test = plants(40, seed=1).iloc[:, ::-1]
    test["soil"] = ["peat"] * 10 + list(test["soil"].str.upper()[10:])
    held_out = report(plants(), "--test", saved(test, "test.csv"), target="soil")["held_out"]
    assert (held_out["training_rows"], held_out["rows"]) == (120, 40)
    assert 0.65 <= held_out["scores"]["soil"]["exact"]["accuracy"] <= 0.75


def test_groups_are_held_out_whole_and_are_no_feature():
    table = plants().assign(field=np.repeat(list("abcde"), 24))
    found = report(table, "--group", "Field")
    assert "field" not in found["columns"]
    assert (found["held_out"]["split"], found["held_out"]["rows"]) == ("group", 24)
    train, test = split_rows(pd.factorize(table["field"])[0], 5)
    assert not set(table["field"][train]) & set(table["field"][test])


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["u", "v"], True),
        ([True, False], True),
        ([3, 7] * 5, True),
        (list(range(10)) * 5, True),
        (list(range(11)) * 5, False),
        ([3, 7], False),
        ([0.5, 1.5] * 5, False),
        ([4] * 10, False),
    ],
)
def test_the_rule_for_classes(cells, classes):
    assert holds_classes(pd.DataFrame({"y": cells})) is classes


def test_numbered_classes_keep_their_numbers_and_the_option_overrides_the_rule():
    table = plants().eval("height = 3 + 4 * (heat > 20)")
    table.loc[0, "height"] = None
    assert report(table)["rows_without_target"] == 1
    assert repr(load("m.json").classes_.tolist()) == "[3, 7]"
    assert report(table, "--task", "regression", "--no-score")["task"] == "regression"


def test_the_paper_preset_and_the_constructors_arguments():
    table = plants(12).eval("height = noise - 0.5")[["noise", "height"]]
    report(table, "--preset", "paper", "--qubits", 2, "--wiring", "column", "--no-score")
    expected = EVQKANRegressor.paper(transposed=True, max_iter=30, n_qubits=2)
    assert load("m.json").get_params() == expected.get_params()


def test_tables_too_small_or_too_plain_to_score_are_still_fitted():
    assert report(plants(2))["held_out"] is None
    constant = report(plants(20).assign(height=2.5))["held_out"]["scores"]["height"]["exact"]
    assert constant == {"r2": None, "rmse": pytest.approx(0, abs=1e-9)}
    lonely = plants(20).assign(height="short")
    lonely.loc[split_rows(np.arange(20), 0)[1][0], "height"] = "tall"
    done = fit(lonely, "--max-iter", 10)
    assert "No held-out score" in done.err
    assert load("m.json").classes_.tolist() == ["short", "tall"]


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (("heat", "2o.5"), [], "Line 6, column 'heat': '2o.5' is not a number"),
        (("height", "2o.5"), [], "Line 6, column 'height': '2o.5' is not a number"),
        (("height", "inf"), [], "Line 6, column 'height': 'inf' is infinite"),
        (("soil", ""), ["--group", "soil"], "group 'soil' is empty in line 6"),
        (None, ["--target", "hieght"], "no column 'hieght'"),
        (None, ["--target", "heat", "--task", "classification"], "one target"),
        (None, ["--drop", "colour"], "no column 'colour'"),
        (None, ["-o", "./in.csv"], "also an input"),
        (None, ["--test", "./in.csv"], "names the training table"),
        (None, ["--test", "none.csv"], "no file none.csv"),
        (None, ["--seed", -1], "--seed must be"),
        (None, ["--qubits", 40], "n_qubits must be"),
    ],
)
def test_mistakes_get_a_message_and_no_model(tmp_path, cell, options, message):
    table = plants().astype(object)
    if cell:
        table.loc[4, cell[0]] = cell[1]
    done = fit(table, *options)
    assert done.status == 1
    assert message in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
