"""`compare`: every method on the same splits of one table."""

import hashlib
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from braket_evqkan import __version__
from braket_evqkan.comparison.folder import archive, checked_folder
from braket_evqkan.comparison.hardware import DeviceStudy
from braket_evqkan.comparison.scoring import Contestant, StudyTable, fit_contestant, tabulated
from braket_evqkan.comparison.sentences import REFERENCE, About
from braket_evqkan.comparison.study import Study
from braket_evqkan.comparison.workers import in_parallel
from braket_evqkan.errors import InputError, option, require_choice, require_count
from braket_evqkan.estimators.base import Data
from braket_evqkan.estimators.inputs import as_real_values, holds_classes
from braket_evqkan.estimators.methods import FOR_TABLES, METHODS, Method, Spec
from braket_evqkan.estimators.trial import MIN_ROWS, FitArguments, Fold, split_rows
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
from braket_evqkan.warning import keeping_result, warn

DEFAULT_METHODS = tuple(name for name in FOR_TABLES if name != "avqkan")
MAX_FITS, MAX_SEEDS, MAX_LAYERS, MAX_EFFORT = 10_000, 1000, 24, 100
Sweep = int | Iterable[int] | None


@spelled_out
def compare(
    X: Data,
    y: Data,
    methods: Sequence[str | BaseEstimator | tuple[str, BaseEstimator]]
    | Mapping[str, BaseEstimator | None] = DEFAULT_METHODS,
    *,
    device: str | None = None,
    seeds: int = 5,
    seed: int = 0,
    qubits: Sweep = None,
    layers: Sweep = None,
    shots: Sweep = None,
    effort: int = 1,
    task: Literal["regression", "classification"] | None = None,
    groups: Data | None = None,
    real_values: Sequence[float] = (),
    folder: PathLike | None = None,
    dry_run: bool = False,
    copies: int | Literal["auto"] = "auto",
    jobs: int | None = None,
    command: str = "",
    **keywords: Unpack[PaymentKeywords],
) -> Study:
    """Compare quantum and classical methods on the same random splits of a table.

    Args:
        X: The rows, as for `EVQKANRegressor.fit`.
        y: Each row's target or label.
        methods: Any of "evqkan", "unentangled", "paper", "qnn", "vqkan", "avqkan", "splines",
            "linear", "boosting", "gp", "mlp", "svm" and "constant"; scikit-learn estimators; and
            pairs of a name and an estimator, or a dict of them. EVQKAN is always among them.
        device: Also measure the quantum methods' held-out rows here, for equal dollars each. On a
            paid device that is one run, which the same call resumes or reads again for free.
        seeds: The number of splits. Each holds out a fifth of the rows, and seeds the training.
        seed: The first of those seeds, from which they count up.
        qubits: A number or several, for the methods that are EVQKANs. The others have four.
        layers: The same for every quantum method. Unless given, each has its own default.
        shots: A number or several. Each method gets the dollars that EVQKAN costs at those shots a
            row, or more if one cannot run for that. Unless given, 1,000 on a device.
        effort: Train the paper's methods this many times as long, to check that they have
            converged.
        task: "regression" or "classification". Unless given, text, and up to 10 recurring whole
            numbers, are classes.
        groups: A label for each row. Rows that share one stay on one side of every split.
        real_values: As for `EVQKANRegressor`.
        folder: Write the results, splits, models, run records, figures and a page here.
        dry_run: Train only the quantum methods, price them on `device`, and send and write nothing.
        copies: As for `EVQKANRegressor.run`.
        jobs: The processes to use. Unless given, one for each core.
        command: How to repeat the study, for its page.
    """
    payment, spec = pick(Payment, keywords), _spec(y, task, effort, real_values)
    named, budgets = (
        _named(methods, spec.classify),
        _sweep("shots", shots, 1, MAX_SHOTS) or [DEFAULT_SHOTS],
    )
    device = device or ("exact" if shots is not None else None)
    if dry_run and not device:
        raise InputError(f"A dry run prices the study on a device. Give {option('device')}.")
    setup = DeviceSetup.resolve(RunOptions(device or "exact", copies=copies), payment)
    sweeps = {
        "qubits": _sweep("qubits", qubits, MIN_QUBITS, MAX_QUBITS),
        "layers": _sweep("layers", layers, 1, MAX_LAYERS),
    }
    first = require_count("seed", seed, 0, 2**32 - MAX_SEEDS)
    numbers = range(first, first + require_count("seeds", seeds, 1, MAX_SEEDS))
    table = _table(X, y, groups, replace(spec, seed=first))
    # EVQKAN's default size comes first, since the first is what the others are held against.
    sizes = {
        n: sorted(own, key=lambda size: (abs(size - table.default_size[n]), size))
        for n, own in sweeps.items()
    }
    quantum = sorted(name for name, method in named.items() if method.sizes)
    asked = {"methods": quantum, "seeds": [*numbers], "shots": sorted(budgets), "effort": effort}
    work: dict[str, Any] = {
        "work": "study",
        "table": _digest(table),
        **asked,
        **{n: sorted(own) for n, own in sweeps.items()},
    }
    on_device = DeviceStudy(setup, payment, work)
    run = on_device.run.id if on_device.run else None
    home = None if folder is None or dry_run else checked_folder(folder, run)
    folds = {number: _fold(table, number, on_device) for number in numbers}
    contestants = [
        Contestant(name, method, replace(spec, seed=number, qubits=width, layers=depth), fold)
        for number, fold in folds.items()
        for name, method in named.items()
        if method.sizes or not dry_run
        for width, depth in product(*(_tried(method, *sweep) for sweep in sizes.items()))
    ]
    require_count("The number of fits in a study", len(contestants), 1, MAX_FITS)
    for name in ("models", "records") if home else ():
        Path(home or "", name).mkdir(parents=True, exist_ok=True)
    contestants = [each.with_stored(on_device.entries) for each in contestants]
    fits = in_parallel(partial(fit_contestant, table), contestants, jobs, "Training")
    entries = [fit.entry for fit in fits if fit.entry]
    outcomes = on_device.plan(entries, budgets, jobs) if device else []
    if device and not dry_run:
        outcomes = on_device.measure(home and home / "records", jobs)
    results, predictions = tabulated(table, fits, outcomes)
    estimate, paid = on_device.estimate, None if dry_run else on_device.run
    versions = {"braket-evqkan": __version__, "python": platform.python_version()}
    about = About(
        target=str(table.rows.y.name),
        measure="error rate" if spec.classify else "RMSE",
        rows=len(table.rows.y),
        test_rows=round(np.mean([len(fold.held) for fold in folds.values()])),
        seeds=len(folds),
        device=device,
        paid=setup.profile.paid,
        command=command,
        versions=versions | {name: version(name) for name in (*LIBRARIES, "scikit-learn")},
        methods={name: method.about for name, method in named.items()},
        notes=table.notes,
        constant_error=fmean(map(table.constant_error, folds.values())),
        expected=estimate.expected if estimate else None,
        at_most=estimate.total if estimate else None,
        run=paid.id if paid else None,
        bill=paid.spent if paid else None,
        unfinished=bool(paid) and on_device.is_unfinished,
    )
    order = np.argsort(results["method"].map([*named].index), kind="stable")
    study = Study(results.iloc[order].reset_index(drop=True), about)
    if home:
        archive(study, home, folds, entries, predictions)
    with keeping_result() as keep:
        warn(["Paid results are missing. Repeat the study to buy them."] * about.unfinished)
        return keep(study)


