"""What a model learned about a table's columns, and the encoding of rows by it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables.columns import KINDS, MAX_CATEGORIES, Column, learn_column
from braket_evqkan.tables.names import find_columns, quote_some
from braket_evqkan.tables.numbers import LARGEST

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
