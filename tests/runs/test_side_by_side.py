from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pytest

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, ResultWarning, estimate_cost
from braket_evqkan.circuits.batch import WideBatch
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.devices import days
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.sampler import SurveyError
from braket_evqkan.devices.sites import couplers
from braket_evqkan.estimators.costing import plan_budget
from braket_evqkan.options import RunOptions
from braket_evqkan.runs.measurer import ExactMeasurer
from braket_evqkan.runs.plan import batches_of
from braket_evqkan.runs.prediction import OutOfReachError
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.runs.side_by_side import SiteMeasurer
from braket_evqkan.runs.site_noise import first_sites
from braket_evqkan.runs.survey import LEAST_SURVEY_SHOTS
from tests.circuits.outcomes import braket_means, random_family
from tests.fake_aws.rules import IONQ, RIGETTI
from tests.runs.networks import RecordingSampler, priced, sent

X = np.random.default_rng(0).random((300, 2))


@pytest.fixture(scope="module")
def model():
    return EVQKANRegressor(max_iter=40).fit(X[:80], np.sin(3 * X[:80, 0]) + X[:80, 1])


def probe_of(shape, paulis, shots):
    generator, size = np.random.default_rng(0), shape.n_indices
    start = generator.normal(size=(len(shots), shape.n_qubits, 2))
    start[..., 1] *= shape.start == "ry_rx"
    if shape.start == "uniform":
        start[...] = 0
        start[:, 1:, 0] = np.pi / 2
    angles = generator.normal(1, 0.5, (len(shots), shape.n_layers, size, size))
    return Probe(
        family=shape,
        paulis=paulis,
        angles=(start, angles),
        row_shots=np.array(shots),
        rows=np.arange(len(shots)),
    )


@pytest.mark.parametrize("device", ["ionq", "rigetti"])
@pytest.mark.parametrize(
    ("shape", "paulis"),
    [
        (Shape(3, 1, "uniform", "ZZZ", "split"), ("ZZI", "IIZ", "ZII")),
        (Shape(3, 2, "ry", "XZZ", "split"), ("XIZ",)),
        (Shape(3, 1, "uniform", "ZZZ", "compact"), ("ZZI", "IZZ")),
        (Shape(3, 1, "ry_rx", "YYZ", "compact"), ("YII", "IYI")),
        (Shape(2, 2, "uniform", "YY", "compact"), ("YY",)),
        (Shape(2, 1, "ry_rx", "ZX", "toffoli"), ("ZX",)),
    ],
)
def test_without_noise_every_site_gives_the_exact_engines_output(device, shape, paulis):
    setup = DeviceSetup(find_profile(device), RunOptions(copies=3))
    probe, measurer = probe_of(shape, paulis, [800, 2400]), SiteMeasurer(RecordingSampler(), setup)

    [found], [exact] = measurer.measure([probe]), ExactMeasurer().measure([probe])

    np.testing.assert_allclose([found.values, found.raw], [exact.values] * 2, atol=1e-9)
    np.testing.assert_allclose(found.acceptance, exact.acceptance, atol=1e-9)
    assert (found.shots.round() >= probe.row_shots).all()
    assert [(site.verdict, round(site.signal, 9)) for site in measurer.sites.surveyed] == [
        ("used", 1)
    ] * 3


@pytest.mark.parametrize("device", ["ionq", "rigetti"])
@pytest.mark.parametrize(
    "options", [{}, {"precision": 0.1, "extrapolation": True}, {"readout_correction": False}]
)
def test_a_round_requests_exactly_what_was_priced(device, options):
    shape, sampler = Shape(2, 1, "uniform", "ZZ", "split"), RecordingSampler()
    setup = DeviceSetup(find_profile(device), RunOptions(copies=2, **options))
    probes = [probe_of(shape, ("ZZ",), shots) for shots in ([999] * 70, [125, 30_001] * 2)]
    measurer = SiteMeasurer(sampler, setup)

    measurer.measure(probes)

    batches = (one for _, one in batches_of(setup, [probes], measurer.sites.noise, 0))
    assert sent(sampler.rounds[-1]) == priced(batches)


