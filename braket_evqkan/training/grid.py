"""Whether a model's residuals ask for a finer grid or for room to make a step, and where."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree

from braket_evqkan.arrays import Array
from braket_evqkan.model.input_maps import Jump, two_valued
from braket_evqkan.network import Network, splines
from braket_evqkan.network.architecture import MAX_SPLINES

# Standard deviations by which residuals must agree within narrow bins of one feature.
_EVIDENCE = 4.5
_JUMP_EVIDENCE, _FEWEST_LEVELS, _MOST_JUMPS = 3.6, 10, 8
_MOST_ROWS, _MOST_OUTPUTS = 20_000, 4
# A step of training takes about this many products with the prior, which grow as the grid squared.
_MOST_WORK = 8_000_000
# A row is sharp if the model misses it by this many times the noise between neighbours.
_SHARP = 20.0
_SHARP_FEATURES = 3


class FinerGrid(NamedTuple):
    """A grid to try, on the evidence of detail that is `shared` by many rows, or of `sharp` ones.

    `detail` is `[feature, spline]`, as `Prior` takes it.
    """

    n_splines: int
    detail: Array
    shared: bool
    sharp: Array


def finer_grid(
    network: Network, x: Array, residuals: Array, relevance: Array, *, numeric: bool
) -> FinerGrid | None:
    """From the residuals `[row, output]`, in standard deviations, of rows that were trained on."""
    most = min(MAX_SPLINES, int(np.sqrt(_MOST_WORK / network.n_params * network.n_splines)))
    if most < 1.5 * network.n_splines:
        return None
    sharp = _sharp_rows(x, residuals, relevance) if numeric else np.zeros(len(x), bool)
    x, residuals = _sample(x, residuals)
    graded = _graded(x)
    sizes = np.unique(np.minimum(most, network.n_splines * np.array([2, 4, 8, 16])))
    if not len(graded):
        return None
    evidence = np.transpose([_agreement(x[:, k], residuals, sizes) for k in graded])
    asking = graded[evidence.max(axis=0) > _EVIDENCE]
    if shared := bool(len(asking)):
        size = int(sizes[evidence.max(axis=1).argmax()])
    elif sharp.any():
        asking = np.intersect1d(graded, np.flatnonzero(relevance > 0.3))
        levels = max((len(np.unique(x[:, k])) for k in asking), default=0)
        size = int(np.clip(3 * levels, sizes[0], min(most, 8 * network.n_splines)))
    if not len(asking):
        return None
    detail = np.zeros((x.shape[1], size))
    for feature in asking:
        basis = splines.basis(x[:, feature], size)
        shown = ((basis.T @ residuals) ** 2).sum(axis=1) / (1e-3 + (basis**2).sum(axis=0))
        excess = (np.convolve(shown, np.full(5, 0.2), "same") - residuals.var(axis=0).sum()).clip(0)
        detail[feature] = excess / (excess.max() or 1) + 1e-3
    return FinerGrid(size, detail, shared, sharp)


def resampled(detail: Array | None, n_splines: int) -> Array | None:
    """The same detail, for another grid."""
    if detail is None:
        return None
    new, old = np.linspace(0, 1, n_splines), np.linspace(0, 1, detail.shape[1])
    return np.array([np.interp(new, old, each) for each in detail])


def jumps(n_splines: int, x: Array, residuals: Array) -> list[Jump]:
    """The thresholds across which the residuals `[row, output]` change at once.

    A spline rounds a step off, which leaves residuals of one sign before it and of the other after.
    """
    found, (x, residuals) = [], _sample(x, residuals)
    graded = _graded(x)
    needed = _JUMP_EVIDENCE + 0.3 * np.log(max(1, len(graded) / 6))
    for feature in graded:
        levels, sums = _sums_by_level(x[:, feature], residuals)
        width = max(_FEWEST_LEVELS, len(levels) // (2 * n_splines))
        if len(levels) < 4 * width:
            continue
        taper = np.arange(1, width + 1)
        contrast = np.r_[-taper, taper[::-1]]
        windows = sliding_window_view(sums, 2 * width, axis=1)
        # Half the variance is the window's own, so that one stray row makes no step.
        overall = (sums**2).mean(axis=1, keepdims=True) * (contrast @ contrast)
        variances = (windows**2 @ contrast**2 + overall) / 2
        evidence = (np.abs(windows @ contrast) / np.sqrt(variances + 1e-300)).max(axis=0)
        while evidence[k := int(evidence.argmax())] > needed:
            # The ratio says that there is a step, and the plain contrast where it is.
            near = slice(max(0, k - width // 2), k + width // 2 + 1)
            at = near.start + np.abs(windows[:, near] @ contrast).max(axis=0).argmax() + width
            found.append((evidence[k], Jump(feature, levels[at - 1], levels[at])))
            evidence[max(0, k - 3 * width) : k + 3 * width] = 0
    return [jump for _, jump in sorted(found, reverse=True)[:_MOST_JUMPS]]


def neighbour_correlation(x: Array, residuals: Array) -> float:
    """How alike the residuals of nearest rows are: not at all, if only noise is left."""
    signs = np.tanh(residuals / (np.abs(residuals).mean(axis=0) + 1e-300))
    rows, nearest = _nearest(x)
    alike = np.mean(signs[rows, None] * signs[nearest]) - np.mean(signs.mean(axis=0) ** 2)
    return float(alike / (signs.var(axis=0).mean() or 1))


def _sample(x: Array, residuals: Array) -> tuple[Array, Array]:
    some = slice(None, None, -(-len(x) // _MOST_ROWS))
    worst = np.argsort(-residuals[some].var(axis=0))[:_MOST_OUTPUTS]
    return x[some], residuals[some][:, worst]


def _graded(x: Array) -> Array:
    return np.flatnonzero(~two_valued(x))


def _sums_by_level(values: Array, residuals: Array) -> tuple[Array, Array]:
    """Rows with one value count as one, since they often share more than that value."""
    levels, level = np.unique(values, return_inverse=True)
    return levels, np.array([np.bincount(level, column) for column in residuals.T])


def _nearest(x: Array) -> tuple[Array, Array]:
    """Some of the rows, and the two others that are nearest to each."""
    rows = np.arange(0, len(x), -(-len(x) // 400))
    found = KDTree(x).query(x[rows], 3, eps=1.0)[1]
    # Among rows at one place, a row need not be its own nearest.
    others = np.argsort(found == rows[:, None], axis=1, kind="stable")[:, :2]
    return rows, np.take_along_axis(found, others, axis=1)


def _agreement(values: Array, residuals: Array, sizes: Array) -> list[float]:
    """For each number of bins, the sum of the products of residuals that share a bin.

    It is in its own standard deviations.
    """
    levels, sums = _sums_by_level(values, residuals)
    squares, found = sums * sums, []
    for n_bins in sizes:
        starts = np.flatnonzero(np.diff((levels * n_bins).astype(int), prepend=-1))
        total = np.sum(np.add.reduceat(sums, starts, axis=1) ** 2) - squares.sum()
        variance = 2 * (np.sum(np.add.reduceat(squares, starts, axis=1) ** 2) - np.sum(squares**2))
        found.append(total / np.sqrt(abs(variance) + 1e-6 * squares.sum() ** 2 + 1e-300))
    return found


def _sharp_rows(x: Array, residuals: Array, relevance: Array) -> Array:
    """The few rows of a peak or a wall, in data that is otherwise nearly free of noise."""
    sizes = np.abs(residuals).max(axis=1)
    if len(x) < 8 or sizes.max() < 0.2 or np.count_nonzero(relevance > 0.3) > _SHARP_FEATURES:
        return np.zeros(len(x), bool)
    rows, nearest = _nearest(x * relevance)
    noise = np.median(np.abs(residuals[rows] - residuals[nearest].mean(axis=1)).max(axis=1))
    fewest = max(_SHARP * noise, 0.15 * sizes.max(), np.quantile(sizes, 0.75))
    sharp = sizes > fewest
    # Their neighbours are on the flanks, which are no easier to predict.
    if sharp.any():
        sharp[KDTree(x * relevance).query(x[sharp] * relevance, min(5, len(x) // 4))[1]] = True
    return sharp
