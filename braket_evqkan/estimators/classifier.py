"""EVQKAN for two classes or more."""

from collections.abc import Sequence
from typing import Literal, cast

import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from braket_evqkan.arrays import Array
from braket_evqkan.estimators.base import EVQKAN, Data
from braket_evqkan.estimators.inputs import (
    ClassWeight,
    as_input_errors,
    as_labels,
    refuse_distinct_labels,
    with_class_weight,
)
from braket_evqkan.model.heads import ClassificationHead
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.runs.result import ClassificationResult
from braket_evqkan.training.fitting import Seed


class EVQKANClassifier(ClassifierMixin, EVQKAN[ClassificationResult]):
    """A postselected quantum network with one output a class, or one for two classes.

    >>> import numpy as np
    >>> X = np.arange(20.0)[:, None]
    >>> EVQKANClassifier().fit(X, ["low"] * 10 + ["high"] * 10).predict([[2], [17]]).tolist()
    ['low', 'high']
    """

    task = "classification"

    def __init__(
        self,
        n_qubits: int | Literal["auto"] = Hyperparameters.n_qubits,
        n_layers: int = Hyperparameters.n_layers,
        *,
        preset: str = Hyperparameters.preset,
        wiring: str = Hyperparameters.wiring,
        n_splines: int | Literal["auto"] = Hyperparameters.n_splines,
        observable: str | Sequence[str] | None = None,
        max_iter: int | Literal["auto"] = Hyperparameters.max_iter,
        growing_grid: bool = Hyperparameters.growing_grid,
        random_state: Seed = Hyperparameters.random_state,
        planned_shots: int | None = Hyperparameters.planned_shots,
        keep_outliers: bool = Hyperparameters.keep_outliers,
        real_values: Sequence[float] = Hyperparameters.real_values,
        class_weight: ClassWeight = None,
    ) -> None:
        """Choose the network. Whatever is "auto" is chosen from the training rows.

        Args:
            n_qubits, n_layers, preset, wiring, n_splines, observable, max_iter, growing_grid,
                random_state, planned_shots, keep_outliers, real_values: As for `EVQKANRegressor`.
            class_weight: "balanced" makes every class count the same, however few rows it has.
                A dict gives each label's weight, which is 1 for a label that it leaves out.
        """
        self.class_weight = class_weight
        super().__init__(
            n_qubits,
            n_layers,
            preset=preset,
            wiring=wiring,
            n_splines=n_splines,
            observable=observable,
            max_iter=max_iter,
            growing_grid=growing_grid,
            random_state=random_state,
            planned_shots=planned_shots,
            keep_outliers=keep_outliers,
            real_values=real_values,
        )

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
        known = self.classes_ if self.__sklearn_is_fitted__() else ()
        # scikit-learn has its own words for labels with fractions.
        whole = labels.dtype.kind != "f" or not (labels % 1).any()
        if whole and not set(pd.unique(labels)) <= set(known):
            refuse_distinct_labels(labels)
        with as_input_errors():
            check_classification_targets(labels)
        return labels

    def _weigh(self, weights: Array | None, answers: Array) -> Array | None:
        return with_class_weight(weights, answers, self.class_weight)
