"""Exact outcome probabilities of circuits on Braket's default simulator, or on an emulator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.devices import emulator
from braket_evqkan.devices.check import SMALLER, CircuitError, check_circuits, check_width
from braket_evqkan.devices.compiler import Template
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Request
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts

MAX_EMULATED_NUMBERS = 4**12
MAX_PROBABILITIES = 2**26


def require_simulable(circuits: CircuitBatch | Template, profile: Profile) -> None:
    """Refuse at once what `probabilities` would lack the memory for."""
    batch = circuits.example if isinstance(circuits, Template) else circuits
    if profile.kind not in ("local", "emulator"):
        raise InputError(f"{profile.name} does not simulate circuits. Use local or an emulator.")
    check_width(len(batch.qubits), profile)
    if profile.kind == "emulator" and (size := emulator.peak_size(batch)) > MAX_EMULATED_NUMBERS:
        raise CircuitError(
            f"The circuit is too wide to emulate: on its {len(batch.qubits)} qubits the density "
            f"matrix would take {size * 8 / 2**20:,.0f} MiB, and the limit is "
            f"{MAX_EMULATED_NUMBERS * 8 // 2**20} MiB. {SMALLER}"
        )


def probabilities(batch: CircuitBatch, profile: Profile) -> Array:
    """`[circuit, outcome]`, where `measured_qubits[0]` is an outcome's most significant bit.

    An emulator's probabilities include its readout errors.
    """
    require_simulable(batch, profile)
    check_circuits(batch, None, profile)
    outcomes = 2 ** len(batch.measured_qubits)
    if len(batch) * outcomes > MAX_PROBABILITIES:
        raise CircuitError(
            f"{len(batch):,} circuits of {outcomes:,} outcomes are too many to hold at once. "
            f"Ask for at most {MAX_PROBABILITIES // outcomes:,} circuits at a time."
        )
    found = (emulator.emulate if profile.kind == "emulator" else _simulate)(batch, profile)
    # Rounding can leave -1e-17, or a sum just over 1, and NumPy's samplers refuse both.
    np.maximum(found, 0.0, out=found)
    found /= found.sum(axis=1, keepdims=True)
    return found


def _simulate(batch: CircuitBatch, profile: Profile) -> Array:
    """What `LocalSimulator.run` computes, without its detour through OpenQASM text."""
    from braket.default_simulator import StateVectorSimulation
    from braket.default_simulator.gate_operations import BRAKET_GATES

    order = dict.fromkeys([*batch.measured_qubits, *batch.qubits])
    axes = {qubit: axis for axis, qubit in enumerate(order)}

    def build(name: str, qubits: tuple[int, ...], angles: Sequence[float]) -> Any:
        return BRAKET_GATES["U" if name == "u" else name]([axes[q] for q in qubits], *angles)

    found = np.empty((len(batch), 2 ** len(batch.measured_qubits)))
    for row, operations in zip(found, batch.instantiate(build), strict=True):
        simulation = StateVectorSimulation(len(axes), shots=0, batch_size=1)
        simulation.evolve(operations)
        row[:] = simulation.probabilities.reshape(len(row), -1).sum(axis=1)
    return found


# Wide circuits are simulated a few at a time, to hold no more probabilities than this.
PIECE_PROBABILITIES = 2**22


class SimulatedSampler:
    """Runs circuits on "local" or an emulator. With `expected`, counts are their expectations."""

    def __init__(
        self,
        profile: Profile,
        seed: int | np.random.Generator | None = None,
        *,
        expected: bool = False,
    ) -> None:
        self.profile = profile
        self._generator = None if expected else np.random.default_rng(seed)

    def sample(self, requests: Sequence[Request]) -> list[Counts]:
        return [self._sample(request) for request in requests]

    def _sample(self, request: Request) -> Counts:
        step = max(1, PIECE_PROBABILITIES >> len(request.circuits.measured_qubits))
        pieces = []
        for start in range(0, len(request.circuits), step):
            chances = probabilities(request.circuits[start : start + step], self.profile)
            drawn = draw_shots(request.shots[start : start + step], chances, self._generator)
            pieces.append(csr_array(drawn))
        table = vstack(pieces, format="csr")
        return Counts.from_table(request.circuits.measured_qubits, table)


def draw_shots(shots: Array, chances: Array, generator: np.random.Generator | None) -> Array:
    """Return [circuit, outcome] counts, in a time that does not depend on the number of shots."""
    if generator is None:
        return chances * shots[:, None]
    return generator.multinomial(shots, chances)
