"""`compare`: every method on the same splits of one table."""

import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from braket_evqkan import __version__
from braket_evqkan.arrays import Array
from braket_evqkan.comparison.hardware import OK, Entry, Heat, Outcome, measure
from braket_evqkan.comparison.methods import HAS_QUBITS, QUANTUM, QuantumFit, fit_quantum
from braket_evqkan.comparison.study import REFERENCE, STUDY_FILE, About, Study, results_frame
from braket_evqkan.comparison.workers import in_parallel
from braket_evqkan.errors import DataWarning, InputError, option, require_choice, require_count
from braket_evqkan.estimators.base import Data
from braket_evqkan.estimators.baselines import BASELINES, baseline
from braket_evqkan.estimators.classifier import EVQKANClassifier
from braket_evqkan.estimators.holdout import MIN_ROWS, Fold, split_rows
from braket_evqkan.estimators.inputs import holds_classes
from braket_evqkan.estimators.regressor import EVQKANRegressor
from braket_evqkan.files import PathLike
from braket_evqkan.model.related import related_groups
from braket_evqkan.network.architecture import MAX_QUBITS, MIN_QUBITS
from braket_evqkan.options import (
    DEFAULT_SHOTS,
    MAX_SHOTS,
    Payment,
    PaymentKeywords,
    RunOptions,
    pick,
    spelled_out,
)
from braket_evqkan.runs.record import LIBRARIES
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.tables import Schema, write_table
from braket_evqkan.warning import warn

DEFAULT_METHODS = (*(name for name in QUANTUM if name != "avqkan"), *BASELINES)
MAX_FITS, MAX_SEEDS, MAX_LAYERS, MAX_EFFORT = 10_000, 1000, 24, 100
_Row = dict[str, int | float | str | None]
Sweep = int | Iterable[int] | None


