"""The options of every command that reads a table."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from braket_evqkan.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

DATA_HELP = "a CSV, TSV or .xlsx table, or - for standard input"
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


def add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the table (found from the file unless given)")
    add_columns_option(group, "--drop", "leave this column out")
    add_columns_option(group, "--text", "read this column as categories, even if it has numbers")
    group.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark")
    group.add_argument("--dates", choices=["day-first", "month-first"], help="as in 01/02/2024")
    group.add_argument(
        "--header-line",
        type=int,
        metavar="N",
        help="the line of the column names; with 0 there is none, and columns are named 1, 2, ...",
    )
    group.add_argument("--separator", metavar="CHARACTER", help="between cells, or tab, or space")
    group.add_argument("--encoding", help="if not Unicode or Windows-1252, such as cp1251")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")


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


def read_rows(path: str, args: argparse.Namespace, text: Sequence[str] = ()) -> "pd.DataFrame":
    """Read a table as the options say, and the `text` columns as they are written."""
    from braket_evqkan.tables import read_table
    from braket_evqkan.tables.names import find_columns

    try:
        table = read_table(
            path,
            header_line=args.header_line,
            separator=SEPARATOR_NAMES.get(args.separator, args.separator),
            decimal=args.decimal,
            dates=args.dates,
            encoding=args.encoding,
            sheet=args.sheet,
            text=list(dict.fromkeys([*args.text, *text])),
        )
    except InputError as error:
        raise InputError(f"{'standard input' if path == '-' else path}: {error}") from error
    dropped = find_columns(table.columns, list(dict.fromkeys(args.drop)))
    return table.drop(columns=table.columns[dropped]) if dropped else table
