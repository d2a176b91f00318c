"""The circuits of the QNN and of both VQKANs, and their simulation for many rows at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations, product
from typing import NamedTuple, Self

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import expit

from braket_evqkan.arrays import Array
from braket_evqkan.network.splines import ORDER, knots

N_QUBITS = 4
MAX_LAYERS = 24
_BASIS = np.arange(2**N_QUBITS)
Z_SIGNS = 1 - 2 * (_BASIS >> np.arange(N_QUBITS)[::-1, None] & 1)  # [qubit, amplitude]


class AnsatzGate(NamedTuple):
    """A rotation `exp(-iθP/2)` named by its Pauli letters, such as "Y" or "ZX", or a "CZ"."""

    name: str
    qubits: tuple[int, ...]


def zero_state(n_rows: int) -> Array:
    state = np.zeros((2**N_QUBITS, n_rows), dtype=complex)
    state[0] = 1
    return state


def apply_gates(state: Array, gates: Sequence[AnsatzGate], angles: Array) -> Array:
    """Apply `gates` in order. `angles` is `[rotation, row]`: a CZ takes none."""
    turns = zip(np.cos(angles / 2), np.sin(angles / 2), strict=True)
    for gate in gates:
        source, factor = _action(gate)
        if gate.name == "CZ":
            state = factor * state
        else:
            cos, sin = next(turns)
            state = cos * state + sin * factor * state[source]
    return state


def turn_slopes(state: Array, costate: Array, gate: AnsatzGate) -> Array:
    """Each row's derivative in the angle of a rotation that has just been applied.

    The `costate` is half the output's derivative in the `state`.
    """
    source, factor = _action(gate)
    return np.vecdot(costate.T, (factor * state[source]).T).real.T


def _undo_gates(both: Array, gates: Sequence[AnsatzGate], angles: Array) -> tuple[Array, Array]:
    """Take a state and its costate, side by side, back through `gates`. Also return the slopes."""
    slopes, (rotation, n_rows) = np.empty(angles.shape), angles.shape
    cos, sin = np.tile([np.cos(angles / 2), np.sin(angles / 2)], 2)
    for gate in reversed(gates):
        source, factor = _action(gate)
        if gate.name == "CZ":
            both = factor * both
        else:
            rotation -= 1
            slopes[rotation] = turn_slopes(both[:, :n_rows], both[:, n_rows:], gate)
            both = cos[rotation] * both - sin[rotation] * factor * both[source]
    return both, slopes


@cache
def _action(gate: AnsatzGate) -> tuple[Array, Array]:
    """Where each amplitude comes from, and its factor, under a CZ or under -iP."""
    if gate.name == "CZ":
        return _BASIS, np.where((Z_SIGNS[list(gate.qubits)] < 0).all(axis=0), -1, 1)[:, None]
    source, factor = _BASIS, np.full(2**N_QUBITS, -1j)
    for letter, qubit in zip(gate.name, gate.qubits, strict=True):
        if letter != "Z":
            source = source ^ (1 << N_QUBITS - 1 - qubit)
        factor = factor * {"X": 1, "Y": -1j * Z_SIGNS[qubit], "Z": Z_SIGNS[qubit]}[letter]
    return source, factor[:, None]


Stage = tuple[AnsatzGate, ...]

N_SPLINES = 8
OUTPUT_SIGNS = Z_SIGNS[0] * Z_SIGNS[1]

_QUBITS = range(N_QUBITS)
_PAIRS = list(combinations(_QUBITS, 2))
_RX, _RY, _RZ = (tuple(AnsatzGate(letter, (qubit,)) for qubit in _QUBITS) for letter in "XYZ")
_LADDER = tuple(AnsatzGate("CZ", (qubit, qubit + 1)) for qubit in _QUBITS[:-1])
_SPLINES = BSpline(knots(N_SPLINES), np.eye(N_SPLINES), ORDER - 1)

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


class Derivatives(NamedTuple):
    """Of the outputs: `jacobian[row, parameter]`, and `[state, costate]` at each stage's end."""

    jacobian: Array
    ends: list[list[Array]]


