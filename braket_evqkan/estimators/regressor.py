"""EVQKAN for one numeric target or several."""

from typing import cast

import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from braket_evqkan.arrays import Array
from braket_evqkan.estimators.base import EVQKAN, Data
from braket_evqkan.estimators.inputs import as_targets
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.runs.result import RunResult


class EVQKANRegressor(RegressorMixin, EVQKAN[RunResult]):
    """A postselected quantum network whose angles are learned splines of the features.

    >>> import numpy as np
    >>> X = np.linspace(0, 3, 60)[:, None]
    >>> EVQKANRegressor().fit(X, 10 * np.sin(X[:, 0])).predict([[np.pi / 2]]).round()
    array([10.])
    """

    task = "regression"

    def predict(self, X: Data) -> Array:
        """Exact predictions for the rows `X`, in the target's units. `run` takes shots."""
        head = cast(RegressionHead, self.model_.head)
        return head.shape_like_y(head.values(self.outputs(X)))

    def _read_y(self, y: Data | None, index: pd.Index) -> Array:
        return as_targets(y, index)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
