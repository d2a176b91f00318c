"""A chip that fails after its survey, and resumes under other planning rules than began them."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan import EVQKANRegressor, analyse_record, estimate_cost
from braket_evqkan.cli.main import main
from braket_evqkan.cost.dispatch import Dispatcher
from braket_evqkan.cost.exposure import Exposure
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.repeats import RepeatError
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.tasks import DeviceError
from braket_evqkan.measurement.health import CHANGE_ODDS, Healthy, working
from braket_evqkan.runs import packing, schedule, survey
from braket_evqkan.runs.result import Agreement
from tests.fake_aws.rules import IONQ, RIGETTI

X = np.random.default_rng(3).random((120, 2))
Y = np.sin(3 * X[:, 0]) + X[:, 1]
WORK = {
    "rigetti": {"device": "rigetti", "shots": 4000, "copies": 4},
    "ionq": {"device": "ionq", "shots": 400, "copies": 6},
}


@pytest.fixture(scope="module")
def model():
    return EVQKANRegressor(max_iter=30).fit(X, Y)


def assert_right(result, rows=slice(None)):
    scores = ((result.values - result.exact) / result.stderr)[rows]
    assert np.sqrt(np.mean(scores**2)) < 1.4
    assert abs(scores).max() < 4.5


def cost_of(aws, first):
    return sum(task.cost for task in [*aws.tasks.values()][first:])


@pytest.mark.parametrize("device", ["rigetti", "ionq", "ionq without sets"])
@pytest.mark.parametrize("death", [1, 3])
def test_a_dead_chip_wastes_a_fifth_at_most_and_a_resume_buys_the_rest(model, aws, device, death):
    work = WORK[device.split()[0]]
    if device.endswith("sets"):
        aws.devices[IONQ].sets, death = None, 10 * death
    estimate = estimate_cost(model, X, **work)
    aws.coin_flips = lambda task, circuit: task >= death

    first = model.run(X, **work, max_cost=2 * estimate.total)

    assert 0 < cost_of(aws, death) <= max(estimate.expected / 5, 10)
    assert np.isnan(first.values).tolist() == first.to_frame().device_failed.tolist()
    assert "more shots will not help" in first.notes[-1]
    assert analyse_record(first.record_path).failed.tolist() == first.failed.tolist()
    assert Ledger().runs()[0].status == "unfinished"

    aws.coin_flips, bill = (lambda task, circuit: False), aws.bill
    second = model.run(X, **work, max_cost=2 * estimate.total)

    assert not second.device_failed
    assert_right(second)
    np.testing.assert_allclose(second.values[~first.failed], first.values[~first.failed])
    assert aws.bill - bill < estimate.expected * Decimal(first.failed.mean() + 0.25)
    assert Ledger().spent == aws.bill
    with pytest.raises(RepeatError, match="already paid"):
        model.run(X, **work, max_cost=2 * estimate.total)


@pytest.mark.parametrize("device", WORK)
@pytest.mark.parametrize("start", [0, 0.8])
def test_a_passing_fault_marks_its_rows_and_keeps_the_good_ones(model, aws, device, start):
    def flips(task, circuit):
        return task == 2 and circuit >= start * len([*aws.tasks.values()][2].programs)

    aws.coin_flips = flips

    result = model.run(X, **WORK[device], max_cost=10_000)

    assert 0 < result.failed.mean() < 0.9
    assert not result.failed[:10].any()
    assert_right(result, ~result.failed)


def during(circuits, effect):
    """A fault in some `circuits` of the second task of rows."""
    return lambda task, circuit: (task == 2 and circuit in circuits and effect) or {}


@pytest.mark.parametrize("device", WORK)
@pytest.mark.parametrize("circuits", [[3], [4], [4, 5], range(2, 8)])
@pytest.mark.parametrize("fault", ["coin_flips", "stuck"])
def test_no_unmarked_row_is_far_off_after_a_short_fault(model, aws, device, circuits, fault):
    effect = True if fault == "coin_flips" else dict.fromkeys(range(0, 108, 7), 1)
    setattr(aws, fault, during(circuits, effect))
    work = WORK[device] | {"max_cost": 10_000}

    result = model.run(X, **work)

    assert_right(result, ~result.failed)
    if result.device_failed:
        first, result = result, model.run(X, **work)
        assert result.shots[~first.failed].tolist() == first.shots[~first.failed].tolist()
        assert_right(result)
    assert not result.agreement.poor


@pytest.mark.parametrize("bit", [0, 1])
def test_sites_with_a_stuck_qubit_are_left_out_and_the_record_keeps_their_counts(model, aws, bit):
    aws.stuck = lambda task, _: dict.fromkeys(range(0, 108, 7), bit) if task > 1 else {}

    result = model.run(X, "rigetti", 20_000, max_cost=200)

    assert_right(result, ~result.failed)
    assert all(
        {q % 7 for q in s.qubits} >= {0} for s in result.sites if s.verdict == "failed later"
    )
    (stored,) = json.loads(result.record_path.read_text())["measurements"]
    left_out = stored["left_out"][0]
    assert all(min(each["circuits"]) >= 0 for each in left_out)
    assert sum(np.sum(each["counts"]["counts"]) for each in left_out) > result.shots.sum() / 20
    np.testing.assert_allclose(analyse_record(result.record_path).values, result.values)


def test_a_postselected_qubit_that_sticks_at_0_is_found_by_its_lack_of_noise(model, aws):
    aws.devices[RIGETTI].set_day("listed", 0)
    zeros = dict.fromkeys(range(0, 108, 7), 0)
    aws.stuck = lambda task, circuit: zeros if (task, circuit) > (1, 40) else {}

    result = model.run(X, "rigetti", 8000, max_cost=200)

    assert_right(result)
    used = [site for site in result.sites if site.in_use]
    stuck = [not zeros.keys().isdisjoint(site.qubits) for site in used]
    assert [site.verdict == "failed later" for site in used] == stuck


def test_a_fault_is_found_where_the_provider_chooses_the_qubits(model, aws):
    aws.coin_flips = lambda task, circuit: task == 1 and circuit in (20, 21, 22, 23, 60)

    result = model.run(X[:25], "rigetti", 8000, native=False, max_cost=1000)

    assert any("gross faults" in note for note in result.notes)
    assert 0 < result.failed.sum() <= 3
    assert result.agreement.worst < 4


def test_a_glitch_in_a_readout_circuit_costs_no_site(model, aws):
    aws.coin_flips = lambda task, circuit: (task, circuit) == (1, 0)

    result = model.run(X, **WORK["rigetti"], max_cost=1000)

    assert_right(result)
    assert "failed later" not in [site.verdict for site in result.sites]


@pytest.mark.parametrize("day", ["", ":rough:1", ":rough:2"])
@pytest.mark.parametrize("device", ["emulator:ionq", "emulator:rigetti"])
def test_a_healthy_run_is_the_same_as_if_it_were_not_judged(model, monkeypatch, device, day):
    judged = model.run(X, device + day, 4000, seed=0)
    monkeypatch.setattr("braket_evqkan.runs.sites.Sites.judge_rows", lambda _, batch, __: batch)
    monkeypatch.setattr(Healthy, "fires", lambda _, __, rows: np.ones(len(rows), bool))

    assert model.run(X, device + day, 4000, seed=0).values.tolist() == judged.values.tolist()


@pytest.mark.parametrize(
    ("misfit", "worst", "poor"), [(1.5, 4.7, False), (1.85, 13, True), (9, 6, True)]
)
def test_agreement_is_poor_for_one_far_row_or_for_many_wrong_ones(misfit, worst, poor):
    assert Agreement(0.01, 0.9, misfit, 200, worst, rows=200).poor == poor


def test_when_no_site_works_neither_the_old_survey_nor_a_higher_cap_is_named(model, aws, caplog):
    caplog.set_level("INFO", "braket_evqkan")
    work = {"device": "ionq", "shots": 400}
    work["max_cost"] = estimate_cost(model, X, **work).total
    aws.coin_flips = lambda task, circuit: task > 2
    model.run(X, **work)
    caplog.clear()

    said = str(model.run(X, **work).notes) + caplog.text

    assert "No site of ionq works" in said
    assert "kept 12" not in said
    assert "higher cap" not in said


def test_queued_tasks_are_cancelled_when_the_chip_has_died(model, aws, monkeypatch):
    def run_one(seconds):
        if task := next((t for t in aws.tasks.values() if t.status == "QUEUED"), None):
            aws._run(task)

    monkeypatch.setattr(Exposure, "has_room", lambda *_: True)
    monkeypatch.setattr("braket_evqkan.cost.dispatch.Dispatcher._wait", lambda _, s: run_one(s))
    aws.hold, aws.coin_flips = True, lambda task, circuit: task > 0

    assert model.run(X, **WORK["ionq"], max_cost=10_000).failed.all()

    assert aws.statuses[:3] == ["COMPLETED"] * 3
    assert set(aws.statuses[3:]) == {"CANCELLED"}


def test_rows_on_a_site_whose_readout_has_died_are_run_again_on_the_others(model, aws):
    aws.coin_flips = lambda task, circuit: task > 0 and {0, 1, 2}
    work = WORK["ionq"] | {"copies": 12}

    result = model.run(X, **work, max_cost=estimate_cost(model, X, **work).total * 2)

    assert [sorted(s.qubits) for s in result.sites if s.verdict == "failed later"] == [[0, 1, 2]]
    assert_right(result, ~result.failed)


def test_the_command_writes_the_good_rows_and_exits_with_1(model, aws, tmp_path):
    model.save(tmp_path / "m.json")
    pd.DataFrame(X).to_csv(tmp_path / "x.csv", index=False, header=["a", "b"])
    command = ["predict", tmp_path / "m.json", tmp_path / "x.csv", "-o", tmp_path / "out.csv"]
    command = [
        *map(str, command),
        *(f"--{k}={v}" for k, v in WORK["ionq"].items()),
        "--max-cost=2000",
    ]
    aws.coin_flips = lambda task, circuit: task > 3

    assert main(command) == 1
    good = pd.read_csv(tmp_path / "out.csv").query("not device_failed")
    assert main(command) == 1  # The chip is still dead, which its survey shows.
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv").loc[good.index], good, rtol=0.01
    )
    aws.coin_flips = lambda task, circuit: False
    assert main(command) == 0

    assert 0 < len(good) < pd.read_csv(tmp_path / "out.csv").prediction.count() == len(X)


def test_two_layers_resume_each_row_where_it_was_lost(aws, monkeypatch):
    monkeypatch.setattr(Exposure, "has_room", lambda *_: True)
    deep = EVQKANRegressor(n_layers=2, max_iter=10).fit(X, Y)
    aws.coin_flips = lambda task, circuit: task == 2
    first = deep.run(X[:60], **WORK["ionq"], max_cost=10_000)

    second = deep.run(X[:60], **WORK["ionq"], max_cost=10_000)

    assert 0 < first.failed.mean() < 1
    assert_right(second)
    np.testing.assert_allclose(second.values[~first.failed], first.values[~first.failed], atol=0.02)


@pytest.mark.parametrize("with_checkpoint", [True, False])
def test_training_stops_at_once_and_goes_on_from_its_last_good_step(
    model, aws, tmp_path, with_checkpoint
):
    work = {"device": "rigetti", "steps": 6, "batch_size": 4, "check_rows": 0, "copies": 4}
    work |= {"max_cost": 100, "checkpoint": tmp_path / "c.json" if with_checkpoint else None}
    tuned, steps = EVQKANRegressor.from_model(model.model_), []
    aws.coin_flips = lambda task, circuit: task > 3

    with pytest.raises(DeviceError, match="no model was saved"):
        tuned.tune(X, Y, **work, callback=steps.append)

    assert (len(steps), len(aws.tasks)) == (3, 5)
    assert not [*Ledger().runs()[0].folder.glob("*model.json")]
    aws.coin_flips = lambda task, circuit: False
    assert tuned.tune(X, Y, **work).history_[:3] == steps
    assert len(aws.tasks) == 5 + 1 + 3


@pytest.mark.parametrize("tasks_sent", [1, 4])
def test_a_resume_under_other_planning_rules_keeps_every_shot(model, aws, monkeypatch, tasks_sent):
    work = WORK["rigetti"] | {"max_cost": 1000}
    expected = estimate_cost(model, X, **WORK["rigetti"]).expected

    collect = Dispatcher._collect

    def kill():
        if len(aws.tasks) >= tasks_sent:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(
            "braket_evqkan.cost.dispatch.Dispatcher._collect", lambda d: kill() or collect(d)
        )
        with pytest.raises(KeyboardInterrupt):
            model.run(X, **work)
    monkeypatch.setattr(packing, "MIN_CONTROL_SHOTS", 400)
    monkeypatch.setattr(packing, "FREE_SLOTS", 700)
    monkeypatch.setattr(survey, "MAX_SURVEY_CONTROLS", 4)
    monkeypatch.setattr(schedule, "MAX_CONTROL_ROWS", 3)
    monkeypatch.setattr("braket_evqkan.runs.sites._GOLDEN", 0.3)
    packing.pack.cache_clear()

    result = model.run(X, **work)

    packing.pack.cache_clear()
    rounds = sorted(Ledger().runs()[0].folder.glob("round-*.json"))
    stages = [json.loads(path.read_text())["contents"]["stage"] for path in rounds]
    assert stages == [None, 0, 0][: 2 + (tasks_sent > 1)]
    assert_right(result)
    assert result.shots.min() >= 4000
    assert aws.bill < Decimal("1.3") * expected


@given(st.lists(st.floats(-30, 30), min_size=1, max_size=8))
def test_the_history_of_a_site_is_the_likeliest_of_all(evidence):
    def odds(states):
        return np.dot(states, evidence) - CHANGE_ODDS * abs(np.diff([1, *states])).sum()

    found = working(np.array(evidence)[:, None])[:, 0].astype(int)

    assert odds(found) == pytest.approx(max(map(odds, np.ndindex((2,) * len(evidence)))))


@given(st.integers(1, 80), st.integers(1, 16), st.integers(1, 12))
def test_every_row_lies_between_controls_and_every_segment_ends_with_one(wide, pairs, segments):
    controls = 2 * pairs
    segments = max(min(segments, controls - 1, (wide + controls + 2) // packing.LEAST_SEGMENT), 1)

    order = Batch(100, wide, controls=controls, segments=segments).order()

    assert sorted(np.concatenate(order)) == [*range(2 + controls + wide)]
    assert order[0][:3].tolist() == [0, 1, 2]
    assert all(2 < segment[-1] < 2 + controls for segment in order)
    assert np.ptp([len(segment) for segment in order]) <= 1 + 2 * (wide < 3 * segments)
