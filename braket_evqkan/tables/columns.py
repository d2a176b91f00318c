"""How one column becomes features: what is learned from it, and how its cells are encoded."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.tables.cells import Cells
from braket_evqkan.tables.dates import from_days, is_date, to_days
from braket_evqkan.tables.labels import match_labels, unify_spellings
from braket_evqkan.tables.names import name_rows, quote, quote_some
from braket_evqkan.tables.numbers import holds_numbers, to_numbers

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
