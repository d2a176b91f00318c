"""The settings and the `fit` that the regressor and the classifier share."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.estimators.fitted import Fitted
from braket_evqkan.estimators.inputs import as_table, row_index, target_names
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.presets import output_ranges
from braket_evqkan.network import Network
from braket_evqkan.tables import Schema, name_rows
from braket_evqkan.tables.names import quote_some
from braket_evqkan.training.default_method import train, untuned_penalty
from braket_evqkan.training.losses import loss_for
from braket_evqkan.training.objective import Objective
from braket_evqkan.training.outcome import Outcome
from braket_evqkan.training.paper_method import PAPER_TRIALS, train_as_in_paper
from braket_evqkan.training.start import starting_params

MAX_ITER = 10_000_000


class EVQKAN(Fitted):
    """The constructor's arguments are described in docs/api.md."""

    def __init__(
        self,
        n_qubits: int | str = "auto",
        n_layers: int = 1,
        *,
        preset: str = "default",
        wiring: str = "auto",
        n_splines: int | str = "auto",
        observable: str | Sequence[str] | None = None,
        max_iter: int | str = "auto",
        growing_grid: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_qubits = n_qubits
        self.n_layers = n_layers
        self.preset = preset
        self.wiring = wiring
        self.n_splines = n_splines
        self.observable = observable
        self.max_iter = max_iter
        self.growing_grid = growing_grid
        self.random_state = random_state

    @classmethod
    def paper(
        cls,
        n_layers: int = 3,
        transposed: bool = False,
        max_iter: int = PAPER_TRIALS,
        **others: Any,
    ) -> Self:
        """The paper's method: inputs in [0, 1], targets in [-1, 1], trained by COBYLA."""
        settings = {"n_qubits": 3, "wiring": "column" if transposed else "row", **others}
        return cls(n_layers=n_layers, preset="paper", max_iter=max_iter, **settings)

    def fit(self, X: Any, y: Any) -> Self:
        """Train on a table or an array. A fit that fails leaves the model as it was."""
        max_iter = None
        if self.max_iter != "auto":
            max_iter = require_count("max_iter", self.max_iter, 1, MAX_ITER)
        model, x, y, index = self._set_up(X, y)
        if self.preset == "paper":
            objective = Objective(model._networks, x, loss_for(model.head_, y, "paper"))
            trials = max_iter or PAPER_TRIALS
            model._adopt(train_as_in_paper(objective, trials, growing_grid=self.growing_grid))
        else:
            model._train(x, y, max_iter)
        if len(model.outliers_):
            model.notes_.append(
                f"The target looks mistyped in {name_rows(index, model.outliers_)}: it lies far "
                "from what all the other rows imply, so it was not trained on. Check it."
            )
        self.__dict__ = model.__dict__
        return self

    def untrained(self, X: Any, y: Any) -> Self:
        """A new model with these rows' scaling, and parameters where training would start."""
        model, x, _, _ = self._set_up(X, y)
        if self.preset == "default":
            model.penalty_ = untuned_penalty(model._networks, x, model._straight_lines())
        return model

    def _generator(self) -> np.random.Generator:
        seed = self.random_state
        if not isinstance(seed, np.random.RandomState | np.random.Generator | None):
            seed = require_count("random_state", seed, 0, 2**64 - 1)
        return np.random.default_rng(seed)

    def _set_up(self, X: Any, y: Any) -> tuple[Self, Array, Array, pd.Index]:
        """An untrained copy, and the rows as it reads them."""
        table = as_table(X)
        index, names = row_index(table), target_names(y)
        y = self._read_y(y, index)
        if len(y) < 2:
            raise InputError(f"Training needs at least 2 rows, and there is {len(y)} sample.")
        if self.growing_grid and self.preset != "paper":
            raise InputError("growing_grid belongs to the paper preset. Leave it off.")
        model = copy(self)
        model.__dict__.pop("tuning_", None)
        model.schema_ = schema = Schema.learn(table)
        model._networks = self._build_networks(schema.n_features, y)
        encoded = schema.encode(table)
        paper = self.preset == "paper"
        maps = InputMaps.identity(schema.n_features) if paper else InputMaps.learn(encoded.values)
        x, outside = maps(encoded.values)
        model.input_maps_, model.notes_ = maps, [*schema.notes, *encoded.notes]
        if outside.any():
            values = encoded.values[outside]
            beyond = ((values < maps.seen[0]) | (values > maps.seen[1])).any(axis=0)
            columns = quote_some(np.array(schema.feature_names)[beyond].tolist())
            where = f"{columns} in {name_rows(index, outside)}"
            if paper:
                raise InputError(
                    f"The paper preset needs features in [0, 1], unlike {where}. "
                    "Rescale them, or use the default preset."
                )
            model.notes_.append(
                f"Far from the column's other values, and so held at the end of their range: "
                f"{where}. Check for a typing error."
            )
        ranges = output_ranges(model._networks)
        model.head_ = model._paper_head(y, ranges) if paper else model._default_head(y, ranges)
        n_targets = y.size // len(y)
        model.target_names_ = names or [f"y{k}" if y.ndim == 2 else "y" for k in range(n_targets)]
        model.outliers_ = np.zeros(0, int)
        model._adopt(Outcome(starting_params(model._networks, self._generator()), None, [], {}))
        return model, x, y, index

    def _train(self, x: Array, y: Array, max_iter: int | None) -> None:
        loss, lines = loss_for(self.head_, y, "default"), self._straight_lines()
        self._adopt(train(self._networks, x, lines, loss, self._generator(), max_iter))

    def _adopt(self, outcome: Outcome) -> None:
        self.params_, self.penalty_ = outcome.params, outcome.penalty
        self.history_, self.held_out_ = outcome.history(), None

    def _straight_lines(self) -> Array:
        return self.input_maps_.straight_lines(self._networks[0].n_splines)

    def _build_networks(self, n_features: int, y: Array) -> tuple[Network, ...]:
        raise NotImplementedError

    def _paper_head(self, y: Array, ranges: Array) -> Any:
        raise NotImplementedError

    def _default_head(self, y: Array, ranges: Array) -> Any:
        raise NotImplementedError
