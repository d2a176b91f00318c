"""The affine map from targets to outputs. Too narrow a use of the outputs drowns in shot noise."""

import numpy as np
from scipy.linalg import hadamard

from braket_evqkan.arrays import Array
from braket_evqkan.estimators.extremes import margins
from braket_evqkan.training.losses import REFERENCE_SHOTS

# Outputs saturate, so the ends of a target's range go a little inside theirs.
_REACH = 0.95
# Shot noise up to this share of a target's variance is accepted for the sake of a wider range.
_ACCEPTED_NOISE = 0.008
# Targets that share a network must be within its reach in this share of the rows.
_SHARED_ROWS = 0.97


def centres_and_scales(targets: Array, sharing: list[int], n_indices: int) -> tuple[Array, Array]:
    """For outputs in [-1, 1], of which each network has a number given in `sharing`."""
    centres, scales = np.array([_fit_alone(np.sort(column)) for column in targets.T]).T
    outputs = np.divide(targets - centres, scales, out=np.zeros(targets.shape), where=scales > 0)
    crowding = []
    for shared in np.split(outputs, np.cumsum(sharing)[:-1], axis=1):
        # At full acceptance, each signed sum of a network's outputs is one cosine.
        signs = np.roll(hadamard(max(n_indices, 1 << len(shared.T).bit_length())), -1, axis=0)
        needed = np.abs(shared.clip(-1, 1) @ signs[: len(shared.T)]).max(axis=1)
        crowding += [max(1, np.quantile(needed, _SHARED_ROWS) / _REACH)] * len(shared.T)
    return centres, scales * crowding


def _fit_alone(ordered: Array) -> tuple[float, float]:
    """The range that best trades values that it cannot reach against shot noise."""
    if ordered[0] == ordered[-1]:
        return ordered[0], 0.0
    mean, spread = ordered.mean(), ordered.std()
    z = (ordered - mean) / spread
    below, above = margins(z)
    trimmed = np.unique(np.geomspace(1, 1 + len(z) / 20, 12).astype(int)) - 1
    slack = np.ptp(z) * (1 - _REACH) / 2 * np.array([1, 0.5, 0.2])
    lows = np.r_[z[0] - slack[0] - below, z[0] - slack, z[trimmed]][:, None]
    highs = np.r_[z[-1] + slack[0] + above, z[-1] + slack, z[-1 - trimmed]]
    centre, scale = (lows + highs) / 2, (highs - lows) / 2
    noise = (scale**2 - 1 - centre**2) / REFERENCE_SHOTS
    tail = 1 + len(z) // 20
    lost = ((lows - z[:tail]).clip(0) ** 2).sum(axis=1, keepdims=True)
    lost = (lost + ((z[-tail:] - highs[:, None]).clip(0) ** 2).sum(axis=1)) / len(z)
    cost = np.where(scale > 0, lost + np.maximum(noise, _ACCEPTED_NOISE), np.inf)
    best = np.unravel_index(cost.argmin(), cost.shape)  # Of equals, the first is the widest.
    return mean + spread * centre[best], spread * scale[best]
