"""Where the table lies in a file or a sheet: its header, its decimal mark and its last row."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.errors import InputError
from braket_evqkan.tables.cells import (
    DECIMAL_ADVICE,
    as_text,
    is_date,
    is_missing,
    is_number,
    read_number,
    tidy,
)
from braket_evqkan.tables.names import name_rows, quote
from braket_evqkan.tables.schema import MAX_COLUMNS

log = logging.getLogger(__name__)

# A line number and that line's cells. An empty cell is None.
Row = tuple[int, Sequence[Any]]

HEADER_SEARCH_ROWS = 50
_SUMMARY = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?|average:?|mean:?", re.IGNORECASE)


def clean_row(cells: Iterable[Any]) -> list[Any]:
    """Tidy the text, make blank cells None, and cut them off the end."""
    row = [(tidy(cell) or None) if isinstance(cell, str) else cell for cell in cells]
    while row and row[-1] is None:
        row.pop()
    if len(row) > MAX_COLUMNS:
        raise InputError(f"A line has {len(row):,} cells; a table has at most {MAX_COLUMNS:,}.")
    return row


def find_header(rows: Sequence[Row], header_line: int | None) -> tuple[int, list[Any]]:
    """How many of `rows` come before the data, and the column names (numbers, with no header)."""
    filled = [row for row in rows if row[1]]
    if not filled:
        raise InputError("The table is empty. Check the file, or the export that wrote it.")
    if header_line == 0:
        return 0, list(range(1, max(len(cells) for _, cells in filled) + 1))
    line = header_line or _likeliest_header(filled[:HEADER_SEARCH_ROWS])
    if line not in dict(filled):
        raise InputError(f"There are no column names on line {line}. Check --header-line.")
    if filled[0][0] < line:
        log.info("Took line %d as the header, and skipped what stands above it.", line)
    names = ["" if cell is None else as_text(cell) for cell in dict(filled)[line]]
    return sum(number <= line for number, _ in rows), names


def _likeliest_header(rows: Sequence[Row]) -> int:
    """Of the lines about as wide as the table, the first with the most words."""
    widths = [len(cells) - cells.count(None) for _, cells in rows]
    usual = median_high(widths[len(widths) // 2 :])
    wide = [row for row, width in zip(rows, widths, strict=True) if 2 * width > usual]
    if rows[0] not in wide and len(rows[0][1]) >= usual and rows[0][1][0] is None:
        wide.insert(0, rows[0])  # pandas leaves the column of its index unnamed.
    words = [sum(map(_is_word, cells)) for _, cells in wide]
    if not any(is_number(cell) for _, cells in wide for cell in cells):
        return wide[0][0]
    # A header has at most one line with numbers above it, such as a row of years.
    with_numbers = np.cumsum([any(map(is_number, cells)) for _, cells in wide])
    reach = len(wide) if usual <= 3 and max(words) >= usual else (with_numbers < 3).sum()
    # Of equally wordy lines, a comment or one above an empty line is the less likely header.
    lines = {line for line, _ in rows}
    ranks = [
        (count, line + 1 in lines and not str(cells[0]).startswith("# "))
        for (line, cells), count in zip(wide[:reach], words, strict=False)
    ]
    line, cells = wide[ranks.index(max(ranks))]
    names = [as_text(cell) for cell in cells if cell is not None]
    counting = names == [str(position) for position in range(len(names))] and len(names) > 1
    below = [count for (number, _), count in zip(wide, words, strict=True) if number > line]
    if any(map(is_number, cells)) and not counting and max(words) <= median_high(below or [0]):
        raise InputError(
            f"Line {line} looks like data, not column names: it has "
            f"{quote(next(filter(is_number, cells)))}. Give --header-line {line} if it is the "
            "header, or --header-line 0 if there is none; or check --separator."
        )
    return line


def _is_word(cell: object) -> bool:
    return not (is_missing(cell) or is_number(cell) or is_date(cell))


def find_decimal(rows: Sequence[Row], *, semicolons: bool = False) -> str | None:
    """The decimal mark that the first rows prove. None leaves each column to prove its own."""
    texts = [
        (line, column, cell)
        for line, cells in rows
        for column, cell in enumerate(cells)
        if isinstance(cell, str) and ("," in cell or "." in cell)
    ]
    comma, point = (any(_proves(cell, mark) for _, _, cell in texts) for mark in ",.")
    if comma and not point:
        log.info("Read numbers with a decimal comma.")
        return "comma"
    if comma or (semicolons and not point):
        proven = {column for _, column, cell in texts if _proves(cell, ".")}
        for line, column, cell in texts:
            if column not in proven and abs(read_number(cell, ",")) > abs(read_number(cell, ".")):
                raise InputError(
                    f"Line {line}, column {column + 1}: {quote(cell)} may have a decimal point or "
                    f"a thousands point. {DECIMAL_ADVICE}"
                )
    return "point" if point and not (comma or semicolons) else None


def _proves(cell: str, mark: str) -> bool:
    other = ".,".replace(mark, "")
    readable = mark in cell and not math.isnan(read_number(cell, mark))
    return readable and math.isnan(read_number(cell, other))


def drop_summary(table: pd.DataFrame) -> pd.DataFrame:
    """Drop a last row that is labelled as a total or a mean, and really is one."""
    if len(table) < 3 or not any(_SUMMARY.fullmatch(str(cell).strip()) for cell in table.iloc[-1]):
        return table
    for _, column in table.select_dtypes("number").items():
        above, last = column.iloc[:-1], column.iloc[-1]
        if above.nunique() > 1 and np.isclose([above.sum(), above.mean()], last, 1e-3).any():
            log.warning("Skipped %s: it sums up the rows above.", name_rows(table.index, [-1]))
            return table.iloc[:-1]
    return table
