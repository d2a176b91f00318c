"""Adam, SPSA and COBYLA on a measured loss. Each step follows from the state before it alone."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.postselection import PostselectionError
from braket_evqkan.progress import progress
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.device.objective import DeviceObjective, Measured
from braket_evqkan.training.device.step_sizes import StepSizes

MOMENTUM = {"adam": 0.8, "spsa": 0.0}
SQUARES_MEMORY = 0.99
BATCH_STREAM, DIRECTION_STREAM = 1, 2

Entry = dict[str, Any]


class State(NamedTuple):
    """Where training stands. `moments` are the running means of the gradient and its square."""

    step: int
    params: Array
    moments: Array

    @classmethod
    def at(cls, params: Array) -> "State":
        return cls(0, params, np.zeros((2, len(params))))


class Optimizer:
    """Trains on the table's `rows`, and calls `report` after each step that it measures."""

    def __init__(
        self,
        objective: DeviceObjective,
        rows: Array,
        sizes: StepSizes,
        seed: int,
        report: Callable[[State, Entry], None],
    ) -> None:
        self._objective, self._course, self._rows = objective, objective.course, rows
        self._sizes, self._seed, self._report = sizes, seed, report
        self._shuffled = lru_cache(maxsize=1)(self._shuffle)

    def descend(self, state: State) -> Array:
        """Continue Adam or SPSA from `state`. Steps shrink to nothing, which averages the noise."""
        course = self._course
        estimate = self._by_shifts if course.optimizer == "adam" else self._by_perturbation
        memory = np.array([[MOMENTUM[course.optimizer]], [SQUARES_MEMORY]])
        with progress("Training", course.steps - state.step) as advance:
            for step in range(state.step + 1, course.steps + 1):
                _, params, moments = state
                gradient, entry = estimate(params, step)
                if gradient is not None:
                    moments = memory * moments + (1 - memory) * [gradient, gradient**2]
                    mean, square = moments / (1 - memory**step)
                    direction = mean / (np.sqrt(square) + 1e-3 * np.sqrt(square.mean()) + 1e-12)
                    params = self._sizes.move(params, -direction, 1 - (step - 1) / course.steps)
                state = State(step, params, moments)
                self._report(state, entry)
                advance(1)
        return state.params

    def search(self, start: Array, state: State, history: list[Entry]) -> Array:
        """Run COBYLA, whose state cannot be stored: it is told the losses of `history` again."""
        rows, known = np.sort(self._batch(1)), [entry["loss"] for entry in history]
        step, worst = 0, -np.inf

        def trial(offsets: Array) -> float:
            nonlocal step, worst
            step, params = step + 1, start + self._sizes.rate * offsets
            if step == state.step and not np.allclose(params, state.params, atol=1e-6):
                raise InputError(
                    "COBYLA does not retrace the trials in the checkpoint. Resume with the SciPy "
                    "release and the kind of machine that wrote it."
                )
            if step <= state.step:
                loss = known[step - 1]
            else:
                entry = self._entry(step, self._objective.measure([params], rows))
                self._report(state._replace(step=step, params=params), entry)
                loss = entry["loss"]
            if loss is None and step == 1:
                raise PostselectionError("No shot survived in the first trial. Use more shots.")
            # A trial with no survivor has no loss, and must not look better than any that has.
            worst = worst if loss is None else max(worst, loss)
            return worst if loss is None else loss

        offsets, _ = minimize_cobyla(trial, np.zeros(len(start)), self._course.steps)
        return start + self._sizes.rate * offsets

    def _by_shifts(self, params: Array, step: int) -> tuple[Array | None, Entry]:
        shift_shots = self._course.shift_shots
        found = self._objective.measure([params], self._batch(step), shift_shots=shift_shots)
        return self._objective.gradient(found[0]), self._entry(step, found)

    def _by_perturbation(self, params: Array, step: int) -> tuple[Array | None, Entry]:
        generator = np.random.default_rng([self._seed, DIRECTION_STREAM, step])
        nudge = self._sizes.perturbation * generator.choice([-1.0, 1.0], len(params))
        found = self._objective.measure([params + nudge, params - nudge], self._batch(step))
        up, down = self._losses(found)[1]
        gradient = None if up is None or down is None else (up - down) / (2 * nudge)
        return gradient, self._entry(step, found)

    def _losses(self, found: list[Measured]) -> tuple[Array, list[Any]]:
        """The rows that survived at every point, and each point's loss on those."""
        alive = np.all([measured.alive for measured in found], axis=0)
        return alive, [self._objective.value(measured, alive) for measured in found]

    def _entry(self, step: int, found: list[Measured]) -> Entry:
        alive, losses = self._losses(found)
        return {
            "step": step,
            "loss": None if None in losses else float(np.mean(losses)),
            "acceptance": float(np.mean([measured.acceptance for measured in found])),
            "lost_rows": int((~alive).sum()),
        }

    def _batch(self, step: int) -> Array:
        """Batches are all of one size, so that each step costs the same."""
        size = self._course.batch_size
        epoch, place = divmod(step - 1, len(self._rows) // size)
        return self._shuffled(epoch)[place * size :][:size]

    def _shuffle(self, epoch: int) -> Array:
        return np.random.default_rng([self._seed, BATCH_STREAM, epoch]).permutation(self._rows)
