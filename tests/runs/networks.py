"""Networks with random parameters, and a noisy device that is built without an emulator."""

from dataclasses import replace
from functools import reduce

import numpy as np

from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import probabilities
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.model import Model
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.network import Network, PauliSum, TrainedNetwork
from braket_evqkan.runs.measure import RowGroup, measure_groups
from braket_evqkan.runs.schedule import make_schedule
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
    schedule = make_schedule([trained.network], shots, options, profile)
    return measure_groups([trained], schedule, [RowGroup(x, shots)], measurer)[0]


class MisreadingSampler:
    """Perfect gates, and a readout that loses a 1 far more often than a 0."""

    def __init__(self, generator):
        self.generator = generator

    def sample(self, requests):
        return [self._sample(request) for request in requests]

    def _sample(self, request):
        qubits = request.circuits.measured_qubits
        confusion = reduce(np.kron, [[[0.99, 0.08], [0.01, 0.92]]] * len(qubits))
        chances = probabilities(request.circuits, find_profile("local")) @ confusion.T
        return Counts.from_table(qubits, self.generator.multinomial(request.shots, chances))
