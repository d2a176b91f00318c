"""The one decoder: counts of any device to postselected Pauli expectations and their noise.

A shot has a weight `Π` (1 if it survives, else 0) and a value `P·Π` for each Pauli string; readout
correction only changes these numbers. An expectation is the ratio of their means, summed over
the circuits of a row, and its covariance is that of a stratified sample.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Layout
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.readout import NUDGE, Readout

# The covariance, never the value, is taken as if this many more shots had survived with random
# outcomes. A few shots that all agree then still give an honest error bar (Agresti and Coull).
# With the allowance below, 3 keeps exact binomial coverage nearest to 95%.
IMAGINED_SHOTS = 3.0
# Past this many outcomes it pays to drop the discarded ones first.
MANY_OUTCOMES = 100


def decode(
    counts: Counts, layout: Layout, paulis: Sequence[str], readout: Readout | None = None
) -> Estimate:
    """Estimate `paulis`, whose bases the circuits have already rotated to Z, for each row.

    Where `layout.work` has `m` entries of None, 2**m circuits in a row make up one row.
    """
    # Column 0 is the identity, whose mean is the acceptance.
    support = np.array([[letter != "I" for letter in p] for p in ("I" * len(layout.work), *paulis)])
    measured = np.array([qubit is not None for qubit in layout.work])
    signs = stratum_signs(support[:, ~measured])
    strata, width = signs.shape
    if len(counts) % strata:
        raise InputError(f"Each row takes {strata} circuits, but there are {len(counts)} in all.")
    scores = score_outcomes(counts, layout, support[:, measured], readout)
    variants = scores.shape[1]

    shots = counts.shots.reshape(-1, strata)
    table = counts.table
    if len(scores) > MANY_OUTCOMES:
        counted = np.flatnonzero(scores[:, :, 0].any(axis=1))
        table, scores = table[:, counted], scores[counted]
    sums = table @ scores.reshape(-1, variants * width)
    sums = sums.reshape(-1, strata, variants, width) * signs[:, None]
    per_shot = 1 / np.maximum(shots, 1)
    means = np.einsum("rs,rsvw->rvw", per_shot, sums)
    kept = sums[:, :, 0, 0].sum(axis=1)
    best = min(1, variants - 1)
    usable = (kept > 0) & (means[:, best, 0] > 0) & shots.all(axis=1)
    means[~usable] = np.nan
    ratios = means[:, :, 1:] / means[:, :, :1]

    alike = (support[:, None, measured] == support[None, :, measured]).all(axis=2)
    covariance = _covariance(table, scores[:, best], sums[:, :, best], signs, alike, shots)
    # The scatter of a few shots about their own mean understates that about the true one.
    allowance = 1 + 1 / np.maximum(kept, 1)
    return Estimate(
        values=ratios[:, best],
        raw=ratios[:, 0],
        covariance=covariance * (allowance / means[:, best, 0])[:, None, None],
        shifts=(ratios[:, 2:] - ratios[:, best, None]).mT / NUDGE,
        kept=kept,
        shots=shots.sum(axis=1),
        acceptance=np.where(usable, means[:, best, 0] / strata, 0),
    )


def stratum_signs(support: Array) -> Array:
    """Return [stratum, string]: the factor that comes from the classically chosen qubits."""
    chosen = support.shape[1]
    bits = np.arange(2**chosen)[:, None] >> np.arange(chosen) & 1
    return 1.0 - 2 * (bits @ support.T % 2)


def score_outcomes(
    counts: Counts, layout: Layout, support: Array, readout: Readout | None
) -> Array:
    """Return `P·Π` as [outcome, variant, string]: raw first, then the readout's variants."""
    work = [qubit for qubit in layout.work if qubit is not None]
    qubits = [*work, *layout.postselected]
    bits = counts.bits(qubits)
    parities = 1.0 - 2 * (bits[:, : len(work)] @ support.T % 2)
    raw = (parities * ~bits[:, len(work) :].any(axis=1, keepdims=True))[:, None]
    if readout is None:
        return raw
    inverses = readout.inverses(qubits)
    corrected = np.ones((len(bits), len(inverses), len(support)))
    for place in range(len(qubits)):
        zero, one = inverses[:, place][:, :, bits[:, place]].transpose(1, 2, 0)[..., None]
        corrected *= np.where(support[:, place], zero - one, 1) if place < len(work) else zero
    return np.concatenate([raw, corrected], axis=1)


def _covariance(
    table: Any, scores: Array, sums: Array, signs: Array, alike: Array, shots: Array
) -> Array:
    """Return the ratios' covariance times their denominator, as [row, string, string]."""
    strata, width = signs.shape
    imagined = IMAGINED_SHOTS / strata
    per_shot = 1 / np.maximum(shots, 1)
    sign_pairs = signs[:, :, None] * signs[:, None]
    pairs = sign_pairs[:, None] * (scores[:, :, None] * scores[:, None])
    weighted = (table * per_shot.reshape(-1, 1) ** 2).reshape(len(shots), -1)
    second = weighted @ pairs.reshape(-1, width**2)
    second += per_shot**2 @ (imagined * sign_pairs * alike).reshape(strata, -1)
    first = (sums + imagined * signs * alike[0]) * per_shot[:, :, None]
    scatter = second.reshape(-1, width, width) - first.mT @ (first / (shots + imagined)[:, :, None])

    total = np.einsum("rsw->rw", first)
    denominator = np.where(total[:, :1] > 0, total[:, :1], np.nan)
    ratios = total[:, 1:] / denominator
    half = scatter[:, 1:] - ratios[:, :, None] * scatter[:, :1]
    return (half[:, :, 1:] - half[:, :, :1] * ratios[:, None]) / denominator[:, :, None]
