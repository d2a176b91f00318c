"""Derivatives of postselected expectations in a network's angles, from shifted circuits.

An expectation is the ratio of `⟨P·Π⟩` and `⟨Π⟩`. Each of the two is a sinusoid in every Walsh
angle `w[s, t]`, so its derivative is half the difference between shifts of ±π/2. Two identities
save circuits:

- `w[s, 0]` of one layer and `w[0, s]` of the next are the same gate.
- Where the index register is measured in Z, the derivative of `⟨P·Π⟩` in the last layer's
  `w[s, t]` is that of `⟨P·Z_s·Π⟩` in `w[0, t]`, and the same shots give every `P·Z_s`.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Shape, split_applies, walsh_angles, walsh_signs
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.network.architecture import parity_string
from braket_evqkan.runs.probe import Probe


class Slopes(NamedTuple):
    """Derivatives in `θ[layer, i, j]`: `values` is [row, string, …], `log_acceptance` [row, …]."""

    values: Array
    log_acceptance: Array


def count_shifts(shape: Shape) -> int:
    """The shifted copies of a row that its derivatives take.

    >>> [count_shifts(Shape(3, layers, "uniform", "ZZZ", "split")) for layers in (1, 3)]
    [8, 56]
    """
    return 2 * int(_shifted(shape).sum())


def shifted_probe(probe: Probe, shots: int) -> Probe:
    """Each row of `probe` with every shift, in the order [row, angle, sign]."""
    shape, (start, centre) = cast(Shape, probe.family), probe.angles
    signs = walsh_signs(shape.n_indices)
    layer, s, t = np.nonzero(_shifted(shape))
    shifts = np.zeros((len(layer), 1, *centre.shape[1:]))
    shifts[np.arange(len(layer)), 0, layer] = np.pi / 2 * signs[s, :, None] * signs[t, None, :]
    angles = centre[:, None, None] + np.concatenate([shifts, -shifts], axis=1)
    angles, copies = angles.reshape(-1, *centre.shape[1:]), 2 * len(layer)
    return replace(
        probe,
        paulis=_strings(probe),
        angles=(start.repeat(copies, axis=0), angles),
        row_shots=np.full(len(angles), shots),
        rows=(probe.rows[:, None] * copies + np.arange(copies)).ravel(),
        purpose="shifted",
        marks=None if probe.marks is None else probe.marks.repeat(copies),
    )


def slopes(probe: Probe, centre: Estimate, shifted: Estimate) -> Slopes:
    """Combine the estimates of a probe and of its `shifted_probe`. A lost row's are NaN."""
    shape, strings = cast(Shape, probe.family), _strings(probe)
    k, n_rows = shape.n_indices, len(centre.values)
    # These are means over all shots, so a shifted circuit with no survivor has measured a true 0.
    means = np.nan_to_num(shifted.values) * shifted.acceptance[:, None]
    plus, minus = means.reshape(n_rows, -1, 2, len(strings)).transpose(2, 0, 3, 1)
    measured = (plus - minus) / 2

    wanted = np.array([0, *map(strings.index, probe.paulis)])
    walsh = np.zeros((n_rows, len(wanted), shape.n_layers, k, k))
    walsh[:, :, _shifted(shape)] = measured[:, wanted]
    if split_applies(shape.basis):
        walsh[:, :, -1] = measured[:, wanted[:, None] ^ np.arange(k), -k:]
    for layer in reversed(range(shape.n_layers - 1)):
        walsh[:, :, layer, :, 0] = walsh[:, :, layer + 1, 0, :]

    acceptance = np.where(centre.lost, np.nan, centre.acceptance)
    relative = walsh_angles(walsh) / acceptance.reshape(-1, 1, 1, 1, 1)  # It is its own adjoint.
    values = relative[:, 1:] - centre.values[:, :, None, None, None] * relative[:, :1]
    return Slopes(values, relative[:, 0])


def _shifted(shape: Shape) -> Array:
    """Mark the Walsh angles [layer, s, t] that get circuits of their own."""
    marked = np.ones((shape.n_layers, shape.n_indices, shape.n_indices), dtype=bool)
    marked[:-1, :, 0] = False
    marked[-1, 1:] = not split_applies(shape.basis)
    return marked


def _strings(probe: Probe) -> tuple[str, ...]:
    """What shifted circuits are read for: the identity first, and `P·Z_s` at `place of P ^ s`."""
    shape = cast(Shape, probe.family)
    if not split_applies(shape.basis):
        return ("I" * shape.n_qubits, *probe.paulis)
    parities = [parity_string(s, shape.n_qubits)[1:] for s in range(shape.n_indices)]
    return tuple(target + parity for target in ("I", shape.basis[0]) for parity in parities)
