from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from braket.circuits import Circuit, FreeParameter, observables
from braket.circuits.translations import BRAKET_GATES
from braket.devices import LocalSimulator
from braket.quantum_information import PauliString

from braket_evqkan import EVQKANError, InputError, analyse_record, run_circuits
from braket_evqkan.estimators.own_circuits import estimate_circuits_cost
from braket_evqkan.plots import plot_chip

ANGLES = np.random.default_rng(0).uniform(0, 2, (6, 4))
ALPHA, BETA = FreeParameter("alpha"), FreeParameter("beta")
FREE = Circuit().ry(0, 2 * ALPHA + BETA).cnot(0, 1).rx(1, ALPHA)
SUM, TERMS = "100*Z0 Y1 - 50*X0 + 7", {"ZY": 100, "XI": -50, "II": 7}


def entangled(a, b, c, d):
    return Circuit().ry(0, a).rx(1, b).cnot(0, 1).ry(2, c).cnot(1, 2).rz(0, d).s(1)


ALIKE = [entangled(*row) for row in ANGLES]
MIXED = [ALIKE[0], Circuit().ry(0, 1).cz(0, 1).v(1).i(2), *ALIKE[1:3]]


def by_braket(circuits, terms):
    """Values and acceptances, where the strings read the first qubits and the rest must be 0."""
    matrix = sum(
        weight * PauliString(string).to_unsigned_observable(include_trivial=True).to_matrix()
        for string, weight in terms.items()
    )
    results = (LocalSimulator().run(c.copy().state_vector(), shots=0).result() for c in circuits)
    kept = np.array([each.values[0].reshape(len(matrix), -1)[:, 0] for each in results])
    acceptance = (abs(kept) ** 2).sum(axis=1)
    return np.einsum("ri,ij,rj->r", kept.conj(), matrix, kept).real / acceptance, acceptance


def test_exact_values_of_mixed_circuits_are_those_of_brakets_simulator():
    result = run_circuits(MIXED, SUM, postselected=[2])
    np.testing.assert_allclose([result.values, result.acceptance], by_braket(MIXED, TERMS))


GATES = "h x y z s si t ti v vi rx ry rz phaseshift gpi gpi2 prx u"
GATES += " cnot cz cy swap zz xx yy cphaseshift ccnot"


@pytest.mark.parametrize("name", GATES.split())
def test_every_known_gate_gives_the_value_of_brakets_simulator(name):
    kind, circuits = BRAKET_GATES["U" if name == "u" else name], []
    n_angles = {"u": 3, "prx": 2}.get(name, int(hasattr(kind, "angle")))
    for row in ANGLES[:2]:
        circuit = entangled(*ANGLES[2])
        getattr(circuit, name)(*[1, 2, 0][: kind.fixed_qubit_count()], *row[:n_angles])
        circuits.append(circuit.add_circuit(ALIKE[3]))
    found = run_circuits(circuits, SUM, postselected=[2]).values
    np.testing.assert_allclose(found, by_braket(circuits, TERMS)[0], atol=1e-8)


@pytest.mark.parametrize(
    "inputs",
    [
        pd.DataFrame({"beta": [0.5, 0.5], "alpha": [1, 2]}, index=[7, 3]),
        [{"alpha": 1, "beta": 0.5}, {"beta": 0.5, "alpha": 2}],
        {ALPHA: np.array([1, 2]), "beta": 0.5},
        {"alpha": 1, "beta": 0.5},
    ],
)
def test_inputs_bind_free_parameters_as_braket_does(inputs):
    found = run_circuits(FREE, "Z1", inputs=inputs).values
    bound = [FREE(alpha=alpha, beta=0.5) for alpha in (1, 2)[: len(found)]]
    np.testing.assert_allclose(found, by_braket(bound, {"IZ": 1})[0])


