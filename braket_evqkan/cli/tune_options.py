"""The options of every command that trains from shots, or prices that."""

import argparse
from dataclasses import fields
from typing import Any

from braket_evqkan.cli.run_options import add_run_options, run_keywords
from braket_evqkan.cli.table_options import read_rows
from braket_evqkan.training.device.options import OPTIMIZERS, UNSUPPORTED, TuneOptions


def add_tune_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `tune_keywords` reads: the optimiser, device, shots and payment."""
    add_optimizer_options(parser)
    add_run_options(parser)
    for action in parser._actions:
        if action.dest in UNSUPPORTED:  # Left in, so that whoever tries one is told why not.
            action.help = argparse.SUPPRESS


def add_optimizer_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `optimizer_keywords` reads: those of `TuneOptions`."""
    group = parser.add_argument_group("training from shots")
    group.add_argument(
        "--optimizer", choices=OPTIMIZERS, help="adam, on shift-rule gradients, unless given"
    )
    for name, summary in [
        ("steps", "updates, or COBYLA's most trials"),
        ("batch-size", "rows in a step"),
        ("shift-shots", "Adam's shots for each shifted row and setting"),
        ("check-rows", "held-out rows on which the result must beat the start; 0 for no check"),
    ]:
        group.add_argument(f"--{name}", type=int, metavar="N", help=summary)
    group.add_argument(
        "--learning-rate",
        type=float,
        metavar="R",
        help="the first step in each coefficient; chosen from the model unless given",
    )


def optimizer_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as keywords of `TuneOptions`."""
    given = {field.name: getattr(args, field.name) for field in fields(TuneOptions)}
    return {name: value for name, value in given.items() if value is not None}


def tune_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for `model.tune`."""
    return optimizer_keywords(args) | run_keywords(args)


def read_examples(model: Any, path: str, args: argparse.Namespace) -> tuple[Any, Any]:
    """Read a table as `(X, y)`, where `y` is the columns that `model` predicts."""
    from braket_evqkan.tables.targets import split_targets

    classify = model.task == "classification"
    classes = model.classes_ if classify else ()
    table = read_rows(path, args)
    return split_targets(table, model.target_names_, classify=classify, classes=classes)
