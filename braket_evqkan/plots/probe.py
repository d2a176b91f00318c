"""A model's responses to rows in which chosen columns are varied."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.runs.measure import evaluate_all
from braket_evqkan.tables import Column
from braket_evqkan.tables.cells import match_labels
from braket_evqkan.tables.names import find_columns, quote, quote_some

MAX_ROWS = 200
MAX_CLASSES = 10
MAX_TARGETS = 4
CHUNK_CELLS = 2**21
# Ranking varies every column in every row, which for a wide table must be few rows.
RANKING_CELLS = 2 * 10**7
RANKING_POINTS = 7


def evenly(n_rows: int, most: int) -> Array:
    """Positions of at most `most` rows from all along a table."""
    return np.linspace(0, n_rows - 1, min(n_rows, most)).round().astype(int)


def choose_responses(model: Any, only: Sequence[object] | None) -> dict[int, str]:
    """The position and name of each target or class to draw."""
    check_is_fitted(model)
    classifying = is_classifier(model)
    names = model.classes_.tolist() if classifying else model.target_names_
    most = MAX_CLASSES if classifying else MAX_TARGETS
    wanted = [only] if isinstance(only, str) else list(only or names[:most])
    found = match_labels(wanted, names)
    if -1 in found:
        raise InputError(
            f"The model predicts {quote_some(names)}, not {quote(wanted[found.index(-1)])}."
        )
    if len(found) > most:
        raise InputError(f"One figure has room for {most} of them, not {len(found)}. Name fewer.")
    return {position: str(names[position]) for position in found}


def choose_columns(model: Any, names: Sequence[str], most: int) -> list[Column]:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if len(names) > most:
        raise InputError(f"This figure has room for {most} columns, not {len(names)}. Name fewer.")
    columns = model.schema_.columns
    return [columns[i] for i in find_columns([column.name for column in columns], names)]


def some_of(shown: int, total: int, things: str) -> str:
    """For a title: that not everything is drawn."""
    return f" ({shown} of {total:,} {things})" if shown < total else ""


class ColumnSweep:
    """Varies columns in some rows of `X`, or without `X` in one typical training row."""

    def __init__(self, model: Any, X: Any = None) -> None:
        check_is_fitted(model)
        self.model = model
        self.typical = np.hstack(
            [self.mapped(c, np.array([c.fill])) for c in model.schema_.columns]
        )
        self.x, self.data = self.typical, None
        if X is not None:
            prepared = model.prepare(X)
            self.x = prepared.values[evenly(len(prepared.values), MAX_ROWS)]
            self.data = prepared.encoded.values

    def grid(self, column: Column, points: int) -> Array:
        """Values over a column's training range, or the positions of its categories."""
        if column.categories:
            return np.arange(len(column.categories))
        maps = self.model.model_.input_maps
        ends, (units, levels) = (
            maps.seen[:, column.first_feature],
            maps.corners[column.first_feature],
        )
        # Splines are even in the mapped feature, so that is where their detail is.
        low, high = np.interp(np.asarray(ends), units, levels)
        inner = np.linspace(low, high, points)[1:-1]
        return np.unique(np.append(np.interp(inner, levels, units), ends))

    def mapped(self, column: Column, values: Array) -> Array:
        """The network's features `[value, feature]` for values of one column."""
        block = column.one_hot(values.astype(int)) if column.categories else values[:, None]
        return self.model.model_.input_maps.select(column.features)(block.astype(float))[0]

    def respond(self, x: Array, settings: dict[Column, Array]) -> Array:
        """Targets or probabilities `[setting, row, response]`, with each setting in every row."""
        blocks = {column: self.mapped(column, values) for column, values in settings.items()}
        count, step = len(next(iter(blocks.values()))), max(1, CHUNK_CELLS // x.size)
        head, parts = self.model.model_.head, []
        for first in range(0, count, step):
            varied = np.repeat(x[None], min(step, count - first), axis=0)
            for column, block in blocks.items():
                varied[:, :, column.features] = block[first : first + step, None]
            outputs = evaluate_all(self.model.networks_, varied.reshape(-1, x.shape[1]))[0]
            parts.append(
                (head.probabilities if is_classifier(self.model) else head.values)(outputs)
            )
        return np.vstack(parts).reshape(count, len(x), -1)

    def strongest(self, columns: Sequence[Column], count: int) -> list[Column]:
        """The `count` columns that move the responses most, strongest first."""
        n_rows = RANKING_CELLS // (RANKING_POINTS * self.x.shape[1] ** 2)
        x = self.x[evenly(len(self.x), max(n_rows, 1))]
        sweeps = (self.respond(x, {c: self.grid(c, RANKING_POINTS)}) for c in columns)
        swings = np.array([np.ptp(sweep, axis=0).mean(axis=0) for sweep in sweeps])
        strength = (swings / np.maximum(swings.max(axis=0), 1e-300)).sum(axis=1)
        return [columns[i] for i in np.argsort(-strength, kind="stable")[:count]]
