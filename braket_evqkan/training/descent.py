"""L-BFGS on the adjoint gradient, in coordinates that make the loss about equally curved."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot
from threadpoolctl import ThreadpoolController

from braket_evqkan.arrays import Array
from braket_evqkan.model.model import HistoryEntry, Model, Penalty, evaluate
from braket_evqkan.network import Network
from braket_evqkan.training.losses import Loss
from braket_evqkan.training.objective import Objective
from braket_evqkan.training.prior import Prior


class Descent(NamedTuple):
    """Where an optimiser ended, and its loss at each step on the way."""

    params: Array
    penalty: Penalty | None
    losses: list[float]
    validation: dict[int, float]  # The validation loss after some of the steps.

    def then(self, later: "Descent") -> "Descent":
        """This run, continued by one that had no validation."""
        return later._replace(losses=self.losses + later.losses, validation=self.validation)

    def apply(self, model: Model) -> Model:
        """`model` where this descent ended, with these steps added to its history."""
        steps = enumerate(self.losses, len(model.history) + 1)
        entries: list[HistoryEntry] = [{"step": step, "loss": loss} for step, loss in steps]
        for step, loss in self.validation.items():
            entries[step - 1]["validation_loss"] = loss
        history = (*model.history, *entries)
        return model.with_params(self.params, penalty=self.penalty, history=history)


# The median acceptance that training insists on, which leaves unseen rows room to reach 0.6.
LEAST_ACCEPTANCE = 0.7
_MOST_RAISES = 6
_CHECKED_ROWS = 500
_MEMORY, _MOST_RETREATS = 6, 20
# A descent ends once its last few steps together gain less than this share of the loss.
_TOLERANCE = 1e-4

thread_pools = cache(ThreadpoolController)


def descend(
    objective: Objective,
    prior: Prior,
    start: Array,
    steps: int,
    nudge: Array | None = None,
    slight: float = 0.0,
) -> Descent:
    """Descend at most `steps` steps, and again with more weight on acceptance while it is low.

    `nudge` moves the start: a random array like it, of the size of the change to an angle.
    The descent ends once a few steps together gain no more than `slight`.
    """
    networks, penalty, loss = objective.networks, objective.penalty, objective.loss
    assert penalty is not None
    curvature = angle_curvature(networks[0], loss)
    directions = prior.directions(penalty.smoothness, curvature)
    params, losses = start, list[float]()
    if nudge is not None:
        size = np.sqrt(curvature / directions[..., 0].size)
        params = params + size * _along(directions, nudge)
    checked = slice(None, None, -(-len(objective.x) // _CHECKED_ROWS))
    for _ in range(_MOST_RAISES):
        params, more = _minimize(objective, params, directions, steps, slight)
        losses += more
        if np.median(evaluate(networks, params, objective.x[checked])[1]) > LEAST_ACCEPTANCE:
            break
        penalty = replace(penalty, acceptance=3 * penalty.acceptance)
        objective = Objective(networks, objective.x, loss, penalty)
    return Descent(params, penalty, losses, {})


def angle_curvature(network: Network, loss: Loss) -> float:
    """Between that of one angle and that of a whole row of them, which move an output alike."""
    return loss.curvature * len(network.outputs) / network.n_indices**3


def _along(directions: Array, point: Array) -> Array:
    return (directions @ point.reshape(*directions.shape[:2], -1)).ravel()


def _minimize(
    objective: Objective, start: Array, directions: Array, steps: int, slight: float = 0.0
) -> tuple[Array, list[float]]:
    """SciPy's L-BFGS-B would spend longer on each step than the objective does."""
    transposed = directions.mT.copy()
    params, losses = start, list[float]()
    loss, gradient = objective(params)
    gradient = _along(transposed, gradient)
    memory: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    scale = 1 / max(1.0, np.sqrt(ddot(gradient, gradient)))
    for _ in range(steps):
        step = _newton_step(gradient, memory, scale)
        for _ in range(_MOST_RETREATS):
            fall, moved = -ddot(step, gradient), params + _along(directions, step)
            new_loss, new_gradient = objective(moved)
            if new_loss <= loss - 1e-4 * fall:
                break
            # To the lowest point of the parabola that fits, unless the loss is not finite.
            step *= min(0.5, max(0.1, fall / (2 * (new_loss - loss + fall))))
        else:
            break
        new_gradient = _along(transposed, new_gradient)
        change = new_gradient - gradient
        bend, size = ddot(step, change), ddot(change, change)
        if bend > 1e-10 * size:
            memory.append((step, change, 1 / bend))
            scale = bend / size
        else:
            scale *= 2
        params, loss, gradient = moved, new_loss, new_gradient
        losses.append(loss)
        if len(losses) > _MEMORY and losses[-_MEMORY] - loss <= max(slight, _TOLERANCE * abs(loss)):
            break
    return params, losses or [loss]


def _newton_step(
    gradient: Array, memory: Sequence[tuple[Array, Array, float]], scale: float
) -> Array:
    """The two-loop recursion over past steps and the changes that they made to the gradient."""
    step, shares = -gradient, []
    for past, change, weight in reversed(memory):
        shares.append(weight * ddot(past, step))
        step = daxpy(change, step, len(step), -shares[-1])
    step *= scale
    for past, change, weight in memory:
        step = daxpy(past, step, len(step), shares.pop() - weight * ddot(change, step))
    return step
