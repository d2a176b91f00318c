"""Train a model on every row of a table, and report its score on held-out rows."""

import argparse
import textwrap
import time
import warnings
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from braket_evqkan.cli.options import whole_number
from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.cli.table_options import (
    DATA_HELP,
    about_file,
    add_columns_option,
    add_table_options,
    read_labelled,
    read_rows,
    source_file,
    source_name,
)
from braket_evqkan.errors import EVQKANError, InputError, require_count
from braket_evqkan.files import check_output
from braket_evqkan.money import dollars, whole_cents

if TYPE_CHECKING:
    import pandas as pd

    from braket_evqkan.estimators.holdout import Order
    from braket_evqkan.estimators.loading import Estimator
    from braket_evqkan.estimators.trial import FitArguments
    from braket_evqkan.model.held_out import HeldOut

SETTINGS = ("n_qubits", "n_layers", "n_splines", "wiring", "observable", "max_iter", "class_weight")
# A score on fewer rows than this depends much on which rows they are.
FEW_ROWS = 50
# The run that the report prices: its rows, and a regression's precision over the target's spread.
PRICED_DEVICES, PRICED_ROWS, PRICED_SHARE = ("rigetti", "ionq"), 200, 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_columns_option(parser, "--target", "the column to predict", required=True)
    parser.add_argument(
        "-o", "--output", required=True, metavar="MODEL", help="the model file to write"
    )
    parser.add_argument(
        "--task",
        choices=["regression", "classification"],
        help="predict amounts or classes (default: classes if the target holds text, or up to 10 "
        "recurring whole numbers)",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the seed of the split, the training and the simulated shots (default: 0)",
    )
    add_json_option(parser)

    rows = parser.add_argument_group("how rows count")
    rows.add_argument(
        "--group",
        metavar="COLUMN",
        help="keep the rows that share a value in this column, such as a patient, on one side of "
        "every split; the column is not a feature",
    )
    rows.add_argument(
        "--weight",
        metavar="COLUMN",
        help="count each row as much as this column says, in training and in the scores; the "
        "column is not a feature",
    )
    rows.add_argument(
        "--class-weight",
        choices=["balanced"],
        help="make every class count the same in training, however few rows it has",
    )
    outliers = rows.add_mutually_exclusive_group()
    outliers.add_argument(
        "--keep-outliers",
        action="store_true",
        help="train on a target that looks mistyped too, and name its row (the default)",
    )
    outliers.add_argument(
        "--drop-outliers",
        action="store_true",
        help="leave out the rows whose target looks mistyped",
    )

    held_out = parser.add_argument_group("scoring (default: on a random fifth of the rows)")
    choice = held_out.add_mutually_exclusive_group()
    choice.add_argument("--test", metavar="FILE", help="score the model on this table's rows")
    choice.add_argument(
        "--cv",
        type=int,
        metavar="K",
        help="cross-validate: split the rows into K parts, and hold out each in turn",
    )
    choice.add_argument(
        "--no-score", action="store_true", help="skip the score, and the extra training it takes"
    )
    held_out.add_argument(
        "--order-by",
        metavar="COLUMN",
        help="hold out the rows with the latest dates or highest numbers in this column, which "
        "stays a feature unless --drop names it",
    )

    model = parser.add_argument_group("the model")
    model.add_argument(
        "--preset",
        choices=["default", "paper"],
        help="'paper' is the published method, for features in [0, 1] and targets in [-1, 1]",
    )
    for name, summary in [
        ("qubits", "the number of work qubits, 2 to 6 (default: chosen from the data)"),
        ("layers", "the number of layers (default: 1, or 3 with the paper preset)"),
        ("splines", "the B-splines in each feature's curve (default: chosen from the data)"),
    ]:
        model.add_argument(f"--{name}", dest=f"n_{name}", type=int, metavar="N", help=summary)
    model.add_argument(
        "--wiring",
        choices=["dense", "row", "column"],
        help="which features a rotation angle reads: all, or that of its row or column in the "
        "layer's grid (default: dense, or row with the paper preset)",
    )
    model.add_argument(
        "--observable",
        metavar="SUM",
        help="the Pauli sum that is measured as the output (default: 'Z0 Z1')",
    )
    model.add_argument(
        "--max-iter", type=int, metavar="N", help="the most steps that training may take"
    )
    model.add_argument(
        "--planned-shots",
        type=lambda text: None if text.lower() == "none" else whole_number(text),
        default=argparse.SUPPRESS,
        metavar="N|none",
        help="train the model to be most accurate at this many shots a row, or with 'none' for "
        "exact use alone (default: 10,000)",
    )
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    require_count("--seed", args.seed, 0, 2**32 - 1)
    check_output(args.output, [source_file(args.data), source_file(args.test)])
    if args.test and Path(args.data).resolve() == Path(args.test).resolve():
        raise InputError("--test names the training table, so no row would be held out.")
    if args.order_by and (args.test or args.no_score):
        raise InputError("--order-by chooses the held-out rows. Leave out --test and --no-score.")
    from braket_evqkan.estimators import holdout
    from braket_evqkan.estimators.trial import MIN_ROWS
    from braket_evqkan.tables import DataWarning

    # Whatever can be wrong with the held-out rows is found before the training starts.
    with about_file(args.data):
        X, y, classify, n_read = read_training(args)
        rows, order = with_roles(X, y, args)
    if args.cv is not None:
        most = len(X) if rows.groups is None else int(rows.groups.max()) + 1
        require_count("--cv", args.cv, 2, min(most, holdout.MAX_FOLDS))
    test = _read_test(args, rows, classify) if args.test else None

    estimator = _estimator(args, classify)
    started = time.perf_counter()
    # The notes below say the same.
    with about_file(args.data), warnings.catch_warnings(action="ignore", category=DataWarning):
        estimator.fit(*rows)
    seconds = time.perf_counter() - started
    for line in estimator.notes_:
        note(f"{source_name(args.data)}: {line}")
    estimator.save(args.output)  # An interrupted scoring does not lose the model.
    model = estimator.model_
    if test:
        model = holdout.score_on_test(estimator, rows, test, args.seed)
    elif len(X) < MIN_ROWS and not args.cv:
        note(f"No held-out score: that needs {MIN_ROWS} rows, --cv or --test.")
    elif not args.no_score:
        model = holdout.score_by_splitting(estimator, rows, args.seed, args.cv, order)
    estimator = estimator.from_model(model)
    estimator.save(args.output)

    network, entanglement = model.networks[0], estimator.entanglement_summary(rows.X)
    cost = _price(estimator, rows)
    report = {
        "model": args.output,
        "task": model.task,
        "targets": estimator.target_names_,
        "columns": [column.name for column in model.schema.columns],
        "rows": len(X),
        "rows_without_target": n_read - len(X),
        "rows_mistyped": len(model.outliers),
        "qubits": network.n_qubits,
        "layers": network.n_layers,
        "splines": network.n_splines,
        "parameters": len(model.params),
        "fit_seconds": round(seconds, 3),
        "held_out": estimator.held_out_,
        "cost": cost and cost._asdict(),
        "entanglement": asdict(entanglement),
        "notes": estimator.notes_,
    }
    if args.json:
        print_json(report)
        return
    _print_model(report, len(model.outliers) if args.drop_outliers else 0)
    if model.held_out:
        _print_scores(model.held_out, args)
    print()
    _say(
        f"{entanglement} Entanglement varies with the seed, and more of it need not mean a better "
        "model. `evqkan compare` tests whether it helps on your table."
    )
    if cost:
        print()
        _say(str(cost))


