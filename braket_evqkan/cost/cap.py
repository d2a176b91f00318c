"""The cap on one run and the budget across runs."""

from decimal import Decimal

from braket_evqkan.cost.estimate import CostEstimate
from braket_evqkan.cost.ledger import Ledger, RunLog, RunState, TaskState, round_of
from braket_evqkan.errors import EVQKANError, option
from braket_evqkan.money import ZERO, dollars, exactly, whole_cents
from braket_evqkan.options import Payment


class CapError(EVQKANError):
    """The work would cost more than the user has allowed."""


def missing_cap(estimate: CostEstimate, payable: str = "") -> CapError:
    """The refusal that shows the price. `payable` says what is paid for, if not the device."""
    return CapError(
        f"{payable or f'{estimate.device} is a paid device'}, and no cap was given. Nothing was "
        f"sent.\n{estimate}\nTo run it, pass {cap_of(estimate.total)} or more."
    )


def cap_of(amount: Decimal) -> str:
    """The option as it is typed, with its cents."""
    return option("max_cost", whole_cents(amount).quantize(Decimal("0.01")))


class Cap:
    """Holds the work priced by `estimate` to the cap and the budget of `payment`.

    A run claims what it needs of the budget, and others leave that alone while it runs. So a task
    within the claim is checked without reading the other runs, however many there are.

    `quote` is the estimate that the user could get offline. A cap that covers it is enough even if
    today's chip needs a larger reserve, as long as it covers today's expected price.
    """

    def __init__(
        self,
        ledger: Ledger,
        payment: Payment,
        estimate: CostEstimate,
        quote: CostEstimate | None = None,
    ) -> None:
        self.ledger, self.payment, self.estimate = ledger, payment, estimate
        self._quote = quote
        # A better figure than the estimate for the rounds from some number on, once there is one.
        self._rest: tuple[int, Decimal] | None = None
        # The budget and the ledger's count of claims when this run's claim was last checked.
        self._checked: tuple[Decimal | None, int] | None = None

    def admit(self, run: RunLog | None = None) -> Decimal:
        """Refuse work that cannot finish within the cap and budget; return what it needs in all."""
        needed, spent = self._needed(run, 0, self.estimate.total), run.spent if run else ZERO
        estimate, cap = self.estimate, self.payment.max_cost
        least = min(estimate.total, max(estimate.expected, (self._quote or estimate).total))
        if estimate.upper_bound and not estimate.instance_fees and least <= cap:
            needed = min(needed, cap)  # What the estimate has to spare may pay for failed tasks.
        if needed > spent:
            if needed > cap:
                before = f", with the {dollars(spent)} that it has spent," if spent else ""
                raise CapError(
                    f"This run{before} comes to {dollars(needed)}, above its cap of "
                    f"{exactly(cap)}. Nothing was sent.\n{estimate}\n{self._raise_it(needed)}"
                    + (
                        ""
                        if spent
                        else f" Or ask for fewer shots, or fewer rows ({option('sample')})."
                    )
                )
            self._require_budget(needed - spent, run)
        return needed

    def claim(self, run: RunLog, needed: Decimal) -> None:
        """Keep `needed` of the budget for `run`. Call it under the lock that `admit` ran under."""
        if needed > run.state.needed:
            self.ledger.announce_claim()
        if needed != run.state.needed:
            run.update(RunState(needed=needed))
        self._checked = (self._budget, self.ledger.claims)

    def afford(self, run: RunLog, first_round: int, amount: Decimal, why: str) -> None:
        """Refuse to go on unless the rounds from `first_round` on may cost `amount`.

        Work that has outgrown its estimate stops once under any cap: to resume is to consent.
        """
        self._rest = (first_round, amount)
        if (needed := self._needed(run, first_round, amount)) <= run.spent:
            return
        work = self._done(run, 0) - self._done(run, first_round) + amount
        outgrown = work > max(self.estimate.total, run.state.quoted)
        if outgrown:
            run.update(RunState(quoted=work))
        if outgrown or needed > self.payment.max_cost:
            limit = f"the {dollars(self.estimate.total)} that was estimated"
            if needed > self.payment.max_cost:
                limit = f"its cap of {exactly(self.payment.max_cost)}"
            raise CapError(
                f"{why} The run now comes to {dollars(needed)}, above {limit}, so it has stopped "
                f"after {dollars(run.spent)}. To go on, resume it with "
                f"{cap_of(self._enough(run))} or more.".lstrip()
            )
        if needed > run.state.needed:
            with self.ledger.lock():
                self._require_budget(needed - run.spent, run)
                self.claim(run, needed)

    def fits(self, run: RunLog, first_round: int, amount: Decimal) -> bool:
        """Whether work beyond the plan stays within the estimate, the cap and the budget."""
        needed = self._needed(run, first_round, amount)
        told = max(self.estimate.total, run.state.quoted)
        return needed <= told and needed - run.spent <= self.room(run)

    def reprice(self, estimate: CostEstimate) -> None:
        """Take the estimate at the device's new rate."""
        old, new = self.estimate.price, estimate.price
        if self._rest and (rate := old.per_shot or old.per_minute):
            self._rest = (self._rest[0], self._rest[1] * (new.per_shot or new.per_minute) / rate)
        self.estimate = estimate

    def allow(self, run: RunLog, amount: Decimal) -> None:
        """Return only if `run` may spend `amount` more, which is then within its claim."""
        total = run.spent + amount
        if total > self.payment.max_cost:
            why = " Tasks whose results were lost count in full." * bool(run.places("LOST"))
            raise CapError(
                f"Going on would take the run to {dollars(total)}, above its cap of "
                f"{exactly(self.payment.max_cost)}.{why} "
                + self._raise_it(max(self._enough(run), total))
            )
        budget = self._budget
        unchallenged = budget is None or self._checked == (budget, self.ledger.claims)
        if amount and not (total <= run.state.needed and unchallenged):
            with self.ledger.lock():
                free = self._require_budget(amount, run)
                most = min(self._enough(run), self.payment.max_cost, run.spent + free)
                self.claim(run, max(total, most))

    def room(self, run: RunLog) -> Decimal:
        """What `run` may still spend."""
        return min(self.payment.max_cost - run.spent, self._require_budget(ZERO, run))

    def claim_more(self, run: RunLog, amount: Decimal) -> bool:
        """Claim `amount` beyond what `run` has spent, if the cap and the budget allow it."""
        if (total := run.spent + amount) <= run.state.needed:
            return True
        if total > self.payment.max_cost:
            return False
        with self.ledger.lock():
            if (room := self.room(run)) >= amount:
                self.claim(run, run.spent + min(room, 2 * amount))
            return room >= amount

    @property
    def _budget(self) -> Decimal | None:
        limits = (self.payment.budget, self.ledger.budget)
        return min((limit for limit in limits if limit is not None), default=None)

    def _raise_it(self, enough: Decimal) -> str:
        return f"To go on, raise {option('max_cost')} to {whole_cents(enough):.2f} or more."

    def _enough(self, run: RunLog) -> Decimal:
        """A cap under which a resume is admitted, and can finish."""
        forecasts = [(0, self.estimate.total), *filter(None, [self._rest])]
        return max(self._needed(run, *forecast) for forecast in forecasts)

    def _needed(self, run: RunLog | None, first_round: int, forecast: Decimal) -> Decimal:
        """The run's cost in the end, if the rounds from `first_round` on are worth `forecast`."""
        if run is None:
            return forecast
        return run.spent + max(forecast - self._done(run, first_round), ZERO)

    def _done(self, run: RunLog, first_round: int) -> Decimal:
        tasks = (task for place, task in run.tasks.items() if round_of(place) >= first_round)
        return sum((self._worth(task) for task in tasks if task.state != "REFUSED"), ZERO)

    def _worth(self, task: TaskState) -> Decimal:
        """The part of the estimate that a task has done, at the estimate's prices."""
        price, done = self.estimate.price, task.planned - task.retry
        now = task.planned if price.per_minute else price.of_task(task.shots)
        return done if now == task.planned or not task.planned else done * now / task.planned

    def _require_budget(self, amount: Decimal, run: RunLog | None) -> Decimal:
        """Return what is free of the budget for `run`, unless that is less than `amount`."""
        if (budget := self._budget) is None:
            return Decimal("Infinity")
        runs = self.ledger.summaries()
        if damage := next((other.damage for other in runs if other.damage), None):
            raise CapError(f"What is left of the budget is not known, because {damage}")
        spent = sum((other.cost for other in runs), ZERO)
        running = (o for o in runs if o.status == "running" and not (run and o.run == run.id))
        promised = sum((max(other.needed - other.cost, ZERO) for other in running), ZERO)
        if amount and spent + promised + amount > budget:
            others = f" and running ones need {dollars(promised)} more" if promised else ""
            raise CapError(
                f"Another {dollars(amount)} would pass the budget of {exactly(budget)}: the runs "
                f"in {self.ledger.home} have spent {dollars(spent)}{others}. Raise "
                f"{option('budget')}, or the stored one with `evqkan spend`."
            )
        return budget - spent - promised
