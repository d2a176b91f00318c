"""A run on a paid device: chosen, priced, capped, written to the ledger, and resumed if need be.

`earlier_run` and `start_run` decide whether work may be paid for, for runs and jobs alike.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from decimal import Decimal
from itertools import count
from typing import Any, NamedTuple

from braket.aws import AwsSession
from pydantic import JsonValue

from braket_evqkan import __version__
from braket_evqkan.cost.batching import Packing, Plan
from braket_evqkan.cost.cap import Cap, RepeatError, missing_cap
from braket_evqkan.cost.delivery import close_on_delivery
from braket_evqkan.cost.dispatch import Bookkeeper, Dispatcher, open_tasks_report
from braket_evqkan.cost.estimate import packing_for, price_plan
from braket_evqkan.cost.exposure import Exposure
from braket_evqkan.cost.ledger import (
    OPEN_STATES,
    BusyError,
    DeviceSnapshot,
    Ledger,
    RunHeader,
    RunLog,
    RunState,
    RunSummary,
    new_run_id,
    start_of,
)
from braket_evqkan.cost.prices import Price, device_price, live_price
from braket_evqkan.cost.round_tasks import RoundTasks
from braket_evqkan.cost.terms import live_profile, require_reachable, resolve_profile
from braket_evqkan.devices.aws import (
    AwsExecutor,
    LiveDevice,
    account_of,
    describe_device,
    open_session,
    require_spending_room,
)
from braket_evqkan.devices.executor import DeviceError
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Reply, Request, SurveyError
from braket_evqkan.devices.windows import Windows
from braket_evqkan.errors import EVQKANError, InputError, option
from braket_evqkan.money import ZERO, dollars
from braket_evqkan.options import Payment

log = logging.getLogger(__name__)


class Bought(NamedTuple):
    """A round's `contents` as they were stored, and the counts of those of its circuits that ran.

    With `starts_over`, the rest is to be placed anew, on the run's `profile` as it now is.
    """

    contents: JsonValue
    replies: list[Reply]
    starts_over: bool


class PaidRun:
    """Rounds of circuits on Amazon Braket. Compile for its `profile`, which is the live one.

    Take every round that `recall` gives before asking to `buy` one. `rounds_done` numbers them. A
    caller that continues from a checkpoint, and so skips rounds, sets it to what it was there.
    `stopped` says that nothing more is for sale, as when the chip has failed.
    """

    def __init__(self, plan: Plan, books: Bookkeeper, cap: Cap, live: LiveDevice) -> None:
        self.plan, self.estimate, self.log = plan, cap.estimate, books.run
        self.run_id, self.record_path = self.log.id, self.log.record_path
        self.rounds_done = 0
        self._books, self._cap, self._payment = books, cap, cap.payment
        self._first = (plan.profile, _packing_of(self.log))
        # By the round that each one cut short.
        self._recalibrations = {
            number: (self._profile_of(snapshot.capabilities), snapshot.packing or self._first[1])
            for number, snapshot in self.log.recalibrations().items()
        }
        self._live = (live.document, self._profile_of(live.document))
        self._dearest_task, self._exposure = ZERO, Exposure(self.estimate.expected)
        self.stopped = _has_all_its_shots(self.log)

    @property
    def profile(self) -> Profile:
        return self._device[0]

    @property
    def packing(self) -> Packing:
        return self._device[1]

    @property
    def price(self) -> Price:
        return self.log.state.price

    def recall(self) -> Bought | None:
        """The next round, if the ledger has it and none of it is left to send."""
        number = self.rounds_done
        closed = self.stopped or self.log.has_round(number + 1) or number in self._recalibrations
        stored = self.log.round(number) if closed else None
        return self._complete(RoundTasks(stored, number)) if stored else None

    def buy(self, requests: Sequence[Request], contents: JsonValue = None) -> Bought:
        """Run `requests` as the next round, and store `contents` to say what they carry.

        A round that was begun is finished. If it was planned otherwise, as by another release, it
        is returned as far as it was sent, and `requests` are not run.
        """
        tasks = RoundTasks.of(requests, contents, self.packing, number := self.rounds_done)
        stored, others = self.log.round(number), self._books.has_others(tasks)
        if stored and (others or stored != tasks.stored):
            return self._complete(RoundTasks(stored, number))
        if others:
            raise DeviceError(
                f"Run {self.run_id} sent other circuits in its round {number} than it asks for "
                f"now, and its file round-{number}.json, which says what they carry, is lost. "
                f"Restore that, or pay for a new run with {option('resume', False)}."
            )
        tasks.check(self.profile)
        if not stored:
            self.log.store_round(number, tasks.stored)
        return self._complete(tasks)

    def _complete(self, tasks: RoundTasks) -> Bought:
        sends = tasks.requests and not (self.stopped or tasks.number in self._recalibrations)
        give_up = self._recalibrate if sends else None
        self._exposure.next_round()
        dispatcher = Dispatcher(
            tasks, self._books, self._cap, self.profile, self._look, give_up, self._exposure
        )
        self._dearest_task = dispatcher.complete(self._dearest_task)
        self.rounds_done += 1
        self.stopped |= dispatcher.stopped
        return Bought(tasks.stored.contents, tasks.replies(), tasks.number in self._recalibrations)

    def leave_unfinished(self) -> None:
        """The chip has failed some of the work, which a resume will buy on other sites."""
        if not _has_all_its_shots(self.log):
            self.log.update(RunState(chip_failed=True, needed=ZERO))

    def fits(self, extra: Decimal) -> bool:
        """Whether the next round may cost `extra` although it was not planned."""
        return self._cap.fits(self.log, self.rounds_done, extra)

    def afford(self, extra: Decimal, why: str = "") -> None:
        """Stop the run unless its remaining rounds may cost `extra`. `why` starts the message."""
        if not _has_all_its_shots(self.log):
            self._cap.afford(self.log, self.rounds_done, extra, why)

    def receipt(self) -> dict[str, Any]:
        """The run's tasks and cost so far, as JSON."""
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
            "price": {rate: f"{amount:f}" for rate, amount in asdict(self.price).items()},
        }

    @property
    def _device(self) -> tuple[Profile, Packing]:
        past = [number for number in self._recalibrations if number < self.rounds_done]
        return self._recalibrations[max(past)] if past else self._first

    def _profile_of(self, document: Mapping[str, Any]) -> Profile:
        return live_profile(self.plan.profile, document, self._payment)

    def _look(self) -> Profile:
        """Count the rate that the device advertises now, and return the device as it is."""
        live = describe_device(self._books.executor.session, str(self.plan.profile.arn))
        if live.document != self._live[0]:
            self._live = (live.document, self._profile_of(live.document))
            if device_price(self.plan.profile, self._payment, live.advertised_price) != self.price:
                price = live_price(self.plan.profile, self._payment, live.advertised_price)
                self._cap.reprice(
                    price_plan(self.plan, self._payment, price=price, packing=self._first[1])
                )
                self.log.update(RunState(price=price))
        return self._live[1]

    def _recalibrate(self, profile: Profile) -> None:
        packing = packing_for(profile, self.price)
        snapshot = DeviceSnapshot(capabilities=self._live[0], packing=packing)
        self.log.store_recalibration(self.rounds_done, snapshot)
        self._recalibrations[self.rounds_done] = (profile, packing)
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
        if not (named and _has_all_its_shots(named)):
            raise missing_cap(price_plan(make_plan(offline), payment))
        payment = replace(payment, max_cost=ZERO)
    require_reachable(payment.s3_folder)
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
    document = earlier.device().capabilities if earlier else live.document
    profile = live_profile(offline, document, payment)
    plan, price = make_plan(profile), live_price(offline, payment, live.advertised_price)
    packing = _packing_of(earlier) if earlier else packing_for(profile, price)
    cap = Cap(ledger, payment, price_plan(plan, payment, price=price, packing=packing), quote)
    # The account's limit must not stand between a run and the results that it has paid for.
    collects = earlier and (_has_all_its_shots(earlier) or earlier.places(*OPEN_STATES))
    if not (collects or payment.reservation_arn):
        paid = earlier.task_cost if earlier else ZERO
        require_spending_room(session, arn, cap.estimate.expected - paid)

    if earlier:
        run = earlier
    else:
        run_id, work = payment.run_id or new_run_id(), work.model_copy(update={"packing": packing})
        with start_run(run_id, work, cap, session, DeviceSnapshot(capabilities=document)) as run:
            closing.enter_context(_holding(run, payment))
    books = bookkeeper(run, session, payment)
    run.update(RunState(price=price))
    if earlier or payment.run_id:
        books.recover()
    if _has_all_its_shots(run):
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
        today = packing_for(live_profile(offline, live.document, payment), price)
        run.store_recalibration(last, DeviceSnapshot(capabilities=live.document, packing=today))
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


