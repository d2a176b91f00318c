"""Many circuits that have the same gates and differ only in their angles."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.gates import Angle, Gate, braket_operator
from braket_evqkan.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from braket.circuits import Circuit


_STANDARD_NAMES = {"cnot": "cx", "ccnot": "ccx", "si": "sdg", "ti": "tdg"}
# Devices' own gates stay single gates, equal to Braket's up to a global phase.
_DEFINITIONS = {
    "gpi": "gate gpi(phi) a { rz(-phi) a; rx(pi) a; rz(phi) a; }",
    "gpi2": "gate gpi2(phi) a { rz(-phi) a; rx(pi / 2) a; rz(phi) a; }",
    # Qiskit's importer binds a gate's parameters in the alphabetical order of their names.
    "prx": "gate prx(angle_0, angle_1) a { rz(-angle_1) a; rx(angle_0) a; rz(angle_1) a; }",
    "xx": "gate xx(theta) a, c { cx a, c; rx(theta) a; cx a, c; }",
    "zz": "gate zz(theta) a, c { cx a, c; rz(theta) c; cx a, c; }",
}


@dataclass(frozen=True, eq=False)
class CircuitBatch:
    """`size` circuits that apply `gates` to |0…0⟩, then measure `measured_qubits` in that order.

    A `verbatim` batch names physical qubits, and the device runs it without compiling it.
    """

    gates: tuple[Gate, ...]
    measured_qubits: tuple[int, ...]
    size: int = 1
    verbatim: bool = False

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"<{self.size} circuits of {len(self.gates)} gates on {len(self.qubits)} qubits>"

    def __getitem__(self, chosen: int | slice | Sequence[int] | Array) -> "CircuitBatch":
        rows = np.atleast_1d(np.arange(self.size)[chosen])
        gates = tuple(
            step._replace(
                angles=tuple(a[rows] if isinstance(a, np.ndarray) else a for a in step.angles)
            )
            for step in self.gates
        )
        return replace(self, gates=gates, size=len(rows))

    @property
    def parts(self) -> tuple["CircuitBatch", ...]:
        """The batches that run side by side in this one. An ordinary batch is its only part."""
        return (self,)

    @property
    def n_gates(self) -> int:
        """The number of gates in one circuit."""
        return len(self.gates)

    @property
    def n_two_qubit_gates(self) -> int:
        return sum(len(step.qubits) == 2 for step in self.gates)

    @property
    def depth(self) -> int:
        """The longest chain of gates in one circuit, without the measurement."""
        depths = dict.fromkeys(self.qubits, 0)
        for step in self.gates:
            depths |= dict.fromkeys(step.qubits, 1 + max(depths[q] for q in step.qubits))
        return max(depths.values())

    @cached_property
    def qubits(self) -> tuple[int, ...]:
        """Every qubit that has a gate or is measured, in ascending order."""
        return tuple(
            sorted({q for step in self.gates for q in step.qubits} | {*self.measured_qubits})
        )

    @property
    def angles(self) -> Array:
        """`[circuit, k]`: the angles that vary, in the order of their gates."""
        columns = [a for step in self.gates for a in step.angles if isinstance(a, np.ndarray)]
        return np.reshape(columns, (len(columns), self.size)).T

    def with_angles(self, angles: Array) -> "CircuitBatch":
        """The circuits of these gates that have the given `angles`. Spare columns are ignored."""
        columns = iter(angles.T)
        gates = tuple(
            step._replace(
                angles=tuple(next(columns) if isinstance(a, np.ndarray) else a for a in step.angles)
            )
            for step in self.gates
        )
        return replace(self, gates=gates, size=len(angles))

    def instantiate(self, build: Callable[..., Any]) -> Iterator[list[Any]]:
        """For each circuit, the list of `build(name, qubits, angles)` over its gates.

        A gate that all the circuits share is built once.
        """
        shared = [None if step.varies else build(*step) for step in self.gates]
        varying = [
            (position, step, np.column_stack(np.broadcast_arrays(*step.angles)))
            for position, step in enumerate(self.gates)
            if step.varies
        ]
        for row in range(self.size):
            built = shared.copy()
            for position, step, angles in varying:
                built[position] = build(step.name, step.qubits, angles[row].tolist())
            yield built

    def to_openqasm(self) -> list[str]:
        """OpenQASM 3 as Braket's SDK writes it. Angles keep every digit."""
        label = ("${}" if self.verbatim else "q[{}]").format
        body = []
        for step in self.gates:
            angles = ["%r" if isinstance(a, np.ndarray) else repr(float(a)) for a in step.angles]
            arguments = f"({', '.join(angles)})" if angles else ""
            body.append(f"{step.name}{arguments} {', '.join(map(label, step.qubits))};")
        if self.verbatim:
            body = ["#pragma braket verbatim", "box{", *body, "}"]
        else:
            body = [f"qubit[{self.qubits[-1] + 1}] q;", *body]
        measures = [f"b[{k}] = measure {label(q)};" for k, q in enumerate(self.measured_qubits)]
        text = "\n".join(["OPENQASM 3.0;", f"bit[{len(measures)}] b;", *body, *measures])
        return [text % tuple(row) for row in self.angles.tolist()]

    def to_braket(self) -> list["Circuit"]:
        from braket.circuits import Circuit, Instruction
        from braket.circuits.compiler_directives import EndVerbatimBox, StartVerbatimBox
        from braket.circuits.measure import Measure

        def build(name: str, qubits: tuple[int, ...], angles: Sequence[float]) -> Instruction:
            return Instruction(braket_operator(name, *angles), qubits)

        # `add_verbatim_box` would add every instruction twice, and that is most of the time here.
        opening = [Instruction(StartVerbatimBox())] * self.verbatim
        closing = [Instruction(EndVerbatimBox())] * self.verbatim
        closing += [Instruction(Measure(index=k), q) for k, q in enumerate(self.measured_qubits)]
        circuits = [Circuit() for _ in range(self.size)]
        for circuit, instructions in zip(circuits, self.instantiate(build), strict=True):
            for instruction in opening + instructions + closing:
                circuit.add_instruction(instruction)
        return circuits

    @classmethod
    def from_braket(
        cls, circuits: "Circuit | Sequence[Circuit]", inputs: "pd.DataFrame | None" = None
    ) -> "CircuitBatch":
        """Take one Braket circuit, or several that differ only in their angles.

        `inputs` has a column for each free parameter, and a row for each circuit to make of one.
        A circuit with no `measure` is measured on all its qubits, in ascending order.
        """
        listed = circuits if isinstance(circuits, Sequence) else [circuits]
        return cls.stack([_read(circuit, inputs) for circuit in listed])

    @property
    def outline(self) -> Hashable:
        """What batches that differ only in their angles have in common."""
        return tuple(step[:2] for step in self.gates), self.measured_qubits, self.verbatim

    @staticmethod
    def stack(batches: Sequence["CircuitBatch"]) -> "CircuitBatch":
        """The circuits of batches that have one `outline`, one batch after another."""
        if len(outlines := {batch.outline for batch in batches}) != 1:
            raise InputError(
                "A batch takes circuits with the same gates and measurements, and these "
                f"{len(batches)} have {len(outlines)} different ones. Make a batch of each."
            )
        sizes = [len(batch) for batch in batches]

        def join(angles: Sequence[Angle]) -> Angle:
            if not any(isinstance(a, np.ndarray) for a in angles) and len(set(angles)) == 1:
                return angles[0]
            return np.concatenate([np.full(n, a) for a, n in zip(angles, sizes, strict=True)])

        gates = tuple(
            steps[0]._replace(angles=tuple(map(join, zip(*(s.angles for s in steps), strict=True))))
            for steps in zip(*(batch.gates for batch in batches), strict=True)
        )
        return replace(batches[0], gates=gates, size=sum(sizes))


