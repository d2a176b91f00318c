"""What a user decides about a job's money and its machine, which a resume may change."""

import re
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any

from braket_evqkan.cost.batching import Workload
from braket_evqkan.cost.estimate import JOB_START_SECONDS, MAX_JOB_MINUTES, CostEstimate, price_plan
from braket_evqkan.cost.money import whole_cents
from braket_evqkan.cost.payment import Payment
from braket_evqkan.cost.prices import DEFAULT_INSTANCE, Price
from braket_evqkan.errors import InputError, require_count

DEFAULT_MINUTES = 60
# The default runtime, in multiples of the time that the tasks are guessed to take.
SAFETY_FACTOR = 4
# AWS does not say whether an instance's start and stop are billed beyond the maximum runtime.
MARGIN_MINUTES = JOB_START_SECONDS // 60

TASK_TERMS = ("prices", "tags", "debias", "reservation_arn", "poll_timeout")
_PAYMENT = (*TASK_TERMS, "max_cost", "budget", "s3_folder", "resume")
_FORMS = {
    "instance": (r"ml\.[a-z0-9-]+\.[a-z0-9]+", DEFAULT_INSTANCE),
    "role_arn": (r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+", "arn:aws:iam::ACCOUNT:role/NAME"),
    "image_uri": (r"\d+\.dkr\.ecr\.\S+/\S+:\S+", "ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME:TAG"),
}


@dataclass(frozen=True)
class Terms:
    """`payment.max_cost` covers the tasks and the instance, over all of a job's attempts."""

    payment: Payment
    instance: str = DEFAULT_INSTANCE
    max_minutes: int | None = None
    role_arn: str | None = None
    image_uri: str | None = None

    def __post_init__(self) -> None:
        if self.max_minutes is not None:
            minutes = require_count("max_minutes", self.max_minutes, 1, MAX_JOB_MINUTES)
            object.__setattr__(self, "max_minutes", minutes)
        for name, (pattern, example) in _FORMS.items():
            value = getattr(self, name)
            if value is not None and not re.fullmatch(pattern, str(value), re.ASCII):
                raise InputError(f"{name} must look like {example}, not {value!r}.")

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> tuple["Terms", dict[str, Any]]:
        """Split keywords into the terms and the others."""
        others = dict(keywords)
        if own := [f.name for f in fields(Payment) if f.name in others and f.name not in _PAYMENT]:
            raise InputError(f"A job sets {own[0]} itself. Leave it out.")

        def given(*names: str) -> dict[str, Any]:
            taken = {name: others.pop(name, None) for name in names}
            return {name: value for name, value in taken.items() if value is not None}

        return cls(Payment(**given(*_PAYMENT)), **given("max_minutes", *_FORMS)), others

    def to_json(self) -> dict[str, Any]:
        """The keywords that `take` reads, but for `resume`, which concerns one submission only."""
        payment = {name: getattr(self.payment, name) for name in _PAYMENT if name != "resume"}
        machine = {name: getattr(self, name) for name in ("max_minutes", *_FORMS)}
        return _money_as_text(payment | machine)

    def minutes_for(self, plan: Workload) -> int:
        """The maximum runtime."""
        guess = price_plan(plan, self.payment, instance=self.instance).instance_minutes
        needed = SAFETY_FACTOR * guess if plan.profile.paid else 0
        return self.max_minutes or min(max(needed, DEFAULT_MINUTES), MAX_JOB_MINUTES)

    def price(self, plan: Workload, live: Price | None = None) -> CostEstimate:
        """The tasks, and the instance for as long as it may run."""
        minutes = self.minutes_for(plan)
        estimate = price_plan(
            plan,
            self.payment,
            instance=self.instance,
            job_minutes=minutes + MARGIN_MINUTES,
            price=live,
        )
        note = (
            f"The instance, {self.instance}, is priced for its maximum runtime in minutes, "
            f"{minutes:,} (--max-minutes), and {MARGIN_MINUTES} more to start and stop. "
            "AWS bills the minutes that are used."
        )
        # In whole cents, so that taking it from the cap leaves the tasks every digit of theirs.
        fees = whole_cents(estimate.instance_fees)
        return replace(
            estimate, instance_fees=fees, upper_bound=True, notes=(*estimate.notes, note)
        )


def _money_as_text(value: Any) -> Any:
    if hasattr(value, "items"):
        return {name: _money_as_text(item) for name, item in value.items()}
    return f"{value:f}" if isinstance(value, Decimal) else value
