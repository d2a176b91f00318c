"""A column as its distinct values, so that each spelling is examined only once."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables.names import join_some, name_cell, quote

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


DECIMAL_MARKS = {"point": ".", "comma": ","}
DECIMAL_ADVICE = "Say which with --decimal point or --decimal comma (decimal= in read_table)."
TEXT_ADVICE = (
    "If the column holds categories, say so with --text COLUMN (in Python, the dtype 'category')."
)
# Past this, sums of squares overflow. Such a value is a marker for "no reading", not a reading.
LARGEST = 1e150

_UNSIGNED = {
    mark: re.compile(
        rf"(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(?:[{group}]\d\d)*(?:[{group} '’]\d{{3}})+)"
        rf"(?:[{mark}](\d*))?(e[-+]?\d+)?",
        re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}
_NEGATIVE = re.compile(r"-(.+)|(.+)-|\((.+)\)")
_WITH_UNIT = re.compile(r"[-+−<>~]?[$€£¥₹]? ?[-−]?\d[\d.,' ]{0,30}(?:[^\d\s.,'][^\d]{0,11}[23]?)?")


def read_number(value: object, mark: str) -> float:
    """The cell's value if `mark` is the decimal mark, or NaN if it is then no number.

    >>> read_number("1.234,5", ","), read_number("(12)", "."), read_number("1,5", ".")
    (1234.5, -12.0, nan)
    """
    if not isinstance(value, str):
        return float(value) if isinstance(value, Real | Decimal) else math.nan
    # Only full-width forms are folded: folding superscripts would turn 10² into 102.
    text = re.sub("[！-～]", lambda wide: unicodedata.normalize("NFKC", wide[0]), value)
    text = text.replace("−", "-").replace("–", "-")
    negative = _NEGATIVE.fullmatch(text)
    text = "".join(negative.groups("")) if negative else text.removeprefix("+")
    sign = -1 if negative else 1
    if text.lower() in ("inf", "infinity", "∞"):
        return sign * math.inf
    if not (match := _UNSIGNED[mark].fullmatch(text)):
        return math.nan
    whole, fraction, exponent = match.groups("")
    return sign * float("".join(filter(str.isdigit, whole)) + f".{fraction}{exponent}")


def is_number(value: object) -> bool:
    return not isinstance(value, bool) and any(
        not math.isnan(read_number(value, mark)) for mark in ".,"
    )


def holds_numbers(sample: Cells) -> bool:
    """Whether a column is meant as numbers, even if some or all of its cells need correcting."""
    return sample.share(is_number) >= 0.5 or (
        (
            len(sample.values) > 12
            or sample.share(lambda cell: re.search(r"\d[.,]\d", str(cell))) > 0
        )
        and sample.share(lambda cell: _WITH_UNIT.fullmatch(str(cell))) >= 0.5
    )


def to_numbers(column: pd.Series) -> Array:
    """The column as floats, with NaN for a missing cell. Any other cell is an error."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    elif column.dtype.kind == "m":
        values = column.dt.total_seconds().to_numpy()
    else:
        cells = Cells.of(column)
        values = cells.spread(_read_all(cells), np.nan)
    if (huge := np.abs(values) > LARGEST).any():
        raise InputError(
            f"{name_cell(column, int(huge.argmax()))} is infinite, or too large to compute with "
            f"(over {LARGEST:g}). Correct it, or leave the cell empty."
        )
    return values


def _read_all(cells: Cells) -> Array:
    point, comma = (np.array([read_number(cell, mark) for cell in cells.values]) for mark in ".,")
    if (wrong := np.isnan(point) & np.isnan(comma)).any():
        raise InputError(
            f"{cells.first(wrong)} is not a number. Correct it, with no unit or remark in the "
            f"cell, or leave the cell empty. {TEXT_ADVICE}"
        )
    failures = {"point": np.isnan(point), "comma": np.isnan(comma)}
    # `read_table` records what the user, or the rest of the file, says of the decimal mark.
    decimal = cells.column.attrs.get("decimal")
    if not decimal:
        either = not (failures["point"].any() or failures["comma"].any())
        if either and (doubtful := np.abs(point) > np.abs(comma)).any():
            raise InputError(
                f"{cells.first(doubtful)} may have a decimal comma or a thousands comma. "
                + DECIMAL_ADVICE
            )
        decimal = min(failures, key=lambda name: cells.counts[failures[name]].sum())
    if failures[decimal].any():
        raise InputError(
            f"{cells.first(failures[decimal])} is not a number where others have a decimal "
            f"{decimal}. Write them all in one way, or check --decimal."
        )
    return point if decimal == "point" else comma


DATE_ORDERS = ("day-first", "month-first")
MILLISECONDS_A_DAY = 86_400_000

