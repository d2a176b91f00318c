"""The optimisers' steps on a device. Each follows from the state before it alone."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.decoder import PostselectionError
from braket_evqkan.model.model import HistoryEntry, evaluate
from braket_evqkan.progress import progress
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.device.experiment import Training
from braket_evqkan.training.device.measured_fit import Learned, MeasuredFit
from braket_evqkan.training.device.objective import DeviceObjective, MeasuredBatch
from braket_evqkan.training.objective import Objective

PROBED_ROWS = 256
PROBES = 4
PROBE_SIZE = 1e-2
# Changes of the outputs, as a root mean square. Each pair is for a trained model, in units of its
# outputs' spread, and for one from scratch. First, what a step of random signs may do:
RANDOM_MOVES = {"adam": (0.005, 0.02), "spsa": (0.005, 0.012), "cobyla": (0.1, 0.3)}
LARGEST_MOVES = (0.03, 0.2)
MIN_SPREAD = 0.1
MIN_RESPONSE = 0.05
# SPSA's two sides must differ by more than the shot noise, whatever the spread.
PERTURBATION_MOVES = (0.05, 0.1)


class StepSizes:
    """How far a step may go. The exact engine tells for free what a step does to the outputs.

    `rate` is the first step in each coefficient, and `perturbation` SPSA's.
    """

    def __init__(
        self, exact: Objective, start: Array, training: Training, learning_rate: float | None
    ) -> None:
        self._networks, self._x = exact.networks, exact.x[:: -(-len(exact.x) // PROBED_ROWS)]
        scratch = not training.warm_start
        outputs = self._outputs(start)
        spread = 1.0 if scratch else max(_rms(outputs - outputs.mean(axis=0)), MIN_SPREAD)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(start)))
        moved = np.array([self._outputs(start + PROBE_SIZE * each) for each in signs])
        response = max(_rms(moved - outputs) / PROBE_SIZE, MIN_RESPONSE)
        self.rate = learning_rate or RANDOM_MOVES[training.optimizer][scratch] * spread / response
        if scratch and training.optimizer == "cobyla" and self._networks[0].activation == "acos":
            self.rate = learning_rate or 1.0  # SciPy's default, which the paper uses.
        self.perturbation = PERTURBATION_MOVES[scratch] / response
        self._largest = None if learning_rate else LARGEST_MOVES[scratch] * spread

    def move(self, params: Array, direction: Array, share: float) -> Array:
        """Take `share` of a full step, shortened if it would change the outputs too much."""
        step = self.rate * direction
        if self._largest:
            change = _rms(self._outputs(params + step) - self._outputs(params))
            step *= self._largest / max(change, self._largest)
        return params + share * step

    def _outputs(self, params: Array) -> Array:
        return evaluate(self._networks, params, self._x)[0]


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


MOMENTUM = {"adam": 0.8, "spsa": 0.0}
SQUARES_MEMORY = 0.99
BATCH_STREAM, DIRECTION_STREAM = 1, 2


class State(NamedTuple):
    """Where training stands. `moments` are the running means of the gradient and its square,
    and `learned` is what Gauss–Newton keeps instead."""

    step: int
    params: Array
    moments: Array
    learned: Learned | None = None

    @classmethod
    def at(cls, params: Array) -> "State":
        return cls(0, params, np.zeros((2, len(params))))


class Optimizer:
    """Trains on the table's `rows`, and calls `report` after each step that it measures."""

    def __init__(
        self,
        objective: DeviceObjective,
        rows: Array,
        seed: int,
        report: Callable[[State, HistoryEntry], None],
    ) -> None:
        self._objective, self._training, self._rows = objective, objective.training, rows
        self._seed, self._report = seed, report
        self._shuffled = lru_cache(maxsize=1)(self._shuffle)

    def solve(self, state: State, fit: MeasuredFit) -> Array:
        """Continue Gauss–Newton from `state`."""
        steps, shift_shots = self._training.steps, self._training.shift_shots
        with progress("Training", steps - state.step) as advance:
            for step in range(state.step + 1, steps + 1):
                _, params, moments, learned = state
                found = self._objective.measure(
                    [params], self._batch(step), shift_shots=shift_shots
                )
                entry = self._entry(step, found)
                if entry["loss"] is not None:
                    params, learned = fit.stepped(learned, found[0], step)
                state = State(step, params, moments, learned)
                self._report(state, entry)
                advance(1)
        return state.params

    def descend(self, state: State, sizes: StepSizes) -> Array:
        """Continue Adam or SPSA from `state`. Steps shrink to nothing, which averages the noise."""
        training = self._training
        by_perturbation = partial(self._by_perturbation, size=sizes.perturbation)
        estimate = self._by_shifts if training.optimizer == "adam" else by_perturbation
        memory = np.array([[MOMENTUM[training.optimizer]], [SQUARES_MEMORY]])
        with progress("Training", training.steps - state.step) as advance:
            for step in range(state.step + 1, training.steps + 1):
                _, params, moments, _ = state
                gradient, entry = estimate(params, step)
                if gradient is not None:
                    moments = memory * moments + (1 - memory) * [gradient, gradient**2]
                    mean, square = moments / (1 - memory**step)
                    direction = mean / (np.sqrt(square) + 1e-3 * np.sqrt(square.mean()) + 1e-12)
                    params = sizes.move(params, -direction, 1 - (step - 1) / training.steps)
                state = State(step, params, moments)
                self._report(state, entry)
                advance(1)
        return state.params

    def search(
        self, start: Array, state: State, history: list[HistoryEntry], sizes: StepSizes
    ) -> Array:
        """Run COBYLA, whose state cannot be stored: it is told the losses of `history` again."""
        rows, known = np.sort(self._batch(1)), [entry["loss"] for entry in history]
        step, worst = 0, -np.inf

        def trial(offsets: Array) -> float:
            nonlocal step, worst
            step, params = step + 1, start + sizes.rate * offsets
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

        offsets, _ = minimize_cobyla(trial, np.zeros(len(start)), self._training.steps)
        return start + sizes.rate * offsets

    def _by_shifts(self, params: Array, step: int) -> tuple[Array | None, HistoryEntry]:
        shift_shots = self._training.shift_shots
        found = self._objective.measure([params], self._batch(step), shift_shots=shift_shots)
        return self._objective.gradient(found[0]), self._entry(step, found)

    def _by_perturbation(
        self, params: Array, step: int, size: float
    ) -> tuple[Array | None, HistoryEntry]:
        generator = np.random.default_rng([self._seed, DIRECTION_STREAM, step])
        nudge = size * generator.choice([-1.0, 1.0], len(params))
        found = self._objective.measure([params + nudge, params - nudge], self._batch(step))
        up, down = self._losses(found)[1]
        gradient = None if up is None or down is None else (up - down) / (2 * nudge)
        return gradient, self._entry(step, found)

    def _losses(self, found: list[MeasuredBatch]) -> tuple[Array, list[Any]]:
        """The rows that survived at every point, and each point's loss on those."""
        alive = np.all([measured.alive for measured in found], axis=0)
        return alive, [self._objective.value(measured, alive) for measured in found]

    def _entry(self, step: int, found: list[MeasuredBatch]) -> HistoryEntry:
        alive, losses = self._losses(found)
        return {
            "step": step,
            "loss": None if None in losses else float(np.mean(losses)),
            "acceptance": float(np.mean([measured.acceptance for measured in found])),
            "lost_rows": int((~alive).sum()),
        }

    def _batch(self, step: int) -> Array:
        """Batches are all of one size, so that each step costs the same."""
        size = self._training.batch_size
        epoch, place = divmod(step - 1, len(self._rows) // size)
        return self._shuffled(epoch)[place * size :][:size]

    def _shuffle(self, epoch: int) -> Array:
        return np.random.default_rng([self._seed, BATCH_STREAM, epoch]).permutation(self._rows)
