"""The variance that one shot leaves in each output, and its gradient."""

from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.network.network import Pass
from braket_evqkan.network.observables import parity_string

# What a chip's errors add to a shot's variance, over the acceptance squared, once corrected.
_CHIP_NOISE = 0.3
# A feature is (⟨P⟩ + 1) / 2, so one shot leaves it a quarter of a parity's variance.
_FEATURE_VARIANCE, _NUDGE = (1 + _CHIP_NOISE) / 4, 1e-3


class ShotNoise:
    """At the rows `x`. With outputs `v`, acceptance `a`, and `Z_s` the parities of the index,

        variance = (1 - v²) / a - Σ_s ⟨(output - v)·Z_s⟩² + 0.3 / a²

    The sum is what `split` saves by giving each index its own circuit. It is left out for outputs
    that are not parities themselves. With several layers, the noise of the measured features adds
    its effect, which a nudge of random signs shows.
    """

    def __init__(self, network: Network, params: Array, x: Array) -> None:
        k, n_outputs = network.n_indices, len(network.outputs)
        strings = [parity_string(subset, network.n_qubits) for subset in range(k)]
        parities = [PauliSum(((1.0, s),)) for s in (*strings, *("I" + s[1:] for s in strings))]
        self._split = all(output in parities[:k] for output in network.outputs)
        wide = replace(network, outputs=(*network.outputs, *parities * self._split))
        self._pass = wide.forward(params, x)
        self.outputs, self._rest = np.split(self._pass.outputs, [n_outputs], axis=1)
        self._acceptance = self._pass.acceptance[:, None].clip(1e-9)
        reach = np.array([output.reach for output in network.outputs])
        self._centred = self.outputs - [output.offset for output in network.outputs]
        self._pooled = (reach**2 - self._centred**2) / self._acceptance
        self._chip = _CHIP_NOISE * reach**2 / self._acceptance**2
        self.variances = self._pooled + self._chip
        if self._split:
            self._places = np.array([parities.index(o) for o in network.outputs])[:, None] ^ range(
                k
            )
            self._means = (
                self._rest[:, self._places] - self.outputs[..., None] * self._rest[:, None, k:]
            )
            self.variances -= np.sum(self._means**2, axis=2)
        self._nudged = _nudged(network, params, x) if network.n_layers > 1 else None
        if self._nudged:
            self._fed = (self._nudged.outputs - self.outputs) / _NUDGE
            self.variances += _FEATURE_VARIANCE * self._fed**2

    def backward(self, d_outputs: Array, d_variances: Array) -> Array:
        """The gradient in the parameters."""
        d_outputs = d_outputs - 2 * d_variances * self._centred / self._acceptance
        d_rest, k = np.zeros(self._rest.shape), self._rest.shape[1] // 2
        if self._split:
            d_means = -2 * d_variances[..., None] * self._means
            for places, own in zip(self._places, d_means.swapaxes(0, 1), strict=True):
                d_rest[:, places] += own
            d_rest[:, k:] = -np.einsum("ros,ro->rs", d_means, self.outputs)
            d_outputs -= np.einsum("ros,rs->ro", d_means, self._rest[:, k:])
        d_log_acceptance = -np.sum(d_variances * (self._pooled + 2 * self._chip), axis=1)
        d_fed = np.zeros(1)
        if self._nudged:
            pulled = 2 * _FEATURE_VARIANCE / _NUDGE * d_variances * self._fed
            d_fed, d_outputs = self._nudged.backward(pulled)[0], d_outputs - pulled
        return self._pass.backward(np.hstack([d_outputs, d_rest]), d_log_acceptance)[0] + d_fed


def _nudged(network: Network, params: Array, x: Array) -> Pass:
    """The pass in which each layer reads slightly wrong features, as it does from shots."""
    between = tuple(PauliSum(((0.5, pauli),)) for pauli in network.feature_paulis)
    shape = len(x), network.n_layers - 1, len(between)
    features = 0.5 + _NUDGE * np.random.default_rng(0).choice([-1.0, 1.0], shape)
    for depth in range(1, network.n_layers):
        first = replace(network, n_layers=depth, outputs=between)
        found = first.forward(params[: first.n_params], x, features[:, : depth - 1], taped=False)
        features[:, depth - 1] += found.outputs
    return network.forward(params, x, features.clip(0, 1))
