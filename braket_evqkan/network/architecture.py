"""A network's shape: what it reads, how its angles are wired, and what it measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_choice, require_count
from braket_evqkan.network._simd.lanes import WIDTH
from braket_evqkan.network._simd.layout import Sizes
from braket_evqkan.network.splines import ORDER
from braket_evqkan.paulis import PauliSum

ENTRY = np.dtype([("observable", "i4"), ("row", "i2"), ("column", "i2"), ("weight", "f8")])

# How many features each start state reads for each qubit.
FEATURES_PER_QUBIT = {"uniform": 0, "ry": 1, "ry_rx": 2}
MIN_QUBITS, MAX_QUBITS = 2, 6
MAX_LAYERS = 1_000
MAX_FEATURES = 10_000
MAX_SPLINES = 256
MAX_PARAMS = 5_000_000
WIRINGS = ("dense", "row", "column")
ACTIVATIONS = ("linear", "acos", "given")


def parity_string(subset: int, n_qubits: int) -> str:
    """`Z0·Z_S`, where bit `b` of `subset` says whether work qubit `1 + b` is in `S`."""
    return "Z" + "".join("IZ"[subset >> bit & 1] for bit in range(n_qubits - 1))


def sparse_entries(observables: Sequence[PauliSum], n_amplitudes: int) -> Array:
    """Each observable as a real symmetric matrix on a state's real, then imaginary, parts."""
    entries = []
    for number, observable in enumerate(observables):
        for weight, string in observable.terms:
            size = 2 ** len(string)
            flipped = sum(1 << qubit for qubit, p in enumerate(string) if p in "XY")
            signed = sum(1 << qubit for qubit, p in enumerate(string) if p in "YZ")
            for column in range(size):
                row = column ^ flipped
                value = weight * 1j ** string.count("Y") * (-1) ** (column & signed).bit_count()
                entries += [
                    (number, row, column, value.real),
                    (number, row + size, column + size, value.real),
                    (number, row + size, column, value.imag),
                    (number, row, column + size, -value.imag),
                ]
    return np.array([e for e in entries if e[3] and max(e[1:3]) < n_amplitudes], dtype=ENTRY)


def value_range(observable: PauliSum, n_amplitudes: int) -> tuple[float, float]:
    """The least and greatest expectation value, over real states if there is no imaginary part."""
    entries, matrix = sparse_entries([observable], n_amplitudes), np.zeros((n_amplitudes,) * 2)
    np.add.at(matrix, (entries["row"], entries["column"]), entries["weight"])
    low, *_, high = np.linalg.eigvalsh(matrix)
    return float(low), float(high)


