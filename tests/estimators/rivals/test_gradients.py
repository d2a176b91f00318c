import numpy as np
import pytest

from braket_evqkan.estimators.rivals.ansatz import (
    CANONICAL_LAYER,
    AnsatzGate,
    Projected,
    Reuploading,
    SplineRotations,
)
from braket_evqkan.training.least_squares import Circuit, Descent, Targets

MIXED = (AnsatzGate("X", (0,)), AnsatzGate("YX", (1, 3)), AnsatzGate("XZ", (0, 2)))


@pytest.mark.parametrize("n_features", [1, 3, 4, 7])
@pytest.mark.parametrize("layers", [None, (CANONICAL_LAYER, MIXED, MIXED)], ids=["qnn", "vqkan"])
@pytest.mark.parametrize("projected", [False, True])
def test_the_adjoint_jacobian_matches_finite_differences(layers, n_features, projected):
    rng, n_inputs = np.random.default_rng(n_features), 4 if projected else n_features
    ansatz = SplineRotations(layers, n_inputs) if layers else Reuploading(2, n_inputs)
    ansatz = Projected(ansatz, n_features) if projected else ansatz
    # Wide enough that some cosines are clipped.
    params, x = rng.normal(0, 0.5, ansatz.n_params), rng.random((6, n_features))
    jacobian = ansatz.derivatives(params, x).jacobian
    for way in rng.normal(size=(3, len(params))):
        rise = ansatz.outputs(params + 1e-7 * way, x) - ansatz.outputs(params - 1e-7 * way, x)
        np.testing.assert_allclose(jacobian @ way, rise / 2e-7, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("ansatz", [Reuploading(2, 9), SplineRotations((CANONICAL_LAYER,), 9)])
def test_every_one_of_many_features_is_read_and_told_from_the_others(ansatz):
    params = np.random.default_rng(0).normal(0, 0.3, ansatz.n_params)
    x = 0.2 + 0.3 * np.vstack([np.zeros(9), np.eye(9)])
    assert np.diff(np.sort(ansatz.outputs(params, x))).min() > 1e-9


class Linear(Circuit):
    def __init__(self, x):
        self.x = x

    def outputs(self, params):
        return self.x @ params

    def jacobian(self, params):
        return self.x


@pytest.mark.parametrize("n_params", [5, 60], ids=["tall", "wide"])
def test_a_linear_circuit_ends_at_the_ridge_solution(n_params):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, n_params)) / np.arange(1, n_params + 1)
    x -= x.mean(axis=0)
    y, zeros = x[:, 0] + rng.normal(0, 0.5, 40), np.zeros(n_params)
    ended = Descent(Linear(x), Targets(y), 1 / y.std(), zeros, np.eye(1), zeros).advanced(60)
    wanted = np.linalg.solve(x.T @ x + ended.ridge * np.eye(n_params), x.T @ y)
    np.testing.assert_allclose(ended.params, wanted, atol=1e-4)


def test_a_bent_head_recovers_the_line_that_made_the_targets():
    x = np.random.default_rng(2).uniform(-0.3, 0.3, (200, 3))
    targets, zeros = Targets(np.sinh(x @ [3, -2, 0] + 1), bend=1), np.zeros(3)
    ended = Descent(Linear(x), targets, 5.0, zeros, np.eye(1), zeros).advanced(40)
    slope, constant = ended.line()
    np.testing.assert_allclose([*slope * ended.params, constant], [3, -2, 0, 1], atol=0.02)
