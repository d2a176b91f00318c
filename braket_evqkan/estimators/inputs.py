"""Checks on the `X` and `y` that users pass, in the words that scikit-learn expects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, column_or_1d

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.tables import name_rows
from braket_evqkan.tables.cells import LARGEST, to_numbers


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from error


def as_table(X: Any) -> pd.DataFrame | Array:
    """A DataFrame as it is, and anything else as a 2-D array of floats."""
    ready = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
    if ready or isinstance(X, pd.DataFrame):
        return X
    with as_input_errors():
        # The schema names the row and column of an infinity.
        return check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X")


def row_index(table: pd.DataFrame | Array) -> pd.Index:
    return table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))


def target_names(y: Any) -> list[str] | None:
    if isinstance(y, pd.DataFrame):
        return [str(name) for name in y.columns]
    return [str(y.name)] if isinstance(y, pd.Series) and y.name is not None else None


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


def _given(y: Any) -> Any:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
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