@pytest.mark.parametrize("device", ["local", "ionq", "rigetti"])
@pytest.mark.parametrize(
    ("strings", "postselected"), [(("XYI", "IYZ"), ()), (("YIX", "IIX"), (1,))]
)
def test_without_noise_any_circuits_give_what_brakets_simulator_does(device, strings, postselected):
    family = random_family(0, strings, postselected)
    probe = Probe(
        family=family,
        paulis=family.paulis,
        angles=(family.typical.angles,),
        row_shots=np.full(3, 600),
        rows=np.arange(3),
    )
    setup = DeviceSetup(find_profile(device), RunOptions(copies=2))

    [found] = SiteMeasurer(RecordingSampler(), setup).measure([probe])

    exact = braket_means(family.typical, strings, postselected)
    np.testing.assert_allclose(found.values, exact[:, 1:] / exact[:, :1], atol=1e-7)
    np.testing.assert_allclose(found.acceptance, exact[:, 0], atol=1e-7)


@pytest.mark.parametrize("day", ["rigetti", "rigetti:rough:3", "rigetti:bad:3", "ionq:rough:5"])
def test_the_precision_is_met_and_the_bars_hold_whatever_the_day(model, day):
    result = model.run(X, f"emulator:{day}", precision=0.02, seed=0)

    assert np.sqrt(np.mean(result.stderr**2)) == pytest.approx(0.02, rel=0.1)
    assert result.agreement.misfit == pytest.approx(1, abs=0.25)
    assert "within their 95% error bars" in result.notes[-1]
    profile = find_profile(f"emulator:{day}")
    errors = days.draw_faults(profile.chip, profile.day).edge_errors
    used = [site for site in result.sites if site.in_use]
    assert max(errors[pair] for site in used for pair in site.couplers) < 0.3
    assert (len(used) < 14) == (day != "rigetti" and day != "rigetti:rough:3")


@pytest.mark.parametrize("layers", [1, 2])
def test_a_coupler_that_does_nothing_is_found(layers):
    class Idle(RecordingSampler):
        def sample(self, batches):
            return super().sample(
                [replace(b, circuits=[without(self.idle, c) for c in b.circuits]) for b in batches]
            )

    def without(idle, wide):
        kept = (tuple(step for step in part.gates if step.qubits != idle) for part in wide.parts)
        return WideBatch.join([replace(p, gates=g) for p, g in zip(wide.parts, kept, strict=True)])

    shape = Shape(3, layers, "uniform", "ZZZ", "split")
    setup = DeviceSetup(find_profile("rigetti"), RunOptions(copies=3))
    for idle in couplers(setup.template(shape), first_sites(setup, shape)[0]):
        (sampler := Idle()).idle = idle
        measurer = SiteMeasurer(sampler, setup)

        measurer.survey([[Probe(family=shape, row_shots=np.array([100]))]])

        assert [site.verdict for site in measurer.sites.surveyed] == ["weak signal", "used", "used"]


def test_error_bars_hold_where_the_bias_outweighs_the_shots(model):
    result = model.run(X, "emulator:rigetti:rough:1", 10**6, synthesis="compact", copies=4, seed=0)

    assert result.agreement.coverage > 0.85
    assert np.median(result.stderr) < 3 * result.agreement.distance


def test_shots_are_a_rows_own_and_a_small_run_repeats_its_circuits(model):
    result = model.run(X[:2], "emulator:rigetti", 4000, copies=16, seed=0)

    assert ((result.shots >= 4000) & (result.shots < 4200)).all()
    assert sum(site.in_use for site in result.sites) in (15, 16)


def test_a_fault_that_the_controls_miss_is_said_plainly(model, monkeypatch):
    measure = SiteMeasurer.measure

    def spoiled(self, probes):
        first, *others = measure(self, probes)
        return [replace(first, values=first.values + 0.1), *others]

    monkeypatch.setattr(SiteMeasurer, "measure", spoiled)
    with pytest.warns(ResultWarning, match="does NOT agree"):
        result = model.run(X[:30], "emulator:ionq", precision=0.02, seed=0)

    assert result.agreement.poor


