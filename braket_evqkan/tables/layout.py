"""Where the table lies in a file: its separator, comments, header and decimal mark.

The header is the first line that holds the names that were asked for. It is guessed only where
none were, or no line holds them.
"""

import csv
import io
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import median_high
from typing import Any, TextIO

from braket_evqkan.errors import InputError, option
from braket_evqkan.tables.blocks import (
    SAMPLE_ROWS,
    Blocks,
    Row,
    clean_row,
    count_figures,
    count_words,
    end_of_data,
    is_word,
)
from braket_evqkan.tables.cells import as_text, is_date, is_missing, is_number, read_number
from braket_evqkan.tables.names import loose_name, name_lines, quote, which

log = logging.getLogger(__name__)

# The start of a file is examined: enough to reach past an instrument's settings, and stay quick.
SAMPLE_CHARACTERS = 2**18
# So many lines show what a row looks like.
TYPICAL_ROWS = 20
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_COMMENT = re.compile(r"\s|#[ #](?!of )")


@dataclass
class TableLayout:
    """The options of `read_table`. Each `find_` method fills in what the user left as None."""

    header_line: int | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_names: Sequence[str] = ()
    # The caller asks for columns by number, so a first line that looks like data is data.
    numbered: bool = False
    # The options were written for another table, so they may name columns that this one lacks.
    lenient: bool = False
    _width: int = 0

    def split(self, line: str, separator: str | None = None) -> list[Any]:
        return clean_row(next(_reader([line], separator or self.separator)))

    def find_separator(self, file: TextIO) -> None:
        """Take the separator that gives rows of one width under a header, with most numbers."""
        given = SEPARATOR_NAMES.get(self.separator or "", self.separator)
        if given and (len(given.encode()) != 1 or given in '"\r\n'):
            raise InputError(f"{option('separator', given)} is not one character, tab or space.")
        lines = [line for line in _sample(file, self.header_line) if line.lstrip()[:1] not in "#"]
        present = given or [*(each for each in ",;\t|" if any(each in x for x in lines)), " "]
        shapes = {
            each: Shape(list(enumerate(self.split(x, each) for x in lines)), each == " ", self)
            for each in present
        }
        split = {each: shape for each, shape in shapes.items() if given or shape.has_columns()}
        # A stray separator in a few lines does not count, even if they are of one width.
        most = max(((shape.score, len(shape.typical)) for shape in split.values()), default=(0, 0))
        ranks = {
            each: (shape.named, len(shape.header()[1]) >= shape.width, shape.score)
            for each, shape in split.items()
            if 2 * len(shape.typical) >= most[1]
        }
        self.separator = max(ranks, key=ranks.__getitem__, default=",")
        self._width = split[self.separator].width if split else 1

    def holds_names(self, row: Sequence[Any]) -> bool:
        asked = {*map(loose_name, self.header_names)}
        return bool(asked) and asked <= {loose_name(as_text(c)) for c in row if c is not None}

    def uncommented(self, file: TextIO) -> TextIO:
        """Empty the comments, except rows such as `#ff0000,1` and a header that is commented."""
        lines, comments = file.readlines(), []
        first = next((n for n, line in enumerate(lines) if line.lstrip()[:1] not in "#%"), 0)
        header = self.header_line
        if header is None and not self.numbered and count_figures(self.split(lines[first])):
            above = [self.split(line.lstrip("#% \t")) for line in lines[:first]]
            wide = [n for n, row in enumerate(above, 1) if count_words(row) == self._width]
            header = max((n for n in wide if self.holds_names(above[n - 1])), default=first)
            header *= header in wide
        for number, line in enumerate(lines, 1):
            # A line with one quote in it may end a quoted cell.
            if line.lstrip()[:1] not in ("#", "%") or (number > first and line.count('"') % 2):
                continue
            row = next(_reader([line], self.separator))
            marked = _COMMENT.match(line) or (self.numbered and number <= first and line[0] == "%")
            if marked or self._width not in (len(row), len(clean_row(row))):
                lines[number - 1] = line.lstrip("#% \t") if number == header else "\n"
                comments += [number] * (number != header)
        if comments:
            level = logging.WARNING if comments[-1] > first else logging.INFO
            log.log(level, "Skipped the comments in %s.", name_lines(comments))
        return io.TextIOWrapper(io.BytesIO("".join(lines).encode()), "utf-8")

    def rows(self, file: TextIO) -> Iterator[tuple[int, list[str]]]:
        """Each row's first line, and its cells."""
        reader, line = _reader(file, self.separator), 1
        for row in reader:
            yield line, row
            line = reader.line_num + 1

    def first_rows(self, file: TextIO) -> list[Row]:
        """Enough rows to show the header, the table's width and the decimal mark."""
        count = (self.header_line or 0) + len(_sample(file, self.header_line))
        file.seek(0)
        return [(line, clean_row(row)) for line, row in islice(self.rows(file), count)]

    def find_table(
        self, first_rows: Sequence[Row], all_rows: Iterable[tuple[int, list[str]]]
    ) -> tuple[list[Any], list[int]]:
        """The column names (numbers, with no header), and the lines on which the rows begin."""
        if not (filled := [row for row in first_rows if row[1]]):
            raise InputError("The table is empty. Check the file, or the export that wrote it.")
        sample = [row for row in filled if row[0] >= (self.header_line or 0)][:SAMPLE_ROWS]
        shape, chosen = Shape(sample or filled, self.separator == " ", self), self.header_line
        if (line := chosen) is None:
            line = shape.header()[0] if shape.named else self._unless_data(shape)
        if line and line not in dict(filled):
            raise InputError(f"{option('header_line', line)} names a line with no column names.")
        if filled[0][0] < line:
            log.info("Took line %d as the header.", line)
        self.header_line, start, header = line, line, dict(filled).get(line, [])
        below = [row for row in filled if row[0] > line][:1000]
        while line and _holds_units([row for _, row in below[:50]]):
            start = below.pop(0)[0]
        names: list[Any] = ["" if c is None else as_text(c) for c in shape.unlabelled(header)]
        if not line:
            data = (len(row) for _, row in sample if 2 * count_figures(row) >= len(row))
            names = list(range(1, max([shape.width, *data]) + 1))
        if self._has_row_names(names, [row for _, row in below[: end_of_data(below)]]):
            log.info("The header is one name short, so the first column holds row names, as in R.")
            names.insert(0, "")
        blocks = Blocks(header, start, len(names), shape.numeric, bool(chosen))
        lines = blocks.rows(all_rows, line)
        kept = set(lines[: len(below)])
        below = [row for row in below if row[0] in kept]
        self.decimal = self.decimal or _find_decimal(below, self.separator == ";")
        return names, lines

    def _unless_data(self, shape: "Shape") -> int:
        """The likeliest header if its cells can be names, or 0 if the table surely has none."""
        (line, cells), typical = shape.header(), shape.typical
        if count_words(cells) > median_high([count_words(row) for row in typical] or [0]):
            return line
        names = [as_text(cell) for cell in cells if cell is not None]
        counting = [
            names == [str(n + start) for n in range(max(len(names), 2))] for start in (0, 1)
        ]
        number = next(filter(is_number, cells), None)
        if self.numbered and not any(counting) and (number is not None or typical != [cells]):
            log.info(
                "The table has no header, so its columns are named 1, 2 and so on. If its first "
                f"row does hold their names, give {option('header_line', line)}."
            )
            return 0
        if number is None or counting[0]:
            return line
        raise InputError(
            f"Line {line} looks like data, not column names: it has {quote(number)}. Give "
            f"{option('header_line', 0)} if there is no header, else {option('header_line', line)}."
        )

    def _has_row_names(self, names: list[Any], rows: list[Sequence[Any]]) -> bool:
        firsts = {str(row[0]) for row in rows}
        if {len(row) for row in rows} != {len(names) + 1} or len(firsts) < len(rows):
            return False
        # A decimal comma without quotes also makes one cell too many.
        doubtful = self.separator == "," and (len(names) == 1 or len(rows) < 10)
        counting = firsts == {str(n + 1) for n in range(len(rows))} and len(rows) > 2
        whole = not any(re.fullmatch(r"-?\d*[.,]\d+", first) for first in firsts)
        return whole and (not doubtful or counting or all(map(is_word, firsts)))


