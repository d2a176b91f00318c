"""What the command line does about work that is reworded, repeated or cannot be delivered."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANRegressor
from braket_evqkan.cli.main import main
from braket_evqkan.cost.ledger import Ledger
from tests.fake_aws.circuits import parse
from tests.fake_aws.rules import RIGETTI

TABLE = pd.DataFrame({"a": np.linspace(0, 1, 12), "y": np.linspace(0, 1, 12) ** 2})
PREDICT = "predict model.json rows.csv -o out --max-cost 5000"
TUNE = "tune model.json rows.csv -o out --max-cost 5000 --optimizer spsa --steps 2 --check-rows 0"


@pytest.fixture(scope="module")
def model():
    return EVQKANRegressor(n_qubits=2, n_splines=4, max_iter=10).fit(TABLE[["a"]], TABLE.y)


@pytest.fixture
def evqkan(model, tmp_path, monkeypatch, capsys):
    def run(command, exit_code=0):
        capsys.readouterr()
        assert main(command.split()) == exit_code
        return capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    TABLE[2:5].to_csv("rows.csv", index=False)
    return run


@pytest.mark.parametrize("command", [PREDICT, TUNE])
def test_reworded_work_resumes_and_other_or_finished_work_is_refused(aws, evqkan, command):
    command += " --copies 2"
    aws.hold = True
    evqkan(f"{command} --device rigetti --poll-timeout 1", 1)
    aws.release()
    ((run,), sent) = Ledger().runs(), len(aws.tasks)

    said = evqkan(f"{command} --device rigetti --shots 2000", 1)
    assert re.search(
        rf"(?s)differ in .*shots.*--resume {run.id}.*abandon {run.id}.*--new-run", said
    )
    TABLE[2:5][::-1].to_csv("turned.csv", index=False)
    assert "differ in rows" in evqkan(f"{command} --device rigetti".replace("rows.", "turned."), 1)
    assert len(aws.tasks) == sent

    assert f"Resuming run {run.id}" in evqkan(f"{command} --device {RIGETTI} --synthesis split")
    output, bill = Path("out").read_text(), aws.bill
    Path("out").write_text("Notes")
    said = evqkan(f"{command} --device Rigetti", 1)
    assert re.search(rf"(?s)already paid.*free, pass --resume {run.id}.*--new-run", said)
    assert Path("out").read_text() == "Notes"
    evqkan(f"{command} --device {RIGETTI} --resume {run.id}")
    assert (Path("out").read_text(), aws.bill) == (output, bill)
    evqkan(f"{command} --device rigetti --new-run")
    assert aws.bill > bill


@pytest.mark.parametrize("when", ["between rounds", "before a resume"])
@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("command", [PREDICT, TUNE])
def test_work_goes_on_after_a_coupler_is_dropped(aws, evqkan, command, copies, when):
    def recalibrate(task):
        gates = (gate for program in task.programs for gate in parse(program["source"]).gates)
        aws.devices[RIGETTI].drop_coupler(*next(q for _, _, q in gates if len(q) == 2))
        aws.on_create = lambda task: None

    model = EVQKANRegressor(n_qubits=2, n_layers=2, n_splines=4, max_iter=10)
    model.fit(TABLE[["a"]], TABLE.y).save("model.json")
    command += f" --device rigetti --copies {copies}"
    aws.on_create, aws.hold = recalibrate, when == "before a resume"
    said = evqkan(f"{command} --poll-timeout 1", 1) if aws.hold else ""
    aws.release()
    assert "placed anew" in said + evqkan(command)
    assert Ledger().spent == aws.bill
    if command.startswith("predict"):
        written = pd.read_csv("out")
        assert (abs(written.prediction - model.predict(TABLE[2:5])) < 5 * written.stderr).all()


def test_debiasing_sends_plain_gates(aws, evqkan):
    evqkan(f"{PREDICT} --device ionq --debias --sample 1")
    for task in aws.tasks.values():
        assert "Debias" in task.request["deviceParameters"]
        assert "verbatim" not in task.request["action"]


@pytest.mark.parametrize("command", [PREDICT, TUNE])
def test_a_writable_file_in_a_folder_that_is_not_is_refused_first(
    aws, evqkan, monkeypatch, command
):
    def denied(dir):  # Permissions would not stop a test that runs as root.
        raise PermissionError(13, "Permission denied")

    Path("out").touch()
    monkeypatch.setattr(tempfile, "TemporaryFile", denied)
    assert "no file can be made in the folder" in evqkan(f"{command} --device rigetti", 1)
    assert not aws.calls


@pytest.mark.parametrize("damage", ["cut", "emptied"])
def test_a_damaged_checkpoint_or_record_gets_a_message(evqkan, damage):
    tune, predict = f"{TUNE} --shots 100 --checkpoint file", f"{PREDICT} --shots 100 --record file"
    for writes, reads in (tune, tune), (predict, "runs analyse file"):
        evqkan(writes)
        text = Path("file").read_text()
        header = {name: [] for name in json.loads(text)} | {"format": json.loads(text)["format"]}
        Path("file").write_text(
            text[:-40] if damage == "cut" else json.dumps(header | {"version": 1})
        )
        assert re.search("file is (not a whole|damaged)", evqkan(reads, 1))
        Path("file").unlink()
