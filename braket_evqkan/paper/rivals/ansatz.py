"""The circuits of the QNN and of both VQKANs: their gates, their angles and their exact outputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Self

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import expit

from braket_evqkan.arrays import Array
from braket_evqkan.network.splines import ORDER, knots
from braket_evqkan.paper.rivals.simulation import (
    N_QUBITS,
    Z_SIGNS,
    AnsatzGate,
    apply_gates,
    zero_state,
)

Stage = tuple[AnsatzGate, ...]

N_SPLINES = 8
OUTPUT_SIGNS = Z_SIGNS[0] * Z_SIGNS[1]

_QUBITS = range(N_QUBITS)
_PAIRS = list(combinations(_QUBITS, 2))
_RX, _RY, _RZ = (tuple(AnsatzGate(letter, (qubit,)) for qubit in _QUBITS) for letter in "XYZ")
_LADDER = tuple(AnsatzGate("CZ", (qubit, qubit + 1)) for qubit in _QUBITS[:-1])
_BASIS = BSpline(knots(N_SPLINES), np.eye(N_SPLINES), ORDER - 1)

CANONICAL_LAYER = (*_RY, *(AnsatzGate("ZY", pair) for pair in _PAIRS))
ROTATION_POOL = (
    *_RX,
    *_RY,
    *_RZ,
    *(
        AnsatzGate(first + second, pair)
        for pair in _PAIRS
        for first, second in product("XYZ", "XYZ")
    ),
)


class Ansatz(ABC):
    """Stages of gates, read out by `Z0 Z1`.

    The first stage's features are the inputs. A later stage's are `(⟨Z_q⟩+1)/2` after the stage
    before it, for as many qubits as there are inputs.
    """

    @property
    @abstractmethod
    def stages(self) -> tuple[Stage, ...]: ...

    @abstractmethod
    def angles(self, params: Array, stage: int, features: Array) -> Array:
        """Return a stage's `[rotation, row]` from its features `[feature, row]`."""

    def outputs(self, params: Array, x: Array, nudges: Array | None = None) -> Array:
        return self.simulate(params, x, nudges)[0]

    def simulate(
        self, params: Array, x: Array, nudges: Array | None = None
    ) -> tuple[Array, list[Array]]:
        """Return the outputs, and each stage's features as `[row, feature]`.

        `nudges[stage, feature, row]` is added to the features before they are used.
        """
        state, features, used = zero_state(len(x)), x.T, []
        for stage, gates in enumerate(self.stages):
            features = features if nudges is None else features + nudges[stage]
            used.append(features.T)
            state = apply_gates(state, gates, self.angles(params, stage, features))
            probabilities = state.real**2 + state.imag**2
            features = (Z_SIGNS[: x.shape[1]] @ probabilities + 1) / 2
        return OUTPUT_SIGNS @ probabilities, used


@dataclass(frozen=True)
class Reuploading(Ansatz):
    """The QNN. Parameters are `[layer, before or after the inputs, qubit]`."""

    n_layers: int

    @property
    def stages(self) -> tuple[Stage, ...]:
        return ((*_RY, *_LADDER, *_RX, *_RY, *_LADDER) * self.n_layers,)

    def angles(self, params: Array, stage: int, features: Array) -> Array:
        angles = np.empty((self.n_layers, 3, N_QUBITS, features.shape[1]))
        angles[:, ::2] = params.reshape(self.n_layers, 2, N_QUBITS, 1)
        angles[:, 1] = 2 * _one_per_qubit(features)
        return angles.reshape(-1, features.shape[1])


@dataclass(frozen=True)
class SplineRotations(Ansatz):
    """A VQKAN: each gate turns by equation 1's angle. Parameters are `[gate, spline]`."""

    layers: tuple[Stage, ...]

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return (_RY + self.layers[0], *self.layers[1:])

    def first_param(self, layer: int) -> int:
        return N_SPLINES * sum(map(len, self.layers[:layer]))

    def angles(self, params: Array, stage: int, features: Array) -> Array:
        features = features.clip(0, 1)
        coefficients = params[self.first_param(stage) : self.first_param(stage + 1)]
        splines = np.inner(coefficients.reshape(-1, N_SPLINES), _BASIS(features))
        angles = 2 * np.arccos((features * expit(features) + splines).clip(-1, 1)).sum(axis=1)
        if stage > 0:
            return angles
        return np.vstack([np.arccos(2 * _one_per_qubit(features) - 1), angles])

    def grown(self, params: Array, layer: int, gate: AnsatzGate) -> tuple[Self, Array]:
        """Append `gate` to a layer, with its coefficients at 0."""
        layers = list(self.layers)
        layers[layer] += (gate,)
        params = np.insert(params, self.first_param(layer + 1), np.zeros(N_SPLINES))
        return type(self)(tuple(layers)), params


def _one_per_qubit(features: Array) -> Array:
    return features[np.arange(N_QUBITS) % len(features)]
