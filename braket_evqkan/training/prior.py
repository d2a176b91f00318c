"""What a network's splines are expected to look like, and how the evidence changes that.

A spline is a sum of waves: a constant, a straight line in the feature's own units, a parabola and
ever finer cosines. A layer's angles are linear in the waves' amplitudes, which are Gaussian with

    variance[group, wave, direction] = sizes[group, wave] · kinds[kind of direction]

The directions are combinations of the angles, of three kinds. One moves an output as an additive
model would. Another sets the grid's rows against each other, which gives interactions. The last
parts the angles within a row, and it alone entangles and costs acceptance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import hadamard

from braket_evqkan.arrays import Array
from braket_evqkan.model.heads import Head, RegressionHead
from braket_evqkan.model.model import Model
from braket_evqkan.network import Network, PauliSum, splines
from braket_evqkan.network.architecture import parity_string

ADDITIVE, INTERACTING, PARTING = range(3)
LINE, PARABOLA = 1, 2  # Their places among the waves.
_KINDS = (1.0, 0.3, 0.01)
# The variances of the line and the parabola. Those of the cosines fall as a power, to a floor from
# which the evidence can still find a fast wave.
_FIRST_SIZES, _FLOOR = (1.0, 0.3), 1e-4
# That power. A random walk's suits the steps and kinks of real tables, and a larger one suits laws.
ROUGH, SMOOTH = 2.0, 2.75
# The variance of an angle's constant, and that which a later layer adds to handing features on.
_CONSTANT, _LATER = 0.25, 0.001
# A size is a product of factors: one for all, and one for its column, its octave of waves, and that
# octave of its own feature. Their logarithms, and those of the kinds, have these prior spreads.
_SPREADS = (2.0, 1.0, 1.0, 0.5, 1.0)
# Beyond this logarithm that prior lets go, so that a useless part can vanish and a sharp one grow.
_TAILS = 2.0
# Splines follow a cosine with this many for each of its half periods.
_SPLINES_A_WAVE = 1.5
_SAMPLE_ROWS = 2000

_MOMENT_ROWS = 1000
# Turning this many waves together costs about as much as a batch of rows does.
_JOINT_WAVES = 128
# A direction that has no slope now gains one as soon as the angles move. So its steps are as short
# as if it had this share of the mean steepness too.
LATENT = 0.3


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian over the parameters of `networks`, about `mean`.

    Attributes:
        columns: The table's column that each group reads. A category's features share one.
        shapes: [group, spline, wave]: each wave's coefficients, less its mean over the rows.
        sizes: [group, wave], with 0 for a wave that the rows cannot show.
        kinds: The variance of each kind of direction.
        factors: The logarithms of those that the evidence has applied so far.
    """

    networks: tuple[Network, ...]
    mean: Array
    columns: Array
    shapes: Array
    sizes: Array
    kinds: Array
    factors: tuple[Array, ...] = (np.zeros(1),) * len(_SPREADS)

    @classmethod
    def of(cls, model: Model, x: Array, number: int | None = None, decay: float = SMOOTH) -> Self:
        """About the parameters of `model`, or of its network `number`, for the features `x`."""
        chosen = model.trained_networks[
            slice(None) if number is None else slice(number, number + 1)
        ]
        networks, x = tuple(each.network for each in chosen), x[:: -(-len(x) // _SAMPLE_ROWS)]
        size, sources = networks[0].n_splines, _sources(networks)
        grid, counts = np.linspace(0, 1, 4 * size), np.arange(1, max(2, size / _SPLINES_A_WAVE - 2))
        # Each has variance 1 on an even grid.
        curves = [180**0.5 * (grid - 0.5) ** 2, *(2**0.5 * np.cos(np.pi * np.outer(counts, grid)))]
        coefficients = splines.fitted_to(size, len(grid)) @ np.transpose(curves)
        spectrum = np.r_[_FIRST_SIZES, (counts + 1.0) ** -decay + _FLOOR]
        lines = [*model.input_maps.straight_lines(size), splines.straight_line(size)]
        shapes, sizes = [], []
        # An even grid, as the last source, stands for the later layers' features.
        for line, values in zip(lines, [*x.T, grid], strict=True):
            waves = np.column_stack([line, coefficients])
            seen, levels = splines.values(values, waves), len(np.unique(values))
            waves -= seen.mean(axis=0)
            # A rare category's effect is as large as a common one's.
            waves[:, 0] /= max(np.ptp(seen[:, 0]) / 2 if levels == 2 else seen[:, 0].std(), 0.05)
            shapes.append(np.column_stack([np.ones(size), waves]))
            shown = np.arange(len(spectrum)) < 2 * levels - 3
            sizes.append(np.r_[0, shown * spectrum / spectrum.sum()])
        widths = [len(column.feature_names) for column in model.schema.columns]
        columns = np.r_[np.repeat(np.arange(len(widths)), widths), len(widths)][sources]
        shares = np.where(sources < 0, _LATER, _output_variance(model.head) / len(widths))
        sized = np.array(sizes)[sources] * shares[:, None]
        sized[[block[0] for block in _blocks(networks)], 0] = _CONSTANT
        mean = np.concatenate([each.params for each in chosen])
        return cls(networks, mean, columns, np.array(shapes)[sources], sized, np.array(_KINDS))

    @cached_property
    def blocks(self) -> list[Array]:
        """The groups that feed the same angles: a layer's, or with row or column wiring just
        one."""
        return _blocks(self.networks)

    @cached_property
    def sources(self) -> Array:
        """The feature that each group reads, with -1 for those of later layers."""
        return _sources(self.networks)

    @cached_property
    def directions(self) -> tuple[Array, Array]:
        """Orthonormal combinations [slot, direction] of a group's slots, and the kind of each."""
        network = self.networks[0]
        k = network.n_indices
        if network.wiring != "dense":
            others = PARTING if network.wiring == "row" else INTERACTING
            return hadamard(k) / np.sqrt(k), np.r_[ADDITIVE, np.full(k - 1, others)]
        kinds = np.full((k, k), PARTING)
        kinds[:, 0] = INTERACTING
        for output in network.outputs:
            for _, string in output.terms:
                kinds[sum(1 << bit for bit, p in enumerate(string[1:]) if p == "Z"), 0] = ADDITIVE
        return hadamard(k * k) / k, kinds.ravel()

    @property
    def variances(self) -> Array:
        """[group, wave, direction]. A direction moves each of its angles by one over √slots."""
        return self.sizes[:, :, None] * self.direction_variances

    @property
    def direction_variances(self) -> Array:
        kinds = self.directions[1]
        return self.kinds[kinds] * len(kinds)

    def params(self, amplitudes: Array) -> Array:
        return self.mean + (self.shapes @ amplitudes @ self.directions[0].T).ravel()

    def starting_amplitudes(self, rng: np.random.Generator) -> Array:
        """Constant angles have no slope towards a pure interaction such as `a·b`, nor any in their
        features. So the lines that interact start as a draw, and all other waves at 0."""
        variances, interacting = self.variances, self.directions[1] != ADDITIVE
        amplitudes = np.zeros(variances.shape)
        amplitudes[:, LINE] = interacting * rng.normal(0, np.sqrt(variances[:, LINE]))
        return amplitudes

    def whitened(self, amplitudes: Array) -> Array:
        variances = self.variances
        return amplitudes / np.sqrt(np.where(variances > 0, variances, 1))

    def updated(self, amplitudes: Array, by_wave: Array, by_kind: Array) -> Self:
        """MacKay's update, given how many parameters the rows have determined in each part.

        A part's variance is right when its squared whitened amplitudes add up to that number
        (MacKay, Neural Computation 4, 415). The factors are set one after another.
        """
        squares, sizes = self.whitened(amplitudes) ** 2, self.sizes.copy()
        factors: list[Array] = []

        def ratios(numbers: Array, used: Array, known: Array) -> Array:
            before, stiffness = self.factors[len(factors)], 2 / _SPREADS[len(factors)] ** 2
            used, known = (
                np.bincount(numbers.ravel(), each.ravel()) + 1 + stiffness for each in (used, known)
            )
            change = (
                np.log(used / known) - stiffness * before / (1 + (before / _TAILS) ** 2) / known
            )
            factors.append(before + change)
            return np.exp(change)

        # The line and the parabola are an octave each.
        octaves = np.r_[0, 1, 1 + np.log2(np.arange(2, sizes.shape[1] - 1)).astype(int)]
        own = np.arange(len(sizes))[:, None] * (octaves[-1] + 1) + octaves
        for numbers in np.broadcast_arrays(0, self.columns[:, None], octaves, own):
            change = ratios(numbers, squares[:, 1:].sum(axis=2), by_wave[:, 1:])[numbers]
            sizes[:, 1:] *= change
            squares[:, 1:] /= change[..., None]
        by_direction = np.bincount(self.directions[1], squares.sum(axis=(0, 1)), len(_KINDS))
        kinds = self.kinds * ratios(np.arange(len(_KINDS)), by_direction, by_kind)
        sizes[:, 1:] *= kinds[ADDITIVE]
        return replace(self, sizes=sizes, kinds=kinds / kinds[ADDITIVE], factors=tuple(factors))

    def tied(self) -> Self:
        """With no parting, in the mean or about it: the angles of a grid's row stay equal."""
        directions, kinds = self.directions
        kept = directions[:, kinds != PARTING]
        mean = self.mean.reshape(-1, len(kept)) @ kept @ kept.T
        variances = np.where(np.arange(len(_KINDS)) == PARTING, 0, self.kinds)
        return replace(self, mean=mean.ravel(), kinds=variances)

    def smoothness(self, n_splines: int) -> Array:
        """As a `Penalty` on that grid has it: every angle gets the additive direction's share."""
        shapes = splines.regridding(self.shapes.shape[1], n_splines) @ self.shapes
        covariance = (shapes * self.sizes[:, None]) @ shapes.mT + _CONSTANT
        # Optimisers that take plain steps need some room in every direction.
        covariance += 1e-4 * (self.sizes[:, 1:].sum() + 1e-4) * np.eye(n_splines)
        smoothness = np.linalg.inv(covariance) / len(self.directions[1])
        return (smoothness + smoothness.mT) / 2


def _output_variance(head: Head) -> float:
    """An angle moves an output about as far as itself. Classes differ by about two logits."""
    if isinstance(head, RegressionHead):
        return float(np.mean(head.spread.clip(0, 0.5) ** 2))
    return float(2.2 / np.ptp(head.weights)) ** 2


def _sources(networks: Sequence[Network]) -> Array:
    network = networks[0]
    later = np.full((network.n_layers - 1) * len(network.group_features(1)), -1)
    return np.tile(np.r_[network.group_features(0), later], len(networks))


def _blocks(networks: Sequence[Network]) -> list[Array]:
    network = networks[0]
    sizes = [len(network.group_features(layer)) for layer in range(network.n_layers)] * len(
        networks
    )
    if network.wiring != "dense":
        sizes = [1] * sum(sizes)
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def starting_params(
    networks: Sequence[Network], rng: np.random.Generator, outputs: Array | None = None
) -> Array:
    """Zeros for the paper's activation, as in the paper. Otherwise they are random constants, at
    which the networks give about those `outputs`, or 0."""
    if networks[0].activation == "acos":
        return np.zeros(sum(network.n_params for network in networks))
    wanted = iter(() if outputs is None else outputs)
    return np.concatenate([_start(network, rng, wanted) for network in networks])


def _start(network: Network, rng: np.random.Generator, outputs: Iterator[float]) -> Array:
    params, k = np.zeros(network.n_params), network.n_indices
    # A parity's value is a signed mean of the cosines of the grid's rows.
    wanted = dict(zip(network.outputs, outputs, strict=False))
    parities = (PauliSum(((1.0, parity_string(s, network.n_qubits)),)) for s in range(k))
    cosines = (hadamard(k) @ [wanted.get(each, 0) for each in parities]).clip(-0.9, 0.9)[:, None]
    for layer in range(network.n_layers):
        coefficients = network.coefficients(params, layer)
        # Rows that started alike would all learn the same curve, and so no interaction.
        rows, scatter = rng.permutation(np.linspace(-0.75, 0.75, k)), rng.normal(0, 0.2, (k, k))
        angles = 0.3 * rows[:, None] + scatter
        if not layer:
            angles = np.arccos(cosines) + (rows[:, None] + scatter) * (1 - abs(cosines))
        if network.wiring != "dense":
            coefficients += (angles if network.wiring == "row" else angles.T)[:, None]
            continue
        coefficients += angles.ravel() / len(coefficients)
        if layer:
            # A later layer starts by handing its features on, or no gradient would pass through.
            signs = np.repeat(hadamard(k), k, axis=1)[1:, None]
            coefficients[1:] -= signs * (2 * splines.straight_line(network.n_splines) - 1)[:, None]
    return params


class Moments(NamedTuple):
    """Each wave's mean square `[group, wave]`, and the mean products of those that are turned
    together, with their flat numbers."""

    squares: Array
    products: list[tuple[Array, Array]]

    @classmethod
    def of(cls, prior: Prior, x: Array) -> Self:
        """On the rows `x`. Even random numbers stand for the features of later layers."""
        x, rng = x[:: -(-len(x) // _MOMENT_ROWS)], np.random.default_rng(0)
        squares, products = np.zeros(prior.sizes.shape), []
        for groups in prior.blocks:
            smooth = np.empty((len(groups), PARABOLA + 1, len(x)))
            for group, own in zip(groups, smooth, strict=True):
                source = prior.sources[group]
                feature = x[:, source] if source >= 0 else rng.random(len(x))
                seen = splines.values(feature, prior.shapes[group])
                squares[group], own[:] = np.mean(seen**2, axis=0), seen[:, : len(own)].T
            group, wave = np.nonzero(prior.sizes[groups, : PARABOLA + 1])
            numbers, seen = groups[group] * prior.sizes.shape[1] + wave, smooth[group, wave]
            for first in range(0, len(seen), _JOINT_WAVES):
                part = slice(first, first + _JOINT_WAVES)
                products.append((numbers[part], seen[part] @ seen[part].T / len(x)))
        return cls(squares, products)


class Axes:
    """A point is `[axis, direction]`, and `powers` are the axes' mean squares on the rows.

    An axis is one wave. But the constant, lines and parabolas of a layer are turned to their joint
    principal axes, since columns often repeat each other. Each block's axes follow one another.
    """

    def __init__(self, prior: Prior, moments: Moments) -> None:
        roots, spreads = np.sqrt(prior.sizes), np.sqrt(prior.direction_variances)
        self._mean, self._shape = prior.mean, (*roots.shape, len(spreads))
        self._basis, self._variances = prior.shapes * roots[:, None], prior.direction_variances
        self._slots = spreads[:, None] * prior.directions[0].T
        self._spreads = np.outer(roots, spreads)
        powers, self._turns = (prior.sizes * moments.squares).ravel(), []
        for waves, products in moments.products:
            own = roots.flat[waves]
            powers[waves], turn = np.linalg.eigh(products * np.outer(own, own))
            self._turns.append((waves, turn))
        self.powers = powers.clip(0)
        self._block_sizes = np.array([len(block) for block in prior.blocks]) * roots.shape[1]
        self.block_starts = np.cumsum(self._block_sizes) - self._block_sizes

    def curvature(self, steepness: Array, latent: float = 0) -> Array:
        """`[axis, direction]`, where `steepness[block, direction]` is that at a power of 1."""
        steepness = (steepness + latent * steepness.mean(axis=1, keepdims=True)) * self._variances
        return self.powers[:, None] * steepness.repeat(self._block_sizes, axis=0)

    def params(self, point: Array) -> Array:
        turned = self._to_waves(point @ self._slots).reshape(self._shape)
        return self._mean + (self._basis @ turned).ravel()

    def pull(self, d_params: Array) -> Array:
        """The adjoint of `params`."""
        pulled = self._basis.mT @ d_params.reshape(*self._basis.shape[:2], -1)
        return self._to_axes(pulled.reshape(self._spreads.shape) @ self._slots.T)

    def amplitudes(self, point: Array) -> Array:
        return (self._to_waves(point.copy()) * self._spreads).reshape(self._shape)

    def point(self, amplitudes: Array) -> Array:
        """The inverse of `amplitudes`."""
        spreads = np.where(self._spreads > 0, self._spreads, 1)
        return self._to_axes(amplitudes.reshape(spreads.shape) / spreads)

    def by_wave(self, by_axis: Array) -> Array:
        """Share out a figure of each axis among its waves, as `[group, wave]`."""
        shared = by_axis.copy()
        for waves, turn in self._turns:
            shared[waves] = turn**2 @ by_axis[waves]
        return shared.reshape(self._shape[:2])

    def _to_waves(self, values: Array) -> Array:
        for waves, turn in self._turns:
            values[waves] = turn @ values[waves]
        return values

    def _to_axes(self, values: Array) -> Array:
        for waves, turn in self._turns:
            values[waves] = turn.T @ values[waves]
        return values
