"""The default preset's training: `variational.py` on all rows. Where little noise is left,
`evidence.py` goes on with a sample, and `descent.py` ends on all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import ClassificationHead, RegressionHead
from braket_evqkan.model.model import HistoryEntry, Model, Penalty, evaluate
from braket_evqkan.model.presets import output_ranges
from braket_evqkan.model.related import TrainingRows, discounted
from braket_evqkan.model.target_scale import target_head
from braket_evqkan.network import splines
from braket_evqkan.progress import progress
from braket_evqkan.training.descent import RunError
from braket_evqkan.training.evidence import Fit
from braket_evqkan.training.free_head import FreeHead
from braket_evqkan.training.gauss_newton import EXACT, Jacobian, Point, Posterior, exact_slopes
from braket_evqkan.training.lbfgs import thread_pools
from braket_evqkan.training.losses import default_loss
from braket_evqkan.training.prior import PARABOLA, ROUGH, SMOOTH, Prior
from braket_evqkan.training.variational import VariationalFit

# A Gauss–Newton step costs the cube of its residuals: about 50 ms for this many.
MOST_RESIDUALS = 1000
# Under this share of the variance the posterior is nearly a point, which Gauss–Newton finds.
_LITTLE_NOISE = 0.05
# Misses that agree this well between neighbouring rows are no noise. Most real tables stay
# under this rank correlation.
_AGREEMENT = 0.2
# Where they were a law, Gauss–Newton leaves well under this share of the misses.
_FAR_BETTER = 0.4
_MOST_STEPS, _FINAL_STEPS = 80, 200
# Gauss–Newton takes the noise to be little for this many steps, or a fast wave would pass for it.
# Then it ends once three steps have changed the loss by less than the share that follows.
_QUIET_STEPS, _SETTLED = 12, 0.1
# A share of a run's squared error that is worth neither more steps nor more splines.
_NEGLIGIBLE = 0.01
_GRIDS = (6, 8, 12, 16, 24, 32, 48, 64, 96)


class Trained(NamedTuple):
    """A model, and for a regression what it would predict for the `held` rows without them."""

    model: Model
    held: Array
    held_out: Array


@dataclass(frozen=True, eq=False)
class _Regression:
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

    def may_be_signal(self) -> bool:
        """Whether a lone row has much of the error, or neighbouring rows are missed alike."""
        ranks = rankdata(self._own_misses, axis=0)
        ranks -= ranks.mean(axis=0)
        agreement = np.sum(ranks * ranks[self._neighbours[:, 0]], axis=0) / np.sum(ranks**2, axis=0)
        return self._lone.any() or (agreement > max(_AGREEMENT, 2 / np.sqrt(len(ranks)))).any()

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

    def sharpened(self, start: Model, prior: Prior, max_iter: int | None) -> Self:
        """After Gauss–Newton steps from the model's `start`, and the last step.

        They begin with this fit's lines and parabolas under a new `prior`, since its own has shrunk
        whatever it missed.
        """
        rows, shots = self.rows, start.hyperparameters.planned_shots
        # Precise outputs reach the targets, so their shot noise decides a new model's head.
        first = self.head if start.history else target_head(rows.y, prior.networks, bool(shots))
        head = FreeHead.near(first, rows.y, output_ranges(prior.networks))
        smooth = self.amplitudes * (np.arange(self.amplitudes.shape[1]) <= PARABOLA)[:, None]
        point, noise = Point(smooth, np.zeros(head.free.size)), np.ones(first.n_outputs)
        fit = Fit(prior, point, head, rows.take(self.held), noise, self.sharing, bool(shots))
        left = max_iter - len(self.losses) if max_iter else _MOST_STEPS + _FINAL_STEPS
        most, losses = min(_MOST_STEPS, left // 2), list[float]()
        with progress("Sharpening", most + 1) as advance:
            while len(losses) < most and not self._has_settled(losses, shots):
                if len(losses) < _QUIET_STEPS:
                    fit = replace(fit, noise=np.minimum(fit.noise, _LITTLE_NOISE))
                fit = fit.stepped()
                losses.append(fit.loss)
                advance(1)
            fit, more = RunError(fit, rows, shots).minimized(min(_FINAL_STEPS, left - len(losses)))
        ended = fit.prior, fit.point.amplitudes, fit.head.fixed(), fit.noise[None], fit.sharing
        return type(self)(*ended, self.losses + losses + more, rows, self.held)

    def _has_settled(self, losses: Sequence[float], shots: int | None) -> bool:
        if len(losses) < _QUIET_STEPS:
            return False
        stalled = abs(losses[-1] - losses[-4]) < _SETTLED * losses[-4]
        negligible = losses[-1] < (_NEGLIGIBLE / shots if shots else EXACT)
        return negligible or (stalled and losses[-1] < self.losses[-1])


def train(
    model: Model,
    rows: TrainingRows,
    rng: np.random.Generator,
    max_iter: int | None = None,
    *,
    tied: bool = False,
) -> Trained:
    """Train about the parameters that `model` has. A regression's networks are trained apart.

    If `tied`, the angles within each row of a grid are made equal and stay so.
    """
    head, held = model.head, rows.sample(max(MOST_RESIDUALS // len(model.networks[0].outputs), 2))

    def prior_of(number: int | None, decay: float) -> Prior:
        prior = Prior.of(model, rows.x, number, decay)
        return prior.tied() if tied else prior

    def regression(number: int, head: RegressionHead, rows: TrainingRows) -> _Regression:
        fit = VariationalFit(prior_of(number, ROUGH), default_loss(head, rows.y), rows, held, rng)
        fit.run(max_iter and -(-max_iter // 2))
        ended = fit.prior, fit.amplitudes, head, fit.sample_noise, fit.sharing, fit.losses
        found = _Regression(*ended, rows, held)
        precise = 2 * fit.losses[-1] < _LITTLE_NOISE * head.n_outputs or found.has_peak()
        if not (precise or found.may_be_signal()):
            return found
        sharp = found.sharpened(model, prior_of(number, SMOOTH), max_iter)
        return sharp if precise or sharp.is_far_better(found) else found

    # More BLAS threads slow these small products, and make the result depend on the cores. A trial
    # step may overflow, and is then refused.
    with thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        if isinstance(head, ClassificationHead):
            fit = VariationalFit(prior_of(None, ROUGH), default_loss(head, rows.y), rows, held, rng)
            fit.run(max_iter)
            trained = _assembled(model, [fit], [1.0], rows, held)
            return Trained(trained, held, np.zeros((len(held), 0)))
        y, parts = rows.y.reshape(len(rows.y), -1), list[_Regression]()
        ends = np.cumsum([0, *(len(network.outputs) for network in model.networks)])
        for number, own in enumerate(map(slice, ends, ends[1:])):
            parts.append(regression(number, head.select(own), rows._replace(y=y[:, own])))
        joined = replace(model, head=RegressionHead.join([part.head for part in parts], head.flat))
        trained = _assembled(joined, parts, [part.noise.mean() for part in parts], rows, held)
        return Trained(trained, held, y[held] - np.hstack([part.misses for part in parts]))


def _assembled(
    model: Model,
    parts: Sequence[VariationalFit | _Regression],
    noises: Sequence[float],
    rows: TrainingRows,
    held: Array,
) -> Model:
    longest = max(parts, key=lambda part: len(part.losses))
    steps = enumerate(longest.losses, len(model.history) + 1)
    history: list[HistoryEntry] = [{"step": step, "loss": float(loss)} for step, loss in steps]
    params = np.hstack([part.prior.params(part.amplitudes) for part in parts])
    trained = model.with_params(params, history=(*model.history, *history), penalty=None)
    if model.hyperparameters.n_splines == "auto":
        trained = _coarsest(trained, rows.take(held))
    size = trained.networks[0].n_splines
    smoothness = [part.prior.smoothness(size) * n for part, n in zip(parts, noises, strict=True)]
    # For `tune`. Acceptance is worth a tenth of the loss, and no less than a run's shot noise.
    acceptance = 0.1 * max(part.losses[-1] for part in parts) + 1e-3
    return replace(trained, penalty=Penalty(np.vstack(smoothness) / len(rows.x), acceptance))


def _coarsest(model: Model, rows: TrainingRows) -> Model:
    """On the fewest splines that move the predictions by next to nothing beside what they miss."""
    head, x, outputs = model.head, rows.x, model.evaluate(rows.x)[0]
    read = head.probabilities if isinstance(head, ClassificationHead) else lambda o: head.warp(o)[0]
    allowed = _NEGLIGIBLE * np.mean((read(outputs) - head.encode(rows.y)) ** 2, axis=0)
    for size in (size for size in _GRIDS if size < model.networks[0].n_splines):
        coarse = regridded(model, size)
        if (np.mean((read(coarse.evaluate(x)[0]) - read(outputs)) ** 2, axis=0) <= allowed).all():
            return coarse
    return model


def regridded(model: Model, n_splines: int) -> Model:
    """With the nearest splines on another grid, and no penalty."""
    old = model.networks[0]
    groups = model.params.reshape(-1, old.n_splines, old.n_slots)
    params = (splines.regridding(old.n_splines, n_splines) @ groups).ravel()
    networks = tuple(replace(network, n_splines=n_splines) for network in model.networks)
    return replace(model, networks=networks, params=params, penalty=None)
