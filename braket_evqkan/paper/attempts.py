"""Train one method on one set of points, many such attempts at once, and keep what is finished."""

import hashlib
import json
import logging
import time
import warnings
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from braket_evqkan import __version__
from braket_evqkan.errors import InputError
from braket_evqkan.files import read_document, write_document
from braket_evqkan.paper.methods import TRAINED_BY_COBYLA, build_model, model_outputs
from braket_evqkan.paper.tasks import TABLE_5, Task, classification_task, fitting_task
from braket_evqkan.progress import progress, show_progress

CLASSIFICATION = "classification"
_KIND, _VERSION, _MAX_BYTES = "attempt", 1, 100_000_000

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

    def points(self) -> Task:
        if self.task != CLASSIFICATION:
            return fitting_task(self.task, seed=self.seed, train_size=self.train_size)
        coefficients = None if self.boundary == "random" else TABLE_5[self.boundary]
        return classification_task(
            seed=self.seed, train_size=self.train_size, coefficients=coefficients
        )

    def model(self) -> Any:
        return build_model(
            self.method,
            classify=self.task == CLASSIFICATION,
            seed=self.seed,
            n_layers=self.n_layers,
            max_iter=self.max_iter,
            growing_grid=self.growing_grid,
        )

    def file_name(self) -> str:
        """The same only for the same estimator, points and releases, whichever table asks."""
        digest = hashlib.sha256(json.dumps([repr(self.model()), _releases()]).encode())
        for array in self.points():
            digest.update(array.tobytes())
        return f"{self.method}-{digest.hexdigest()[:32]}.json"


@dataclass(frozen=True)
class Outcome:
    """The outputs at the test points, and the CPU time of the fit.

    After COBYLA, `descent` is `[trial, lowest loss so far]` at each gain and at the last trial.
    """

    outputs: list[float]
    cpu_seconds: float
    descent: list[list[float]]
    n_params: int | None


def run_attempt(attempt: Attempt) -> Outcome:
    x_train, y_train, x_test, _ = attempt.points()
    if attempt.task == CLASSIFICATION and np.ptp(y_train) == 0:
        # A classifier refuses a single class, so every method answers with the label that it saw.
        return Outcome([float(y_train[0])] * len(x_test), 0.0, [], None)
    model = attempt.model()
    with threadpool_limits(1), show_progress(False), warnings.catch_warnings():
        # Noise-free targets push a Gaussian process to the bounds of its kernel.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "overflow", module="sklearn.gaussian_process")
        started = time.process_time()
        model.fit(x_train, y_train)
        seconds = time.process_time() - started
        outputs = model_outputs(attempt.method, model, x_test)
    descent = _descent(model.history_) if attempt.method in TRAINED_BY_COBYLA else []
    n_params = len(model.params_) if hasattr(model, "params_") else None
    return Outcome(outputs.tolist(), seconds, descent, n_params)


def run_attempts(
    attempts: Iterable[Attempt], folder: Path, *, jobs: int, redo: Collection[str] = ()
) -> dict[Attempt, Outcome]:
    """Run those attempts that `folder` does not hold yet, and all of the methods in `redo`."""
    paths = {attempt: folder / attempt.file_name() for attempt in attempts}
    distinct = {path: attempt for attempt, path in paths.items()}
    for path, attempt in distinct.items():
        if attempt.method in redo:
            path.unlink(missing_ok=True)
    outcomes = {path: outcome for path in distinct if (outcome := _stored(path))}
    waiting = [path for path in distinct if path not in outcomes]
    log.info(f"{len(waiting):,} attempts to run; {len(outcomes):,} already finished in {folder}.")
    workers = Parallel(jobs if waiting else 1, return_as="generator_unordered", batch_size=1)
    with progress("attempts", len(waiting)) as advance:
        for path, outcome in workers(delayed(_run_and_store)(distinct[p], p) for p in waiting):
            outcomes[path] = outcome
            advance(1)
    return {attempt: outcomes[path] for attempt, path in paths.items()}


def _run_and_store(attempt: Attempt, path: Path) -> tuple[Path, Outcome]:
    outcome = run_attempt(attempt)
    body = {"attempt": asdict(attempt), "releases": _releases(), "outcome": asdict(outcome)}
    write_document(path, _KIND, _VERSION, body)
    return path, outcome


def _stored(path: Path) -> Outcome | None:
    if not path.exists():
        return None
    try:
        return Outcome(**read_document(path, _KIND, _VERSION, max_bytes=_MAX_BYTES)["outcome"])
    except (InputError, KeyError, TypeError):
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
