import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from braket_evqkan import EVQKANClassifier
from braket_evqkan.cli.main import main
from braket_evqkan.paper import attempts, studies
from braket_evqkan.paper.tasks import TABLE_5, classification_task


def reproduce(folder, *options):
    quick = ["--attempts", "1", "--max-iter", "2", "--jobs", "1"]
    return main(["reproduce", *quick, "-o", str(folder), *options])


def test_table4_reports_what_the_estimator_scores(tmp_path, capsys):
    options = ["--attempts", "3", "--train-size", "12", "--max-iter", "140", "--boundary", "qnn"]
    assert reproduce(tmp_path, "table4", *options, "--growing-grid", "--json") == 0
    rows = {row["method"]: row for row in json.loads(capsys.readouterr().out)["table4"]}

    sums, accuracies, aucs = [], [], []
    for seed in range(3):
        x, y, x_test, y_test = classification_task(
            seed=seed, train_size=12, coefficients=TABLE_5["qnn"]
        )
        model = EVQKANClassifier.paper(1, True, 140, growing_grid=True).fit(x, y)
        output = model.decision_function(x_test)
        sums.append(np.abs(output - y_test).sum())
        accuracies.append(model.score(x_test, y_test))
        aucs.append(np.mean(output[y_test == 1, None] > output[y_test == -1]))
    found = rows["transposed"]
    assert [found["min"], found["median"], found["max"]] == pytest.approx(sorted(sums))
    assert [found["mean"], found["accuracy"], found["auc"]] == pytest.approx(
        np.mean([sums, accuracies, aucs], axis=1)
    )
    assert (found["paper_mean"], found["paper_withdrawn"]) == (26.993835, True)
    assert list(rows) == ["evqkan", "transposed", "default", "constant", "linear", "gp"]
    assert rows["constant"]["auc"] == 0.5
    assert "The paper's figures are for 10 training points" in (tmp_path / "table4.md").read_text(
        "utf-8"
    )


def test_all_writes_every_table_and_figure(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(studies, "SIZES", (10, 12))
    monkeypatch.setattr(studies, "DEPTHS", (1, 2))
    folder = tmp_path / "new" / "results"

    assert reproduce(folder) == 0

    printed = capsys.readouterr().out
    assert "15.09 / 15.12 / 13.12 / 18.64 " in printed
    assert "29.63 / 32.45 / 17.35 / 39.01 †" in printed
    for name in studies.STUDIES:
        text = (folder / f"{name}.md").read_text(encoding="utf-8")
        assert ("† Withdrawn" in text) == (name in ("table2", "table4"))
        for mean in pd.read_csv(folder / f"{name}.csv")["mean"]:
            assert f"| {mean:.2f} |" in text
    pictures = list(folder.glob("*.png"))
    assert len(pictures) == 4 * 2 + 2
    assert all(imread(picture).std() > 0.05 for picture in pictures)


def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path, capsys, monkeypatch):
    done, run_attempt = [], attempts.run_attempt

    def interrupt_the_third(attempt):
        done.append(attempt.method)
        if len(done) == 3:
            raise KeyboardInterrupt
        return run_attempt(attempt)

    monkeypatch.setattr(attempts, "run_attempt", interrupt_the_third)
    assert reproduce(tmp_path, "table4") == 130
    assert "run the command again" in capsys.readouterr().err
    assert reproduce(tmp_path, "table4") == 0
    assert done == ["evqkan", "transposed", "default", "default", "constant", "linear", "gp"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--attempts", "0"], "attempts must be a whole number from 1 to 1,000"),
        (["--train-size", "1000000"], "training size must be"),
        (["--max-iter", "-1"], "trials must be"),
        (["--jobs", "0"], "jobs must be"),
        (["--boundary", "circle"], "one of random, qnn"),
        (["--redo", "svm"], "one of qnn, vqkan"),
        (["-o", __file__], "is a file. Name a folder"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, capsys, options, message):
    assert reproduce(tmp_path / "results", "table1", *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()
