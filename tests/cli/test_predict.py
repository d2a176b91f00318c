import io
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, load
from braket_evqkan.cli.main import main
from braket_evqkan.devices.catalog import ARNS
from tests.tables.samples import evqkan, plants, saved

NEW = plants(30, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, table = tmp_path_factory.mktemp("model") / "model.json", plants()
    EVQKANRegressor().fit(table.drop(columns="height"), table["height"]).save(path)
    return path


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_messy_file_gives_the_clean_tables_predictions(model):
    messy = NEW.iloc[:, ::-1].rename(columns=str.upper).assign(Remark="süß")
    saved(messy, "new.csv", sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n")
    found = evqkan("predict", model, "new.csv").table
    assert list(found.columns) == ["prediction", "outside_range", "substituted", "lower", "upper"]
    np.testing.assert_allclose(found["prediction"], load(model).predict(NEW), rtol=1e-12)
    np.testing.assert_allclose(found["prediction"], NEW["height"], atol=2)


def test_every_row_is_answered_and_doubtful_ones_are_flagged(model, tmp_path):
    rows = "007,20,clay,0.5\n=A1,99,clay,0.5\nNA,NA,NA,NA\n010,20,peat,0.5\n"
    (tmp_path / "new.csv").write_text("id,heat,soil,noise\n" + rows)
    done = evqkan("predict", model, "new.csv", "--keep", "id", "-o", "out.csv")
    found = pd.read_csv("out.csv", keep_default_na=False)
    assert found["id"].tolist() == ["007", "'=A1", "", "010"]
    assert np.isfinite(found["prediction"]).all()
    assert found["outside_range"].tolist() == [False, True, False, False]
    assert found["substituted"].tolist() == [False, False, True, True]
    assert done.err.count("new category ('peat') in line 5") == 1
    assert done.out == ""


def test_shots_add_error_bars_and_a_pilot_keeps_its_rows_together(model):
    options = ["--shots", 2000, "--seed", 1, "--sample", 12, "--keep", "id"]
    found = evqkan("predict", model, saved(NEW, "new.csv"), *options).table
    assert (found["line"] == found["id"] + 1).all()
    errors = found["prediction"] - load(model).predict(NEW)[found["id"] - 1]
    assert 0 < (errors.abs() / found["stderr"]).max() < 4.5


def test_a_row_with_no_surviving_shot_is_left_empty_among_the_others(model):
    starved = load(model)
    starved.params_ = np.random.default_rng(0).normal(0, 2, starved.params_.shape)
    starved.save("starved.json")
    done = evqkan("predict", "starved.json", saved(NEW, "new.csv"), "--shots", 4, "--seed", 0)
    lost = done.table["prediction"].isna()
    assert len(lost) == len(NEW)
    assert 0 < lost.sum() < len(NEW)
    assert lost.equals(done.table["acceptance"] == 0)
    assert re.search(f"No shot survived postselection in lines? {lost.argmax() + 2}, ", done.err)


def test_labels_stay_text():
    labels = np.where(NEW["heat"] > 20, "=1+1", "-1")
    EVQKANClassifier(max_iter=30).fit(NEW[["heat"]], labels).save("m.json")
    found = evqkan("predict", "m.json", saved(NEW, "new.csv")).table
    assert set(found["prediction"]) == {"'=1+1", "-1"}


def test_a_model_fitted_on_an_array(monkeypatch):
    X = NEW[["heat", "noise"]]
    fitted = EVQKANRegressor(max_iter=30).fit(X.to_numpy(), NEW["height"].to_numpy())
    fitted.save("m.json")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(X.to_csv(index=False).encode())))
    wider = saved(NEW[["heat", "height", "noise"]], "wider.csv")
    bare = saved(X, "bare.csv", header=False)
    for source in (["-"], [wider, "--drop", "height"], [bare, "--header-line", 0]):
        found = evqkan("predict", "m.json", *source).table
        np.testing.assert_allclose(found["prediction"], fitted.predict(X.to_numpy()))
    assert "--drop" in evqkan("predict", "m.json", wider).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--drop", "soil"], "no column 'soil'"),
        (["-o", "new.csv"], "also an input"),
        (["-o", "MODEL"], "also an input"),
        (["-o", "none/out.csv", "--device", "ionq", "--max-cost", 1], "no folder none"),
    ],
)
def test_mistakes_are_named_before_any_work(model, options, message):
    options = [model if option == "MODEL" else option for option in options]
    done = evqkan("predict", model, saved(NEW, "new.csv"), *options)
    assert (done.status, done.out) == (1, "")
    assert message in done.err
    assert pd.read_csv("new.csv").equals(NEW)


def test_exact_prediction_loads_only_what_it_needs(model):
    script = (
        "import sys; from braket_evqkan.cli.main import main; main(sys.argv[1:]); "
        "print({'braket', 'boto3', 'matplotlib', 'openpyxl'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, "predict", model, saved(NEW, "new.csv")]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert (len(lines), lines[-1]) == (len(NEW) + 2, "set()")


def test_a_paid_run_on_a_failing_chip_is_written_and_ends_in_an_error(aws, tmp_path, capsys):
    table = pd.DataFrame({"x": np.linspace(0, 1, 12)})
    table[:5].to_csv(rows := tmp_path / "rows.csv", index=False)
    EVQKANRegressor(max_iter=5).fit(table, table["x"] ** 2).save(model := tmp_path / "own.json")
    aws.on_create = lambda task: setattr(aws.devices[ARNS["rigetti"]], "readout_error", 0.5)
    options = f"--device rigetti --copies 4 --max-cost 10 -o {tmp_path / 'out.csv'}"

    assert main(["predict", str(model), str(rows), *options.split()]) == 1

    assert "not usable" in capsys.readouterr().err
    assert len(pd.read_csv(tmp_path / "out.csv")) == 5
