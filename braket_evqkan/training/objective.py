"""A model's training loss and its exact gradient, as a function of the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.network import Network, Pass
from braket_evqkan.network.chunks import map_chunks
from braket_evqkan.training.losses import Loss


@dataclass(frozen=True)
class Penalty:
    """`½ Σ cᵀ·smoothness[group]·c` over all splines `c`, and the weight of `-log(acceptance)`."""

    smoothness: Array
    acceptance: float

    def __call__(self, params: Array) -> tuple[float, Array]:
        """The smoothness term and its gradient."""
        gradient = (self.smoothness @ params.reshape(*self.smoothness.shape[:2], -1)).ravel()
        return 0.5 * float(params @ gradient), gradient


def param_slices(networks: Sequence[Network]) -> list[slice]:
    """Where each network's parameters lie in a model's flat array."""
    return _slices([network.n_params for network in networks])


def evaluate(networks: Sequence[Network], params: Array, x: Array) -> tuple[Array, Array]:
    """All outputs as `[row, output]`, and acceptance as `[row, network]`."""
    parts = zip(networks, param_slices(networks), strict=True)
    outputs, acceptance = zip(*(n.evaluate(params[own], x) for n, own in parts), strict=True)
    return _side_by_side(outputs), np.stack(acceptance, axis=1)


class Objective:
    """Call it with parameters for `(loss, gradient)`; `value` gives the loss alone."""

    def __init__(
        self, networks: Sequence[Network], x: Array, loss: Loss, penalty: Penalty | None = None
    ) -> None:
        self.networks, self.x, self.loss, self.penalty = networks, x, loss, penalty
        self._params = param_slices(networks)
        self._outputs = _slices([len(network.outputs) for network in networks])
        self._start = networks[0].start_states(x)
        self._chunk_rows = networks[0].chunk_rows
        self._d_log = -penalty.acceptance * loss.weights if penalty else np.zeros(len(x))

    def __call__(self, params: Array) -> tuple[float, Array]:
        params = self._checked(params)

        def chunk(rows: slice) -> tuple[float, Array]:
            passes, value, d_outputs = self._forward(params, rows, taped=True)
            pulled = [
                each.backward(d_outputs[:, own], self._d_log[rows])[0]
                for each, own in zip(passes, self._outputs, strict=True)
            ]
            return value, _side_by_side(pulled)

        parts = map_chunks(chunk, len(self.x), self._chunk_rows)
        value, gradient = self.penalty(params) if self.penalty else next(parts)
        for part, part_gradient in parts:
            value += part
            gradient += part_gradient
        return value, gradient

    def value(self, params: Array, samples: int = 0) -> float:
        """With `samples`, splines are read at the nearest of that many points."""
        params = self._checked(params)

        def chunk(rows: slice) -> float:
            return self._forward(params, rows, taped=False, samples=samples)[1]

        penalty = self.penalty(params)[0] if self.penalty else 0.0
        return sum(map_chunks(chunk, len(self.x), self._chunk_rows), penalty)

    def _forward(
        self, params: Array, rows: slice, *, taped: bool, samples: int = 0
    ) -> tuple[list[Pass], float, Array]:
        start = self._start if len(self._start) == 1 else self._start[rows]
        passes = [
            network.forward(params[own], self.x[rows], start=start, samples=samples, taped=taped)
            for network, own in zip(self.networks, self._params, strict=True)
        ]
        value, d_outputs = self.loss(_side_by_side([each.outputs for each in passes]), rows)
        if self.penalty:
            for each in passes:
                value += float(np.dot(self._d_log[rows], np.log(each.layer_acceptance)).sum())
        return passes, value, d_outputs

    def _checked(self, params: Array) -> Array:
        params, expected = np.asarray(params, dtype=float), (self._params[-1].stop,)
        if params.shape != expected:
            raise InputError(f"params must have shape {expected}, not {params.shape}.")
        return params


def _slices(lengths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def _side_by_side(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.hstack(arrays)
