"""What the splines are expected to look like, learned along with them.

Each group of splines has a Gaussian prior over curves. It starts as a mix of a straight line in
the feature's own units, a parabola and ever finer waves. `adapted` then moves variance to the
features and shapes that a fit has used, which shrinks useless features towards nothing.
"""

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.input_maps import two_valued
from braket_evqkan.model.model import Model
from braket_evqkan.network import splines

_PARABOLA = 0.55  # Its share of what is not straight.
_DECAY, _ROUGH_DECAY = 2.5, 1.7  # The variance of wave k falls as k to this power.
_UNUSED = 0.02  # Variance shared equally, so that a feature that was shrunk can come back.
_OWN, _COMMON = 0.3, 0.3  # Shares of a group's own fitted shapes, and of those of all groups.
_LATER_CURVES, _LATER_LINES = 0.1, 100.0  # A later layer hands its features on almost for free.
_DETAIL = 0.5  # The variance of sharp detail, beside the 1 of all other shapes.
_COMMON_CATEGORY = 0.15  # The variance of a category's indicator from which it is not rare.
_POOLED = 0.7  # How far the categories of one column are taken to matter alike.
_SAMPLE_ROWS = 2000
_TINY = 1e-12


class Prior:
    """A covariance is `[group, wave, wave]`, over cosine waves less their mean on the data."""

    def __init__(self, model: Model, x: Array, detail: Array | None = None):
        """`detail` is `[feature, spline]`: where each feature is expected to vary sharply."""
        networks = model.networks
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
        lines[:-1] = model.input_maps.straight_lines(size)
        self._line = self._unit_variance(lines[sources], floor=1e-3)
        parabola = self._unit_variance(to_coefficients @ (grid - 0.5) ** 2, floor=3e-4)
        spectrum = np.maximum(np.arange(1.0, size), 2) ** -_DECAY
        ripples = np.diag(2 * spectrum / spectrum.sum())  # A cosine's variance is one half.
        spectrum = np.arange(1.0, size) ** -_ROUGH_DECAY
        self._rough = np.diag(2 * spectrum / spectrum.sum())
        self._curves = _PARABOLA * parabola + (1 - _PARABOLA) * ripples
        self._detail = np.zeros_like(self._line)
        if detail is not None:
            bumps = (self._to_waves * detail[sources, None]) @ self._to_waves.T
            self._detail = _DETAIL * bumps / (self._variance(bumps) + _TINY)

        # A rare category's effect is as large as a common one's, and so explains less variance.
        first = self._sources = sources[self._first]
        self._n_features = network.n_features
        frequency = (x > 0.5).mean(axis=0)
        rarity = np.clip(frequency * (1 - frequency) / _COMMON_CATEGORY, 1 / len(x), 1)
        self._sizes = np.where(two_valued(x), rarity, 1)[first]
        widths = [len(column.feature_names) for column in model.schema.columns]
        columns = np.repeat(np.arange(len(widths)), widths)[first]
        self._columns = columns + len(widths) * (
            np.arange(len(first)) * len(networks) // len(first)
        )
        slopes = splines.basis(grid, size, derivative=1)
        # Shot noise in a later layer's features grows with the slopes of its splines.
        self.steepness = ~self._first[:, None, None] * (slopes.T @ slopes / len(grid))

    def initial(self, curved: float) -> Array:
        """The covariance before any fit, with a share `curved` of it not on straight lines.

        With no share left for lines there is no parabola either, and the waves are rougher.
        """
        covariance = _LATER_CURVES * self._curves + _LATER_LINES * self._line
        shares = self._n_networks * self._sizes / self._sizes.sum()
        covariance[self._first] = shares[:, None, None] * self._mixed(curved)[self._first]
        return covariance

    def adapted(self, curved: float, params: Array) -> Array:
        """The covariance after a fit that ended at `params`."""
        amplitudes = self._to_waves @ params.reshape(self._shape)
        usage, expected = amplitudes @ amplitudes.mT, self._mixed(curved)[self._first]
        used, column = self._variance(usage)[self._first, 0, 0].clip(_TINY), self._columns
        pooled = np.bincount(column, used)[column] / np.bincount(column, self._sizes)[column]
        sizes = self._sizes * np.sqrt(_POOLED * pooled + (1 - _POOLED) * used / self._sizes)
        shares = (1 - _UNUSED) * sizes / sizes.sum() + _UNUSED * self._sizes / self._sizes.sum()
        shares = shares[:, None, None]
        usage = usage[self._first] + _TINY * expected
        own = 2 * usage / np.trace(usage, axis1=1, axis2=2)[:, None, None]
        common = (shares * own).sum(axis=0)
        shapes = (1 - _OWN - _COMMON) * expected + _OWN * own + _COMMON * common
        covariance = self.initial(curved)
        covariance[self._first] = self._n_networks * shares * shapes
        return covariance

    def feature_sizes(self, covariance: Array) -> Array:
        """The standard deviation that `covariance` gives each feature's splines."""
        variances = self._variance(covariance)[self._first, 0, 0]
        return np.sqrt(np.bincount(self._sources, variances, self._n_features) + _TINY)

    def smoothness(self, covariance: Array) -> Array:
        """The penalty matrices on coefficients. They leave constants free."""
        matrices = self._to_waves.T @ np.linalg.inv(covariance) @ self._to_waves
        return (matrices + matrices.mT) / 2

    def directions(self, smoothness: Array, curvature: float) -> Array:
        """Steps `[group, spline, direction]` along which the loss bends about equally.

        `curvature` is the loss's second derivative in one angle.
        """
        hessian = curvature * self._gram + self._waves.mT @ smoothness @ self._waves
        # Where no row lies, a weak penalty is less than the rounding of the rest.
        hessian += 1e-10 * hessian.max(axis=(1, 2), keepdims=True) * np.eye(hessian.shape[1])
        steps = self._waves @ np.linalg.inv(np.linalg.cholesky(hessian)).mT
        constant = np.full((*steps.shape[:2], 1), (curvature * self._n_summed) ** -0.5)
        return np.concatenate([constant, steps], axis=2)

    def _mixed(self, curved: float) -> Array:
        if curved == 1:
            return self._rough + self._detail
        return (1 - curved) * self._line + curved * self._curves + self._detail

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
