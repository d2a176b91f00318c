"""Words in cells: which spellings are one category or class."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from braket_evqkan.tables.cells import Cells
from braket_evqkan.tables.names import join_some, quote
from braket_evqkan.tables.numbers import read_number


def as_text(value: object) -> str:
    """A cell as text. A whole number has no ".0", which it gains beside a missing cell."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def unify_spellings(column: pd.Series) -> tuple[pd.Series, list[str]]:
    """The column as text, with "Male" and "male." both in the commoner spelling; and a note.

    A column declared to hold categories keeps every spelling.
    """
    cells = Cells.of(column, words=True)
    texts = [as_text(value) for value in cells.values]
    counts: Counter[str] = Counter()
    for text, count in zip(texts, cells.counts.tolist(), strict=True):
        counts[text] += count
    usual: dict[str, str] = {}
    # In a code as short as Aa or mM, the letter case is the meaning.
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    spelling = {
        text: text if declared or len(text) <= 2 else usual.setdefault(_fold(text), text)
        for text, _ in counts.most_common()
    }
    changes = [f"{quote(old)} as {quote(new)}" for old, new in spelling.items() if old != new]
    labels = cells.spread(np.array([spelling[text] for text in texts], dtype=object), None)
    note = f"Column {quote(column.name)}: read {join_some(changes, len(changes))}."
    return pd.Series(labels, column.index, object, column.name), [note] if changes else []


def match_labels(values: Sequence[object], known: Sequence[object]) -> list[int]:
    """Each value's position in `known`: by exact spelling, else by a loose one, else -1."""
    exact = {as_text(label): position for position, label in enumerate(known)}
    loose: dict[object, int] = {}
    for text, position in exact.items():
        loose[_loose(text)] = -1 if _loose(text) in loose else position
    texts = map(as_text, values)
    return [exact[text] if text in exact else loose.get(_loose(text), -1) for text in texts]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _loose(text: str) -> object:
    """Another file may give the category 007 as the number 7, or True as 1."""
    number = read_number(text, ".")
    return {"false": 0, "true": 1}.get(_fold(text), _fold(text)) if np.isnan(number) else number
