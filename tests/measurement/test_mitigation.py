from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan.circuits.family import Layout
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.controls import Calibration
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.decoder import Reading, decode
from braket_evqkan.measurement.estimate import allowed_stderr, probability_stderr
from braket_evqkan.measurement.mitigation import Recalibration, extrapolate
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.paulis import group_paulis

QUBITS = (6, 2, 4)
LAYOUT = Layout((4, 6), (2,))


def decoded(counts, layout, paulis, readout=None):
    calibration = readout and Calibration(layout, readout)
    reading = Reading(layout, np.arange(len(counts)), counts, calibration)
    return decode([reading], len(counts), paulis)


def confusion(errors):
    return reduce(np.kron, [[[1 - up, down], [up, 1 - down]] for up, down in errors])


@given(st.integers(0, 2**32))
def test_correction_undoes_unequal_errors_before_postselecting(seed):
    generator = np.random.default_rng(seed)
    true, errors = generator.dirichlet([1] * 8), generator.uniform(0, 0.15, (3, 2))
    matrix = confusion(errors)
    readout = Readout.from_counts([Counts.from_table(QUBITS, 1000 * matrix.T[[0, -1]])])
    survivors = true.reshape(2, 2, 2)[:, 0]

    read = Counts.from_table(QUBITS, 1000 * (matrix @ true)[None])
    found = decoded(read, LAYOUT, ["ZZ", "ZI"], readout)

    expected = [(survivors * signs).sum() for signs in ([[1, -1], [-1, 1]], [1, -1])]
    np.testing.assert_allclose(found.values[0], expected / survivors.sum(), atol=1e-10)
    assert found.acceptance == pytest.approx([survivors.sum()])
    np.testing.assert_allclose(found.raw, decoded(read, LAYOUT, ["ZZ", "ZI"]).values)


def test_pooling_gives_every_qubit_the_mean_and_a_dead_qubit_is_left_alone():
    counts = Counts.from_table([0, 1], 1000 * confusion([(0.02, 0.04), (0.5, 0.5)]).T[[0, -1]])

    pooled, separate = Readout.from_counts([counts], pooled=True), Readout.from_counts([counts])

    np.testing.assert_allclose(pooled.errors, [[0.26, 0.27]] * 2)
    assert separate.unreadable.tolist() == [False, True]
    np.testing.assert_allclose(separate.inverses([1])[0, 0], np.eye(2))
    with pytest.raises(InputError, match="Qubit 5 has no readout calibration"):
        separate.inverses([5])


def sampled(generator, values, shots=2000):
    table = generator.multinomial(shots, np.column_stack([1 + values, 1 - values]) / 2)
    return decoded(Counts.from_table([0], table), Layout((0,), ()), ["Z"])


def test_extrapolation_removes_a_polynomial_bias_and_widens_the_bars_to_match():
    generator, scales = np.random.default_rng(0), (1, 3, 5)
    truth = generator.uniform(-0.9, 0.9, 4000)
    damped = [sampled(generator, truth * (1 - 0.1 * s + 0.005 * s**2)) for s in scales]

    found = extrapolate(damped, scales)

    assert 0.93 <= np.mean(np.abs(found.values.T - truth) <= 1.96 * found.stderr.T) <= 0.97
    np.testing.assert_array_equal(found.raw, damped[0].values)


def test_recalibration_removes_a_linear_bias_and_counts_its_own_noise():
    generator, known, covered = np.random.default_rng(0), np.array([-0.5, 0.1, 0.6]), []
    for _ in range(600):
        line = Recalibration.fit(sampled(generator, 0.7 * known + 0.1), known[:, None])
        truth = generator.uniform(-1, 1, 8)
        found = line.apply(sampled(generator, 0.7 * truth + 0.1))
        covered.append(np.abs(found.values.T - truth) <= 1.96 * found.stderr.T)

    assert 0.93 <= np.mean(covered) <= 0.97
    assert Recalibration.fit(sampled(generator, 0 * known), known[:, None]) is None


@given(st.floats(-20, 20), st.floats(1e-4, 0.2))
def test_the_allowed_noise_gives_a_probability_the_wanted_error(odds, precision):
    noise = allowed_stderr(np.array([odds]), precision)
    unlucky = np.maximum(abs(odds) - 1.96 * noise, 0)

    assert probability_stderr(unlucky, noise) == pytest.approx([precision], rel=0.05)


@given(st.lists(st.text("IXYZ", min_size=3, max_size=3), max_size=12))
def test_every_string_is_in_one_group_whose_basis_measures_it(paulis):
    groups = group_paulis(paulis)

    assert sorted(p for members in groups.values() for p in members) == sorted({*paulis} - {"III"})
    for basis, members in groups.items():
        assert all(p[q] in ("I", basis[q]) for p in members for q in range(3))
