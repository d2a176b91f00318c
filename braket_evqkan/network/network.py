"""The exact network on arrays of rows: outputs, acceptance, angles and adjoints."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.network import splines
from braket_evqkan.network._simd import kernels
from braket_evqkan.network._simd.lanes import WIDTH
from braket_evqkan.network._simd.layout import Sizes
from braket_evqkan.network.architecture import (
    MAX_FEATURES,
    MAX_QUBITS,
    MIN_QUBITS,
    Architecture,
    encoding_angles,
    product_states,
    pull_start,
    sparse_entries,
)
from braket_evqkan.network.chunks import map_chunks
from braket_evqkan.paulis import PauliSum

_TAPE_BYTES = 1 << 21


class Network(Architecture):
    """An architecture with its engine. Features `x` are `[row, feature]` in [0, 1]."""

    @classmethod
    def of_angles(cls, n_qubits: int, n_layers: int, outputs: tuple[PauliSum, ...]) -> "Network":
        """A network whose features are its angles: `θ[row, layer, i, j]`, each row flattened."""
        each = 4 ** (require_count("n_qubits", n_qubits, MIN_QUBITS, MAX_QUBITS) - 1)
        n_angles = each * require_count("n_layers", n_layers, 1, MAX_FEATURES // each)
        shape = (n_qubits, n_layers, n_angles, splines.ORDER)
        return cls(*shape, "uniform", "given", "dense", outputs)

    @cached_property
    def chunk_rows(self) -> int:
        """Rows whose tape stays in the cache, yet enough to pay for copying the parameters."""
        blocks = max(_TAPE_BYTES // (8 * WIDTH), 32 * self.sizes.n_coefficients) // self.sizes.block
        return WIDTH * max(1, min(blocks, 1024, 32 * _TAPE_BYTES // (8 * WIDTH * self.sizes.block)))

    def start_angles(self, x: Array) -> Array:
        """The start state's `Ry` and `Rx` angles, as `[row, qubit, 2]`."""
        return encoding_angles(self.start, self.n_qubits, x)

    def start_states(self, x: Array) -> Array:
        """As `[row, amplitude]`, or one row if all start alike."""
        if self.start == "uniform":
            return self._uniform_state
        return product_states(self.start_angles(x))[:, : self.sizes.n_amplitudes].copy()

    def forward(
        self,
        params: Array,
        x: Array,
        features: Array | None = None,
        *,
        taped: bool = True,
        with_d_x: bool = False,
    ) -> "Pass":
        """Take rows through the network, keeping a tape for `backward`: see `chunk_rows`.

        Measured `features`, as `[row, layer - 1, feature]`, replace the exact ones.
        `with_d_x` lets the pass give derivatives in `x`.
        """
        s, n_rows = self.sizes_with_d_x if with_d_x else self.sizes, len(x)
        x = checked("x", x, n_rows, self.n_features)
        shape = (n_rows, self.n_layers - 1, s.later_features)
        if self.takes_angles:  # The kernels read the first layer's from the start of each row.
            features = x[:, self.n_slots :].reshape(shape)
        later = np.empty(shape) if features is None else checked("features", features, *shape)
        outputs, acceptance = np.empty((n_rows, len(self.outputs))), np.empty((n_rows, s.n_layers))
        tape = _tape(s, n_rows if taped else 1)
        kernels.forward(
            s, *self.tables[1:], self._params(params), self.start_states(x), x,
            features is not None, later.reshape(n_rows, shape[1] * shape[2]), outputs, acceptance,
            tape, taped, self._work(),
        )  # fmt: skip
        return Pass(self, outputs, acceptance, later, tape if taped else None, s, x)

    def evaluate(self, params: Array, x: Array) -> tuple[Array, Array]:
        """Outputs as `[row, output]`, and each row's acceptance, for any number of rows."""
        outputs, acceptance = np.empty((len(x), len(self.outputs))), np.empty(len(x))

        def fill(rows: slice) -> None:
            result = self.forward(params, x[rows], taped=False)
            outputs[rows], acceptance[rows] = result.outputs, result.acceptance

        list(map_chunks(fill, len(x), self.chunk_rows))
        return outputs, acceptance

    def angles(self, params: Array, x: Array) -> Array:
        """`θ` as `[row, layer, i, j]`, with exact features between the layers."""
        if self.takes_angles:
            return self.round_angles(params, 0, x)
        inputs = [x, *self.forward(params, x, taped=False).features.swapaxes(0, 1)]
        return np.stack([self.layer_angles(params, *each) for each in enumerate(inputs)], axis=1)

    def round_angles(self, params: Array, number: int, features: Array) -> Array:
        """`θ[row, layer, i, j]` of the layers that a round adds: see `round_depths`."""
        if not self.takes_angles:
            return self.layer_angles(params, number, features)[:, None]
        x = checked("x", features, len(features), self.n_features)
        return x.reshape(len(x), self.n_layers, self.n_indices, self.n_indices).copy()

    def states(self, params: Array, x: Array) -> Array:
        """The postselected states as `[row, amplitude]`, each with its acceptance as its norm²."""
        return postselected_states(self.start_angles(x), self.angles(params, x))

    def layer_angles(self, params: Array, layer: int, features: Array) -> Array:
        """One layer's `θ` as `[row, i, j]`, from that layer's features."""
        layer, x = self._layer_inputs(layer, features)
        k = self.n_indices
        terms = np.empty((len(x), self.n_terms(layer)))
        kernels.layer_terms(
            *self.tables[:2], self._params(params), layer, x, terms,
            _tape(self.sizes, 1), self._work(),
        )  # fmt: skip
        if self.activation == "acos":
            terms = 2 * np.arccos(terms).reshape(len(x), terms.shape[1] // k**2, k * k).sum(axis=1)
        grid = terms.reshape(len(x), k, k)
        return grid.swapaxes(1, 2).copy() if self.wiring == "column" else grid

    def pull_angles(
        self, params: Array, layer: int, features: Array, d_angles: Array
    ) -> tuple[Array, Array]:
        """The adjoint of `layer_angles`: in all parameters, and in a later layer's features."""
        layer, x = self._layer_inputs(layer, features)
        k = self.n_indices
        flat = checked("d_angles", d_angles, len(x), k, k).reshape(len(x), k * k)
        d_params, d_x = np.zeros(self.n_params), np.zeros(x.shape)
        kernels.pull_angles(
            *self.tables[:2], self._params(params), layer, x, flat, d_params, d_x,
            _tape(self.sizes, 1), self._work(),
        )  # fmt: skip
        return d_params, d_x

    def spline_curves(self, params: Array, layer: int, grid: Array) -> Array:
        """A layer's raw splines at the points of `grid`, as `[group, point, slot]`."""
        return splines.basis(grid, self.n_splines) @ self.coefficients(params, layer)

    @cached_property
    def tables(self) -> tuple[Sizes, Array, Array, Array]:
        """The first four arguments of the kernels."""
        features = [PauliSum(((1.0, string),)) for string in self.feature_paulis]
        entries = [
            sparse_entries(sums, self.sizes.n_amplitudes) for sums in (features, self.outputs)
        ]
        return self.sizes, splines.unclamping(self.n_splines), entries[0], entries[1]

    @cached_property
    def _uniform_state(self) -> Array:
        state = product_states(self.start_angles(np.empty((1, 0))))
        return state[:, : self.sizes.n_amplitudes].copy()

    @cached_property
    def _work_length(self) -> int:
        return WIDTH * (self.sizes.n_coefficients + self.sizes.scratch + len(self.outputs) + 1)

    def _work(self) -> Array:
        return np.empty(self._work_length)

    def _params(self, params: Array) -> Array:
        return checked("params", params, self.n_params)

    def _layer_inputs(self, layer: int, features: Array) -> tuple[int, Array]:
        layer = require_count("layer", layer, 0, self.n_layers - 1)
        return layer, checked("features", features, len(features), self.layer_features(layer))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # Cached tables stay out of copies: joblib would hand them to its workers read-only.
        return Network, tuple(getattr(self, name) for name in self.__dataclass_fields__)


class Pass(NamedTuple):
    """What a forward pass found, and the way back."""

    network: Network
    outputs: Array
    layer_acceptance: Array
    features: Array
    tape: Array | None
    sizes: Sizes
    x: Array

    @property
    def acceptance(self) -> Array:
        acceptance = self.layer_acceptance[:, 0]
        for layer in range(1, self.network.n_layers):  # Far quicker than prod on a short axis.
            acceptance = acceptance * self.layer_acceptance[:, layer]
        return acceptance

    def backward(
        self, d_outputs: Array, d_log_acceptance: Array | None = None
    ) -> tuple[Array, Array]:
        """Total derivatives in the parameters, and in each row's features between the layers."""
        unwanted = np.empty((len(self.x), 0))
        return self._pull(d_outputs, d_log_acceptance, unwanted, unwanted)

    def backward_to_x(
        self, d_outputs: Array, d_log_acceptance: Array | None = None
    ) -> tuple[Array, Array]:
        """Total derivatives in the parameters, and in each row of `x`."""
        network, s, n_rows = self.network, self.sizes, len(self.x)
        if not s.pulls_x:
            raise InputError("This pass has no derivatives in x. Call forward with with_d_x=True.")
        encoded = network.start != "uniform"
        d_x = np.empty((n_rows, s.first_features))
        d_start = np.empty((n_rows, s.n_amplitudes if encoded else 0))
        d_params, d_later = self._pull(d_outputs, d_log_acceptance, d_x, d_start)
        if encoded:
            d_x += pull_start(network.start, network.n_qubits, self.x, d_start)
        if network.takes_angles:
            d_x = np.hstack([d_x, *d_later.swapaxes(0, 1)])
        return d_params, d_x

    def _pull(
        self, d_outputs: Array, d_log_acceptance: Array | None, d_x: Array, d_start: Array
    ) -> tuple[Array, Array]:
        network, n_rows = self.network, len(self.outputs)
        if self.tape is None:
            raise InputError("This pass kept no tape. Call forward with taped=True.")
        if d_log_acceptance is None:
            d_log_acceptance = np.zeros(n_rows)
        shape = self.features.shape
        d_params, d_features = np.zeros(network.n_params), np.empty((n_rows, shape[1] * shape[2]))
        d_log = checked("d_log_acceptance", d_log_acceptance, n_rows).reshape(-1, 1)
        kernels.backward(
            self.sizes, *network.tables[1:], self.tape,
            checked("d_outputs", d_outputs, *self.outputs.shape), d_log,
            d_params, d_features, d_x, d_start, network._work(),
        )  # fmt: skip
        return d_params, d_features.reshape(shape)


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    network: Network
    params: Array


def postselected_states(start_angles: Array, angles: Array) -> Array:
    """The state after layers with the given `[row, layer, i, j]` angles, as `[row, amplitude]`.

    Its norm² is the acceptance, and bit `q` of an amplitude's index is work qubit `q`.
    """
    n_rows, n_qubits, _ = start_angles.shape
    network = _angles_only(n_qubits)
    n_layers, k = angles.shape[1], network.n_indices
    flat = checked("angles", angles, n_rows, n_layers, k, k).reshape(n_rows, n_layers * k * k)
    states = product_states(start_angles)
    kernels.evolve(network.sizes, flat, states, _tape(network.sizes, 1))
    return states[:, : 2 * k] + 1j * states[:, 2 * k :]


@cache
def _angles_only(n_qubits: int) -> Network:
    """A network whose terms are its angles, and whose states are complex."""
    return Network(n_qubits, 1, 1, splines.ORDER, "ry_rx", "linear", "dense", ())


def _tape(s: Sizes, n_rows: int) -> Array:
    return np.empty(WIDTH * (s.n_coefficients + -(-n_rows // WIDTH) * s.block + 1))


def checked(name: str, array: Array, *shape: int) -> Array:
    """The kernels check no bounds, and would compile again for any other kind of array."""
    array = np.ascontiguousarray(array, np.float64)
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}.")
    return array if array.flags.writeable else array.copy()
