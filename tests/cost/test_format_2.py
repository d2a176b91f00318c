"""A ledger that release 0.2.0 wrote: a finished run, a completed job and a stopped run."""

import io
import json
import shutil
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

from braket_evqkan import load
from braket_evqkan.cli.main import main
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.errors import InputError
from braket_evqkan.jobs import open_job, prediction_job
from tests.cost.test_format_1 import queue_again

STORED = Path(__file__).with_name("format_2")
FINISHED, JOB, STOPPED = sorted(path.name for path in (STORED / "runs").iterdir())
ROWS = {FINISHED: [[0.25]], JOB: [[0.5]], STOPPED: [[0.75]]}
OPTIONS = {"device": "ionq", "shots": 200, "copies": 1, "max_cost": 500}


@pytest.fixture(autouse=True)
def ledger():
    shutil.copytree(STORED, Ledger().home, dirs_exist_ok=True)
    return Ledger()


def test_its_runs_are_listed_and_counted(capsys):
    assert main(["spend", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [run["status"] for run in report["runs"]] == ["finished", "finished", "unfinished"]
    assert Decimal(report["total"]) == Decimal("224.10575")  # The service's own bill.


@pytest.mark.parametrize("run", [FINISHED, JOB])
def test_its_records_give_the_predictions_that_were_reported(ledger, run, capsys):
    reported = json.loads(ledger.run(run).record_path.read_text())["reported"]
    reported = pd.DataFrame(reported["data"], columns=reported["columns"])
    assert main(["runs", "analyse", run]) == 0
    again = pd.read_csv(io.StringIO(capsys.readouterr().out))
    # docs/formats.md allows the stderr of a converted record to differ by under one percent.
    assert again.pop("stderr")[0] == pytest.approx(reported.pop("stderr")[0], rel=0.01)
    pd.testing.assert_frame_equal(again, reported, check_dtype=False)


def test_its_job_gives_its_result():
    result = open_job(JOB).result()
    assert (len(result.predictions), result.reliable) == (1, True)
    assert result.cost == Decimal("91.30575")
    assert result.record_path.exists()


@pytest.mark.parametrize("as_job", [False, True])
@pytest.mark.parametrize(
    ("run", "advice"),
    [
        (FINISHED, f"evqkan runs analyse {FINISHED}"),
        (JOB, f"evqkan job result {JOB}"),
        (STOPPED, f"under release 0.2.0, with resume='{STOPPED}'"),
    ],
)
def test_repeating_its_work_is_refused_and_buys_nothing(aws, run, advice, as_job):
    model = load(STORED / "model.json")

    def repeat(**terms):
        if as_job:
            return prediction_job(model, ROWS[run], **OPTIONS, **terms).submit()
        return model.run(ROWS[run], **OPTIONS, **terms)

    with pytest.raises(RepeatError, match=advice):
        repeat()
    with pytest.raises(InputError, match=r"release 0\.2\.0"):
        repeat(resume=run)
    assert not aws.calls


@pytest.mark.usefixtures("ionq_without_sets")
def test_its_stopped_run_can_be_cancelled(aws, ledger, tmp_path):
    queue_again(aws, ledger.run(STOPPED), tmp_path)

    assert main(["runs", "cancel", STOPPED]) == 0
    assert (aws.statuses, Ledger().run(STOPPED).spent) == (["CANCELLED"] * 4, Decimal("8.30"))
