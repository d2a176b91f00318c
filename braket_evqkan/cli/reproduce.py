"""Reproduce the paper's tables and figures, beside the default preset and classical baselines.

Training is simulated on this computer and costs nothing. With --device, table1 then measures its
quantum methods' test points there. Finished attempts are kept in the output folder, so the same
command goes on where an interrupted run stopped.
"""

import argparse
from dataclasses import asdict

from braket_evqkan.cli.options import PAYING, add_flags, typed_options
from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.errors import InputError
from braket_evqkan.money import dollars
from braket_evqkan.options import DEFAULT_SHOTS, RunOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "study",
        nargs="?",
        default="all",
        choices=["table1", "table2", "table3", "table4", "layers", "sizes", "all"],
        help="a table of the paper, error against depth or against training size, or all "
        "(the default; it can take an hour on two cores)",
    )
    parser.add_argument(
        "-o",
        "--output",
        default="paper-results",
        metavar="FOLDER",
        help="where tables, figures and finished attempts go (default: %(default)s)",
    )
    parser.add_argument(
        "--attempts",
        type=int,
        metavar="N",
        help="seeded attempts for each row (default: 10, and in sizes 50 for all but the paper "
        "preset)",
    )
    parser.add_argument(
        "--train-size",
        type=int,
        default=10,
        metavar="N",
        help="training points, in every study but sizes (default: %(default)s)",
    )
    parser.add_argument(
        "--max-iter",
        type=int,
        default=1000,
        metavar="N",
        help="COBYLA's trials for a fit, or for an epoch of Adaptive VQKAN (default: %(default)s)",
    )
    parser.add_argument(
        "--boundary",
        default="random",
        metavar="NAME",
        help="random (the default) draws a boundary for each attempt; qnn, vqkan, avqkan, evqkan "
        "or transposed gives every method that row of the paper's Table 5",
    )
    parser.add_argument(
        "--growing-grid",
        action="store_true",
        help="sample the paper preset's splines at 4(trial + 2) points, not directly",
    )
    parser.add_argument(
        "--redo",
        action="append",
        default=[],
        metavar="METHOD",
        help="run a method's finished attempts again, as after editing its code; may be repeated",
    )
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="attempts run at once (default: one for each core)"
    )
    parser.add_argument(
        "--device",
        help="measure table1's trained quantum methods there, such as on emulator:rigetti (free) "
        "or rigetti (paid)",
    )
    parser.add_argument(
        "--shots",
        type=int,
        metavar="N",
        help="the default preset's shots for each test point; every method gets the dollars that "
        f"those cost, or more if one needs it (default: {DEFAULT_SHOTS:,})",
    )
    add_flags(parser, PAYING)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    from braket_evqkan.options import Payment
    from braket_evqkan.paper.reproduce import reproduce, reproduce_on_device
    from braket_evqkan.paper.results import device_table, lay_out
    from braket_evqkan.paper.studies import STUDIES, StudySettings

    settings = StudySettings(
        args.attempts, args.train_size, args.max_iter, args.boundary, args.growing_grid
    )
    names = list(STUDIES) if args.study == "all" else [args.study]
    paying, work = typed_options(args, PAYING), {"jobs": args.jobs, "redo": args.redo}
    measured, paid, status = None, None, 0
    if args.device is None and (paying or args.shots is not None):
        raise InputError("Shots and payment are for a run on a device. Add --device.")
    if args.device is not None and args.study != "table1":
        raise InputError("Only Table 1 runs on a device. Write: evqkan reproduce table1 --device")
    try:
        if args.device is None:
            studies = reproduce(names, args.output, settings, **work)
        else:
            terms = RunOptions(args.device, args.shots), Payment(**paying)
            rows, measured, on_device = reproduce_on_device(args.output, settings, *terms, **work)
            studies, paid, status = {"table1": rows}, on_device.run, int(on_device.is_unfinished)
    except KeyboardInterrupt as interruption:
        raise KeyboardInterrupt(
            f"Interrupted. The finished attempts are in {args.output}: run the command again"
            f"{', without --redo,' if args.redo else ''} to go on."
            + str(interruption).removeprefix("Interrupted.")  # Where a paid run stands.
        ) from None
    if paid:
        note(f"The whole bill is {dollars(paid.spent)}, for run {paid.id}.")
    if args.json:
        figures = {name: [row.figures for row in rows] for name, rows in studies.items()}
        if measured:
            figures["device"] = [row._asdict() for row in measured]
        print_json({"settings": asdict(settings), **figures})
        return status
    for name, rows in studies.items():
        print(f"{STUDIES[name].title}\n")
        more = [device_table(args.device, rows, measured)] if measured else []
        for table in lay_out(name, rows) + more:
            print(table.caption)
            print_table(table.header, table.cells)
            print()
    return status
