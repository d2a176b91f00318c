"""Measured values together with their noise, and the maps that keep the two in step."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import expit, logsumexp

from braket_evqkan.arrays import Array

Z95 = 1.959964
# Leaves 4% on the long side, and 1% for the short one.
Z_ONE_SIDED = 1.75
# Enough to find a standard error within 0.2%.
BISECTIONS = 14


@dataclass(frozen=True, eq=False)
class Estimate:
    """Several quantities for each row. A row with no surviving shot holds NaN.

    values, raw: [row, quantity], with and without mitigation.
    covariance: [row, quantity, quantity], from the row's shots and the calibration's.
    bias: [row, quantity], the square of the bias to expect. It is not yet in `covariance`.
    kept, shots: [row], the shots that survived postselection and the shots that were run.
    acceptance: [row], the share that survives once readout errors are undone.
    """

    values: Array
    raw: Array
    covariance: Array
    bias: Array
    kept: Array
    shots: Array
    acceptance: Array

    @property
    def lost(self) -> Array:
        return np.isnan(np.einsum("rq->r", self.values))

    @property
    def stderr(self) -> Array:
        return np.sqrt(np.maximum(np.einsum("rqq->rq", self.covariance), 0))

    def widened(self, factor: float = 1.0) -> "Estimate":
        """Put `factor` times the expected bias into the error bars."""
        added = factor**2 * self.bias[:, :, None] * np.eye(self.bias.shape[1])
        return replace(self, covariance=self.covariance + added, bias=np.zeros_like(self.bias))

    def map(self, weights: Array, constant: Array | float = 0.0) -> "Estimate":
        """Return `values @ weights + constant`."""
        return replace(
            self,
            values=self.values @ weights + constant,
            raw=self.raw @ weights + constant,
            covariance=weights.T @ self.covariance @ weights,
            bias=self.bias @ weights**2,
        )

    def take(self, rows: slice | Array) -> "Estimate":
        return Estimate(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Estimate") -> "Estimate":
        """Add quantities that were measured with separate shots."""
        sums = {
            field.name: getattr(self, field.name) + getattr(other, field.name)
            for field in fields(self)
        }
        accepted = self.acceptance * self.shots + other.acceptance * other.shots
        return Estimate(**sums | {"acceptance": accepted / np.maximum(sums["shots"], 1)})

    def spread(self, rows: Array, fill: float = np.nan) -> "Estimate":
        """Place these rows where the mask `rows` is true. By default the others are lost."""
        if rows.all():
            return self
        full = {}
        for field in fields(self):
            part = getattr(self, field.name)
            own = fill if part.ndim > 1 else 0
            full[field.name] = np.full((len(rows), *part.shape[1:]), own, dtype=part.dtype)
            full[field.name][rows] = part
        return Estimate(**full)


def join_quantities(estimates: Sequence[Estimate]) -> Estimate:
    """Join quantities that were measured with separate shots. A row lost in one is lost in all."""
    if len(estimates) == 1:
        return estimates[0]
    edges = np.cumsum([estimate.values.shape[1] for estimate in estimates])
    places = np.split(np.eye(edges[-1]), edges[:-1])
    first, *others = map(Estimate.map, estimates, places)
    return sum(others, first)


def join_rows(estimates: Sequence[Estimate]) -> Estimate:
    """The rows of one estimate after those of another."""
    names = (field.name for field in fields(Estimate))
    return Estimate(*(np.concatenate([getattr(one, name) for one in estimates]) for name in names))


def log_odds(logits: Array, covariance: Array) -> tuple[Array, Array]:
    """Return each class's log-odds against all the others, and its standard error: [row, class]."""
    own = np.eye(logits.shape[1])
    others = np.where(own, -np.inf, logits[:, None])
    rest = logsumexp(others, axis=2)
    slopes = own - np.exp(others - rest[:, :, None])
    variance = np.einsum("rcj,rcj->rc", slopes @ covariance, slopes)
    return logits - rest, np.sqrt(np.maximum(variance, 0))


def probability_stderr(odds: Array, stderr: Array) -> Array:
    """Return the error bar that makes `probability ± 1.96 stderr` a 95% interval.

    The log-odds' interval is lopsided as a probability, so the tangent alone is far too narrow
    near 0 and 1. There, all misses lie on the side of 1/2, and the bar has to reach that way.

    >>> probability_stderr(np.zeros(1), np.array([0.04])).round(4)
    array([0.01])
    """
    centre = -np.abs(odds)
    both_sides = (expit(centre + Z95 * stderr) - expit(centre - Z95 * stderr)) / 2
    long_side = expit(centre + Z_ONE_SIDED * stderr) - expit(centre)
    return np.maximum(both_sides, long_side) / Z95


def allowed_stderr(odds: Array, precision: float) -> Array:
    """Return the noise of the log-odds at which `probability_stderr` reaches `precision`.

    It holds even where the shots err toward the boundary, by as much as their 95% interval.
    """
    low, high = np.full(odds.shape, 1e-9), np.full(odds.shape, 1e3)
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        enough = probability_stderr(np.maximum(np.abs(odds) - Z95 * middle, 0), middle) <= precision
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    return low
