"""Scoring a model on rows that it has not seen: exactly, with shots, and beside three baselines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.base import EVQKAN
from braket_evqkan.estimators.classifier import EVQKANClassifier
from braket_evqkan.estimators.methods import METHODS, Spec
from braket_evqkan.estimators.trial import (
    PARTS,
    FitArguments,
    Fold,
    Trial,
    class_score,
    dealt_folds,
    regression_score,
    split_rows,
    with_classes,
)
from braket_evqkan.model.held_out import ClassScore, Coverage, HeldOut, RegressionScore, Split
from braket_evqkan.model.intervals import LEVEL
from braket_evqkan.model.model import Model
from braket_evqkan.model.presets import REFERENCE_SHOTS
from braket_evqkan.model.related import related_groups
from braket_evqkan.progress import quietly
from braket_evqkan.tables import name_rows, quote, to_numbers
from braket_evqkan.tables.cells import kind_of, to_days
from braket_evqkan.warning import warn

MAX_FOLDS = 100
# Where related rows leave fewer groups than this, a fifth of them would say too little.
_FEW_GROUPS = 250
# A Gaussian process would take longer than the fit, and takes no weights.
_BASELINES = ("linear", "boosting", "constant")


class Order(NamedTuple):
    """A column's name, and its numbers or dates."""

    name: str
    values: Array

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        if (kind := kind_of(column)) not in ("number", "date"):
            raise InputError(
                f"Column {quote(column.name)} holds neither numbers nor dates, so it gives the "
                "rows no order. Order by another column."
            )
        values = to_days(column) if kind == "date" else to_numbers(column)
        if (missing := np.isnan(values)).any():
            raise InputError(
                f"Column {quote(column.name)} is empty in {name_rows(column.index, missing)}, "
                "and must put every row in order. Fill it in, or remove those rows."
            )
        if not np.ptp(values):
            raise InputError(f"Column {quote(column.name)} has one value, so it puts no row last.")
        return cls(str(column.name), values)


def ordered_folds(order: Order, groups: Array, n_folds: int | None) -> list[Fold]:
    """Hold out the last fifth, or each of the last `n_folds` parts, after training on those before.

    Rows with equal values stay on one side. Earlier relatives of a held-out row are not trained
    on, unless they are most of the earlier rows: then the same units run through the whole table.
    """
    values = order.values
    shares = np.arange(1, n_folds + 1) / (n_folds + 1) if n_folds else [1 - 1 / PARTS]
    ordered = np.sort(values)
    later = ordered[ordered > ordered[0]]
    starts = np.unique(np.maximum(ordered[np.multiply(shares, len(values)).astype(int)], later[0]))
    folds = []
    for start, stop in zip(starts, [*starts[1:], np.inf], strict=True):
        earlier, held = values < start, (values >= start) & (values < stop)
        unrelated = earlier & ~np.isin(groups, groups[held])
        trained = unrelated if 2 * unrelated.sum() >= earlier.sum() else earlier
        folds.append(Fold(np.flatnonzero(trained), np.flatnonzero(held)))
    return folds


def score_on_test(
    estimator: EVQKAN[Any], train: FitArguments, test: FitArguments, seed: int
) -> Model:
    """The model of `estimator`, which was fitted to `train`, with its scores on `test`."""
    trial = _try(estimator, train, test, seed)
    return _with_scores(estimator.model_, [trial], _report(estimator, [trial], "test", seed))


