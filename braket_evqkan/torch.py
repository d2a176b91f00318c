"""The network as a PyTorch module, on the package's own engine and adjoint."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from braket_evqkan.arrays import Array
from braket_evqkan.errors import DataWarning, InputError, missing_extra, require_count
from braket_evqkan.estimators.given_angles import (
    Range,
    angle_model,
    as_classifier,
    class_labels,
    plain_observable,
    unfitted_model,
)
from braket_evqkan.estimators.loading import Estimator, estimator_of
from braket_evqkan.model.analysis import Linearisation, Scaled, Scaler
from braket_evqkan.model.file import ModelFile
from braket_evqkan.model.model import Model
from braket_evqkan.model.presets import Hyperparameters, build_networks, count_outputs
from braket_evqkan.network.architecture import MAX_FEATURES
from braket_evqkan.training.prior import Prior, starting_params
from braket_evqkan.warning import warn

try:
    import torch
    from torch import Tensor
except ImportError as error:
    raise missing_extra("EVQKANLayer", "torch", error) from error

# The steps of one central difference of the exact gradient, and of two nested ones. Each keeps
# both rounding and the splines' curvature small, and for three no step does.
_STEPS = (1e-6, 2e-5)
# A new layer starts as a fit would on this many rows, spread evenly over its range.
_PRIOR_ROWS = 256


class EVQKANLayer(torch.nn.Module):
    """An EVQKAN that maps `[..., feature]` to `[..., output]`, differentiably in both.

    It computes on the CPU in double precision, and answers in its input's type and place. It has
    three orders of derivatives, so a loss may hold first and second ones, each taken with
    `create_graph=True`. The first are exact, and the others are central differences of those. It
    does not work under `torch.func`'s `vmap` or `grad`, or with `torch.compile(fullgraph=True)`.

    Attributes:
        params: The spline coefficients, ordered as in a model's `params_`.
        encoder: The function or module that was given as `angles`, if any.

    >>> network = torch.nn.Sequential(torch.nn.Linear(9, 4), torch.nn.Sigmoid(), EVQKANLayer(4))
    >>> network(torch.ones(5, 9)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        n_features: int | None = None,
        n_outputs: int = 1,
        *,
        classes: int | ArrayLike | None = None,
        angles: Callable[[Tensor], Tensor] | None = None,
        n_qubits: int | Literal["auto"] = "auto",
        n_layers: int = 1,
        n_splines: int = 8,
        observable: str | Sequence[str] | None = None,
        input_range: Range = (0, 1),
        output_range: Range | None = None,
    ) -> None:
        """Give either `n_features`, for splines that start from PyTorch's seed, or `angles`.

        Args:
            n_features: The length of an input row.
            n_outputs: The length of an output row.
            classes: Makes it a classifier, whose outputs are the logits of these classes, with the
                gain of `EVQKANClassifier`. Give their number, or their labels in sorted order.
            angles: Your own function or module, in place of the splines. It takes a batch of rows
                to `θ[row, layer, i, j]`, or to that with each row flat. A module trains too.
            n_qubits, n_layers, n_splines, observable: As for `EVQKANRegressor`.
            input_range: What the splines span, as two numbers or two for each feature. An input
                beyond it is held at the end, with a warning.
            output_range: The outputs that stand for an observable's least and greatest value, as
                two numbers or two for each output. Unless given, they are the values themselves.
        """
        super().__init__()
        if (n_features is None) == (angles is None):
            raise InputError("Give EVQKANLayer either n_features or angles, and not both.")
        labels = None if classes is None else class_labels(classes)
        if labels is not None:
            if output_range is not None or n_outputs not in (1, len(labels)):
                raise InputError(
                    "With classes, EVQKANLayer gives one logit for each. Leave out n_outputs and "
                    "output_range."
                )
            n_outputs = count_outputs(len(labels))
        if angles is not None:
            model = angle_model(
                n_qubits,
                n_layers,
                n_outputs=n_outputs,
                observable=observable,
                output_range=output_range,
            ).model_
        else:
            n_features = require_count("n_features", n_features, 1, MAX_FEATURES)
            settings = Hyperparameters(
                n_qubits, n_layers, n_splines=n_splines, observable=plain_observable(observable)
            )
            networks = build_networks(settings, "regression", 1, n_features, n_outputs)
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            params = starting_params(networks, rng)
            names = [f"x{number}" for number in range(n_features)]
            model = unfitted_model(settings, networks, names, params, input_range, output_range)
            prior = Prior.of(model, rng.random((_PRIOR_ROWS, n_features)))
            model = model.with_params(prior.params(prior.starting_amplitudes(rng)), history=())
        self.encoder = angles
        self._hold(model if labels is None else as_classifier(model, labels))

    @classmethod
    def from_model(cls, model: Estimator) -> Self:
        """A layer that starts as a copy of the fitted `model`, with its scaling.

        It reads `model.prepare(X).encoded.values`, which is `X` itself if the model uses every
        column as a number. It gives targets in the user's units, or a classifier's logits.
        Second derivatives do not see the corners of the broken line that scales an uneven column,
        so train a new layer on those.
        """
        layer = cls.__new__(cls)
        torch.nn.Module.__init__(layer)
        layer.encoder = None
        layer._hold(model.model_)
        return layer

    def to_model(self) -> Estimator:
        """A fitted model with the present coefficients, to save, price or run on a device.

        If the layer was given `angles`, the model's rows are angles: pass it `layer.angles(x)`.
        """
        model, params = self._model, _array(self.params)
        if not np.array_equal(params, model.params):
            model = model.with_params(params, history=())
        return estimator_of(model)

    # The engine is compiled already, and `torch.compile` cannot trace it.
    @torch.compiler.disable
    def forward(self, x: Tensor, *, with_acceptance: bool = False) -> Any:
        """The outputs for `x`. `with_acceptance` adds the share of shots that each row keeps."""
        rows, batch = self._rows(x)
        outputs, acceptance = _Evaluate.apply(self, with_acceptance, rows, self.params)
        if len(batch) != 1:
            outputs = outputs.reshape(*batch, outputs.shape[1])
        return (outputs, acceptance.reshape(batch)) if with_acceptance else outputs

    def angles(self, x: Tensor) -> Array:
        """`θ` for the rows `x`, as a NumPy array `[row, layer, i, j]`."""
        with torch.no_grad():
            rows = _array(self._rows(torch.as_tensor(x))[0])
        features, networks = (
            self._scale(rows, with_slopes=False).x,
            self.to_model().networks_,
        )
        return np.hstack([each.network.angles(each.params, features) for each in networks])

    def extra_repr(self) -> str:
        network = self._model.networks[0]
        return (
            f"n_features={network.n_features}, n_outputs={self._model.head.n_outputs}, "
            f"n_qubits={network.n_qubits}, n_layers={network.n_layers}"
        )

    def get_extra_state(self) -> Tensor:
        """The scaling travels in `state_dict` too, as the bytes of the model's file."""
        text = ModelFile.of(self._model).model_dump_json()
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self._model = ModelFile.model_validate_json(state.cpu().numpy().tobytes()).model
        self._scale = Scaler(self._model)

    def _hold(self, model: Model) -> None:
        self._model, self._scale = model, Scaler(model)
        self.params = torch.nn.Parameter(torch.tensor(model.params))

    def _rows(self, x: Tensor) -> tuple[Tensor, tuple[int, ...]]:
        """The engine's input as `[row, feature]`, and the shape of the batch that they make."""
        network = self._model.networks[0]
        if self.encoder is not None:
            x = self.encoder(x)
        if network.takes_angles:
            k, n_layers = network.n_indices, network.n_layers
            shapes = [(n_layers, k, k), (k, k)] if n_layers == 1 else [(n_layers, k, k)]
            grid = next((s for s in shapes if x.ndim > len(s) and x.shape[-len(s) :] == s), None)
            x = x.flatten(-len(grid)) if grid else x
        if x.shape[-1:] != (network.n_features,):
            what = "angles (layers × K × K)" if network.takes_angles else "features"
            raise InputError(
                f"This layer takes {network.n_features:,} {what} in each row, and got a tensor of "
                f"shape {tuple(x.shape)}."
            )
        return x if x.ndim == 2 else x.reshape(-1, x.shape[-1]), x.shape[:-1]


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layer: EVQKANLayer, with_acceptance: bool, x: Tensor, params: Tensor
    ) -> Any:
        rows = layer._scale(_array(x), with_slopes=ctx.needs_input_grad[2])
        if rows.held:
            note = (
                "Some inputs of EVQKANLayer lie beyond the range of its splines, and are held at "
                "its ends, where they get no gradient. Put torch.nn.Sigmoid() before a new layer, "
                "or give it their input_range."
            )
            warn([note], DataWarning)
        ctx.point = _Point(layer._model, _array(params), rows)
        ctx.there = there = Linearisation(*ctx.point)
        ctx.save_for_backward(x, params)
        ctx.set_materialize_grads(False)
        like = x if x.is_floating_point() else params
        return _tensor(there.values, like), _tensor(
            there.acceptance if with_acceptance else None, like
        )

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, d_values: Tensor | None, d_acceptance: Tensor | None) -> Any:
        x, params = ctx.saved_tensors
        if d_values is None:
            d_values = torch.zeros(ctx.there.values.shape)
        # Gradients are enabled here only if the caller will differentiate this derivative.
        if not torch.is_grad_enabled():
            pulled = ctx.there.pull(_array(d_values), _array(d_acceptance))
            return None, None, *map(_tensor, pulled, (x, params))
        if d_acceptance is None:
            d_acceptance = torch.zeros(len(x))
        return None, None, *_Derivative.apply(ctx.point, x, params, d_values, d_acceptance)[:2]


