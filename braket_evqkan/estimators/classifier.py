"""EVQKAN for two classes or more."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.base import EVQKAN
from braket_evqkan.estimators.inputs import as_input_errors, as_labels
from braket_evqkan.model.heads import ClassificationHead
from braket_evqkan.model.presets import build_networks
from braket_evqkan.network import Network

# Logits per unit of output. A larger gain is as accurate exactly, and fails under shot noise.
GAIN = 10.0
_TWO_CLASSES = np.array([[-0.5, 0.5]])


class EVQKANClassifier(ClassifierMixin, EVQKAN):
    """A postselected quantum network with one output a class, or one for two classes.

    >>> X = np.arange(20.0)[:, None]
    >>> EVQKANClassifier().fit(X, ["low"] * 10 + ["high"] * 10).predict([[2], [17]]).tolist()
    ['low', 'high']
    """

    task = "classification"
    head_: ClassificationHead

    @property
    def classes_(self) -> Array:
        return self.head_.classes

    def predict(self, X: Any) -> Array:
        """Exact labels. `run` gives them from shots."""
        outputs = self.outputs(X)
        return self.classes_[self.head_.logits(outputs).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        outputs = self.outputs(X)
        return self.head_.probabilities(outputs)

    def decision_function(self, X: Any) -> Array:
        """Logits as `[row, class]`; for two classes, the second's lead over the first."""
        outputs = self.outputs(X)
        logits = self.head_.logits(outputs)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def _read_y(self, y: Any, index: pd.Index) -> Array:
        labels = as_labels(y, index)
        with as_input_errors():
            check_classification_targets(labels)
        return labels

    def _build_networks(self, n_features: int, y: Array) -> tuple[Network, ...]:
        classes = np.unique(y).tolist()
        if len(classes) == 1:
            raise InputError(
                f"Every row has the label {classes[0]!r}. With one class there is nothing to "
                "tell apart: add rows of another class."
            )
        n_outputs = len(classes) if len(classes) > 2 else 1
        return build_networks(self.get_params(), len(y), n_features, n_outputs, "ry")

    def _paper_head(self, y: Array, ranges: Array) -> ClassificationHead:
        classes = np.unique(y)
        if len(classes) > 2:
            raise InputError(
                f"The paper preset tells 2 classes apart, not {len(classes)}. "
                "Use the default preset."
            )
        return ClassificationHead(classes, _TWO_CLASSES.copy(), np.zeros(2))

    def _default_head(self, y: Array, ranges: Array) -> ClassificationHead:
        classes, counts = np.unique(y, return_counts=True)
        pattern = _TWO_CLASSES if len(classes) == 2 else np.eye(len(classes))
        weights = GAIN * pattern / (np.ptp(ranges, axis=0) / 2)[:, None]
        bias = np.log(counts / len(y)) - ranges.mean(axis=0) @ weights
        return ClassificationHead(classes, weights, bias)
