"""The jobs that were submitted, or run, from this computer."""

from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.errors import InputError
from braket_evqkan.jobs.books import JobBooks
from braket_evqkan.jobs.hybrid import HybridJob
from braket_evqkan.jobs.job import Job
from braket_evqkan.jobs.local import HEADER, LocalJob, local_folder


def list_jobs() -> list[Job]:
    """Every job, oldest first."""
    ledger = Ledger()
    jobs: list[Job] = [HybridJob(ledger, run) for run in ledger.runs() if JobBooks(run).attempts]
    jobs += [LocalJob(path.parent) for path in local_folder().glob(f"*/{HEADER}")]
    return sorted(jobs, key=lambda job: job.id)


def open_job(job: str) -> Job:
    """Find a job by its id, or by the name or ARN that AWS shows for one of its attempts."""
    for found in list_jobs():
        if job in found.names:
            return found
    raise InputError(
        f"There is no job {job!r} in {Ledger().home}. `evqkan job status` lists the jobs that "
        "were submitted from there."
    )
