"""The trainer's mathematics against finite differences, dense matrices and the decoder."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from braket_evqkan import EVQKANRegressor
from braket_evqkan.model.presets import output_ranges
from braket_evqkan.model.related import TrainingRows
from braket_evqkan.training.descent import RunError, ShotNoise
from braket_evqkan.training.evidence import Fit
from braket_evqkan.training.free_head import FreeHead
from braket_evqkan.training.gauss_newton import Point, Ridge
from braket_evqkan.training.prior import Prior

X = np.random.default_rng(0).random((14, 2))
Y = np.column_stack([np.exp(2 * X[:, 0]), X.prod(axis=1)])
MODELS = {
    "plain": (EVQKANRegressor(n_splines=7), Y[:, 0]),
    "two targets": (EVQKANRegressor(3, n_splines=7), Y),
    "three layers": (EVQKANRegressor(n_layers=3, n_splines=6), Y[:, 0]),
    "row": (EVQKANRegressor(wiring="row", n_splines=6), Y[:, 0]),
    "column": (EVQKANRegressor(n_layers=2, wiring="column", n_splines=6), Y[:, 0]),
    "own observable": (EVQKANRegressor(observable="X0 - 0.5*Z1 Z2", n_splines=6), Y[:, 0]),
}


@pytest.fixture(params=MODELS.values(), ids=MODELS)
def fit(request):
    estimator, y = request.param
    model, y = estimator.untrained(X, y).model_, y.reshape(len(y), -1)
    prior, head = Prior.of(model, X), FreeHead.near(model.head, y, output_ranges(model.networks))
    rows = TrainingRows(X, y, np.ones(len(X)), np.arange(len(X)) // 2)
    start = Point(np.zeros(prior.variances.shape), np.zeros(head.free.size))
    return Fit(prior, start, head, rows, np.full(y.shape[1], 0.5)).stepped()


def test_the_jacobian_is_the_slope_of_the_predictions(fit):
    normal, variances = np.random.default_rng(1).standard_normal, fit.prior.variances
    step = Point(variances**0.5 * normal(variances.shape), normal(len(fit.point.figures))) * 1e-6

    up, down = (fit.at(fit.point + step * s)[0].ravel() for s in (1, -1))

    assert_allclose(fit.linearised().push(step), (down - up) / 2, rtol=1e-4, atol=1e-11)


def test_the_posterior_is_that_of_dense_ridge_regression(fit):
    posterior, missed = fit.linearised(), fit.at(fit.point)[0].ravel()
    rows = np.array([posterior.jacobian.pull(each) for each in np.eye(len(missed))])
    whitened = (rows * np.sqrt(fit.prior.variances)).reshape(len(rows), -1)
    design = np.hstack([whitened, posterior.extra])
    kernel = design @ design.T + np.eye(len(missed))
    determined = np.sum(whitened * np.linalg.solve(kernel, whitened), axis=0)
    by_the_others = kernel[:2, 2:] @ np.linalg.solve(kernel[2:, 2:], missed[2:])

    left = missed - posterior.push(posterior.solve(missed))

    assert_allclose(left, np.linalg.solve(kernel, missed), atol=1e-8)
    assert_allclose(posterior.determined[0], determined.reshape(rows[0].shape).sum(2), atol=1e-8)
    left_out = posterior.left_out(left[:, None], np.arange(len(missed)) // 2)[:2, 0]
    assert_allclose(left_out, missed[:2] - by_the_others, atol=1e-7)


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 9), st.sampled_from([0, 0.3, 50]))
def test_a_damped_step_is_levenbergs(seed, n_rows, n_params, damping):
    normal = np.random.default_rng(seed).standard_normal
    slopes, start, missed = normal((n_rows, n_params)), normal(n_params), normal(n_rows)
    system, powers = slopes.T @ slopes, np.linalg.svdvals(slopes) ** 2
    step = np.linalg.solve(system + (1 + damping) * np.eye(n_params), missed @ slopes - start)

    assert_allclose(Ridge(slopes).step(start, missed, damping), start + step, atol=1e-9)
    assert Ridge(slopes).n_determined == pytest.approx(np.sum(powers / (1 + powers)))


def test_the_gradient_of_a_runs_error_is_its_slope(fit):
    error = RunError(fit, fit.rows, shots=50)
    size = fit.point.amplitudes.size + fit.point.figures.size
    point, step = np.random.default_rng(2).normal(0, 0.01, (2, size))

    up, down = (error(point + s * 1e-5 * step)[0] for s in (1, -1))

    assert error(point)[1] @ step == pytest.approx((up - down) / 2e-5, rel=1e-4)


def test_the_variance_of_a_shot_is_what_the_decoder_finds(monkeypatch):
    monkeypatch.setattr("braket_evqkan.training.descent._CHIP_NOISE", 0)
    model = EVQKANRegressor(n_splines=6).untrained(X, Y[:, 0])
    model.params_ = np.random.default_rng(3).normal(0, 0.5, model.params_.shape)
    noise = ShotNoise(model.model_.networks[0], model.params_, model.model_.prepare(X).values)

    result = model.run(X, shots=10**7, synthesis="split", seed=0)

    expected = model.model_.head.slopes(noise.outputs) * np.sqrt(noise.variances / 10**7)
    assert_allclose(result.stderr, expected[:, 0], rtol=0.01)
