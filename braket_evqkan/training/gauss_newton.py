"""Gauss–Newton steps under a prior that the evidence sets (Foresee and Hagan, 1997).

`fit`, `tune` and the methods that EVQKAN is compared with all take their steps here. Linearised at
some rows, a model is a Gaussian process. With `Φ` the waves at those rows and `G` the slopes of
their residuals in the angles, a network has the kernel

    A = (Φ·Λ·Φᵀ) ∘ (G·E·Gᵀ)

where `Λ` and `E` are the prior's variances. Cholesky factors of `A + noise` give the step, the
number of parameters that the rows determine, and each row's residual if it had been left out.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.blas import dsymm, dsyrk
from scipy.linalg.lapack import dpotrf, dpotri

from braket_evqkan.arrays import Array
from braket_evqkan.model.model import param_slices
from braket_evqkan.network import Network, splines
from braket_evqkan.paulis import PauliSum
from braket_evqkan.training.prior import Prior

# The noise is at least this share of the kernel's diagonal, or rounding would make it indefinite.
_ROUNDING = 1e-13
# Radians. The cosine's tangent is 6% off at this distance.
LARGEST_TURN = 0.35
# A share of the variance that is not worth removing.
EXACT = 1e-12


@dataclass(frozen=True, eq=False)
class Point:
    """The `amplitudes` of a prior's waves, and any further `figures` over their prior spreads."""

    amplitudes: Array
    figures: Array

    def __add__(self, other: "Point") -> "Point":
        return Point(self.amplitudes + other.amplitudes, self.figures + other.figures)

    def __mul__(self, factor: float) -> "Point":
        return Point(factor * self.amplitudes, factor * self.figures)


_Point = TypeVar("_Point", Point, Array)


class LayerSlopes(NamedTuple):
    """One layer at some rows: its `features`, and `slopes[row, output, i, j]` in its angles.

    The slopes are total ones, with what passes through the features of later layers.
    """

    features: Array
    slopes: Array


def exact_slopes(networks: Sequence[Network], params: Array, x: Array) -> list[LayerSlopes]:
    """For each layer of each network. The outputs are those of all networks."""
    found, n_outputs, first = [], sum(len(network.outputs) for network in networks), 0
    for network, own in zip(networks, param_slices(networks), strict=True):
        angles, there = network.angles(params[own], x), network.forward(params[own], x)
        between = tuple(PauliSum(((0.5, pauli),)) for pauli in network.feature_paulis)
        passes = [
            Network.of_angles(
                network.n_qubits, depth, network.outputs if depth == network.n_layers else between
            ).forward(np.zeros(0), angles[:, :depth].reshape(len(x), -1), with_d_x=True)
            for depth in network.round_depths
        ]
        slopes = np.zeros((len(x), n_outputs, *angles.shape[1:]))
        for output, seed in enumerate(np.eye(len(network.outputs)), first):
            seeds = [np.tile(seed, (len(x), 1))]
            if network.n_layers > 1:
                seeds = [*there.backward(seeds[0])[1].swapaxes(0, 1), *seeds]
            for depth, (one, pulled) in enumerate(zip(passes, seeds, strict=True), 1):
                slopes[:, output, :depth] += one.backward_to_x(pulled)[1].reshape(
                    angles[:, :depth].shape
                )
        inputs = [x, *there.features.swapaxes(0, 1)]
        found += [LayerSlopes(each, slopes[:, :, layer]) for layer, each in enumerate(inputs)]
        first += len(network.outputs)
    return found


class Jacobian:
    """Of some residuals, in the prior's amplitudes. `gains[row, residual, output]` are their
    slopes in the outputs."""

    def __init__(self, prior: Prior, layers: Sequence[LayerSlopes], gains: Array) -> None:
        network, self.shape = prior.networks[0], prior.variances.shape
        blocks, self.parts = iter(prior.blocks), list[tuple[tuple[Array, Array], Array, Array]]()
        for number, (features, slopes) in enumerate(layers):
            slopes = np.einsum("rqo,roij->rqij", gains, slopes).reshape(-1, *slopes.shape[2:])
            read = features[:, network.group_features(number % network.n_layers)]
            by_block = {"dense": [slopes], "row": slopes.swapaxes(0, 1), "column": slopes.T.mT}
            columns = iter(read.T)
            for own, groups in zip(by_block[network.wiring], blocks, strict=False):
                used = prior.sizes[groups] > 0
                waves = [
                    splines.values(next(columns), prior.shapes[group][:, mask])
                    for group, mask in zip(groups, used, strict=True)
                ]
                group, wave = np.nonzero(used)
                turned = own.reshape(len(own), -1) @ prior.directions[0]
                design = np.hstack(waves).repeat(gains.shape[1], axis=0)
                self.parts.append(((groups[group], wave), design, turned))

    def push(self, amplitudes: Array) -> Array:
        """How far the residuals move."""
        return np.sum([np.vecdot(waves @ amplitudes[at], g) for at, waves, g in self.parts], axis=0)

    def turn(self, amplitudes: Array) -> float:
        """The root mean square by which the angles move."""
        return float(np.sqrt(sum(np.mean((w @ amplitudes[at]) ** 2) for at, w, _ in self.parts)))

    def pull(self, residuals: Array) -> Array:
        """The adjoint of `push`."""
        pulled = np.zeros(self.shape)
        for at, waves, slopes in self.parts:
            pulled[at] = waves.T @ (slopes * residuals[:, None])
        return pulled


