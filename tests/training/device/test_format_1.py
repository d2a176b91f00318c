"""Trainings that release 0.1.0 began. It wrote the files in format_1, and stopped after step 2."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from braket_evqkan import estimate_cost, load
from braket_evqkan.cli.main import main
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.repeats import RepeatError

FILES = Path(__file__).with_name("format_1")
X = np.arange(40).reshape(20, 2) % 7 / 8
Y = X[:, 0] - X[:, 1]
OPTIONS = {"optimizer": "spsa", "steps": 3, "batch_size": 1, "check_rows": 2, "shots": 400}


def resume(checkpoint, device, **keywords):
    model = load(FILES / "start.json")
    return model.tune(X, Y, device, seed=0, checkpoint=checkpoint, **OPTIONS, **keywords).tuning_


def test_a_free_training_goes_on(tmp_path):
    path, seen = Path(shutil.copy(FILES / "emulator.json", tmp_path)), []
    before = json.loads(path.read_text())["history"]
    assert resume(path, "emulator:ionq", callback=seen.append).history == before + seen
    assert [entry["step"] for entry in seen] == [3]


def test_a_paid_training_pays_only_for_the_steps_that_are_left(aws, tmp_path):
    shutil.copytree(FILES / "stopped", Ledger().home, dirs_exist_ok=True)
    path = Path(shutil.copy(FILES / "paid.json", tmp_path))
    saved = json.loads(path.read_text())
    with pytest.raises(RepeatError, match=f"evqkan runs abandon {saved['run_id']}"):
        resume(path, "ionq", max_cost=5000)
    assert not aws.tasks
    assert main(["runs", "abandon", saved["run_id"]]) == 0

    seen = []
    report = resume(path, "ionq", max_cost=5000, callback=seen.append)
    assert (report.history, len(seen)) == (saved["history"] + seen, 1)
    whole = estimate_cost(load(FILES / "start.json"), X, "ionq", y=Y, **OPTIONS)
    assert (bill := aws.bill) <= float(report.receipt["estimate"]) + 1e-9 < whole.total
    assert (resume(path, "ionq", max_cost=5000).check, aws.bill) == (report.check, bill)


def test_a_finished_training_is_free(aws, tmp_path):
    shutil.copytree(FILES / "finished", Ledger().home, dirs_exist_ok=True)
    report = resume(shutil.copy(FILES / "paid.json", tmp_path), "ionq", max_cost=5000)
    (stored,) = (FILES / "finished").glob("runs/*/tuning.json")
    assert report.to_json().items() <= json.loads(stored.read_text()).items()
    assert not aws.tasks
