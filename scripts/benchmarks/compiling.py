"""From rows to Rigetti's native gates, against Qiskit's `transpile`; and the time of a price."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from pages import table
from qiskit import QuantumCircuit, transpile
from qiskit.transpiler import CouplingMap

from benchmarks.shots import SHOTS, expert_circuits, model_and_rows
from benchmarks.timing import duration, race, ratio, smooth_table
from braket_evqkan import estimate_cost
from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.devices.compiler import _template, compile_shape
from braket_evqkan.devices.profile import find_profile

ROWS, TRANSPILED_ROWS = 1000, 100


def plan_and_compile(model: Any, x: Array, synthesis: str) -> list[str]:
    """With placement and routing done afresh, as far as the OpenQASM text that is sent."""
    _template.cache_clear()
    estimate_cost(model, x, device="rigetti", shots=SHOTS, synthesis=synthesis)
    network = model.networks_[0].network
    shape = Shape(3, 1, network.start, "ZZZ", synthesis)
    template = compile_shape(shape, find_profile("rigetti"))
    start = network.start_angles(model.prepare(x).values)
    return template.bind(start, model.angles(x)).to_openqasm()


def as_qiskit(circuit: Any) -> QuantumCircuit:
    translated = QuantumCircuit(circuit.qubit_count)
    for step in circuit.instructions:
        name = step.operator.name.lower().replace("cnot", "cx")
        getattr(translated, name)(*getattr(step.operator, "parameters", ()), *map(int, step.target))
    translated.measure_all()
    return translated


def report() -> Iterator[str]:
    model, x = model_and_rows(True, 1, ROWS)
    circuits = [as_qiskit(each) for each in expert_circuits(model, x[:TRANSPILED_ROWS])]
    options = {"basis_gates": ["sx", "x", "rz", "cz"], "seed_transpiler": 0}
    lattice = CouplingMap.from_grid(9, 12)

    def each_row() -> list[QuantumCircuit]:
        return [transpile(circuit, coupling_map=lattice, **options) for circuit in circuits]

    calls = {name: partial(plan_and_compile, model, x, name) for name in ("split", "compact")}
    slow, *fast = race(each_row, *calls.values())
    slow *= ROWS / TRANSPILED_ROWS
    lines = [["Qiskit `transpile`", each_row()[0].count_ops()["cz"], duration(slow), ""]]
    for (name, call), seconds in zip(calls.items(), fast, strict=True):
        gates = call()[0].count("\ncz ")
        lines.append([f"ours, `{name}`", gates, duration(seconds), ratio(slow, seconds)])
    yield table([f"{ROWS:,} rows, one layer", "CZ gates a circuit", "time", "ratio"], lines)

    million = np.tile(smooth_table(1000, 4)[0], (1000, 1))
    price = partial(estimate_cost, model_and_rows(False, 1, 1)[0], million, device="rigetti")
    times = race(partial(price, shots=SHOTS), partial(price, precision=0.02))
    yield table(["a million rows", "`shots`", "`precision`"], [["price", *map(duration, times)]])