class Linearised(ABC, Generic[_Point]):
    """A linear problem under a Gaussian prior, whose residuals have a variance of 1.

    `kernel` is the lower triangle of the covariance that the prior gives them.
    """

    def __init__(self, kernel: Array) -> None:
        self._kernel, self._factors = kernel, dict[float, Array]()

    @abstractmethod
    def push(self, point: _Point) -> Array:
        """How far the residuals move."""

    @abstractmethod
    def pull(self, dual: Array) -> _Point:
        """The prior's covariance times the adjoint of `push`."""

    def solve(self, wanted: Array, damping: float = 0) -> _Point:
        """The likeliest point that moves the residuals so, under `1 + damping` times the noise."""
        return self.pull(cho_solve((self._factor(damping), True), wanted, check_finite=False))

    def step(self, start: _Point, missed: Array, damping: float = 0) -> _Point:
        """Where Levenberg's step ends, from a `start` that has these residuals."""
        given_up = start * (1 / (1 + damping))
        return start + given_up * -1 + self.solve(missed + self.push(given_up), damping)

    @property
    def n_determined(self) -> float:
        """How many parameters the rows determine."""
        return len(self._kernel) - float(np.trace(self._inverse))

    def _factor(self, damping: float) -> Array:
        if damping not in self._factors:
            kernel = self._kernel.copy("F")
            diagonal = np.einsum("ii->i", kernel)
            diagonal += 1 + damping + _ROUNDING * diagonal.sum() / np.sqrt(len(diagonal))
            self._factors[damping] = dpotrf(kernel, lower=1, overwrite_a=1, clean=0)[0]
        return self._factors[damping]

    @cached_property
    def _inverse(self) -> Array:
        """Its lower triangle."""
        return dpotri(self._factor(0), lower=1)[0]


class Ridge(Linearised[Array]):
    """For any `slopes[residual, parameter]`, with a prior of variance 1 on each parameter."""

    def __init__(self, slopes: Array) -> None:
        self._slopes = slopes
        super().__init__(_products(slopes))

    def push(self, point: Array) -> Array:
        return self._slopes @ point

    def pull(self, dual: Array) -> Array:
        return dual @ self._slopes


class Posterior(Linearised[Point]):
    """For a network's waves.

    `extra[residual, figure]` are the slopes in any further figures, which have variance 1.
    """

    def __init__(self, prior: Prior, jacobian: Jacobian, extra: Array | None = None) -> None:
        self.prior, self.jacobian = prior, jacobian
        self._products = [
            (
                _products(waves * np.sqrt(prior.sizes[at])),
                _products(slopes * np.sqrt(prior.direction_variances)),
            )
            for at, waves, slopes in jacobian.parts
        ]
        kernel = reduce(np.add, (waves * slopes for waves, slopes in self._products))
        self.extra = np.zeros((len(kernel), 0)) if extra is None else extra
        super().__init__(kernel if extra is None else kernel + _products(extra))

    def push(self, point: Point) -> Array:
        return self.jacobian.push(point.amplitudes) + self.extra @ point.figures

    def pull(self, dual: Array) -> Point:
        return Point(self.prior.variances * self.jacobian.pull(dual), self.extra.T @ dual)

    @cached_property
    def determined(self) -> tuple[Array, Array]:
        """How many parameters the rows determine: for each [group, wave], and for each kind."""
        prior, by_wave, by_direction = self.prior, np.zeros(self.prior.sizes.shape), np.zeros(1)
        for (at, waves, slopes), (of_waves, of_slopes) in zip(
            self.jacobian.parts, self._products, strict=True
        ):
            by_wave[at] = _quadratic(self._inverse * of_slopes, waves) * prior.sizes[at]
            by_direction = by_direction + _quadratic(self._inverse * of_waves, slopes)
        by_kind = np.bincount(prior.directions[1], by_direction * prior.direction_variances, 3)
        return by_wave.clip(0), by_kind.clip(0)

    def left_out(self, residuals: Array, groups: Array, share: float = 1) -> Array:
        """What `residuals[row, target]` would be without that `share` of their group's rows."""
        kept, groups = share * self._inverse, groups.repeat(residuals.shape[1])
        np.einsum("ii->i", kept)[:] += 1 - share
        found = residuals.ravel() / np.diag(kept)
        for group in np.flatnonzero(np.bincount(groups) > 1):
            own = np.flatnonzero(groups == group)
            block = np.tril(kept[np.ix_(own, own)])
            found[own] = np.linalg.solve(block + np.tril(block, -1).T, residuals.flat[own])
        return found.reshape(residuals.shape)


def learned_noise(
    noise: Array, squares: Array, rows: float, determined: float, fall: float
) -> Array:
    """MacKay's update of each target's `noise`, in whose units its residuals have those `squares`.

    It falls no faster than to the share `fall`, so that smooth fits are met first.
    """
    left = max(rows - determined / len(noise), 1)
    return np.maximum(noise * np.maximum(squares / left, fall), EXACT)


def _products(rows: Array) -> Array:
    """The lower triangle of `rows @ rows.T`."""
    return dsyrk(1.0, rows.T, trans=1, lower=1)


def _quadratic(lower: Array, columns: Array) -> Array:
    """`c·M·c` for each column, where `lower` is the lower triangle of the symmetric `M`."""
    return np.einsum("rc,rc->c", dsymm(1.0, lower, columns, lower=1), columns)
