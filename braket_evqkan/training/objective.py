"""A model's training loss and its exact gradient, as a function of the parameters."""

from collections.abc import Sequence

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.model.model import Penalty
from braket_evqkan.network import Network
from braket_evqkan.network._simd.lanes import WIDTH
from braket_evqkan.network.chunks import map_in_threads
from braket_evqkan.network.network import checked
from braket_evqkan.training.kernels import loss_and_gradient, work_length
from braket_evqkan.training.losses import Loss

# A thread takes this many rows at a time, and up to four times more if the network is small.
_CHUNK_ROWS, _CHUNK_WORK = 2048, 10_000
Chunk = tuple[Array, Array, Array]
Part = tuple[float, Array]


class Objective:
    """Call it with parameters for `(loss, gradient)`; `value` gives the loss alone."""

    def __init__(
        self, networks: Sequence[Network], x: Array, loss: Loss, penalty: Penalty | None = None
    ) -> None:
        self.networks, self.x, self.loss, self.penalty = networks, x, loss, penalty
        first, constants = networks[0], loss.constants
        outputs = [output for network in networks for output in network.outputs]
        # The kernel checks no bounds, and has every network measure what the first one does.
        if (
            outputs != [*first.outputs * len(networks)][: constants.shape[1] - 1]
            or len(outputs) != constants.shape[1] - 1
            or x.shape != (len(loss.targets), first.n_features)
        ):
            raise InputError("The networks, the rows and the loss do not belong together.")
        self._shape = (len(networks) * first.n_params,)
        acceptance_weight = float(penalty.acceptance if penalty else 0)
        self._fixed = (*first.tables, loss.kind, constants, acceptance_weight, len(first.outputs))
        start, x = first.start_states(x), checked("x", x, *x.shape)
        weighted = np.column_stack([loss.weights, loss.targets]).copy()
        size = _CHUNK_ROWS * max(1, min(4, _CHUNK_WORK // first.n_params))
        self._chunks = [
            (start if len(start) == 1 else start[rows], x[rows], weighted[rows])
            for rows in (slice(row, row + size) for row in range(0, len(x), size))
        ]
        lanes = work_length(first.sizes, len(networks), len(first.outputs), weighted.shape[1])
        self._work_length = WIDTH * lanes

    def __call__(self, params: Array) -> tuple[float, Array]:
        return self._total(params, 0, self._shape)

    def value(self, params: Array, samples: int = 0) -> float:
        """With `samples`, splines are read at the nearest of that many points, as in the paper."""
        return self._total(params, samples, (0,))[0]

    def _total(self, params: Array, samples: int, wanted: tuple[int]) -> tuple[float, Array]:
        params = checked("params", params, *self._shape)
        value, gradient = self.penalty(params) if self.penalty else (0.0, np.zeros(wanted))
        gradient = gradient[: wanted[0]]

        def part(chunk: Chunk) -> Part:
            # Sparing the first chunk an array of its own matters when there is no other.
            own = gradient if chunk is self._chunks[0] else np.zeros(wanted)
            work = np.empty(self._work_length)
            return loss_and_gradient(*self._fixed, *chunk, params, samples, own, work), own

        for more, own in map_in_threads(part, self._chunks):
            value += more
            if own is not gradient:
                gradient += own
        return value, gradient
