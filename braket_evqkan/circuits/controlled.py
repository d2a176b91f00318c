"""Multi-controlled X and Ry as Braket circuits, from CNOTs, one-qubit gates and clean ancillae.

No QPU on Braket takes the `control=` modifier. Ancillae must start in |0⟩, and they end in |0⟩.
`pattern` has the value on which each control acts, as in "101"; by default all act on 1.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from braket_evqkan.circuits import ladder
from braket_evqkan.circuits.gates import Gate, braket_operator, gate, rotation
from braket_evqkan.errors import InputError

if TYPE_CHECKING:
    from braket.circuits import Circuit

Pattern = str | Sequence[int] | None


def multi_controlled_x(
    controls: Sequence[int], target: int, ancillae: Sequence[int] = (), pattern: Pattern = None
) -> "Circuit":
    """Flip `target`. From 2 up, `k` controls take `k - 2` ancillae and `6(k - 1)` CNOTs."""
    literals = _literals(controls, target, ancillae, pattern, needed=len(controls) - 2)
    if len(literals) < 2:
        return _circuit(
            ladder.negated(literals, [gate("cnot" if literals else "x", *controls, target)])
        )
    up, others, down = ladder.ladder(literals[:-1], ancillae)
    flip = ladder.toffoli(others[0], controls[-1], target)
    return _circuit(up + ladder.negated([others, literals[-1]], flip) + down)


def multi_controlled_ry(
    angle: Any,
    controls: Sequence[int],
    target: int,
    ancillae: Sequence[int] = (),
    pattern: Pattern = None,
) -> "Circuit":
    """Turn `target` by `angle`, a number or a `FreeParameter`.

    `k` controls take `k - 1` ancillae and `6(k - 1) + 2` CNOTs.
    """
    literals = _literals(controls, target, ancillae, pattern, needed=len(controls) - 1)
    if not literals:
        return _circuit([rotation("y", target, angle)])
    up, control, down = ladder.ladder(literals, ancillae)
    return _circuit(up + ladder.controlled_ry(control, target, angle) + down)


def _literals(
    controls: Sequence[int], target: int, ancillae: Sequence[int], pattern: Pattern, needed: int
) -> list[ladder.Literal]:
    qubits = [*controls, target, *ancillae]
    if len(set(qubits)) < len(qubits):
        raise InputError(f"Controls, target and ancillae must be different qubits, not {qubits}.")
    if len(ancillae) < needed:
        raise InputError(
            f"{len(controls)} controls need {needed} ancillae in |0⟩, not {len(ancillae)}."
        )
    values = [1] * len(controls) if pattern is None else pattern
    if len(values) != len(controls) or not set(values) <= {0, 1, "0", "1"}:
        raise InputError(
            f"pattern must have a 0 or a 1 for each of {len(controls)} controls, not {pattern!r}."
        )
    return list(zip(controls, map(int, values), strict=True))


def _circuit(gates: list[Gate]) -> "Circuit":
    from braket.circuits import Circuit, Instruction

    return Circuit(
        Instruction(braket_operator(name, *angles), qubits) for name, qubits, angles in gates
    )
