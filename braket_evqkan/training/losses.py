"""How far a network's outputs are from their targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import softmax

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import Head, RegressionHead, Warp
from braket_evqkan.network._simd.lanes import WIDTH
from braket_evqkan.network.network import checked
from braket_evqkan.training import kernels


@dataclass(frozen=True)
class Loss:
    """A weighted sum over rows. `targets` is `[row, output]`, or `[row, class]` and one-hot."""

    kind: ClassVar[int]
    targets: Array
    weights: Array

    def __call__(self, outputs: Array) -> float:
        return float(self.weights @ self.errors(outputs, self.targets)[0])

    def errors(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's unweighted loss, and its derivatives in that row's `outputs`."""
        constants, n_targets = self.constants, self.targets.shape[1]
        outputs = checked("outputs", outputs, len(outputs), constants.shape[1] - 1)
        targets = checked("targets", targets, len(outputs), n_targets)
        errors, slopes = np.empty((len(outputs), 1)), np.empty(outputs.shape)
        work = np.empty(WIDTH * (2 * (outputs.shape[1] + n_targets) + 1))
        kernels.row_errors(self.kind, constants, outputs, targets, errors, slopes, work)
        return errors[:, 0], slopes

    @cached_property
    def constants(self) -> Array:
        """What the kernels read: a column for each output, and one more."""
        return np.zeros((1, self.targets.shape[1] + 1))


@dataclass(frozen=True)
class AbsoluteError(Loss):
    kind = kernels.ABSOLUTE

    @classmethod
    def ranked(cls, targets: Array, weights: Array | float = 1.0) -> Self:
        """The paper's loss, in which row `m` of `N` weighs `(N - m) / N`."""
        return cls(targets, weights * (1 - np.arange(len(targets)) / len(targets)))


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error of the warped outputs, in units of each target's `spread`."""

    kind = kernels.SQUARED
    spread: Array
    warp: Warp

    @cached_property
    def constants(self) -> Array:
        return np.column_stack([[*self.warp, self.spread**-2], np.zeros(3)])

    def residuals(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """`[row, residual]`, and the slopes `[row, residual, output]` of what they miss.

        Half their squares have the slope and the curvature of the loss.
        """
        values, slopes = self.warp(outputs)
        gains = (slopes * np.ones(outputs.shape))[:, :, None] * np.diag(1 / self.spread)
        return (targets - values) / self.spread, gains

    def drawn_slopes(self, outputs: Array, rng: np.random.Generator) -> Array:
        """Slopes with the covariance of those for targets that are drawn from the model, which is
        the curvature of the loss."""
        return np.copysign(self.warp(outputs)[1] / self.spread, rng.random(outputs.shape) - 0.5)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Of the softmax of `outputs @ gains + bias`."""

    kind = kernels.CROSS_ENTROPY
    gains: Array
    bias: Array

    @cached_property
    def constants(self) -> Array:
        return np.column_stack([self.gains.T, self.bias]).copy()

    def residuals(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """As for `SquaredError`. They are against the last class, and have a variance of 1."""
        chances = self._chances(outputs)
        chances = (chances + 1e-6) / (1 + 1e-6 * chances.shape[1])
        some = chances[:, :-1]
        roots = np.linalg.cholesky(some[:, :, None] * (np.eye(some.shape[1]) - some[:, None]))
        missed = np.linalg.solve(roots, (targets - chances)[:, :-1, None])[..., 0]
        return missed, roots.mT @ (self.gains[:, :-1] - self.gains[:, -1:]).T

    def drawn_slopes(self, outputs: Array, rng: np.random.Generator) -> Array:
        """As for `SquaredError`. Unlike drawn labels, they show a rare class in every batch."""
        chances = self._chances(outputs)
        drawn = np.copysign(np.sqrt(chances), rng.random(chances.shape) - 0.5)
        return (drawn - chances * drawn.sum(axis=1, keepdims=True)) @ self.gains.T

    def _chances(self, outputs: Array) -> Array:
        return softmax(outputs @ self.gains + self.bias, axis=-1)


SmoothLoss = SquaredError | CrossEntropy


def default_loss(head: Head, y: Array, weights: Array | None = None) -> SmoothLoss:
    """The default preset's mean loss, for targets or labels `y` in the user's terms."""
    weights = (np.ones(len(y)) if weights is None else weights / weights.mean()) / len(y)
    if isinstance(head, RegressionHead):
        return SquaredError(head.encode(y), weights, head.spread, head.warp)
    return CrossEntropy(head.encode(y), weights, head.weights, head.bias)


def loss_for(head: Head, y: Array, preset: str, weights: Array | None = None) -> Loss:
    """The loss that `preset` trains on."""
    if preset != "paper":
        return default_loss(head, y, weights)
    targets = head.encode(y) if isinstance(head, RegressionHead) else 2 * head.encode(y)[:, 1:] - 1
    return AbsoluteError.ranked(targets, 1.0 if weights is None else weights / weights.mean())
