"""From a table and its targets to a fitted model, on the exact engine."""

from dataclasses import dataclass, replace
from itertools import count
from typing import cast

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import Caution, InputError, option, require_count
from braket_evqkan.model.extremes import doubtful, far_out, mistyped
from braket_evqkan.model.heads import ClassificationHead, Head, RegressionHead
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.model import HistoryEntry, Model, Penalty, Table
from braket_evqkan.model.presets import (
    PAPER_TRIALS,
    Hyperparameters,
    build_networks,
    count_outputs,
    finest_grid,
    output_ranges,
)
from braket_evqkan.model.related import DistinctRows, TrainingRows, distinct_rows
from braket_evqkan.model.target_scale import can_share_shots, target_head
from braket_evqkan.network import Network
from braket_evqkan.tables import Schema, name_rows, quote_some
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.default_method import MOST_RESIDUALS, Trained, train
from braket_evqkan.training.losses import loss_for
from braket_evqkan.training.objective import Objective
from braket_evqkan.training.prior import Prior, starting_params

MAX_ITER, MAX_PLANNED_SHOTS = 10_000_000, 10**12
# Logits per unit of output. A larger gain is as accurate exactly, and fails under shot noise.
GAIN = 10.0
_TWO_CLASSES = np.array([[-0.5, 0.5]])

Seed = int | np.random.RandomState | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows with their answers `y`: numbers for "regression", and labels for "classification".

    A row's weight, 0 or more, says how much it counts. Rows that share a number in `groups` are
    related, such as the replicates of one specimen, and validation never parts them.
    """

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
        loss = loss_for(model.head, self.y, model.preset, self.weights)
        return Objective(model.networks, model.prepare(self.table).values, loss, model.penalty)


def fit_model(
    examples: Examples, settings: Hyperparameters, seed: Seed, *, tied: bool = False
) -> Model:
    """Train a new model. `seed` stands in for that of `settings`, as it may be a generator.

    If `tied`, the default preset keeps the angles within each row of its grids equal.
    """
    max_iter = None
    if settings.max_iter != "auto":
        max_iter = require_count("max_iter", settings.max_iter, 1, MAX_ITER)
    model, rows, distinct = _set_up(examples, settings, seed, for_fit=True)
    if settings.preset == "paper":
        return _train_as_in_paper(model, rows, max_iter or PAPER_TRIALS)
    trained = train(model, rows, _generator(seed), max_iter, tied=tied)
    if examples.task == "classification":
        return trained.model
    suspects = _mistyped(model, rows, trained)
    if suspects.any() and not settings.keep_outliers:
        rows = rows.take(~suspects)
        trained = train(_started(model, rows.y, seed), rows, _generator(seed), max_iter, tied=tied)
    held = rows.take(trained.held)
    model = trained.model.calibrated(held.x, trained.held_out, held.y, held.weights)
    if not len(outliers := np.flatnonzero(np.append(suspects, False)[distinct.stand_ins])):
        return model
    done = "It was left out."
    if settings.keep_outliers:
        done = (
            f"It was trained on. Correct it, or leave it out with {option('keep_outliers', False)}."
        )
    note = Caution(
        f"The target looks mistyped in {name_rows(examples.index, outliers)}: the rows around it "
        f"contradict it. {done}"
    )
    return replace(model, notes=(*model.notes, note), outliers=outliers)


def _mistyped(start: Model, rows: TrainingRows, trained: Trained) -> Array:
    """Rows that stand out are judged by a quick fit that has not seen them."""

    def predictions(found: Trained, fitted: Array) -> Array:
        predicted = cast(RegressionHead, found.model.head).values(found.model.evaluate(rows.x)[0])
        predicted[fitted[found.held]] = found.held_out
        return predicted

    targets = rows.y.reshape(len(rows.y), -1)
    doubted = doubtful(targets, predictions(trained, np.arange(len(targets))))
    if not (doubted := doubted | far_out(targets).any(axis=1)).any():
        return doubted
    others = np.flatnonzero(~doubted)[rows.take(~doubted).sample(MOST_RESIDUALS)]
    judge = train(_started(start, rows.y[others], 0), rows.take(others), _generator(0), 16)
    effects = _effects(judge.model, rows.x[others])
    return doubted & mistyped(rows.x, targets, predictions(judge, others), effects)


def _effects(model: Model, x: Array) -> Array:
    """How far each feature moves the first output, with 1 for the one that does most."""
    first = model.trained_networks[0]
    there = first.network.forward(first.params, x, with_d_x=True)
    slopes = there.backward_to_x(np.ones(there.outputs.shape))[1]
    sizes = np.sqrt(np.mean(slopes**2, axis=0)) + 1e-12
    return sizes / sizes.max()


def _started(model: Model, y: Array, seed: Seed, *, by_skew: bool = True) -> Model:
    """A default regression with the head for `y`, and parameters that predict its middle."""
    head = target_head(
        y, model.networks, bool(model.hyperparameters.planned_shots), by_skew=by_skew
    )
    params = starting_params(model.networks, _generator(seed), head.outputs(y).mean(axis=0))
    return replace(model, head=head, params=params)


def untrained_model(examples: Examples, settings: Hyperparameters, seed: Seed) -> Model:
    """A model with these rows' scaling, and parameters where training would start."""
    model, rows, _ = _set_up(examples, settings, seed, for_fit=False)
    if settings.preset == "paper":
        return model
    # A middling penalty, for optimisers that cannot learn one: as if the noise were 1% of the
    # variance.
    smoothness = Prior.of(model, rows.x).smoothness(model.networks[0].n_splines)
    return replace(model, penalty=Penalty(0.01 * smoothness / len(rows.x), 0.01))


