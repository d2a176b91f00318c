"""A finished comparison: its results, their paired differences, and its files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from braket_evqkan.comparison.sentences import REFERENCE, SETTING, About, summary
from braket_evqkan.display import Displayed, View
from braket_evqkan.documents import Document
from braket_evqkan.files import PathLike
from braket_evqkan.measurement.estimate import Z95
from braket_evqkan.tables import write_table

FIGURES = ["exact_error", "device_error", "coverage", "two_qubit_gates", "shots", "price", "bill"]
FIGURES += ["entanglement", "n_params", "fit_seconds"]
# The first two of each are for amounts, and the others for classes.
SCORES = [
    f"{at}_{name}"
    for at in ("exact", "device")
    for name in ("r2", "mae", "log_loss", "balanced_accuracy")
]
_MORE = ["training_error", "lost_rows", *SCORES, "exact_row_stderr", "device_row_stderr"]
COLUMNS = ["method", "kind", *SETTING[1:], "seed", *FIGURES, "status", *_MORE, "chosen"]
STUDY_FILE, RESULTS_FILE = "study.json", "results.csv"
# Each error, with the prefix of the columns that hold its difference.
ERRORS = {"exact_error": "", "device_error": "device_"}

Row = dict[str, int | float | str | None]


class _StudyFile(Document):
    """The results stand here as they are. In the CSV file, text is made safe for spreadsheets."""

    KIND, MAX_BYTES = "study", 2**28

    about: About
    results: list[Row]


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """What `compare` found.

    Attributes:
        results: A row for each method, setting and seed. docs/compare.md describes the columns.
        about: The target, the measure of error, the methods, the device, the bill and the versions.
    """

    results: pd.DataFrame
    about: About

    @classmethod
    def read(cls, folder: PathLike) -> Self:
        """Open the study that `compare` wrote into `folder`."""
        stored = _StudyFile.read(Path(folder, STUDY_FILE))
        return cls(results_frame(stored.results), stored.about)

    def write(self, folder: PathLike) -> None:
        """Write the results into `folder`, which must exist."""
        rows = self.results.astype(object).where(self.results.notna(), None).to_dict("records")
        _StudyFile.parse({"about": self.about, "results": rows}, "The study").write(
            Path(folder, STUDY_FILE)
        )
        whole = [*SETTING[1:], "two_qubit_gates", "shots", "n_params", "lost_rows"]
        for_amounts = self.about.measure == "RMSE"
        other_task = [name for name in SCORES if name.endswith(("r2", "mae")) != for_amounts]
        shown = self.results.astype(dict.fromkeys(whole, "Int64")).drop(columns=other_task)
        write_table(shown, Path(folder, RESULTS_FILE))

    @cached_property
    def table(self) -> pd.DataFrame:
        """Means over the seeds, for each method and setting.

        `difference` is the method's exact error less EVQKAN's on the same rows, and `low` and
        `high` are its 95% interval. The columns that begin with `device_` say the same of the
        device. `failed` counts the seeds that have no full result, and `is_reference` marks the
        EVQKAN that the others are held against.
        """
        results, lines = with_classical(self.results), []
        labels = pd.Series(references(results), results.index)
        theirs = results.reindex(labels).set_axis(results.index)
        for setting, rows in self.results.groupby(SETTING, sort=False, dropna=False):
            line = dict(zip(SETTING, setting, strict=True)) | {"kind": rows["kind"].iloc[0]}
            line |= rows[[*FIGURES, "training_error", *SCORES]].mean().to_dict()
            line |= {"failed": (rows["status"] != "ok").sum()}
            line |= {"is_reference": (labels[rows.index] == rows.index).all()}
            for error, prefix in ERRORS.items():
                differences = (results[error] - theirs[error])[rows.index].dropna()
                names = (f"{prefix}{name}" for name in ("difference", "low", "high"))
                row_stderr = rows[error.replace("error", "row_stderr")]
                line |= zip(names, self._interval(differences, row_stderr), strict=True)
            lines.append(line)
        return pd.DataFrame(lines)

    @property
    def summary(self) -> list[str]:
        """What the data support, in sentences."""
        return summary(self.about, self.results, self.table)

    def _interval(
        self, differences: pd.Series, row_stderr: pd.Series
    ) -> tuple[float, float, float]:
        """Student's, widened because the splits share their rows (Nadeau and Bengio, 2003).

        A few splits may agree by chance, so their spread counts as no less than the test rows of
        one split leave open.
        """
        n, mean = len(differences), differences.mean()
        if n < 2:
            return mean, np.nan, np.nan
        overlap = self.about.test_rows / (self.about.rows - self.about.test_rows)
        least = Z95 * np.sqrt((row_stderr**2).mean())
        half = np.fmax(stdtrit(n - 1, 0.975) * differences.std(), least) * np.sqrt(1 / n + overlap)
        return mean, mean - half, mean + half

    def _view(self) -> View:
        headline, *rest = self.summary
        return View(headline, self.table.dropna(axis=1, how="all"), rest)


def results_frame(rows: list[Row]) -> pd.DataFrame:
    numbers = dict.fromkeys([*SETTING[1:], *FIGURES, *_MORE], float)
    frame = pd.DataFrame(rows, columns=COLUMNS).astype(numbers)
    return frame.assign(chosen=[row.get("chosen") or "" for row in rows])


def references(results: pd.DataFrame) -> list[int]:
    """For each row, the label of EVQKAN's row that it is held against, or -1.

    That has the same seed, and the same setting where EVQKAN has it and else its first, which is
    the nearest to its default. EVQKAN's own other sizes are held against that.
    """
    ours = results[results["method"] == REFERENCE].fillna(0)
    labels = dict(
        zip(ours[["seed", *SETTING[1:]]].itertuples(False, None), ours.index, strict=True)
    )
    own = {name: ours[name].unique() for name in SETTING[1:]}
    found = []
    for row in results.to_dict("records"):
        shared = ["budget"] if row["method"] == REFERENCE else own
        setting = (row[n] if n in shared and row[n] in own[n] else own[n][0] for n in own)
        found.append(labels.get((row["seed"], *setting), -1))
    return found


def with_classical(rows: pd.DataFrame) -> pd.DataFrame:
    """A classical method needs no device, so its exact error stands beside those from one."""
    classical = rows["kind"] == "classical"
    return rows.assign(device_error=rows["device_error"].mask(classical, rows["exact_error"]))
