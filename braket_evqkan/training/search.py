"""The search for a penalty: relax it stage by stage, on several folds, while validation improves.

The networks that the folds reach at the best stages form a committee, whose mean predicts better
than any one of them. A device runs one network, so the last step teaches one to imitate the mean.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import hadamard

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.input_maps import two_valued
from braket_evqkan.model.model import Model, Penalty, evaluate
from braket_evqkan.model.presets import REFERENCE_SHOTS
from braket_evqkan.model.related import deal_folds
from braket_evqkan.network import Network, splines
from braket_evqkan.progress import progress
from braket_evqkan.training.descent import Descent, angle_curvature, descend
from braket_evqkan.training.losses import ALL, Loss, loss_for
from braket_evqkan.training.objective import Objective
from braket_evqkan.training.prior import Prior

FINAL_STEPS = 150
_SCATTER = 0.3
_STAGES, _RELAXATION = 12, 3.0
# Small tables try more priors and finish for longer. Larger ones use three folds and then one, as
# do models whose angles times the rows are too many.
_FOLDS, _SMALL_TABLE, _MIDDLING_TABLE, _LARGE_TABLE, _MOST_ANGLES = 5, 700, 1300, 5000, 350_000
# The share of the prior on curves.
_CURVED, _STRAIGHT, _ROUGH = 0.55, 0.02, 1.0
# A strong penalty makes a network's rotations all alike, and no gradient would part them again.
_NUDGE = 0.35
# The weight of -log(acceptance): a share of the validation loss, and more once the loss from
# shot noise in each output is more than slight.
_ACCEPTANCE_SHARE, _NOISE_SHARE, _SLIGHT_NOISE = 0.1, 0.7, 0.004
# Eight times that of a measured feature: features keep to a small part of their range.
_FEATURE_VARIANCE = 2 / REFERENCE_SHOTS
_HEAVY, _NARROW_TABLE = 2048, 16  # Angles, and features.
_SLIGHT = 3e-4  # A gain, as a share of the validation loss, that is not worth more steps.
_TINY_TABLE = 40
_SEATS = 8
_LITTLE_NOISE = 0.005  # As a validation loss.
# The committee's pupil sees this many rows between the real ones. At the real ones its targets
# move this share of the way to the truth, and its penalties are this share of the search's.
_BLENDS, _TRUTH, _LIGHTER = 1500, 0.3, 0.1


class TrainingRows(NamedTuple):
    """A table's distinct rows as the networks read them. Related rows share a group.

    In a `filled` row, a typical value stands in for an empty cell.
    """

    x: Array
    y: Array
    weights: Array
    groups: Array
    filled: Array

    def take(self, rows: Array) -> Self:
        return type(self)(*(each[rows] for each in self))


class Fold(NamedTuple):
    """The numbers of the rows that a network is fitted to, and of those held out from it."""

    fitted: Array
    held: Array


class _Path(NamedTuple):
    """One way from a strong penalty to a weak one. It ends `patience` stages after its best."""

    curved: float  # As `Prior` takes it.
    strongest: float = 1.0
    steps: int = 30  # At each stage.
    fewest_stages: int = 4
    patience: int = 2


@dataclass(frozen=True, eq=False)
class Stage:
    """Where the folds stand at one point on the way from a strong penalty to a weak one."""

    descents: list[Descent]
    strength: float
    acceptance_weight: float
    covariance: Array
    held_out: Array  # Predictions for each fold's held rows in turn, as encoded targets.
    loss: float  # Of those predictions.
    shot_noise: float


@dataclass(frozen=True, eq=False)
class Search:
    """The stages that were tried for an untrained `model`, and what can be made of them."""

    model: Model
    rows: TrainingRows
    folds: list[Fold]
    loss: Loss
    prior: Prior
    stages: list[Stage]
    detail: Array | None

    @classmethod
    def run(
        cls,
        model: Model,
        rows: TrainingRows,
        folds: list[Fold],
        rng: np.random.Generator,
        max_iter: int | None = None,
        detail: Array | None = None,
        *,
        after: "Search | None" = None,
    ) -> Self:
        """`detail` is as for `Prior`. `after` another search, this one tries less."""
        loss = loss_for(model.head, rows.y, "default", rows.weights)
        search = cls(model, rows, folds, loss, Prior(model, rows.x, detail), [], detail)
        n_stages = _STAGES if max_iter is None else min(_STAGES, 1 + max_iter // 2)
        paths = search._paths(after)
        with progress("Training", len(paths) * n_stages) as advance:
            for path in paths:
                if max_iter is not None:
                    path = path._replace(steps=min(path.steps, 1 + max_iter // (2 * _STAGES)))
                losses: list[float] = []
                for stage in search._relax(path, n_stages, rng):
                    search.stages.append(stage)
                    losses.append(stage.loss)
                    advance(1)
                    since_best = len(losses) - 1 - np.argmin(losses)
                    if len(losses) >= path.fewest_stages and since_best >= path.patience:
                        break
                advance(n_stages - len(losses))
        return search

    @property
    def head(self) -> RegressionHead:
        assert isinstance(self.model.head, RegressionHead)
        return self.model.head

    @property
    def small(self) -> bool:
        return len(self.rows.x) < _SMALL_TABLE

    @property
    def heavy(self) -> bool:
        """Whether a step is so slow, as with very many classes, that fewer must do."""
        n_angles = _count_angles(self.model)
        return n_angles >= _HEAVY and n_angles * len(self.rows.x) > _MOST_ANGLES

    @cached_property
    def held(self) -> Array:
        """The rows that some fold holds out, in the order of a stage's predictions."""
        return np.concatenate([fold.held for fold in self.folds])

    @cached_property
    def best(self) -> Stage:
        return min(self.stages, key=lambda stage: stage.loss + stage.shot_noise)

    @cached_property
    def committee(self) -> list[Stage]:
        return self._seated(np.arange(len(self.held)))

    @cached_property
    def held_out(self) -> Array:
        """The committee's predictions for the `held` rows, each by networks that never saw it."""
        return np.mean([stage.held_out for stage in self.committee], axis=0)

    def unflattered(self) -> Array:
        """As `held_out`, but with each fold's committee chosen on the other folds' rows."""
        if len(self.folds) == 1:
            return self.held_out
        fold = np.repeat(np.arange(len(self.folds)), [len(each.held) for each in self.folds])
        parts = [
            np.mean([stage.held_out[fold == k] for stage in self._seated(fold != k)], axis=0)
            for k in range(len(self.folds))
        ]
        return np.vstack(parts)

    @cached_property
    def validation_loss(self) -> float:
        return self.loss.mean_over(self.held).of_predictions(self.held_out)

    @cached_property
    def relevance(self) -> Array:
        """How much each feature moves the angles, with 1 for the one that does most."""
        sizes = self.prior.feature_sizes(self.best.covariance)
        return sizes / sizes.max()

    @cached_property
    def acceptance(self) -> float:
        """The geometric mean over the first fold's rows, at the best stage."""
        x, params = self.rows.x[self.folds[0].fitted], self.best.descents[0].params
        return float(np.exp(np.log(evaluate(self.model.networks, params, x)[1] + 1e-300).mean()))

    @cached_property
    def residuals(self) -> tuple[Array, Array]:
        """Some rows, and the committee's misses of them, in which to look for detail.

        Related rows share their noise, so one stands for each group. A filled cell would mislead.
        """
        lone = np.unique(self.rows.groups, return_index=True)[1]
        if self.rows.filled[lone].mean() < 0.2:
            lone = lone[~self.rows.filled[lone]]
        return lone, (self.loss.targets[lone] - self.predict(self.rows.x[lone])) / self.loss.units

    def predict(self, x: Array) -> Array:
        """The committee's mean over its stages and all folds, as encoded targets."""
        total = np.zeros((len(x), self.loss.targets.shape[1]))
        for stage in dict.fromkeys(self.committee):
            for descent in stage.descents:
                outputs = evaluate(self.model.networks, descent.params, x)[0]
                total += self.committee.count(stage) * self.loss.predictions(outputs)
        return total / (_SEATS * len(self.folds))

    def conclude(self, rng: np.random.Generator, max_iter: int | None) -> Model:
        """One trained model: the committee's pupil, or with a single fold its best network."""
        steps = FINAL_STEPS // 3 if self.heavy else FINAL_STEPS * (2 if self.small else 1)
        if max_iter is not None:
            steps = max(1, max_iter - len(self.best.descents[0].losses))
        # With little noise there is nothing for a mean to cancel, and imitation only loses detail.
        noisy = not self.loss.numeric or self.validation_loss > _LITTLE_NOISE
        descent = self.distil(steps, rng) if noisy and len(self.folds) > 1 else self.finish(steps)
        return descent.apply(self.model)

    def finish(self, steps: int) -> Descent:
        """Go on from the best stage, on all the rows."""
        best = self.best
        penalty = self._penalty(best.covariance, best.strength, best.acceptance_weight, ALL)
        objective = Objective(self.model.networks, self.rows.x, self.loss.mean_over(ALL), penalty)
        start = best.descents[0]
        return start.then(descend(objective, self.prior, start.params, steps))

    def distil(self, steps: int, rng: np.random.Generator) -> Descent:
        """Teach one network the committee's predictions, at the rows and between them."""
        best, x, n_rows = self.best, self.rows.x, len(self.rows.x)
        bases = np.resize(rng.permutation(n_rows), _BLENDS)
        x = np.vstack([x, _blends(self.model, x, bases, rng)])
        # The blends weigh as much together as the rows, if those are no more than they.
        shares = self.rows.weights[bases] * min(1, n_rows / _BLENDS)
        weights, targets = np.r_[self.rows.weights, shares], self.predict(x)
        targets[:n_rows] += _TRUTH * (self.loss.targets - targets[:n_rows])
        loss = replace(self.loss, targets=targets, weights=weights / weights.sum())
        # The committee's predictions are smooth already.
        covariance = np.mean([each.covariance / each.strength for each in self.committee], axis=0)
        light = self._penalty(covariance, _LIGHTER, _LIGHTER * best.acceptance_weight, ALL)
        start, objective = best.descents[0], Objective(self.model.networks, x, loss, light)
        taught = descend(objective, self.prior, start.params, steps, slight=_SLIGHT * best.loss)
        penalty = self._penalty(best.covariance, best.strength, best.acceptance_weight, ALL)
        return start.then(taught._replace(penalty=penalty))

    def _seated(self, judges: Array) -> list[Stage]:
        """Each seat goes to the stage that most improves the mean, which may have one already."""
        loss, seated, total = self.loss.mean_over(self.held[judges]), list[Stage](), np.zeros(1)
        offers = [stage.held_out[judges] for stage in self.stages]
        for seats in range(1, _SEATS + 1):
            best = int(np.argmin([loss.of_predictions((total + each) / seats) for each in offers]))
            seated.append(self.stages[best])
            total = total + offers[best]
        return seated

    def _paths(self, after: "Search | None") -> list[_Path]:
        n_rows, n_features = self.rows.x.shape
        # A label says less than a number, so it takes more of them to show a curve.
        usual = _Path(_CURVED if self.loss.numeric else _CURVED * n_rows / (n_rows + 30))
        if self.heavy:
            return [usual._replace(steps=20, fewest_stages=2, patience=1)]
        if after:
            # A peak is fitted late, and does harm until it is.
            patience = usual.patience * (3 if self.small and self.detail is not None else 1)
            strongest = np.clip(after.best.strength * _RELAXATION**2, 1e-3, usual.strongest)
            return [usual._replace(strongest=strongest, patience=patience)]
        if not self.small:
            return [usual]
        if n_rows < _TINY_TABLE:  # So few held rows would choose among more priors by chance.
            return [usual, _Path(_STRAIGHT)]
        # Where the rows show next to nothing, even the line must be all but flat.
        paths = [usual, _Path(_STRAIGHT, strongest=27), _Path(_ROUGH, strongest=3)]
        # Longer stages settle in simpler networks, which suit noisier rows.
        return paths + [usual._replace(strongest=3, steps=60)] * (n_features <= _NARROW_TABLE)

    def _relax(self, path: _Path, n_stages: int, rng: np.random.Generator) -> Iterator[Stage]:
        networks, x = self.model.networks, self.rows.x
        descents = [Descent(starting_params(networks, rng), None, [], {}) for _ in self.folds]
        covariances = [self.prior.initial(path.curved)] * len(descents)
        weight, raised = self._acceptance_weight(*self._validate(descents)[1:]), 1.0
        for strength in path.strongest * _RELAXATION ** -np.arange(n_stages, dtype=float):
            for k, (rows, _) in enumerate(self.folds):
                penalty = self._penalty(covariances[k], strength, raised * weight, rows)
                objective = Objective(networks, x[rows], self.loss.mean_over(rows), penalty)
                nudge = rng.normal(0, _NUDGE, len(descents[k].params))
                reached = descend(objective, self.prior, descents[k].params, path.steps, nudge)
                assert reached.penalty is not None
                raised = reached.penalty.acceptance / weight
                descents[k] = descents[k].then(reached)
                covariances[k] = self.prior.adapted(path.curved, reached.params)
            held_out, loss, noise = self._validate(descents)
            weight, shown = min(weight, self._acceptance_weight(loss, noise)), descents[0]
            descents[0] = shown._replace(
                validation=shown.validation | {len(shown.losses): loss + noise}
            )
            covariance = np.mean(covariances, axis=0)
            yield Stage([*descents], strength, raised * weight, covariance, held_out, loss, noise)

    def _penalty(
        self, covariance: Array, strength: float, acceptance_weight: float, rows: Array | slice
    ) -> Penalty:
        noise = _FEATURE_VARIANCE * angle_curvature(self.model.networks[0], self.loss)
        n_groups = np.count_nonzero(np.bincount(self.rows.groups[rows]))
        smoothness = self.prior.smoothness(covariance) * strength / n_groups
        return Penalty(smoothness + noise * self.prior.steepness, acceptance_weight)

    def _validate(self, descents: list[Descent]) -> tuple[Array, float, float]:
        """Predictions for the held rows, their loss, and what shots would add to it."""
        parts = [
            evaluate(self.model.networks, descent.params, self.rows.x[fold.held])
            for fold, descent in zip(self.folds, descents, strict=True)
        ]
        outputs, acceptance = map(np.vstack, zip(*parts, strict=True))
        loss = self.loss.mean_over(self.held)
        return loss.predictions(outputs), loss(outputs), loss.shot_noise(outputs, acceptance)

    def _acceptance_weight(self, loss: float, noise: float) -> float:
        excess = max(0, noise - _SLIGHT_NOISE * self.model.head.n_outputs)
        return _ACCEPTANCE_SHARE * (loss + noise) + _NOISE_SHARE * excess + 1e-12