def earlier_run(ledger: Ledger, work: RunHeader, payment: Payment) -> RunLog | None:
    """Return the run or job that `work` continues, or None if it may be paid for anew.

    Raises:
        RepeatError: The same work has finished, or other work on the device was left unfinished.
    """
    if isinstance(payment.resume, str):
        named = _named_run(ledger, payment.resume, work)
        # Its work is free to be bought afresh, and perhaps has been.
        if named.state.phase == "abandoned" and not (named.spent or named.places("COMPLETED")):
            raise InputError(
                f"Run {named.id} was abandoned before anything ran, so there is nothing to resume. "
                f"Leave out {option('resume')}."
            )
        return named
    if payment.run_id:
        return _named_run(ledger, payment.run_id, work) if ledger.has(payment.run_id) else None
    if not payment.resume:
        return None
    runs = [run for run in reversed(ledger.summaries()) if run.device_arn == work.device_arn]
    same = [run for run in runs if (run.identity, run.debias) == (work.identity, work.debias)]
    # A dead run that has sent nothing would bring nothing but an old calibration.
    begun = [run for run in same if run.status == "running" or _is_stopped(run)]
    if fitting := [run for run in begun if run.is_job == bool(work.kind)]:
        found = ledger.run(min(fitting, key=lambda run: run.status == "running").run)
        if found.header.version < work.version:
            raise _left_unfinished(found, work)
        return _named_run(ledger, found.id, work)
    for run in same:
        if run.status == "finished" or (run.status == "abandoned" and run.tasks and run.cost):
            raise _already_paid(ledger.run(run.run), work)
    stopped = [run for run in runs if _is_stopped(run) and run.tasks and work.device_arn]
    if others := [run for run in begun if run.status == "running"] or stopped:
        raise _left_unfinished(ledger.run(others[0].run), work)
    return None