@dataclass(frozen=True, eq=False, repr=False)
class WideBatch(CircuitBatch):
    """Batches of one length on disjoint qubits. Circuit `k` runs circuit `k` of each at once.

    The gates come part by part, and the qubits are measured in ascending order.
    """

    members: tuple[CircuitBatch, ...] = ()

    @classmethod
    def join(cls, parts: Sequence[CircuitBatch], measure_all: bool = False) -> "WideBatch":
        """With `measure_all`, the qubits that no part reads are measured too."""
        qubits = [qubit for part in parts for qubit in part.qubits]
        if len({(len(p), p.verbatim) for p in parts}) != 1 or len(set(qubits)) < len(qubits):
            raise InputError(
                "Batches that run side by side need the same number of circuits, and no qubit in "
                "common. Either all of them are verbatim or none is."
            )
        gates = tuple(step for part in parts for step in part.gates)
        measured = qubits if measure_all else [q for part in parts for q in part.measured_qubits]
        return cls(gates, tuple(sorted(measured)), len(parts[0]), parts[0].verbatim, tuple(parts))

    @property
    def parts(self) -> tuple[CircuitBatch, ...]:
        return self.members

    def __getitem__(self, chosen: int | slice | Sequence[int] | Array) -> "WideBatch":
        joined = self.join([part[chosen] for part in self.members])
        return replace(joined, measured_qubits=self.measured_qubits)


