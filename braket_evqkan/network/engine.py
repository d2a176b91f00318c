"""The compiled kernels that take rows through the network, `WIDTH` rows at a time.

Arrays are contiguous doubles with rows first, and `network.py` checks their shapes. A `tape` holds
the packed coefficients and then blocks' records. `work` holds the coefficients' adjoints, the
scratch, and one lane for each output.
"""

from braket_evqkan.arrays import Array
from braket_evqkan.network.angles import compute_rotors, compute_terms, layer_shape, pull_terms
from braket_evqkan.network.compiling import kernel
from braket_evqkan.network.lanes import WIDTH, aligned_strip_of, spread, sqrt
from braket_evqkan.network.layer import apply_layer
from braket_evqkan.network.observables import expect
from braket_evqkan.network.passes import backward_block, forward_block, load_block
from braket_evqkan.network.sizes import Sizes
from braket_evqkan.network.transfers import clear, pack, read_rows, unpack, write_rows


@kernel
def forward(
    s: Sizes,
    unclamping: Array,
    feature_entries: Array,
    output_entries: Array,
    params: Array,
    start: Array,
    x: Array,
    forced: bool,
    features: Array,
    outputs: Array,
    acceptance: Array,
    tape: Array,
    taped: bool,
    work: Array,
) -> None:
    """Write `outputs`, each layer's `acceptance` and, unless they are `forced`, `features`."""
    coefficients, scratch = aligned_strip_of(tape), aligned_strip_of(work) + s.n_coefficients
    values, later = scratch + s.scratch, s.later_features
    pack(s, unclamping, params, 0, coefficients, scratch)
    for first in range(0, len(x), WIDTH):
        records = coefficients + (s.n_coefficients + taped * (first // WIDTH) * s.block)
        load_block(s, start, x, first, records)
        for layer in range(1, s.n_layers if forced else 1):
            own = records + (layer * s.record + s.features_at)
            read_rows(features, first, (layer - 1) * later, later, own)
        state = forward_block(s, feature_entries, coefficients, 0, forced, records, scratch)
        expect(output_entries, state, values, outputs.shape[1])
        write_rows(values, outputs, first, 0, outputs.shape[1])
        for layer in range(s.n_layers):
            record = records + layer * s.record
            write_rows(record + s.n_amplitudes, acceptance, first, layer, 1)
            if layer and not forced:
                write_rows(record + s.features_at, features, first, (layer - 1) * later, later)


@kernel
def backward(
    s: Sizes,
    unclamping: Array,
    feature_entries: Array,
    output_entries: Array,
    tape: Array,
    d_outputs: Array,
    d_log_acceptance: Array,
    d_params: Array,
    d_features: Array,
    work: Array,
) -> None:
    """Add to `d_params`, and write `d_features`, from the tape that `forward` left."""
    coefficients, d_coefficients = aligned_strip_of(tape), aligned_strip_of(work)
    scratch, later = d_coefficients + s.n_coefficients, s.later_features
    d_values = scratch + s.scratch
    clear(d_coefficients, s.n_coefficients)
    for first in range(0, len(d_outputs), WIDTH):
        records = coefficients + (s.n_coefficients + first // WIDTH * s.block)
        read_rows(d_log_acceptance, first, 0, 1, scratch)
        read_rows(d_outputs, first, 0, d_outputs.shape[1], d_values)
        backward_block(
            s, feature_entries, output_entries, coefficients, records,
            d_values, scratch[0], d_coefficients, scratch,
        )  # fmt: skip
        for layer in range(1, s.n_layers):
            own = records + (layer * s.record + s.d_features_at)
            write_rows(own, d_features, first, (layer - 1) * later, later)
    unpack(s, unclamping, d_coefficients, d_params, 0, scratch)


@kernel
def layer_terms(
    s: Sizes, unclamping: Array, params: Array, layer: int, x: Array, terms: Array,
    tape: Array, work: Array,
) -> None:  # fmt: skip
    """Write one layer's terms for the features `x`."""
    coefficients, scratch = aligned_strip_of(tape), aligned_strip_of(work)
    record = coefficients + s.n_coefficients
    pack(s, unclamping, params, 0, coefficients, scratch)
    for first in range(0, len(x), WIDTH):
        read_rows(x, first, 0, x.shape[1], record + s.features_at)
        compute_terms(s, layer, coefficients, 0, record, scratch)
        write_rows(record + s.terms_at, terms, first, 0, terms.shape[1])


@kernel
def pull_angles(
    s: Sizes, unclamping: Array, params: Array, layer: int, x: Array, d_angles: Array,
    d_params: Array, d_x: Array, tape: Array, work: Array,
) -> None:  # fmt: skip
    """The adjoint of one layer's angles: add to `d_params` and, after layer 0, write `d_x`."""
    coefficients, d_coefficients = aligned_strip_of(tape), aligned_strip_of(work)
    record, d_block = coefficients + s.n_coefficients, d_coefficients + s.n_coefficients
    scratch = d_block + d_angles.shape[1]
    pack(s, unclamping, params, 0, coefficients, scratch)
    clear(d_coefficients, s.n_coefficients)
    for first in range(0, len(x), WIDTH):
        read_rows(x, first, 0, x.shape[1], record + s.features_at)
        read_rows(d_angles, first, 0, d_angles.shape[1], d_block)
        compute_terms(s, layer, coefficients, 0, record, scratch)
        compute_rotors(s, layer_shape(s, layer)[1], record)
        pull_terms(s, layer, coefficients, record, d_block, d_coefficients, scratch)
        if layer:
            write_rows(record + s.d_features_at, d_x, first, 0, d_x.shape[1])
    unpack(s, unclamping, d_coefficients, d_params, 0, scratch)


@kernel
def evolve(s: Sizes, angles: Array, states: Array, tape: Array) -> None:
    """Take `states` through layers with given angles. Each ends with its acceptance as norm²."""
    record = aligned_strip_of(tape)
    out = record + s.record
    for first in range(0, len(states), WIDTH):
        read_rows(states, first, 0, s.n_amplitudes, record)
        acceptance = spread(1.0)
        for column in range(0, angles.shape[1], s.n_slots):
            read_rows(angles, first, column, s.n_slots, record + s.terms_at)
            compute_rotors(s, 1, record)
            apply_layer(s, record, out)
            acceptance = acceptance * record[s.n_amplitudes]
            for k in range(s.n_amplitudes):
                record[k] = out[k]
        for k in range(s.n_amplitudes):
            record[k] = record[k] * sqrt(acceptance)
        write_rows(record, states, first, 0, s.n_amplitudes)
