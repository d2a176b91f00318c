"""Whether work may be paid for anew, or continues an earlier run. It holds for jobs as well."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from braket.aws import AwsSession

from braket_evqkan import __version__
from braket_evqkan.cost.bookkeeper import open_tasks_report
from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.ledger import Ledger, RunHeader, RunLog, RunSummary
from braket_evqkan.devices.aws import account_of
from braket_evqkan.errors import EVQKANError, InputError, option
from braket_evqkan.journal import BusyError
from braket_evqkan.money import dollars
from braket_evqkan.options import Payment

log = logging.getLogger(__name__)


class RepeatError(EVQKANError):
    """The work would pay again for shots that an earlier run has, or may have, paid for."""


def earlier_run(ledger: Ledger, work: RunHeader, payment: Payment) -> RunLog | None:
    """Return the run or job that `work` continues, or None if it may be paid for anew.

    Raises:
        RepeatError: The same work has finished, or other work on the device was left unfinished.
    """
    if isinstance(payment.resume, str):
        named = _named_run(ledger, payment.resume, work)
        # Its work is free to be bought afresh, and perhaps has been.
        if named.state.phase == "abandoned" and not (named.spent or named.places("COMPLETED")):
            raise InputError(
                f"Run {named.id} was abandoned before anything ran, so there is nothing to resume. "
                f"Leave out {option('resume')}."
            )
        return named
    if payment.run_id:
        return _named_run(ledger, payment.run_id, work) if ledger.has(payment.run_id) else None
    if not payment.resume:
        return None
    runs = [run for run in reversed(ledger.summaries()) if run.device_arn == work.device_arn]
    same = [run for run in runs if (run.identity, run.debias) == (work.identity, work.debias)]
    # A dead run that has sent nothing would bring nothing but an old calibration.
    begun = [run for run in same if run.status == "running" or _is_stopped(run)]
    if fitting := [run for run in begun if run.is_job == bool(work.kind)]:
        found = ledger.run(min(fitting, key=lambda run: run.status == "running").run)
        if found.header.version < work.version:
            raise _left_unfinished(found, work)
        return _named_run(ledger, found.id, work)
    for run in same:
        if run.status == "finished" or (run.status == "abandoned" and run.tasks and run.cost):
            raise _already_paid(ledger.run(run.run), work)
    stopped = [run for run in runs if _is_stopped(run) and run.tasks and work.device_arn]
    if others := [run for run in begun if run.status == "running"] or stopped:
        raise _left_unfinished(ledger.run(others[0].run), work)
    return None


@contextmanager
def start_run(
    run_id: str,
    work: RunHeader,
    cap: Cap,
    session: AwsSession,
    device: dict[str, Any] | None = None,
) -> Iterator[RunLog]:
    """Admit `work` and enter it as a new run. Lock the run in this block, which is exclusive."""
    ledger = cap.ledger
    where = {"account": account_of(session), "region": session.region, "release": __version__}
    with ledger.lock():
        if twin := earlier_run(ledger, work, cap.payment):
            raise BusyError(
                f"Another process has just begun the same work as run {twin.id}. To pay for an "
                f"independent run as well, pass {option('resume', False)}."
            )
        cap.admit()
        _warn_of_others(ledger)
        yield ledger.create(run_id, work.model_copy(update=where), device)


def _is_stopped(run: RunSummary) -> bool:
    return run.status == "unfinished" and bool(run.tasks or run.is_job or run.damage)


def _named_run(ledger: Ledger, run_id: str, work: RunHeader) -> RunLog:
    run = ledger.run(run_id)
    if run.damage:
        raise InputError(run.damage)
    header = run.header
    fields = ("identity", "device_arn", "debias", "kind", "version")
    if any(getattr(header, name) != getattr(work, name) for name in fields):
        if header.job:
            way_on = f"`evqkan job status {run.id}` says how to go on with that job"
        elif header.version < work.version and run.state.phase == "finished":
            way_on = f"`evqkan runs analyse {run.id}` gives its predictions again"
        else:
            way_on = "Repeat its own command"
        raise InputError(
            f"Run {run.id} was begun with {_difference(header, work)}, so its shots do not fit "
            f"this work. {way_on}, or leave out {option('resume')}."
        )
    return run


def _difference(begun: RunHeader, work: RunHeader) -> str:
    """What an earlier run was begun with, as far as that differs from `work`."""
    if begun.version < work.version:
        return f"release {begun.release} of braket-evqkan, whose runs this one cannot resume"
    if bool(begun.kind) != bool(work.kind):
        return "a Hybrid Job" if begun.kind else "no Hybrid Job"
    before, now = _flat(begun.description), _flat(work.description)
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    detail = f" (they differ in {', '.join(changed[:5])})" if changed and before and now else ""
    return f"another model, other rows or other options{detail}"


def _flat(description: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in description.items():
        flat |= _flat(value) if isinstance(value, dict) else {name: value}
    return flat


def _already_paid(run: RunLog, work: RunHeader) -> RepeatError:
    finished, is_job = run.status == "finished", run.header.job is not None
    way = f"pass {option('resume', run.id)}"
    older = run.header.version < work.version
    if is_job:
        command = f"run `evqkan job {'result' if finished else 'resume'} {run.id}`"
        way = f"{command}, or {way}" if work.kind and not older else command
    elif older and finished:
        way = f"run `evqkan runs analyse {run.id}`"
        way = way if run.record_path.exists() else f"open its files in {run.folder}"
    elif work.kind or older:
        release = f" under release {run.header.release}" * older
        way = f"repeat its own command{release} with {option('resume', run.id)}"
    return RepeatError(
        f"{'Job' if is_job else 'Run'} {run.id} has already paid {dollars(run.spent)} for this "
        f"work{'' if finished else ', and was then abandoned'}. Nothing was sent.\n"
        f"To {'get its results again for free' if finished else 'finish it after all'}, {way}.\n"
        f"To pay for new shots, pass {option('resume', False)}."
    )


def _left_unfinished(run: RunLog, work: RunHeader) -> RepeatError:
    header = run.header
    if header.job:
        resume = f"To resume it: evqkan job resume {run.id}"
    else:
        release = f" under release {header.release}" if header.version < work.version else ""
        resume = f"To resume it, repeat its own command{release}, with {option('resume', run.id)}."
    lines = [
        f"Run {run.id} on {header.device} is unfinished, and has cost {dollars(run.spent)}. It was "
        f"begun with {_difference(header, work)}, so this work would pay anew. Nothing was sent.",
        *open_tasks_report(run),
        run.damage,
        resume,
        f"To give it up and cancel its tasks: evqkan runs abandon {run.id}",
        f"To leave it as it is and pay for this work too, pass {option('resume', False)}.",
    ]
    return RepeatError("\n".join(filter(None, lines)))


def _warn_of_others(ledger: Ledger) -> None:
    """Someone who stops a run and starts another may think that its tasks have gone too."""
    for run in ledger.summaries():
        if run.damage:
            log.warning("%s", run.damage)
        if run.queued and not run.is_job and run.status in ("unfinished", "abandoned"):
            log.warning(
                "Run %s was left with tasks queued, which AWS bills. Resume it, or use "
                "`evqkan runs cancel %s`.",
                *(run.run, run.run),
            )
