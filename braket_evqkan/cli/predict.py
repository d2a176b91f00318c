"""Predict for every row of a table, exactly or with shots on a device, and write CSV."""

import argparse
from pathlib import Path

from braket_evqkan.cli.options import RUNNING, add_flags, typed_options
from braket_evqkan.cli.output import note
from braket_evqkan.cli.table_options import (
    DATA_HELP,
    add_columns_option,
    add_table_options,
    read_rows,
    source_file,
)
from braket_evqkan.errors import InputError
from braket_evqkan.files import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by evqkan fit or save()")
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write the predictions to this file, not to standard output",
    )
    parser.add_argument(
        "--record",
        metavar="FILE",
        help="also keep every count in this file, for plot, report and runs analyse",
    )
    add_columns_option(parser, "--keep", "copy this column, such as an ID, to the output")
    add_flags(parser, RUNNING)
    add_table_options(parser)


def run(args: argparse.Namespace) -> int:
    # Not through an estimator: importing scikit-learn would take longer than all the rest.
    import pandas as pd

    from braket_evqkan.devices.profile import emulated_file
    from braket_evqkan.model.file import ModelFile
    from braket_evqkan.model.predictor import prediction_experiment
    from braket_evqkan.runs.predict import predict
    from braket_evqkan.runs.setup import resolve
    from braket_evqkan.tables import check_table_output, write_table
    from braket_evqkan.tables.names import find_columns

    setup, payment = resolve(typed_options(args, RUNNING))
    inputs = [args.model, source_file(args.data), emulated_file(args.device)]
    check_table_output(args.output, inputs)
    if args.record is not None:
        check_output(args.record, inputs)
        if args.output and Path(args.record).resolve() == Path(args.output).resolve():
            raise InputError("--record and --output name the same file. Choose two.")
    model = ModelFile.read(args.model).model
    table = read_rows(args.data, args, text=args.keep, schema=model.schema)
    kept = table.iloc[:, find_columns(table.columns, list(dict.fromkeys(args.keep)))]
    experiment = prediction_experiment(model, table, setup)
    del table  # A large table and its output need not be in memory together.
    result = predict(experiment, payment, args.record)
    unreliable = experiment.profile.paid and (result.device_failed or result.agreement.poor)
    frame = result.to_frame()
    del experiment, result
    kept = kept.iloc[frame.index].set_axis(frame.index)
    kept = kept.rename(columns=lambda name: f"input_{name}" if name in frame else name)
    write_table(pd.concat([kept, frame], axis=1), args.output)
    if args.output:
        note(f"Wrote {len(frame):,} rows to {args.output}.")
    return 1 if unreliable else 0  # What was paid for is written, but no script may go on with it.
