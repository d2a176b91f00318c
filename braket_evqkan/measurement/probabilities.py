"""Error bars of class probabilities, from the noise of their logits."""

import numpy as np
from scipy.special import expit, logsumexp

from braket_evqkan.arrays import Array

Z95 = 1.959964


def log_odds(logits: Array, covariance: Array) -> tuple[Array, Array]:
    """Return each class's log-odds against all the others, and its standard error: [row, class]."""
    own = np.eye(logits.shape[1])
    others = np.where(own, -np.inf, logits[:, None])
    rest = logsumexp(others, axis=2)
    slopes = own - np.exp(others - rest[:, :, None])
    variance = np.einsum("rcj,rcj->rc", slopes @ covariance, slopes)
    return logits - rest, np.sqrt(np.maximum(variance, 0))


def probability_stderr(odds: Array, stderr: Array) -> Array:
    """Return the width of the 95% interval that the log-odds give a probability, over 2 × 1.96.

    The tangent alone is far too narrow for a probability near 0 or 1.

    >>> probability_stderr(np.zeros(1), np.array([0.04])).round(4)
    array([0.01])
    """
    centre = -np.abs(odds)
    return (expit(centre + Z95 * stderr) - expit(centre - Z95 * stderr)) / (2 * Z95)


def allowed_stderr(odds: Array, precision: float) -> Array:
    """Invert `probability_stderr`: the noise of the log-odds at which it reaches `precision`."""
    width = min(2 * Z95 * precision, 0.99)
    lean = width * np.cosh(odds.clip(-300, 300))
    return np.log((lean + np.sqrt(lean**2 + 1 - width**2)) / (1 - width)) / Z95
