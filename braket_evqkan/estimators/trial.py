"""A trial: one method, fitted to some rows and scored on others.

`fit`, `compare` and `reproduce` all judge their methods by it.
"""

import math
import time
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.model_selection import ShuffleSplit
from sklearn.utils.validation import has_fit_parameter

from braket_evqkan.arrays import Array
from braket_evqkan.model.held_out import ClassScore, RegressionScore
from braket_evqkan.model.related import deal_folds
from braket_evqkan.tables import Schema

# One of so many parts of a table is held out.
PARTS, MIN_ROWS = 5, 10


class Fold(NamedTuple):
    """The positions of the rows to train on, and of those to score."""

    trained: Array
    held: Array


class FitArguments(NamedTuple):
    """The arguments of `fit`, as frames or as arrays."""

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    weights: Array | None = None
    groups: Array | None = None

    def take(self, positions: Array) -> Self:
        return type(self)(*(None if each is None else each.take(positions, 0) for each in self))


def split_rows(groups: Array, seed: int, classes: Array | None = None) -> Fold:
    """Hold out a random fifth of the `groups`, which count from 0 up.

    With the number of each row's class, that fifth has its share of all `classes`.
    """
    if classes is not None:
        return dealt_folds(groups, classes, PARTS, seed)[0]
    splitter = ShuffleSplit(1, test_size=1 / PARTS, random_state=seed)
    trained, held = next(splitter.split(np.arange(groups.max() + 1)))
    ranks = np.argsort(np.r_[trained, held])[groups]
    rows, n_trained = np.argsort(ranks, kind="stable"), np.count_nonzero(ranks < len(trained))
    return Fold(rows[:n_trained], rows[n_trained:])


def dealt_folds(groups: Array, strata: Array, n_folds: int, seed: int) -> list[Fold]:
    """Each of up to `n_folds` parts is held out in turn, with its share of all `strata`."""
    n_folds = min(n_folds, len(np.unique(groups)))
    dealt = deal_folds(groups, strata, n_folds, np.random.default_rng(seed))
    return [Fold(np.flatnonzero(dealt != k), np.flatnonzero(dealt == k)) for k in range(n_folds)]


class Trial(NamedTuple):
    """A fitted estimator, and the processor time of its fit.

    One that takes only numbers gets its rows encoded by `schema`.
    """

    estimator: Any
    classify: bool
    schema: Schema | None = None
    seconds: float = 0.0

    @classmethod
    def of(
        cls, estimator: Any, train: FitArguments, classify: bool, schema: Schema | None = None
    ) -> Self:
        """Fit `estimator`. It gets the weights and the groups that it has arguments for."""
        X, y = (schema.encode(train.X).values, train.y.to_numpy()) if schema else train[:2]
        given = {"sample_weight": train.weights, "groups": train.groups}
        taken = {
            n: v for n, v in given.items() if v is not None and has_fit_parameter(estimator, n)
        }
        started = time.process_time()
        estimator.fit(X, y, **taken)
        return cls(estimator, classify, schema, time.process_time() - started)

    @property
    def gives_chances(self) -> bool:
        return self.classify and hasattr(self.estimator, "predict_proba")

    def answers(self, X: pd.DataFrame | Array) -> pd.DataFrame:
        """Values `[row, target]`, or probabilities with the classes as column names."""
        rows = self.schema.encode(X).values if self.schema else X
        if self.gives_chances:
            return pd.DataFrame(self.estimator.predict_proba(rows), columns=self.estimator.classes_)
        predicted = self.estimator.predict(rows)
        if self.classify:
            return pd.get_dummies(np.ravel(predicted), dtype=float)
        return pd.DataFrame(np.reshape(predicted, (len(X), -1)))


def with_classes(answers: pd.DataFrame, labels: pd.Series | Array) -> tuple[pd.DataFrame, Array]:
    """The probabilities, with 0 for a class that only `labels` have, and each label's column."""
    classes = pd.Index([*answers.columns, *pd.unique(labels)], object).unique()
    chances = answers.set_axis(classes[: answers.shape[1]], axis=1)
    return chances.reindex(columns=classes, fill_value=0.0), classes.get_indexer(
        labels.astype(object)
    )


def regression_score(
    actual: Array, predicted: Array, weights: Array | None = None
) -> RegressionScore:
    rmse = metrics.root_mean_squared_error(actual, predicted, sample_weight=weights)
    variance = float(np.cov(actual, aweights=weights, bias=True))
    varies = np.ptp(actual if weights is None else actual[weights > 0]) and variance
    r2 = 1 - rmse**2 / variance if varies else math.nan
    return RegressionScore(r2=r2 if math.isfinite(r2) else None, rmse=rmse)


def class_score(labels: Array, chances: pd.DataFrame, weights: Array | None = None) -> ClassScore:
    """For what `with_classes` returns."""
    names, table = [*map(str, chances.columns)], chances.to_numpy()
    weights = np.ones(len(labels)) if weights is None else weights
    present, right = np.unique(labels[weights > 0]), table.argmax(axis=1) == labels
    recall = {names[k]: np.average(right, weights=weights * (labels == k)) for k in present}
    areas = [_auc(labels == k, table[:, k], weights) for k in present if len(present) > 1]
    surprise = -np.log(np.maximum(table[np.arange(len(labels)), labels], np.finfo(float).eps))
    return ClassScore(
        accuracy=np.average(right, weights=weights),
        balanced_accuracy=float(np.mean([*recall.values()])),
        auc=float(np.mean(areas)) if areas else None,
        log_loss=np.average(surprise, weights=weights),
        recall={name: recall.get(name) for name in names},
    )


def _auc(positive: Array, chances: Array, weights: Array) -> float:
    """As `roc_auc_score`, whose checks take seconds over a hundred classes."""
    ranks = np.unique(chances, return_inverse=True)[1]
    own, others = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
    return float(own @ (others.cumsum() - others / 2) / (own.sum() * others.sum()))
