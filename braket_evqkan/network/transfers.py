"""Moving rows and parameters between NumPy's layout and the kernels' lanes."""

from braket_evqkan.arrays import Array
from braket_evqkan.network.compiling import inlined, step
from braket_evqkan.network.lanes import WIDTH, Lanes, Strip, numbers, spread, strip_of
from braket_evqkan.network.sizes import Sizes

# `splines.unclamping` is the identity but for this many diagonals each side, in its corners.
_BAND = 2


@inlined
def clear(strip: Strip, length: int) -> None:
    for k in range(length):
        strip[k] = 0.0


@step
def read_rows(rows: Array, first: int, column: int, n: int, to: Strip) -> None:
    """Columns `column` to `column + n` of a block of rows. Rows past the end read as zero."""
    present, source = min(WIDTH, len(rows) - first), numbers(strip_of(rows))
    if present < WIDTH:
        clear(to, n)
        for row in range(present):
            for k in range(n):
                numbers(to)[k * WIDTH + row] = source[(first + row) * rows.shape[1] + column + k]
        return
    for k in range(n):
        for row in range(WIDTH):
            numbers(to)[k * WIDTH + row] = source[(first + row) * rows.shape[1] + column + k]


@step
def write_rows(of: Strip, rows: Array, first: int, column: int, n: int) -> None:
    to = numbers(strip_of(rows))
    for k in range(n):
        for row in range(min(WIDTH, len(rows) - first)):
            to[(first + row) * rows.shape[1] + column + k] = numbers(of)[k * WIDTH + row]


@inlined
def _mix(s: Sizes, weights: Array, across: int, down: int, spline: int, of: Strip, k: int) -> Lanes:
    """One row of `unclamping`, or with its strides swapped of its transpose, times `of`."""
    if _BAND < spline < s.n_splines - 1 - _BAND:
        return of[spline * s.span + k]
    mixed, row = spread(0.0), numbers(strip_of(weights))
    for other in range(max(0, spline - _BAND), min(s.n_splines, spline + _BAND + 1)):
        mixed += row[spline * down + other * across] * of[other * s.span + k]
    return mixed


@step
def pack(s: Sizes, unclamping: Array, params: Array, at: int, to: Strip, scratch: Strip) -> None:
    """From `params[at:]` to evenly spaced splines' coefficients in whole, aligned lanes."""
    size = s.n_splines * s.span
    for group in range(s.n_coefficients // size):
        source = strip_of(params) + (at // WIDTH + group * size)
        if s.n_slots < WIDTH:
            source, first = scratch, at + group * s.n_splines * s.n_slots
            clear(scratch, size)
            for slot in range(s.n_slots):
                for spline in range(s.n_splines):
                    value = numbers(strip_of(params))[first + spline * s.n_slots + slot]
                    numbers(scratch)[spline * WIDTH + slot] = value
        for spline in range(s.n_splines):
            for k in range(s.span):
                mixed = _mix(s, unclamping, 1, s.n_splines, spline, source, k)
                to[group * size + spline * s.span + k] = mixed


@step
def unpack(s: Sizes, unclamping: Array, d_packed: Strip, d_params: Array, at: int) -> None:
    """Write the adjoint of `pack` to `d_params[at:]`."""
    size, out = s.n_splines * s.span, strip_of(d_params)
    for group in range(s.n_coefficients // size):
        for spline in range(s.n_splines):
            first = at + (group * s.n_splines + spline) * s.n_slots
            for k in range(s.span):
                mixed = _mix(s, unclamping, s.n_splines, 1, spline, d_packed + group * size, k)
                if s.n_slots < WIDTH:
                    for slot in range(s.n_slots):
                        numbers(out)[first + slot] = mixed[slot]
                else:
                    out[first // WIDTH + k] = mixed
