"""The sampler of the free devices: Braket's probabilities, and shots from a seeded generator."""

from collections.abc import Sequence

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.devices.profile import Profile
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.runs.sampler import Request


class SimulatedSampler:
    """Runs circuits on "local" or an emulator. With `expected`, counts are their expectations."""

    def __init__(self, profile: Profile, seed: int | None = None, *, expected: bool = False):
        self.profile = profile
        self._generator = None if expected else np.random.default_rng(seed)

    def sample(self, requests: Sequence[Request]) -> list[Counts]:
        return [self._sample(request) for request in requests]

    def _sample(self, request: Request) -> Counts:
        from braket_evqkan.devices.simulator import probabilities  # Loads Braket.

        chances = np.maximum(probabilities(request.circuits, self.profile), 0)
        chances /= chances.sum(axis=1, keepdims=True)
        table = draw_shots(request.shots, chances, self._generator)
        return Counts.from_table(request.circuits.measured_qubits, table)


def draw_shots(shots: Array, chances: Array, generator: np.random.Generator | None) -> Array:
    """Return [circuit, outcome] counts, in a time that does not depend on the number of shots."""
    if generator is None:
        return chances * shots[:, None]
    return generator.multinomial(shots, chances)
