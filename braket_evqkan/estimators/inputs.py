"""The rows that users give: `X`, `y`, how much each counts, and which are related."""

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, time
from itertools import repeat
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_array, column_or_1d

from braket_evqkan.arrays import Array
from braket_evqkan.errors import DataWarning, InputError, option
from braket_evqkan.tables import (
    find_columns,
    match_labels,
    name_rows,
    quote,
    quote_some,
    to_numbers,
    unify_spellings,
)
from braket_evqkan.tables.cells import LARGEST, blank_codes, kind_of, suspect_codes
from braket_evqkan.warning import warn

log = logging.getLogger(__name__)

MAX_NUMBERED_CLASSES = 10
ROWS_A_CLASS = 5
# Up to this many classes are believable even with one row each.
FEW_CLASSES = 10

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def as_table(X: Any) -> pd.DataFrame | Array:
    """A DataFrame as it is, and anything else as a 2-D array: of floats, unless it holds text."""
    ready = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
    if ready or isinstance(X, pd.DataFrame):
        return X
    if issparse(X):
        raise InputError("X is a sparse matrix, and the model reads dense rows. Pass X.toarray().")
    with as_input_errors():
        try:
            # The schema names the row and column of an infinity.
            return check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X")
        except (TypeError, ValueError):
            cells = np.array(X, dtype=object)
            if not any(isinstance(cell, str | date | time) or cell is pd.NA for cell in cells.flat):
                raise
            return check_array(cells, dtype=None, ensure_all_finite=False, input_name="X")


def as_real_values(real_values: Any) -> list[float]:
    """The estimators' `real_values`, which may also be one number."""
    try:
        return np.ravel(np.array(real_values, dtype=float)).tolist()
    except (TypeError, ValueError) as error:
        raise InputError(f"{option('real_values')} takes numbers, not {real_values!r}.") from error


def row_index(table: pd.DataFrame | Array) -> pd.Index:
    return table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))


def target_names(y: Any) -> list[str] | None:
    if isinstance(y, pd.DataFrame):
        return [str(name) for name in y.columns]
    return [str(y.name)] if isinstance(y, pd.Series) and y.name is not None else None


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
    columns = [blank_codes(c, table.attrs.get("missing", ())) for _, c in targets.items()]
    read = [_labels(column, classes) if classify else _amounts(column) for column in columns]
    y = pd.concat(read, axis=1)
    missing = y.isna().any(axis=1).to_numpy()
    if missing.all():
        raise InputError(f"No row has a value for {quote_some(names)}. Check the target's name.")
    if missing.any():
        warn([f"Left out {name_rows(y.index, missing)}: the target is missing there."], DataWarning)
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


def as_targets(y: Any, index: pd.Index) -> Array:
    """Finite numbers, one or several for each row."""
    if isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(index):
        columns = [to_numbers(column) for _, column in pd.DataFrame(y).items()]
        y = np.column_stack(columns) if y.ndim == 2 else columns[0]
    with as_input_errors():
        targets = check_array(
            _given(y), dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y"
        )
    _require_present(~(np.abs(targets) <= LARGEST), index)
    return targets


def as_labels(y: Any, index: pd.Index) -> Array:
    with as_input_errors():
        labels = column_or_1d(np.asarray(_given(y)), warn=True)
    _require_present(pd.isna(labels) | np.isin(labels.astype(object), [np.inf, -np.inf]), index)
    if labels.dtype == object and len({isinstance(label, str) for label in labels}) > 1:
        raise InputError("The labels mix text and numbers. Make them all text, or all numbers.")
    if labels.dtype == object and not isinstance(labels[0], str):
        return pd.Series(labels).infer_objects().to_numpy()
    return labels


def refuse_codes(y: Any, real_values: Sequence[float] = ()) -> None:
    """Stop at a target that may hold a code for a missing value, such as -999.

    `y` is as the user gave it, and has passed `as_targets` or `as_labels`.
    """
    table = pd.DataFrame(y if isinstance(y, pd.Series | pd.DataFrame) else np.asarray(y))
    for name, (_, column) in zip(target_names(y) or repeat(None), table.items(), strict=False):
        try:
            values = to_numbers(column)
        except InputError:
            continue  # Its labels are words.
        if codes := sorted(suspect_codes(values, as_real_values(real_values))):
            shown = [code if code % 1 or abs(code) > 1e15 else int(code) for code in codes]
            raise InputError(
                f"The target{f' {quote(name)}' if name else ''} is "
                f"{' or '.join(map(str, shown))} in "
                f"{name_rows(table.index, np.isin(values, codes))}, far from its other values. "
                "If that stands for a missing value, those rows must be left out: read the table "
                f"with {option('missing', shown)}. If it is a measurement, give "
                f"{option('real_values', shown)}."
            )