def _spec(y: Data, task: str | None, effort: int, real_values: Sequence[float]) -> Spec:
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        raise InputError("A study has one target. Compare the methods on each in turn.")
    if task is None:
        labels = holds_classes(pd.DataFrame(np.ravel(y)).infer_objects())
        task = "classification" if labels else "regression"
    return Spec(
        require_choice("task", task, ("regression", "classification")) == "classification",
        tuned=True,
        effort=require_count("effort", effort, 1, MAX_EFFORT),
        real_values=tuple(as_real_values(real_values)),
    )


def _named(methods: Any, classify: bool) -> dict[str, Method]:
    given = methods.items() if isinstance(methods, Mapping) else methods
    named = {REFERENCE: METHODS[REFERENCE]}
    for method in [given] if isinstance(given, str) else given:
        name, estimator = method if isinstance(method, tuple) else (type(method).__name__, method)
        if isinstance(method, str) or estimator is None:
            name = require_choice(
                "A method", method if isinstance(method, str) else name, FOR_TABLES
            )
            named[name] = METHODS[name]
        elif not all(hasattr(estimator, each) for each in ("fit", "predict", "get_params")):
            raise InputError(f"A method is a name or a scikit-learn estimator, not {estimator!r}.")
        elif name in named or name in FOR_TABLES:
            raise InputError(f"Two methods are called {name!r}. Give one as (name, estimator).")
        elif isinstance(estimator, BaseEstimator) and (is_regressor if classify else is_classifier)(
            estimator
        ):
            kinds = (
                ("regressor", "classes", "classifier")
                if classify
                else ("classifier", "amounts", "regressor")
            )
            raise InputError(
                "{} is a {}, and the target holds {}. Give a {}".format(name, *kinds)
                + f", or another {option('task')}."
            )
        else:
            about = f"The user's {' '.join(repr(estimator).split())}, which the study did not tune."
            named[str(name)] = Method(partial(_standardized, estimator), about, "numbers")
    return named