class _Price(NamedTuple):
    """The `expected` dollars, by device, for `rows` at a `precision` or at some `shots` each."""

    rows: int
    precision: float | None
    shots: int | None
    expected: dict[str, Decimal]

    def __str__(self) -> str:
        aim = f"at {self.shots or 0:,} shots each"
        if self.precision:
            aim = f"to a standard error of {self.precision:g} ({PRICED_SHARE:.0%} of the spread)"
        prices = " and ".join(f"{dollars(cost)} on {name}" for name, cost in self.expected.items())
        return (
            f"Running {self.rows} rows like these {aim} is expected to cost {prices}. "
            "`evqkan cost` prices your own rows."
        )


def _price(estimator: "Estimator", rows: "FitArguments") -> _Price | None:
    """Leaves out a device that cannot do the run: a price must never fail the fit."""
    import numpy as np

    from braket_evqkan import estimate_cost
    from braket_evqkan.model.presets import REFERENCE_SHOTS
    from braket_evqkan.progress import quietly

    X = rows.X.iloc[np.linspace(0, len(rows.X) - 1, PRICED_ROWS).round().astype(int)]
    # One precision serves all targets, so with several it would suit only one of them.
    one_amount = estimator.task == "regression" and rows.y.ndim == 1
    precision = float(f"{PRICED_SHARE * rows.y.std(ddof=0):.2g}") if one_amount else None
    shots, expected = None if precision else REFERENCE_SHOTS, {}
    for device in PRICED_DEVICES:
        try:
            with quietly():
                estimate = estimate_cost(estimator, X, device, shots, precision=precision or None)
            expected[device] = whole_cents(estimate.expected)
        except EVQKANError as error:
            note(f"No price for {PRICED_ROWS} rows on {device}: {error}")
    return _Price(PRICED_ROWS, precision or None, shots, expected) if expected else None


