"""Side-by-side runs, judged from outside: by the text that is sent, and by the service's bill."""

import multiprocessing
import os
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from braket.emulation.local_emulator import LocalEmulator

from braket_evqkan import EVQKANRegressor
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.devices.compiler import compile_shape
from braket_evqkan.devices.sites import pack_sites, places, side_by_side
from braket_evqkan.paper.tasks import fitting_task
from tests.circuits.outcomes import (
    expected_outcomes,
    kept,
    random_angles,
    real_profile,
)
from tests.cost import doomed
from tests.fake_aws.circuits import component_probabilities, parse
from tests.fake_aws.rehearsal import Rehearsal, command

PRECISION = ("--precision", "0.02")


@pytest.mark.parametrize("provider", ["ionq", "rigetti"])
@pytest.mark.parametrize(("layers", "synthesis"), [(1, "split"), (2, "compact")])
def test_each_site_of_a_wide_circuit_is_exact(shared_file, provider, layers, synthesis):
    profile, shape = real_profile(shared_file, provider), Shape(3, layers, "ry", "ZZZ", synthesis)
    template = compile_shape(shape, profile)
    sites = pack_sites(template, profile.n_qubits)
    inputs = [random_angles(shape, seed, rows=1) for seed in range(len(sites))]
    wide = side_by_side(template, sites, [template.bind(*each) for each in inputs])
    assert len(sites) >= (2 if synthesis != "split" else 12 if provider == "ionq" else 30)
    LocalEmulator.from_json(profile.document).validate(wide[0].to_braket()[0])

    found = component_probabilities([parse(text) for text in wide.to_openqasm()])
    for site, each in zip(sites, inputs, strict=True):
        layout = template.layout.moved(places(template, site))
        read = tuple(sorted(layout.measured_qubits))
        outcomes = kept(found[read], read, layout).reshape(1, -1) / shape.strata
        np.testing.assert_allclose(outcomes, expected_outcomes(shape, *each), atol=1e-9, rtol=0)


@pytest.fixture(scope="module")
def equation_8():
    x, y, new, _ = fitting_task("equation8", train_size=200, test_size=200)
    X, rows = (pd.DataFrame(each, columns=list("abcd")) for each in (x, new))
    return EVQKANRegressor(random_state=0).fit(X, pd.Series(y, name="y")), rows


@pytest.fixture
def rehearsal(aws, aws_servers, tmp_path, equation_8):
    return Rehearsal(aws_servers, tmp_path, *equation_8)


# One day has 200 rows, so its figures scatter. scripts/chip_study.py runs twenty.
@pytest.mark.parametrize(
    ("device", "weather", "bill"),
    [("rigetti", "listed", 15), ("rigetti", "rough", 25), ("ionq", "rough", 4800)],
)
def test_the_precision_is_met_at_its_price(rehearsal, device, weather, bill):
    day = rehearsal.run(device, weather, 0, PRECISION)
    assert day.bill <= min(day.total, bill)
    assert day.error <= 0.025
    assert day.covered.mean() >= 0.91


def test_a_bad_day_costs_only_the_survey(rehearsal):
    day = rehearsal.run("rigetti", "bad", 0, PRECISION)
    assert not day.errors.size
    assert 0 < day.bill <= 3
    assert "--max-cost" in day.said


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
@pytest.mark.parametrize("work", ["predict", "tune"])
def test_a_kill_during_any_survey_pays_nothing_twice(rehearsal, tmp_path, monkeypatch, work):
    """On a bad day the first two tasks are surveys: at full width, and of spaced sites."""
    model, rows = rehearsal.files
    pd.read_csv(rows)[:6].assign(y=0.0).to_csv(rows, index=False)
    output = tmp_path / ("out.csv" if work == "predict" else "out.json")
    arguments = [work, model, rows, "-o", output, "--device=rigetti", "--max-cost=50"]
    arguments += ["--steps=1", "--batch-size=1", "--check-rows=0"] * (work == "tune")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([doomed.__name__])

    def finish(killed_at):
        aws = rehearsal.open_service("rigetti", "bad", 0)
        monkeypatch.setenv("EVQKAN_HOME", str(tmp_path / f"home{killed_at}"))
        if killed_at:
            passed = (0, [*map(str, arguments)], dict(os.environ), context.RawValue("q", 0))
            process = context.Process(target=doomed.run_until, args=passed)
            # The kill comes between a submission and its reply.
            aws.on_create = lambda task: (
                os.kill(process.pid, signal.SIGKILL) if len(aws.tasks) == killed_at else None
            )
            process.start()
            process.join()
            assert process.exitcode == -signal.SIGKILL
        status, _, said = command(*arguments)
        if "was estimated" in said:  # Work that outgrows its estimate stops once, for consent.
            status, _, said = command(*arguments)
        assert status == 0, said
        assert Ledger().spent == aws.bill
        return aws.bill, aws.shots_run, output.read_text()

    whole = finish(killed_at=0)
    assert finish(killed_at=1) == finish(killed_at=2) == whole
