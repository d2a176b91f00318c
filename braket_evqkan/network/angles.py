"""Features to a layer's angles, and back, for one block of rows."""

from braket_evqkan.network.compiling import step
from braket_evqkan.network.elementary import cos_sin, sigmoid
from braket_evqkan.network.lanes import (
    WIDTH,
    Strip,
    clip,
    nearest_integer,
    numbers,
    spread,
    sqrt,
    where_below,
)
from braket_evqkan.network.sizes import Sizes
from braket_evqkan.network.splines import add_splines, pull_coefficients, pull_inputs

# At exactly ±1 the slope of acos is infinite.
ACOS_LIMIT = 1 - 1e-9


@step
def clear(strip: Strip, length: int) -> None:
    for k in range(length):
        strip[k] = 0.0


@step
def layer_shape(s: Sizes, layer: int) -> tuple[int, int, int, int]:
    """A layer's features, bundles and groups in a bundle, and where its coefficients start."""
    n_features = s.later_features if layer else s.first_features
    n_groups = n_features if s.dense else s.n_indices
    first_groups = s.first_features if s.dense else s.n_indices
    earlier = first_groups + (layer - 1) * n_groups if layer else 0
    bundled = n_groups if s.dense and not s.acos else 1
    return n_features, n_groups // bundled, bundled, earlier * s.n_splines * s.span


@step
def compute_terms(
    s: Sizes,
    layer: int,
    table: Strip,
    coefficients: Strip,
    samples: int,
    features: Strip,
    terms: Strip,
    sums: Strip,
) -> None:
    """With `samples`, each spline is read at the nearest of that many evenly spaced points."""
    n_features, n_bundles, bundled, start = layer_shape(s, layer)
    x = sums + WIDTH * s.span
    for bundle in range(n_bundles):
        clear(sums, WIDTH * s.span)
        for group in range(bundle * bundled, (bundle + 1) * bundled):
            x[0] = clip(features[group % n_features], spread(0.0), spread(1.0))
            if samples:
                x[0] = nearest_integer(x[0] * (samples - 1.0)) / (samples - 1.0)
            own = coefficients + (start + group * s.n_splines * s.span)
            add_splines(table, s.n_splines, s.span, own, x, sums)
        out = terms + bundle * s.n_slots
        for slot in range(s.n_slots):
            for row in range(WIDTH):
                numbers(out)[slot * WIDTH + row] = numbers(sums)[row * s.span * WIDTH + slot]
        if s.acos:
            base = features[bundle % n_features] * sigmoid(features[bundle % n_features])
            for slot in range(s.n_slots):
                out[slot] = clip(out[slot] + base, spread(-ACOS_LIMIT), spread(ACOS_LIMIT))


@step
def compute_rotors(s: Sizes, n_bundles: int, terms: Strip, rotors: Strip) -> None:
    """Write `cos(θ/2), sin(θ/2)` for each angle. The paper's activation needs no acos for that."""
    for bundle in range(n_bundles):
        for slot in range(s.n_slots):
            term = terms[bundle * s.n_slots + slot]
            rotor = rotors + 2 * (bundle * s.group_stride + slot * s.slot_stride)
            if s.acos:
                cos, sin = term, sqrt((1.0 - term) * (1.0 + term))
            else:
                cos, sin = cos_sin(term * 0.5)
            if s.dense and bundle:
                cos, sin = rotor[0] * cos - rotor[1] * sin, rotor[0] * sin + rotor[1] * cos
            rotor[0], rotor[1] = cos, sin


@step
def pull_terms(
    s: Sizes,
    layer: int,
    table: Strip,
    coefficients: Strip,
    features: Strip,
    terms: Strip,
    d_angles: Strip,
    d_coefficients: Strip,
    d_features: Strip,
    d_sums: Strip,
) -> None:
    """Add to `d_coefficients`, and write `d_features`, which is zero for the data itself."""
    n_features, n_bundles, bundled, start = layer_shape(s, layer)
    x = d_sums + WIDTH * s.span
    clear(d_features, s.later_features)
    clear(d_sums, WIDTH * s.span)
    for bundle in range(n_bundles):
        d_base = spread(0.0)
        for slot in range(s.n_slots):
            d_term = d_angles[bundle * s.group_stride + slot * s.slot_stride]
            if s.acos:
                term = terms[bundle * s.n_slots + slot]
                d_term = -2.0 * d_term / sqrt((1.0 - term) * (1.0 + term))
                d_term = where_below(abs(term), ACOS_LIMIT, d_term)
                d_base += d_term
            for row in range(WIDTH):
                numbers(d_sums)[row * s.span * WIDTH + slot] = d_term[row]
        for group in range(bundle * bundled, (bundle + 1) * bundled):
            feature, own = group % n_features, start + group * s.n_splines * s.span
            x[0] = clip(features[feature], spread(0.0), spread(1.0))
            pull_coefficients(table, s.n_splines, s.span, x, d_sums, d_coefficients + own)
            if layer:
                d_x = d_features + feature
                pull_inputs(table, s.n_splines, s.span, coefficients + own, x, d_sums, d_x)
                if s.acos:
                    gate = sigmoid(x[0])
                    d_x[0] += d_base * gate * (1.0 + x[0] * (1.0 - gate))
