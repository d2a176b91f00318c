"""A run on a paid device: priced first, capped, written to the ledger, and resumed if need be."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from braket_evqkan.cost.cap import missing_cap
from braket_evqkan.cost.delivery import close_on_delivery
from braket_evqkan.cost.estimate import price_plan
from braket_evqkan.cost.money import ZERO, dollars
from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.packing import Packing
from braket_evqkan.devices.plan import Plan
from braket_evqkan.devices.profile import Profile
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.runs.dispatch import Dispatcher
from braket_evqkan.runs.dispatch_parts import Parts
from braket_evqkan.runs.paid_terms import resolve_profile
from braket_evqkan.runs.sampler import Request

__all__ = ["PaidRun", "Payment", "open_paid_run", "resolve_profile"]

log = logging.getLogger(__name__)


class PaidRun:
    """A `Sampler` on Amazon Braket. Compile for its `profile`, which has the live calibration.

    `rounds_done` numbers the calls of `sample`. A caller that continues from a checkpoint, and so
    skips calls, sets it to what it was at that checkpoint.
    """

    def __init__(self, plan: Plan, dispatcher: Dispatcher) -> None:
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
    device: str, payment: Payment, identity: str, make_plan: Callable[[Profile], Plan]
) -> Iterator[PaidRun]:
    """Start or resume the work `identity`, which must always ask for the same circuits.

    The run is finished when this block, and any `delivering` block around it, ends without an
    error. Until then the same work resumes it; afterwards the same work is a new run.
    """
    offline = resolve_profile(device, payment)
    if payment.max_cost is None:
        raise missing_cap(price_plan(make_plan(offline), payment))

    from braket_evqkan.runs.paid_opening import begin

    with ExitStack() as closing:
        paid = PaidRun(*begin(offline, payment, identity, make_plan, closing))
        run = paid.log
        yield paid
        if run.facts["phase"] != "finished":
            run.write(phase="delivering", needed=ZERO)
        log.info("Run %s cost %s. Its files are in %s.", run.id, dollars(run.spent), run.folder)
        close_on_delivery(closing)
