"""What a model learned about a table's columns, and the encoding of rows by it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, field_validator, model_validator

from braket_evqkan.arrays import Array
from braket_evqkan.documents import Stored
from braket_evqkan.errors import Caution, InputError, option
from braket_evqkan.tables import cells
from braket_evqkan.tables.cells import LARGEST, Cells, from_days, to_days, to_numbers
from braket_evqkan.tables.names import find_columns, name_rows, quote, quote_some

MAX_COLUMNS = 10_000
# Past the first few, a category is kept only if it recurs.
FEW_CATEGORIES, MAX_CATEGORIES = 32, 100
OTHER = "(other)"
EMPTY = "(missing)"
# Text that is missing this often usually means "none", which is a category like any other.
EMPTY_SHARE = 0.05
# In fewer rows, values that all differ are no sign of an identifier.
ID_MIN_ROWS = 5
# Seasons can be told from a trend once each has come twice, in data that is quarterly or finer.
SEASON_DAYS, SEASON_MONTHS = 730, 4

_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|identifier)$|^id[\W_]|^unnamed: )|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(
    r"#|index|idx|(?:row|record|sample|case|serial|obs|observation|subject|patient|s|sl)?[\W_]*"
    r"(?:no|nr|num|number|id|names?)?\.?",
    re.IGNORECASE,
)


class Column(Stored):
    """A column that the model reads. `fill` stands in for a missing cell.

    It is the training median of a number or a date, or the position of a category. `unit` is
    the sign of a currency or a percentage that its numbers had. A date with `seasons` has the sine
    and cosine of the time of year as two more features.
    """

    name: str
    kind: Literal["number", "date", "category"]
    fill: int | float = Field(ge=-LARGEST, le=LARGEST)
    categories: tuple[str, ...] = Field(default=(), max_length=MAX_CATEGORIES + 2)
    unit: str = ""
    seasons: bool = False
    first_feature: int = Field(default=0, exclude=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self.categories)
        sound = len(set(self.categories)) == count > 1 and self.fill in range(count)
        if not sound if self.kind == "category" else count:
            raise ValueError("its categories do not suit its kind and fill")
        if self.seasons and self.kind != "date":
            raise ValueError("only a date has seasons")
        return self

    @property
    def features(self) -> slice:
        width = len(self.categories) if len(self.categories) > 2 else 1 + 2 * self.seasons
        return slice(self.first_feature, self.first_feature + width)

    @property
    def feature_names(self) -> list[str]:
        if self.seasons:
            return [self.name, f"{self.name} (season sine)", f"{self.name} (season cosine)"]
        if self.kind != "category":
            return [self.name]
        shown = self.categories if len(self.categories) > 2 else self.categories[1:]
        return [f"{self.name}={category}" for category in shown]

    def one_hot(self, positions: Array) -> Array:
        """Features `[row, feature]` for categories given by position. Two share one feature."""
        table = np.eye(len(self.categories), dtype=bool)
        return table[:, 1:][positions] if len(table) == 2 else table[positions]

    def expand(self, values: Array) -> Array:
        """Features `[row, feature]` for numbers, for days, or for the positions of categories."""
        if self.categories:
            return self.one_hot(values.astype(int))
        if not self.seasons:
            return values[:, None]
        angle = cells.year_angle(values)
        # Rounded, so that months with the same sine are not told apart by its last digit.
        return np.column_stack([values, np.sin(angle).round(12), np.cos(angle).round(12)])

    def encode(self, column: pd.Series) -> tuple[Array, Array, Array, list[str]]:
        """Features `[row, feature]`, the rows filled in, those of an unseen category, and notes."""
        if self.kind == "category":
            return self._encode_categories(column)
        values = to_days(column) if self.kind == "date" else to_numbers(column)
        missing = np.isnan(values)
        if self.unit and not missing.all():
            self._require_unit(cells.column_unit(column), float(np.nanmedian(values)))
        median = str(from_days(self.fill))[:10] if self.kind == "date" else f"{self.fill:g}"
        notes = self._report(column, missing, "is empty", f"the training median, {median}")
        features = self.expand(np.where(missing, self.fill, values))
        return features, missing, np.zeros_like(missing), notes

    def _require_unit(self, unit: str, median: float) -> None:
        """Bare numbers pass, unless they look like percentages that have lost their sign."""
        if not unit and self.unit == "%" and median > max(1, 10 * abs(self.fill)):
            unit = f"numbers around {median:g}, which would be read as {100 * median:g}%"
        elif not unit or unit[-1] == self.unit[-1]:
            return
        raise InputError(
            f"Column {quote(self.name)} was in {self.unit} in training, and here it is in {unit}. "
            f"Convert it, and write it with {self.unit}."
        )

    def _encode_categories(self, column: pd.Series) -> tuple[Array, Array, Array, list[str]]:
        words, fill = Cells.of(column, words=True), int(self.fill)
        found = np.array(cells.match_labels(words.values, self.categories), dtype=int)
        other = self.categories.index(OTHER) if OTHER in self.categories else fill
        positions = words.spread(np.where(found < 0, other, found), fill)
        missing = (words.codes < 0) & (self.categories[fill] != EMPTY)
        unseen = words.spread(found < 0, False)
        new = quote_some([words.values[position] for position in np.flatnonzero(found < 0)])
        problem = f"has a {'rare or ' * (OTHER in self.categories)}new category ({new})"
        notes = self._report(column, missing, "is empty", quote(self.categories[fill]))
        notes += self._report(column, unseen, problem, quote(self.categories[other]))
        return self.one_hot(positions), missing, unseen, notes

    def _report(self, column: pd.Series, rows: Array, problem: str, used: str) -> list[str]:
        if not rows.any():
            return []
        where = name_rows(column.index, rows)
        return [Caution(f"Column {quote(self.name)} {problem} in {where}: used {used}.")]


def _learn_column(column: pd.Series) -> tuple[Column | None, list[str]]:
    """Decide how to read `column`, or to leave it out, with a note on each decision."""
    name, kind = str(column.name), cells.kind_of(column)
    # Identifiers such as 1043 and 1043-b are text, not numbers with typos.
    named_id = kind == "number" and column.dtype.kind == "O" and _ID_NAME.search(name)
    if kind == "category" or named_id:
        return _learn_categories(column)
    values = to_days(column) if kind == "date" else to_numbers(column)
    if not len(values := values[~np.isnan(values)]):
        return _leave_out(name, "it is empty")
    unit = "" if "h:" in (unit := cells.column_unit(column)) or kind == "date" else unit
    learned = Column(name=name, kind=kind, fill=float(np.median(values)), unit=unit)
    if kind == "date":
        months = pd.unique(from_days(values).astype("datetime64[M]").astype(np.int64) % 12)
        seasons = bool(np.ptp(values) >= SEASON_DAYS and len(months) >= SEASON_MONTHS)
        read = "a count of days" + " and as the time of year" * seasons
        note = f"Column {quote(name)} holds dates, which are read as {read}."
        return learned.model_copy(update={"seasons": seasons}), [note]
    if len(values) < ID_MIN_ROWS or (values != np.round(values)).any():
        return learned, cells.describe_unit(column)
    distinct = len(pd.unique(values)) == len(values)
    running = distinct and np.ptp(values) < 2 * len(values)
    if (distinct and _ID_NAME.search(name)) or (running and _COUNTER_NAME.fullmatch(name)):
        return _leave_out(name, "its name and values are an identifier's (rename it to use it)")
    if running or _ID_NAME.search(name):
        doubt = "may be an identifier or a running number. If it is, drop it"
        return learned, [f"Column {quote(name)} is used as a number, but {doubt}."]
    return learned, cells.describe_unit(column)


def _find_codes(column: pd.Series, real_values: Sequence[float]) -> tuple[list[str], list[str]]:
    """The column's undeclared codes for a missing value, and a note on each suspect."""
    if cells.kind_of(column) != "number" or _ID_NAME.search(str(column.name)):
        return [], []
    codes, notes = [], []
    for value, sure in cells.suspect_codes(to_numbers(column), real_values).items():
        code = value if value % 1 or abs(value) > 1e15 else int(value)
        codes += [f"{column.name}={code}"] if sure else []
        real = (
            f"it is read as missing. If it is a measurement, give {option('real_values', [code])}"
        )
        kept = f"it is kept. If it stands for a missing value, give {option('missing', [code])}"
        found = f"Column {quote(column.name)} repeats {code}, far from its other values"
        notes.append(Caution(f"{found}: {real}.") if sure else f"{found}: {kept}.")
    return codes, notes


