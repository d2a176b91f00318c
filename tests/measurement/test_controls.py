from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.circuits.family import Answers, Layout
from braket_evqkan.circuits.shape import Shape
from braket_evqkan.measurement.controls import Controlled
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import Reading, decode
from braket_evqkan.measurement.estimate import Estimate
from braket_evqkan.measurement.mitigation import bias_factor
from braket_evqkan.measurement.readout import Readout

SHAPE, LAYOUT = Shape(2, 1, "uniform", "ZZ", "split"), Layout((0, None), (1,))
# [stratum, outcome], where the target is the first bit and the ancilla the second.
IDEAL = np.array([[0.7, 0.1, 0.1, 0.1], [0.2, 0.25, 0.4, 0.15]])
VALUE = ((0.7 - 0.1) - (0.2 - 0.4)) / (0.8 + 0.6)


def noisy_counts(generator, ideal, white, misreads, shots):
    """Those of a site that reads at random with the chance `white`, and then misreads."""
    (up, down), width = misreads, ideal.shape[1].bit_length() - 1
    confusion = reduce(np.kron, [np.array([[1 - up, up], [down, 1 - down]])] * width)
    chances = ((1 - white) * ideal + white / 2**width) @ confusion
    table = generator.multinomial(shots, chances) if generator else shots * chances
    return Counts.from_table(range(width), table)


def reading(generator, layout, rows, circuits, controls, answers, white, misreads, shots=400):
    ends = np.eye(rows.shape[1])[[0, -1]]
    readout, seen, counts = (
        noisy_counts(generator, ideal, noise, misreads, shots)
        for ideal, noise in ((ends, 0), (controls, white), (rows[list(circuits)], white))
    )
    calibration = Controlled(layout, Readout.from_counts([readout]), seen, answers)
    return Reading(layout, np.array(circuits), counts, calibration)


def site(generator, white, misreads, circuits=(0, 1)):
    controls = np.eye(4)[[0, 2]], SHAPE.controls.answers
    return reading(generator, LAYOUT, IDEAL, circuits, *controls, white, misreads)


def exact_means(chances, paulis):
    """`⟨Π⟩` and each `⟨P·Π⟩`, where the last qubits are postselected."""
    ancillae = [[1, 0]] * (chances.shape[1].bit_length() - 1 - len(paulis[0]))
    scores = [
        reduce(np.kron, [[1, 1 if letter == "I" else -1] for letter in pauli] + ancillae)
        for pauli in ("I" * len(paulis[0]), *paulis)
    ]
    return chances @ np.transpose(scores)


@pytest.mark.parametrize(("white", "misreads"), [*product([0, 0.3], [(0, 0), (0.02, 0.15)])])
def test_white_noise_and_misreads_are_undone_exactly(white, misreads):
    sites = [site(None, white, misreads), site(None, 0.1, (0.05, 0.01), circuits=(1, 1, -1))]

    found = decode(sites, 1, ["ZZ", "IZ"])

    np.testing.assert_allclose(found.values, [[VALUE, 0.2 / 1.4]], atol=1e-12)
    np.testing.assert_allclose(found.acceptance, 0.7)
    np.testing.assert_allclose(found.shots, 1600)
    assert sites[0].calibration.signal == pytest.approx(1 - white)


@given(
    seed=st.integers(0, 2**32),
    paulis=st.sampled_from([("ZZ",), ("IZ",), ("ZI", "IZ"), ("XY", "XI", "IY")]),
    ancillae=st.integers(0, 2),
)
def test_any_controls_undo_white_noise_exactly(seed, paulis, ancillae):
    generator, layout = np.random.default_rng(seed), Layout((0, 1), tuple(range(2, 2 + ancillae)))
    rows, *controls = generator.dirichlet([0.5] * 2 ** (2 + ancillae), (3, 6))
    sites = [
        reading(
            *(None, layout, rows, range(6), own, Answers(paulis, exact_means(own, paulis))),
            *(generator.uniform(0, 0.6), generator.uniform(0, 0.1, 2)),
        )
        for own in controls
    ]

    found, exact = decode(sites, 6, paulis), exact_means(rows, paulis)

    np.testing.assert_allclose(found.values, exact[:, 1:] / exact[:, :1], atol=1e-9)
    np.testing.assert_allclose(found.acceptance, exact[:, 0], atol=1e-9)
    assert abs(found.raw - found.values).max() > 1e-3