def read_training(args: argparse.Namespace) -> "tuple[pd.DataFrame, Any, bool, int]":
    """The features, the targets, whether those are classes, and how many rows the file has."""
    from braket_evqkan.estimators.inputs import holds_classes, split_targets
    from braket_evqkan.tables import find_columns

    roles = {"--group": args.group, "--weight": args.weight, "--order-by": args.order_by}
    dropped = [name for name in args.drop if name not in roles.values()]
    table = read_rows(args.data, argparse.Namespace(**vars(args) | {"drop": dropped}))
    targets = table.iloc[:, find_columns(table.columns, list(dict.fromkeys(args.target)))]
    classify = args.task == "classification" if args.task else holds_classes(targets)
    if classify and not args.task and targets.dtypes.iloc[0].kind in "iuf":
        note("The target's few whole numbers are read as classes; --task regression overrides it.")
    for flag, name in roles.items():
        if name and table.columns[find_columns(table.columns, [name])[0]] in targets.columns:
            raise InputError(f"{flag} names the target. Name another column.")
    X, y = split_targets(table, [str(name) for name in targets.columns], classify=classify)
    return X, y, classify, len(table)


def _column(X: "pd.DataFrame", name: str | None) -> "pd.Series | None":
    from braket_evqkan.tables import find_columns

    return None if name is None else X.iloc[:, find_columns(X.columns, [name])[0]]


def with_roles(
    X: "pd.DataFrame", y: Any, args: argparse.Namespace
) -> "tuple[FitArguments, Order | None]":
    """Take the columns of weights, groups and order from among the features."""
    from braket_evqkan.estimators.holdout import Order
    from braket_evqkan.estimators.inputs import as_groups, as_weights
    from braket_evqkan.estimators.trial import FitArguments

    weight, group, order = (_column(X, name) for name in (args.weight, args.group, args.order_by))
    taken = [weight, group, order if args.order_by in args.drop else None]
    features = X.drop(columns=[column.name for column in taken if column is not None])
    rows = FitArguments(features, y, as_weights(weight, X.index), as_groups(group, X.index))
    return rows, None if order is None else Order.of(order)


def _read_test(args: argparse.Namespace, train: "FitArguments", classify: bool) -> "FitArguments":
    from braket_evqkan.estimators.inputs import as_weights, target_names
    from braket_evqkan.estimators.trial import FitArguments
    from braket_evqkan.tables import Schema, find_columns

    with about_file(args.data):
        schema = Schema.learn(train.X, args.real_values)
    names, classes = target_names(train.y) or [], list(train.y.unique()) if classify else ()
    X, y = read_labelled(args.test, args, schema, names, classes, args.real_values)
    for line in schema.encode(X).notes:
        note(line)
    if args.weight and not find_columns(X.columns, [args.weight], lenient=True):
        note(f"{args.test} has no column of weights, so its rows count the same in the scores.")
        return FitArguments(X, y)
    with about_file(args.test):
        return FitArguments(X, y, as_weights(_column(X, args.weight), X.index))


def _estimator(args: argparse.Namespace, classify: bool) -> "Estimator":
    from braket_evqkan import EVQKANClassifier, EVQKANRegressor

    if args.class_weight and not classify:
        raise InputError(
            "--class-weight is for classes, and the target holds amounts. Use --weight."
        )
    kind = EVQKANClassifier if classify else EVQKANRegressor
    given = {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
    estimator: Estimator = kind.paper() if args.preset == "paper" else kind()
    if "planned_shots" in args:
        given["planned_shots"] = args.planned_shots
    given |= {"keep_outliers": not args.drop_outliers, "real_values": tuple(args.real_values)}
    estimator.set_params(random_state=args.seed, **given)
    return estimator


def _print_model(report: dict[str, Any], left_out: int) -> None:
    from braket_evqkan.tables import quote_some

    used = f"{report['rows'] - left_out:,} of" if left_out else "all"
    print(f"Saved {report['model']}: {report['task']}, trained on {used} {report['rows']:,} rows.")
    print(f"It predicts {quote_some(report['targets'])} from {quote_some(report['columns'])}.")
    print(
        "Qubits: {qubits}, layers: {layers}, splines: {splines}, "
        "parameters: {parameters:,}.".format(**report)
    )


def _print_scores(held_out: "HeldOut", args: argparse.Namespace) -> None:
    for each in filter(None, [held_out.latest, held_out]):
        print(f"\n{each.heading}:")
        header, *lines = each.table()
        print_table(header, lines)
    remarks = held_out.remarks()
    if held_out.neglected_class and not args.class_weight:
        remarks.append(
            "--class-weight balanced finds more of a rare class, with more false alarms."
        )
    if held_out.rows < FEW_ROWS and held_out.folds == 1 and held_out.split != "test":
        remarks.append("Scores on so few rows depend much on which they are. --cv 5 scores more.")
    print()
    for line in [*remarks, "", held_out.terms]:
        _say(line)


def _say(text: str) -> None:
    print(textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False))
