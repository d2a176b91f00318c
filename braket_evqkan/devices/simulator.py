"""Run circuits on this machine: on Braket's simulator, an emulator or the user's own device.

A wide circuit is simulated one site at a time.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.devices import emulator
from braket_evqkan.devices.batch import Batch
from braket_evqkan.devices.check import SMALLER, CircuitError, check_circuits, check_width
from braket_evqkan.devices.compiler import Template
from braket_evqkan.devices.days import draw_faults
from braket_evqkan.devices.manifest import MarkedRows
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.sampler import Sampled, Sampler, manifest_of
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts

MAX_EMULATED_NUMBERS = 4**12
MAX_PROBABILITIES = 2**26
# Large circuits are simulated a few at a time, to hold no more probabilities than this.
PIECE_PROBABILITIES = 2**22


def require_simulable(circuits: CircuitBatch | Template, profile: Profile) -> None:
    """Refuse at once what `probabilities` would lack the memory for."""
    batch = circuits.example if isinstance(circuits, Template) else circuits
    if profile.kind not in ("local", "emulator"):
        raise InputError(f"{profile.name} does not simulate circuits. Use local or an emulator.")
    for part in batch.parts:
        check_width(len(part.qubits), profile)
        if profile.kind == "emulator" and (size := emulator.peak_size(part)) > MAX_EMULATED_NUMBERS:
            raise CircuitError(
                f"The circuit is too wide to emulate: on its {len(part.qubits)} qubits the density "
                f"matrix would take {size * 8 / 2**20:,.0f} MiB, and the limit is "
                f"{MAX_EMULATED_NUMBERS * 8 // 2**20} MiB. {SMALLER}"
            )


def probabilities(batch: CircuitBatch, profile: Profile) -> Array:
    """`[circuit, outcome]`, where `measured_qubits[0]` is an outcome's most significant bit.

    An emulator's probabilities include its readout errors, without their drift.
    """
    if profile.own_device:
        raise InputError(f"{profile.name} gives only counts. Use local or an emulator.")
    require_simulable(batch, profile)
    check_circuits(batch, None, profile)
    outcomes = 2 ** len(batch.measured_qubits)
    if len(batch) * outcomes > MAX_PROBABILITIES:
        raise CircuitError(
            f"{len(batch):,} circuits of {outcomes:,} outcomes are too many to hold at once. "
            f"Ask for at most {MAX_PROBABILITIES // outcomes:,} circuits at a time."
        )
    return _probabilities(batch, profile, _busy_qubits(batch), np.ones((len(batch), 1)))


def _probabilities(
    batch: CircuitBatch, profile: Profile, busy: frozenset[int], drifts: Array
) -> Array:
    if profile.kind == "emulator" and profile.chip:
        found = emulator.emulate(batch, draw_faults(profile.chip, profile.day), busy, drifts)
    else:
        found = _simulate(batch)
    # Rounding can leave -1e-17, or a sum just over 1, and NumPy's samplers refuse both.
    np.maximum(found, 0.0, out=found)
    found /= found.sum(axis=1, keepdims=True)
    return found


def _busy_qubits(batch: CircuitBatch) -> frozenset[int]:
    return frozenset(q for step in batch.gates if len(step.qubits) > 1 for q in step.qubits)


def _simulate(batch: CircuitBatch) -> Array:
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


class _SiteWork(NamedTuple):
    """One site's circuits of one kind, the list that its counts go to, and its readout's drifts."""

    answers: list[Any]
    position: int
    circuits: CircuitBatch
    shots: int
    drifts: Array


class SimulatedSampler(Sampler):
    """Runs circuits on this machine. With `expected`, counts are their expectations.

    A device of the user's own draws its shots itself, and Braket gives it no seed.
    """

    def __init__(
        self,
        profile: Profile,
        seed: int | np.random.Generator | None = None,
        *,
        expected: bool = False,
    ) -> None:
        self._profile = profile
        self.generator = None if expected else np.random.default_rng(seed)

    @property
    def profile(self) -> Profile:
        return self._profile

    def sample(
        self, batches: Sequence[Batch], stage: int | None = None, rows: Sequence[MarkedRows] = ()
    ) -> Sampled:
        # A site's circuits that differ only in their angles are simulated together.
        alike: dict[tuple[frozenset[int], Hashable], list[_SiteWork]] = defaultdict(list)
        replies: list[list[list[Any]]] = []
        for batch in batches:
            replies.append([[None] * len(wide.parts) for wide in batch.circuits])
            drifts = self._draw_drifts(batch)
            for wide, answers, its in zip(batch.circuits, replies[-1], drifts, strict=True):
                for checked in wide.parts if self.profile.kind == "local" else [wide]:
                    check_circuits(checked, None, self.profile)
                busy = _busy_qubits(wide)
                for position, part in enumerate(wide.parts):
                    own = its.take(part.measured_qubits, axis=1, mode="clip")
                    work = _SiteWork(answers, position, part, batch.circuit_shots, own)
                    alike[busy, part.outline].append(work)
        for (busy, _), works in alike.items():
            for work, counts in zip(works, self._sample_alike(works, busy), strict=True):
                work.answers[work.position] = counts
        return Sampled(manifest_of(batches, stage, rows), replies)

    def _draw_drifts(self, batch: Batch) -> list[Array]:
        """For each kind, `[circuit, qubit]` factors on the misreads. A task has one for all."""
        profile, generator, sizes = self.profile, self.generator, [*map(len, batch.circuits)]
        drift = profile.chip and draw_faults(profile.chip, profile.day).drift
        found = np.ones((sum(sizes), 1))
        if profile.chip and drift and generator:
            tasks = 1 if profile.program_sets else sum(sizes)
            found = found * generator.lognormal(
                0, drift, (tasks, max(profile.chip.gate_errors) + 1)
            )
        return np.split(found, np.cumsum(sizes)[:-1])

    def _sample_alike(self, works: Sequence[_SiteWork], busy: frozenset[int]) -> list[Counts]:
        require_simulable(works[0].circuits, self.profile)
        if device := self.profile.own_device:
            return [_run_on(device, work.circuits, work.shots) for work in works]
        batch = CircuitBatch.stack([work.circuits for work in works])
        shots = np.concatenate([np.full(len(work.circuits), work.shots) for work in works])
        drifts = np.concatenate([work.drifts for work in works])
        step = max(1, PIECE_PROBABILITIES >> len(batch.measured_qubits))
        pieces = []
        for start in range(0, len(batch), step):
            piece = slice(start, start + step)
            chances = _probabilities(batch[piece], self.profile, busy, drifts[piece])
            drawn = draw_shots(shots[piece], chances, self.generator)
            pieces.append(drawn if len(batch) <= step else csr_array(drawn))
        table = pieces[0] if len(pieces) == 1 else vstack(pieces, format="csr")
        ends = np.cumsum([0, *(len(work.circuits) for work in works)])
        return [Counts.from_table(batch.measured_qubits, table[a:b]) for a, b in pairwise(ends)]


def _run_on(device: Any, batch: CircuitBatch, shots: int) -> Counts:
    found = []
    for circuit in batch.to_braket():
        counts = Counts.from_result(device.run(circuit, shots=shots).result())
        in_order = Counts(batch.measured_qubits, counts.bits(batch.measured_qubits), counts.table)
        found += in_order.to_dicts()
    return Counts.from_dicts(batch.measured_qubits, found)


def draw_shots(shots: Array, chances: Array, generator: np.random.Generator | None) -> Array:
    """Return [circuit, outcome] counts, in a time that does not depend on the number of shots."""
    if generator is None:
        return chances * shots[:, None]
    return generator.multinomial(shots, chances)
