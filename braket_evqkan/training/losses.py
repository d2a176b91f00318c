"""How far a network's outputs are from their targets."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import softmax

from braket_evqkan.arrays import Array
from braket_evqkan.training.warp import Warp

ALL = slice(None)
# Defaults are chosen to hold up at this many shots a row.
REFERENCE_SHOTS = 1000


@dataclass(frozen=True)
class Loss:
    """A weighted sum over rows. `targets` is `[row, output]`, or `[row, class]` and one-hot."""

    numeric: ClassVar[bool] = True
    targets: Array
    weights: Array

    def __call__(self, outputs: Array, rows: slice | Array = ALL) -> tuple[float, Array]:
        """The part of the loss that `rows` contribute, and its derivative in their `outputs`."""
        errors, slopes = self.errors(outputs, self.targets[rows])
        weights = self.weights[rows]
        return float(np.dot(weights, errors).sum()), slopes * weights[:, None]

    def errors(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's unweighted loss, in one column or several, and its derivative."""
        raise NotImplementedError

    def curvatures(self, outputs: Array) -> Array:
        """Second derivatives of a row's loss in each output, broadcastable to `outputs`."""
        raise NotImplementedError

    @property
    def curvature(self) -> float:
        """A typical second derivative."""
        raise NotImplementedError

    def shot_noise(self, outputs: Array, acceptance: Array) -> float:
        """What `REFERENCE_SHOTS` shots add to a row's loss, on average over these rows."""
        kept = np.maximum(1, REFERENCE_SHOTS * acceptance.min(axis=1, keepdims=True))
        variance = (1 - outputs**2).clip(0) / kept
        return 0.5 * float((self.curvatures(outputs) * variance).sum(axis=1).mean())

    def mean_over(self, rows: slice | Array) -> Self:
        """The loss of these rows alone, with weights that sum to one."""
        weights = self.weights[rows]
        return replace(self, targets=self.targets[rows], weights=weights / weights.sum())


@dataclass(frozen=True)
class AbsoluteError(Loss):
    @classmethod
    def ranked(cls, targets: Array) -> Self:
        """The paper's loss, in which row `m` of `N` weighs `(N - m) / N`."""
        return cls(targets, 1 - np.arange(len(targets)) / len(targets))

    def errors(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        residuals = outputs - targets
        return np.abs(residuals), np.sign(residuals)


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared error of the warped outputs, in units of each target's `spread`."""

    spread: Array
    warp: Warp

    def errors(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        warped, slopes = self.warp(outputs)
        residuals = warped - targets
        scaled = residuals * self.spread**-2
        return 0.5 * residuals * scaled, scaled * slopes

    def curvatures(self, outputs: Array) -> Array:
        return (self.warp(outputs)[1] / self.spread) ** 2

    @property
    def curvature(self) -> float:
        return float(np.mean(self.spread**-2 + self.warp.bend**2))


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Of the softmax of `outputs @ gains + bias`."""

    numeric: ClassVar[bool] = False
    gains: Array
    bias: Array

    def errors(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        # Classes lie along the first axis, where NumPy reduces many times faster.
        logits = np.dot(self.gains.T, outputs.T) + self.bias[:, None]
        odds = np.exp(logits)  # The gain is bounded, so this cannot overflow.
        total = odds.sum(axis=0)
        errors = np.log(total) - (logits * targets.T).sum(axis=0)
        return errors, np.dot((odds / total - targets.T).T, self.gains.T)

    def curvatures(self, outputs: Array) -> Array:
        probabilities = softmax(outputs @ self.gains + self.bias, axis=1)
        return probabilities @ self.gains.T**2 - (probabilities @ self.gains.T) ** 2

    @property
    def curvature(self) -> float:
        return 0.1 * float(np.ptp(self.gains)) ** 2
