"""Reproduce the paper's tables and figures, beside the default preset and classical baselines.

Everything is simulated on this computer and costs nothing. Finished attempts are kept in the
output folder, so the same command goes on where an interrupted run stopped.
"""

import argparse
from dataclasses import asdict

from braket_evqkan.cli.output import add_json_option, print_json, print_table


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
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from braket_evqkan.paper.reproduce import reproduce
    from braket_evqkan.paper.results import lay_out
    from braket_evqkan.paper.studies import STUDIES, StudySettings

    settings = StudySettings(
        args.attempts, args.train_size, args.max_iter, args.boundary, args.growing_grid
    )
    names = list(STUDIES) if args.study == "all" else [args.study]
    try:
        studies = reproduce(names, args.output, settings, jobs=args.jobs, redo=args.redo)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(
            f"Interrupted. The finished attempts are in {args.output}: run the command again"
            f"{', without --redo,' if args.redo else ''} to go on."
        ) from None
    if args.json:
        figures = {name: [row.figures for row in rows] for name, rows in studies.items()}
        print_json({"settings": asdict(settings), **figures})
        return
    for name, rows in studies.items():
        print(f"{STUDIES[name].title}\n")
        for table in lay_out(name, rows):
            print(table.caption)
            print_table(table.header, table.cells)
            print()
