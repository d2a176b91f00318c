"""Control circuits, whose outcome is certain, and the counts of many sites corrected by them.

Once readout errors are undone, a site's gate noise is taken as white. If a circuit would give the
acceptance `d` and the numerator `n`, the site then gives

    D = survival·d + leak·(1 - d)        N = signal·n + offset·d

where `leak` is the chance that a shot which lost its ancillae's pattern lands on all zeros.
Controls have d = 1 and n = ±1, so they measure `survival`, `signal` and `offset`. What this picture
misses is the bias that `RemainingBias` puts into the error bars.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Layout, Shape
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import IMAGINED_SHOTS, score_outcomes, stratum_signs
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.readout import NUDGE, Readout

# Dividing by less than this would only blow up noise.
MIN_SIGNAL = 0.05
# The weight that is left to a site whose controls have failed. It counts where nothing else does.
FAILED_WEIGHT = 1e-3


def control_pauli(shape: Shape) -> str | None:
    """The string that a shape's controls make +1 and -1; None if real amplitudes cannot."""
    letters = shape.basis.replace("I", "Z")
    target, index = letters[0], letters[1:]
    if target == "Y" and shape.start != "ry_rx":
        return None
    with_index = shape.strata == 1 and target != "Y" and set(index) == {"Z"}
    return (target + "Z" * with_index).ljust(shape.n_qubits, "I")


def control_angles(shape: Shape) -> tuple[Array, Array]:
    """Start angles and angles of two rows. Their first circuits are the controls for +1 and -1."""
    size, pauli = shape.n_indices, control_pauli(shape) or "II"
    start, angles = np.zeros((2, shape.n_qubits, 2)), np.zeros((2, shape.n_layers, size, size))
    start[:, 1:, 0] = np.pi / 2
    if pauli[0] == "Y":
        start[:, 0, 1] = -np.pi / 2, np.pi / 2
    else:
        flips = np.arange(2)[:, None] + (pauli[1] == "Z") * (np.arange(size) & 1)
        angles[:, -1] = np.pi * (flips + (pauli[0] == "X") / 2)[:, :, None]
    return start, angles


def kickback_angles(shape: Shape) -> tuple[Array, Array]:
    """One row whose first circuit turns every ancilla to 1, but only if its CZ gates do their work.

    The controls of a split keep the target in |0⟩, where a CZ that does nothing would pass.
    """
    start, angles = (each[:1] for each in control_angles(shape))
    angles[:] = 2 * np.pi * (np.bitwise_count(np.arange(shape.n_indices)) % 2)
    return start, angles


def all_ones(counts: Counts, qubits: Sequence[int], readout: Readout) -> tuple[float, float]:
    """The share of one circuit's shots in which all of `qubits` were 1, and its standard error."""
    weights = readout.inverses(qubits)[0, np.arange(len(qubits)), 1, counts.bits(qubits)].prod(
        axis=1
    )
    mean, square = (counts.table @ np.column_stack([weights, weights**2]))[0] / counts.shots[0]
    return float(mean), float(max(square - mean**2, 0) / counts.shots[0]) ** 0.5


