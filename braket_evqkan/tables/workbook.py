"""Excel workbooks, read with openpyxl."""

import logging
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile
from zlib import error as DamagedArchive

import openpyxl
import pandas as pd

from braket_evqkan.errors import InputError
from braket_evqkan.tables.cells import MISSING
from braket_evqkan.tables.layout import (
    HEADER_SEARCH_ROWS,
    Row,
    clean_row,
    find_decimal,
    find_header,
)
from braket_evqkan.tables.names import name_rows, quote, quote_some

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 500_000_000
MAX_CELLS = 20_000_000


def read_workbook(
    path: Path, *, sheet: str | None, header_line: int | None, decimal: str | None
) -> tuple[pd.DataFrame, list[Any], str | None]:
    """The rows below the header, indexed by line; the column names; and the decimal mark."""
    try:
        # openpyxl warns of styles and extensions that it skips, none of which holds data.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise _too_large(f"unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            rows = list(_rows(_choose_sheet(book.worksheets, sheet)))
    except InputError:
        raise
    except (BadZipFile, DamagedArchive, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"The file is not a whole .xlsx workbook ({error}). Save it again as .xlsx or CSV."
        ) from error
    start, names = find_header(rows, header_line)
    rows = rows[start:]
    lines = pd.Index([line for line, _ in rows], name="line", dtype=int)
    if beside := [position for position, (_, cells) in enumerate(rows) if len(cells) > len(names)]:
        log.warning("Skipped cells beyond the last column name in %s.", name_rows(lines, beside))
    _check_cells(len(rows) * len(names))
    padding = [None] * len(names)
    cells = [
        [None if c in MISSING else c for c in [*row, *padding][: len(names)]] for _, row in rows
    ]
    table = pd.DataFrame(cells, lines, range(len(names)))
    in_table = [any(cell is not None for cell in row[: len(names)]) for _, row in rows]
    return table.loc[in_table], names, decimal or find_decimal(rows[:1000])


def _choose_sheet(sheets: list[Any], name: str | None) -> Any:
    titles = [sheet.title for sheet in sheets]
    if name is not None:
        if name not in titles:
            raise InputError(f"There is no sheet {quote(name)}, only {quote_some(titles)}.")
        return sheets[titles.index(name)]
    if len(sheets) == 1:
        return sheets[0]
    chosen = max(sheets, key=_holds_table)
    log.info(
        "Read sheet %s of %s. --sheet chooses another.", quote(chosen.title), quote_some(titles)
    )
    return chosen


def _holds_table(sheet: Any) -> tuple[bool, bool, bool]:
    """Rank visible sheets first, then those with rows of several cells, then those with numbers."""
    rows = [cells for _, cells in islice(_rows(sheet), HEADER_SEARCH_ROWS)]
    wide = [cells for cells in rows if len(cells) - cells.count(None) > 1]
    numeric = sum(any(isinstance(cell, int | float) for cell in cells) for cells in wide)
    return sheet.sheet_state == "visible", len(wide) > 1, numeric > 1


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a wrong size, which would cut rows off.
    cells_read = 0
    for line, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        _check_cells(cells_read := cells_read + len(cells) + 1)
        if row := clean_row(cells):
            yield line, row


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise _too_large(f"has a sheet of more than {MAX_CELLS:,} cells")


def _too_large(size: str) -> InputError:
    return InputError(f"The workbook {size}. Save the table as CSV, which is read far faster.")