def _sample(file: TextIO, first_line: int | None) -> list[str]:
    lines, size, filled = [], 0, 0
    for line in islice(file, (first_line or 1) - 1, None):
        lines.append(line)
        if line.strip()[:1] not in "#":
            size, filled = size + len(line), filled + 1
        if filled == SAMPLE_ROWS or (size > SAMPLE_CHARACTERS and filled > TYPICAL_ROWS):
            break
    return lines


def _reader(lines: Iterable[str], separator: Any) -> Any:
    spaced = (line.replace("\t", " ") for line in lines) if separator == " " else lines
    return csv.reader(spaced, delimiter=separator, skipinitialspace=True)


class Shape:
    """What a table's rows look like: their `width`, and which columns are `numeric`.

    They are the lines below the header, if it is `named` or given. Otherwise they are the last of
    the first block of numbers, or of the sample, however much stands above them.
    """

    def __init__(self, rows: Sequence[Row], spaced: bool, layout: TableLayout) -> None:
        rows = [row for row in rows if row[1]] or [(0, [None])]
        top = _named_header(rows, layout) if layout.header_line is None else None
        self.named, self.spaced = top is not None, spaced
        if self.named or layout.header_line:
            rows = rows[top:][: 1 + TYPICAL_ROWS]
        self.rows = rows[: end_of_data(rows)]
        # Each of the last lines votes for its width, by the share of its cells that are not words.
        last = [row for _, row in self.rows[-TYPICAL_ROWS:]]
        votes: dict[int, float] = defaultdict(float)
        for row in last:
            if not (spaced and any(is_word(c) and re.search("[,;|]", c) for c in row)):
                votes[len(row)] += 1 - count_words(row) / len(row) + 0.01 * (not spaced)
        self.width = max(votes, key=lambda width: (votes[width], width), default=1)
        self.score: float = votes[self.width]
        self.typical = [row for row in last if len(row) == self.width]
        self.numeric = [i for i, c in enumerate(zip(*self.typical, strict=True)) if _is_numeric(c)]

    def has_columns(self) -> bool:
        if not self.spaced:
            return max(self.width, len(self.header()[1])) > 1
        # One name above cells such as "2024-01-31 10:00" heads one column.
        one_name = len(self.rows[0][1]) == 1 and all(count_words(r) < 2 for _, r in self.rows)
        return self.width > 1 and self.score > 0 and not one_name

    def unlabelled(self, row: Sequence[Any]) -> Sequence[Any]:
        """A header without a label before it, such as `Data:`."""
        return row[1:] if len(row) == self.width + 1 and str(row[0]).endswith(":") else row

    def header(self) -> Row:
        """The line with most names, in the run of wide lines that stands above the first row.

        Nothing below a sound row is considered, so a broken line hides no row above it.
        """
        if self.named:
            return self.rows[0]
        usual = median_high([len(row) - row.count(None) for row in self.typical] or [1])
        wide = []
        for line, cells in self.rows:
            row = self.unlabelled(cells)
            # pandas leaves its index unnamed. Split at its spaces, a title outnumbers the names.
            indexed = row[0] is None and len(row) >= self.width
            full = indexed or 2 * (len(row) - row.count(None)) > usual
            if full and not (self.spaced and len(row) > self.width):
                wide.append((line, row))
                if not self.numeric or (len(row) == self.width and not self._names(row)):
                    break
        named = [n for n, (_, row) in enumerate(wide) if 2 * self._names(row) > len(self.numeric)]
        if named:
            run = [
                row for n, row in enumerate(wide) if row[0] - n == wide[named[-1]][0] - named[-1]
            ]
            # Names have at most two rows of units below them; a longer run consists of settings.
            settings = len(self.numeric) > 1 and run.index(wide[named[-1]]) > 2
            wide = [wide[named[-1]]] if settings else run
        # Of equally wordy lines, a comment is the less likely header.
        ranks = [(count_words(row), not re.match(r"#\S* ", str(row[0]))) for _, row in wide]
        return wide[ranks.index(max(ranks))] if wide else self.rows[0]

    def _names(self, row: Sequence[Any]) -> int:
        """How many different words stand where numbers belong."""
        return count_words(list({row[i] for i in self.numeric if i < len(row)}))


