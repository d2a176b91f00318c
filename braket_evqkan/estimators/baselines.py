"""The classical models that stand beside every score, and how each is tuned."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import ParameterGrid
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils.metaestimators import available_if
from threadpoolctl import threadpool_limits

from braket_evqkan.arrays import Array
from braket_evqkan.estimators.trial import FitArguments, Trial, dealt_folds, with_classes

# Settings are chosen by cross-validation in so many folds, on at most so many rows.
TUNING_FOLDS, TUNING_ROWS = 3, 2000
# Boosting grows a tree for each class in each round, which must not take longer than the fit.
_MOST_TREES = 1000
# Below this many rows a penalty matters, and scikit-learn's leaves of 20 rows leave few splits.
_SMALL_TABLE = 400
# A kernel method takes up to the cube of its rows in time, and a Gaussian process takes that at
# every step of learning its kernel. So the kernel starts from that of a few rows.
GP_ROWS, KERNEL_ROWS, SVM_ROWS = 3000, (250, 1000), 10_000
# A length scale for each feature needs rows to learn it from, and multiplies the time of a step.
_ROWS_A_SCALE, _MOST_SCALES = 5, 40


class _Task(NamedTuple):
    """What a model is sized by. A regression has no `class_rows`."""

    n_rows: int
    n_features: int
    class_rows: Array
    seed: int
    tuned: bool

    @property
    def classify(self) -> bool:
        return len(self.class_rows) > 0


# An estimator, and the values to try for some of its parameters.
_Choices = tuple[Any, dict[str, list[Any]]]


def constant(task: _Task) -> _Choices:
    return DummyClassifier() if task.classify else DummyRegressor(), {}


def linear(task: _Task) -> _Choices:
    if not task.classify:
        return RidgeCV(np.logspace(-3, 4, 15)), {}
    return _Logistic(), {
        "gain": [1, 0.1, 0.3, 3, 10]
    } if task.tuned or task.n_rows < _SMALL_TABLE else {}


def boosting(task: _Task) -> _Choices:
    kind = HistGradientBoostingClassifier if task.classify else HistGradientBoostingRegressor
    model = kind(early_stopping=False, random_state=task.seed)
    if task.n_rows < _SMALL_TABLE:
        # Smaller leaves would learn the noise, were the trees not shallow and their steps damped.
        leaf = max(1, task.n_rows // 20)
        model.set_params(min_samples_leaf=leaf, max_depth=3, l2_regularization=5.0)
    if task.classify and (rounds := _MOST_TREES // len(task.class_rows)) < model.max_iter:
        # With many classes, undamped steps overshoot.
        model.set_params(max_iter=max(rounds, 10), l2_regularization=1.0)
    if not task.tuned:
        return model, {}
    choices: dict[str, list[Any]] = {"max_depth": [3, 2, None], "learning_rate": [0.1, 0.02, 0.25]}
    return model.set_params(max_iter=2 * model.max_iter), choices


def gaussian_process(task: _Task) -> _Choices:
    if not task.classify:
        return _GaussianProcess(False, 1, task.seed), {}
    # Laplace's approximation takes several times as long, and once for each class.
    share = 0.5 / (1 if len(task.class_rows) == 2 else len(task.class_rows) ** 0.5)
    return OneVsRestClassifier(_GaussianProcess(True, share, task.seed)), {}


def perceptron(task: _Task) -> _Choices:
    kind = MLPClassifier if task.classify else MLPRegressor
    solver = "lbfgs" if task.n_rows <= TUNING_ROWS else "adam"
    model = kind(activation="tanh", solver=solver, max_iter=300, random_state=task.seed)
    return model, {"hidden_layer_sizes": [(32,), (32, 32)], "alpha": [0.3, 0.01, 2, 10]}


def support_vectors(task: _Task) -> _Choices:
    # Standardized rows lie about √features apart.
    widths = [float(f"{gamma / task.n_features:.2g}") for gamma in (1, 0.2, 0.04)]
    return _SupportVectors(task.classify, task.seed), {"C": [1, 10, 100], "gamma": widths}


class _Logistic(BaseEstimator):
    """Inputs ten times as large give a hundredth of the penalty, without the argument that
    scikit-learn 1.10 renames."""

    def __init__(self, gain: float = 1) -> None:
        self.gain = gain

    def fit(self, X: Array, y: Array, sample_weight: Array | None = None) -> Self:
        self.model_ = LogisticRegression(max_iter=1000).fit(self.gain * X, y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X: Array) -> Array:
        return self.model_.predict_proba(self.gain * X)


class _Wrapped(BaseEstimator):
    model_: Any

    def predict(self, X: Array) -> Array:
        return self.model_.predict(X)

    @available_if(lambda self: not hasattr(self, "model_") or hasattr(self.model_, "predict_proba"))
    def predict_proba(self, X: Array) -> Array:
        return self.model_.predict_proba(X)

    @property
    def classes_(self) -> Array:
        return self.model_.classes_


class _SupportVectors(_Wrapped):
    """Its probabilities are Platt's, which need two rows of each class."""

    def __init__(self, classify: bool, seed: int, C: float = 1, gamma: float = 1) -> None:
        self.classify, self.seed, self.C, self.gamma = classify, seed, C, gamma

    def fit(self, X: Array, y: Array) -> Self:
        rows = _sample(y, self.classify, self.seed)[:SVM_ROWS]
        model = (SVC if self.classify else SVR)(C=self.C, gamma=self.gamma)
        if self.classify and (least := np.unique(y[rows], return_counts=True)[1].min()) > 1:
            model = CalibratedClassifierCV(model, cv=min(TUNING_FOLDS, least), ensemble=False)
        self.model_ = model.fit(X[rows], y[rows])
        return self


