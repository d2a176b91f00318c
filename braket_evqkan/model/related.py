"""Related rows: repeats, near copies and replicates, which a split must not part.

A model that is tested on a copy of a row that it was trained on is rewarded for learning the
noise. But rows also coincide by chance, as in a table of a few categories, and new rows would then
coincide with them too. So every rule here asks for more coincidence than chance explains.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.special import bdtr

from braket_evqkan.arrays import Array

# Groups are of use only if some can be held out and the rest still show the whole table.
_FEWEST_GROUPS, _LARGEST_SHARE = 10, 0.25
_TIMES_CHANCE = 10.0
# A column with this many values is a measurement, and not the levels of a factor.
_MANY_VALUES = 20
_MOST_REPLICATES = 12
# Near copies differ by at most this many standard deviations in a typical column.
_LARGEST_NOISE = 0.3
_NEIGHBOURS, _FEWEST_CLUSTERS, _MOST_COPIES = 6, 5, 6
# Over 2, so that a gap cannot lie between one step and two steps of a rounded column.
_GAP = 2.1
_PROBES, _PROBE_ROWS = 8, 500
# Whole weights are read as counts of rows while they add no more rows than this.
_MOST_REPEATS = 100_000


class DistinctRows(NamedTuple):
    """A table's rows as training takes them."""

    positions: Array  # in the table
    weights: Array  # positive, with mean 1
    groups: Array  # from 0 up
    stand_ins: Array  # for each row of the table, which of these it became; -1 for weight 0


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
    for found in _coincidences(rows, features.shape[1]):
        if found.max() + 1 < n_rows:
            joined = _join(merged, _without_giants(found, labels))
            # Chance links between the user's groups must not chain them all together.
            if np.bincount(joined).max() <= max(_LARGEST_SHARE * n_rows, np.bincount(merged).max()):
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


