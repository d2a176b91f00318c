"""What a QPU of the fake service does wrong. It shares no code with the package's emulator."""

from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import combinations, product

import numpy as np

PAULIS = [np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])]


@dataclass(frozen=True)
class Weather:
    """How far the chip is from its document. The defaults keep to it."""

    two_qubit: float = 1  # Factors on the listed errors, each with a lognormal `spread`.
    one_qubit: float = 1
    readout: float = 1
    spread: float = 0
    broken: float = 0  # The share of a lattice's couplers; a third of it among ions.
    broken_errors: tuple = (0.2, 0.5)
    lopsided: float = 1  # 1 → 0 misreads over 0 → 1 misreads.
    drift: float = 0  # Of the misreads, from task to task.
    over_rotation: float = 0
    cz_phase: float = 0  # Radians on |11⟩.
    busy_neighbour: float = 0  # The share of a gate's error that each one adds.
    foreign_neighbour: float = 0  # The error that each one of another site adds to a CZ.
    free_rz: bool = False
    channel: str = "depolarising"  # Or "dephasing", "flipping" or "decay".
    stray_phase: float = 0  # Radians about Z on each qubit of a CZ.
    gate_drift: float = 0  # Of the two-qubit errors, from task to task.
    readout_crosstalk: float = 0  # The misreads that each neighbour in |1⟩ adds.
    breaks_later: float = 0  # The share of couplers that break after the first task.


ROUGH = Weather(
    two_qubit=1.7,
    one_qubit=1.3,
    readout=1.3,
    spread=0.4,
    broken=1 / 8,
    lopsided=4,
    drift=0.08,
    over_rotation=0.02,
    cz_phase=0.1,
    busy_neighbour=0.1,
)
WEATHERS = {
    "listed": Weather(),
    "rough": ROUGH,
    "bad": replace(ROUGH, broken=1 / 4, foreign_neighbour=0.09),
    # Shapes of noise that the package's emulator does not have.
    "dephasing": replace(ROUGH, channel="dephasing", free_rz=True),
    "flipping": replace(ROUGH, channel="flipping", free_rz=True),
    "decay": replace(ROUGH, channel="decay", free_rz=True),
    "coherent": replace(ROUGH, over_rotation=0.04, cz_phase=0.2, stray_phase=0.1),
    "half-broken": replace(ROUGH, broken=1 / 4, broken_errors=(0.05, 0.2)),
    "restless": replace(ROUGH, drift=0.25, gate_drift=0.3),
    "readout-crosstalk": replace(ROUGH, readout_crosstalk=0.01),
    "breaking": replace(ROUGH, breaks_later=0.08),
}


