"""Every method in the tables: its name, the estimator behind it, and its output on [-1, 1]."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import braket_evqkan
from braket_evqkan.arrays import Array
from braket_evqkan.paper.rivals import LSTM, QNN, VQKAN, AdaptiveVQKAN, ClassicalKAN

LABELS = {
    "qnn": "QNN",
    "vqkan": "VQKAN",
    "avqkan": "Adaptive VQKAN",
    "evqkan": "EVQKAN",
    "transposed": "EVQKAN, transposed",
    "kan": "Classical KAN",
    "lstm": "LSTM",
    "default": "Default preset",
    "constant": "Constant",
    "linear": "Linear model",
    "gp": "Gaussian process",
}
PAPER_PRESET = ("evqkan", "transposed")
TRAINED_BY_COBYLA = ("qnn", "vqkan", "avqkan", *PAPER_PRESET)
# Not in the paper; they stand beside its methods in every table.
REFERENCES = ("default", "constant", "linear", "gp")


def build_model(
    method: str, *, classify: bool, seed: int, n_layers: int, max_iter: int, growing_grid: bool
) -> Any:
    """Return an unfitted estimator. `n_layers` and `max_iter` go to those trained by COBYLA."""
    if method == "default" or method in PAPER_PRESET:
        evqkan = braket_evqkan.EVQKANClassifier if classify else braket_evqkan.EVQKANRegressor
        if method == "default":
            return evqkan(random_state=seed)
        transposed = method == "transposed"
        return evqkan.paper(n_layers, transposed, max_iter, growing_grid=growing_grid)
    rivals = {
        "qnn": QNN(n_layers, max_iter=max_iter, random_state=seed),
        "vqkan": VQKAN(n_layers, max_iter=max_iter),
        "avqkan": AdaptiveVQKAN(n_layers, max_iter=max_iter),
        "kan": ClassicalKAN(random_state=seed),
        "lstm": LSTM(random_state=seed),
    }
    return rivals[method] if method in rivals else baseline(method, classify)


def model_outputs(method: str, model: Any, x: Array) -> Array:
    """What the paper compares with the target. A class probability p counts as 2p - 1."""
    if not hasattr(model, "predict_proba"):
        return model.predict(x)
    if method in PAPER_PRESET:
        return model.decision_function(x)
    return 2 * model.predict_proba(x)[:, 1] - 1


def baseline(method: str, classify: bool) -> Any:
    if method == "constant":
        return DummyClassifier() if classify else DummyRegressor()
    if method == "linear":
        if not classify:
            return make_pipeline(StandardScaler(), RidgeCV([0.01, 0.1, 1, 10, 100]))
        # The labels are free of noise, so little penalty is needed. Inputs ten times as large give
        # a hundredth of it, without the argument that scikit-learn 1.10 renames.
        magnify = FunctionTransformer(partial(np.multiply, 10))
        return make_pipeline(StandardScaler(), magnify, LogisticRegression())
    kernel = ConstantKernel() * RBF(0.5, (0.1, 100))
    if classify:
        return GaussianProcessClassifier(kernel)
    return GaussianProcessRegressor(kernel + WhiteKernel(0.01, (1e-8, 1)), normalize_y=True)
