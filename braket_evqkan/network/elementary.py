"""Sine, cosine and the sigmoid on `Lanes`, to double precision: the C library's are scalar."""

from math import factorial, pi

from braket_evqkan.network.compiling import step
from braket_evqkan.network.lanes import Lanes, nearest_integer, spread

# Taylor coefficients, highest power first.
_SINE = tuple((-1) ** k / factorial(2 * k + 1) for k in reversed(range(11)))
_COSINE = tuple((-1) ** k / factorial(2 * k) for k in reversed(range(11)))
_DECAY = tuple((-1) ** k / factorial(k) for k in reversed(range(19)))


@step
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    value = spread(coefficients[0])
    for power in range(1, len(coefficients)):
        value = value * x + coefficients[power]
    return value


@step
def cos_sin(angle: Lanes) -> tuple[Lanes, Lanes]:
    half_turns = nearest_integer(angle * (1 / pi))
    rest = angle - half_turns * pi
    sign = 1.0 - 2.0 * abs(half_turns - 2.0 * nearest_integer(half_turns * 0.5))
    square = rest * rest
    return sign * _polynomial(_COSINE, square), sign * rest * _polynomial(_SINE, square)


@step
def sigmoid(x: Lanes) -> Lanes:
    """The logistic function, for `x` in [0, 1]."""
    return 1.0 / (1.0 + _polynomial(_DECAY, x))
