"""What a shot counts for, and what a site's readout circuits and controls have shown.

A shot has a weight `Π` (1 if it survives, else 0) and a value `P·Π` for each Pauli string.
Corrections only change these numbers, so that everything after them is a plain mean.

Once readout errors are undone, a site's gate noise is taken as white. If a circuit would give the
acceptance `d` and the numerator `n`, the site then gives

    D = w + contrast·(d - w)        N = signal·n + offset·d

where `w` is the chance that a shot which reads at random survives. Controls have a known `d` and
`n`, so least squares gives the three figures. What this picture misses is the `RemainingBias`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Answers, Layout
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.readout import NUDGE, Readout

# Dividing by less than this would only blow up noise.
MIN_SIGNAL = 0.05


def supports(layout: Layout, paulis: Sequence[str]) -> tuple[Array, Array]:
    """For the identity and then `paulis`: the measured work qubits that each string reads, and
    its sign `[stratum, string]` from those that are chosen classically."""
    support = np.array([[letter != "I" for letter in p] for p in ("I" * len(layout.work), *paulis)])
    measured = np.array([qubit is not None for qubit in layout.work], bool)
    bits = np.arange(layout.strata)[:, None] >> np.arange((~measured).sum()) & 1
    return support[:, measured], 1.0 - 2 * (bits @ support[:, ~measured].T % 2)


def score_outcomes(
    counts: Counts, layout: Layout, support: Array, readout: Readout | None = None
) -> Array:
    """`P·Π` as [outcome, variant, string], with the variants of `Readout.inverses`."""
    work = [qubit for qubit in layout.work if qubit is not None]
    qubits = [*work, *layout.postselected]
    bits = counts.bits(qubits)
    if readout is None:
        parities = 1.0 - 2 * (bits[:, : len(work)] @ support.T % 2)
        return (parities * ~bits[:, len(work) :].any(axis=1, keepdims=True))[:, None]
    inverses = readout.inverses(qubits)
    corrected = np.ones((len(bits), len(inverses), len(support)))
    for place in range(len(qubits)):
        zero, one = inverses[:, place][:, :, bits[:, place]].transpose(1, 2, 0)[..., None]
        corrected *= np.where(support[:, place], zero - one, 1) if place < len(work) else zero
    return corrected


def moments(counts: Counts, scores: Array) -> tuple[Array, Array]:
    """Each circuit's mean scores [circuit, variant, string], and the covariance of one shot's in
    variant 0, [circuit, string, string]."""
    outcomes, variants, strings = scores.shape
    products = scores[:, 0, :, None] * scores[:, :1]
    both = np.concatenate([scores, products], axis=1).reshape(
        outcomes, (variants + strings) * strings
    )
    means = counts.table @ both / np.maximum(counts.shots, 1e-300)[:, None]
    first, second = np.split(
        means.reshape(len(counts), variants + strings, strings), [variants], axis=1
    )
    return first, second - first[:, 0, :, None] * first[:, :1]


@dataclass(frozen=True, eq=False)
class Calibration:
    """Corrects the readout alone."""

    layout: Layout
    readout: Readout

    def score(self, counts: Counts, support: Array) -> Array:
        """Corrected `P·Π` as [outcome, variant, string], for strings that begin with the identity.

        Variant 0 uses the measured figures, and each other one nudges an independent one of them.
        """
        return score_outcomes(counts, self.layout, support, self.readout)

    @property
    def worth(self) -> float:
        """What one of the site's shots counts for among the repeats of a circuit."""
        return 1.0


