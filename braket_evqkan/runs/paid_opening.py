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
from braket_evqkan.runs.paid_claim import (
    holding,
    require_no_twin,
    run_to_continue,
    warn_of_abandoned,
)
from braket_evqkan.runs.paid_terms import apply_terms

log = logging.getLogger(__name__)


def begin(
    offline: Profile,
    payment: Payment,
    identity: str,
    make_plan: Callable[[Profile], Plan],
    closing: ExitStack,
) -> tuple[Plan, Dispatcher]:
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
