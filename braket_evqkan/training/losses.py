"""How far a network's outputs are from their targets."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import softmax

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import Head, RegressionHead, Warp
from braket_evqkan.model.presets import REFERENCE_SHOTS
from braket_evqkan.network._simd.lanes import WIDTH
from braket_evqkan.network.network import checked
from braket_evqkan.training import kernels

ALL = slice(None)


@dataclass(frozen=True)
class Loss:
    """A weighted sum over rows. `targets` is `[row, output]`, or `[row, class]` and one-hot."""

    kind: ClassVar[int]
    numeric: ClassVar[bool] = True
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

    @property
    def constants(self) -> Array:
        """What the kernels read: a column for each output, and one more."""
        return np.zeros((1, self.targets.shape[1] + 1))

    @property
    def units(self) -> Array | float:
        """What counts as a large miss of each target."""
        return 1.0

    def predictions(self, outputs: Array) -> Array:
        """What these outputs say that the `targets` are."""
        raise NotImplementedError

    def of_predictions(self, predictions: Array) -> float:
        """The loss of `predictions` that need not come from one network, such as a mean."""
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

    @property
    def constants(self) -> Array:
        return np.column_stack([[*self.warp, self.spread**-2], np.zeros(3)])

    @property
    def units(self) -> Array:
        return self.spread

    def predictions(self, outputs: Array) -> Array:
        return self.warp(outputs)[0]

    def of_predictions(self, predictions: Array) -> float:
        return 0.5 * float(self.weights @ (predictions - self.targets) ** 2 @ self.spread**-2)

    def curvatures(self, outputs: Array) -> Array:
        return (self.warp(outputs)[1] / self.spread) ** 2

    @property
    def curvature(self) -> float:
        return float(np.mean(self.spread**-2 + self.warp.bend**2))


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Of the softmax of `outputs @ gains + bias`."""

    kind, numeric = kernels.CROSS_ENTROPY, False
    gains: Array
    bias: Array

    @property
    def constants(self) -> Array:
        return np.column_stack([self.gains.T, self.bias]).copy()

    def predictions(self, outputs: Array) -> Array:
        return softmax(outputs @ self.gains + self.bias, axis=1)

    def of_predictions(self, predictions: Array) -> float:
        return -float(self.weights @ np.log(np.einsum("ij,ij->i", predictions, self.targets)))

    def curvatures(self, outputs: Array) -> Array:
        probabilities = self.predictions(outputs)
        return probabilities @ self.gains.T**2 - (probabilities @ self.gains.T) ** 2

    @property
    def curvature(self) -> float:
        return 0.1 * float(np.ptp(self.gains)) ** 2


def loss_for(head: Head, y: Array, preset: str, weights: Array | None = None) -> Loss:
    """The loss that `preset` trains on, for targets or labels `y` in the user's terms."""
    targets = head.encode(y)
    weights = np.ones(len(targets)) if weights is None else weights / weights.mean()
    if isinstance(head, RegressionHead):
        if preset == "paper":
            return AbsoluteError.ranked(targets, weights)
        return SquaredError(targets, weights / len(y), head.spread, head.warp)
    if preset == "paper":
        return AbsoluteError.ranked(2 * targets[:, 1:] - 1, weights)
    return CrossEntropy(targets, weights / len(y), head.weights, head.bias)
