"""The default preset's training."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from braket_evqkan.arrays import Array
from braket_evqkan.network import Network
from braket_evqkan.training.losses import Loss
from braket_evqkan.training.objective import Objective, Penalty
from braket_evqkan.training.outcome import Outcome


def train(
    networks: Sequence[Network],
    x: Array,
    straight: Array,
    loss: Loss,
    rng: np.random.Generator,
    max_iter: int | None,
) -> Outcome:
    size = networks[0].n_splines
    params = np.zeros(sum(network.n_params for network in networks))
    groups = params.reshape(-1, size, networks[0].n_slots)
    groups[0] += np.pi / 2
    groups += rng.normal(0, 0.3 / np.sqrt(len(groups)), groups[:, :1].shape)
    bend = np.diff(np.eye(size), 2, axis=0)
    penalty = Penalty(np.tile(bend.T @ bend * 0.01 / len(x), (len(groups), 1, 1)), 0.01)
    losses: list[float] = []
    result = minimize(
        Objective(networks, x, loss, penalty),
        params,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": max_iter or 400},
        callback=lambda intermediate_result: losses.append(float(intermediate_result.fun)),
    )
    return Outcome(result.x, penalty, losses or [float(result.fun)], {})
