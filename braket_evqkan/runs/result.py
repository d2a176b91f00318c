"""What `model.run` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array


@dataclass(eq=False, kw_only=True)
class RunResult:
    """Predictions from shots, one entry a row, shaped like those of `predict`.

    `stderr` is the shot noise about `exact`, mitigation included. It covers neither the model's own
    error, which `notes` give, nor the bias that a noisy device leaves. A row with no surviving
    shot is in `lost_rows` and holds NaN, or None for a label.

    Attributes:
        values: The predictions, in the user's units.
        raw: The same from the last round's shots with no mitigation.
        exact: What `predict` gives.
        acceptance: `kept / shots`.
        kept, shots: The shots of the last round that survived postselection, and that were run,
            over all its settings. Both are 0 in a run without shots.
        outside_range: Whether a feature lay outside the training range.
        substituted: Whether a missing cell was filled or a category was unseen.
        rows: The positions of these rows in the table, of which a pilot runs only some.
        receipt: A paid run's id, tasks and cost.
        record_path: Where the run's record was written, if one was.
    """

    values: Array
    stderr: Array
    acceptance: Array
    raw: Array
    exact: Array
    kept: Array
    shots: Array
    outside_range: Array
    substituted: Array
    rows: Array
    names: list[str]
    device: str
    notes: list[str]
    pilot_labels: pd.Index | None = None
    receipt: Mapping[str, Any] | None = None
    record_path: Path | None = None

    @property
    def lost_rows(self) -> Array:
        """The positions in the table of the rows with no surviving shot."""
        return self.rows[np.isnan(self.stderr).reshape(len(self.rows), -1).any(axis=1)]

    def to_frame(self) -> pd.DataFrame:
        """Return the columns that `evqkan predict` writes, indexed by position in the table."""
        columns = self._columns("prediction", self.values)
        if self.shots.any():
            columns |= self._columns("stderr", self.stderr) | {"acceptance": self.acceptance}
        flags = {"outside_range": self.outside_range, "substituted": self.substituted}
        return self._frame(columns | self._details() | flags)

    def comparison(self) -> pd.DataFrame:
        """Return the exact, raw and mitigated values side by side."""
        figures = {"exact": self.exact, "raw": self.raw, "mitigated": self.values}
        columns: dict[str, Array] = {}
        for name, figure in (figures | {"stderr": self.stderr}).items():
            columns |= self._columns(name, figure)
        counted = {"acceptance": self.acceptance, "kept": self.kept, "shots": self.shots}
        return self._frame(columns | counted)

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


@dataclass(eq=False, kw_only=True)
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

    def _details(self) -> dict[str, Array]:
        columns = self._columns("probability", self.probabilities)
        if self.shots.any():
            columns |= self._columns("stderr", self.probability_stderr)
        return columns
