"""`read_table`: a file as people save it, to a DataFrame indexed by the file's line numbers.

Each format's library is imported when such a file is read: they load slowly, and jobs lack them.
"""

import csv
import io
import logging
import re
import sys
import warnings
import zlib
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from braket_evqkan.errors import InputError, option, require_choice, require_count
from braket_evqkan.files import PathLike
from braket_evqkan.tables import cells
from braket_evqkan.tables.blocks import Row, clean_row, drop_summary
from braket_evqkan.tables.layout import TableLayout
from braket_evqkan.tables.names import find_columns, name_rows, quote, quote_some

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 4_000_000_000
MAX_UNPACKED_BYTES = 500_000_000
MAX_CELLS = 20_000_000
# A few accents in a table of numbers cannot tell the older code pages apart.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_table(
    path: PathLike,
    *,
    header_line: int | None = None,
    header_names: str | Sequence[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    text: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
) -> pd.DataFrame:
    """Read delimited text, .xlsx, Parquet or ARFF. What is not given is found from the file.

    A column with a mistyped or ambiguous cell stays text, and raises only when a model needs it.

    Args:
        path: The file, or "-" for standard input.
        header_line: The line of the column names. With 0 there is none: columns are 1, 2, ...
        header_names: Some of the column names, such as the target's. The first line that holds
            them is the header, which is otherwise guessed.
        separator: The character between cells, or "tab", or "space" for runs of spaces and tabs.
        decimal: The decimal mark, "point" or "comma".
        dates: "day-first" or "month-first", for dates such as 01/02/2024.
        encoding: The text's encoding, such as "cp1251".
        sheet: The name of a workbook's sheet.
        text: Columns to read as categories, even if they hold numbers.
        missing: Codes for a missing value, such as -999, or "glucose=0" for one column only.
    """
    layout = TableLayout(header_line, separator, decimal, dates, encoding, sheet)
    layout.header_names = np.ravel(header_names).astype(str).tolist()
    return read_file(path, layout, np.ravel(text).tolist(), np.ravel(missing).tolist())


def read_file(
    path: PathLike, layout: TableLayout, text: Sequence[str], missing: Sequence[object]
) -> pd.DataFrame:
    require_count(option("header_line"), layout.header_line or 0, 0, 100_000)
    require_choice(option("decimal"), layout.decimal or "point", cells.DECIMAL_MARKS)
    require_choice(option("dates"), layout.dates or "day-first", ("day-first", "month-first"))
    content = _read_bytes(path)
    if content.startswith(b"PK\x03\x04"):
        table = _read_workbook(content, layout)
    else:
        is_parquet = content.startswith(b"PAR1\x15")
        table = _read_parquet(content) if is_parquet else _read_text(content, layout, text)
    del content
    if not len(table):
        raise InputError("The table has a header and no rows. Check the file.")
    names = [name or f"Unnamed: {position}" for position, name in enumerate(table.columns)]
    used = [i for i, (name, c) in enumerate(table.items()) if name != "" or c.notna().any()]
    table = drop_summary(table.set_axis(names, axis=1))
    table.attrs = {"decimal": layout.decimal, "dates": layout.dates}
    table.attrs["width"] = len(names) if layout.header_line == 0 else None
    table.attrs["missing"] = codes = cells.spell_codes(missing, names, layout.lenient)
    as_text = find_columns(names, text, layout.lenient)
    columns = {i: _typed(cells.blank_codes(table.iloc[:, i], codes), i in as_text) for i in used}
    typed = pd.DataFrame(columns, copy=False)
    typed.columns, typed.attrs = [names[i] for i in used], table.attrs
    return typed


def _read_bytes(path: PathLike) -> bytes:
    source, content = Path(path), io.BytesIO()
    if path != "-" and (source.is_dir() or not source.exists()):
        raise InputError(f"There is no file {source}. Check the path.")
    size = 0 if path == "-" else source.stat().st_size
    with sys.stdin.buffer if path == "-" else source.open("rb") as file:
        while max(size, content.tell()) <= MAX_FILE_BYTES:
            if not content.write(file.read(2**20)):
                return content.getvalue()
    raise InputError(f"The table has more than {MAX_FILE_BYTES:,} bytes. Split it.")