@pytest.mark.parametrize("device", ["local", "emulator:rigetti"])
def test_qubits_may_be_sparse_or_idle(device):
    circuits = [Circuit().ry(3, 1).cnot(3, 40).ry(200, 0.5).h(7), Circuit().x(3)]
    result = run_circuits(circuits, "Z40", device, 2000, postselected={200}, copies=1, seed=0)
    np.testing.assert_allclose(result.exact, [np.cos(1), 1])
    assert (abs(result.values - result.exact) < 4 * result.stderr).all()


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("exact", {"shots": 2000}),
        ("local", {"precision": 4}),
        (LocalSimulator(), {"shots": 500}),
        ("emulator:ionq", {"extrapolation": True}),
        ("emulator:iqm", {"precision": 10}),
        ("emulator:rigetti", {"reference_rows": 6, "sample": 1}),
    ],
)
def test_shots_agree_with_brakets_simulator_and_with_their_record(device, options, tmp_path):
    keywords = {"postselected": [2], "copies": 2, "seed": 0, "record": tmp_path / "record.json"}
    result = run_circuits(MIXED, SUM, device, **keywords, **options)

    again = analyse_record(result.record_path)

    assert (abs(result.values - by_braket(MIXED, TERMS)[0][result.rows]) < 5 * result.stderr).all()
    assert result.stderr.max() < 1.5 * options.get("precision", 20)
    pd.testing.assert_frame_equal(again.comparison(), result.comparison())


def test_the_chip_is_drawn_for_each_family():
    result = run_circuits(MIXED[:2], "Z0", "emulator:rigetti", copies=2, seed=0)
    titles = {axes.get_title().partition(":")[0] for axes in plot_chip(result).axes}
    assert titles == {"Circuit 1", "Circuit 2"}


@pytest.mark.parametrize("device", ["exact", "emulator:ionq"])
def test_a_circuit_that_never_passes_postselection_has_no_value(device):
    circuits = [Circuit().ry(0, 1).rx(1, angle) for angle in (1, np.pi)]
    result = run_circuits(circuits, "Z0", device, postselected=[1], seed=0)
    assert result.lost_rows.tolist() == [1]
    assert np.isnan(result.values).tolist() == [False, True]
    assert any("never all 0 in 1 of 2" in note for note in result.notes)


@pytest.mark.parametrize("device", ["rigetti", "ionq"])
def test_a_paid_run_keeps_to_its_price_and_is_bought_once(aws, device):
    work = {"observable": "Z0 Y1", "device": device, "shots": 300, "postselected": [2], "copies": 2}
    estimate = estimate_circuits_cost(MIXED[:3], **work)
    with pytest.raises(EVQKANError, match="max_cost"):
        run_circuits(MIXED[:3], **work, max_cost=estimate.expected / 2)
    assert not aws.tasks

    result = run_circuits(MIXED[:3], **work, max_cost=estimate.total)

    assert 0 < aws.bill == Decimal(result.receipt["cost"]) <= estimate.total
    assert (abs(result.values - by_braket(MIXED[:3], {"ZY": 1})[0]) < 5 * result.stderr).all()
    np.testing.assert_allclose(analyse_record(result.record_path).values, result.values)
    with pytest.raises(EVQKANError, match="has already paid"):
        run_circuits(MIXED[:3], **work, max_cost=estimate.total)


