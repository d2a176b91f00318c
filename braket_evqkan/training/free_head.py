"""A regression's head with figures that training may change, and the slopes in those figures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import RegressionHead

_TINY_STEP = 1e-30  # Of a complex-step derivative, which has no rounding error.
_LEAST_BEND = 0.3  # At 0 the map has no slope in its bend.
_SAMPLE_ROWS = 1000


class Mapped(NamedTuple):
    """For each `[row, target]`: the value, its slope in the output, and the sinh within it."""

    values: Array
    slopes: Array
    sinh: Array


@dataclass(frozen=True, eq=False)
class FreeHead:
    """A target is `level + size · sinh(bend · output - shift)`, in `units` from its centre.

    The four `free` figures of each target are where its two `ends` lie within the output's
    `ranges`, the log of the bend, and the shift. So whatever they are, the head reaches every
    training target. `typical` is a sample of the targets.
    """

    free: Array
    ends: Array
    ranges: Array
    centres: Array
    units: Array
    typical: Array

    @classmethod
    def near(cls, head: RegressionHead, y: Array, ranges: Array) -> Self:
        """With nearly the map of `head`, for the targets `y[row, target]`."""
        centres, units = np.median(y, axis=0), y.std(axis=0) * (np.ptp(y, axis=0) > 0)
        ends, half = np.array([y.min(axis=0), y.max(axis=0)]), np.ptp(ranges, axis=0) / 2
        places = np.where(
            units > 0, (head.outputs(ends) - ranges.mean(axis=0)) / half, [[-0.5], [0.5]]
        )
        places = places.clip([[-0.99], [-0.98]], [[0.98], [0.99]])
        bend = np.maximum(head.bend, _LEAST_BEND / half)
        free = np.vstack([np.arctanh(places), np.log(bend), bend * head.pivot])
        raw = cls(free, ends, ranges, centres, units, y[:: -(-len(y) // _SAMPLE_ROWS)])
        return replace(raw, ends=raw.standardised(ends), typical=raw.standardised(raw.typical))

    def standardised(self, y: Array) -> Array:
        """The targets in the units of the map. One that is constant becomes 0."""
        return (y - self.centres) / np.where(self.units > 0, self.units, np.inf)

    def moved(self, change: Array) -> Self:
        return replace(self, free=self.free + change.reshape(self.free.shape))

    def fixed(self) -> RegressionHead:
        """The same map, as a model stores it."""
        level, size, bend, shift = self._figures(self.free)
        scale = self.units * size * bend
        spread = np.divide(self.units, scale, out=np.ones(len(scale)), where=scale != 0)
        offset = self.centres + self.units * level
        return RegressionHead(offset, scale, bend, shift / bend, spread, flat=False)

    def __call__(self, outputs: Array) -> Mapped:
        level, size, bend, shift = self._figures(self.free)
        sinh = np.sinh(bend * outputs - shift)
        return Mapped(level + size * sinh, size * bend * np.sqrt(1 + sinh**2), sinh)

    def free_slopes(self, outputs: Array) -> Array:
        """The values' slopes in their own target's free figures, as `[figure, row, target]`."""
        return self._slopes(lambda f: f[0] + f[1] * np.sinh(f[2] * outputs - f[3]))

    def pull(
        self, outputs: Array, mapped: Mapped, d_values: Array, d_slopes: Array | float = 0
    ) -> tuple[Array, Array]:
        """The adjoint of the map at these `outputs`: in them, and in the free figures."""
        (_, slopes, sinh), (_, size, bend, _) = mapped, self._figures(self.free)
        cosh = np.sqrt(1 + sinh**2)
        d_inner = size * (d_values * cosh + d_slopes * bend * sinh)
        d_size = d_values * sinh + d_slopes * bend * cosh
        d_bend = d_inner * outputs + d_slopes * slopes / bend
        sums = np.array([each.sum(axis=0) for each in (d_values, d_size, d_bend, -d_inner)])
        return d_inner * bend, np.sum(self._slopes(np.positive) * sums, axis=1)

    def steepness(self) -> tuple[float, Array]:
        """The mean log of the head's typical slopes, and its own slopes in the free figures."""

        def logs(figures: Array) -> Array:
            level, size, bend, _ = figures
            squares = bend**2 * (size**2 + np.mean((self.typical - level) ** 2, axis=0))
            return np.log(squares + 1e-100) / 2 / len(size)

        return float(logs(self._figures(self.free)).sum()), self._slopes(logs)

    def _figures(self, free: Array) -> Array:
        """The level, size, bend and shift of each target."""
        places = self.ranges.mean(axis=0) + np.ptp(self.ranges, axis=0) / 2 * np.tanh(free[:2])
        bend = np.exp(free[2])
        low, high = np.sinh(bend * places - free[3])
        size = (self.ends[1] - self.ends[0]) / (high - low)
        return np.array([self.ends[0] - size * low, size, bend, free[3]])

    def _slopes(self, function: Callable[[Array], Array]) -> Array:
        """Of a function of the four figures, in each free one."""
        steps = 1j * _TINY_STEP * np.eye(len(self.free))[:, :, None]
        return np.imag([function(self._figures(self.free + step)) for step in steps]) / _TINY_STEP
