from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from braket_evqkan.circuits.shape import SYNTHESES, Shape
from braket_evqkan.devices.check import check_circuits
from braket_evqkan.devices.compiler import compile_shape
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.devices.routing import estimated_fidelity
from braket_evqkan.errors import InputError
from tests.circuits.outcomes import (
    expected_outcomes,
    random_angles,
    real_profile,
    shapes,
    simulated_outcomes,
)
from tests.devices.chips import even_lattice


def uneven_lattice(seed, dead_share):
    """The built-in lattice with random figures, and that share of its edges out of service."""
    rng, document = np.random.default_rng(seed), even_lattice()
    for qubit in document["standardized"]["oneQubitProperties"].values():
        gate, readout = qubit["oneQubitFidelity"]
        gate["fidelity"], readout["fidelity"] = rng.uniform(0.995, 1), rng.uniform(0.85, 1)
    for pair in document["standardized"]["twoQubitProperties"].values():
        fidelity = 0.5 if rng.random() < dead_share else rng.uniform(0.95, 1)
        pair["twoQubitGateFidelity"][0]["fidelity"] = fidelity
    return Profile.from_capabilities(document)


@pytest.mark.parametrize("synthesis", SYNTHESES)
@settings(max_examples=8)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_circuits_stay_exact_around_dead_edges(synthesis, data, seed):
    profile, shape = uneven_lattice(seed, 0.45), data.draw(shapes(synthesis, max_width=10))
    template, inputs = compile_shape(shape, profile), random_angles(shape, seed)
    for step in template.example.gates:
        assert len(step.qubits) == 1 or profile.chip.edge_errors[step.qubits] < 0.1
    expected = expected_outcomes(shape, *inputs)
    np.testing.assert_allclose(simulated_outcomes(template, *inputs), expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("n_qubits", "n_layers", "synthesis"),
    [(2, 12, "compact"), (3, 6, "compact"), (5, 1, "compact"), (6, 1, "split"), (2, 6, "toffoli")],
)
def test_deep_and_wide_circuits_stay_exact(n_qubits, n_layers, synthesis):
    shape = Shape(n_qubits, n_layers, "ry_rx", "Y" + "Z" * (n_qubits - 1), synthesis)
    template = compile_shape(shape, find_profile("rigetti"))
    inputs = random_angles(shape, 0, rows=1, spread=0.5)
    expected = expected_outcomes(shape, *inputs)
    np.testing.assert_allclose(simulated_outcomes(template, *inputs), expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("n_qubits", "n_layers", "synthesis"),
    [(2, 105, "compact"), (3, 52, "compact"), (6, 2, "compact"), (5, 1, "toffoli")],
)
def test_whatever_fits_the_chip_is_routed(n_qubits, n_layers, synthesis):
    profile = Profile.from_capabilities(even_lattice())
    shape = Shape(n_qubits, n_layers, "ry", "Z" * n_qubits, synthesis)
    batch = compile_shape(shape, profile).example
    check_circuits(batch, 100, profile)
    assert len(set(batch.measured_qubits)) == shape.width


def test_a_chip_whose_working_part_is_too_small_is_refused():
    with pytest.raises(InputError, match="needs 5 qubits, and the device has only 1 that work"):
        compile_shape(Shape(3, 1, "ry", "ZZZ", "compact"), uneven_lattice(0, dead_share=1))


@pytest.mark.parametrize("synthesis", ["split", "compact"])
@pytest.mark.parametrize("source", ["random", "real"])
def test_one_layer_gets_the_best_of_all_placements(shared_file, source, synthesis):
    profile = real_profile(shared_file, "rigetti") if source == "real" else uneven_lattice(1, 0.1)
    chip = profile.chip
    template = compile_shape(Shape(3, 1, "uniform", "ZZZ", synthesis), profile)
    batch, target = template.example, template.layout.work[0]
    controls = [qubit for qubit in batch.qubits if qubit != target]

    def fidelity(sites):
        errors = [chip.readout_errors[sites[qubit]] for qubit in batch.measured_qubits]
        for step in batch.gates:
            at = tuple(sorted(sites[qubit] for qubit in step.qubits))
            errors.append(chip.edge_errors[at] if len(at) == 2 else chip.gate_errors[at[0]])
        return np.prod(1 - np.array(errors))

    best = max(
        fidelity({target: centre, **dict(zip(controls, around, strict=True))})
        for centre, neighbours in chip.neighbours.items()
        for around in permutations(neighbours, len(controls))
    )
    assert estimated_fidelity(batch.gates, batch.measured_qubits, chip) == pytest.approx(best)
