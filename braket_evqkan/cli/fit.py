"""Train a model on every row of a table, and report its score on held-out rows."""

import argparse
import time
from pathlib import Path
from typing import Any

from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.cli.table_options import (
    DATA_HELP,
    add_columns_option,
    add_table_options,
    read_rows,
    source_file,
)
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.files import check_output

SETTINGS = ("n_qubits", "n_layers", "n_splines", "wiring", "observable", "max_iter")
METRICS = {"r2": ("R²", ".4f"), "rmse": ("RMSE", ".4g"), "accuracy": ("accuracy", ".4f")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    add_columns_option(parser, "--target", "the column to predict", required=True)
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    parser.add_argument(
        "--task",
        choices=["regression", "classification"],
        help="unless given, text or up to 10 recurring whole numbers are classes",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the split and the fit")
    add_json_option(parser)

    held_out = parser.add_argument_group("held-out rows (a random fifth unless given)")
    choice = held_out.add_mutually_exclusive_group()
    choice.add_argument("--test", metavar="FILE", help="score on this table's rows")
    choice.add_argument("--group", metavar="COLUMN", help="hold out a fifth of these groups, whole")
    choice.add_argument("--no-score", action="store_true", help="skip the score and its extra fit")

    model = parser.add_argument_group("the model (chosen from the data unless given)")
    model.add_argument("--preset", choices=["default", "paper"], help="paper: the published method")
    for name, summary in [
        ("qubits", "work qubits, 2 to 6"),
        ("layers", "1, or 3 with the paper preset"),
        ("splines", "B-splines for each feature"),
    ]:
        model.add_argument(f"--{name}", dest=f"n_{name}", type=int, metavar="N", help=summary)
    model.add_argument("--wiring", choices=["dense", "row", "column"], help="of inputs to angles")
    model.add_argument("--observable", metavar="SUM", help="a Pauli sum such as 'Z0 Z1'")
    model.add_argument("--max-iter", type=int, metavar="N", help="the optimiser's limit")
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    require_count("--seed", args.seed, 0, 2**32 - 1)
    check_output(args.output, [source_file(args.data), source_file(args.test)])
    if args.test and Path(args.data).resolve() == Path(args.test).resolve():
        raise InputError("--test names the training table, so no row would be held out.")
    from braket_evqkan.estimators import holdout
    from braket_evqkan.estimators.inputs import holds_classes, split_targets
    from braket_evqkan.tables import Schema
    from braket_evqkan.tables.names import find_columns

    table = read_rows(args.data, args)
    targets = table.iloc[:, find_columns(table.columns, list(dict.fromkeys(args.target)))]
    names = [str(name) for name in targets.columns]
    classify = args.task == "classification" if args.task else holds_classes(targets)
    if classify and not args.task and targets.dtypes.iloc[0].kind in "iuf":
        note("The target's few whole numbers are read as classes; --task regression overrides it.")
    X, y = split_targets(table, names, classify=classify)
    groups = X.pop(X.columns[find_columns(X.columns, [args.group])[0]]) if args.group else None

    # Whatever can be wrong with the held-out rows is found before the training starts.
    test = rows = None
    if args.test:
        classes = y.unique() if classify else ()
        test = split_targets(read_rows(args.test, args), names, classify=classify, classes=classes)
        for line in Schema.learn(X).encode(test[0]).notes:
            note(f"{args.test}: {line}")
    elif len(X) < holdout.MIN_ROWS:
        note(f"No held-out score: that needs {holdout.MIN_ROWS} rows, or --test.")
    elif not args.no_score:
        rows = holdout.split_rows(len(X), args.seed, groups)

    model = _estimator(args, classify)
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started
    for line in model.notes_:
        note(line)
    model.save(args.output)  # An interrupted scoring does not lose the model.
    if test:
        model.held_out_ = holdout.score_rows(model, (X, y), test, split="test", seed=args.seed)
    elif rows:
        split = "group" if args.group else "random"
        model.held_out_ = holdout.score_split(model, X, y, rows, split=split, seed=args.seed)
    model.save(args.output)

    network = model.networks_[0].network
    report = {
        "model": args.output,
        "task": "classification" if classify else "regression",
        "targets": names,
        "columns": [column.name for column in model.schema_.columns],
        "rows": len(X),
        "rows_without_target": len(table) - len(X),
        "rows_mistyped": len(model.outliers_),
        "qubits": network.n_qubits,
        "layers": network.n_layers,
        "splines": network.n_splines,
        "parameters": len(model.params_),
        "fit_seconds": round(seconds, 3),
        "held_out": model.held_out_,
        "notes": model.notes_,
    }
    (print_json if args.json else _print_report)(report)


def _estimator(args: argparse.Namespace, classify: bool) -> Any:
    from braket_evqkan import EVQKANClassifier, EVQKANRegressor

    kind = EVQKANClassifier if classify else EVQKANRegressor
    given = {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
    model = kind.paper() if args.preset == "paper" else kind()
    return model.set_params(random_state=args.seed, **given)


def _print_report(report: dict[str, Any]) -> None:
    from braket_evqkan.tables.names import quote_some

    used = f"{report['rows'] - report['rows_mistyped']:,} of" if report["rows_mistyped"] else "all"
    print(f"Saved {report['model']}: {report['task']}, trained on {used} {report['rows']:,} rows.")
    print(f"It predicts {quote_some(report['targets'])} from {quote_some(report['columns'])}.")
    print(
        "Qubits: {qubits}, layers: {layers}, splines: {splines}, "
        "parameters: {parameters:,}.".format(**report)
    )
    if not (held_out := report["held_out"]):
        return
    source = {"random": "at random", "group": "in whole groups", "test": "in the test table"}
    print(
        f"\nScores on {held_out['rows']:,} rows held out {source[held_out['split']]}, "
        f"after training on {held_out['training_rows']:,}:"
    )
    lines = []
    for target, scores in held_out["scores"].items():
        for metric in scores["exact"]:
            label, form = METRICS[metric]
            figures = (score[metric] for score in scores.values())
            cells = ["undefined" if figure is None else format(figure, form) for figure in figures]
            lines.append([f"{target} {label}" if len(report["targets"]) > 1 else label, *cells])
    print_table(["", "exact", f"{held_out['shots']:,} shots", "linear", "constant"], lines)
    print(
        f"Acceptance: median {held_out['median_acceptance']:.2f}, "
        f"lowest {held_out['lowest_acceptance']:.2f}."
    )
    if lost := held_out["rows_without_shots"]:
        print(f"Rows with no surviving shot, scored as the constant's guess: {lost:,}.")
