"""What the regressor and the classifier share: a scikit-learn face on a `Model`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeAlias,
    TypeVar,
    Unpack,
    cast,
)

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Layout
from braket_evqkan.errors import Caution, DataWarning, InputError, option
from braket_evqkan.estimators.inputs import (
    as_groups,
    as_real_values,
    as_table,
    as_weights,
    refuse_codes,
    row_index,
    target_names,
)
from braket_evqkan.files import PathLike
from braket_evqkan.model import analysis
from braket_evqkan.model.file import ModelFile, fingerprint
from braket_evqkan.model.leaks import leak_notes
from braket_evqkan.model.model import HistoryEntry, Model, Prepared, Table
from braket_evqkan.model.predictor import prediction_experiment, row_circuits
from braket_evqkan.model.presets import PAPER_TRIALS, Hyperparameters
from braket_evqkan.network import PauliSum, TrainedNetwork
from braket_evqkan.options import (
    Payment,
    RunKeywords,
    RunOptions,
    TuneKeywords,
    TuneOptions,
    pick,
    spelled_out,
)
from braket_evqkan.runs.predict import predict
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import RunResult
from braket_evqkan.runs.setup import DeviceSetup, resolve
from braket_evqkan.tables import Schema
from braket_evqkan.training import editing
from braket_evqkan.training.device.experiment import TrainingExperiment
from braket_evqkan.training.device.tuning import TuningReport, tune
from braket_evqkan.training.fitting import Examples, Seed, fit_model, untrained_model
from braket_evqkan.training.objective import Objective
from braket_evqkan.warning import keeping_result, warn

if TYPE_CHECKING:
    from braket.circuits import Circuit
    from braket.devices import Device

log = logging.getLogger(__name__)

# What users may pass as `X` or `y`.
Data: TypeAlias = pd.DataFrame | pd.Series | ArrayLike
_Result = TypeVar("_Result", bound=RunResult)


class RowCircuits(list["Circuit"]):
    """A list of Braket circuits. `bases` and `layouts` say, for each, what is read and where."""

    bases: list[str]
    layouts: list[Layout]


class EVQKAN(BaseEstimator, Generic[_Result]):
    """The base of `EVQKANRegressor` and `EVQKANClassifier`."""

    task: ClassVar[str]
    tuning_: TuningReport
    _model: Model
    _params: Array  # The copy that users may change in place.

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
    ) -> None:
        """Choose the network. Whatever is "auto" is chosen from the training rows.

        Args:
            n_qubits: Work qubits, 2 to 6. More can express more, and make each row dearer to run.
            n_layers: Layers of rotations. A device runs one round of circuits for each.
            preset: "default", or "paper" for the published method, which scales nothing.
            wiring: Which features an angle reads: all ("dense"), or that of its "row" or "column"
                in the layer's grid. "auto" takes the preset's own.
            n_splines: The B-splines that make up each feature's curve.
            observable: What is measured: a Pauli sum such as "0.5*Z0 Z1 - X2", or a list with one
                for each output. Unless given, the first output is "Z0 Z1".
            max_iter: The optimiser's steps, or COBYLA's trials with the paper preset.
            growing_grid: With the paper preset, sample the splines at `4(trial + 2)` points.
            random_state: A seed, a NumPy generator, or None for a new seed at each fit.
            planned_shots: The shots a row at which the model should be most accurate. None trains
                it for exact use alone, which can make it much dearer to run on a device.
            keep_outliers: Train on a target that looks mistyped, too. False leaves its row out.
                Either way the row is named in a `DataWarning` and in `outliers_`.
            real_values: Numbers that are measurements, although they recur far from the rest of
                their column, as a code for a missing value such as -999 does.
        """
        self.n_qubits = n_qubits
        self.n_layers = n_layers
        self.preset = preset
        self.wiring = wiring
        self.n_splines = n_splines
        self.observable = observable
        self.max_iter = max_iter
        self.growing_grid = growing_grid
        self.random_state = random_state
        self.planned_shots = planned_shots
        self.keep_outliers = keep_outliers
        self.real_values = real_values

    @classmethod
    def paper(
        cls,
        n_layers: int = 3,
        transposed: bool = False,
        max_iter: int = PAPER_TRIALS,
        *,
        n_qubits: int = 3,
        wiring: str | None = None,
        n_splines: int | Literal["auto"] = Hyperparameters.n_splines,
        observable: str | Sequence[str] | None = None,
        growing_grid: bool = Hyperparameters.growing_grid,
        random_state: Seed = Hyperparameters.random_state,
    ) -> Self:
        """The paper's method: inputs in [0, 1], targets in [-1, 1], trained by COBYLA.

        Args:
            transposed: Take the paper's transposed ansatz, which is "column" wiring, for "row".
            n_layers, max_iter, n_qubits, wiring, n_splines, observable, growing_grid,
                random_state: As for the constructor.
        """
        return cls(
            n_qubits,
            n_layers,
            preset="paper",
            wiring=wiring or ("column" if transposed else "row"),
            n_splines=n_splines,
            observable=observable,
            max_iter=max_iter,
            growing_grid=growing_grid,
            random_state=random_state,
        )

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """The fitted estimator that holds `model`, with its constructor's arguments."""
        given = asdict(model.hyperparameters)
        if isinstance(given["class_weight"], list):
            given["class_weight"] = dict(given["class_weight"])
        return cls(**{name: given[name] for name in cls._get_param_names()})._adopt(model)

    def fit(
        self, X: Data, y: Data, sample_weight: Data | None = None, groups: Data | None = None
    ) -> Self:
        """Train on the exact engine. A fit that fails leaves the model as it was.

        Args:
            X: The rows: a DataFrame, which may hold text and dates, or an array of numbers in
                which NaN is a missing cell.
            y: Each row's target, targets or label.
            sample_weight: How much each row counts. 2 is as the row twice, and 0 leaves it out.
            groups: A label for each row that related rows share, such as their patient. They stay
                together when training holds rows out. Repeats and replicates are found without it.
        """
        examples = self.training_examples(X, y, sample_weight, groups)
        model = fit_model(examples, self._settings(), self.random_state)
        answers = examples.y if self.task == "regression" else pd.factorize(examples.y)[0]
        leaks = leak_notes(model.schema, examples.table, answers, model.target_names)
        warn([note for note in model.notes if isinstance(note, Caution)], DataWarning)
        return self._adopt(replace(model, notes=(*model.notes, *leaks)))

    def untrained(self, X: Data, y: Data) -> Self:
        """A new model with the scaling of the rows `X` and `y`, where training would start."""
        start = untrained_model(self.training_examples(X, y), self._settings(), self.random_state)
        return copy(self)._adopt(start)

    @spelled_out
    def run(
        self,
        X: Data,
        device: "str | Device" = RunOptions.device,
        shots: int | None = None,
        *,
        synthesis: str = RunOptions.synthesis,
        record: PathLike | None = None,
        **keywords: Unpack[RunKeywords],
    ) -> _Result:
        """Predict from shots on `device`, with postselection and error bars.

        Args:
            X: The rows, as for `predict`.
            device: "exact", "local", an emulator such as "emulator:rigetti" or "emulator:FILE", or
                a Braket `LocalSimulator` of your own, which are free; a name that `evqkan devices`
                lists, such as "rigetti", or an ARN, which need `max_cost`.
            shots: For one row and measurement setting, before postselection. 1,000 unless given;
                "exact" without `shots` or `precision` gives the exact values.
            synthesis: The circuits' form: "split", "compact" or "toffoli"; "auto" chooses.
            record: A file for the run's record. A paid run always leaves one in the ledger too.
        """
        setup, payment = resolve(keywords, device=device, shots=shots, synthesis=synthesis)
        experiment = self.experiment_to_run(X, setup)
        return cast(_Result, predict(experiment, payment, record))

    @spelled_out
    def tune(
        self,
        X: Data,
        y: Data,
        device: "str | Device" = RunOptions.device,
        shots: int | None = None,
        *,
        synthesis: str = RunOptions.synthesis,
        callback: Callable[[HistoryEntry], object] | None = None,
        checkpoint: PathLike | None = None,
        **keywords: Unpack[TuneKeywords],
    ) -> Self:
        """Train from shots on `device`: onward from a fitted model, or else from scratch.

        A fitted model is changed only if the result beats it in a last check on the device.
        `tuning_` reports what happened. After an error the model is as it was.

        Args:
            X, y: The rows and their targets, as for `fit`.
            device, shots, synthesis: As for `run`. "exact" without `shots` has no shot noise.
            callback: Called with each step's history entry.
            checkpoint: A file that is kept up to date, and resumed from if it exists.
        """
        setup, payment = resolve(keywords, device=device, shots=shots, synthesis=synthesis)
        experiment = self.experiment_to_tune(X, y, pick(TuneOptions, keywords), setup)
        for note in experiment.table_notes:  # As an error, a warning comes before anything is paid.
            if experiment.warm_start or isinstance(note, Caution):
                warn([note], DataWarning)
            else:
                log.info(note)
        with keeping_result() as keep:
            model, report = tune(experiment, payment, callback, checkpoint)
            self._adopt(model).tuning_ = report
            return keep(self)

    def experiment_to_run(self, X: Data, setup: DeviceSetup) -> PredictionExperiment:
        """What `run` carries out for the rows `X` on the device of `setup`."""
        return prediction_experiment(self.model_, self._table(X), setup)

    def experiment_to_tune(
        self, X: Data, y: Data | None, tuning: TuneOptions, setup: DeviceSetup
    ) -> TrainingExperiment:
        """What `tune` carries out for `X` and `y`, by `tuning`, on the device of `setup`."""
        examples = self.training_examples(X, y)
        if warm_start := self.__sklearn_is_fitted__():
            start, notes = self.model_.with_splines(), tuple(self.prepare(X).encoded.notes)
        else:
            if self.growing_grid:
                raise InputError(
                    f"{option('growing_grid')} works only with fit. Leave it off here."
                )
            settings = self._settings()
            if settings.random_state is None:  # A resumed run needs the same start.
                settings = replace(settings, random_state=setup.options.seed or 0)
            start = untrained_model(examples, settings, settings.random_state)
            notes = start.notes
        return TrainingExperiment(
            setup, start, examples.objective(start), tuning, warm_start, notes
        )

    def circuits(
        self,
        x: Data | Mapping[str, object],
        device: str = "local",
        *,
        synthesis: str = RunOptions.synthesis,
        shots: int | None = None,
        native: bool = RunOptions.native,
    ) -> RowCircuits:
        """Return the Braket circuits that measure one row's outputs, as `device` would get them.

        They are the last round's, with exact features between the layers.

        Args:
            x: One row.
            device, synthesis, native: As for `run`.
            shots: Matter only to the choice that the "auto" synthesis makes.
        """
        setup = DeviceSetup.resolve(
            RunOptions(device, shots, synthesis=synthesis, native=native), Payment()
        )
        features = self.prepare(_one_row(x)).values
        if len(features) != 1:
            raise InputError(f"circuits takes one row, not {len(features):,}. Pass X[i].")
        found = row_circuits(self.model_, features, setup)
        circuits = RowCircuits(each.circuit.to_braket()[0] for each in found)
        circuits.bases = [each.shape.basis for each in found]
        circuits.layouts = [each.template.layout for each in found]
        return circuits

    def prepare(self, X: Data) -> Prepared:
        """Encode and scale the rows `X`. A value beyond the training range is held at its end."""
        return self.model_.prepare(self._table(X))

    def examples(
        self, X: Data, y: Data | None, sample_weight: Data | None = None, groups: Data | None = None
    ) -> Examples:
        """Check `X`, `y`, `sample_weight` and `groups`, which are as for `fit`, and pair them."""
        table = as_table(X)
        index = row_index(table)
        answers = self._read_y(y, index)
        weights = self._weigh(as_weights(sample_weight, index), answers)
        several = range(answers.shape[1]) if answers.ndim == 2 else None
        names = target_names(y) or ([f"y{k}" for k in several] if several else ["y"])
        return Examples(self.task, table, answers, tuple(names), weights, as_groups(groups, index))

    def outputs(self, X: Data) -> Array:
        """The observables' exact expectation values for the rows `X`, as `[row, output]`."""
        rows = self.prepare(X)
        warn(rows.encoded.notes, DataWarning)
        return self.model_.evaluate(rows.values)[0]

    def acceptance(self, X: Data) -> Array:
        """For each row of `X`, the exact share of its shots that survive postselection."""
        return self.model_.evaluate(self.prepare(X).values)[1].mean(axis=1)

    def angles(self, X: Data) -> Array:
        """`θ` of the rows `X`, as `[row, layer, i, j]`. Several networks' layers come in turn."""
        x = self.prepare(X).values
        return np.hstack([each.network.angles(each.params, x) for each in self.networks_])

    def jacobian(self, X: Data) -> Array:
        """d prediction / d column at the rows `X`, in the user's units, as `[row, column]`.

        With several targets it is `[row, target, column]`, and a classifier gives that of each
        probability, `[row, class, column]`. A column of categories gives NaN, one of dates a
        change for each day, and one that the model does not read 0.
        """
        return analysis.jacobian(self.model_, self.prepare(X))

    def states(self, X: Data) -> Array:
        """The normalised postselected states of the rows `X`, as complex `[row, 2^n]`.

        Bit `q` of an amplitude's index is qubit `q`. Several networks give `[row, network, 2^n]`.
        """
        return analysis.states(self.model_, self.prepare(X).values)

    def entanglement(self, X: Data, *, of: Literal["circuits", "state"] = "circuits") -> Array:
        """The entropy between the target qubit and the others, in bits from 0 to 1, as `[row]`.

        Args:
            X: The rows.
            of: "circuits" gives the most that arises in the circuits that a device runs. "state"
                gives that of `states`, which also counts what `split` does by a classical choice.
        """
        return analysis.entanglement(self.model_, self.prepare(X).values, of)

    def entanglement_summary(self, X: Data) -> analysis.EntanglementSummary:
        """`entanglement` over the rows `X`, and how far outputs move without two-qubit gates."""
        return analysis.summarise_entanglement(self.model_, self.prepare(X).values)

    def objective(self, X: Data, y: Data, *, penalties: bool = True) -> Objective:
        """The preset's training loss, as `params -> (loss, gradient)`.

        Args:
            X, y: The rows and their answers.
            penalties: False leaves the error alone, with no term for smoothness or acceptance.
        """
        model = self.model_.with_splines()
        model = model if penalties else replace(model, penalty=None)
        return self.examples(self._table(X), y).objective(model)

    def importances(self, X: Data, y: Data, *, seed: int = 0) -> dict[str, float]:
        """For each column, how far R² or accuracy falls when its values are shuffled.

        Args:
            X, y: The rows to score on, and their answers.
            seed: Makes the shuffles the same each time.
        """
        return editing.importances(self.model_, self.examples(self._table(X), y), seed)

    def refine(self, X: Data | None = None, y: Data | None = None, *, factor: int = 2) -> Self:
        """A new model on a finer grid of splines, with the very same predictions.

        Args:
            X, y: If given, a default-preset model then trains further on these rows.
            factor: How many intervals each interval of the grid becomes.
        """
        model = editing.refined(self.model_.with_splines(), factor)
        if X is not None or y is not None:
            model = editing.trained_further(model, self.examples(self._table(X), y))
        return copy(self).set_params(n_splines=model.networks[0].n_splines)._adopt(model)

    def prune(self, X: Data, y: Data, *, threshold: float = 0.005) -> Self:
        """A new model that does not read the columns that hardly matter.

        Their average effect stays, and the model trains further to make up for the rest.

        Args:
            X, y: The rows to measure importance on and to train on, and their answers.
            threshold: The least importance for which a column is kept.
        """
        examples = self.examples(self._table(X), y)
        return copy(self)._adopt(editing.pruned(self.model_.with_splines(), examples, threshold))

    def save(self, path: PathLike) -> None:
        """Write the model file to `path`. `braket_evqkan.load` reads it."""
        ModelFile.of(self.model_).write(path)

    def to_json(self) -> dict[str, Any]:
        """The body of the model file."""
        return ModelFile.of(self.model_).model_dump(mode="json")

    def fingerprint(self) -> str:
        """SHA-256 of everything that predictions depend on."""
        return fingerprint(self.model_)

    @property
    def model_(self) -> Model:
        """The fitted model, as a value that never changes."""
        check_is_fitted(self)
        if not np.array_equal(self._params, self._model.params):  # Changed in place.
            self._model = self._model.with_params(self._params)
        return self._model

    @property
    def params_(self) -> Array:
        """All spline coefficients, by network, layer, group, spline and slot. Assignable."""
        check_is_fitted(self)
        return self._params

    @params_.setter
    def params_(self, params: ArrayLike) -> None:
        check_is_fitted(self)
        if not np.array_equal(params, self._model.params):
            self._model = self._model.with_params(params)
        self._params = self._model.params.copy()

    @property
    def held_out_(self) -> dict[str, Any] | None:
        """The scores that `evqkan fit` measured, or None. `model_.held_out` has them typed."""
        held_out = self.model_.held_out
        return held_out.model_dump() if held_out else None

    @property
    def networks_(self) -> tuple[TrainedNetwork, ...]:
        return self.model_.trained_networks

    @property
    def schema_(self) -> Schema:
        """How the training table's columns are encoded."""
        return self.model_.schema

    @property
    def target_names_(self) -> list[str]:
        return list(self.model_.target_names)

    @property
    def history_(self) -> list[HistoryEntry]:
        """The loss at each step of training."""
        return list(self.model_.history)

    @property
    def notes_(self) -> list[str]:
        """What was done to the training table."""
        return list(self.model_.notes)

    @property
    def outliers_(self) -> Array:
        """The positions of the training rows whose target looks mistyped."""
        return self.model_.outliers

    @property
    def n_qubits_(self) -> int:
        return self.model_.networks[0].n_qubits

    @property
    def n_iter_(self) -> int:
        return len(self.model_.history)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.inputs)

    @property
    def feature_names_in_(self) -> Array:
        if not self.schema_.named:
            raise AttributeError("The training table had no column names.")
        return np.array(self.schema_.inputs, dtype=object)

    def _adopt(self, model: Model) -> Self:
        self._model, self._params = model, model.params.copy()
        self.__dict__.pop("tuning_", None)
        return self

    def _settings(self) -> Hyperparameters:
        """The constructor's arguments as plain values, which a file can hold."""
        given = {name: _plain(value) for name, value in self.get_params().items()}
        given["real_values"] = tuple(as_real_values(self.real_values))
        if not isinstance(given["random_state"], int):
            given["random_state"] = None
        return Hyperparameters(**given)

    def training_examples(
        self, X: Data, y: Data | None, sample_weight: Data | None = None, groups: Data | None = None
    ) -> Examples:
        """The `examples` of `X`, `y`, `sample_weight` and `groups`, with no code in the target."""
        examples = self.examples(X, y, sample_weight, groups)
        refuse_codes(y, self.real_values)
        return examples

    def _weigh(self, weights: Array | None, answers: Array) -> Array | None:
        return weights

    def _table(self, X: Data | None) -> Table:
        check_is_fitted(self)
        if self._model.networks[0].takes_angles and (angles := np.asarray(X)).ndim > 2:
            X = angles.reshape(len(angles), np.prod(angles.shape[1:]))
        table = as_table(X)
        if isinstance(table, np.ndarray) and table.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table

    def _read_y(self, y: Data | None, index: pd.Index) -> Array:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    if isinstance(value, Mapping):
        return [(_plain(label), float(weight)) for label, weight in value.items()]
    if isinstance(value, PauliSum):
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _one_row(row: Any) -> Data:
    if isinstance(row, pd.Series | Mapping):
        return pd.DataFrame([row])
    return [row] if np.ndim(row) == 1 else row
