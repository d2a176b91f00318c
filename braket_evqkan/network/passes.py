"""One block of rows through every layer, and back."""

from braket_evqkan.arrays import Array
from braket_evqkan.network.angles import compute_rotors, compute_terms, layer_shape, pull_terms
from braket_evqkan.network.compiling import inlined, step
from braket_evqkan.network.lanes import Lanes, Strip, clip, numbers, spread, strip_of
from braket_evqkan.network.layer import apply_layer, pull_layer
from braket_evqkan.network.observables import expect, pull_expectations
from braket_evqkan.network.sizes import Sizes
from braket_evqkan.network.transfers import clear, read_rows


@inlined
def load_block(s: Sizes, start: Array, x: Array, first: int, records: Strip) -> None:
    """`start` has one state for each row, or one for all."""
    if len(start) == 1:
        for k in range(s.n_amplitudes):
            records[k] = numbers(strip_of(start))[k]
    else:
        read_rows(start, first, 0, s.n_amplitudes, records)
    read_rows(x, first, 0, s.first_features, records + s.features_at)


@step
def forward_block(
    s: Sizes,
    feature_entries: Array,
    coefficients: Strip,
    samples: int,
    forced: bool,
    records: Strip,
    scratch: Strip,
) -> Strip:
    """Fill in the records, and return the final state. `forced` features are there already."""
    record = records
    for layer in range(s.n_layers):
        if layer and not forced:
            features = record + s.features_at
            expect(feature_entries, record, features, s.later_features)
            for k in range(s.later_features):
                features[k] = clip(features[k] * 0.5 + 0.5, spread(0.0), spread(1.0))
        compute_terms(s, layer, coefficients, samples, record, scratch)
        compute_rotors(s, layer_shape(s, layer)[1], record)
        apply_layer(s, record, record + s.record)
        record = record + s.record
    return record


@step
def backward_block(
    s: Sizes,
    feature_entries: Array,
    output_entries: Array,
    coefficients: Strip,
    records: Strip,
    d_outputs: Strip,
    d_log_acceptance: Lanes,
    d_coefficients: Strip,
    scratch: Strip,
) -> None:
    """Add to `d_coefficients`, and leave each later layer's feature adjoints in its record."""
    d_out, d_state = scratch, scratch + s.n_amplitudes
    d_angles = d_state + s.n_amplitudes
    rest = d_angles + s.n_indices * s.n_indices
    clear(d_out, s.n_amplitudes)
    pull_expectations(output_entries, records + s.n_layers * s.record, d_outputs, 1.0, d_out)
    for layer in range(s.n_layers - 1, -1, -1):
        record = records + layer * s.record
        pull_layer(s, record, record + s.record, d_log_acceptance, d_out, d_state, d_angles)
        pull_terms(s, layer, coefficients, record, d_angles, d_coefficients, rest)
        if layer:
            pull_expectations(feature_entries, record, record + s.d_features_at, 0.5, d_state)
            d_out, d_state = d_state, d_out