def _typed(column: pd.Series, as_text: bool) -> pd.Series:
    if as_text or column.dtype.kind != "O":
        return column.astype("category") if as_text else column
    with suppress(InputError):
        if (kind := cells.kind_of(column)) == "number":
            values = cells.to_numbers(column)
            for note in cells.describe_unit(column):
                log.info(note)
            return pd.Series(values, column.index)
        # 13.05.12 may also be a time of day, which only the model that reads it can tell.
        if kind == "date" and cells.Cells.sample(column).share(cells.is_number) < 1:
            return pd.Series(cells.from_days(cells.to_days(column)), column.index)
    return column


def _read_text(content: bytes, layout: TableLayout, text: Sequence[str]) -> pd.DataFrame:
    import chardet

    # All of it is examined, because the first accent may come late.
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
    advice = f"Save it as UTF-8 text, or give {option('encoding')}."
    if not (encoding := layout.encoding or found["encoding"]):
        raise InputError(f"The file is neither a text table nor .xlsx or Parquet. {advice}")
    if not layout.encoding and not encoding.lower().startswith(("ascii", "utf")):
        log.info("Read the text as %s. If letters look wrong: %s", encoding, advice)
    try:
        file: TextIO = io.TextIOWrapper(io.BytesIO(content), encoding)
    except LookupError as error:
        raise InputError(f"{encoding!r} is not a text encoding, as cp1251 is.") from error
    try:
        if re.search(r"(?im)^[ \t]*@relation\s", file.read(2**18)):
            return _read_arff(file)
        layout.find_separator(_rewound(file))
        if b"#" in content or b"%" in content:
            file = layout.uncommented(_rewound(file))
        return _read_delimited(file, layout, text)
    except UnicodeError as error:
        raise InputError(f"The file is not {encoding} text ({error}). {advice}") from error
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).removeprefix("Error tokenizing data. C error: ").strip()
        raise _badly_split(f"The table cannot be split into cells: {cause}") from error


def _read_delimited(file: TextIO, layout: TableLayout, text: Sequence[str]) -> pd.DataFrame:
    first_rows, spaced = layout.first_rows(_rewound(file)), layout.separator == " "
    starts, widths = array("q"), array("q")

    def all_rows() -> Iterator[tuple[int, list[str]]]:
        for line, row in layout.rows(_rewound(file)):
            starts.append(line)
            yield line, row
            while row and not row[-1].strip():
                row.pop()
            widths.append(len(row))

    names, found = layout.find_table(first_rows, all_rows())
    lines, kept = pd.Index(found, name="line", dtype=int), np.isin(starts, found)
    spans, own_widths = np.diff(starts, append=starts[-1] + 1), np.array(widths)[kept]
    if spaced and (short := own_widths < len(names)).any():
        raise InputError(
            f"Line {lines[short][0]} has too few cells. Write NA in each that is empty."
        )
    if (wide := own_widths > len(names)).any():
        cell = f"Line {lines[wide][0]}, column '{own_widths[wide][0]}',"
        raise _badly_split(f"{cell} lies beyond the last column name")
    if (long := spans[kept] > 1).any():
        where = name_rows(lines, long)
        log.warning("A quoted cell runs over several lines from %s. Is a quote unpaired?", where)
    rows = io.TextIOWrapper(io.BytesIO(), "utf-8")
    print(*range(len(names)), sep=layout.separator, file=rows)
    rows.writelines(compress(_rewound(file), chain(kept.repeat(spans).tolist(), repeat(kept[-1]))))
    # A column that mixes numbers and text is examined cell by cell later.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        table = pd.read_csv(
            _rewound(rows).buffer,
            sep=r"\s+" if spaced else layout.separator,
            decimal=cells.DECIMAL_MARKS[layout.decimal or "point"],
            usecols=range(len(names)),
            index_col=False,
            dtype=dict.fromkeys(find_columns(names, text, layout.lenient), str),
            na_values=cells.MISSING,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    if len(table) != len(lines):
        raise _badly_split("The table's quotes leave in doubt where its rows end")
    return table.set_axis(lines).set_axis(names, axis=1)


