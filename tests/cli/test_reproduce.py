import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from braket_evqkan import EVQKANClassifier
from braket_evqkan.cli.main import main
from braket_evqkan.paper import attempts, studies
from braket_evqkan.paper.rivals import QNN
from braket_evqkan.paper.tasks import TABLE_5, classification_task, fitting_task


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


@pytest.fixture
def few_methods(monkeypatch):
    kept = {name: attempts.LABELS[name] for name in ("qnn", "default", "constant", "gp")}
    monkeypatch.setattr(studies, "LABELS", kept)


def test_table1_on_a_device_scores_each_trained_models_own_run(tmp_path, capsys, few_methods):
    assert reproduce(tmp_path, "table1", "--device", "local", "--shots", "200", "--json") == 0
    default, qnn = json.loads(capsys.readouterr().out)["device"]

    x, y, x_test, y_test = fitting_task(seed=0)
    run = QNN(max_iter=2).fit(x, y).run(x_test, "local", 200, seed=0)
    assert (default["method"], qnn["shots"], qnn["price"]) == ("default", 200, None)
    assert 0 < qnn["two_qubit_gates"] <= 6 * 3  # Gates that cannot change the output are left out.
    assert [qnn["exact_error"], qnn["device_error"], qnn["coverage"]] == pytest.approx(
        [abs(run.exact - y_test).sum(), abs(run.values - y_test).sum(), run.agreement.coverage]
    )
    written = (tmp_path / "table1-local-200" / "results.md").read_text("utf-8")
    assert f"| {qnn['device_error']:.2f} |" in written


def test_a_paid_table1_needs_a_cap_and_is_bought_once(tmp_path, capsys, few_methods, aws):
    paid = ["table1", "--device", "rigetti", "--shots", "100", "--json"]
    assert reproduce(tmp_path, *paid) != 0
    cap = re.search(r"--max-cost ([\d.]+)", capsys.readouterr().err)[1]
    assert not aws.tasks

    for _ in range(2):
        assert reproduce(tmp_path, *paid, "--max-cost", cap) == 0
        bills = [row["bill"] for row in json.loads(capsys.readouterr().out)["device"]]
        assert 0 < sum(bills) == pytest.approx(float(aws.bill))
    assert float(aws.bill) <= float(cap)


def test_a_paid_table1_says_what_is_queued_and_fails_while_results_are_missing(
    tmp_path, capsys, few_methods, aws, monkeypatch
):
    def interrupt(seconds):
        raise KeyboardInterrupt

    paid = ["table1", "--device", "rigetti", "--shots", "100", "--max-cost", "100"]
    with monkeypatch.context() as stopping:
        aws.queued_polls, aws.coin_flips = 2, lambda task, circuit: True
        stopping.setattr(aws.clock, "sleep", interrupt)
        assert reproduce(tmp_path, *paid) == 130
    assert "still queued on AWS" in capsys.readouterr().err
    assert reproduce(tmp_path, *paid) == 1
    aws.coin_flips = lambda task, circuit: False
    assert reproduce(tmp_path, *paid) == 0
    assert reproduce(tmp_path, *paid, "--attempts", "2") == 1
    assert "another paid study" in capsys.readouterr().err


def test_only_table1_takes_a_device(tmp_path, capsys):
    assert reproduce(tmp_path, "table2", "--device", "local") == 1
    assert "Only Table 1" in capsys.readouterr().err


def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path, capsys, monkeypatch):
    done, run_attempt = [], attempts.run_attempt

    def interrupt_the_third(attempt, save_to):
        done.append(attempt.method)
        if len(done) == 3:
            raise KeyboardInterrupt
        return run_attempt(attempt, save_to)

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
        (["--shots", "100"], "Add --device"),
        (["--max-cost", "5"], "Add --device"),
        (["--device", "ibm"], "no device"),
        (["-o", __file__], "is a file. Name a folder"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, capsys, options, message):
    assert reproduce(tmp_path / "results", "table1", *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()
