"""Networks with random parameters, and a noisy device that is built without an emulator."""

from dataclasses import replace
from functools import reduce

import numpy as np

from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import probabilities
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.network import Network, PauliSum, TrainedNetwork
from braket_evqkan.runs.rounds import Group, measure_groups
from braket_evqkan.runs.schedule import make_schedule

PRESETS = {"default": ("uniform", "linear", "dense"), "paper": ("ry_rx", "acos", "row")}
SUM = "0.6*Z0 Z1 - 0.3*X0 Y1 + 0.2*X1 + 0.1"
MISREADING = replace(find_profile("local"), kind="qpu")


def random_network(seed, preset="default", n_layers=1, outputs=("Z0 Z1",), spread=1.0, n_qubits=3):
    sums = tuple(PauliSum.parse(output, n_qubits) for output in outputs)
    network = Network(n_qubits, n_layers, 4, 6, *PRESETS[preset], sums)
    return TrainedNetwork(network, np.random.default_rng(seed).normal(0, spread, network.n_params))


def measure(trained, x, shots, options, profile, meter):
    shots = np.broadcast_to(shots, len(x))
    schedule = make_schedule([trained.network], shots, options, profile)
    return measure_groups([trained], schedule, [Group(x, shots)], meter)[0]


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
