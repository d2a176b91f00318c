"""Rewrite the tables and figures of docs/paper.md, running only the attempts that FOLDER lacks.

After a change to some methods, this rewrites their rows alone, in a fraction of the time:

    python scripts/update_paper_docs.py FOLDER --only default --only gp

With --devices it rewrites only the tables of the emulated chips.
"""

import argparse
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from braket_evqkan import show_progress
from braket_evqkan.display import TextTable
from braket_evqkan.files import write_atomically
from braket_evqkan.options import Payment, RunOptions
from braket_evqkan.paper.attempts import CLASSIFICATION, REFERENCES, run_attempts
from braket_evqkan.paper.reproduce import reproduce, reproduce_on_device
from braket_evqkan.paper.results import device_table
from braket_evqkan.paper.studies import SIZES, STUDIES, ScoredRow, StudySettings, score_rows
from braket_evqkan.paper.tasks import FUNCTIONS

PAGE = Path(__file__).parent.parent / "docs" / "paper.md"
BLOCK = re.compile(r"<!-- begin ([\w-]+) -->\n(.*?)\n\n<!-- end -->", re.DOTALL)
PICTURE = re.compile(r"\]\((figures/paper-([\w-]+\.png))\)")
# The device and shots of each block. Training and emulating the deep circuits is slow.
CHIPS = {
    "rigetti": RunOptions("emulator:rigetti"),
    "rigetti-more": RunOptions("emulator:rigetti", 100_000),
    "ionq": RunOptions("emulator:ionq"),
}
CHIP_SETTINGS = StudySettings(attempts=3)

# A column gives a row's cell, or nothing if the row belongs in another column.
Column = Callable[[ScoredRow], str]


def column(template: str, **where: object) -> Column:
    """`template` filled from the figures of a row that matches, without the words it lacks."""

    def cell(row: ScoredRow) -> str:
        known = {key: value for key, value in row.figures.items() if value is not None}
        if not where.items() <= known.items():
            return ""
        words = [w for w in template.split() if {*re.findall(r"{(\w+)", w)} <= known.keys()]
        return " ".join(words).format(**known)

    return cell


ERROR, ACCURACY = "{mean:.2f} ±{stderr:.2f}", "{accuracy:.3f}"
FITTING = {"Paper": column("{paper_mean:.2f}"), "Ours": column(ERROR)}
CLASSES = {
    "Paper, withdrawn": FITTING["Paper"],
    "Ours": column(ERROR),
    "Accuracy": column(ACCURACY),
}
# A block's name starts with that of its study.
TABLES = {
    "table1": FITTING,
    "table2": CLASSES,
    "table3": {f"`{f}`": column("{mean:.2f} ({paper_mean:.2f})", task=f) for f in FUNCTIONS},
    "table4": CLASSES,
    "layers": {
        "Error on equation 8": column(ERROR, task="equation8"),
        "Accuracy": column(ACCURACY),
    },
    "sizes-error": {f"{n:,}": column("{mean:.2f}", task="equation8", train_size=n) for n in SIZES},
    "sizes-accuracy": {
        f"{n:,}": column(ACCURACY, task=CLASSIFICATION, train_size=n) for n in SIZES
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--redo", action="append", default=[], metavar="METHOD")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", action="append", choices=REFERENCES, metavar="METHOD")
    part.add_argument("--devices", action="store_true")
    parser.add_argument("--jobs", type=int, metavar="N")
    args = parser.parse_args()
    work = {"jobs": args.jobs, "redo": args.redo}
    with show_progress():
        if args.only:
            return rewrite_rows(args.only, args.folder, **work)
        if not args.devices:
            studies = reproduce(list(STUDIES), args.folder, StudySettings(), **work)
            for name, columns in TABLES.items():
                rewrite(name, tabulate(columns, studies[name.split("-")[0]]).markdown())
            for link, name in PICTURE.findall(PAGE.read_text("utf-8")):
                shutil.copyfile(args.folder / name, PAGE.parent / link)
        for name, options in CHIPS.items():
            found = reproduce_on_device(
                args.folder, CHIP_SETTINGS, options, Payment(), jobs=args.jobs
            )
            rewrite(
                name, device_table(str(options.device), *found[:2])._replace(caption="").markdown()
            )


def tabulate(columns: dict[str, Column], rows: Sequence[ScoredRow]) -> TextTable:
    cells = [
        [label, *("".join(cell(r) for r in rows if r.label == label) for cell in columns.values())]
        for label in dict.fromkeys(row.label for row in rows)
    ]
    return TextTable("", ["Method", *columns], cells)


def rewrite_rows(
    methods: Collection[str], folder: Path, jobs: int | None, redo: Collection[str]
) -> None:
    """Replace the lines of methods that are in every table, and in none of the figures."""
    (folder / "attempts").mkdir(parents=True, exist_ok=True)
    blocks = dict(BLOCK.findall(PAGE.read_text("utf-8")))
    studies = {
        name: [row for row in study.rows(StudySettings()) if row.attempts[0].method in methods]
        for name, study in STUDIES.items()
    }
    attempts = [each for rows in studies.values() for row in rows for each in row.attempts]
    outcomes = run_attempts(attempts, folder / "attempts", jobs=jobs, redo=redo)
    for name, columns in TABLES.items():
        rows = score_rows(studies[name.split("-")[0]], outcomes)
        new = tabulate(columns, rows).markdown().strip()
        lines = f"{blocks[name].strip()}\n{new}".split("\n")
        rewrite(name, "\n".join({line.split("|")[1]: line for line in lines}.values()))


def rewrite(name: str, text: str) -> None:
    block = f"<!-- begin {name} -->\n\n{text.strip()}\n\n<!-- end -->"
    page = BLOCK.sub(lambda found: block if found[1] == name else found[0], PAGE.read_text("utf-8"))
    write_atomically(PAGE, page)


if __name__ == "__main__":
    main()