def score_by_splitting(
    estimator: EVQKAN[Any],
    rows: FitArguments,
    seed: int,
    n_folds: int | None = None,
    order: Order | None = None,
) -> Model:
    """The model of `estimator`, with the scores of copies that were fitted to parts of its `rows`.

    Args:
        n_folds: Cross-validate, instead of holding out one fifth.
        order: Hold out the rows that come last in it.
    """
    model, schema = estimator.model_, estimator.schema_
    if rows.weights is not None:
        counted = np.flatnonzero(rows.weights)
        rows, order = rows.take(counted), order and Order(order.name, order.values[counted])
    features = schema.encode(rows.X).values
    classify = isinstance(estimator, EVQKANClassifier)
    targets = pd.factorize(rows.y)[0] if classify else rows.y.to_numpy(float)
    groups = related_groups(features, targets, rows.groups)
    n_rows, n_groups = len(groups), int(groups.max()) + 1
    split: Split = "random" if n_groups == n_rows else "related" if rows.groups is None else "group"
    if order:
        split, folds = "order", ordered_folds(order, groups, n_folds)
    elif n_folds or (split == "related" and n_groups < min(_FEW_GROUPS, 2 / 3 * n_rows)):
        folds = dealt_folds(groups, targets.reshape(n_rows, -1)[:, 0], n_folds or PARTS, seed)
    else:
        folds = [split_rows(groups, seed)]
    # A copy leaves out the same columns, whatever its own rows suggest.
    used = schema.select(rows.X)
    used.attrs["missing"] = schema.missing
    rows = rows._replace(X=used)
    if not (trials := _try_copies(estimator, rows, folds, seed, "held-out score")):
        return model
    more: dict[str, Any] = {"groups": n_groups} if n_groups < n_rows else {}
    dates = [
        Order(c.name, features[:, c.features.start]) for c in schema.columns if c.kind == "date"
    ]
    if order:
        more["order_by"] = order.name
    elif dates := [date for date in dates if np.ptp(date.values)]:
        # Of a date of birth and one of a visit, the later says when the row arose.
        date = max(dates, key=lambda each: np.median(each.values))
        last = ordered_folds(date, groups, None)
        if latest := _try_copies(estimator, rows, last, seed, "score on the latest rows"):
            report = _report(estimator, latest, "order", seed)
            more["latest"] = report.model_copy(update={"order_by": date.name})
    report = _report(estimator, trials, split, seed, more.get("latest"))
    return _with_scores(model, trials, report.model_copy(update=more))


class _Scored(NamedTuple):
    """A fitted model's predictions for held-out rows.

    They are `[row, target]`, or probabilities `[row, class]` with the classes as column names.
    """

    training_rows: int
    test: FitArguments
    predicted: dict[str, pd.DataFrame]
    acceptance: Array
    lost_rows: int
    bounds: Array | None


def _try_copies(
    estimator: EVQKAN[Any], rows: FitArguments, folds: Sequence[Fold], seed: int, purpose: str
) -> list[_Scored]:
    trials = []
    for trained, held in folds:
        train = rows.take(trained)
        if train.groups is not None and not np.ptp(train.groups):
            train = train._replace(groups=None)
        try:
            with quietly():
                copy = clone(estimator).fit(*train)
        except InputError as error:
            warn([f"No {purpose}: the remaining rows cannot be fitted. {error}"])
            return []
        trials.append(_try(copy, train, rows.take(held), seed))
    return trials


def _try(estimator: EVQKAN[Any], train: FitArguments, test: FitArguments, seed: int) -> _Scored:
    with quietly():
        result = estimator.run(test.X, device="exact", shots=REFERENCE_SHOTS, seed=seed)
    model, n_trained, n_rows, bounds = estimator.model_, len(train.X), len(test.X), None
    if isinstance(estimator, EVQKANClassifier):
        names, exact, shots = estimator.classes_, result.exact_probabilities, result.probabilities
    else:
        names, exact, shots = None, *(v.reshape(n_rows, -1) for v in (result.exact, result.values))
        if model.residuals:
            x, outside, _ = model.prepare(test.X)
            bounds = model.interval(x, exact, outside_range=outside)
    predicted = {
        "exact": pd.DataFrame(exact, columns=names),
        "shots": pd.DataFrame(shots, columns=names),
    }
    # With the class weights in them, and with a mean of 1, on which the penalties count.
    if (weights := estimator.examples(train.X, train.y, train.weights).weights) is not None:
        train = train._replace(weights=weights / weights[weights > 0].mean()).take(
            np.flatnonzero(weights)
        )
    for name in _BASELINES:
        baseline = METHODS[name].make(Spec(classify := names is not None))
        answers = Trial.of(baseline, train, classify, model.schema).answers(test.X)
        predicted[name] = answers.reindex(columns=predicted["exact"].columns, fill_value=0.0)
    # A row with no surviving shot counts as a guess: leaving it out would flatter the model.
    predicted["shots"] = predicted["shots"].fillna(predicted["constant"])
    return _Scored(n_trained, test, predicted, result.acceptance, len(result.lost_rows), bounds)


