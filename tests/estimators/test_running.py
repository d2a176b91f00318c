import subprocess
import sys
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from braket.devices import LocalSimulator

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, ResultWarning
from braket_evqkan.cost.estimate import price_plan
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.holdout import score_on_test
from braket_evqkan.estimators.trial import FitArguments
from braket_evqkan.measurement.decoder import PostselectionError, postselect
from braket_evqkan.options import RunOptions
from braket_evqkan.paper.tasks import fitting_task
from braket_evqkan.runs.setup import DeviceSetup
from tests.devices.chips import even_emulator

X = pd.DataFrame(np.random.default_rng(0).random((120, 3)), columns=["a", "b", "c"])
TARGETS = pd.DataFrame({"load": 500 + 80 * np.sin(3 * X.a) * X.b, "wear": X.c - X.a})
LABELS = np.array(["low", "mid", "top"])[np.digitize(X.a + X.b, [0.8, 1.2])]


@pytest.fixture(scope="module")
def model():
    return EVQKANRegressor(max_iter=60).fit(X, TARGETS["load"])


@pytest.fixture(scope="module")
def classifier():
    return EVQKANClassifier(max_iter=60).fit(X, LABELS)


def scrambled(model):
    """Random parameters leave few shots standing."""
    model = deepcopy(model)
    model.params_ = np.random.default_rng(0).normal(0, 3, model.params_.shape)
    return model


@pytest.mark.parametrize("device", ["exact", "local"])
def test_results_are_in_the_users_units_and_scatter_by_their_error_bars(model, device):
    result = model.run(X, device=device, shots=2000, seed=0)

    deviations = (result.values - model.predict(X)) / result.stderr
    assert abs(deviations.mean()) < 0.3
    assert 0.8 < deviations.std() < 1.2
    np.testing.assert_allclose(result.exact, model.predict(X))
    np.testing.assert_allclose(result.acceptance, model.acceptance(X), atol=0.05)
    assert list(result.to_frame())[:3] == ["prediction", "stderr", "acceptance"]


def test_without_shots_the_exact_device_predicts(model):
    frame = model.run(X).to_frame()

    np.testing.assert_allclose(frame["prediction"], model.predict(X))
    assert "stderr" not in frame


def test_several_targets_share_shots_and_get_their_own_columns():
    model = EVQKANRegressor(max_iter=30).fit(X, TARGETS)

    result = model.run(X.loc[X.index.repeat(50)], shots=10**9, seed=0)

    assert (result.shots == 10**9).all()
    covered = np.abs(result.values[::7] - model.predict(X).repeat(50, axis=0)[::7])
    assert 0.93 <= np.mean(covered <= 1.96 * result.stderr[::7]) <= 0.97
    assert {"prediction_load", "stderr_wear"} <= set(result.to_frame())


def test_a_seed_gives_the_same_shots_in_another_process_and_exact_loads_no_braket(model, tmp_path):
    model.save(tmp_path / "model.json")
    script = f"""
import sys, braket_evqkan
model, x = braket_evqkan.load(sys.argv[1]), {X[:4].to_numpy().tolist()}
print(model.run(x, shots=100, seed=5).values.tolist())
assert not {{"braket", "boto3"}} & set(sys.modules)
print(model.run(x, "local", 100, seed=5).values.tolist())
"""
    command = [sys.executable, "-c", script, tmp_path / "model.json"]

    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    here = [model.run(X[:4], device, 100, seed=5).values.tolist() for device in ("exact", "local")]
    assert printed.splitlines() == list(map(str, here))
    assert (model.run(X, shots=100).values != model.run(X, shots=100).values).any()


def test_a_row_with_no_survivor_is_named_and_never_a_number(model, classifier):
    table = X.set_axis(pd.RangeIndex(2, 122, name="line"))

    with pytest.warns(ResultWarning, match="use about") as caught:
        result = scrambled(model).run(table, shots=4, seed=0)
    labelled = scrambled(classifier).run(table, shots=4, seed=0)

    lost = result.kept == 0
    assert 0 < lost.sum() < len(X)
    np.testing.assert_array_equal(np.isnan(result.values), lost)
    np.testing.assert_array_equal(result.lost_rows, np.flatnonzero(lost))
    assert (result.stderr[~lost] > 0).all()
    assert f"postselection in lines {result.lost_rows[0] + 2}, " in str(caught[-1].message)
    assert [label is None for label in labelled.labels] == (labelled.kept == 0).tolist()


def test_every_row_can_be_lost_in_an_early_round():
    deep = scrambled(EVQKANRegressor(n_layers=4, max_iter=1).fit(X, TARGETS["wear"]))

    results = [deep.run(X[:1], shots=1, seed=seed) for seed in range(6)]

    assert all(np.isnan(r.values[0]) == (r.kept[0] == 0) for r in results)
    assert sum(len(r.lost_rows) for r in results) > 3


def test_class_probabilities_have_error_bars_that_cover(classifier):
    rows = X.loc[X.index.repeat(30)]

    result = classifier.run(rows, shots=500, seed=0)

    error = np.abs(result.probabilities - classifier.predict_proba(rows))
    assert 0.93 <= np.mean(error <= 1.96 * result.probability_stderr) <= 0.97
    assert np.mean(result.labels == classifier.predict(rows)) > 0.95
    assert {"probability_mid", "stderr_top"} <= set(result.to_frame())


def test_the_long_tail_of_a_probability_raises_no_alarm(classifier):
    result = classifier.run(X.loc[X.index.repeat(30)], shots=200, seed=0)

    error = np.abs(result.probabilities - result.exact_probabilities)
    assert (error > 7 * result.probability_stderr).any()
    assert result.agreement.misfit == pytest.approx(1, abs=0.2)
    assert not result.agreement.poor


