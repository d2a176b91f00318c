"""The paper's optimiser: SciPy's COBYLA with its default settings."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from braket_evqkan.arrays import Array
from braket_evqkan.progress import progress


class _OutOfTrials(Exception):
    """SciPy spends `len(start) + 2` trials whatever its limit; a trial may cost money."""


def minimize_cobyla(
    function: Callable[[Array], float], start: Array, max_iter: int
) -> tuple[Array, list[float]]:
    """Return the best point found and the loss of each trial, calling `function` once a trial.

    There are at most `max_iter` trials. The first `len(start) + 1` only probe one parameter each.
    """
    best, lowest = np.array(start, dtype=float), np.inf
    losses: list[float] = []

    def trial(point: Array) -> float:
        nonlocal best, lowest
        if len(losses) == max_iter:
            raise _OutOfTrials
        loss = float(function(point))
        losses.append(loss)
        if loss < lowest:
            best, lowest = point.copy(), loss
        advance(1)
        return loss

    # More BLAS threads only slow its small products, and would make the path depend on the cores.
    with (
        progress("COBYLA", max_iter) as advance,
        threadpool_limits(1, user_api="blas"),
        suppress(_OutOfTrials),
    ):
        minimize(trial, best, method="COBYLA", options={"maxiter": max(max_iter, len(best) + 2)})
    return best, losses
