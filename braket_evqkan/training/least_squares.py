"""Levenberg–Marquardt for any circuit with one output, under a prior that the evidence sizes.

It trains the methods that EVQKAN is compared with. The targets have mean 0 and variance 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np
from scipy.linalg import qr_multiply

from braket_evqkan.arrays import Array
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.training.gauss_newton import Ridge

# Targets per unit of output. A larger gain is easier to fit, and magnifies a device's noise.
GAINS = (2.5, 5.0)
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


_Circuit = TypeVar("_Circuit", bound=Circuit)


@dataclass(frozen=True, eq=False)
class Descent(Generic[_Circuit]):
    """Where a fit of `gain · output + constant` to the `targets` stands.

    The parameters come in blocks, each `centre + basis @ amplitudes`, and the loss is the sum of
    the squared misses and `ridge` times the squared amplitudes. `determined` is the number of
    parameters that the rows determine.
    """

    circuit: _Circuit
    targets: Array
    gain: float
    centre: Array
    basis: Array
    amplitudes: Array
    ridge: float = 10.0
    damping: float = 10.0
    determined: float = 0.0

    @property
    def params(self) -> Array:
        return self.centre + (self.amplitudes.reshape(-1, len(self.basis)) @ self.basis.T).ravel()

    def misses(self) -> Array:
        misses = self.targets - self.gain * self.circuit.outputs(self.params)
        return misses - misses.mean()

    def line(self) -> tuple[float, float]:
        """The slope and the offset that best turn measured outputs into targets.

        The slope is at most `gain`: a steeper one would undo the prior.
        """
        outputs = self.circuit.outputs(self.params)
        slope = np.mean(self.targets * outputs) / (outputs.var() + self._shot_variance() + 1e-12)
        slope = float(np.clip(slope, -self.gain, self.gain))
        return slope, -slope * float(outputs.mean())

    def expected_error(self) -> float:
        """On new rows, by generalised cross-validation, with the noise of the planned shots."""
        free = max(1 - (self.determined + 1) / len(self.targets), 1e-3)
        return float(np.mean(self.misses() ** 2)) / free**2 + self.gain**2 * self._shot_variance()

    def _shot_variance(self) -> float:
        kept = (Hyperparameters.planned_shots or 1) * self.circuit.acceptance(self.params)
        return float(np.mean((1 - self.circuit.outputs(self.params) ** 2) / np.maximum(kept, 1)))

    def advanced(self, steps: int) -> Self:
        misses = self.misses()
        for _ in range(steps):
            self, misses = self._stepped(misses)
        return self

    def _stepped(self, misses: Array) -> tuple[Self, Array]:
        """One damped step, and then MacKay's update of the ridge."""
        slopes = self.circuit.jacobian(self.params).reshape(-1, len(self.basis)) @ self.basis
        slopes = self.gain * slopes.reshape(len(misses), -1)
        slopes -= slopes.mean(axis=0)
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
