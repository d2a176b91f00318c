"""Meters: angles and Pauli strings in, postselected estimates out, one round at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Layout, Shape
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.simulator import draw_shots
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import decode
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import extrapolate
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.network import postselected_states
from braket_evqkan.runs.schedule import Setting, shots_per_circuit

# The rows of each matrix are the bras of the letter's +1 and -1 eigenstates.
EIGENBRAS = {
    "X": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "Y": np.array([[1, -1j], [1, 1j]]) / np.sqrt(2),
    "Z": np.eye(2),
}


@dataclass(frozen=True, eq=False)
class Probe:
    """Measure one setting for some rows.

    `start_angles` is [row, qubit, 2], `angles` [row, layer, i, j] and `shots` [row], summed over a
    row's circuits. `rows` and `network` only say in a run record what was measured.
    """

    setting: Setting
    start_angles: Array
    angles: Array
    shots: Array
    purpose: str = "prediction"
    rows: Array | None = None
    network: int = 0


@dataclass(frozen=True, eq=False)
class Reading:
    """The counts of one probe at one noise scale."""

    layout: Layout
    counts: Counts


class Meter(ABC):
    """Turns readings into mitigated estimates. Set `log` to a list to keep the readings."""

    def __init__(self, scales: tuple[int, ...] = (1,)) -> None:
        self.scales = scales
        self.readout: Readout | None = None
        self.calibrations: list[Counts] = []
        self.pooled_readout = False
        self.log: list[tuple[Probe, list[Reading]]] | None = None

    @abstractmethod
    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        """Return each probe's reading at each noise scale."""

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        """Measure the probes as one round; each estimate's quantities are its setting's strings."""
        found = list(zip(probes, self.read(probes), strict=True)) if probes else []
        if self.log is not None:
            self.log.extend(found)
        if self.calibrations and self.readout is None:
            self.readout = Readout.from_counts(self.calibrations, pooled=self.pooled_readout)
        return [
            extrapolate(
                [decode(r.counts, r.layout, probe.setting.paulis, self.readout) for r in readings],
                self.scales,
            )
            for probe, readings in found
        ]


class ExactMeter(Meter):
    """Draws the counts that noiseless circuits would give from the exact engine's states.

    Without a generator, counts are their expectations. `profile` sets the least shots.
    """

    def __init__(
        self,
        profile: Profile,
        generator: np.random.Generator | None,
        scales: tuple[int, ...] = (1,),
    ) -> None:
        super().__init__(scales)
        self._profile = profile
        self._generator = generator

    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        return [[self._read(probe)] * len(self.scales) for probe in probes]

    def _read(self, probe: Probe) -> Reading:
        shape = probe.setting.shape
        layout, qubits, outcomes, rotation = _stand_for_circuits(shape)
        states = postselected_states(probe.start_angles, probe.angles)
        if rotation is not None:
            states = states @ rotation
        chances = np.empty((len(states) * shape.strata, len(outcomes)))
        chances[:, :-1] = (states.real**2 + states.imag**2).reshape(len(chances), -1) * shape.strata
        chances[:, -1] = 1 - chances[:, :-1] @ np.ones(len(outcomes) - 1)
        shots = shots_per_circuit(probe.shots, shape.strata, self._profile).repeat(shape.strata)
        table = draw_shots(shots, chances.clip(0, 1), self._generator)
        return Reading(layout, Counts(qubits, outcomes, table))


@cache
def _stand_for_circuits(shape: Shape) -> tuple[Layout, tuple[int, ...], Array, Array | None]:
    """Describe the counts: the measured work qubits, and one more that marks a discarded shot."""
    n_work = 1 if shape.strata > 1 else shape.n_qubits
    layout = Layout((*range(n_work), *[None] * (shape.n_qubits - n_work)), (n_work,))
    outcomes = np.arange(2**n_work + 1)[:, None] >> np.arange(n_work + 1) & 1
    rotation = reduce(np.kron, [EIGENBRAS[letter] for letter in reversed(shape.basis)]).T
    diagonal = set(shape.basis) == {"Z"}
    return layout, tuple(range(n_work + 1)), outcomes, None if diagonal else rotation
