"""From a network's outputs to the user's units or classes, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from braket_evqkan.arrays import Array
from braket_evqkan.documents import Matrix, Vector
from braket_evqkan.errors import InputError


class Warp(NamedTuple):
    """`sinh(bend · (output - pivot)) / bend` for each output; with no bend, `output - pivot`."""

    bend: Array
    pivot: Array

    def __call__(self, outputs: Array) -> tuple[Array, Array]:
        """The stretched outputs, and their slopes, which broadcast to them."""
        shifted = outputs - self.pivot
        if not np.count_nonzero(self.bend):
            return shifted, np.ones(len(self.bend))
        stretched = np.sinh(self.bend * shifted)
        slopes = np.sqrt(1 + stretched**2)
        return np.divide(stretched, self.bend, out=shifted, where=self.bend != 0), slopes


@dataclass(frozen=True)
class RegressionHead:
    """A target is `offset + scale · warp(output)`, and its standard deviation `scale · spread`."""

    offset: Vector
    scale: Vector
    bend: Vector
    pivot: Vector
    spread: Vector
    flat: bool  # The training `y` had one dimension.

    def __post_init__(self) -> None:
        if len({len(a) for a in (self.offset, self.scale, *self.warp, self.spread)}) > 1:
            raise ValueError("its arrays disagree on the number of targets")

    @classmethod
    def join(cls, heads: Sequence[Any], flat: bool) -> "RegressionHead":
        """For the targets of all these heads."""
        parts = zip(*((h.offset, h.scale, h.bend, h.pivot, h.spread) for h in heads), strict=True)
        offset, scale, bend, pivot, spread = map(np.concatenate, parts)
        return cls(offset, scale, bend, pivot, spread, flat)

    def select(self, targets: slice) -> "RegressionHead":
        """For these targets alone."""
        parts = self.offset, self.scale, self.bend, self.pivot, self.spread
        offset, scale, bend, pivot, spread = (each[targets] for each in parts)
        return RegressionHead(offset, scale, bend, pivot, spread, flat=False)

    @property
    def warp(self) -> Warp:
        return Warp(self.bend, self.pivot)

    @property
    def n_outputs(self) -> int:
        return len(self.offset)

    def values(self, outputs: Array) -> Array:
        return self.decode(self.warp(outputs)[0])

    def decode(self, warped: Array) -> Array:
        """The inverse of `encode`."""
        return self.offset + self.scale * warped

    def slopes(self, outputs: Array) -> Array:
        """How far each value moves with its output, which turns standard errors into its units."""
        return self.scale * self.warp(outputs)[1]

    def shape_like_y(self, array: Array) -> Array:
        return array[:, 0] if self.flat else array

    def encode(self, y: Any) -> Array:
        """The warped outputs that would give `y`, as `[row, target]`."""
        y = np.asarray(y, dtype=float).reshape(len(y), -1)
        if y.shape[1] != self.n_outputs:
            raise InputError(f"y has {y.shape[1]} targets, and the model has {self.n_outputs}.")
        # A constant target has no scale, and any output gives it.
        return np.divide(y - self.offset, self.scale, out=np.zeros(y.shape), where=self.scale != 0)

    def outputs(self, y: Array) -> Array:
        """The inverse of `values`."""
        bend = np.maximum(self.bend, 1e-9)
        return self.pivot + np.arcsinh(bend * self.encode(y)) / bend

    def score(self, outputs: Array, targets: Array) -> float:
        """R² against encoded targets, averaged over those that vary."""
        variance = targets.var(axis=0)
        missed = ((self.warp(outputs)[0] - targets) ** 2).mean(axis=0)
        missed = missed[variance > 0] / variance[variance > 0]
        return 1 - float(missed.sum()) / max(1, len(missed))


@dataclass(frozen=True)
class ClassificationHead:
    """Class probabilities are the softmax of `outputs @ weights + bias`."""

    classes: Array
    weights: Matrix
    bias: Vector

    def __post_init__(self) -> None:
        if not self.classes.shape == self.bias.shape == self.weights.shape[1:]:
            raise ValueError("its arrays disagree on the number of classes")

    @property
    def n_outputs(self) -> int:
        return len(self.weights)

    def logits(self, outputs: Array) -> Array:
        return outputs @ self.weights + self.bias

    def probabilities(self, outputs: Array) -> Array:
        return softmax(self.logits(outputs), axis=-1)

    def encode(self, y: Any) -> Array:
        """Labels as one-hot rows."""
        labels = np.ravel(y)
        one_hot = labels[:, None] == self.classes
        unknown = labels[~one_hot.any(axis=1)].tolist()
        if unknown:
            raise InputError(
                f"The label {unknown[0]!r} is not among the model's classes, "
                f"{self.classes.tolist()}. Correct it, or fit a new model."
            )
        return one_hot.astype(float)

    def score(self, outputs: Array, targets: Array) -> float:
        """Accuracy against encoded targets."""
        return float((self.logits(outputs).argmax(axis=1) == targets.argmax(axis=1)).mean())


Head = RegressionHead | ClassificationHead
