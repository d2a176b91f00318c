"""The default method's Gauss–Newton steps, on outputs and slopes that a device has measured.

A measured row says what its outputs are near the angles at which it was measured. Each step fits
all the remembered rows, and trusts one less the further the angles have turned since.
"""

from dataclasses import replace
from typing import Self, cast

import numpy as np
from pydantic import model_validator

from braket_evqkan.arrays import Array
from braket_evqkan.documents import Matrices, Matrix, Stored, Vector
from braket_evqkan.model.related import correlation, discounted
from braket_evqkan.training.device.experiment import TrainingExperiment
from braket_evqkan.training.device.objective import MeasuredBatch
from braket_evqkan.training.gauss_newton import (
    EXACT,
    LARGEST_TURN,
    Jacobian,
    LayerSlopes,
    Point,
    Posterior,
    learned_noise,
)
from braket_evqkan.training.lbfgs import thread_pools
from braket_evqkan.training.losses import SmoothLoss, SquaredError
from braket_evqkan.training.prior import Prior

# Of the prior and the noise, on each measured batch. They cost no shots.
UPDATES = 3
# The noise falls no faster than to this share an update.
FALL = 0.6
# The last steps shrink towards nothing, which averages the noise of their slopes.
SHRINKING_STEPS = 4
# A tangent misses an output by about this many times the square of the turn.
CURVATURE = 0.5


class Remembered(Stored):
    """Measured rows, oldest first. Every field's first axis is the row.

    Attributes:
        rows: Their numbers in the table.
        turns: How far the angles have turned since, in radians.
        outputs: [row, output]: what their tangents give at the starting model.
        features: For each layer of each network, [row, feature].
        slopes: For each of those, [row, output, angle].
    """

    rows: Vector
    turns: Vector
    outputs: Matrix
    features: tuple[Matrix, ...]
    slopes: tuple[Matrices, ...]

    def after(self, earlier: Self | None, most: int) -> Self:
        """The last `most` rows of both."""

        def joined(old: Array, new: Array) -> Array:
            return np.concatenate([old, new])[-most:]

        if earlier is None:
            return self
        fields = {
            name: tuple(map(joined, old, new)) if isinstance(new, tuple) else joined(old, new)
            for (name, old), (_, new) in zip(earlier, self, strict=True)
        }
        return self.model_copy(update=fields)

    def jacobian(self, prior: Prior, gains: Array | None = None) -> Jacobian:
        """Of residuals with these `gains`, or else of the outputs."""
        k, (n_rows, n_outputs) = prior.networks[0].n_indices, self.outputs.shape
        if gains is None:
            gains = np.tile(np.eye(n_outputs), (n_rows, 1, 1))
        layers = [
            LayerSlopes(features, slopes.reshape(*slopes.shape[:2], k, k))
            for features, slopes in zip(self.features, self.slopes, strict=True)
        ]
        return Jacobian(prior, layers, gains)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        parts = self.turns, self.outputs, *self.features, *self.slopes
        if any(len(part) != len(self.rows) for part in parts):
            raise ValueError("its remembered rows are incomplete")
        return self


class Learned(Stored):
    """All that the steps so far have left: the fields of a `Prior` that the evidence changes, the
    `amplitudes` of its waves, each residual's `noise`, and the measured rows."""

    sizes: Matrix
    kinds: Vector
    factors: tuple[Vector, ...]
    amplitudes: Matrices
    noise: Vector
    remembered: Remembered


