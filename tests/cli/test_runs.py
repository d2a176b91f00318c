import io
import json
import re
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANRegressor
from braket_evqkan.cli.main import main
from braket_evqkan.cost import dispatch, ledger
from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.devices.tasks import DeviceError
from braket_evqkan.errors import InputError
from tests.cost.paid_work import run_work
from tests.fake_aws.rules import IONQ, AwsError


@pytest.fixture
def aws(aws):
    """With no program sets, each circuit on IonQ is a task of $8.30."""
    aws.devices[IONQ].sets = None
    return aws


def printed(capsys, *arguments, exit_code=0):
    capsys.readouterr()
    assert main([*map(str, arguments)]) == exit_code
    return capsys.readouterr()


@pytest.fixture
def stopped(aws):
    """A run of three tasks: the first has finished unseen, and the others are queued."""
    aws.on_create = lambda task: setattr(aws, "hold", True)
    aws.queued_polls = 10**6
    with pytest.raises(DeviceError, match="poll timeout"):
        run_work("ionq", poll_timeout=0.01)
    aws.on_create, aws.hold, aws.queued_polls = lambda task: None, False, 0
    return Ledger().runs()[0]


def test_an_empty_ledger(capsys):
    assert "no paid runs" in printed(capsys, "runs").err
    assert printed(capsys, "spend").out == "Total: $0.00\n"
    assert "is not a run's id" in printed(capsys, "runs", "cancel", "last", exit_code=1).err


def test_cancelling_frees_the_cap_keeps_the_counts_and_can_be_resumed(aws, stopped, capsys):
    assert printed(capsys, "runs").out.split()[-6:] == [
        *(stopped.id, "ionq", "unfinished", "3", "3", "$24.90")
    ]
    assert "Tasks cancelled: 2" in printed(capsys, "runs", "cancel", stopped.id).out
    assert Ledger().spent == aws.bill == Decimal("8.30")
    shown = json.loads(printed(capsys, "runs", "show", stopped.id, "--json").out)
    assert [task["state"] for task in shown["entries"].values()] == aws.statuses
    assert all(arn in printed(capsys, "runs", "show", stopped.id).out for arn in aws.tasks)
    assert "has no record" in printed(capsys, "runs", "analyse", stopped.id, exit_code=1).err
    run_work("ionq", max_cost="24.90")
    assert list(aws.shots_run.values()) == [100] * 3


def test_cancelling_finds_a_task_whose_reply_was_lost(aws, capsys, monkeypatch):
    monkeypatch.setattr(dispatch, "OUTAGE_SECONDS", 0)
    aws.hold, aws.lost_replies = True, 3
    with pytest.raises(DeviceError, match="Could not reach AWS"):
        run_work("ionq")
    printed(capsys, "runs", "cancel", Ledger().runs()[0].id)
    assert (aws.statuses, Ledger().spent) == (["CANCELLED"], 0)


def test_a_run_in_use_is_not_cancelled(aws, stopped, capsys):
    with stopped.lock():
        assert "Stop that one" in printed(capsys, "runs", "cancel", stopped.id, exit_code=1).err
    assert "CANCELLED" not in aws.statuses


def test_spend_totals_by_run_and_device_and_stores_a_budget(aws, stopped, capsys):
    run_work("rigetti"), run_work("rigetti", resume=False)
    report = json.loads(printed(capsys, "spend", "--set-budget", "30", "--json").out)
    assert (Decimal(report["total"]), report["budget"], len(report["runs"])) == (aws.bill, "30", 3)
    assert Decimal(report["devices"]["rigetti"]["cost"]) == Decimal("0.855")
    assert Decimal(report["devices"]["ionq"]["unconfirmed"]) == Decimal("24.90")
    assert "Total: $25.76 of a budget of $30.00" in printed(capsys, "spend").out
    assert "must be an amount" in printed(capsys, "spend", "--set-budget=nan", exit_code=1).err
    assert "budget" not in printed(capsys, "spend", "--set-budget", "none").out


def test_a_record_is_analysed_again_without_aws(aws, capsys):
    X = np.random.default_rng(0).uniform(size=(30, 2))
    model = EVQKANRegressor(max_iter=10).fit(X, X[:, 0])
    result = model.run(X[:3], "rigetti", max_cost=10)
    calls = aws.calls.copy()
    for name in (result.receipt["run_id"], result.record_path):
        table = pd.read_csv(io.StringIO(printed(capsys, "runs", "analyse", name).out))
        np.testing.assert_allclose(table.mitigated, result.values)
        np.testing.assert_allclose(table.exact, model.predict(X[:3]))
    assert aws.calls == calls
    assert all(arn in result.record_path.read_text() for arn in aws.tasks)


def queue(aws, tasks):
    aws.hold = True
    with pytest.raises(DeviceError, match="poll timeout"):
        run_work("ionq", tasks, poll_timeout=0.01)
    return Ledger().runs()[0]


def test_202_tasks_are_cancelled_at_the_pace_that_aws_allows(aws, capsys):
    run = queue(aws, 202)
    aws.errors["cancel_task"] += [AwsError("ThrottlingException", "Rate exceeded", 429)] * 20
    aws.errors["search_tasks"] += [AwsError("ThrottlingException", "Rate exceeded", 429)] * 20
    assert "Tasks cancelled: 202" in printed(capsys, "runs", "cancel", run.id).out
    assert Ledger().spent == aws.bill == 0
    # Only a request's own travelling time can put it ahead of AWS's count.
    assert aws.throttled.total() < 20