class Ansatz(ABC):
    """Stages of gates, read out by `Z0 Z1`.

    The first stage's features are the inputs. A later stage's are `(⟨Z_q⟩+1)/2` after the stage
    before it, for as many qubits as there are inputs, up to all four.
    """

    @property
    @abstractmethod
    def stages(self) -> tuple[Stage, ...]: ...

    @property
    @abstractmethod
    def n_params(self) -> int: ...

    @abstractmethod
    def angles(self, params: Array, stage: int, features: Array) -> Array:
        """Return a stage's `[rotation, row]` from its features `[feature, row]`."""

    @abstractmethod
    def pull(
        self, params: Array, stage: int, features: Array, slopes: Array
    ) -> tuple[Array, Array]:
        """From `slopes` in a stage's `angles` to those in its own parameters, `[row, parameter]`,
        and in its features, `[feature, row]`."""

    def derivatives(self, params: Array, x: Array) -> Derivatives:
        """By the adjoint method, with what passes through the features of later stages."""
        state, used = self._final_state(params, x)
        both, parts, ends = np.hstack([state, OUTPUT_SIGNS[:, None] * state]), [], []
        for stage in reversed(range(len(used))):
            ends.append(np.hsplit(both, 2))
            features = used[stage].T
            both, slopes = _undo_gates(
                both, self.stages[stage], self.angles(params, stage, features)
            )
            own, d_features = self.pull(params, stage, features, slopes)
            parts.append(own)
            if stage:
                state, costate = np.hsplit(both, 2)
                measured = Z_SIGNS[: len(features)].T @ d_features / 2
                both = np.hstack([state, costate + measured * state])
        return Derivatives(np.hstack(parts[::-1]), ends[::-1])

    def outputs(self, params: Array, x: Array, nudges: Array | None = None) -> Array:
        return self.simulate(params, x, nudges)[0]

    def simulate(
        self, params: Array, x: Array, nudges: Array | None = None
    ) -> tuple[Array, list[Array]]:
        """Return the outputs, and each stage's features as `[row, feature]`.

        `nudges[stage, feature, row]` is added to the features that are measured after a stage.
        """
        state, used = self._final_state(params, x, nudges)
        return OUTPUT_SIGNS @ (state.real**2 + state.imag**2), used

    def _final_state(
        self, params: Array, x: Array, nudges: Array | None = None
    ) -> tuple[Array, list[Array]]:
        state, features, used = zero_state(len(x)), x.T, []
        for stage, gates in enumerate(self.stages):
            if stage and nudges is not None:
                features = features + nudges[stage - 1]
            used.append(features.T)
            state = apply_gates(state, gates, self.angles(params, stage, features))
            probabilities = state.real**2 + state.imag**2
            features = (Z_SIGNS[: x.shape[1]] @ probabilities + 1) / 2
        return state, used


