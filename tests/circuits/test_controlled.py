from itertools import product

import numpy as np
import pytest
from braket.circuits import Circuit, FreeParameter
from scipy.linalg import block_diag

from braket_evqkan.circuits.controlled import multi_controlled_ry, multi_controlled_x
from braket_evqkan.errors import InputError
from tests.network.reference import PAULI, rotation

PATTERNS = [*(p for k in range(4) for p in product((0, 1), repeat=k)), (1, 0, 0, 1)]


def on_clean_ancillae(circuit, n_qubits, n_ancillae):
    """The block between ancillae at 0: unitary only if they come back to 0."""
    unitary = (Circuit().i(range(n_qubits + n_ancillae)) + circuit).to_unitary()
    return unitary[:: 2**n_ancillae, :: 2**n_ancillae]


def only_on(pattern, matrix):
    values = product((0, 1), repeat=len(pattern))
    return block_diag(*(matrix if value == pattern else np.eye(2) for value in values))


def count_cnots(circuit):
    assert all(len(step.target) <= 2 and not step.control for step in circuit.instructions)
    return sum(len(step.target) == 2 for step in circuit.instructions)


@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
def test_multi_controlled_x_acts_on_its_pattern_alone(pattern):
    k, spare = len(pattern), max(len(pattern) - 2, 0)
    circuit = multi_controlled_x(range(k), k, range(k + 1, k + 1 + spare), pattern)
    expected = only_on(pattern, PAULI["X"])
    np.testing.assert_allclose(on_clean_ancillae(circuit, k + 1, spare), expected, atol=1e-12)
    assert count_cnots(circuit) == (k if k < 2 else 6 * (k - 1))


@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
def test_multi_controlled_ry_acts_on_its_pattern_alone(pattern):
    k, spare = len(pattern), max(len(pattern) - 1, 0)
    text = "".join(map(str, pattern))
    circuit = multi_controlled_ry(0.7, range(k), k, range(k + 1, k + 1 + spare), text)
    expected = only_on(pattern, rotation("Y", 0.7))
    np.testing.assert_allclose(on_clean_ancillae(circuit, k + 1, spare), expected, atol=1e-12)
    assert count_cnots(circuit) == (k and 6 * (k - 1) + 2)


def test_the_angle_may_be_a_free_parameter():
    free = multi_controlled_ry(FreeParameter("theta"), [4, 2], 0, [1])
    fixed = multi_controlled_ry(0.3, [4, 2], 0, [1])
    np.testing.assert_allclose(free(theta=0.3).to_unitary(), fixed.to_unitary(), atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 2], 3), "3 controls need 1 ancillae"),
        (([0, 1], 1), "different qubits"),
        (([0, 1], 2, [], "1"), "a 0 or a 1 for each of 2"),
        (([0, 1], 2, [], "12"), "a 0 or a 1 for each of 2"),
    ],
)
def test_bad_qubits_and_patterns_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        multi_controlled_x(*arguments)
