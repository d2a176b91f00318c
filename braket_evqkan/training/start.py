"""Where training begins."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import hadamard

from braket_evqkan.arrays import Array
from braket_evqkan.network import Network, splines

_SCATTER = 0.3


def starting_params(networks: Sequence[Network], rng: np.random.Generator) -> Array:
    """Zeros for the paper's activation, as in the paper; otherwise small random constants."""
    if networks[0].activation == "acos":
        return np.zeros(sum(network.n_params for network in networks))
    return np.concatenate([_start(network, rng) for network in networks])


def _start(network: Network, rng: np.random.Generator) -> Array:
    params, k = np.zeros(network.n_params), network.n_indices
    for layer in range(network.n_layers):
        coefficients = network.coefficients(params, layer)
        # Outputs are flat in the angles at 0, and steepest at π/2.
        angles = rng.normal(0 if layer else np.pi / 2, _SCATTER, (k, 1))
        angles = angles + rng.normal(0, _SCATTER, (k, k))
        if network.wiring != "dense":
            coefficients += (angles if network.wiring == "row" else angles.T)[:, None]
            continue
        coefficients += angles.ravel() / len(coefficients)
        if layer:
            # A later layer starts by handing its features on, or no gradient would pass through.
            signs = np.repeat(hadamard(k), k, axis=1)[1:, None]
            coefficients[1:] -= signs * (2 * splines.straight_line(network.n_splines) - 1)[:, None]
    return params
