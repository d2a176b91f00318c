"""Rewrite the tables and figures of docs/paper.md from a full run of `evqkan reproduce`.

Only the attempts that FOLDER lacks are run. After a change to the default preset:

    python scripts/update_paper_docs.py FOLDER --redo default
"""

import argparse
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from braket_evqkan import show_progress
from braket_evqkan.files import write_atomically
from braket_evqkan.paper.reproduce import reproduce
from braket_evqkan.paper.results import TextTable
from braket_evqkan.paper.studies import STUDIES, ScoredRow, StudySettings

PAGE = Path(__file__).parent.parent / "docs" / "paper.md"
BLOCK = re.compile(r"<!-- begin (\w+) -->\n.*?<!-- end -->", re.DOTALL)
PICTURE = re.compile(r"\]\((figures/paper-([\w-]+\.png))\)")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--redo", action="append", default=[], metavar="METHOD")
    parser.add_argument("--jobs", type=int, metavar="N")
    args = parser.parse_args()
    with show_progress():
        studies = reproduce(
            list(STUDIES), args.folder, StudySettings(), jobs=args.jobs, redo=args.redo
        )

    blocks = {name: (args.folder / f"{name}.md").read_text("utf-8") for name in studies}
    blocks["time"] = time_table(studies).markdown() + "\n"
    page = BLOCK.sub(
        lambda found: f"<!-- begin {found[1]} -->\n{blocks[found[1]]}\n<!-- end -->",
        PAGE.read_text("utf-8"),
    )
    write_atomically(PAGE, page)
    for link, name in PICTURE.findall(page):
        shutil.copyfile(args.folder / name, PAGE.parent / link)


def time_table(studies: Mapping[str, Sequence[ScoredRow]]) -> TextTable:
    # Studies that share an attempt hold the same object, and it is run once.
    seconds = {
        name: {id(outcome): outcome.cpu_seconds for row in rows for outcome in row.outcomes}
        for name, rows in studies.items()
    }
    seconds["all"] = {key: value for fits in seconds.values() for key, value in fits.items()}
    cells = [
        [f"`{name}`", f"{len(fits):,}", f"{sum(fits.values()) / 60:.1f}"]
        for name, fits in seconds.items()
    ]
    caption = "The time of all fits, added up over the cores. Studies share many attempts."
    return TextTable(caption, ["Study", "Fits", "CPU minutes"], cells)


if __name__ == "__main__":
    main()
