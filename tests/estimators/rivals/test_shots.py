from decimal import Decimal

import numpy as np
import pytest
from braket.devices import LocalSimulator
from scipy.linalg import expm

from braket_evqkan import analyse_record, estimate_cost, load
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.estimators.rivals.ansatz import ROTATION_POOL, SplineRotations
from braket_evqkan.estimators.rivals.quantum import build_circuits
from braket_evqkan.paper.rivals import QNN, VQKAN, AdaptiveVQKAN
from braket_evqkan.paper.tasks import fitting_task
from tests.estimators.rivals.reference import pauli_matrix, with_random_params
from tests.fake_aws.circuits import parse
from tests.fake_aws.rules import RIGETTI

X = fitting_task(seed=4, test_size=200).x_test


def test_every_rotation_of_the_pool_becomes_the_right_braket_gates():
    ansatz = SplineRotations((ROTATION_POOL,))
    params = np.random.default_rng(0).normal(0, 0.3, 8 * len(ROTATION_POOL))
    expected = np.eye(16)
    for gate, (angle,) in zip(ansatz.stages[0], ansatz.angles(params, 0, X[:1].T), strict=True):
        expected = expm(-0.5j * angle * pauli_matrix(gate)) @ expected
    (circuit,) = build_circuits(ansatz, params, [X[:1]]).to_braket()
    np.testing.assert_allclose(circuit.to_unitary(), expected, atol=1e-9)


@pytest.mark.parametrize("rival", [QNN(), VQKAN(), AdaptiveVQKAN(n_epochs=4)])
def test_error_bars_cover_the_exact_output(rival):
    model = with_random_params(rival)
    result = model.run(X, shots=4000, seed=0)
    scores = (result.values - model.predict(X)) / result.stderr
    assert np.mean(np.abs(scores) < 1.96) > 0.9
    assert 0.8 < scores.std() < 1.2


def test_a_rows_circuit_runs_on_brakets_simulator_as_it_is():
    model = with_random_params(VQKAN(2))
    (circuit,) = model.circuits(X[:1])
    bits = LocalSimulator().run(circuit, shots=4000).result().measurements
    parity = np.mean(1 - 2 * (bits[:, 0] ^ bits[:, 1]))
    assert parity == pytest.approx(model.predict(X[:1])[0], abs=0.09)


@pytest.mark.parametrize("device", ["emulator:ionq", "emulator:rigetti"])
@pytest.mark.parametrize("rival", [QNN(), VQKAN(1)])
def test_controls_undo_the_damping_by_an_emulators_noise(rival, device):
    model = with_random_params(rival)
    result, exact = model.run(X[:8], device, 100_000, seed=0, copies=2), model.predict(X[:8])
    raw, corrected = (each @ exact / (exact @ exact) for each in (result.raw, result.values))
    assert np.corrcoef(result.raw, exact)[0, 1] > 0.95
    assert 0.4 < raw < 1
    assert abs(corrected - 1) < 1 - raw
    assert (np.abs(result.values - exact) < 4 * result.stderr).all()


def test_a_paid_run_needs_a_cap_keeps_to_its_estimate_and_is_not_bought_twice(aws, tmp_path):
    model = with_random_params(AdaptiveVQKAN(2, n_epochs=2))
    work = {"X": X[:2], "device": "rigetti", "shots": 500, "copies": 2}
    price = estimate_cost(model, **work).total
    with pytest.raises(EVQKANError, match="max_cost"):
        model.run(**work)
    assert not aws.tasks

    result = model.run(**work, max_cost=price)

    assert 0 < aws.bill == Decimal(result.receipt["cost"]) <= price
    assert (np.abs(result.values - model.predict(X[:2])) < 6 * result.stderr).all()
    np.testing.assert_allclose(analyse_record(result.record_path).values, result.values)
    model.save(tmp_path / "rival.json")
    with pytest.raises(EVQKANError, match="has already paid"):
        load(tmp_path / "rival.json").run(**work, max_cost=price)


@pytest.mark.parametrize("rival", [QNN(2), VQKAN(2), AdaptiveVQKAN(2, n_epochs=3)])
def test_a_saved_rival_and_its_record_give_the_same_results(rival, tmp_path):
    model = with_random_params(rival, n_features=3)
    model.save(tmp_path / "rival.json")
    again, options = load(tmp_path / "rival.json"), {"precision": 0.05, "sample": 5, "seed": 0}

    result = again.run(X[:, :3], **options, record=tmp_path / "record.json")

    assert (type(again), again.get_params()) == (type(model), model.get_params())
    np.testing.assert_array_equal(result.values, model.run(X[:, :3], **options).values)
    np.testing.assert_allclose(result.exact, model.predict(X[result.rows, :3]))
    assert result.stderr.max() < 1.5 * options["precision"]
    np.testing.assert_allclose(analyse_record(result.record_path).comparison(), result.comparison())


@pytest.mark.parametrize(
    ("options", "message"), [({"shots": 0}, "shots must be"), ({"device": "ibm"}, "no device")]
)
def test_bad_run_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        with_random_params(QNN(1)).run(X, **options)


def test_a_run_goes_on_when_a_recalibration_takes_a_coupler_away(aws):
    def recalibrate(task):
        if len(aws.tasks) == 1:
            gates = parse(task.programs[-1]["source"]).gates
            dropped.append(next(q for _, _, q in gates if len(q) == 2))
            aws.devices[RIGETTI].drop_coupler(*dropped[0])

    aws.on_create, model, dropped = recalibrate, with_random_params(QNN(1)), []
    result = model.run(X[:4], "rigetti", 2000, max_cost=20, copies=2)

    assert dropped
    assert aws.bill == Decimal(result.receipt["cost"])
    assert (np.abs(result.values - model.predict(X[:4])) < 5 * result.stderr).all()