def _coincidences(rows: Array, n_features: int) -> Iterator[Array]:
    """Groupings of rows whose first columns are features and whose others are targets."""
    n_rows = len(rows)
    counts = [np.bincount(pd.factorize(column)[0]) for column in rows.T]
    levels = np.array([len(each) for each in counts[:n_features]])
    agreement = np.array([_pair_share(each) for each in counts])
    n_measured = np.count_nonzero(levels >= _MANY_VALUES)
    features = rows[:, :n_features]

    def beyond_chance(sizes: Array, agreement: Array) -> bool:
        return bool(_pair_share(sizes) > _TIMES_CHANCE * agreement.prod())

    def replicated(sizes: Array) -> bool:
        few_each = len(sizes) >= max(_MANY_VALUES, n_rows / _MOST_REPLICATES)
        return bool(few_each and np.mean(sizes > 1) > 0.75)

    replicates = _same_rows(features)
    if len(sizes := np.bincount(replicates)) < n_rows:
        repeats = _same_rows(np.column_stack([replicates, rows[:, n_features:]]))
        copies = np.bincount(repeats)
        always_alike = _pair_share(copies) > 0.95 * _pair_share(sizes)
        # Where categories alone fix the target, new rows will be such repeats too.
        lookup = always_alike and levels.max() <= 2
        if (beyond_chance(copies, agreement) and not lookup) or (n_measured and always_alike):
            yield repeats
        unlikely = len(sizes) >= _FEWEST_GROUPS and beyond_chance(sizes, agreement[:n_features])
        if unlikely or (n_measured and replicated(sizes)):
            yield replicates
    # A specimen's replicates may differ in a column such as the replicate's number or its date.
    shared = np.flatnonzero((levels >= _MANY_VALUES // 2) & (levels <= 0.6 * n_rows))
    differing = n_measured - np.count_nonzero(levels[shared] >= _MANY_VALUES)
    if 1 < len(shared) < n_features and differing <= 2:
        sizes = np.bincount(specimens := _same_rows(rows[:, shared]))
        if replicated(sizes) and beyond_chance(sizes, agreement[shared]):
            yield specimens
    if n_measured:
        near = _near_copies(rows)
        # Replicates may lie near each other in their features alone.
        yield _near_copies(features) if n_measured > 1 and near.max() + 1 == n_rows else near


def _pair_share(sizes: Array) -> float:
    """The share of all pairs of rows that lie in one group."""
    return float(sizes @ (sizes - 1) / max(1, sizes.sum() * (sizes.sum() - 1)))


def _without_giants(groups: Array, labels: Array | None) -> Array:
    """Dissolve a group that holds much of the table, or most of a class: it is no copy."""
    giant = np.bincount(groups)[groups] > _LARGEST_SHARE * len(groups)
    if labels is not None:
        parts = _same_rows(np.column_stack([groups, labels]))
        giant |= 2 * np.bincount(parts)[parts] > np.bincount(labels)[labels]
    return pd.factorize(np.where(giant, -1 - np.arange(len(groups)), groups))[0]


def _join(first: Array, second: Array) -> Array:
    """The groups in which rows that share either number lie together."""
    size = first.max() + second.max() + 2
    links = coo_array((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][first])[0]


def _near_copies(values: Array) -> Array:
    """Tight clusters of rows, if a gap in the distances sets them apart from mere neighbours."""
    alone, equal = np.arange(len(values)), _same_rows(values)
    points = values[np.unique(equal, return_index=True)[1]]
    low, high = points.min(axis=0), points.max(axis=0)
    graded = ((points > low) & (points < high)).any(axis=0)
    if len(points) < 2 * _FEWEST_CLUSTERS or not graded.any():
        return alone
    bulk = np.ptp(np.quantile(points[:: 1 + len(points) // 10_000], [0.02, 0.98], axis=0), axis=0)
    # About a standard deviation, but proof against a stray value.
    spread = np.where(graded & (bulk > 0), bulk, high - low) / 3.5
    points = (points - low) / np.where(spread > 0, spread, 1)
    reach = _LARGEST_NOISE * np.sqrt(2 * graded.sum())
    if len(points) > 2 * _PROBES * _PROBE_ROWS and _clusters(_probe(points), reach) is None:
        return alone
    found = [_clusters(points, reach)]
    if len(points) <= _PROBES * _PROBE_ROWS:
        found.append(_cliques(points, reach))
    return reduce(_join, (each[equal] for each in found if each is not None), alone)


def _probe(points: Array) -> Array:
    """A few neighbourhoods of a large table. A random sample would part the copies."""
    centres = points[np.linspace(0, len(points) - 1, _PROBES).astype(int)]
    distances = np.einsum("ij,ij->i", points, points) - 2 * centres @ points.T
    return points[np.unique(np.argpartition(distances, _PROBE_ROWS)[:, :_PROBE_ROWS])]


def _clusters(points: Array, reach: float) -> Array | None:
    """Cut the points' shortest spanning tree where its links pause in length.

    Among points scattered along a line, `-log(share of links longer than r)` grows in proportion
    to `r`, and in more dimensions it grows faster. Past the size of the copies' noise it stalls.
    """
    n_points, n_columns = points.shape
    # Copies differ little in any one column, so an approximate search finds them.
    slack = max(0.0, np.sqrt(n_columns) - 1)
    distances, nearest = KDTree(points).query(
        points, range(2, 2 + _NEIGHBOURS), eps=slack, distance_upper_bound=_GAP * reach
    )
    near = np.isfinite(distances)
    ends = np.array([near.nonzero()[0], nearest[near]], np.int32)  # As SciPy 1.16 needs them.
    links = (np.maximum(distances[near], 1e-12), ends)
    tree = minimum_spanning_tree(coo_array(links, (n_points, n_points))).tocoo()
    lengths = np.sort(tree.data)
    radii = reach * 2.0 ** -np.arange(0, 40, 0.25)
    within, beyond = (np.searchsorted(lengths, r, "right") for r in (radii, _GAP * radii))
    growth = np.log1p(-beyond / n_points) / np.log1p(-np.maximum(within, 1) / n_points)
    on_a_line = 1 - (1 - within / n_points) ** (_GAP - 1)
    stalled = (growth < 1.6) & (bdtr(beyond - within, n_points - within, on_a_line) < 1e-4)
    # Radii that cut the same links give the same clusters: try the largest of them.
    candidates = np.flatnonzero(stalled & (np.diff(within, prepend=-1) != 0))
    for radius in radii[candidates[np.argsort(growth[candidates], kind="stable")]]:
        short = tree.data <= radius * np.sqrt(_GAP)
        kept = coo_array((tree.data[short], (tree.row[short], tree.col[short])), tree.shape)
        clusters = connected_components(kept, directed=False)[1]
        # A dense curve falls into pieces too, wherever no point's few neighbours span a link.
        if _are_copies(points, clusters, min(radius, 5 * np.quantile(kept.data, 0.99)), reach):
            return clusters
    return None


def _cliques(points: Array, reach: float) -> Array | None:
    """Find noisier copies, which leave no clear gap, if each point has the same number of them.

    Among scattered points, `k · log(distance to neighbour k + 1 / that to neighbour k)` has the
    same mean for every `k`. It peaks where `k` is the number of a point's copies.
    """
    n_points, tree = len(points), KDTree(points)
    some = points[:: 1 + n_points // 100]
    close = np.isfinite(tree.query(some, [2], distance_upper_bound=reach)[0])
    if n_points < 2 * _MANY_VALUES or close.mean() < 0.75:
        return None
    distances, nearest = tree.query(points, 3 * _MOST_COPIES + 1)
    logs = np.log(np.maximum(distances[:, 1:], 1e-12))
    steps = np.minimum(np.arange(1, 3 * _MOST_COPIES) * np.diff(logs), 5).mean(axis=0)
    k = 1 + int(steps[: _MOST_COPIES - 1].argmax())
    if steps[k - 1] < (1.2 + 5 / np.sqrt(n_points)) * steps[k : 3 * k + 2].mean():
        return None
    # A grid has such a peak too, but there a point's neighbours are not each other's.
    near = nearest[:, : k + 1]
    members = np.sort(near)
    closed = (members[members] == members[:, None]).all(axis=(1, 2))
    if closed.mean() < 0.7 / k or np.median(distances[:, k]) > reach:
        return None
    # Link a point to its nearest, and to those that count it among their own near ones.
    linked = (near[near] == near[:, :1, None]).any(axis=2)
    linked[:, 1] = True
    links = coo_array((np.ones(linked.sum()), (linked.nonzero()[0], near[linked])), (n_points,) * 2)
    cliques: Array = connected_components(links, directed=False)[1]
    return cliques if cliques.max() + 1 >= _MANY_VALUES else None


def _are_copies(points: Array, clusters: Array, radius: float, reach: float) -> bool:
    """Whether the clusters are many and tight, unlike blobs, a dense core or pieces of a curve."""
    sizes = np.bincount(clusters)
    several = sizes[sizes > 1]
    if len(sizes) < _MANY_VALUES or several.sum() < _FEWEST_CLUSTERS * several.max():
        return False
    centres = np.column_stack([np.bincount(clusters, column) / sizes for column in points.T])
    offsets = np.linalg.norm(points - centres[clusters], axis=1)[sizes[clusters] > 1]
    widest = radius if sizes.mean() <= _MOST_REPLICATES else min(radius, reach / 8)
    return bool(np.quantile(offsets, 0.75) <= widest)
