"""A column as its distinct values, so that each spelling is examined only once."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables.names import name_cell, quote

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT", "?")
# Among numbers or dates these mean the same; among words they are categories (Na is sodium).
PLACEHOLDERS = ("na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "–", "—", ".")
SAMPLE_CELLS = 1000


@dataclass(frozen=True)
class Cells:
    """`values[codes[row]]` is a row's cell, with text tidied. A missing cell has code -1."""

    column: pd.Series
    codes: Array
    values: list[Any]

    @classmethod
    def of(cls, column: pd.Series, *, words: bool = False) -> "Cells":
        try:
            codes, distinct = pd.factorize(column)
        except TypeError as error:
            raise InputError(
                f"Column {quote(column.name)} holds lists or other containers ({error}). "
                "Give each cell one number, date or text."
            ) from error
        values = [tidy(value) if isinstance(value, str) else value for value in distinct.tolist()]
        present = np.array([not is_missing(value, words=words) for value in values], dtype=bool)
        renumbered = np.append(np.where(present, present.cumsum() - 1, -1), -1)
        kept = [value for value, keep in zip(values, present, strict=True) if keep]
        return cls(column, renumbered[codes], kept)

    @classmethod
    def sample(cls, column: pd.Series) -> "Cells":
        """Cells from all along the column, enough to tell what kind it is."""
        filled = column.dropna()
        return cls.of(filled.iloc[:: len(filled) // SAMPLE_CELLS + 1])

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    def share(self, test: Callable[[Any], object]) -> float:
        """The share of the filled cells that pass `test`."""
        passed = [bool(test(value)) for value in self.values]
        return float(np.average(passed, weights=self.counts)) if passed else 0.0

    def spread(self, by_value: Array | Sequence[Any], missing: Any) -> Array:
        """One entry a row, from one entry a distinct value."""
        return np.append(by_value, missing)[self.codes]

    def first(self, flagged: Array) -> str:
        """Name the first cell whose distinct value is flagged."""
        return name_cell(self.column, int(self.spread(flagged, False).argmax()))


def tidy(text: str) -> str:
    """One form for accents, and single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def is_missing(value: object, *, words: bool = False) -> bool:
    if not isinstance(value, str):
        return value is None
    return value in MISSING or (not words and value.lower() in PLACEHOLDERS)
