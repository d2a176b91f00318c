import json
from decimal import Decimal

import pytest

from braket_evqkan.cost.estimate import Plan, price_plan
from braket_evqkan.cost.terms import resolve_profile
from braket_evqkan.devices.batch import Batch
from braket_evqkan.errors import InputError
from braket_evqkan.options import JobTerms, Payment
from tests.cost.paid_work import run_work
from tests.fake_aws.rules import GARNET

NEW_QPU = "arn:aws:braket:us-east-1::device/qpu/ionq/Tempo-1"
RESERVATION = "arn:aws:braket:us-east-1:123456789012:reservation/1f"


def estimate(device, *batches, repeats=1, job=None, **terms):
    payment = JobTerms(**job, **terms) if job else Payment(**terms)
    batches = batches or (Batch(1000, 100, gates=30, qubits=3, repeats=repeats),)
    plan = Plan(resolve_profile(device, payment), batches)
    return price_plan(plan, payment)


@pytest.mark.parametrize(
    ("device", "tasks", "total"),
    [("rigetti", 1, "42.80"), ("ionq", 1, "8000.30"), ("sv1", 100, "0.375"), ("local", 0, "0")],
)
def test_a_hundred_circuits_of_a_thousand_shots(device, tasks, total):
    found = estimate(device)
    assert (found.tasks, found.shots, found.total) == (tasks, 100_000, Decimal(total))


def test_a_billion_rounds_are_priced_by_arithmetic():
    assert estimate("rigetti", repeats=10**9).total == Decimal("42.80") * 10**9


def test_purposes_add_up_to_the_shot_fees():
    mixed = Batch(1000, 8, controls=2)
    found = estimate("rigetti", mixed, Batch(100, 2, "calibration"))
    shots = {purpose: share.shots for purpose, share in found.purposes.items()}
    assert shots == {"prediction": 8000, "calibration": 4200}
    assert sum(share.shot_fees for share in found.purposes.values()) == found.shot_fees
    assert json.loads(json.dumps(found.to_json()))["total"] == "5.785000"


def test_a_wide_density_matrix_takes_longer_than_the_minimum():
    wide = Batch(100, 1, "prediction", gates=100, qubits=15)
    assert estimate("sv1", wide).total == Decimal("0.00375")
    assert estimate("dm1", wide).total == Decimal(100 * 4**15) / 10**9 * Decimal("0.075") / 60


def test_one_devices_price_outranks_the_general_one():
    prices = {"per_shot": 0.01, "ionq.per_shot": 0.05, "per_task": 0}
    assert estimate("ionq", prices=prices).total == 5000
    assert estimate("rigetti", prices=prices).total == 1000


def test_an_unknown_device_needs_the_users_price():
    with pytest.raises(InputError, match=r"No price is known for .*Tempo-1.*prices=.'per_shot'"):
        estimate(NEW_QPU)
    assert estimate(NEW_QPU, prices={"per_shot": 0.1}).total == 10_030


def test_a_reservation_is_free_and_says_what_it_leaves_out():
    found = estimate("ionq", reservation_arn=RESERVATION)
    assert found.total == 0
    assert "hourly fee of $7,000.00 lies outside" in str(found)
    with pytest.raises(InputError, match="is not for rigetti"):
        estimate("rigetti", reservation_arn=RESERVATION)


def test_a_jobs_instance_is_part_of_the_total():
    found = estimate("rigetti", job={"instance": "ml.m5.xlarge", "max_minutes": 90})
    assert found.total == Decimal("42.80") + Decimal("0.37")  # 95 minutes.
    assert "maximum runtime" in str(estimate("rigetti", job={"instance": "ml.m5.large"}))
    with pytest.raises(InputError, match=r"instance ml\.p4d.*instance_per_hour"):
        estimate("rigetti", job={"instance": "ml.p4d.24xlarge"})


@pytest.mark.parametrize("device", ["rigetti", "sv1", "emulator:ionq"])
def test_only_ionq_debiases(device):
    with pytest.raises(InputError, match="Only IonQ's QPUs"):
        estimate(device, debias=True)


@pytest.mark.parametrize(
    ("device", "count", "shots", "tasks", "bill"),
    [
        ("rigetti", 100, 1000, 1, "42.80"),
        ("rigetti", 101, 1000, 2, "43.525"),
        ("rigetti", 100, 2000, 1, "85.30"),
        ("rigetti", 100, 2001, 2, "85.6425"),
        ("rigetti", 1, 50_000, 1, "21.55"),
        ("rigetti", 2, 9, 1, "0.3085"),
        ("ionq", 100, 100, 1, "800.30"),
        ("ionq", 101, 99, 2, "808.60"),
        ("ionq", 20, 5000, 1, "8000.30"),
        ("ionq", 21, 5000, 2, "8400.60"),
        (GARNET, 10, 20_000, 1, "290.30"),
        ("sv1", 3, 50_000, 3, "0.01125"),
        ("dm1", 3, 100, 3, "0.01125"),
    ],
)
def test_the_estimate_is_the_bill_and_is_enough_as_a_cap(aws, device, count, shots, tasks, bill):
    aws.per_shot_up_to = 100
    paid = run_work(device, count, shots, max_cost=bill)
    assert paid.estimate.total == aws.bill == paid.log.spent == Decimal(bill)
    assert paid.estimate.tasks == len(aws.tasks) == tasks
    assert paid.estimate.shots == aws.shots_run.total()
    assert paid.receipt()["task_arns"] == list(aws.tasks)
