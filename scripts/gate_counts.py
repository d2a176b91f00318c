"""The size of each synthesis of the default preset, as it would be sent to the built-in chips."""

import argparse

from pages import add_write_option, publish, table

from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import SYNTHESES, Shape
from braket_evqkan.devices.compiler import compile_shape
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.devices.routing import estimated_fidelity


def circuit(profile: Profile, synthesis: str, n_layers: int, n_qubits: int) -> CircuitBatch:
    shape = Shape(n_qubits, n_layers, "uniform", "Z" * n_qubits, synthesis)
    return compile_shape(shape, profile).example


def gates_and_fidelity(batch: CircuitBatch, profile: Profile) -> list[str]:
    assert profile.chip is not None
    fidelity = estimated_fidelity(batch.gates, batch.measured_qubits, profile.chip)
    return [f"{batch.n_two_qubit_gates:,}", f"{fidelity:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_write_option(parser)
    args = parser.parse_args()
    chips, lines = [find_profile(f"emulator:{name}") for name in ("ionq", "rigetti")], []
    for n_layers, n_qubits in (1, 3), (3, 3), (1, 5):
        for synthesis in SYNTHESES:
            case = synthesis, n_layers, n_qubits
            width = len(circuit(find_profile("exact"), *case).qubits)
            cells = [cell for p in chips for cell in gates_and_fidelity(circuit(p, *case), p)]
            lines.append([*case, width, *cells])
    sizes = ["synthesis", "layers", "work qubits", "all qubits"]
    text = table([*sizes, "IonQ", "fidelity", "Rigetti", "fidelity"], lines)
    publish(text, "gates", write=args.write)


if __name__ == "__main__":
    main()
