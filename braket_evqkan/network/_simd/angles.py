"""Features to a layer's angles through their splines, and back, for one block of rows.

In the splines' sums a lane is a slot: `sums[row * span + k]` holds eight slots of one row, and
`sums` has `WIDTH` spare lanes after it. Coefficients are those of evenly spaced B-splines, which
share one formula (see `splines.unclamping`). The sums spell out spans of 1 and 2, the usual ones,
so that the compiler unrolls them completely.
"""

from braket_evqkan.network._simd.compiling import inlined, step
from braket_evqkan.network._simd.lanes import (
    WIDTH,
    Lanes,
    Strip,
    clip,
    cos_sin,
    floor,
    fused,
    nearest_integer,
    numbers,
    silu,
    silu_slope,
    spread,
    sqrt,
    transpose,
    where_below,
)
from braket_evqkan.network._simd.layout import Sizes, clear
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


# At exactly ±1 the slope of acos is infinite.
ACOS_LIMIT = 1 - 1e-9


@inlined
def layer_shape(s: Sizes, layer: int) -> tuple[int, int, int, int]:
    """A layer's features, bundles and groups in a bundle, and where its coefficients start."""
    n_features = s.later_features if layer else s.first_features
    n_groups = n_features if s.dense else s.n_indices
    first_groups = s.first_features if s.dense else s.n_indices
    start = (first_groups + (layer - 1) * n_groups if layer else 0) * s.n_splines * s.span
    if s.dense and not s.acos:
        return n_features, 1, n_groups, start
    return n_features, n_groups, 1, start


@step
def compute_terms(
    s: Sizes, layer: int, coefficients: Strip, samples: int, record: Strip, scratch: Strip
) -> None:
    """With `samples`, each spline is read at the nearest of that many evenly spaced points."""
    n_features, n_bundles, bundled, start = layer_shape(s, layer)
    features, terms = record + s.features_at, record + s.terms_at
    if s.given:
        for slot in range(s.n_slots):
            terms[slot] = features[slot]
        return
    own, feature = coefficients + start, 0
    for _ in range(n_bundles):
        base = silu(features[feature]) if s.acos else spread(0.0)
        for member in range(bundled):
            x = features[feature]
            if samples:
                x = nearest_integer(x * (samples - 1.0)) / (samples - 1.0)
            add_splines(s, own, x, member > 0, scratch)
            own, feature = own + s.n_splines * s.span, feature + 1
            feature = feature if feature < n_features else 0
        for k in range(s.span):
            transpose(scratch + k, s.span, terms + k * WIDTH, 1)
        if s.acos:
            for slot in range(s.n_slots):
                terms[slot] = clip(terms[slot] + base, spread(-ACOS_LIMIT), spread(ACOS_LIMIT))
        terms = terms + s.n_slots


@step
def compute_rotors(s: Sizes, n_bundles: int, record: Strip) -> None:
    """Write `cos(θ/2), sin(θ/2)` for each angle. The paper's activation needs no acos for that."""
    terms, rotors = record + s.terms_at, record + s.rotors_at
    for bundle in range(n_bundles):
        for slot in range(s.n_slots):
            term = terms[bundle * s.n_slots + slot]
            rotor = rotors + 2 * (bundle * s.group_stride + slot * s.slot_stride)
            if s.acos:
                cos, sin = term, sqrt((1.0 - term) * (1.0 + term))
            else:
                cos, sin = cos_sin(term * 0.5)
            if s.dense and bundle:
                cos, sin = rotor[0] * cos - rotor[1] * sin, fused(rotor[1], cos, rotor[0] * sin)
            rotor[0], rotor[1] = cos, sin


@step
def pull_terms(
    s: Sizes,
    layer: int,
    coefficients: Strip,
    record: Strip,
    d_angles: Strip,
    d_coefficients: Strip,
    scratch: Strip,
) -> None:
    """Add to `d_coefficients`. Write the features' adjoints in the record, if it has them."""
    n_features, n_bundles, bundled, own = layer_shape(s, layer)
    features, d_features = record + s.features_at, record + s.d_features_at
    if s.given:
        for slot in range(s.n_slots):
            d_features[slot] = d_angles[slot]
        return
    d_terms, feature = scratch + WIDTH * (s.span + 1), 0
    pulled = layer > 0 or s.pulls_x
    clear(d_features, n_features if pulled else 0)
    if s.n_slots < WIDTH:
        clear(d_terms, WIDTH)
    for bundle in range(n_bundles):
        d_base = spread(0.0)
        for slot in range(s.n_slots):
            angle = bundle * s.group_stride + slot * s.slot_stride
            d_term = d_angles[angle]
            if s.acos:
                term = record[s.terms_at + bundle * s.n_slots + slot]
                if s.dense:
                    sin = sqrt((1.0 - term) * (1.0 + term))
                else:
                    sin = record[s.rotors_at + 2 * angle + 1]
                d_term = where_below(abs(term), ACOS_LIMIT, -2.0 * d_term / sin)
                d_base += d_term
            d_terms[slot] = d_term
        for k in range(s.span):
            transpose(d_terms + k * WIDTH, 1, scratch + k, s.span)
        for _ in range(bundled):
            x = features[feature]
            pull_coefficients(s, x, scratch, d_coefficients + own)
            if pulled:
                d_features[feature] += pull_inputs(s, coefficients + own, x, scratch)
                if s.acos:
                    d_features[feature] += d_base * silu_slope(x)
            own, feature = own + s.n_splines * s.span, feature + 1
            feature = feature if feature < n_features else 0
