"""What a run returns: measured outputs in the user's units or classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from braket_evqkan.arrays import Array
from braket_evqkan.display import Displayed, View, where_run
from braket_evqkan.measurement.estimate import Z95
from braket_evqkan.runs.survey import SurveyedSite
from braket_evqkan.tables import name_rows

# A run's error bars share their calibrations and the size of the bias, so all of them may be too
# narrow at once: by as much as a variance that was estimated from this many values.
_BAR_FREEDOM = 16
# For each of the two tests of agreement, which leaves their sum well below one in a thousand.
_FALSE_ALARM = 1e-4


class Agreement(NamedTuple):
    """How a number of measured `values`, of so many `rows`, compare with the exact ones.

    `distance` is their root mean square difference, and `coverage` the share within 1.96 `stderr`.
    In standard errors, `misfit` is the mean square difference, which should be about 1, and `worst`
    the largest. For classes these two are of the log-odds. All four are NaN if there are no values.
    """

    distance: float
    coverage: float
    misfit: float
    values: int
    worst: float = np.nan
    rows: int = 0

    @property
    def poor(self) -> bool:
        """Whether the values are off by more than chance explains, together or one by itself."""
        together = fdtrc(self.rows, _BAR_FREEDOM, self.misfit)  # A row's values share shots.
        alone = self.values * fdtrc(1, _BAR_FREEDOM, self.worst**2)
        return bool(min(together, alone) < _FALSE_ALARM)


@dataclass(eq=False, kw_only=True, repr=False)
class RunResult(Displayed):
    """Predictions from shots, one entry a row, shaped like those of `predict`.

    `stderr` is the error about `exact`: shot noise, the noise of mitigation and the bias that a
    device's controls still show. It leaves out the model's own error, which `notes` give. A row
    with no surviving shot is in `lost_rows` and holds NaN, or None for a label.

    Attributes:
        values: The predictions, in the user's units. An output that noise or its correction took
            past what the observable can give is held at that end.
        unclipped: The same without that hold, and for a classifier its probabilities. To average
            many rows or runs, take these: the hold would bias their mean.
        raw: The same from the last round's shots with no mitigation.
        exact: What `predict` gives.
        lower, upper: A 95% interval for the true value, with this run's `stderr` in it. NaN for a
            classifier, a lost row, a row where the model is held flat, or unless `has_intervals`.
        acceptance: `kept / shots`.
        kept, shots: The shots of the last round that survived postselection, and that were run,
            over all its settings. Both are 0 in a run without shots.
        outside_range: Whether a feature lay outside the training range.
        substituted: Whether a missing cell was filled or a category was unseen.
        failed: Whether the device failed the row. It then has no value, or none that is usable.
        rows: The positions of these rows in the table, of which a pilot runs only some.
        sites: Every site of the chip that was surveyed, with its qubits and its verdict.
        receipt: A paid run's id, tasks and cost.
        record_path: Where the run's record was written, if one was.
    """

    values: Array
    unclipped: Array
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
    failed: Array
    rows: Array
    names: list[str]
    device: str
    notes: list[str]
    has_intervals: bool = False
    pilot_labels: pd.Index | None = None
    sites: tuple[SurveyedSite, ...] = ()
    receipt: Mapping[str, Any] | None = None
    record_path: Path | None = None

    @property
    def lost_rows(self) -> Array:
        """The positions in the table of the rows that have no value."""
        return self.rows[np.isnan(self.stderr).reshape(len(self.rows), -1).any(axis=1)]

    @property
    def clipped(self) -> Array:
        """Whether each row has an output that was held at an end of its observable's range."""
        moved = abs(self.unclipped - getattr(self, "probabilities", self.values)) > 0
        return np.asarray(moved.reshape(len(self.rows), -1).any(axis=1))

    @property
    def agreement(self) -> Agreement:
        """How well the values, or for a classifier a probability of each row, match `exact`."""
        difference, stderr = self._differences()
        if not (known := stderr > 0).any():
            return Agreement(np.nan, np.nan, np.nan, 0)
        difference, scores = abs(difference[known]), abs(self._misses()[known])
        covered = difference <= Z95 * stderr[known]
        figures = np.mean(difference**2) ** 0.5, np.mean(covered), np.mean(scores**2)
        distance, coverage, misfit = map(float, figures)
        rows = int(known.reshape(len(self.rows), -1).any(axis=1).sum())
        return Agreement(distance, coverage, misfit, len(scores), float(scores.max()), rows)

    def rows_beyond(self, limit: float) -> Array:
        """The places of the rows that lie more than `limit` standard errors from `exact`."""
        far = abs(self._misses()) > limit
        return np.flatnonzero(far.reshape(len(self.rows), -1).any(axis=1))

    @property
    def device_failed(self) -> bool:
        """Whether the device failed any row. `failed` says which."""
        return bool(self.failed.any())

    def to_frame(self) -> pd.DataFrame:
        """Return the columns that `evqkan predict` writes, indexed by position in the table."""
        columns = self._columns("prediction", self.values)
        if self.shots.any():
            columns |= self._columns("stderr", self.stderr) | {"acceptance": self.acceptance}
        flags = {"outside_range": self.outside_range, "substituted": self.substituted}
        columns |= self._details() | flags
        if self.has_intervals:
            columns |= self._columns("lower", self.lower) | self._columns("upper", self.upper)
        if self.clipped.any():
            columns |= self._columns("unclipped", self.unclipped)
        if self.device_failed:
            columns["device_failed"] = self.failed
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

    def _misses(self) -> Array:
        difference, stderr = self._differences()
        return np.divide(difference, stderr, out=np.zeros(stderr.shape), where=stderr > 0)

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

    The arrays of probabilities are [row, class], in the order of `classes_`. So is `odds_misses`:
    by how many of their standard errors the log-odds differ from the exact ones. Unlike that of
    a probability near 0 or 1, their noise is normal far into its tails.
    """

    probabilities: Array
    probability_stderr: Array
    raw_probabilities: Array
    exact_probabilities: Array
    odds_misses: Array

    @property
    def labels(self) -> Array:
        return self.values

    def comparison(self) -> pd.DataFrame:
        columns = self._columns("exact_probability", self.exact_probabilities)
        columns |= self._columns("raw_probability", self.raw_probabilities)
        columns |= self._columns("mitigated_probability", self.probabilities)
        return super().comparison().join(pd.DataFrame(columns, index=self.rows))

    def _differences(self) -> tuple[Array, Array]:
        difference = self.probabilities - self.exact_probabilities
        return difference[self._likeliest], self.probability_stderr[self._likeliest]

    def _misses(self) -> Array:
        return self.odds_misses[self._likeliest]

    @property
    def _likeliest(self) -> tuple[Array, Array]:
        return np.arange(len(self.rows)), self.exact_probabilities.argmax(axis=1)

    def _details(self) -> dict[str, Array]:
        columns = self._columns("probability", self.probabilities)
        if self.shots.any():
            columns |= self._columns("stderr", self.probability_stderr)
        return columns


class Rows(NamedTuple):
    """Rows as their chains take them, and their `positions` in a table of `total` rows."""

    x: Array
    outside_range: Array
    substituted: Array
    positions: Array
    total: int
    table_index: pd.Index | None = None

    @classmethod
    def of(cls, x: Array) -> "Rows":
        """All of `x`, with nothing to flag."""
        return cls(x, np.zeros(len(x), bool), np.zeros(len(x), bool), np.arange(len(x)), len(x))

    def take(self, chosen: Array | slice) -> "Rows":
        x, outside, substituted, positions = (each[chosen] for each in self[:4])
        return Rows(x, outside, substituted, positions, self.total, self.table_index)

    @property
    def labels(self) -> pd.Index:
        index = self.table_index
        return pd.Index(self.positions) if index is None else index[self.positions]

    def name(self, rows: Array) -> str:
        return name_rows(self.labels, rows)
