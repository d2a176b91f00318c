"""A QPU's qubits, edges and error rates, read from its capability document."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

Edge = tuple[int, int]

# Rigetti reports a fidelity of 0.5 for a part that is out of service; nothing near it is usable.
DEAD_ERROR = 0.25


def edge(first: int, second: int) -> Edge:
    return (first, second) if first < second else (second, first)


@dataclass(frozen=True, eq=False)
class Chip:
    """One minus the fidelity of each qubit's gates and readout, and of each edge's gate.

    `gate_errors` are measured on one qubit at a time, `simultaneous_errors` with all driven.
    """

    gate_errors: Mapping[int, float]
    readout_errors: Mapping[int, float]
    edge_errors: Mapping[Edge, float]
    simultaneous_errors: Mapping[int, float]

    @cached_property
    def live_qubits(self) -> tuple[int, ...]:
        return tuple(
            qubit
            for qubit, error in sorted(self.gate_errors.items())
            if max(error, self.readout_errors[qubit]) < DEAD_ERROR
        )

    @cached_property
    def neighbours(self) -> dict[int, dict[int, float]]:
        """For each live qubit, the live qubits that a live edge leads to, with its error."""
        found: dict[int, dict[int, float]] = {qubit: {} for qubit in self.live_qubits}
        for (first, second), error in sorted(self.edge_errors.items()):
            if error < DEAD_ERROR and first in found and second in found:
                found[first][second] = found[second][first] = error
        return found

    @cached_property
    def fully_connected(self) -> bool:
        return all(len(others) == len(self.neighbours) - 1 for others in self.neighbours.values())

    @cached_property
    def adjacent(self) -> dict[int, set[int]]:
        """The qubits that lie beside each one: across a coupler, or next in a chain of ions."""
        qubits = sorted(self.gate_errors)
        found: dict[int, set[int]] = {qubit: set() for qubit in qubits}
        for first, second in pairwise(qubits) if self.fully_connected else self.edge_errors:
            if first in found and second in found:
                found[first].add(second)
                found[second].add(first)
        return found


def read_chip(document: Mapping[str, Any]) -> Chip | None:
    """The calibration in a capability document, or None if it has none."""
    paradigm, standardized = document["paradigm"], document.get("standardized") or {}
    means = (document.get("provider") or {}).get("fidelity")
    if means:  # IonQ gives one figure for all qubits.
        qubits = range(paradigm["qubitCount"])
        gate, pair, readout = (1 - means[key]["mean"] for key in ("1Q", "2Q", "spam"))
        return Chip(
            dict.fromkeys(qubits, gate),
            dict.fromkeys(qubits, readout),
            dict.fromkeys(combinations(qubits, 2), pair),
            dict.fromkeys(qubits, gate),
        )
    if not standardized.get("oneQubitProperties"):
        return None

    gate_errors, simultaneous_errors, readout_errors = {}, {}, {}
    for qubit, properties in standardized["oneQubitProperties"].items():
        figures = properties["oneQubitFidelity"]
        by_type = {(f.get("fidelityType") or {}).get("name"): f for f in figures}
        benchmarks = [by_type.get(f"{how}RANDOMIZED_BENCHMARKING") for how in ("", "SIMULTANEOUS_")]
        gate_errors[int(qubit)] = _first_error(benchmarks)
        simultaneous_errors[int(qubit)] = _first_error(reversed(benchmarks))
        readout_errors[int(qubit)] = _first_error(
            [by_type.get("READOUT"), *(standardized.get("readoutFidelity") or [])]
        )

    native = {name.lower() for name in paradigm["nativeGateSet"]}
    measured = {
        edge(*map(int, name.split("-"))): [
            f for f in properties["twoQubitGateFidelity"] if f["gateName"].lower() in native
        ]
        for name, properties in (standardized.get("twoQubitProperties") or {}).items()
    }
    connectivity = paradigm["connectivity"]
    edges: Iterable[Edge] = combinations(sorted(gate_errors), 2)
    if not connectivity["fullyConnected"]:
        graph = connectivity["connectivityGraph"]
        edges = (edge(int(qubit), int(other)) for qubit in graph for other in graph[qubit])
    typical = standardized.get("twoQubitGateFidelity") or []
    edge_errors = {pair: _first_error(measured.get(pair, typical)) for pair in edges}
    return Chip(gate_errors, readout_errors, edge_errors, simultaneous_errors)


def _first_error(figures: Iterable[Mapping[str, Any] | None]) -> float:
    """A part that has no figure counts as dead."""
    return next((1 - float(figure["fidelity"]) for figure in figures if figure), 1.0)
