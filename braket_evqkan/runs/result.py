"""What `model.run` returns: measured outputs in the user's units or classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr, chdtrc

from braket_evqkan.arrays import Array
from braket_evqkan.display import Displayed, View, where_run
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.probabilities import (
    Z95,
    allowed_stderr,
    log_odds,
    probability_stderr,
)
from braket_evqkan.model.heads import ClassificationHead, Head, RegressionHead
from braket_evqkan.model.model import Model, Prepared, Table
from braket_evqkan.runs.measure import evaluate_all
from braket_evqkan.runs.survey import SurveyedSite
from braket_evqkan.tables import name_rows


class Agreement(NamedTuple):
    """How a number of measured `values` compare with the exact ones; NaN if there are none.

    `distance` is their root mean square difference, `coverage` the share within 1.96 `stderr`, and
    `misfit` the mean square difference in units of `stderr`, which should be about 1.
    """

    distance: float
    coverage: float
    misfit: float
    values: int

    @property
    def poor(self) -> bool:
        """Whether the values are well off, and chance hardly explains it."""
        if not self.values:
            return False
        too_few = bdtr(round(self.coverage * self.values), self.values, 0.95) < 1e-3
        too_far = chdtrc(self.values, self.misfit * self.values) < 1e-6
        return bool((too_few and self.coverage < 0.88) or (too_far and self.misfit > 2))


@dataclass(eq=False, kw_only=True, repr=False)
class RunResult(Displayed):
    """Predictions from shots, one entry a row, shaped like those of `predict`.

    `stderr` is the error about `exact`: shot noise, the noise of mitigation and the bias that a
    device's controls still show. It leaves out the model's own error, which `notes` give. A row
    with no surviving shot is in `lost_rows` and holds NaN, or None for a label.

    Attributes:
        values: The predictions, in the user's units.
        raw: The same from the last round's shots with no mitigation.
        exact: What `predict` gives.
        lower, upper: A 95% interval for the true value, with this run's `stderr` in it. NaN for a
            classifier, a lost row, or a model that has no intervals.
        acceptance: `kept / shots`.
        kept, shots: The shots of the last round that survived postselection, and that were run,
            over all its settings. Both are 0 in a run without shots.
        outside_range: Whether a feature lay outside the training range.
        substituted: Whether a missing cell was filled or a category was unseen.
        rows: The positions of these rows in the table, of which a pilot runs only some.
        sites: Every site of the chip that was surveyed, with its qubits and its verdict.
        receipt: A paid run's id, tasks and cost.
        record_path: Where the run's record was written, if one was.
    """

    values: Array
    stderr: Array
    acceptance: Array
    raw: Array
    exact: Array
    lower: Array
    upper: Array
    kept: Array
    shots: Array
    outside_range: Array
    substituted: Array
    rows: Array
    names: list[str]
    device: str
    notes: list[str]
    pilot_labels: pd.Index | None = None
    sites: tuple[SurveyedSite, ...] = ()
    receipt: Mapping[str, Any] | None = None
    record_path: Path | None = None

    @property
    def lost_rows(self) -> Array:
        """The positions in the table of the rows with no surviving shot."""
        return self.rows[np.isnan(self.stderr).reshape(len(self.rows), -1).any(axis=1)]

    @property
    def agreement(self) -> Agreement:
        """How well the values, or for a classifier a probability of each row, match `exact`."""
        difference, stderr = self._differences()
        known = stderr > 0
        if not known.any():
            return Agreement(np.nan, np.nan, np.nan, 0)
        scores = difference[known] / stderr[known]
        distance, coverage = np.mean(difference[known] ** 2) ** 0.5, np.mean(abs(scores) <= Z95)
        return Agreement(float(distance), float(coverage), float(np.mean(scores**2)), len(scores))

    @property
    def device_failed(self) -> bool:
        """Whether the controls of most sites failed after the survey, which leaves no result."""
        used = [site for site in self.sites if site.in_use]
        return any(
            np.mean([site.verdict != "used" for site in used if site.shape == shape]) > 0.5
            for shape in {site.shape for site in used}
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the columns that `evqkan predict` writes, indexed by position in the table."""
        columns = self._columns("prediction", self.values)
        if self.shots.any():
            columns |= self._columns("stderr", self.stderr) | {"acceptance": self.acceptance}
        flags = {"outside_range": self.outside_range, "substituted": self.substituted}
        columns |= self._details() | flags
        if not np.isnan(self.lower).all():
            columns |= self._columns("lower", self.lower) | self._columns("upper", self.upper)
        return self._frame(columns)

    def comparison(self) -> pd.DataFrame:
        """Return the exact, raw and mitigated values side by side."""
        figures = {"exact": self.exact, "raw": self.raw, "mitigated": self.values}
        columns: dict[str, Array] = {}
        for name, figure in (figures | {"stderr": self.stderr}).items():
            columns |= self._columns(name, figure)
        counted = {"acceptance": self.acceptance, "kept": self.kept, "shots": self.shots}
        return self._frame(columns | counted)

    def _view(self) -> View:
        how = "computed exactly"
        if self.shots.any():
            how = f"from shots {where_run(self.device, paid=bool(self.receipt))}"
        return View(f"Predictions for {len(self.rows):,} rows, {how}.", self.to_frame(), self.notes)

    def _differences(self) -> tuple[Array, Array]:
        return self.values - self.exact, self.stderr

    def _details(self) -> dict[str, Array]:
        return {}

    def _columns(self, name: str, figure: Array) -> dict[str, Array]:
        table = figure.reshape(len(figure), -1)
        if table.shape[1] == 1:
            return {name: table[:, 0]}
        return {f"{name}_{own}": column for own, column in zip(self.names, table.T, strict=True)}

    def _frame(self, columns: dict[str, Array]) -> pd.DataFrame:
        if (labels := self.pilot_labels) is not None:
            columns = {"line" if labels.name == "line" else "row": labels.to_numpy()} | columns
        return pd.DataFrame(columns, index=self.rows)


