"""Each fault ends with complete results, no finished circuit run twice, and the cap kept."""

import re
import shutil
from decimal import Decimal

import boto3
import pytest
from botocore.exceptions import ClientError
from braket.aws import AwsSession

from braket_evqkan.cost import dispatch
from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.ledger import Ledger, new_run_id
from braket_evqkan.devices.aws import THROTTLED_TRIES
from braket_evqkan.devices.tasks import DeviceError, UnavailableError
from braket_evqkan.errors import InputError
from tests.cost.paid_work import batch_of, numbered, opened, run_work
from tests.fake_aws.rules import RIGETTI, AwsError
from tests.fake_aws.service import Failure

pytestmark = pytest.mark.usefixtures("ionq_without_sets")

THROTTLED = AwsError("ThrottlingException", "Rate exceeded", 429)


def assert_each_ran_once(aws, circuits, shots=100):
    assert list(aws.shots_run.values()) == [shots] * circuits
    assert Ledger().spent == aws.bill


def stop_with_tasks_queued(aws, device="ionq", **work):
    aws.hold = True
    with pytest.raises(DeviceError, match="poll timeout") as stopped:
        run_work(device, poll_timeout=0.01, **work)
    return str(stopped.value)


def test_a_failed_task_costs_nothing_and_is_sent_again_within_the_quote(aws, caplog):
    aws.failures += [None, Failure()]
    paid = run_work("ionq", max_cost="24.90")
    assert_each_ran_once(aws, 3)
    assert (aws.bill, paid.log.unconfirmed) == (Decimal("24.90"), 0)
    assert "The device lost its calibration" in caplog.text


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("state", ["FAILED", "COMPLETED"])
def test_only_the_failed_entries_of_a_set_are_sent_again(aws, nested, state):
    aws.nested = nested
    aws.failures += [Failure((1, 3, 4), state=state), Failure((1,))]
    run_work("rigetti", 6)
    assert [len(task.programs) for task in aws.tasks.values()] == [6, 3, 1]
    assert aws.bill == 3 * Decimal("0.30") + 600 * Decimal("0.000425")
    assert_each_ran_once(aws, 6)


def test_a_failed_set_with_no_result_file_is_sent_again(aws):
    aws.failures.append(Failure())
    run_work("rigetti")
    assert aws.statuses == ["FAILED", "COMPLETED"]
    assert_each_ran_once(aws, 3)


def test_a_retry_waits_for_a_cap_that_covers_it(aws):
    aws.failures.append(Failure((0,)))
    with pytest.raises(CapError, match=r"raise max_cost to 0\.73 or more"):
        run_work("rigetti", max_cost="0.43")
    with pytest.raises(CapError, match=r"with the \$0\.39 that it has spent, comes to \$0\.73"):
        run_work("rigetti", max_cost="0.72")
    assert aws.bill <= Decimal("0.43")
    run_work("rigetti", max_cost="0.73")
    assert_each_ran_once(aws, 3)


@pytest.mark.parametrize(
    ("failures", "story"),
    [
        ([Failure()] * 3, "FAILED with 3 of its 3 circuits not delivered .The device lost"),
        ([Failure((2,), "Too deep", retryable=False)], "FAILED with 1 of its 3 .*Too deep"),
        ([Failure((1, 2), "By the owner", state="CANCELLED")], "CANCELLED with 2 of its 3"),
    ],
)
def test_a_lasting_failure_names_the_task_and_is_sent_again_only_on_resume(aws, failures, story):
    aws.failures += failures
    with pytest.raises(DeviceError, match=story) as stopped:
        run_work("rigetti")
    assert len(aws.tasks) == len(failures)
    assert list(aws.tasks)[-1] in str(stopped.value)
    run_work("rigetti")
    assert_each_ran_once(aws, 3)


def test_throttling_quotas_and_server_errors_are_waited_out(aws):
    quota = AwsError("ServiceQuotaExceededException", "Too many tasks", 402)
    broken = AwsError("InternalServiceException", "Sorry", 500)
    aws.errors["create_task"] += [*[THROTTLED] * 7, quota, *[broken] * 4]
    aws.errors["get_task"] += [THROTTLED] * 12
    run_work("ionq", max_cost="24.90")
    assert not any(aws.errors.values())
    assert_each_ran_once(aws, 3)


def test_an_outage_that_lasts_stops_the_run_and_loses_nothing(aws, monkeypatch):
    monkeypatch.setattr(dispatch, "OUTAGE_SECONDS", 0)
    aws.on_create = lambda task: aws.errors["create_task"].extend([THROTTLED] * THROTTLED_TRIES)
    with pytest.raises(UnavailableError, match=r"(?s)Rate exceeded.*run the same command again"):
        run_work("ionq")
    assert Ledger().spent == aws.bill
    aws.on_create = lambda task: None
    run_work("ionq", max_cost="24.90")
    assert_each_ran_once(aws, 3)


