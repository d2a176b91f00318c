"""Which lines below a header are its rows. Every other line that is not blank is named in a note.

Nothing here depends on the columns that a command wants, so all commands find the same rows.
"""

import logging
import re
from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.errors import InputError, option
from braket_evqkan.tables.cells import is_date, is_missing, is_number, tidy
from braket_evqkan.tables.names import loose_name, name_lines, quote
from braket_evqkan.tables.schema import MAX_COLUMNS

log = logging.getLogger(__name__)

# A line number and that line's cells.
Row = tuple[int, Sequence[Any]]

# Settings and fitted parameters seldom fill this many lines in a row with numbers.
DATA_LINES = 5
# As much of a file, or of a skipped block, is examined.
SAMPLE_ROWS = 2000
# A quick test for a number, a date or a mistyped one. "1) provisional" is a footnote.
_FIGURE = re.compile(r"\W{0,3}\d[^)]*$").match
_PLACES = ("above the table", "as units", "between the rows", "as a footer")
_STATISTIC = re.compile(
    r"(?i)((grand )?totals?|sum(me)?|gesamt|average|avg|mean|median|min(imum)?|max(imum)?|n|count"
    r"|s\.?d\.?|s\.?e\.?m?|std\.? ?(dev|err)?\.?|stdev|standard (deviation|error)|variance):?"
)


def clean_row(cells: Iterable[Any]) -> list[Any]:
    """Tidy the text, make blank cells None, and cut them off the end."""
    row = [(tidy(cell) or None) if isinstance(cell, str) else cell for cell in cells]
    while row and row[-1] is None:
        row.pop()
    if len(row) > MAX_COLUMNS:
        raise InputError(f"A line has {len(row):,} cells; a table has at most {MAX_COLUMNS:,}.")
    return row


def is_word(cell: object) -> bool:
    return not (is_missing(cell) or is_number(cell) or is_date(cell))


def count_words(row: Sequence[Any]) -> int:
    return sum(map(is_word, row))


def count_figures(row: Sequence[Any]) -> int:
    return sum(bool(_FIGURE(str(cell))) for cell in row)


def end_of_data(rows: Sequence[Row]) -> int | None:
    """How many `rows` reach to the end of the first run of lines that are mostly numbers."""
    end = 0
    for width, run in groupby(
        len(row) * (2 * count_figures(row) >= max(len(row), 4)) for _, row in rows
    ):
        end += (length := len([*run]))
        if width and length >= DATA_LINES:
            return end
    return None


