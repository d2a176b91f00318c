"""What a run will ask of a device: how many circuits, with how many shots, in which rounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from braket_evqkan.devices.profile import Profile


@dataclass(frozen=True)
class Demand:
    """`circuits` circuits of `shots` shots each, for "prediction", "calibration" or "mitigation".

    The shots already meet the device's minimum, and may exceed its maximum for one task.
    `gates` and `qubits` are the size of one circuit as it is sent.
    """

    purpose: str
    circuits: int
    shots: int
    gates: int = 0
    qubits: int = 0


@dataclass(frozen=True)
class Round:
    """Circuits that are sent together, `repeats` times one after another."""

    demands: tuple[Demand, ...]
    repeats: int = 1


@dataclass(frozen=True)
class Plan:
    """Every round of a run. With `upper_bound`, results may make a later round smaller."""

    profile: Profile
    rounds: tuple[Round, ...]
    upper_bound: bool = False
    notes: tuple[str, ...] = ()

    @property
    def circuits(self) -> int:
        return sum(
            round_.repeats * demand.circuits for round_ in self.rounds for demand in round_.demands
        )

    @property
    def shots(self) -> int:
        return sum(
            round_.repeats * demand.circuits * demand.shots
            for round_ in self.rounds
            for demand in round_.demands
        )