def refuse_distinct_labels(labels: Array) -> None:
    """Stop before training a classifier with a class for nearly every row."""
    if len(classes := pd.unique(labels)) > max(FEW_CLASSES, len(labels) / 2):
        raise InputError(
            f"The target has {len(classes):,} different labels in {len(labels):,} rows "
            f"({quote_some(classes[:3].tolist())}, ...), so nearly every row would be a class of "
            "its own. If they are amounts, write them as plain numbers and fit a regression. If "
            "they are names or free text, choose another target."
        )


def _given(y: Any) -> Any:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if issparse(y):
        raise InputError("y is a sparse matrix. Pass y.toarray().")
    return y


def _require_present(absent: Array, index: pd.Index) -> None:
    if len(absent) != len(index):
        raise InputError(
            f"X has {len(index):,} rows and y has {len(absent):,}: inconsistent numbers of samples."
        )
    if absent.any():
        rows = name_rows(index, np.unique(absent.nonzero()[0]))
        raise InputError(
            f"The target is missing (NaN), too large or infinite in {rows}. Correct or drop it."
        )


def as_weights(sample_weight: Any, index: pd.Index) -> Array | None:
    """Numbers from 0 up, one for each row of `index`."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(len(index), sample_weight)
    column = _one_for_each_row(sample_weight, index, "sample_weight")
    weights = to_numbers(column)
    if (wrong := ~((weights >= 0) & (weights <= LARGEST))).any():
        raise InputError(
            f"The weight {quote(column.name)} is missing or negative in {name_rows(index, wrong)}. "
            "Give every row a number from 0 up; a row of weight 0 is left out."
        )
    if not weights.any():
        raise InputError("Every weight is zero, so no row is left. Give some a positive weight.")
    return weights


def as_groups(groups: Any, index: pd.Index) -> Array | None:
    """A number from 0 up for each row of `index`, which the rows of one group share."""
    if groups is None:
        return None
    column = _one_for_each_row(groups, index, "groups")
    codes, names = pd.factorize(column if column.dtype.kind != "O" else unify_spellings(column)[0])
    if (codes < 0).any():
        raise InputError(
            f"The group {quote(column.name)} is empty in {name_rows(index, codes < 0)}. "
            "Give every row a group."
        )
    if len(names) < 2:
        raise InputError(f"{quote(column.name)} has one group. Holding out a group needs two.")
    return codes


def with_class_weight(weights: Array | None, labels: Array, given: ClassWeight) -> Array | None:
    """The rows' weights times those of their classes."""
    if given is None:
        return weights
    classes, codes = np.unique(labels, return_inverse=True)
    weights = np.ones(len(labels)) if weights is None else weights
    if isinstance(given, str) and given == "balanced":
        totals = np.bincount(codes, weights)
        return weights * totals.mean() / np.where(totals > 0, totals, 1)[codes]
    if not isinstance(given, Mapping) or not all(isinstance(w, Real) for w in given.values()):
        raise InputError(
            f"{option('class_weight')} must be 'balanced', or a dict from label to weight, "
            f"not {given!r}."
        )
    with as_input_errors():
        factors = compute_class_weight(dict[Hashable, float](given), classes=classes, y=labels)
    weights = weights * factors[codes]
    if not (np.isfinite(factors) & (factors >= 0)).all() or not weights.any():
        raise InputError(
            f"{option('class_weight')} needs finite weights from 0 up, and not all zero: {given!r}."
        )
    return weights


def _one_for_each_row(given: Any, index: pd.Index, name: str) -> pd.Series:
    values = given if isinstance(given, pd.Series) else np.asarray(given)
    if values.shape != (len(index),):
        raise InputError(
            f"{name} has shape {values.shape}, and X has {len(index):,} rows. Give one a row."
        )
    column = pd.Series(values).set_axis(index)
    return column.rename(name) if column.name is None else column
