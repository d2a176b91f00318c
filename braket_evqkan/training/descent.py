"""The last step of training, where little noise is left: on all rows, minimise the error that a
user of shots will see.

That is the exact model's error plus the variance of the planned shots, under the prior that was
learned. The head is free too, so the targets spread over as much of the outputs' range as pays.
"""

from dataclasses import replace

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.model.related import TrainingRows, discounted
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.network.architecture import parity_string
from braket_evqkan.network.chunks import map_chunks
from braket_evqkan.network.network import Pass
from braket_evqkan.training.evidence import OCCAM, Fit
from braket_evqkan.training.free_head import FreeHead
from braket_evqkan.training.gauss_newton import Jacobian, Point
from braket_evqkan.training.lbfgs import minimize
from braket_evqkan.training.prior import LATENT

# What a chip's errors add to a shot's variance, over the acceptance squared, once corrected.
_CHIP_NOISE = 0.3
# A feature is (⟨P⟩ + 1) / 2, so one shot leaves it a quarter of a parity's variance.
_FEATURE_VARIANCE, _NUDGE = (1 + _CHIP_NOISE) / 4, 1e-3

_SHOT_ROWS = 500  # Enough for the mean variance within a few percent.
_FREE_SPREAD = 0.5
# Under the prior, this share of the shots' variance counts as noise. Without any, a noiseless fit
# would bend freely between its rows to save shots at them.
_SHOTS_AS_NOISE = 0.2

_Term = tuple[float, Array, Array]  # A value, and its slopes in the parameters and free figures.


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


class RunError:
    """The objective on `rows`, for one network, from where `fit` ended.

    It is per row and in units of the noise, and a point is in coordinates that make it bend about
    equally: each group's waves are turned to their principal axes on the rows.
    """

    def __init__(self, fit: Fit, rows: TrainingRows, shots: int | None) -> None:
        self._fit, self._x, self._shots, prior = fit, rows.x, shots, fit.prior
        [self._network], self._start = prior.networks, fit.head_at(fit.point)
        weights = discounted(rows.weights, rows.groups, fit.sharing)
        self._targets = fit.head.standardised(rows.y)
        self._weights, self._prior_weight = weights / weights.sum(), 1 / weights.sum()
        self._noise, self._first_steepness = fit.noise, self._start.steepness()[0]
        if shots:
            added = 2 * self._shot_term(self._start, fit.params)[0] / len(fit.noise)
            self._noise = fit.noise * (1 + _SHOTS_AS_NOISE * added)
        per_row = replace(fit, noise=self._noise * fit.weights.mean())
        self._axes, bends = self._curvature(per_row.linearised().jacobian)
        self._scales = (bends + self._prior_weight) ** -0.5
        self._free_scale = float(np.sqrt(self._noise.mean()))
        self._basis = (prior.shapes * np.sqrt(prior.sizes)[:, None]) @ self._axes
        self._turn = np.sqrt(prior.direction_variances)[:, None] * prior.directions[0].T

    def minimized(self, steps: int) -> tuple[Fit, list[float]]:
        """The fit where it ends, and the objective after each step."""
        fit, prior = self._fit, self._fit.prior
        start = self._axes.mT @ prior.whitened(fit.point.amplitudes) / self._scales
        point, values = minimize(self, np.r_[start.ravel(), 0 * fit.point.figures], steps)
        whitened, change = self._unpack(point)
        ended = Point(np.sqrt(prior.variances) * (self._axes @ whitened), 0 * fit.point.figures)
        losses = [value * self._noise.mean() for value in values]
        return replace(fit, point=ended, head=self._start.moved(change), noise=self._noise), losses

    def __call__(self, point: Array) -> tuple[float, Array]:
        whitened, change = self._unpack(point)
        params = self._fit.prior.mean + (self._basis @ whitened @ self._turn).ravel()
        head = self._start.moved(change)

        def of_rows(rows: slice) -> _Term:
            there = self._network.forward(params, self._x[rows])
            mapped = head(there.outputs)
            missed = mapped.values - self._targets[rows]
            pulled = missed * self._weights[rows, None] / self._noise
            d_outputs, d_free = head.pull(there.outputs, mapped, pulled)
            return float(np.vdot(pulled, missed)) / 2, there.backward(d_outputs)[0], d_free

        terms = [*map_chunks(of_rows, len(self._x), self._network.chunk_rows)]
        terms += [self._shot_term(head, params)] if self._shots else []
        value, d_params, d_free = (np.sum(each, axis=0) for each in zip(*terms, strict=True))
        occam, (steep, d_steep) = OCCAM * self._fit.determined, head.steepness()
        size = np.vdot(whitened, whitened) + change @ change / _FREE_SPREAD**2
        value += self._prior_weight * (size / 2 + occam * (steep - self._first_steepness))
        d_whitened = self._basis.mT @ d_params.reshape(*self._basis.shape[:2], -1) @ self._turn.T
        d_whitened += self._prior_weight * whitened
        d_free = d_free.ravel() + self._prior_weight * (
            change / _FREE_SPREAD**2 + occam * d_steep.ravel()
        )
        return float(value), np.r_[(d_whitened * self._scales).ravel(), d_free * self._free_scale]

    def _unpack(self, point: Array) -> tuple[Array, Array]:
        waves, free = np.split(point, [self._scales.size])
        return waves.reshape(self._scales.shape) * self._scales, free * self._free_scale

    def _shot_term(self, head: FreeHead, params: Array) -> _Term:
        x = self._fit.rows.x[:: -(-len(self._fit.rows.x) // _SHOT_ROWS)]
        if self._network.n_layers > 1:  # Each repeat gets other nudges of its features.
            x = x.repeat(2 * _SHOT_ROWS // len(x), axis=0)
        noise = ShotNoise(self._network, params, x)
        mapped, share = head(noise.outputs), 1 / (len(x) * (self._shots or 1) * self._noise)
        d_slopes = share * noise.variances * mapped.slopes
        d_outputs, d_free = head.pull(noise.outputs, mapped, 0 * d_slopes, d_slopes)
        d_variances = share * mapped.slopes**2 / 2
        value = float(np.vdot(d_variances, noise.variances))
        return value, noise.backward(d_outputs, d_variances), d_free

    def _curvature(self, jacobian: Jacobian) -> tuple[Array, Array]:
        """The axes [group, wave, axis], and the bend [group, axis, direction] along them.

        Unlike `Axes`, these turn a group's fast waves too, which a precise fit needs.
        """
        prior = self._fit.prior
        grams = np.zeros((*prior.sizes.shape, prior.sizes.shape[1]))
        steepness = np.zeros((len(grams), 1, len(prior.direction_variances)))
        for (groups, waves), design, slopes in jacobian.parts:
            by_row, by_direction = np.mean(slopes**2, axis=1), np.mean(slopes**2, axis=0)
            design = design * np.sqrt(
                prior.sizes[groups, waves] * by_row[:, None] / (by_row.mean() or 1)
            )
            for group in np.unique(groups):
                own = groups == group
                grams[group][np.ix_(waves[own], waves[own])] = design[:, own].T @ design[:, own]
            steepness[groups] = by_direction + LATENT * by_direction.mean()
        powers, axes = np.linalg.eigh(grams / len(self._fit.rows.x))
        return axes, powers.clip(0)[..., None] * steepness * prior.direction_variances
