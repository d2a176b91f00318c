"""A paid study is one run: one cap, one bill, and nothing bought twice."""

import json
import re
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import CapError, EVQKANRegressor, InputError, Study, analyse_record, compare
from braket_evqkan.cli.main import main
from braket_evqkan.comparison import contest, hardware
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.estimators.methods import Spec
from braket_evqkan.runs import packing

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((50, 3)), columns=[*"abc"])
Y = (3 * X.a + X.b**2 + RNG.normal(0, 0.1, 50)).rename("y")
WORK = {"methods": ["unentangled", "qnn"], "device": "rigetti", "shots": 400, "layers": 1}
WORK |= {"copies": 2, "seeds": 2, "jobs": 1}


@pytest.fixture
def command(tmp_path):
    X.assign(y=Y).to_csv(tmp_path / "t.csv", index=False)
    words = ["compare", str(tmp_path / "t.csv"), "--target=y", "-o", str(tmp_path / "study")]
    words += ["--methods=unentangled,qnn,linear", "--layers=1", "--seeds=2", "--jobs=1"]
    return [*words, "--device=rigetti", "--shots=400", "--copies=2"]


def upgrade(monkeypatch):
    """As a release would that fits, splits and plans otherwise."""
    fit, split = Spec.our_model, contest.split_rows
    monkeypatch.setattr(Spec, "our_model", lambda s, *a, **k: fit(replace(s, seed=9), *a, **k))
    monkeypatch.setattr(contest, "split_rows", lambda groups, seed, _: split(groups, seed + 9))
    monkeypatch.setattr(hardware, "_SHOTS", [100, 150])
    monkeypatch.setattr(packing, "MIN_CONTROL_SHOTS", 90)
    monkeypatch.setattr(packing, "pack", packing.pack.__wrapped__)


def test_it_is_priced_first_gives_equal_dollars_and_is_bought_once(aws, monkeypatch, tmp_path):
    quote = compare(X, Y, **WORK, dry_run=True, folder=tmp_path / "none").about
    with pytest.raises(CapError, match=f"max_cost={quote.at_most:.1f}"[:-2]):
        compare(X, Y, **WORK)
    with pytest.raises(CapError, match="Nothing was sent"):
        compare(X, Y, **WORK, max_cost=quote.expected)
    assert not aws.tasks
    assert not (tmp_path / "none").exists()

    first = compare(X, Y, **WORK, max_cost=quote.at_most, folder=tmp_path)
    upgrade(monkeypatch)
    second = compare(X, Y, **WORK, folder=tmp_path)

    pd.testing.assert_frame_equal(first.results, second.results)
    [run] = Ledger().summaries()
    assert run.cost == aws.bill == second.about.bill <= quote.at_most
    assert second.results.bill.sum() == pytest.approx(float(aws.bill))
    assert f"The whole bill is ${aws.bill:.1f}"[:-2] in second.summary[-1]
    prices = second.results.pivot(index="seed", columns="method", values="price")
    np.testing.assert_allclose(prices.qnn, prices.evqkan, rtol=0.05)
    record = analyse_record(tmp_path / "records" / "qnn-4q-1l-seed1-400.json")
    error = np.sqrt(np.mean((record.values - Y[record.rows]) ** 2))
    assert second.results.device_error.iloc[-1] == pytest.approx(error)


@pytest.mark.parametrize("stop_at", [1, 3, 6])
def test_a_stopped_study_resumes_after_an_upgrade(aws, monkeypatch, stop_at):
    def interrupt(seconds):
        if len(aws.tasks) >= stop_at:
            raise KeyboardInterrupt

    expected = compare(X, Y, **WORK, dry_run=True).about.expected
    with monkeypatch.context() as stopping:
        aws.queued_polls = 2
        stopping.setattr(aws.clock, "sleep", interrupt)
        with pytest.raises(KeyboardInterrupt, match="still queued"):
            compare(X, Y, **WORK, max_cost=100)
    upgrade(monkeypatch)

    study = compare(X, Y, **WORK, max_cost=100)

    assert set(study.results.status) == {"ok"}
    assert len(Ledger().summaries()) == 1
    assert study.about.bill == aws.bill < Decimal("1.25") * expected
    assert study.results.coverage.mean() > 0.8


