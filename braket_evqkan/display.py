"""How results show: as a table in a notebook, and as one line at Python's prompt."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

SHOWN_ROWS = 10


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
