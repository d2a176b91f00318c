"""Turn a row's attempts into its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from braket_evqkan.arrays import Array
from braket_evqkan.paper.attempts import CLASSIFICATION, Attempt, Outcome
from braket_evqkan.paper.methods import LABELS, PAPER_PRESET, TRAINED_BY_COBYLA
from braket_evqkan.paper.studies import Row

STATISTICS = ("mean", "median", "min", "max")


@dataclass(frozen=True)
class ScoredRow:
    row: Row
    outcomes: tuple[Outcome, ...]

    @property
    def setup(self) -> Attempt:
        """What the attempts have in common."""
        return self.row.attempts[0]

    @property
    def label(self) -> str:
        label, depth = LABELS[self.setup.method], self.setup.n_layers
        if self.setup.method not in PAPER_PRESET:
            return label
        return f"{label}, {depth} layer{'s' if depth > 1 else ''}"

    @cached_property
    def outputs(self) -> Array:
        """`[attempt, test point]`, as are `targets` and `errors`."""
        return np.array([outcome.outputs for outcome in self.outcomes])

    @cached_property
    def targets(self) -> Array:
        return np.array([attempt.points().y_test for attempt in self.row.attempts])

    @property
    def errors(self) -> Array:
        return np.abs(self.outputs - self.targets)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """Flat and JSON-able. `mean` to `max` are of the sum of absolute errors."""
        setup, sums = self.setup, self.errors.sum(axis=1)
        classify = setup.task == CLASSIFICATION
        paper = zip(STATISTICS, self.row.paper or [None] * 4, strict=True)
        return {
            "task": setup.task,
            "method": setup.method,
            "n_layers": setup.n_layers if setup.method in TRAINED_BY_COBYLA else None,
            "train_size": setup.train_size,
            "attempts": len(sums),
            **{name: float(getattr(np, name)(sums)) for name in STATISTICS},
            "stderr": float(sums.std(ddof=1) / np.sqrt(len(sums))) if len(sums) > 1 else None,
            # An output of exactly 0 counts as the label -1, as the boundary itself does.
            "accuracy": _mean((self.outputs > 0) == (self.targets > 0)) if classify else None,
            "auc": self._auc() if classify else None,
            "training_loss": _mean([o.descent[-1][1] for o in self.outcomes if o.descent]),
            "parameters": _mean([o.n_params for o in self.outcomes if o.n_params]),
            "cpu_seconds": sum(outcome.cpu_seconds for outcome in self.outcomes),
            **{f"paper_{name}": value for name, value in paper},
            "paper_seconds": self.row.paper_seconds,
            "paper_withdrawn": classify and self.row.paper is not None,
        }

    def _auc(self) -> float | None:
        pairs = zip(self.targets, self.outputs, strict=True)
        return _mean([roc_auc_score(labels, scores) for labels, scores in pairs if np.ptp(labels)])


def score_rows(rows: Sequence[Row], outcomes: Mapping[Attempt, Outcome]) -> list[ScoredRow]:
    return [ScoredRow(row, tuple(outcomes[attempt] for attempt in row.attempts)) for row in rows]


def grouped(rows: Sequence[ScoredRow], field: str) -> dict[Any, list[ScoredRow]]:
    """Group rows by a field of their attempts, in order of appearance."""
    groups: dict[Any, list[ScoredRow]] = {}
    for row in rows:
        groups.setdefault(getattr(row.setup, field), []).append(row)
    return groups


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None