def test_a_dead_chip_is_surveyed_once_and_the_same_command_buys_the_rest(aws, command, tmp_path):
    aws.coin_flips = lambda task, circuit: True
    assert main([*command, "--max-cost=100"]) == 1
    assert len(aws.tasks) <= 4
    assert Study.read(tmp_path / "study").results.device_error.isna().all()

    aws.coin_flips = lambda task, circuit: False
    assert main([*command, "--max-cost=100"]) == 0
    study = Study.read(tmp_path / "study")
    assert (set(study.results.status), study.about.bill) == ({"ok"}, aws.bill)


@pytest.mark.parametrize("failing", [{1}, {2}, {3}, {4}, range(2, 99), range(5, 99)], ids=str)
def test_what_a_failing_chip_spoiled_is_all_that_a_repeat_buys(aws, command, tmp_path, failing):
    aws.coin_flips = lambda task, circuit: task in failing
    status = main([*command, "--max-cost=100"])
    first = Study.read(tmp_path / "study").results
    assert status == first.status.ne("ok").any()

    aws.coin_flips = lambda task, circuit: False
    assert main([*command, "--max-cost=100"]) == 0

    second, kept = Study.read(tmp_path / "study").results, first.status == "ok"
    assert set(second.status) == {"ok"}
    np.testing.assert_allclose(second.device_error[kept], first.device_error[kept])
    assert second.bill.sum() == pytest.approx(float(aws.bill))


def test_a_bad_day_stops_only_at_the_users_cap_and_its_advice_is_enough(aws, command, capsys):
    command = [*command[:-2], "--shots=20000"]
    assert main([*command, "--dry-run", "--json"]) == 0
    cap = json.loads(capsys.readouterr().out)["about"]["at_most"]
    aws.coin_flips = lambda task, circuit: set(range(20, 108))

    assert main([*command, f"--max-cost={cap}"]) == 1
    advised = re.search(r"resume it with --max-cost ([\d.]+)", capsys.readouterr().err)[1]
    assert aws.bill < Decimal(cap) / 10
    assert main([*command, f"--max-cost={advised}"]) == 0
    assert Decimal(cap) < aws.bill <= Decimal(advised)


def test_a_paid_studys_folder_takes_no_other_study(aws, tmp_path):
    work = WORK | {"methods": ["constant"], "folder": tmp_path, "max_cost": 100}
    compare(X, Y, **work)
    bill, before = aws.bill, (tmp_path / "study.json").read_bytes()
    for change in ({"device": "emulator:rigetti"}, {"seeds": 3}, {"resume": False}):
        with pytest.raises(InputError, match="paid for on rigetti"):
            compare(X, Y, **work | change)
    assert (tmp_path / "study.json").read_bytes() == before

    assert "linear" in set(compare(X, Y, **work | {"methods": ["linear"]}).results.method)
    assert aws.bill == bill


def test_a_study_of_the_last_release_is_not_bought_again_unasked(aws):
    result = EVQKANRegressor().fit(X[10:], Y[10:]).run(X[:10], "rigetti", copies=2, max_cost=20)
    header = result.record_path.with_name("run.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"release": "0.3.0"}))
    work, bill = WORK | {"methods": ["constant"], "max_cost": 100}, aws.bill

    with pytest.raises(RepeatError, match=r"release 0\.3\.0.*\n.*resume=False"):
        compare(X, Y, **work)
    assert aws.bill == bill
    assert compare(X, Y, **work, resume=False).about.bill == aws.bill - bill


def test_a_dry_run_shows_each_methods_price_and_the_total(command, capsys):
    assert main([*command, "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert all(re.search(rf"^{name} .*\$\d", printed, re.M) for name in ("evqkan", "qnn"))
    assert "at most $" in printed