@dataclass(frozen=True, eq=False)
class SiteCalibration:
    """What a site's pairs of readout circuits and its controls (+1, -1, +1, …) have shown.

    Without `rescales`, only the readout is corrected, and gate noise is left to extrapolation.
    """

    shape: Shape
    layout: Layout
    readouts: Sequence[Counts]
    controls: Counts
    rescales: bool = True

    @cached_property
    def readout(self) -> Readout:
        return Readout.from_counts(self.readouts)

    @property
    def signal(self) -> float:
        """The share of a certain outcome that the gates leave."""
        return float(self._figures[0, 1])

    @property
    def signal_stderr(self) -> float:
        return float(np.linalg.norm(self._figures[1:, 1] - self.signal) / NUDGE)

    @property
    def second_moments(self) -> tuple[float, float]:
        """The mean squares of a control's corrected D and N, which are 1 without noise."""
        shares, scores = self._shares.mean(axis=0), self._scores[:, 0]
        found = shares @ scores**2 / np.maximum(self._figures[0, :2], MIN_SIGNAL) ** 2
        return max(float(found[0]), 1.0), max(float(found[1]), float(found[0]), 1.0)

    def score(self, counts: Counts, support: Array) -> Array:
        """Corrected `P·Π` as [outcome, variant, string], for strings that begin with the identity.

        Variant 0 uses the measured figures, and each other one nudges an independent one of them.
        """
        scores = score_outcomes(counts, self.layout, support, self.readout)[:, 1:]
        if not self.rescales:
            return scores
        scores = np.concatenate([scores, scores[:, :1].repeat(3, axis=1)], axis=1)
        survival, signal, offset = self._figures.T[:, :, None]
        leak = (1 - survival) / (2 ** len(self.layout.postselected) - 1)
        contrast = np.maximum(survival - leak, MIN_SIGNAL)
        accepted = (scores[:, :, :1] - leak) / contrast
        scores = scores - offset * accepted * (support == self._support[1]).all(axis=1)
        scores /= np.where(support[:, 0], np.maximum(signal, MIN_SIGNAL), contrast)
        scores[:, :, :1] = accepted
        return scores

    @cached_property
    def _support(self) -> Array:
        pauli = control_pauli(self.shape) or "I" * self.shape.n_qubits
        return _supports(self.layout, [pauli])[0]

    @cached_property
    def _shots(self) -> Array:
        return self.controls.shots.reshape(-1, 2).sum(axis=0)

    @cached_property
    def _shares(self) -> Array:
        """[sign, outcome]"""
        signs = np.arange(len(self.controls))[:, None] % 2 == np.arange(2)
        return (self.controls.table.T @ signs.astype(float) / self._shots).T

    @cached_property
    def _scores(self) -> Array:
        return score_outcomes(self.controls, self.layout, self._support, self.readout)[:, 1:]

    @cached_property
    def _figures(self) -> Array:
        """[variant, (survival, signal, offset)]"""
        # From the means [sign, (D, N)] to the figures. With no string to go by, N is D.
        mix = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 0, 0], [0, -1, 1]]]) / 2
        if not self._support[1].any():
            mix = np.array([[[1, 1, 0], [0, 0, 0]]] * 2) / 2
        each = np.einsum("ovq,sqf->sovf", self._scores, mix)
        means = np.einsum("so,sovf->svf", self._shares, each)
        scatter = each[:, :, 0] - means[:, :1]
        weights = self._shares / self._shots[:, None]
        variances, axes = np.linalg.eigh(np.einsum("so,sof,sog->fg", weights, scatter, scatter))
        figures, steps = means.sum(axis=0), axes.T * np.sqrt(variances.clip(0))[:, None]
        return np.vstack([figures, figures[0] + NUDGE * steps])


class SiteCounts(NamedTuple):
    """What one site measured in one bundle of circuits.

    Row `k` of `counts` ran circuit number `circuits[k]`, where a row of the table has one circuit
    for each stratum; -1 marks a place that was only filled. `calibration` is None where nothing
    is to be corrected, and `failed` says that it fell short.
    """

    layout: Layout
    circuits: Array
    counts: Counts
    calibration: SiteCalibration | None
    failed: bool = False

    @property
    def weights(self) -> Array:
        """What each row of `counts` counts for among the repeats of its circuit."""
        worth = 1.0
        if self.calibration and self.calibration.rescales:
            # One power of the signal less than the inverse variance: its noise then cancels.
            signal = max(self.calibration.signal, MIN_SIGNAL)
            worth = 1 / (self.calibration.second_moments[1] * signal)
        return self.counts.shots * (self.circuits >= 0) * worth * (FAILED_WEIGHT**self.failed)