def test_a_precision_out_of_reach_is_refused_before_the_money_goes(model, aws):
    with pytest.raises(OutOfReachError, match=r"out of reach on rigetti.*precision=0\.0"):
        model.run(X[:5], "rigetti", precision=2e-4, max_cost=10**6)

    assert not aws.tasks


@pytest.mark.parametrize(("device", "budget"), [("rigetti", 50), ("ionq", 500)])
def test_a_budget_buys_the_finest_precision_that_its_cap_lets_through(model, device, budget):
    plan = plan_budget(model, X[:30], device, budget)

    finer = estimate_cost(model, X[:30], device, precision=0.9 * plan.precision)
    assert plan.estimate == estimate_cost(model, X[:30], device, precision=plan.precision)
    assert plan.estimate.total <= budget < finer.total
    assert f"buys a precision of {plan.precision:g}" in repr(plan)
    assert plan.estimate.bias < min(plan.floor, plan.precision)
    assert plan_budget(model, X[:30], device, 1).precision is None


def test_the_floor_is_the_devices_own_and_no_budget_buys_past_it():
    model = EVQKANClassifier(max_iter=30).fit(X[:90], np.digitize(X[:90, 0], [0.3, 0.6]))

    poor, rich = (plan_budget(model, X[:20], "ionq", budget) for budget in (1, 10**9))

    assert poor.floor == rich.floor == rich.precision < 0.05


@pytest.mark.parametrize("device", ["ionq", "rigetti"])
def test_the_total_never_falls_as_the_rows_grow(model, device):
    totals = [estimate_cost(model, rows, device).total for rows in range(1, 45)]

    # A larger run may get by with one segment fewer, which saves a fee and a control.
    assert all(more >= Decimal("0.99") * fewer for fewer, more in pairwise(totals))


def test_a_dead_chip_ends_the_run_after_its_survey_and_blocks_no_other_work(model, aws):
    aws.devices[RIGETTI].readout_error = 0.5
    with pytest.raises(SurveyError, match=r"(?s)No site of rigetti works.*is over.*resume=False"):
        model.run(X[:5], "rigetti", copies=2, max_cost=10)

    assert aws.bill < 3
    aws.devices[RIGETTI].readout_error = 0
    assert not model.run(X[:4], "rigetti", copies=2, max_cost=10).device_failed


def test_a_chip_that_fails_after_its_survey_is_not_blamed_on_the_shots(model, aws):
    chip = aws.devices[RIGETTI]
    aws.on_create = lambda task: setattr(chip, "readout_error", 0.5)

    result = model.run(X[:5], "rigetti", copies=4, max_cost=10)

    assert result.device_failed
    assert "not usable" in result.notes[-1]
    assert not any("use about" in note for note in result.notes)


def test_circuits_too_deep_for_any_site_give_a_result_that_says_it_failed(model):
    result = model.run(X[:2], "emulator:rigetti:rough:1", synthesis="toffoli", copies=1, seed=0)

    assert result.device_failed
    assert [site.verdict for site in result.sites if site.in_use] == ["last resort"]
    assert any("No site of" in note for note in result.notes)
    assert "not usable" in result.notes[-1]


def test_a_small_run_on_dear_shots_gets_the_smallest_survey(model):
    setup = DeviceSetup(find_profile("ionq"), RunOptions("ionq"))

    survey = model.experiment_to_run(X[:10], setup).plan.expected[0]

    # Two readout circuits, two controls and the kickback.
    assert (survey.purpose, survey.size, survey.circuit_shots) == ("survey", 5, LEAST_SURVEY_SHOTS)


@pytest.mark.parametrize("sets", [True, False])
@pytest.mark.parametrize("amount", [{}, {"precision": 0.05}])
def test_ionq_admits_a_run_at_its_offline_total(model, aws, sets, amount):
    assert aws.devices[IONQ].sets
    if not sets:
        aws.devices[IONQ].sets = None
    total = estimate_cost(model, X[:10], "ionq", **amount).total

    result = model.run(X[:10], "ionq", max_cost=total, **amount)

    assert 0 < aws.bill <= total
    assert not result.agreement.poor
    assert np.isfinite(result.values).all()
