"""Jobs whose archive really runs. scripts/check_job_image.py repeats them on Python 3.12."""

import io
import json
import os
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANClassifier, load
from braket_evqkan.cli.main import main
from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.devices.catalog import ARNS, builtin_document
from braket_evqkan.estimators.records import analyse_record
from braket_evqkan.jobs import open_job, prediction_job, training_job
from braket_evqkan.jobs.job import JobError
from tests.fake_aws.rules import RIGETTI
from tests.fake_aws.service import Failure

SCRIPTS = Path(__file__).parents[2] / "hybrid_jobs"
on_the_image = pytest.mark.skipif(
    "JOB_IMAGE_PYTHON" not in os.environ, reason="scripts/check_job_image.py runs it"
)


def hold_after(aws, tasks):
    def on_create(task):
        aws.hold = len(aws.tasks) >= tasks

    aws.on_create = on_create


def go_on(aws):
    aws.on_create, aws.hold = lambda task: None, False


def test_training_is_submitted_stopped_resumed_and_downloaded(
    aws, service, model, table, tmp_path, capsys
):
    def evqkan(*arguments):
        assert main([str(argument) for argument in arguments]) == 0
        return capsys.readouterr()

    model.save(tmp_path / "model.json")
    table.to_csv(tmp_path / "data.csv", index=False)
    submit = ["job", "submit", tmp_path / "model.json", tmp_path / "data.csv", "--train"]
    submit += ["--device", "rigetti", "--optimizer", "spsa", "--steps", 4, "--batch-size", 2]
    submit += ["--shots", 400, "--check-rows", 0, "--script", SCRIPTS / "train.py"]
    price = json.loads(evqkan(*submit, "--dry-run", "--json").out)["estimate"]
    cap = Decimal(price["total"]) + Decimal("0.01")  # For the minutes of the first attempt.

    job = evqkan(*submit, "--max-cost", cap).out.strip()
    hold_after(aws, 3)
    service.run_until(lambda: "QUEUED" in aws.statuses)
    assert "RUNNING" in evqkan("job", "status", job).out
    stopped = evqkan("job", "cancel", job)
    assert "is CANCELLED" in stopped.out
    assert f"cancelled: {aws.statuses.count('CANCELLED')}." in stopped.err
    assert "QUEUED" not in aws.statuses
    assert Ledger().spent == aws.bill

    go_on(aws)
    evqkan("job", "resume", job)
    service.run()
    report = json.loads(evqkan("job", "result", job, "-o", tmp_path / "tuned.json", "--json").out)

    finished = [task for task in aws.tasks.values() if task.status == "COMPLETED"]
    assert len(finished) == report["tasks"] == 1 + 4  # The survey, and each step.
    assert sum(aws.shots_run.values()) == report["shots"] <= price["shots"]
    assert len({task.request["action"] for task in finished}) == len(finished)
    assert {task.request["jobToken"] for task in finished} == {each.arn for each in service.jobs}
    spent = json.loads(evqkan("spend", "--json").out)["total"]
    assert Decimal(report["cost"]) == Decimal(spent) == aws.bill <= cap

    tuned = load(tmp_path / "tuned.json")
    assert [entry["step"] for entry in tuned.history_] == [1, 2, 3, 4]
    assert not np.array_equal(tuned.params_, model.params_)
    assert tuned.score(table, table["height"]) > 0.5
    assert len(pd.read_csv(Path(report["folder"], "history.csv"))) == 4
    logs = evqkan("job", "logs", job).out
    assert logs.count(f"Launching {service.image.folder}") == 2
    assert logs.count("loss=") >= 4
    assert "iteration_number=4;" in logs