@dataclass(eq=False, kw_only=True, repr=False)
class ClassificationResult(RunResult):
    """`values`, `raw` and `exact` are labels, and `stderr` is that of the label's probability.

    The four arrays of probabilities are [row, class], in the order of `classes_`.
    """

    probabilities: Array
    probability_stderr: Array
    raw_probabilities: Array
    exact_probabilities: Array

    @property
    def labels(self) -> Array:
        return self.values

    def comparison(self) -> pd.DataFrame:
        columns = self._columns("exact_probability", self.exact_probabilities)
        columns |= self._columns("raw_probability", self.raw_probabilities)
        columns |= self._columns("mitigated_probability", self.probabilities)
        return super().comparison().join(pd.DataFrame(columns, index=self.rows))

    def _differences(self) -> tuple[Array, Array]:
        likeliest = np.arange(len(self.rows)), self.exact_probabilities.argmax(axis=1)
        difference = self.probabilities - self.exact_probabilities
        return difference[likeliest], self.probability_stderr[likeliest]

    def _details(self) -> dict[str, Array]:
        columns = self._columns("probability", self.probabilities)
        if self.shots.any():
            columns |= self._columns("stderr", self.probability_stderr)
        return columns


class Rows(NamedTuple):
    """The rows to run: features in [0, 1], and their `positions` in a table of `total` rows."""

    x: Array
    outside_range: Array
    substituted: Array
    positions: Array
    total: int
    table_index: pd.Index | None = None

    @classmethod
    def select(cls, table: Table, prepared: Prepared, chosen: Array | slice) -> "Rows":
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


def excess(head: Head, precision: float, estimate: Estimate) -> Array:
    """Return each row's variance over that which `precision` allows, for its worst output."""
    if isinstance(head, ClassificationHead):
        odds, stderr = _log_odds(head, estimate)
        return (stderr / allowed_stderr(odds, precision)).max(axis=1) ** 2
    return (_stderr(head, estimate) / precision).max(axis=1) ** 2


def collect(
    model: Model,
    rows: Rows,
    device: str,
    parts: Iterable[tuple[slice, Estimate | None]],
) -> RunResult:
    """Gather the estimates of consecutive parts of the rows; None stands for the exact outputs."""
    head, figures = model.head, dict[str, Any]()
    for part, estimate in parts:
        exact, acceptance = evaluate_all(model.trained_networks, rows.x[part])
        if isinstance(head, RegressionHead):
            found = _regressed(head, exact, estimate)
        else:
            found = _classified(head, exact, estimate)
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
    bounds = np.full((*figures["stderr"].shape, 2), np.nan)
    if model.residuals:
        measured = (figures["values"], figures["stderr"]) if figures["shots"].any() else None
        bounds = model.interval(rows.x, figures["exact"], measured=measured).reshape(bounds.shape)
    about: dict[str, Any] = {
        "lower": bounds[..., 0],
        "upper": bounds[..., 1],
        "outside_range": rows.outside_range,
        "substituted": rows.substituted,
        "rows": rows.positions,
        "pilot_labels": rows.labels if len(rows.x) < rows.total else None,
        "device": device,
        "notes": [],
    }
    if isinstance(head, RegressionHead):
        return RunResult(names=list(model.target_names), **about | figures)
    for name, prefix in (("values", ""), ("raw", "raw_"), ("exact", "exact_")):
        figures[name] = _labels(head.classes, figures[f"{prefix}probabilities"])
    return ClassificationResult(names=list(map(str, head.classes)), **about | figures)


def _regressed(head: RegressionHead, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
    figures = {
        "values": head.values(estimate.values if estimate else exact),
        "raw": head.values(estimate.raw if estimate else exact),
        "exact": head.values(exact),
        "stderr": _stderr(head, estimate) if estimate else np.zeros(exact.shape),
    }
    return {name: head.shape_like_y(figure) for name, figure in figures.items()}


def _stderr(head: RegressionHead, estimate: Estimate) -> Array:
    return np.abs(head.slopes(estimate.values)) * estimate.stderr


def _classified(
    head: ClassificationHead, exact: Array, estimate: Estimate | None
) -> dict[str, Array]:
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
