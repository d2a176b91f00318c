import json
from contextlib import nullcontext
from decimal import Decimal

import boto3
import pytest

from braket_evqkan.cost import bookkeeper, repeats
from braket_evqkan.cost.bookkeeper import task_digest
from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.delivery import delivering
from braket_evqkan.cost.estimate import Plan
from braket_evqkan.cost.ledger import Ledger, RunState
from braket_evqkan.cost.paid_run import open_paid_run
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.tasks import DeviceError, TaskPayload
from braket_evqkan.errors import InputError
from braket_evqkan.journal import BusyError
from braket_evqkan.options import Payment
from tests.cost.paid_work import batch_of, numbered, run_work
from tests.fake_aws.rules import IONQ, RIGETTI, AwsError

pytestmark = pytest.mark.usefixtures("ionq_without_sets")

RESERVATION = "arn:aws:braket:us-east-1:123456789012:reservation/1f"


def crash_before_the_output(device="ionq", **work):
    with pytest.raises(OSError, match="disk full"), delivering():  # noqa: PT012
        paid = run_work(device, **work)
        raise OSError("disk full")
    return paid


def test_large_circuits_are_spread_to_fit_the_payload(aws):
    paid = run_work("rigetti", 50, 10, first=0, idle_gates=3500)
    assert sum(len(task.request["action"]) for task in aws.tasks.values()) > 5_000_000
    assert paid.estimate.total == aws.bill


def test_without_a_cap_the_estimate_is_shown_and_aws_is_not_asked(aws):
    with pytest.raises(CapError, match=r"(?s)no cap.*\$24\.30.*max_cost=24\.30"):
        run_work("ionq", max_cost=None)
    assert not aws.calls


@pytest.mark.parametrize("terms", [{"max_cost": "24.299"}, {"budget": "24.29"}])
def test_work_above_the_limit_sends_nothing_and_leaves_no_run(aws, terms):
    with pytest.raises(CapError, match=r"\$24\.30"):
        run_work("ionq", **terms)
    assert not aws.calls
    assert not Ledger().runs()


def test_a_cap_of_the_offline_quote_is_refused_below_the_live_expected_price(aws):
    with pytest.raises(CapError, match=r"comes to \$24\.90"):
        run_work("ionq", max_cost="24.30")
    assert not aws.tasks


@pytest.mark.parametrize(("cap", "admitted"), [("16.30", True), ("16.29", False)])
def test_a_cap_of_the_offline_quote_is_enough_for_a_larger_live_reserve(aws, cap, admitted):
    def make_plan(profile):
        """$16.30 at most with program sets, and $16.60 without."""
        usual = Batch(100, 1)
        return Plan(profile, (Batch(100, 2),), upper_bound=True, expected=(usual,))

    with (
        nullcontext() if admitted else pytest.raises(CapError, match=r"above its cap of \$16\.29"),
        open_paid_run("ionq", Payment(max_cost=cap), "a", make_plan) as paid,
    ):
        assert paid.estimate.total == Decimal("16.60")
        paid.sample([batch_of([numbered(paid.profile, 1, 0, 0)], 100)])
    assert aws.bill == Decimal("8.30") * admitted


def test_a_budget_holds_across_runs_and_when_lowered_during_one(aws):
    run_work("ionq", budget=40)
    with pytest.raises(CapError, match=r"budget of \$40\.00"):
        run_work("ionq", identity="b", budget=40)
    aws.on_create = lambda task: setattr(Ledger(), "budget", 40)
    with pytest.raises(CapError, match=r"budget of \$40\.00"):
        run_work("ionq", identity="b")
    assert aws.bill == Decimal("33.20")


def test_tasks_are_in_flight_together(aws):
    aws.hold = True
    aws.on_create = lambda task: len(aws.tasks) == 5 and aws.release()
    run_work("ionq", 5, poll_timeout=5)
    assert aws.calls["get_task"] == 5


def test_a_slow_simulator_is_counted_by_its_time_and_stopped_at_the_cap(aws):
    aws.milliseconds = 60_000
    with pytest.raises(CapError, match=r"above its cap of \$0\.2"):
        run_work("sv1", 10, max_cost=0.2)
    assert Ledger().spent == aws.bill == Decimal("0.15")
    assert run_work("sv1", 10, max_cost=0.75).log.spent == aws.bill == Decimal("0.75")


