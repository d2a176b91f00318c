from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.cost.estimate import price_plan
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.costing import ModelSizes
from braket_evqkan.model.chain import NetworkChain
from braket_evqkan.model.predictor import prediction_experiment
from braket_evqkan.options import RunOptions
from braket_evqkan.runs.prediction import sized_plan
from braket_evqkan.runs.rounds import Execution
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.side_by_side import SiteMeasurer
from braket_evqkan.runs.site_noise import listed_noise
from tests.runs.networks import (
    PRESETS,
    SUM,
    RecordingSampler,
    model_of,
    priced,
    random_network,
    sent,
)

IONQ, RIGETTI = find_profile("ionq"), find_profile("rigetti")
NO_SETS = replace(IONQ, program_sets=None)


def experiment_to_run(networks, x, options, profile):
    return prediction_experiment(model_of(networks), x, DeviceSetup(profile, options))


def plan_sizes(rows, options, profile, **sizes):
    shape = ModelSizes(**sizes)
    return sized_plan(
        NetworkChain.sized(shape.networks(rows)),
        rows,
        DeviceSetup(profile, options),
        shape.acceptance,
    )


@given(
    preset=st.sampled_from(list(PRESETS)),
    n_layers=st.integers(1, 2),
    amount=st.sampled_from([{"shots": 99}, {"shots": 1001}, {"shots": 10**5}, {"precision": 0.1}]),
    reference_rows=st.sampled_from([0, 3]),
    readout_correction=st.booleans(),
    sets=st.sampled_from([None, IONQ.program_sets]),
)
def test_a_run_without_sites_requests_exactly_its_plan(
    preset, n_layers, amount, sets, **mitigation
):
    networks = [
        random_network(0, preset, n_layers, outputs, 0.4, n_qubits=2)
        for outputs in [(SUM,), ("Z0", "Z0 Z1")]
    ]
    x = np.random.default_rng(0).random((3, 4))
    # A noisy device with a compiler of its own, which is simulated as "local" is.
    profile, options = (
        replace(IONQ, arn=None, chip=None, program_sets=sets),
        RunOptions(**amount, **mitigation),
    )
    planned = experiment_to_run(networks, x, options, profile)
    schedule, sampler = planned.schedule, RecordingSampler(0)
    measurer = SiteMeasurer(sampler, planned.setup)

    measurer.survey(schedule.planned_rounds())
    list(Execution(planned.predictor.chains, schedule, measurer).estimates([slice(0, 3)]))

    plan = planned.plan
    assert priced(plan.batches) == sent(one for requests in sampler.rounds for one in requests)
    assert plan.upper_bound == (n_layers > 1)


@pytest.mark.parametrize("preset", list(PRESETS))
def test_sizes_alone_give_the_plan_of_a_model_of_those_sizes(preset):
    options = RunOptions("rigetti", 4000, native=False)

    plan = plan_sizes(10**9, options, RIGETTI, n_layers=3, preset=preset)

    assert plan == sized_plan(
        NetworkChain.sized([random_network(0, preset, 3).network]),
        10**9,
        DeviceSetup(RIGETTI, options),
    )
    assert (
        price_plan(plan).shots
        == (10**9 + 40) * 4000 * {"default": 3, "paper": 5}[preset] + 2 * 16_000
    )


@pytest.mark.parametrize(
    ("profile", "shots", "circuits", "each"),
    [
        (NO_SETS, 1000, 4, 250),
        (IONQ, 400, 4, 100),
        (NO_SETS, 399, 1, 399),
        (replace(NO_SETS, min_shots=2500), 1000, 1, 2500),
        (RIGETTI, 1001, 4, 251),
        (find_profile("sv1"), 1000, 1, 1000),
    ],
)
def test_auto_splits_unless_the_devices_minimums_make_that_dear(profile, shots, circuits, each):
    plan = plan_sizes(1, RunOptions(shots=shots, readout_correction=False, native=False), profile)

    assert priced(plan.batches) == [(circuits, each)]
    assert (f"{circuits * each:,}" in " ".join(plan.notes)) == (circuits * each != shots)


def test_the_estimate_is_the_same_whatever_that_days_calibration(shared_file):
    document = shared_file("devices/rigetti-cepheus-1-108q.json").read_text()
    live = type(RIGETTI).from_capabilities(document, arn=RIGETTI.arn)
    networks, x = [random_network(0, n_layers=2)], np.random.default_rng(0).random((5, 4))

    plans = [
        experiment_to_run(networks, x, RunOptions(precision=0.05), p).plan for p in (RIGETTI, live)
    ]

    assert (price_plan(plans[0]).circuits, price_plan(plans[0]).shots) == (
        price_plan(plans[1]).circuits,
        price_plan(plans[1]).shots,
    )


def test_a_chip_that_lists_no_calibration_today_is_planned_as_one_site():
    profile, x = replace(IONQ, chip=None), np.random.default_rng(0).random((3, 4))
    plan = experiment_to_run([random_network(0)], x, RunOptions(), profile)

    assert [listed_noise(plan.setup, family).n_sites for family in plan.families] == [1]


def test_notes_warn_of_noise_and_of_mitigation_that_is_left_out():
    deep = plan_sizes(1, RunOptions(synthesis="toffoli"), RIGETTI)
    clean = plan_sizes(1, RunOptions(extrapolation=True, reference_rows=5), find_profile("dm1"))

    assert "will be free of errors" in deep.notes[0]
    assert price_plan(clean).circuits == 1
    assert "no noise to mitigate" in clean.notes[0]


@pytest.mark.parametrize(
    ("options", "sizes", "message"),
    [
        ({"synthesis": "toffoli"}, {"n_layers": 8}, "takes at most 2,000"),
        ({}, {"n_layers": 20}, "takes at most 36"),
        ({"extrapolation": True, "native": False}, {}, "cancel folded gates"),
        ({"precision": 1e-300}, {}, "more than the limit of 1,000,000,000 shots"),
        ({"precision": 0.1}, {"acceptance": 0}, "acceptance must be above 0"),
    ],
)
def test_what_a_later_round_could_not_run_is_refused_by_the_plan(options, sizes, message):
    with pytest.raises(InputError, match=message):
        plan_sizes(1, RunOptions(**options), IONQ, **sizes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 10**9 + 1}, "shots must be a whole number from 1 to 1,000,000,000"),
        ({"shots": 0}, "shots must be"),
        ({"shots": 100, "precision": 0.1}, "not both"),
        ({"precision": float("nan")}, "precision must be"),
        ({"synthesis": "best"}, "synthesis must be one of"),
        ({"extrapolation": (1, 2)}, "odd noise scales"),
        ({"extrapolation": (3, 5)}, "include 1"),
        ({"reference_rows": 1}, "reference_rows must be"),
        ({"readout_correction": "False"}, "True or False"),
        ({"seed": -1}, "seed must be"),
        ({"device": None}, "device must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        RunOptions(**options)
