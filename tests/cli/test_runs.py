import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANRegressor
from braket_evqkan.cli.main import main
from braket_evqkan.cost import dispatch
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.devices.executor import DeviceError
from tests.cost.paid_work import run_work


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