@dataclass(frozen=True, eq=False)
class Controlled(Calibration):
    """Also has the counts of `controls`. Without `rescales`, gate noise is left as it is."""

    controls: Counts
    answers: Answers
    rescales: bool = True

    @property
    def signal(self) -> float:
        """The share of a certain outcome that the gates leave."""
        return float(self._figures[0, 1])

    @property
    def signal_stderr(self) -> float:
        return float(np.linalg.norm(self._figures[1:, 1] - self.signal) / NUDGE)

    @cached_property
    def second_moments(self) -> tuple[float, float]:
        """The mean squares of an accepted shot's corrected D and N, which are 1 without noise."""
        means, scatter = self._moments
        accepted = self.answers.means[:, 0].mean()
        squares = np.mean(np.einsum("cqq->cq", scatter) + means[:, 0] ** 2, axis=0) / accepted
        weight = squares[0] / max(means[:, 0, 0].mean() / accepted, MIN_SIGNAL) ** 2
        value = squares[1:].mean() / max(self.signal, MIN_SIGNAL) ** 2
        return float(max(weight, 1)), float(max(value, weight, 1))

    @property
    def worth(self) -> float:
        # One power of the signal less than the inverse variance: its noise then cancels.
        return 1 / (self.second_moments[1] * max(self.signal, MIN_SIGNAL)) if self.rescales else 1.0

    def score(self, counts: Counts, support: Array) -> Array:
        scores = super().score(counts, support)
        if not self.rescales:
            return scores
        scores = np.concatenate([scores, scores[:, :1].repeat(3, axis=1)], axis=1)
        contrast, signal, offset = self._figures.T[:, :, None]
        contrast = np.maximum(contrast, MIN_SIGNAL)
        accepted = self._by_chance + (scores[:, :, :1] - self._by_chance) / contrast
        controlled = (support[:, None] == self._support[1:]).all(axis=2).any(axis=1)
        scores = scores - offset * accepted * controlled
        scores /= np.where(controlled | support[:, 0], np.maximum(signal, MIN_SIGNAL), contrast)
        scores[:, :, :1] = accepted
        return scores

    @property
    def _by_chance(self) -> float:
        return 0.5 ** len(self.layout.postselected)

    @cached_property
    def _support(self) -> Array:
        return supports(self.layout, self.answers.paulis)[0]

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return moments(self.controls, super().score(self.controls, self._support))

    @cached_property
    def _figures(self) -> Array:
        """[variant, (contrast, signal, offset)]"""
        means, scatter = self._moments
        known, chance = self.answers.means.copy(), np.eye(len(self._support))[0] * self._by_chance
        known -= chance
        weights = np.zeros((*known.shape, 3))
        weights[:, 1:, 1] = known[:, 1:] / np.sum(known[:, 1:] ** 2)
        if known[:, 0].any():
            weights[:, 0, 0] = known[:, 0] / np.sum(known[:, 0] ** 2)
        else:  # No control shows the contrast.
            weights[..., 0] = weights[..., 1]
        weights[:, 1, 2] = self.answers.paired / len(known)
        figures = np.einsum("cvq,cqf->vf", means - chance, weights)
        covariance = weights.mT @ scatter @ weights / self.controls.shots[:, None, None]
        variances, axes = np.linalg.eigh(covariance.sum(axis=0))
        steps = axes.T * np.sqrt(variances.clip(0))[:, None]
        return np.vstack([figures, figures[0] + NUDGE * steps])


def relative_signals(sites: Sequence[Controlled], shots: Sequence[float]) -> dict[str, float]:
    """For each controlled string, its signal as a multiple of that of all strings together.

    One site has too few controls to tell this, so all are pooled by their `shots`.
    """
    seen, known = np.zeros((2, len(sites[0].answers.paulis)))
    for site, weight in zip(sites, shots, strict=True):
        ideal, weight = site.answers.means[:, 1:], weight / len(site.controls)
        seen += (
            weight
            * np.sum(site._moments[0][:, 0, 1:] * ideal, axis=0)
            / max(site.signal, MIN_SIGNAL)
        )
        known += weight * np.sum(ideal**2, axis=0)
    ratios = np.divide(seen, known, out=np.ones(len(seen)), where=known > 0).clip(MIN_SIGNAL)
    return dict(zip(sites[0].answers.paulis, ratios.tolist(), strict=True))
