"""The default preset's training: what it tries, and what the held-out rows must show first.

Every table gets a search for its penalty, and another wherever the residuals show mistyped rows,
steps or fine detail. Where noise then limits the fit, the search's committee is taught to one
network. Where the model does, it is polished instead.
"""

from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.extremes import doubtful, far_out, mistyped
from braket_evqkan.model.input_maps import wide_gaps
from braket_evqkan.model.model import Model
from braket_evqkan.model.target_scale import target_head
from braket_evqkan.training.descent import thread_pools
from braket_evqkan.training.grid import FinerGrid, finer_grid, jumps, resampled
from braket_evqkan.training.polishing import PRECISE, Trained, polished
from braket_evqkan.training.search import (
    Search,
    TrainingRows,
    always_fitted,
    make_folds,
    regridded,
)

# With fewer steps than this allowed, there is only the search and its finish.
_FEWEST_STEPS = 1000
_MOST_GROWTHS, _MOST_GAPS, _JUMP_SPLINES = 3, 4, 3
# Below this loss, what is left is for polishing to remove.
_NEARLY_EXACT = 5e-5
# A finer grid must bring the validation loss down to the first share. For the sake of rows that
# no fold can check, it must bring the other rows' misses down to the second.
_FINER, _CLEAN = 0.99, 0.3


def train_classifier(
    start: Model, rows: TrainingRows, rng: np.random.Generator, max_iter: int | None
) -> Model:
    # More BLAS threads slow these small products, and make the result depend on the cores.
    with thread_pools().limit(limits=1, user_api="blas"):
        search = Search.run(start, rows, make_folds(start, rows, rng), rng, max_iter)
        return _refined(search, rng, max_iter).conclude(rng, max_iter)


def train_regressor(
    start: Model, rows: TrainingRows, rng: np.random.Generator, max_iter: int | None
) -> tuple[Model, Array]:
    """A model with intervals, and which rows it left out as mistyped."""
    with thread_pools().limit(limits=1, user_api="blas"):
        first, left_out = _search_without_mistyped(start, rows, rng, max_iter)
        search = _refined(_bridged(first, rng, max_iter), rng, max_iter)
        trained = polished(search, rng) if _ample(max_iter) else None
        if trained is None:
            model = search.conclude(rng, max_iter)
            trained = Trained(model, search.held, search.head.decode(search.unflattered()))
    # Sharp rows are held out of the first search alone.
    rows, sharp = search.rows, ~np.isin(first.held, search.held)
    sharp &= np.random.default_rng(0).random(len(sharp)) * len(search.held) < len(trained.held)
    held = np.r_[trained.held, first.held[sharp]]
    held_out = np.vstack([trained.held_out, first.head.decode(first.held_out)[sharp]])
    model = trained.model.calibrated(rows.x[held], held_out, rows.y[held], rows.weights[held])
    return model, left_out


def _ample(max_iter: int | None) -> bool:
    return max_iter is None or max_iter >= _FEWEST_STEPS


def _search_without_mistyped(
    start: Model, rows: TrainingRows, rng: np.random.Generator, max_iter: int | None
) -> tuple[Search, Array]:
    """Judge doubtful rows by a search that has not seen them, and then take the true ones back."""
    targets, searches = rows.y.reshape(len(rows.y), -1), dict[bytes, Search]()

    def without(doubted: Array) -> Search:
        if doubted.tobytes() not in searches:
            kept = rows.take(~doubted)
            model = replace(start, head=target_head(kept.y, start.networks))
            folds = make_folds(model, kept, rng)
            searches[doubted.tobytes()] = Search.run(model, kept, folds, rng, max_iter)
        return searches[doubted.tobytes()]

    def predictions(doubted: Array) -> Array:
        search = without(doubted)
        predicted = search.predict(rows.x)
        predicted[np.flatnonzero(~doubted)[search.held]] = search.held_out
        return search.head.decode(predicted)

    doubted: Array = np.zeros(len(targets), bool)
    if not start.hyperparameters.keep_outliers:
        doubted = doubted | far_out(targets).any(axis=1)
        # An empty cell is excuse enough for a miss.
        doubted = doubted | (doubtful(targets, predictions(doubted)) & ~rows.filled)
    if doubted.any():
        relevance = without(doubted).relevance
        doubted = doubted & mistyped(rows.x, targets, predictions(doubted), relevance)
    return without(doubted), doubted


