"""L-BFGS on the adjoint gradient, in coordinates that make the loss about equally curved."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize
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
_ACCEPTANCE = 0.7
_MOST_RAISES = 6
_CHECKED_ROWS = 500

thread_pools = cache(ThreadpoolController)


def descend(
    objective: Objective, prior: Prior, start: Array, steps: int, nudge: Array | None = None
) -> Descent:
    """Descend at most `steps` steps, and again with more weight on acceptance while it is low.

    `nudge` moves the start: a random array like it, of the size of the change to an angle.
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
        params, more = _minimize(objective, params, directions, steps)
        losses += more
        if np.median(evaluate(networks, params, objective.x[checked])[1]) > _ACCEPTANCE:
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
    objective: Objective, start: Array, directions: Array, steps: int
) -> tuple[Array, list[float]]:
    transposed = directions.mT.copy()
    losses: list[float] = []

    def loss_and_gradient(point: Array) -> tuple[float, Array]:
        loss, gradient = objective(start + _along(directions, point))
        return loss, _along(transposed, gradient)

    def record(intermediate_result: OptimizeResult) -> None:
        losses.append(float(intermediate_result.fun))

    options = {"maxiter": steps, "maxfun": 20 * steps, "maxcor": 8, "ftol": 1e-9, "gtol": 1e-9}
    origin = np.zeros(len(start))
    result = minimize(
        loss_and_gradient, origin, jac=True, method="L-BFGS-B", callback=record, options=options
    )
    return start + _along(directions, result.x), losses or [float(result.fun)]
