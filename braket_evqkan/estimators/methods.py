"""The registry of methods: all that `fit`, `compare` and `reproduce` can set beside each other."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if

from braket_evqkan.arrays import Array
from braket_evqkan.estimators import baselines
from braket_evqkan.estimators.baselines import Baseline
from braket_evqkan.estimators.classifier import EVQKANClassifier
from braket_evqkan.estimators.inputs import as_table
from braket_evqkan.estimators.loading import Estimator
from braket_evqkan.estimators.regressor import EVQKANRegressor
from braket_evqkan.estimators.rivals.classical import LSTM, ClassicalKAN
from braket_evqkan.estimators.rivals.on_tables import MOST_ROWS, fit_paper, fit_rival
from braket_evqkan.estimators.rivals.quantum import QNN, VQKAN, AdaptiveVQKAN
from braket_evqkan.model.heads import ClassificationHead, RegressionHead
from braket_evqkan.model.model import Model
from braket_evqkan.model.predictor import ModelPredictor
from braket_evqkan.model.presets import PAPER_TRIALS, Hyperparameters
from braket_evqkan.runs.chain import evaluate_all
from braket_evqkan.training import additive
from braket_evqkan.training.fitting import Examples, fit_model
from braket_evqkan.training.lbfgs import thread_pools

PAPER_LAYERS = 3
_TIED = "The angles within each row of its grids were tied. Further training would part them."


@dataclass(frozen=True)
class Spec:
    """What a method is made for. Each reads what concerns it, and None is its own default.

    Attributes:
        tuned: Whether a classical method spends time on choosing its settings.
        effort: Multiplies the training of the paper's methods by gradients.
        max_iter, growing_grid: For those that COBYLA trains.
    """

    classify: bool
    seed: int = 0
    qubits: int | None = None
    layers: int | None = None
    tuned: bool = False
    effort: int = 1
    real_values: tuple[float, ...] = ()
    max_iter: int = PAPER_TRIALS
    growing_grid: bool = False

    @property
    def evqkan(self) -> type[Estimator]:
        return EVQKANClassifier if self.classify else EVQKANRegressor

    @property
    def paper_layers(self) -> int:
        return self.layers or PAPER_LAYERS

    def our_model(self, examples: Examples, layers: int | None = None, tied: bool = False) -> Model:
        size = Hyperparameters(self.qubits or "auto", layers or 1)
        settings = replace(size, random_state=self.seed, real_values=self.real_values)
        return fit_model(examples, settings, self.seed, tied=tied)


class Method(NamedTuple):
    """`make` gives an unfitted estimator, and `about` describes it for a paper.

    It `reads` a table as it is, its encoded numbers, or the points of the paper's own tasks.
    `sizes` are those of "qubits" and "layers" that it can be given.
    """

    make: Callable[[Spec], Any]
    about: str = ""
    reads: Literal["table", "numbers", "points"] = "points"
    sizes: tuple[str, ...] = ()


class _OnTable(BaseEstimator):
    """A method that reads a table through EVQKAN's encoding and input maps."""

    spec: Spec
    scaling_: Model

    def _examples(self, X: pd.DataFrame, y: pd.Series, groups: Array | None) -> Examples:
        return self.spec.evqkan().examples(X, y, groups=groups)

    def _answers(self, x: Array) -> Array:
        raise NotImplementedError

    @property
    def classes_(self) -> Array:
        assert isinstance(self.scaling_.head, ClassificationHead)
        return self.scaling_.head.classes

    def predict(self, X: pd.DataFrame) -> Array:
        answers = self._answers(self.scaling_.prepare(as_table(X)).values)
        return self.classes_[answers.argmax(axis=1)] if self.spec.classify else answers[:, 0]

    @available_if(lambda self: self.spec.classify)
    def predict_proba(self, X: pd.DataFrame) -> Array:
        return self._answers(self.scaling_.prepare(as_table(X)).values)


class QuantumMethod(_OnTable):
    """`train` gives its `predictor_`, which a device can run."""

    def __init__(self, train: Callable[[Spec, Examples], ModelPredictor], spec: Spec) -> None:
        self.train, self.spec = train, spec

    def fit(self, X: pd.DataFrame, y: pd.Series, groups: Array | None = None) -> Self:
        # More BLAS threads slow these small products, and make the result depend on the cores.
        with thread_pools().limit(limits=1, user_api="blas"):
            return self.holding(self.train(self.spec, self._examples(X, y, groups)))

    def holding(self, predictor: ModelPredictor) -> Self:
        """As if it had been fitted to that."""
        self.predictor_, self.scaling_ = predictor, predictor.model
        return self

    def _answers(self, x: Array) -> Array:
        outputs, head = evaluate_all(self.predictor_.chains, x)[0], self.scaling_.head
        return (
            head.values(outputs)
            if isinstance(head, RegressionHead)
            else head.probabilities(outputs)
        )


class _Splines(_OnTable):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def fit(self, X: pd.DataFrame, y: pd.Series, groups: Array | None = None) -> Self:
        self.scaling_ = ours = self.spec.our_model(examples := self._examples(X, y, groups))
        x, rng = ours.prepare(examples.table).values, np.random.default_rng(self.spec.seed)
        self.additive_ = additive.Additive(ours, x, examples.y, rng)
        return self

    def _answers(self, x: Array) -> Array:
        return self.additive_.answers(x)


def _evqkan(spec: Spec, examples: Examples) -> ModelPredictor:
    return ModelPredictor(spec.our_model(examples, spec.layers))


