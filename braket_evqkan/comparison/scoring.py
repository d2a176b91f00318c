"""Fitting each contestant of a study, and turning its answers into rows of results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error

from braket_evqkan.arrays import Array
from braket_evqkan.comparison.entries import OK, Entry
from braket_evqkan.comparison.hardware import Outcome, first_line
from braket_evqkan.comparison.study import Row, references, results_frame
from braket_evqkan.estimators.loading import estimator_of
from braket_evqkan.estimators.methods import METHODS, Method, QuantumMethod, Spec
from braket_evqkan.estimators.rivals.ansatz import N_QUBITS
from braket_evqkan.estimators.rivals.on_tables import ScaledRival
from braket_evqkan.estimators.trial import (
    FitArguments,
    Fold,
    Trial,
    class_score,
    regression_score,
    with_classes,
)
from braket_evqkan.model.predictor import prediction_experiment
from braket_evqkan.runs.result import ClassificationResult
from braket_evqkan.runs.setup import NO_DEVICE
from braket_evqkan.tables import Schema


class StudyTable(NamedTuple):
    """The user's `rows`, each with the number of the `related` group that it is in."""

    rows: FitArguments
    spec: Spec
    related: Array
    default_size: dict[str, int]
    notes: tuple[str, ...]

    def guess(self, fold: Fold) -> pd.DataFrame:
        """The constant's answers for the held-out rows."""
        y, nothing = self.rows.y.to_numpy(), np.zeros((len(self.related), 1))
        constant = METHODS["constant"].make(self.spec)
        train = FitArguments(nothing, y).take(fold.trained)
        return Trial.of(constant, train, self.spec.classify).answers(nothing[fold.held])

    def constant_error(self, fold: Fold) -> float:
        return self.scores(fold.held, self.guess(fold))[0]["error"]

    def scores(self, positions: Array, answers: pd.DataFrame) -> tuple[dict[str, float], Array]:
        """The figures of these answers, and each row's part in the error, whose mean that is."""
        actual = self.rows.y.to_numpy()[positions]
        if self.spec.classify:
            chances, labels = with_classes(answers, actual)
            score, wrong = class_score(labels, chances), chances.to_numpy().argmax(axis=1) != labels
            figures = score.model_dump(include={"log_loss", "balanced_accuracy"})
            return figures | {"error": wrong.mean()}, wrong.astype(float)
        predicted = answers[0].to_numpy(float)
        fit, mae = regression_score(actual, predicted), mean_absolute_error(actual, predicted)
        # The tangent of the root, by the delta method.
        parts = (fit.rmse + (predicted - actual) ** 2 / (fit.rmse or 1)) / 2
        return {"error": fit.rmse, "r2": np.nan if fit.r2 is None else fit.r2, "mae": mae}, parts


@dataclass(frozen=True, eq=False)
class Contestant:
    """One method at one size on one split. A paid study has `stored` its fit, once it has begun."""

    name: str
    method: Method
    spec: Spec
    fold: Fold
    stored: Entry | None = None

    def with_stored(self, entries: Sequence[Entry]) -> Self:
        name, size = self.name, (self.spec.qubits, self.spec.layers)
        own = (
            each
            for each in entries
            if each.seed == self.spec.seed and each.method.startswith(f"{name}-")
        )
        fitting = (
            e
            for e in own
            if all(a in (None, b) for a, b in zip(size, _size(e.predictor), strict=True))
        )
        return replace(self, stored=next(fitting, None))


class Fit(NamedTuple):
    """A contestant's first row of results, its exact answers, and a quantum one's entry."""

    row: Row
    fold: Fold
    answers: pd.DataFrame | None = None
    gives_chances: bool = False
    entry: Entry | None = None


