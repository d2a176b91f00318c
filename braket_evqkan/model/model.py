"""The fitted model as a value. Fitting, tuning, refining and pruning each give a new one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from braket_evqkan.arrays import Array
from braket_evqkan.documents import Matrices
from braket_evqkan.errors import InputError
from braket_evqkan.model.heads import Head, RegressionHead
from braket_evqkan.model.held_out import HeldOut
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.intervals import (
    LEVEL,
    NO_INTERVALS,
    Residuals,
    with_run_noise,
)
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.network import Network, TrainedNetwork
from braket_evqkan.tables import Encoded, Schema

# A user's rows, already checked: a DataFrame, or a 2-D array of floats.
Table: TypeAlias = pd.DataFrame | Array
# One step of training: its `step`, its `loss`, and what else its optimiser measured.
HistoryEntry = dict[str, int | float | None]


@dataclass(frozen=True)
class Penalty:
    """`½ Σ cᵀ·smoothness[group]·c` over all splines `c`, and the weight of `-log(acceptance)`."""

    smoothness: Matrices
    acceptance: float

    def __call__(self, params: Array) -> tuple[float, Array]:
        """The smoothness term and its gradient."""
        gradient = (self.smoothness @ params.reshape(*self.smoothness.shape[:2], -1)).ravel()
        return 0.5 * float(np.dot(params, gradient)), gradient


def param_slices(networks: Sequence[Network]) -> list[slice]:
    """Where each network's parameters lie in a model's flat array."""
    ends = accumulate((network.n_params for network in networks), initial=0)
    return [slice(*pair) for pair in pairwise(ends)]


def evaluate(networks: Sequence[Network], params: Array, x: Array) -> tuple[Array, Array]:
    """All outputs as `[row, output]`, and acceptance as `[row, network]`."""
    parts = zip(networks, param_slices(networks), strict=True)
    outputs, acceptance = zip(*(n.evaluate(params[own], x) for n, own in parts), strict=True)
    return np.hstack(outputs), np.stack(acceptance, axis=1)


class JointPass:
    """A forward pass through all `networks`, with their `outputs` side by side."""

    def __init__(self, networks: Sequence[Network], params: Array, x: Array) -> None:
        own = zip(networks, params.reshape(len(networks), -1), strict=True)
        self._passes = [network.forward(params, x) for network, params in own]
        self.outputs = np.concatenate([each.outputs for each in self._passes], axis=1)

    def backward(self, d_outputs: Array) -> Array:
        """The gradient in the parameters."""
        ends = pairwise(accumulate((each.outputs.shape[1] for each in self._passes), initial=0))
        own = zip(self._passes, ends, strict=True)
        return np.concatenate([each.backward(d_outputs[:, a:b])[0] for each, (a, b) in own])


class Prepared(NamedTuple):
    """A table as the networks read it: `values` is `[row, feature]` in [0, 1]."""

    values: Array
    outside_range: Array
    encoded: Encoded


@dataclass(frozen=True, eq=False)
class Model:
    """Everything between a table's columns and predictions in the user's units or classes.

    Attributes:
        hyperparameters: What it was asked to be.
        schema, input_maps: From columns to numbers, and from those to features in [0, 1].
        networks, params: Networks of one shape, and all their spline coefficients in one array.
        head: From the networks' outputs to targets or classes.
        target_names: One for each target; a classifier has one.
        penalty: What training added to the loss. None with the paper preset.
        history: The steps of its training.
        held_out: Its score on rows that it has not seen, if that was measured.
        notes: What was done to the training table.
        outliers: The positions of training rows whose target looked mistyped.
        residuals: For each target, what its intervals are made from. Empty if it has none.
    """

    hyperparameters: Hyperparameters
    schema: Schema
    input_maps: InputMaps
    networks: tuple[Network, ...]
    params: Array
    head: Head
    target_names: tuple[str, ...]
    penalty: Penalty | None = None
    history: tuple[HistoryEntry, ...] = ()
    held_out: HeldOut | None = None
    notes: tuple[str, ...] = ()
    outliers: Array = field(default_factory=lambda: np.zeros(0, int))
    residuals: tuple[Residuals, ...] = ()

    def __post_init__(self) -> None:
        n_params = sum(network.n_params for network in self.networks)
        if self.params.shape != (n_params,) or not np.isfinite(self.params).all():
            raise InputError(
                f"params_ must be {n_params:,} finite numbers in one flat array; "
                f"these have shape {self.params.shape}."
            )
        first, n_outputs = self.networks[0], self.head.n_outputs
        if not first.n_features == self.schema.n_features == len(self.input_maps.corners):
            raise ValueError("its parts disagree on the number of features")
        if n_outputs != sum(len(network.outputs) for network in self.networks):
            raise ValueError("its parts disagree on the number of outputs")
        if len(self.target_names) != (n_outputs if self.task == "regression" else 1):
            raise ValueError("its parts disagree on the number of targets")
        groups = n_params // (first.n_splines * first.n_slots)
        if self.penalty and self.penalty.smoothness.shape != (groups, *[first.n_splines] * 2):
            raise ValueError("its penalty is for other splines")
        read = [trend.feature or 0 for each in self.residuals for trend in each.trends]
        if len(self.residuals) not in (0, n_outputs) or max(read, default=0) >= first.n_features:
            raise ValueError("its intervals are for other targets or features")

    @property
    def task(self) -> str:
        return "regression" if isinstance(self.head, RegressionHead) else "classification"

    @property
    def preset(self) -> str:
        return "paper" if self.networks[0].activation == "acos" else "default"

    @property
    def trained_networks(self) -> tuple[TrainedNetwork, ...]:
        """Each network with its own share of the parameters."""
        parts = zip(self.networks, param_slices(self.networks), strict=True)
        return tuple(TrainedNetwork(network, self.params[own]) for network, own in parts)

    def with_params(self, params: ArrayLike, **changes: Any) -> Self:
        """This model with other coefficients, and without what was measured with the old ones."""
        params = np.array(params, dtype=float)
        return replace(self, params=params, held_out=None, residuals=(), **changes)

    def calibrated(
        self, x: Array, predicted: Array, actual: Array, weights: Array | None = None
    ) -> Self:
        """This regression with intervals, from predictions for rows that were not trained on.

        `x` holds those rows' features in [0, 1]. `predicted` and `actual` are in the user's units.
        """
        weights = np.ones(len(x)) if weights is None else weights
        used = weights > 0
        x, weights = x[used], weights[used]
        predicted, actual = (each.reshape(len(used), -1)[used] for each in (predicted, actual))
        targets = zip(predicted.T, actual.T, strict=True)
        residuals = tuple(Residuals.learn(x, p, a, weights) for p, a in targets)
        return replace(self, residuals=residuals)

    def interval(
        self,
        x: Array,
        exact: Array,
        level: float = LEVEL,
        measured: tuple[Array, Array] | None = None,
        *,
        outside_range: Array | None = None,
    ) -> Array:
        """Bounds `[row, target, 2]` on the true values of the rows whose features are `x`.

        They lie about the `exact` predictions, or about those that a run `measured`, which come
        with their standard errors. A row `outside_range` that is at the end of a map gets NaN.
        """
        if not self.residuals:
            raise InputError(NO_INTERVALS)
        centres = exact = exact.reshape(len(x), -1)
        targets = zip(self.residuals, exact.T, strict=True)
        half = np.column_stack([each.half_width(x, own, level) for each, own in targets])
        if measured:
            centres, stderr = (each.reshape(exact.shape) for each in measured)
            half = with_run_noise(half, exact, centres, stderr, level)
        if outside_range is not None:
            low, high = np.transpose([levels[[0, -1]] for _, levels in self.input_maps.corners])
            half[outside_range & ((x <= low) | (x >= high)).any(axis=1)] = np.nan
        return np.stack([centres - half, centres + half], axis=-1)

    def with_splines(self) -> Self:
        """This model, for work on its splines. One whose rows are angles has none."""
        if self.networks[0].takes_angles:
            raise InputError(
                "This model's rows are angles, so it has no splines to train, change or draw. "
                "Train the function that makes the angles, with EVQKANLayer."
            )
        return self

    def prepare(self, table: Table) -> Prepared:
        """Encode and scale rows. A value beyond the training range is held at the range's end."""
        encoded = self.schema.encode(table)
        if self.networks[0].takes_angles:
            if encoded.filled.any():
                raise InputError(
                    f"An angle is missing (NaN) in {encoded.filled.sum():,} of the rows, first in "
                    f"row {encoded.filled.argmax()} (from 0). Check the function that made them."
                )
            return Prepared(encoded.values, np.zeros(len(table), bool), encoded)
        return Prepared(*self.input_maps(encoded.values), encoded)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """For features in [0, 1]: exact outputs `[row, output]`, acceptance `[row, network]`."""
        return evaluate(self.networks, self.params, x)
