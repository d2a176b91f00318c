"""A group's splines on a block of rows, and their adjoints.

Here a lane is a slot: `sums[row * span + k]` holds eight slots of one row. Coefficients are those
of evenly spaced B-splines, which share one formula (see `splines.unclamping`). Each function
spells out spans of 1 and 2, the usual ones, so that the compiler unrolls them completely.
`sums` has `WIDTH` spare lanes after it.
"""

from braket_evqkan.network.compiling import inlined, step
from braket_evqkan.network.lanes import (
    WIDTH,
    Lanes,
    Strip,
    clip,
    floor,
    numbers,
    spread,
    transpose,
)
from braket_evqkan.network.sizes import Sizes
from braket_evqkan.network.splines import ORDER


@inlined
def _locate(s: Sizes, x: Lanes, basis: Strip) -> Lanes:
    """Write each row's offset to `basis[ORDER]`, and return its place within its interval."""
    position = x * float(s.n_splines - ORDER + 1)
    interval = clip(floor(position), spread(0.0), spread(float(s.n_splines - ORDER)))
    basis[ORDER] = interval * float(s.span)
    return position - interval


@inlined
def _write_basis(s: Sizes, x: Lanes, basis: Strip) -> None:
    t = _locate(s, x, basis)
    u = 1.0 - t
    basis[0], basis[1] = u * u * u * (1 / 6), (0.5 * t - 1.0) * t * t + 2 / 3
    basis[3], basis[2] = t * t * t * (1 / 6), (0.5 * u - 1.0) * u * u + 2 / 3


@inlined
def _of_row(basis: Strip, row: int) -> tuple[int, float, float, float, float]:
    b = numbers(basis)
    return int(b[4 * WIDTH + row]), b[row], b[WIDTH + row], b[2 * WIDTH + row], b[3 * WIDTH + row]


@inlined
def _add(span: int, coefficients: Strip, basis: Strip, onward: bool, sums: Strip) -> None:
    for row in range(WIDTH):
        offset, b0, b1, b2, b3 = _of_row(basis, row)
        c, out = coefficients + offset, sums + row * span
        for k in range(span):
            near = (out[k] if onward else spread(0.0)) + b0 * c[k] + b1 * c[span + k]
            out[k] = near + b2 * c[2 * span + k] + b3 * c[3 * span + k]


@inlined
def _add_any(s: Sizes, coefficients: Strip, basis: Strip, onward: bool, sums: Strip) -> None:
    if s.span == 1:
        _add(1, coefficients, basis, onward, sums)
    elif s.span == 2:
        _add(2, coefficients, basis, onward, sums)
    else:
        _add(s.span, coefficients, basis, onward, sums)


@inlined
def add_splines(s: Sizes, coefficients: Strip, x: Lanes, onward: bool, sums: Strip) -> None:
    """Write the splines' values at `x` to `sums`, or if `onward` add them."""
    basis = sums + WIDTH * s.span
    _write_basis(s, x, basis)
    _add_any(s, coefficients, basis, onward, sums)


@inlined
def _scatter(span: int, basis: Strip, d_sums: Strip, d_coefficients: Strip) -> None:
    for row in range(WIDTH):
        offset, b0, b1, b2, b3 = _of_row(basis, row)
        d_c = d_coefficients + offset
        for k in range(span):
            d_sum = d_sums[row * span + k]
            d_c[k] += b0 * d_sum
            d_c[span + k] += b1 * d_sum
            d_c[2 * span + k] += b2 * d_sum
            d_c[3 * span + k] += b3 * d_sum


@inlined
def pull_coefficients(s: Sizes, x: Lanes, d_sums: Strip, d_coefficients: Strip) -> None:
    """Add the adjoint of `add_splines` in its coefficients."""
    basis = d_sums + WIDTH * s.span
    _write_basis(s, x, basis)
    if s.span == 1:
        _scatter(1, basis, d_sums, d_coefficients)
    elif s.span == 2:
        _scatter(2, basis, d_sums, d_coefficients)
    else:
        _scatter(s.span, basis, d_sums, d_coefficients)


@step
def pull_inputs(s: Sizes, coefficients: Strip, x: Lanes, d_sums: Strip) -> Lanes:
    """The adjoint of `add_splines` in `x`."""
    basis = d_sums + WIDTH * s.span
    slopes = basis + WIDTH * (s.span + 1)
    t = _locate(s, x, basis)
    u = 1.0 - t
    basis[0], basis[1] = -0.5 * u * u, (1.5 * t - 2.0) * t
    basis[3], basis[2] = 0.5 * t * t, (2.0 - 1.5 * u) * u
    _add_any(s, coefficients, basis, False, slopes)
    for row in range(WIDTH):
        pulled = slopes[row * s.span] * d_sums[row * s.span]
        for k in range(1, s.span):
            pulled += slopes[row * s.span + k] * d_sums[row * s.span + k]
        basis[row] = pulled
    transpose(basis, 1, basis, 1)
    pulled = basis[0]
    for slot in range(1, WIDTH):
        pulled += basis[slot]
    return pulled * float(s.n_splines - ORDER + 1)
