"""Start a new job on AWS, unless the same work is already there."""

import logging
from contextlib import ExitStack

import pandas as pd

from braket_evqkan import __version__
from braket_evqkan.cost.ledger import BusyError, Ledger, RunLog, new_run_id
from braket_evqkan.devices.aws import account_of, open_session
from braket_evqkan.devices.catalog import ARNS
from braket_evqkan.errors import InputError
from braket_evqkan.files import write_atomically
from braket_evqkan.jobs import layout
from braket_evqkan.jobs.archive import pack
from braket_evqkan.jobs.books import JobBooks
from braket_evqkan.jobs.hybrid import LOCK_SECONDS, HybridJob
from braket_evqkan.jobs.offer import Offer
from braket_evqkan.jobs.request import Place
from braket_evqkan.jobs.results import write_kept
from braket_evqkan.jobs.service import JobService

_NEW_RUN = "To pay for an independent job of the same work, pass --new-run (resume=False)."

log = logging.getLogger(__name__)


def submit(offer: Offer, kept: pd.DataFrame) -> HybridJob:
    ledger, terms = Ledger(), offer.terms
    cap, identity = offer.cap(ledger), offer.work.identity(terms.payment)
    if earlier := _earlier_job(ledger, identity, terms.payment.resume):
        job = HybridJob(ledger, earlier)
        job.continue_under(terms, _NEW_RUN)
        write_kept(job.folder, kept)
        return job
    cap.admit()

    device_arn = offer.profile.arn if offer.profile.paid else None
    # Like a managed simulator, a job's own instance is in the user's region.
    service = JobService(open_session(device_arn or ARNS["sv1"]))
    offer = offer.checked_online(service)
    role_arn = terms.role_arn or service.default_role()
    s3_folder = terms.payment.s3_folder or service.default_folder()
    place = Place(new_run_id(), service.session.region, s3_folder)
    archive = pack(offer.work.files())
    header = {
        "job": place.id,
        "kind": offer.work.kind,
        "identity": identity,
        "device": offer.profile.name,
        "device_arn": device_arn,
        "account": account_of(service.session),
        "region": place.region,
        "s3_folder": s3_folder,
        "release": __version__,
    }
    with ExitStack() as holding:
        with ledger.lock():
            if twin := _earlier_job(ledger, identity, terms.payment.resume):
                raise BusyError(f"The same work has just been begun as job {twin.id}. {_NEW_RUN}")
            offer.cap(ledger).admit()
            run = ledger.create(place.id, header)
            holding.enter_context(run.lock(LOCK_SECONDS))
            write_atomically(run.folder / layout.ARCHIVE, archive)
            write_kept(run.folder, kept)
            offer.enter(ledger, JobBooks(run), place, role_arn)
        log.info("%s", offer.estimate)
        job = HybridJob(ledger, run)
        job.send()
        return job


def _earlier_job(ledger: Ledger, identity: str, resume: bool | str) -> RunLog | None:
    if isinstance(resume, str):
        run = ledger.run(resume)
        if run.header.get("identity") != identity or not JobBooks(run).attempts:
            raise InputError(f"{resume} is not a job of this work. Leave out --resume.")
        return run
    for run in reversed(ledger.runs(identity)):
        states = [attempt.state for attempt in JobBooks(run).attempts]
        if resume and set(states) - {"REFUSED"} and not run.facts.get("delivered"):
            return run
        # Even an independent job is asked for only once if its submission is repeated.
        if states == ["UNCONFIRMED"] and not run.in_use:
            return run
    return None
