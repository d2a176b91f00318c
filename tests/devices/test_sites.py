from itertools import combinations

import numpy as np
import pytest
from braket.emulation.local_emulator import LocalEmulator

from braket_evqkan.circuits.shape import Shape
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.compiler import compile_shape
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.sites import (
    couplers,
    pack_sites,
    replacement_sites,
    side_by_side,
    spaced_sites,
)

SPLIT = Shape(3, 1, "uniform", "ZZZ", "split")
DOCUMENTS = {"ionq": "ionq-forte-enterprise-1", "rigetti": "rigetti-cepheus-1-108q"}


def wide_circuit(template, sites):
    return side_by_side(template, sites, [template.example] * len(sites))


@pytest.mark.parametrize("device", DOCUMENTS)
@pytest.mark.parametrize(("layers", "synthesis"), [(1, "compact"), (3, "split"), (1, "toffoli")])
def test_every_synthesis_fits_several_times_and_the_device_takes_it(device, layers, synthesis):
    profile = find_profile(device)
    template = compile_shape(Shape(3, layers, "uniform", "ZZZ", synthesis), profile)

    sites = pack_sites(template, 2)

    assert len(sites) == 2
    check_circuits(wide_circuit(template, sites), 100, profile)


@pytest.mark.parametrize(("device", "n_sites"), [("ionq", 12), ("rigetti", 33)])
def test_brakets_emulator_accepts_a_real_chip_filled_with_sites(shared_file, device, n_sites):
    path = shared_file(f"devices/{DOCUMENTS[device]}.json")
    template = compile_shape(SPLIT, find_profile(f"emulator:{path}"))

    sites = pack_sites(template, 1000)

    assert len(sites) == n_sites
    for used in (sites, sites[1::2]):
        circuit = wide_circuit(template, used)[0].to_braket()[0]
        LocalEmulator.from_json(path.read_text()).validate(circuit)


@pytest.mark.parametrize("device", DOCUMENTS)
def test_spaced_sites_do_not_touch_and_are_not_those_that_failed(device):
    profile = find_profile(device)
    template = compile_shape(SPLIT, profile)
    failed = pack_sites(template, 1000)

    sites = spaced_sites(template, 1000, 1, failed)

    assert len(sites) > 8
    assert not set(sites) & set(failed)
    for first, second in combinations(sites, 2):
        assert not any(profile.chip.adjacent[qubit].intersection(second) for qubit in first)
    check_circuits(wide_circuit(template, sites), 100, profile)


def test_replacements_pair_the_ions_of_failed_sites_anew():
    template = compile_shape(SPLIT, find_profile("ionq"))
    first, second, *kept = pack_sites(template, 1000)

    sites, promise = replacement_sites(template, 2, np.ravel(kept).tolist(), [first, second])

    assert sorted(np.ravel(sites)) == sorted(first + second)
    suspect = {*couplers(template, first), *couplers(template, second)}
    assert not any(suspect.intersection(couplers(template, site)) for site in sites)
    assert promise == 2