@dataclass(frozen=True)
class Reuploading(Ansatz):
    """The QNN. Parameters are `[block, before or after the inputs, qubit]`.

    A block uploads four features, and a layer has as many blocks as all the features need.
    """

    n_layers: int
    n_features: int = N_QUBITS

    @property
    def n_blocks(self) -> int:
        return self.n_layers * -(-self.n_features // N_QUBITS)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return ((*_RY, *_LADDER, *_RX, *_RY, *_LADDER) * self.n_blocks,)

    @property
    def n_params(self) -> int:
        return self.n_blocks * 2 * N_QUBITS

    def angles(self, params: Array, stage: int, features: Array) -> Array:
        angles = np.empty((self.n_blocks, 3, N_QUBITS, features.shape[1]))
        angles[:, ::2] = params.reshape(self.n_blocks, 2, N_QUBITS, 1)
        angles[:, 1] = 2 * features[self._uploaded(len(features))]
        return angles.reshape(-1, features.shape[1])

    def pull(
        self, params: Array, stage: int, features: Array, slopes: Array
    ) -> tuple[Array, Array]:
        slopes = slopes.reshape(self.n_blocks, 3, N_QUBITS, -1)
        read = np.eye(len(features))[self._uploaded(len(features))]
        d_features = 2 * np.einsum("bqf,bqr->fr", read, slopes[:, 1])
        return slopes[:, ::2].reshape(self.n_params, -1).T, d_features

    def _uploaded(self, n_features: int) -> Array:
        """`[block, qubit]`: the feature that each reads."""
        in_turn = np.arange(self.n_blocks // self.n_layers * N_QUBITS) % n_features
        return np.resize(in_turn, (self.n_blocks, N_QUBITS))


@dataclass(frozen=True)
class SplineRotations(Ansatz):
    """A VQKAN: each gate turns by equation 1's angle. Parameters are `[gate, curve, spline]`.

    In the paper a gate has one curve for all features, so that only the start state, which holds
    four, tells them apart. With more features, the first layer's gates have a curve for each.
    """

    layers: tuple[Stage, ...]
    n_features: int = N_QUBITS

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return (_RY + self.layers[0], *self.layers[1:])

    @property
    def n_params(self) -> int:
        return self.first_param(len(self.layers))

    def n_curves(self, layer: int) -> int:
        return self.n_features if layer == 0 and self.n_features > N_QUBITS else 1

    def first_param(self, layer: int) -> int:
        return N_SPLINES * sum(len(self.layers[k]) * self.n_curves(k) for k in range(layer))

    def angles(self, params: Array, stage: int, features: Array) -> Array:
        features = features.clip(0, 1)
        splines = self._curves(params, stage, _SPLINES(features))
        angles = 2 * np.arccos((silu(features) + splines).clip(-1, 1)).sum(axis=1)
        if stage > 0:
            return angles
        return np.vstack([np.arccos(2 * _one_per_qubit(features) - 1), angles])

    def pull(
        self, params: Array, stage: int, features: Array, slopes: Array
    ) -> tuple[Array, Array]:
        features = features.clip(0, 1)
        basis, sigmoid = _SPLINES(features), expit(features)
        room = 1 - (silu(features) + self._curves(params, stage, basis)) ** 2
        # [gate, feature, row]. A cosine that is clipped has no slope.
        d_cosines = -2 * slopes[-len(room) :, None] / np.sqrt(np.where(room > 0, room, np.inf))
        kept = "rgfs" if self.n_curves(stage) > 1 else "rgs"
        d_params = np.einsum(f"gfr,frs->{kept}", d_cosines, basis)
        rises = sigmoid * (1 + features * (1 - sigmoid))
        rises = rises + self._curves(params, stage, _SPLINES(features, nu=1))
        d_features = np.sum(d_cosines * rises, axis=0)
        for qubit in range(N_QUBITS * (stage == 0)):  # The start state reads the features too.
            own = features[feature := qubit % len(features)]
            d_features[feature] -= slopes[qubit] / np.sqrt(np.maximum(own * (1 - own), 1e-12))
        return d_params.reshape(len(d_params), -1), d_features

    def _curves(self, params: Array, stage: int, basis: Array) -> Array:
        """`[gate, feature, row]`, from a `basis[feature, row, spline]`."""
        own = params[self.first_param(stage) : self.first_param(stage + 1)]
        if self.n_curves(stage) == 1:
            return np.inner(own.reshape(-1, N_SPLINES), basis)
        return np.einsum("gfs,frs->gfr", own.reshape(-1, len(basis), N_SPLINES), basis)

    def grown(self, params: Array, layer: int, gate: AnsatzGate) -> tuple[Self, Array]:
        """Append `gate` to a layer, with its coefficients at 0."""
        layers = list(self.layers)
        layers[layer] += (gate,)
        zeros = np.zeros(N_SPLINES * self.n_curves(layer))
        params = np.insert(params, self.first_param(layer + 1), zeros)
        return replace(self, layers=tuple(layers)), params


@dataclass(frozen=True)
class Projected(Ansatz):
    """`inner`, whose four inputs are a trained linear map of `n_features`, squeezed into (0, 1).

    Its parameters begin with the map, as `[input, bias and then each feature]`.
    """

    inner: Ansatz
    n_features: int

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.inner.stages

    @property
    def n_weights(self) -> int:
        return N_QUBITS * (1 + self.n_features)

    @property
    def n_params(self) -> int:
        return self.n_weights + self.inner.n_params

    def inputs(self, params: Array, features: Array) -> Array:
        """`[input, row]`. Near the middle, a weight of 1 hands a feature on as it is."""
        return expit(params[: self.n_weights].reshape(N_QUBITS, -1) @ _centred(features))

    def angles(self, params: Array, stage: int, features: Array) -> Array:
        features = features if stage else self.inputs(params, features)
        return self.inner.angles(params[self.n_weights :], stage, features)

    def pull(
        self, params: Array, stage: int, features: Array, slopes: Array
    ) -> tuple[Array, Array]:
        inputs = features if stage else self.inputs(params, features)
        own, d_inputs = self.inner.pull(params[self.n_weights :], stage, inputs, slopes)
        if stage:
            return own, d_inputs
        d_sums = d_inputs * inputs * (1 - inputs)
        d_weights = np.einsum("ir,fr->rif", d_sums, _centred(features))
        weights = params[: self.n_weights].reshape(N_QUBITS, -1)[:, 1:]
        return np.hstack([d_weights.reshape(len(own), -1), own]), 4 * weights.T @ d_sums


def _centred(features: Array) -> Array:
    """With a row of ones first, and stretched by the inverse of the logistic function's slope."""
    return np.vstack([np.ones(features.shape[1]), 4 * features - 2])


def silu(features: Array) -> Array:
    return features * expit(features)


def _one_per_qubit(features: Array) -> Array:
    return features[np.arange(N_QUBITS) % len(features)]
