"""Telling a mistyped value from a true one that stands alone, as a peak or a long tail does."""

import numpy as np

from braket_evqkan.arrays import Array

_FEWEST_ROWS, _SMALL_TABLE = 8, 150
# How often a tail like that of the other misses may leave such a gap by chance. A value that
# would fit with its decimal point moved needs less evidence.
_CHANCE, _CHANCE_IF_TENFOLD = 0.004, 0.12
_TAIL_ROWS, _NEIGHBOURS = 20, 3
# A prediction is precise if the model's misses are under this share of it.
_PRECISE = 0.12
# Features that differ by this much of their range make two rows strangers.
_STRANGERS = 0.2


def core(ordered: Array) -> Array:
    """Sorted values without the few at either end that lie further off than the rest are wide."""
    n_rows = len(ordered)
    most, far = 1 + n_rows // 100, 1 + 20 / n_rows
    if n_rows < _FEWEST_ROWS:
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


def far_out(values: Array) -> Array:
    """The cells of `[row, column]` that lie outside their column's core."""
    low, high = np.array([core(np.sort(column))[[0, -1]] for column in values.T]).T
    return (values < low) | (values > high)


def doubtful(targets: Array, predictions: Array) -> Array:
    """The rows of `[row, target]` that deserve to be judged by a model that has not seen them."""
    doubted = np.zeros(len(targets), bool)
    for y, predicted in zip(targets.T, predictions.T, strict=True):
        doubted |= _Misses(y, predicted).standing_out()
        # In a small table, one wrong value spoils the predictions for the others too.
        if _FEWEST_ROWS <= len(y) <= _SMALL_TABLE:
            second, worst = np.argsort(sizes := np.abs(y - predicted))[-2:]
            large = abs(y[worst]) > 4 * abs(predicted[worst]) and sizes[worst] > y.std()
            doubted[worst] |= large and sizes[worst] > 1.6 * sizes[second]
    return doubted


def mistyped(x: Array, targets: Array, predictions: Array, relevance: Array | float = 1) -> Array:
    """The rows of `[row, target]` that stand out, and that the rows around them contradict.

    `predictions` should come from a model that did not see such rows. Nearness is measured in the
    features `x`, which lie in [0, 1], each times its `relevance` of at most 1.
    """
    flagged, places = np.zeros(len(x), bool), x * relevance
    for y, predicted in zip(targets.T, predictions.T, strict=True):
        misses = _Misses(y, predicted)
        for row in np.flatnonzero(misses.standing_out()).tolist():
            flagged[row] |= misses.contradicted(row, places)
    return flagged


class _Misses:
    """A model's misses of one target: as ratios if the noise grows with it, else as differences."""

    def __init__(self, y: Array, predicted: Array) -> None:
        self.y, self.predicted = y, predicted
        self.values, self.sizes, self.relative = y, np.abs(y - predicted), False
        self.most = 1 + len(y) // 40
        if y.min() > 0 and len(y) >= _FEWEST_ROWS:
            # Models are fitted to differences, so the ratios of the least values say little.
            lifted = y + np.median(y) / 2
            ratios = np.abs(np.log(lifted / (np.maximum(predicted, y.min()) + np.median(y) / 2)))
            usual = [np.sort(each)[: -self.most].mean() for each in (ratios, self.sizes)]
            # Laplace's likelihood of either view.
            if usual[0] * np.exp(np.log(lifted).mean()) < usual[1]:
                self.values, self.sizes, self.relative = np.log(lifted), ratios, True

    def standing_out(self) -> Array:
        """Hill's estimate of how heavy the misses' tail is says how wide a gap it may leave."""
        found, order = np.zeros(len(self.y), bool), np.argsort(-self.sizes)
        spread = self.values[order[self.most :]].std() if len(order) >= _FEWEST_ROWS else 0
        if not spread:
            return found
        logs = np.log(self.sizes[order] + 1e-9 * spread)
        rest = self.y[order[self.most :]]
        low, high = rest.min() - rest.std() / 2, rest.max() + rest.std() / 2
        n_tail, noise = min(_TAIL_ROWS, len(order) // 3), np.quantile(self.sizes, 0.8)
        for count, row in enumerate(order[: min(self.most, 200)], 1):
            gap = logs[count - 1] - logs[count]
            heaviness = np.mean(logs[count : count + n_tail] - logs[count + n_tail]) + 0.01
            chance = (1 + gap / heaviness / n_tail) ** -n_tail
            if self._tenfold(row, noise):
                clear = self._precise(row, noise) and gap > np.log(3)
                # Any value near zero is a tenth of something, so only a large one tells much.
                large = abs(self.y[row]) > abs(self.predicted[row])
                found[order[:count]] |= clear or chance < (_CHANCE_IF_TENFOLD if large else _CHANCE)
            # A value like other rows' may owe its miss to an empty or unmeasured feature.
            elif self.sizes[row] > spread and not low <= self.y[row] <= high:
                found[order[:count]] |= chance < _CHANCE
        return found & (self.sizes > 0.2 * spread)

    def contradicted(self, row: int, places: Array) -> bool:
        """Whether the row has neighbours, and the model has no unusual trouble with those."""
        offsets = np.delete(places, row, axis=0) - places[row]
        near = np.argsort(np.einsum("ij,ij->i", offsets, offsets))[:_NEIGHBOURS]
        trouble = np.delete(self.sizes, row)[near].max()
        beyond = np.maximum(offsets.min(axis=0), -offsets.max(axis=0)).max()
        if beyond > _STRANGERS or self._crowns(row, near[:2]):
            return False
        if self._precise(row, trouble) and self._tenfold(row, trouble):
            return True
        usual, spread = np.median(self.sizes), np.delete(self.values, row).std()
        # Past the last of the other rows, a slight turn may be the foot of a wall.
        if beyond > 0:
            return bool(trouble < max(1.5 * usual, 0.02 * spread))
        return bool(trouble < max(6 * usual, 0.15 * spread))

    def _crowns(self, row: int, near: Array) -> bool:
        """Whether the `near` ones of the other rows are the summit of a steep rise towards it."""
        others = np.delete(self.y, row) * np.sign(self.y[row] - self.predicted[row])
        low, high = np.quantile(others, [0.25, 0.75])
        return bool(others[near].min() >= max(np.sort(others)[-2], high + 4 * (high - low)))

    def _precise(self, row: int, noise: float) -> bool:
        return bool(noise < _PRECISE * (1 if self.relative else abs(self.predicted[row])))

    def _tenfold(self, row: int, noise: float) -> bool:
        """Whether the value would fit with its decimal point moved by one place."""
        if self.relative:
            off = abs(np.log(self.y[row] / max(self.predicted[row], self.y.min())))
            return bool(abs(off - np.log(10)) < max(3 * noise, 0.3) and noise < 0.6)
        predicted = self.predicted[row]
        miss = np.abs(self.y[row] * np.array([0.1, 10]) - predicted).min()
        return bool(miss < max(2.5 * noise, 0.25 * abs(predicted)) and 1.5 * noise < abs(predicted))
