"""How far a step may go. The exact engine tells for free what a step does to the outputs."""

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.training.device.plan import Course
from braket_evqkan.training.objective import Objective, evaluate

PROBED_ROWS = 256
PROBES = 4
PROBE_SIZE = 1e-2
# Changes of the outputs, as a root mean square. Each pair is for a trained model, in units of its
# outputs' spread, and for one from scratch. First, what a step of random signs may do:
RANDOM_MOVES = {"adam": (0.005, 0.02), "spsa": (0.005, 0.012), "cobyla": (0.1, 0.3)}
LARGEST_MOVES = (0.03, 0.2)
MIN_SPREAD = 0.1
MIN_RESPONSE = 0.05
# SPSA's two sides must differ by more than the shot noise, whatever the spread.
PERTURBATION_MOVES = (0.05, 0.1)


class StepSizes:
    """`rate` is the first step in each coefficient, and `perturbation` SPSA's."""

    def __init__(
        self, exact: Objective, start: Array, course: Course, learning_rate: float | None
    ) -> None:
        self._networks, self._x = exact.networks, exact.x[:: -(-len(exact.x) // PROBED_ROWS)]
        scratch = not course.warm_start
        outputs = self._outputs(start)
        spread = 1.0 if scratch else max(_rms(outputs - outputs.mean(axis=0)), MIN_SPREAD)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, len(start)))
        moved = np.array([self._outputs(start + PROBE_SIZE * each) for each in signs])
        response = max(_rms(moved - outputs) / PROBE_SIZE, MIN_RESPONSE)
        self.rate = learning_rate or RANDOM_MOVES[course.optimizer][scratch] * spread / response
        if scratch and course.optimizer == "cobyla" and self._networks[0].activation == "acos":
            self.rate = learning_rate or 1.0  # SciPy's default, which the paper uses.
        self.perturbation = PERTURBATION_MOVES[scratch] / response
        self._largest = None if learning_rate else LARGEST_MOVES[scratch] * spread

    def move(self, params: Array, direction: Array, share: float) -> Array:
        """Take `share` of a full step, shortened if it would change the outputs too much."""
        step = self.rate * direction
        if self._largest:
            change = _rms(self._outputs(params + step) - self._outputs(params))
            step *= self._largest / max(change, self._largest)
        return params + share * step

    def _outputs(self, params: Array) -> Array:
        return evaluate(self._networks, params, self._x)[0]


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
