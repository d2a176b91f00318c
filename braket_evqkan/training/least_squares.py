"""Levenberg–Marquardt for any circuit with one output, under a prior that the evidence sizes.

It trains the methods that EVQKAN is compared with. The targets have variance 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy.linalg import qr_multiply
from scipy.optimize import minimize_scalar

from braket_evqkan.arrays import Array
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.training.gauss_newton import Ridge

# Targets per unit of output. A larger gain is easier to fit, and magnifies a device's noise.
GAINS = (2.5, 5.0)
NO_BEND = 1e-9
_RETREATS = 8
# The ridge changes by at most this factor a step, so that smooth fits are met first.
_RIDGE_CHANGE = 2.0
_RIDGES = (1e-4, 1e4)


class Circuit(ABC):
    """Some rows' outputs as a function of the parameters."""

    @abstractmethod
    def outputs(self, params: Array) -> Array:
        """`[row]`."""

    @abstractmethod
    def jacobian(self, params: Array) -> Array:
        """`[row, parameter]`."""

    def acceptance(self, params: Array) -> Array | float:
        return 1.0


class Targets(NamedTuple):
    """The `values` to fit, about the pivot of a head that has this `bend` in their units."""

    values: Array
    bend: float = NO_BEND

    @property
    def spread(self) -> float:
        """That of the values before the bend, by which a gain is scaled."""
        return float(np.std(np.arcsinh(self.bend * self.values))) / self.bend or 1.0

    def through(self, raised: Array) -> tuple[Array, Array, float]:
        """The fit of outputs that are `raised` by a gain, its slopes, and its constant.

        The constant gives the fit the mean of the values, which has a closed form.
        """
        turned = self.bend * raised
        odd, even = np.sinh(turned).mean(), np.cosh(turned).mean()
        size = np.sqrt(np.exp(turned).mean() * np.exp(-turned).mean())
        shift = np.arcsinh(self.bend * self.values.mean() / size) - np.arctanh(odd / even)
        return np.sinh(turned + shift) / self.bend, np.cosh(turned + shift), shift / self.bend


_Circuit = TypeVar("_Circuit", bound=Circuit)


@dataclass(frozen=True, eq=False)
class Descent(Generic[_Circuit]):
    """Where a fit of `sinh(bend · (gain · output + constant)) / bend` to the `targets` stands.

    The first `n_plain` parameters are `centre + amplitudes`, and the others come in blocks, each
    `centre + basis @ amplitudes`. The loss is the sum of the squared misses and `ridge` times the
    squared amplitudes. `determined` is the number of parameters that the rows determine.
    """

    circuit: _Circuit
    targets: Targets
    gain: float
    centre: Array
    basis: Array
    amplitudes: Array
    ridge: float = 10.0
    damping: float = 10.0
    determined: float = 0.0
    n_plain: int = 0

    @property
    def params(self) -> Array:
        plain, blocks = np.split(self.amplitudes, [self.n_plain])
        return (
            self.centre + np.r_[plain, (blocks.reshape(-1, len(self.basis)) @ self.basis.T).ravel()]
        )

    def misses(self) -> Array:
        return self.targets.values - self._fit()[0]

    def line(self) -> tuple[float, float]:
        """The slope and the constant that best turn measured outputs into targets.

        The slope is at most the gain: a steeper one would undo the prior.
        """
        outputs, noise = self.circuit.outputs(self.params), self._shot_variances()

        def error(slope: float) -> float:
            fit, steepness, _ = self.targets.through(slope * outputs)
            return np.mean((self.targets.values - fit) ** 2 + (slope * steepness) ** 2 * noise)

        slope = float(minimize_scalar(error, bounds=(-self._slope, self._slope)).x)
        return slope, self.targets.through(slope * outputs)[2]

    def expected_error(self) -> float:
        """On new rows, by generalised cross-validation, with the noise of the planned shots."""
        (fit, steepness, _), values = self._fit(), self.targets.values
        free = max(1 - (self.determined + 1) / len(values), 1e-3)
        noise = (self._slope * steepness) ** 2 * self._shot_variances()
        return float(np.mean((values - fit) ** 2 / free**2 + noise))

    @property
    def _slope(self) -> float:
        return self.gain * self.targets.spread

    def _fit(self) -> tuple[Array, Array, float]:
        return self.targets.through(self._slope * self.circuit.outputs(self.params))

    def _shot_variances(self) -> Array:
        kept = (Hyperparameters.planned_shots or 1) * self.circuit.acceptance(self.params)
        return (1 - self.circuit.outputs(self.params) ** 2) / np.maximum(kept, 1)

    def advanced(self, steps: int) -> Self:
        misses = self.misses()
        for _ in range(steps):
            self, misses = self._stepped(misses)
        return self

    def _stepped(self, misses: Array) -> tuple[Self, Array]:
        """One damped step, and then MacKay's update of the ridge."""
        plain, blocks = np.hsplit(self.circuit.jacobian(self.params), [self.n_plain])
        blocks = (blocks.reshape(-1, len(self.basis)) @ self.basis).reshape(len(misses), -1)
        # The head's slopes follow from the fit, which the misses give.
        steepness = np.hypot(1, self.targets.bend * (self.targets.values - misses))
        slopes = self._slope * np.hstack([plain, blocks])
        slopes = steepness[:, None] * (slopes - np.average(slopes, 0, steepness))
        # With more rows than parameters, a square problem has the same steps.
        wanted, root = misses, np.sqrt(self.ridge)
        if len(slopes) > slopes.shape[1]:
            wanted, slopes = qr_multiply(slopes, misses)
        problem, damping = Ridge(slopes / root), self.damping
        for _ in range(_RETREATS):
            reached = problem.step(self.amplitudes * root, wanted, damping / self.ridge)
            trial = replace(self, amplitudes=reached / root)
            if trial._loss(left := trial.misses()) < self._loss(misses):
                self, misses, damping = trial, left, damping / 2
                break
            damping = min(4 * damping, 1e8)
        determined = problem.n_determined
        noise = misses @ misses / max(len(misses) - 1 - determined, 1)
        ridge = noise * determined / (self.amplitudes @ self.amplitudes + 1e-12)
        ridge = np.clip(ridge, self.ridge / _RIDGE_CHANGE, self.ridge * _RIDGE_CHANGE)
        ridge = float(ridge.clip(*_RIDGES))
        return replace(self, ridge=ridge, damping=damping, determined=determined), misses

    def _loss(self, misses: Array) -> float:
        return float(misses @ misses + self.ridge * self.amplitudes @ self.amplitudes)


def best_of(starts: Iterable[Descent[_Circuit]], steps: int) -> Descent[_Circuit]:
    """Take `steps` steps from each start, drop the worse half, and go on until one is left."""
    left = list(starts)
    while True:
        left = sorted((each.advanced(steps) for each in left), key=Descent.expected_error)
        if len(left) == 1:
            return left[0]
        left = left[: len(left) // 2]