def _bridged(search: Search, rng: np.random.Generator, max_iter: int | None) -> Search:
    """Search again with made-up rows that carry a curve on to each distant point.

    Nothing else would keep the network from swinging in so wide a gap.
    """
    rows, head, parts = search.rows, search.head, []
    gaps = list(wide_gaps(search.model.input_maps, rows.x))
    for gap in gaps if len(gaps) <= _MOST_GAPS else ():
        x = np.tile(rows.x[gap.row], (len(gap.places), 1))
        x[:, gap.feature] = gap.places
        y = gap.bridge(head.decode(search.predict(x[:2])), rows.y[gap.row])
        groups = np.full(len(y), rows.groups.max() + 1)
        weights = np.full(len(y), rows.weights[gap.row] / 2)
        y = y.reshape(-1, *rows.y.shape[1:])
        parts.append(TrainingRows(x[2:], y, weights, groups, np.zeros(len(y), bool)))
    if not parts:
        return search
    more = TrainingRows(*map(np.concatenate, zip(rows, *parts, strict=True)))
    folds = always_fitted(search.folds, np.array([len(rows.x)]), more.groups)
    return Search.run(search.model, more, folds, rng, max_iter, after=search)


def _refined(search: Search, rng: np.random.Generator, max_iter: int | None) -> Search:
    if search.model.hyperparameters.n_splines != "auto" or not _ample(max_iter) or search.heavy:
        return search
    # A step can look like fine detail, and a fast wave like steps: validation tells them apart.
    stepped = _stepped(search, rng, max_iter)
    if stepped.validation_loss < 0.85 * search.validation_loss:  # Large steps hide small ones.
        stepped = _stepped(stepped, rng, max_iter)
    rivals = [_grown(each, rng, max_iter) for each in dict.fromkeys([stepped, search])]
    return min(rivals, key=lambda each: each.validation_loss)


def _stepped(search: Search, rng: np.random.Generator, max_iter: int | None) -> Search:
    """Search again with room for the steps that the residuals show, if held-out rows gain."""
    model, rows, (lone, residuals) = search.model, search.rows, search.residuals
    n_splines = model.networks[0].n_splines
    found = jumps(n_splines, rows.x[lone], residuals)
    if not found or 2 * search.validation_loss < PRECISE:
        return search
    most = np.bincount([jump.feature for jump in found]).max()
    maps, x = model.input_maps.stretched(found, _JUMP_SPLINES / (n_splines - 3), rows.x)
    model = replace(regridded(model, n_splines + _JUMP_SPLINES * int(most)), input_maps=maps)
    stepped = Search.run(model, rows._replace(x=x), search.folds, rng, max_iter, after=search)
    return stepped if stepped.validation_loss < _FINER * search.validation_loss else search


def _finer_grid(search: Search) -> FinerGrid | None:
    (lone, residuals), network = search.residuals, search.model.networks[0]
    x, numeric = search.rows.x[lone], search.loss.numeric
    return finer_grid(network, x, residuals, search.relevance, numeric=numeric)


def _grown(search: Search, rng: np.random.Generator, max_iter: int | None) -> Search:
    """Search again on a finer grid, while the residuals ask for one and held-out rows gain."""
    rows = search.rows
    for _ in range(_MOST_GROWTHS):
        if search.validation_loss < _NEARLY_EXACT or not (grid := _finer_grid(search)):
            break
        lone = search.residuals[0]
        # No fold can predict a peak that it has not seen, so every fold trains on it.
        folds = always_fitted(search.folds, lone[grid.sharp], rows.groups)
        if not folds:
            break
        earlier = resampled(search.detail, grid.n_splines)
        detail = grid.detail if earlier is None else grid.detail + earlier
        model = regridded(search.model, grid.n_splines)
        finer = Search.run(model, rows, folds, rng, max_iter, detail, after=search)
        if not _is_gain(grid, search, finer):
            break
        search = finer
    return search


def _is_gain(grid: FinerGrid, coarse: Search, fine: Search) -> bool:
    common = np.isin(coarse.held, fine.held)
    loss = coarse.loss.mean_over(coarse.held[common])
    if grid.shared and fine.validation_loss < _FINER * loss.of_predictions(coarse.held_out[common]):
        return True
    if not grid.sharp.any():
        return False
    # No fold checks the sharp rows, so the others must show that noise is slight.
    after, before, constant = (
        np.quantile(np.abs(predicted - fine.loss.targets[rows]) / loss.units, 0.75)
        for predicted, rows in [
            (fine.held_out, fine.held),
            (coarse.held_out[common], coarse.held[common]),
            (np.median(loss.targets, axis=0), fine.held),
        ]
    )
    if after > _CLEAN * max(before, constant, 0.1):
        return False
    # And what the sharp rows gain must outweigh what the others lose.
    gained = np.sum(coarse.residuals[1][grid.sharp] ** 2 - fine.residuals[1][grid.sharp] ** 2)
    lost = 2 * (fine.validation_loss - loss.of_predictions(coarse.held_out[common]))
    return bool(gained > 2 * lost * len(grid.sharp))
