"""Networks with random parameters, and a noisy device that is built without an emulator."""

from dataclasses import replace
from functools import reduce

import numpy as np

from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.sampler import Sampled, Sampler, manifest_of
from braket_evqkan.devices.simulator import SimulatedSampler, probabilities
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.model.chain import NetworkChain
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.model import Model
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.network import Network, PauliSum, TrainedNetwork
from braket_evqkan.runs.rounds import Execution
from braket_evqkan.runs.schedule import RowGroup, Schedule
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.tables import Schema

PRESETS = {"default": ("uniform", "linear", "dense"), "paper": ("ry_rx", "acos", "row")}
SUM = "0.6*Z0 Z1 - 0.3*X0 Y1 + 0.2*X1 + 0.1"
MISREADING = replace(find_profile("local"), kind="qpu")


def random_network(seed, preset="default", n_layers=1, outputs=("Z0 Z1",), spread=1.0, n_qubits=3):
    sums = tuple(PauliSum.parse(output, n_qubits) for output in outputs)
    network = Network(n_qubits, n_layers, 4, 6, *PRESETS[preset], sums)
    return TrainedNetwork(network, np.random.default_rng(seed).normal(0, spread, network.n_params))


def model_of(networks):
    """A regression model whose features and targets are the networks' own inputs and outputs."""
    n_outputs = sum(len(each.network.outputs) for each in networks)
    zeros, ones = np.zeros(n_outputs), np.ones(n_outputs)
    return Model(
        Hyperparameters(),
        Schema.learn(np.eye(4)),
        InputMaps.identity(4),
        tuple(each.network for each in networks),
        np.concatenate([each.params for each in networks]),
        RegressionHead(zeros, ones, zeros, zeros, ones, flat=False),
        tuple(f"y{k}" for k in range(n_outputs)),
    )


def measure(trained, x, shots, options, profile, measurer):
    shots = np.broadcast_to(shots, len(x))
    chains = [NetworkChain(trained.network, trained.params)]
    schedule = Schedule.of(chains, shots, DeviceSetup(profile, options))
    schedule = replace(schedule, controls=schedule.controls[:0])
    measurer.survey(schedule.planned_rounds())
    return Execution(chains, schedule, measurer).measure([RowGroup(x, shots)])["prediction"]


def sent(batches):
    """The circuits of each batch, and their shots."""
    return [(sum(map(len, batch.circuits)), batch.circuit_shots) for batch in batches]


def priced(batches):
    """The same for the batches of a plan."""
    return [(one.n_circuits, one.circuit_shots) for one in batches for _ in range(one.repeats)]


class RecordingSampler(SimulatedSampler):
    """A perfect chip that keeps each round's batches. Without a seed it gives expected counts."""

    def __init__(self, seed=None):
        super().__init__(find_profile("local"), seed, expected=seed is None)
        self.rounds = []

    def sample(self, batches, *labels):
        self.rounds.append(batches)
        return super().sample(batches, *labels)


class MisreadingSampler(Sampler):
    """Perfect gates, and a readout that loses a 1 far more often than a 0."""

    profile = MISREADING

    def __init__(self, generator):
        self.generator = generator

    def sample(self, batches, stage=None, rows=()):
        replies = [[[self._sample(c, one.circuit_shots)] for c in one.circuits] for one in batches]
        return Sampled(manifest_of(batches, stage, rows), replies)

    def _sample(self, batch, shots):
        qubits = batch.measured_qubits
        confusion = reduce(np.kron, [[[0.99, 0.08], [0.01, 0.92]]] * len(qubits))
        chances = probabilities(batch, find_profile("local")) @ confusion.T
        return Counts.from_table(qubits, self.generator.multinomial(shots, chances))
