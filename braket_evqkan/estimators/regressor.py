"""EVQKAN for one numeric target or several."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.base import EVQKAN
from braket_evqkan.estimators.inputs import as_targets
from braket_evqkan.model.extremes import far_out, mistyped
from braket_evqkan.model.heads import RegressionHead, Warp
from braket_evqkan.model.presets import build_networks, output_ranges
from braket_evqkan.model.target_scale import can_share_shots, fit_target_maps
from braket_evqkan.network import Network
from braket_evqkan.training.objective import evaluate


class EVQKANRegressor(RegressorMixin, EVQKAN):
    """A postselected quantum network whose angles are learned splines of the features.

    >>> X = np.linspace(0, 3, 60)[:, None]
    >>> EVQKANRegressor().fit(X, 10 * np.sin(X[:, 0])).predict([[np.pi / 2]]).round()
    array([10.])
    """

    task = "regression"
    head_: RegressionHead

    def predict(self, X: Any) -> Array:
        """Exact predictions in the target's units. `run` gives them from shots."""
        outputs = self.outputs(X)
        return self.head_.shape_like_y(self.head_.values(outputs))

    def _read_y(self, y: Any, index: pd.Index) -> Array:
        return as_targets(y, index)

    def _build_networks(self, n_features: int, y: Array) -> tuple[Network, ...]:
        columns = y.reshape(len(y), -1)
        free = self.preset == "default" and self.n_qubits == "auto" and self.observable is None
        apart = free and columns.shape[1] > 1 and not can_share_shots(columns)
        sizes = (len(y), n_features, columns.shape[1])
        return build_networks(self.get_params(), *sizes, "ry_rx", apart=apart)

    def _paper_head(self, y: Array, ranges: Array) -> RegressionHead:
        low, high = ranges
        if (y < low - 1e-9).any() or (y > high + 1e-9).any():
            raise InputError(
                f"The paper preset needs targets from {low.max():g} to {high.min():g}, and these "
                f"run from {y.min():g} to {y.max():g}. Rescale them, or use the default preset."
            )
        zeros, ones = np.zeros(len(low)), np.ones(len(low))
        return RegressionHead(zeros, ones, Warp(zeros, zeros), ones, y.ndim == 1)

    def _default_head(self, y: Array, ranges: Array) -> RegressionHead:
        columns = y.reshape(len(y), -1)
        sharing = [len(network.outputs) for network in self._networks]
        offset, scale, warp = fit_target_maps(columns, sharing, ranges)
        spread = np.divide(columns.std(axis=0), scale, out=np.ones(len(scale)), where=scale > 0)
        return RegressionHead(offset, scale, warp, spread, y.ndim == 1)

    def _train(self, x: Array, y: Array, max_iter: int | None) -> None:
        """Train without targets that stand alone, and again if the fit takes another view."""
        columns, ranges = y.reshape(len(y), -1), output_ranges(self._networks)

        def train_without(doubted: Array) -> None:
            kept = ~doubted if doubted.any() else slice(None)
            self.head_ = self._default_head(y[kept], ranges)
            EVQKAN._train(self, x[kept], y[kept], max_iter)

        doubted = far_out(columns)
        train_without(doubted)
        fitted = self.head_.values(evaluate(self._networks, self.params_, x)[0])
        outliers = mistyped(columns, fitted)
        if (outliers != doubted).any():
            train_without(outliers)
        self.outliers_ = np.flatnonzero(outliers)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