def make_folds(model: Model, rows: TrainingRows, rng: np.random.Generator) -> list[Fold]:
    """Stratified fifths that keep groups whole: fewer as rows grow, and at last only a sample."""
    n_rows, groups = len(rows.x), rows.groups if np.ptp(rows.groups) else np.arange(len(rows.x))
    strata = np.unique(rows.y.reshape(n_rows, -1)[:, 0], return_inverse=True)[1]
    order, n_folds = np.argsort(strata, kind="stable"), min(_FOLDS, len(np.unique(groups)))
    dealt = deal_folds(groups, strata, n_folds, rng)[order]
    n_used = min(n_folds, _FOLDS if n_rows < _MIDDLING_TABLE else 3 if n_rows < _LARGE_TABLE else 1)
    n_used = n_used if n_rows * _count_angles(model) < _MOST_ANGLES else 1
    most = int(np.clip(0.4 * n_rows, 2000 if n_used == 1 else _LARGE_TABLE, 20_000))

    def thinned(some: Array) -> Array:
        return some[np.linspace(0, len(some) - 1, min(len(some), most)).astype(int)]

    folds = [Fold(thinned(order[dealt != k]), thinned(order[dealt == k])) for k in range(n_used)]
    return always_fitted(folds, _isolated(rows.x), groups) or folds


