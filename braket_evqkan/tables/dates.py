"""Dates, which the model reads as days since 1970."""

import re
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables.cells import Cells
from braket_evqkan.tables.numbers import TEXT_ADVICE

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
