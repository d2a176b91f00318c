import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from braket_evqkan import EVQKANClassifier, EVQKANRegressor


@parametrize_with_checks([EVQKANRegressor(), EVQKANClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [EVQKANRegressor, EVQKANClassifier])
def test_a_parallel_grid_search_over_a_pipeline(kind):
    X = np.random.default_rng(0).normal(size=(80, 2))
    y = X[:, 0] ** 2 if kind is EVQKANRegressor else X[:, 0] ** 2 > 0.5
    grid = {f"{kind.__name__.lower()}__n_qubits": [2, 3]}
    search = GridSearchCV(make_pipeline(StandardScaler(), kind()), grid, cv=2, n_jobs=2).fit(X, y)
    assert search.best_score_ > 0.8


def test_paper_only_sets_constructor_arguments():
    copy = clone(EVQKANRegressor.paper(n_layers=2, transposed=True, max_iter=7))
    settings = {"n_layers": 2, "wiring": "column", "max_iter": 7, "preset": "paper", "n_qubits": 3}
    assert copy.get_params() == EVQKANRegressor(**settings).get_params()
