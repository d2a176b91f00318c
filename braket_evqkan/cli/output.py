"""How commands print: results on standard output, notes on standard error."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def note(text: str) -> None:
    print(text, file=sys.stderr)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def print_json(figures: Any) -> None:
    """Print JSON. Arrays become lists, and money becomes a string so that no cent is rounded."""
    print(json.dumps(figures, indent=2, default=_plain))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns: the first to the left, the others to the right."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *others in lines:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip())


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
