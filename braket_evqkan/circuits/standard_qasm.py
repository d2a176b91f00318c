"""OpenQASM 3 in the standard gate library, for toolkits that do not read Braket's dialect."""

from collections.abc import Sequence

from braket_evqkan.circuits.batch import CircuitBatch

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
