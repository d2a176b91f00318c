"""Asking a fitted model which columns matter, and making a finer or a smaller one from it."""

from dataclasses import replace
from numbers import Real

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.model.model import Model
from braket_evqkan.model.related import TrainingRows, distinct_rows
from braket_evqkan.network import splines
from braket_evqkan.network.architecture import MAX_SPLINES
from braket_evqkan.training.default_method import regridded, train
from braket_evqkan.training.fitting import Examples

_SHUFFLED_ROWS, _MOST_SHUFFLES = 5000, 10


def importances(model: Model, examples: Examples, seed: int = 0) -> dict[str, float]:
    """For each column, how far R² or accuracy falls when its values are shuffled."""
    x = model.prepare(examples.table).values
    targets, rng = model.head.encode(examples.y), np.random.default_rng(seed)
    # Small tables are shuffled several times over, and large ones sampled.
    copies = min(_MOST_SHUFFLES, -(-_SHUFFLED_ROWS // len(x)))
    rows = rng.permutation(np.tile(np.arange(len(x)), copies))[: 2 * _SHUFFLED_ROWS]
    x, targets, others = x[rows], targets[rows], rng.permutation(len(rows))

    def score() -> float:
        return model.head.score(model.evaluate(x)[0], targets)

    intact, falls = score(), {}
    for column in model.schema.columns:
        own = x[:, column.features].copy()
        x[:, column.features] = own[others]
        falls[column.name] = intact - score()
        x[:, column.features] = own
    return falls


def refined(model: Model, factor: int) -> Model:
    """Cut each grid interval into `factor`. The old knots stay, and so does every spline."""
    factor = require_count("factor", factor, 2, MAX_SPLINES)
    old, penalty = model.networks[0].n_splines, model.penalty
    new = (old - splines.ORDER + 1) * factor + splines.ORDER - 1
    embed = splines.regridding(old, new)
    if penalty:
        # Old curves cost what they did. New detail costs by its bending, and the gentlest as much
        # as a middling old curve of the same size.
        project = np.linalg.pinv(embed)
        detail = np.diff(np.eye(new) - embed @ project, 2, axis=0)
        bending = detail.T @ detail / np.linalg.eigvalsh(detail.T @ detail)[old]
        middling = np.linalg.eigvalsh(penalty.smoothness)[:, old // 2, None, None] * old / new
        smoothness = project.T @ penalty.smoothness @ project + middling * bending
        penalty = replace(penalty, smoothness=smoothness)
    settings = replace(model.hyperparameters, n_splines=new)
    # It predicts what it did, so its held-out score stands.
    return replace(regridded(model, new), hyperparameters=settings, penalty=penalty)


def pruned(model: Model, examples: Examples, threshold: float) -> Model:
    """Stop reading the columns whose importance is below `threshold`, and train further."""
    if not isinstance(threshold, Real) or not np.isfinite(float(threshold)):
        raise InputError(f"threshold must be a number, such as 0.005, not {threshold!r}.")
    if model.networks[0].wiring != "dense" or model.preset == "paper":
        raise InputError(
            "Only the default preset with dense wiring can be pruned: other networks read "
            "features by position. Leave the columns out and fit again."
        )
    falls = importances(model, examples)
    names = [name for name, fall in falls.items() if fall >= threshold]
    x = model.prepare(examples.table).values
    smaller = _reading_only(model, names or [max(falls, key=falls.__getitem__)], x)
    return trained_further(smaller, examples)


def trained_further(model: Model, examples: Examples) -> Model:
    """Train as `fit` does, on the model's own grid, with a prior about its coefficients."""
    if model.penalty is None:
        raise InputError(
            "Only the default preset trains further here. Call refine() without rows, then tune()."
        )
    x, y = model.prepare(examples.table).values, examples.y
    answers = y if model.task == "regression" else np.unique(y, return_inverse=True)[1]
    distinct = distinct_rows(x, answers, examples.weights, examples.groups)
    rows = TrainingRows(
        x[distinct.positions], y[distinct.positions], distinct.weights, distinct.groups
    )
    settings = replace(model.hyperparameters, n_splines=model.networks[0].n_splines)
    trained = train(replace(model, hyperparameters=settings), rows, np.random.default_rng(0)).model
    return replace(trained, hyperparameters=model.hyperparameters)


def _reading_only(model: Model, columns: list[str], x: Array) -> Model:
    """A dense model that reads only these columns; the others' mean effect over `x` stays."""
    network, penalty, schema = model.networks[0], model.penalty, model.schema.keep(columns)
    used, numbers = {column.name for column in schema.columns}, np.arange(network.n_features)
    kept = np.concatenate([numbers[c.features] for c in model.schema.columns if c.name in used])
    shape = (len(model.networks), -1, network.n_splines, network.n_slots)
    groups = model.params.reshape(shape).copy()
    for feature in np.setdiff1d(numbers, kept):
        mean = splines.basis(x[:, feature], network.n_splines).mean(axis=0) @ groups[:, feature]
        groups[:, kept[0]] += mean[:, None]  # B-splines sum to one, so this adds a constant.
    stays = np.r_[kept, network.n_features : groups.shape[1]]
    if penalty:
        matrices = penalty.smoothness.reshape(*groups.shape[:3], -1)[:, stays]
        penalty = replace(penalty, smoothness=np.concatenate(matrices))
    return model.with_params(
        groups[:, stays].ravel(),
        networks=tuple(replace(each, n_features=len(kept)) for each in model.networks),
        penalty=penalty,
        schema=schema,
        input_maps=model.input_maps.select(kept),
    )
