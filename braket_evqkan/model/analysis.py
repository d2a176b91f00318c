"""What a model's circuits do: derivatives of its predictions, its states, and its entanglement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from braket_evqkan.arrays import Array
from braket_evqkan.circuits.shape import split_applies
from braket_evqkan.errors import require_choice
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.model import Model, Prepared
from braket_evqkan.network import Network, TrainedNetwork, postselected_states
from braket_evqkan.network.architecture import sparse_entries
from braket_evqkan.network.chunks import map_chunks
from braket_evqkan.warning import warn

# Outputs that move by less than this share of their spread have moved by next to nothing.
_NEGLIGIBLE_MOVE = 0.05
_SUMMARISED_ROWS = 2000
_CHUNK_ANGLES = 1 << 18


class Scaled(NamedTuple):
    """Features as the networks read them, their slopes if wanted, and whether any was held."""

    x: Array
    slopes: Array | float | None
    held: bool


class Scaler:
    """A model's input maps with their slopes, which at a map's ends are those inside it."""

    def __init__(self, model: Model) -> None:
        self._maps, self._unmapped = model.input_maps, model.networks[0].takes_angles
        first, *others = self._maps.corners
        alike = all(np.array_equal(first, other) for other in others)
        # One straight map for all features is applied at once, which a small layer notices.
        self._shared = first[0].tolist() if alike and first[1].tolist() == [0, 1] else None

    def __call__(self, features: Array, *, with_slopes: bool) -> Scaled:
        """`features` are encoded, and in the user's units."""
        if self._unmapped:
            return Scaled(features, 1.0 if with_slopes else None, False)
        if self._shared and len(features):
            low, high = self._shared
            if low <= features.min() and features.max() <= high and low < high:
                x = features if (low, high) == (0, 1) else (features - low) / (high - low)
                return Scaled(x, 1 / (high - low) if with_slopes else None, False)
        x, slopes, held = np.empty(features.shape), np.zeros(features.shape), False
        for number, (at, to) in enumerate(self._maps.corners):
            values = features[:, number].copy()
            x[:, number], beyond = np.interp(values, at, to), (values < at[0]) | (values > at[-1])
            held = held or beyond.any()
            if with_slopes and (run := at[1:] - at[:-1]).any():
                pieces = np.divide(to[1:] - to[:-1], run, out=np.zeros(len(run)), where=run > 0)
                slopes[:, number] = pieces[at[1:-1].searchsorted(values, "right")] * ~beyond
        return Scaled(x, slopes if with_slopes else None, bool(held))


class Linearisation:
    """A model at some rows and parameters, and the way back from its values to both.

    `values` is `[row, target]` in the user's units, or a classifier's logits `[row, class]`.
    """

    def __init__(self, model: Model, params: Array, rows: Scaled) -> None:
        self._model, self._params, self._rows = model, params, rows
        self._passes, first = [], 0
        for network in model.networks:
            own = params[first : (first := first + network.n_params)]
            self._passes.append(network.forward(own, rows.x, with_d_x=rows.slopes is not None))
        self.outputs, head = _joined([each.outputs for each in self._passes]), model.head
        read = head.values if isinstance(head, RegressionHead) else head.logits
        self.values = read(self.outputs)

    @property
    def acceptance(self) -> Array:
        """`[row]`, averaged over the networks."""
        return np.mean([each.acceptance for each in self._passes], axis=0)

    def pull(
        self, d_values: Array, d_acceptance: Array | None = None
    ) -> tuple[Array | None, Array]:
        """Derivatives in the features, if those came with slopes, and in the parameters."""
        head, slopes = self._model.head, self._rows.slopes
        if isinstance(head, RegressionHead):
            d_outputs = d_values * head.slopes(self.outputs)
        else:
            d_outputs = d_values @ head.weights.T
        pulled, first = [], 0
        for each in self._passes:
            own, d_log = d_outputs[:, first : (first := first + each.outputs.shape[1])], None
            if d_acceptance is not None:
                d_log = d_acceptance * each.acceptance / len(self._passes)
            pulled.append((each.backward if slopes is None else each.backward_to_x)(own, d_log))
        d_params, d_x = zip(*pulled, strict=True)
        return None if slopes is None else reduce(np.add, d_x) * slopes, _joined(d_params)


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.hstack(arrays)


