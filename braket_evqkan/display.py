"""How results show: as a table in a notebook, and as one line at Python's prompt."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple, Self

if TYPE_CHECKING:
    import pandas as pd

SHOWN_ROWS = 10
_NAMED = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\text{name}{{}}" for sign, name in _NAMED.items()}
)


class View(NamedTuple):
    """A sentence, above a table of rows or of named figures, above some notes. All are text."""

    headline: str
    table: "pd.DataFrame | Mapping[str, str]"
    notes: Sequence[str] = ()


class Displayed:
    """A value that shows as its `_view`. A dataclass that derives from it needs `repr=False`."""

    def _view(self) -> View:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._view().headline}>"

    def _repr_html_(self) -> str:
        headline, table, notes = self._view()
        if isinstance(table, Mapping):
            cells = ((escape(name), escape(figure)) for name, figure in table.items())
            rows = "".join(f"<tr><th>{name}</th><td>{figure}</td></tr>" for name, figure in cells)
            body = f"<table>{rows}</table>"
        else:
            body = table.to_html(max_rows=SHOWN_ROWS, border=0)
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        # Without these classes, Jupyter typesets what lies between two prices as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(headline)}</strong></p>{body}<ul>{items}</ul></div>"
        )


def where_run(device: str, *, paid: bool) -> str:
    """Words for where shots came from, so that nobody takes an emulator's for a QPU's.

    >>> where_run("emulator:rigetti", paid=False)
    'on an emulator (emulator:rigetti), not on a quantum computer'
    >>> where_run("rigetti", paid=True), where_run("sv1", paid=True)
    ('on a quantum computer (rigetti)', 'on a simulator (sv1), not on a quantum computer')
    """
    if paid and device not in ("sv1", "dm1") and ":device/quantum-simulator/" not in device:
        return f"on a quantum computer ({device})"
    kind = "an emulator" if device.startswith("emulator") else "a simulator"
    return f"on {kind} ({device}), not on a quantum computer"


def digits_for(uncertainties: Iterable[float]) -> Callable[[float], str]:
    """Shows numbers down to the third digit of their uncertainty, as -76.0241 ± 0.0150 needs.

    >>> show = digits_for([0.015])
    >>> show(-76.02413), show(math.nan), digits_for([3e-19])(4.1234e-18), digits_for([900])(1470.2)
    ('-76.0241', 'none', '4.123e-18', '1,470')
    """
    known = [each for each in uncertainties if each > 0]
    last = math.floor(math.log10(sum(known) / len(known))) - 2 if known else -6

    def show(value: float) -> str:
        if math.isnan(value):
            return "none"
        if -9 <= last <= 6:
            return f"{value:z,.{max(0, -last)}f}"
        return f"{value:.{int(min(max(math.log10(abs(value) or 10**last) - last, 0), 15))}e}"

    return show


class TextTable(NamedTuple):
    """A table of text for a terminal, a page, Markdown or LaTeX."""

    caption: str
    header: list[str]
    cells: list[list[str]]

    @classmethod
    def of(cls, caption: str, columns: Mapping[str, list[str]]) -> Self:
        """From the cells under each heading, without the columns that are empty."""
        filled = {heading: cells for heading, cells in columns.items() if any(cells)}
        return cls(caption, [*filled], [[*line] for line in zip(*filled.values(), strict=True)])

    def markdown(self) -> str:
        rule = ["---", *["--:"] * (len(self.header) - 1)]
        lines = [f"| {' | '.join(line)} |" for line in (self.header, rule, *self.cells)]
        return "\n".join([self.caption, "", *lines])

    def latex(self) -> str:
        """A `table` environment, which needs the package booktabs."""
        # The braces keep a [ or a * from being read as an argument of the line break before.
        header, *lines = (
            "{}" + " & ".join(map(_as_latex, line)) + r" \\" for line in (self.header, *self.cells)
        )
        return "\n".join(
            [
                rf"\begin{{table}}\centering\small\caption{{{_as_latex(self.caption)}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\toprule",
                *(rf"{header} \midrule", *lines),
                r"\bottomrule\end{tabular}\end{table}",
            ]
        )


def _as_latex(text: str) -> str:
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", " ".join(text.split()).translate(_LATEX))
