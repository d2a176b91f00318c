"""What is known offline of Braket's gate devices: limits, and typical figures of two QPUs.

The figures follow the providers' calibrations of May 2026: IonQ's means, and the spread of
Rigetti's errors, dealt out over its lattice. A paid run reads the device's current document.
"""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np

CATALOG_DATE = "2026-05-05"
PROGRAM = "braket.ir.openqasm.program"
PROGRAM_SET = "braket.ir.openqasm.program_set"

ARNS = {
    "ionq": "arn:aws:braket:us-east-1::device/qpu/ionq/Forte-Enterprise-1",
    "rigetti": "arn:aws:braket:us-west-1::device/qpu/rigetti/Cepheus-1-108Q",
    "sv1": "arn:aws:braket:::device/quantum-simulator/amazon/sv1",
    "dm1": "arn:aws:braket:::device/quantum-simulator/amazon/dm1",
}
KNOWN_ARNS = (
    *ARNS.values(),
    "arn:aws:braket:us-east-1::device/qpu/ionq/Forte-1",
    "arn:aws:braket:eu-north-1::device/qpu/iqm/Garnet",
    "arn:aws:braket:eu-north-1::device/qpu/iqm/Emerald",
    "arn:aws:braket:eu-north-1::device/qpu/aqt/Ibex-Q1",
)
RETIRED = ("ionq/Harmony", "ionq/Aria-1", "rigetti/Aspen-", "rigetti/Ankaa-", "amazon/tn1")
NOT_GATE_BASED = ("quera", "xanadu", "d-wave")

# Every gate device on Braket takes these.
COMMON_GATES = ("h", "x", "rx", "ry", "rz", "cnot")
_WITH_CZ = (*COMMON_GATES, "cz")

# When a device runs tasks, in UTC.
_IONQ_WINDOWS = (
    *(
        (day, "00:00:00", "23:59:59")
        for day in ("Monday", "Tuesday", "Wednesday", "Friday", "Saturday", "Sunday")
    ),
    ("Thursday", "00:00:00", "10:59:59"),
    ("Thursday", "17:00:00", "23:59:59"),
)
_RIGETTI_WINDOWS = (
    ("Everyday", "00:00:00", "06:59:59"),
    ("Everyday", "09:00:00", "19:00:00"),
    ("Everyday", "21:00:00", "23:59:59"),
)
_GARNET_WINDOWS = (
    ("Weekdays", "00:00:00", "01:29:59"),
    ("Weekdays", "03:15:00", "15:29:59"),
    ("Weekdays", "17:15:00", "23:59:59"),
)

# Errors of Cepheus's working parts, at these percentiles.
_PERCENTILES = (0, 10, 25, 50, 75, 85, 90, 97, 100)
_ONE_QUBIT = (0.00048, 0.00083, 0.0011, 0.0015, 0.0021, 0.0033, 0.0043, 0.0078, 0.046)
_SIMULTANEOUS = (0.00069, 0.0018, 0.0025, 0.0032, 0.0046, 0.0065, 0.0092, 0.021, 0.032)
_READOUT = (0.014, 0.022, 0.03, 0.041, 0.054, 0.072, 0.082, 0.15, 0.24)
_CZ = (0.0038, 0.0061, 0.0073, 0.011, 0.019, 0.03, 0.049, 0.092, 0.13)
# It had 4 qubits and 25 couplers out of service, mostly together, and gave them this fidelity.
_OUT_OF_SERVICE = 0.5
_DEAD_QUBITS, _DEAD_COUPLERS = 4, 25
# With this seed the chip has about as many good three-qubit sites as the real one had.
_LAYOUT_SEED = 5


def builtin_document(arn: str) -> dict[str, Any]:
    """A capability document for one of `KNOWN_ARNS`, with only the parts that we read."""
    provider, device = arn.split("/")[-2:]
    if provider == "ionq":
        return _ionq()
    if provider == "rigetti":
        return _rigetti()
    if provider == "iqm":
        if device != "Garnet":
            return _document(54, (1, 20_000), _WITH_CZ, sets=True)
        return _document(20, (1, 20_000), _WITH_CZ, sets=True, windows=_GARNET_WINDOWS)
    if provider == "aqt":
        return _document(12, (1, 2_000), COMMON_GATES)
    return _document(34 if device == "sv1" else 17, (1, 50_000), _WITH_CZ)


def _header(name: str, version: str = "1") -> dict[str, Any]:
    return {"braketSchemaHeader": {"name": f"braket.device_schema.{name}", "version": version}}