@pytest.mark.parametrize("lost", [1, 7])
def test_a_lost_reply_creates_no_second_task(aws, lost):
    aws.lost_replies = lost
    run_work("ionq", max_cost="24.90")
    assert aws.calls["create_task"] == 3 + lost
    assert_each_ran_once(aws, 3)


@pytest.mark.parametrize("unreliable", ["tokens", "search"])
def test_either_the_token_or_the_search_finds_a_task_with_no_reply(aws, monkeypatch, unreliable):
    monkeypatch.setattr(dispatch, "OUTAGE_SECONDS", 0)
    aws.lost_replies = 3
    with pytest.raises(UnavailableError, match="Could not reach AWS"):
        run_work("ionq")
    if unreliable == "tokens":
        aws.tokens.clear()
    else:
        aws.search_lag = 10**6
    run_work("ionq", max_cost="24.90")
    assert_each_ran_once(aws, 3)


def test_a_refusal_after_a_lost_reply_still_counts_the_task(aws):
    aws.lost_replies = 1
    denied = AwsError("AccessDeniedException", "No", 403)
    aws.on_create = lambda task: aws.errors["create_task"].append(denied)
    with pytest.raises(DeviceError, match="AccessDenied"):
        run_work("ionq")
    assert Ledger().spent == aws.bill == Decimal("8.30")


def test_a_poll_timeout_leaves_tasks_queued_for_the_same_command(aws):
    said = stop_with_tasks_queued(aws)
    assert re.search(r"(?s)still queued.*: 3, for \$24\.90.*evqkan runs cancel \d+-", said)
    aws.release()
    aws.devices[next(iter(aws.devices))].status = "OFFLINE"
    run_work("ionq", max_cost=0)
    assert_each_ran_once(aws, 3)


def test_an_independent_run_is_not_told_to_repeat_its_command(aws):
    assert "replace resume=False with resume='" in stop_with_tasks_queued(aws, resume=False)


def test_other_work_warns_of_tasks_that_were_left_queued(aws, caplog):
    stop_with_tasks_queued(aws)
    aws.hold = False
    run_work("ionq", 1, identity="b", resume=False)
    assert "was left with tasks queued" in caplog.text


