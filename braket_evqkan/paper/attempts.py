"""The methods in the paper's tables, and seeded attempts with them, which are kept on disk."""

import hashlib
import json
import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from braket_evqkan import __version__
from braket_evqkan.arrays import Array
from braket_evqkan.comparison.workers import in_parallel
from braket_evqkan.documents import Document
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.methods import METHODS, Spec
from braket_evqkan.estimators.trial import FitArguments, Trial
from braket_evqkan.paper.tasks import TABLE_5, Points, classification_task, fitting_task

LABELS = {
    "qnn": "QNN",
    "vqkan": "VQKAN",
    "avqkan": "Adaptive VQKAN",
    "evqkan": "EVQKAN",
    "transposed": "EVQKAN, transposed",
    "kan": "Classical KAN",
    "lstm": "LSTM",
    "default": "Default preset",
    "constant": "Constant",
    "linear": "Linear model",
    "gp": "Gaussian process",
}
PAPER_PRESET = ("evqkan", "transposed")
TRAINED_BY_COBYLA = ("qnn", "vqkan", "avqkan", *PAPER_PRESET)
# Not in the paper; they stand beside its methods in every table.
REFERENCES = ("default", "constant", "linear", "gp")
QUANTUM = ("default", *TRAINED_BY_COBYLA)

_REGISTERED = {name: f"published {name}" for name in LABELS if name not in REFERENCES}
_REGISTERED["default"] = "default preset"


def model_outputs(method: str, model: Any, x: Array) -> Array:
    """What the paper compares with the target. A class probability p counts as 2p - 1."""
    if not hasattr(model, "predict_proba"):
        return model.predict(x)
    if method in PAPER_PRESET:
        return model.decision_function(x)
    return 2 * model.predict_proba(x)[:, 1] - 1


CLASSIFICATION = "classification"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    """`task` is "classification" or one of `FUNCTIONS`; `boundary` is "random" or in `TABLE_5`."""

    method: str
    task: str
    seed: int
    train_size: int
    n_layers: int
    max_iter: int
    boundary: str
    growing_grid: bool

    def points(self) -> Points:
        if self.task != CLASSIFICATION:
            return fitting_task(self.task, seed=self.seed, train_size=self.train_size)
        coefficients = None if self.boundary == "random" else TABLE_5[self.boundary]
        return classification_task(
            seed=self.seed, train_size=self.train_size, coefficients=coefficients
        )

    def model(self) -> Any:
        """An unfitted estimator."""
        spec = Spec(
            self.task == CLASSIFICATION,
            self.seed,
            layers=self.n_layers,
            max_iter=self.max_iter,
            growing_grid=self.growing_grid,
        )
        return METHODS[_REGISTERED.get(self.method, self.method)].make(spec)

    @property
    def keeps_model(self) -> bool:
        """Whether the trained model is stored too, so that a device can measure it later."""
        return self.method in QUANTUM and self.task == "equation8"

    def file_name(self) -> str:
        """The same only for the same estimator, points and releases, whichever table asks."""
        digest = hashlib.sha256(json.dumps([repr(self.model()), _releases()]).encode())
        for array in self.points():
            digest.update(array.tobytes())
        return f"{self.method}-{digest.hexdigest()[:32]}.json"


@dataclass(frozen=True)
class AttemptResult:
    """The outputs at the test points, and the CPU time of the fit.

    After COBYLA, `descent` is `[trial, lowest loss so far]` at each gain and at the last trial.
    """

    outputs: list[float]
    cpu_seconds: float
    descent: list[list[float]]
    n_params: int | None


class _AttemptFile(Document):
    KIND, MAX_BYTES = "attempt", 100_000_000

    attempt: Attempt
    releases: dict[str, str]
    outcome: AttemptResult


def model_path(attempt_path: Path) -> Path:
    return attempt_path.with_suffix(".model.json")


def run_attempt(attempt: Attempt, save_to: Path | None = None) -> AttemptResult:
    x_train, y_train, x_test, _ = attempt.points()
    if attempt.task == CLASSIFICATION and np.ptp(y_train) == 0:
        # A classifier refuses a single class, so every method answers with the label that it saw.
        return AttemptResult([float(y_train[0])] * len(x_test), 0.0, [], None)
    model, _, _, seconds = Trial.of(
        attempt.model(), FitArguments(x_train, y_train), attempt.task == CLASSIFICATION
    )
    outputs = model_outputs(attempt.method, model, x_test)
    if save_to:
        model.save(save_to)
    descent = _descent(model.history_) if attempt.method in TRAINED_BY_COBYLA else []
    n_params = len(model.params_) if hasattr(model, "params_") else None
    return AttemptResult(outputs.tolist(), seconds, descent, n_params)


def run_attempts(
    attempts: Iterable[Attempt], folder: Path, *, jobs: int | None, redo: Collection[str] = ()
) -> dict[Attempt, AttemptResult]:
    """Run those attempts that `folder` does not hold yet, and all of the methods in `redo`."""
    paths = {attempt: folder / attempt.file_name() for attempt in attempts}
    distinct = {path: attempt for attempt, path in paths.items()}
    for path, attempt in distinct.items():
        if attempt.method in redo or (attempt.keeps_model and not model_path(path).exists()):
            path.unlink(missing_ok=True)
    outcomes = {path: outcome for path in distinct if (outcome := _stored(path))}
    waiting = [path for path in distinct if path not in outcomes]
    log.info(f"{len(waiting):,} attempts to run; {len(outcomes):,} already finished in {folder}.")
    work = [(distinct[path], path) for path in waiting]
    outcomes.update(zip(waiting, in_parallel(_run_and_store, work, jobs, "attempts"), strict=True))
    return {attempt: outcomes[path] for attempt, path in paths.items()}


def _run_and_store(work: tuple[Attempt, Path]) -> AttemptResult:
    attempt, path = work
    outcome = run_attempt(attempt, model_path(path) if attempt.keeps_model else None)
    _AttemptFile(attempt=attempt, releases=_releases(), outcome=outcome).write(path)
    return outcome


def _stored(path: Path) -> AttemptResult | None:
    if not path.exists():
        return None
    try:
        return _AttemptFile.read(path).outcome
    except InputError:
        log.warning(f"{path} is damaged, so its attempt runs again.")
        return None


def _descent(history: list[dict[str, Any]]) -> list[list[float]]:
    lowest = np.minimum.accumulate([entry["loss"] for entry in history])
    trials = np.union1d([0, len(lowest) - 1], np.flatnonzero(np.diff(lowest)) + 1)
    return [[int(trial) + 1, float(lowest[trial])] for trial in trials]


@cache
def _releases() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "scipy", "scikit-learn")}
    return {"braket-evqkan": __version__, **libraries}
