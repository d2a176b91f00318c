"""The price of a plan, by arithmetic alone."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from math import ceil
from typing import Any

from braket_evqkan.cost.prices import (
    PRICES_DATE,
    Price,
    device_price,
    instance_cost,
    reserved_hour,
    usage,
)
from braket_evqkan.cost.terms import open_hours
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.profile import Profile
from braket_evqkan.display import Displayed, View
from braket_evqkan.errors import option
from braket_evqkan.money import ZERO, dollars, whole_cents
from braket_evqkan.options import MAX_JOB_MINUTES, JobTerms, Payment

DEFAULT_JOB_MINUTES = 60
# A job's default runtime, in multiples of the time that its tasks are guessed to take.
SAFETY_FACTOR = 4

_OVERHEADS = ("survey", "calibration", "mitigation", "check")

# Assumptions, not measurements: AWS publishes no formula for these times.
JOB_START_SECONDS = 300
JOB_SECONDS_PER_SIMULATOR_TASK = 10
# What two small tasks on Rigetti took on AWS, queueing included. Tasks are counted one after
# another, as a training's steps and a run's segments wait for those before them.
JOB_SECONDS_PER_QPU_TASK = 115
# AWS does not say whether an instance's start and stop are billed beyond the maximum runtime.
MARGIN_MINUTES = JOB_START_SECONDS // 60


@dataclass(frozen=True)
class Plan:
    """The `batches` that an experiment sends at most. With `upper_bound`, it may send fewer.

    `expected`, if there are any, are those of a chip that keeps to its calibration.
    `bias` is the error that no number of shots removes, in the units of a precision that was asked.
    `segment_shots` are the shots that one segment of a batch is to stay within.
    """

    profile: Profile
    batches: tuple[Batch, ...]
    upper_bound: bool = False
    notes: tuple[str, ...] = ()
    expected: tuple[Batch, ...] = ()
    bias: float | None = None
    segment_shots: int = 0


@dataclass(frozen=True)
class Share:
    """The part of a run that serves one purpose."""

    circuits: int
    shots: int
    shot_fees: Decimal


@dataclass(frozen=True, repr=False)
class CostEstimate(Displayed):
    """What a plan costs, in US dollars: `total` at most, and `expected` if the chip is as listed.

    The counts and fees are those of `total`, and with `upper_bound` a run may take fewer.
    `purposes` divides the circuits and shots by what they serve, such as "prediction", "survey" or
    "calibration". `reserve` is the part of `total` that only a rough day would need. Where a
    precision was asked of a noisy device, `bias` is the error that no number of shots removes, in
    the same units.
    """

    device: str
    tasks: int
    circuits: int
    shots: int
    task_fees: Decimal
    shot_fees: Decimal
    simulator_fees: Decimal
    instance_minutes: int
    instance_fees: Decimal
    purposes: dict[str, Share]
    price: Price
    upper_bound: bool
    notes: tuple[str, ...]
    prices_date: str = PRICES_DATE
    reserve: Decimal = ZERO
    bias: float | None = None

    @property
    def total(self) -> Decimal:
        return self.task_fees + self.shot_fees + self.simulator_fees + self.instance_fees

    @property
    def expected(self) -> Decimal:
        return self.total - self.reserve

    def to_json(self) -> dict[str, Any]:
        """Every figure, with money as text so that no digit is lost."""

        def plain(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: f"{x:f}" if isinstance(x, Decimal) else x for key, x in pairs}

        sums = plain([("total", self.total), ("expected", self.expected)])
        return sums | asdict(self, dict_factory=plain)

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.notes])

    @property
    def headline(self) -> str:
        fees = {
            "task fees": self.task_fees,
            "shot fees": self.shot_fees,
            "simulator time": self.simulator_fees,
            "job instance": self.instance_fees,
        }
        parts = "".join(f", {name} {dollars(fee)}" for name, fee in fees.items() if fee)
        bound = "at most " if self.upper_bound else ""
        if self.reserve:
            bound = f"{dollars(self.expected)} expected, and at most "
        return (
            f"Estimate for {self.device}: {bound}{dollars(self.total)} "
            f"(tasks {self.tasks:,}, shots {self.shots:,}{parts}; prices of {self.prices_date})."
        )

    def _view(self) -> View:
        return View(self.headline, {line[0]: line[1] for line in price_table([self])}, self.notes)


def price_table(estimates: Sequence[CostEstimate]) -> list[list[str]]:
    """Lines of a table: a label, and a figure for each estimate. The last one is the total."""
    lines = []
    for name in ("tasks", "circuits", "shots"):
        lines.append([name, *(f"{getattr(estimate, name):,}" for estimate in estimates)])
        for purpose in _OVERHEADS if name != "tasks" else ():
            parts = [getattr(estimate.purposes.get(purpose), name, 0) for estimate in estimates]
            if any(parts):
                lines.append([f"  {name} for {purpose}", *(f"{part:,}" for part in parts)])
    if any(estimate.instance_minutes for estimate in estimates):
        lines.append(["instance minutes", *(f"{e.instance_minutes:,}" for e in estimates)])
    for name in ("task_fees", "shot_fees", "simulator_fees", "instance_fees"):
        if any(fees := [getattr(estimate, name) for estimate in estimates]):
            lines.append([name.replace("_", " "), *map(dollars, fees)])
    if any(estimate.reserve for estimate in estimates):
        lines.append(["expected", *(dollars(estimate.expected) for estimate in estimates)])
    total = "total, at most" if any(estimate.upper_bound for estimate in estimates) else "total"
    return [*lines, [total, *(dollars(estimate.total) for estimate in estimates)]]


def price_plan(
    plan: Plan, payment: Payment | None = None, price: Price | None = None
) -> CostEstimate:
    """Price `plan`, at the live `price` if that is known. `JobTerms` add a job's instance."""
    payment, profile = payment or Payment(), plan.profile
    price = price or device_price(profile, payment)
    tasks, shots, seconds = usage(plan.batches * profile.paid, profile)
    task_fees, shot_fees, simulator_fees = price.fees(tasks, shots, seconds)
    circuits_for: Counter[str] = Counter()
    shots_for: Counter[str] = Counter()
    for batch in plan.batches:
        for purpose, number in (("calibration", batch.calibration), (batch.purpose, batch.size)):
            circuits_for += Counter({purpose: batch.repeats * number})
            shots_for += Counter({purpose: batch.repeats * number * batch.circuit_shots})
    reserve = ZERO
    if plan.expected:
        reserve = max(task_fees + shot_fees - price.of_batches(plan.expected, profile), ZERO)
    estimate = CostEstimate(
        device=profile.name,
        tasks=tasks,
        circuits=circuits_for.total(),
        shots=shots_for.total(),
        task_fees=task_fees,
        shot_fees=shot_fees,
        simulator_fees=simulator_fees,
        instance_minutes=0,
        instance_fees=ZERO,
        purposes={
            purpose: Share(circuits_for[purpose], number, number * price.per_shot)
            for purpose, number in shots_for.items()
        },
        price=price,
        upper_bound=plan.upper_bound,
        notes=(*plan.notes, *_notes(plan, payment)),
        reserve=reserve,
        bias=plan.bias,
    )
    return _in_a_job(estimate, plan, payment) if isinstance(payment, JobTerms) else estimate


