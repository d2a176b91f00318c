"""What is known offline of Braket's gate devices: limits, and typical figures of two QPUs.

The figures are medians and means of the providers' calibrations of May 2026. A paid run reads the
device's current document instead.
"""

from typing import Any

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


def builtin_document(arn: str) -> dict[str, Any]:
    """A capability document for one of `KNOWN_ARNS`, with only the parts that we read."""
    provider, device = arn.split("/")[-2:]
    if provider == "ionq":
        return _ionq()
    if provider == "rigetti":
        return _rigetti()
    if provider == "iqm":
        return _document(20 if device == "Garnet" else 54, (1, 20_000), _WITH_CZ, sets=True)
    if provider == "aqt":
        return _document(12, (1, 2_000), COMMON_GATES)
    return _document(34 if device == "sv1" else 17, (1, 50_000), _WITH_CZ)


def _header(name: str, version: str = "1") -> dict[str, Any]:
    return {"braketSchemaHeader": {"name": f"braket.device_schema.{name}", "version": version}}


def _document(
    n_qubits: int, shots: tuple[int, int], gates: tuple[str, ...], *, sets: bool = False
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
            "executionWindows": [],
            "shotsRange": shots,
            "updatedAt": f"{CATALOG_DATE}T00:00:00+00:00",
        },
        "action": actions,
        "deviceParameters": {},
        "paradigm": {**_header("gate_model_qpu_paradigm_properties"), "qubitCount": n_qubits},
    }


def _ionq() -> dict[str, Any]:
    document = _header("ionq.ionq_device_capabilities") | _document(36, (100, 5_000), COMMON_GATES)
    document["paradigm"] |= {
        "nativeGateSet": ["gpi", "gpi2", "zz"],
        "connectivity": {"fullyConnected": True, "connectivityGraph": {}},
    }
    document["provider"] = {
        **_header("ionq.ionq_provider_properties"),
        "fidelity": {"1Q": {"mean": 0.9998}, "2Q": {"mean": 0.993}, "spam": {"mean": 0.995}},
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
    qubit = {
        "T1": {"value": 3e-5, "unit": "S"},
        "T2": {"value": 1e-5, "unit": "S"},
        "oneQubitFidelity": [figure("RANDOMIZED_BENCHMARKING", 0.998), figure("READOUT", 0.96)],
    }
    cz = {"gateName": "CZ", **figure("INTERLEAVED_RANDOMIZED_BENCHMARKING", 0.988)}
    document = _header("rigetti.rigetti_device_capabilities", "2")
    document |= _document(len(sites), (10, 50_000), _WITH_CZ, sets=True)
    document["paradigm"] |= {
        "nativeGateSet": ["rx", "rz", "cz"],
        "connectivity": {
            "fullyConnected": False,
            "connectivityGraph": {str(q): list(map(str, graph[q])) for q in graph},
        },
    }
    document["standardized"] = {
        **_header("standardized_gate_model_qpu_device_properties"),
        "oneQubitProperties": {str(q): qubit for q in sites},
        "twoQubitProperties": {
            f"{q}-{other}": {"twoQubitGateFidelity": [cz]}
            for q in graph
            for other in graph[q]
            if q < other
        },
    }
    return document
