"""Telling a value that stands alone, such as a mistyped one, from the tail of a skewed column."""

from typing import Any

import numpy as np

from braket_evqkan.arrays import Array


def core(ordered: Array) -> Array:
    """Sorted values without the few at either end that lie further off than the rest are wide."""
    n_rows = len(ordered)
    most, far = 1 + n_rows // 100, 1 + 20 / n_rows
    if n_rows < 8:
        return ordered

    def kept(values: Array) -> int:
        widths = values[-most - 1 : -1] - values[most]
        apart = (np.diff(values[-most - 1 :]) > far * widths) & (widths > 0)
        return n_rows - most + int(apart.argmax()) if apart.any() else n_rows

    return ordered[n_rows - kept(-ordered[::-1]) : kept(ordered)]


def margins(ordered: Array) -> Array:
    """How far below and above sorted values new ones are likely to fall, by the tails' spacing."""
    inner = min(3, len(ordered) - 1)
    gaps = np.array([ordered[inner] - ordered[0], ordered[-1] - ordered[-1 - inner]])
    return np.minimum(gaps / 2, (ordered[-1] - ordered[0]) / 4)


def far_out(targets: Array) -> Any:
    """The rows of `[row, target]` with a cell outside its column's core."""
    low, high = np.array([core(np.sort(column))[[0, -1]] for column in targets.T]).T
    return ((targets < low) | (targets > high)).any(axis=1)


def mistyped(targets: Array, predictions: Array) -> Array:
    """The rows of `[row, target]` with a cell that looks like a typing error.

    The model must miss such a cell by far more than any other. The cell must also be about ten
    times too large or too small, or else lie far out where the features do not point that way.
    """
    flagged = np.zeros(len(targets), bool)
    for y, fitted in zip(targets.T, predictions.T, strict=True):
        miss = np.abs(y - fitted)
        usual = miss <= core(np.sort(miss))[-1]
        low, high = np.quantile(fitted, [0.02, 0.98])
        # Where the features point to that end of the range, a long tail is the likelier cause.
        inward = np.where(y > fitted, fitted < high, fitted > low)
        noise = np.sqrt(np.mean(miss[usual] ** 2))
        leeway = np.where(inward, 0.5 * np.abs(fitted) + 3 * noise, 0.2 * np.abs(fitted))
        tenfold = (np.abs(y / 10 - fitted) < leeway) & (np.abs(y) > 4 * np.abs(fitted))
        tenth = np.abs(y * 10 - fitted) < leeway
        unexpected = far_out(y[:, None]) & inward
        flagged |= ~usual & (miss > y[usual].std()) & (tenfold | tenth | unexpected)
    return flagged