class MeasuredFit:
    """Steps about the starting model of `experiment`, whose head stays as it is."""

    def __init__(self, experiment: TrainingExperiment) -> None:
        self._prior, self._training = (
            Prior.of(experiment.start, experiment.objective.x),
            experiment.training,
        )
        self._loss = loss = cast(SmoothLoss, experiment.objective.loss)
        self._targets, self._weights = loss.targets, loss.weights / loss.weights.mean()

    def stepped(
        self, learned: Learned | None, measured: MeasuredBatch, step: int
    ) -> tuple[Array, Learned]:
        """The parameters after `step`, which has `measured` some row that survived."""
        prior, start = self._prior, np.zeros(self._prior.variances.shape)
        if learned:
            prior = replace(
                prior, sizes=learned.sizes, kinds=learned.kinds, factors=learned.factors
            )
            start = learned.amplitudes
        # More BLAS threads would make the result depend on the cores.
        with thread_pools().limit(limits=1, user_api="blas"):
            new = self._tangents(measured, start)
            earlier = learned.remembered if learned else None
            rows = new.after(earlier, self._training.remembered_rows)
            noise = learned.noise if learned else self._first_noise(new)
            plain, best = rows.jacobian(prior), start
            for _ in range(UPDATES):
                prior, noise, best = self._updated(prior, noise, best, rows, plain)
                best = start + (best - start) / max(plain.turn(best - start) / LARGEST_TURN, 1)
            turn = plain.turn(best - start)
        shrinking = min(SHRINKING_STEPS, -(-self._training.steps // 2))
        share = min((self._training.steps - step + 1) / shrinking, 1)
        reached = start + share * (best - start)
        return prior.params(reached), Learned.model_construct(
            sizes=prior.sizes,
            kinds=prior.kinds,
            factors=prior.factors,
            amplitudes=reached,
            noise=noise,
            remembered=rows.model_copy(update={"turns": rows.turns + share * turn}),
        )

    def _tangents(self, measured: MeasuredBatch, amplitudes: Array) -> Remembered:
        rows, layers = measured.rows[measured.alive], measured.layer_slopes()
        here = Remembered.model_construct(
            rows=rows.astype(float),
            turns=np.zeros(len(rows)),
            outputs=measured.outputs[measured.alive],
            # In the order that they have when read from a checkpoint, so that sums round alike.
            features=tuple(each.features.copy() for each in layers),
            slopes=tuple(each.slopes.reshape(*each.slopes.shape[:2], -1).copy() for each in layers),
        )
        moved = here.jacobian(self._prior).push(amplitudes).reshape(here.outputs.shape)
        return here.model_copy(update={"outputs": here.outputs - moved})

    def _first_noise(self, rows: Remembered) -> Array:
        """All that the start misses counts as noise, until the evidence shows otherwise."""
        missed = self._loss.residuals(rows.outputs, self._targets[rows.rows.astype(int)])[0]
        if isinstance(self._loss, SquaredError):
            return np.mean(missed**2, axis=0) + EXACT
        return np.ones(missed.shape[1])

    def _updated(
        self, prior: Prior, noise: Array, amplitudes: Array, rows: Remembered, plain: Jacobian
    ) -> tuple[Prior, Array, Array]:
        """The likeliest amplitudes near these, after the prior and the noise that they show."""
        numbers = rows.rows.astype(int)
        outputs = rows.outputs + plain.push(amplitudes).reshape(rows.outputs.shape)
        missed, gains = self._loss.residuals(outputs, self._targets[numbers])
        # A tangent errs by the shot noise of its slopes, and by the curve that it ignores.
        turns = rows.turns[:, None] ** 2
        stale = turns * self._training.slope_variance + (CURVATURE * turns) ** 2
        scales = (noise + stale * np.sum(gains**2, axis=2)) ** -0.5
        # A row that is measured again has new shots, but the same error in its target.
        groups = np.unique(numbers, return_inverse=True)[1]
        weights = discounted(self._weights[numbers], groups, correlation(missed * scales, groups))
        scales *= np.sqrt(weights)[:, None]
        jacobian = rows.jacobian(prior, gains * scales[..., None])
        posterior = Posterior(prior, jacobian)
        scaled = (missed * scales).ravel()
        best = posterior.step(Point(amplitudes, np.zeros(0)), scaled).amplitudes
        by_wave, by_kind = posterior.determined
        if isinstance(self._loss, SquaredError):
            left = scaled + jacobian.push(amplitudes) - jacobian.push(best)
            squares = np.sum(left.reshape(missed.shape) ** 2, axis=0)
            noise = learned_noise(noise, squares, weights.sum(), by_kind.sum(), FALL)
        return prior.updated(best, by_wave, by_kind), noise, best
