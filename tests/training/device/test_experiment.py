"""The plan of a training, against circuits counted by hand."""

import pytest

from braket_evqkan.cost.estimate import price_plan
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.costing import ModelSizes
from braket_evqkan.options import RunOptions, TuneOptions
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.training.device.experiment import paper_plan, size_training
from braket_evqkan.training.device.tuning import split_rows


def course(rows=100, layers=1, qubits=3, warm_start=False, options=None, **tuning):
    networks = ModelSizes(qubits, layers).networks(100)
    choices = TuneOptions(**tuning), DeviceSetup(find_profile("local"), options or RunOptions())
    return size_training(networks, rows, *choices, warm_start=warm_start)


@pytest.mark.parametrize(
    ("optimizer", "layers", "circuits"),
    [
        ("cobyla", 1, 4),
        ("spsa", 1, 8),
        ("spsa", 3, 24),
        ("gauss-newton", 1, 4 + 2 * 16),
        ("adam", 1, 4 + 2 * 16),
        ("adam", 3, 4 * (3 + 8 + 32 + 56)),
    ],
)
def test_circuits_for_each_row_and_step(optimizer, layers, circuits):
    plan = course(layers=layers, optimizer=optimizer, steps=7, batch_size=5).plan()
    assert price_plan(plan).circuits == 7 * 5 * circuits
    assert plan.upper_bound == (layers > 1 or optimizer == "cobyla")


def test_the_papers_protocol():
    # Two settings for each of two rounds of features, and one for the output.
    plan = paper_plan(DeviceSetup(find_profile("local"), RunOptions(synthesis="compact")))
    assert price_plan(plan).shots == 10 * (1000 * 10 + 50) * 5 * 1000


def test_a_billion_rows_and_the_most_steps_are_only_arithmetic():
    assert price_plan(course(10**9, steps=100_000, batch_size=1000).plan()).shots == 10**8 * (
        1000 + 8 * 128
    )


@pytest.mark.parametrize(("rows", "training", "checked"), [(4, 2, 2), (12, 7, 5), (400, 336, 64)])
def test_the_checks_rows_are_held_out(rows, training, checked):
    charted = course(rows, warm_start=True, batch_size=500)
    train, check = split_rows(rows, charted, seed=0)
    assert (len(train), len(check), charted.batch_size) == (training, checked, training)
    assert {*train, *check} == set(range(rows))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rows": 1}, "number of rows"),
        ({"rows": 3, "warm_start": True}, "too few"),
        ({"optimizer": "sgd"}, "adam, spsa, cobyla"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 10**9}, "steps must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"check_rows": 1}, "no error bar"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"learning_rate": "0.1"}, "learning_rate must be"),
        ({"optimizer": "spsa", "shift_shots": 10}, "shifts no angles"),
        ({"optimizer": "gauss-newton", "learning_rate": 0.1}, "Leave learning_rate out"),
        ({"rows": 10**4, "batch_size": 5000}, "too long to solve"),
        ({"optimizer": "cobyla", "qubits": 6}, "parameters"),
        ({"options": RunOptions(precision=0.1)}, "does not take precision"),
        ({"options": RunOptions(extrapolation=True)}, "does not take extrapolation"),
        (
            {"optimizer": "adam", "rows": 10**6, "batch_size": 10**6},
            "Set batch_size to [0-9,]+ or less",
        ),
        ({"layers": 12, "qubits": 6}, "fewer layers"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(InputError, match=message):
        course(**keywords)
