"""Paid training through the real SDK, against the fake service's own bill."""

import copy
import re
import shutil

import numpy as np
import pytest

from braket_evqkan import EVQKANRegressor, estimate_cost, load
from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.ledger import Ledger
from tests.estimators.test_tuning import Stop, X, Y, stop_at
from tests.fake_aws.rules import RIGETTI

ROWS = X[:20], Y[:20]
SMALL = {"steps": 3, "batch_size": 1, "check_rows": 2, "shots": 400}


@pytest.fixture(scope="module")
def fitted():
    return EVQKANRegressor(max_iter=10).fit(*ROWS)


@pytest.mark.parametrize(
    ("device", "layers", "keywords"),
    [
        ("rigetti", 1, {}),
        ("rigetti", 1, {"native": False}),
        ("ionq", 2, {"native": False, "optimizer": "cobyla", "steps": 2, "check_rows": 0}),
        ("rigetti", 3, {"steps": 1, "shots": 2000}),
        ("rigetti", 1, {"optimizer": "spsa", "batch_size": 13, "steps": 2}),
        ("ionq", 1, {"steps": 1, "synthesis": "compact"}),
        ("ionq", 2, {"optimizer": "cobyla", "steps": 2, "check_rows": 0, "shots": 200}),
    ],
)
def test_the_estimate_covers_the_bill(aws, device, layers, keywords):
    aws.per_shot_up_to = 100
    model, keywords = EVQKANRegressor(n_layers=layers, n_qubits=2 + (layers < 3)), SMALL | keywords
    estimate = estimate_cost(model, ROWS[0], device, y=ROWS[1], **keywords)
    report = model.tune(*ROWS, device, max_cost=estimate.total, **keywords).tuning_
    if keywords.get("native", True):  # The service's chips have no noise, and need few controls.
        assert 0.7 * float(estimate.expected) < aws.bill <= estimate.expected < estimate.total
    else:
        assert (estimate.total, estimate.tasks) == (aws.bill, len(aws.tasks))
        assert estimate.shots == aws.shots_run.total()
    name = "model.json" if report.kept else "rejected-model.json"
    folder = Ledger().run(report.receipt["run_id"]).folder
    np.testing.assert_array_equal(load(folder / name).params_, report.params)


@pytest.mark.parametrize(("cap", "message"), [(None, r"no cap[\s\S]*\$"), (10, "above its cap")])
def test_nothing_is_sent_without_a_cap_that_covers_it(aws, fitted, tmp_path, cap, message):
    with pytest.raises(CapError, match=message):
        fitted.tune(*ROWS, "rigetti", max_cost=cap, checkpoint=tmp_path / "checkpoint.json")
    assert not aws.tasks


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("survives", ["both", "ledger", "old checkpoint", "checkpoint"])
def test_a_resumed_run_pays_for_nothing_twice(aws, aws_servers, fitted, tmp_path, survives, native):
    path, seen, old = tmp_path / "checkpoint.json", [], []
    keywords = SMALL | {"optimizer": "spsa", "device": "rigetti", "native": native}
    keywords["max_cost"] = estimate_cost(fitted, ROWS[0], **keywords).total
    whole = copy.deepcopy(fitted).tune(*ROWS, ledger=tmp_path / "other", **keywords).tuning_
    bill, tasks, aws = aws.bill, len(aws.tasks), aws_servers.reset()
    keywords["checkpoint"] = path

    def watch(entry):
        seen.append(entry)
        old.append(path.read_bytes())
        stop_at(2)(entry)

    with pytest.raises(Stop):
        copy.deepcopy(fitted).tune(*ROWS, callback=watch, **keywords)
    if survives == "ledger":
        path.unlink()
    elif survives == "old checkpoint":
        path.write_bytes(old[0])
    elif survives == "checkpoint":
        shutil.rmtree(Ledger().home)
    report = copy.deepcopy(fitted).tune(*ROWS, **keywords).tuning_
    assert report.history[:2] == seen
    assert (report.history, report.check) == (whole.history, whole.check)
    assert (aws.bill, len(aws.tasks), len(report.receipt["task_arns"])) == (bill, tasks, tasks)


def test_a_finished_checkpoint_is_free_and_a_new_run_is_not(aws, fitted, tmp_path):
    def tune(**keywords):
        keywords |= SMALL | {"steps": 1, "max_cost": 50, "checkpoint": tmp_path / "checkpoint.json"}
        return copy.deepcopy(fitted).tune(*ROWS, "rigetti", optimizer="spsa", **keywords).tuning_

    first, bill = tune(), aws.bill
    assert (tune().check, aws.bill) == (first.check, bill)
    assert tune(resume=False).receipt["run_id"] != first.receipt["run_id"]
    assert aws.bill == 2 * bill


def test_training_one_layer_on_rigetti_costs_a_tenth_of_one_site():
    rows = np.random.default_rng(0).uniform(size=(200, 4))

    def price(copies):
        return estimate_cost(EVQKANRegressor(), rows, "rigetti", y=rows[:, 0], copies=copies)

    assert price("auto").total <= 240 < price(4).expected < price(1).expected


def test_copies_limits_the_sites_that_are_sent(aws, fitted):
    report = copy.deepcopy(fitted).tune(*ROWS, "rigetti", copies=2, max_cost=50, **SMALL).tuning_
    assert len(report.sites) == 2
    assert {source.count("measure") for source in aws.shots_run} == {6}


def test_a_bad_day_stops_training_after_the_survey(aws, fitted):
    aws.devices[RIGETTI].set_day("bad")
    with pytest.raises(CapError, match=r"survey kept .* resume it with max_cost="):
        fitted.tune(
            *ROWS, "rigetti", max_cost=estimate_cost(fitted, ROWS[0], "rigetti", y=ROWS[1]).total
        )
    assert 0 < aws.bill < 3


def test_a_checkpoint_from_after_a_recalibration_resumes_on_the_new_sites(aws, fitted, tmp_path):
    keywords = SMALL | {"copies": 2, "max_cost": 50, "checkpoint": tmp_path / "checkpoint.json"}

    def watch(entry):
        if entry["step"] == 1:
            first = re.search(r"cz \$(\d+), \$(\d+)", list(aws.shots_run)[-1])
            aws.devices[RIGETTI].drop_coupler(*map(int, first.groups()))
        stop_at(2)(entry)

    with pytest.raises(Stop):
        copy.deepcopy(fitted).tune(*ROWS, "rigetti", callback=watch, **keywords)
    paid = len(aws.tasks)
    report = copy.deepcopy(fitted).tune(*ROWS, "rigetti", **keywords).tuning_
    assert (len(report.history), len(report.sites), len(aws.tasks)) == (3, 4, paid + 2)
