"""After postselection: extrapolation to zero noise, recalibration, and the bias that is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy.special import softmax

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.estimate import Estimate

# A slope within this many standard errors of 0 means that the device kept no usable signal.
MIN_SLOPE_SIGNIFICANCE = 5

# The bias may be anything from a twentieth to a thousand times what was expected. A factor of e
# is usual, and the tails are heavy, so that a few control rows can overrule the expectation.
_LOG_FACTORS = np.linspace(-3, 7, 101)
_LOG_PRIOR = -2 * np.log1p(_LOG_FACTORS**2 / 3)
_LEAST_ACCEPTANCE = 0.02


def extrapolation_weights(scales: Sequence[int]) -> list[float]:
    """Return the weights that evaluate, at zero noise, the polynomial through all `scales`.

    >>> extrapolation_weights([1, 3])
    [1.5, -0.5]
    """
    return [prod(s / (s - scale) for s in scales if s != scale) for scale in scales]


def extrapolate(estimates: Sequence[Estimate], scales: Sequence[int]) -> Estimate:
    """Extrapolate to zero noise. The raw values and the acceptance stay those of scale 1."""
    if len(scales) == 1:
        return estimates[0]
    terms = list(zip(extrapolation_weights(scales), estimates, strict=True))
    return replace(
        estimates[0],
        values=np.sum([weight * one.values for weight, one in terms], axis=0),
        covariance=np.sum([weight**2 * one.covariance for weight, one in terms], axis=0),
    )


@dataclass(frozen=True, eq=False)
class Recalibration:
    """The line `measured = slope * exact + offset`, and the `covariance` of those two."""

    slope: float
    offset: float
    covariance: Array

    @classmethod
    def fit(cls, reference: Estimate, exact: Array) -> "Recalibration | None":
        """Fit all outputs of the reference rows; return None if they do not pin the line down."""
        rows = ~reference.lost
        known = exact[rows]
        if known.size < 2 or np.ptp(known) < 1e-9:
            return None
        design = np.column_stack([known.ravel(), np.ones(known.size)])
        solver = np.linalg.pinv(design).reshape(2, *known.shape)
        slope, offset = np.einsum("arq,rq->a", solver, reference.values[rows])
        covariance = np.einsum("arp,rpq,brq->ab", solver, reference.covariance[rows], solver)
        if not slope > MIN_SLOPE_SIGNIFICANCE * np.sqrt(covariance[0, 0]):
            return None
        return cls(float(slope), float(offset), covariance)

    def apply(self, estimate: Estimate) -> Estimate:
        """Invert the line, and add its own noise to the error bars."""
        values = (estimate.values - self.offset) / self.slope
        design = np.stack([values, np.ones_like(values)], axis=2)
        covariance = estimate.covariance + design @ self.covariance @ design.mT
        return replace(estimate, values=values, covariance=covariance / self.slope**2)


@dataclass(frozen=True)
class RemainingBias:
    """The typical bias of a Pauli string: `floor + slope·(1 - d)/d` at acceptance d.

    It grows with the share of rejected shots, since noise lets some of those in.
    """

    floor: float = 0.0
    slope: float = 0.0

    def at(self, acceptance: Array) -> Array:
        return self.floor + self.slope * (1 / acceptance.clip(_LEAST_ACCEPTANCE, 1) - 1)


def bias_factor(controls: Estimate, exact: Array) -> float:
    """How many times its expected size the bias is, by what control rows show beyond their noise.

    It is a posterior mean.
    """
    rows = ~controls.lost
    if not rows.any():
        return 1.0
    factors = np.exp(_LOG_FACTORS)
    variance = controls.stderr[rows] ** 2 + np.multiply.outer(factors**2, controls.bias[rows])
    misfit = (controls.values - exact)[rows] ** 2 / variance + np.log(variance)
    return float(softmax(_LOG_PRIOR - misfit.sum(axis=(1, 2)) / 2) @ factors)