def jacobian(model: Model, rows: Prepared) -> Array:
    """d target / d column as `[row, target, column]`, or d probability as `[row, class, column]`.

    There is no target axis if `y` had none. A column of categories gives NaN, and one that the
    model does not read gives 0.
    """
    head, features, scale = model.head, rows.encoded.values, Scaler(model)
    if count := rows.outside_range.sum():
        note = (
            f"{count:,} of the rows lie outside the training range, where the model is held flat: "
            "derivatives there can be 0, and say nothing about the data."
        )
        warn([note])
    n_values = head.n_outputs if isinstance(head, RegressionHead) else len(head.classes)
    slopes = np.zeros((len(features), n_values, len(model.schema.inputs)))
    place = {name: number for number, name in enumerate(model.schema.inputs)}
    columns = model.schema.columns
    places, firsts = [place[c.name] for c in columns], [c.features.start for c in columns]
    rates = np.ones(features.shape)  # d feature / d column
    for column in (c for c in columns if c.seasons):
        days, step = features[:, column.first_feature], 1e-3
        rates[:, column.features] = (column.expand(days + step) - column.expand(days)) / step

    def fill(part: slice) -> None:
        there = Linearisation(model, model.params, scale(features[part], with_slopes=True))
        for number, unit in enumerate(np.eye(n_values)):
            seed = np.broadcast_to(unit, there.values.shape)
            if not isinstance(head, RegressionHead):
                chances = head.probabilities(there.outputs)
                seed = chances[:, [number]] * (seed - chances)
            pulled = np.asarray(there.pull(seed)[0]) * rates[part]
            slopes[part, number, places] = np.add.reduceat(pulled, firsts, axis=1)

    list(map_chunks(fill, len(features), model.networks[0].chunk_rows))
    slopes[:, :, [place[c.name] for c in columns if c.kind == "category"]] = np.nan
    return head.shape_like_y(slopes) if isinstance(head, RegressionHead) else slopes


def states(model: Model, x: Array) -> Array:
    """Normalised postselected states, `[row, amplitude]` or `[row, network, amplitude]`."""
    found = [_in_chunks(_final_states, each, x) for each in model.trained_networks]
    return found[0] if len(found) == 1 else np.stack(found, axis=1)


def entanglement(model: Model, x: Array, of: str = "circuits") -> Array:
    """The entropy of the target qubit in bits, `[row]`: the largest among the networks.

    `of="circuits"` takes it in the circuits that a device runs, after each layer's rotations and
    before its postselection, and gives the largest. `of="state"` takes it in the final state.
    """
    measures = {"circuits": _circuit_entropy, "state": _state_entropy}
    measure = measures[require_choice("of", of, measures)]
    return np.max([_in_chunks(measure, each, x) for each in model.trained_networks], axis=0)


def outputs_without_two_qubit_gates(model: Model, x: Array) -> Array:
    """`[row, output]`, from each row's last circuits with every two-qubit gate deleted."""
    return np.hstack([_in_chunks(_ungated_outputs, each, x) for each in model.trained_networks])


@dataclass(frozen=True)
class EntanglementSummary:
    """How much a model's two-qubit gates matter on some rows.

    Attributes:
        median_bits, largest_bits: The entanglement in its circuits, over the rows.
        largest_move: The furthest that an output moves when the two-qubit gates are deleted.
        spread: That output's standard deviation over the rows.
        negligible: Whether every output moves by next to nothing beside its spread.
    """

    median_bits: float
    largest_bits: float
    largest_move: float
    spread: float
    negligible: bool

    def __str__(self) -> str:
        figures = (
            f"Entanglement in the circuits is {self.median_bits:.2g} bits for the median row and "
            f"{self.largest_bits:.2g} at most (0 is none, 1 is full). Deleting every two-qubit "
            f"gate moves an output by {self.largest_move:.2g} at most, against a spread of "
            f"{self.spread:.2g}."
        )
        return figures + self.negligible * (
            " That is next to nothing: this model is in effect one qubit's rotation, and running "
            "it on a device shows no entanglement at work."
        )


