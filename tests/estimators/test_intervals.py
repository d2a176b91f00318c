import json
from pathlib import Path

import numpy as np
import pytest

from braket_evqkan import EVQKANRegressor, InputError, load


def draw(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, 50 + 10 * np.sin(3 * X[:, 0]) + 8 * X[:, 1] + rng.normal(0, 0.2 + X[:, 2])


NEW, TRUE = draw(3000, seed=1)


def coverage(lower, upper):
    return np.mean((lower <= TRUE) & (upper >= TRUE))


@pytest.fixture(scope="module")
def model():
    return EVQKANRegressor().fit(*draw(500, seed=0))


def test_intervals_hold_new_targets_and_follow_the_noise(model):
    lower, upper = model.predict_interval(NEW).T
    assert 0.93 <= coverage(lower, upper) <= 0.98
    assert 0.44 <= coverage(*model.predict_interval(NEW, level=0.5).T) <= 0.58
    assert np.mean(upper - lower) < 2 * np.quantile(np.abs(TRUE - model.predict(NEW)), 0.95)
    assert np.corrcoef(upper - lower, NEW[:, 2])[0, 1] > 0.8


def test_a_runs_bounds_include_its_shot_noise(model):
    exact, noisy = model.run(NEW), model.run(NEW, shots=200, seed=0)
    np.testing.assert_allclose(exact.to_frame()[["lower", "upper"]], model.predict_interval(NEW))
    assert 0.93 <= coverage(noisy.lower, noisy.upper) <= 0.98
    assert (noisy.upper - noisy.lower > exact.upper - exact.lower).all()


def test_the_file_keeps_them_and_refuses_damaged_ones(model, tmp_path):
    model.save(path := tmp_path / "m.json")
    np.testing.assert_array_equal(load(path).predict_interval(NEW), model.predict_interval(NEW))
    document = json.loads(path.read_text())
    document["residuals"][0]["trends"][0]["feature"] = 3
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match=r"damaged .*intervals are for other"):
        load(path)


def test_changed_coefficients_need_calibrating(model):
    changed = model.from_model(model.model_)
    changed.params_ = 0.8 * changed.params_
    with pytest.raises(InputError, match=r"calibrate\(X, y\)"):
        changed.predict_interval(NEW)
    result = changed.run(NEW[:3])
    assert "lower" not in result.to_frame()
    assert "calibrate(X, y)" in " ".join(result.notes)
    assert 0.93 <= coverage(*changed.calibrate(*draw(2000, seed=2)).predict_interval(NEW).T) <= 0.98


def test_a_model_of_format_1_says_how_to_get_them():
    old = load(Path(__file__).parent / "format_1" / "scored.json")
    with pytest.raises(InputError, match=r"release 0\.1\.0.*evqkan calibrate"):
        old.predict_interval([[0.5]])


def test_several_targets_have_an_interval_each():
    X, y = draw(100, seed=3)
    bounds = EVQKANRegressor(max_iter=40).fit(X, np.c_[y, 100 * X[:, 2]]).predict_interval(NEW)
    assert bounds.shape == (3000, 2, 2)
    assert coverage(*bounds[:, 0].T) > 0.9


def test_mistakes_are_named(model):
    with pytest.raises(InputError, match=r"such as 0\.95 for 95%, not 95"):
        model.predict_interval(NEW, level=95)
    with pytest.raises(InputError, match="at least 19 rows, and got 5"):
        model.calibrate(NEW[:5], TRUE[:5])
    with pytest.raises(InputError, match="2 targets"):
        model.calibrate(NEW, NEW[:, :2])