@pytest.mark.parametrize("device", ["exact", "emulator:rigetti"])
def test_precision_is_met_without_waste(model, device):
    result = model.run(X, device, precision=0.5, seed=0)

    assert 0.4 < np.median(result.stderr) <= 0.51
    # A row near the end of its output needs few shots, and its error bar then scatters more.
    assert (result.stderr < np.where(result.shots > 2000, 0.6, 0.75)).all()
    assert result.shots.max() > 1.3 * result.shots.min()


def test_precision_follows_acceptance_and_a_classifiers_margin(model, classifier):
    poor = scrambled(model).run(X, precision=100, seed=0)
    result = classifier.run(X, precision=0.03, seed=0)

    np.testing.assert_allclose(poor.shots * scrambled(model).acceptance(X), 32, atol=5)
    by_margin = result.shots[classifier.predict_proba(X).max(axis=1).argsort()]
    assert by_margin[:10].mean() > 5 * by_margin[-10:].mean()
    assert np.quantile(result.probability_stderr, 0.9) < 0.033


def test_a_pilot_runs_the_same_rows_each_time_and_says_which(model):
    first, second = (model.run(X, shots=100, sample=7) for _ in range(2))

    np.testing.assert_array_equal(first.rows, second.rows)
    np.testing.assert_allclose(first.exact, model.predict(X)[first.to_frame()["row"]])
    assert "pilot on 7 of the 120 rows" in first.notes[0]


def test_notes_flag_doubtful_rows_and_set_the_models_own_error_beside_stderr(model):
    rows = FitArguments(X, TARGETS["load"])
    model = model.from_model(score_on_test(model, rows, rows, seed=0))
    table = pd.DataFrame({"a": [0.5, 9, 0.5], "b": [0.5, 0.5, None], "c": 0.5})

    result = model.run(table, shots=100)

    assert result.outside_range.tolist() == [False, True, False]
    assert result.substituted.tolist() == [False, False, True]
    assert result.notes[-1].startswith("stderr is shot noise only")
    assert result.notes[-1].endswith(model.held_out_["summary"])


def test_each_mitigation_lowers_the_error_of_a_deep_circuit(model, tmp_path):
    device = even_emulator(tmp_path)

    def error(**options):
        run = model.run(X[:20], device, 10**6, synthesis="compact", seed=0, **options)
        return np.abs(run.values - run.exact).mean()

    plain = error(readout_correction=False)
    assert error() < 0.2 * plain
    assert error(extrapolation=True) < 0.15 * plain
    assert error(reference_rows=8, readout_correction=False) < 0.5 * plain


@pytest.mark.parametrize("document", ["ionq-forte-enterprise-1", "rigetti-cepheus-1-108q"])
def test_equation_8_survives_the_noise_of_real_devices(shared_file, document):
    device, errors = f"emulator:{shared_file(f'devices/{document}.json')}", []
    for seed in range(3):
        x, y, x_test, y_test = fitting_task("equation8", seed=seed, train_size=200)
        result = EVQKANRegressor().fit(x, y).run(x_test, device, 4000, seed=seed)
        errors.append(np.abs(result.values - y_test).sum())

    assert np.mean(errors) <= 1.2


@pytest.mark.parametrize("synthesis", ["auto", "toffoli"])
def test_a_rows_circuits_measure_its_output_on_brakets_own_simulator(model, synthesis):
    circuits = model.circuits(X.iloc[3], synthesis=synthesis)
    results = [LocalSimulator().run(circuit, shots=2000).result() for circuit in circuits]

    layout = circuits.layouts[0]
    found = postselect(results, "Z0 Z1", layout.work, layout.postselected)

    assert len(circuits) == {"auto": 4, "toffoli": 1}[synthesis]
    assert abs(found.value - model.outputs(X)[3]) < 6 * found.stderr


def test_circuits_for_a_device_are_native_and_take_one_row(model):
    circuit = model.circuits(X.to_numpy()[0], device="ionq")[0]

    assert sum(step.operator.name == "ZZ" for step in circuit.instructions) == 3
    with pytest.raises(InputError, match="one row, not 120"):
        model.circuits(X)


def test_bad_requests_are_refused_before_any_work(model, tmp_path):
    with pytest.raises(TypeError, match="'shot'"):
        model.run(X, shot=5)
    with pytest.raises(
        InputError, match="more than the limit of 1,000,000,000 shots for rows 0, 1"
    ):
        model.run(X, precision=1e-6)
    with pytest.raises(InputError, match="no folder"):
        model.run(X, shots=10, record=tmp_path / "missing" / "record.json")


def test_a_run_can_be_checked_offline_without_being_started(model):
    options, rigetti = (
        RunOptions(shots=10, readout_correction=False, native=False),
        find_profile("rigetti"),
    )

    plan = model.experiment_to_run(X, DeviceSetup(rigetti, options))
    plan.check()
    assert price_plan(plan.plan).shots == 25 * (len(X) + len(plan.schedule.controls))
    with pytest.raises(PostselectionError, match="Fewer than 3"):
        scrambled(model).experiment_to_run(X, plan.setup).check()


def test_rows_that_would_waste_money_are_refused_before_the_first_task(model, aws):
    with pytest.raises(PostselectionError, match=r"Fewer than 3 of 10 shots .* nothing was sent"):
        scrambled(model).run(X, "rigetti", 10, max_cost=100, native=False)
    deep = EVQKANRegressor(n_layers=4, max_iter=1).fit(X, TARGETS["wear"])
    with pytest.raises(PostselectionError, match="Under rigetti's noise"):
        deep.run(X[:1], "rigetti", 100, synthesis="toffoli", max_cost=100)

    assert not aws.tasks