class _GaussianProcess(_Wrapped):
    """For one target or two classes. It uses a `share` of the rows that time would allow."""

    def __init__(self, classify: bool, share: float, seed: int) -> None:
        self.classify, self.share, self.seed = classify, share, seed

    def fit(self, X: Array, y: Array) -> Self:
        rows, n_features = _sample(y, self.classify, self.seed), X.shape[1]
        sizes = [min(max(2, int(n * self.share)), len(X)) for n in (*KERNEL_ROWS, GP_ROWS)]
        own_scales = n_features <= min(_MOST_SCALES, sizes[1] / _ROWS_A_SCALE)
        # Standardized rows lie about this far apart.
        shape = RBF(np.full(n_features if own_scales else 1, np.sqrt(n_features)), (0.1, 1000))
        if self.classify:
            # Separable classes drive the amplitude up until Laplace's approximation breaks down.
            model = GaussianProcessClassifier(ConstantKernel(1, (0.01, 1000)) * shape)
        else:
            model = GaussianProcessRegressor(
                ConstantKernel() * shape + WhiteKernel(0.1, (1e-8, 10))
            )
        for size in sorted({*sizes[:-1]}):
            model.set_params(kernel=model.fit(X[rows[:size]], y[rows[:size]]).kernel_)
        self.model_ = model.set_params(optimizer=None).fit(
            X[rows[: sizes[-1]]], y[rows[: sizes[-1]]]
        )
        return self


def _sample(y: Array, classify: bool, seed: int) -> Array:
    """The rows in random order, but for one of each class first."""
    rows = np.random.default_rng(seed).permutation(len(y))
    return (
        pd.unique(np.r_[rows[np.unique(y[rows], return_index=True)[1]], rows]) if classify else rows
    )


class Baseline(BaseEstimator):
    """A classical model on standardized features and targets: some units overflow boosting.

    Args:
        family: One of this module's functions, which gives the model and the settings to try.
        classify: Whether the target holds classes.
        seed: Chooses samples, folds and starts.
        tuned: Whether to spend time on the settings even of a model that does well without.
    """

    def __init__(
        self,
        family: Callable[[_Task], _Choices],
        classify: bool,
        seed: int = 0,
        tuned: bool = False,
    ) -> None:
        self.family, self.classify, self.seed, self.tuned = family, classify, seed, tuned

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        """Without the function's address, so that it is the same in every process."""
        return f"Baseline({self.family.__name__}, {self.classify}, {self.seed}, {self.tuned})"

    def fit(
        self, X: Array, y: Array, sample_weight: Array | None = None, groups: Array | None = None
    ) -> Self:
        self.scaler_, self.target_scaler_ = StandardScaler(), StandardScaler()
        columns, counts = [y], np.zeros(0, int)
        if self.classify:
            self.classes_, counts = np.unique(y, return_counts=True)
        else:
            columns = [*self.target_scaler_.fit_transform(np.reshape(y, (len(y), -1))).T]
        model, choices = self.family(_Task(len(X), X.shape[1], counts, self.seed, self.tuned))
        scaled, self.trials_ = self.scaler_.fit_transform(X), []
        # Threads speed up large tables only, and slow small ones badly on a busy machine.
        with threadpool_limits(1 if np.size(X) < 10**6 else None), warnings.catch_warnings():
            # Noise-free targets push a Gaussian process to the bounds of its kernel.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "overflow", module="sklearn.gaussian_process")
            for column in columns:
                rows = FitArguments(scaled, column, sample_weight, groups)
                self.chosen_ = min(ParameterGrid(choices), key=partial(self._loss, model, rows))
                self.trials_.append(
                    Trial.of(clone(model).set_params(**self.chosen_), rows, self.classify)
                )
        return self

    def _loss(self, model: Any, rows: FitArguments, settings: dict[str, Any]) -> float:
        """The squared error of cross-validation, which for probabilities is Brier's score."""
        if not settings:
            return 0.0
        rows = rows.take(_sample(rows.y, self.classify, self.seed)[:TUNING_ROWS])
        groups = np.arange(len(rows.y)) if rows.groups is None else rows.groups
        strata, total = np.unique(rows.y, return_inverse=True)[1], 0.0
        for trained, held in dealt_folds(groups, strata, TUNING_FOLDS, self.seed):
            if len(np.unique(strata[trained])) < 2:
                continue
            trial = Trial.of(clone(model).set_params(**settings), rows.take(trained), self.classify)
            answers, wanted = trial.answers((test := rows.take(held)).X), test.y[:, None]
            if self.classify:
                answers, labels = with_classes(answers, test.y)
                wanted = np.eye(answers.shape[1])[labels]
            squares = np.sum((answers.to_numpy() - wanted) ** 2, axis=1)
            total += np.sum(squares if test.weights is None else squares * test.weights)
        return total

    def _answers(self, X: Array) -> pd.DataFrame:
        with threadpool_limits(1):
            return pd.concat(
                [each.answers(self.scaler_.transform(X)) for each in self.trials_], axis=1
            )

    @available_if(lambda self: self.classify and self.trials_[0].gives_chances)
    def predict_proba(self, X: Array) -> Array:
        return self._answers(X).to_numpy()

    def predict(self, X: Array) -> Array:
        if self.classify:
            return self._answers(X).idxmax(axis=1).to_numpy()
        values = self.target_scaler_.inverse_transform(self._answers(X).to_numpy())
        return values[:, 0] if len(self.trials_) == 1 else values