def test_strings_that_shrink_unequally_each_get_their_own_correction():
    """Gates that flip one qubit more often than the other."""
    layout, paulis, perfect = Layout((0, 1), ()), ("ZI", "IZ", "ZZ"), (0, 0)
    flips = np.kron([[0.8, 0.2], [0.2, 0.8]], [[0.95, 0.05], [0.05, 0.95]])
    rows, controls = np.random.default_rng(0).dirichlet([1] * 4, 5), np.eye(4)
    known = controls @ flips, Answers(paulis, exact_means(controls, paulis))

    found = decode([reading(None, layout, rows @ flips, range(5), *known, 0, perfect)], 5, paulis)

    np.testing.assert_allclose(found.values, exact_means(rows, paulis)[:, 1:], atol=1e-9)


@pytest.mark.parametrize("paulis", [("ZZ",), ("ZI", "IZ", "ZZ")])
def test_error_bars_match_the_scatter_with_any_controls(paulis):
    generator, layout = np.random.default_rng(0), Layout((0, 1), (2,))
    rows = np.array([[0.6, 0.1, 0.05, 0.05, 0.05, 0.05, 0.05, 0.05]])
    controls = np.vstack([np.eye(8)[::2], np.eye(8)[::2] / 2 + np.eye(8)[1::2] / 2])
    known, exact = (
        (controls, Answers(paulis, exact_means(controls, paulis))),
        exact_means(rows, paulis),
    )

    def scores():
        one = reading(generator, layout, rows, [0] * 16, *known, 0.3, (0.02, 0.05))
        found = decode([one], 1, paulis)
        return (found.values - exact[:, 1:] / exact[:, :1])[0] / found.stderr[0]

    found = np.array([scores() for _ in range(400)])

    np.testing.assert_allclose(found.mean(axis=0), 0, atol=0.15)
    np.testing.assert_allclose(found.std(axis=0), 1, atol=0.1)


def test_raw_values_are_the_plain_counts():
    one = site(np.random.default_rng(0), 0.2, (0.02, 0.1))
    first, second = one.counts.to_dicts()

    found = decode([one], 1, ["ZZ"])

    kept = first["00"] + first["10"] + second["00"] + second["10"]
    assert found.kept == kept
    assert found.raw == pytest.approx(
        (first["00"] - first["10"] - second["00"] + second["10"]) / kept
    )
    assert decode([one._replace(calibration=None)], 1, ["ZZ"]).values == pytest.approx(found.raw)


def test_error_bars_match_the_scatter_with_the_controls_noise_in_them():
    generator = np.random.default_rng(0)

    def sites():
        return [site(generator, white, (0.03, 0.12), circuits=(0, 1) * 4) for white in (0.1, 0.25)]

    found = [decode(sites(), 1, ["ZZ"]) for _ in range(400)]

    scores = np.array([(one.values - VALUE) / one.stderr for one in found])
    assert abs(scores.mean()) < 0.15
    assert scores.std() == pytest.approx(1, abs=0.1)


def test_a_failed_site_counts_only_where_there_is_no_other():
    good, broken = site(None, 0, (0, 0)), site(None, 0, (0, 0))._replace(failed=True)
    broken = broken._replace(counts=replace(broken.counts, table=broken.counts.table[::-1]))

    assert decode([good, broken], 1, ["ZZ"]).values == pytest.approx(VALUE, abs=2e-3)
    assert decode([broken], 1, ["ZZ"]).values == pytest.approx(-VALUE)


@pytest.mark.parametrize(("bias", "low", "high"), [(0, 0, 0.004), (0.1, 0.07, 0.14)])
def test_control_rows_overrule_the_expected_bias_only_with_evidence(bias, low, high):
    noise = np.tile([1, -1], 4)[:, None] * np.hypot(0.02, bias)
    ones = np.ones(8)
    expected = np.full((8, 1), 0.001**2)
    measured = Estimate(noise, noise, np.full((8, 1, 1), 0.02**2), expected, *[ones] * 3)

    factor = bias_factor(measured, np.zeros((8, 1)))

    assert low < 0.001 * factor < high
    np.testing.assert_allclose(measured.widened(factor).stderr, np.hypot(0.02, 0.001 * factor))
