"""The parts of the variational pass against dense matrices, finite differences and sampling."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from braket_evqkan import EVQKANClassifier, EVQKANRegressor
from braket_evqkan.model.model import JointPass, evaluate
from braket_evqkan.training.descent import ShotNoise
from braket_evqkan.training.losses import loss_for
from braket_evqkan.training.prior import Axes, Moments, Prior
from braket_evqkan.training.variational import TargetNoise, _batches

X = np.random.default_rng(0).random((40, 3))
X[:, 2] = X[:, 0] > 0.5
MODELS = {
    "long tail": (EVQKANRegressor(), np.exp(9 * X[:, 0] ** 3)),
    "two layers and targets": (EVQKANRegressor(3, 2), X[:, :2]),
    "row": (EVQKANRegressor(wiring="row"), X[:, 0]),
    "two networks of classes": (EVQKANClassifier(2), np.arange(40) % 3),
}


@pytest.fixture(params=MODELS.values(), ids=MODELS)
def start(request):
    estimator, y = request.param
    model = estimator.untrained(X, y).model_
    return model, model.prepare(X).values, loss_for(model.head, y, "default")


def test_a_batchs_gradient_is_the_slope_of_its_loss(start):
    model, x, loss = start
    prior = Prior.of(model, x)
    axes, shape = Axes(prior, Moments.of(prior, x)), (prior.sizes.size, prior.variances.shape[2])
    point, step = np.random.default_rng(1).normal(0, 0.3, (2, *shape))
    there = JointPass(model.networks, axes.params(point), x)
    slopes = loss.errors(there.outputs, loss.targets)[1] * loss.weights[:, None]

    moved = (prior.params(axes.amplitudes(point + s * step)) for s in (1e-6, -1e-6))
    up, down = (loss(evaluate(model.networks, params, x)[0]) for params in moved)

    gradient = axes.pull(there.backward(slopes))
    assert np.vdot(gradient, step) == pytest.approx((up - down) / 2e-6, rel=1e-5)
    assert_allclose(axes.amplitudes(axes.point(axes.amplitudes(point))), axes.amplitudes(point))


def test_an_axis_moves_the_angles_by_its_power():
    model = EVQKANRegressor().untrained(X, X[:, 0]).model_
    x, [network] = model.prepare(X).values, model.networks
    prior = Prior.of(model, x)
    axes, before = Axes(prior, Moments.of(prior, x)), network.angles(model.params, x)
    for axis, power in enumerate(axes.powers):
        point = np.zeros((len(axes.powers), 16))
        point[axis, 0] = 1
        squares = np.sum((network.angles(axes.params(point), x) - before) ** 2) / len(x)
        assert squares == pytest.approx(power * prior.direction_variances[0], abs=1e-12)


def test_drawn_slopes_and_residuals_have_the_curvature_of_the_loss(start):
    (model, x, loss), rng = start, np.random.default_rng(2)
    outputs, targets = model.evaluate(x[:1])[0], loss.targets[:1]
    [missed], [gains] = loss.residuals(outputs, targets)

    drawn = loss.drawn_slopes(outputs.repeat(20_000, axis=0), rng)

    curvature = gains.T @ gains
    assert_allclose(drawn.T @ drawn / len(drawn), curvature, atol=0.03 * curvature.max())
    assert_allclose(-missed @ gains, loss.errors(outputs, targets)[1][0], rtol=1e-3, atol=1e-4)


def test_the_noise_of_counts_grows_with_their_mean():
    rng = np.random.default_rng(3)
    means = rng.lognormal(1, 1, 4000)
    y = rng.poisson(means) * 1.0
    head = EVQKANRegressor().untrained(means[:, None], y).model_.head
    loss = loss_for(head, y, "default")

    noise = TargetNoise(loss).learned(head.outputs(means), loss.targets, np.ones(len(y)))

    assert_allclose((noise[:, 0] * y.var())[means > 3], means[means > 3], rtol=0.25)


@given(st.integers(1, 50), st.integers(1, 50), st.integers(1, 20))
def test_batches_take_every_row_equally_often(n_rows, size, count):
    batches = _batches(n_rows, min(size, n_rows), np.random.default_rng(0))
    assert np.ptp(np.bincount(np.hstack([*islice(batches, count)]), minlength=n_rows)) <= 1


def test_a_constant_in_the_observable_adds_no_shot_noise():
    models = (
        EVQKANRegressor(observable=text).untrained(X, X[:, 0]).model_ for text in ("X0", "X0 + 3")
    )
    plain, shifted = (ShotNoise(m.networks[0], m.params, X).variances for m in models)
    assert_allclose(shifted, plain)