def test_a_cancel_that_is_cut_short_says_what_is_queued_and_goes_on_from_there(
    aws, capsys, monkeypatch
):
    def interrupt(seconds):
        if seconds:
            raise KeyboardInterrupt

    run = queue(aws, 40)
    with monkeypatch.context() as patch:
        patch.setattr(aws.clock, "sleep", interrupt)
        said = printed(capsys, "runs", "cancel", run.id, exit_code=130).err
    left = aws.statuses.count("QUEUED")
    assert f"still queued on AWS, which will be billed: {left}, for $" in said
    assert f"evqkan runs cancel {run.id}" in said
    assert sum(task.cancelling for task in run.refresh().tasks.values()) == 40 - left > 0
    printed(capsys, "runs", "cancel", run.id)
    assert (aws.calls["cancel_task"] - aws.throttled["cancel_task"], aws.bill) == (40, 0)


def test_one_bad_task_and_a_denied_search_leave_no_other_task_queued(aws, capsys):
    run = queue(aws, 4)
    first, second, *_ = aws.tasks.values()
    first.forgotten, second.status = True, "COMPLETED"
    aws.errors["search_tasks"] += [AwsError("AccessDeniedException", "No", 403)] * 9
    assert "AccessDenied" in printed(capsys, "runs", "cancel", run.id, exit_code=1).err
    assert [task.state for task in run.refresh().tasks.values()] == ["LOST"] * 2 + ["CANCELLED"] * 2
    assert Ledger().spent == aws.bill


@pytest.fixture
def unconfirmed(aws, monkeypatch):
    """A run whose one request got no reply."""
    monkeypatch.setattr(dispatch, "OUTAGE_SECONDS", 0)
    aws.hold, aws.lost_replies, aws.search_lag = True, 3, 600
    with pytest.raises(DeviceError, match="may or may not have reached AWS: 1"):
        run_work("ionq", 1)
    return Ledger().runs()[0]


def test_a_task_that_search_has_not_listed_yet_stays_counted(aws, unconfirmed, capsys):
    Ledger().budget = "8.30"
    said = printed(capsys, "runs", "abandon", unconfirmed.id)
    assert "has cost $8.30" in said.out
    assert "may or may not have reached AWS: 1" in said.err
    with pytest.raises(CapError, match="budget"):
        run_work("ionq", 1, identity="b")
    aws.clock.sleep(600)
    printed(capsys, "runs", "cancel", unconfirmed.id)
    assert (aws.statuses, Ledger().spent) == (["CANCELLED"], 0)


class NextYear(datetime):
    @classmethod
    def now(cls, tz=None):
        return super().now(tz) + timedelta(days=365)


def test_only_the_clock_of_aws_proves_that_a_task_never_arrived(
    aws, unconfirmed, capsys, monkeypatch
):
    aws.tasks.clear()
    printed(capsys, "runs", "cancel", unconfirmed.id)
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "datetime", NextYear)
        printed(capsys, "runs", "cancel", unconfirmed.id)
    assert Ledger().spent == Decimal("8.30")
    aws.clock.sleep(1800)
    printed(capsys, "runs", "cancel", unconfirmed.id)
    assert Ledger().spent == 0


def test_a_task_that_aws_made_twice_is_counted_twice(aws, unconfirmed):
    aws.tokens.clear()
    with pytest.raises(DeviceError, match="poll timeout"):
        run_work("ionq", 1, poll_timeout=0.01)
    aws.clock.sleep(600)
    aws.release()
    run_work("ionq", 1)
    assert Ledger().spent == aws.bill == Decimal("16.60")


def test_an_abandoned_run_frees_its_device_but_its_work_is_not_bought_again(aws, stopped, capsys):
    assert "is abandoned, and has cost $8.30" in printed(capsys, "runs", "abandon", stopped.id).out
    finished = run_work("ionq", 1, first=9, identity="b")
    with pytest.raises(RepeatError, match=r"already paid \$8\.30.*abandoned"):
        run_work("ionq")
    run_work("ionq", resume=stopped.id)
    assert list(aws.shots_run.values()) == [100] * 4
    assert "has finished" in printed(capsys, "runs", "abandon", finished.run_id, exit_code=1).err


@pytest.mark.parametrize(
    "line", ["7", '{"task":"0-0","cost":"12,5"}', '{"cost":12,5}', '{"overhead":"-3"}', "\xff"]
)
def test_a_bad_line_is_named_and_keeps_the_budget_safe(aws, stopped, capsys, caplog, line):
    journal = stopped.folder / "tasks.jsonl"
    lines = journal.read_text().splitlines()
    journal.write_text("\n".join([*lines[:5], line, *lines[5:], ""]), "latin-1")
    named = f"{journal}, line 6, is damaged"
    for command in (["spend"], ["runs"], ["runs", "show", stopped.id]):
        assert named in printed(capsys, *command, exit_code=1).err
    with pytest.raises(CapError, match=re.escape(named)):
        run_work("rigetti", budget=1000)
    with pytest.raises(InputError, match=re.escape(named)):
        run_work("ionq")
    run_work("rigetti")
    assert named in caplog.text
    assert "Tasks cancelled: 2" in printed(capsys, "runs", "cancel", stopped.id).out