class _Point(NamedTuple):
    """Where the layer was evaluated."""

    model: Model
    params: Array
    rows: Scaled


class _Derivative(torch.autograd.Function):
    """The gradient of `d_values · values + d_acceptance · acceptance`, differentiated further.

    The tensors come in fours. The first are `x, params, d_values, d_acceptance`, in which the
    gradient is taken, and each later four is a direction along which it is differentiated.
    """

    @staticmethod
    def forward(ctx: Any, point: _Point, *tensors: Tensor) -> Any:
        ctx.point = point
        ctx.save_for_backward(*tensors)
        (_, _, *seeds), *directions = _fours([_array(each) for each in tensors])
        if len(directions) > len(_STEPS):
            raise InputError(
                "EVQKANLayer has no fourth derivatives, so a loss may hold its first and second "
                "derivatives and no higher ones. Write the equation as a system of lower order, "
                "with one output for each unknown."
            )
        found = _along(point, seeds, directions, _STEPS[len(directions) - 1])
        return tuple(map(_tensor, found, tensors))

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *new: Tensor) -> Any:
        # Derivatives commute, so the adjoint in the point is one more direction, and that in a
        # direction has the new one in its place.
        tensors = ctx.saved_tensors
        pulled: list[Tensor | None] = []
        for number, needed in enumerate(_fours(ctx.needs_input_grad[1:])):
            kept = tensors[: 4 * number] + tensors[4 * number + 4 :] if number else tensors
            pulled += _Derivative.apply(ctx.point, *kept, *new) if any(needed) else [None] * 4
        return None, *pulled


