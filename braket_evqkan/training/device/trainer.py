"""One training from shots: its device, its steps, its checkpoints and its check."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.devices.simulator import SimulatedSampler
from braket_evqkan.files import PathLike
from braket_evqkan.runs.circuit_meter import CircuitMeter
from braket_evqkan.runs.meter import ExactMeter, Meter
from braket_evqkan.training.device.check import Check, compare, split_rows
from braket_evqkan.training.device.checkpoint import Checkpoint
from braket_evqkan.training.device.objective import DeviceObjective
from braket_evqkan.training.device.optimizers import Entry, Optimizer, State
from braket_evqkan.training.device.plan import Course
from braket_evqkan.training.device.step_sizes import StepSizes
from braket_evqkan.training.objective import Objective

if TYPE_CHECKING:
    from braket_evqkan.cost.paid_run import PaidRun

log = logging.getLogger(__name__)

# Steps that follow each other faster than this share a write. A paid run replays the few that a
# kill would lose from its ledger.
SECONDS_BETWEEN_WRITES = 1.0


class Trained(NamedTuple):
    params: Array
    history: list[Entry]
    check: Check | None


@dataclass(eq=False)
class Trainer:
    """Carries out `course` from `start`, on `paid` or else on the free device of the course."""

    exact: Objective
    start: Array
    course: Course
    learning_rate: float | None
    callback: Callable[[Entry], object] | None = None
    path: PathLike | None = None
    paid: "PaidRun | None" = None

    def train(self, work: str, saved: Checkpoint | None) -> Trained:
        """Begin `work`, or go on from `saved`. However it ends, the last step is on disk."""
        run_id = self.paid.run_id if self.paid else None
        if saved is None or saved.run_id != run_id:
            saved = Checkpoint(work, State.at(self.start), [], [], run_id=run_id)
        elif saved.state.step:
            log.info("Resuming after step %d, from %s.", saved.state.step, self.path)
        self._latest = saved
        self._connect(saved)
        self._write()
        try:
            return self._train(saved)
        finally:
            self._write()

    def _train(self, saved: Checkpoint) -> Trained:
        course = self.course
        # Never drawn afresh: a resumed paid run has to ask for the same circuits.
        seed = course.bench.options.seed or 0
        objective = DeviceObjective(self.exact, course, self._meter)
        rows, check_rows = split_rows(len(self.exact.x), course, seed)
        sizes = StepSizes(self.exact, self.start, course, self.learning_rate)
        optimizer = Optimizer(objective, rows, sizes, seed, self._report)
        if course.optimizer == "cobyla":
            params = optimizer.search(self.start, saved.state, saved.history)
        else:
            params = optimizer.descend(saved.state)
        if not course.check_rows:
            return Trained(params, saved.history, None)
        check = compare(objective, self.start, params, check_rows)
        return Trained(params, saved.history, check)

    def _connect(self, saved: Checkpoint) -> None:
        """Put the device where it was at `saved`."""
        bench = self.course.bench
        self._generator = np.random.default_rng(bench.options.seed)
        if saved.generator:
            self._generator.bit_generator.state = saved.generator
        if self.paid:
            self.paid.rounds_done = saved.rounds_done
        if bench.profile.kind == "exact":
            generator = self._generator if bench.options.uses_shots else None
            self._meter: Meter = ExactMeter(bench.profile, generator)
            return
        sampler = self.paid or SimulatedSampler(bench.profile, self._generator)
        calibration = self.course.calibration()
        self._meter = CircuitMeter(sampler, bench, [] if saved.calibrations else calibration)
        self._meter.calibrations = list(saved.calibrations)
        self._meter.pooled_readout = any(not each.circuits.verbatim for each in calibration)

    def _report(self, state: State, entry: Entry) -> None:
        self._latest.history.append(entry)
        self._latest = self._latest._replace(
            state=state,
            calibrations=self._meter.calibrations,
            generator=None if self.paid else dict(self._generator.bit_generator.state),
            rounds_done=self.paid.rounds_done if self.paid else 0,
        )
        if time.monotonic() - self._written > SECONDS_BETWEEN_WRITES:
            self._write()
        if self.callback:
            self.callback(dict(entry))

    def _write(self) -> None:
        if self.path is not None:
            self._latest.write(self.path)
        self._written = time.monotonic()
