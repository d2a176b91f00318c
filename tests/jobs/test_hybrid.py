"""Submitting, resuming and cancelling, with jobs that the test itself starts and ends."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import boto3
import pytest
from moto.moto_api._internal.models import moto_api_backend

from braket_evqkan.cli.main import main
from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.ledger import Ledger, TaskState
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.devices.tasks import DeviceError
from braket_evqkan.errors import InputError
from braket_evqkan.jobs import list_jobs, open_job, prediction_job, training_job
from braket_evqkan.jobs.job import JobError
from tests.fake_aws.jobs import read, write
from tests.fake_aws.rules import RIGETTI, AwsError


@pytest.fixture
def spec(model, table):
    def make(**keywords):
        keywords = {"device": "rigetti", "shots": 200, "max_cost": 10, "max_minutes": 60} | keywords
        return prediction_job(model, table.head(2), **keywords)

    return make


def cap_inside(job):
    uri = job.request["inputDataConfig"][0]["dataSource"]["s3DataSource"]["s3Uri"]
    return Decimal(json.loads(read(uri))["payment"]["max_cost"])


@pytest.mark.parametrize("device", ["exact", "rigetti"])
def test_no_job_is_submitted_without_a_cap_that_covers_its_runtime(aws, service, spec, device):
    with pytest.raises(CapError, match=r"(?s)no cap was given.*job instance \$0\.13.*max_cost="):
        spec(device=device, max_cost=None).submit()
    with pytest.raises(CapError, match=r"(?s)above its cap.*job instance \$13\.81"):
        spec(device=device, max_minutes=7200).submit()
    assert not aws.calls
    assert not Ledger().runs()


@pytest.mark.parametrize("change", [{"sets": None}, {"rate": "0.0005"}])
def test_a_device_that_is_dearer_than_was_known_offline_is_refused(aws, service, spec, change):
    vars(aws.devices[RIGETTI]).update(change)
    with pytest.raises(CapError, match="above its cap"):
        spec(max_cost=spec().estimate.total).submit()
    assert not Ledger().runs()


def test_tasks_that_cannot_fit_the_accounts_spending_limit_start_no_job(aws, service, spec):
    estimate = spec().estimate
    aws.spending_limit = Decimal("0.30")
    with pytest.raises(DeviceError, match=r"Nothing was sent.*spending limit"):
        spec().submit()
    assert not Ledger().runs()
    aws.spending_limit = estimate.total - estimate.instance_fees + Decimal("0.01")
    assert spec().submit().status().state == "QUEUED"


def test_the_request_is_the_one_that_the_preview_shows(service, spec):
    job = spec(instance="ml.m5.xlarge", max_minutes=115, tags={"team": "a b"})
    shown = json.dumps(job.preview().request)
    known = {"id": job.submit().id, "account": "123456789012"}
    for name, value in (known | {"the default jobs role": service.role.arn}).items():
        shown = shown.replace(f"<{name}>", value)
    (sent,) = service.jobs
    assert sent.request == json.loads(shown)
    assert sent.region == "us-west-1"
    assert sent.request["stoppingCondition"] == {"maxRuntimeInSeconds": 6900}
    assert cap_inside(sent) == 10 - 2 * Decimal("0.23")


def test_a_reservation_covers_the_tasks_and_not_the_instance(service, spec):
    reservation = "arn:aws:braket:us-west-1:123456789012:reservation/r1"
    job = spec(reservation_arn=reservation, max_cost="0.13", prices={"per_shot": 1}).submit()
    assert service.jobs[0].request["associations"][0]["arn"] == reservation
    job.cancel()
    with pytest.raises(CapError, match=r"shot fees \$[\d,]{3}"):
        job.resume(reservation_arn=None, max_cost=10, prices={"per_task": 0})


def test_a_lost_reply_is_retried_with_the_same_token(service, spec):
    service.lost_replies = 1
    assert spec().submit().status().arn == service.jobs[0].arn
    assert len(service.jobs) == 1


@pytest.mark.parametrize("again", ["submit", "submit anew", "resume"])
def test_a_job_whose_every_reply_was_lost_is_found_even_if_its_token_has_expired(
    service, spec, again
):
    service.lost_replies = 99
    with pytest.raises(DeviceError, match="may or may not have job"):
        spec().submit()
    assert Ledger().spent == 10
    service.lost_replies, service.honours_tokens = 0, False
    job = list_jobs()[0].resume() if again == "resume" else spec(resume=again == "submit").submit()
    assert [each.arn for each in service.jobs] == [job.status().arn]


def test_a_request_that_never_arrived_is_sent_again_unchanged_or_given_up(aws, service, spec):
    def fail_to_submit(**keywords):
        aws.errors["create_job"].extend([AwsError("InternalServiceException", "No", 500)] * 3)
        with pytest.raises(DeviceError, match="may or may not"):
            spec(**keywords).submit()

    fail_to_submit()
    (job,) = list_jobs()
    assert job.status().state == "UNCONFIRMED"
    with pytest.raises(JobError, match="cannot change yet"):
        job.resume(max_cost=5)
    assert job.resume().status().state == "QUEUED"

    fail_to_submit(shots=400)
    (other,) = (each for each in list_jobs() if each.id != job.id)
    assert other.cancel().held == 10
    aws.clock.sleep(1800)
    assert other.status().held == 0
    assert len(service.jobs) == 1


def test_the_same_work_is_a_second_job_only_on_request(service, spec):
    first = spec().submit()
    with pytest.raises(JobError, match=f"Job {first.id} is QUEUED.*resume=False"):
        spec(max_cost=20, tags={"try": "2"}).submit()
    service.end("FAILED")
    assert spec().submit().id == first.id
    assert spec(resume=False).submit().id != first.id
    checkpoints = [job.request["checkpointConfig"]["s3Uri"] for job in service.jobs]
    assert checkpoints[0] == checkpoints[1] != checkpoints[2]
    with pytest.raises(InputError, match=r"other options.*differ in shots"):
        spec(shots=400, resume=first.id).submit()


def test_resuming_a_live_job_or_resuming_twice_at_once_starts_nothing_more(service, spec):
    job = spec().submit()
    with pytest.raises(JobError, match="is QUEUED, so nothing was sent"):
        job.resume()
    service.jobs[0].status = "CANCELLING"
    with pytest.raises(JobError, match="is CANCELLING"):
        job.resume()
    service.end("FAILED")
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(open_job(job.id).resume) for _ in range(2)]
    assert {type(each.exception()) for each in tries} == {JobError, type(None)}
    assert len(service.jobs) == 2
    assert Ledger().spent == 10


def test_the_minutes_of_earlier_attempts_count_against_the_cap(aws, service, spec):
    job = spec(device="local", max_cost="0.30").submit()
    service.minutes = 60
    service.end("FAILED")
    job.resume()
    service.end("FAILED")
    with pytest.raises(CapError, match=r"\$0\.23 that it has spent, comes to \$0\.36"):
        job.resume()
    assert job.status().cost == aws.bill == Ledger().spent
    job.resume(max_minutes=25)
    assert Ledger().spent == Decimal("0.29")


def test_a_resumed_job_may_spend_only_what_is_left(service, spec):
    job = spec().submit()
    service.minutes = 60
    service.end("FAILED")
    job.resume(max_cost=12)
    assert cap_inside(service.jobs[1]) == 12 - Decimal("0.115") - Decimal("0.13")


def test_a_live_job_holds_its_cap_against_the_budget(aws, service, spec, model, table):
    Ledger().budget = "10.50"
    job = spec().submit()
    assert Ledger().run(job.id).unconfirmed == 10
    with pytest.raises(CapError, match="would pass the budget"):
        model.run(table.head(3), device="rigetti", shots=200, max_cost=5)
    with pytest.raises(CapError, match="would pass the budget"):
        spec(shots=400).submit()
    assert job.cancel().cost == Ledger().spent == aws.bill == 0
    spec(shots=400, max_cost=1000).submit()
    assert cap_inside(service.jobs[1]) == Decimal("10.37")


def test_a_refusal_holds_nothing_and_can_be_put_right(service, spec):
    with pytest.raises(DeviceError, match="No such role"):
        spec(role_arn="arn:aws:iam::123456789012:role/typo").submit()
    assert Ledger().spent == 0
    assert list_jobs()[0].resume(role_arn=service.role.arn).status().state == "QUEUED"


def test_what_is_wrong_with_the_account_is_said_plainly(aws, service, spec, monkeypatch):
    with pytest.raises(DeviceError, match=r"write s3://amazon-braket-no\.bucket/.*NoSuchBucket"):
        spec(s3_folder="s3://amazon-braket-no.bucket").submit()
    boto3.client("s3").create_bucket(Bucket="amazon-braket-far")
    with pytest.raises(DeviceError, match="bucket is in another region"):
        spec(s3_folder="s3://amazon-braket-far/work/").submit()
    moto_api_backend.reset()
    with pytest.raises(DeviceError, match=r"no role named.*role_arn"):
        spec().submit()
    aws.devices[RIGETTI].status = "OFFLINE"
    with pytest.raises(DeviceError, match="is offline"):
        spec().submit()
    monkeypatch.setenv("AWS_REGION", "af-south-1")
    with pytest.raises(DeviceError, match="not offered in your AWS region"):
        spec(device="exact").submit()
    assert Ledger().spent == 0


def test_a_job_that_aws_calls_completed_but_that_left_nothing_has_failed(service, spec):
    job = spec().submit()
    with pytest.raises(JobError, match=r"(?s)no result yet.*place in the queue is 1"):
        job.result(timeout=0)
    assert job.logs() == ""
    service.end("COMPLETED")
    with pytest.raises(JobError, match=r"(?s)is FAILED.*without a result.*job resume"):
        job.result()


def test_a_quota_is_a_plain_refusal_that_holds_nothing(aws, service, spec):
    quota = AwsError("ServiceQuotaExceededException", "The limit of ml.m5.large is 0", 402)
    aws.errors["create_job"].append(quota)
    with pytest.raises(DeviceError, match=r"limit of ml\.m5\.large is 0.*Service Quotas"):
        spec().submit()
    assert (list_jobs()[0].status().state, Ledger().spent) == ("REFUSED", 0)
    assert spec().submit().status().state == "QUEUED"


def test_a_job_that_search_has_not_listed_stays_held_and_is_stopped_when_it_turns_up(
    aws, service, spec
):
    service.lost_replies, aws.search_lag = 3, 600
    with pytest.raises(DeviceError, match="may or may not"):
        spec().submit()
    (job,) = list_jobs()
    assert (job.cancel().state, Ledger().spent) == ("UNCONFIRMED", 10)
    aws.clock.sleep(600)
    assert (job.status().state, Ledger().spent) == ("CANCELLED", 0)


def test_cancelling_a_job_waits_out_throttling(aws, service, spec):
    job = spec().submit()
    for route in ("cancel_job", "get_job", "search_tasks"):
        aws.errors[route] += [AwsError("ThrottlingException", "Rate exceeded", 429)] * 12
    assert job.cancel().state == "CANCELLED"


def test_a_job_that_aws_has_forgotten_is_settled_at_its_maximum_runtime(aws, service, spec):
    job = spec().submit()
    service.jobs.clear()
    assert job.status().held == 10
    aws.clock.sleep(1800)
    status = job.status()
    assert (status.state, status.instance_minutes, status.held) == ("FAILED", 65, 0)


@pytest.mark.parametrize(("device", "minutes"), [("rigetti", 180), ("ionq", 424), ("sv1", 60)])
def test_the_default_runtime_allows_for_a_closure(service, spec, device, minutes):
    cap = spec(device=device, max_minutes=None).estimate.total
    spec(device=device, max_minutes=None, max_cost=cap).submit()
    assert service.jobs[0].request["stoppingCondition"] == {"maxRuntimeInSeconds": 60 * minutes}


def test_the_default_runtime_outlasts_a_training_whose_tasks_take_115_seconds(model, table):
    spec = training_job(model, table, table["height"], device="rigetti", shots=200)
    seconds = spec.preview().request["stoppingCondition"]["maxRuntimeInSeconds"]
    assert 2 * 115 * spec.estimate.tasks < seconds
    assert spec.estimate.instance_fees >= Decimal("0.115") * seconds / 3600
    assert "cut off" not in str(spec.estimate)


def test_work_that_outlasts_five_days_says_so_and_is_priced_for_five(model, table):
    keywords = {"device": "rigetti", "shots": 200, "optimizer": "spsa", "steps": 4000}
    estimate = training_job(model, table, table["height"], **keywords).estimate
    assert "may be cut off" in str(estimate)
    assert estimate.instance_fees == Decimal("13.81")


def test_a_device_that_is_closed_says_when_it_opens(aws, service, spec, caplog):
    day = f"{datetime.now(UTC) + timedelta(days=3):%A}"
    window = {"executionDay": day, "windowStartHour": "09:00:00", "windowEndHour": "10:00:00"}
    aws.devices[RIGETTI].calibration["service"]["executionWindows"] = [window]
    spec().submit()
    assert f"rigetti is closed, and next opens on {day} at 09:00 UTC" in caplog.text


def test_a_bucket_needs_its_tag_unless_the_role_is_ones_own_and_the_device_free(service, spec):
    s3, where = boto3.client("s3"), {"LocationConstraint": "us-west-1"}
    s3.create_bucket(Bucket="my-lab", CreateBucketConfiguration=where)
    s3.create_bucket(Bucket="my-east")
    with pytest.raises(DeviceError, match="AmazonBraket=true"):
        spec(s3_folder="s3://my-lab", role_arn=service.role.arn).submit()
    assert not Ledger().runs()
    spec(device="local", s3_folder="s3://my-east", role_arn=service.role.arn).submit()
    tags = [{"Key": "AmazonBraket", "Value": "true"}]
    s3.put_bucket_tagging(Bucket="my-lab", Tagging={"TagSet": tags})
    spec(s3_folder="s3://my-lab").submit()
    assert len(Ledger().runs()) == 2


def test_a_damaged_archive_gets_a_message(service, spec):
    job = spec().submit()
    archive = job.folder / "source.tar.gz"
    folder = service.jobs[0].request["outputDataConfig"]["s3Path"]
    write(f"{folder}/output/model.tar.gz", archive.read_bytes()[:999])
    service.end("COMPLETED")
    with pytest.raises(JobError, match=r"(?s)is FAILED.*model\.tar\.gz is cut short.*job resume"):
        job.result()
    archive.write_bytes(archive.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"source\.tar\.gz is cut short"):
        job.resume()
    assert len(service.jobs) == 1


def test_a_job_that_stopped_with_tasks_holds_its_device_until_it_is_abandoned(service, spec):
    job = spec().submit()
    Ledger().run(job.id).update_task("0-0", TaskState(state="COMPLETED", arn="a", cost=1))
    service.end("FAILED")
    job.status()
    with pytest.raises(RepeatError, match=f"evqkan job resume {job.id}"):
        spec(shots=400).submit()
    assert main(["runs", "abandon", job.id]) == 0
    assert spec(shots=400).submit().id != job.id
    assert job.status().cost > 1
    assert Ledger().run(job.id).status == "abandoned"


@pytest.mark.parametrize("line", ["7", '{"attempts":[{"limit":"1,5"}]}'])
def test_a_job_with_a_bad_line_can_be_cancelled_but_not_resumed(service, spec, line):
    job = spec().submit()
    with (job.folder / "tasks.jsonl").open("a") as journal:
        print(line, file=journal)
    assert open_job(job.id).cancel().state == "CANCELLED"
    with pytest.raises(InputError, match=r"tasks\.jsonl, line \d, is damaged"):
        open_job(job.id).resume()