def _unentangled(spec: Spec, examples: Examples) -> ModelPredictor:
    model = spec.our_model(examples, spec.layers, tied=True)
    return ModelPredictor(replace(model, notes=(*model.notes, _TIED)))


def _paper(spec: Spec, examples: Examples) -> ModelPredictor:
    return fit_paper(spec.our_model(examples), examples, spec.paper_layers, spec.seed, spec.effort)


def _rival(name: str, spec: Spec, examples: Examples) -> ModelPredictor:
    ours = spec.our_model(examples)
    return fit_rival(name, ours, examples, spec.paper_layers, spec.seed, spec.effort)


def _quantum(train: Callable[[Spec, Examples], ModelPredictor], about: str, *sizes: str) -> Method:
    return Method(partial(QuantumMethod, train), about, "table", (*sizes, "layers"))


def _classical(family: Any, about: str) -> Method:
    return Method(
        lambda spec: Baseline(family, spec.classify, spec.seed, spec.tuned), about, "numbers"
    )


def _published(transposed: bool, spec: Spec) -> Estimator:
    return spec.evqkan.paper(
        spec.paper_layers, transposed, spec.max_iter, growing_grid=spec.growing_grid
    )


_BY_GRADIENTS = (
    f"It is trained on up to {MOST_ROWS:,} rows by Levenberg–Marquardt from several starts, under "
    "a ridge that the evidence sets, with a circuit for each class if there are more than two."
)
_ON_FOUR_QUBITS = (
    "on four qubits, which reads Z0 Z1. More than four features reach it through a trained linear "
    f"map. {_BY_GRADIENTS}"
)
_CHOSEN = (
    f"chosen by {baselines.TUNING_FOLDS}-fold cross-validation on up to "
    f"{baselines.TUNING_ROWS:,} training rows"
)

METHODS = {
    "evqkan": _quantum(
        _evqkan,
        "EVQKAN as evqkan fit trains it: each rotation angle is a sum of one spline for each "
        "feature. It is trained on all rows by variational inference and, where little noise is "
        "left, Gauss–Newton steps, under a prior that the evidence sets.",
        "qubits",
    ),
    "unentangled": _quantum(
        _unentangled,
        "The control: the same network and training, with the angles of each row of its grid tied, "
        "so that one layer cannot entangle. If it does as well, nothing shows that entanglement "
        "helps.",
        "qubits",
    ),
    "paper": _quantum(
        _paper,
        f"EVQKAN as it was published, with eight splines a feature. {_BY_GRADIENTS}",
        "qubits",
    ),
    "qnn": _quantum(
        partial(_rival, "QNN"), f"A data re-uploading neural network {_ON_FOUR_QUBITS}"
    ),
    "vqkan": _quantum(partial(_rival, "VQKAN"), f"The Variational Quantum KAN {_ON_FOUR_QUBITS}"),
    "avqkan": _quantum(
        partial(_rival, "AdaptiveVQKAN"), f"A VQKAN that grows its circuit, {_ON_FOUR_QUBITS}"
    ),
    "splines": Method(
        _Splines,
        "EVQKAN's own splines, prior and head with no circuit, which leaves an additive model. "
        f"It is fitted to up to {additive.MOST_ROWS:,} rows, and the evidence sets its prior.",
        "table",
    ),
    "linear": _classical(
        baselines.linear,
        "Ridge regression with the best of 15 penalties by leave-one-out, or logistic regression "
        f"with one of 5 penalties, {_CHOSEN}.",
    ),
    "boosting": _classical(
        baselines.boosting,
        "Up to 200 rounds of gradient-boosted trees, with one of 9 pairs of depth and rate, "
        f"{_CHOSEN}.",
    ),
    "gp": _classical(
        baselines.gaussian_process,
        f"A Gaussian process on up to {baselines.GP_ROWS:,} rows. Its RBF kernel has a length "
        "scale for each of up to 40 features, set by the marginal likelihood of up to "
        f"{baselines.KERNEL_ROWS[-1]:,} rows. A classifier takes half as many rows or fewer.",
    ),
    "mlp": _classical(
        baselines.perceptron,
        "A perceptron with one or two hidden layers of 32 tanh units, trained by L-BFGS or on a "
        f"large table by Adam, with one of 8 pairs of depth and penalty, {_CHOSEN}.",
    ),
    "svm": _classical(
        baselines.support_vectors,
        f"A support vector machine on up to {baselines.SVM_ROWS:,} rows, with an RBF kernel and "
        f"one of 9 pairs of penalty and width, {_CHOSEN}.",
    ),
    "constant": _classical(
        baselines.constant, "The mean of the training rows, or their commonest class."
    ),
    # As the paper trains them.
    "default preset": Method(lambda spec: spec.evqkan(random_state=spec.seed)),
    "published evqkan": Method(partial(_published, False)),
    "published transposed": Method(partial(_published, True)),
    "published qnn": Method(
        lambda s: QNN(s.paper_layers, max_iter=s.max_iter, random_state=s.seed)
    ),
    "published vqkan": Method(lambda spec: VQKAN(spec.paper_layers, max_iter=spec.max_iter)),
    "published avqkan": Method(
        lambda spec: AdaptiveVQKAN(spec.paper_layers, max_iter=spec.max_iter)
    ),
    "published kan": Method(lambda spec: ClassicalKAN(random_state=spec.seed)),
    "published lstm": Method(lambda spec: LSTM(random_state=spec.seed)),
}
FOR_TABLES = tuple(name for name, method in METHODS.items() if method.reads != "points")