def test_a_job_that_ran_out_of_time_and_lost_its_checkpoints_pays_nothing_twice(
    aws, service, model, table, capsys
):
    rows = table.head(3)
    keywords = {"device": "ionq", "shots": 2000, "max_cost": 2000, "native": False}
    spec = prediction_job(model, rows, keep="owner", tags={"team": "a"}, **keywords)
    job = spec.submit()
    service.unmirrored = (
        "device.json",
        "tasks.jsonl",
        "counts.jsonl",
        "round-0.json",
        "round-1.json",
    )
    hold_after(aws, 1)
    service.run_until(lambda: len(aws.tasks) == spec.estimate.tasks)
    service.end("CANCELLED", event="MAX_RUNTIME_EXCEEDED")

    status = job.status()
    assert status.queued_tasks == aws.statuses.count("QUEUED") > 0
    assert "maximum runtime" in status.reason
    assert f"evqkan job cancel {job.id}" in str(status)
    assert status.cost == aws.bill

    aws.release()
    open_job(service.jobs[0].arn).resume(max_minutes=600)
    service.run()
    result = job.result()
    assert len(aws.tasks) == spec.estimate.tasks
    assert all(task.request["tags"] == {"team": "a"} for task in aws.tasks.values())
    assert result.cost == aws.bill == Ledger().spent
    frame = result.predictions
    assert frame["owner"].tolist() == rows["owner"].tolist()
    assert (abs(frame["prediction"] - model.predict(rows)) < 5 * frame["stderr"]).all()

    calls = aws.calls.total()
    assert main(["runs", "analyse", job.id]) == 0
    again = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(again["mitigated"], frame["prediction"])
    assert open_job(job.id).result().cost == result.cost
    assert aws.calls.total() == calls
    with pytest.raises(JobError, match="is COMPLETED, so nothing was sent"):
        job.resume()
    with pytest.raises(RepeatError, match=f"already paid.*\\n.*evqkan job result {job.id}"):
        spec.submit()
    with pytest.raises(RepeatError, match=f"evqkan job result {job.id}"):
        model.run(rows, "ionq", 2000, max_cost=2000, native=False)
    assert prediction_job(model, rows, **keywords, resume=job.id).submit().id == job.id
    assert len(service.jobs) == 2


def test_a_chip_that_dies_leaves_the_good_rows_and_a_resume_buys_the_rest(
    aws, service, model, table, tmp_path, capsys
):
    spec = prediction_job(model, table, device="rigetti", shots=150_000, max_cost=500)
    job = spec.submit()
    aws.coin_flips = lambda task, circuit: task >= 3
    service.run()
    output, record = tmp_path / "out.csv", tmp_path / "record.json"
    fetch = ["job", "result", job.id, "-o", str(output), "--record", str(record)]
    assert main(fetch) == 1
    first = pd.read_csv(output)
    failed = first["device_failed"]
    assert 0 < failed.sum() < len(table)
    assert first["prediction"].isna().equals(failed)
    status, result = job.status(), job.result()
    assert (status.state, result.device_failed, result.reliable) == ("FAILED", True, False)
    assert f"FAILED {failed.sum()} of the 24 rows" in status.reason
    assert f"evqkan job resume {job.id}" in capsys.readouterr().err
    assert status.cost == aws.bill
    assert (result.folder / "run" / "round-1.json").exists()

    aws.coin_flips = lambda task, circuit: False
    job.resume()
    service.run()
    assert main(fetch) == 0
    whole = pd.read_csv(output)
    assert "device_failed" not in whole
    np.testing.assert_allclose(whole["prediction"][~failed], first["prediction"][~failed])
    assert (abs(whole["prediction"] - model.predict(table)) < 5 * whole["stderr"]).all()
    assert job.status().cost == aws.bill < status.cost + spec.estimate.expected * Decimal("0.9")
    np.testing.assert_allclose(analyse_record(record).values, whole["prediction"])


def test_a_chip_that_dies_in_training_leaves_no_model_and_a_resume_goes_on(
    aws, service, model, table
):
    keywords = {"optimizer": "spsa", "steps": 6, "batch_size": 2, "shots": 2000, "check_rows": 0}
    spec = training_job(model, table, table["height"], device="rigetti", max_cost=99, **keywords)
    job = spec.submit()
    aws.coin_flips = lambda task, circuit: task >= 3
    service.run()
    with pytest.raises(JobError, match=r"(?s)is FAILED.*The device FAILED.*job resume"):
        job.result()

    aws.coin_flips = lambda task, circuit: False
    job.resume()
    service.run()
    result = job.result()
    assert [entry["step"] for entry in result.model.history_] == [1, 2, 3, 4, 5, 6]
    assert job.logs().count("iteration_number=1;") == job.logs().count("iteration_number=6;")
    assert result.cost == aws.bill


def test_a_job_that_lost_its_checkpoints_before_a_recalibration_is_not_sent_round_again(
    aws, service, model, table
):
    spec = prediction_job(model, table.head(2), device="rigetti", shots=2000, max_cost=50)
    job = spec.submit()
    service.unmirrored = ("device.json", "tasks.jsonl", "round-0.json", "round-1.json")
    hold_after(aws, 2)
    service.run_until(lambda: len(aws.tasks) >= 2)
    service.end("FAILED")
    go_on(aws)
    aws.release()
    survey = next(iter(aws.tasks.values())).request["action"]
    aws.devices[RIGETTI].drop_coupler(*map(int, re.search(r"cz \$(\d+), \$(\d+)", survey).groups()))
    tasks = len(aws.tasks)
    job.resume()
    service.run()

    status = job.status()
    assert "checkpoints were lost" in status.reason
    assert "job resume" not in str(status)
    assert "queued" not in str(status)
    for again in (job.resume, spec.submit):
        with pytest.raises(JobError, match=r"(?s)Nothing was sent.*resume=False"):
            again()
    assert (len(aws.tasks), len(service.jobs), status.cost) == (tasks, 2, aws.bill)


