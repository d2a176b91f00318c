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

# The columns of the printed table, and how each is written.
_SHOWN = {
    "qubits": "{:.0f}",
    "layers": "{:.0f}",
    "budget": "{:,.0f}",
    "exact_error": "{:.3g}",
    "difference": "{:+.2g}",
    "low": "{:+.2g}",
    "high": "{:+.2g}",
    "device_error": "{:.3g}",
    "coverage": "{:.0%}",
    "two_qubit_gates": "{:.0f}",
    "shots": "{:,.0f}",
    "price": "${:,.2f}",
    "bill": "${:,.2f}",
}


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
        help="any of unentangled, paper, qnn, vqkan, avqkan, linear, boosting, gp and constant, to "
        "set beside evqkan (default: all but avqkan)",
    )
    parser.add_argument(
        "--seeds", type=int, default=5, metavar="N", help="random splits (default: %(default)s)"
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
    parser.add_argument("--task", choices=["regression", "classification"], help="as in evqkan fit")
    parser.add_argument("--group", metavar="COLUMN", help="as in evqkan fit")
    parser.add_argument("--jobs", type=int, metavar="N", help="processes (default: one a core)")
    add_json_option(parser)
    add_flags(parser, ["copies", *PAYING])
    add_table_options(parser)
    parser.set_defaults(weight=None, order_by=None)


def _numbers(text: str) -> list[int]:
    """Commas part numbers, unless they group the digits of one.

    >>> _numbers("1,2,3"), _numbers("4,000"), _numbers("250,1000")
    ([1, 2, 3], [4000], [250, 1000])
    """
    parts = text.split(",")
    if any(part.startswith("0") for part in parts[1:]):
        return [whole_number(text)]
    return [*map(whole_number, parts)]


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from braket_evqkan.comparison.contest import DEFAULT_METHODS, compare
    from braket_evqkan.comparison.hardware import CHIP_FAILED
    from braket_evqkan.comparison.page import draw
    from braket_evqkan.comparison.study import Study

    if args.redraw:
        draw(Study.read(args.redraw), args.redraw)
        note(f"Drew the figures and index.html in {args.redraw}.")
        return 0
    if not (args.data and args.target and args.output):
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
        effort=args.effort,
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
    table = study.table
    if args.json:
        lines = table.astype(object).where(table.notna(), None).to_dict("records")
        print_json({"about": study.about.model_dump(), "summary": study.summary, "table": lines})
    else:
        shown = {name: form for name, form in _SHOWN.items() if table[name].notna().any()}
        table = table.assign(
            **{name: np.ceil(table[name] * 100 - 1e-6) / 100 for name in ("price", "bill")}
        )
        cells = [table[name].map(form.format, "ignore").fillna("") for name, form in shown.items()]
        header = ["method", *(name.replace("_", " ") for name in shown)]
        print_table(header, zip(table["method"], *cells, strict=True))
        print("\ndifference: the exact error less EVQKAN's; low and high: its 95% interval.\n")
        print("\n".join(textwrap.fill(sentence, 100) for sentence in study.summary))
    note(f"Wrote the study to {args.output}. Open its index.html.")
    return int(study.about.paid and study.results["status"].eq(CHIP_FAILED).any())
