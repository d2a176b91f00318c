"""From a table and its targets to a fitted model, on the exact engine."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, option, require_count
from braket_evqkan.model.extremes import far_out, mistyped
from braket_evqkan.model.heads import ClassificationHead, Head, RegressionHead
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.model import Model, Table
from braket_evqkan.model.presets import (
    PAPER_TRIALS,
    Hyperparameters,
    build_networks,
    count_outputs,
    output_ranges,
)
from braket_evqkan.model.target_scale import can_share_shots, fit_target_maps
from braket_evqkan.network import Network
from braket_evqkan.tables import Schema, name_rows, quote_some
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.default_method import starting_params, train, untuned_penalty
from braket_evqkan.training.descent import Descent
from braket_evqkan.training.losses import loss_for
from braket_evqkan.training.objective import Objective

MAX_ITER = 10_000_000
# Logits per unit of output. A larger gain is as accurate exactly, and fails under shot noise.
GAIN = 10.0
_TWO_CLASSES = np.array([[-0.5, 0.5]])

Seed = int | np.random.RandomState | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows with their answers `y`: numbers for "regression", and labels for "classification"."""

    task: str
    table: Table
    y: Array
    target_names: tuple[str, ...]
    weights: Array | None = None
    groups: Array | None = None

    @property
    def index(self) -> pd.Index:
        table = self.table
        return table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))

    def objective(self, model: Model) -> Objective:
        """The loss of `model`'s preset on these rows, as a function of the parameters."""
        x, loss = model.prepare(self.table).values, loss_for(model.head, self.y, model.preset)
        return Objective(model.networks, x, loss, model.penalty)


def fit_model(examples: Examples, settings: Hyperparameters, seed: Seed) -> Model:
    """Train a new model. `seed` stands in for that of `settings`, as it may be a generator."""
    max_iter = None
    if settings.max_iter != "auto":
        max_iter = require_count("max_iter", settings.max_iter, 1, MAX_ITER)
    model, x = _set_up(examples, settings, seed)
    if settings.preset == "paper":
        return _train_as_in_paper(model, x, examples.y, max_iter or PAPER_TRIALS)
    if examples.task == "classification":
        return _train(model, x, examples.y, seed, max_iter)
    model = _train_without_mistyped(model, x, examples.y, seed, max_iter)
    if not len(model.outliers):
        return model
    note = (
        f"The target looks mistyped in {name_rows(examples.index, model.outliers)}: it lies far "
        "from what all the other rows imply, so it was not trained on. Check it."
    )
    return replace(model, notes=(*model.notes, note))


def untrained_model(examples: Examples, settings: Hyperparameters, seed: Seed) -> Model:
    """A model with these rows' scaling, and parameters where training would start."""
    model, x = _set_up(examples, settings, seed)
    if settings.preset == "paper":
        return model
    return replace(model, penalty=untuned_penalty(model.networks, x, _straight_lines(model)))


def _set_up(examples: Examples, settings: Hyperparameters, seed: Seed) -> tuple[Model, Array]:
    """An untrained model, and the rows as it reads them."""
    y, paper = examples.y, settings.preset == "paper"
    if len(y) < 2:
        raise InputError(f"Training needs at least 2 rows, and there is {len(y)} sample.")
    if settings.growing_grid and not paper:
        raise InputError(f"{option('growing_grid')} belongs to the paper preset. Leave it off.")
    schema = Schema.learn(examples.table, settings.real_values)
    networks = _networks(examples, settings, schema.n_features)
    encoded = schema.encode(examples.table)
    maps = InputMaps.identity(schema.n_features) if paper else InputMaps.learn(encoded.values)
    x, outside = maps(encoded.values)
    notes = [*schema.notes, *encoded.notes]
    if outside.any():
        values = encoded.values[outside]
        beyond = ((values < maps.seen[0]) | (values > maps.seen[1])).any(axis=0)
        columns = quote_some(np.array(schema.feature_names)[beyond].tolist())
        where = f"{columns} in {name_rows(examples.index, outside)}"
        if paper:
            raise InputError(
                f"The paper preset needs features in [0, 1], unlike {where}. "
                "Rescale them, or use the default preset."
            )
        notes.append(
            f"Far from the column's other values, and so held at the end of their range: "
            f"{where}. Check for a typing error."
        )
    head: Head
    if examples.task == "classification":
        head = _class_head(y, networks, paper)
    else:
        head = _paper_head(y, networks) if paper else _target_head(y, networks)
    params = starting_params(networks, _generator(seed))
    names = examples.target_names
    return Model(settings, schema, maps, networks, params, head, names, notes=tuple(notes)), x