def always_fitted(folds: list[Fold], rows: Array, groups: Array) -> list[Fold]:
    """These folds, with the groups of `rows` in the training of every one."""
    if not len(rows):
        return folds
    kept = np.flatnonzero(np.isin(groups, groups[rows]))
    folds = [Fold(np.union1d(fitted, kept), np.setdiff1d(held, kept)) for fitted, held in folds]
    return [fold for fold in folds if len(fold.held)]


def _count_angles(model: Model) -> int:
    return sum(network.n_layers * network.n_indices**2 for network in model.networks)


def _isolated(x: Array) -> Array:
    """The rows that lie alone at either end of a measured feature. No fold could predict them."""
    ends = np.partition(x, [0, 1, -2, -1], axis=0)[[0, 1, -2, -1]]
    gap = np.where(ends[1] < ends[2], max(0.15, 4 / len(x)), np.inf)
    return np.flatnonzero(((x < ends[1] - gap) | (x > ends[2] + gap)).any(axis=1))


def reshaped(model: Model, networks: Sequence[Network]) -> Model:
    """An untrained `model` with other networks."""
    params = np.zeros(sum(network.n_params for network in networks))
    return replace(model, networks=tuple(networks), params=params)


def regridded(model: Model, n_splines: int) -> Model:
    return reshaped(model, [replace(network, n_splines=n_splines) for network in model.networks])