class ChipNoise:
    """The faults of the chip in a capability document, drawn from `seed`."""

    def __init__(self, document, weather, seed=0):
        self.weather = weather = WEATHERS[weather] if isinstance(weather, str) else weather
        self._rng = rng = np.random.default_rng([seed, 1])
        gate, readout, listed = _figures(document)
        ions = document["paradigm"]["connectivity"]["fullyConnected"]
        self._beside = np.zeros((len(gate), len(gate)), bool)
        for a, b in listed:
            self._beside[a, b] = self._beside[b, a] = not ions or b == a + 1

        def spread(n):
            return np.exp(weather.spread * rng.standard_normal(n))

        self._gate = gate * weather.one_qubit * spread(len(gate))
        self._readout = readout * weather.readout * spread(len(gate))
        self._stretch = 1 + weather.over_rotation * rng.uniform(0.5, 1.5, len(gate))
        self._pairs = {pair: k for k, pair in enumerate(listed)}
        self._pair = np.array([*listed.values()]) * weather.two_qubit * spread(len(listed))
        self._break(weather.broken / (3 if ions else 1))
        self._phase = weather.cz_phase * rng.choice([-1, 1], len(listed))
        self._stray = weather.stray_phase * rng.standard_normal((len(listed), 2))
        self._tasks = 0

    def _break(self, share):
        broken = self._rng.random(len(self._pair)) < share
        self._pair[broken] = self._rng.uniform(*self.weather.broken_errors, broken.sum())

    def begin_task(self):
        weather, normal = self.weather, self._rng.standard_normal
        self._tasks += 1
        if self._tasks == 2:
            self._break(weather.breaks_later)
        self._pair_now = self._pair * np.exp(weather.gate_drift * normal(len(self._pair)))
        drifted = self._readout * (1 + weather.drift * normal(len(self._readout)))
        self._up = 2 * drifted / (1 + weather.lopsided)
        self._down = weather.lopsided * self._up

    def stretch(self, qubit):
        return self._stretch[qubit]

    def slip(self, qubits):
        """The phases that a two-qubit gate adds to |00⟩, |01⟩, |10⟩ and |11⟩."""
        pair = self._pairs[tuple(sorted(qubits))]
        first, second = self._stray[pair]
        return np.exp(1j * np.array([0, second, first, first + second + self._phase[pair]]))

    def kraus(self, name, qubits, component, busy):
        """The channel after a gate, whose average infidelity is the gate's error."""
        weather, dimension = self.weather, 2 ** len(qubits)
        near = busy.intersection(self._beside[list(qubits)].nonzero()[1].tolist()) - set(qubits)
        if len(qubits) == 1:
            error = 0 if name == "rz" and weather.free_rz else self._gate[qubits[0]]
        else:
            error = self._pair_now[self._pairs[tuple(sorted(qubits))]]
        error *= 1 + weather.busy_neighbour * len(near)
        error += weather.foreign_neighbour * len(near - set(component)) * (len(qubits) - 1)
        chance = error * (dimension + 1) / dimension
        if weather.channel == "decay":
            loss = min(2 * chance / len(qubits), 1)
            one = [np.diag([1, np.sqrt(1 - loss)]), np.array([[0, np.sqrt(loss)], [0, 0]])]
            return [reduce(np.kron, each) for each in product(one, repeat=len(qubits))]
        letters = {"depolarising": (0, 1, 2, 3), "dephasing": (0, 3), "flipping": (0, 1)}
        identity, *errors = _paulis(letters[weather.channel], len(qubits))
        chance = min(chance, len(errors) / (len(errors) + 1))
        return [np.sqrt(1 - chance) * identity, *(np.sqrt(chance / len(errors)) * np.array(errors))]

    def misread(self, bits, qubits, generator):
        """What is reported for the true `bits[shot, qubit]`."""
        chances = np.minimum(np.where(bits, self._down[qubits], self._up[qubits]), 0.5)
        if self.weather.readout_crosstalk:
            chances += bits @ (self.weather.readout_crosstalk * self._beside[qubits][:, qubits])
        return bits ^ (generator.random(bits.shape) < chances)


@cache
def _paulis(letters, n_qubits):
    return [
        reduce(np.kron, [PAULIS[k] for k in word]) for word in product(letters, repeat=n_qubits)
    ]


def _figures(document):
    """The errors of one-qubit gates and readouts, by qubit, and those of each pair."""
    if means := (document.get("provider") or {}).get("fidelity"):
        gate, pair, readout = (1 - means[name]["mean"] for name in ("1Q", "2Q", "spam"))
        n = document["paradigm"]["qubitCount"]
        return np.full(n, gate), np.full(n, readout), dict.fromkeys(combinations(range(n), 2), pair)
    qubits = document["standardized"]["oneQubitProperties"]
    gate, readout = np.zeros((2, max(map(int, qubits)) + 1))
    for qubit, properties in qubits.items():
        found = {f["fidelityType"]["name"]: f["fidelity"] for f in properties["oneQubitFidelity"]}
        alone = found.get("RANDOMIZED_BENCHMARKING")
        gate[int(qubit)] = 1 - found.get("SIMULTANEOUS_RANDOMIZED_BENCHMARKING", alone)
        readout[int(qubit)] = 1 - found["READOUT"]
    pairs = {
        tuple(sorted(map(int, name.split("-")))): 1 - figures["twoQubitGateFidelity"][0]["fidelity"]
        for name, figures in document["standardized"]["twoQubitProperties"].items()
    }
    return gate, readout, dict(sorted(pairs.items()))
