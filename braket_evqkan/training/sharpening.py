"""Going on where what the variational pass has left of a regression is little, or is no noise: with
`evidence.py` on a sample, and then `descent.py` on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.model import Model, evaluate
from braket_evqkan.model.presets import output_ranges
from braket_evqkan.model.related import TrainingRows, discounted
from braket_evqkan.model.target_scale import target_head
from braket_evqkan.progress import progress
from braket_evqkan.training.descent import RunError
from braket_evqkan.training.evidence import Fit
from braket_evqkan.training.free_head import FreeHead
from braket_evqkan.training.gauss_newton import EXACT, Jacobian, Point, Posterior, exact_slopes
from braket_evqkan.training.losses import default_loss
from braket_evqkan.training.prior import PARABOLA, Prior

# Under this share of the variance the posterior is nearly a point, which Gauss–Newton finds.
_LITTLE_NOISE = 0.05
# Misses that agree this well between neighbouring rows are no noise. Most real tables stay
# under this rank correlation.
_AGREEMENT = 0.2
# Where little is left and even that is no noise, Gauss–Newton starts with a tenth of it.
_QUIET = _LITTLE_NOISE / 10
# Where much was left but it was a law, Gauss–Newton leaves well under this share of the misses.
_FAR_BETTER = 0.4
_MOST_STEPS, _FINAL_STEPS = 80, 200
# Gauss–Newton takes the noise to be little for this many steps, or a fast wave would pass for it.
# Then it ends once three steps have changed the loss by less than the share that follows.
_QUIET_STEPS, _SETTLED = 12, 0.1
# A share of a run's squared error that is worth neither more steps nor more splines.
NEGLIGIBLE = 0.01


@dataclass(frozen=True, eq=False)
class RegressionFit:
    """One trained network. `noise[row, target]` is that of the `held` ones of its `rows`, as a
    share of the target's variance, and `sharing` its correlation within a group."""

    prior: Prior
    amplitudes: Array
    head: RegressionHead
    noise: Array
    sharing: float
    losses: list[float]
    rows: TrainingRows
    held: Array

    @cached_property
    def misses(self) -> Array:
        """Those `[row, target]` of the held rows, had it not seen them or their group."""
        prior, some = self.prior, self.rows.take(self.held)
        params, loss = prior.params(self.amplitudes), default_loss(self.head, some.y)
        missed, gains = loss.residuals(evaluate(prior.networks, params, some.x)[0], loss.targets)
        # Each of these rows stands for several, and has only its share of their pull.
        share = len(some.x) / len(self.rows.x)
        weights = discounted(some.weights, some.groups, self.sharing)
        scales = np.sqrt(weights[:, None] / (self.noise * share))
        layers = exact_slopes(prior.networks, params, some.x)
        posterior = Posterior(prior, Jacobian(prior, layers, gains * scales[..., None]))
        left = posterior.left_out(missed * scales, some.groups, share)
        return left / scales * self.head.spread * self.head.scale

    def has_pattern(self) -> bool:
        """Whether neighbouring rows are missed alike."""
        ranks = rankdata(self._own_misses, axis=0)
        ranks -= ranks.mean(axis=0)
        agreement = np.sum(ranks * ranks[self._neighbours[:, 0]], axis=0) / np.sum(ranks**2, axis=0)
        return bool((agreement > max(_AGREEMENT, 2 / np.sqrt(len(ranks)))).any())

    def has_peak(self) -> bool:
        """Whether a lone row's target is the most extreme, and its two neighbours' come next."""
        for row, target in np.argwhere(self._lone):
            top = np.argsort(-self._own_misses[row, target] * self.rows.y[self.held, target])[:3]
            if {*top} == {row, *self._neighbours[row]}:
                return True
        return False

    def is_far_better(self, other: Self) -> bool:
        """On the rows left out, in the median and in the mean. A fit to the noise of a long tail
        can gain in either."""
        units = self.rows.y.std(axis=0) + 1e-300
        own, others = abs(self.misses) / units, _FAR_BETTER * abs(other.misses) / units
        return bool(np.median(own) < np.median(others) and own.mean() < others.mean())

    @property
    def _lone(self) -> Array:
        return self._own_misses**2 > np.sum(self._own_misses**2, axis=0) / 3

    @cached_property
    def _own_misses(self) -> Array:
        prior, some = self.prior, self.rows.take(self.held)
        return some.y - self.head.values(
            evaluate(prior.networks, prior.params(self.amplitudes), some.x)[0]
        )

    @cached_property
    def _neighbours(self) -> Array:
        """For each held row, the two nearest unrelated ones, in the features that matter."""
        some, first = self.rows.take(self.held), self.prior.sources >= 0
        sizes = self.prior.sizes[first, 1:].sum(axis=1)
        effects = np.bincount(self.prior.sources[first], sizes, some.x.shape[1])
        distances = squareform(pdist(some.x * effects**0.25, "sqeuclidean"))
        distances[some.groups[:, None] == some.groups] = np.inf
        return distances.argpartition([0, 1], axis=1)[:, :2]

    def sharpened(self, start: Model, new_prior: Callable[[], Prior], max_iter: int | None) -> Self:
        """After Gauss–Newton steps from the model's `start` and the last step, where those pay.

        They begin with this fit's lines and parabolas under a `new_prior`, since its own has shrunk
        whatever it missed.
        """
        rows, shots = self.rows, start.hyperparameters.planned_shots
        precise = 2 * self.losses[-1] < _LITTLE_NOISE * self.head.n_outputs
        if not (precise or self._lone.any() or self.has_pattern()):
            return self
        prior = new_prior()
        # Precise outputs reach the targets, so their shot noise decides a new model's head.
        first = self.head if start.history else target_head(rows.y, prior.networks, bool(shots))
        head = FreeHead.near(first, rows.y, output_ranges(prior.networks))
        smooth = self.amplitudes * (np.arange(self.amplitudes.shape[1]) <= PARABOLA)[:, None]
        point, noise = Point(smooth, np.zeros(head.free.size)), np.ones(first.n_outputs)
        fit = Fit(prior, point, head, rows.take(self.held), noise, self.sharing, bool(shots))
        quiet = _QUIET if precise and self.has_pattern() else _LITTLE_NOISE
        left = max_iter - len(self.losses) if max_iter else _MOST_STEPS + _FINAL_STEPS
        most, losses = min(_MOST_STEPS, left // 2), list[float]()
        with progress("Sharpening", most) as advance:
            while len(losses) < most and not self._has_settled(losses, shots):
                if len(losses) < _QUIET_STEPS:
                    fit = replace(fit, noise=np.minimum(fit.noise, quiet))
                fit = fit.stepped()
                losses.append(fit.loss)
                advance(1)
        ended = replace(self, losses=self.losses + losses)
        steps = min(_FINAL_STEPS, left - len(losses))
        if not (precise or self.has_peak()):
            # A fit that may have met every row is judged on the sample alone. What it would have
            # missed is known only where all its rows are at hand.
            on_sample = replace(ended, rows=fit.rows, held=np.arange(len(self.held)))
            if not on_sample._last_step(fit, shots, steps).is_far_better(self):
                return self
        return ended._last_step(fit, shots, steps)

    def _last_step(self, fit: Fit, shots: int | None, steps: int) -> Self:
        fit, losses = RunError(fit, self.rows, shots).minimized(steps)
        ended = fit.prior, fit.point.amplitudes, fit.head.fixed(), fit.noise[None], fit.sharing
        return type(self)(*ended, self.losses + losses, self.rows, self.held)

    def _has_settled(self, losses: Sequence[float], shots: int | None) -> bool:
        if len(losses) < _QUIET_STEPS:
            return False
        stalled = abs(losses[-1] - losses[-4]) < _SETTLED * losses[-4]
        negligible = losses[-1] < (NEGLIGIBLE / shots if shots else EXACT)
        return negligible or (stalled and losses[-1] < self.losses[-1])
