"""Run the studies and write their tables and figures into a folder."""

import io
import logging
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
from joblib import cpu_count

from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.files import PathLike, check_output, write_atomically
from braket_evqkan.paper.attempts import LABELS, run_attempts
from braket_evqkan.paper.results import draw, lay_out
from braket_evqkan.paper.studies import STUDIES, ScoredRow, StudySettings, score_rows

MAX_JOBS = 256

log = logging.getLogger(__name__)


def reproduce(
    studies: Sequence[str],
    folder: PathLike,
    settings: StudySettings,
    *,
    jobs: int | None = None,
    redo: Collection[str] = (),
) -> dict[str, list[ScoredRow]]:
    """Write each study's `.md`, `.csv` and `.png` files, and return its rows.

    Attempts that `folder` already holds are not run again, unless their method is in `redo`.
    `jobs` of them run at once; by default, one for each core.
    """
    rows = {n: STUDIES[require_choice("The study", n, STUDIES)].rows(settings) for n in studies}
    for method in redo:
        require_choice("The method to redo", method, LABELS)
    jobs = cpu_count() if jobs is None else require_count("The number of jobs", jobs, 1, MAX_JOBS)
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the results.")
    (folder / "attempts").mkdir(parents=True, exist_ok=True)
    for name in rows:
        check_output(folder / f"{name}.md")

    attempts = [attempt for study in rows.values() for row in study for attempt in row.attempts]
    outcomes = run_attempts(attempts, folder / "attempts", jobs=jobs, redo=redo)
    scored = {name: score_rows(study, outcomes) for name, study in rows.items()}
    for name, study in scored.items():
        _write(name, study, folder)
    log.info(f"Wrote the tables and figures to {folder}.")
    return scored


def _write(name: str, rows: Sequence[ScoredRow], folder: Path) -> None:
    tables = "\n\n".join(table.markdown() for table in lay_out(name, rows))
    write_atomically(folder / f"{name}.md", f"{tables}\n")
    frame = pd.DataFrame([row.figures for row in rows], dtype=object)
    write_atomically(folder / f"{name}.csv", frame.to_csv(index=False))
    for stem, figure in draw(name, rows).items():
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=80)
        write_atomically(folder / f"{stem}.png", picture.getvalue())
