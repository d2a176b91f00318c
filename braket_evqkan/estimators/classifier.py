"""EVQKAN for two classes or more."""

from typing import cast

import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from braket_evqkan.arrays import Array
from braket_evqkan.estimators.base import EVQKAN, Data
from braket_evqkan.estimators.inputs import as_input_errors, as_labels
from braket_evqkan.model.heads import ClassificationHead
from braket_evqkan.runs.result import ClassificationResult


class EVQKANClassifier(ClassifierMixin, EVQKAN[ClassificationResult]):
    """A postselected quantum network with one output a class, or one for two classes.

    >>> import numpy as np
    >>> X = np.arange(20.0)[:, None]
    >>> EVQKANClassifier().fit(X, ["low"] * 10 + ["high"] * 10).predict([[2], [17]]).tolist()
    ['low', 'high']
    """

    task = "classification"

    @property
    def _head(self) -> ClassificationHead:
        return cast(ClassificationHead, self.model_.head)

    @property
    def classes_(self) -> Array:
        return self._head.classes

    def predict(self, X: Data) -> Array:
        """Exact labels for the rows `X`. `run` gives them from shots."""
        outputs = self.outputs(X)
        return self.classes_[self._head.logits(outputs).argmax(axis=1)]

    def predict_proba(self, X: Data) -> Array:
        """Exact probabilities for the rows `X`, as `[row, class]` in the order of `classes_`."""
        outputs = self.outputs(X)
        return self._head.probabilities(outputs)

    def decision_function(self, X: Data) -> Array:
        """Logits of the rows `X`, as `[row, class]`; for two classes, the second's lead."""
        outputs = self.outputs(X)
        logits = self._head.logits(outputs)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def _read_y(self, y: Data | None, index: pd.Index) -> Array:
        labels = as_labels(y, index)
        with as_input_errors():
            check_classification_targets(labels)
        return labels
