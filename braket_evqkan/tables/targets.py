"""A table's target columns: whether they hold classes or amounts, and their values."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from braket_evqkan.errors import InputError
from braket_evqkan.tables.cells import match_labels, to_numbers, unify_spellings
from braket_evqkan.tables.names import find_columns, name_rows, quote, quote_some
from braket_evqkan.tables.schema import kind_of

log = logging.getLogger(__name__)

MAX_NUMBERED_CLASSES = 10
ROWS_A_CLASS = 5


def holds_classes(targets: pd.DataFrame) -> bool:
    """Text does, and so does a lone target of a few whole numbers that recur."""
    if targets.shape[1] > 1:
        return False
    column = targets.iloc[:, 0]
    if kind_of(column) == "category":
        return True
    values = _amounts(column).dropna()
    most = min(MAX_NUMBERED_CLASSES, len(values) / ROWS_A_CLASS)
    return bool(2 <= values.nunique() <= most and (values % 1 == 0).all())


def split_targets(
    table: pd.DataFrame, names: Sequence[str], *, classify: bool, classes: Sequence[object] = ()
) -> tuple[pd.DataFrame, pd.Series | pd.DataFrame]:
    """Features and targets, without the rows that lack a target, which are named in a warning.

    Labels are respelled as the known `classes` that they match.
    """
    targets = table.iloc[:, find_columns(table.columns, names)]
    features = table.drop(columns=targets.columns)
    if classify and len(names) > 1:
        raise InputError(f"A classifier has one target, not {quote_some(names)}. Fit one for each.")
    read = [_labels(c, classes) if classify else _amounts(c) for _, c in targets.items()]
    y = pd.concat(read, axis=1)
    missing = y.isna().any(axis=1).to_numpy()
    if missing.all():
        raise InputError(f"No row has a value for {quote_some(names)}. Check the target's name.")
    if missing.any():
        log.warning("Left out %s: the target is missing there.", name_rows(y.index, missing))
        features, y = features[~missing], y[~missing]
    return features, y.iloc[:, 0].infer_objects() if len(names) == 1 else y


def _amounts(column: pd.Series) -> pd.Series:
    if kind_of(column) == "date":
        raise InputError(
            f"The target {quote(column.name)} holds dates. Predict a number, such as days elapsed."
        )
    return pd.Series(to_numbers(column), column.index, name=column.name)


def _labels(column: pd.Series, classes: Sequence[object]) -> pd.Series:
    labels, notes = unify_spellings(column)
    for note in notes:
        log.info(note)
    texts = labels.dropna().unique()
    if len(classes):
        found = match_labels(texts, classes)
        meant = [classes[i] if i >= 0 else text for text, i in zip(texts, found, strict=True)]
    elif kind_of(column) == "number" and all(map(_is_whole, texts)):
        meant = [int(text) for text in texts]
    else:
        return labels
    # Not `map`, which would turn whole numbers into floats beside a missing label.
    spread = np.array([*meant, None], dtype=object)[pd.Index(texts).get_indexer(labels)]
    return pd.Series(spread, column.index, object, column.name)


def _is_whole(text: str) -> bool:
    return text.removeprefix("-").isdecimal() and len(text) < 16