def _along(
    point: _Point, seeds: Sequence[Array], directions: Sequence[Sequence[Array]], step: float
) -> list[Array]:
    """`_Derivative`'s value, by a central difference along each of the `directions`.

    They are taken behind the input maps, whose corners would otherwise give spikes.
    """
    model, params, rows = point
    if not directions:
        there = Linearisation(*point)
        d_x, d_params = there.pull(*seeds)
        return [0 * rows.x if d_x is None else d_x, d_params, there.values, there.acceptance]
    (in_x, in_params, *in_seeds), *others = directions
    in_x = in_x * (0 if rows.slopes is None else rows.slopes)
    size = max(_largest(in_x, in_params), _largest(*in_seeds) / (_largest(*seeds) or 1)) or 1

    def moved(by: float) -> list[Array]:
        x = rows.x + by * in_x
        if model.networks[0].start != "uniform":  # Splines run on, and encodings do not.
            x = x.clip(0, 1)
        there = _Point(model, params + by * in_params, rows._replace(x=x))
        shifted = [seed + by * way for seed, way in zip(seeds, in_seeds, strict=True)]
        return _along(there, shifted, others, step)

    pairs = zip(moved(step / size), moved(-step / size), strict=True)
    return [(ahead - behind) * size / (2 * step) for ahead, behind in pairs]


def _largest(*arrays: Array) -> float:
    return max(np.abs(each).max(initial=0) for each in arrays)


def _fours(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[first : first + 4] for first in range(0, len(items), 4)]


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.double().numpy(force=True)


def _tensor(array: Array | None, like: Tensor | None) -> Tensor | None:
    if array is None or like is None:
        return None
    tensor = torch.from_numpy(array)
    return tensor if like.dtype == torch.float64 and like.is_cpu else tensor.to(like)