@contextmanager
def start_run(
    run_id: str,
    work: RunHeader,
    cap: Cap,
    session: AwsSession,
    device: DeviceSnapshot | None = None,
) -> Iterator[RunLog]:
    """Admit `work` and enter it as a new run. Lock the run in this block, which is exclusive."""
    ledger = cap.ledger
    where = {"account": account_of(session), "region": session.region, "release": __version__}
    with ledger.lock():
        if twin := earlier_run(ledger, work, cap.payment):
            raise BusyError(
                f"Another process has just begun the same work as run {twin.id}. To pay for an "
                f"independent run as well, pass {option('resume', False)}."
            )
        cap.admit()
        _warn_of_others(ledger)
        yield ledger.create(run_id, work.model_copy(update=where), device)


def _is_stopped(run: RunSummary) -> bool:
    return run.status == "unfinished" and bool(run.tasks or run.is_job or run.damage)


def _has_all_its_shots(run: RunLog) -> bool:
    return run.state.phase in ("delivering", "finished")


def _named_run(ledger: Ledger, run_id: str, work: RunHeader) -> RunLog:
    run = ledger.run(run_id)
    if run.damage:
        raise InputError(run.damage)
    header = run.header
    fields = ("identity", "device_arn", "debias", "kind", "version")
    if any(getattr(header, name) != getattr(work, name) for name in fields):
        if header.job:
            way_on = f"`evqkan job status {run.id}` says how to go on with that job"
        elif header.version < work.version and run.state.phase == "finished":
            way_on = f"`evqkan runs analyse {run.id}` gives its predictions again"
        else:
            way_on = "Repeat its own command"
        raise InputError(
            f"Run {run.id} was begun with {_difference(header, work)}, so its shots do not fit "
            f"this work. {way_on}, or leave out {option('resume')}."
        )
    return run


def _difference(begun: RunHeader, work: RunHeader) -> str:
    """What an earlier run was begun with, as far as that differs from `work`."""
    if begun.version < work.version:
        return f"release {begun.release} of braket-evqkan, whose runs this one cannot resume"
    if bool(begun.kind) != bool(work.kind):
        return "a Hybrid Job" if begun.kind else "no Hybrid Job"
    before, now = _flat(begun.description), _flat(work.description)
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    detail = f" (they differ in {', '.join(changed[:5])})" if changed and before and now else ""
    return f"another model, other rows or other options{detail}"


