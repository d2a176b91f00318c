"""What users say about rows beside `X` and `y`: how much each counts, and which are related."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.utils.class_weight import compute_class_weight

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, option
from braket_evqkan.estimators.inputs import as_input_errors
from braket_evqkan.tables import name_rows, quote, to_numbers, unify_spellings
from braket_evqkan.tables.cells import LARGEST

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None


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
