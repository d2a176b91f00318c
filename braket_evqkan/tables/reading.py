"""`read_table`: a file as people save it, to a DataFrame indexed by the file's line numbers."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.files import PathLike
from braket_evqkan.tables.cells import DATE_ORDERS, DECIMAL_MARKS, from_days, to_days, to_numbers
from braket_evqkan.tables.layout import drop_summary
from braket_evqkan.tables.names import find_columns, name_rows
from braket_evqkan.tables.schema import kind_of

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 4_000_000_000
ZIP_SIGNATURE = b"PK\x03\x04"


def read_table(
    path: PathLike,
    *,
    header_line: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    text: Sequence[str] = (),
) -> pd.DataFrame:
    """Read delimited text or an .xlsx workbook; "-" is standard input.

    Each option overrides what is found from the file. `header_line` is 0 for no header, `decimal`
    is "point" or "comma", `dates` is "day-first" or "month-first", and `text` names columns of
    categories that look like numbers. A column with a mistyped or ambiguous cell stays text, and
    the error comes only when a model needs that column.
    """
    _check_options(header_line, separator, decimal, dates, encoding)
    text = [text] if isinstance(text, str) else text
    with _regular_file(path) as source:
        with source.open("rb") as file:
            is_workbook = file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
        # Each reader's libraries load only when its kind of file is read.
        if is_workbook:
            from braket_evqkan.tables.workbook import read_workbook

            table, names, decimal = read_workbook(
                source, sheet=sheet, header_line=header_line, decimal=decimal
            )
        else:
            from braket_evqkan.tables.delimited import read_delimited

            table, names, decimal = read_delimited(
                source,
                encoding=encoding,
                separator=separator,
                header_line=header_line,
                decimal=decimal,
                text=text,
            )
    if not len(table):
        raise InputError("The table has a header and no rows. Check the file.")
    if table.index[-1] - table.index[0] >= len(table):
        between = pd.RangeIndex(table.index[0], table.index[-1], name="line")
        log.info("Skipped %s, where no row starts.", name_rows(between, ~between.isin(table.index)))
    table = drop_summary(table)
    table.attrs = {"decimal": decimal, "dates": dates}
    as_text = find_columns(names, text)
    columns = {
        position: column.astype("category") if position in as_text else _typed(column)
        for position, column in table.items()
        if names[position] != "" or column.notna().any()
    }
    typed = pd.DataFrame(columns, copy=False)
    typed.columns = [names[position] or f"Unnamed: {position}" for position in columns]
    typed.attrs = table.attrs
    return typed


def _check_options(
    header_line: int | None,
    separator: str | None,
    decimal: str | None,
    dates: str | None,
    encoding: str | None,
) -> None:
    require_count("The header line", header_line or 0, 0, 100_000)
    require_choice("decimal", decimal or "point", DECIMAL_MARKS)
    require_choice("dates", dates or DATE_ORDERS[0], DATE_ORDERS)
    if separator and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator must be one character such as ';', not {separator!r}.")
    try:
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
    except LookupError as error:
        raise InputError(f"{encoding!r} is not a text encoding, as cp1251 is.") from error


@contextmanager
def _regular_file(path: PathLike) -> Iterator[Path]:
    """The file is read more than once, so what comes down a pipe is first put on disk."""
    source = Path(path)
    if path != "-" and (source.is_dir() or not source.exists()):
        raise InputError(f"There is no file {source}. Check the path.")
    if path != "-" and source.is_file():
        _check_size(source.stat().st_size)
        yield source
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder, "table")
        with (
            sys.stdin.buffer if path == "-" else source.open("rb") as pipe,
            copy.open("wb") as file,
        ):
            while block := pipe.read(2**20):
                _check_size(file.tell() + len(block))
                file.write(block)
        yield copy


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"The table has more than {MAX_FILE_BYTES:,} bytes. Split it.")


def _typed(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "O":
        kind = kind_of(column)
        with suppress(InputError):
            if kind == "number":
                return pd.Series(to_numbers(column), column.index)
            if kind == "date":
                return pd.Series(from_days(to_days(column)), column.index)
    return column
