"""Hybrid Jobs: prediction and training on an instance of Amazon Braket, under one cap."""

from braket_evqkan.jobs.finding import list_jobs, open_job
from braket_evqkan.jobs.job import Job
from braket_evqkan.jobs.results import JobResult, JobStatus
from braket_evqkan.jobs.spec import JobSpec, prediction_job, training_job

__all__ = [
    "Job",
    "JobResult",
    "JobSpec",
    "JobStatus",
    "list_jobs",
    "open_job",
    "prediction_job",
    "training_job",
]
