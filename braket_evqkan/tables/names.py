"""How columns are found by name, and how messages name rows and columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, option

LISTED = 8


def quote(value: object) -> str:
    """Show a user's text in a message: short, on one line, with no control character."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def join_some(items: Iterable[str], total: int) -> str:
    """List the first few of `total` items."""
    shown = ", ".join(islice(items, LISTED))
    return shown if total <= LISTED else f"{shown} and {total - LISTED:,} more"


def quote_some(values: Sequence[object]) -> str:
    return join_some(map(quote, values), len(values))


def which(name: str, one: str, other: str) -> str:
    return f"Say which with {option(name, one)} or {option(name, other)}."


def name_rows(index: pd.Index, rows: Array | Sequence[int]) -> str:
    """Name `rows` (positions, or a mask) by their labels, which for a file are its line numbers.

    >>> name_rows(pd.Index([2, 3, 5], name="line"), [0, 2])
    'lines 2, 5'
    """
    labels = index[np.asarray(rows)]
    word = "line" if index.name == "line" else "row"
    return f"{word}{'s' * (len(labels) > 1)} {join_some(map(str, labels), len(labels))}"


def name_lines(lines: Iterable[int]) -> str:
    """Name ascending line numbers, with each stretch by its ends.

    >>> name_lines([1, 2, 5, 6, 7, 9])
    'lines 1, 2, 5 to 7, 9'
    """
    numbers = np.fromiter(lines, int)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    named = [f"{r[0]} to {r[-1]}" if len(r) > 2 else ", ".join(map(str, r)) for r in runs[:100]]
    more = f" and {sum(map(len, runs[100:])):,} more" * (len(runs) > 100)
    return f"line{'s' * (len(numbers) > 1)} {', '.join(named)}{more}"


def name_cell(column: pd.Series, position: int) -> str:
    """The start of a message about one cell, such as "Line 7, column 'age': '3o'"."""
    row = name_rows(column.index, [position])
    return f"{row[0].upper()}{row[1:]}, column {quote(column.name)}: {quote(column.iloc[position])}"


def find_columns(
    header: Iterable[object], wanted: Sequence[str], lenient: bool = False
) -> list[int]:
    """Positions of the `wanted` columns, or if `lenient`, of those that the table has.

    Letter case, spaces and underscores need not match.
    """
    names = [str(name) for name in header]
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    claimed = set(wanted)
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        if name not in claimed:
            loose.setdefault(loose_name(name), []).append(position)
    matches = [exact.get(name) or loose.pop(loose_name(name), []) for name in wanted]
    if lenient:
        return [position for found in matches for position in found]
    if absent := [name for name, found in zip(wanted, matches, strict=True) if not found]:
        close = get_close_matches(absent[0], [name for name in names if name not in claimed], 1)
        fault = f"The table has no column {quote_some(absent)}. Its columns are {quote_some(names)}"
        fix = f"Is {quote(close[0])} meant?" if close else "Check the name, header and separator."
        raise InputError(f"{fault}. {fix}")
    for name, found in zip(wanted, matches, strict=True):
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {quote(name)}. Rename all but one.")
    return [found[0] for found in matches]


def loose_name(name: str) -> str:
    return re.sub(r"^#|[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name)).casefold()
