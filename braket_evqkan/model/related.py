"""Related rows: repeats, near copies and given groups, which a split must not part.

A model that is tested on a copy of a row that it was trained on is rewarded for learning the
noise. But rows also coincide by chance, as in a table of a few categories, and new rows would then
coincide with them too. So rows are copies only if they lie closer than chance allows.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import bdtrc

from braket_evqkan.arrays import Array

# Groups are of use only if some can be held out and the rest still show the whole table.
_LARGEST_SHARE = 0.25
# Rows come in replicates if that leaves at most this many specimens for each row.
_MOST_SPECIMENS = 2 / 3
# Copies differ by at most this share of a typical column's rows; other rows by about 0.4.
_LARGEST_NOISE = 0.07
# A test is made at each of some 100 radii, hence the small level.
_TIMES_CHANCE, _SIGNIFICANCE = 10, 1e-4
# Over 2, so that a gap cannot lie between one step and two steps of a rounded column.
_GAP = 2.1
# Each radius is 2^(1/4) times the last, from the precision of a 32-bit float up.
_RADII = 2.0 ** np.arange(-24, 7, 0.25)
# Distances are measured from so many rows to all others that there are about this many.
_PAIRS, _FEWEST_PROBES = 1_000_000, 16
# Links to this many neighbours hold a cluster of any size together.
_NEIGHBOURS = 8
# Whole weights are read as counts of rows while they add no more rows than this.
_MOST_REPEATS = 100_000


class DistinctRows(NamedTuple):
    """A table's rows as training takes them."""

    positions: Array  # in the table
    weights: Array  # positive, with mean 1
    groups: Array  # from 0 up
    stand_ins: Array  # for each row of the table, which of these it became; -1 for weight 0


