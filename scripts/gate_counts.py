"""Print the tables of docs/circuits.md: the size of each synthesis, as it would be sent."""

import argparse
from pathlib import Path

from pages import table

from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import SYNTHESES, Shape
from braket_evqkan.devices.compiler import compile_shape
from braket_evqkan.devices.placement import estimated_fidelity
from braket_evqkan.devices.profile import Profile, find_profile


def circuit(
    profile: Profile, synthesis: str, n_layers: int, n_qubits: int = 3, start: str = "uniform"
) -> CircuitBatch:
    shape = Shape(n_qubits, n_layers, start, "Z" * n_qubits, synthesis)
    return compile_shape(shape, profile).example


def print_markdown(title: str, header: list[object], rows: list[list[object]]) -> None:
    print(f"{title}\n\n{table(header, rows)}")


def fidelity(batch: CircuitBatch, profile: Profile) -> str:
    if profile.chip is None:
        return "-"
    return f"{estimated_fidelity(batch.gates, batch.measured_qubits, profile.chip):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", nargs="*", type=Path, help="devices' capability documents")
    profiles = {"IonQ": find_profile("emulator:ionq"), "Rigetti": find_profile("emulator:rigetti")}
    profiles |= {
        path.stem: find_profile(f"emulator:{path}") for path in parser.parse_args().documents
    }
    plain, lattice = find_profile("exact"), profiles["Rigetti"]
    cases = [(synthesis, n_layers) for n_layers in (1, 3) for synthesis in SYNTHESES]

    def both_presets(profile: Profile, synthesis: str, n_layers: int) -> str:
        batches = (circuit(profile, synthesis, n_layers, start=s) for s in ("uniform", "ry_rx"))
        return " / ".join(str(batch.n_two_qubit_gates) for batch in batches)

    print_markdown(
        "Two-qubit gates on 3 work qubits, default / paper preset",
        ["synthesis", "layers", "qubits", "plain gates", *profiles],
        [
            [*case, len(circuit(plain, *case).qubits)]
            + [both_presets(profile, *case) for profile in (plain, *profiles.values())]
            for case in cases
        ],
    )
    print_markdown(
        "Estimated fidelity, default preset",
        ["synthesis", "layers", *profiles],
        [[*case, *(fidelity(circuit(p, *case), p) for p in profiles.values())] for case in cases],
    )
    print_markdown(
        "Two-qubit gates of one layer, default preset, plain / on the Rigetti lattice",
        ["work qubits", *SYNTHESES],
        [
            [n]
            + [
                " / ".join(f"{circuit(p, s, 1, n).n_two_qubit_gates:,}" for p in (plain, lattice))
                for s in SYNTHESES
            ]
            for n in range(2, 7)
        ],
    )


if __name__ == "__main__":
    main()
