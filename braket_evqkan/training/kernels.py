"""The losses, and the kernel that takes a block of rows forward, through a loss and back."""

from braket_evqkan.arrays import Array
from braket_evqkan.network._simd.compiling import kernel, step
from braket_evqkan.network._simd.kernels import backward_block, expect, forward_block, load_block
from braket_evqkan.network._simd.lanes import (
    WIDTH,
    Lanes,
    Strip,
    aligned_strip_of,
    exp,
    log,
    spread,
    total,
    where_below,
)
from braket_evqkan.network._simd.layout import Sizes, clear, pack, read_rows, unpack, write_rows

ABSOLUTE, SQUARED, CROSS_ENTROPY = range(3)


@step
def _errors(kind: int, constants: Array, outputs: Strip, targets: Strip, slopes: Strip) -> Lanes:
    """Return each row's loss, and write its `slopes`. `losses.py` lays out the `constants`."""
    n_outputs, errors = constants.shape[1] - 1, spread(0.0)
    if kind == CROSS_ENTROPY:
        odds = spread(0.0)
        clear(slopes, n_outputs)
        for label in range(len(constants)):
            logit = spread(constants[label, n_outputs])
            for k in range(n_outputs):
                logit += constants[label, k] * outputs[k]
            errors = errors - logit * targets[label]
            slopes[n_outputs + label] = exp(logit)  # The gain is bounded, so no logit is large.
            odds += slopes[n_outputs + label]
        for label in range(len(constants)):
            surprise = slopes[n_outputs + label] / odds - targets[label]
            for k in range(n_outputs):
                slopes[k] += constants[label, k] * surprise
        return errors + log(odds)
    for k in range(n_outputs):
        if kind == ABSOLUTE:
            miss = outputs[k] - targets[k]
            errors += abs(miss)
            zero, one = spread(0.0), spread(1.0)
            slopes[k] = where_below(zero, miss, one) - where_below(miss, zero, one)
            continue
        bend, weight = constants[0, k], constants[2, k]
        warped, slope = outputs[k] - constants[1, k], spread(1.0)
        if bend:
            up = exp(bend * warped)
            warped, slope = (up - 1.0 / up) * (0.5 / bend), (up + 1.0 / up) * 0.5
        miss = warped - targets[k]
        errors += 0.5 * weight * miss * miss
        slopes[k] = weight * miss * slope
    return errors


@kernel
def row_errors(
    kind: int, constants: Array, outputs: Array, targets: Array, errors: Array, slopes: Array,
    work: Array,
) -> None:  # fmt: skip
    """Write each row's loss and slopes. `work` has two lanes for each output and each target."""
    n_outputs, n_targets, values = outputs.shape[1], targets.shape[1], aligned_strip_of(work)
    wanted, pulled = values + n_outputs, values + (n_outputs + n_targets)
    for first in range(0, len(outputs), WIDTH):
        read_rows(outputs, first, 0, n_outputs, values)
        read_rows(targets, first, 0, n_targets, wanted)
        values[0] = _errors(kind, constants, values, wanted, pulled)
        write_rows(values, errors, first, 0, 1)
        write_rows(pulled, slopes, first, 0, n_outputs)


def work_length(s: Sizes, n_networks: int, n_outputs: int, n_targets: int) -> int:
    """The lanes that `loss_and_gradient` needs, where each network has `n_outputs`."""
    each = 2 * s.n_coefficients + s.block + 2 * n_outputs
    return n_networks * each + s.scratch + 2 * n_targets + 1


@kernel
def loss_and_gradient(
    s: Sizes,
    unclamping: Array,
    feature_entries: Array,
    output_entries: Array,
    kind: int,
    constants: Array,
    acceptance_weight: float,
    shared: int,
    start: Array,
    x: Array,
    weighted_targets: Array,
    params: Array,
    samples: int,
    gradient: Array,
    work: Array,
) -> float:
    """Return the loss, and add to its `gradient` unless that is empty.

    All networks measure the same `shared` outputs, and the last may have some to spare. A row of
    `weighted_targets` is its weight and then its targets.
    """
    n_params, size = s.n_coefficients // s.span * s.n_slots, 2 * s.n_coefficients + s.block
    n_networks = len(params) // n_params
    networks, n_outputs = aligned_strip_of(work), constants.shape[1] - 1
    scratch = networks + n_networks * size
    outputs = scratch + s.scratch
    wanted = outputs + n_networks * shared
    slopes, loss = wanted + weighted_targets.shape[1], spread(0.0)
    for n in range(n_networks):
        pack(s, unclamping, params, n * n_params, networks + n * size, scratch)
        clear(networks + (n * size + s.n_coefficients), s.n_coefficients if len(gradient) else 0)
    for first in range(0, len(x), WIDTH):
        read_rows(weighted_targets, first, 0, weighted_targets.shape[1], wanted)
        weights = wanted[0]
        for n in range(n_networks):
            own = networks + n * size
            records = own + 2 * s.n_coefficients
            load_block(s, start, x, first, records)
            state = forward_block(s, feature_entries, own, samples, False, records, scratch)
            expect(output_entries, state, outputs + n * shared, shared)
            for layer in range(s.n_layers if acceptance_weight else 0):
                acceptance = records[layer * s.record + s.n_amplitudes]
                loss = loss - acceptance_weight * weights * log(acceptance + 1e-300)
        loss += weights * _errors(kind, constants, outputs, wanted + 1, slopes)
        for k in range(n_networks * shared):
            slopes[k] = slopes[k] * weights if k < n_outputs else spread(0.0)
        for n in range(n_networks if len(gradient) else 0):
            own = networks + n * size
            backward_block(
                s, feature_entries, output_entries, own, own + 2 * s.n_coefficients,
                slopes + n * shared, -acceptance_weight * weights, own + s.n_coefficients, scratch,
            )  # fmt: skip
    for n in range(n_networks if len(gradient) else 0):
        d_coefficients = networks + (n * size + s.n_coefficients)
        unpack(s, unclamping, d_coefficients, gradient, n * n_params, scratch)
    return total(loss)
