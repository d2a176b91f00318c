"""What the splines are expected to look like, learned along with them.

Each group of splines has a Gaussian prior over curves. It starts as a mix of a straight line in
the feature's own units, a parabola and ever finer waves. `adapted` then moves variance to the
features and shapes that a fit has used, which shrinks useless features towards nothing.
"""

from collections.abc import Sequence

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.network import Network, splines

_PARABOLA = 0.55  # Its share of what is not straight.
_DECAY = 2.5  # The variance of wave k falls as k to this power.
_UNUSED = 0.02  # Variance shared equally, so that a feature that was shrunk can come back.
_OWN, _COMMON = 0.3, 0.3  # Shares of a group's own fitted shapes, and of those of all groups.
_LATER_CURVES, _LATER_LINES = 0.1, 100.0  # A later layer hands its features on almost for free.
_SAMPLE_ROWS = 2000
_TINY = 1e-12


class Prior:
    """A covariance is `[group, wave, wave]`, over cosine waves less their mean on the data."""

    def __init__(self, networks: Sequence[Network], x: Array, straight: Array | None = None):
        """`straight` holds, for each feature, the coefficients of a line in its own units."""
        network, size = networks[0], networks[0].n_splines
        self._shape, self._n_networks = (-1, size, network.n_slots), len(networks)
        self._n_summed = network.n_features if network.wiring == "dense" else 1
        grid = np.linspace(0, 1, 4 * size)
        to_coefficients = splines.fitted_to(size, len(grid))
        waves = to_coefficients @ np.cos(np.pi * grid[:, None] * np.arange(size))
        self._to_waves = np.linalg.inv(waves)[1:]

        # An even grid, as source -1, stands for the later layers' features.
        n_later = (network.n_layers - 1) * len(network.group_features(1))
        sources = np.tile(np.r_[network.group_features(0), np.full(n_later, -1)], len(networks))
        self._first = sources >= 0
        sample = x[:: -(-len(x) // _SAMPLE_ROWS)]
        means, grams = zip(*(_moments(values, size) for values in (*sample.T, grid)), strict=True)
        self._waves = (waves[:, 1:] - (np.array(means) @ waves[:, 1:])[:, None])[sources]
        self._gram = self._waves.mT @ np.array(grams)[sources] @ self._waves

        lines = np.tile(splines.straight_line(size), (network.n_features + 1, 1))
        if straight is not None:
            lines[:-1] = straight
        self._line = self._unit_variance(lines[sources], floor=1e-3)
        parabola = self._unit_variance(to_coefficients @ (grid - 0.5) ** 2, floor=3e-4)
        spectrum = np.maximum(np.arange(1.0, size), 2) ** -_DECAY
        ripples = np.diag(2 * spectrum / spectrum.sum())  # A cosine's variance is one half.
        self._curves = _PARABOLA * parabola + (1 - _PARABOLA) * ripples
        slopes = splines.basis(grid, size, derivative=1)
        # Shot noise in a later layer's features grows with the slopes of its splines.
        self.steepness = ~self._first[:, None, None] * (slopes.T @ slopes / len(grid))

    def initial(self, curved: float) -> Array:
        """The covariance before any fit, with a share `curved` of it not on straight lines."""
        later = _LATER_CURVES * self._curves + _LATER_LINES * self._line
        first = self._mixed(curved) * self._n_networks / self._first.sum()
        return np.where(self._first[:, None, None], first, later)

    def adapted(self, curved: float, params: Array) -> Array:
        """The covariance after a fit that ended at `params`."""
        amplitudes = self._to_waves @ params.reshape(self._shape)
        usage, expected = amplitudes @ amplitudes.mT, self._mixed(curved)[self._first]
        sizes = np.sqrt(self._variance(usage)[self._first].clip(_TINY))
        shares = (1 - _UNUSED) * sizes / sizes.sum() + _UNUSED / len(sizes)
        usage = usage[self._first] + _TINY * expected
        own = 2 * usage / np.trace(usage, axis1=1, axis2=2)[:, None, None]
        common = (shares * own).sum(axis=0)
        shapes = (1 - _OWN - _COMMON) * expected + _OWN * own + _COMMON * common
        covariance = self.initial(curved)
        covariance[self._first] = self._n_networks * shares * shapes
        return covariance

    def smoothness(self, covariance: Array) -> Array:
        """The penalty matrices on coefficients. They leave constants free."""
        matrices = self._to_waves.T @ np.linalg.inv(covariance) @ self._to_waves
        return (matrices + matrices.mT) / 2

    def directions(self, smoothness: Array, curvature: float) -> Array:
        """Steps `[group, spline, direction]` along which the loss bends about equally.

        `curvature` is the loss's second derivative in one angle.
        """
        hessian = curvature * self._gram + self._waves.mT @ smoothness @ self._waves
        steps = self._waves @ np.linalg.inv(np.linalg.cholesky(hessian)).mT
        constant = np.full((*steps.shape[:2], 1), (curvature * self._n_summed) ** -0.5)
        return np.concatenate([constant, steps], axis=2)

    def _mixed(self, curved: float) -> Array:
        return (1 - curved) * self._line + curved * self._curves

    def _unit_variance(self, coefficients: Array, floor: float) -> Array:
        amplitudes = coefficients @ self._to_waves.T
        covariance = amplitudes[..., :, None] * amplitudes[..., None, :]
        return covariance / (self._variance(covariance) + floor)

    def _variance(self, covariance: Array) -> Array:
        """Of each group's curves, over the data."""
        return (self._gram * covariance).sum(axis=(1, 2), keepdims=True)


def _moments(values: Array, n_splines: int) -> tuple[Array, Array]:
    basis = splines.basis(values, n_splines)
    return basis.mean(axis=0), basis.T @ basis / len(basis)
