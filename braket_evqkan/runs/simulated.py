"""The sampler of the free devices: Braket's probabilities, and shots from a seeded generator."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, vstack

from braket_evqkan.arrays import Array
from braket_evqkan.devices.profile import Profile
from braket_evqkan.devices.simulator import probabilities
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.runs.sampler import Request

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
