"""The price of one attempt at some work, and its admission under the cap and the budget."""

import logging
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Self

from braket_evqkan.cost.cap import Cap, CapError
from braket_evqkan.cost.estimate import CostEstimate, device_price
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.cost.money import dollars, whole_cents
from braket_evqkan.cost.payment import apply_terms
from braket_evqkan.cost.prices import Price
from braket_evqkan.devices.aws import describe_device
from braket_evqkan.devices.profile import Profile
from braket_evqkan.jobs.books import Attempt, JobBooks
from braket_evqkan.jobs.request import Place, build_request, terms_inside
from braket_evqkan.jobs.service import JobService
from braket_evqkan.jobs.terms import Terms
from braket_evqkan.jobs.work import Work

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offer:
    work: Work
    terms: Terms
    profile: Profile
    minutes: int
    estimate: CostEstimate

    @classmethod
    def make(
        cls, work: Work, terms: Terms, profile: Profile | None = None, price: Price | None = None
    ) -> Self:
        """Price the work offline, unless the device's live `profile` and `price` are given."""
        plan = work.plan(profile or work.profile(terms.payment), terms.payment.debias)
        return cls(work, terms, plan.profile, terms.minutes_for(plan), terms.price(plan, price))

    def checked_online(self, service: JobService) -> "Offer":
        """The offer for the device as it is now, since the job would refuse only once started."""
        if not self.profile.paid:
            return self
        arn = str(self.profile.arn)
        live = describe_device(service.session, arn)
        live.require_available()
        profile = Profile.from_capabilities(live.document, arn=arn, name=self.profile.name)
        payment = self.terms.payment
        price = device_price(profile, payment, live.advertised_price)
        return self.make(self.work, self.terms, apply_terms(profile, payment), price)

    def cap(self, ledger: Ledger) -> Cap:
        if self.terms.payment.max_cost is None:
            enough = f"{whole_cents(self.estimate.total):.2f}"
            raise CapError(
                f"A job's instance is paid for, and no cap was given. Nothing was sent.\n"
                f"{self.estimate}\nTo submit it, pass --max-cost {enough} or more "
                f"(in Python, max_cost={enough})."
            )
        return Cap(ledger, self.terms.payment, self.estimate)

    def attempt(self, place: Place, number: int, role_arn: str, room: Decimal) -> Attempt:
        """`room` is what the cap leaves for all of the job's tasks and this attempt's instance."""
        request = build_request(place, number, self.profile, self.terms, self.minutes, role_arn)
        for_tasks = room - self.estimate.instance_fees
        return Attempt(
            request,
            self.terms.to_json(),
            terms_inside(place.id, self.profile, self.terms, for_tasks),
            f"{room if self.profile.paid else self.estimate.instance_fees:f}",
        )

    def enter(self, ledger: Ledger, books: JobBooks, place: Place, role_arn: str) -> None:
        """Hold the money for a new attempt. Call it under the locks of the ledger and the run."""
        run, cap = books.run, self.cap(ledger)
        cap.admit(run)
        limit = run.spent + cap.room(run)
        if self.profile.paid and limit < self.terms.payment.max_cost:
            log.warning("The budget lowers this job's cap to %s.", dollars(limit))
        run.write(max_cost=self.terms.payment.max_cost, price=asdict(self.estimate.price))
        number = len(books.attempts) + 1
        books.add(self.attempt(place, number, role_arn, limit - books.instance_cost))
