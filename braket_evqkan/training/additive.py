"""EVQKAN's splines, prior and head with no circuit: each output is a sum of one spline a feature.

It is fitted by reweighted least squares, and after each step the evidence updates the prior.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.model import Model
from braket_evqkan.model.presets import finest_grid
from braket_evqkan.network import splines
from braket_evqkan.training.default_method import regridded
from braket_evqkan.training.fitting import GAIN
from braket_evqkan.training.gauss_newton import EXACT
from braket_evqkan.training.prior import ADDITIVE, ROUGH, Prior

# A step holds every row's waves in memory.
MOST_ROWS = 20_000
_STEPS = 20


class Additive:
    """Fitted to the features `x` and the answers `y`, under the head of `ours`.

    Each class is told from the others.
    """

    def __init__(self, ours: Model, x: Array, y: Array, rng: np.random.Generator) -> None:
        rows = rng.permutation(len(x))[:MOST_ROWS]
        self._head, fine = ours.head, regridded(ours, finest_grid(len(x), ours.networks))
        self._prior = Prior.of(fine, x, 0, ROUGH)
        waves, targets = np.hstack([*self._waves(x[rows])]), ours.head.encode(y[rows])
        own = targets.T[-ours.head.n_outputs :]
        self.amplitudes = np.stack([self._fitted(waves, each) for each in own], axis=-1)

    def answers(self, x: Array) -> Array:
        """Values `[row, 1]`, or probabilities `[row, class]`."""
        outputs = sum(map(np.matmul, self._waves(x), self.amplitudes), np.zeros((len(x), 1)))
        if isinstance(self._head, RegressionHead):
            return self._head.values(outputs.clip(-1, 1))
        chances = expit(GAIN * (outputs * [-1, 1] if outputs.shape[1] == 1 else outputs))
        return chances / chances.sum(axis=1, keepdims=True)

    def _waves(self, x: Array) -> Iterator[Array]:
        return map(splines.values, x.T, self._prior.shapes)

    def _fitted(self, waves: Array, targets: Array) -> Array:
        prior, head = self._prior, self._head
        kinds = prior.directions[1]
        direction, amplitudes = int(np.argmax(kinds == ADDITIVE)), np.zeros(prior.variances.shape)
        outputs, noise = np.zeros(len(targets)), max(targets.var() / 10, EXACT)
        if isinstance(head, RegressionHead):
            outputs = head.outputs(head.decode(targets[:, None]))[:, 0]
        for _ in range(_STEPS):
            if isinstance(head, RegressionHead):
                fit, slopes = head.warp(outputs)
                weights = np.broadcast_to(slopes**2 / noise, fit.shape)
            else:
                fit = expit(GAIN * outputs).clip(1e-6, 1 - 1e-6)
                weights = GAIN * (slopes := GAIN * fit * (1 - fit))
            # One direction of the angles stands for them all, and moves the output as far as each.
            roots = np.sqrt(prior.sizes).ravel()
            design = waves[:, roots > 0] * roots[roots > 0]
            covariance = np.linalg.inv(design.T * weights @ design + np.eye(design.shape[1]))
            whitened = covariance @ (design.T @ (weights * (outputs + (targets - fit) / slopes)))
            outputs, (found, determined) = design @ whitened, np.zeros((2, len(roots)))
            found[roots > 0], determined[roots > 0] = whitened, 1 - covariance.diagonal()
            if isinstance(head, RegressionHead):
                missed = targets - head.warp(outputs)[0]
                noise = missed @ missed / max(len(missed) - determined.sum(), 1) + EXACT
            found = (found * roots).reshape(prior.sizes.shape)
            amplitudes[..., direction] = found * np.sqrt(prior.direction_variances[direction])
            by_kind = np.bincount([ADDITIVE], [determined.sum()], len(prior.kinds))
            prior = prior.updated(amplitudes, determined.reshape(found.shape), by_kind)
        return found
