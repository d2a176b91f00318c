"""What a model learned about a table's columns, and the encoding of rows by it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables.cells import (
    LARGEST,
    Cells,
    from_days,
    holds_numbers,
    is_date,
    match_labels,
    to_days,
    to_numbers,
    unify_spellings,
)
from braket_evqkan.tables.names import find_columns, name_rows, quote, quote_some

KINDS = ("number", "date", "category")
MAX_CATEGORIES = 32
OTHER = "(other)"
EMPTY = "(missing)"
# Text that is missing this often usually means "none", which is a category like any other.
EMPTY_SHARE = 0.05
# In fewer rows, values that all differ are no sign of an identifier.
ID_MIN_ROWS = 5

_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|identifier)$|^id[\W_]|^unnamed: )|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(
    r"#|index|idx|(?:row|record|sample|case|serial|obs|observation|subject|patient|s|sl)?[\W_]*"
    r"(?:no|nr|num|number|id|names?)?\.?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Column:
    """A column that the model reads. `fill` stands in for a missing cell.

    It is the training median of a number or a date, or the position of a category.
    """

    name: str
    kind: str
    fill: float
    categories: tuple[str, ...] = ()
    first_feature: int = 0

    @property
    def features(self) -> slice:
        width = len(self.categories) if len(self.categories) > 2 else 1
        return slice(self.first_feature, self.first_feature + width)

    @property
    def feature_names(self) -> list[str]:
        if self.kind != "category":
            return [self.name]
        shown = self.categories if len(self.categories) > 2 else self.categories[1:]
        return [f"{self.name}={category}" for category in shown]

    def one_hot(self, positions: Array) -> Array:
        """Features `[row, feature]` for categories given by position. Two share one feature."""
        table = np.eye(len(self.categories), dtype=bool)
        return table[:, 1:][positions] if len(table) == 2 else table[positions]

    def encode(self, column: pd.Series) -> tuple[Array, Array, Array, list[str]]:
        """Features `[row, feature]`, the rows filled in, those of an unseen category, and notes."""
        if self.kind == "category":
            return self._encode_categories(column)
        values = to_days(column) if self.kind == "date" else to_numbers(column)
        missing = np.isnan(values)
        median = str(from_days(self.fill))[:10] if self.kind == "date" else f"{self.fill:g}"
        notes = self._report(column, missing, "is empty", f"the training median, {median}")
        return np.where(missing, self.fill, values)[:, None], missing, np.zeros_like(missing), notes

    def _encode_categories(self, column: pd.Series) -> tuple[Array, Array, Array, list[str]]:
        cells, fill = Cells.of(column, words=True), int(self.fill)
        found = np.array(match_labels(cells.values, self.categories), dtype=int)
        other = self.categories.index(OTHER) if OTHER in self.categories else fill
        positions = cells.spread(np.where(found < 0, other, found), fill)
        missing = (cells.codes < 0) & (self.categories[fill] != EMPTY)
        unseen = cells.spread(found < 0, False)
        new = quote_some([cells.values[position] for position in np.flatnonzero(found < 0)])
        problem = f"has a {'rare or ' * (OTHER in self.categories)}new category ({new})"
        notes = self._report(column, missing, "is empty", quote(self.categories[fill]))
        notes += self._report(column, unseen, problem, quote(self.categories[other]))
        return self.one_hot(positions), missing, unseen, notes

    def _report(self, column: pd.Series, rows: Array, problem: str, used: str) -> list[str]:
        if not rows.any():
            return []
        return [
            f"Column {quote(self.name)} {problem} in {name_rows(column.index, rows)}: used {used}."
        ]


def kind_of(column: pd.Series) -> str:
    """A column is what at least half of its cells are; the others are then mistakes."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return "category"
    if column.dtype.kind != "O":
        return "date" if column.dtype.kind == "M" else "number"
    sample = Cells.sample(column)
    if sample.share(is_date) >= 0.5:
        return "date"
    return "number" if holds_numbers(sample) else "category"


