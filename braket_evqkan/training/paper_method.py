"""The paper's training: COBYLA from all-zero coefficients."""

from itertools import count

import numpy as np

from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.objective import Objective
from braket_evqkan.training.outcome import Outcome

PAPER_TRIALS = 1000


def train_as_in_paper(objective: Objective, max_iter: int, *, growing_grid: bool) -> Outcome:
    """With `growing_grid`, trial `t` samples the splines at `4(t + 2)` points."""
    trials = count()
    params, losses = minimize_cobyla(
        lambda params: objective.value(params, 4 * (next(trials) + 2) if growing_grid else 0),
        np.zeros(objective.networks[0].n_params),
        max_iter,
    )
    return Outcome(params, None, losses, {})
