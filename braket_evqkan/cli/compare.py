"""Compare EVQKAN with other quantum models and with classical ones, on the same splits of a table.

With --device, each quantum method also runs there for the same dollars. The folder gets the
results, splits, models, run records, figures and one page.
"""

import argparse
import shlex
import textwrap
from itertools import chain

from braket_evqkan.cli.fit import read_training, with_roles
from braket_evqkan.cli.options import PAYING, add_flags, typed_options, whole_number
from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.cli.table_options import (
    DATA_HELP,
    about_file,
    add_columns_option,
    add_table_options,
)
from braket_evqkan.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="TABLE", nargs="?", help=DATA_HELP)
    add_columns_option(parser, "--target", "the column to predict")
    parser.add_argument("-o", "--output", metavar="FOLDER", help="where the study is written")
    parser.add_argument(
        "--redraw", metavar="FOLDER", help="only draw a study's figures and page again, offline"
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="any of unentangled, paper, qnn, vqkan, avqkan, splines, linear, boosting, gp, mlp, "
        "svm and constant, to set beside evqkan (default: all but avqkan)",
    )
    parser.add_argument(
        "--seeds", type=int, default=5, metavar="N", help="random splits (default: %(default)s)"
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the first seed (default: 0)"
    )
    for name, summary in [
        ("qubits", "the qubits of the methods that are EVQKANs"),
        ("layers", "the layers of every quantum method"),
        ("shots", "each method gets the dollars that EVQKAN costs at N shots a row"),
    ]:
        parser.add_argument(
            f"--{name}",
            type=_numbers,
            nargs="+",
            action="extend",
            metavar="N",
            help=f"{summary}; give several for a sweep",
        )
    parser.add_argument(
        "--effort", type=int, default=1, metavar="N", help="train the rivals N times as long"
    )
    parser.add_argument("--device", help="also run the quantum methods here, as in evqkan predict")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="only show each method's price on the device, and the total",
    )
    parser.add_argument("--task", choices=["regression", "classification"], help="as in evqkan fit")
    parser.add_argument("--group", metavar="COLUMN", help="as in evqkan fit")
    parser.add_argument("--jobs", type=int, metavar="N", help="processes (default: one a core)")
    add_json_option(parser)
    add_flags(parser, ["copies", *PAYING])
    add_table_options(parser)
    parser.set_defaults(weight=None, order_by=None)


def _numbers(text: str) -> list[int]:
    """What every other command reads as one number is one. Otherwise commas part numbers.

    >>> _numbers("1,2,3"), _numbers("2,500"), _numbers("250,1000")
    ([1, 2, 3], [2500], [250, 1000])
    """
    try:
        return [whole_number(text)]
    except argparse.ArgumentTypeError:
        if ",0" in text:  # Such as 1,000,4,000.
            raise
        return [*map(whole_number, text.split(","))]


def run(args: argparse.Namespace) -> int:
    from braket_evqkan.comparison.contest import DEFAULT_METHODS, compare
    from braket_evqkan.comparison.page import draw
    from braket_evqkan.comparison.sentences import on_money
    from braket_evqkan.comparison.study import Study
    from braket_evqkan.comparison.text_tables import failure_table, price_table, score_tables

    if args.redraw:
        draw(Study.read(args.redraw), args.redraw)
        note(f"Drew the figures and index.html in {args.redraw}.")
        return 0
    if not (args.data and args.target and (args.output or args.dry_run)):
        raise InputError("Give a table, --target COLUMN and -o FOLDER, or else --redraw FOLDER.")
    with about_file(args.data):
        X, y, classify, _ = read_training(args)
        rows = with_roles(X, y, args)[0]
    study = compare(
        rows.X,
        rows.y,
        [name for each in args.methods or DEFAULT_METHODS for name in each.split(",")],
        device=args.device,
        seeds=args.seeds,
        seed=args.seed,
        effort=args.effort,
        real_values=args.real_values,
        dry_run=args.dry_run,
        task="classification" if classify else "regression",
        groups=rows.groups,
        folder=args.output,
        jobs=args.jobs,
        command=shlex.join(["evqkan", *args.words]),
        qubits=args.qubits and [*chain(*args.qubits)],
        layers=args.layers and [*chain(*args.layers)],
        shots=args.shots and [*chain(*args.shots)],
        **typed_options(args, ["copies", *PAYING]),
    )
    tables, sentences = score_tables(study), study.summary
    if args.dry_run:
        tables, sentences = (
            [price_table(study), failure_table(study)],
            on_money(study.about) or [f"{args.device} is free."],
        )
    if args.json:
        lines = study.table.astype(object).where(study.table.notna(), None).to_dict("records")
        print_json({"about": study.about.model_dump(), "summary": sentences, "table": lines})
    else:
        for table in (each for each in tables if each.cells):
            print(textwrap.fill(table.caption, 100))
            print_table(table.header, table.cells)
            print()
        print("\n".join(textwrap.fill(sentence, 100) for sentence in sentences))
    if not args.dry_run:
        note(f"Wrote the study to {args.output}. Open its index.html.")
    return int(study.about.unfinished)
