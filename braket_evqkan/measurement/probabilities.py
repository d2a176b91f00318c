"""Error bars of class probabilities, from the noise of their logits."""

import numpy as np
from scipy.special import expit, logsumexp

from braket_evqkan.arrays import Array

Z95 = 1.959964
# Leaves 4% on the long side, and 1% for the short one.
Z_ONE_SIDED = 1.75
# Enough to find a standard error within 0.2%.
BISECTIONS = 14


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
