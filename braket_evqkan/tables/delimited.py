"""Text tables. chardet names the encoding, CleverCSV the separator, and pandas reads the cells.

CleverCSV takes as long to load as a whole prediction, so it loads only when there is a choice.
"""

import csv
import logging
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import chardet
import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables.cells import DECIMAL_MARKS, MISSING
from braket_evqkan.tables.layout import (
    HEADER_SEARCH_ROWS,
    Row,
    clean_row,
    find_decimal,
    find_header,
)
from braket_evqkan.tables.names import find_columns, name_cell, name_rows

log = logging.getLogger(__name__)

# A few accents in a table of numbers cannot tell the older code pages apart.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
SEPARATORS = (",", ";", "\t", "|")
BLOCK_BYTES = 2**16
SAMPLE_CELLS = 10_000
QUOTING_ADVICE = "Put quotes round a cell that holds the separator, or check --separator."

_LONG_CELL = re.compile(r'([^,;\t|"\n]{20})[^,;\t|"\n]+')


def read_delimited(
    path: Path,
    *,
    encoding: str | None,
    separator: str | None,
    header_line: int | None,
    decimal: str | None,
    text: Sequence[str],
) -> tuple[pd.DataFrame, list[Any], str | None]:
    """The rows below the header, indexed by line; the column names; and the decimal mark."""
    encoding = encoding or _find_encoding(path)
    try:
        with path.open(encoding=encoding) as file:
            separator = separator or _find_separator(file)
            rows = _first_rows(file, separator, header_line or 0)
            cleaned = [(line, clean_row(cells)) for line, cells in rows]
            start, names = find_header(cleaned, header_line)
            decimal = decimal or find_decimal(cleaned[start:], semicolons=separator == ";")
            below = rows[start:]
            width = max([len(names), *(len(cells) for _, cells in below)])
            as_text = dict.fromkeys(find_columns(names, text), str)
            table = _parse(file, separator, decimal, start, width, as_text)
            table.index = _line_numbers(table, below[0][0] if below else 0)
            table = table[~_blank_rows(file, table, separator)]
    except UnicodeError as error:
        raise InputError(
            f"The file is not {encoding} text throughout ({error}). Save it as UTF-8, or name "
            "its encoding with --encoding."
        ) from error
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).removeprefix("Error tokenizing data. C error: ").strip()
        raise InputError(
            f"The table cannot be split into cells: {cause}. {QUOTING_ADVICE} Close every quote."
        ) from error
    for position, column in table.iloc[:, len(names) :].items():
        if column.notna().any():
            cell = name_cell(column.rename(position + 1), int(column.notna().argmax()))
            raise InputError(f"{cell} lies beyond the last column name. {QUOTING_ADVICE}")
    return table.iloc[:, : len(names)], names, decimal


def _find_encoding(path: Path) -> str:
    content = path.read_bytes()  # All of it, because the first accent may come late.
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
    if not found["encoding"]:
        raise InputError(
            "The file is neither a text table nor an .xlsx workbook. Save it as one of those, "
            "or name its encoding with --encoding."
        )
    if not found["encoding"].lower().startswith(("ascii", "utf")):
        log.info("Read the text as %s. If letters look wrong, give --encoding.", found["encoding"])
    return found["encoding"]


def _find_separator(file: TextIO) -> str:
    # CleverCSV refuses NUL, with which some exports pad their text, and can hang on a long cell.
    lines = file.read(BLOCK_BYTES).replace("\0", "").splitlines(keepends=True)[:60]
    sample = _LONG_CELL.sub(r"\1", "".join(lines))
    present = [separator for separator in SEPARATORS if separator in sample] or [","]
    if len(present) == 1:
        return present[0]
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=present)
    if not (dialect and dialect.delimiter):
        raise InputError(f"Cannot tell which of {present} separates the cells. Give --separator.")
    return dialect.delimiter


def _first_rows(file: TextIO, separator: str, skipped: int) -> list[Row]:
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    line, cells_read = 1, 0
    for cells in islice(reader, skipped + 1000):
        rows.append((line, cells))
        line, cells_read = reader.line_num + 1, cells_read + len(cells)
        if cells_read > SAMPLE_CELLS and len(rows) > skipped + HEADER_SEARCH_ROWS:
            break
    return rows


def _parse(
    file: TextIO, separator: str, decimal: str | None, start: int, width: int, dtype: dict[int, Any]
) -> pd.DataFrame:
    file.seek(0)
    # A column that mixes numbers and text is examined cell by cell later.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return pd.read_csv(
            file,
            sep=separator,
            decimal=DECIMAL_MARKS[decimal or "point"],
            names=range(width),
            skiprows=start,
            dtype=dtype,
            na_values=MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )


def _line_numbers(table: pd.DataFrame, first: int) -> pd.Index:
    breaks = np.zeros(len(table), dtype=int)
    for _, column in table.items():
        if column.dtype.kind == "O" and len(column):
            breaks += [cell.count("\n") if isinstance(cell, str) else 0 for cell in column.tolist()]
    lines = pd.Index(first + np.arange(len(table)) + breaks.cumsum() - breaks, name="line")
    if breaks.any():
        log.warning(
            "A quoted cell runs over several lines from %s. If it should not, a quote is unpaired.",
            name_rows(lines, breaks > 0),
        )
    return lines


def _blank_rows(file: TextIO, table: pd.DataFrame, separator: str) -> Array:
    """pandas reads `,,` and `NA,NA,NA` alike, but the second is a row with its cells missing."""
    suspects = set(table.index[table.iloc[:, 1:].isna().all(axis=1)])
    file.seek(0)
    lines = enumerate(islice(file, max(suspects, default=0)), 1)
    blank = [n for n, line in lines if n in suspects and not line.strip(f'{separator}" \t\xa0\n')]
    return table.index.isin(blank)
