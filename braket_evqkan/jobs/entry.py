"""The entry point of every job."""

import logging
import os
import sys
from importlib import import_module
from pathlib import Path

from braket_evqkan.cost.cap import CapError
from braket_evqkan.cost.delivery import delivering
from braket_evqkan.errors import EVQKANError
from braket_evqkan.jobs.context import JobContext
from braket_evqkan.jobs.work import PACKAGE, SCRIPT, WORK, Work
from braket_evqkan.warning import warnings_logged


def main() -> None:
    """Takes no arguments, which Braket's launcher would fill in and convert by their types."""
    # Line by line, because a job that is stopped loses whatever is still in a buffer.
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    log = logging.getLogger("braket_evqkan")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    if not (PACKAGE.parent / WORK).exists():
        raise EVQKANError(
            f"The job's own code is hidden by the braket_evqkan in {PACKAGE}. "
            "Use an image in which braket-evqkan is not installed."
        )
    os.chdir(PACKAGE.parent)
    work = Work.unpacked(PACKAGE.parent)
    job = JobContext(work)
    standard = _predict if work.kind == "prediction" else _train
    script = import_module(Path(SCRIPT).stem).main if work.script else standard
    try:
        with warnings_logged(), delivering():
            script(job)
            job.finish()
    except EVQKANError as error:
        job.return_ledger()
        # AWS keeps the message as the job's reason for good, and its status has newer figures.
        log.info("%s", error.standing)
        error.standing = ""
        if isinstance(error, CapError):
            error.standing = (
                "These amounts are for the tasks alone: add the instance's to raise the cap."
            )
        raise


def _predict(job: JobContext) -> None:
    job.save_predictions(job.model.run(job.X, record=job.record, **job.keywords), job.X)


def _train(job: JobContext) -> None:
    job.model.tune(
        job.X, job.y, callback=job.log_metrics, checkpoint=job.checkpoint, **job.keywords
    )
    job.save_model(job.model)


if __name__ == "__main__":  # A local job, whose last line is shown as the cause of a failure.
    try:
        main()
    except EVQKANError as failure:
        sys.exit(" ".join(str(failure).splitlines()))