def _rewound(file: TextIO) -> TextIO:
    file.seek(0)
    return file


def _badly_split(cause: str) -> InputError:
    return InputError(
        f"{cause}. Name every column, and put quotes round a cell that holds the separator. "
        f"Close every quote, or check {option('separator')} and {option('header_line')}."
    )


def _read_arff(file: TextIO) -> pd.DataFrame:
    import arff

    # SciPy's reader would not do: it knows no text columns, sparse rows or accented categories.
    # This one knows no dates, and as text they are read like any other file's.
    lines = (
        re.sub(r"(?i)^(\s*@attribute\s+(?:'.*?'|\S+)\s+)date\b.*", r"\1string", x)
        for x in _rewound(file)
    )
    try:
        document = arff.load(lines)
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"The ARFF file cannot be read: {error} Correct it.") from error
    kinds = dict(document["attributes"])
    table = pd.DataFrame(document["data"], range(1, len(document["data"]) + 1), list(kinds))
    return table.astype({name: "category" for name in kinds if isinstance(kinds[name], list)})


def _read_parquet(content: bytes) -> pd.DataFrame:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise InputError("To read Parquet, run: pip install 'braket-evqkan[parquet]'") from error
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        if 8 * file.metadata.num_rows * file.metadata.num_columns > MAX_FILE_BYTES:
            raise InputError(f"The table unpacks to more than {MAX_FILE_BYTES:,} bytes. Split it.")
        table = file.read().to_pandas().rename(columns=str)
    except (ArrowException, OSError) as error:
        raise InputError(f"The Parquet file is damaged ({error}). Export it again.") from error
    table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
    return table.set_axis(range(1, len(table) + 1))


def _read_workbook(content: bytes, layout: TableLayout) -> pd.DataFrame:
    import openpyxl

    try:
        if sum(p.file_size for p in ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to more than {MAX_UNPACKED_BYTES:,} bytes. Save as CSV.")
        # openpyxl warns of styles and extensions that it skips, none of which holds data.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            rows = list(_sheet_rows(_choose_sheet(book.worksheets, layout.sheet)))
    except InputError:
        raise
    except (BadZipFile, zlib.error, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"It is not a whole .xlsx workbook ({error}). Save it again.") from error
    texts = ((line, ["" if c is None else str(c) for c in row]) for line, row in rows)
    names, found = layout.find_table(rows, texts)
    lines, kept = pd.Index(found, name="line", dtype=int), [*map(dict(rows).__getitem__, found)]
    if any(beside := [len(row) > len(names) for row in kept]):
        log.warning("Skipped cells beyond the last column name in %s.", name_rows(lines, beside))
    _check_cells(len(lines) * len(names))
    grid = [[*row, *[None] * len(names)][: len(names)] for row in kept]
    table = pd.DataFrame(
        [[None if c in cells.MISSING else c for c in r] for r in grid], lines, names
    )
    return table.loc[[row.count(None) < len(row) for row in grid]]


def _choose_sheet(sheets: list[Any], name: str | None) -> Any:
    def rank(sheet: Any) -> tuple[bool, bool, bool]:
        rows = [row for _, row in islice(_sheet_rows(sheet), 50)]
        wide = [row for row in rows if len(row) - row.count(None) > 1]
        numeric = sum(any(isinstance(cell, int | float) for cell in row) for row in wide)
        return sheet.sheet_state == "visible", len(wide) > 1, numeric > 1

    titles = [sheet.title for sheet in sheets]
    if name is not None and name not in titles:
        raise InputError(f"There is no sheet {quote(name)}, only {quote_some(titles)}.")
    chosen = max(sheets, key=rank) if name is None else sheets[titles.index(name)]
    if name is None and len(sheets) > 1:
        read = f"{quote(chosen.title)} of {quote_some(titles)}"
        log.info("Read sheet %s. %s chooses another.", read, option("sheet"))
    return chosen


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a wrong size, which would cut rows off.
    cells_read = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        _check_cells(cells_read := cells_read + len(values) + 1)
        if row := clean_row(values):
            yield line, row


def _check_cells(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"The sheet has more than {MAX_CELLS:,} cells. Save it as CSV.")
