"""A run on a paid device: chosen, priced, capped, written to the ledger, and resumed if need be."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from decimal import Decimal
from itertools import count
from typing import Any

from braket_evqkan.cost.bookkeeper import (
    Bookkeeper,
    mark_abandoned,
    open_tasks_report,
    reporting,
    session_of,
)
from braket_evqkan.cost.cap import Cap, CapError, missing_cap
from braket_evqkan.cost.delivery import close_on_delivery
from braket_evqkan.cost.dispatch import Dispatcher
from braket_evqkan.cost.estimate import Plan, price_plan
from braket_evqkan.cost.ledger import (
    OPEN_STATES,
    Ledger,
    RunHeader,
    RunLog,
    RunState,
    new_run_id,
    start_of,
)
from braket_evqkan.cost.prices import device_price, live_price
from braket_evqkan.cost.repeats import earlier_run, start_run
from braket_evqkan.cost.round_tasks import RoundTasks
from braket_evqkan.cost.terms import live_profile, require_plain_folder, resolve_profile
from braket_evqkan.devices.aws import (
    LiveDevice,
    describe_device,
    open_session,
    require_reachable,
    require_spending_room,
)
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.manifest import Manifest, MarkedRows
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Sampled, Sampler, SurveyError, manifest_of
from braket_evqkan.devices.tasks import DeviceError
from braket_evqkan.devices.windows import Windows
from braket_evqkan.errors import InputError, option
from braket_evqkan.journal import BusyError
from braket_evqkan.money import ZERO, dollars
from braket_evqkan.options import Payment

log = logging.getLogger(__name__)


class PaidRun(Sampler):
    """Rounds of batches on Amazon Braket. A round that the ledger has is never bought again."""

    def __init__(self, plan: Plan, books: Bookkeeper, cap: Cap, live: LiveDevice) -> None:
        self.plan, self.estimate, self.log = plan, cap.estimate, books.run
        self.run_id, self.folder = self.log.id, self.log.folder
        self._books, self._cap, self._payment = books, cap, cap.payment
        # By the round that each one cut short.
        self._recalibrations = {
            number: self._profile_of(device) for number, device in self.log.recalibrations().items()
        }
        self._live = (live.document, self._profile_of(live.document))
        self._dispatcher = Dispatcher(books, cap, self._look)
        self.stopped = self.log.has_all_its_shots

    @property
    def profile(self) -> Profile:
        past = [number for number in self._recalibrations if number < self.rounds_done]
        return self._recalibrations[max(past)] if past else self.plan.profile

    @property
    def will_start_over(self) -> bool:
        return any(number >= self.rounds_done for number in self._recalibrations)

    def recall(self) -> Sampled | None:
        number = self.rounds_done
        closed = self.stopped or self.log.has_round(number + 1) or number in self._recalibrations
        if not (closed and (stored := self.log.round(number))):
            return None
        self._dispatcher.complete(tasks := RoundTasks(stored, number, self.profile), None)
        return self._take(tasks)

    def sample(
        self, batches: Sequence[Batch], stage: int | None = None, rows: Sequence[MarkedRows] = ()
    ) -> Sampled:
        """A round that was begun is finished. If it was planned otherwise, as by another release,
        it is returned as far as it was sent, and `batches` are not run."""
        tasks = self._enter(batches, manifest_of(batches, stage, rows))
        sends = tasks.batches and not (self.stopped or tasks.number in self._recalibrations)
        self._dispatcher.complete(tasks, self._recalibrate if sends else None)
        return self._take(tasks)

    def afford(self, batches: Iterable[Batch], why: str = "") -> None:
        if not self.log.has_all_its_shots:
            self._cap.afford(self.log, self.rounds_done, self._price_of(batches), why)

    def fits(self, batches: Iterable[Batch]) -> bool:
        return self._cap.fits(self.log, self.rounds_done, self._price_of(batches))

    def spend_up_to_the_cap(self) -> None:
        if not self.log.has_all_its_shots:
            self.log.update(RunState(quoted=self._payment.max_cost))

    def leave_unfinished(self) -> None:
        if not self.log.has_all_its_shots:
            self.log.update(RunState(chip_failed=True, needed=ZERO))

    def receipt(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "device_arn": self.profile.arn,
            "region": self.log.header.region,
            "debias": self.log.header.debias,
            "reservation_arn": self._payment.reservation_arn,
            "task_arns": [task.arn for task in self.log.sent],
            "shots": sum(task.shots for task in self.log.sent),
            "cost": f"{self.log.spent:f}",
            "unconfirmed": f"{self.log.unconfirmed:f}",
            "estimate": f"{self.estimate.total:f}",
            "price": {rate: f"{amount:f}" for rate, amount in asdict(self.log.state.price).items()},
        }

    def _enter(self, batches: Sequence[Batch], manifest: Manifest) -> RoundTasks:
        """Write the next round down, unless it is there. Nothing of it is sent before that."""
        number, profile = self.rounds_done, self.profile
        tasks = RoundTasks.of(batches, manifest, number, profile)
        stored, others = self.log.round(number), self._books.has_others(tasks)
        if stored and (others or stored.text() != tasks.stored.text()):
            return RoundTasks(stored, number, profile)
        if others:
            self.log.update(RunState(stranded=True))
            raise DeviceError(
                f"Run {self.run_id} sent other circuits in its round {number} than it asks for "
                f"now, and its file round-{number}.json, which says what they carry, is lost. "
                f"Restore that, or pay for a new run with {option('resume', False)}."
            )
        for batch in batches:
            for circuits in batch.circuits:
                check_circuits(circuits, batch.circuit_shots, profile)
        if not stored:
            self.log.store_round(number, tasks.stored)
        return tasks

    def _take(self, tasks: RoundTasks) -> Sampled:
        self.rounds_done += 1
        self.stopped |= self._dispatcher.stopped
        return Sampled(tasks.stored.contents, tasks.replies(), tasks.number in self._recalibrations)

    def _price_of(self, batches: Iterable[Batch]) -> Decimal:
        return self.log.state.price.of_batches(batches, self.profile)

    def _profile_of(self, document: Mapping[str, Any]) -> Profile:
        return live_profile(self.plan.profile, document, self._payment)

    def _look(self) -> Profile:
        """Count the rate that the device advertises now, and return the device as it is."""
        live = describe_device(self._books.executor.session, str(self.plan.profile.arn))
        if live.document != self._live[0]:
            self._live = (live.document, self._profile_of(live.document))
            asked = self.plan.profile, self._payment, live.advertised_price
            if device_price(*asked) != self.log.state.price:
                price = live_price(*asked)
                self._cap.reprice(price_plan(self.plan, self._payment, price))
                self.log.update(RunState(price=price))
        return self._live[1]

    def _recalibrate(self, profile: Profile) -> None:
        self.log.store_recalibration(self.rounds_done, self._live[0])
        self._recalibrations[self.rounds_done] = profile
        log.warning(
            "%s has changed, and no longer takes this run's circuits. What has run is kept, and "
            "the rest is placed anew.",
            profile.name,
        )


@contextmanager
def open_paid_run(
    device: str,
    payment: Payment,
    identity: str,
    make_plan: Callable[[Profile], Plan],
    description: Mapping[str, Any] | None = None,
) -> Iterator[PaidRun]:
    """Start or resume the work `identity`.

    `description` is the work as JSON, which is stored with the run. The run is finished when this
    block, and any `delivering` block around it, ends without an error. Until then the same work
    resumes it; afterwards the same work is refused.
    """
    offline = resolve_profile(device, payment)
    if payment.max_cost is None:
        named = isinstance(payment.resume, str) and Ledger(payment.ledger).run(payment.resume)
        if not (named and named.has_all_its_shots):
            raise missing_cap(price_plan(make_plan(offline), payment))
        payment = replace(payment, max_cost=ZERO)
    require_plain_folder(payment.s3_folder)
    work = RunHeader(
        device=offline.name,
        device_arn=offline.arn,
        identity=identity,
        description=dict(description or {}),
        debias=payment.debias,
    )
    with ExitStack() as closing:
        paid = _begin(offline, payment, work, make_plan, closing)
        run = paid.log
        yield paid
        if run.state.chip_failed:
            log.warning("%s", _standing(run, payment))
            return
        if run.state.phase != "finished":
            run.update(RunState(phase="delivering", needed=ZERO))
        log.info("Run %s cost %s. Its files are in %s.", run.id, dollars(run.spent), run.folder)
        close_on_delivery(closing)


def _begin(
    offline: Profile,
    payment: Payment,
    work: RunHeader,
    make_plan: Callable[[Profile], Plan],
    closing: ExitStack,
) -> PaidRun:
    """Plan the run and admit it under the cap. `closing` holds it from then on."""
    ledger, arn = Ledger(payment.ledger), str(offline.arn)
    # What can be refused offline is: an unknown price, and too low a cap on a known device.
    device_price(offline, payment)
    if earlier := earlier_run(ledger, work, payment):
        closing.enter_context(_holding(earlier, payment))
    quote = None
    with suppress(InputError) if earlier else nullcontext():
        quote = price_plan(make_plan(offline), payment) if offline.document else None
    if quote and not earlier:
        Cap(ledger, payment, quote).admit()

    session = session_of(earlier) if earlier else open_session(arn)
    live = describe_device(session, arn)
    if not earlier or earlier.state.chip_failed:
        live.require_available()
        require_reachable(session, payment.s3_folder)
    document = earlier.device() if earlier else live.document
    profile = live_profile(offline, document, payment)
    plan, price = make_plan(profile), live_price(offline, payment, live.advertised_price)
    cap = Cap(ledger, payment, price_plan(plan, payment, price), quote)
    # The account's limit must not stand between a run and the results that it has paid for.
    collects = earlier and (earlier.has_all_its_shots or earlier.places(*OPEN_STATES))
    if not (collects or payment.reservation_arn):
        paid = earlier.task_cost if earlier else ZERO
        require_spending_room(session, arn, cap.estimate.expected - paid)

    if earlier:
        run = earlier
    else:
        with start_run(payment.run_id or new_run_id(), work, cap, session, document) as run:
            closing.enter_context(_holding(run, payment))
    books = Bookkeeper(run, session, payment)
    run.update(RunState(price=price))
    if earlier or payment.run_id:
        books.recover()
    if run.has_all_its_shots:
        log.warning(
            "These results are from the shots of run %s, of %s UTC. For new shots, pass %s.",
            *(run.id, f"{start_of(run.id):%Y-%m-%d %H:%M}", option("resume", False)),
        )
        return PaidRun(plan, books, cap, live)
    with ledger.lock():
        cap.claim(run, cap.admit(run))
        run.update(RunState(max_cost=payment.max_cost))
    if run.state.chip_failed:
        last = next(number for number in count() if not run.has_round(number + 1))
        run.store_recalibration(last, live.document)
        # What the failure wasted does not count as work that has outgrown its estimate.
        run.update(RunState(chip_failed=False, quoted=run.spent + cap.estimate.total))
    if earlier:
        log.info(
            "Resuming run %s of %s UTC, which has spent %s. %s starts an independent one.",
            *(run.id, f"{start_of(run.id):%Y-%m-%d %H:%M}", dollars(run.spent)),
            option("resume", False),
        )
    else:
        log.info("Starting run %s. %s", run.id, cap.estimate.headline)
    if not payment.reservation_arn and (closed := Windows.of(live.document).closure_note()):
        log.info("%s %s", offline.name, closed)
    return PaidRun(plan, books, cap, live)


@contextmanager
def _holding(run: RunLog, payment: Payment) -> Iterator[None]:
    """Lock the run. Then mark it finished, or tell whoever is stopped where it stands."""
    was_finished = run.state.phase == "finished"
    with run.lock():
        if was_finished:
            yield
            return
        if (phase := run.refresh().state.phase) == "finished":
            raise BusyError(f"Another process has just finished this work as run {run.id}.")
        run.update(RunState(phase=phase if phase == "delivering" else "running", needed=ZERO))
        with reporting(lambda: _standing(run, payment)):
            try:
                yield
            except SurveyError:
                if not run.state.chip_failed:  # It holds nothing but the survey.
                    mark_abandoned(run)
                    run.update(RunState(chip_failed=True))
                raise
        if not run.state.chip_failed:
            run.update(RunState(phase="finished"))


def _standing(run: RunLog, payment: Payment) -> str:
    if not (sent := run.refresh().sent):
        return f"Run {run.id} has created no task."
    if run.state.phase == "abandoned":
        return (
            f"Run {run.id} is over, and cost {dollars(run.spent)} for the survey. To try the same "
            f"work on another day, pass {option('resume', False)}."
        )
    queued = run.places(*OPEN_STATES)
    lines = [
        f"Run {run.id} is unfinished. Tasks ended: {len(sent) - len(queued)}. "
        f"Counted against its cap: {dollars(run.spent)}.",
        *open_tasks_report(run),
    ]
    if payment.run_id:  # Whoever chose the id, such as a job, has its own way to go on.
        return "\n".join(lines)
    if queued:
        lines.append(f"To cancel them: evqkan runs cancel {run.id}")
    how = "run the same command again, or add"
    if isinstance(sys.exception(), CapError) and run.state.quoted > payment.max_cost:
        how = "run the command again with the higher cap, and if you like with"
    if not payment.resume:
        how = f"replace {option('resume', False)} with"
    lines.append(f"To resume without paying twice, {how} {option('resume', run.id)}.")
    return "\n".join(lines)