@dataclass(frozen=True)
class Architecture:
    """Parameters are one flat array, ordered by layer, group, spline and slot.

    With `dense` wiring, group `g` reads feature `g` and slot `i·K + j` feeds `θ[i, j]`. With `row`
    wiring group `i` has slots `j`, and with `column` wiring group `j` has slots `i`; there group
    `g` reads feature `g` modulo the number of features.

    With the activation `given` there are no splines and no parameters: a row's features are the
    angles of all its layers, in radians, and nothing is measured between the layers.
    """

    n_qubits: int
    n_layers: int
    n_features: int
    n_splines: int
    start: str
    activation: str
    wiring: str
    outputs: tuple[PauliSum, ...]

    def __post_init__(self) -> None:
        for name, low, high in [
            ("n_qubits", MIN_QUBITS, MAX_QUBITS),
            ("n_layers", 1, MAX_LAYERS),
            ("n_features", 1, MAX_FEATURES),
            ("n_splines", ORDER, MAX_SPLINES),
        ]:
            object.__setattr__(self, name, require_count(name, getattr(self, name), low, high))
        require_choice("start", self.start, FEATURES_PER_QUBIT)
        require_choice("activation", self.activation, ACTIVATIONS)
        require_choice("wiring", self.wiring, WIRINGS)
        if any(len(s) != self.n_qubits for output in self.outputs for _, s in output.terms):
            raise InputError(f"Every Pauli string needs {self.n_qubits} letters, one a qubit.")
        if self.takes_angles and (self.start, self.wiring, self.n_features) != (
            "uniform", "dense", self.n_layers * self.n_indices**2,
        ):  # fmt: skip
            raise InputError("Given angles need the uniform start, and one feature for each angle.")
        read = max(self.n_indices, self.n_qubits * FEATURES_PER_QUBIT[self.start])
        if self.wiring != "dense" and self.n_features > read:
            raise InputError(
                f"With {self.wiring} wiring, {self.n_qubits} qubits read {read} features, and the "
                f"data has {self.n_features}. Use wiring='dense', more qubits or fewer features."
            )
        if self.n_params > MAX_PARAMS:
            raise InputError(
                f"This network would have {self.n_params:,} parameters, and the limit is "
                f"{MAX_PARAMS:,}. Use fewer qubits, layers, splines or features."
            )

    @property
    def n_indices(self) -> int:
        """`K`: a layer is a `K × K` grid of rotations."""
        return 1 << (self.n_qubits - 1)

    @property
    def takes_angles(self) -> bool:
        return self.activation == "given"

    @property
    def round_depths(self) -> range:
        """The layers in each round's circuits. Every round but the last measures features."""
        return range(self.n_layers if self.takes_angles else 1, self.n_layers + 1)

    @property
    def n_slots(self) -> int:
        return self.n_indices**2 if self.wiring == "dense" else self.n_indices

    @cached_property
    def n_params(self) -> int:
        if self.takes_angles:
            return 0
        n_groups = len(self.group_features(0)) + (self.n_layers - 1) * len(self.group_features(1))
        return n_groups * self.n_splines * self.n_slots

    @cached_property
    def feature_paulis(self) -> tuple[str, ...]:
        """The strings `P` that give a later layer its features, `(⟨P⟩ + 1) / 2`."""
        n = self.n_qubits
        if self.takes_angles:
            return ()
        if self.start == "uniform":
            return tuple(parity_string(subset, n) for subset in range(self.n_indices))
        # A real state has ⟨Y⟩ = 0, so Y is read only where the start state has an Rx.
        letters = "ZY"[: FEATURES_PER_QUBIT[self.start]]
        strings = ["I" * q + letter + "I" * (n - 1 - q) for q in range(n) for letter in letters]
        return tuple(strings[: self.n_features])

    def layer_features(self, layer: int) -> int:
        if self.takes_angles:
            return self.n_slots
        return len(self.feature_paulis) if layer else self.n_features

    def group_features(self, layer: int = 0) -> Array:
        """The feature that each of a layer's groups reads."""
        n_features = self.layer_features(layer)
        return np.arange(n_features if self.wiring == "dense" else self.n_indices) % n_features

    def coefficients(self, params: Array, layer: int) -> Array:
        """A view of one layer's parameters as `[group, spline, slot]`."""
        groups = params.reshape(-1, self.n_splines, self.n_slots)
        first, later = len(self.group_features(0)), len(self.group_features(1))
        return groups[first + (layer - 1) * later :][:later] if layer else groups[:first]

    def n_terms(self, layer: int) -> int:
        summed_last = self.wiring == "dense" and self.activation == "acos"
        return self.n_indices**2 * (self.layer_features(layer) if summed_last else 1)

    @cached_property
    def sizes(self) -> Sizes:
        return self._lay_out(pulls_x=False)

    @cached_property
    def sizes_with_d_x(self) -> Sizes:
        """A roomier layout, which training does not need, for derivatives in the features."""
        return self._lay_out(pulls_x=True)

    def _lay_out(self, pulls_x: bool) -> Sizes:
        k, first, later = self.n_indices, self.layer_features(0), self.layer_features(1)
        n_amplitudes = 4 * k if self.start == "ry_rx" else 2 * k
        span = -(-self.n_slots // WIDTH)
        features_at = n_amplitudes + 2
        d_features_at = features_at + max(first, later)
        rotors_at = d_features_at + (max(first, later) if pulls_x else later)
        terms_at = rotors_at + 2 * k * k
        # Terms are written a whole `WIDTH` at a time.
        record = terms_at + max(self.n_terms(0), self.n_terms(1)) + span * WIDTH - self.n_slots
        group_stride, slot_stride = {"dense": (0, 1), "row": (k, 1), "column": (1, k)}[self.wiring]
        return Sizes(
            n_layers=self.n_layers,
            n_indices=k,
            n_amplitudes=n_amplitudes,
            n_splines=self.n_splines,
            n_slots=self.n_slots,
            span=span,
            first_features=first,
            later_features=later,
            dense=self.wiring == "dense",
            acos=self.activation == "acos",
            given=self.takes_angles,
            pulls_x=pulls_x,
            group_stride=group_stride,
            slot_stride=slot_stride,
            n_coefficients=self.n_params // self.n_slots * span,
            features_at=features_at,
            d_features_at=d_features_at,
            rotors_at=rotors_at,
            terms_at=terms_at,
            record=record,
            block=self.n_layers * record + n_amplitudes,
            scratch=2 * n_amplitudes + k * k + 3 * WIDTH * (span + 1) + self.n_splines,
        )


def encoding_angles(start: str, n_qubits: int, x: Array) -> Array:
    """The `Ry` and `Rx` angles as `[row, qubit, 2]`. Feature numbers wrap round."""
    angles = np.zeros((len(x), n_qubits, 2))
    count = FEATURES_PER_QUBIT[start]
    if count:
        read = x[:, np.arange(n_qubits * count) % x.shape[1]]
        angles[:, :, :count] = np.arccos(2 * read - 1).reshape(len(x), n_qubits, count)
    else:
        angles[:, 1:, 0] = np.pi / 2
    return angles


def product_states(angles: Array) -> Array:
    """The product states, as `[row, amplitude]`: all real parts, then all imaginary parts."""
    cos_y, cos_x = np.cos(angles.T / 2)
    sin_y, sin_x = np.sin(angles.T / 2)
    zero, one = cos_x * cos_y - 1j * sin_x * sin_y, cos_x * sin_y - 1j * sin_x * cos_y
    state = np.ones((1, len(angles)), complex)
    for qubit in range(angles.shape[1]):
        state = np.concatenate([state * zero[qubit], state * one[qubit]])
    return np.concatenate([state.real, state.imag]).T.copy()


def pull_start(start: str, n_qubits: int, x: Array, d_states: Array) -> Array:
    """The adjoint, in `x`, of the start states that encode it."""
    angles, d_x = encoding_angles(start, n_qubits, x), np.zeros(x.shape)
    count = FEATURES_PER_QUBIT[start]
    # At exactly 0 and 1 the encoding's slope is infinite, and is taken as zero.
    root = np.sqrt(x * (1 - x))
    slopes = np.divide(-1, root, out=np.zeros(x.shape), where=root > 0)
    for number in range(n_qubits * count):
        turned = angles.copy()
        turned[:, number // count, number % count] += np.pi  # R'(a) = R(a + π) / 2.
        moved = product_states(turned)[:, : d_states.shape[1]] / 2
        d_x[:, number % x.shape[1]] += np.vecdot(moved, d_states)
    return d_x * slopes