def _with_scores(model: Model, trials: Sequence[_Scored], held_out: HeldOut) -> Model:
    """If training gave a regression no intervals, as the paper preset does not, these rows do."""
    if model.task == "regression" and not model.residuals:
        test, exact = _pooled(trials), pd.concat(trial.predicted["exact"] for trial in trials)
        x = model.prepare(test.X).values
        model = model.calibrated(x, exact.to_numpy(), test.y.to_numpy(), test.weights)
    return replace(model, held_out=held_out)


def _pooled(trials: Sequence[_Scored]) -> FitArguments:
    tests = [trial.test for trial in trials]
    weights = [np.ones(len(t.X)) if t.weights is None else t.weights for t in tests]
    return FitArguments(
        pd.concat(t.X for t in tests), pd.concat(t.y for t in tests), np.concatenate(weights)
    )


def _report(
    estimator: EVQKAN[Any],
    trials: Sequence[_Scored],
    split: Split,
    seed: int,
    latest: HeldOut | None = None,
) -> HeldOut:
    test, targets = _pooled(trials), estimator.target_names_
    assert test.weights is not None
    predicted = {name: pd.concat(t.predicted[name] for t in trials) for name in trials[0].predicted}
    more: dict[str, Any] = {"folds": len(trials)}
    scores: dict[str, dict[str, RegressionScore | ClassScore]]
    if isinstance(estimator, EVQKANClassifier):
        paired = {name: with_classes(each, test.y) for name, each in predicted.items()}
        scores = {targets[0]: {n: class_score(k, p, test.weights) for n, (p, k) in paired.items()}}
        chances, labels = paired["exact"]
        counts = np.bincount(labels, minlength=chances.shape[1]).tolist()
        more["class_rows"] = dict(zip(map(str, chances.columns), counts, strict=True))
    else:
        actual = test.y.to_numpy(float).reshape(len(test.y), -1)
        scores = {
            target: {
                n: regression_score(actual[:, k], p[k].to_numpy(), test.weights)
                for n, p in predicted.items()
            }
            for k, target in enumerate(targets)
        }
        if len(bounds := [t.bounds for t in trials if t.bounds is not None]) == len(trials):
            more["intervals"] = _coverage(targets, np.concatenate(bounds), actual, test.weights)
    acceptance = np.concatenate([trial.acceptance for trial in trials])
    report = HeldOut(
        split=split,
        seed=seed,
        training_rows=round(np.mean([trial.training_rows for trial in trials])),
        rows=len(test.X),
        shots=REFERENCE_SHOTS,
        scores=scores,
        median_acceptance=float(np.median(acceptance)),
        lowest_acceptance=acceptance.min(),
        rows_without_shots=sum(trial.lost_rows for trial in trials),
        summary="",
        **more,
    )
    summary = f"On {report.rows:,} held-out rows, its {_figures(report)}."
    if latest:
        summary = f"On the latest {latest.rows:,} rows, its {_figures(latest)}. {summary}"
    return report.model_copy(update={"summary": summary})


def _coverage(
    targets: list[str], bounds: Array, actual: Array, weights: Array
) -> dict[str, Coverage] | None:
    """Of the rows that have an interval, if any has."""
    if not (weights := np.where(np.isnan(bounds[:, 0, 0]), 0, weights)).any():
        return None
    lower, upper = np.nan_to_num(bounds).transpose(2, 0, 1)
    held = np.average((lower <= actual) & (actual <= upper), 0, weights)
    widths = np.average(upper - lower, 0, weights)
    return {
        target: Coverage(level=LEVEL, share=held[k], width=widths[k])
        for k, target in enumerate(targets)
    }


def _figures(report: HeldOut) -> str:
    figures = []
    for target, scores in report.scores.items():
        if isinstance(score := scores["exact"], RegressionScore):
            figures.append(f"root-mean-square error in {quote(target)} was {score.rmse:.4g}")
            continue
        figures.append(f"accuracy was {score.accuracy:.3f}")
        if report.rare_classes:
            figures.append(f"balanced accuracy was {score.balanced_accuracy:.3f}")
    return " and its ".join(figures)
