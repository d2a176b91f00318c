"""From a network's outputs to the user's units or classes, and back."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from braket_evqkan.arrays import Array, finite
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


_STORED = ("offset", "scale", "bend", "pivot", "spread")


@dataclass(frozen=True)
class RegressionHead:
    """A target is `offset + scale · warp(output)`, and its standard deviation `scale · spread`."""

    offset: Array
    scale: Array
    warp: Warp
    spread: Array
    flat: bool  # The training `y` had one dimension.

    @property
    def n_outputs(self) -> int:
        return len(self.offset)

    def values(self, outputs: Array) -> Array:
        return self.offset + self.scale * self.warp(outputs)[0]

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

    def score(self, outputs: Array, targets: Array) -> float:
        """R² against encoded targets, averaged over those that vary."""
        variance = targets.var(axis=0)
        missed = ((self.warp(outputs)[0] - targets) ** 2).mean(axis=0)
        missed = missed[variance > 0] / variance[variance > 0]
        return 1 - float(missed.sum()) / max(1, len(missed))

    def to_json(self) -> dict[str, Any]:
        arrays = (self.offset, self.scale, *self.warp, self.spread)
        stored = {name: array.tolist() for name, array in zip(_STORED, arrays, strict=True)}
        return stored | {"flat": self.flat}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        shape = (len(document["offset"]),)
        offset, scale, bend, pivot, spread = (finite(document[name], shape) for name in _STORED)
        return cls(offset, scale, Warp(bend, pivot), spread, bool(document["flat"]))


@dataclass(frozen=True)
class ClassificationHead:
    """Class probabilities are the softmax of `outputs @ weights + bias`."""

    classes: Array
    weights: Array
    bias: Array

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

    def to_json(self) -> dict[str, Any]:
        dated = self.classes.dtype.kind in "mM"
        return {
            "classes": (self.classes.astype(np.int64) if dated else self.classes).tolist(),
            "class_type": self.classes.dtype.str.rstrip("0123456789")
            if self.classes.dtype.kind == "U"
            else self.classes.dtype.str,
            "weights": self.weights.tolist(),
            "bias": self.bias.tolist(),
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        kind = np.dtype(document["class_type"])
        if kind.itemsize > 8:
            raise ValueError("the labels have an unknown type")
        classes = np.array(document["classes"], dtype=kind).reshape(len(document["bias"]))
        weights = finite(document["weights"], (len(document["weights"]), len(classes)))
        return cls(classes, weights, finite(document["bias"], classes.shape))


Head = RegressionHead | ClassificationHead
