"""The quantum methods of a comparison, fitted to a user's table under one and the same scaling.

Each gets the encoding, the input maps and the bend of the head that EVQKAN learns from those rows.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, JsonValue
from sklearn.linear_model import LogisticRegression

from braket_evqkan.arrays import Array
from braket_evqkan.documents import Document, Stored
from braket_evqkan.errors import require_count
from braket_evqkan.estimators.rivals import gradients
from braket_evqkan.estimators.rivals.ansatz import MAX_LAYERS
from braket_evqkan.estimators.rivals.quantum import RIVALS, RivalChain, RivalFile
from braket_evqkan.model.file import ModelFile, fingerprint
from braket_evqkan.model.heads import ClassificationHead, Head, RegressionHead
from braket_evqkan.model.model import Model
from braket_evqkan.model.predictor import ModelPredictor
from braket_evqkan.model.presets import build_networks
from braket_evqkan.training.fitting import GAIN, Examples
from braket_evqkan.training.least_squares import NO_BEND, Descent, Targets

# The paper's methods train on a random sample of a larger table: a step costs the cube of this.
MOST_ROWS = 1000
_TRAINERS = {
    "QNN": gradients.train_qnn,
    "VQKAN": gradients.train_vqkan,
    "AdaptiveVQKAN": gradients.train_adaptive_vqkan,
}


class ScalingFile(Document):
    """From a user's table to a rival's inputs, and from its outputs to the target or the class.

    Each entry is that of a model file.
    """

    KIND = "scaling"

    task: JsonValue
    targets: JsonValue
    columns: JsonValue
    input_maps: JsonValue
    head: JsonValue


class _ScaledRivals(Stored):
    scaling: ModelFile
    rivals: list[RivalFile] = Field(min_length=1)


@dataclass(frozen=True, eq=False)
class ScaledRival(ModelPredictor):
    """A rival for each output, in the place of the networks of `model`, which lends the rest."""

    KIND = "scaled rival"

    files: Sequence[RivalFile]

    @classmethod
    def parse(cls, content: object, source: object) -> Self:
        stored = _ScaledRivals.parse(content, source)
        return cls(stored.scaling.model, stored.rivals)

    @cached_property
    def chains(self) -> list[RivalChain]:  # type: ignore[override]
        return [RivalChain(file, among_others=True) for file in self.files]

    def stored(self) -> dict[str, JsonValue]:
        return {"scaling": super().stored(), "rivals": [each.stored() for each in self.chains]}

    @cached_property
    def fingerprint(self) -> str:
        parts = [fingerprint(self.model), *(chain.fingerprint for chain in self.chains)]
        return hashlib.sha256("".join(parts).encode()).hexdigest()

    def save(self, path: Path) -> None:
        """Write a rival's file, or one for each class, and the scaling beside it."""
        for k, file in enumerate(self.files):
            file.write(path.with_suffix(f".class{k}.json") if len(self.files) > 1 else path)
        ScalingFile.model_validate(super().stored()).write(path.with_suffix(".scaling.json"))


def fit_rival(
    method: str, ours: Model, examples: Examples, layers: int, seed: int, effort: int
) -> ScaledRival:
    """Train one of `RIVALS` on the `examples` to which `ours` was fitted."""
    require_count("layers", layers, 1, MAX_LAYERS)
    rng, files = np.random.default_rng(seed), []
    descents, head = _trained(
        ours, examples, rng, lambda x, targets: _TRAINERS[method](layers, x, targets, rng, effort)
    )
    for descent in descents:
        rival = RIVALS[method](layers)
        rival.ansatz_, rival.params_, rival.history_ = descent.circuit.ansatz, descent.params, []
        rival.n_features_in_ = ours.schema.n_features
        files.append(rival.chain().file)
    return ScaledRival(
        ours.with_params(0 * ours.params, head=head, penalty=None, history=()), files
    )


def fit_paper(
    ours: Model, examples: Examples, layers: int, seed: int, effort: int
) -> ModelPredictor:
    """Train the published network. A row of its grid reads one feature, or all if they are more."""
    settings = replace(ours.hyperparameters, preset="paper", n_layers=layers, wiring="dense")
    n_features, rng = ours.schema.n_features, np.random.default_rng(seed)
    [network] = build_networks(settings, examples.task, 1, n_features, 1)
    if n_features <= network.n_indices:
        settings, network = replace(settings, wiring="row"), replace(network, wiring="row")
    descents, head = _trained(
        ours,
        examples,
        rng,
        lambda x, targets: gradients.train_paper(network, x, targets, rng, effort),
    )
    changes = {"hyperparameters": settings, "networks": (network,) * len(descents), "head": head}
    params = np.concatenate([each.params for each in descents])
    return ModelPredictor(ours.with_params(params, penalty=None, history=(), **changes))


def _trained(
    ours: Model,
    examples: Examples,
    rng: np.random.Generator,
    train: Callable[[Array, Targets], Descent],
) -> tuple[list[Descent], Head]:
    """A circuit for the target, or for each class against the others, and the head for them."""
    rows = np.sort(rng.permutation(len(examples.y))[:MOST_ROWS])
    x, y = ours.prepare(examples.table).values[rows], examples.y[rows].ravel()
    if isinstance(like := ours.head, RegressionHead):
        [offset], [scale], unit = like.offset, like.scale, y.std() or 1.0
        bend = max(like.bend[0] * unit / scale if scale else 0, NO_BEND)
        descent = train(x, Targets((y - offset) / unit, bend))
        slope, constant = descent.line()
        figures = [offset, unit * slope, bend * abs(slope), -constant / slope, 1 / abs(slope)]
        offsets, scales, bends, pivots, spreads = np.array(figures)[:, None]
        return [descent], RegressionHead(offsets, scales, bends, pivots, spreads, flat=True)
    members = like.encode(y)
    descents = [
        train(x, Targets((own - own.mean()) / (own.std() or 1)))
        for own in members.T[-like.n_outputs :]
    ]
    outputs = np.column_stack([each.circuit.outputs(each.params) for each in descents])
    # A row of every class is added at the mean output, since the sample may lack a rare one.
    n_classes = len(like.classes)
    outputs = np.vstack([outputs, np.tile(outputs.mean(axis=0), (n_classes, 1))])
    found = LogisticRegression(max_iter=1000).fit(
        GAIN / 2 * outputs, np.r_[members.argmax(axis=1), range(n_classes)]
    )
    pattern = np.eye(n_classes) if n_classes > 2 else np.array([[-0.5, 0.5]])
    weights, bias = GAIN / 2 * found.coef_.T @ pattern, found.intercept_ @ pattern
    return descents, ClassificationHead(like.classes, weights, bias)
