"""Run the studies and write their tables and figures into a folder."""

import io
import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from braket_evqkan.comparison.hardware import DeviceStudy
from braket_evqkan.comparison.workers import MAX_JOBS
from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.files import PathLike, check_output, write_atomically
from braket_evqkan.options import DEFAULT_SHOTS, Payment, RunOptions
from braket_evqkan.paper.attempts import LABELS, run_attempts
from braket_evqkan.paper.on_device import DeviceRow, measure_rows
from braket_evqkan.paper.results import device_table, draw, lay_out
from braket_evqkan.paper.studies import STUDIES, ScoredRow, StudySettings, score_rows
from braket_evqkan.runs.setup import DeviceSetup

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
    if jobs is not None:
        require_count("The number of jobs", jobs, 1, MAX_JOBS)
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


def reproduce_on_device(
    folder: PathLike,
    settings: StudySettings,
    options: RunOptions,
    payment: Payment,
    *,
    jobs: int | None = None,
    redo: Collection[str] = (),
) -> tuple[list[ScoredRow], list[DeviceRow], DeviceStudy]:
    """Reproduce Table 1, and then measure its quantum methods with `options`, as one run."""
    shots, setup = options.shots or DEFAULT_SHOTS, DeviceSetup.resolve(options, payment)
    asked = asdict(settings) | {"attempts": settings.attempts or 10, "boundary": None}
    study = DeviceStudy(setup, payment, {"work": "table1", "shots": shots, **asked})
    # A folder of its own, so that no other study replaces a paid one's results and records.
    own = Path(folder, re.sub(r"\W+", "-", f"table1 {options.device} {shots}"))
    run_file = own / "run.txt"
    is_ours = study.run and run_file.exists() and run_file.read_text().strip() == study.run.id
    if setup.profile.paid and (own / "results.md").exists() and not is_ours:
        raise InputError(
            f"{own} holds another paid study, which would be lost. Name another folder."
        )
    rows = reproduce(["table1"], folder, settings, jobs=jobs, redo=redo)["table1"]
    measured = measure_rows(rows, Path(folder, "attempts"), own, study, jobs)
    if study.run:
        write_atomically(run_file, f"{study.run.id}\n")
    table = device_table(str(options.device), rows, measured)
    write_atomically(own / "results.md", f"{table.markdown()}\n")
    write_atomically(own / "results.csv", pd.DataFrame(measured).to_csv(index=False))
    return rows, measured, study


def _write(name: str, rows: Sequence[ScoredRow], folder: Path) -> None:
    tables = "\n\n".join(table.markdown() for table in lay_out(name, rows))
    write_atomically(folder / f"{name}.md", f"{tables}\n")
    frame = pd.DataFrame([row.figures for row in rows], dtype=object)
    write_atomically(folder / f"{name}.csv", frame.to_csv(index=False))
    for stem, figure in draw(name, rows).items():
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=80)
        write_atomically(folder / f"{stem}.png", picture.getvalue())