def _learn_categories(column: pd.Series) -> tuple[Column | None, list[str]]:
    name = str(column.name)
    labels, notes = cells.unify_spellings(column)
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if counts.empty:
        return _leave_out(name, "it is empty")
    # Numbers such as tickets' are shared by a few rows, and are still identifiers.
    shared = column.dtype.name != "category" and len(counts) > FEW_CATEGORIES
    most = 0.5 if shared and cells.mixes_digits_and_words(Cells.sample(column)) else 0.9
    if counts.sum() >= ID_MIN_ROWS and len(counts) > most * counts.sum():
        return _leave_out(name, "most cells are different, as in an identifier or free text")
    kept = min(max(FEW_CATEGORIES, (counts > 1).sum()), MAX_CATEGORIES)
    categories, fill = set(counts.index[:kept]), counts.index[0]
    if len(counts) > kept:
        categories.add(OTHER)
        notes.append(
            f"Column {quote(name)} has {len(counts):,} categories: all but the "
            f"{kept} commonest are pooled as {OTHER}."
        )
    if labels.isna().sum() >= max(EMPTY_SHARE * len(labels), 2):
        categories.add(fill := EMPTY)
    if len(categories) == 1:
        return _leave_out(name, f"its only value is {quote(fill)}")
    ordered = tuple(sorted(categories))
    notes.append(f"Column {quote(name)} is read as categories: {quote_some(ordered)}.")
    return Column(name=name, kind="category", fill=ordered.index(fill), categories=ordered), notes