def _named_header(rows: Sequence[Row], layout: TableLayout) -> int | None:
    """The place of the first row that holds the names. One that another follows before three lines
    of numbers have, such as the setting `Response,y`, heads nothing."""
    places = [*islice((k for k, (_, row) in enumerate(rows) if layout.holds_names(row)), 20)]

    def lines_under(place: int) -> int:
        others = (k for k in places if k > place and rows[k][1] != rows[place][1])
        end = next((k for k in others if count_words(rows[k][1]) == len(rows[k][1])), None)
        return min(sum(count_figures(row) > 0 for _, row in rows[place + 1 : end][:20]), 3)

    return max(places, key=lines_under, default=None)


def _is_numeric(column: Sequence[Any]) -> bool:
    """Whether a column has numbers or dates, and no more words than those."""
    return 0 < sum(not is_missing(cell) for cell in column) >= 2 * count_words(column)


def _holds_units(rows: list[Sequence[Any]]) -> bool:
    """Whether the first row has no number, and dashes or words of its own above numbers."""
    if len(rows) < 2 or any(is_number(c) or is_date(c) for c in rows[0] if c != "1"):
        return False
    if set(rows[0]) <= {"-", None}:
        return True
    columns = zip_longest(rows[0], *filter(count_figures, rows[1:]))
    words = [(top, [c for c in below if c is not None]) for top, *below in columns if is_word(top)]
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
