"""Rounds of wide circuits, a price that is known only after a survey, and recalibrations."""

from decimal import Decimal

import numpy as np
import pytest

from braket_evqkan.circuits.batch import CircuitBatch, WideBatch
from braket_evqkan.circuits.gates import Gate
from braket_evqkan.cost.bookkeeper import cancel_run
from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.tasks import DeviceError
from tests.cost.paid_work import batch_of, opened
from tests.fake_aws.rules import IONQ, RIGETTI
from tests.fake_aws.service import Failure

SITES = [(1, 0), (2, 3), (4, 5)]


def reading(numbers, qubits):
    """Circuit k reads the two bits of `numbers[k]`."""
    bits = [np.asarray(numbers) >> 1 & 1, np.asarray(numbers) & 1]
    gates = [Gate("ry", (q,), (np.pi * bit,)) for q, bit in zip(qubits, bits, strict=True)]
    return CircuitBatch(tuple(gates), qubits, len(numbers))


def wide(numbers):
    """Site s reads each number plus s."""
    parts = [reading(np.add(numbers, s), qubits) for s, qubits in enumerate(SITES)]
    return WideBatch.join(parts)


def batch(*batches):
    return batch_of([wide(numbers) for numbers in batches], 100)


def assert_read(reply, *batches):
    for sites, numbers in zip(reply, batches, strict=True):
        expected = [[{f"{(n + s) % 4:02b}": 100} for n in numbers] for s in range(3)]
        assert [counts.to_dicts() for counts in sites] == expected


@pytest.mark.parametrize(("device", "sets"), [("rigetti", True), ("ionq", True), ("ionq", False)])
def test_batches_travel_together_and_each_site_is_counted_apart(aws, device, sets):
    if not sets:
        aws.devices[IONQ].sets = None
    aws.failures.append(Failure((1,)) if sets else Failure())
    with opened(device) as paid:
        first, second = paid.sample([batch([0, 1], [2]), batch([3, 3])]).replies
    assert_read(first, [0, 1], [2])
    assert_read(second, [3, 3])
    sizes = [3, 2, 1] if sets else [1] * 6
    assert [len(task.programs) for task in aws.tasks.values()] == sizes
    stored = (paid.log.folder / "counts.jsonl").read_text()
    assert "[[[1,0],[0,0,0,100]],[[2,3],[100,0,0,0]]," in stored


@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_wide_tasks_that_ended_unseen_are_collected_by_a_cancel(aws, journal):
    aws.hold = True
    with pytest.raises(DeviceError, match="poll"), opened("rigetti", poll_timeout=0.1) as paid:
        paid.sample([batch([0, 1])])
    aws.release()
    if journal == "lost":
        (paid.log.folder / "tasks.jsonl").unlink()
    cancel_run(Ledger().run(paid.run_id))
    aws.spoil_result(*aws.tasks.values(), "gone")
    with opened("rigetti") as paid:
        assert_read(*paid.sample([batch([0, 1])]).replies, [0, 1])
    assert len(aws.tasks) == 1


def test_work_that_outgrows_its_estimate_stops_once_and_names_the_cap(aws):
    def survey_and_go_on(**terms):
        with opened("ionq", 200, **terms) as paid:
            paid.sample([batch([0])])
            paid.afford([Batch(100, 1, repeats=2)], "Few sites work.")
            paid.sample([batch([1]), batch([2])])

    with pytest.raises(CapError, match=r"^Few.*\$24\.90, above the \$16\.30.*max_cost=24\.90"):
        survey_and_go_on()
    with pytest.raises(CapError, match=r"above its cap of \$20\.00.*after \$8\.30"):
        survey_and_go_on(max_cost=20)
    with pytest.raises(CapError, match="budget"):
        survey_and_go_on(budget=20)
    assert len(aws.tasks) == 1
    survey_and_go_on(max_cost="24.90")
    assert aws.bill == Decimal("24.90")


def on_coupler(qubits, angles):
    gates = (Gate("rz", qubits[:1], (np.array(angles, float),)), Gate("cz", qubits))
    return batch_of([CircuitBatch(gates, qubits, len(angles), True)], 100)


def test_a_recalibration_keeps_what_ran_and_is_met_again_by_a_resume(aws):
    def work(stop):
        with opened("rigetti") as paid:
            _, [[[counts]]], starts_over = paid.sample([on_coupler((0, 1), [1, 2, 3, 4, 5])])
            assert counts.shots.tolist() == [100, 100, 0, 0, 0]
            assert starts_over
            assert 1 not in paid.profile.chip.neighbours[0]
            paid.sample([on_coupler((2, 3), [3, 4, 5])])
            if stop:
                raise KeyboardInterrupt

    device = aws.devices[RIGETTI]
    device.sets["maximumExecutables"], before = 2, device.calibration
    aws.on_create = lambda task: device.drop_coupler(0, 1)
    with pytest.raises(KeyboardInterrupt):
        work(stop=True)
    device.calibration = before
    work(stop=False)
    assert list(aws.shots_run.values()) == [100] * 5
    assert Ledger().spent == aws.bill
