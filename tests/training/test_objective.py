import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from braket_evqkan import EVQKANClassifier, EVQKANRegressor
from braket_evqkan.training.objective import Objective

rng = np.random.default_rng(0)
X = rng.uniform(size=(30, 2))
PROBLEMS = {
    "default": (EVQKANRegressor(n_layers=2), np.c_[X[:, 0], X[:, 1] ** 2]),
    "long tail": (EVQKANRegressor(), np.exp(9 * X[:, 0] ** 3)),
    "two classes": (EVQKANClassifier(), X[:, 0] > 0.5),
    "two networks": (EVQKANClassifier(n_qubits=2), np.arange(30) % 3),
    "paper": (EVQKANRegressor.paper(), X[:, 0]),
    "paper classes": (EVQKANClassifier.paper(), X[:, 0] > 0.5),
}


@pytest.mark.parametrize("wiring", ["dense", "row", "column"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_gradient_matches_finite_differences(problem, wiring):
    model, y = PROBLEMS[problem]
    model = model.set_params(wiring=wiring).untrained(X, y)
    objective, rng = model.objective(X, y), np.random.default_rng(1)
    params = model.params_ + rng.normal(0, 0.05, len(model.params_))
    step = rng.normal(0, 1e-7, len(params))
    loss, gradient = objective(params)
    assert_allclose(loss, objective.value(params))
    change = objective.value(params + step) - objective.value(params - step)
    assert_allclose(2 * gradient @ step, change, rtol=1e-5)


def test_the_papers_loss_is_equation_7():
    model = EVQKANRegressor.paper(max_iter=20).fit(X, X[:, 0])
    expected = sum((30 - m) / 30 * abs(model.predict(X)[m] - X[m, 0]) for m in range(30))
    assert_allclose(model.objective(X, X[:, 0])(model.params_)[0], expected)
    assert_allclose(min(entry["loss"] for entry in model.history_), expected)


def test_the_default_losses_are_their_formulas():
    for model, y in (PROBLEMS["long tail"], PROBLEMS["two classes"]):
        model = model.untrained(X, y)
        if model.task == "regression":
            fit = np.mean((model.predict(X) - y) ** 2) / y.var() / 2
        else:
            fit = -np.log(model.predict_proba(X)[np.arange(30), y.astype(int)]).mean()
        penalty = model.model_.penalty
        extra = penalty(model.params_)[0] - penalty.acceptance * np.log(model.acceptance(X)).mean()
        assert_allclose(model.objective(X, y)(model.params_)[0], fit + extra)


def test_sampled_splines_are_read_at_the_nearest_point():
    model, y = EVQKANRegressor(max_iter=9).fit(X, X[:, 0]), X[:, 0]
    own = model.objective(X, y)
    nearest = Objective(own.networks, np.round(4 * own.x) / 4, own.loss, own.penalty)
    assert_allclose(own.value(model.params_, 5), nearest.value(model.params_))


def test_threads_change_no_digit_of_the_gradient(monkeypatch):
    rows = np.random.default_rng(2).uniform(size=(30_000, 2))
    model, results = EVQKANRegressor().untrained(X, X[:, 0]), []
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(np.r_[model.objective(rows, rows[:, 0])(model.params_)])
    assert_array_equal(*results)