def _in_a_job(tasks: CostEstimate, plan: Plan, payment: JobTerms) -> CostEstimate:
    """With the instance for as long as it may run. The default is enough whenever it starts."""
    profile = plan.profile
    windows, instance = open_hours(profile, payment), payment.instance
    each = JOB_SECONDS_PER_QPU_TASK if profile.kind == "qpu" else JOB_SECONDS_PER_SIMULATOR_TASK
    seconds = JOB_START_SECONDS + tasks.tasks * each + _shot_seconds(plan)
    likely = ceil(seconds / 60) * profile.paid
    enough = windows.longest_time_for(max(SAFETY_FACTOR * likely, DEFAULT_JOB_MINUTES))
    minutes = payment.max_minutes or min(enough, MAX_JOB_MINUTES)
    note = (
        f"The instance, {instance}, is priced for its maximum runtime in minutes, "
        f"{minutes:,} ({option('max_minutes')}), and {MARGIN_MINUTES} more to start and "
        "stop. AWS bills the minutes that are used."
    )
    if closure := windows.longest_time_for(1) - 1:
        note += f" The device closes for up to {closure:,} minutes, which a job may sit through."
    if likely and windows.longest_time_for(likely) > minutes:
        note += (
            f" The tasks may need {likely:,} minutes of an open device, so the job may be cut "
            "off. A resume goes on from there, and its minutes add to this price."
        )
    # In whole cents, so that taking it from the cap leaves the tasks every digit of theirs.
    fees = whole_cents(instance_cost(instance, minutes + MARGIN_MINUTES, payment.prices))
    return replace(
        tasks,
        instance_minutes=minutes + MARGIN_MINUTES,
        instance_fees=fees,
        upper_bound=True,
        notes=(*tasks.notes, note),
    )


def _shot_seconds(plan: Plan) -> float:
    """The time of all shots. Where a document gives the times of gates, they run one at a time."""
    profile, total = plan.profile, 0.0
    timing = (json.loads(profile.document or "{}").get("provider") or {}).get("timing") or {}
    one, two = (timing.get(kind) or 0.0 for kind in ("1Q", "2Q"))
    for batch in plan.batches:
        gates = one * batch.gates + (two - one) * batch.two_qubit_gates
        shots = batch.repeats * batch.n_circuits * batch.circuit_shots
        total += shots * max(gates, profile.vendor.seconds_per_shot)
    return total


def _notes(plan: Plan, payment: Payment) -> list[str]:
    notes = []
    if plan.expected and not payment.reservation_arn:
        notes.append(
            "The expected price is for a chip that keeps to its calibration. The total allows for "
            "a rough day, on which fewer sites work; the counts and fees are those of the total."
        )
    if plan.profile.kind == "simulator":
        notes.append(
            "A simulator bills by time, at least 3 seconds a task, so its figure is a forecast."
        )
    if payment.reservation_arn and plan.profile.paid:
        hour = reserved_hour(str(plan.profile.arn))
        fee = f" of {dollars(hour)}" if hour else ""
        notes.append(
            f"Tasks in a reservation are free. Its hourly fee{fee} lies outside this estimate "
            "and outside the cap."
        )
    return notes
