"""Rewrite the tables and figures of docs/paper.md from a full run of `evqkan reproduce`.

Only the attempts that FOLDER lacks are run. After a change to the default preset, this rewrites
its rows alone, in a fraction of the time:

    python scripts/update_paper_docs.py FOLDER --only default
"""

import argparse
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from braket_evqkan import show_progress
from braket_evqkan.files import write_atomically
from braket_evqkan.paper.attempts import LABELS, REFERENCES, run_attempts
from braket_evqkan.paper.reproduce import reproduce
from braket_evqkan.paper.results import TextTable, lay_out
from braket_evqkan.paper.studies import STUDIES, ScoredRow, StudySettings, score_rows

PAGE = Path(__file__).parent.parent / "docs" / "paper.md"
BLOCK = re.compile(r"<!-- begin (\w+) -->\n.*?<!-- end -->", re.DOTALL)
PICTURE = re.compile(r"\]\((figures/paper-([\w-]+\.png))\)")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--redo", action="append", default=[], metavar="METHOD")
    parser.add_argument("--only", choices=REFERENCES, metavar="METHOD")
    parser.add_argument("--jobs", type=int, metavar="N")
    args = parser.parse_args()
    if args.only:
        return rewrite_rows(args.only, args.folder, args.jobs or 1)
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


def rewrite_rows(method: str, folder: Path, jobs: int) -> None:
    """Replace the line of a method that has one in every table, and is in none of the figures."""
    lines = {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, study in STUDIES.items():
        rows = [row for row in study.rows(StudySettings()) if row.attempts[0].method == method]
        outcomes = run_attempts([each for row in rows for each in row.attempts], folder, jobs=jobs)
        tables = lay_out(name, score_rows(rows, outcomes))
        lines[name] = iter([dict(zip(t.header, t.cells[0], strict=True)) for t in tables])

    def rewritten(block: re.Match[str]) -> str:
        text, header = block[0].split("\n"), []
        for number, line in enumerate(text):
            if line.startswith("| Method |"):
                header = [cell.strip() for cell in line.strip("|").split("|")]
            elif line.startswith(f"| {LABELS[method]} |"):
                cells = next(lines[block[1]])
                text[number] = f"| {' | '.join(cells.get(name, '') for name in header)} |"
        return "\n".join(text)

    write_atomically(PAGE, BLOCK.sub(rewritten, PAGE.read_text("utf-8")))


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
