"""Coordinates in which a prior is standard normal, and its waves hardly overlap on the rows."""

from typing import NamedTuple, Self

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.network import splines
from braket_evqkan.training.prior import PARABOLA, Prior

_SAMPLE_ROWS = 1000
# Turning this many waves together costs about as much as a batch of rows does.
_JOINT_WAVES = 128
# A direction that has no slope now gains one as soon as the angles move. So its steps are as short
# as if it had this share of the mean steepness too.
LATENT = 0.3


class Moments(NamedTuple):
    """Each wave's mean square `[group, wave]`, and the mean products of those that are turned
    together, with their flat numbers."""

    squares: Array
    products: list[tuple[Array, Array]]

    @classmethod
    def of(cls, prior: Prior, x: Array) -> Self:
        """On the rows `x`. Even random numbers stand for the features of later layers."""
        x, rng = x[:: -(-len(x) // _SAMPLE_ROWS)], np.random.default_rng(0)
        squares, products = np.zeros(prior.sizes.shape), []
        for groups in prior.blocks:
            smooth = np.empty((len(groups), PARABOLA + 1, len(x)))
            for group, own in zip(groups, smooth, strict=True):
                source = prior.sources[group]
                feature = x[:, source] if source >= 0 else rng.random(len(x))
                seen = splines.values(feature, prior.shapes[group])
                squares[group], own[:] = np.mean(seen**2, axis=0), seen[:, : len(own)].T
            group, wave = np.nonzero(prior.sizes[groups, : PARABOLA + 1])
            numbers, seen = groups[group] * prior.sizes.shape[1] + wave, smooth[group, wave]
            for first in range(0, len(seen), _JOINT_WAVES):
                part = slice(first, first + _JOINT_WAVES)
                products.append((numbers[part], seen[part] @ seen[part].T / len(x)))
        return cls(squares, products)


class Axes:
    """A point is `[axis, direction]`, and `powers` are the axes' mean squares on the rows.

    An axis is one wave. But the constant, lines and parabolas of a layer are turned to their joint
    principal axes, since columns often repeat each other. Each block's axes follow one another.
    """

    def __init__(self, prior: Prior, moments: Moments) -> None:
        roots, spreads = np.sqrt(prior.sizes), np.sqrt(prior.direction_variances)
        self._mean, self._shape = prior.mean, (*roots.shape, len(spreads))
        self._basis, self._variances = prior.shapes * roots[:, None], prior.direction_variances
        self._slots = spreads[:, None] * prior.directions[0].T
        self._spreads = np.outer(roots, spreads)
        powers, self._turns = (prior.sizes * moments.squares).ravel(), []
        for waves, products in moments.products:
            own = roots.flat[waves]
            powers[waves], turn = np.linalg.eigh(products * np.outer(own, own))
            self._turns.append((waves, turn))
        self.powers = powers.clip(0)
        self._block_sizes = np.array([len(block) for block in prior.blocks]) * roots.shape[1]
        self.block_starts = np.cumsum(self._block_sizes) - self._block_sizes

    def curvature(self, steepness: Array, latent: float = 0) -> Array:
        """`[axis, direction]`, where `steepness[block, direction]` is that at a power of 1."""
        steepness = (steepness + latent * steepness.mean(axis=1, keepdims=True)) * self._variances
        return self.powers[:, None] * steepness.repeat(self._block_sizes, axis=0)

    def params(self, point: Array) -> Array:
        turned = self._to_waves(point @ self._slots).reshape(self._shape)
        return self._mean + (self._basis @ turned).ravel()

    def pull(self, d_params: Array) -> Array:
        """The adjoint of `params`."""
        pulled = self._basis.mT @ d_params.reshape(*self._basis.shape[:2], -1)
        return self._to_axes(pulled.reshape(self._spreads.shape) @ self._slots.T)

    def amplitudes(self, point: Array) -> Array:
        return (self._to_waves(point.copy()) * self._spreads).reshape(self._shape)

    def point(self, amplitudes: Array) -> Array:
        """The inverse of `amplitudes`."""
        spreads = np.where(self._spreads > 0, self._spreads, 1)
        return self._to_axes(amplitudes.reshape(spreads.shape) / spreads)

    def by_wave(self, by_axis: Array) -> Array:
        """Share out a figure of each axis among its waves, as `[group, wave]`."""
        shared = by_axis.copy()
        for waves, turn in self._turns:
            shared[waves] = turn**2 @ by_axis[waves]
        return shared.reshape(self._shape[:2])

    def _to_waves(self, values: Array) -> Array:
        for waves, turn in self._turns:
            values[waves] = turn @ values[waves]
        return values

    def _to_axes(self, values: Array) -> Array:
        for waves, turn in self._turns:
            values[waves] = turn.T @ values[waves]
        return values
