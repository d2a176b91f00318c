"""Elementary functions on `Lanes`, to double precision: the C library's are scalar."""

from math import factorial, pi

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from braket_evqkan.network.compiling import inlined
from braket_evqkan.network.lanes import Lanes, nearest_integer, spread

# Coefficients come highest power first, and in even numbers.
_SINE = tuple((-1) ** k / factorial(2 * k + 1) for k in reversed(range(10)))
_COSINE = tuple((-1) ** k / factorial(2 * k) for k in reversed(range(12)))
_GROWTH = tuple(1 / factorial(k) for k in reversed(range(20)))
_silu = Chebyshev.interpolate(lambda x: x / (1 + np.exp(-x)), 15, [0, 1]).convert(kind=Polynomial)
_SILU, _SILU_SLOPE = tuple(_silu.coef[::-1].tolist()), (0.0, *_silu.deriv().coef[::-1].tolist())


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Odd and even powers are summed apart, which halves the wait for the result."""
    odd, even, square = spread(coefficients[0]), spread(coefficients[1]), x * x
    for k in range(2, len(coefficients), 2):
        odd, even = odd * square + coefficients[k], even * square + coefficients[k + 1]
    return odd * x + even


@inlined
def cos_sin(angle: Lanes) -> tuple[Lanes, Lanes]:
    half_turns = nearest_integer(angle * (1 / pi))
    rest = angle - half_turns * pi
    sign = 1.0 - 2.0 * abs(half_turns - 2.0 * nearest_integer(half_turns * 0.5))
    square = rest * rest
    return sign * _polynomial(_COSINE, square), sign * rest * _polynomial(_SINE, square)


@inlined
def exp(x: Lanes) -> Lanes:
    """For `|x|` up to 32."""
    value = _polynomial(_GROWTH, x * (1 / 32))
    for _ in range(5):
        value = value * value
    return value


@inlined
def silu(x: Lanes) -> Lanes:
    """`x·sigmoid(x)`, for `x` in [0, 1]."""
    return _polynomial(_SILU, x)


@inlined
def silu_slope(x: Lanes) -> Lanes:
    return _polynomial(_SILU_SLOPE, x)
