"""What is made of AWS's replies: histograms, spending limits, tokens and documents."""

import json
from decimal import Decimal

import pytest

from braket_evqkan.cli.main import main
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.devices.aws import AwsExecutor, open_session, require_spending_room
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.tasks import DeviceError, RejectedError, TaskPayload
from braket_evqkan.options import Payment
from tests.cost.paid_work import run_work
from tests.fake_aws.rules import IONQ, RIGETTI, AwsError

QUBITS = range(8)
COINS = "\n".join(
    ["OPENQASM 3.0;", "bit[8] b;", "qubit[8] q;"]
    + [f"h q[{q}];" for q in QUBITS]
    + [f"b[{q}] = measure q[{q}];" for q in QUBITS]
)
DAY = 86_400


@pytest.fixture
def single_tasks(aws):
    aws.devices[IONQ].sets = None


def outcome_of(circuits, token="a", **settings):
    executor = AwsExecutor(open_session(IONQ), IONQ, "run", Payment(**settings))
    return executor.collect(
        executor.submit(TaskPayload([COINS] * circuits, 300, 8, False), token), {}
    )


@pytest.mark.parametrize("circuits", [1, 3])
@pytest.mark.parametrize("cut", [str.lstrip, str.rstrip])
def test_rounded_shares_under_short_keys_give_the_shots_that_were_read(aws, circuits, cut):
    read = []

    def rewrite(shares):
        read.append({key: round(300 * share) for key, share in shares.items()})
        return {cut(key, "0") or "0": round(share, 3) for key, share in shares.items()}

    aws.rewrite_shares = rewrite
    outcome = outcome_of(circuits)
    assert outcome.state == "COMPLETED"
    assert [histogram.by_bits() for (histogram,) in outcome.results] == read


@pytest.mark.parametrize("circuits", [1, 3])
def test_a_histogram_that_lacks_an_outcome_fails_its_circuit_alone(aws, circuits):
    dropped = iter([1, 0, 0])
    aws.rewrite_shares = lambda shares: dict(list(shares.items())[next(dropped) :])
    outcome = outcome_of(circuits)
    assert (outcome.state, outcome.retryable) == ("FAILED", True)
    assert "outcomes are missing" in outcome.reason
    assert [bool(each) for each in outcome.results] == ([False, True, True] if circuits > 1 else [])


def test_a_circuit_that_lacks_outcomes_is_bought_again(aws, single_tasks):
    aws.rewrite_shares = lambda shares: dict.fromkeys(shares, 0.99 if aws.tasks_run == 1 else 1)
    run_work("ionq")
    assert sorted(aws.shots_run.values()) == [100, 100, 200]
    assert Ledger().spent == aws.bill


def test_queued_tasks_count_against_the_spending_limit(aws):
    aws.spending_limit, aws.hold = 30, True
    outcome_of(1)
    require_spending_room(open_session(IONQ), IONQ, Decimal("5.70"))
    with pytest.raises(DeviceError, match=r"\$5\.70 left of \$30\.00.*another \$5\.71"):
        require_spending_room(open_session(IONQ), IONQ, Decimal("5.71"))
    with pytest.raises(RejectedError, match=r"\$5\.70 left of \$30\.00\. Raise it"):
        outcome_of(1, "b")


@pytest.mark.parametrize(("days", "fix"), [(-2, "Extend its time"), (1, "Wait until then")])
def test_a_closed_period_is_told_from_too_small_an_amount(aws, days, fix):
    start = aws.clock.now().timestamp() + days * DAY
    aws.spending_limit, aws.spending_period = 1000, (start, start + DAY)
    with pytest.raises(DeviceError, match=f"Nothing was sent.*allows tasks only from.*{fix}"):
        run_work("ionq")
    with pytest.raises(RejectedError, match=f"allows tasks only from.*{fix}"):
        outcome_of(1)


def test_work_that_cannot_fit_the_limit_leaves_no_task_and_no_run(aws, single_tasks):
    aws.spending_limit = Decimal("24.89")
    with pytest.raises(DeviceError, match=r"another \$24\.90"):
        run_work("ionq")
    assert not aws.tasks
    assert not Ledger().summaries()


def test_an_unread_limit_stops_a_run_later_and_its_resume_needs_only_the_rest(aws, single_tasks):
    aws.spending_limit = 10
    aws.errors["search_spending_limits"] += [AwsError("AccessDeniedException", "No", 403)] * 2
    with pytest.raises(DeviceError, match="too little left, or is outside its time period"):
        run_work("ionq")
    assert Ledger().spent == aws.bill == Decimal("8.30")
    aws.spending_limit = Decimal("24.90")
    assert run_work("ionq").log.spent == aws.bill == Decimal("24.90")


def test_a_token_that_is_taken_keeps_its_task_on_the_books(aws, single_tasks):
    def change_the_first_request(task):
        task.request = task.request | {"tags": {"by": "another"}}
        aws.on_create = lambda task: None

    aws.on_create, aws.lost_replies = change_the_first_request, 1
    with pytest.raises(RejectedError, match=r"ConflictException.*That task is billed"):
        run_work("ionq")
    assert Ledger().spent == aws.bill == Decimal("8.30")
    run_work("ionq")
    assert Ledger().spent == aws.bill == Decimal("24.90")


def test_a_taken_token_is_never_reported_as_free(aws):
    outcome_of(1)
    with pytest.raises(RejectedError, match="ConflictException") as refusal:
        outcome_of(1, tags={"by": "another"})
    assert refusal.value.unconfirmed


def test_todays_document_is_saved_and_read_in_any_wrapping(aws, tmp_path):
    path, device = tmp_path / "today.json", aws.devices[RIGETTI]
    device.shots = (10, 1234)
    assert main(["devices", "rigetti", "--save", str(path)]) == 0
    saved, reply = path.read_text(), device.describe()
    unquoted = reply | {"deviceCapabilities": json.loads(saved)}
    for text in saved, json.dumps(saved), json.dumps(reply), json.dumps(unquoted):
        path.write_text(text)
        assert find_profile(f"emulator:{path}").max_shots == 1234


@pytest.mark.parametrize("names", [[], ["local"], ["ionq", "iqm"]])
def test_only_one_device_on_aws_can_be_saved(aws, tmp_path, capsys, names):
    assert main(["devices", *names, "--save", str(tmp_path / "today.json")]) != 0
    assert "one device on AWS" in capsys.readouterr().err
    assert not aws.calls
