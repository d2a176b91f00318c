"""The options of every command that reads a table, and reading by them."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braket_evqkan.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from braket_evqkan.tables import Schema

DATA_HELP = "a table (CSV or other text, .xlsx, Parquet or ARFF), or - for standard input"
# The library's modules that report on a file as they read it.
_READERS = ("tables.reading", "tables.layout", "tables.blocks", "estimators.inputs")


def add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the table")
    add_columns_option(group, "--drop", "leave this column out")
    add_columns_option(group, "--text", "read this column as categories, even if it has numbers")
    group.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="VALUE",
        help="read this code, such as -999, as a missing value; write COLUMN=VALUE for one column "
        "only (repeat for several)",
    )
    group.add_argument(
        "--real-values",
        action="append",
        default=[],
        type=float,
        metavar="NUMBER",
        help="treat this number as a measurement, although it looks like a code for a missing "
        "value (repeat for several)",
    )
    group.add_argument(
        "--decimal",
        choices=["point", "comma"],
        help="the decimal mark of the table's numbers (default: found from the file)",
    )
    group.add_argument(
        "--dates",
        choices=["day-first", "month-first"],
        help="how to read a date such as 01/02/2024 (default: found from the file)",
    )
    group.add_argument(
        "--header-line",
        type=int,
        metavar="N",
        help="the line that holds the column names, or 0 if none does: the columns are then named "
        "1, 2, ... (default: found from the file)",
    )
    group.add_argument(
        "--separator",
        metavar="CHARACTER",
        help="the character between cells, or 'tab', or 'space' for any run of spaces and tabs "
        "(default: found from the file)",
    )
    group.add_argument(
        "--encoding",
        metavar="NAME",
        help="the text encoding of the file, such as cp1251 (default: Unicode or Windows-1252)",
    )
    group.add_argument(
        "--sheet",
        metavar="NAME",
        help="the sheet to read from a workbook (default: the first that holds a table)",
    )


def add_columns_option(
    parser: argparse._ActionsContainer, flag: str, summary: str, *, required: bool = False
) -> None:
    parser.add_argument(
        flag,
        action="append",
        default=[],
        required=required,
        metavar="COLUMN",
        help=f"{summary} (repeat for several)",
    )


def source_file(path: str | None) -> str | None:
    """The file that a table argument reads, for `check_output`: `- < data.csv` reads one too."""
    return "/dev/stdin" if path == "-" else path


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def about_file(path: str) -> Iterator[None]:
    """Put the file's name before the errors of this block, and before the readers' notes."""
    prefix = f"{source_name(path)}: "

    def named(message: str) -> str:
        return prefix + message.removeprefix(prefix)

    def name_note(record: logging.LogRecord) -> bool:
        record.msg, record.args = named(record.getMessage()), ()
        return True

    logs = [logging.getLogger(f"braket_evqkan.{name}") for name in _READERS]
    for log in logs:
        log.addFilter(name_note)
    try:
        yield
    except InputError as error:
        raise InputError(named(str(error))) from error
    finally:
        for log in logs:
            log.removeFilter(name_note)


def read_rows(
    path: str, args: argparse.Namespace, text: Sequence[str] = (), schema: "Schema | None" = None
) -> "pd.DataFrame":
    """Read a table as the options say, and the `text` columns as they are written.

    With the `schema` of a model, the table is read as the training table was, and checked.
    """
    with about_file(path):
        table = _read(path, args, text, schema)
        if schema:
            _check(table, schema)
        return table


def read_labelled(
    path: str,
    args: argparse.Namespace,
    schema: "Schema",
    targets: Sequence[str],
    classes: Sequence[object] = (),
    real_values: Sequence[float] = (),
    *,
    required: bool = True,
) -> tuple[Any, Any]:
    """Read more rows like the training table's, as `(X, y)`. A regression has no `classes`.

    Unless the `targets` are `required`, `y` is None for a table that lacks them.
    """
    from braket_evqkan.estimators.inputs import refuse_codes, split_targets
    from braket_evqkan.tables import find_columns

    with about_file(path):
        table = _read(path, args, (), schema)
        only_features = table.attrs["width"] and table.shape[1] == len(schema.inputs)
        found = find_columns(table.columns, targets, lenient=True)
        if not required and (only_features or len(found) < len(targets)):
            _check(table, schema)
            return table, None
        table.attrs["missing"] += schema.missing
        X, y = split_targets(table, targets, classify=len(classes) > 0, classes=classes)
        refuse_codes(y, [*real_values, *args.real_values])
        _check(X, schema)
        return X, y


def _check(table: "pd.DataFrame", schema: "Schema") -> None:
    """Raise now, under the file's name, what the model would raise later."""
    try:
        schema.select(table)
    except InputError as error:
        by_position = table.attrs["width"] or not schema.named
        if by_position and table.shape[1] > len(schema.inputs):
            raise InputError(f"{error} --drop leaves a column out.") from error
        raise
    schema.encode(table)


def _read(
    path: str, args: argparse.Namespace, text: Sequence[str], schema: "Schema | None"
) -> "pd.DataFrame":
    from braket_evqkan.tables import find_columns
    from braket_evqkan.tables.cells import read_number
    from braket_evqkan.tables.layout import TableLayout
    from braket_evqkan.tables.reading import read_file

    targets = getattr(args, "target", None) or []
    by_number = bool(targets) and all(name.isdecimal() and len(name) < 4 for name in targets)
    numbered = bool(schema.width) if schema else by_number
    names = [column.name for column in schema.columns] if schema and schema.named else targets
    layout = TableLayout(
        args.header_line,
        args.separator,
        args.decimal,
        args.dates,
        args.encoding,
        args.sheet,
        header_names=() if numbered else names,
        numbered=numbered,
        lenient=bool(schema),
    )
    for code in schema.missing if schema else ():
        if read_number(code.rpartition("=")[2], ".") in args.real_values:
            raise InputError(
                f"The model was fitted with {code} as a missing value, so it cannot read that as a "
                "measurement. Fit again with --real-values, or leave that out."
            )
    table = read_file(path, layout, list(dict.fromkeys([*args.text, *text])), args.missing)
    # New rows need not have the columns that training left out.
    dropped = find_columns(table.columns, list(dict.fromkeys(args.drop)), lenient=bool(schema))
    if dropped:
        table = table.iloc[:, [i for i in range(table.shape[1]) if i not in dropped]]
    if schema:  # Notes go into records and reports, and the folders are the user's affair.
        table.attrs["source"] = Path(source_name(path)).name
    return table