def _set_up(
    examples: Examples, settings: Hyperparameters, seed: Seed, *, for_fit: bool
) -> tuple[Model, TrainingRows, DistinctRows]:
    """An untrained model, the rows that it will train on, and where they are in the table.

    One `for_fit` has the finest grid and a head by the target's skew, unlike one for shots.
    """
    paper = settings.preset == "paper"
    if settings.growing_grid and not paper:
        raise InputError(f"{option('growing_grid')} belongs to the paper preset. Leave it off.")
    if settings.planned_shots is not None:
        require_count("planned_shots", settings.planned_shots, 1, MAX_PLANNED_SHOTS)
    weights = np.ones(len(examples.y)) if examples.weights is None else examples.weights
    used = np.flatnonzero(weights)
    if len(used) < 2:
        raise InputError(f"Training needs at least 2 rows, and there is {len(used)} sample.")
    table = examples.table if weights.all() else examples.table.take(used, axis=0)
    y, weights = examples.y[used], weights[used]
    schema = Schema.learn(table, settings.real_values)
    encoded = schema.encode(table)
    numbers = np.arange(len(used))
    distinct = DistinctRows(numbers, weights, numbers, numbers)
    if not paper:  # The paper's loss depends on the order of the rows.
        groups = None if examples.groups is None else examples.groups[used]
        answers = y if examples.task == "regression" else np.unique(y, return_inverse=True)[1]
        found = distinct_rows(encoded.values, answers, weights, groups)
        distinct = found if len(found.positions) > 1 else distinct
    values, y = encoded.values[distinct.positions], y[distinct.positions]
    networks = _networks(examples.task, y, settings, schema.n_features)
    if not paper and settings.n_splines == "auto" and for_fit:
        size = finest_grid(len(y), networks)
        networks = tuple(replace(network, n_splines=size) for network in networks)
    maps = InputMaps.identity(schema.n_features) if paper else InputMaps.learn(values)
    notes = [*schema.notes, *encoded.notes]
    beyond = (values < 0) | (values > 1) if paper else far_out(values)
    if beyond.any():
        columns = quote_some(np.array(schema.feature_names)[beyond.any(axis=0)].tolist())
        far = np.asarray(beyond[distinct.stand_ins].any(axis=1))
        where = f"{columns} in {name_rows(examples.index[used], far)}"
        if paper:
            raise InputError(
                f"The paper preset needs features in [0, 1], unlike {where}. "
                "Rescale them, or use the default preset."
            )
        notes.append(
            f"Far from the column's other values, and trained on as it is: "
            f"{where}. Check for a typing error."
        )
    head: Head
    if examples.task == "classification":
        head = class_head(y, distinct.weights, networks, paper)
    else:
        head = _paper_head(y, networks) if paper else target_head(y, networks)
    params = starting_params(networks, _generator(seed))
    names = examples.target_names
    model = Model(settings, schema, maps, networks, params, head, names, notes=tuple(notes))
    if examples.task == "regression" and not paper:
        model = _started(model, y, seed, by_skew=for_fit)
    stand_ins = np.full(len(examples.y), -1)
    stand_ins[used] = distinct.stand_ins
    rows = TrainingRows(maps(values)[0], y, distinct.weights, distinct.groups)
    return model, rows, distinct._replace(positions=used[distinct.positions], stand_ins=stand_ins)


