import numpy as np
import pytest
from numpy.testing import assert_allclose

from braket_evqkan import EVQKANRegressor
from braket_evqkan.training.descent import _minimize
from braket_evqkan.training.prior import Prior
from braket_evqkan.training.second_order import Iterate, NetworkRows, _LeastSquares

X = np.random.default_rng(0).random((25, 2))


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({}, np.exp(9 * X[:, 0] ** 3)),
        ({"n_qubits": 4}, X),
        ({"observable": "2*X0 - Z1 X2 + 3"}, X[:, 0]),
    ],
)
def test_residuals_and_their_slopes_match_the_engine(settings, y):
    estimator = EVQKANRegressor(**settings).untrained(X, y)
    objective, rng = estimator.objective(X, y), np.random.default_rng(1)
    (rows,) = NetworkRows.by_network(estimator.model_, objective.x, objective.loss)
    start = Iterate.start(estimator.networks_[0], 7, rows.x, 0.7, None)._adapted()
    problem, whitened = _LeastSquares(start, rows), start.whitened

    def engine(whitened):
        moved = Iterate(start.network, start.shapes, start.mixing, whitened, 0.7)
        outputs, acceptance = start.network.evaluate(moved.params, rows.x)
        residuals = np.sqrt(rows.weights) * (rows.warp(outputs)[0] - rows.values)
        return np.append(residuals, np.log(acceptance).mean())

    assert_allclose(np.append(*problem._residuals(whitened)), engine(whitened), atol=1e-10)
    step, (slopes, rising) = rng.normal(0, 1e-6, whitened.shape), problem._slopes(whitened)
    turned = np.repeat(problem.design @ step, rows.values.shape[1], axis=0)
    expected = np.append((turned * slopes).sum(axis=1), (rising * step).sum())
    assert_allclose(expected, (engine(whitened + step) - engine(whitened - step)) / 2, atol=1e-12)


def test_the_descent_finds_the_bottom_of_a_curved_valley():
    def rosenbrock(point):
        a, b = point
        slopes = [-2 * (1 - a) - 400 * a * (b - a * a), 200 * (b - a * a)]
        return (1 - a) ** 2 + 100 * (b - a * a) ** 2, np.array(slopes)

    point, losses = _minimize(rosenbrock, np.array([-1.2, 1]), np.eye(2)[None], 100)
    assert_allclose(point, 1, atol=1e-5)
    assert (np.diff(losses) <= 0).all()


def test_a_fine_grid_with_hardly_any_penalty_still_has_directions():
    estimator = EVQKANRegressor(n_splines=256).untrained(X, X[:, 0])
    prior = Prior(estimator.model_, estimator.prepare(X).values)
    assert np.isfinite(prior.directions(1e-25 * prior.smoothness(prior.initial(0.5)), 0.1)).all()
