"""A second-order finish for smooth data with little noise: Levenberg–Marquardt in its dual form.

A one-layer network's angles are linear in its coefficients, `θ = Φ·U`. The Jacobian of the
residuals is then the row-wise product of `Φ` with their slopes `G` in the angles, so
`J·Jᵀ = (Φ·Φᵀ) ∘ (G·Gᵀ)`: a step costs one Cholesky factor of rows × rows, however many
coefficients there are. `U` is whitened, so that the penalty is its squared norm.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.linalg.blas import dsyrk, dtrsv
from scipy.linalg.lapack import dpotrf

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import Warp
from braket_evqkan.model.model import Model
from braket_evqkan.network import Network, TrainedNetwork, splines
from braket_evqkan.network.observables import sparse_entries
from braket_evqkan.training.losses import SquaredError

# The variance of a wave falls as its frequency to this power, beyond the first few.
_DECAY, _FREE_WAVES = 6, 3
_CONSTANT = 3.0  # The prior's standard deviation of an angle's mean.
_DETAIL = 1e-2
# The penalty starts at this many times the squared error, and falls by a factor at each step.
_FIRST_PENALTY, _RELAXATION = 0.1, 0.6
# It stays once the fitted rows' error is this far below that of the held rows.
_OVERFIT = 30.0
_ADAPT_EVERY, _PATIENCE, _GAIN = 5, 12, 0.9
_MOST_ATTEMPTS, _MOST_RESIDUALS = 8, 1300
EXACT = 1e-11  # A share of the variance that is not worth removing.
_SLACK = 0.05  # In log acceptance.


class NetworkRows(NamedTuple):
    """Rows for one network: `values` is `[row, output]`, as the warped outputs should be."""

    x: Array
    values: Array
    weights: Array  # Of each squared residual, `[row, output]`.
    warp: Warp

    @classmethod
    def by_network(cls, model: Model, x: Array, loss: SquaredError) -> list[Self]:
        weights = len(x) * loss.weights[:, None] / loss.spread**2
        ends = np.cumsum([len(network.outputs) for network in model.networks])
        return [
            cls(x, loss.targets[:, own], weights[:, own], Warp(*(each[own] for each in loss.warp)))
            for own in np.split(np.arange(ends[-1]), ends[:-1])
        ]

    def sample(self) -> Self:
        """As many of the rows, evenly spread, as a step can afford."""
        n_rows = min(len(self.x), _MOST_RESIDUALS // self.values.shape[1])
        return self.take(np.linspace(0, len(self.x) - 1, n_rows).astype(int))

    def take(self, rows: Array) -> Self:
        return self._replace(x=self.x[rows], values=self.values[rows], weights=self.weights[rows])


def typical_square(residuals: Array) -> float:
    """The mean square if they were normal. Without noise, one row would decide the true one."""
    return np.pi / 2 * float(np.abs(residuals).mean()) ** 2


def has_linear_angles(network: Network) -> bool:
    return (network.n_layers, network.wiring, network.activation) == (1, "dense", "linear")


@dataclass(frozen=True, eq=False)
class Iterate:
    """A network on its way to a precise fit.

    Attributes:
        shapes: `[feature, spline, shape]`, whose products are the prior's first covariance.
        mixing: `[feature, shape, shape]`, which moves its variance to the shapes in use.
        whitened: `U`, as `[1 + feature × shape, angle]`. The first row is the angles' constant.
        acceptance: The geometric mean of acceptance to keep.
        penalty, damping, insistence: As in `_LeastSquares`. A penalty of 0 is yet to be set.
        settled: The last step was nearly undamped or gained little, so the penalty may fall.
        losses: The mean squared error of the fitted rows after each step.
    """

    network: Network
    shapes: Array
    mixing: Array
    whitened: Array
    acceptance: float
    penalty: float = 0.0
    damping: float = 0.0
    insistence: float = 500.0
    settled: bool = False
    losses: tuple[float, ...] = ()

    @classmethod
    def start(
        cls, old: TrainedNetwork, size: int, x: Array, acceptance: float, detail: Array | None
    ) -> Self:
        """With `size` splines, and angles at `x` that are near the `old` network's."""
        network = replace(old.network, n_splines=size)
        angles = old.network.angles(old.params, x).reshape(len(x), -1)
        n_features = network.n_features
        covariance = np.tile(_smooth_covariance(size) / n_features, (n_features, 1, 1))
        if detail is not None:
            covariance += _DETAIL * detail[:, None] * np.eye(size)
        variances, waves = np.linalg.eigh(covariance)
        shapes = waves * np.sqrt(variances.clip(0))[:, None]
        mixing = np.tile(np.eye(size), (n_features, 1, 1))
        empty = cls(network, shapes, mixing, np.zeros(0), acceptance)
        design = empty._design(x)
        gram = design.T @ design + 1e-7 * len(x) * np.eye(design.shape[1])
        return replace(empty, whitened=np.linalg.solve(gram, design.T @ angles))

    @property
    def params(self) -> Array:
        rest = self.whitened[1:].reshape(*self.mixing.shape[:2], -1)
        constant = _CONSTANT * self.whitened[0] / len(rest)
        return (self.shapes @ self.mixing @ rest + constant).ravel()

    def validated(self, fitted: NetworkRows, held: NetworkRows, steps: int) -> tuple[Self, int]:
        """The state that does best on `held` as the penalty falls, and the steps taken."""
        current, best, errors, problem = self, self, [self._error(held)], None
        # A small table's validation is noisier, and its steps are quick.
        least, patience = errors[0], _PATIENCE * (2 if len(fitted.x) < 300 else 1)
        for step in range(steps):
            if problem is None or step % _ADAPT_EVERY == 0:
                current = current._adapted()
                problem = _LeastSquares(current, fitted)
            fitting, surplus = problem.measure(current.whitened)
            if not current.penalty:
                current = current._penalised(fitting)
            elif fitting * _OVERFIT**2 > errors[-1] and current.settled:
                current = replace(current, penalty=max(1e-18, _RELAXATION * current.penalty))
            # Gently, or the pursuit of acceptance would undo the fit.
            change = np.exp(np.clip(-5 * surplus, -0.1, 0.4))
            current = replace(current, insistence=np.clip(change * current.insistence, 100, 1e6))
            current = problem.step(current)
            errors.append(current._error(held))
            if errors[-1] < least and problem.measure(current.whitened)[1] > -_SLACK:
                best, least = current, errors[-1]
            stalled = step >= patience and min(errors[-patience:]) > _GAIN * min(errors[:-patience])
            if stalled or least < EXACT:
                break
        return best, len(errors) - 1

    def finished(self, rows: NetworkRows, steps: int) -> Self:
        """Go on under the same penalty, on more rows, until they fit as well as the last did.

        Validation stopped there, and to fit any closer might be to fit noise.
        """
        problem = _LeastSquares(self, rows)
        current = self if self.penalty else self._penalised(problem.measure(self.whitened)[0])
        for _ in range(steps):
            current = problem.step(current)
            error, surplus = problem.measure(current.whitened)
            if self.losses and error < self.losses[-1]:
                break
            if surplus < -_SLACK / 2:
                current = replace(current, insistence=min(1.3 * current.insistence, 1e6))
        return current

    def _penalised(self, error: float) -> Self:
        penalty = _FIRST_PENALTY * error + 1e-18
        return replace(self, penalty=penalty, damping=10 * penalty)

    def _error(self, rows: NetworkRows) -> float:
        predicted = rows.warp(self.network.evaluate(self.params, rows.x)[0])[0]
        return typical_square(np.sqrt(rows.weights) * (predicted - rows.values))

    def _design(self, x: Array) -> Array:
        """`Φ`, as `[row, 1 + feature × shape]`."""
        pairs = zip(x.T, self.shapes @ self.mixing, strict=True)
        parts = [splines.basis(values, self.network.n_splines) @ own for values, own in pairs]
        return np.hstack([np.full((len(x), 1), _CONSTANT), *parts])

    def _adapted(self) -> Self:
        """The same network, under a prior that favours the shapes that its angles share."""
        used = self.mixing @ self.whitened[1:].reshape(*self.mixing.shape[:2], -1)
        powers, axes = np.linalg.eigh(used @ used.mT / used.shape[2])
        sizes = (powers.clip(0) + 1e-4 * powers[:, -1:] + 1e-12)[:, None] ** 0.25
        whitened = np.vstack([self.whitened[:1], *((axes / sizes).mT @ used)])
        return replace(self, mixing=axes * sizes, whitened=whitened)


