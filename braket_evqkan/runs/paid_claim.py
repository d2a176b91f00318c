"""Which run in the ledger some work continues, and holding that run until it has finished."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from braket_evqkan.cost.journal import BusyError
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.money import ZERO, dollars
from braket_evqkan.cost.payment import Payment
from braket_evqkan.cost.run_log import OPEN_STATES, RunLog
from braket_evqkan.errors import EVQKANError, InputError

# The entries of a run's header that say what it is a run of.
Work = dict[str, Any]

log = logging.getLogger(__name__)


def run_to_continue(ledger: Ledger, payment: Payment, work: Work) -> RunLog | None:
    if isinstance(payment.resume, str):
        run = ledger.run(payment.resume)
    elif payment.run_id:
        if not ledger.has(payment.run_id):
            return None
        run = ledger.run(payment.run_id)
    else:
        unfinished = _unfinished(ledger, work)
        if unfinished and not payment.resume:
            log.warning("Paying anew, though run %s of this work is unfinished.", unfinished[0].id)
            return None
        return min(unfinished, key=lambda run: run.in_use, default=None)
    if not work.items() <= run.header.items():
        raise InputError(
            f"Run {run.id} was begun with another model, other rows or other options, so its "
            "shots do not fit this work. Repeat its command exactly, or leave out --resume."
        )
    return run


def require_no_twin(ledger: Ledger, payment: Payment, work: Work) -> None:
    """Refuse a new run if the same work has been begun since `run_to_continue` found none."""
    if payment.run_id:
        twins = [payment.run_id] if ledger.has(payment.run_id) else []
    else:
        twins = [run.id for run in _unfinished(ledger, work)] if payment.resume else []
    if twins:
        raise BusyError(
            f"Another process has just begun the same work as run {twins[0]}. To pay for an "
            "independent run as well, pass --new-run (in Python, resume=False)."
        )


def warn_of_abandoned(ledger: Ledger) -> None:
    """Someone who stops a run and changes an option may think that its tasks have gone too."""
    for run in ledger.runs():
        if "job" not in run.header and run.places(*OPEN_STATES) and run.status == "unfinished":
            log.warning(
                "Run %s was left with tasks queued, which AWS bills. Resume it, or use "
                "`evqkan runs cancel %s`.",
                *(run.id, run.id),
            )


@contextmanager
def holding(run: RunLog, payment: Payment) -> Iterator[None]:
    """Lock the run. Then mark it finished, or tell whoever is stopped where it stands."""
    was_finished = run.facts.get("phase") == "finished"
    with run.lock():
        if was_finished:
            yield
            return
        if run.refresh().facts.get("phase") == "finished":
            raise BusyError(f"Another process has just finished this work as run {run.id}.")
        run.write(phase="running", needed=ZERO)
        try:
            yield
        except KeyboardInterrupt as interruption:
            said = str(interruption) or "Interrupted."
            raise KeyboardInterrupt(f"{said}\n{_standing(run, payment)}") from None
        except EVQKANError as error:
            error.args = (f"{error}\n{_standing(run, payment)}",)
            raise
        except Exception:
            log.warning("%s", _standing(run, payment))
            raise
        run.write(phase="finished")


def _unfinished(ledger: Ledger, work: Work) -> list[RunLog]:
    """A dead run that sent nothing is left out: it would only bring an old calibration."""
    return [
        run
        for run in ledger.runs(work["identity"])
        if work.items() <= run.header.items()
        and ((status := run.status) == "running" or (status == "unfinished" and run.sent))
    ]


def _standing(run: RunLog, payment: Payment) -> str:
    if not (sent := run.refresh().sent):
        return f"Run {run.id} has created no task."
    queued = [run.tasks[place] for place in run.places(*OPEN_STATES)]
    lines = [
        f"Run {run.id} is unfinished. Tasks ended: {len(sent) - len(queued)}. "
        f"Counted against its cap: {dollars(run.spent)}."
    ]
    if queued:
        cost = dollars(sum((task.cost for task in queued), ZERO))
        lines.append(f"Tasks still queued on AWS, which will be billed: {len(queued)}, for {cost}.")
    if payment.run_id:  # Whoever chose the id, such as a job, has its own way to go on.
        return "\n".join(lines)
    if queued:
        lines.append(f"To cancel them: evqkan runs cancel {run.id}")
    how = "run the same command again, or add" if payment.resume else "replace --new-run with"
    lines.append(
        f'To resume without paying twice, {how} --resume {run.id} (in Python, resume="{run.id}").'
    )
    return "\n".join(lines)
