"""A ledger that release 0.1.0 wrote: a stopped run, a completed job and a failed one."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from braket_evqkan.cli.main import main
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.devices.tasks import DeviceError
from braket_evqkan.errors import InputError
from braket_evqkan.jobs import list_jobs, open_job
from braket_evqkan.jobs.work import Work
from tests.cost.paid_work import run_work

STORED = Path(__file__).with_name("format_1")
STOPPED, COMPLETED, FAILED = sorted(path.name for path in (STORED / "runs").iterdir())


@pytest.fixture
def ledger():
    shutil.copytree(STORED, Ledger().home, dirs_exist_ok=True)
    return Ledger()


def queue_again(aws, run, scratch):
    """Give each task that the stored `run` left queued a task that waits on this service."""
    aws.hold, journal = True, run.folder / "tasks.jsonl"
    with pytest.raises(DeviceError, match="poll timeout"):
        run_work("ionq", len(run.places("SENT")), poll_timeout=0.1, ledger=scratch)
    for place, arn in zip(run.places("SENT"), aws.tasks, strict=True):
        journal.write_text(journal.read_text().replace(run.tasks[place].arn, arn))


def test_its_runs_are_listed_and_counted(ledger, capsys):
    assert main(["spend", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [run["status"] for run in report["runs"]] == ["unfinished", "finished", "unfinished"]
    assert (Decimal(report["total"]), report["budget"]) == (Decimal("33.219"), "500")


@pytest.mark.usefixtures("ionq_without_sets")
def test_its_stopped_run_is_named_and_can_be_cancelled_with_its_counts_kept(aws, ledger, tmp_path):
    queue_again(aws, ledger.run(STOPPED), tmp_path)

    with pytest.raises(RepeatError, match=rf"(?s){STOPPED}.*release 0\.1\.0.*queued.*: 2.*abandon"):
        run_work("ionq")
    with pytest.raises(InputError, match=r"release 0\.1\.0"):
        run_work("ionq", resume=STOPPED)
    assert main(["runs", "cancel", STOPPED]) == 0
    run = Ledger().run(STOPPED)
    assert (aws.statuses, run.spent) == (["CANCELLED"] * 2, Decimal("16.60"))
    kept = [run.results(place)[0][0].by_bits() for place in run.places("COMPLETED")]
    assert [sum(counts.values()) for counts in kept] == [100, 100]


def test_its_jobs_give_their_results_and_their_work(ledger):
    assert [job.id for job in list_jobs()] == [COMPLETED, FAILED]
    result = open_job(COMPLETED).result()
    assert result.predictions["id"].tolist() == ["p", "q"]
    assert result.predictions["prediction"].round(4).tolist() == [-0.019, 0.066]
    assert result.cost == Decimal("0.01325")
    work, (attempt,) = Work.unpacked(STORED / "runs" / FAILED), open_job(FAILED).attempts
    assert work.experiment(attempt.terms).profile.name == "rigetti"
    assert (work.examples[0].shape, attempt.inside.payment.max_cost) == ((2, 1), Decimal("4.87"))
