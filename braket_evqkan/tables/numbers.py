"""Numbers as people write them: decimal commas, grouped digits and accountants' signs."""

import math
import re
import unicodedata
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables.cells import Cells
from braket_evqkan.tables.names import name_cell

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
