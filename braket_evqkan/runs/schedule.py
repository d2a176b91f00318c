"""Which circuits a run measures in each round, and how their shots are shared out.

Planning and running both take these decisions from here, so the plan is the run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import Shape, split_applies
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.settings import group_paulis, strings_of
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.runs.options import RunOptions

# "auto" gives up `split` where the device's minimum makes it take this many times the shots.
MAX_SPLIT_MARKUP = 1.5


@dataclass(frozen=True)
class Setting:
    """Pauli strings that are read from the same shots of circuits of one shape."""

    shape: Shape
    paulis: tuple[str, ...]


# The settings of each round of one network.
Rounds = tuple[tuple[Setting, ...], ...]


@dataclass(frozen=True, eq=False)
class Schedule:
    """The rounds of each network, and the shots asked for each setting.

    `shots` is an array [row], a broadcast one where all rows are alike.
    """

    networks: tuple[Rounds, ...]
    shots: Array
    reference_rows: int = 0

    @property
    def shapes(self) -> list[Shape]:
        return [s.shape for rounds in self.networks for settings in rounds for s in settings]

    @property
    def reference_shots(self) -> Array:
        """Every row inherits the reference rows' noise, so they get the most that any row gets."""
        return np.full(self.reference_rows, tally_shots(self.shots)[0][-1])


def make_schedule(
    networks: Sequence[Network], shots: Array, options: RunOptions, profile: Profile
) -> Schedule:
    """Choose the settings and their syntheses for every round."""
    scheduled = tuple(
        tuple(
            choose_settings(
                strings_of(round_observables(network, layer)),
                network,
                layer + 1,
                shots,
                options.synthesis,
                profile,
            )
            for layer in range(network.n_layers)
        )
        for network in networks
    )
    return Schedule(scheduled, shots, options.reference_rows if profile.noisy else 0)


@lru_cache(maxsize=256)
def round_observables(network: Network, layer: int) -> tuple[PauliSum, ...]:
    """What is measured after `layer` (from 0): the next layer's features, or the outputs."""
    if layer == network.n_layers - 1:
        return network.outputs
    identity = "I" * network.n_qubits
    return tuple(PauliSum(((0.5, pauli), (0.5, identity))) for pauli in network.feature_paulis)


def choose_settings(
    paulis: Iterable[str],
    network: Network,
    n_layers: int,
    shots: Array,
    synthesis: str,
    profile: Profile,
) -> tuple[Setting, ...]:
    """Return the settings that measure `paulis` after the first `n_layers` layers.

    A setting that `split` cannot measure is `compact`, even where `split` was asked for.
    """
    groups = group_paulis(paulis)
    if not groups:
        raise InputError("The observable is a constant, so there is nothing to measure.")
    if synthesis == "auto":
        synthesis = "split" if _split_pays(network, n_layers, shots, profile) else "compact"
    settings = []
    for basis, members in groups.items():
        chosen = "compact" if synthesis == "split" and not split_applies(basis) else synthesis
        shape = Shape(network.n_qubits, n_layers, network.start, basis, chosen)
        settings.append(Setting(shape, members))
    return tuple(settings)


def _split_pays(network: Network, n_layers: int, shots: Array, profile: Profile) -> bool:
    compact = Shape(network.n_qubits, n_layers, network.start, "Z" * network.n_qubits, "compact")
    if compact.width > profile.n_qubits:
        return True
    if profile.kind == "simulator":
        return False  # Each circuit is billed a minimum time, and there is no noise to save.
    levels, rows = tally_shots(shots)
    split = network.n_indices * shots_per_circuit(levels, network.n_indices, profile)
    return bool(split @ rows <= MAX_SPLIT_MARKUP * (shots_per_circuit(levels, 1, profile) @ rows))


def shots_per_circuit(shots: Array, strata: int, profile: Profile) -> Array:
    """Share each row's shots equally among its circuits, up to the device's minimum at least."""
    return np.maximum(-(-shots // strata), profile.min_shots)


def tally_shots(shots: Array) -> tuple[Array, Array]:
    """Return the different numbers of shots, ascending, and how many rows have each."""
    if shots.strides == (0,):
        return shots[:1], np.array([len(shots)])
    return np.unique(shots, return_counts=True)


def noise_scales(options: RunOptions, profile: Profile) -> tuple[int, ...]:
    """The noise scales at which every circuit runs. Without noise there is nothing to scale."""
    scales = options.extrapolation
    return scales if profile.noisy and isinstance(scales, tuple) and scales else (1,)