def untuned_penalty(model: Model, x: Array) -> Penalty:
    """A middling penalty, for training that cannot afford to search for one."""
    prior = Prior(model, x)
    return Penalty(prior.smoothness(prior.initial(_CURVED)) * 0.03 / len(x), 0.01)


def _blends(model: Model, x: Array, bases: Array, rng: np.random.Generator) -> Array:
    """The rows `bases`, with half their columns moved along the line to another row's.

    A category moves whole or not at all.
    """
    widths = [len(column.feature_names) for column in model.schema.columns]
    shape = (len(bases), len(widths))
    moves = np.repeat(rng.uniform(-0.4, 1.1, shape) * rng.integers(2, size=shape), widths, axis=1)
    moves = np.where(two_valued(x), moves.round(), moves)
    return (x[bases] + moves * (x[rng.integers(len(x), size=len(bases))] - x[bases])).clip(0, 1)


def starting_params(networks: Sequence[Network], rng: np.random.Generator) -> Array:
    """Zeros for the paper's activation, as in the paper; otherwise small random constants."""
    if networks[0].activation == "acos":
        return np.zeros(sum(network.n_params for network in networks))
    return np.concatenate([_start(network, rng) for network in networks])


def _start(network: Network, rng: np.random.Generator) -> Array:
    params, k = np.zeros(network.n_params), network.n_indices
    for layer in range(network.n_layers):
        coefficients = network.coefficients(params, layer)
        # Outputs are flat in the angles at 0, and steepest at π/2.
        angles = rng.normal(0 if layer else np.pi / 2, _SCATTER, (k, 1))
        angles = angles + rng.normal(0, _SCATTER, (k, k))
        if network.wiring != "dense":
            coefficients += (angles if network.wiring == "row" else angles.T)[:, None]
            continue
        coefficients += angles.ravel() / len(coefficients)
        if layer:
            # A later layer starts by handing its features on, or no gradient would pass through.
            signs = np.repeat(hadamard(k), k, axis=1)[1:, None]
            coefficients[1:] -= signs * (2 * splines.straight_line(network.n_splines) - 1)[:, None]
    return params