def decode_sites(sites: Sequence[SiteCounts], n_rows: int, paulis: Sequence[str]) -> Estimate:
    """Estimate `paulis` for each row, from every site that ran one of its circuits."""
    support, signs = _supports(sites[0].layout, paulis)
    support, column = np.unique(support, axis=0, return_inverse=True)
    strata, width = signs.shape
    size, weights = n_rows * strata, [site.weights for site in sites]
    every = np.concatenate([site.circuits for site in sites]).clip(0)
    total = np.bincount(every, np.concatenate(weights), size)

    shots = np.zeros(size)
    raw, means = np.zeros((2, size, len(support)))
    scatter = np.zeros((size, len(support), len(support)))
    covariance = np.zeros((n_rows, width, width))
    for site, weight in zip(sites, weights, strict=True):
        used = np.flatnonzero(weight)
        circuits, table, n = site.circuits[used], site.counts.table[used], site.counts.shots[used]
        share = (weight[used] / total[circuits])[:, None, None]
        scores = score_outcomes(site.counts, site.layout, support, None)
        np.add.at(shots, circuits, n)
        np.add.at(raw, circuits, table @ scores[:, 0])
        if site.calibration:
            scores = site.calibration.score(site.counts, support)
        first, second = (
            _mean(table, n, each) for each in (scores, scores[:, 0, :, None] * scores[:, :1])
        )
        second -= first[:, 0, :, None] * first[:, :1]
        np.add.at(means, circuits, (share * first)[:, 0])
        np.add.at(scatter, circuits, share**2 * second / np.maximum(n - 1, 1)[:, None, None])

        # The circuits of a row that share a site also share the error of its calibration.
        moved = (share * (first[:, 1:] - first[:, :1]) / NUDGE)[:, :, column]
        rows, place = np.unique(circuits // strata, return_inverse=True)
        shifts = np.zeros((len(rows), *moved.shape[1:]))
        np.add.at(shifts, place, moved * signs[circuits % strata, None])
        covariance[rows] += shifts.mT @ shifts

    def by_row(figures: Array) -> Array:
        return (figures[:, column].reshape(n_rows, strata, width) * signs).sum(axis=1)

    scatter = scatter.reshape(n_rows, strata, len(support), len(support))
    for stratum, sign in enumerate(signs):
        covariance += scatter[:, stratum, column[:, None], column] * np.outer(sign, sign)
    kept, sums = by_row(raw)[:, 0], by_row(means)
    raw = by_row(raw / np.maximum(shots, 1)[:, None])
    usable = (kept > 0) & (sums[:, 0] > 0) & shots.reshape(n_rows, strata).all(axis=1)
    sums[~usable] = raw[~usable] = np.nan
    values = sums[:, 1:] / sums[:, :1]
    slopes = (np.eye(width)[1:] - values[:, :, None] * np.eye(width)[0]) / sums[:, :1, None]
    imagined = IMAGINED_SHOTS * (1 + values**2) / np.maximum(kept, 1)[:, None] ** 2
    return Estimate(
        values=values,
        raw=raw[:, 1:] / raw[:, :1],
        covariance=slopes @ covariance @ slopes.mT + imagined[:, :, None] * np.eye(width - 1),
        shifts=np.zeros((*values.shape, 0)),
        kept=kept,
        shots=shots.reshape(n_rows, strata).sum(axis=1),
        acceptance=np.where(usable, sums[:, 0] / strata, 0),
    )


def _mean(table: Array, shots: Array, scores: Array) -> Array:
    """Average `scores[outcome, …]` over the shots of each circuit."""
    flat = scores.reshape(len(scores), scores.shape[1] * scores.shape[2])
    return (table @ flat / shots[:, None]).reshape(len(shots), *scores.shape[1:])


def _supports(layout: Layout, paulis: Sequence[str]) -> tuple[Array, Array]:
    """For the identity and `paulis`: the measured work qubits of each, and [stratum, string]."""
    support = np.array([[letter != "I" for letter in p] for p in ("I" * len(layout.work), *paulis)])
    measured = np.array([qubit is not None for qubit in layout.work])
    return support[:, measured], stratum_signs(support[:, ~measured])


# The bias may be anything from a twentieth to a thousand times what was expected. A factor of e
# is usual, and the tails are heavy, so that a few control rows can overrule the expectation.
_LOG_FACTORS = np.linspace(-3, 7, 101)
_LOG_PRIOR = -2 * np.log1p(_LOG_FACTORS**2 / 3)
_LEAST_ACCEPTANCE = 0.02


@dataclass(frozen=True)
class RemainingBias:
    """The typical bias of an output after mitigation: `floor + slope·(1 - d)/d` at acceptance d.

    It grows with the share of rejected shots, since noise lets some of those in.
    """

    floor: float = 0.0
    slope: float = 0.0

    def at(self, acceptance: Array) -> Array:
        return self.floor + self.slope * (1 / acceptance.clip(_LEAST_ACCEPTANCE, 1) - 1)

    def updated(self, measured: Estimate, exact: Array) -> "RemainingBias":
        """Scale it by what rows of known outputs show beyond their own noise: a posterior mean."""
        rows = ~measured.lost
        if not rows.any():
            return self
        factors = np.exp(_LOG_FACTORS)
        bias = np.multiply.outer(factors, self.at(measured.acceptance[rows]))
        variance = measured.stderr[rows] ** 2 + bias[:, :, None] ** 2
        misfit = (measured.values - exact)[rows] ** 2 / variance + np.log(variance)
        factor = float(softmax(_LOG_PRIOR - misfit.sum(axis=(1, 2)) / 2) @ factors)
        return RemainingBias(factor * self.floor, factor * self.slope)

    def widen(self, estimate: Estimate) -> Estimate:
        added = self.at(estimate.acceptance)[:, None, None] ** 2 * np.eye(estimate.values.shape[1])
        return replace(estimate, covariance=estimate.covariance + added)
