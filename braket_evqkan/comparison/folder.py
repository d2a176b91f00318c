"""A study's folder: what may be replaced in it, and writing it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from braket_evqkan.comparison.entries import Entry
from braket_evqkan.comparison.study import STUDY_FILE, Study
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.rivals.on_tables import ScaledRival
from braket_evqkan.estimators.trial import Fold
from braket_evqkan.files import PathLike
from braket_evqkan.model.file import ModelFile
from braket_evqkan.tables import write_table

_OURS = ("results.csv", "predictions.csv", "splits.csv", "index.html", "tables.tex")
_FIGURES = ("differences", "dollars", "layers", "qubits")


def checked_folder(folder: PathLike, run: str | None) -> Path:
    """A free study in it is replaced, but no other file of those names, and no paid study but
    that of the same `run`."""
    home = Path(folder)
    if home.exists() and not home.is_dir():
        raise InputError(f"{home} is a file. Name a folder for the study.")
    taken = [path.name for path in home.glob("*") if path.name in _OURS or path.stem in _FIGURES]
    if not (home / STUDY_FILE).exists():
        if taken:
            raise InputError(f"{home} has a {taken[0]} that is not a study's. Name another folder.")
    elif (about := Study.read(home).about).paid and not (run and about.run == run):
        raise InputError(
            f"{home} holds another study, which was paid for on {about.device} and would be lost. "
            "Name another folder. That one was made by release "
            f"{about.versions.get('braket-evqkan')}"
            + (f", with: {about.command}" if about.command else ".")
        )
    return home


def archive(
    study: Study,
    home: Path,
    folds: dict[int, Fold],
    entries: Sequence[Entry],
    predictions: pd.DataFrame,
) -> None:
    from braket_evqkan.comparison.page import draw  # It loads Matplotlib.

    study.write(home)
    write_table(predictions, home / "predictions.csv")
    rows = np.arange(study.about.rows)
    sides = {
        f"seed_{k}": np.where(np.isin(rows, f.held), "test", "train") for k, f in folds.items()
    }
    write_table(pd.DataFrame({"row": rows} | sides), home / "splits.csv")
    named = {f"{entry.method}-seed{entry.seed}": entry.predictor for entry in entries}
    kept = {
        f"{name}-{budget:.0f}" for name in named for budget in {*study.results["budget"].dropna()}
    }
    for path in [*home.glob("models/*q-*l-seed*.json"), *home.glob("records/*q-*l-seed*.json")]:
        if path.stem not in kept:
            path.unlink()
    for name, predictor in named.items():
        if isinstance(predictor, ScaledRival):
            predictor.save(home / "models" / f"{name}.json")
        else:
            ModelFile.model_validate(predictor.stored()).write(home / "models" / f"{name}.json")
    draw(study, home)