def _read(circuit: "Circuit", inputs: "pd.DataFrame | None") -> CircuitBatch:
    from braket.circuits import Gate as BraketGate
    from braket.circuits.compiler_directives import EndVerbatimBox, StartVerbatimBox
    from braket.circuits.measure import Measure
    from braket.circuits.translations import BRAKET_GATES

    free, given = sorted(map(str, circuit.parameters)), [] if inputs is None else sorted(inputs)
    if free != given:
        raise InputError(
            f"The circuit has the free parameters {free}, and inputs has values for {given}. "
            "Bind each one, and no other."
        )

    def value(angle: Any) -> Angle:
        if inputs is None or not hasattr(angle, "expression"):
            return float(angle)
        from sympy import lambdify  # Braket's parameters are its symbols.

        symbols = [*angle.expression.free_symbols]
        return lambdify(symbols, angle.expression)(*(inputs[str(s)].to_numpy() for s in symbols))

    if circuit.result_types:
        raise InputError(
            "A batch gives counts, not result types. Rotate into the observable's basis and use "
            "`measure` instead."
        )
    names_by_type = {kind: name for name, kind in BRAKET_GATES.items()}
    gates: list[Gate] = []
    measured: list[int] = []
    verbatim = False
    for instruction in circuit.instructions:
        operator, qubits = instruction.operator, tuple(map(int, instruction.target))
        if isinstance(operator, Measure):
            measured += qubits
        elif isinstance(operator, StartVerbatimBox | EndVerbatimBox):
            verbatim = True
        elif (
            not isinstance(operator, BraketGate)
            or names_by_type.get(type(operator), "unitary") == "unitary"
            or instruction.control
            or instruction.power != 1
        ):
            raise InputError(
                f"Cannot take {operator.name} on qubits {list(qubits)}: a batch holds Braket's "
                "named gates, without `control=` or `power=`. Decompose it; "
                "braket_evqkan.circuits.controlled has multi-controlled X and Ry."
            )
        elif qubits:
            angles = tuple(map(value, getattr(operator, "parameters", ())))
            if not all(np.isfinite(angle).all() for angle in angles):
                raise InputError(f"{operator.name} has an angle that is not finite. Correct it.")
            gates.append(Gate(names_by_type[type(operator)], qubits, angles))
    measured = measured or sorted(map(int, circuit.qubits))
    if not measured:
        raise InputError("The circuit is empty. Add a gate or a measurement.")
    return CircuitBatch(
        tuple(gates), tuple(measured), 1 if inputs is None else len(inputs), verbatim
    )


def standard_qasm(batch: CircuitBatch) -> list[str]:
    """A program for each circuit of `batch`, with its qubit `k` declared as `q<k>`.

    Only the qubits in use are declared, so a circuit placed on a large chip stays small.
    """

    def statement(name: str, qubits: Sequence[int], angles: Sequence[float]) -> str:
        arguments = f"({', '.join(repr(float(angle)) for angle in angles)})" if angles else ""
        return f"{_STANDARD_NAMES.get(name, name)}{arguments} {', '.join(f'q{q}' for q in qubits)};"

    used = {step.name for step in batch.gates}
    opening = [
        "OPENQASM 3.0;",
        'include "stdgates.inc";',
        *(definition for name, definition in _DEFINITIONS.items() if name in used),
        *(f"qubit q{qubit};" for qubit in batch.qubits),
        f"bit[{len(batch.measured_qubits)}] b;",
    ]
    closing = [f"b[{k}] = measure q{qubit};" for k, qubit in enumerate(batch.measured_qubits)]
    return ["\n".join([*opening, *body, *closing]) for body in batch.instantiate(statement)]
