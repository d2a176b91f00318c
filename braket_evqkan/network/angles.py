"""Features to a layer's angles, and back, for one block of rows."""

from braket_evqkan.network.compiling import inlined, step
from braket_evqkan.network.elementary import cos_sin, silu, silu_slope
from braket_evqkan.network.lanes import (
    WIDTH,
    Strip,
    clip,
    nearest_integer,
    spread,
    sqrt,
    transpose,
    where_below,
)
from braket_evqkan.network.sizes import Sizes
from braket_evqkan.network.spline_sums import add_splines, pull_coefficients, pull_inputs
from braket_evqkan.network.transfers import clear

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
                cos, sin = rotor[0] * cos - rotor[1] * sin, rotor[0] * sin + rotor[1] * cos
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
    """Add to `d_coefficients`. After layer 0, write the features' adjoints in the record."""
    n_features, n_bundles, bundled, own = layer_shape(s, layer)
    features, d_features = record + s.features_at, record + s.d_features_at
    d_terms, feature = scratch + WIDTH * (s.span + 1), 0
    clear(d_features, s.later_features)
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
            if layer:
                d_features[feature] += pull_inputs(s, coefficients + own, x, scratch)
                if s.acos:
                    d_features[feature] += d_base * silu_slope(x)
            own, feature = own + s.n_splines * s.span, feature + 1
            feature = feature if feature < n_features else 0
