"""A run on a paid device: priced first, capped, written to the ledger, and resumed if need be."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from braket.aws import AwsSession

from braket_evqkan import __version__
from braket_evqkan.cost.batching import Packing, Workload
from braket_evqkan.cost.cap import Cap, missing_cap
from braket_evqkan.cost.delivery import close_on_delivery
from braket_evqkan.cost.dispatch import Bookkeeper, Dispatcher, Parts
from braket_evqkan.cost.estimate import device_price, packing_for, price_plan
from braket_evqkan.cost.ledger import OPEN_STATES, BusyError, Ledger, RunLog, new_run_id, start_of
from braket_evqkan.cost.money import ZERO, dollars
from braket_evqkan.cost.payment import Payment, apply_terms, resolve_profile
from braket_evqkan.cost.prices import Price
from braket_evqkan.devices.aws import (
    AwsExecutor,
    LiveDevice,
    account_of,
    describe_device,
    open_session,
)
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.measurement.counts import Counts

log = logging.getLogger(__name__)


class PaidRun:
    """A `Sampler` on Amazon Braket. Compile for its `profile`, which has the live calibration.

    `rounds_done` numbers the calls of `sample`. A caller that continues from a checkpoint, and so
    skips calls, sets it to what it was at that checkpoint.
    """

    def __init__(self, plan: Workload, dispatcher: Dispatcher) -> None:
        self.plan, self.profile = plan, plan.profile
        self.estimate = dispatcher.cap.estimate
        self.log = dispatcher.run
        self.run_id, self.record_path = self.log.id, self.log.record_path
        self.rounds_done = 0
        self._dispatcher = dispatcher

    def sample(self, requests: Sequence[Request]) -> list[Counts]:
        parts = Parts(requests, Packing(**self.log.header["packing"]), self.rounds_done)
        parts.check(self.profile)
        self._dispatcher.complete(parts)
        self.rounds_done += 1
        return parts.counts()

    def receipt(self) -> dict[str, Any]:
        """The run's tasks and cost so far, as JSON."""
        self._dispatcher.record_overhead()
        price = self._dispatcher.books.price
        return {
            "run_id": self.run_id,
            "device_arn": self.profile.arn,
            "region": self.log.header["region"],
            "debias": self.log.header["debias"],
            "reservation_arn": self._dispatcher.cap.payment.reservation_arn,
            "task_arns": [task.arn for task in self.log.sent],
            "shots": sum(task.shots for task in self.log.sent),
            "cost": f"{self.log.spent:f}",
            "unconfirmed": f"{self.log.unconfirmed:f}",
            "estimate": f"{self.estimate.total:f}",
            "price": {rate: f"{amount:f}" for rate, amount in asdict(price).items()},
        }


@contextmanager
def open_paid_run(
    device: str, payment: Payment, identity: str, make_plan: Callable[[Profile], Workload]
) -> Iterator[PaidRun]:
    """Start or resume the work `identity`, which must always ask for the same circuits.

    The run is finished when this block, and any `delivering` block around it, ends without an
    error. Until then the same work resumes it; afterwards the same work is a new run.
    """
    offline = resolve_profile(device, payment)
    if payment.max_cost is None:
        raise missing_cap(price_plan(make_plan(offline), payment))

    with ExitStack() as closing:
        paid = PaidRun(*begin(offline, payment, identity, make_plan, closing))
        run = paid.log
        yield paid
        if run.facts["phase"] != "finished":
            run.write(phase="delivering", needed=ZERO)
        log.info("Run %s cost %s. Its files are in %s.", run.id, dollars(run.spent), run.folder)
        close_on_delivery(closing)


# The entries of a run's header that say what it is a run of.
Work = dict[str, Any]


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


