import numpy as np
import pytest
from scipy.optimize import minimize

from braket_evqkan.training.cobyla import minimize_cobyla


def bowl(point):
    return np.abs(point - np.linspace(-1, 2, len(point))).sum() + (point**2).sum() / 10


def test_it_takes_the_very_steps_of_scipys_default_cobyla():
    seen = []
    expected = minimize(lambda p: seen.append(bowl(p)) or seen[-1], np.zeros(3), method="COBYLA")

    best, losses = minimize_cobyla(bowl, np.zeros(3), 1000)

    assert losses == seen
    assert bowl(best) == min(losses) == expected.fun


@pytest.mark.parametrize("max_iter", [1, 5, 21, 22, 30])
def test_it_never_spends_more_trials_than_allowed(max_iter):
    calls, start = [], np.zeros(20)

    best, losses = minimize_cobyla(lambda p: calls.append(1) or bowl(p), start, max_iter)

    assert len(calls) == len(losses) == max_iter
    assert bowl(best) == min(losses)
    assert not start.any()
