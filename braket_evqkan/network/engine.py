"""The compiled kernels that take rows through the network, `WIDTH` rows at a time.

Arrays are contiguous doubles with rows first, and `network.py` checks their shapes.
`work` is scratch memory of `work_length` lanes.
"""

from braket_evqkan.arrays import Array
from braket_evqkan.network.angles import (
    clear,
    compute_rotors,
    compute_terms,
    layer_shape,
    pull_terms,
)
from braket_evqkan.network.compiling import kernel, step
from braket_evqkan.network.lanes import (
    WIDTH,
    Strip,
    aligned_strip_of,
    clip,
    numbers,
    spread,
    strip_of,
)
from braket_evqkan.network.layer import apply_layer, pull_layer
from braket_evqkan.network.observables import expect, pull_expectations
from braket_evqkan.network.sizes import Sizes


def work_length(s: Sizes, n_outputs: int) -> int:
    shared = s.n_coefficients + 3 * s.n_indices**2 + WIDTH * s.span + 1
    return shared + 2 * s.n_amplitudes + max(n_outputs, s.later_features)


@step
def _carve(s: Sizes, work: Array) -> tuple[Strip, Strip, Strip, Strip, Strip, Strip]:
    d_coefficients = aligned_strip_of(work)
    rotors = d_coefficients + s.n_coefficients
    angles = rotors + 2 * s.n_indices * s.n_indices
    sums = angles + s.n_indices * s.n_indices
    states = sums + (WIDTH * s.span + 1)
    return d_coefficients, rotors, angles, sums, states, states + 2 * s.n_amplitudes


@step
def _read(rows: Strip, shape: tuple[int, int], first: int, column: int, n: int, to: Strip) -> None:
    """Columns `column` to `column + n` of a block of rows. Rows past the end read as zero."""
    present = min(WIDTH, shape[0] - first)
    if present < WIDTH:
        clear(to, n)
    for row in range(present):
        for k in range(n):
            numbers(to)[k * WIDTH + row] = numbers(rows)[(first + row) * shape[1] + column + k]


@step
def _write(of: Strip, shape: tuple[int, int], first: int, column: int, n: int, rows: Strip) -> None:
    for row in range(min(WIDTH, shape[0] - first)):
        for k in range(n):
            numbers(rows)[(first + row) * shape[1] + column + k] = numbers(of)[k * WIDTH + row]