class _Table(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    classify: bool
    groups: Array | None

    def error(self, rows: Array, predicted: Array) -> float:
        """A row that has no prediction is answered by the commonest or the mean value."""
        actual, predicted = self.y.to_numpy()[rows], np.ravel(predicted)
        lost, others = pd.isna(predicted), self.y.drop(self.y.index[rows])
        if self.classify:
            return float(np.mean(np.where(lost, others.mode().iloc[0], predicted) != actual))
        return float(np.sqrt(np.mean((np.where(lost, others.mean(), predicted) - actual) ** 2)))


@dataclass(frozen=True, eq=False)
class _Contestant:
    """One method at one size on one split. `estimator` is the user's own, if it is one."""

    method: str
    qubits: int | None
    layers: int | None
    seed: int
    fold: Fold
    estimator: BaseEstimator | None = None


class _Fitted(NamedTuple):
    row: _Row
    predicted: Array | None = None
    quantum: QuantumFit | None = None

    @property
    def name(self) -> str:
        """For its files."""
        return "{method}-{qubits}q-{layers}l-seed{seed}".format(**self.row)


@spelled_out
def compare(
    X: Data,
    y: Data,
    methods: Sequence[str | BaseEstimator | tuple[str, BaseEstimator]]
    | Mapping[str, BaseEstimator | None] = DEFAULT_METHODS,
    *,
    device: str | None = None,
    seeds: int = 5,
    qubits: Sweep = None,
    layers: Sweep = None,
    shots: Sweep = None,
    effort: int = 1,
    task: Literal["regression", "classification"] | None = None,
    groups: Data | None = None,
    folder: PathLike | None = None,
    copies: int | Literal["auto"] = "auto",
    jobs: int | None = None,
    command: str = "",
    **keywords: Unpack[PaymentKeywords],
) -> Study:
    """Compare quantum and classical methods on the same random splits of a table.

    Args:
        X: The rows, as for `EVQKANRegressor.fit`.
        y: Each row's target or label.
        methods: Any of "evqkan", "unentangled", "paper", "qnn", "vqkan", "avqkan", "linear",
            "boosting", "gp" and "constant"; scikit-learn estimators; and pairs of a name and an
            estimator, or a dict of them. EVQKAN is always among them.
        device: Also measure the quantum methods' held-out rows here, for equal dollars each.
        seeds: The number of splits. Each holds out a fifth of the rows, and seeds the training.
        qubits: A number or several, for the methods that are EVQKANs. The others have four.
        layers: The same for every quantum method. Unless given, each has its own default.
        shots: A number or several. Each method gets the dollars that EVQKAN costs at those shots a
            row, or more if one cannot run for that. Unless given, 1,000 on a device.
        effort: Train the paper's methods this many times as long, to check that they have
        converged.
        task: "regression" or "classification". Unless given, text, and up to 10 recurring whole
            numbers, are classes.
        groups: A label for each row. Rows that share one stay on one side of every split.
        folder: Write the results, splits, models, run records, figures and a page here.
        copies: As for `EVQKANRegressor.run`.
        jobs: The processes to use. Unless given, one for each core.
        command: How to repeat the study, for its page.
    """
    payment, named = pick(Payment, keywords), _named(methods)
    budgets = _sweep("shots", shots, 1, MAX_SHOTS)
    device = device or ("exact" if shots is not None else None)
    options = RunOptions(device or "exact", copies=copies, seed=0)
    paid = DeviceSetup.resolve(options, payment).profile.paid
    sizes = (
        _sweep("qubits", qubits, MIN_QUBITS, MAX_QUBITS),
        _sweep("layers", layers, 1, MAX_LAYERS),
    )
    table = _checked(X, y, task, groups)
    folds = _folds(table, require_count("seeds", seeds, 1, MAX_SEEDS))
    contestants = [
        _Contestant(method, *size, seed, fold, estimator)
        for seed, fold in enumerate(folds)
        for method, estimator in named.items()
        for size in product(
            sizes[0] if method in HAS_QUBITS else [None], sizes[1] if method in QUANTUM else [None]
        )
    ]
    require_count("The number of fits in a study", len(contestants), 1, MAX_FITS)
    home = _prepared(folder) if folder is not None else None
    fits = in_parallel(
        partial(_fit, table, require_count("effort", effort, 1, MAX_EFFORT)),
        contestants,
        jobs,
        "Training",
    )
    rows, predictions = [], []
    outcomes = _measured(
        table, folds, fits, budgets if device else [], options, payment, home, jobs
    )
    for number, fit in enumerate(fits):
        held = folds[contestants[number].seed].held
        for budget, outcome in outcomes.get(number, {None: None}).items():
            row, measured = fit.row | {"budget": budget}, None
            if outcome and outcome.result and fit.quantum:
                measured = fit.quantum.read(outcome.result)
                coverage = outcome.result.agreement.coverage
                row |= {"device_error": table.error(held, measured), "coverage": coverage}
            rows.append(row | (_figures(outcome) if outcome else {}))
            which = {name: row[name] for name in ("method", "qubits", "layers", "budget", "seed")}
            values = {"row": held, "actual": table.y.to_numpy()[held], "exact": fit.predicted}
            predictions.append(pd.DataFrame(which | values | {"device": measured}))
    versions = {"braket-evqkan": __version__, "python": platform.python_version()}
    about = About(
        target=str(table.y.name),
        measure="error rate" if table.classify else "RMSE",
        rows=len(table.y),
        test_rows=round(np.mean([len(fold.held) for fold in folds])),
        seeds=len(folds),
        device=device,
        paid=paid,
        command=command,
        versions=versions | {name: version(name) for name in (*LIBRARIES, "scikit-learn")},
    )
    results = results_frame(rows)
    results = results.iloc[np.argsort(results["method"].map([*named].index), kind="stable")]
    study = Study(results.reset_index(drop=True), about)
    if home:
        _archive(study, home, folds, fits, pd.concat(predictions))
    return study


def _named(methods: Any) -> dict[str, BaseEstimator | None]:
    """Each method by its name, with the user's estimator if it is one."""
    listed = (
        methods.items()
        if isinstance(methods, Mapping)
        else [methods]
        if isinstance(methods, str)
        else methods
    )
    named: dict[str, BaseEstimator | None] = {REFERENCE: None}
    for method in listed:
        name, estimator = method if isinstance(method, tuple) else (type(method).__name__, method)
        if isinstance(method, str) or estimator is None:
            name = method if isinstance(method, str) else name
            named[require_choice("A method", name, (*QUANTUM, *BASELINES))] = None
        elif not all(hasattr(estimator, each) for each in ("fit", "predict", "get_params")):
            raise InputError(f"A method is a name or a scikit-learn estimator, not {estimator!r}.")
        elif name in named or name in (*QUANTUM, *BASELINES):
            raise InputError(f"Two methods are called {name!r}. Give one as (name, estimator).")
        else:
            named[str(name)] = estimator
    return named


def _sweep(name: str, values: Sweep, least: int, most: int) -> list[int | None]:
    if values is None:
        return [None]
    listed = [*values] if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    require_count(f"The number of values of {name}", len(listed), 1, MAX_FITS)
    return [*dict.fromkeys(require_count(name, each, least, most) for each in listed)]


def _checked(X: Data, y: Data, task: str | None, groups: Data | None) -> _Table:
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        raise InputError("A study has one target. Compare the methods on each in turn.")
    if task is None:
        labels = holds_classes(pd.DataFrame(np.ravel(y)).infer_objects())
        task = "classification" if labels else "regression"
    classify = require_choice("task", task, ("regression", "classification")) == "classification"
    examples = (EVQKANClassifier if classify else EVQKANRegressor)().training_examples(
        X, y, None, groups
    )
    require_count("The number of rows in a study", len(examples.y), MIN_ROWS, 10**9)
    frame = examples.table
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame(frame).add_prefix("x")
    schema = Schema.learn(frame)
    warn(schema.notes, DataWarning)
    used = schema.select(frame)  # Every split leaves out the same columns.
    used.attrs["missing"] = schema.missing
    target = pd.Series(examples.y.ravel(), name=examples.target_names[0])
    return _Table(used, target, classify, examples.groups)


def _folds(table: _Table, seeds: int) -> list[Fold]:
    features = Schema.learn(table.X).encode(table.X).values
    targets = pd.factorize(table.y)[0] if table.classify else table.y.to_numpy(float)
    groups = related_groups(features, targets, table.groups)
    if groups.max() < 1:
        raise InputError(
            f"All rows are in one group, so none can be held out. Check {option('groups')}."
        )
    return [split_rows(groups, seed) for seed in range(seeds)]


def _fit(table: _Table, effort: int, one: _Contestant) -> _Fitted:
    (trained, held), kind = one.fold, "quantum" if one.method in QUANTUM else "classical"
    X, y, new = table.X.iloc[trained], table.y.iloc[trained], table.X.iloc[held]
    row: _Row = {"method": one.method, "kind": kind, "seed": one.seed, "status": OK}
    row |= {"qubits": one.qubits, "layers": one.layers}
    started, quantum = time.process_time(), None
    try:
        if kind == "quantum":
            groups = None if table.groups is None else table.groups[trained]
            size: dict[str, Any] = {"qubits": one.qubits, "layers": one.layers, "seed": one.seed}
            quantum = fit_quantum(
                one.method, X, y, classify=table.classify, groups=groups, effort=effort, **size
            )
            predicted = quantum.predict(new)
            row |= {
                "qubits": quantum.qubits,
                "layers": quantum.layers,
                "n_params": quantum.n_params,
            }
        else:
            schema = Schema.learn(X)
            estimator = (
                baseline(one.method, table.classify, len(y), y.nunique(), one.seed)
                if one.estimator is None
                else make_pipeline(StandardScaler(), clone(one.estimator))
            )
            estimator.fit(schema.encode(X).values, y.to_numpy())
            predicted = estimator.predict(schema.encode(new).values)
    except ValueError as error:  # As scikit-learn's estimators refuse data, and ours too.
        return _Fitted(row | {"status": str(error).partition("\n")[0]})
    row |= {
        "fit_seconds": time.process_time() - started,
        "exact_error": table.error(held, predicted),
    }
    row |= {"entanglement": quantum.entanglement(new)} if quantum else {}
    return _Fitted(row, np.ravel(predicted), quantum)


def _measured(
    table: _Table,
    folds: Sequence[Fold],
    fits: Sequence[_Fitted],
    budgets: Sequence[int | None],
    options: RunOptions,
    payment: Payment,
    home: Path | None,
    jobs: int | None,
) -> dict[int, dict[int | None, Outcome | None]]:
    """By the number of each quantum fit, and by budget. A seed's fits are one heat."""
    heats, members = [], []
    for (seed, fold), budget in product(enumerate(folds), budgets):
        shots, new = budget or DEFAULT_SHOTS, table.X.iloc[fold.held]
        own = {k: fit for k, fit in enumerate(fits) if fit.row["seed"] == seed and fit.quantum}
        entries = [
            Entry(
                partial(fit.quantum.experiment, new),
                home and home / "records" / f"{fit.name}-{shots}.json",
            )
            for fit in own.values()
            if fit.quantum
        ]
        heats.append(Heat(entries, shots, seed))
        members.append(own)
    found: dict[int, dict[int | None, Outcome | None]] = {}
    for heat, own, outcomes in zip(
        heats, members, measure(heats, options, payment, jobs), strict=True
    ):
        for number, outcome in zip(own, outcomes, strict=True):
            found.setdefault(number, {})[heat.shots] = outcome
    return found


def _figures(outcome: Outcome) -> _Row:
    price, bill = (None if each is None else float(each) for each in (outcome.price, outcome.bill))
    counts = {"shots": outcome.shots, "two_qubit_gates": outcome.two_qubit_gates}
    return {"status": outcome.status, "price": price, "bill": bill, **counts}


def _prepared(folder: PathLike) -> Path:
    """A folder may hold an earlier study, which is replaced, but nothing else of those names."""
    home = Path(folder)
    if home.exists() and not home.is_dir():
        raise InputError(f"{home} is a file. Name a folder for the study.")
    ours = ("results.csv", "predictions.csv", "splits.csv", "index.html")
    taken = [path.name for path in home.glob("*") if path.name in ours or path.suffix == ".png"]
    if taken and not (home / STUDY_FILE).exists():
        raise InputError(f"{home} has a {taken[0]} that is not a study's. Name another folder.")
    for name in ("models", "records"):
        (home / name).mkdir(parents=True, exist_ok=True)
    return home


def _archive(
    study: Study,
    home: Path,
    folds: Sequence[Fold],
    fits: Sequence[_Fitted],
    predictions: pd.DataFrame,
) -> None:
    from braket_evqkan.comparison.page import draw  # It loads Matplotlib.

    study.write(home)
    write_table(predictions, home / "predictions.csv")
    rows = np.arange(study.about.rows)
    sides = {
        f"seed_{k}": np.where(np.isin(rows, f.held), "test", "train") for k, f in enumerate(folds)
    }
    write_table(pd.DataFrame({"row": rows} | sides), home / "splits.csv")
    # The ledger has its own copy of every record that was paid for.
    names = {
        f"{fit.name}-{budget:.0f}" for fit in fits for budget in {*study.results["budget"].dropna()}
    }
    for path in [*home.glob("models/*q-*l-seed*.json"), *home.glob("records/*q-*l-seed*.json")]:
        if path.stem not in names:
            path.unlink()
    for fit in fits:
        if fit.quantum:
            fit.quantum.save(home / "models" / f"{fit.name}.json")
    draw(study, home)