def _leave_out(name: str, reason: str) -> tuple[None, list[str]]:
    return None, [f"Column {quote(name)} is left out: {reason}."]


@dataclass(frozen=True)
class Encoded:
    """Finite features `[row, feature]`, and the rows with a `filled` cell or `unseen` category."""

    values: Array
    notes: list[str]
    filled: Array
    unseen: Array


class Schema(Stored):
    """`columns` are those in use, of the training table's `inputs`.

    A table is matched by column name if the training table was `named`, otherwise by position.
    `missing` holds its codes for a missing value. `width` counts a headerless file's columns.

    >>> schema = Schema.learn(pd.DataFrame({"size": [1, None, 3], "kind": ["a", "b", "a"]}))
    >>> schema.feature_names
    ['size', 'kind=b']
    >>> schema.encode(pd.DataFrame({"Kind": ["b"], "size": [None]})).values
    array([[2., 1.]])
    """

    inputs: tuple[str, ...] = Field(max_length=MAX_COLUMNS)
    named: bool
    columns: tuple[Column, ...] = Field(min_length=1, max_length=MAX_COLUMNS)
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    width: int | None = None

    @field_validator("columns")
    @classmethod
    def _number_features(cls, columns: tuple[Column, ...]) -> tuple[Column, ...]:
        firsts = accumulate((c.features.stop - c.first_feature for c in columns), initial=0)
        return tuple(c.model_copy(update={"first_feature": next(firsts)}) for c in columns)

    @model_validator(mode="after")
    def _check(self) -> Self:
        used = {column.name for column in self.columns}
        in_order = [c.name for c in self.columns] == [name for name in self.inputs if name in used]
        if not in_order or len(set(self.inputs)) < len(self.inputs):
            raise ValueError("the columns are not among distinct inputs")
        return self

    @classmethod
    def learn(cls, X: Any, real_values: Sequence[float] = ()) -> "Schema":
        """Learn from a DataFrame or a 2-D array. No number in `real_values` is taken for a code."""
        table = _as_table(X)
        if not len(table) or not 0 < table.shape[1] <= MAX_COLUMNS:
            raise InputError(
                f"The table has {len(table):,} rows and {table.shape[1]:,} feature columns. "
                f"A model needs some rows, and from 1 to {MAX_COLUMNS:,} columns."
            )
        named = isinstance(X, pd.DataFrame)
        inputs = tuple(str(name) if named else f"x{i}" for i, name in enumerate(table.columns))
        find_columns(inputs, inputs)  # Refuses a name that occurs twice.
        columns, notes, missing = [], [], list(table.attrs.get("missing") or ())
        for name, (_, column) in zip(inputs, table.items(), strict=True):
            codes, on_codes = _find_codes(column := column.rename(name), real_values)
            learned, on_kind = _learn_column(cells.blank_codes(column, codes))
            columns += [learned] if learned else []
            notes += on_codes + on_kind
            missing += codes
        if not columns:
            raise InputError(f"No column is left to learn from. {' '.join(notes[:8])}")
        found: dict[str, Any] = {"columns": columns, "missing": missing}
        schema = cls(inputs=inputs, named=named, width=table.attrs.get("width"), **found)
        return schema.model_copy(update={"notes": tuple(notes)})  # Validation would drop `Caution`.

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
        return self.model_validate(dict(self) | {"columns": [self.columns[i] for i in kept]})

    def encode(self, X: Any) -> Encoded:
        """Encode every row. An array that needs no change is returned as it is, not copied."""
        table = _as_table(X)
        filled, unseen = np.zeros((2, len(table)), dtype=bool)
        if self._is_encoded(X):
            return Encoded(X, [], filled, unseen)
        values, notes = np.empty((len(table), self.n_features)), []
        labels = list(table.columns)
        if not (self._by_name(X) or labels == list(range(len(labels))) or table.attrs.get("width")):
            notes.append(f"By position, the model reads {quote_some(labels)} in that order.")
        for column, (_, given) in zip(self.columns, self.select(X).items(), strict=True):
            block, missing, new, said = column.encode(cells.blank_codes(given, self.missing))
            values[:, column.features] = block
            filled |= missing
            unseen |= new
            notes += said
        source = f"{table.attrs['source']}: " if "source" in table.attrs else ""
        return Encoded(values, [type(note)(source + note) for note in notes], filled, unseen)

    def select(self, X: Any) -> pd.DataFrame:
        """The columns of `X` that the model reads, under the model's names for them."""
        table, names = _as_table(X), [column.name for column in self.columns]
        if not (by_name := self._by_name(X)) and table.shape[1] != len(self.inputs):
            raise InputError(
                f"X has {table.shape[1]} features, but the model is expecting {len(self.inputs)} "
                f"features as input. Give only the training features, in their order, or name "
                f"them {quote_some(names)}."
            )
        labels, in_order = list(table.columns), list(range(table.shape[1]))
        if self.named and not by_name and labels != in_order and set(labels) == set(in_order):
            raise InputError(
                f"The columns are numbered {quote_some(labels)}, and the model's have names. "
                "Give them those names or, if this order is right, pass X.to_numpy()."
            )
        positions = find_columns(table.columns if by_name else self.inputs, names)
        return table.iloc[:, positions].set_axis(names, axis=1)

    def to_json(self) -> dict[str, Any]:
        # Runs are resumed by a hash of this, so a schema of format 1 must give what it gave.
        unused = {name for name in ("missing", "width") if not getattr(self, name)}
        document = self.model_dump(mode="json", exclude=unused)
        for column in document["columns"]:
            for name in ("unit", "seasons"):
                if not column[name]:
                    del column[name]
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Schema":
        return cls.parse(document, "The model's description of its columns")

    def _is_encoded(self, X: Any) -> bool:
        return (
            type(X) is np.ndarray
            and X.dtype == np.float64
            and X.shape[1] == len(self.inputs) == len(self.columns)
            and all(column.kind == "number" for column in self.columns)
            and not self.missing
            and bool(X.min(initial=0) >= -LARGEST and X.max(initial=0) <= LARGEST)
        )

    def _by_name(self, X: Any) -> bool:
        if not isinstance(X, pd.DataFrame):
            return False
        if any(isinstance(label, str | tuple) for label in X.columns):
            return self.named or {column.name for column in self.columns} <= set(X.columns)
        # Without a header, column 2 is the same column only in a file of the same width.
        alike = X.attrs.get("width") == self.width or set(map(str, X.columns)) == set(self.inputs)
        return alike and all(cells.is_number(column.name) for column in self.columns)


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
