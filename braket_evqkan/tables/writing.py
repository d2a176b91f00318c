"""CSV that a spreadsheet opens without running anything in it."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike, check_output, write_atomically
from braket_evqkan.tables.cells import is_number, unit_of

FORMULA_STARTS = ("=", "+", "-", "@")


def check_table_output(path: PathLike | None, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any work, a path that `write_table` could not or should not write."""
    if path is None or path == "-":
        return
    check_output(path, inputs)
    if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".json"):
        raise InputError(f"The output is CSV, so {path} would not open. End its name with .csv.")


def write_table(frame: pd.DataFrame, path: PathLike | None = None) -> None:
    """Write UTF-8 CSV, without the index, to `path` or to standard output."""
    safe = frame.set_axis(range(frame.shape[1]), axis=1)
    for position, column in safe.items():
        if column.dtype.kind == "O":
            safe[position] = column.astype(object).map(as_literal)
    header = [as_literal(str(name)) for name in frame.columns]
    safe.to_csv(buffer := io.BytesIO(), index=False, header=header, lineterminator="\n")
    content = buffer.getvalue()
    if path is None or path == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        write_atomically(path, content)


def as_literal(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula.

    >>> [as_literal(text) for text in ("=1+1", "-1", "-", "-1+A1")]
    ["'=1+1", '-1', '-', "'-1+A1"]
    """
    text = cell.strip() if isinstance(cell, str) else ""
    signed = len(text) > 1 and text.startswith(FORMULA_STARTS)
    return f"'{cell}" if signed and (unit_of(text) or not is_number(text)) else cell
