"""Toffoli ladders on clean ancillae: the gates behind every multi-controlled operation."""

from collections.abc import Sequence

import numpy as np

from braket_evqkan.circuits.gates import Angle, Gate, gate, rotation

Literal = tuple[int, int]
"""A control qubit, and the value (0 or 1) on which it acts."""


def toffoli(first: int, second: int, target: int) -> list[Gate]:
    """The exact Toffoli gate, in 6 CNOTs."""
    return [
        gate("h", target),
        *(gate("cnot", second, target), gate("ti", target)),
        *(gate("cnot", first, target), gate("t", target)),
        *(gate("cnot", second, target), gate("ti", target)),
        *(gate("cnot", first, target), gate("t", target)),
        gate("h", target),
        *(gate("t", second), gate("cnot", first, second)),
        *(gate("t", first), gate("ti", second), gate("cnot", first, second)),
    ]


def logical_and(first: Literal, second: Literal, ancilla: int) -> list[Gate]:
    """Write the AND of two controls into a |0⟩, or erase it again, in 3 CNOTs.

    This is the relative-phase Toffoli gate. Its one stray sign falls on a state that neither use
    meets: an ancilla at 1 while the AND is 0.
    """
    forth, back = rotation("y", ancilla, np.pi / 4), rotation("y", ancilla, -np.pi / 4)
    outer, inner = gate("cnot", second[0], ancilla), gate("cnot", first[0], ancilla)
    return negated([first, second], [forth, outer, forth, inner, back, outer, back])


def controlled_ry(control: Literal, target: int, angle: Angle) -> list[Gate]:
    qubit, value = control
    flip = gate("cnot", qubit, target)
    second_half = -angle / 2 if value else angle / 2
    return [rotation("y", target, angle / 2), flip, rotation("y", target, second_half), flip]


def negated(controls: Sequence[Literal], gates: list[Gate]) -> list[Gate]:
    """Make `gates`, which act on ones, act on the controls' own values."""
    flips = [gate("x", qubit) for qubit, value in controls if not value]
    return flips + gates + flips


def ladder(
    controls: Sequence[Literal], ancillae: Sequence[int]
) -> tuple[list[Gate], Literal, list[Gate]]:
    """Gates that AND `controls` into one control, that control, and gates that undo them."""
    up: list[Gate] = []
    down: list[Gate] = []
    result = controls[0]
    for control, ancilla in zip(controls[1:], ancillae, strict=False):
        rung = logical_and(result, control, ancilla)
        up, down, result = up + rung, rung + down, (ancilla, 1)
    return up, result, down


def select_ry(
    controls: Sequence[int], target: int, ancillae: Sequence[int], angles: Sequence[Angle]
) -> list[Gate]:
    """Turn the target by `angles[k]` when the controls read `k`, most significant first.

    Neighbouring values of `k` share all but the top of their ladder (unary iteration).
    """

    def below(parent: Literal, depth: int, prefix: int) -> list[Gate]:
        if depth == len(controls):
            return controlled_ry(parent, target, angles[prefix])
        control, ancilla = controls[depth], ancillae[depth - 1]
        return [
            *logical_and(parent, (control, 0), ancilla),
            *below((ancilla, 1), depth + 1, 2 * prefix),
            *negated([parent], [gate("cnot", parent[0], ancilla)]),
            *below((ancilla, 1), depth + 1, 2 * prefix + 1),
            *logical_and(parent, (control, 1), ancilla),
        ]

    return below((controls[0], 0), 1, 0) + below((controls[0], 1), 1, 1)