def test_an_interrupted_run_resumes_without_buying_a_task_again(aws, monkeypatch, tmp_path):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    work = {"device": "rigetti", "shots": 300, "copies": 2, "max_cost": 20}
    with monkeypatch.context() as patch:
        patch.setattr("braket_evqkan.runs.rounds.RoundSequence.absorb", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_circuits(ALIKE, "Z0", **work)
    bill = aws.bill

    result = run_circuits(ALIKE, "Z0", **work)

    assert 0 < bill == aws.bill == Decimal(result.receipt["cost"])
    run_circuits(ALIKE[::-1], "Z0", **work)
    assert aws.bill > bill


@pytest.mark.parametrize(
    ("circuits", "keywords", "message"),
    [
        ([], {}, "must be a Braket Circuit"),
        (Circuit().unitary([0], np.eye(2)), {}, "Cannot take Unitary"),
        (Circuit().ry(0, 1).iswap(0, 1), {}, "Cannot compile the gate iswap"),
        (Circuit().h(1).x(0, control=1), {}, "Cannot take X"),
        (Circuit().add_verbatim_box(Circuit().rx(0, 1)), {}, "no verbatim box"),
        (Circuit().h(range(13)), {}, "1 to 12, not 13"),
        (Circuit().h(0), {}, "Z0 has no control"),
        (ALIKE, {"observable": "Z5"}, "No circuit has qubit 5"),
        (ALIKE, {"postselected": [0]}, "both postselected and in the observable"),
        (ALIKE, {"postselected": [[1], [1, 2]]}, "postselected qubit must be"),
        (ALIKE, {"inputs": {"alpha": 1}}, "not for a list"),
        (FREE, {"inputs": {"alpha": 1}}, "Bind each one"),
        (FREE, {"inputs": {"alpha": [1], "beta": [1, 2]}}, "Cannot read inputs"),
        (FREE, {"inputs": {"alpha": 1j, "beta": 1}}, "some are complex"),
        (FREE, {"inputs": [{"alpha": 1}, {"beta": 1}]}, "not finite"),
    ],
)
def test_bad_work_is_refused_before_anything_is_sent(aws, circuits, keywords, message):
    with pytest.raises(InputError, match=message):
        run_circuits(circuits, **{"observable": "Z0"} | keywords, device="rigetti", max_cost=100)
    assert not aws.tasks


@pytest.mark.parametrize(("observable", "most"), [("Z0", 1), ("Z0 + X0", 2**0.5)])
def test_a_value_is_held_within_its_observables_range_and_kept_for_averages(observable, most):
    circuits = [Circuit().ry(0, 0.0 if most == 1 else np.pi / 4)] * 300

    result = run_circuits(circuits, observable, "emulator:rigetti", 200, seed=0)

    assert result.values.max() == pytest.approx(most)
    np.testing.assert_allclose(result.values, np.minimum(result.unclipped, most))
    assert abs(result.unclipped.mean() - most) < abs(result.values.mean() - most)
    assert "unclipped" in result.to_frame()


BRAKETS = [
    observables.Z(0) @ observables.Y(1),
    2 * observables.X(1) - 0.5 * (observables.Z(2) @ observables.X(0)) + 3 * observables.I(1),
    -1.5 * observables.H(2),
    (2 * observables.Z(2)) @ (3 * observables.H(0)),
    observables.Hermitian(np.kron([[1, 2j], [-2j, 0]], [[0, 1], [1, 3]]), targets=[2, 0]),
]


def braket_value(circuit, observable):
    terms = getattr(observable, "summands", [observable])
    state = Circuit(circuit.instructions).to_unitary()[:, 0].reshape(2, 2, 2)
    total = 0
    for term in terms:
        qubits = [*map(int, term.targets)]
        front = np.moveaxis(state, qubits, range(len(qubits))).reshape(2 ** len(qubits), -1)
        total += np.vdot(front, term.to_matrix() @ front).real
    return total


def test_a_list_of_observables_gives_a_column_for_each_and_may_hold_brakets_own(tmp_path):
    expected = [[braket_value(each, one) for one in BRAKETS] for each in ALIKE]
    asked = [*BRAKETS, "Z0 Y1"]

    result = run_circuits(ALIKE, asked, shots=4000, seed=0, record=tmp_path / "r.json")

    np.testing.assert_allclose(result.exact[:, :-1], expected, atol=1e-12)
    assert (abs(result.values - result.exact) < 4 * result.stderr).all()
    assert result.values[:, 0].tolist() == result.values[:, -1].tolist()  # They share their shots.
    assert "prediction_5" in result.to_frame()
    np.testing.assert_allclose(analyse_record(tmp_path / "r.json").values, result.values)
    assert run_circuits(ALIKE, BRAKETS[0]).values.shape == (6,)
    assert run_circuits(ALIKE, BRAKETS[:1]).values.shape == (6, 1)


def test_an_observable_without_targets_must_cover_every_qubit():
    whole = observables.Z() @ observables.Y() @ observables.I()
    assert (
        run_circuits(ALIKE, whole).values.tolist() == run_circuits(ALIKE, "Z0 Y1").values.tolist()
    )
    with pytest.raises(InputError, match="which of the qubits"):
        run_circuits(ALIKE, observables.Z())
    with pytest.raises(InputError, match="number of observables"):
        run_circuits(ALIKE, [])


def test_a_curve_of_energies_costs_what_one_of_its_points_does():
    ansatz = Circuit().ry(0, ALPHA).x(1).cnot(0, 1)
    curve = [
        f"{r}*Z0 - {r}*Z1 - 0.01*Z0 Z1 + {0.3 - r / 9}*X0 X1 - 1" for r in np.linspace(0.1, 1, 9)
    ]
    work = {"inputs": {"alpha": np.linspace(-1, 0, 9)}, "shots": 4000}

    price = estimate_circuits_cost(ansatz, curve, "rigetti", **work).total
    result = run_circuits(ansatz, curve, "emulator:rigetti", seed=0, **work)

    assert price == estimate_circuits_cost(ansatz, curve[0], "rigetti", **work).total
    assert result.values.shape == (9, 9)
    assert result.agreement.worst < 4
