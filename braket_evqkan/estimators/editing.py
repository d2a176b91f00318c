"""Asking a fitted model which columns matter, and making a finer or a smaller one from it."""

from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.estimators.inputs import as_table, row_index
from braket_evqkan.model.extremes import mistyped
from braket_evqkan.network.architecture import MAX_SPLINES
from braket_evqkan.training.default_method import FINAL_STEPS
from braket_evqkan.training.descent import descend
from braket_evqkan.training.objective import Objective, evaluate
from braket_evqkan.training.prior import Prior
from braket_evqkan.training.surgery import pruned, refined

_SHUFFLED_ROWS, _MOST_SHUFFLES = 5000, 10


class EditMixin:
    """Gives an estimator `importances`, `refine` and `prune`. None of them changes the model."""

    def importances(self: Any, X: Any, y: Any, *, seed: int = 0) -> dict[str, float]:
        """For each column, how far R² or accuracy falls when its values are shuffled."""
        x, y = self.prepare(X).values, self._read_y(y, row_index(as_table(X)))
        targets, rng = self.head_.encode(y), np.random.default_rng(seed)
        # Small tables are shuffled several times over, and large ones sampled.
        copies = min(_MOST_SHUFFLES, -(-_SHUFFLED_ROWS // len(x)))
        rows = rng.permutation(np.tile(np.arange(len(x)), copies))[: 2 * _SHUFFLED_ROWS]
        x, targets, others = x[rows], targets[rows], rng.permutation(len(rows))

        def score() -> float:
            return self.head_.score(evaluate(self._networks, self.params_, x)[0], targets)

        intact, falls = score(), {}
        for column in self.schema_.columns:
            own = x[:, column.features].copy()
            x[:, column.features] = own[others]
            falls[column.name] = intact - score()
            x[:, column.features] = own
        return falls

    def refine(self: Any, X: Any = None, y: Any = None, *, factor: int = 2) -> Any:
        """A new model with each grid interval cut into `factor`, and the very same predictions.

        Given rows, a default-preset model then trains further on the finer grid.
        """
        factor = require_count("factor", factor, 2, MAX_SPLINES)
        networks = [each.network for each in self.networks_]
        model = _successor(self, *refined(networks, self.params_, self.penalty_, factor))
        model.n_splines = model._networks[0].n_splines
        return model if X is None and y is None else _trained_further(model, X, y)

    def prune(self: Any, X: Any, y: Any, *, threshold: float = 0.005) -> Any:
        """A new model that does not read the columns whose importance is below `threshold`.

        Their average effect stays, and the model trains further to make up for the rest.
        """
        if not isinstance(threshold, Real) or not np.isfinite(float(threshold)):
            raise InputError(f"threshold must be a number, such as 0.005, not {threshold!r}.")
        networks = [each.network for each in self.networks_]
        if networks[0].wiring != "dense" or self._trained_preset == "paper":
            raise InputError(
                "Only the default preset with dense wiring can be pruned: other networks read "
                "features by position. Leave the columns out and fit again."
            )
        falls = self.importances(X, y)
        names = [name for name, fall in falls.items() if fall >= threshold]
        schema = self.schema_.keep(names or [max(falls, key=falls.__getitem__)])
        used = {column.name for column in schema.columns}
        numbers = np.arange(networks[0].n_features)
        kept = np.concatenate([numbers[c.features] for c in self.schema_.columns if c.name in used])
        x = self.prepare(X).values
        model = _successor(self, *pruned(networks, self.params_, self.penalty_, x, kept))
        model.schema_, model.input_maps_ = schema, self.input_maps_.select(kept)
        return _trained_further(model, X, y)


def _successor(model: Any, networks: Any, params: Array, penalty: Any) -> Any:
    successor = deepcopy(model)
    successor._networks = networks
    successor.params_, successor.penalty_ = params, penalty
    return successor


def _trained_further(model: Any, X: Any, y: Any) -> Any:
    if model.penalty_ is None:
        raise InputError(
            "Only the default preset trains further here. Call refine() without rows, then tune()."
        )
    whole = model.objective(X, y)
    trusted = np.ones(len(whole.x), bool)
    if whole.loss.numeric:
        fitted = model.head_.values(evaluate(whole.networks, model.params_, whole.x)[0])
        targets = model._read_y(y, row_index(as_table(X))).reshape(fitted.shape)
        trusted = ~mistyped(targets, fitted)
    objective = Objective(
        whole.networks, whole.x[trusted], whole.loss.mean_over(trusted), whole.penalty
    )
    history = model.history_
    model._adopt(descend(objective, Prior(whole.networks, whole.x), model.params_, 3 * FINAL_STEPS))
    later = [entry | {"step": entry["step"] + len(history)} for entry in model.history_]
    model.history_ = history + later
    return model
