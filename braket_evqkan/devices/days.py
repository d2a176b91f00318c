"""How a chip departs from its calibration on a listed, a rough or a bad day.

Only the emulator reads a day's faults. The compiler sees the calibration, as on a real device.
The rough and the bad day follow published runs on Cepheus and Forte; docs/devices.md cites them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.devices.chip import Chip, Edge, edge

DAYS = ("listed", "rough", "bad")
# An error of 50% on one qubit, or of 75% on two, leaves nothing of the state.
_WORST_QUBIT, _WORST_PAIR = 0.5, 0.75


class Day(NamedTuple):
    """One of `DAYS`. The `seed` decides which qubits and couplers are the bad ones."""

    kind: str = "listed"
    seed: int = 0

    @property
    def suffix(self) -> str:
        """What follows an emulator's name to ask for this day."""
        return "" if self.kind == "listed" else f":{self.kind}:{self.seed}"


@dataclass(frozen=True, eq=False)
class Faults:
    """A chip's true errors on one day. The defaults are those of a listed day.

    `misreads[qubit]` holds the chances of reading 1 for 0, and 0 for 1. `over_rotations` are
    shares of a pulse's angle, and `phases` the radians that an entangling gate adds to |11⟩.
    From task to task a qubit's misreads change by about the share `drift`.
    """

    chip: Chip
    qubit_factors: Mapping[int, float]
    edge_errors: Mapping[Edge, float]
    misreads: Array
    over_rotations: Mapping[int, float]
    phases: Mapping[Edge, float]
    drift: float = 0.0
    per_busy_neighbour: float = 0.0
    per_foreign_neighbour: float = 0.0
    at_full_width: float = 0.0

    def gate_error(
        self, qubits: tuple[int, ...], site: Collection[int], busy: frozenset[int]
    ) -> float:
        """One minus the fidelity of a gate of `site`, while the qubits `busy` are at work."""
        chip, others = self.chip, len(busy.difference(site))
        near = {other for q in qubits for other in chip.adjacent[q] if other in busy}
        crowding = 1 + self.per_busy_neighbour * len(near.difference(qubits))
        if len(qubits) == 1:
            listed = (chip.simultaneous_errors if others else chip.gate_errors)[qubits[0]]
            return min(listed * self.qubit_factors[qubits[0]] * crowding, _WORST_QUBIT)
        crosstalk = self.per_foreign_neighbour * len(near.difference(site))
        crosstalk += self.at_full_width * (others / len(chip.gate_errors)) ** 2
        return min(self.edge_errors[edge(*qubits)] * crowding + crosstalk, _WORST_PAIR)

    def drifted_misreads(self, qubits: Sequence[int], drifts: Array) -> Array:
        """`[circuit, qubit, true bit]`, given the factors `drifts[circuit, qubit]`."""
        return np.minimum(self.misreads[list(qubits)] * drifts[..., None], 1.0)


@lru_cache(maxsize=32)
def draw_faults(chip: Chip, day: Day) -> Faults:
    qubits, edges = sorted(chip.gate_errors), sorted(chip.edge_errors)
    readout = np.zeros(qubits[-1] + 1)
    readout[qubits] = [chip.readout_errors[qubit] for qubit in qubits]
    if day.kind == "listed":
        return Faults(
            chip,
            qubit_factors=dict.fromkeys(qubits, 1.0),
            edge_errors=chip.edge_errors,
            misreads=np.outer(readout, [1, 1]),
            over_rotations=dict.fromkeys(qubits, 0.0),
            phases=dict.fromkeys(edges, 0.0),
        )

    generator, bad = np.random.default_rng(day.seed), day.kind == "bad"
    edge_errors = np.array([chip.edge_errors[pair] for pair in edges])
    edge_errors *= 1.7 * generator.lognormal(0, 0.4, len(edges))
    broken_share = (1 / 25 if chip.fully_connected else 1 / 8) * (2 if bad else 1)
    broken = generator.random(len(edges)) < broken_share
    edge_errors = np.where(broken, generator.uniform(0.2, 0.5, len(edges)), edge_errors)
    factors = 1.3 * generator.lognormal(0, 0.4, len(qubits))
    readout *= 1.3 * generator.lognormal(0, 0.4, len(readout))
    return Faults(
        chip,
        qubit_factors=dict(zip(qubits, factors, strict=True)),
        edge_errors=dict(zip(edges, edge_errors, strict=True)),
        # Decay during the readout makes 1 → 0 four times as likely as 0 → 1.
        misreads=np.minimum(np.outer(readout, [0.4, 1.6]), _WORST_QUBIT),
        over_rotations=dict(zip(qubits, generator.normal(0.02, 0.005, len(qubits)), strict=True)),
        phases=dict(zip(edges, generator.normal(0, 0.1, len(edges)), strict=True)),
        drift=0.08,
        per_busy_neighbour=0.1,
        per_foreign_neighbour=0.05 * bad,
        at_full_width=0.15 * bad,
    )
