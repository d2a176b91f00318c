"""The layer `ψ ← Aψ / ‖Aψ‖`, its adjoint, and the kernels that take rows through a network.

Read the target's two amplitudes at index `j` as one complex number. `A[i, j] = Ry(θ[i, j])` then
multiplies it by the rotor `exp(iθ/2)`, and acts alike on the state's real and imaginary parts.

Kernels work on a block of `WIDTH` rows at a time. Their arrays are contiguous doubles with rows
first, and `network.py` checks the shapes. A `tape` holds the packed coefficients and then blocks'
records. `work` holds the coefficients' adjoints, the scratch, and one lane for each output.
"""

from braket_evqkan.arrays import Array
from braket_evqkan.network._simd.angles import (
    compute_rotors,
    compute_terms,
    layer_shape,
    pull_terms,
)
from braket_evqkan.network._simd.compiling import inlined, kernel, step
from braket_evqkan.network._simd.lanes import (
    WIDTH,
    Lanes,
    Strip,
    aligned_strip_of,
    clip,
    fused,
    numbers,
    spread,
    sqrt,
    strip_of,
)
from braket_evqkan.network._simd.layout import Sizes, clear, pack, read_rows, unpack, write_rows

# Keeps a state that the layer annihilates at zero, with zero acceptance, rather than NaN.
_TINY = 1e-300


@step
def apply_layer(s: Sizes, record: Strip, out: Strip) -> None:
    """Write the normalised state to `out`, and the acceptance and `1 / ‖Aψ‖` to the record."""
    k, state, rotors = s.n_indices, record, record + s.rotors_at
    square = spread(0.0)
    for part in range(0, s.n_amplitudes, 2 * k):
        for i in range(k):
            zero, one = spread(0.0), spread(0.0)
            for j in range(k):
                rotor, pair = rotors + 2 * (i * k + j), state + (part + 2 * j)
                zero += rotor[0] * pair[0] - rotor[1] * pair[1]
                one += fused(rotor[1], pair[0], rotor[0] * pair[1])
            out[part + 2 * i], out[part + 2 * i + 1] = zero, one
            square += fused(zero, zero, one * one)
    scale = 1.0 / sqrt(square + _TINY)
    for amplitude in range(s.n_amplitudes):
        out[amplitude] = out[amplitude] * scale
    record[s.n_amplitudes], record[s.n_amplitudes + 1] = square * (1.0 / (k * k)), scale


@step
def pull_layer(
    s: Sizes,
    record: Strip,
    out: Strip,
    d_log_acceptance: Lanes,
    d_out: Strip,
    d_state: Strip,
    d_angles: Strip,
) -> None:
    """The adjoint of `apply_layer`: write `d_state` and `d_angles`."""
    k, state, rotors = s.n_indices, record, record + s.rotors_at
    scale = record[s.n_amplitudes + 1]
    radial = 2.0 * d_log_acceptance
    for amplitude in range(s.n_amplitudes):
        radial = radial - out[amplitude] * d_out[amplitude]
    clear(d_state, s.n_amplitudes)
    clear(d_angles, k * k)
    for part in range(0, s.n_amplitudes, 2 * k):
        for i in range(k):
            at = part + 2 * i
            d_zero = scale * (d_out[at] + radial * out[at])
            d_one = scale * (d_out[at + 1] + radial * out[at + 1])
            for j in range(k):
                rotor, pair = rotors + 2 * (i * k + j), state + (part + 2 * j)
                zero = fused(rotor[0], d_zero, rotor[1] * d_one)
                one = rotor[0] * d_one - rotor[1] * d_zero
                d_angles[i * k + j] += 0.5 * (one * pair[0] - zero * pair[1])
                d_state[part + 2 * j] += zero
                d_state[part + 2 * j + 1] += one


@step
def expect(entries: Array, state: Strip, values: Strip, n_values: int) -> None:
    clear(values, n_values)
    value, current = spread(0.0), 0
    for k in range(len(entries)):
        entry = entries[k]
        if entry.observable != current:
            value, current = spread(0.0), entry.observable
        value += entry.weight * state[entry.row] * state[entry.column]
        values[current] = value


@step
def pull_expectations(
    entries: Array, state: Strip, d_values: Strip, factor: float, d_state: Strip
) -> None:
    """Add `factor` times the adjoint of `expect` to `d_state`."""
    for k in range(len(entries)):
        entry = entries[k]
        weight = 2.0 * factor * entry.weight
        d_state[entry.row] += weight * d_values[entry.observable] * state[entry.column]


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
) -> Strip:
    """Add to `d_coefficients`, leave features' adjoints in their records, return the start's."""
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
    return d_state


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
    d_x: Array,
    d_start: Array,
    work: Array,
) -> None:
    """From `forward`'s tape, add to `d_params` and write the other adjoints that have columns."""
    coefficients, d_coefficients = aligned_strip_of(tape), aligned_strip_of(work)
    scratch, later = d_coefficients + s.n_coefficients, s.later_features
    d_values = scratch + s.scratch
    clear(d_coefficients, s.n_coefficients)
    for first in range(0, len(d_outputs), WIDTH):
        records = coefficients + (s.n_coefficients + first // WIDTH * s.block)
        read_rows(d_log_acceptance, first, 0, 1, scratch)
        read_rows(d_outputs, first, 0, d_outputs.shape[1], d_values)
        d_state = backward_block(
            s, feature_entries, output_entries, coefficients, records,
            d_values, scratch[0], d_coefficients, scratch,
        )  # fmt: skip
        write_rows(d_state, d_start, first, 0, d_start.shape[1])
        write_rows(records + s.d_features_at, d_x, first, 0, d_x.shape[1])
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
