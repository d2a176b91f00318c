from math import cos, e, exp, log, sin, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.errors import InputError
from braket_evqkan.paper.tasks import (
    FUNCTIONS,
    TABLE_5,
    boundary,
    classification_task,
    fitting_task,
    random_coefficients,
)

seeds = st.integers(0, 2**32 - 1)


def equation_8(*x):
    a, b, c, d = (2 * value - 1 for value in x)
    return exp(sin(a * a + b * b) + sin(c * c + d * d))


@pytest.mark.parametrize(
    ("name", "function", "low", "high"),
    [
        ("equation8", equation_8, 1, e**2),
        ("exponential", lambda a, b, c, d: exp((a - b) ** 2 / (2 * c + 0.2)), 1, e**5),
        ("logarithm", lambda a, b, c, d: log(a) - log(b), -13 * log(10), 13 * log(10)),
        ("fraction", lambda a, b, c, d: 1 / (1 + a * b), 0.5, 1),
        ("radius", lambda a, b, c, d: sqrt(a * a + b * b + c * c), 0, sqrt(3)),
    ],
)
def test_targets_are_the_formula_mapped_from_its_fixed_range(name, function, low, high):
    task = fitting_task(name, seed=1)
    expected = np.interp([function(*row) for row in task.x_test], [low, high], [-1, 1])
    np.testing.assert_allclose(task.y_test, expected, atol=1e-12)


@given(seeds, st.sampled_from(list(FUNCTIONS)))
def test_more_training_points_extend_the_same_task(seed, name):
    small, large = (fitting_task(name, seed=seed, train_size=size) for size in (10, 200))
    np.testing.assert_array_equal(small.x_train, large.x_train[:10])
    np.testing.assert_array_equal(small.x_test, large.x_test)
    assert not np.isin(large.x_test, large.x_train).any()
    assert np.abs(large.y_train).max() <= 1


def test_labels_follow_equations_9_and_10():
    d = TABLE_5["evqkan"]

    def curve(x):
        waves = cos(d[4] * x + d[5]) + sin(d[6] * x + d[7])
        return exp(d[0] * x + d[1]) + d[2] * sqrt(1 - d[3] * x * x) + waves

    heights = [curve(step / 500) for step in range(-500, 501)]
    task = classification_task(train_size=300, coefficients=d)
    above = [
        min(heights) + x1 * (max(heights) - min(heights)) > curve(2 * x0 - 1)
        for x0, x1 in task.x_train
    ]
    np.testing.assert_array_equal(task.y_train, np.where(above, 1, -1))


@given(seeds)
def test_a_random_boundary_spans_the_square_and_is_the_seeds_own(seed):
    d = random_coefficients(seed)
    curve = boundary(np.linspace(-1, 1, 999), d)
    np.testing.assert_allclose([curve.min(), curve.max()], [-1, 1], atol=1e-4)
    np.testing.assert_array_equal(
        classification_task(seed=seed).y_test, classification_task(seed=seed, coefficients=d).y_test
    )


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: fitting_task("sine"), "one of equation8, exponential"),
        (lambda: fitting_task(seed=-1), "seed must be a whole number"),
        (lambda: fitting_task(train_size=10**12), "train_size must be"),
        (lambda: classification_task(coefficients=[0.5] * 7), "eight coefficients"),
        (lambda: classification_task(coefficients=[2] * 8), "from 0 to 1"),
        (lambda: classification_task(coefficients=[0] * 8), "flat curve"),
    ],
)
def test_a_bad_task_is_refused(draw, message):
    with pytest.raises(InputError, match=message):
        draw()
