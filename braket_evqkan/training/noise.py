"""The noise in a regression's targets, which grows along a long tail."""

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.target_scale import skew
from braket_evqkan.training.gauss_newton import EXACT
from braket_evqkan.training.losses import SquaredError

_MEMORY = 0.9  # The level rests on the last ten batches or so.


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