def fit_contestant(table: StudyTable, one: Contestant) -> Fit:
    spec, estimator = one.spec, one.method.make(one.spec)
    train, test = map(table.rows.take, one.fold)
    row: Row = {
        "method": one.name,
        "kind": "quantum" if one.method.sizes else "classical",
        "seed": spec.seed,
    }
    row |= {"qubits": spec.qubits, "layers": spec.layers, "status": OK}
    try:
        if one.stored:
            trial = Trial(
                estimator.holding(one.stored.predictor), spec.classify, None, one.stored.fit_seconds
            )
        elif one.method.reads == "numbers":
            related = train._replace(groups=table.related[one.fold.trained])
            trial = Trial.of(
                estimator, related, spec.classify, Schema.learn(train.X, spec.real_values)
            )
        else:
            trial = Trial.of(estimator, train, spec.classify)
        answers = trial.answers(test.X)
        table.scores(one.fold.held, answers)
        row["training_error"] = table.scores(one.fold.trained, trial.answers(train.X))[0]["error"]
    except ValueError as error:  # As scikit-learn's estimators refuse data, and ours too.
        return Fit(row | {"status": first_line(error)}, one.fold)
    chosen = ", ".join(
        f"{name}={value}" for name, value in getattr(estimator, "chosen_", {}).items()
    )
    row |= {"fit_seconds": trial.seconds, "chosen": chosen}
    if not isinstance(estimator, QuantumMethod):
        return Fit(row, one.fold, answers, trial.gives_chances)
    predictor = estimator.predictor_
    qubits, layers = _size(predictor)
    row |= {"qubits": qubits, "layers": layers}
    if isinstance(predictor, ScaledRival):
        row["n_params"] = sum(len(file.params) for file in predictor.files)
    else:
        entanglement = estimator_of(predictor.model).entanglement(test.X).mean()
        row |= {"n_params": len(predictor.model.params), "entanglement": entanglement}
    rows = prediction_experiment(predictor.model, test.X, NO_DEVICE).rows
    rows = rows._replace(positions=one.fold.held, table_index=None)
    entry = Entry(f"{one.name}-{qubits}q-{layers}l", spec.seed, predictor, rows, trial.seconds)
    return Fit(row, one.fold, answers, trial.gives_chances, entry)


def _size(predictor: Any) -> tuple[int, int]:
    """Its qubits and layers."""
    if isinstance(predictor, ScaledRival):
        return N_QUBITS, predictor.files[0].settings["n_layers"] or 0
    return predictor.model.networks[0].n_qubits, predictor.model.networks[0].n_layers


def tabulated(
    table: StudyTable, fits: Sequence[Fit], outcomes: Sequence[Outcome]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The results, and every held-out prediction."""
    rows, predictions, parts = [], [], []
    measured: dict[object, list[Outcome | None]] = defaultdict(list)
    for each in outcomes:
        measured[each.entry.method, each.entry.seed].append(each)
    for fit in fits:
        for outcome in measured[fit.entry and fit.entry[:2]] or [None]:
            row, held, own = (
                fit.row | (_spending(outcome) if outcome else {"budget": None}),
                fit.fold.held,
                {},
            )
            columns = {name: row[name] for name in ("method", "qubits", "layers", "budget", "seed")}
            frame = pd.DataFrame(
                columns
                | {
                    "row": held,
                    "actual": table.rows.y.to_numpy()[held],
                    "exact": None,
                    "device": None,
                    "stderr": np.nan,
                }
            )
            answers = {} if fit.answers is None else {"exact": fit.answers}
            if outcome and (result := outcome.result):
                found = (
                    result.probabilities
                    if isinstance(result, ClassificationResult)
                    else result.values
                )
                answers["device"], frame["stderr"] = (
                    pd.DataFrame(found, columns=answers["exact"].columns),
                    result.stderr,
                )
            for at, given in answers.items():
                # A lost row counts as a guess: leaving it out would flatter the method.
                lost = given.isna().any(axis=1)
                whole = given.fillna(table.guess(fit.fold)) if lost.any() else given
                figures, own[at] = table.scores(held, whole)
                row |= {
                    f"{at}_{n}": v
                    for n, v in figures.items()
                    if n != "log_loss" or fit.gives_chances
                }
                frame[at] = (whole.idxmax(axis=1) if table.spec.classify else whole[0]).mask(lost)
                frame = (
                    frame.join(given.add_prefix(f"{at}_probability_"))
                    if fit.gives_chances
                    else frame
                )
            rows.append(row)
            predictions.append(frame)
            parts.append({"device": own["exact"]} | own if own and not fit.entry else own)
    results = results_frame(rows)
    for at in ("exact", "device"):
        pairs = [
            (own, parts[k] if k >= 0 else {})
            for own, k in zip(parts, references(results), strict=True)
        ]
        results[f"{at}_row_stderr"] = [
            _stderr(own[at] - other[at], table.spec.classify)
            if at in own and at in other and own is not other
            else np.nan
            for own, other in pairs
        ]
    return results, pd.concat(predictions)


def _stderr(differences: Array, classify: bool) -> float:
    """Of a difference of errors on these rows. Classifiers that agree on all may differ on one."""
    n = len(differences)
    return float(np.sqrt(max(differences.var(ddof=n > 1), classify / n) / n))


def _spending(outcome: Outcome) -> Row:
    allowance, result = outcome.allowance, outcome.result
    price, bill = (
        None if each is None else float(each) for each in (allowance.price, outcome.bill)
    )
    return allowance.model_dump(include={"budget", "shots", "two_qubit_gates"}) | {
        "status": outcome.status,
        "price": price,
        "bill": bill,
        "coverage": outcome.coverage,
        "lost_rows": len(result.lost_rows) if result else None,
    }
