"""What a fitted estimator holds, and what it can do without training."""

import hashlib
import json
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.estimators import model_file
from braket_evqkan.estimators.editing import EditMixin
from braket_evqkan.estimators.inputs import as_table, row_index
from braket_evqkan.estimators.running import RunMixin
from braket_evqkan.estimators.tuning import TuneMixin
from braket_evqkan.files import PathLike
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.network import Network, TrainedNetwork
from braket_evqkan.tables import Encoded, Schema
from braket_evqkan.training.losses import loss_for
from braket_evqkan.training.objective import Objective, Penalty, evaluate, param_slices


class Prepared(NamedTuple):
    """A table as the network reads it: `values` is `[row, feature]` in [0, 1]."""

    values: Array
    outside_range: Array
    encoded: Encoded


class Fitted(RunMixin, TuneMixin, EditMixin, BaseEstimator):
    task: ClassVar[str]

    schema_: Schema
    input_maps_: InputMaps
    head_: Any
    penalty_: Penalty | None
    target_names_: list[str]
    history_: list[dict[str, Any]]
    held_out_: dict[str, Any] | None
    notes_: list[str]
    outliers_: Array
    _networks: tuple[Network, ...]

    @property
    def params_(self) -> Array:
        """All spline coefficients, by network, layer, group, spline and slot. Assignable."""
        return self._params

    @params_.setter
    def params_(self, params: Any) -> None:
        check_is_fitted(self)
        expected = (sum(network.n_params for network in self._networks),)
        params = np.array(params, dtype=float)
        if params.shape != expected or not np.isfinite(params).all():
            raise InputError(
                f"params_ must be {expected[0]:,} finite numbers in one flat array; "
                f"these have shape {params.shape}."
            )
        self._params = params

    @property
    def networks_(self) -> tuple[TrainedNetwork, ...]:
        check_is_fitted(self)
        parts = zip(self._networks, param_slices(self._networks), strict=True)
        return tuple(TrainedNetwork(network, self.params_[own]) for network, own in parts)

    @property
    def n_qubits_(self) -> int:
        return self._networks[0].n_qubits

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.inputs)

    @property
    def feature_names_in_(self) -> Array:
        if not self.schema_.named:
            raise AttributeError("The training table had no column names.")
        return np.array(self.schema_.inputs, dtype=object)

    def prepare(self, X: Any) -> Prepared:
        """Encode and scale rows. A value beyond the training range is held at the range's end."""
        check_is_fitted(self)
        table = as_table(X)
        if isinstance(table, np.ndarray) and table.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        encoded = self.schema_.encode(table)
        return Prepared(*self.input_maps_(encoded.values), encoded)

    def outputs(self, X: Any) -> Array:
        """The observables' exact expectation values, as `[row, output]`."""
        x = self.prepare(X).values
        return evaluate(self._networks, self.params_, x)[0]

    def acceptance(self, X: Any) -> Array:
        """The exact share of each row's shots that survive postselection."""
        x = self.prepare(X).values
        return evaluate(self._networks, self.params_, x)[1].mean(axis=1)

    def angles(self, X: Any) -> Array:
        """`θ` as `[row, layer, i, j]`. With several networks, their layers follow one another."""
        x = self.prepare(X).values
        return np.hstack([each.network.angles(each.params, x) for each in self.networks_])

    def objective(self, X: Any, y: Any) -> Objective:
        """The preset's training loss on these rows, as `params -> (loss, gradient)`."""
        x = self.prepare(X).values
        loss = loss_for(self.head_, self._read_y(y, row_index(as_table(X))), self._trained_preset)
        return Objective(self._networks, x, loss, self.penalty_)

    def to_json(self) -> dict[str, Any]:
        """The body of the model file."""
        check_is_fitted(self)
        return model_file.describe(self)

    def fingerprint(self) -> str:
        """SHA-256 of everything that predictions depend on."""
        document = self.to_json()
        decisive = {key: document[key] for key in model_file.DECISIVE}
        return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()

    def save(self, path: PathLike) -> None:
        """Write the model file. `braket_evqkan.load` reads it."""
        model_file.write(path, self.to_json())

    @property
    def _trained_preset(self) -> str:
        """`set_params` may have changed `preset` since."""
        return "paper" if self._networks[0].activation == "acos" else "default"

    def _read_y(self, y: Any, index: pd.Index) -> Array:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_networks")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