def _networks(
    task: str, y: Array, settings: Hyperparameters, n_features: int
) -> tuple[Network, ...]:
    sizes = (len(y), n_features)
    if task == "regression":
        columns = y.reshape(len(y), -1)
        free = (settings.preset, settings.n_qubits, settings.observable) == (
            "default",
            "auto",
            None,
        )
        apart = free and columns.shape[1] > 1 and not can_share_shots(columns)
        return build_networks(settings, task, *sizes, columns.shape[1], apart=apart)
    classes = np.unique(y).tolist()
    if len(classes) == 1:
        raise InputError(
            f"Every row has the label {classes[0]!r}. With one class there is nothing to "
            "tell apart: add rows of another class."
        )
    return build_networks(settings, task, *sizes, count_outputs(len(classes)))


def class_head(
    y: Array, weights: Array, networks: tuple[Network, ...], paper: bool
) -> ClassificationHead:
    ranges, (classes, labels) = output_ranges(networks), np.unique(y, return_inverse=True)
    if paper:
        if len(classes) > 2:
            raise InputError(
                f"The paper preset tells 2 classes apart, not {len(classes)}. "
                "Use the default preset."
            )
        return ClassificationHead(classes, _TWO_CLASSES.copy(), np.zeros(2))
    pattern = _TWO_CLASSES if len(classes) == 2 else np.eye(len(classes))
    gains = GAIN * pattern / (np.ptp(ranges, axis=0) / 2)[:, None]
    bias = np.log(np.bincount(labels, weights) / weights.sum()) - ranges.mean(axis=0) @ gains
    return ClassificationHead(classes, gains, bias)


def _paper_head(y: Array, networks: tuple[Network, ...]) -> RegressionHead:
    low, high = output_ranges(networks)
    if (y < low - 1e-9).any() or (y > high + 1e-9).any():
        raise InputError(
            f"The paper preset needs targets from {low.max():g} to {high.min():g}, and these "
            f"run from {y.min():g} to {y.max():g}. Rescale them, or use the default preset."
        )
    zeros, ones = np.zeros(len(low)), np.ones(len(low))
    return RegressionHead(zeros, ones, zeros, zeros, ones, y.ndim == 1)


def _train_as_in_paper(model: Model, rows: TrainingRows, max_iter: int) -> Model:
    """COBYLA from all zeros. A growing grid samples the splines at `4(trial + 2)` points."""
    objective = Objective(
        model.networks, rows.x, loss_for(model.head, rows.y, "paper", rows.weights)
    )
    trials, growing = count(), model.hyperparameters.growing_grid
    params, losses = minimize_cobyla(
        lambda params: objective.value(params, 4 * (next(trials) + 2) if growing else 0),
        model.params,
        max_iter,
    )
    history: list[HistoryEntry] = [{"step": k, "loss": loss} for k, loss in enumerate(losses, 1)]
    return model.with_params(params, history=tuple(history))


def _generator(seed: Seed) -> np.random.Generator:
    if not isinstance(seed, np.random.RandomState | np.random.Generator | None):
        seed = require_count("random_state", seed, 0, 2**64 - 1)
    return np.random.default_rng(seed)