def learn_column(column: pd.Series) -> tuple[Column | None, list[str]]:
    """Decide how to read `column`, or to leave it out, with a note on each decision."""
    name, kind = str(column.name), kind_of(column)
    # Identifiers such as 1043 and 1043-b are text, not numbers with typos.
    if kind == "number" and column.dtype.kind == "O" and _ID_NAME.search(name):
        kind = "category"
    if kind == "category":
        return _learn_categories(column)
    values = to_days(column) if kind == "date" else to_numbers(column)
    values = values[~np.isnan(values)]
    if not len(values):
        return _leave_out(name, "it is empty")
    learned = Column(name, kind, float(np.median(values)))
    if kind == "date":
        return learned, [f"Column {quote(name)} holds dates, which are read as a count of days."]
    if len(values) < ID_MIN_ROWS or (values != np.round(values)).any():
        return learned, []
    distinct = len(pd.unique(values)) == len(values)
    running = distinct and np.ptp(values) < 2 * len(values)
    if (distinct and _ID_NAME.search(name)) or (running and _COUNTER_NAME.fullmatch(name)):
        return _leave_out(name, "its name and values are an identifier's (rename it to use it)")
    if running or _ID_NAME.search(name):
        return learned, [
            f"Column {quote(name)} is used as a number, but may be an identifier or a running "
            "number. If it is, leave it out (--drop)."
        ]
    return learned, []


def _learn_categories(column: pd.Series) -> tuple[Column | None, list[str]]:
    name = str(column.name)
    labels, notes = unify_spellings(column)
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if counts.empty:
        return _leave_out(name, "it is empty")
    if counts.sum() >= ID_MIN_ROWS and len(counts) > 0.9 * counts.sum():
        return _leave_out(name, "nearly every cell is different, as in an identifier or free text")
    categories = set(counts.index[:MAX_CATEGORIES])
    fill = counts.index[0]
    if len(counts) > MAX_CATEGORIES:
        categories.add(OTHER)
        notes.append(
            f"Column {quote(name)} has {len(counts):,} categories: all but the "
            f"{MAX_CATEGORIES} commonest are pooled as {OTHER}."
        )
    if labels.isna().sum() >= max(EMPTY_SHARE * len(labels), 2):
        categories.add(fill := EMPTY)
    if len(categories) == 1:
        return _leave_out(name, f"its only value is {quote(fill)}")
    ordered = tuple(sorted(categories))
    notes.append(f"Column {quote(name)} is read as categories: {quote_some(ordered)}.")
    return Column(name, "category", ordered.index(fill), ordered), notes


def _leave_out(name: str, reason: str) -> tuple[None, list[str]]:
    return None, [f"Column {quote(name)} is left out: {reason}."]


MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Encoded:
    """Finite features `[row, feature]`, and the rows with a `filled` cell or `unseen` category."""

    values: Array
    notes: list[str]
    filled: Array
    unseen: Array


