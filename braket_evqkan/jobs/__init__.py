"""Hybrid Jobs: prediction and training on an instance of Amazon Braket, under one cap."""

from braket_evqkan.jobs.job import Job, JobError, JobResult, JobStatus
from braket_evqkan.jobs.spec import JobSpec, list_jobs, open_job, prediction_job, training_job

__all__ = [
    "Job",
    "JobError",
    "JobResult",
    "JobSpec",
    "JobStatus",
    "list_jobs",
    "open_job",
    "prediction_job",
    "training_job",
]
