"""Draw what a model has learned, as PNG, PDF or SVG."""

import argparse
import warnings
from pathlib import Path
from typing import Any

from braket_evqkan.cli.output import note
from braket_evqkan.cli.table_options import (
    DATA_HELP,
    add_columns_option,
    add_table_options,
    read_labelled,
    source_file,
)
from braket_evqkan.errors import InputError
from braket_evqkan.files import check_output

# What each `plots.plot_<kind>` takes beside the model.
KINDS = {
    "effects": ("X", "columns", "only"),
    "splines": ("columns", "layer", "network"),
    "importance": ("X", "y"),
    "predictions": ("X", "y", "shots", "seed", "only"),
    "history": (),
    "boundary": ("X", "y", "columns", "only"),
}
NEED_TARGETS = ("importance", "predictions")
OPTIONS = ("column", "only", "layer", "network", "shots", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by evqkan fit or save()")
    parser.add_argument(
        "data", metavar="DATA", nargs="?", help=f"{DATA_HELP}; importance and predictions need it"
    )
    parser.add_argument("--kind", choices=KINDS, default="effects", help="effects unless given")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=".png, .pdf or .svg; MODEL-KIND.png unless given"
    )
    add_columns_option(parser, "--column", "a column to draw")
    add_columns_option(parser, "--target", "the actual values, if not named as in training")
    parser.add_argument("--only", action="append", metavar="NAME", help="a target or class to draw")
    parser.add_argument("--layer", type=int, metavar="N", help="of the splines, from 1")
    parser.add_argument("--network", type=int, metavar="N", help="of the splines, from 1")
    parser.add_argument("--shots", type=int, metavar="N", help="simulated for the error bars")
    parser.add_argument("--seed", type=int, metavar="N", help="of those shots")
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    model_path = Path(args.model)
    output = args.output or model_path.parent / f"{model_path.stem}-{args.kind}.png"
    check_output(output, [args.model, source_file(args.data)])
    if args.kind in NEED_TARGETS and not args.data:
        raise InputError(
            f"--kind {args.kind} needs DATA: a table with the features and the target."
        )
    keywords = {}
    for option in OPTIONS:
        name = "columns" if option == "column" else option
        if getattr(args, option) not in (None, []):
            if name not in KINDS[args.kind]:
                raise InputError(f"--{option} does not apply to --kind {args.kind}. Leave it out.")
            keywords[name] = getattr(args, option)

    import matplotlib

    matplotlib.use("agg")  # No window is wanted, and there may be no display.
    from braket_evqkan import load, plots
    from braket_evqkan.plots.canvas import figure_format

    figure_format(output)
    model = load(args.model)
    if args.data and "X" in KINDS[args.kind]:
        keywords |= _read_data(model, args)
    figure = getattr(plots, f"plot_{args.kind}")(model, **keywords)
    with warnings.catch_warnings(record=True, action="always") as caught:
        plots.save_figure(figure, output)
    if any("missing from" in str(warning.message) for warning in caught or ()):
        note("The font lacks some letters of the labels. Set font.family in your matplotlibrc.")
    note(f"Wrote {output}.")


def _read_data(model: Any, args: argparse.Namespace) -> dict[str, Any]:
    X, y = read_labelled(
        args.data,
        args,
        model.schema_,
        args.target or model.target_names_,
        getattr(model, "classes_", ()),
        getattr(model, "real_values", ()),
        required=bool(args.target) or args.kind in NEED_TARGETS,
    )
    data = {"X": X} if y is None else {"X": X, "y": y}
    if args.kind != "predictions":  # Its run reports these itself.
        for line in model.schema_.encode(data["X"]).notes:
            note(line)
    return {name: value for name, value in data.items() if name in KINDS[args.kind]}
