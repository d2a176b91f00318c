import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from braket_evqkan import EVQKANRegressor, analyse_record, estimate_cost, load
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.estimators.given_angles import angle_model

RNG = np.random.default_rng(0)
THETA = RNG.uniform(-20, 20, (6, 2, 4, 1)) / [[[1]], [[100]]] + RNG.normal(0, 0.3, (6, 2, 4, 4))


def test_a_fitted_models_own_angles_give_its_outputs():
    X = RNG.random((30, 2))
    fitted = EVQKANRegressor(3, 2, max_iter=3).fit(X, X[:, 0])
    model, theta = angle_model(3, 2, output_range=(10, 30)), fitted.angles(X)
    assert_allclose(model.predict(theta), 20 + 10 * fitted.outputs(X)[:, 0])
    assert_allclose(model.acceptance(theta), fitted.acceptance(X))
    assert_array_equal(model.angles(theta.reshape(30, -1)), theta)


@pytest.mark.parametrize("device", ["exact", "local"])
def test_shots_agree_within_their_error_bars(device, tmp_path):
    angle_model(3, 2, n_outputs=2).save(tmp_path / "model.json")
    model, record = load(tmp_path / "model.json"), tmp_path / "record.json"
    result = model.run(THETA, device, 4000, seed=0, record=record)
    assert_allclose(result.exact, model.predict(THETA))
    assert 0.3 < np.std((result.values - result.exact) / result.stderr) < 2
    assert (result.stderr < 1.2 / np.sqrt(4000 * model.acceptance(THETA))[:, None]).all()
    assert_allclose(analyse_record(record).values, result.values)


def test_two_layers_take_one_round_and_are_priced_as_one():
    X = RNG.random((6, 2))
    splines = EVQKANRegressor(3, 2).untrained(X, X[:, 0])
    assert estimate_cost(splines, X, device="sv1", shots=1000).shots == 2 * 6 * 1000
    assert estimate_cost(angle_model(3, 2), THETA, device="sv1", shots=1000).shots == 6 * 1000


def test_a_paid_run_keeps_to_its_cap_and_is_paid_for_once(aws):
    model, theta = angle_model(), THETA[:2, 0]
    price = estimate_cost(model, theta, device="rigetti", shots=400).total
    with pytest.raises(EVQKANError, match="max_cost"):
        model.run(theta, "rigetti", 400, max_cost=price / 2)
    assert aws.bill == 0
    first = model.run(theta, "rigetti", 400, max_cost=price)
    again = model.run(theta, "rigetti", 400, max_cost=price, resume=first.receipt["run_id"])
    assert 0 < aws.bill <= price
    assert_array_equal(again.values, first.values)
    with pytest.raises(EVQKANError, match=first.receipt["run_id"]):
        model.run(theta + 1, "rigetti", 400, max_cost=price, resume=first.receipt["run_id"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.run(np.full((2, 4, 4), np.nan)), r"angle is missing \(NaN\) in 2 of the rows"),
        (lambda m: m.run(THETA), "32 features"),
        (lambda m: m.tune(THETA[:, 0].reshape(6, 16), np.zeros(6)), "no splines"),
        (lambda m: m.objective(THETA[:, 0], np.zeros(6)), "no splines"),
        (lambda m: m.refine(), "no splines"),
        (lambda m: angle_model(output_range=(1, 1)), r"output_range must be \(low, high\)"),
        (lambda m: angle_model(3, n_outputs=5), "3 qubits have 4 outputs"),
        (lambda m: angle_model(6, 10), "n_layers must be a whole number from 1 to 9"),
    ],
)
def test_what_cannot_be_done_with_angles_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(angle_model())
