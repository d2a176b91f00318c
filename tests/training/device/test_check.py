"""The check that decides whether a trained model replaces its start."""

import numpy as np
from scipy.stats import ttest_rel

from braket_evqkan.training.device.tuning import Check, compare
from tests.training.device.test_objective import DEFAULT, on_device, problem


def test_it_is_scipys_paired_t_test():
    exact, params = problem(DEFAULT, 1, ["Z0 Z1"], rows=6)
    objective, rng, verdicts = on_device(exact), np.random.default_rng(0), set()

    def losses(point):
        return abs(exact.networks[0].evaluate(point, exact.x)[0] - exact.loss.targets)[:, 0]

    for _ in range(60):
        other = params + rng.normal(0, 0.3, len(params))
        check = compare(objective, params, other, np.arange(6))
        expected = ttest_rel(losses(params), losses(other), alternative="greater").pvalue < 0.05
        assert check.passed == expected
        verdicts.add(check.passed)
    assert verdicts == {True, False}


def test_shot_noise_alone_rarely_passes():
    exact, params = problem(DEFAULT, 1, ["Z0 Z1"], rows=12)
    objective = on_device(exact, "exact", np.random.default_rng(0), shots=100)
    checks = [compare(objective, params, params, np.arange(12)) for _ in range(200)]
    assert sum(check.passed for check in checks) <= 20


def test_losing_rows_is_no_gain():
    assert Check(30, 1.0, 0.5, 0.01, lost_before=1, lost_after=1).passed
    assert not Check(30, 1.0, 0.5, 0.01, lost_before=1, lost_after=2).passed
    assert not Check(1, None, None, None, lost_before=9, lost_after=9).passed
