from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from braket_evqkan.cost.cap import Cap, CapError
from braket_evqkan.cost.estimate import Plan, price_plan
from braket_evqkan.cost.ledger import Ledger, RunHeader, RunLog, RunState, TaskState, new_run_id
from braket_evqkan.cost.prices import Price
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.errors import InputError
from braket_evqkan.journal import BusyError
from braket_evqkan.options import Payment


def new_run():
    return Ledger().create(new_run_id(), RunHeader(device="ionq"))


def cap_for(circuits, **terms):
    """A cap on work that costs 8.30 a circuit."""
    plan = Plan(find_profile("ionq"), (Batch(100, 1, repeats=circuits),))
    return Cap(Ledger(), Payment(max_cost=1000, **terms), price_plan(plan))


def test_a_journal_cut_at_any_byte_keeps_its_whole_lines_and_takes_more():
    run = new_run()
    run.update(RunState(price=Price(per_shot=Decimal("0.08"))))
    run.update_task("0-0", TaskState(cost=1, reason="é\\", retryable=False, first_missed=None))
    run.update_task("0-1", TaskState(cost=20, shots=100, parts=((1, ((0, 1), (2,))),)))
    path = run.folder / "tasks.jsonl"
    whole = path.read_bytes()
    ends = [n for n, byte in enumerate(whole) if byte == ord("\n")]
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        cut = Ledger().run(run.id)
        with path.open("ab") as file:
            file.write(b"" if size - 1 in ends else b"\n")
            file.write(b'{"task":"1-0","cost":"300"}\n')
        expected = 300 + (size >= ends[1]) + 20 * (size >= ends[2])
        assert (cut.refresh().spent, cut.damage) == (expected, "")
    path.write_bytes(whole[:-9])
    Ledger().run(run.id).update(RunState(overhead=300))
    assert Ledger().spent == 301


def test_the_first_format_opens_and_unknown_fields_are_passed_over():
    folder = Ledger().home / "runs" / "20260504-093000-1f2e3d4c"
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(
        '{"format": "braket-evqkan ledger run", "version": 1, "device": "ionq"}'
    )
    (folder / "tasks.jsonl").write_text(
        '{"phase":"running","overhead":"0.12"}\n'
        '{"task":"0-0","state":"SENDING","shots":100,"cost":"8.30","planned":"8.30"}\n'
        '{"task":"0-0","state":"COMPLETED","arn":"a","colour":"red"}\n'
        '{"task":"0-1","state":"SENDING","shots":100,"cost":"8.30","planned":"8.30"}\n'
        '{"task":"0-2","state":"SENDING","shots":100,"cost":"8.30","planned":"8.30"}\n'
        '{"task":"0-2","state":"REFUSED","cost":"0"}\n'
    )
    assert Ledger().run(folder.name).summary().to_json() == {
        "run": folder.name,
        "device": "ionq",
        "status": "unfinished",
        "tasks": 2,
        "queued": 1,
        "shots": 200,
        "cost": "16.72",
        "unconfirmed": "8.30",
    }


@pytest.mark.parametrize(
    ("run_id", "message"),
    [("../other", "is not a run's id"), ("20260504-093000-1f2e3d4c", "There is no run")],
)
def test_a_wrong_id_is_named(run_id, message):
    with pytest.raises(InputError, match=message):
        Ledger().run(run_id)


def test_a_run_has_one_holder():
    run = new_run()
    twin = Ledger().run(run.id)
    with run.lock():
        assert twin.status == "running"
        with pytest.raises(BusyError, match="in use by another process"), twin.lock(seconds=0):
            pass
    assert twin.status == "unfinished"


def test_the_lower_of_the_stored_and_the_given_budget_holds():
    new_run().update(RunState(overhead=10))
    Ledger().budget = 20
    assert cap_for(1, budget=100).admit() == Decimal("8.30")
    with pytest.raises(CapError, match=r"budget of \$20.00.*spent \$10.00"):
        cap_for(2, budget=100).admit()
    with pytest.raises(CapError, match=r"budget of \$15.00"):
        cap_for(1, budget=15).admit()
    Ledger().budget = None
    assert cap_for(100).admit() == 830


def test_what_a_running_run_still_needs_is_kept_for_it():
    run = new_run()
    with run.lock():
        run.update(RunState(needed=15))
        with pytest.raises(CapError, match=r"running ones need \$15.00 more"):
            cap_for(1, budget=20).admit()
    assert cap_for(1, budget=20).admit() == Decimal("8.30")


def test_runs_that_race_for_a_budget_do_not_pass_it():
    def spend(run):
        cap = cap_for(1, budget=25)
        with run.lock(10), suppress(CapError):
            for number in range(26):
                cap.allow(run, Decimal(1))
                run.update_task(f"0-{number}", TaskState(state="SENDING", cost=1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(spend, [new_run() for _ in range(4)]))
    assert 20 < Ledger().spent <= 25


def test_a_task_within_its_claim_reads_no_other_run_until_another_claims(monkeypatch):
    run, cap = new_run(), cap_for(2, budget=20)
    cap.claim(run, cap.admit(run))
    with monkeypatch.context() as patch:
        patch.delattr(Ledger, "summaries")
        cap.allow(run, Decimal("16.60"))
    other, unbudgeted = new_run(), cap_for(1)
    unbudgeted.allow(other, Decimal("8.30"))
    other.update_task("0-0", TaskState(state="SENDING", cost=Decimal("8.30")))
    with pytest.raises(CapError, match="would pass the budget"):
        cap.allow(run, Decimal("16.60"))


def test_only_the_journals_that_changed_are_read_again(monkeypatch):
    first, second = new_run(), new_run()
    first.update(RunState(overhead=1))
    with (ledger := Ledger()).lock():
        assert ledger.spent == 1
    second.update(RunState(overhead=2))
    read, refresh = [], RunLog.refresh
    monkeypatch.setattr(RunLog, "refresh", lambda run: read.append(run.id) or refresh(run))
    assert (Ledger().spent, read) == (3, [second.id])
    (ledger.home / "totals.json").write_text("7")
    assert Ledger().spent == 3