def _document(
    n_qubits: int,
    shots: tuple[int, int],
    gates: tuple[str, ...],
    *,
    sets: bool = False,
    windows: Sequence[tuple[str, str, str]] = (),
) -> dict[str, Any]:
    def action(name: str, **fields: Any) -> dict[str, Any]:
        return {name: {"version": ["1"], "actionType": name, **fields}}

    results = [{"name": "Probability"}]
    actions = action(PROGRAM, supportedOperations=gates, supportedResultTypes=results)
    if sets:
        actions |= action(PROGRAM_SET, maximumExecutables=100, maximumTotalShots=200_000)
    return {
        "service": {
            **_header("device_service_properties"),
            "executionWindows": [
                {"executionDay": day, "windowStartHour": start, "windowEndHour": end}
                for day, start, end in windows
            ],
            "shotsRange": shots,
            "updatedAt": f"{CATALOG_DATE}T00:00:00+00:00",
        },
        "action": actions,
        "deviceParameters": {},
        "paradigm": {**_header("gate_model_qpu_paradigm_properties"), "qubitCount": n_qubits},
    }


def _ionq() -> dict[str, Any]:
    document = _header("ionq.ionq_device_capabilities")
    document |= _document(36, (100, 5_000), COMMON_GATES, windows=_IONQ_WINDOWS)
    document["paradigm"] |= {
        "nativeGateSet": ["gpi", "gpi2", "zz"],
        "connectivity": {"fullyConnected": True, "connectivityGraph": {}},
    }
    document["provider"] = {
        **_header("ionq.ionq_provider_properties"),
        "fidelity": {"1Q": {"mean": 0.9999}, "2Q": {"mean": 0.9925}, "spam": {"mean": 0.9955}},
        "timing": {"T1": 100.0, "T2": 1.0},
        "errorMitigation": {
            "braket.device_schema.error_mitigation.debias.Debias": {"minimumShots": 2_500}
        },
    }
    return document


def _rigetti() -> dict[str, Any]:
    def figure(name: str, fidelity: float) -> dict[str, Any]:
        return {"fidelityType": {"name": name}, "fidelity": fidelity}

    sites = {q: divmod(q, 9) for q in range(108) if q != 8}
    graph = {
        q: [other for other, (r, c) in sites.items() if abs(r - row) + abs(c - column) == 1]
        for q, (row, column) in sites.items()
    }
    edges = [(q, other) for q in graph for other in graph[q] if q < other]

    # `Random.random` is the one generator that Python promises never to change.
    draw = Random(_LAYOUT_SEED).random

    def shuffled(parts: Sequence[Any]) -> list[Any]:
        return sorted(parts, key=lambda _: draw())

    def fidelities(best_first: Sequence[Any], errors: Sequence[float]) -> dict[Any, float]:
        ranks = (np.arange(len(best_first)) + 0.5) * 100 / len(best_first)
        dealt = np.exp(np.interp(ranks, _PERCENTILES, np.log(errors)))
        return dict(zip(best_first, (1 - dealt).round(5).tolist(), strict=True))

    live = shuffled(list(sites))[_DEAD_QUBITS:]
    couplers = [pair for pair in shuffled(edges) if pair[0] in live and pair[1] in live]
    cz = fidelities(couplers[: len(edges) - _DEAD_COUPLERS], _CZ)
    qubit_figures = {
        "RANDOMIZED_BENCHMARKING": fidelities(live, _ONE_QUBIT),
        "SIMULTANEOUS_RANDOMIZED_BENCHMARKING": fidelities(live, _SIMULTANEOUS),
        "READOUT": fidelities(shuffled(live), _READOUT),
    }

    def qubit(q: int) -> dict[str, Any]:
        return {
            "T1": {"value": 2.6e-5, "unit": "S"},
            "T2": {"value": 1.07e-5, "unit": "S"},
            "oneQubitFidelity": [
                figure(name, found.get(q, _OUT_OF_SERVICE)) for name, found in qubit_figures.items()
            ],
        }

    def coupler(pair: tuple[int, int]) -> dict[str, Any]:
        found = figure("INTERLEAVED_RANDOMIZED_BENCHMARKING", cz.get(pair, _OUT_OF_SERVICE))
        return {"twoQubitGateFidelity": [{"gateName": "CZ", **found}]}

    document = _header("rigetti.rigetti_device_capabilities", "2")
    document |= _document(len(sites), (10, 50_000), _WITH_CZ, sets=True, windows=_RIGETTI_WINDOWS)
    document["paradigm"] |= {
        "nativeGateSet": ["rx", "rz", "cz"],
        "connectivity": {
            "fullyConnected": False,
            "connectivityGraph": {str(q): list(map(str, graph[q])) for q in graph},
        },
    }
    document["standardized"] = {
        **_header("standardized_gate_model_qpu_device_properties"),
        "oneQubitProperties": {str(q): qubit(q) for q in sites},
        "twoQubitProperties": {f"{pair[0]}-{pair[1]}": coupler(pair) for pair in edges},
    }
    return document