@dataclass(frozen=True)
class Schema:
    """`columns` are those in use, of the training table's `inputs`.

    A table is matched by column name if the training table was `named`, otherwise by position.

    >>> schema = Schema.learn(pd.DataFrame({"size": [1, None, 3], "kind": ["a", "b", "a"]}))
    >>> schema.feature_names
    ['size', 'kind=b']
    >>> schema.encode(pd.DataFrame({"Kind": ["b"], "size": [None]})).values
    array([[2., 1.]])
    """

    inputs: tuple[str, ...]
    named: bool
    columns: tuple[Column, ...]
    notes: tuple[str, ...] = ()

    @classmethod
    def learn(cls, X: Any) -> "Schema":
        """Learn from a DataFrame, or from a 2-D array in which NaN marks a missing cell."""
        table = _as_table(X)
        if not len(table) or not 0 < table.shape[1] <= MAX_COLUMNS:
            raise InputError(
                f"The table has {len(table):,} rows and {table.shape[1]:,} feature columns. "
                f"A model needs some rows, and from 1 to {MAX_COLUMNS:,} columns."
            )
        named = _has_names(table)
        inputs = tuple(str(name) if named else f"x{i}" for i, name in enumerate(table.columns))
        find_columns(inputs, inputs)  # Refuses a name that occurs twice.
        learned = [learn_column(table.iloc[:, i].rename(name)) for i, name in enumerate(inputs)]
        notes = tuple(note for _, column_notes in learned for note in column_notes)
        columns = _number_features(column for column, _ in learned if column)
        if not columns:
            raise InputError(f"No column is left to learn from. {' '.join(notes[:8])}")
        return cls(inputs, named, columns, notes)

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def n_features(self) -> int:
        return self.columns[-1].features.stop

    def keep(self, names: Iterable[str]) -> "Schema":
        """The schema that reads only these columns, in their present order, of the same tables."""
        kept = sorted(find_columns([c.name for c in self.columns], list(dict.fromkeys(names))))
        if not kept:
            raise InputError("Keep at least one column.")
        return replace(self, columns=_number_features(self.columns[i] for i in kept))

    def encode(self, X: Any) -> Encoded:
        """Encode every row. An array that needs no change is returned as it is, not copied."""
        table = _as_table(X)
        filled, unseen = np.zeros((2, len(table)), dtype=bool)
        if self._is_encoded(X):
            return Encoded(X, [], filled, unseen)
        values = np.empty((len(table), self.n_features))
        notes = []
        if self._by_position(table) and _has_names(table):
            notes.append(
                "The model was fitted without column names, so it reads "
                f"{quote_some(table.columns)} in that order."
            )
        for column, position in zip(self.columns, self._locate(table), strict=True):
            block, missing, new, said = column.encode(table.iloc[:, position].rename(column.name))
            values[:, column.features] = block
            filled |= missing
            unseen |= new
            notes += said
        return Encoded(values, notes, filled, unseen)

    def to_json(self) -> dict[str, Any]:
        columns = [
            {"name": c.name, "kind": c.kind, "fill": c.fill, "categories": list(c.categories)}
            for c in self.columns
        ]
        inputs, notes = list(self.inputs), list(self.notes)
        return {"inputs": inputs, "named": self.named, "columns": columns, "notes": notes}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Schema":
        try:
            inputs = _texts(document["inputs"], MAX_COLUMNS)
            columns = _number_features(map(_column_from_json, document["columns"][:MAX_COLUMNS]))
            names = [column.name for column in columns]
            used = set(names)
            if not names or names != [name for name in inputs if name in used]:
                raise ValueError("the columns are not among the inputs")
            if len(set(inputs)) < len(inputs) or not isinstance(document["named"], bool):
                raise ValueError("the inputs are not distinct names")
            return cls(inputs, document["named"], columns, _texts(document["notes"], 10**5))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The model's description of its columns is damaged ({error!r}). "
                "Restore the model file from a copy, or fit again."
            ) from error

    def _is_encoded(self, X: Any) -> bool:
        return (
            type(X) is np.ndarray
            and X.dtype == np.float64
            and X.shape[1] == len(self.inputs) == len(self.columns)
            and all(column.kind == "number" for column in self.columns)
            and bool(X.min(initial=0) >= -LARGEST and X.max(initial=0) <= LARGEST)
        )

    def _by_position(self, table: pd.DataFrame) -> bool:
        names = {column.name for column in self.columns}
        return not (_has_names(table) and (self.named or names <= set(table.columns)))

    def _locate(self, table: pd.DataFrame) -> list[int]:
        names = [column.name for column in self.columns]
        if not self._by_position(table):
            return find_columns(table.columns, names)
        if table.shape[1] != len(self.inputs):
            raise InputError(
                f"X has {table.shape[1]} features, but the model is expecting {len(self.inputs)} "
                f"features as input. Give exactly the training columns in their order (--drop "
                f"leaves others out), or name them {quote_some(names)}."
            )
        return find_columns(self.inputs, names)


def _as_table(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
    if array.ndim != 2:
        raise InputError(
            f"Expected a table or a 2-D array of rows, not one of shape {array.shape}. Reshape "
            "your data: X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one row."
        )
    table = pd.DataFrame(array, copy=False)
    return table.infer_objects() if array.dtype == object else table


def _has_names(table: pd.DataFrame) -> bool:
    return any(isinstance(name, str | tuple) for name in table.columns)


def _number_features(columns: Iterable[Column]) -> tuple[Column, ...]:
    numbered: list[Column] = []
    for column in columns:
        numbered.append(
            replace(column, first_feature=numbered[-1].features.stop if numbered else 0)
        )
    return tuple(numbered)


def _texts(items: Any, most: int) -> tuple[str, ...]:
    if not isinstance(items, list) or len(items) > most or set(map(type, items)) - {str}:
        raise ValueError(f"expected a list of at most {most:,} texts")
    return tuple(items)


def _column_from_json(entry: Mapping[str, Any]) -> Column:
    kind, fill = entry["kind"], entry["fill"]
    categories = _texts(entry["categories"], MAX_CATEGORIES + 2)
    if kind == "category":
        sound = len(set(categories)) == len(categories) > 1 and fill in range(len(categories))
    else:
        sound = kind in KINDS and not categories and abs(fill) <= LARGEST
    if not sound:
        raise ValueError(f"column {entry['name']} has an impossible kind, fill or category")
    return Column(entry["name"], kind, fill, categories)