def _networks(
    examples: Examples, settings: Hyperparameters, n_features: int
) -> tuple[Network, ...]:
    y, sizes = examples.y, (len(examples.y), n_features)
    if examples.task == "regression":
        columns = y.reshape(len(y), -1)
        free = (settings.preset, settings.n_qubits, settings.observable) == (
            "default",
            "auto",
            None,
        )
        apart = free and columns.shape[1] > 1 and not can_share_shots(columns)
        return build_networks(settings, examples.task, *sizes, columns.shape[1], apart=apart)
    classes = np.unique(y).tolist()
    if len(classes) == 1:
        raise InputError(
            f"Every row has the label {classes[0]!r}. With one class there is nothing to "
            "tell apart: add rows of another class."
        )
    return build_networks(settings, examples.task, *sizes, count_outputs(len(classes)))


def _class_head(y: Array, networks: tuple[Network, ...], paper: bool) -> ClassificationHead:
    ranges, (classes, counts) = output_ranges(networks), np.unique(y, return_counts=True)
    if paper:
        if len(classes) > 2:
            raise InputError(
                f"The paper preset tells 2 classes apart, not {len(classes)}. "
                "Use the default preset."
            )
        return ClassificationHead(classes, _TWO_CLASSES.copy(), np.zeros(2))
    pattern = _TWO_CLASSES if len(classes) == 2 else np.eye(len(classes))
    weights = GAIN * pattern / (np.ptp(ranges, axis=0) / 2)[:, None]
    bias = np.log(counts / len(y)) - ranges.mean(axis=0) @ weights
    return ClassificationHead(classes, weights, bias)


def _paper_head(y: Array, networks: tuple[Network, ...]) -> RegressionHead:
    low, high = output_ranges(networks)
    if (y < low - 1e-9).any() or (y > high + 1e-9).any():
        raise InputError(
            f"The paper preset needs targets from {low.max():g} to {high.min():g}, and these "
            f"run from {y.min():g} to {y.max():g}. Rescale them, or use the default preset."
        )
    zeros, ones = np.zeros(len(low)), np.ones(len(low))
    return RegressionHead(zeros, ones, zeros, zeros, ones, y.ndim == 1)


def _target_head(y: Array, networks: tuple[Network, ...]) -> RegressionHead:
    columns, sharing = y.reshape(len(y), -1), [len(network.outputs) for network in networks]
    offset, scale, warp = fit_target_maps(columns, sharing, output_ranges(networks))
    spread = np.divide(columns.std(axis=0), scale, out=np.ones(len(scale)), where=scale > 0)
    return RegressionHead(offset, scale, warp.bend, warp.pivot, spread, y.ndim == 1)


def _train(model: Model, x: Array, y: Array, seed: Seed, max_iter: int | None) -> Model:
    loss, lines = loss_for(model.head, y, "default"), _straight_lines(model)
    return train(model.networks, x, lines, loss, _generator(seed), max_iter).apply(model)


def _train_without_mistyped(
    start: Model, x: Array, y: Array, seed: Seed, max_iter: int | None
) -> Model:
    """Train without targets that stand alone, and again if the fit takes another view."""

    def train_without(doubted: Array) -> tuple[Model, RegressionHead]:
        kept = ~doubted if doubted.any() else slice(None)
        head = _target_head(y[kept], start.networks)
        return _train(replace(start, head=head), x[kept], y[kept], seed, max_iter), head

    columns = y.reshape(len(y), -1)
    doubted = far_out(columns)
    model, head = train_without(doubted)
    outliers = mistyped(columns, head.values(model.evaluate(x)[0]))
    if (outliers != doubted).any():
        model, _ = train_without(outliers)
    return replace(model, outliers=np.flatnonzero(outliers))


def _train_as_in_paper(model: Model, x: Array, y: Array, max_iter: int) -> Model:
    """COBYLA from all zeros. A growing grid samples the splines at `4(trial + 2)` points."""
    objective = Objective(model.networks, x, loss_for(model.head, y, "paper"))
    trials, growing = count(), model.hyperparameters.growing_grid
    params, losses = minimize_cobyla(
        lambda params: objective.value(params, 4 * (next(trials) + 2) if growing else 0),
        model.params,
        max_iter,
    )
    return Descent(params, None, losses, {}).apply(model)


def _straight_lines(model: Model) -> Array:
    return model.input_maps.straight_lines(model.networks[0].n_splines)


def _generator(seed: Seed) -> np.random.Generator:
    if not isinstance(seed, np.random.RandomState | np.random.Generator | None):
        seed = require_count("random_state", seed, 0, 2**64 - 1)
    return np.random.default_rng(seed)
