"""A network as a chain of rounds: which circuits measure it, and how its features' noise spreads.

A layer's angles come from the features that the round before measured, so a network of `L` layers
takes `L` rounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self, cast

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.batch import CircuitBatch
from braket_evqkan.circuits.shape import Shape, split_applies
from braket_evqkan.devices.compiler import Template
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.network import Network
from braket_evqkan.options import DEFAULT_SHOTS
from braket_evqkan.paulis import PauliSum, group_paulis, strings_of, weights_of
from braket_evqkan.runs.chain import Chain, Round, Setting
from braket_evqkan.runs.probe import alike, shot_levels
from braket_evqkan.runs.setup import MIN_SLOT_SHOTS, DeviceSetup


class RowCircuit(NamedTuple):
    """One of the circuits that measure a row's outputs: number `stratum` of its `template`."""

    circuit: CircuitBatch
    shape: Shape
    template: Template
    stratum: int
    acceptance: float

    @property
    def caption(self) -> str:
        """How to read its results."""
        shape, layout = self.shape, self.template.layout
        work = [qubit for qubit in layout.work if qubit is not None]
        read = [f"{shape.basis[k]}{k} from qubit {qubit}" for k, qubit in enumerate(work)]
        if shape.synthesis == "split":
            signs = ((-1) ** (self.stratum >> bit) for bit in range(shape.n_qubits - 1))
            read += [f"Z{qubit} as {sign:+d}" for qubit, sign in enumerate(signs, 1)]
        zeros = ", ".join(map(str, layout.postselected))
        return f"{shape.synthesis}; keep the shots with 0 on qubits {zeros}; read {', '.join(read)}"


@dataclass(frozen=True, eq=False)
class NetworkChain(Chain):
    network: Network
    params: Array

    @classmethod
    def sized(cls, networks: Sequence[Network]) -> list[Self]:
        """Chains that are only to be priced."""
        return [cls(network, np.zeros(network.n_params)) for network in networks]

    @property
    def row_size(self) -> int:
        network = self.network
        return 4 * network.n_layers * network.n_indices**2 + len(network.outputs) ** 2

    @property
    def extremes(self) -> list[tuple[float, float]]:
        return [output.extremes for output in self.network.outputs]

    def rounds(self, shots: Array, setup: DeviceSetup) -> tuple[Round, ...]:
        """A setting that `split` cannot measure is `compact`, even where `split` was asked for."""
        network, rounds = self.network, []
        for number, depth in enumerate(network.round_depths):
            sums = _observables(network, number)
            if not (groups := group_paulis(strings_of(sums))):
                raise InputError("The observable is a constant, so there is nothing to measure.")
            if (synthesis := setup.options.synthesis) == "auto":
                synthesis = "split" if _split_pays(network, depth, shots, setup) else "compact"
            settings = []
            for basis, paulis in groups.items():
                chosen = (
                    "compact" if synthesis == "split" and not split_applies(basis) else synthesis
                )
                shape = Shape(network.n_qubits, depth, network.start, basis, chosen)
                settings.append(Setting(shape, paulis, weights_of(sums, paulis)))
            rounds.append(Round(tuple(settings), weights_of(sums, ("I" * network.n_qubits,))[0]))
        return tuple(rounds)

    def angles(self, number: int, features: Array, earlier: Sequence[Array]) -> tuple[Array, ...]:
        added = self.network.round_angles(self.params, number, features)
        if not earlier:
            return self.network.start_angles(features), added
        return earlier[0], np.hstack([earlier[1], added])

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        return self.network.evaluate(self.params, x)

    def made_up(self, count: int, generator: np.random.Generator) -> Array:
        network = self.network
        x = generator.random((count, network.n_features))
        if (
            network.takes_angles
        ):  # Angles that are alike along a row of the grid keep acceptance high.
            return np.pi * x[:, :: network.n_indices].repeat(network.n_indices, axis=1) + 0.5 * x
        return x

    def fed_forward(self, x: Array, features: Sequence[Estimate]) -> Array:
        """Rounds have independent shots."""
        measured = np.stack([estimate.values for estimate in features], axis=1)
        measured, step = np.nan_to_num(measured, nan=0.5).clip(0, 1), self.network.chunk_rows
        parts = (slice(start, start + step) for start in range(0, len(x), step))
        slopes = np.hstack([self._slopes(x[rows], measured[rows]) for rows in parts])
        pairs = zip(slopes, features, strict=True)
        return np.sum([slope @ each.covariance @ slope.mT for slope, each in pairs], axis=0)

    def _slopes(self, x: Array, measured: Array) -> Array:
        """Return d output / d feature as [round, row, output, feature].

        They are taken halfway between the exact features and the measured ones. That is the slope
        of the chord between them, which stays right where the noise is too large for a tangent.
        """
        network, params = self.network, self.params
        halfway = (network.forward(params, x, taped=False).features + measured) / 2
        there = network.forward(params, x, halfway)
        seeds = np.eye(len(network.outputs))
        slopes = [there.backward(np.tile(seed, (len(x), 1)))[1] for seed in seeds]
        return np.array(slopes).transpose(2, 1, 0, 3)

    def row_circuits(self, x: Array, setup: DeviceSetup) -> list[RowCircuit]:
        """The last round's circuits for the one row of `x`, with exact features between layers."""
        angles = self.network.start_angles(x), self.network.angles(self.params, x)
        acceptance, found = float(self.evaluate(x)[1][0]), []
        for setting in self.rounds(alike(setup.options.shots or DEFAULT_SHOTS, 1), setup)[
            -1
        ].settings:
            shape = cast(Shape, setting.family)
            batch = (template := setup.template(shape)).bind(*angles)
            found += [
                RowCircuit(batch[k], shape, template, k, acceptance) for k in range(len(batch))
            ]
        return found


@lru_cache(maxsize=256)
def _observables(network: Network, number: int) -> tuple[PauliSum, ...]:
    """What is measured in round `number` (from 0): the next layer's features, or the outputs."""
    if number == len(network.round_depths) - 1:
        return network.outputs
    identity = "I" * network.n_qubits
    return tuple(PauliSum(((0.5, pauli), (0.5, identity))) for pauli in network.feature_paulis)


def _split_pays(network: Network, n_layers: int, shots: Array, setup: DeviceSetup) -> bool:
    """Whether `split`, which suffers least from noise, takes no more shots than `compact`.

    Only the device's least shots for a circuit can make it take more. Changing over where the two
    take the same keeps the price from jumping. Side by side the two differ in their reserve for a
    rough day too, so a number of shots never changes over there.
    """
    compact = Shape(network.n_qubits, n_layers, network.start, "Z" * network.n_qubits, "compact")
    profile, split = setup.profile, replace(compact, synthesis="split")
    if compact.width > profile.n_qubits or (setup.surveys and profile.min_shots <= MIN_SLOT_SHOTS):
        return True
    if profile.kind == "simulator":
        return False  # Each circuit is billed a minimum time, and there is no noise to save.
    widths = np.array([split.width, compact.width])
    at_once = np.minimum(setup.most_sites, profile.n_qubits // widths)
    precision = setup.options.precision
    if at_once[0] >= 1.5 * split.strata and not precision:
        return True
    levels, rows = shot_levels(shots)
    least = np.array([[split.strata], [1]]) * setup.least_shots
    taken = np.maximum(levels, least) @ rows / at_once
    # Side by side, `compact` is noisier and loses more sites, which about doubles its shots.
    return bool(taken[0] <= taken[1] * (2.1 if precision and at_once[1] > 1 else 1))
