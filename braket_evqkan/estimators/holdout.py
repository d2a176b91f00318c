"""Scores on rows that a model has not seen: exact, with shots, and for two baselines."""

import logging
import math
import warnings
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.quiet import quietly
from braket_evqkan.tables.cells import unify_spellings
from braket_evqkan.tables.names import name_rows, quote

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
MIN_ROWS = 10
SHOTS = 1000

Targets: TypeAlias = pd.Series | pd.DataFrame


def split_rows(n_rows: int, seed: int, groups: pd.Series | None = None) -> tuple[Array, Array]:
    """Positions of the training rows, and of a random fifth of the rows or of the `groups`."""
    if groups is None:
        splitter = ShuffleSplit(1, test_size=HELD_OUT_SHARE, random_state=seed)
        return next(splitter.split(np.arange(n_rows)))
    codes, names = pd.factorize(unify_spellings(groups)[0])
    if (codes < 0).any():
        raise InputError(
            f"The group {quote(groups.name)} is empty in {name_rows(groups.index, codes < 0)}. "
            "Give every row a group."
        )
    if len(names) < 2:
        raise InputError(f"Column {quote(groups.name)} has one group. Holding out needs two.")
    splitter = GroupShuffleSplit(1, test_size=HELD_OUT_SHARE, random_state=seed)
    return next(splitter.split(codes, groups=codes))


def score_split(
    model: Any, X: pd.DataFrame, y: Targets, rows: tuple[Array, Array], *, split: str, seed: int
) -> dict[str, Any] | None:
    """Fit a copy of a fitted model to the training `rows`, and score it on the others."""
    # The copy leaves out the same columns, whatever its own rows suggest.
    used = X.set_axis(model.schema_.inputs, axis=1)[[c.name for c in model.schema_.columns]]
    train, test = ((used.iloc[part], y.iloc[part]) for part in rows)
    try:
        with quietly():
            copy = clone(model).fit(*train)
    except InputError as error:
        log.warning("No held-out score: the remaining rows cannot be fitted. %s", error)
        return None
    return score_rows(copy, train, test, split=split, seed=seed)


def score_rows(
    model: Any,
    train: tuple[pd.DataFrame, Targets],
    test: tuple[pd.DataFrame, Targets],
    *,
    split: str,
    seed: int,
) -> dict[str, Any]:
    """Score on `test` a model fitted to `train`. The result is what `held_out_` holds."""
    with quietly():
        result = model.run(test[0], device="exact", shots=SHOTS, seed=seed)
    predicted = {"exact": result.exact, "shots": result.values.copy()}
    predicted |= _baselines(model, train, test[0])
    # A row with no surviving shot counts as a guess: leaving it out would flatter the model.
    predicted["shots"][result.lost_rows] = predicted["constant"][result.lost_rows]
    n_rows = len(test[0])
    actual = test[1].to_numpy().reshape(n_rows, -1)
    measure = _accuracy if is_classifier(model) else _r2_and_rmse
    scores = {
        str(target): {
            name: measure(actual[:, column], values.reshape(n_rows, -1)[:, column])
            for name, values in predicted.items()
        }
        for column, target in enumerate(model.target_names_)
    }
    return {
        "split": split,
        "seed": seed,
        "training_rows": len(train[0]),
        "rows": n_rows,
        "shots": SHOTS,
        "scores": scores,
        "median_acceptance": float(np.median(result.acceptance)),
        "lowest_acceptance": float(result.acceptance.min()),
        "rows_without_shots": len(result.lost_rows),
        "summary": _summary(scores, n_rows),
    }


def _baselines(model: Any, train: tuple[Any, Targets], X: pd.DataFrame) -> dict[str, Array]:
    if is_classifier(model):
        linear, constant = LogisticRegression(max_iter=1000), DummyClassifier()
    else:
        linear, constant = RidgeCV(np.logspace(-3, 4, 15), alpha_per_target=True), DummyRegressor()
    rivals = {"linear": make_pipeline(StandardScaler(), linear), "constant": constant}
    known, new = (model.schema_.encode(rows).values for rows in (train[0], X))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return {name: r.fit(known, train[1].to_numpy()).predict(new) for name, r in rivals.items()}


def _accuracy(actual: Array, predicted: Array) -> dict[str, float | None]:
    return {"accuracy": float(np.mean(actual.astype(object) == predicted.astype(object)))}


def _r2_and_rmse(actual: Array, predicted: Array) -> dict[str, float | None]:
    """R² is None where it has no meaning: for rows that all have one value."""
    error = float(np.mean((actual - predicted) ** 2))
    r2 = 1 - error / float(actual.var()) if np.ptp(actual) and actual.var() else math.nan
    return {"r2": r2 if math.isfinite(r2) else None, "rmse": math.sqrt(error)}


def _summary(scores: dict[str, Any], n_rows: int) -> str:
    figures = [
        f"accuracy was {score['exact']['accuracy']:.3f}"
        if "accuracy" in score["exact"]
        else f"root-mean-square error in {quote(target)} was {score['exact']['rmse']:.4g}"
        for target, score in scores.items()
    ]
    return f"On {n_rows:,} held-out rows, its {' and its '.join(figures)}."
