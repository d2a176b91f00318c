"""Ledgers that release 0.3.0 wrote, with the bills and client tokens of its own resumes."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from braket_evqkan import RepeatError, analyse_record, load
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.devices.aws import default_bucket, open_session
from braket_evqkan.jobs import open_job, prediction_job
from tests.fake_aws.jobs import FakeJobs, Image

STORED = Path(__file__).with_name("format_3")
MODEL = STORED.with_name("format_2") / "model.json"
X = np.linspace(0.1, 0.9, 8)[:, None]
OPTIONS = {"device": "ionq", "shots": 400, "copies": 2, "max_cost": 5000}
TUNING = {"optimizer": "spsa", "steps": 3, "batch_size": 2, "check_rows": 0}


def stored_run(name):
    shutil.copytree(STORED / name, Ledger().home, dirs_exist_ok=True)
    [run] = Ledger().runs()
    return run


def sent(aws, run):
    return [token.removeprefix(f"{run.id}_") for token in aws.tokens]


def test_a_stopped_prediction_buys_only_the_tasks_that_it_lacks(aws):
    run, model = stored_run("prediction"), load(MODEL)

    result = model.run(X, **OPTIONS)

    assert sent(aws, run) == [
        "1-1_6508656f395b",
        "1-2_7d0eb9bddde0",
        "1-3_a66dd3373d65",
        "1-4_5ca2c9a11a3f",
        "1-5_9252df97011d",
    ]
    assert Ledger().spent == Decimal("80.60") + aws.bill == Decimal("282.10")
    assert (abs(result.values - model.predict(X)) < 5 * result.stderr).all()


def test_a_stopped_training_goes_on_within_its_first_step(aws):
    run, model = stored_run("training"), load(MODEL)

    model.tune(X, X[:, 0], **OPTIONS, **TUNING)

    assert sent(aws, run)[0] == "1-1_7f37fd221858"
    assert Ledger().spent == Decimal("96.60") + aws.bill == Decimal("378.10")
    assert [entry["step"] for entry in model.history_] == [1, 2, 3]


def test_a_stopped_job_is_sent_again_to_its_own_checkpoints(aws, tmp_path):
    run, service = stored_run("job"), FakeJobs(aws, Image(tmp_path))
    [first] = open_job(run.id).attempts
    default_bucket(open_session(run.header.device_arn))

    job = prediction_job(load(MODEL), X, **OPTIONS).submit()

    [second] = service.jobs
    assert (job.id, second.request["clientToken"]) == (run.id, f"evqkan-{run.id}-2")
    assert second.request["checkpointConfig"] == first.request["checkpointConfig"]
    assert job.attempts[-1].inside.payment.max_cost == Decimal("4999.06425")


def test_finished_work_is_not_bought_again(aws):
    run, model = stored_run("finished"), load(MODEL)
    with pytest.raises(RepeatError, match=r"already paid \$120\.60"):
        model.run(X[:2], **OPTIONS)

    again = model.run(X[:2], **OPTIONS, resume=run.id)

    assert again.values == pytest.approx([0.026007684500507444, 0.022159893803793962])
    assert again.stderr == pytest.approx([0.016515342526701744, 0.016501151016952202])
    assert not aws.tasks


def test_its_record_gives_the_predictions_that_were_reported():
    path = stored_run("finished").record_path
    reported = json.loads(path.read_text())["reported"]

    again = analyse_record(path).comparison()

    np.testing.assert_allclose(again[reported["columns"]], reported["data"])