def summarise_entanglement(model: Model, x: Array) -> EntanglementSummary:
    """From 2,000 of the rows at most, which are the same each time."""
    if len(x) > _SUMMARISED_ROWS:
        x = x[np.random.default_rng(0).choice(len(x), _SUMMARISED_ROWS, replace=False)]
    bits, outputs = entanglement(model, x).round(10), model.evaluate(x)[0]
    moves = np.abs(outputs_without_two_qubit_gates(model, x) - outputs).max(axis=0).round(10)
    spreads, furthest = outputs.std(axis=0), moves.argmax()
    return EntanglementSummary(
        median_bits=float(np.median(bits)),
        largest_bits=float(bits.max()),
        largest_move=float(moves[furthest]),
        spread=float(spreads[furthest]),
        negligible=bool((moves <= _NEGLIGIBLE_MOVE * spreads).all()),
    )


def _in_chunks(
    measure: Callable[[Network, Array, Array], Array], trained: TrainedNetwork, x: Array
) -> Array:
    network = trained.network

    def measured(part: slice) -> Array:
        rows = x[part]
        return measure(network, network.start_angles(rows), network.angles(trained.params, rows))

    size = max(1, _CHUNK_ANGLES // (network.n_layers * network.n_indices**2))
    return np.concatenate(list(map_chunks(measured, max(1, len(x)), size)))


def _final_states(network: Network, start: Array, angles: Array) -> Array:
    """A state that no shot survives stays zero."""
    found = postselected_states(start, angles)
    return found / np.linalg.norm(found, axis=1, keepdims=True).clip(1e-300)


def _is_split(network: Network) -> bool:
    """Whether the last layer's index is a classical choice between circuits."""
    strings = (string for output in network.outputs for _, string in output.terms)
    return all(split_applies(string) for string in strings)


def _bloch(found: Array) -> tuple[Array, Array]:
    """Each index's share of the target's Bloch vector: `Z + iX` and `Y`, as `[row, index]`."""
    zero, one = found[:, 0::2], found[:, 1::2]
    cross = 2 * zero.conj() * one
    return abs(zero) ** 2 - abs(one) ** 2 + 1j * cross.real, cross.imag


def _entropy(plane: Array, height: Array) -> Array:
    chance = (1 + np.hypot(abs(plane), height).clip(0, 1)) / 2
    return (entr(chance) + entr(1 - chance)) / np.log(2)


def _state_entropy(network: Network, start: Array, angles: Array) -> Array:
    plane, height = _bloch(_final_states(network, start, angles))
    return _entropy(plane.sum(axis=1), height.sum(axis=1))


def _circuit_entropy(network: Network, start: Array, angles: Array) -> Array:
    largest = np.zeros(len(angles))
    for layer in range(network.n_layers):
        plane, height = _bloch(_final_states(network, start, angles[:, :layer]))
        # Ry(θ) turns Z + iX by θ and leaves Y alone.
        turned = np.einsum("rij,rj->ri", np.exp(1j * angles[:, layer]), plane)
        if layer < network.n_layers - 1 or not _is_split(network):
            turned = turned.mean(axis=1, keepdims=True)
        bits = _entropy(turned, height.sum(axis=1, keepdims=True)).mean(axis=1)
        largest = np.maximum(largest, bits)
    return largest


def _ungated_outputs(network: Network, start: Array, angles: Array) -> Array:
    """Without its gates, a controlled rotation acts as it does where every control is 0."""
    kept = np.broadcast_to(angles[:, :, :1, :1], angles.shape).copy()
    if _is_split(network):
        kept[:, -1] = angles[:, -1, :, :1]
    found = _final_states(network, start, kept)
    parts = np.hstack([found.real, found.imag])
    outputs = np.zeros((len(parts), len(network.outputs)))
    for number, row, column, weight in sparse_entries(network.outputs, parts.shape[1]):
        outputs[:, number] += weight * parts[:, row] * parts[:, column]
    return outputs