_TIME = r"((?:T|,? )\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_LAST = re.compile(rf"(?!\d\.\d+\.\d\d$)(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d){_TIME}")
_UNAMBIGUOUS = re.compile(
    rf"(?:[12]\d{{3}}[-/.]\d\d?[-/.]\d\d?|[12]\d{{3}}-(?:0[1-9]|1[0-2])"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} (?:\d\d?,? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)


def is_date(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, date | pd.Period | np.datetime64)
    return bool(_UNAMBIGUOUS.fullmatch(value) or _YEAR_LAST.fullmatch(value))


def to_days(column: pd.Series) -> Array:
    """Days since 1970 in UTC, with NaN for a missing cell. A time without a zone counts as UTC."""
    if column.dtype.kind == "M":
        return _days(column)
    cells = Cells.of(column)
    days = _days(pd.Series(_year_first(cells), dtype=object))
    if np.isnan(days).any():
        raise InputError(
            f"{cells.first(np.isnan(days))} is not a date, or not in the order of the others. "
            f"Write it like 2024-01-31, or leave the cell empty. {TEXT_ADVICE}"
        )
    return cells.spread(days, np.nan)


def from_days(days: Array | float) -> Any:
    return np.round(np.multiply(days, MILLISECONDS_A_DAY)).astype("datetime64[ms]")


def _days(column: pd.Series) -> Array:
    moments = pd.to_datetime(column, format="mixed", utc=True, errors="coerce")
    return (moments.dt.tz_localize(None).to_numpy() - from_days(0)) / np.timedelta64(1, "D")


def _year_first(cells: Cells) -> list[str | None]:
    """Respell 31/01/2024 and 1/31/24, so that pandas has nothing to guess."""
    texts = [str(value) if is_date(value) else None for value in cells.values]
    matches = [_YEAR_LAST.fullmatch(text or "") for text in texts]
    if not any(matches):
        return texts
    first, second = np.array([(int(m[1]), int(m[2])) if m else (0, 0) for m in matches]).T
    order = cells.column.attrs.get("dates")
    if not order and max(first.max(), second.max()) <= 12 and (first != second).any():
        raise InputError(
            f"{cells.first(first != second)} may have the day or the month first. Say which with "
            "--dates day-first or --dates month-first (dates= in read_table)."
        )
    day_first = order == "day-first" if order else (first > 12).sum() >= (second > 12).sum()
    day, month = (1, 2) if day_first else (2, 1)
    for position, match in enumerate(matches):
        if match:
            century = "" if len(match[3]) == 4 else "19" if match[3] >= "69" else "20"
            respelled = f"{century}{match[3]}-{match[month]:0>2}-{match[day]:0>2}{match[4] or ''}"
            texts[position] = respelled if int(match[month]) <= 12 else None
    return texts


def as_text(value: object) -> str:
    """A cell as text. A whole number has no ".0", which it gains beside a missing cell."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def unify_spellings(column: pd.Series) -> tuple[pd.Series, list[str]]:
    """The column as text, with "Male" and "male." both in the commoner spelling; and a note.

    A column declared to hold categories keeps every spelling.
    """
    cells = Cells.of(column, words=True)
    texts = [as_text(value) for value in cells.values]
    counts: Counter[str] = Counter()
    for text, count in zip(texts, cells.counts.tolist(), strict=True):
        counts[text] += count
    usual: dict[str, str] = {}
    # In a code as short as Aa or mM, the letter case is the meaning.
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    spelling = {
        text: text if declared or len(text) <= 2 else usual.setdefault(_fold(text), text)
        for text, _ in counts.most_common()
    }
    changes = [f"{quote(old)} as {quote(new)}" for old, new in spelling.items() if old != new]
    labels = cells.spread(np.array([spelling[text] for text in texts], dtype=object), None)
    note = f"Column {quote(column.name)}: read {join_some(changes, len(changes))}."
    return pd.Series(labels, column.index, object, column.name), [note] if changes else []


def match_labels(values: Sequence[object], known: Sequence[object]) -> list[int]:
    """Each value's position in `known`: by exact spelling, else by a loose one, else -1."""
    exact = {as_text(label): position for position, label in enumerate(known)}
    loose: dict[object, int] = {}
    for text, position in exact.items():
        loose[_loose(text)] = -1 if _loose(text) in loose else position
    texts = map(as_text, values)
    return [exact[text] if text in exact else loose.get(_loose(text), -1) for text in texts]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _loose(text: str) -> object:
    """Another file may give the category 007 as the number 7, or True as 1."""
    number = read_number(text, ".")
    return {"false": 0, "true": 1}.get(_fold(text), _fold(text)) if np.isnan(number) else number
