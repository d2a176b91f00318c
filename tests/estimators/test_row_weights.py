import numpy as np
import pandas as pd
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, InputError, load

X = np.random.default_rng(0).normal(size=(200, 2))
RARE = np.where(X[:, 0] + np.random.default_rng(1).normal(size=200) > 1.8, 7, 3)


@pytest.mark.parametrize("class_weight", ["balanced", {7: 8.5}])
def test_class_weights_are_scikit_learns_and_are_stored(class_weight, tmp_path):
    model = EVQKANClassifier(max_iter=30, class_weight=class_weight).fit(X, RARE)
    np.testing.assert_allclose(
        model.examples(X, RARE).weights, compute_sample_weight(class_weight, RARE)
    )
    plain = EVQKANClassifier(max_iter=30).fit(X, RARE)
    assert (
        np.mean(model.predict(X[RARE == 7]) == 7) > np.mean(plain.predict(X[RARE == 7]) == 7) + 0.3
    )
    model.save(tmp_path / "m.json")
    assert load(tmp_path / "m.json").get_params() == model.get_params()


def test_balanced_classes_have_equal_totals_of_sample_weight():
    weights = EVQKANClassifier(class_weight="balanced").examples(X, RARE, np.abs(X[:, 1])).weights
    assert weights[RARE == 7].sum() == pytest.approx(weights[RARE == 3].sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1, 2]}, r"sample_weight has shape \(2,\), and X has 200 rows"),
        ({"sample_weight": np.r_[-1, np.ones(199)]}, "missing or negative in row 0"),
        ({"sample_weight": pd.Series([1.0] * 199 + [None], name="w")}, "'w' is missing"),
        ({"sample_weight": np.zeros(200)}, "Every weight is zero"),
        ({"groups": ["a"] * 200}, "has one group"),
        ({"groups": [None, *"ab" * 99, "a"]}, "is empty in row 0"),
    ],
)
def test_unusable_weights_and_groups_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        EVQKANRegressor().fit(X, X[:, 0], **arguments)


@pytest.mark.parametrize("class_weight", ["even", {5: 2}, {3: -1}, {3: 0, 7: 0}, {3: "heavy"}])
def test_unusable_class_weights_are_refused(class_weight):
    with pytest.raises(InputError, match="class_weight"):
        EVQKANClassifier(class_weight=class_weight).fit(X, RARE)
