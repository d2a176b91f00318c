"""The default preset's training: relax the penalty stage by stage while validation improves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from braket_evqkan.arrays import Array
from braket_evqkan.model.model import Penalty, evaluate
from braket_evqkan.model.presets import REFERENCE_SHOTS
from braket_evqkan.model.related import deal_folds
from braket_evqkan.network import Network, splines
from braket_evqkan.progress import progress
from braket_evqkan.training.descent import Descent, angle_curvature, descend, thread_pools
from braket_evqkan.training.losses import ALL, Loss
from braket_evqkan.training.objective import Objective
from braket_evqkan.training.prior import Prior

_SCATTER = 0.3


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


FINAL_STEPS = 150
_STAGES, _FEWEST_STAGES, _PATIENCE, _STAGE_STEPS = 12, 4, 2, 30
_RELAXATION = 3.0
_FOLDS, _VALIDATION_ROWS = 5, 400
# The share of the prior on curves. Small tables can afford to try an almost straight prior too,
# and a longer finish.
_CURVED, _STRAIGHT, _SMALL_TABLE = 0.55, 0.02, 700
# A strong penalty makes a network's rotations all alike, and no gradient would part them again.
_NUDGE = 0.35
# The weight of -log(acceptance): a share of the validation loss, and more once the loss from
# shot noise in each output is more than slight.
_ACCEPTANCE_SHARE, _NOISE_SHARE, _SLIGHT_NOISE = 0.1, 0.7, 0.004
# Eight times that of a measured feature: features keep to a small part of their range.
_FEATURE_VARIANCE = 2 / REFERENCE_SHOTS


class _Fold(NamedTuple):
    fitted: Array
    held: Array


@dataclass(frozen=True)
class _Stage:
    """A point on the way from a strong penalty to a weak one."""

    score: float
    strength: float
    acceptance_weight: float
    covariance: Array
    outcome: Descent
    held_outputs: Array


def train(
    networks: Sequence[Network],
    x: Array,
    straight: Array,
    loss: Loss,
    groups: Array,
    rng: np.random.Generator,
    max_iter: int | None,
) -> tuple[Descent, Array]:
    """Choose the prior and its strength on held-out rows, then finish on all of them."""
    # More BLAS threads slow these small products, and make the result depend on the cores.
    with thread_pools().limit(limits=1, user_api="blas"):
        folds = _stratified_folds(loss.targets, groups, rng)
        search = _Search(networks, x, loss, Prior(networks, x, straight), folds, rng)
        # A label says less than a number, so it takes more of them to show a curve.
        curved = _CURVED if loss.numeric else _CURVED * len(x) / (len(x) + 30)
        small = len(x) < _SMALL_TABLE
        candidates = [curved, _STRAIGHT] if small else [curved]
        steps = _STAGE_STEPS if max_iter is None else min(_STAGE_STEPS, 1 + max_iter // 24)
        n_stages = _STAGES if max_iter is None else min(_STAGES, 1 + max_iter // 2)
        with progress("Training", len(candidates) * n_stages + 4) as advance:
            found = [search.best_stage(each, n_stages, steps, advance) for each in candidates]
            best = min(found, key=lambda stage: stage.score)
            steps = FINAL_STEPS * (3 if small else 1)
            steps = steps if max_iter is None else max_iter - len(best.outcome.losses)
            return search.finish(best, max(1, steps)), best.held_outputs


def untuned_penalty(networks: Sequence[Network], x: Array, straight: Array) -> Penalty:
    """A middling penalty, for training that cannot afford to search for one."""
    prior = Prior(networks, x, straight)
    return Penalty(prior.smoothness(prior.initial(_CURVED)) * 0.03 / len(x), 0.01)


@dataclass(frozen=True)
class _Search:
    networks: Sequence[Network]
    x: Array
    loss: Loss
    prior: Prior
    folds: list[_Fold]
    rng: np.random.Generator

    def best_stage(
        self, curved: float, n_stages: int, steps: int, advance: Callable[[int], object]
    ) -> _Stage:
        stages: list[_Stage] = []
        for stage in self._stages(curved, n_stages, steps):
            stages.append(stage)
            advance(1)
            best = int(np.argmin([each.score for each in stages]))
            if len(stages) >= _FEWEST_STAGES and len(stages) - best > _PATIENCE:
                break
        advance(n_stages - len(stages))
        return stages[best]

    def finish(self, stage: _Stage, steps: int) -> Descent:
        objective = self._objective(ALL, stage.covariance, stage.strength, stage.acceptance_weight)
        return stage.outcome.then(descend(objective, self.prior, stage.outcome.params, steps))

    def _stages(self, curved: float, n_stages: int, steps: int) -> Iterator[_Stage]:
        starts = [starting_params(self.networks, self.rng) for _ in self.folds]
        outcomes = [Descent(start, None, [], {}) for start in starts]
        covariances = [self.prior.initial(curved)] * len(starts)
        weight, raised = self._validate(outcomes)[1], 1.0
        for strength in _RELAXATION ** -np.arange(n_stages, dtype=float):
            for k, (rows, _) in enumerate(self.folds):
                objective = self._objective(rows, covariances[k], strength, raised * weight)
                nudge = self.rng.normal(0, _NUDGE, len(starts[k]))
                reached = descend(objective, self.prior, outcomes[k].params, steps, nudge)
                assert reached.penalty is not None
                raised = reached.penalty.acceptance / weight
                outcomes[k] = outcomes[k].then(reached)
                covariances[k] = self.prior.adapted(curved, reached.params)
            score, wanted = self._validate(outcomes)
            weight, shown = min(weight, wanted), outcomes[0]
            outcomes[0] = shown._replace(validation=shown.validation | {len(shown.losses): score})
            covariance = np.mean(covariances, axis=0)
            held = np.full((len(self.x), self.loss.constants.shape[1] - 1), np.nan)
            for (_, rows), outcome in zip(self.folds, outcomes, strict=True):
                held[rows] = evaluate(self.networks, outcome.params, self.x[rows])[0]
            yield _Stage(score, strength, raised * weight, covariance, outcomes[0], held)

    def _objective(
        self, rows: Array | slice, covariance: Array, strength: float, acceptance_weight: float
    ) -> Objective:
        x = self.x[rows]
        noise = _FEATURE_VARIANCE * angle_curvature(self.networks[0], self.loss)
        smoothness = self.prior.smoothness(covariance) * strength / len(x)
        penalty = Penalty(smoothness + noise * self.prior.steepness, acceptance_weight)
        return Objective(self.networks, x, self.loss.mean_over(rows), penalty)

    def _validate(self, outcomes: list[Descent]) -> tuple[float, float]:
        """The loss that held-out rows would have from shots, and the weight for acceptance."""
        parts = []
        for (_, rows), outcome in zip(self.folds, outcomes, strict=True):
            outputs, acceptance = evaluate(self.networks, outcome.params, self.x[rows])
            loss = self.loss.mean_over(rows)
            parts.append([loss(outputs), loss.shot_noise(outputs, acceptance)])
        exact, noise = np.mean(parts, axis=0).tolist()
        excess = max(0, noise - _SLIGHT_NOISE * outputs.shape[1])
        return exact + noise, _ACCEPTANCE_SHARE * (exact + noise) + _NOISE_SHARE * excess


def _stratified_folds(targets: Array, groups: Array, rng: np.random.Generator) -> list[_Fold]:
    """Fewer folds as rows grow, and for a very large table only a sample of its rows."""
    n_rows = len(targets)
    groups = groups if np.ptp(groups) else np.arange(n_rows)
    strata = targets @ np.arange(1, 1 + targets.shape[1])
    order, n_folds = np.argsort(strata, kind="stable"), min(_FOLDS, len(np.unique(groups)))
    dealt = deal_folds(groups, strata, n_folds, rng)[order]
    n_used = int(np.clip(round(_FOLDS * _VALIDATION_ROWS / n_rows), 1, n_folds))
    most = int(np.clip(0.4 * n_rows, 2000, 20_000))

    def thinned(rows: Array) -> Array:
        return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]

    return [_Fold(thinned(order[dealt != k]), thinned(order[dealt == k])) for k in range(n_used)]