class TrainingRows(NamedTuple):
    """A table's distinct rows as the networks read them. Related rows share a group."""

    x: Array
    y: Array
    weights: Array
    groups: Array

    def take(self, rows: Array) -> Self:
        return type(self)(*(each[rows] for each in self))

    def sample(self, size: int) -> Array:
        """The numbers of that many rows, evenly spread, with related ones together."""
        order = np.argsort(self.groups, kind="stable")
        run = len(order) // len(np.unique(self.groups))
        run = min(run, max(size // 100, 1))
        starts = np.linspace(0, len(order) - run, -(-min(size, len(order)) // run)).astype(int)
        return order if size >= len(order) else order[np.unique(starts[:, None] + np.arange(run))]


def distinct_rows(
    features: Array, targets: Array, weights: Array | None = None, groups: Array | None = None
) -> DistinctRows:
    """Sort the rows, find the related ones, and merge each group's exact repeats into a weight.

    The result depends neither on the rows' order, nor on whether a row is repeated or has a whole
    number as its weight. Rows that coincide by chance stay apart, as separate evidence.

    >>> x = np.random.default_rng(0).random((12, 2))
    >>> len(distinct_rows(np.tile(x, (3, 1)), np.tile(x[:, 0], 3)).positions)
    12
    """
    n_rows = len(features)
    rows = _side_by_side(features, targets)
    weights = np.ones(n_rows) if weights is None else weights
    order = np.argsort(rows[:, 0], kind="stable")
    if (np.diff(rows[order, 0]) == 0).any():
        order = np.lexsort([weights, *rows.T[::-1]])
    order = order[weights[order] > 0]
    weights = weights[order]
    if (weights % 1 == 0).all() and weights.sum() <= n_rows + _MOST_REPEATS:
        order = np.repeat(order, weights.astype(int))
        weights = np.ones(len(order))
    given = None if groups is None else groups[order]
    related = related_groups(features[order], targets[order], given)
    merged = np.arange(len(order))
    if related.max() + 1 < len(order):
        merged = _same_rows(np.column_stack([related, rows[order]]))
    first, totals = np.unique(merged, return_index=True)[1], np.bincount(merged, weights)
    stand_ins = np.full(n_rows, -1)
    stand_ins[order] = merged
    return DistinctRows(order[first], totals / totals.mean(), related[first], stand_ins)


def related_groups(features: Array, targets: Array, groups: Array | None = None) -> Array:
    """A number from 0 up for each row, which related rows share.

    `features` is `[row, feature]`. `targets` holds floats, or labels of any other type. Rows with
    the same value in `groups` are related, whatever the data says.

    >>> x = np.random.default_rng(0).random((30, 2))
    >>> related_groups(np.repeat(x, 2, axis=0), np.arange(60.0))[:6].tolist()
    [0, 0, 1, 1, 2, 2]
    """
    n_rows, rows = len(features), _side_by_side(features, targets)
    labels = None if targets.dtype.kind == "f" else rows[:, -1].astype(int)
    merged = np.arange(n_rows) if groups is None else pd.factorize(groups)[0]
    points = np.column_stack([_evened(column) for column in rows.T])
    features = points[:, : features.shape[1]]
    # Replicates are copies in their features alone. A few such rows are mere coincidence.
    for space, most_groups in ((points, n_rows), (features, _MOST_SPECIMENS * n_rows)):
        if not (radius := _copy_radius(space, features.shape[1])):
            continue
        found = _only_copies(_clusters(space, radius), space, radius, labels)
        joined = _join(merged, found)
        # Chance links between the user's groups must not chain them all together.
        largest = max(_LARGEST_SHARE * n_rows, np.bincount(merged).max())
        if found.max() < most_groups and np.bincount(joined).max() <= largest:
            merged = joined
    return merged


def deal_folds(groups: Array, strata: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """A fold for each row. Groups stay whole, and each fold gets its share of every stratum.

    `strata` is a number for each row, such as its target or the position of its class.
    """
    sizes = np.bincount(groups)
    present = np.flatnonzero(sizes)
    order = rng.permutation(present)
    order = order[np.argsort(np.bincount(groups, strata)[order] / sizes[order], kind="stable")]
    folds = np.zeros(len(sizes), int)
    folds[order] = (np.arange(len(order)) + rng.integers(n_folds)) % n_folds
    return folds[groups]


def discounted(weights: Array, groups: Array, sharing: float) -> Array:
    """Rows that share their noise are worth less than as many independent ones (Kish, 1965)."""
    return weights / (1 + sharing * (np.bincount(groups)[groups] - 1))


def correlation(residuals: Array, groups: Array) -> float:
    """Between two rows of one group."""
    sizes, squares = np.bincount(groups)[groups], np.sum(residuals**2, axis=1)
    products = sum(np.sum(np.bincount(groups, each) ** 2) for each in residuals.T) - squares.sum()
    return float(np.clip(products / ((sizes - 1) @ squares + 1e-300), 0, 1))


def _side_by_side(features: Array, targets: Array) -> Array:
    numbers = targets if targets.dtype.kind == "f" else np.unique(targets, return_inverse=True)[1]
    return np.column_stack([features, numbers.reshape(len(features), -1)]).astype(float, copy=False)


def _same_rows(values: Array) -> Array:
    """A number from 0 up for each row of `[row, column]`, which equal rows share."""
    numbers = np.zeros(len(values), np.int64)
    for column in values.T:
        codes, distinct = pd.factorize(column)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
        if numbers[-1] == len(values) - 1:
            break
    return numbers


def _evened(column: Array) -> Array:
    """The column spread over [0, 1] by its deciles, so that a dense core is no cluster."""
    some = np.sort(column[:: 1 + len(column) // 10_000])
    knots = np.unique([column.min(), *some[:: 1 + len(some) // 10], column.max()])
    ranks = np.searchsorted(some, knots, "left") + np.searchsorted(some, knots, "right")
    return np.interp(column, knots, (ranks - ranks[0]) / max(1, np.ptp(ranks)))


def _copy_radius(points: Array, n_features: int) -> float:
    """The distance within which rows lie closer than chance allows, or 0 if there is none.

    Chance makes close pairs in two ways. Ties and categories make as many in a table whose columns
    are shuffled. Columns that depend on each other crowd the rows, but the pairs still grow
    as a power of the distance, as they do further out. Past the noise of copies, they stop growing.
    """
    pairs = _pairs_within(points)
    graded = ((points > 0) & (points < 1)).any(axis=0).sum()

    def reaching(counts: Array) -> Array:
        return np.minimum(np.searchsorted(pairs, counts), len(pairs) - 1)

    # Just past the copies, there are half as many pairs again and a few more.
    outer = np.maximum(reaching(1.5 * pairs + 3) - 1, 0)
    # The power is the dimension of the rows, of which the features may fix the target's.
    wider = 2 * pairs + len(points)
    slope = np.log(8) / np.log(_RADII[reaching(8 * wider)] / _RADII[reaching(wider) - 1])
    dimension = np.clip(slope, 1, max(1, graded - 1))
    # Rounding hides any distance under its step. Rows with equal features may well have near
    # targets, so a finely measured target tells only of exact repeats.
    steps = [np.diff(np.unique(column)).min(initial=1) for column in points.T]
    hidden = np.where(_RADII[0] < _RADII, min(steps[:n_features]), min(steps))
    share = np.minimum(np.maximum(_RADII, hidden) / _RADII[outer], 1) ** dimension
    chance = bdtrc(pairs - 1, np.maximum(pairs, pairs[outer]), share)
    near = max(_LARGEST_NOISE * np.sqrt(graded), _RADII[0]) >= _RADII
    found = near & (share < 1 / _GAP) & (chance < _SIGNIFICANCE)
    if found.any():
        shuffled = np.random.default_rng(0).permuted(points, axis=0)
        found &= pairs > _TIMES_CHANCE * _pairs_within(shuffled)
    return float(_RADII[np.argmin(found * pairs * np.log(share))]) if found.any() else 0


def _pairs_within(points: Array) -> Array:
    """For each radius, the pairs of rows within it. A large table counts those of a few rows."""
    n_probes = min(len(points), max(_FEWEST_PROBES, _PAIRS // len(points)))
    probes = points[np.linspace(0, len(points) - 1, n_probes).round().astype(int)]
    counts = np.zeros(len(_RADII), int)
    for some in np.array_split(probes, 1 + n_probes * len(points) // (2 * _PAIRS)):
        counts += np.searchsorted(np.sort(cdist(some, points), axis=None), _RADII, "right")
    return (counts - n_probes) // 2


def _clusters(points: Array, radius: float) -> Array:
    """A number for each row, which rows share if steps within `radius` lead from one to another."""
    equal = _same_rows(points)
    points = points[np.unique(equal, return_index=True)[1]]
    # Copies differ little in any one column, so an approximate search finds them.
    slack = np.sqrt(points.shape[1]) - 1
    distances, nearest = KDTree(points).query(
        points, 1 + _NEIGHBOURS, eps=slack, distance_upper_bound=radius * np.sqrt(_GAP)
    )
    near = np.isfinite(distances)
    links = coo_array((np.ones(near.sum()), (near.nonzero()[0], nearest[near])), (len(points),) * 2)
    return connected_components(links, directed=False)[1][equal]


def _only_copies(groups: Array, points: Array, radius: float, labels: Array | None) -> Array:
    """Dissolve a group that holds much of the table or most of a class, or whose short steps trace
    a long curve: it is no set of copies."""
    sizes = np.bincount(groups)
    squares = sum(np.bincount(groups, c**2) - np.bincount(groups, c) ** 2 / sizes for c in points.T)
    # Copies lie within the radius of their centre, or within rounding.
    spread_out = squares / sizes > radius**2 + 1e-9
    giant = (spread_out | (sizes > _LARGEST_SHARE * len(groups)))[groups]
    if labels is not None:
        parts = _same_rows(np.column_stack([groups, labels]))
        giant |= 2 * np.bincount(parts)[parts] > np.bincount(labels)[labels]
    return pd.factorize(np.where(giant, -1 - np.arange(len(groups)), groups))[0]


def _join(first: Array, second: Array) -> Array:
    """The groups in which rows that share either number lie together."""
    size = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][first])[0]
