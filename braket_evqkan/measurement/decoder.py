"""The one decoder: the counts of any sites to postselected Pauli expectations and their noise.

An expectation is the ratio of the mean scores `P·Π` and `Π`, summed over the circuits of a row, and
its covariance is that of a stratified sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Layout
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.measurement.controls import (
    Calibration,
    Controlled,
    moments,
    relative_signals,
    score_outcomes,
    supports,
)
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.readout import NUDGE, Readout
from braket_evqkan.paulis import PauliSum, group_paulis, strings_of, weights_of
from braket_evqkan.warning import warn

# The covariance, never the value, is taken as if this many more shots had survived with random
# outcomes. A few shots that all agree then still give an honest error bar (Agresti and Coull).
IMAGINED_SHOTS = 3.0
# The weight that records of version 2 leave to a site whose controls have failed.
FAILED_WEIGHT = 1e-3


class Reading(NamedTuple):
    """What one site measured in one batch of circuits.

    Row `k` of `counts` ran circuit number `circuits[k]`, where a row of the table has one circuit
    for each stratum; -1 marks a place that was only filled. `calibration` is None where nothing
    is to be corrected, and `failed` says that it fell short.
    """

    layout: Layout
    circuits: Array
    counts: Counts
    calibration: Calibration | None = None
    failed: bool = False

    @property
    def weights(self) -> Array:
        """What each row of `counts` counts for among the repeats of its circuit."""
        worth = self.calibration.worth if self.calibration else 1.0
        return self.counts.shots * (self.circuits >= 0) * worth * (FAILED_WEIGHT**self.failed)


def decode(readings: Sequence[Reading], n_rows: int, paulis: Sequence[str]) -> Estimate:
    """Estimate `paulis`, which the circuits have rotated to Z, from every reading of each row."""
    support, signs = supports(readings[0].layout, paulis)
    support, column = np.unique(support, axis=0, return_inverse=True)
    (strata, width), distinct = signs.shape, len(support)
    weights = [reading.weights for reading in readings]
    slots = np.concatenate([reading.circuits for reading in readings])
    total = np.bincount(slots.clip(0), np.concatenate(weights), n_rows * strata)

    # For each slot: its shots, its raw sums, and its shares of the circuit's means and scatter.
    figures, covariance = [], np.zeros((n_rows, width, width))
    for (layout, circuits, counts, calibration, _), weight in zip(readings, weights, strict=True):
        shots, share = counts.shots[:, None], weight / np.maximum(total[circuits], 1e-300)
        scores = score_outcomes(counts, layout, support)
        means, scatter = moments(
            counts, calibration.score(counts, support) if calibration else scores
        )
        means = means * share[:, None, None]
        scatter = scatter.reshape(len(shots), -1) * share[:, None] ** 2 / np.maximum(shots - 1, 1)
        figures.append(np.hstack([shots, counts.table @ scores[:, 0], means[:, 0], scatter]))
        if calibration:  # The circuits of a row that share a site share its calibration's error.
            moved = (means[:, 1:] - means[:, :1])[:, :, column] * signs[circuits % strata, None]
            rows, place = np.unique(circuits.clip(0) // strata, return_inverse=True)
            shifts = np.zeros((len(rows), *moved.shape[1:]))
            np.add.at(shifts, place, moved / NUDGE)
            covariance[rows] += shifts.mT @ shifts
    places = (slots >= 0).astype(float), slots.clip(0), np.arange(len(slots) + 1)
    pooled = csr_array(places, shape=(len(slots), n_rows * strata)).T @ np.vstack(figures)
    pooled = pooled.reshape(n_rows, strata, 1 + distinct * (2 + distinct))
    shots, raw, means, scatter = np.split(pooled, 1 + distinct * np.arange(3), axis=2)

    def by_row(by_stratum: Array) -> Array:
        return np.einsum("rsw,sw->rw", by_stratum[:, :, column], signs)

    for stratum, sign in enumerate(signs):
        own = scatter[:, stratum, column[:, None] * distinct + column]
        covariance += own * np.outer(sign, sign)
    kept, sums, raw = by_row(raw)[:, 0], by_row(means), by_row(raw / np.maximum(shots, 1))
    usable = (kept > 0) & (sums[:, 0] > 0) & shots.all(axis=(1, 2))
    sums[~usable] = raw[~usable] = np.nan
    values, gains = sums[:, 1:] / sums[:, :1], _gains(readings, weights, paulis)
    slopes = (np.eye(width)[1:] - values[:, :, None] * np.eye(width)[0]) / sums[:, :1, None]
    imagined = _imagined_variance(values, np.maximum(kept, 1)[:, None])
    covariance = slopes @ covariance @ slopes.mT + imagined[:, :, None] * np.eye(width - 1)
    return Estimate(
        values=values * gains,
        raw=raw[:, 1:] / raw[:, :1],
        covariance=covariance * np.outer(gains, gains),
        bias=np.zeros(values.shape),
        kept=kept,
        shots=shots.sum(axis=(1, 2)),
        acceptance=np.where(usable, sums[:, 0] / strata, 0),
    )


def _imagined_variance(values: Array, kept: Array) -> Array:
    """What the imagined shots add to the variance `(1 - value²) / kept` of a mean of signs.

    They pull the value towards 0. The scatter of a few shots about their own mean also
    understates that about the true one, by about one shot's share.
    """
    pulled = values * kept / (kept + IMAGINED_SHOTS)
    return ((kept + 1) * (1 - pulled**2) - kept * (1 - values**2)) / kept**2


def _gains(readings: Sequence[Reading], weights: Sequence[Array], paulis: Sequence[str]) -> Array:
    """The factors that make up for strings which shrink more or less than the others."""
    sites = [each.calibration for each in readings if isinstance(each.calibration, Controlled)]
    if not (sites and sites[0].rescales and len(sites[0].answers.paulis) > 1):
        return np.ones(len(paulis))
    relative = relative_signals(sites, [weight.sum() for weight in weights])
    return np.array([1 / relative.get(pauli, 1.0) for pauli in paulis])


class PostselectionError(EVQKANError):
    """Too few shots survive postselection to give a value."""


@dataclass(frozen=True, eq=False)
class Postselected:
    """Numbers for a single result, else arrays with one entry a row. `stderr` is shot noise."""

    value: Any
    stderr: Any
    kept: Any
    shots: Any
    acceptance: Any


def postselect(
    result: Any,
    observable: PauliSum | str,
    work: Sequence[int | None],
    postselected: Sequence[int] = (),
    readout: Readout | None = None,
) -> Postselected:
    """Average `observable` over the shots in which every `postselected` qubit read 0.

    `result` is a task's result, a program set's or one of its entries, a list of these, or
    `Counts`. Qubit `q` of the observable is the measured qubit `work[q]`, which the circuit has
    already rotated to the Z basis; None marks a qubit that a `split` chooses classically.
    `readout` undoes readout errors before postselecting.

    A single result with no surviving shot is an error. Among several rows, such a row gets NaN
    and a warning, and the others are kept.

    >>> counts = Counts.from_dicts([5, 2], [{"00": 60, "01": 20, "10": 15, "11": 5}])
    >>> found = postselect(counts, "Z0", work=[2], postselected=[5])
    >>> found.value.tolist(), found.kept.tolist(), found.acceptance.tolist()
    ([0.5], [80.0], [0.8])
    """
    layout = Layout(tuple(work), tuple(postselected))
    named = [qubit for qubit in (*work, *postselected) if qubit is not None]
    if len(set(named)) < len(named):
        raise InputError(f"Name each qubit once in work and postselected, not as in {named}.")
    sums = (PauliSum.parse(observable, len(work)) if isinstance(observable, str) else observable,)
    paulis = _measured_together(sums, len(work))
    constant = weights_of(sums, ("I" * len(work),))[0]
    counts, single = _gather(result)
    if len(counts) % layout.strata:
        raise InputError(
            f"Each row takes {layout.strata} circuits, but there are {len(counts)} in all."
        )
    calibration = Calibration(layout, readout) if readout else None
    reading = Reading(layout, np.arange(len(counts)), counts, calibration)
    estimate = decode([reading], len(counts) // layout.strata, paulis)
    estimate = estimate.map(weights_of(sums, paulis), constant)

    figures = [estimate.values[:, 0], estimate.stderr[:, 0], estimate.kept, estimate.shots]
    figures.append(estimate.kept / np.maximum(estimate.shots, 1))
    if (lost := np.flatnonzero(estimate.lost)).size:
        shots = round(estimate.shots[lost].max())
        where = "" if single else f" in rows {np.array2string(lost, separator=', ', threshold=8)}"
        problem = (
            f"None of {shots:,} shots passed postselection{where}, "
            f"so there is no value. Check the postselected qubits, or try {30 * shots:,} shots."
        )
        if single:
            raise PostselectionError(problem)
        warn([problem])
    return Postselected(*(figure.item() if single else figure for figure in figures))


def _measured_together(sums: tuple[PauliSum, ...], n_qubits: int) -> tuple[str, ...]:
    strings = strings_of(sums)
    if any(len(pauli) != n_qubits for pauli in strings):
        raise InputError(f"The observable has {len(strings[0])} qubits, but work names {n_qubits}.")
    groups = group_paulis(strings)
    if len(groups) > 1:
        raise InputError(
            f"The observable needs the settings {', '.join(groups)}, and a circuit measures only "
            "one. Postselect each setting's terms on their own result, and add the values."
        )
    return next(iter(groups.values()), ())


def _gather(result: Any) -> tuple[Counts, bool]:
    """Return all circuits' counts, and whether `result` was one circuit's result."""
    if isinstance(result, Counts):
        return result, False
    parts = _flatten(result)
    orders = [qubits for qubits, _ in groupby(part.measured_qubits for part in parts)]
    if len(orders) != 1:
        raise InputError(
            f"The results must measure the same qubits in the same order, not {orders}. "
            "Postselect each kind on its own."
        )
    dicts = [counts for part in parts for counts in part.to_dicts()]
    return Counts.from_dicts(orders[0], dicts), hasattr(result, "measured_qubits")


def _flatten(result: Any) -> list[Counts]:
    # A program set's result lists its programs as `entries`, and each of them its executables.
    members = getattr(result, "entries", result)
    if isinstance(members, list | tuple):
        return [part for member in members for part in _flatten(member)]
    return [result if isinstance(result, Counts) else Counts.from_result(result)]