def _standardized(estimator: BaseEstimator, spec: Spec) -> BaseEstimator:
    return make_pipeline(StandardScaler(), clone(estimator))


def _sweep(name: str, values: Sweep, least: int, most: int) -> list[int]:
    if values is None:
        return []
    listed = [*values] if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    require_count(f"The number of values of {name}", len(listed), 1, MAX_FITS)
    return [*dict.fromkeys(require_count(name, each, least, most) for each in listed)]


def _table(X: Data, y: Data, groups: Data | None, spec: Spec) -> StudyTable:
    """One fit of the whole table checks it as `fit` does, and gives the notes on it."""
    whole = spec.evqkan(random_state=spec.seed, real_values=spec.real_values)
    examples = whole.training_examples(X, y, None, groups)
    require_count("The number of rows in a study", len(examples.y), MIN_ROWS, 10**9)
    frame = examples.table
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame(frame).add_prefix("x")
    target = pd.Series(examples.y.ravel(), frame.index, name=examples.target_names[0])
    schema = whole.fit(frame, target, groups=examples.groups).schema_
    used = schema.select(frame)  # Every split leaves out the same columns.
    used.attrs["missing"] = schema.missing
    strata = pd.factorize(target)[0] if spec.classify else target.to_numpy(float)
    related = related_groups(schema.encode(frame).values, strata, examples.groups)
    if related.max() < 1:
        raise InputError(
            f"All rows are in one group, so none can be held out. Check {option('groups')}."
        )
    size = {"qubits": whole.model_.networks[0].n_qubits, "layers": 1}
    return StudyTable(
        FitArguments(used, target, None, examples.groups), spec, related, size, tuple(whole.notes_)
    )


def _digest(table: StudyTable) -> str:
    """Of the rows as they were given, to twelve digits, which every machine reads alike."""
    X, y, _, groups = table.rows
    text = pd.concat([X, y, pd.Series(groups, X.index, object)], axis=1).to_csv(
        index=False, float_format="%.12g", lineterminator="\n"
    )
    return hashlib.sha256(
        f"{text}{table.spec.classify}{table.spec.real_values}".encode()
    ).hexdigest()


def _fold(table: StudyTable, seed: int, on_device: DeviceStudy) -> Fold:
    """A paid study keeps the splits that it began with."""
    for entry in on_device.entries:
        if entry.seed == seed:
            return Fold(
                np.setdiff1d(np.arange(len(table.related)), entry.rows.positions),
                entry.rows.positions,
            )
    classes = pd.factorize(table.rows.y)[0] if table.spec.classify else None
    return split_rows(table.related, seed, classes)


def _tried(method: Method, size: str, values: list[int]) -> Sequence[int | None]:
    return values if values and size in method.sizes else (None,)
