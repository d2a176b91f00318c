"""Where things lie in the kernels' memory, and how rows and parameters get there and back."""

from typing import NamedTuple

from braket_evqkan.arrays import Array
from braket_evqkan.network._simd.compiling import inlined, step
from braket_evqkan.network._simd.lanes import WIDTH, Strip, numbers, strip_of


class Sizes(NamedTuple):
    """Lengths in memory are counted in `Lanes`.

    A *group* is a set of splines that read one feature, one spline for each of its *slots*.
    A *bundle* is a run of groups whose splines are added slot by slot, which gives its *terms*.
    A term is an angle, or with the paper's activation the cosine of half of one summand of it.

    A block of rows leaves a *record* for each layer, and then the final state. A record holds the
    layer's input state, its acceptance and 1 / norm, its features and their adjoints, its rotors
    and its terms.
    """

    n_layers: int
    n_indices: int
    n_amplitudes: int  # Real numbers in a state: real parts, then imaginary parts if it has any.
    n_splines: int
    n_slots: int
    span: int  # Lanes that hold one group's slots.
    first_features: int
    later_features: int
    dense: bool
    acos: bool
    given: bool  # Each layer's features are its angles, and there are no splines.
    pulls_x: bool  # The first layer's features have adjoints too.
    group_stride: int  # A term feeds angle `group * group_stride + slot * slot_stride`.
    slot_stride: int
    n_coefficients: int
    features_at: int
    d_features_at: int
    rotors_at: int
    terms_at: int
    record: int
    block: int
    scratch: int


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


@step
def _add_product(s: Sizes, unclamping: Array, transposed: bool, of: Strip, to: Strip) -> None:
    """Add `unclamping`, or its transpose, times one group's coefficients."""
    for spline in range(s.n_splines):
        for other in range(max(0, spline - _BAND), min(s.n_splines, spline + _BAND + 1)):
            weight = unclamping[other, spline] if transposed else unclamping[spline, other]
            if weight:
                for k in range(s.span):
                    to[spline * s.span + k] += weight * of[other * s.span + k]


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
        clear(to + group * size, size)
        _add_product(s, unclamping, False, source, to + group * size)


@step
def unpack(
    s: Sizes, unclamping: Array, d_packed: Strip, d_params: Array, at: int, scratch: Strip
) -> None:
    """Add the adjoint of `pack` to `d_params[at:]`."""
    size, out = s.n_splines * s.span, strip_of(d_params)
    for group in range(s.n_coefficients // size):
        own, first = d_packed + group * size, at + group * s.n_splines * s.n_slots
        if s.n_slots >= WIDTH:
            _add_product(s, unclamping, True, own, out + first // WIDTH)
            continue
        clear(scratch, size)
        _add_product(s, unclamping, True, own, scratch)
        for slot in range(s.n_slots):
            for spline in range(s.n_splines):
                value = numbers(scratch)[spline * WIDTH + slot]
                numbers(out)[first + spline * s.n_slots + slot] += value
