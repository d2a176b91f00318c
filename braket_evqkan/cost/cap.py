"""The cap on one run and the budget across runs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from decimal import Decimal

from braket_evqkan.cost.estimate import CostEstimate
from braket_evqkan.cost.ledger import Ledger, RunLog
from braket_evqkan.cost.money import ZERO, dollars, exactly, whole_cents
from braket_evqkan.cost.payment import Payment
from braket_evqkan.errors import EVQKANError


class CapError(EVQKANError):
    """The work would cost more than the user has allowed."""


def missing_cap(estimate: CostEstimate) -> CapError:
    enough = f"{whole_cents(estimate.total):.2f}"
    return CapError(
        f"{estimate.device} is a paid device, and no cap was given. Nothing was sent.\n{estimate}\n"
        f"To run it, pass --max-cost {enough} or more (in Python, max_cost={enough})."
    )


@dataclass(frozen=True)
class Cap:
    """Holds the work priced by `estimate` to the cap and the budget of `payment`."""

    ledger: Ledger
    payment: Payment
    estimate: CostEstimate

    def admit(self, run: RunLog | None = None) -> Decimal:
        """Refuse work that cannot finish within the cap and budget; return what it needs in all.

        Call it under the ledger's lock, and write the amount to the run as "needed": other runs
        then leave that much of the budget alone while this one is running.
        """
        needed = self._needed(run)
        spent = run.spent if run else ZERO
        if needed > spent:
            if needed > self.payment.max_cost:
                before = f", with the {dollars(spent)} that it has spent," if spent else ""
                raise CapError(
                    f"This run{before} comes to {dollars(needed)}, above its cap of "
                    f"{exactly(self.payment.max_cost)}. Nothing was sent.\n{self.estimate}\n"
                    "Raise --max-cost (in Python, max_cost), ask for fewer shots, or try a few "
                    "rows with --sample."
                )
            self._require_budget(needed - spent, promised_apart_from=run)
        return needed

    @contextmanager
    def spending(self, run: RunLog, amount: Decimal) -> Iterator[None]:
        """Check that `run` may spend `amount` more. Record it in this block, which is exclusive."""
        with self.ledger.lock() if self._budget is not None else nullcontext():
            if run.spent + amount > self.payment.max_cost:
                enough = whole_cents(max(self._needed(run), run.spent + amount))
                why = " Tasks that failed count in full." if run.places("FAILED") else ""
                raise CapError(
                    f"Going on would take the run to {dollars(run.spent + amount)}, above its cap "
                    f"of {exactly(self.payment.max_cost)}.{why} To go on, raise --max-cost "
                    f"(in Python, max_cost) to {enough:.2f} or more."
                )
            self._require_budget(amount, promised_apart_from=run)
            yield

    def room(self, run: RunLog) -> Decimal:
        """What `run` may still spend."""
        room = self.payment.max_cost - run.spent
        budget = self._budget
        return room if budget is None else min(room, budget - self.ledger.spent)

    @property
    def _budget(self) -> Decimal | None:
        limits = (self.payment.budget, self.ledger.budget)
        return min((limit for limit in limits if limit is not None), default=None)

    def _needed(self, run: RunLog | None) -> Decimal:
        tasks = run.sent if run else []
        done = sum(task.planned - task.retry for task in tasks)
        overhead = self.payment.overhead() if self.payment.overhead else ZERO
        overhead = max(overhead, run.amount("overhead") if run else ZERO)
        return overhead + sum(task.cost for task in tasks) + max(self.estimate.total - done, ZERO)

    def _require_budget(self, amount: Decimal, promised_apart_from: RunLog | None) -> None:
        if (budget := self._budget) is None or not amount:
            return
        runs = self.ledger.runs()
        spent = sum((run.spent for run in runs), ZERO)
        promised = sum(
            (
                run.amount("needed") - run.spent
                for run in runs
                if run is not promised_apart_from
                and run.amount("needed") > run.spent
                and run.status == "running"
            ),
            ZERO,
        )
        if spent + promised + amount > budget:
            others = f" and running ones need {dollars(promised)} more" if promised else ""
            raise CapError(
                f"Another {dollars(amount)} would pass the budget of {exactly(budget)}: the runs "
                f"in {self.ledger.home} have spent {dollars(spent)}{others}. Raise --budget, or "
                "the stored one with `evqkan spend --set-budget`."
            )