_Iterate = TypeVar("_Iterate", bound=Iterate)


class _LeastSquares:
    """Minimises `|residuals|² + penalty · (|U|² - insistence · mean log acceptance)`.

    Acceptance falls as the angles of one row of the grid part, by about a quarter of their
    variance. That gives its curvature, which is diagonal on the axes of `Φᵀ·Φ`.
    """

    def __init__(self, iterate: Iterate, rows: NetworkRows) -> None:
        network = iterate.network
        self.rows, self.roots, self.design = rows, np.sqrt(rows.weights), iterate._design(rows.x)
        self.k, self.floor = network.n_indices, np.log(iterate.acceptance)
        powers, self.axes = np.linalg.eigh(self.design.T @ self.design / len(rows.x))
        self.parting = powers.clip(0) / (4 * self.k**2)
        self.turned = np.repeat(self.design @ self.axes, len(network.outputs), axis=0)
        self.kernel = _products(self.turned)
        entries = sparse_entries(network.outputs, 2 * self.k)
        self.observables = np.zeros((len(network.outputs), 2 * self.k, 2 * self.k))
        places = (entries["observable"], entries["row"], entries["column"])
        np.add.at(self.observables, places, entries["weight"])

    def measure(self, whitened: Array) -> tuple[float, float]:
        """The mean squared residual, and the mean log acceptance above that which is to be kept."""
        residuals, log_acceptance = self._residuals(whitened)
        return float(np.mean(residuals**2)), log_acceptance - self.floor

    def step(self, iterate: _Iterate) -> _Iterate:
        """One damped Gauss–Newton step, bent along the valley by its geodesic acceleration."""
        start, penalty, damping = iterate.whitened, iterate.penalty, iterate.damping
        residuals, (slopes, rising) = self._residuals(start)[0], self._slopes(start)
        pull = self.axes.T @ (start - iterate.insistence / 2 * rising)

        def cost(whitened: Array) -> float:
            misses, log_acceptance = self._residuals(whitened)
            prior = np.sum(whitened**2) - iterate.insistence * log_acceptance
            return float(misses @ misses + penalty * prior)

        def push(step: Array) -> Array:
            return np.einsum("ij,ij->i", self.turned @ step, slopes)

        before, reached = cost(start), start
        for _ in range(_MOST_ATTEMPTS):
            share = penalty / (penalty + damping)
            ease = 1 / (1 + share * iterate.insistence * self.parting)
            if solve := self._solver(slopes, ease, penalty + damping):
                shrink = share * self._eased(pull, ease)
                step = solve(push(shrink) - residuals) - shrink
                probed = (self._residuals(start + 0.1 * self.axes @ step)[0] - residuals) / 0.1
                step, bend = self.axes @ step, self.axes @ solve((push(step) - probed) / 0.1)
                trials = ((start + t * step + t * t * bend, change) for t, change in _TRIALS)
                if found := next((each for each in trials if cost(each[0]) < before), None):
                    reached, damping = found[0], damping * found[1]
                    break
            damping *= 10
        losses = (*iterate.losses, self.measure(reached)[0])
        damping = min(max(damping, 1e-3 * penalty), 1e6)
        settled = damping < 30 * penalty or cost(reached) > 0.98 * before
        return replace(iterate, whitened=reached, damping=damping, settled=settled, losses=losses)

    def _row_means(self, values: Array) -> Array:
        """`[…, angle]`, with each angle replaced by the mean of its row of the grid."""
        return np.repeat(values.reshape(len(values), self.k, -1).mean(axis=2), self.k, axis=1)

    def _eased(self, step: Array, ease: Array) -> Array:
        """Shorten a step, on each axis, where it would part the angles of a row."""
        together = self._row_means(step)
        return together + ease[:, None] * (step - together)

    def _solver(self, slopes: Array, ease: Array, ridge: float) -> Callable[[Array], Array] | None:
        """`r -> E·Jᵀ·(J·E·Jᵀ + ridge)⁻¹·r`, or None if rounding makes the matrix indefinite."""
        together = self._row_means(slopes)
        matrix = _products(slopes - together)
        matrix *= _products(self.turned * np.sqrt(ease))
        common = _products(together[:, :: self.k] * np.sqrt(self.k))
        common *= self.kernel
        matrix += common
        np.einsum("ii->i", matrix)[:] += ridge
        factor, failed = dpotrf(matrix, lower=1, overwrite_a=1, clean=0)

        def solve(wanted: Array) -> Array:
            dual = dtrsv(factor, dtrsv(factor, wanted, lower=1), lower=1, trans=1)
            return self._eased(self.turned.T @ (slopes * dual[:, None]), ease)

        return None if failed else solve

    def _forward(self, whitened: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Rotors `[row, i, j, cos or sin]`, the state `ψ`, its norm², `H·ψ` and the outputs."""
        halves = (self.design @ whitened).reshape(-1, self.k, self.k) / 2
        rotors = np.stack([np.cos(halves), np.sin(halves)], axis=-1)
        state = np.einsum("rijc->ric", rotors).reshape(len(halves), -1)
        norms = np.einsum("ra,ra->r", state, state)[:, None] + 1e-300
        measured = (state @ self.observables).swapaxes(0, 1)
        return rotors, state, norms, measured, np.einsum("roa,ra->ro", measured, state) / norms

    def _residuals(self, whitened: Array) -> tuple[Array, float]:
        """The weighted residuals, and the mean log acceptance."""
        _, _, norms, _, outputs = self._forward(whitened)
        residuals = self.roots * (self.rows.warp(outputs)[0] - self.rows.values)
        return residuals.ravel(), np.log(norms / self.k**3).mean()

    def _slopes(self, whitened: Array) -> tuple[Array, Array]:
        """`G` as `[residual, angle]`, and the slope of the mean log acceptance in `U`."""
        rotors, state, norms, measured, outputs = self._forward(whitened)

        def in_angles(d_state: Array) -> Array:
            d = (d_state / norms[:, None]).reshape(len(state), -1, self.k, 1, 2)
            turned = d[..., 1] * rotors[:, None, ..., 0] - d[..., 0] * rotors[:, None, ..., 1]
            return turned.reshape(-1, self.k**2)

        gains = (self.roots * self.rows.warp(outputs)[1]).reshape(-1, 1)
        slopes = gains * in_angles(measured - outputs[..., None] * state[:, None])
        return slopes, self.design.T @ in_angles(state[:, None]) / len(state)


# Shares of a step to try, and what success with each does to the damping.
_TRIALS = ((1.0, 0.3), (0.5, 1.5), (0.25, 4.0))


def _products(rows: Array) -> Array:
    """The lower triangle of `rows @ rows.T`."""
    return dsyrk(1.0, rows.T, trans=1, lower=1)


@cache
def _smooth_covariance(n_splines: int) -> Array:
    """Of the coefficients of a smooth curve with variance 1. Long waves leave its ends free."""
    grid, counts = np.linspace(0, 1, 4 * n_splines), np.arange(1, 2 * n_splines)
    phases, sizes = np.pi / 2 * grid[:, None] * counts, np.hypot(1, counts / _FREE_WAVES)
    waves = np.hstack([np.cos(phases), np.sin(phases)]) * np.tile(sizes ** (-_DECAY / 2), 2)
    waves -= waves.mean(axis=0)
    coefficients = splines.fitted_to(n_splines, len(grid)) @ waves
    return coefficients @ coefficients.T / np.mean(waves**2, axis=0).sum()