@step
def _copy_slots(s: Sizes, source: Strip, source_stride: int, to: Strip, stride: int) -> None:
    for spline in range(s.n_coefficients // s.span):
        for slot in range(s.n_slots):
            numbers(to)[spline * stride + slot] = numbers(source)[spline * source_stride + slot]


@step
def _pack(s: Sizes, params: Strip, coefficients: Strip) -> None:
    """Give each spline's slots whole, aligned lanes."""
    if s.n_slots < WIDTH:
        clear(coefficients, s.n_coefficients)
    _copy_slots(s, params, s.n_slots, coefficients, s.span * WIDTH)


@kernel
def forward(
    s: Sizes,
    pieces: Array,
    feature_entries: Array,
    output_entries: Array,
    params: Array,
    samples: int,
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
    """Write `outputs`, each layer's `acceptance` and, unless they are `forced`, `features`.

    `start` has one state for each row, or one for all. Unless `taped`, blocks share their records.
    """
    _, rotors, _, sums, _, values = _carve(s, work)
    coefficients, later = aligned_strip_of(tape), s.later_features
    _pack(s, strip_of(params), coefficients)
    for first in range(0, len(x), WIDTH):
        record = coefficients + (s.n_coefficients + taped * (first // WIDTH) * s.block)
        if len(start) == 1:
            for k in range(s.n_amplitudes):
                record[k] = numbers(strip_of(start))[k]
        else:
            _read(strip_of(start), start.shape, first, 0, s.n_amplitudes, record)
        for layer in range(s.n_layers):
            inputs, terms = record + s.features_at, record + s.terms_at
            column = (layer - 1) * later
            if layer == 0:
                _read(strip_of(x), x.shape, first, 0, s.first_features, inputs)
            elif forced:
                _read(strip_of(features), features.shape, first, column, later, inputs)
            else:
                expect(feature_entries, record, inputs, later)
                for k in range(later):
                    inputs[k] = clip(inputs[k] * 0.5 + 0.5, spread(0.0), spread(1.0))
                _write(inputs, features.shape, first, column, later, strip_of(features))
            compute_terms(s, layer, strip_of(pieces), coefficients, samples, inputs, terms, sums)
            compute_rotors(s, layer_shape(s, layer)[1], terms, rotors)
            values[0], record[s.n_amplitudes] = apply_layer(s, rotors, record, record + s.record)
            _write(values, acceptance.shape, first, layer, 1, strip_of(acceptance))
            record = record + s.record
        expect(output_entries, record, values, outputs.shape[1])
        _write(values, outputs.shape, first, 0, outputs.shape[1], strip_of(outputs))


@kernel
def backward(
    s: Sizes,
    pieces: Array,
    feature_entries: Array,
    output_entries: Array,
    tape: Array,
    d_outputs: Array,
    d_log_acceptance: Array,
    d_params: Array,
    d_features: Array,
    work: Array,
) -> None:
    """Write `d_params` and `d_features` from the tape that `forward` left."""
    d_coefficients, rotors, d_angles, d_sums, d_state, d_values = _carve(s, work)
    d_out, coefficients, later = d_state + s.n_amplitudes, aligned_strip_of(tape), s.later_features
    table, n_rows = strip_of(pieces), len(d_outputs)
    clear(d_coefficients, s.n_coefficients)
    for first in range(0, n_rows, WIDTH):
        records = coefficients + (s.n_coefficients + first // WIDTH * s.block)
        _read(strip_of(d_log_acceptance), (n_rows, 1), first, 0, 1, d_values)
        d_log = d_values[0]
        _read(strip_of(d_outputs), d_outputs.shape, first, 0, d_outputs.shape[1], d_values)
        clear(d_out, s.n_amplitudes)
        pull_expectations(output_entries, records + s.n_layers * s.record, d_values, 1.0, d_out)
        for layer in range(s.n_layers - 1, -1, -1):
            state = records + layer * s.record
            inputs, terms, out = state + s.features_at, state + s.terms_at, state + s.record
            compute_rotors(s, layer_shape(s, layer)[1], terms, rotors)
            scale = state[s.n_amplitudes]
            pull_layer(s, rotors, state, out, scale, d_log, d_out, d_state, d_angles)
            pull_terms(
                s, layer, table, coefficients, inputs, terms,
                d_angles, d_coefficients, d_values, d_sums,
            )  # fmt: skip
            if layer:
                column = (layer - 1) * later
                _write(d_values, d_features.shape, first, column, later, strip_of(d_features))
                pull_expectations(feature_entries, state, d_values, 0.5, d_state)
                d_out, d_state = d_state, d_out
    _copy_slots(s, d_coefficients, s.span * WIDTH, strip_of(d_params), s.n_slots)


@kernel
def layer_terms(
    s: Sizes, pieces: Array, params: Array, layer: int, x: Array, out: Array, tape: Array,
    work: Array,
) -> None:  # fmt: skip
    """Write one layer's terms for the features `x`."""
    sums, coefficients = _carve(s, work)[3], aligned_strip_of(tape)
    inputs = coefficients + (s.n_coefficients + s.features_at)
    terms = coefficients + (s.n_coefficients + s.terms_at)
    _pack(s, strip_of(params), coefficients)
    for first in range(0, len(x), WIDTH):
        _read(strip_of(x), x.shape, first, 0, x.shape[1], inputs)
        compute_terms(s, layer, strip_of(pieces), coefficients, 0, inputs, terms, sums)
        _write(terms, out.shape, first, 0, out.shape[1], strip_of(out))


@kernel
def pull_angles(
    s: Sizes, pieces: Array, params: Array, layer: int, x: Array, d_angles: Array,
    d_params: Array, d_x: Array, tape: Array, work: Array,
) -> None:  # fmt: skip
    """Write the adjoint of one layer's angles in the parameters and, after layer 0, in `x`."""
    d_coefficients, _, d_block, sums, _, d_inputs = _carve(s, work)
    coefficients, table = aligned_strip_of(tape), strip_of(pieces)
    inputs = coefficients + (s.n_coefficients + s.features_at)
    terms = coefficients + (s.n_coefficients + s.terms_at)
    _pack(s, strip_of(params), coefficients)
    clear(d_coefficients, s.n_coefficients)
    for first in range(0, len(x), WIDTH):
        _read(strip_of(x), x.shape, first, 0, x.shape[1], inputs)
        _read(strip_of(d_angles), d_angles.shape, first, 0, d_angles.shape[1], d_block)
        compute_terms(s, layer, table, coefficients, 0, inputs, terms, sums)
        pull_terms(
            s, layer, table, coefficients, inputs, terms, d_block, d_coefficients, d_inputs, sums
        )
        if layer:
            _write(d_inputs, d_x.shape, first, 0, d_x.shape[1], strip_of(d_x))
    _copy_slots(s, d_coefficients, s.span * WIDTH, strip_of(d_params), s.n_slots)


@kernel
def evolve(s: Sizes, angles: Array, states: Array, work: Array) -> None:
    """Take `states` through layers with given angles. Each ends with its acceptance as norm²."""
    _, rotors, terms, _, state, _ = _carve(s, work)
    out = state + s.n_amplitudes
    for first in range(0, len(states), WIDTH):
        _read(strip_of(states), states.shape, first, 0, s.n_amplitudes, state)
        norm = spread(1.0)
        for column in range(0, angles.shape[1], s.n_slots):
            _read(strip_of(angles), angles.shape, first, column, s.n_slots, terms)
            compute_rotors(s, 1, terms, rotors)
            norm = norm / (apply_layer(s, rotors, state, out)[1] * float(s.n_indices))
            state, out = out, state
        for k in range(s.n_amplitudes):
            state[k] = state[k] * norm
        _write(state, states.shape, first, 0, s.n_amplitudes, strip_of(states))
