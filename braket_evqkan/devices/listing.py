"""What is known offline of one device, and the capability document that says it in Braket's form.

A document has only the parts that the package and Braket's `LocalEmulator` read. A paid run reads
the device's current one.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from math import dist
from random import Random
from typing import Any, NamedTuple

import numpy as np

from braket_evqkan.devices.chip import Edge

CALIBRATION_DATE = "2026-05-05"
PROGRAM = "braket.ir.openqasm.program"
PROGRAM_SET = "braket.ir.openqasm.program_set"
# Every gate device on Braket takes these.
COMMON_GATES = ("h", "x", "rx", "ry", "rz", "cnot")
PERCENTILES = (0, 10, 25, 50, 75, 85, 90, 97, 100)
_OUT_OF_SERVICE = 0.5


class Ions(NamedTuple):
    """A chain of ions, any two of which interact, with their mean fidelities.

    `gate_seconds` are those of a gate on one qubit and on two.
    """

    length: int
    one_qubit: float
    two_qubit: float
    readout: float
    gate_seconds: tuple[float, float]

    @property
    def couplers(self) -> list[Edge]:
        return list(pairwise(range(self.length)))

    def describe(self, document: dict[str, Any]) -> None:
        means = {"1Q": self.one_qubit, "2Q": self.two_qubit, "spam": self.readout}
        document["paradigm"]["connectivity"] = {"fullyConnected": True, "connectivityGraph": {}}
        document["provider"] = {
            "fidelity": {name: {"mean": mean} for name, mean in means.items()},
            "timing": {
                "T1": 100.0,
                "T2": 1.0,
                "1Q": self.gate_seconds[0],
                "2Q": self.gate_seconds[1],
            },
        }


class Lattice(NamedTuple):
    """A square lattice, over which a real chip's errors are dealt out in the order of `seed`.

    Attributes:
        rows: Each row's first column, and its length. Qubits are numbered along the rows.
        together: The errors of one-qubit gates with all qubits driven. Like the other errors,
            they are those of the working parts, at the `PERCENTILES`.
        alone: The same with one qubit driven, if the maker measures that.
        seed: One that leaves about as many good sites as the real chip had.
        dead_couplers: How many are out of service, counting those of the `dead_qubits`.
    """

    rows: Sequence[tuple[int, int]]
    together: Sequence[float]
    readout: Sequence[float]
    cz: Sequence[float]
    seed: int
    alone: Sequence[float] = ()
    first_qubit: int = 0
    absent: Sequence[int] = ()
    dead_qubits: int = 0
    dead_couplers: int = 0

    @property
    def places(self) -> dict[int, tuple[int, int]]:
        cells = [(x + k, -y) for y, (x, length) in enumerate(self.rows) for k in range(length)]
        return {q: cell for q, cell in enumerate(cells, self.first_qubit) if q not in self.absent}

    @property
    def couplers(self) -> list[Edge]:
        places = self.places
        return [(a, b) for a, b in combinations(places, 2) if dist(places[a], places[b]) == 1]

    def describe(self, document: dict[str, Any]) -> None:
        # `Random.random` is the one generator that Python promises never to change.
        draw = Random(self.seed).random

        def shuffled(parts: Sequence[Any]) -> list[Any]:
            return sorted(parts, key=lambda _: draw())

        qubits, couplers = list(self.places), self.couplers
        live = shuffled(qubits)[self.dead_qubits :]
        working = [pair for pair in shuffled(couplers) if set(pair).issubset(live)]
        cz = _deal(working[: len(couplers) - self.dead_couplers], self.cz)
        figures = {"RANDOMIZED_BENCHMARKING": _deal(live, self.alone)} if self.alone else {}
        figures["SIMULTANEOUS_RANDOMIZED_BENCHMARKING"] = _deal(live, self.together)
        figures["READOUT"] = _deal(shuffled(live), self.readout)

        def figure(name: str, dealt: Mapping[Any, float], part: int | Edge) -> dict[str, Any]:
            return {"fidelityType": {"name": name}, "fidelity": dealt.get(part, _OUT_OF_SERVICE)}

        def qubit(q: int) -> dict[str, Any]:
            return {
                "T1": {"value": 2.6e-5, "unit": "S"},
                "T2": {"value": 1.07e-5, "unit": "S"},
                "oneQubitFidelity": [figure(name, dealt, q) for name, dealt in figures.items()],
            }

        def coupler(pair: Edge) -> dict[str, Any]:
            found = figure("INTERLEAVED_RANDOMIZED_BENCHMARKING", cz, pair)
            return {"twoQubitGateFidelity": [{"gateName": "CZ", **found}]}

        graph = {str(q): [str(a + b - q) for a, b in couplers if q in (a, b)] for q in qubits}
        document["paradigm"]["connectivity"] = {"fullyConnected": False, "connectivityGraph": graph}
        document["standardized"] = {
            **_header("standardized_gate_model_qpu_device_properties"),
            "oneQubitProperties": {str(q): qubit(q) for q in qubits},
            "twoQubitProperties": {f"{a}-{b}": coupler((a, b)) for a, b in couplers},
        }


class Listing(NamedTuple):
    """A device on Amazon Braket.

    Attributes:
        rate: Dollars a shot on a QPU, and a minute on a simulator.
        shots: The fewest and the most for a circuit in one task.
        name: What a user may call it, and its emulator if it has a `chip`.
        reserved_hour: Dollars.
        set_shots: The fewest and the most in a program set, if it takes those.
        windows: The days on which it runs tasks, from and until when in UTC. A window may run
            past midnight.
    """

    arn: str
    rate: str
    qubits: int
    shots: tuple[int, int]
    name: str | None = None
    reserved_hour: int | None = None
    set_shots: tuple[int, int] | None = None
    windows: Sequence[tuple[str, str, str]] = ()
    gates: Sequence[str] = (*COMMON_GATES, "cz")
    chip: Ions | Lattice | None = None

    @property
    def is_qpu(self) -> bool:
        return "/qpu/" in self.arn

    def document(self, schema: str, version: str, native_gates: Sequence[str]) -> dict[str, Any]:
        def action(name: str, **fields: Any) -> dict[str, Any]:
            return {name: {"version": ["1"], "actionType": name, **fields}}

        results = [{"name": "Probability"}]
        actions = action(PROGRAM, supportedOperations=self.gates, supportedResultTypes=results)
        if self.set_shots:
            fewest, most = self.set_shots
            actions |= action(
                PROGRAM_SET,
                maximumExecutables=100,
                minimumTotalShots=fewest,
                maximumTotalShots=most,
            )
        document = {
            **_header(schema, version),
            "service": {
                **_header("device_service_properties"),
                "executionWindows": [
                    {"executionDay": day, "windowStartHour": start, "windowEndHour": end}
                    for days, start, end in self.windows
                    for day in days.split()
                ],
                "shotsRange": self.shots,
                "updatedAt": f"{CALIBRATION_DATE}T00:00:00+00:00",
            },
            "action": actions,
            "deviceParameters": {},
            "paradigm": {"qubitCount": self.qubits, "nativeGateSet": native_gates},
        }
        if self.chip:
            self.chip.describe(document)
        return document


def _header(name: str, version: str = "1") -> dict[str, Any]:
    return {"braketSchemaHeader": {"name": f"braket.device_schema.{name}", "version": version}}


def _deal(best_first: Sequence[Any], errors: Sequence[float]) -> dict[Any, float]:
    """The fidelity of each part."""
    ranks = (np.arange(len(best_first)) + 0.5) * 100 / len(best_first)
    dealt = np.exp(np.interp(ranks, PERCENTILES, np.log(errors)))
    return dict(zip(best_first, (1 - dealt).round(5).tolist(), strict=True))
