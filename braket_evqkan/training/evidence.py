"""The second step of training, where little noise is left: Gauss–Newton on some rows, along with
the prior and the noise that they show."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.model import evaluate
from braket_evqkan.model.related import TrainingRows, correlation, discounted
from braket_evqkan.training.free_head import FreeHead
from braket_evqkan.training.gauss_newton import (
    LARGEST_TURN,
    Jacobian,
    Point,
    Posterior,
    exact_slopes,
    learned_noise,
)
from braket_evqkan.training.prior import Prior

# Shares of a step to try, and what success with each does to the damping.
_TRIALS, _FAILURE = ((1.0, 0.3), (0.5, 1.5), (0.2, 4.0)), 10.0
_PROBE = 0.1  # The share of a step at which its curve is measured.
_FALL = 0.3  # The noise falls no faster than to this share a step.
# The prior spreads of a head's free figures. Where its ends lie is left to the last step.
_FREE_SPREADS = np.array([[1e-6], [1e-6], [0.5], [1.0]])
# A steeper head would let every amplitude shrink. Occam's factor charges the log of that steepness
# once for each determined parameter, and half as much again keeps runs cheap.
OCCAM = 1.5
# An output is a ratio over the acceptance, so a fit can gain precision by letting both vanish.
# A run's price grows with 1/acceptance². Far beyond this mean, the last step finds no way back.
_DEAREST = 100


@dataclass(frozen=True, eq=False)
class Fit:
    """Where training stands on `rows`. The figures of `point` move the `head`.

    `noise` is each target's, as a share of its variance, and `sharing` its correlation within a
    group of rows. `determined` is the number of parameters that the rows determine. A fit
    `for_shots` keeps an acceptance that can be run.
    """

    prior: Prior
    point: Point
    head: FreeHead
    rows: TrainingRows
    noise: Array
    sharing: float = 1.0
    for_shots: bool = False
    damping: float = 1.0
    determined: float = 0.0

    @property
    def weights(self) -> Array:
        return discounted(self.rows.weights, self.rows.groups, self.sharing)

    @property
    def params(self) -> Array:
        return self.prior.params(self.point.amplitudes)

    def head_at(self, point: Point) -> FreeHead:
        return self.head.moved(point.figures * self._spreads)

    def at(self, point: Point) -> tuple[Array, Array]:
        """The residuals `[row, target]` there, with a variance of 1, and the acceptance."""
        outputs, acceptance = self._evaluate(point)
        missed = self.head.standardised(self.rows.y) - self.head_at(point)(outputs).values
        return missed * self._scales, acceptance

    @property
    def loss(self) -> float:
        """Half the mean squared error over the variance."""
        return float(np.sum(self.at(self.point)[0] ** 2 * self.noise) / self.weights.sum() / 2)

    def linearised(self) -> Posterior:
        head, outputs = self.head_at(self.point), self._evaluate(self.point)[0]
        layers = exact_slopes(self.prior.networks, self.params, self.rows.x)
        own = np.eye(len(self.noise))
        gains = (head(outputs).slopes * self._scales)[..., None] * own
        extra = np.einsum("fro,op->rofp", head.free_slopes(outputs) * self._scales, own)
        extra = extra.reshape(outputs.size, -1) * self._spreads
        return Posterior(self.prior, Jacobian(self.prior, layers, gains), extra)

    def _evaluate(self, point: Point) -> tuple[Array, Array]:
        return evaluate(self.prior.networks, self.prior.params(point.amplitudes), self.rows.x)

    def stepped(self) -> Self:
        """One damped step, bent along the valley (Transtrum and Sethna, arXiv:1201.5885), and then
        one update of the prior and the noise."""
        start, posterior = self.point, self.linearised()
        missed = self.at(start)[0].ravel()
        steeper = self.head_at(start).steepness()[1].ravel() * self._spreads
        tilt = OCCAM * self.determined * steeper
        tilted = Point(start.amplitudes, start.figures + tilt)
        step = posterior.step(tilted, missed, self.damping) + tilted * -1
        excess = max(posterior.jacobian.turn(step.amplitudes) / LARGEST_TURN, 1)
        step *= 1 / excess
        rise = missed - self.at(start + step * _PROBE)[0].ravel()
        bend = posterior.solve((posterior.push(step) - rise / _PROBE) / _PROBE, self.damping)

        def cost(point: Point) -> tuple[float, float]:
            """How far the price of a run is out of bounds, which counts first, and the loss."""
            (missed, acceptance), figures = self.at(point), point.figures
            size = np.sum(self.prior.whitened(point.amplitudes) ** 2) + figures @ figures
            too_dear = max(np.mean(acceptance**-2) - _DEAREST, 0) if self.for_shots else 0
            return float(too_dear), float((np.sum(missed**2) + size) / 2 + tilt @ figures)

        trials = [
            (start + step * t + bend * b, change) for t, change in _TRIALS for b in (t * t, 0)
        ]
        reached, change = min([(start, _FAILURE), *trials], key=lambda each: cost(each[0]))
        by_wave, by_kind = posterior.determined
        prior = self.prior.updated(reached.amplitudes, by_wave, by_kind)
        damping = np.clip(self.damping * change * (excess if self.determined else 1), 0.01, 1e8)
        fit = replace(self, prior=prior, point=reached, damping=damping, determined=by_kind.sum())
        return fit._with_its_noise()

    def _with_its_noise(self) -> Self:
        missed = self.at(self.point)[0] / np.sqrt(self.weights)[:, None]
        fit = replace(self, sharing=correlation(missed, self.rows.groups))
        squares, rows = fit.weights @ missed**2, fit.weights.sum()
        return replace(fit, noise=learned_noise(self.noise, squares, rows, self.determined, _FALL))

    @property
    def _scales(self) -> Array:
        return np.sqrt(self.weights[:, None] / self.noise)

    @property
    def _spreads(self) -> Array:
        return (_FREE_SPREADS + 0 * self.head.free).ravel()
