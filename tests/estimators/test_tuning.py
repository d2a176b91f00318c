"""Training from shots on free devices."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, load
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.decoder import PostselectionError
from braket_evqkan.training.device import tuning as trainer
from braket_evqkan.training.device.checkpoint import Checkpoint
from tests.devices.chips import even_emulator

X = np.random.default_rng(0).uniform(size=(400, 2))
Y = np.sin(3 * X[:, 0]) + X[:, 1]
TRAIN, TEST = slice(200), slice(200, None)


class Stop(Exception):
    pass


def stop_at(step):
    def callback(entry):
        if entry["step"] == step:
            raise Stop

    return callback


@pytest.fixture(scope="module")
def fitted():
    return EVQKANRegressor(n_splines=5).fit(X[TRAIN], Y[TRAIN])


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


@pytest.mark.parametrize("seed", range(3))
def test_fine_tuning_lowers_the_error_on_a_noisy_device(model, seed, tmp_path):
    device = {"device": even_emulator(tmp_path), "readout_correction": False}

    def error():
        return np.mean((model.run(X[TEST], **device, seed=9).values - Y[TEST]) ** 2)

    before = error()
    model.calibrate(X, Y)
    model.tune(X[TRAIN], Y[TRAIN], **device, seed=seed)
    assert error() < 0.8 * before
    assert model.tuning_.after < model.tuning_.before
    assert not model.model_.residuals
    assert f"noise of {device['device']}" in model.notes_[-1]


@pytest.mark.parametrize(
    "keywords",
    [
        {"shots": 20},
        {"shots": 1000, "learning_rate": 1},
        {"shots": 100, "optimizer": "spsa", "steps": 30},
        {"shots": 100, "optimizer": "cobyla", "steps": 30, "learning_rate": 1},
    ],
)
def test_noise_and_large_steps_leave_the_model_as_it_was(model, keywords):
    # The check is at 95% confidence, so it lets a useless change through now and then.
    tuned = [copy.deepcopy(model).tune(X[TRAIN], Y[TRAIN], seed=k, **keywords) for k in range(4)]
    rejected = [each for each in tuned if not each.tuning_.kept]
    assert len(rejected) >= 3
    for each in rejected:
        assert each.to_json() == model.to_json()
        assert "unchanged" in each.tuning_.notes[-1]
    # COBYLA's best point can be its start.
    assert any(not np.array_equal(each.tuning_.params, each.params_) for each in rejected)


def test_learning_a_few_noisy_rows_by_heart_is_no_gain(fitted):
    noisy = Y + np.random.default_rng(1).normal(0, 0.2, len(Y))
    tables = [(X[rows], noisy[rows]) for rows in np.arange(240).reshape(20, 12)]
    tuned = [copy.deepcopy(fitted).tune(*table) for table in tables]
    assert all(each.tuning_.history[-1]["loss"] < each.tuning_.history[0]["loss"] for each in tuned)
    assert sum(each.tuning_.kept for each in tuned) <= 3


@pytest.mark.parametrize("optimizer", ["adam", "spsa"])
def test_a_saved_model_follows_new_targets(fitted, tmp_path, optimizer):
    fitted.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    model.tune(X[TRAIN], 0.8 * Y[TRAIN], shots=1000, optimizer=optimizer, seed=0)
    before, after = (1 - each.score(X[TEST], 0.8 * Y[TEST]) for each in (fitted, model))
    assert after < 0.5 * before


@pytest.mark.parametrize(
    ("kind", "y"),
    [
        (EVQKANRegressor, Y),
        (EVQKANRegressor, np.column_stack([Y, X[:, 0] ** 2])),
        (EVQKANClassifier, np.where(Y > 1.2, "high", "low")),
        (EVQKANClassifier, np.digitize(Y, [0.9, 1.4])),
    ],
)
def test_training_from_scratch(kind, y, tmp_path):
    table = pd.DataFrame(X, columns=["a", "b"])
    model = kind().tune(table[TRAIN], y[TRAIN], shots=1000, steps=12, seed=0)
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").score(table[TEST], y[TEST]) > 0.9
    assert np.median(model.acceptance(table)) > 0.5
    assert model.tuning_.check is None


@pytest.mark.parametrize(
    ("kind", "y"), [(EVQKANRegressor, Y[:10] - 1), (EVQKANClassifier, Y[:10] > 1)]
)
def test_with_exact_probabilities_cobyla_is_the_papers_fit(kind, y):
    expected = kind.paper(n_layers=2, max_iter=70).fit(X[:10], y)
    model = kind.paper(n_layers=2).tune(X[:10], y, optimizer="cobyla", steps=70)
    losses = [[entry["loss"] for entry in each.history_[:65]] for each in (model, expected)]
    np.testing.assert_allclose(*losses, rtol=1e-6)


def test_each_step_is_reported():
    seen = []
    model = EVQKANRegressor().tune(X, Y, steps=3, batch_size=400, callback=seen.append)
    start = EVQKANRegressor().untrained(X, Y)
    assert seen == model.history_ == json.loads(json.dumps(seen))
    assert [entry["step"] for entry in seen] == [1, 2, 3]
    assert seen[0]["loss"] == pytest.approx(start.objective(X, Y).value(start.params_))
    assert seen[0]["acceptance"] == pytest.approx(start.acceptance(X).mean())


@pytest.mark.parametrize("optimizer", ["adam", "spsa", "cobyla"])
def test_steps_with_no_survivor_have_no_loss(model, optimizer, monkeypatch):
    monkeypatch.setattr("braket_evqkan.training.device.experiment.MIN_EXPECTED_KEPT", 0)
    keywords = {"shots": 1, "synthesis": "compact", "batch_size": 1, "learning_rate": 10}
    report = model.tune(X, Y, optimizer=optimizer, steps=80, seed=0, **keywords).tuning_
    assert all((entry["loss"] is None) == (entry["lost_rows"] == 1) for entry in report.history)
    assert any("left out of that step" in note for note in report.notes)
    assert np.isfinite(report.params).all()


def test_too_few_shots_are_refused(model):
    with pytest.raises(PostselectionError, match=r"Use about \d+ shots"):
        model.tune(X, Y, shots=2)


@pytest.mark.parametrize("device", ["exact", "emulator:ionq"])
@pytest.mark.parametrize(("optimizer", "stop"), [("adam", 2), ("spsa", 4), ("cobyla", 3)])
def test_a_resumed_run_equals_an_uninterrupted_one(fitted, tmp_path, device, optimizer, stop):
    keywords = {"device": device, "shots": 400, "optimizer": optimizer, "steps": 4, "seed": 1}
    whole = copy.deepcopy(fitted).tune(X[:40], Y[:40], **keywords).tuning_
    model, seen = copy.deepcopy(fitted), []
    keywords["checkpoint"] = tmp_path / "checkpoint.json"
    with pytest.raises(Stop):
        model.tune(X[:40], Y[:40], callback=stop_at(stop), **keywords)
    assert model.fingerprint() == fitted.fingerprint()
    resumed = model.tune(X[:40], Y[:40], callback=seen.append, **keywords).tuning_
    assert seen == whole.history[stop:]
    assert resumed.to_json() == whole.to_json()
    np.testing.assert_array_equal(resumed.params, whole.params)


def test_cobyla_resumes_after_it_has_begun_to_move(tmp_path):
    def tune(**keywords):
        model = EVQKANRegressor.paper(n_layers=1)
        return model.tune(X[:5], X[:5, 0], "exact", 500, optimizer="cobyla", steps=45, **keywords)

    path = tmp_path / "checkpoint.json"
    with pytest.raises(Stop):
        tune(seed=0, checkpoint=path, callback=stop_at(40))
    stopped = json.loads(path.read_text())
    assert tune(seed=0, checkpoint=path).to_json() == tune(seed=0).to_json()
    stopped["history"][3]["loss"] -= 1
    path.write_text(json.dumps(stopped))
    with pytest.raises(InputError, match="does not retrace"):
        tune(seed=0, checkpoint=path)


def test_an_unseeded_start_resumes_from_a_checkpoint_written_on_the_way(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_WRITES", -1)
    path, copies = tmp_path / "checkpoint.json", []
    keywords = {"shots": 100, "steps": 5, "checkpoint": path}
    whole = EVQKANRegressor(random_state=None)
    whole.tune(X, Y, callback=lambda entry: copies.append(path.read_bytes()), **keywords)
    path.write_bytes(copies[1])
    resumed = EVQKANRegressor(random_state=None).tune(X, Y, **keywords)
    assert len(set(copies)) == 5
    assert (resumed.fingerprint(), resumed.random_state) == (whole.fingerprint(), None)


def test_a_checkpoint_of_other_work_or_a_damaged_one_is_refused_and_kept(fitted, tmp_path):
    path = tmp_path / "checkpoint.json"
    copy.deepcopy(fitted).tune(X, Y, steps=2, checkpoint=path)
    good = json.loads(path.read_text())
    for text, y, steps, message in [
        (json.dumps(good), Y, 3, "other options"),
        (json.dumps(good), Y + 0.01, 2, "other rows"),
        (json.dumps(good)[:99], Y, 2, "cut short"),
        (json.dumps(good | {"params": [1.0]}), Y, 2, "damaged"),
        (json.dumps(good | {"generator": {}}), Y, 2, "damaged"),
        (json.dumps(good | {"version": 99}), Y, 2, "Upgrade"),
        (json.dumps(fitted.to_json()), Y, 2, "not a braket-evqkan checkpoint"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            copy.deepcopy(fitted).tune(X, y, steps=steps, checkpoint=path)
        assert path.read_text() == text


def test_a_checkpoint_of_format_1_opens():
    path = Path(__file__).with_name("checkpoint_v1.json")
    saved = Checkpoint.read(path)
    assert (saved.state.step, saved.history[1]["step"], len(saved.calibrations[0].counts)) == (
        2,
        2,
        2,
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"callback": 3}, "callback must be"),
        ({"checkpoint": "no/such/folder.json"}, "no folder"),
        ({"device": "nowhere"}, "nowhere"),
    ],
)
def test_bad_keywords(model, keywords, message):
    with pytest.raises(InputError, match=message):
        model.tune(X, Y, **keywords)
