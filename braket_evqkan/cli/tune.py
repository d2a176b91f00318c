"""Train a model from shots on a device: onward from where it is, or again from scratch."""

import argparse
from pathlib import Path

from braket_evqkan.cli.options import RUNNING, TRAINING, add_flags, read_examples, tune_keywords
from braket_evqkan.cli.output import add_json_option, print_json
from braket_evqkan.cli.table_options import DATA_HELP, add_table_options, source_file
from braket_evqkan.errors import InputError
from braket_evqkan.files import check_output
from braket_evqkan.options import UNSUPPORTED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by evqkan fit or save()")
    parser.add_argument("data", metavar="DATA", help=f"{DATA_HELP}, with the model's target")
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the file to write")
    parser.add_argument(
        "--from-scratch", action="store_true", help="take only MODEL's settings and target"
    )
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="keep the progress here, and resume if it exists"
    )
    add_json_option(parser)
    add_flags(parser, RUNNING + TRAINING, UNSUPPORTED)  # Whoever tries one is told why not.
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    from braket_evqkan.devices.profile import emulated_file

    inputs = [args.model, source_file(args.data), emulated_file(args.device)]
    check_output(args.output, inputs)
    if args.checkpoint is not None:
        check_output(args.checkpoint, inputs)
        if Path(args.checkpoint).resolve() == Path(args.output).resolve():
            raise InputError("--checkpoint and --output name the same file. Choose two.")
    from sklearn.base import clone

    from braket_evqkan.estimators.loading import load_evqkan

    model = load_evqkan(args.model)
    X, y = read_examples(model, args.data, args)
    if args.from_scratch:
        model = clone(model)
    model.tune(X, y, checkpoint=args.checkpoint, **tune_keywords(args))
    model.save(args.output)
    if args.json:
        print_json({"model": args.output, **model.tuning_.to_json()})
    else:
        print(f"Saved {args.output}: the {'tuned' if model.tuning_.kept else 'unchanged'} model.")
