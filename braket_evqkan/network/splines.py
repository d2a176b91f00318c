"""Cubic B-splines on [0, 1] with clamped uniform knots, and their sums over a block of rows."""

from functools import cache
from math import factorial

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.network.compiling import step
from braket_evqkan.network.lanes import WIDTH, Lanes, Strip, numbers, spread, total

ORDER = 4


def knots(n_splines: int) -> Array:
    return np.clip(np.arange(1 - ORDER, n_splines + 1) / (n_splines - ORDER + 1), 0, 1)


def basis(x: Array, n_splines: int, derivative: int = 0) -> Array:
    """Every spline, or a derivative of it, at every `x`, as `[point, spline]`.

    >>> basis(np.array([0.0, 0.5]), 4).tolist()
    [[1.0, 0.0, 0.0, 0.0], [0.125, 0.375, 0.375, 0.125]]
    """
    from scipy.interpolate import BSpline  # Slow to import, and already loaded by scikit-learn.

    return BSpline(knots(n_splines), np.eye(n_splines), ORDER - 1)(x, nu=derivative)


def straight_line(n_splines: int) -> Array:
    """The coefficients of the spline `x`."""
    return np.convolve(knots(n_splines)[1:-1], np.ones(ORDER - 1), "valid") / (ORDER - 1)


@cache
def fitted_to(n_splines: int, n_points: int) -> Array:
    """The matrix from values at evenly spaced points to the nearest spline's coefficients."""
    return np.linalg.pinv(basis(np.linspace(0, 1, n_points), n_splines))


@cache
def pieces(n_splines: int) -> Array:
    """Polynomials in the place within an interval, as `[interval, power, lane]`.

    Lanes 0 to 3 are the four splines that are non-zero there, and lanes 4 to 7 their slopes.
    """
    n_intervals = n_splines - ORDER + 1
    intervals = np.arange(n_intervals)[:, None]
    table = np.zeros((n_intervals, ORDER, WIDTH))
    for power in range(ORDER):
        derivatives = basis(knots(n_splines)[ORDER - 1 : -ORDER], n_splines, power)
        taylor = derivatives[intervals, intervals + np.arange(ORDER)] / factorial(power)
        table[:, power, :ORDER] = taylor / n_intervals**power
    table[:, :-1, ORDER:] = table[:, 1:, :ORDER] * np.arange(1, ORDER)[:, None] * n_intervals
    return table


@step
def _locate(table: Strip, n_splines: int, x: float) -> tuple[int, Lanes]:
    position = x * (n_splines - ORDER + 1)
    interval = min(int(position), n_splines - ORDER)
    t, piece = position - interval, table + interval * ORDER
    return interval, ((piece[3] * t + piece[2]) * t + piece[1]) * t + piece[0]


@step
def add_splines(
    table: Strip, n_splines: int, span: int, coefficients: Strip, x: Strip, sums: Strip
) -> None:
    """`sums[row, slot] += Σ_s B_s(x[row]) · coefficients[s, slot]`, with `span` lanes of slots."""
    for row in range(WIDTH):
        first, b = _locate(table, n_splines, numbers(x)[row])
        c, out = coefficients + first * span, sums + row * span
        for k in range(span):
            out[k] += (
                b[0] * c[k] + b[1] * c[span + k] + b[2] * c[2 * span + k] + b[3] * c[3 * span + k]
            )


@step
def pull_coefficients(
    table: Strip, n_splines: int, span: int, x: Strip, d_sums: Strip, d_coefficients: Strip
) -> None:
    """The adjoint of `add_splines` in its coefficients."""
    for row in range(WIDTH):
        first, b = _locate(table, n_splines, numbers(x)[row])
        d_c = d_coefficients + first * span
        for k in range(span):
            d_sum = d_sums[row * span + k]
            for s in range(ORDER):
                d_c[s * span + k] += b[s] * d_sum


@step
def pull_inputs(
    table: Strip,
    n_splines: int,
    span: int,
    coefficients: Strip,
    x: Strip,
    d_sums: Strip,
    d_x: Strip,
) -> None:
    """The adjoint of `add_splines` in `x`."""
    for row in range(WIDTH):
        first, b = _locate(table, n_splines, numbers(x)[row])
        c, pulled = coefficients + first * span, spread(0.0)
        for k in range(span):
            pulled += d_sums[row * span + k] * (
                b[4] * c[k] + b[5] * c[span + k] + b[6] * c[2 * span + k] + b[7] * c[3 * span + k]
            )
        numbers(d_x)[row] += total(pulled)