def test_live_limits_and_a_higher_live_price_replace_the_offline_ones(aws, caplog):
    ionq = aws.devices[IONQ]
    ionq.rate, ionq.shots = "0.1", (200, 1000)
    ionq.sets = {"maximumExecutables": 4, "maximumTotalShots": 4000, "minimumTotalShots": 600}
    with pytest.raises(CapError, match=r"comes to \$120\.90"):
        run_work("ionq", 6, max_cost=120)
    assert "advertises $0.1, above the list price" in caplog.text
    assert run_work("ionq", 6).estimate.total == aws.bill
    assert [len(task.programs) for task in aws.tasks.values()] == [4, 1, 1]


def test_a_lower_live_price_is_not_trusted(aws):
    aws.devices[IONQ].rate = "0.01"
    assert run_work("ionq").log.spent == Decimal("24.90")


def test_debiasing_goes_with_every_task_and_never_in_a_set(aws):
    aws.devices[IONQ].sets = {"maximumExecutables": 100, "maximumTotalShots": 200_000}
    paid = run_work("ionq", 2, debias=True, tags={"grant": "A 7"})
    assert paid.estimate.total == aws.bill == 2 * Decimal("200.30")
    for task in aws.tasks.values():
        (scheme,) = json.loads(task.request["deviceParameters"])["errorMitigation"]
        assert scheme["type"].endswith("Debias")
        assert task.request["tags"] == {"grant": "A 7"}


def test_a_reservation_costs_nothing_more_and_has_its_own_limits(aws):
    paid = run_work(
        "ionq", 1, debias=True, idle_gates=2500, reservation_arn=RESERVATION, max_cost=0
    )
    (task,) = aws.tasks.values()
    assert task.request["associations"][0]["arn"] == RESERVATION
    assert (task.shots, paid.log.spent, aws.bill) == (500, 0, 0)


def test_a_circuit_that_the_device_would_refuse_is_never_sent(aws):
    with pytest.raises(InputError, match=r"(?s)2,000.*has created no task"):
        run_work("ionq", idle_gates=2500)
    assert not aws.calls["create_task"]


def test_results_go_to_the_folder_that_was_asked_for(aws):
    boto3.client("s3").create_bucket(Bucket="amazon-braket-lab")
    paid = run_work("ionq", 1, s3_folder="s3://amazon-braket-lab/may/")
    (file,) = boto3.client("s3").list_objects_v2(Bucket="amazon-braket-lab")["Contents"]
    assert file["Key"].startswith(f"may/{paid.run_id}/")


def test_finished_work_is_refused_unless_its_run_is_named_or_a_new_one_asked_for(aws, caplog):
    first = run_work("ionq")
    ways = rf"(?s){first.run_id} has already paid \$24\.90.*resume='{first.run_id}'.*resume=False"
    calls = aws.calls.total()
    with pytest.raises(RepeatError, match=ways):
        run_work("ionq")
    assert aws.calls.total() == calls
    Ledger().budget = 0
    assert run_work("ionq", resume=first.run_id, max_cost=None).receipt() == first.receipt()
    assert f"from the shots of run {first.run_id}" in caplog.text
    Ledger().budget = None
    with delivering():
        second = run_work("ionq", resume=False)
        with pytest.raises(RepeatError, match="has already paid"):
            run_work("ionq")
        run_work("ionq", identity="b")
    assert not set(first.receipt()["task_arns"]) & set(second.receipt()["task_arns"])
    assert len(aws.tasks) == 9
    assert [run.status for run in Ledger().runs()] == ["finished"] * 3


def test_a_crash_before_the_output_costs_nothing(aws):
    crashed = crash_before_the_output(rounds=2)
    assert run_work("ionq", rounds=2).run_id == crashed.run_id
    assert len(aws.tasks) == 6


