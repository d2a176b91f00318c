"""The seam between a run and a device: requests go in, counts come out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.counts import Counts

if TYPE_CHECKING:
    from braket_evqkan.circuits.batch import CircuitBatch


@dataclass(frozen=True)
class Request:
    """Circuits to run, with `shots` for each one, for one of the purposes of a `Demand`.

    Requests of one call that have the same `bundle` have the same shots, within a task's limits.
    They travel as one program set with nothing else in it, so that the controls among them meet
    the same drift as the rows. A device with no program sets takes a task for each circuit.
    """

    circuits: CircuitBatch
    shots: Array
    purpose: str = "prediction"
    bundle: int | None = None


class Sampler(Protocol):
    def sample(self, requests: Sequence[Request]) -> list[Counts]:
        """Return the counts of each of `request.circuits.parts`, for one request after another.

        On a paid device, a call is one round of the plan.
        """
