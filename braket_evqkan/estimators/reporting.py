"""Measured outputs to results in the user's terms: units or labels, and notes on what they mean."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.probabilities import allowed_stderr, log_odds, probability_stderr
from braket_evqkan.model.heads import ClassificationHead
from braket_evqkan.network import TrainedNetwork
from braket_evqkan.runs.execution import evaluate_all
from braket_evqkan.runs.options import MAX_SHOTS
from braket_evqkan.runs.precision import ENOUGH_KEPT
from braket_evqkan.runs.result import ClassificationResult, RunResult
from braket_evqkan.tables import name_rows

# An error bar is itself an estimate, so one that is a little over `precision` is no miss.
PRECISION_SLACK = 1.5

Networks = Sequence[TrainedNetwork]


class Rows(NamedTuple):
    """The rows to run: features in [0, 1], and their `positions` in a table of `total` rows."""

    x: Array
    outside_range: Array
    substituted: Array
    positions: Array
    total: int
    table_index: pd.Index | None = None

    @classmethod
    def select(cls, table: Any, prepared: Any, chosen: Array | slice) -> "Rows":
        if not (total := len(prepared.values)):
            raise InputError("The table has no rows to run.")
        x, outside = prepared.values[chosen], prepared.outside_range[chosen]
        index = table.index if isinstance(table, pd.DataFrame) else None
        substituted = (prepared.encoded.filled | prepared.encoded.unseen)[chosen]
        return cls(x, outside, substituted, np.arange(total)[chosen], total, index)

    @property
    def labels(self) -> pd.Index:
        index = self.table_index
        return pd.Index(self.positions) if index is None else index[self.positions]

    def name(self, rows: Array) -> str:
        return name_rows(self.labels, rows)


def excess(head: Any, precision: float, estimate: Estimate) -> Array:
    """Return each row's variance over that which `precision` allows, for its worst output."""
    if isinstance(head, ClassificationHead):
        odds, stderr = _log_odds(head, estimate)
        return (stderr / allowed_stderr(odds, precision)).max(axis=1) ** 2
    return (_stderr(head, estimate) / precision).max(axis=1) ** 2


def collect(
    model: Any,
    networks: Networks,
    rows: Rows,
    device: str,
    parts: Iterable[tuple[slice, Estimate | None]],
) -> RunResult:
    """Gather the estimates of consecutive parts of the rows; None stands for the exact outputs."""
    head, figures = model.head_, dict[str, Any]()
    classifying = isinstance(head, ClassificationHead)
    for part, estimate in parts:
        exact, acceptance = evaluate_all(networks, rows.x[part])
        found = (_classified if classifying else _regressed)(head, exact, estimate)
        if estimate:
            kept, shots = np.rint([estimate.kept, estimate.shots]).astype(int)
            acceptance = estimate.kept / np.maximum(estimate.shots, 1)
        else:
            kept = shots = np.zeros(len(exact), dtype=int)
        found |= {"acceptance": acceptance, "kept": kept, "shots": shots}
        for name, figure in found.items():
            if name not in figures:
                figures[name] = np.empty((len(rows.x), *figure.shape[1:]), figure.dtype)
            figures[name][part] = figure
    about: dict[str, Any] = {
        "outside_range": rows.outside_range,
        "substituted": rows.substituted,
        "rows": rows.positions,
        "pilot_labels": rows.labels if len(rows.x) < rows.total else None,
        "device": device,
        "notes": [],
    }
    if not classifying:
        return RunResult(names=list(map(str, model.target_names_)), **about | figures)
    for name, prefix in (("values", ""), ("raw", "raw_"), ("exact", "exact_")):
        figures[name] = _labels(head.classes, figures[f"{prefix}probabilities"])
    return ClassificationResult(names=list(map(str, head.classes)), **about | figures)


def warnings_about(
    networks: Networks, rows: Rows, result: RunResult, precision: float | None
) -> list[str]:
    """Name the rows whose results need care."""
    notes = []
    stderr = result.stderr.reshape(len(rows.x), -1).max(axis=1)
    if (lost := np.flatnonzero(np.isnan(stderr))).size:
        notes.append(
            f"No shot survived postselection in {rows.name(lost)}, so there is no prediction "
            "there; other rows are complete. "
            + shots_needed(networks, rows.x[lost], result.shots[lost].max())
        )
    if precision and (missed := np.flatnonzero(stderr > PRECISION_SLACK * precision)).size:
        notes.append(
            f"The standard error is up to {stderr[missed].max():.3g} in {rows.name(missed)}, where "
            f"{precision:g} was forecast. Run those again with more shots if it matters."
        )
    return notes


def shots_needed(networks: Networks, x: Array, tried: int = 0) -> str:
    """Say how many shots rows of low acceptance need, which is more than were `tried` in vain."""
    acceptance = evaluate_all(networks, x)[1].min()
    needed = max(ENOUGH_KEPT / max(acceptance, 1e-300), 10 * tried)
    if needed > MAX_SHOTS:
        return f"At acceptance {acceptance:.2g} no number of shots will do: use fewer layers."
    return (
        f"At acceptance {acceptance:.2g}, use about {float(f'{needed:.2g}'):,.0f} shots, or give "
        "a precision, which chooses the shots for each row."
    )


def remarks_about(model: Any, result: RunResult, *, noisy: bool) -> list[str]:
    """Say which rows were extrapolated, and what the error bars leave out."""
    notes = []
    if outside := np.count_nonzero(result.outside_range):
        notes.append(
            f"A feature lies outside the training range in {outside:,} of {len(result.rows):,} "
            "rows. They are flagged in outside_range."
        )
    if result.shots.any():
        held_out = (model.held_out_ or {}).get("summary", "It was not measured on held-out rows.")
        notes.append(
            "stderr is shot noise only. It leaves out "
            f"{'the bias that device noise leaves, and ' * noisy}the model's own error. {held_out}"
        )
    return notes


def _regressed(head: Any, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
    figures = {
        "values": head.values(estimate.values if estimate else exact),
        "raw": head.values(estimate.raw if estimate else exact),
        "exact": head.values(exact),
        "stderr": _stderr(head, estimate) if estimate else np.zeros(exact.shape),
    }
    return {name: head.shape_like_y(figure) for name, figure in figures.items()}


def _stderr(head: Any, estimate: Estimate) -> Array:
    return np.abs(head.slopes(estimate.values)) * estimate.stderr


def _classified(head: Any, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
    chances = head.probabilities(estimate.values if estimate else exact)
    stderr = probability_stderr(*_log_odds(head, estimate)) if estimate else np.zeros(chances.shape)
    return {
        "probabilities": chances,
        "raw_probabilities": head.probabilities(estimate.raw if estimate else exact),
        "exact_probabilities": head.probabilities(exact),
        "probability_stderr": stderr,
        "stderr": stderr[np.arange(len(chances)), chances.argmax(axis=1)],
    }


def _log_odds(head: ClassificationHead, estimate: Estimate) -> tuple[Array, Array]:
    covariance = head.weights.T @ estimate.total_covariance @ head.weights
    return log_odds(head.logits(estimate.values), covariance)


def _labels(classes: Array, probabilities: Array) -> Array:
    labels = np.asarray(classes)[probabilities.argmax(axis=1)]
    if (lost := np.isnan(probabilities[:, 0])).any():
        labels = labels.astype(object)
        labels[lost] = None
    return labels
