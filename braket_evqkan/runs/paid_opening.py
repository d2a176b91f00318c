"""Find or start a paid run in the ledger, and connect it to AWS."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from decimal import Decimal

from braket.aws import AwsSession

from braket_evqkan import __version__
from braket_evqkan.cost.bookkeeping import Bookkeeper
from braket_evqkan.cost.cap import Cap
from braket_evqkan.cost.estimate import device_price, packing_for, price_plan
from braket_evqkan.cost.journal import BusyError
from braket_evqkan.cost.ledger import Ledger, new_run_id
from braket_evqkan.cost.money import dollars
from braket_evqkan.cost.payment import Payment
from braket_evqkan.cost.prices import Price
from braket_evqkan.cost.run_log import RunLog, start_of
from braket_evqkan.devices.aws import AwsExecutor
from braket_evqkan.devices.aws_device import LiveDevice, account_of, describe_device, open_session
from braket_evqkan.devices.packing import Packing
from braket_evqkan.devices.plan import Plan
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError
from braket_evqkan.runs.dispatch import Dispatcher
from braket_evqkan.runs.paid_terms import apply_terms

log = logging.getLogger(__name__)


def begin(
    offline: Profile,
    payment: Payment,
    identity: str,
    make_plan: Callable[[Profile], Plan],
    closing: ExitStack,
) -> tuple[Plan, Dispatcher]:
    """Plan the run and admit it under the cap. `closing` holds its lock."""
    ledger, arn = Ledger(payment.ledger), str(offline.arn)
    work = {"identity": identity, "device_arn": arn, "debias": payment.debias}
    device_price(offline, payment)  # An unknown price is refused before AWS is asked anything.
    run = _claim(ledger, payment, work, closing)
    resumed = run is not None
    session = _session_of(run) if run else open_session(arn)
    live = describe_device(session, arn)
    if not run:
        live.require_available()
    document = run.capabilities if run else live.document
    plan = make_plan(
        apply_terms(Profile.from_capabilities(document, arn=arn, name=offline.name), payment)
    )
    price = _live_price(offline, payment, live)
    packing = Packing(**run.header["packing"]) if run else packing_for(plan.profile, price)
    cap = Cap(ledger, payment, price_plan(plan, payment, price=price, packing=packing))
    run_id = run.id if run else payment.run_id or new_run_id()
    executor = AwsExecutor(
        session,
        arn,
        run_id,
        start_of(run_id),
        payment.tags,
        payment.debias,
        payment.reservation_arn,
        payment.s3_folder,
    )
    if not run:
        cap.admit()
        header = {
            **work,
            "device": offline.name,
            "account": account_of(session),
            "region": session.region,
            "packing": asdict(packing),
            "release": __version__,
        }
        executor.destination  # noqa: B018 - a bucket that cannot be made should leave no run.
        with ledger.lock():
            _require_no_twin(ledger, payment, work)
            cap.admit()
            run = ledger.create(run_id, header, document)
            closing.enter_context(run.lock())
    books = Bookkeeper(executor, run, price)
    if resumed or payment.run_id:
        books.recover()
    with ledger.lock():
        needed = cap.admit(run)
        phase = "finished" if run.facts.get("phase") == "finished" else "running"
        run.write(phase=phase, needed=needed, max_cost=payment.max_cost, price=asdict(price))
    if resumed:
        began = f"{start_of(run.id):%Y-%m-%d %H:%M} UTC"
        log.info(
            "Resuming run %s of %s, which has spent %s. For an independent run, pass --new-run.",
            *(run.id, began, dollars(run.spent)),
        )
    else:
        log.info("Starting run %s. %s", run.id, cap.estimate)
    return plan, Dispatcher(books, cap, plan.profile)


def cancel_run(run: RunLog) -> None:
    """Cancel the run's queued tasks. It keeps its counts, and can still be resumed."""
    if run.in_use:
        raise BusyError(
            f"Run {run.id} is in use by a process that would send more tasks. Stop that one first."
        )
    with run.lock():
        price = {rate: Decimal(usd) for rate, usd in run.refresh().facts.get("price", {}).items()}
        executor = AwsExecutor(_session_of(run), run.header["device_arn"], run.id, start_of(run.id))
        Bookkeeper(executor, run, Price(**price)).cancel()


def _claim(ledger: Ledger, payment: Payment, work: dict, closing: ExitStack) -> RunLog | None:
    """Lock and return the run that this work continues, if there is one."""
    if isinstance(payment.resume, str):
        run = ledger.run(payment.resume)
    elif payment.run_id:
        if not ledger.has(payment.run_id):
            return None
        run = ledger.run(payment.run_id)
    else:
        unfinished = _unfinished(ledger, work)
        if unfinished and not payment.resume:
            log.warning(
                "Paying anew, although run %s of this work is unfinished.", unfinished[0].id
            )
        if not unfinished or not payment.resume:
            return None
        run = min(unfinished, key=lambda run: run.in_use)
    if not work.items() <= run.header.items():
        raise InputError(
            f"Run {run.id} was begun with another model, other rows or other options, so its "
            "shots do not fit this work. Repeat its command exactly, or leave out --resume."
        )
    was_finished = run.facts.get("phase") == "finished"
    closing.enter_context(run.lock())
    if not was_finished and run.refresh().facts.get("phase") == "finished":
        raise BusyError(f"Another process has just finished run {run.id}, which is the same work.")
    return run


def _unfinished(ledger: Ledger, work: dict) -> list[RunLog]:
    """A dead run that sent nothing is left out: it would only bring an old calibration."""
    return [
        run
        for run in ledger.runs(work["identity"])
        if work.items() <= run.header.items()
        and (run.status == "running" or (run.status == "unfinished" and run.sent))
    ]


def _require_no_twin(ledger: Ledger, payment: Payment, work: dict) -> None:
    if payment.run_id:
        twins = [payment.run_id] if ledger.has(payment.run_id) else []
    else:
        twins = [run.id for run in _unfinished(ledger, work)] if payment.resume else []
    if twins:
        raise BusyError(
            f"Another process has just begun the same work as run {twins[0]}. To pay for an "
            "independent run as well, pass --new-run (in Python, resume=False)."
        )


def _session_of(run: RunLog) -> AwsSession:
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
