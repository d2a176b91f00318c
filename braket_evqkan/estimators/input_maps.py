"""Monotone maps from each feature's own units to [0, 1]."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.interpolate import PchipInterpolator

from braket_evqkan.arrays import Array
from braket_evqkan.network import splines
from braket_evqkan.network.chunks import map_chunks

_POINTS = 65
_CHUNK_CELLS = 1 << 17
# Kolmogorov's statistic, times √rows, that a uniform sample passes once in a thousand times.
_UNIFORM_LIMIT = 1.95


@dataclass(frozen=True)
class InputMaps:
    """For each feature, the corners `[2, point]` of a rising broken line, held flat at its ends."""

    corners: tuple[Array, ...]

    @classmethod
    def learn(cls, values: Array) -> Self:
        return cls(tuple(_learn_corners(np.sort(column)) for column in values.T))

    @classmethod
    def identity(cls, n_features: int) -> Self:
        return cls((np.array([[0.0, 1.0], [0.0, 1.0]]),) * n_features)

    def __call__(self, values: Array) -> tuple[Array, Array]:
        """The mapped values, and the rows in which one lay beyond its map's ends."""
        mapped, outside = np.empty(values.shape), np.empty(len(values), bool)
        low, high = np.array([corners[0, [0, -1]] for corners in self.corners]).T

        def fill(rows: slice) -> None:
            block = values[rows]
            outside[rows] = ((block < low) | (block > high)).any(axis=1)
            for feature, corners in enumerate(self.corners):
                mapped[rows, feature] = np.interp(block[:, feature], *corners)

        list(map_chunks(fill, len(values), max(1024, _CHUNK_CELLS // len(self.corners))))
        return mapped, outside

    def straight_lines(self, n_splines: int) -> Array:
        """Coefficients `[feature, spline]` of a straight line in each feature's own units."""
        grid = np.linspace(0, 1, 4 * n_splines)
        shares = [(c[0] - c[0, 0]) / (np.ptp(c[0]) or 1) for c in self.corners]
        lines = [np.interp(grid, c[1], s) for c, s in zip(self.corners, shares, strict=True)]
        return np.array(lines) @ np.linalg.pinv(splines.basis(grid, n_splines)).T

    def to_json(self) -> list[Any]:
        return [corners.tolist() for corners in self.corners]

    @classmethod
    def from_json(cls, document: list[Any]) -> Self:
        maps = tuple(np.array(corners, dtype=float).reshape(2, -1) for corners in document)
        for corners in maps:
            rising = np.isfinite(corners).all() and (np.diff(corners) >= 0).all()
            if not rising or corners[1, 0] < 0 or corners[1, -1] > 1:
                raise ValueError("an input map does not rise from 0 to 1")
        return cls(maps)


def _learn_corners(ordered: Array) -> Array:
    """Min-max for evenly spread values; otherwise halfway between that and their ranks."""
    low, high, n_rows = ordered[0], ordered[-1], len(ordered)
    if low == high:
        return np.array([[low], [0.5]])
    shares = (ordered - low) / (high - low)
    uneven = np.abs(shares - np.linspace(0, 1, n_rows)).max() * np.sqrt(n_rows)
    # Few quantiles, smoothly joined: the noise in a sample's ranks would roughen every spline.
    n_quantiles = int(np.clip(n_rows ** (1 / 3), 3, 16)) + 1
    picks = np.unique(shares[np.linspace(0, n_rows - 1, n_quantiles).round().astype(int)])
    if uneven < _UNIFORM_LIMIT or len(picks) == 2:
        return np.array([[low, high], [0.0, 1.0]])
    ranks = np.searchsorted(shares, picks, "left") + np.searchsorted(shares, picks, "right")
    levels = (picks + (ranks - ranks[0]) / (ranks[-1] - ranks[0])) / 2
    grid = np.linspace(0, 1, _POINTS)
    points = np.clip(low + (high - low) * PchipInterpolator(levels, picks)(grid), low, high)
    points[-1] = high
    return np.array([np.maximum.accumulate(points), grid])
