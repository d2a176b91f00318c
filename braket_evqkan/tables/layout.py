"""Where the table lies in a file: its separator, comments, header, decimal mark and last row."""

import csv
import io
import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import median_high
from typing import Any, TextIO

import numpy as np
import pandas as pd

from braket_evqkan.errors import InputError, option
from braket_evqkan.tables.cells import as_text, is_date, is_missing, is_number, read_number, tidy
from braket_evqkan.tables.names import name_rows, quote, which
from braket_evqkan.tables.schema import MAX_COLUMNS

log = logging.getLogger(__name__)

# A line number and that line's cells. An empty cell is None.
Row = tuple[int, Sequence[Any]]

HEADER_ROWS = 50
_SUMMARY = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?|average:?|mean:?", re.IGNORECASE)
_COMMENT = re.compile(r"\s|#[ #](?!of )")
_LONG_CELL = re.compile(r'([^,;\t|"\n]{20})[^,;\t|"\n]+')


@dataclass
class TableLayout:
    """The options of `read_table`. Each `find_` method fills in what the user left as None."""

    header_line: int | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    # The caller asks for columns by number, so a first line that looks like data is data.
    numbered: bool = False
    # The options were written for another table, so they may name columns that this one lacks.
    lenient: bool = False
    _width: int = 0

    def split(self, line: str, separator: str | None = None) -> list[Any]:
        return clean_row(next(_reader([line], separator or self.separator)))

    def find_separator(self, file: TextIO) -> None:
        if self.separator and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise InputError(f"{option('separator', self.separator)} is not one character.")
        below = islice(file, (self.header_line or 1) - 1, None)
        lines = list(islice((x for x in below if x.lstrip()[:1] not in "#"), HEADER_ROWS)) or [""]
        self.separator = self.separator or self._likeliest_separator(lines)
        self._width = median_high(len(self.split(line)) for line in lines[len(lines) // 2 :][-5:])

    def _likeliest_separator(self, lines: list[str]) -> str:
        # CleverCSV refuses NUL, with which some exports are padded, and can hang on a long cell.
        sample = _LONG_CELL.sub(r"\1", "".join(lines)[: 2**16].replace("\0", ""))
        present = [separator for separator in ",;\t|" if separator in sample] or [","]
        separator = max(present, key=sample.count)
        if len(present) > 1:
            import clevercsv  # It takes as long to load as a whole prediction.

            dialect = clevercsv.Detector().detect(sample, delimiters=present)
            separator = (dialect and dialect.delimiter) or separator
        spaced = [self.split(line, " ") for line in lines]
        if not any(len(row) > 1 and any(map(is_number, row)) for row in spaced):
            return separator
        if 2 * sum(separator in line for line in lines) < len(lines):
            # One name above cells such as "2024-01-31 10:00" heads one column.
            one_name = len(spaced[0]) == 1 and all(_count_words(row) < 2 for row in spaced)
            return separator if one_name and not lines[0].startswith('"') else " "
        # Spaces beat a separator if they give a full grid, with fewer words or fewer gaps in it.
        grids = spaced, [self.split(line, separator) for line in lines]
        even = [len(set(map(len, grid))) == 1 for grid in grids]
        words = [sum(map(_count_words, grid[1:] or grid)) for grid in grids]
        return " " if even[0] and words[0] < words[1] + (not even[1]) else separator

    def uncommented(self, file: TextIO) -> TextIO:
        """Empty the `#` lines, except rows such as `#ff0000,1` and a header that is commented."""
        lines = file.readlines()
        first = next((n for n, line in enumerate(lines) if line.lstrip()[:1] not in "#"), 0)
        bare = self.header_line is None and not self.numbered and first > 0
        header = first if bare and any(map(is_number, self.split(lines[first]))) else None
        for number, line in enumerate(lines, 1):
            # A line with one quote in it may end a quoted cell.
            if not line.lstrip().startswith("#") or (number > first and line.count('"') % 2):
                continue
            row, names = next(_reader([line], self.separator)), self.split(line.lstrip("# \t"))
            if not _COMMENT.match(line) and self._width in (len(row), len(clean_row(row))):
                continue
            named = number == header and _count_words(names) == self._width
            lines[number - 1] = line.lstrip("# \t") if named or number == self.header_line else "\n"
        return io.TextIOWrapper(io.BytesIO("".join(lines).encode()), "utf-8")

    def first_rows(self, file: TextIO) -> list[Row]:
        """Enough rows to show the header, the table's width and the decimal mark."""
        reader, rows, line = _reader(file, self.separator), [], 1
        wanted = max(HEADER_ROWS, min(1000, 10_000 // (self._width + 1))) + (self.header_line or 0)
        while wanted and (row := next(reader, None)) is not None:
            rows.append((line, row))
            line, wanted = reader.line_num + 1, wanted - any(row)
        return rows

    def find_header(self, rows: Sequence[Row]) -> tuple[int, list[Any]]:
        """How many `rows` come before the data, and the column names (numbers, with no header)."""
        if not (filled := [row for row in rows if row[1]]):
            raise InputError("The table is empty. Check the file, or the export that wrote it.")
        if (line := self.header_line) is None:
            # Split at its spaces, a title has more words than the header.
            fitting = [r for r in filled if self.separator != " " or len(r[1]) <= self._width]
            line = self.header_line = _likeliest_header(fitting or filled, self.numbered)
        if line and line not in dict(filled):
            raise InputError(f"{option('header_line', line)} names a line with no column names.")
        if filled[0][0] < line:
            log.info("Took line %d as the header, and skipped what stands above it.", line)
        below = [row for row in filled if row[0] > line][:1000]
        names: list[Any] = ["" if c is None else as_text(c) for c in dict(filled).get(line, [])]
        if not line:
            names = list(range(1, max(len(row) for _, row in filled) + 1))
        while line and _holds_units([row for _, row in below[:HEADER_ROWS]]):
            line, units = below.pop(0)
            log.info("Skipped line %d as a row of units: it has %s.", line, quote(units[-1]))
        if self._has_row_names(names, [row for _, row in below]):
            log.info("The header is one name short, so the first column holds row names, as in R.")
            names.insert(0, "")
        self.decimal = self.decimal or _find_decimal(below, self.separator == ";")
        return sum(number <= line for number, _ in rows), names

    def _has_row_names(self, names: list[Any], rows: list[Sequence[Any]]) -> bool:
        firsts = {str(row[0]) for row in rows}
        if {len(row) for row in rows} != {len(names) + 1} or len(firsts) < len(rows):
            return False
        # A decimal comma without quotes also makes one cell too many.
        doubtful = self.separator == "," and (len(names) == 1 or len(rows) < 10)
        counting = firsts == {str(n + 1) for n in range(len(rows))} and len(rows) > 2
        whole = not any(re.fullmatch(r"-?\d*[.,]\d+", first) for first in firsts)
        return whole and (not doubtful or counting or all(map(_is_word, firsts)))


def _reader(lines: Iterable[str], separator: Any) -> Any:
    spaced = (line.replace("\t", " ") for line in lines) if separator == " " else lines
    return csv.reader(spaced, delimiter=separator, skipinitialspace=True)


def clean_row(cells: Iterable[Any]) -> list[Any]:
    """Tidy the text, make blank cells None, and cut them off the end."""
    row = [(tidy(cell) or None) if isinstance(cell, str) else cell for cell in cells]
    while row and row[-1] is None:
        row.pop()
    if len(row) > MAX_COLUMNS:
        raise InputError(f"A line has {len(row):,} cells; a table has at most {MAX_COLUMNS:,}.")
    return row


def _likeliest_header(rows: Sequence[Row], numbered: bool) -> int:
    """Of the lines about as wide as the table, the first with the most words; or 0 for none."""
    rows = rows[:HEADER_ROWS]
    widths = [len(cells) - cells.count(None) for _, cells in rows]
    usual = median_high(widths[len(widths) // 2 :])
    wide = [row for row, width in zip(rows, widths, strict=True) if 2 * width > usual]
    if rows[0] not in wide and len(rows[0][1]) >= usual and rows[0][1][0] is None:
        wide.insert(0, rows[0])  # pandas leaves the column of its index unnamed.
    words = [_count_words(cells) for _, cells in wide]
    # A header has at most one line with numbers above it, such as a row of years.
    with_numbers = np.cumsum([any(map(is_number, cells)) for _, cells in wide])
    reach = len(wide) if usual <= 3 and max(words) >= usual else (with_numbers < 3).sum()
    # Of equally wordy lines, a comment or one above an empty line is the less likely header.
    lines = {line for line, _ in rows}
    ranks = [
        (count, line + 1 in lines and not re.match(r"#\S* ", str(cells[0])))
        for (line, cells), count in zip(wide[:reach], words, strict=False)
    ]
    line, cells = wide[ranks.index(max(ranks)) if with_numbers[-1] else 0]
    names = [as_text(cell) for cell in cells if cell is not None]
    counting = [names == [str(n + start) for n in range(max(len(names), 2))] for start in (0, 1)]
    below = [count for (later, _), count in zip(wide, words, strict=True) if later > line]
    number = next(filter(is_number, cells), None)
    like_data = _count_words(cells) <= median_high(below) if below else number is not None
    if like_data and numbered and not any(counting):
        log.info(
            "The table has no header, so its columns are named 1, 2 and so on. If its first row "
            f"does hold their names, give {option('header_line', line)}."
        )
        return 0
    if like_data and number is not None and not counting[0]:
        raise InputError(
            f"Line {line} looks like data, not column names: it has {quote(number)}. Give "
            f"{option('header_line', 0)} if there is no header, else {option('header_line', line)}."
        )
    return line


def _is_word(cell: object) -> bool:
    return not (is_missing(cell) or is_number(cell) or is_date(cell))


def _count_words(row: Sequence[Any]) -> int:
    return sum(map(_is_word, row))


def _holds_units(rows: list[Sequence[Any]]) -> bool:
    """Whether the first row has no number, and dashes or words of its own above numbers."""
    if len(rows) < 2 or any(is_number(c) or is_date(c) for c in rows[0] if c != "1"):
        return False
    if set(rows[0]) <= {"-", None}:
        return True
    columns = zip_longest(*rows)
    words = [(top, [c for c in below if c is not None]) for top, *below in columns if _is_word(top)]
    units = [word for word, below in words if 2 * sum(map(is_number, below)) > len(below)]
    # One word that starts with a digit is more likely a mistyped number.
    enough = len(units) > 1 or ("1" not in rows[0] and any(not str(u)[0].isdigit() for u in units))
    return enough and not any(word in below for word, below in words)


def _find_decimal(rows: Sequence[Row], semicolons: bool) -> str | None:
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
                    f"a thousands point. {which('decimal', 'point', 'comma')}"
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
