"""The options of `evqkan job submit`, and the job that they describe."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from braket_evqkan.cli.options import (
    INSTANCE,
    RUNNING,
    TRAINING,
    add_flags,
    read_examples,
    tune_keywords,
    typed_options,
)
from braket_evqkan.cli.table_options import (
    DATA_HELP,
    add_columns_option,
    add_table_options,
    read_rows,
    source_file,
)
from braket_evqkan.errors import InputError
from braket_evqkan.files import check_output

if TYPE_CHECKING:
    from braket_evqkan.jobs import JobSpec


def add_submit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by evqkan fit or save()")
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "--train", action="store_true", help="train the model from shots, as evqkan tune does"
    )
    parser.add_argument(
        "--from-scratch",
        action="store_true",
        help="train a new model with MODEL's settings and target",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="wait for the job, and write its result to this file"
    )
    add_record_option(parser)
    add_columns_option(parser, "--keep", "copy this column, such as an ID, to the predictions")
    parser.add_argument(
        "--script", metavar="FILE", help="run this Python file's main(job) as the job"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--dry-run",
        action="store_true",
        help="show the price and send nothing; with --json, the whole request to AWS too",
    )
    how.add_argument(
        "--local", action="store_true", help="run the job on this computer, with no AWS"
    )
    add_flags(parser, RUNNING + TRAINING + INSTANCE)
    add_table_options(parser)


def add_record_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--record",
        metavar="FILE",
        help="also write a prediction's counts to this file, for plot, report and runs analyse",
    )


def check_targets(
    args: argparse.Namespace, training: bool, inputs: Sequence[str | None] = ()
) -> None:
    from braket_evqkan.tables import check_table_output

    if args.output is not None:
        (check_output if training else check_table_output)(args.output, inputs)
    if args.record is not None:
        if training:
            raise InputError("--record is for predictions, and a training job returns a model.")
        check_output(args.record, inputs)
        if args.output and Path(args.record).resolve() == Path(args.output).resolve():
            raise InputError("--record and --output name the same file. Choose two.")


def describe(args: argparse.Namespace) -> "JobSpec":
    training, optimizer = args.train or args.from_scratch, typed_options(args, TRAINING)
    if optimizer and not training:
        flag = next(iter(optimizer)).replace("_", "-")
        raise InputError(f"--{flag} is for training. Add --train, or leave it out.")
    if training and args.keep:
        raise InputError("--keep is for predictions, and a training job returns a model.")
    if args.record and not args.output:
        raise InputError("--record needs -o, or else give it to `evqkan job result` later.")
    if args.output == "-" and (training or args.json):
        raise InputError("Standard output cannot take this result. Name a file with -o.")

    from braket_evqkan.devices.profile import emulated_file

    inputs = [args.model, source_file(args.data), args.script, emulated_file(args.device)]
    check_targets(args, training, inputs)

    from sklearn.base import clone

    from braket_evqkan.estimators.loading import load_evqkan
    from braket_evqkan.jobs import prediction_job, training_job

    model = load_evqkan(args.model)
    keywords = tune_keywords(args) if training else typed_options(args, RUNNING)
    keywords |= typed_options(args, INSTANCE) | {"script": args.script}
    if not training:
        table = read_rows(args.data, args, text=args.keep, schema=model.schema_)
        return prediction_job(model, table, keep=args.keep, **keywords)
    X, y = read_examples(model, args.data, args)
    return training_job(clone(model) if args.from_scratch else model, X, y, **keywords)
