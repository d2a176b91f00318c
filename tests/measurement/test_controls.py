from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from braket_evqkan.circuits.shape import Layout, Shape
from braket_evqkan.measurement.controls import (
    RemainingBias,
    SiteCalibration,
    SiteCounts,
    decode_sites,
)
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.estimate import Estimate

SHAPE, LAYOUT = Shape(2, 1, "uniform", "ZZ", "split"), Layout((0, None), (1,))
# [stratum, outcome], where the target is the first bit and the ancilla the second.
IDEAL = np.array([[0.7, 0.1, 0.1, 0.1], [0.2, 0.25, 0.4, 0.15]])
VALUE = ((0.7 - 0.1) - (0.2 - 0.4)) / (0.8 + 0.6)


def site(generator, white, misreads, shots=400, circuits=(0, 1)):
    """A site that reads at random with the chance `white`, and then misreads."""
    up, down = misreads
    one = np.array([[1 - up, up], [down, 1 - down]])

    def run(ideal, white):
        chances = ((1 - white) * np.asarray(ideal) + white / 4) @ np.kron(one, one)
        table = generator.multinomial(shots, chances) if generator else shots * chances
        return Counts.from_table((0, 1), table)

    readout, controls = run(np.eye(4)[[0, 3]], 0), run(np.eye(4)[[0, 2]], white)
    calibration = SiteCalibration(SHAPE, LAYOUT, [readout], controls)
    return SiteCounts(LAYOUT, np.array(circuits), run(IDEAL[list(circuits)], white), calibration)


@pytest.mark.parametrize(("white", "misreads"), product([0, 0.3], [(0, 0), (0.02, 0.15)]))
def test_white_noise_and_misreads_are_undone_exactly(white, misreads):
    sites = [site(None, white, misreads), site(None, 0.1, (0.05, 0.01), circuits=(1, 1, -1))]

    found = decode_sites(sites, 1, ["ZZ", "IZ"])

    np.testing.assert_allclose(found.values, [[VALUE, 0.2 / 1.4]], atol=1e-12)
    np.testing.assert_allclose(found.acceptance, 0.7)
    np.testing.assert_allclose(found.shots, 1600)
    assert sites[0].calibration.signal == pytest.approx(1 - white)


def test_raw_values_are_the_plain_counts():
    one = site(np.random.default_rng(0), 0.2, (0.02, 0.1))
    first, second = one.counts.to_dicts()

    found = decode_sites([one], 1, ["ZZ"])

    kept = first["00"] + first["10"] + second["00"] + second["10"]
    assert found.kept == kept
    assert found.raw == pytest.approx(
        (first["00"] - first["10"] - second["00"] + second["10"]) / kept
    )
    assert decode_sites([one._replace(calibration=None)], 1, ["ZZ"]).values == pytest.approx(
        found.raw
    )


def test_error_bars_match_the_scatter_with_the_controls_noise_in_them():
    generator = np.random.default_rng(0)

    def sites():
        return [site(generator, white, (0.03, 0.12), circuits=(0, 1) * 4) for white in (0.1, 0.25)]

    found = [decode_sites(sites(), 1, ["ZZ"]) for _ in range(400)]

    scores = np.array([(one.values - VALUE) / one.stderr for one in found])
    assert abs(scores.mean()) < 0.15
    assert scores.std() == pytest.approx(1, abs=0.1)


def test_a_failed_site_counts_only_where_there_is_no_other():
    good, broken = site(None, 0, (0, 0)), site(None, 0, (0, 0))._replace(failed=True)
    broken = broken._replace(counts=replace(broken.counts, table=broken.counts.table[::-1]))

    assert decode_sites([good, broken], 1, ["ZZ"]).values == pytest.approx(VALUE, abs=2e-3)
    assert decode_sites([broken], 1, ["ZZ"]).values == pytest.approx(-VALUE)


@pytest.mark.parametrize(("bias", "low", "high"), [(0, 0, 0.004), (0.1, 0.07, 0.14)])
def test_control_rows_overrule_the_expected_bias_only_with_evidence(bias, low, high):
    noise = np.tile([1, -1], 4)[:, None] * np.hypot(0.02, bias)
    ones = np.ones(8)
    measured = Estimate(noise, noise, np.full((8, 1, 1), 0.02**2), np.zeros((8, 1, 0)), *[ones] * 3)

    found = RemainingBias(0.001, 0.01).updated(measured, np.zeros((8, 1)))

    assert low < found.floor < high
    np.testing.assert_allclose(found.widen(measured).stderr, np.hypot(0.02, found.floor))
