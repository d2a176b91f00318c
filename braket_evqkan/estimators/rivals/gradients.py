"""Training the paper's quantum methods by exact gradients: where each starts, and how it grows.

Each function takes features in [0, 1] and targets of variance 1. `effort` multiplies the number
of starts and hops or, for Adaptive VQKAN, of steps. With more features than its four inputs, a
rival is trained together with a linear map to those.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from math import cos

import numpy as np
from numpy.polynomial.legendre import legvander
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

from braket_evqkan.arrays import Array
from braket_evqkan.estimators.rivals.ansatz import (
    CANONICAL_LAYER,
    N_QUBITS,
    N_SPLINES,
    ROTATION_POOL,
    Ansatz,
    AnsatzGate,
    Projected,
    Reuploading,
    SplineRotations,
    silu,
    turn_slopes,
)
from braket_evqkan.network import Network, splines
from braket_evqkan.training.least_squares import GAINS, Circuit, Descent, Targets, best_of

# Starts, and the steps between halvings of them: what about three seconds buy on 240 rows.
_QNN_BUDGET, _VQKAN_BUDGET, _PAPER_BUDGET = (8, 4), (4, 16), (6, 16)
_HOPS, _HOP_STEPS = 20, 8
# The paper's 15 epochs add 14 gates.
_ADDED_GATES, _EPOCH_STEPS = 14, 4
# The arccosine is infinitely steep at ±1.
_STEEPEST_START = cos(0.3)
# Angles that differ within a row of the grid cost acceptance, so they get less room.
_PARTING = 0.3

_GRID = np.linspace(0, 1, 4 * N_SPLINES)
_TO_SPLINE = splines.fitted_to(N_SPLINES, len(_GRID))
# A curve is a sum of polynomials that are expected to shrink with the square of their degree.
_WAVES = _TO_SPLINE @ legvander(2 * _GRID - 1, N_SPLINES - 1) / np.arange(N_SPLINES).clip(1) ** 2


@dataclass(frozen=True, eq=False)
class RivalCircuit(Circuit):
    ansatz: Ansatz
    x: Array

    def outputs(self, params: Array) -> Array:
        return self.ansatz.outputs(params, self.x)

    def jacobian(self, params: Array) -> Array:
        return self.ansatz.derivatives(params, self.x).jacobian


@dataclass(frozen=True, eq=False)
class PaperCircuit(Circuit):
    network: Network
    x: Array

    def outputs(self, params: Array) -> Array:
        return self.network.evaluate(params, self.x)[0][:, 0]

    def acceptance(self, params: Array) -> Array:
        return self.network.evaluate(params, self.x)[1]

    def jacobian(self, params: Array) -> Array:
        # The engine sums its gradient over the rows, so each row takes a pass of its own.
        seed = np.ones((1, 1))
        return np.array(
            [self.network.forward(params, row[None]).backward(seed)[0] for row in self.x]
        )


def _starts(
    x: Array, targets: Targets, rng: np.random.Generator
) -> Callable[[Ansatz, float, Array, Array], Descent[RivalCircuit]]:
    """Returns what makes a start of an ansatz, a gain, its parameters and their basis.

    A map starts in turn from the four features that matter most to a forest, and from three of
    them beside the direction of a linear fit.
    """
    maps = [np.zeros(0)]
    if x.shape[1] > N_QUBITS:
        forest = ExtraTreesRegressor(30, min_samples_leaf=3, random_state=rng.integers(2**32))
        chosen = np.argsort(-forest.fit(x, targets.values).feature_importances_)[:N_QUBITS]
        direction = RidgeCV(np.logspace(-2, 3, 6)).fit(x, targets.values).coef_
        direction /= 4 * (x @ direction).std() + 1e-12
        picked = np.eye(x.shape[1])[chosen]
        maps = [
            np.column_stack([-weights @ (4 * x.mean(axis=0) - 2), weights]).ravel()
            for weights in (np.vstack([direction, picked[:-1]]), picked)
        ]
    turns = (each for each in cycle(maps) for _ in GAINS)

    def start(ansatz: Ansatz, gain: float, own: Array, basis: Array) -> Descent[RivalCircuit]:
        centre = np.r_[weights := next(turns), own]
        circuit = RivalCircuit(Projected(ansatz, x.shape[1]) if len(weights) else ansatz, x)
        return Descent(circuit, targets, gain, centre, basis, 0 * centre, n_plain=len(weights))

    return start


def train_qnn(
    n_layers: int, x: Array, targets: Targets, rng: np.random.Generator, effort: int
) -> Descent[RivalCircuit]:
    """Its loss has many basins. Drawing one block anew finds better ones than starting anew."""
    ansatz, (count, steps) = Reuploading(n_layers, min(x.shape[1], N_QUBITS)), _QNN_BUDGET
    start = _starts(x, targets, rng)
    # Angles have no natural centre, so the ridge and the damping start weak.
    weak = partial(replace, ridge=1.0, damping=3.0)
    drawn = rng.uniform(0, 2 * np.pi, (count * effort, ansatz.n_params))
    best = best_of((weak(start(ansatz, GAINS[0], each, np.eye(1))) for each in drawn), steps)
    for _ in range(_HOPS * effort):
        centre = best.params
        blocks = centre[best.n_plain :].reshape(ansatz.n_blocks, -1)
        blocks[rng.integers(len(blocks))] = rng.uniform(0, 2 * np.pi, blocks.shape[1])
        hop = weak(best, centre=centre, amplitudes=0 * centre).advanced(_HOP_STEPS)
        best = min(best, hop, key=Descent.expected_error)
    return best.advanced(2 * _HOP_STEPS)


def train_vqkan(
    n_layers: int, x: Array, targets: Targets, rng: np.random.Generator, effort: int
) -> Descent[RivalCircuit]:
    ansatz = SplineRotations((CANONICAL_LAYER,) * n_layers, min(x.shape[1], N_QUBITS))
    (count, steps), start = _VQKAN_BUDGET, _starts(x, targets, rng)
    gains = islice(cycle(GAINS), count * effort)
    return best_of(
        (start(ansatz, gain, _random_curves(ansatz, rng), _WAVES) for gain in gains), steps
    )


def train_adaptive_vqkan(
    n_layers: int, x: Array, targets: Targets, rng: np.random.Generator, effort: int
) -> Descent[RivalCircuit]:
    """Each epoch adds the rotation with the steepest gradient. The best epoch is kept."""
    seedling = SplineRotations(((AnsatzGate("X", (0,)),),) * n_layers, min(x.shape[1], N_QUBITS))
    start, epochs = _starts(x, targets, rng), []
    for gain in GAINS:
        descent = start(seedling, gain, _random_curves(seedling, rng), _WAVES)
        descent = descent.advanced(_EPOCH_STEPS * effort)
        for _ in range(_ADDED_GATES):
            descent = _grown(descent).advanced(_EPOCH_STEPS * effort)
            epochs.append(descent)
    return min(epochs, key=Descent.expected_error).advanced(3 * _EPOCH_STEPS * effort)


def train_paper(
    network: Network, x: Array, targets: Targets, rng: np.random.Generator, effort: int
) -> Descent[PaperCircuit]:
    k, dense = network.n_indices, network.wiring == "dense"
    within_row = _PARTING * np.eye(k) + (1 - _PARTING) / k
    basis = np.kron(_WAVES, np.kron(np.eye(k), within_row) if dense else within_row)
    count, steps = _PAPER_BUDGET
    starts = []
    for gain in islice(cycle(GAINS), count * effort):
        centre = np.zeros(network.n_params)
        for layer in range(network.n_layers):
            angles = np.pi + rng.normal(0, 0.4, (k, 1)) + rng.normal(0, 0.1, (k, k))
            own = network.coefficients(centre, layer)
            own[:] = _constant(angles.ravel(), len(own)).T if dense else _constant(angles, 1).mT
        starts.append(Descent(PaperCircuit(network, x), targets, gain, centre, basis, 0 * centre))
    return best_of(starts, steps)


def _constant(angles: Array, n_terms: int) -> Array:
    """Coefficients `[..., spline]` with which equation 1's sum gives `angles`, up to whole turns,
    whatever its `n_terms` features are."""
    cosines = np.cos((angles / 2 + np.pi * (n_terms // 2)) / n_terms)
    return cosines.clip(-_STEEPEST_START, _STEEPEST_START)[..., None] - _TO_SPLINE @ silu(_GRID)


def _random_curves(ansatz: SplineRotations, rng: np.random.Generator) -> Array:
    angles = [rng.normal(0, 0.7, len(layer)) for layer in ansatz.layers]
    return _constant(np.hstack(angles), ansatz.n_features).ravel()


def _grown(descent: Descent[RivalCircuit]) -> Descent[RivalCircuit]:
    """With one more rotation, which starts at no angle."""
    (whole, x), params = (descent.circuit.ansatz, descent.circuit.x), descent.params
    ansatz = whole.inner if isinstance(whole, Projected) else whole
    assert isinstance(ansatz, SplineRotations)
    features, misses, steepness = whole.simulate(params, x)[1], descent.misses(), {}
    if isinstance(whole, Projected):
        features[0] = whole.inputs(params, x.T).T
    for layer, (state, costate) in enumerate(whole.derivatives(params, x).ends):
        waves = splines.values(features[layer].clip(0, 1), _WAVES).sum(axis=1)
        waves /= np.linalg.norm(waves)
        for gate in ROTATION_POOL:
            gradient = misses * turn_slopes(state, costate, gate) @ waves
            steepness[layer, gate] = gradient @ gradient
    layer, gate = max(steepness, key=steepness.__getitem__)
    longer, _ = ansatz.grown(params[descent.n_plain :], layer, gate)
    place = descent.n_plain + ansatz.first_param(layer + 1)
    return replace(
        descent,
        circuit=RivalCircuit(Projected(longer, x.shape[1]) if descent.n_plain else longer, x),
        centre=np.insert(descent.centre, place, _constant(np.zeros(()), ansatz.n_features)),
        amplitudes=np.insert(descent.amplitudes, place, np.zeros(N_SPLINES)),
    )