class Blocks:
    """Sorts a file's lines into the rows of the table whose `header` ends on the line `start`, and
    other blocks. `numeric` are the table's columns of numbers. Unless the user has `chosen` this
    table, another block that looks like data is an error."""

    def __init__(
        self, header: Sequence[Any], start: int, width: int, numeric: Sequence[int], chosen: bool
    ) -> None:
        self._header, self._names = header, _names(header)
        self._start, self._width, self._numeric, self._chosen = start, width, numeric, chosen
        self._kept: list[int] = []
        self._skipped: list[Row] = []

    def rows(self, lines: Iterable[tuple[int, list[str]]], header_line: int) -> list[int]:
        """The numbers of those `lines` that are rows."""
        names, width, last = {*map(str, self._header)}, self._width, self._start
        above, odd = list[Row](), list[Row]()
        ended = repeated = False
        for line, cells in lines:
            # Most lines are plainly rows, and are not examined cell by cell.
            plain = (len(cells) == width or (len(cells) > width and not any(cells[width:]))) and (
                any(map(_FIGURE, cells)) and cells != self._header
                if self._numeric
                else cells[width - 1].strip() and names.isdisjoint(cells)
            )
            if plain and not odd and line > self._start:
                self._kept.append(last := line)
            elif not (row := clean_row(cells)) or line == header_line:
                continue
            elif line <= self._start:
                above.append((line, row))
            elif ended or (not (plain and repeated) and self._is_odd(row)):
                odd.append((line, row if len(odd) < SAMPLE_ROWS else row[:1]))
                if _names(row) == self._names:
                    ended, repeated = False, True
            elif not repeated and (ended := self._ends_table(odd, last, row)):
                odd.append((line, row))
            else:
                self._settle(odd, last, flawed=not repeated and bool(self._kept or self._names))
                self._kept.append(last := line)
                odd, repeated = [], False
        self._settle(odd, last, flawed=False)
        self._report([*above, *self._skipped], header_line)
        return self._kept

    def _is_odd(self, row: Sequence[Any]) -> bool:
        """Whether a line is no sound row. It may still be a mistyped one."""
        prose = (len(row) == 1 < self._width or len(row) > self._width) and _is_wordy(row)
        misplaced = any(is_word(row[i]) for i in self._numeric if i < len(row))
        return prose or misplaced or self._shares_names(row)

    def _shares_names(self, row: Sequence[Any]) -> bool:
        own = _names(row)
        shared = len({*own} & {*self._names})
        return own == self._names or 2 * shared > max(min(len(own), len(self._names)), 2)

    def _block_in(self, odd: list[Row], last: int) -> list[Row]:
        """Of `odd` lines after the row on line `last`, those from the first that no slip explains:
        it follows a blank line, is a remark, or has the table's names."""
        for place, ((before, _), (line, row)) in enumerate(pairwise([(last, []), *odd])):
            if line > before + 1 > 1 or self._shares_names(row) or self._is_remark(row):
                return odd[place:]
        return []

    def _ends_table(self, odd: list[Row], last: int, following: Sequence[Any]) -> bool:
        """Whether `odd` lines begin another block, to which the `following` line belongs."""
        if not (block := self._block_in(odd, last)) or not (self._kept or self._names):
            return False
        headings = (self._shares_names(r) or 1 < len({*r}) == count_words(r) for _, r in block)
        apart = block[-1][0] > last + len(odd)
        return any(headings) or (apart and len(following) != self._width)

    def _settle(self, odd: list[Row], last: int, flawed: bool) -> None:
        """Skip the block among `odd` lines, unless they are all `flawed` rows, as they are where
        the rows go on after them. A flawed row raises its own error."""
        block = [] if flawed else self._block_in(odd, last)
        self._kept += [line for line, _ in odd[: len(odd) - len(block)]]
        self._skipped += block

    def _is_remark(self, row: Sequence[Any]) -> bool:
        """Whether a line is labelled, as "Source: town office, 2024" is, or is prose or a rule, or
        has more names than the table."""
        if re.match(r"\D+:( |$)", str(row[0])):
            return len(row) != self._width or all(map(is_word, row))
        prose = len(row) < 2 or len(row) > self._width or any(" " in str(cell) for cell in row)
        return prose and len(row) != self._width and _is_wordy(row) and not _FIGURE(str(row[0]))

    def _report(self, skipped: Sequence[Row], header_line: int) -> None:
        first, last = (self._kept[0], self._kept[-1]) if self._kept else (0, 0)
        ends = [header_line or first, max(self._start + 1, first), last]
        for place, lines in groupby(skipped, lambda row: bisect(ends, row[0])):
            block = [*lines]
            (line, cells), named = block[0], name_lines(line for line, _ in block)
            if self._kept and not self._chosen and self._looks_like_data(block[:SAMPLE_ROWS]):
                table = name_lines(range(header_line or first, last + 1))
                raise InputError(
                    f"Line {line} begins another block that looks like data: {named}, beside the "
                    f"table in {table}. Join them under one header, delete one, or choose one "
                    f"with {option('header_line')}."
                )
            level = logging.INFO if line < first else logging.WARNING
            text = quote(next(filter(None, cells), ""))
            log.log(level, "Skipped %s %s. The first cell is %s.", named, _PLACES[place], text)

    def _looks_like_data(self, block: Sequence[Row]) -> bool:
        """It has a run of numbers, some under a header much like the table's, or more such rows."""
        below = (row for line, row in block if line > self._start and len(row) == self._width)
        same_columns = any(
            self._shares_names(row) and _names(row) != self._names and count_figures(under)
            for (_, row), (_, under) in pairwise(block)
        )
        sound = sum(not self._is_odd(row) for row in below)
        return same_columns or sound >= DATA_LINES or bool(end_of_data(block))


def _is_wordy(row: Sequence[Any]) -> bool:
    return count_words(row) > sum(map(is_number, row))


def _names(row: Sequence[Any]) -> list[str]:
    return [loose_name(str(cell)) for cell in row if cell not in (None, "")]


def drop_summary(table: pd.DataFrame) -> pd.DataFrame:
    """Drop last rows that are labelled as statistics, such as a mean, and are not merely named so:
    there are several, they stand apart, or one really is the sum or the mean of the rows above."""
    for _, column in table.select_dtypes(exclude="number").items():
        labels = [bool(_STATISTIC.fullmatch(str(cell).strip())) for cell in column.iloc[:-20:-1]]
        count = [*labels, False].index(False)
        while count and (column.iloc[:-count] == column.iloc[-count]).any():  # It is a category.
            count -= 1
        if not 0 < count < len(table) - 1:
            continue
        rows, summary = table.iloc[:-count], table.iloc[-count:]
        sums_up = any(
            each.nunique() > 1 and np.isclose([each.sum(), each.mean()], first, 1e-3).any()
            for (_, each), first in zip(rows.items(), summary.iloc[0], strict=True)
            if each.dtype.kind in "iuf"
        )
        if sums_up or column.iloc[-count:].nunique() > 1 or summary.index[0] > rows.index[-1] + 1:
            log.warning("Skipped %s as a summary of the rows above.", name_lines(summary.index))
            return rows
    return table
