"""The default preset's training: `variational.py` on all rows. Where little noise is left,
`evidence.py` goes on with a sample, and `descent.py` ends on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.stats import rankdata

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import ClassificationHead, RegressionHead
from braket_evqkan.model.model import HistoryEntry, Model, Penalty, evaluate
from braket_evqkan.model.presets import output_ranges
from braket_evqkan.model.related import TrainingRows, discounted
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
# Gauss–Newton begins with this much noise, so that it meets smooth fits first.
_FIRST_NOISE = 0.1
_MOST_STEPS, _FINAL_STEPS = 80, 200
# Gauss–Newton ends, after at least the first number of steps, once the last three together have
# changed the loss by less than the share that follows.
_LEAST_STEPS, _SETTLED = 6, 0.1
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
        share, weights = (
            len(some.x) / len(self.rows.x),
            discounted(some.weights, some.groups, self.sharing),
        )
        scales = np.sqrt(weights[:, None] / (self.noise * share))
        layers = exact_slopes(prior.networks, params, some.x)
        posterior = Posterior(
            prior, Jacobian(prior, layers, gains * scales[..., None]), np.zeros((missed.size, 0))
        )
        left = posterior.left_out(
            (missed * scales).ravel(), some.groups.repeat(missed.shape[1]), share
        )
        return left.reshape(missed.shape) / scales * self.head.spread * self.head.scale

    def may_be_signal(self) -> bool:
        """Whether a lone row has a third of the squared error, as a peak would, or unrelated rows
        that are alike in the features that matter are missed alike."""
        some, first = self.rows.take(self.held), self.prior.sources >= 0
        effects = np.bincount(
            self.prior.sources[first], self.prior.sizes[first, 1:].sum(axis=1), some.x.shape[1]
        )
        distances = squareform(pdist(some.x * effects**0.25, "sqeuclidean"))
        distances[some.groups[:, None] == some.groups] = np.inf
        outputs = evaluate(self.prior.networks, self.prior.params(self.amplitudes), some.x)[0]
        missed = some.y - self.head.values(outputs)
        if (np.max(missed**2, axis=0) > np.sum(missed**2, axis=0) / 3).any():
            return True
        ranks = rankdata(missed, axis=0)
        ranks -= ranks.mean(axis=0)
        nearest = ranks[distances.argmin(axis=1)]
        agreement = np.sum(ranks * nearest, axis=0) / np.sum(ranks**2, axis=0)
        return bool((agreement > max(_AGREEMENT, 2 / np.sqrt(len(ranks)))).any())

    def sharpened(self, prior: Prior, shots: int | None, max_iter: int | None) -> Self:
        """After Gauss–Newton steps until the loss stops falling, and the last step.

        They begin with this fit's lines and parabolas under a new `prior`, since its own has shrunk
        whatever it missed.
        """
        smooth = self.amplitudes * (np.arange(self.amplitudes.shape[1]) <= PARABOLA)[:, None]
        head = FreeHead.near(self.head, self.rows.y, output_ranges(self.prior.networks))
        point, some = Point(smooth, np.zeros(head.free.size)), self.rows.take(self.held)
        noise = np.full(self.head.n_outputs, _FIRST_NOISE)
        fit = Fit(prior, point, head, some, noise, self.sharing, bool(shots))
        left = max_iter - len(self.losses) if max_iter else _MOST_STEPS + _FINAL_STEPS
        most, losses = min(_MOST_STEPS, left // 2), list[float]()
        floor = _NEGLIGIBLE / shots if shots else EXACT
        with progress("Sharpening", most + 1) as advance:
            while len(losses) < most:
                fit = fit.stepped()
                losses.append(fit.loss)
                advance(1)
                if len(losses) >= _LEAST_STEPS and (
                    losses[-1] < floor or abs(losses[-1] - losses[-4]) < _SETTLED * losses[-4]
                ):
                    break
            fit, more = RunError(fit, self.rows, shots).minimized(
                min(_FINAL_STEPS, left - len(losses))
            )
        ended = fit.prior, fit.point.amplitudes, fit.head.fixed(), fit.noise[None], fit.sharing
        return type(self)(*ended, self.losses + losses + more, self.rows, self.held)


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
    head, shots = model.head, model.hyperparameters.planned_shots
    held = rows.sample(max(MOST_RESIDUALS // len(model.networks[0].outputs), 2))

    def prior_of(number: int | None, decay: float) -> Prior:
        prior = Prior.of(model, rows.x, number, decay)
        return prior.tied() if tied else prior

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
        for number in range(len(model.networks)):
            own = slice(*ends[number : number + 2])
            task = partial(prior_of, number), head.select(own), rows._replace(y=y[:, own])
            parts.append(_regression(*task, held, rng, shots, max_iter))
        model = replace(model, head=RegressionHead.join([part.head for part in parts], head.flat))
        trained = _assembled(model, parts, [part.noise.mean() for part in parts], rows, held)
        return Trained(trained, held, y[held] - np.hstack([part.misses for part in parts]))


def _regression(
    prior_of: Callable[[float], Prior],
    head: RegressionHead,
    rows: TrainingRows,
    held: Array,
    rng: np.random.Generator,
    shots: int | None,
    max_iter: int | None,
) -> _Regression:
    fit = VariationalFit(prior_of(ROUGH), default_loss(head, rows.y), rows, held, rng)
    fit.run(max_iter and -(-max_iter // 2))
    found = _Regression(
        fit.prior, fit.amplitudes, head, fit.sample_noise, fit.sharing, fit.losses, rows, held
    )
    if 2 * fit.losses[-1] < _LITTLE_NOISE * head.n_outputs:
        return found.sharpened(prior_of(SMOOTH), shots, max_iter)
    if not found.may_be_signal():
        return found
    # If it is noise after all, Gauss–Newton overfits, and the rows that it left out show that.
    units, sharp = rows.y.std(axis=0) + 1e-300, found.sharpened(prior_of(SMOOTH), shots, max_iter)
    return min(found, sharp, key=lambda each: np.median(abs(each.misses) / units))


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
