"""Precision for smooth data: whether to polish a search's result, and in which form.

The rivals are the search's own network, one for the target's logarithm, and one with more room:
a fourth qubit and a target that keeps clear of the outputs' ends. The last two make a row dearer,
so they must earn their place.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.model import Model, Penalty
from braket_evqkan.model.presets import build_networks
from braket_evqkan.model.target_scale import exponential_head, roomy_head
from braket_evqkan.network import Network
from braket_evqkan.progress import progress
from braket_evqkan.training.descent import Descent
from braket_evqkan.training.grid import neighbour_correlation, resampled
from braket_evqkan.training.losses import ALL, Loss, SquaredError
from braket_evqkan.training.search import Search, regridded, reshaped, untuned_penalty
from braket_evqkan.training.second_order import (
    EXACT,
    Iterate,
    NetworkRows,
    has_linear_angles,
    typical_square,
)

PRECISE = 0.003  # A share of the variance that a precise fit leaves unexplained.
# Polishing must bring the held rows' error down to the first share, a dearer rival to the second.
_GAIN, _DEARER = 0.8, 0.6
_SPLINES, _MOST_FEATURES = 24, 20
_STEPS, _LAST_STEPS, _JUDGES = 80, 12, 100
# For the sake of intervals, further folds are polished until the work is that of so many steps.
_WORK = 50 * 800**2
# Fewer rows than this limit the fit themselves, so there is little to gain by paying more.
_MANY_ROWS = 400
# With many rows, acceptance may fall to the first share of the search's, but not below the second.
_KEPT_ACCEPTANCE, _LOWEST_ACCEPTANCE = 0.8, 0.67
# The logarithm is polished if its search's error is within the first factor of the plain one's.
# With many rows, it may raise the price of a run by the second.
_PROMISING, _FAIR_PRICE = 5.0, 2.5
# More room is for a model whose error exceeds the noise of this many times `REFERENCE_SHOTS`.
_MANY_SHOTS = 10


class Trained(NamedTuple):
    """A model, and its folds' predictions for the rows that they held out, in the user's units."""

    model: Model
    held: Array
    held_out: Array


def polished(search: Search, rng: np.random.Generator) -> Trained | None:
    """A polished regression, if held-out rows prefer one to the search's committee."""
    if not _is_smooth(search):
        return None
    rows, networks, head = search.rows, search.model.networks, search.head
    targets, many_rows = rows.y.reshape(len(rows.y), -1), len(np.unique(rows.groups)) >= _MANY_ROWS
    apart = len(networks) == targets.shape[1] and np.ptp(targets, axis=0).all()
    judging = search.folds[: -(-_JUDGES // len(search.folds[0].held))]
    loss = search.loss.mean_over(np.concatenate([fold.held for fold in judging]))
    roots = np.sqrt(loss.weights * len(loss.weights))[:, None] / head.spread

    def error(predicted: Array) -> float:
        return typical_square(roots * (head.encode(predicted[: len(roots)]) - loss.targets))

    def exceeds_shots(rival: _Polishing) -> bool:
        missed = loss.of_predictions(head.encode(rival.held_out))
        return missed > search.best.shot_noise / _MANY_SHOTS

    def roomy(networks: tuple[Network, ...], y: Array) -> Search:
        model = replace(reshaped(search.model, networks), head=roomy_head(y, networks))
        folds = search.folds if search.small else judging
        return Search.run(model, rows._replace(y=y), folds, rng, None, search.detail, after=search)

    plain = error(head.decode(search.held_out))
    # A small table's networks drift a little below their aim.
    acceptance = search.acceptance * (_KEPT_ACCEPTANCE if many_rows else 1.04)
    acceptance = np.clip(acceptance, min(_LOWEST_ACCEPTANCE, search.acceptance), 0.9)
    with progress("Polishing", 4) as advance:
        best = _Polishing.start(search, acceptance, len(judging))
        advance(1)
        wide = targets.min() > 0 and (targets.max(axis=0) > 2 * targets.min(axis=0)).all()
        if apart and wide and error(best.held_out) > 10 * EXACT:
            logged = roomy(networks, np.log(rows.y))
            if error(np.exp(logged.head.decode(logged.held_out))) < _PROMISING * plain:
                rival = _Polishing.start(logged, acceptance, len(judging), logarithmic=True)
                fair = rival.price < (_FAIR_PRICE if many_rows else 1) * best.price
                # At a like price it may be a little worse, as it reaches further past the rows.
                wanted = 1 / _DEARER**2 if rival.price < 1.5 * best.price else _DEARER
                better = error(rival.held_out) < wanted * error(best.held_out)
                best = rival if better and (fair or exceeds_shots(best)) else best
        advance(1)
        if apart and many_rows and exceeds_shots(best):
            found = roomy(_larger(search), best.search.rows.y)
            acceptance = min(_LOWEST_ACCEPTANCE, found.acceptance)
            rival = _Polishing.start(found, acceptance, len(judging), logarithmic=best.logarithmic)
            if error(rival.held_out) < _DEARER * min(plain, error(best.held_out)):
                best = rival
        advance(1)
        if error(best.held_out) > _GAIN * plain:
            return None
        while len(best.folds) < len(best.search.folds) and best.work < _WORK:
            best = best.next_fold()
        return Trained(best.finish(), best.held, best.held_out)


def polish_further(model: Model, x: Array, loss: Loss) -> Descent | None:
    """Second-order steps from the model's own coefficients, if it fits these rows precisely."""
    outputs, acceptance = model.evaluate(x)
    if not isinstance(loss, SquaredError) or not _can_polish(model) or 2 * loss(outputs) > PRECISE:
        return None
    kept, iterates = 0.95 * np.exp(np.log(acceptance).mean()), []
    for old, rows in zip(
        model.trained_networks, NetworkRows.by_network(model, x, loss), strict=True
    ):
        start = Iterate.start(old, old.network.n_splines, rows.sample().x, kept, None)
        iterates.append(start.finished(rows.sample(), _STEPS // 2))
    return _descent(iterates, model.penalty)


def _can_polish(model: Model) -> bool:
    return has_linear_angles(model.networks[0]) and model.schema.n_features <= _MOST_FEATURES


def _is_smooth(search: Search) -> bool:
    """Whether the model's own error, and not noise, seems to be what limits the fit."""
    held, unexplained = search.held, 2 * search.validation_loss / search.model.head.n_outputs
    if not _can_polish(search.model) or len(held) < 10 or not 0 < unexplained < 0.3:
        return False
    lone = np.unique(search.rows.groups[held], return_index=True)[1]
    residuals = (search.loss.targets[held] - search.held_out)[lone] / search.loss.units
    typical = np.mean(np.median(np.abs(residuals), axis=0) ** 2) / 0.455  # As for a normal's.
    # With few rows polishing is quick, and the nearest rows are too far apart to tell anything.
    if len(lone) < _MANY_ROWS or typical < PRECISE / 50:
        return bool(typical < PRECISE or unexplained < 3 * PRECISE)
    # The rougher the fit, the clearer the sign must be that neighbours are missed alike.
    needed = 0 if typical < PRECISE else np.interp(unexplained, [0.025, 0.2], [0.1, 0.33])
    places = search.rows.x[held[lone]] * search.relevance
    return bool(neighbour_correlation(places, residuals) > needed)


def _larger(search: Search) -> tuple[Network, ...]:
    """The search's networks, each of one output, with a fourth qubit if that is ours to choose."""
    settings, networks = search.model.hyperparameters, search.model.networks
    if settings.n_qubits != "auto" or settings.observable is not None:
        return networks
    settings = replace(settings, n_qubits=4, n_splines=networks[0].n_splines)
    return build_networks(
        settings, "regression", len(search.rows.x), networks[0].n_features, 1
    ) * len(networks)


def _descent(iterates: list[Iterate], penalty: Penalty | None) -> Descent:
    losses = [error / 2 for error in max((each.losses for each in iterates), key=len)]
    return Descent(np.concatenate([each.params for each in iterates]), penalty, losses, {})


@dataclass(frozen=True, eq=False)
class _Polishing:
    """A search's best stage, polished fold by fold.

    Attributes:
        model: Untrained, with the polished networks' shape and the head for the user's units.
        logarithmic: The search was for the targets' logarithms.
        folds: For each fold so far, where each network stands.
        work: The steps taken, each times its residuals squared.
    """

    search: Search
    model: Model
    acceptance: float
    logarithmic: bool
    folds: tuple[list[Iterate], ...] = ()
    work: float = 0.0

    @classmethod
    def start(
        cls, search: Search, acceptance: float, n_folds: int, *, logarithmic: bool = False
    ) -> Self:
        """Polish the first `n_folds`."""
        model, network = search.model, search.model.networks[0]
        if model.hyperparameters.n_splines == "auto":
            fine = _SPLINES * (2 if network.n_features <= 2 else 1)
            model = regridded(model, max(network.n_splines, fine))
        if logarithmic:
            model = replace(model, head=exponential_head(search.head))
        polishing = cls(search, model, acceptance, logarithmic)
        for _ in range(n_folds):
            polishing = polishing.next_fold()
        return polishing

    @property
    def held(self) -> Array:
        return np.concatenate([fold.held for fold in self.search.folds[: len(self.folds)]])

    @property
    def held_out(self) -> Array:
        return self._head.values(self._evaluated[0])

    @property
    def price(self) -> float:
        """In proportion to the shots that any one precision takes."""
        outputs, acceptance = self._evaluated
        slopes = self._head.slopes(outputs) / self.held_out.std(axis=0)
        return float(np.mean(slopes**2 * (1 - outputs**2).clip(0.01) / acceptance))

    def next_fold(self) -> Self:
        search, number, iterates, work = self.search, len(self.folds), [], self.work
        size, fold = self.model.networks[0].n_splines, search.folds[number]
        coarse = search.model.with_params(search.best.descents[number].params)
        for old, rows in zip(coarse.trained_networks, self._rows(), strict=True):
            fitted, detail = rows.take(fold.fitted).sample(), resampled(search.detail, size)
            start = Iterate.start(old, size, fitted.x, self.acceptance, detail)
            iterate, steps = start.validated(fitted, rows.take(fold.held), _STEPS)
            iterates.append(iterate)
            work += steps * fitted.values.size**2
        return replace(self, folds=(*self.folds, iterates), work=work)

    def finish(self) -> Model:
        """Go on from the fold that stopped in the middle, on all the rows."""
        x, iterates = self.search.rows.x, []
        steps = int(np.clip(_LAST_STEPS * (500 / len(x)) ** 2, _LAST_STEPS, _STEPS))
        for folds, rows in zip(zip(*self.folds, strict=True), self._rows(), strict=True):
            ordered = sorted(folds, key=lambda each: each.losses[-1] if each.losses else np.inf)
            iterates.append(ordered[len(folds) // 2].finished(rows.sample(), steps))
        # Tuning is first-order, and needs a penalty that suits it.
        middling = untuned_penalty(self.model, x)
        penalty = Penalty(1e-3 * middling.smoothness, 0.03 * middling.acceptance)
        return self.search.best.descents[0].then(_descent(iterates, penalty)).apply(self.model)

    @property
    def _head(self) -> RegressionHead:
        assert isinstance(self.model.head, RegressionHead)
        return self.model.head

    @cached_property
    def _evaluated(self) -> tuple[Array, Array]:
        """The held rows' outputs and acceptance."""
        parts = [
            self.model.with_params(_descent(each, None).params).evaluate(self.search.rows.x[held])
            for each, (_, held) in zip(self.folds, self.search.folds, strict=False)
        ]
        outputs, acceptance = map(np.vstack, zip(*parts, strict=True))
        return outputs, acceptance

    def _rows(self) -> list[NetworkRows]:
        loss = self.search.loss.mean_over(ALL)
        assert isinstance(loss, SquaredError)
        return NetworkRows.by_network(self.model, self.search.rows.x, loss)