def test_ctrl_c_says_what_is_queued_and_how_to_go_on(aws, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    aws.hold = True
    with monkeypatch.context() as patch:
        patch.setattr(aws.clock, "sleep", interrupt)
        with pytest.raises(
            KeyboardInterrupt, match=r"(?s)queued.*: 3.*runs cancel.*resume="
        ) as stop:
            run_work("ionq")
    aws.release()
    run_work("ionq", resume=re.search(r"resume='([\w-]+)", str(stop.value))[1])
    assert_each_ran_once(aws, 3)


@pytest.mark.parametrize("lost", ["tasks.jsonl", "counts.jsonl", "everything"])
def test_a_job_that_lost_part_of_its_ledger_pays_nothing_twice(aws, tmp_path, lost):
    terms = {"rounds": 6, "ledger": tmp_path / "ledger", "run_id": new_run_id()}
    aws.failures += [None, Failure((0, 2))]
    folder = run_work("rigetti", **terms).log.folder
    if lost == "everything":
        shutil.rmtree(tmp_path / "ledger")
    else:
        content = (folder / lost).read_bytes()
        (folder / lost).write_bytes(content[: len(content) // 3])
    aws.tokens.clear()
    paid = run_work("rigetti", **terms)
    assert list(aws.shots_run.values()) == [100] * 18
    assert paid.log.spent == aws.bill


def spoil_the_second_task(aws, how):
    def spoil(task):
        if len(aws.tasks) == 2:
            task.forgotten = how == "forgotten"
            if not task.forgotten:
                aws.spoil_result(task, how)

    aws.on_create = spoil


@pytest.mark.parametrize(
    ("how", "reason"), [("gone", "is gone"), ("cut", "cut short"), ("forgotten", "no longer knows")]
)
def test_a_lost_result_is_sent_again_alone_within_the_cap(aws, caplog, how, reason):
    spoil_the_second_task(aws, how)
    with pytest.raises(CapError, match=r"raise max_cost to 33\.20"):
        run_work("ionq", max_cost="24.90")
    assert reason in caplog.text
    run_work("ionq", max_cost="33.20")
    assert sorted(aws.shots_run.values()) == [100, 100, 200]
    assert Ledger().spent == aws.bill == Decimal("33.20")


def test_one_lost_file_of_a_set_costs_one_circuit(aws):
    aws.nested = True
    name = "programs/1/executables/0.json"
    aws.on_create = lambda task: task.is_set and aws.spoil_result(task, "cut", name)
    run_work("rigetti")
    assert [len(task.programs) for task in aws.tasks.values()] == [3, 1]


def test_a_task_that_aws_does_not_know_at_first_is_waited_for(aws):
    aws.errors["get_task"] += [AwsError("ResourceNotFoundException", "Not yet", 404)] * 8
    run_work("ionq", 1)
    assert_each_ran_once(aws, 1)


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        ({"measurementProbabilities": {"00000001": 1.6}}, "sum to 1.6, not 1"),
        ({"measurementProbabilities": {"00000001": 1.5, "00000011": -0.5}}, "probabilities"),
        ({"measurementProbabilities": {"0" * 9: 1.0}}, "one bit for each of its 8 qubits"),
        ({"measurements": [[0] * 8, [0] * 7 + [2]]}, "one bit for each"),
        ({"measurements": [[0] * 8, None]}, "something other than bits"),
        ({}, "holds no measurements"),
    ],
)
def test_a_result_that_makes_no_sense_is_not_used_nor_bought_again_unasked(aws, result, fault):
    spoil_the_second_task(aws, {"measuredQubits": [*range(8)], **result})
    with pytest.raises(DeviceError, match=f"LOST.*{fault}"):
        run_work("ionq")
    assert len(aws.tasks) == 3
    run_work("ionq")
    assert Ledger().spent == aws.bill == Decimal("33.20")


@pytest.mark.parametrize(
    ("shares", "counts"), [([0.3333, 0.6667], [100, 200]), ([0.001, 0.999], [0.3, 299.7])]
)
def test_a_histogram_stands_for_whole_shots_where_it_can(aws, shares, counts):
    probabilities = dict(zip(["00000000", "10000000"], shares, strict=True))
    result = {"measuredQubits": [*range(8)], "measurementProbabilities": probabilities}
    aws.on_create = lambda task: aws.spoil_result(task, result)
    with opened("ionq") as paid:
        [[[found]]] = paid.sample([batch_of([numbered(paid.profile, 1, 0, 0)], 300)]).replies
    assert list(found.to_dicts()[0].values()) == counts


def test_a_damaged_line_of_counts_is_read_from_aws_again(aws):
    first = run_work("ionq")
    path = first.log.folder / "counts.jsonl"
    path.write_text(path.read_text().replace('"00000001"', '"0001"'))
    run_work("ionq", resume=first.run_id)
    assert_each_ran_once(aws, 3)


def test_a_price_that_rises_between_rounds_does_not_pass_the_cap(aws):
    aws.on_create = lambda task: setattr(aws.devices[RIGETTI], "rate", "0.002")
    with pytest.raises(CapError, match=r"above its cap of \$0\.86.*to 1\.33 or more"):
        run_work("rigetti", rounds=2, max_cost="0.86")
    assert aws.bill == Decimal("0.4275")
    run_work("rigetti", rounds=2, max_cost="1.33")
    assert_each_ran_once(aws, 6)


def test_a_folder_that_braket_does_not_take_is_refused_first(aws):
    with pytest.raises(InputError, match="no folder"):
        run_work("ionq", s3_folder="s3://amazon-braket-a/./b")
    assert not aws.calls


@pytest.mark.parametrize("tags", [{}, {"AmazonBraket": "false"}])
def test_a_bucket_of_any_name_works_once_it_is_tagged(aws, tags):
    def tag(tags):
        tagging = {"TagSet": [{"Key": key, "Value": value} for key, value in tags.items()]}
        s3.put_bucket_tagging(Bucket="my-lab", Tagging=tagging)

    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="my-lab")
    if tags:
        tag(tags)
    with pytest.raises(DeviceError, match=r"Nothing was sent.*AmazonBraket=true"):
        run_work("ionq", s3_folder="s3://my-lab/tasks")
    assert not aws.tasks
    tag({"team": "optics", "AmazonBraket": "true"})
    run_work("ionq", s3_folder="s3://my-lab/tasks")
    assert len(s3.list_objects_v2(Bucket="my-lab")["Contents"]) == 3


def test_a_bucket_that_may_not_be_made_names_the_way_round(aws, monkeypatch):
    def denied(*arguments, **keywords):
        raise ClientError({"Error": {"Code": "AccessDenied", "Message": "No"}}, "CreateBucket")

    monkeypatch.setattr(AwsSession, "default_bucket", denied)
    with pytest.raises(DeviceError, match=r"default bucket.*s3_folder='s3://amazon-braket-"):
        run_work("ionq")
    assert Ledger().spent == 0