def test_the_cap_holds_inside_the_job_for_tasks_and_the_whole_runtime(aws, service, model, table):
    keywords = {"device": "rigetti", "shots": 200, "max_minutes": 600, "native": False}
    cap = prediction_job(model, table.head(2), **keywords).estimate.total
    job = prediction_job(model, table.head(2), max_cost=cap, **keywords).submit()
    # What is set aside for the instance would pay the fee of another task.
    aws.failures += [None, Failure((0,))]
    service.minutes = 600
    service.run()

    assert set(aws.statuses) <= {"FAILED", "COMPLETED"}
    assert aws.bill == job.status().cost <= cap
    with pytest.raises(JobError, match=r"(?s)is FAILED.*above its cap.*tasks alone"):
        job.result()
    with pytest.raises(CapError, match="above its cap"):
        job.resume()
    assert len(service.jobs) == 1


def test_a_capability_file_is_emulated_on_the_jobs_own_instance(
    aws, service, model, table, tmp_path
):
    chip = tmp_path / "chip.json"
    chip.write_text(json.dumps(builtin_document(ARNS["ionq"])))
    keywords = {"device": f"emulator:{chip}", "shots": 500, "seed": 3}
    expected = model.run(table.head(3), **keywords).to_frame()
    script = SCRIPTS / "predict.py"
    spec = prediction_job(model, table.head(3), max_cost=5, script=script, **keywords)
    chip.unlink()
    job = spec.submit()
    assert Ledger().spent == spec.estimate.total == Decimal("0.13")
    service.run()

    result = job.result()
    pd.testing.assert_frame_equal(result.predictions, expected, check_index_type=False)
    assert len(pd.read_csv(result.folder / "comparison.csv")) == 3
    assert "mean_distance_from_exact=" in job.logs()
    assert not aws.tasks
    assert result.cost == aws.bill == Decimal("0.00575")


@on_the_image
@pytest.mark.parametrize("optimizer", ["gauss-newton", "adam", "spsa", "cobyla"])
@pytest.mark.parametrize("device", ["exact", "local", "emulator:rigetti", "sv1"])
def test_a_classifier_trains_from_scratch(aws, service, table, device, optimizer):
    X, y = table[["size", "height"]], table["kind"]
    keywords = {"optimizer": optimizer, "steps": 2, "batch_size": 2, "shots": 200}
    model = EVQKANClassifier(n_qubits=2, n_splines=4)
    job = training_job(model, X, y, device=device, max_cost=20, **keywords).submit()
    service.run()
    result = job.result()
    assert set(result.model.predict(X)) <= {"oak", "elm"}
    assert result.model.target_names_ == ["kind"]
    assert result.cost == aws.bill


@on_the_image
@pytest.mark.parametrize("device", ["exact", "local", "emulator:ionq", "rigetti", "dm1"])
def test_a_messy_table_is_predicted_through_two_layers(aws, service, table, device):
    X = table[["size"]].assign(
        day=pd.date_range("2024-01-01", periods=len(table), freq="37h", tz="Europe/Paris"),
        soil=["clay", "sand", "loam", None] * 6,
    )
    model = EVQKANClassifier(n_qubits=2, n_layers=2, n_splines=4, max_iter=10).fit(X, table["kind"])
    rows = X.head(4).assign(soil=["peat", None, "clay", "sand"])
    job = prediction_job(model, rows, device=device, shots=4000, sample=3, max_cost=99).submit()
    service.run()
    result = job.result()
    frame = result.predictions
    exact = model.predict_proba(rows)[frame.index, 0]
    assert (abs(frame["probability_elm"] - exact) < 0.15).all()
    assert result.cost == aws.bill


@on_the_image
def test_a_script_can_fit_exactly(service, model, table, tmp_path):
    script = tmp_path / "fit.py"
    script.write_text("def main(job):\n    job.save_model(job.model.fit(job.X, job.y))\n")
    job = training_job(model, table, table["height"], script=script, max_cost=1).submit()
    service.run()
    np.testing.assert_allclose(job.result().model.predict(table), model.predict(table), rtol=1e-3)
