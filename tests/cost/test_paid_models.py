"""Real models through the real SDK, against the fake service's own bill."""

import copy
import json

import numpy as np
import pytest
from braket.aws import AwsQuantumTask
from braket.devices import LocalSimulator
from braket.ir.openqasm import Program

from braket_evqkan import EVQKANRegressor, estimate_cost
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.measurement.counts import Counts
from tests.fake_aws.circuits import parse
from tests.fake_aws.rules import GARNET, IONQ, RIGETTI
from tests.fake_aws.service import Failure

X = np.random.default_rng(0).uniform(size=(101, 2))


@pytest.fixture(scope="module")
def models():
    y = np.sin(3 * X[:, 0]) + X[:, 1]
    return {n: EVQKANRegressor(n_layers=n, max_iter=20).fit(X[:40], y[:40]) for n in (1, 3)}


def run_as_estimated(aws, model, rows, device, **keywords):
    aws.per_shot_up_to = 100
    estimate = estimate_cost(model, rows, device, **keywords)
    result = model.run(rows, device, max_cost=estimate.total, **keywords)
    if estimate.expected < estimate.total:  # What sites cost depends on their survey.
        assert aws.bill <= estimate.total
    else:
        assert (estimate.total, estimate.tasks) == (aws.bill, len(aws.tasks))
        assert estimate.shots == aws.shots_run.total()
    assert (abs(result.values - model.predict(rows)) < 5 * result.stderr).all()
    return estimate


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("device", ["ionq", "rigetti"])
@pytest.mark.parametrize("circuits", [100, 101])
def test_the_estimate_is_the_bill_at_100_and_101_circuits(aws, models, layers, device, circuits):
    # The compact synthesis takes one circuit a row in each round, and five rows are controls.
    keywords = {"shots": 400, "synthesis": "compact", "native": False}
    run_as_estimated(aws, models[layers], X[: circuits - 5], device, **keywords)


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("beyond", [0, 1])
@pytest.mark.parametrize(
    ("device", "rows", "limit"),
    [
        ("ionq", 1, 99),
        ("ionq", 1, 5000),
        ("rigetti", 1, 9),
        ("rigetti", 1, 50_000),
        ("rigetti", 4, 10_000),  # With a control row, twenty circuits fill 200,000 shots.
    ],
)
def test_the_estimate_is_the_bill_on_either_side_of_a_shot_limit(
    aws, models, layers, beyond, device, rows, limit
):
    keywords = {"shots": 4 * (limit + beyond), "synthesis": "split", "native": False}
    run_as_estimated(aws, models[layers], X[:rows], device, **keywords)


@pytest.mark.parametrize(
    ("device", "keywords"),
    [
        ("rigetti", {"precision": 0.03}),
        ("rigetti", {"extrapolation": True, "reference_rows": 4}),
        ("ionq", {"debias": True}),
        ("sv1", {"synthesis": "toffoli"}),
    ],
)
def test_the_estimate_is_the_bill_with_every_option(aws, models, device, keywords):
    run_as_estimated(aws, models[1], X[:6], device, **keywords)


@pytest.mark.parametrize(
    ("arn", "name"), [(IONQ, "ionq-forte-enterprise-1"), (RIGETTI, "rigetti-cepheus-1-108q")]
)
def test_a_real_calibration_changes_the_qubits_and_not_the_total(
    aws, models, shared_file, arn, name
):
    aws.devices[arn].calibration = json.loads(shared_file(f"devices/{name}.json").read_text())
    run_as_estimated(aws, models[3], X[:2], arn, shots=400)


@pytest.mark.parametrize("device", ["ionq", "rigetti"])
@pytest.mark.parametrize("optimizer", ["gauss-newton", "adam", "spsa"])
@pytest.mark.parametrize("native", [False, True], ids=["alone", "side by side"])
def test_the_estimate_of_training_is_its_bill(aws, models, device, optimizer, native):
    model, rows = copy.deepcopy(models[1]), X[:4]
    keywords = {"optimizer": optimizer, "steps": 2, "batch_size": 1, "check_rows": 2}
    keywords |= {"synthesis": "split" if device == "rigetti" else "compact", "native": native}
    estimate = estimate_cost(model, rows, device, **keywords)
    model.tune(rows, model.predict(rows), device=device, max_cost=estimate.total, **keywords)
    if native:  # The survey decides how much of the reserve is needed.
        assert 0 < aws.bill <= estimate.expected < estimate.total
    else:
        assert (estimate.total, estimate.tasks) == (aws.bill, len(aws.tasks))


@pytest.mark.parametrize("copies", ["auto", 3])
@pytest.mark.parametrize(("arn", "slack"), [(IONQ, 0), (GARNET, 0.01), (RIGETTI, 0.05)])
def test_on_a_listed_day_the_expected_price_is_the_bill(aws, models, arn, slack, copies):
    # The controls follow the noise that the survey finds, and on Rigetti it drops a poor site.
    aws.devices[arn].set_day("listed", 0)
    estimate = estimate_cost(models[1], X, arn, 1000, copies=copies)
    models[1].run(X, arn, 1000, copies=copies, max_cost=estimate.total)
    assert float(aws.bill) == pytest.approx(float(estimate.expected), rel=slack)


def test_a_pilot_pays_for_its_rows_alone(aws, models):
    result = models[1].run(X, "rigetti", sample=3, max_cost=10)
    assert len(result.values) == 3
    assert result.receipt["estimate"] == f"{estimate_cost(models[1], 3, 'rigetti').total:f}"


@pytest.mark.parametrize("device", ["ionq", "rigetti"])
def test_braket_reads_what_was_sent_as_the_service_does(aws, models, device):
    models[1].run(X[:1], device, synthesis="compact", copies=2, max_cost=1000)
    source = max(aws.shots_run, key=len)
    circuit = parse(source)
    gates = source[: source.index("b[0] = measure")]
    program = Program(source=f"{gates}#pragma braket result probability")
    (expected,) = LocalSimulator().run(program, shots=0).result().values
    np.testing.assert_allclose(circuit.probabilities.ravel(), expected, atol=1e-12)


@pytest.mark.parametrize("nested", [False, True])
def test_the_sdk_reads_the_services_results_as_the_ledger_has_them(aws, models, nested):
    aws.nested = nested
    aws.failures.append(Failure((1,)))
    result = models[1].run(
        X[:1], "rigetti", 400, max_cost=10, readout_correction=False, native=False
    )
    log = Ledger().run(result.receipt["run_id"])
    first, retry = (AwsQuantumTask(arn).result() for arn in aws.tasks)
    theirs = [*(program[0] for n, program in enumerate(first) if n != 1), retry]
    ours = [entry[0] for place in log.tasks for entry in log.results(place) if entry]
    assert [Counts.from_result(entry).to_dicts()[0] for entry in theirs] == [
        entry.by_bits() for entry in ours
    ]