@pytest.mark.parametrize("other", [{"identity": "b"}, {"debias": True}])
def test_other_work_waits_for_a_stopped_run_on_its_device(aws, other):
    crashed = crash_before_the_output(count=1)
    ways = rf"(?s)Run {crashed.run_id} on ionq is unfinished.*resume='.*runs abandon.*resume=False"
    with pytest.raises(RepeatError, match=ways):
        run_work("ionq", 1, **other)
    assert len(aws.tasks) == 1
    run_work("rigetti", 1, identity="b")
    assert run_work("ionq", 1, resume=False, **other).run_id != crashed.run_id
    assert run_work("ionq", 1).run_id == crashed.run_id
    assert len(aws.tasks) == 3


def test_a_run_is_not_resumed_for_other_work_circuits_or_accounts(aws, monkeypatch):
    crashed = crash_before_the_output()
    with pytest.raises(InputError, match="another model, other rows or other options"):
        run_work("ionq", identity="b", resume=crashed.run_id)
    (crashed.log.folder / "round-0.json").unlink()
    with pytest.raises(DeviceError, match="sent other circuits"):
        run_work("ionq", first=1)
    monkeypatch.setattr(bookkeeper, "account_of", lambda session: "999999999999")
    with pytest.raises(InputError, match="in the AWS account 123456789012"):
        run_work("ionq")
    assert len(aws.tasks) == 3


def test_a_resume_keeps_the_limits_and_calibration_that_the_run_began_with(aws):
    crashed = crash_before_the_output("rigetti")
    aws.devices[RIGETTI].sets["maximumExecutables"] = 2
    aws.devices[RIGETTI].calibration["service"]["updatedAt"] = "2031-01-01T00:00:00+00:00"
    assert run_work("rigetti").profile.calibration_date == crashed.profile.calibration_date
    assert len(aws.tasks) == 1


def test_the_same_work_is_refused_while_another_process_has_it(aws):
    run = crash_before_the_output().log
    run.update(RunState(phase="running"))
    with run.lock(), pytest.raises(BusyError, match=r"in use.*resume=False"):
        run_work("ionq")
    assert len(aws.tasks) == 3


def test_the_same_work_begun_a_moment_earlier_is_noticed(aws, monkeypatch):
    def account_of(session):
        monkeypatch.setattr(repeats, "account_of", lambda session: session.account_id)
        crash_before_the_output()
        return session.account_id

    monkeypatch.setattr(repeats, "account_of", account_of)
    with pytest.raises(BusyError, match="has just begun the same work"):
        run_work("ionq")
    assert len(aws.tasks) == 3


def test_the_digest_ignores_rounding_and_nothing_else():
    def of(source, shots=10):
        return task_digest(TaskPayload([source], shots, 2, True))

    assert of("rz(0.25) $1;\nrx(1e-17) $1;") == of("rz(0.25000000000000006) $1;\nrx(-0.0) $1;")
    others = [of("rz(0.25) $1;"), of("rz(0.26) $1;"), of("rz(0.25) $2;"), of("rz(0.25) $1;", 11)]
    assert len(set(others)) == 4


@pytest.mark.parametrize(
    ("device", "change", "message"),
    [
        ("ionq", {"status": "OFFLINE"}, "is offline and takes no tasks"),
        ("ionq", {"status": "RETIRED"}, "is retired"),
        (IONQ.replace("us-east-1", "us-west-2"), {}, "in the region us-west-2.*one region only"),
    ],
)
def test_a_device_that_cannot_be_used_gets_a_plain_message(aws, device, change, message):
    vars(aws.devices[IONQ]).update(change)
    with pytest.raises(DeviceError, match=message):
        run_work(device)
    assert not Ledger().runs()


@pytest.mark.parametrize("region", ["eu-central-1", "eu-north-1"])
def test_a_simulator_in_a_region_that_has_none(aws, monkeypatch, region):
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)
    with pytest.raises(
        DeviceError, match=f"SV1 is not offered in your AWS region, {region}.*us-east"
    ):
        run_work("sv1")
    assert run_work("rigetti").receipt()["region"] == "us-west-1"


def test_missing_and_expired_credentials(aws, monkeypatch):
    aws.errors["get_device"].append(AwsError("UnrecognizedClientException", "Invalid", 403))
    with pytest.raises(DeviceError, match=r"wrong or have expired.*aws sso login"):
        run_work("ionq")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(DeviceError, match=r"No usable AWS credentials.*aws configure"):
        run_work("ionq")
