"""When a chip, or one of its sites, worked: told from controls that lie all through a batch.

Each control is evidence for one of two states. A working site gives the signal that its survey
found, and a dead one gives none. The likeliest history is found by Viterbi's method.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Answers, Layout
from braket_evqkan.measurement.controls import score_outcomes, supports
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.readout import Readout

# The log odds against a change of state between two controls. Shot noise alone then raises a false
# alarm less than once in e⁹, about 8,000, controls.
CHANGE_ODDS = 9.0
# Controls lose signal about this much more or less than each other.
SIGNAL_SPREAD = 0.15


class Healthy(NamedTuple):
    """What a site gives while it works: its `signal`, and the mean square of one shot's value.

    `readout` is from the survey. A site that has died would inflate its own, and hide in the noise.
    `firing` has, for each postselected qubit, the least share of shots in which noise makes it 1.
    """

    readout: Readout
    signal: float
    square: float
    firing: Array

    def evidence(self, layout: Layout, controls: Counts, answers: Answers) -> Array:
        """[control]: the log odds that the site worked. A control that has not run gives 0."""
        scores = score_outcomes(controls, layout, supports(layout, answers.paulis)[0], self.readout)
        shots = controls.shots[:, None]
        seen = controls.table @ scores[:, 0, 1:] / np.maximum(shots, 1)
        expected = self.signal * answers.means[:, 1:]
        precision = shots / (self.square + shots * (SIGNAL_SPREAD * expected) ** 2)
        return np.sum(expected * (seen - expected / 2) * precision, axis=1)

    def fires(self, layout: Layout, rows: Counts) -> Array:
        """[circuit]: false in a stretch where a postselected qubit is stuck at 0.

        Controls cannot show that, for they only look cleaner. But the qubit has lost its noise.
        """
        fired = rows.table @ rows.bits(layout.postselected).astype(float) > 0
        silence = rows.shots[:, None] * np.log1p(-self.firing)
        return np.asarray(working(np.where(fired, np.inf, silence)).all(axis=1))

    def reads(self, readout: Counts) -> bool:
        """Whether these readout circuits err more like the survey's than like coin flips."""
        return bool((Readout.from_counts([readout]).errors < (self.readout.errors + 0.5) / 2).all())


def least_firing(layout: Layout, quiet: Sequence[Counts]) -> Array:
    """`Healthy.firing`, from circuits that would leave every postselected qubit at 0.

    It is two standard errors below what they show, and half of that, as noise drifts.
    """
    ones = np.sum([each.table.sum(axis=0) @ each.bits(layout.postselected) for each in quiet], 0)
    return (ones - 2 * np.sqrt(ones)).clip(0) / sum(each.shots.sum() for each in quiet) / 2


def working(evidence: Array) -> Array:
    """The likeliest states [control, site] for such `evidence`, where every site worked before.

    >>> working(np.array([[20, 3], [-20, -4], [-20, 3], [20, -4]])).T.tolist()
    [[True, False, False, True], [True, True, True, True]]
    """
    # How much likelier the best history that ends in "working" is than the best that does not.
    leads, lead = np.empty(evidence.shape), np.full(evidence.shape[1], CHANGE_ODDS)
    for k, odds in enumerate(evidence):
        lead = leads[k] = lead.clip(-CHANGE_ODDS, CHANGE_ODDS) + odds
    states, state = np.empty(evidence.shape, bool), lead >= 0
    for k in reversed(range(len(evidence))):
        state = states[k] = leads[k] >= np.where(state, -CHANGE_ODDS, CHANGE_ODDS)
    return states


def vouched(passed: Array, ran: Array, controls_before: Array) -> Array:
    """Which rows lie between two controls that `passed`, leaving out those that never `ran`.

    >>> passed, ran = np.array([[1, 1, 0, 1, 1], [1, 1, 1, 1, 0]], bool)
    >>> vouched(passed, ran, np.array([1, 2, 3, 4])).tolist()
    [True, False, False, False]
    """
    fence = np.concatenate([[True], passed[ran], [False]])
    before = np.concatenate([[0], np.cumsum(ran)])[controls_before]
    return fence[before] & fence[before + 1]
