import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, estimate_cost
from braket_evqkan.errors import InputError
from braket_evqkan.estimators import costing

X = np.random.default_rng(0).uniform(size=(3000, 4))
y = np.sin(3 * X[:, 0]) + X[:, 1]


@pytest.fixture(scope="module")
def model():
    return EVQKANRegressor(max_iter=20).fit(X[:60], y[:60])


def test_a_million_rows_on_ionq_by_hand(model):
    estimate = estimate_cost(model, 10**6, "ionq", 1000, readout_correction=False, native=False)
    rows = 10**6 + 40  # With the control rows.
    sets = -(-4 * rows // 100)
    assert (estimate.tasks, estimate.shots) == (sets, 1000 * rows)
    assert estimate.total == sets * Decimal("0.30") + 1000 * rows * Decimal("0.08")


@pytest.mark.parametrize("keywords", [{}, {"optimizer": "spsa", "steps": 5, "check_rows": 0}])
def test_sizes_alone_give_the_models_price(model, keywords):
    totals = {
        estimate_cost(*work, "rigetti", **keywords).total
        for work in [(model, X[:70]), (model, 70), (None, 70), (None, X[:70])]
    }
    assert len(totals) == 1


def test_an_unfitted_model_is_priced_for_training_from_scratch():
    scratch = estimate_cost(EVQKANRegressor(), X[:70], "rigetti", y=y[:70])
    assert scratch.total == estimate_cost(None, 70, "rigetti", optimizer="gauss-newton").total


def test_half_the_error_takes_four_times_the_shots(model):
    coarse, fine = (
        estimate_cost(model, X[:50], precision=e).purposes["prediction"].shots for e in (0.02, 0.01)
    )
    assert fine / coarse == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("table", [X, pd.DataFrame(X)])
def test_a_long_table_is_priced_from_a_sample_and_says_so(model, monkeypatch, table):
    exact = estimate_cost(model, table, precision=0.02)
    monkeypatch.setattr(costing, "MAX_FORECAST_ROWS", 2000)
    monkeypatch.setattr(costing, "SAMPLED_ROWS", 500)
    sampled = estimate_cost(model, table, precision=0.02)
    assert "drawn at random" in str(sampled)
    assert float(sampled.total / exact.total) == pytest.approx(1, rel=0.05)


def test_the_papers_protocol_costs_millions_on_ionq():
    estimate = estimate_cost(paper_protocol=True, readout_correction=False, native=False)
    # Z and Y after each of two layers, then the output: five settings for each row,
    # and the test has 19 control rows.
    assert estimate.shots == 10 * (1000 * 10 + 69) * 5 * 1000
    assert estimate.upper_bound
    assert "at most $40," in str(estimate)


@pytest.mark.parametrize("device", ["exact", "local", "emulator:rigetti"])
def test_a_free_device_costs_only_a_jobs_instance(model, device):
    assert estimate_cost(model, X[:5], device).total == 0
    assert estimate_cost(model, X[:5], device, job_minutes=55).total == Decimal("0.12")


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((None, 0), {}, "number of rows must be"),
        ((None, 1.5), {}, "table or a whole number of rows"),
        ((EVQKANRegressor(), X), {}, "Pass a fitted model"),
        ((EVQKANRegressor(), 5), {"n_layers": 2}, "its own sizes"),
        ((None, 5), {"job_minutes": -1}, "job_minutes must be"),
        ((), {"paper_protocol": True, "optimizer": "adam"}, "fixes its own optimizer"),
    ],
)
def test_bad_arguments_are_named(arguments, keywords, message):
    with pytest.raises(InputError, match=message):
        estimate_cost(*arguments, **keywords)


def test_an_estimate_loads_neither_braket_nor_boto3():
    code = (
        "import sys, braket_evqkan; braket_evqkan.estimate_cost(None, 5, 'rigetti');"
        "assert not {'braket', 'boto3'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("model", "n_classes", "sizes"),
    [
        (EVQKANClassifier(), 10, {"n_outputs": 10}),
        (EVQKANClassifier(), 10, {"n_outputs": 10, "task": "classification"}),
        (EVQKANClassifier(), 2, {"n_outputs": 2, "task": "classification"}),
        (EVQKANClassifier.paper(), 2, {"preset": "paper", "n_layers": 3, "task": "classification"}),
        (EVQKANRegressor.paper(), 2, {"preset": "paper", "n_layers": 3}),
    ],
)
@pytest.mark.parametrize("training", [{}, {"optimizer": "spsa", "steps": 2, "check_rows": 0}])
def test_sizes_price_the_network_that_fit_builds(model, n_classes, sizes, training):
    rows = np.random.default_rng(0).random((50, 4))
    built = model.untrained(rows, np.arange(50) % n_classes)

    from_sizes = estimate_cost(None, 50, "ionq", **sizes, **training)

    assert from_sizes.total == estimate_cost(built, rows, "ionq", **training).total


def test_the_papers_protocol_has_the_papers_parameters():
    notes = estimate_cost(paper_protocol=True, steps=500).notes
    assert any("first 385 trials" in note for note in notes)
    assert estimate_cost(paper_protocol=True, n_qubits=4).total > 0


def test_training_options_left_at_none_price_a_prediction():
    unset = dict.fromkeys(["optimizer", "steps", "batch_size", "shift_shots", "check_rows"])
    assert estimate_cost(None, 50, "rigetti", **unset) == estimate_cost(None, 50, "rigetti")
