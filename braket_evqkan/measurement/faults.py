"""Gross faults between the controls: slots whose counts no working chip would have given.

Each slot's corrected means are set against the exact ones. That only says where the chip failed,
as a control does: the limits are so wide that a working chip hardly loses a shot, and no value
is moved towards the exact one, or preferred to another for lying nearer to it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.controls import MIN_SIGNAL, Controlled, moments, score_outcomes
from braket_evqkan.measurement.decoder import IMAGINED_SHOTS, Reading
from braket_evqkan.measurement.health import working
from braket_evqkan.measurement.readout import NUDGE

# A slot counts against its site above this squared distance, in standard errors. With the odds
# against two changes of state, one slot alone is a fault from 5.5 standard errors.
SUSPECT = 12.0
# Where chance gives all the slots of a wide circuit this seldom, it is a fault. A run of a thousand
# wide circuits then loses one by chance once in ten thousand times.
CHANCE = 1e-7
# A site that fails by itself in this many slots of a batch is broken.
LASTING = 3
# Coherent errors and drift give a working slot a spread beyond its shots' noise, which is learned
# from the run as one of these. The worst sites have about twice the spread of a typical one.
SPREADS, WORST_SITES = np.geomspace(0.005, 0.16, 21), 2.0
# While the spread is learned, a fifth of the slots may be faults, which lie anywhere from -1 to 1.
_FAULT_DENSITY = 0.2 / 2
# Without controls, a site may typically shrink or shift a mean by this much.
_DISTORTION = 0.15
_REWEIGHTINGS = 5


class Misses(NamedTuple):
    """How far the means of slots lie from the exact ones, and the `variance` that their shots and
    calibration explain. Both are [wide circuit, site, string], and NaN where a slot is not used."""

    distance: Array
    variance: Array

    @classmethod
    def of(cls, readings: Sequence[Reading], support: Array, exact: Array) -> "Misses":
        """`readings` are a batch's, and `exact` [circuit, string] has the means of the strings that
        read `support`, of which the first is the identity."""
        found = cls(*np.full((2, len(readings[0].circuits), len(readings), len(support)), np.nan))
        for site, (layout, circuits, counts, seen, _) in enumerate(readings):
            if isinstance(seen, Controlled):
                seen = seen if seen.rescales else replace(seen, rescales=True)
                if seen.signal < MIN_SIGNAL + 3 * seen.signal_stderr:  # Folded gates left none.
                    continue
            if not (used := circuits >= 0).any():
                continue
            scores = (
                seen.score(counts, support) if seen else score_outcomes(counts, layout, support)
            )
            means, scatter = (each[used] for each in moments(counts, scores))
            known, shots = exact[circuits[used]], counts.shots[used, None]
            # A stuck qubit has no scatter, and a few shots may have none by chance.
            one = np.maximum(np.einsum("cqq->cq", scatter), known[:, :1] - known**2)
            shared = np.sum((means[:, 1:] - means[:, :1]) ** 2, axis=1) / NUDGE**2
            own = means[:, 0] - known, (one + IMAGINED_SHOTS / shots) / shots + shared
            if not isinstance(seen, Controlled):
                own = _about_the_trend(*own, known)
            found.distance[used, site], found.variance[used, site] = own
        return found

    @property
    def used(self) -> Array:
        return ~np.isnan(self.distance[..., 0])


class FaultFinder:
    """Judges the batches of one family at one noise `scale`, and learns their spread from them."""

    def __init__(self, scale: int) -> None:
        # Folded gates multiply a coherent error.
        self._allowed, self._slots = WORST_SITES * scale * SPREADS, np.zeros(len(SPREADS))

    def judge(self, misses: Misses) -> tuple[Array, Array]:
        """The faults [wide circuit, site], and the sites that are broken at the end."""
        used, spread = misses.used, self._learn(misses)
        squares = np.nan_to_num(misses.distance**2 / (misses.variance + spread**2))
        failed = ~working((SUSPECT - squares.max(axis=2)) * used) & used
        rest = used & ~failed
        # The strings of a slot may all say the same, so a slot counts as one degree of freedom.
        chance = chdtrc(rest.sum(axis=1).clip(1), np.sum(squares.mean(axis=2) * rest, axis=1))
        whole = (2 * rest.sum(axis=1) < used.sum(axis=1)) | (chance < CHANCE)
        broken = np.column_stack([*map(_broken_stretch, (failed & ~whole[:, None]).T)])
        return failed | whole[:, None] | broken, broken[-1]

    def _learn(self, misses: Misses) -> float:
        """Each site's slots vote for their likeliest spread, and the median vote is taken."""
        variances = (misses.variance + spread**2 for spread in SPREADS)
        densities = (
            np.exp(-(misses.distance**2) / v / 2) / np.sqrt(2 * np.pi * v) for v in variances
        )
        likelihoods = [np.nansum(np.log(d + _FAULT_DENSITY), axis=(0, 2)) for d in densities]
        np.add.at(self._slots, np.argmax(likelihoods, axis=0), misses.used.sum(axis=0))
        return float(self._allowed[np.searchsorted(self._slots.cumsum(), self._slots.sum() / 2)])


def _broken_stretch(failed: Array) -> Array:
    """Where a site was broken: all round its faults, as far as two more might have gone unseen.

    To keep those of its slots that happen to agree would be to choose among values.

    >>> _broken_stretch(np.isin(np.arange(12), [3, 4, 5])).nonzero()[0].tolist()
    [1, 2, 3, 4, 5, 6, 7]
    """
    if len(places := np.flatnonzero(failed)) < LASTING:
        return np.zeros_like(failed)
    reach, everywhere = 2 * np.diff(places).mean(), np.arange(len(failed))
    return (places[0] - reach <= everywhere) & (everywhere <= places[-1] + reach)


def _about_the_trend(distance: Array, variance: Array, exact: Array) -> tuple[Array, Array]:
    """A site with no controls shrinks and shifts its means by what most of its slots show.

    That trend is a robust line in each string's exact mean and the acceptance.
    """
    design = np.stack(np.broadcast_arrays(exact, exact[:, :1], 1.0), axis=2)
    left = distance
    for _ in range(_REWEIGHTINGS):
        weighted = design / (variance + left**2)[..., None]
        precision = np.einsum("cqa,cqb->qab", weighted, design) + np.eye(3) / _DISTORTION**2
        leverage = np.einsum("cqa,qab->cqb", design, np.linalg.inv(precision))
        left = distance - np.sum(leverage * np.einsum("cqb,cq->qb", weighted, distance), axis=2)
    return left, variance + np.sum(leverage * design, axis=2)
