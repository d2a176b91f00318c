"""The first step of training: a Gaussian over the waves' amplitudes, fitted to all rows.

Each step draws amplitudes from the Gaussian, and moves its mean against the slope of a batch's
loss there (Khan and others, arXiv:1806.04854). With `h` the curvature of the loss along an axis,
in units of the prior,

    variance = 1 / (1 + h)        mean ← mean - rate · variance · (slope + mean)

A mean that must fit under such draws cannot bend to meet single rows, as the likeliest point does.
A step costs rows × features. After each round of steps, the evidence updates the prior.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import sqrt

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.model import JointPass, evaluate
from braket_evqkan.model.related import TrainingRows, correlation, discounted
from braket_evqkan.model.target_scale import skew
from braket_evqkan.network._simd.compiling import kernel
from braket_evqkan.progress import progress
from braket_evqkan.training.gauss_newton import EXACT
from braket_evqkan.training.losses import SmoothLoss, SquaredError
from braket_evqkan.training.prior import LATENT, PARTING, Axes, Moments, Prior

_MEMORY = 0.9  # The level rests on the last ten batches or so.

# The draws have this share of the variance. Real tables score alike from 0.4 to 0.9.
_TEMPERATURE = 0.6
# The first rate, which falls to 0. At a few times this, the steps diverge on some tables.
_RATE, _MOMENTUM = 0.018, 0.9
# A round has this many steps, and every so many of them measure the curvature.
_STEPS, _PROBE_EVERY = 25, 5
# The rounds for a small table. They grow with this power of the rows beyond it.
_ROUNDS, _SMALL_TABLE, _GROWTH = 16, 500, 0.25
# A batch is one of this many parts of the rows, within these bounds.
_BATCHES, _BATCH_ROWS = 16, (128, 4096)
# The lines start as a draw from the prior, so the evidence waits this many rounds to shrink any.
_FIRST_EVIDENCE = 4
# Axes overlap, so their own counts of determined parameters add up to too many.
_OVERLAP = 0.75
# The most prior variance of parting, which costs acceptance and makes large steps unstable.
_MOST_PARTING = 0.1
_CURVATURE_MEMORY, _SQUARES_MEMORY = 0.5, 0.95


class TargetNoise:
    """Its variance, as a share of the target's, is

        level · √(1 + ((prediction - pivot) / width)²)

    with the pivot and the width of the target's skew. So it grows as that of counts does, and a
    few large bills cannot pull the fit to themselves. Training holds it constant in the gradient,
    which keeps the fit one of the mean (Wedderburn, Biometrika 61, 439).
    """

    def __init__(self, loss: SquaredError) -> None:
        self._loss, self._level = loss, np.zeros(len(loss.spread))
        self._pivot, self._width = np.transpose([skew(y) for y in loss.targets.T])

    def variances(self, outputs: Array) -> Array:
        """`[row, target]`."""
        return self._level * self._growth(self._loss.warp(outputs)[0])

    def learned(self, outputs: Array, targets: Array, weights: Array) -> Array:
        """The `variances`, after these rows have moved the level."""
        values = self._loss.warp(outputs)[0]
        growth, missed = self._growth(values), (values - targets) / self._loss.spread
        level = weights @ (missed * missed / growth) / weights.sum() + EXACT
        self._level = level + _MEMORY * (self._level - level) if self._level[0] else level
        return self._level * growth

    def _growth(self, values: Array) -> Array:
        return np.hypot(1, (values - self._pivot) / self._width)


class VariationalFit:
    """After `run`, the model is the Gaussian's mean, whose waves have `amplitudes`.

    `losses` has the mean loss of each round. `sharing` is the correlation of the noise within a
    group of related rows, as the rows numbered in `sample` show it. It lowers the worth of all rows
    alike: lowering that of large groups alone would shift the chances of their classes.
    """

    def __init__(
        self,
        prior: Prior,
        loss: SmoothLoss,
        rows: TrainingRows,
        sample: Array,
        rng: np.random.Generator,
    ) -> None:
        self._loss, self._rows, self._sample, self._rng = loss, rows, sample, rng
        self.prior, self.sharing, self.losses = prior, 1.0, list[float]()
        self._noise = TargetNoise(loss) if isinstance(loss, SquaredError) else None
        self._moments, variances = Moments.of(prior, rows.x), prior.variances
        self.amplitudes = prior.starting_amplitudes(rng)
        self._velocity, self._squares = np.zeros(variances.shape), np.ones(variances.size)
        # Each draw is a window on these, since new ones would take a third of a step's time.
        self._normals = rng.standard_normal(2 * variances.size + 1000)
        size = min(int(np.clip(len(rows.x) // _BATCHES, *_BATCH_ROWS)), len(rows.x))
        self._batches, self._scale = _batches(len(rows.x), size, rng), len(rows.x) / size
        self._worth = np.mean(discounted(rows.weights, rows.groups, self.sharing))
        # For each block and direction, the curvature along an axis whose power is 1.
        self._steepness = np.zeros((len(prior.blocks), variances.shape[2]))

    def run(self, most_rounds: int | None = None) -> None:
        growth = max(len(self._rows.x) / _SMALL_TABLE, 1) ** _GROWTH
        n_rounds = max(int(_ROUNDS * growth), int(np.ceil(2 * self._scale / _STEPS)))
        n_rounds = min(n_rounds, most_rounds or n_rounds)
        rates = np.linspace(_RATE, 0, n_rounds * _STEPS, endpoint=False).reshape(n_rounds, -1)
        related = self._rows.groups.max() + 1 < len(self._rows.x)
        with progress("Training", n_rounds) as advance:
            for own in rates:
                self._round(own)
                if related:
                    self._learn_sharing()
                advance(1)

    @property
    def sample_noise(self) -> Array:
        """A regression's noise at the sample's `[row, target]`, as a share of the variance."""
        assert self._noise
        return self._noise.variances(self._sample_outputs())

    def _round(self, rates: Array) -> None:
        axes, loss, total = Axes(self.prior, self._moments), self._loss, 0.0
        mean, velocity = axes.point(self.amplitudes), axes.point(self._velocity)
        curvature, pace = self._curvature(axes)
        spread = np.sqrt(_TEMPERATURE / (1 + curvature)) * bool(self.losses)
        offsets = self._rng.integers(len(self._normals) - mean.size, size=len(rates))
        for step, (rate, offset) in enumerate(zip(rates, offsets, strict=True)):
            rows = next(self._batches)
            draw = self._normals[offset : offset + mean.size].reshape(mean.shape)
            params = axes.params(mean + spread * draw)
            there = JointPass(self.prior.networks, params, self._rows.x.take(rows, axis=0))
            targets, weights = loss.targets.take(rows, axis=0), self._rows.weights[rows]
            errors, slopes = loss.errors(there.outputs, targets)
            total += errors @ weights / weights.sum()
            shares = self._scale * self._worth * weights[:, None]
            if self._noise:
                shares = shares / self._noise.learned(there.outputs, targets, weights)
            if step % _PROBE_EVERY == 0:
                drawn = loss.drawn_slopes(there.outputs, self._rng) * np.sqrt(shares)
                self._learn_steepness(axes, axes.pull(there.backward(drawn)))
                curvature, pace = self._curvature(axes)
                spread = np.sqrt(_TEMPERATURE / (1 + curvature))
            gradient = axes.pull(there.backward(slopes * shares))
            flat = (each.ravel() for each in (mean, velocity, gradient, pace))
            _step(*flat, self._squares, self._scale, rate)
        self.amplitudes, self._velocity = axes.amplitudes(mean), axes.amplitudes(velocity)
        self.losses.append(total / len(rates))
        if len(self.losses) >= _FIRST_EVIDENCE:
            # The steps' own noise adds to the squares of the amplitudes, and is no evidence.
            jitter = rates[-1] / (1 - _MOMENTUM) / 2 * self._scale * pace
            self._learn_prior(axes, curvature / (1 + curvature) * (_OVERLAP + jitter))

    def _learn_steepness(self, axes: Axes, gradient: Array) -> None:
        """The squared gradient for drawn targets is the curvature, on average (Fisher's identity).

        With the true targets it would vanish as the fit tightens, and the steps would diverge.
        """
        powers, firsts = axes.powers[:, None], axes.block_starts
        evening = 1 / (powers + 1e-4 * powers.mean())
        expected = np.add.reduceat(evening * powers, firsts) * self.prior.direction_variances
        found = np.add.reduceat(evening * gradient**2, firsts) / np.where(expected, expected, 1)
        self._steepness = found + _CURVATURE_MEMORY * self._steepness.any() * (
            self._steepness - found
        )

    def _curvature(self, axes: Axes) -> tuple[Array, Array]:
        """`h[axis, direction]`, and the variance by which a step is scaled."""
        return axes.curvature(self._steepness), 1 / (1 + axes.curvature(self._steepness, LATENT))

    def _learn_prior(self, axes: Axes, determined: Array) -> None:
        by_kind = np.bincount(self.prior.directions[1], determined.sum(axis=0), 3)
        prior = self.prior.updated(self.amplitudes, axes.by_wave(determined.sum(axis=1)), by_kind)
        most = np.where(np.arange(len(prior.kinds)) == PARTING, _MOST_PARTING, np.inf)
        self.prior = replace(prior, kinds=np.minimum(prior.kinds, most))

    def _learn_sharing(self) -> None:
        rows, loss = self._rows, self._loss
        slopes = loss.errors(self._sample_outputs(), loss.targets[self._sample])[1]
        self.sharing = correlation(slopes, rows.groups[self._sample])
        self._worth = np.mean(discounted(rows.weights, rows.groups, self.sharing))

    def _sample_outputs(self) -> Array:
        params = self.prior.params(self.amplitudes)
        return evaluate(self.prior.networks, params, self._rows.x[self._sample])[0]


def _batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Every row once, and then every row again in another order."""
    left = np.zeros(0, int)
    while True:
        if len(left) < size:
            left = np.concatenate([left, rng.permutation(n_rows)])
        yield left[:size]
        left = left[size:]


@kernel
def _step(
    mean: Array,
    velocity: Array,
    gradient: Array,
    pace: Array,
    squares: Array,
    scale: float,
    rate: float,
) -> None:
    """A slope that is larger than the noise of a batch explains is shrunk to that size."""
    for k in range(len(mean)):
        slope = gradient[k] + mean[k]
        square = slope * slope * pace[k] / scale
        squares[k] = square + _SQUARES_MEMORY * (squares[k] - square)
        velocity[k] = _MOMENTUM * velocity[k] + slope * pace[k] / sqrt(max(squares[k], 1.0))
        mean[k] -= rate * velocity[k]
