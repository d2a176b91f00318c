"""The map from outputs to targets. A target that uses little of its output drowns in shot noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from braket_evqkan.arrays import Array
from braket_evqkan.model.extremes import margins
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.presets import REFERENCE_SHOTS, output_ranges
from braket_evqkan.network import Network
from braket_evqkan.network.architecture import MAX_QUBITS

# Outputs saturate, so the ends of a target's range go a little inside theirs.
_REACH = 0.96
# A model that needs no shots keeps its targets within this share of that.
_EXACT_REACH = 0.75
# Shot noise up to this share of a target's variance is accepted for the sake of a straighter map.
_ACCEPTED_NOISE = 0.009
# The same, for the sake of serving several targets with one set of shots.
_ACCEPTED_SHARED_NOISE = 0.014
# Targets that share a network must be within its reach in this share of the rows.
_SHARED_ROWS = 0.97
# Distances from the median, in standard deviations, at which the map may start to bend.
_KNEES = (8, 5, 3.5, 2.5, 2, 1.5, 1)
# The same for a skew. Zeros would be likeliest with no width, so the last one is a limit.
_SKEW_KNEES = (*_KNEES, 0.7, 0.5, 0.35, 0.25)
# A head that bends sooner multiplies the errors at a table's largest rows.
_LEAST_HEAD_KNEE = 2
_SKEW_ROWS = 2000


class _Map(NamedTuple):
    offset: float
    scale: float
    bend: float
    pivot: float
    outputs: Array
    gains: Array  # Each row's squared slope, in standard deviations of the target.

    def noise(self, crowding: float = 1) -> float:
        """Shot noise as a share of the target's variance, if the outputs shrink by `crowding`."""
        return float(np.mean((crowding**2 - self.outputs**2) * self.gains)) / REFERENCE_SHOTS


class Skew(NamedTuple):
    """`arcsinh((y - pivot) / width)` is nearly normal. An infinite width is no bend."""

    pivot: float
    width: float


def skew(y: Array, least_knee: float = 0) -> Skew:
    """The likeliest one (Box and Cox, 1964), with a width of at least that many deviations."""
    if not (np.ptp(y) and y.std()):
        return Skew(y[0], np.inf)
    y, spread = np.sort(y)[np.linspace(0, len(y) - 1, min(len(y), _SKEW_ROWS)).astype(int)], y.std()

    def cost(skew: Skew) -> float:
        shifted = (y - skew.pivot) / skew.width
        return float(
            np.log(np.arcsinh(shifted).std() * skew.width) + np.log1p(shifted**2).mean() / 2
        )

    straight = Skew(np.median(y), np.inf)
    knees = [knee for knee in _SKEW_KNEES if knee >= least_knee]
    bent = [Skew(pivot, knee * spread) for pivot in (y[0], straight.pivot, y[-1]) for knee in knees]
    best = min(bent, key=cost)
    return best if cost(best) < np.log(y.std()) else straight


def target_head(
    y: Array, networks: Sequence[Network], for_shots: bool = True, *, by_skew: bool = False
) -> RegressionHead:
    """The map under which `y` fills the range of the networks' outputs.

    It is the one with little shot noise at the targets themselves. But a model of a noisy target
    predicts values near its mean, and there one that bends `by_skew` fits better and costs less.
    """
    columns, sharing = y.reshape(len(y), -1), [len(network.outputs) for network in networks]
    ranges, maps = output_ranges(networks), map(_by_skew if by_skew else _quietest, columns.T)
    reach = 1.0 if for_shots else _EXACT_REACH
    ranges = ranges.mean(axis=0) + reach * (ranges - ranges.mean(axis=0))
    offset, scale, bend, pivot, outputs, _ = map(np.array, zip(*maps, strict=True))
    groups = np.split(outputs, np.cumsum(sharing)[:-1])
    room = np.ptp(ranges, axis=0) / 2 / np.repeat([_crowding(each) for each in groups], sharing)
    scale, pivot = scale / room, ranges.mean(axis=0) + pivot * room
    spread = np.divide(columns.std(axis=0), scale, out=np.ones(len(scale)), where=scale > 0)
    return RegressionHead(offset, scale, bend / room, pivot, spread, y.ndim == 1)


def can_share_shots(targets: Array) -> bool:
    """Whether one network's shots can serve all these targets, which then compete for its range."""
    if targets.shape[1] > 2 ** (MAX_QUBITS - 1):
        return False
    maps = [_quietest(column) for column in targets.T]
    crowding = _crowding(np.array([each.outputs for each in maps]))
    return max(each.noise(crowding) for each in maps) < _ACCEPTED_SHARED_NOISE


def _quietest(y: Array) -> _Map:
    """The straightest map from [-1, 1] that reaches every value without much shot noise."""
    ordered, median = np.sort(y), np.median(y)
    ends = ordered[[0, -1]] + margins(ordered) * [-1, 1]
    maps = (_map(y, ends, Skew(median, knee * (y.std() or 1))) for knee in (np.inf, *_KNEES))
    return min(maps, key=lambda each: max(each.noise(), _ACCEPTED_NOISE))


def _by_skew(y: Array) -> _Map:
    return _map(y, np.array([y.min(), y.max()]), skew(y, _LEAST_HEAD_KNEE))


def _map(y: Array, ends: Array, skew: Skew) -> _Map:
    if not (np.ptp(y) and (spread := y.std())):
        return _Map(y.min(), 0.0, 0.0, 0.0, *np.zeros((2, len(y))))
    bent = np.isfinite(skew.width)
    width, squash = (skew.width, np.arcsinh) if bent else (spread, np.positive)
    low, high = squash((ends - skew.pivot) / width)
    middle, half = (low + high) / 2, (high - low) / 2 / _REACH
    outputs = (squash((y - skew.pivot) / width) - middle) / half
    bend, pivot = half if bent else 0.0, -middle / half
    slopes = width * half / spread * np.cosh(bend * (outputs - pivot))
    return _Map(skew.pivot, width * half, bend, pivot, outputs, slopes**2)


def _crowding(outputs: Array) -> float:
    """How far one network's `[output, row]` must shrink: each signed sum of them is one cosine."""
    if len(outputs) == 1:
        return 1.0
    signs = np.roll(hadamard(1 << len(outputs).bit_length()), -1, axis=0)[: len(outputs)]
    needed = np.abs(signs.T @ outputs).max(axis=0)
    return max(1.0, float(np.quantile(needed, _SHARED_ROWS)) / _REACH)