def begin(
    offline: Profile,
    payment: Payment,
    identity: str,
    make_plan: Callable[[Profile], Workload],
    closing: ExitStack,
) -> tuple[Workload, Dispatcher]:
    """Plan the run and admit it under the cap. `closing` holds it from then on."""
    ledger, arn = Ledger(payment.ledger), str(offline.arn)
    work = {"identity": identity, "device_arn": arn, "debias": payment.debias}
    # What can be refused offline is: an unknown price, and too low a cap on a known device.
    device_price(offline, payment)
    if earlier := run_to_continue(ledger, payment, work):
        closing.enter_context(holding(earlier, payment))
    elif offline.document:
        Cap(ledger, payment, price_plan(make_plan(offline), payment)).admit()

    session = session_of(earlier) if earlier else open_session(arn)
    live = describe_device(session, arn)
    if not earlier:
        live.require_available()
    document = earlier.capabilities if earlier else live.document
    profile = apply_terms(Profile.from_capabilities(document, arn=arn, name=offline.name), payment)
    plan, price = make_plan(profile), _live_price(offline, payment, live)
    packing = Packing(**earlier.header["packing"]) if earlier else packing_for(profile, price)
    cap = Cap(ledger, payment, price_plan(plan, payment, price=price, packing=packing))

    if earlier:
        run = earlier
    else:
        where = {"device": offline.name, "account": account_of(session), "region": session.region}
        header = work | where | {"packing": asdict(packing), "release": __version__}
        with ledger.lock():
            require_no_twin(ledger, payment, work)
            cap.admit()
            run = ledger.create(payment.run_id or new_run_id(), header, document)
            closing.enter_context(holding(run, payment))
    books = Bookkeeper(_executor(session, run, payment), run, price)
    if earlier or payment.run_id:
        books.recover()
    with ledger.lock():
        run.write(needed=cap.admit(run), max_cost=payment.max_cost, price=asdict(price))
    if earlier:
        log.info(
            "Resuming run %s of %s UTC, which has spent %s. --new-run starts an independent one.",
            *(run.id, f"{start_of(run.id):%Y-%m-%d %H:%M}", dollars(run.spent)),
        )
    else:
        log.info("Starting run %s. %s", run.id, cap.estimate.headline)
        warn_of_abandoned(ledger)
    return plan, Dispatcher(books, cap, profile)


def cancel_run(run: RunLog) -> None:
    """Cancel the run's queued tasks. It keeps its counts, and can still be resumed."""
    if "job" in run.header:
        raise InputError(f"Run {run.id} is a job: use `evqkan job cancel {run.id}`.")
    if run.in_use:
        raise BusyError(
            f"Run {run.id} is in use by a process that would send more tasks. Stop that one first."
        )
    with run.lock():
        price = {rate: Decimal(usd) for rate, usd in run.refresh().facts.get("price", {}).items()}
        Bookkeeper(_executor(session_of(run), run, Payment()), run, Price(**price)).cancel()


def _executor(session: AwsSession, run: RunLog, payment: Payment) -> AwsExecutor:
    return AwsExecutor(
        session,
        run.header["device_arn"],
        run.id,
        start_of(run.id),
        tags=payment.tags,
        debias=payment.debias,
        reservation_arn=payment.reservation_arn,
        s3_folder=payment.s3_folder,
    )


def session_of(run: RunLog) -> AwsSession:
    session = open_session(run.header["device_arn"], run.header["region"])
    if (account := account_of(session)) != run.header["account"]:
        raise InputError(
            f"Run {run.id} has its tasks in the AWS account {run.header['account']}, and your "
            f"credentials are for {account}. Switch to that account, or pass --new-run."
        )
    return session


def _live_price(offline: Profile, payment: Payment, live: LiveDevice) -> Price:
    price = device_price(offline, payment, live.advertised_price)
    rate = price.per_shot or price.per_minute
    if price != device_price(offline, payment):
        log.warning("%s now advertises $%s, above the list price; counting that.", live.arn, rate)
    elif rate < live.advertised_price and not payment.reservation_arn:
        log.warning(
            "%s advertises $%s, above your price of $%s. The cap holds only if yours is right.",
            *(live.arn, live.advertised_price, rate),
        )
    return price