def _flat(description: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in description.items():
        flat |= _flat(value) if isinstance(value, dict) else {name: value}
    return flat


def _already_paid(run: RunLog, work: RunHeader) -> RepeatError:
    finished, is_job = run.status == "finished", run.header.job is not None
    way = f"pass {option('resume', run.id)}"
    older = run.header.version < work.version
    if is_job:
        command = f"run `evqkan job {'result' if finished else 'resume'} {run.id}`"
        way = f"{command}, or {way}" if work.kind and not older else command
    elif older and finished:
        way = f"run `evqkan runs analyse {run.id}`"
        way = way if run.record_path.exists() else f"open its files in {run.folder}"
    elif work.kind or older:
        release = f" under release {run.header.release}" * older
        way = f"repeat its own command{release} with {option('resume', run.id)}"
    return RepeatError(
        f"{'Job' if is_job else 'Run'} {run.id} has already paid {dollars(run.spent)} for this "
        f"work{'' if finished else ', and was then abandoned'}. Nothing was sent.\n"
        f"To {'get its results again for free' if finished else 'finish it after all'}, {way}.\n"
        f"To pay for new shots, pass {option('resume', False)}."
    )


def _left_unfinished(run: RunLog, work: RunHeader) -> RepeatError:
    header = run.header
    if header.job:
        resume = f"To resume it: evqkan job resume {run.id}"
    else:
        release = f" under release {header.release}" if header.version < work.version else ""
        resume = f"To resume it, repeat its own command{release}, with {option('resume', run.id)}."
    lines = [
        f"Run {run.id} on {header.device} is unfinished, and has cost {dollars(run.spent)}. It was "
        f"begun with {_difference(header, work)}, so this work would pay anew. Nothing was sent.",
        *open_tasks_report(run),
        run.damage,
        resume,
        f"To give it up and cancel its tasks: evqkan runs abandon {run.id}",
        f"To leave it as it is and pay for this work too, pass {option('resume', False)}.",
    ]
    return RepeatError("\n".join(filter(None, lines)))


def _warn_of_others(ledger: Ledger) -> None:
    """Someone who stops a run and starts another may think that its tasks have gone too."""
    for run in ledger.summaries():
        if run.damage:
            log.warning("%s", run.damage)
        if run.queued and not run.is_job and run.status in ("unfinished", "abandoned"):
            log.warning(
                "Run %s was left with tasks queued, which AWS bills. Resume it, or use "
                "`evqkan runs cancel %s`.",
                *(run.run, run.run),
            )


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
        with _reporting(lambda: _standing(run, payment)):
            try:
                yield
            except SurveyError:
                if not run.state.chip_failed:  # It holds nothing but the survey.
                    mark_abandoned(run)
                    run.update(RunState(chip_failed=True))
                raise
        if not run.state.chip_failed:
            run.update(RunState(phase="finished"))


@contextmanager
def _reporting(report: Callable[[], str]) -> Iterator[None]:
    """Add `report()` to whatever stops this block."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        raise KeyboardInterrupt(f"{str(interruption) or 'Interrupted.'}\n{report()}") from None
    except EVQKANError as error:
        error.args = (f"{error}\n{report()}",)
        raise
    except Exception:
        log.warning("%s", report())
        raise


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
    if payment.max_cost is not None and run.state.quoted > payment.max_cost:
        how = "run the command again with the higher cap, and if you like with"
    if not payment.resume:
        how = f"replace {option('resume', False)} with"
    lines.append(f"To resume without paying twice, {how} {option('resume', run.id)}.")
    return "\n".join(lines)


def cancel_run(run: RunLog, abandon: bool = False) -> None:
    """Cancel the run's queued tasks. It keeps its counts, and can still be resumed.

    With `abandon`, it no longer stands in the way of other work, even if AWS cannot be reached.
    """
    if run.in_use:
        raise BusyError(
            f"Run {run.id} is in use by a process that would send more tasks. Stop that one first."
        )
    with run.lock(), cancelling(run):
        if abandon:
            mark_abandoned(run)
        bookkeeper(run, session_of(run)).cancel()


def mark_abandoned(run: RunLog) -> None:
    if run.refresh().state.phase == "finished":
        raise InputError(f"Run {run.id} has finished, so there is nothing to abandon.")
    run.update(RunState(phase="abandoned", needed=ZERO))


@contextmanager
def cancelling(run: RunLog) -> Iterator[None]:
    """If this block is stopped, say what is still queued and how to go on."""

    def report() -> str:
        if not (lines := open_tasks_report(run.refresh())):
            return "The ledger shows none of its tasks as queued."
        command = f"evqkan {'job' if run.header.job else 'runs'} cancel {run.id}"
        return "\n".join([*lines, f"To go on cancelling: {command}"])

    with _reporting(report):
        yield


def bookkeeper(run: RunLog, session: AwsSession, payment: Payment | None = None) -> Bookkeeper:
    """`payment` is needed only to send tasks."""
    terms = payment or Payment()
    executor = AwsExecutor(
        session,
        str(run.header.device_arn),
        run.id,
        tags=terms.tags,
        debias=terms.debias,
        reservation_arn=terms.reservation_arn,
        s3_folder=terms.s3_folder,
    )
    return Bookkeeper(executor, run.refresh())


def session_of(run: RunLog) -> AwsSession:
    session = open_session(run.header.device_arn, run.header.region)
    if (account := account_of(session)) != run.header.account:
        raise InputError(
            f"Run {run.id} has its tasks in the AWS account {run.header.account}, and your "
            f"credentials are for {account}. Switch to that account, or pass "
            f"{option('resume', False)}."
        )
    return session


def _packing_of(run: RunLog) -> Packing:
    if run.header.packing is None:
        raise InputError(f"{run.folder}/run.json is damaged (it has no packing). Restore it.")
    return run.header.packing
