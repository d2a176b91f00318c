"""The model file: versioned JSON with everything that a model holds."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from braket_evqkan import __version__
from braket_evqkan.documents import Document, Matrix, Stored, Vector
from braket_evqkan.model.heads import ClassificationHead, RegressionHead
from braket_evqkan.model.held_out import HeldOut
from braket_evqkan.model.input_maps import InputMaps
from braket_evqkan.model.intervals import Residuals
from braket_evqkan.model.model import HistoryEntry, Model, Penalty
from braket_evqkan.model.presets import Hyperparameters, output_ranges
from braket_evqkan.network import Network, PauliSum
from braket_evqkan.tables import Schema

_DECISIVE = {"task", "columns", "input_maps", "network", "outputs", "params", "head"}
_LABEL_TYPE = r"^[<>|](b1|[iu][1248]|f[248]|[OSU]|[mM]8\[([YMWDhms]|[mun]s)\])$"


class _NetworkShape(Stored):
    n_qubits: int
    n_layers: int
    n_features: int
    n_splines: int
    start: str
    activation: str
    wiring: str

    def network(self, outputs: list[str]) -> Network:
        Network(**dict(self), outputs=())  # Refuses sizes past the limits before a sum is built.
        sums = tuple(PauliSum.parse(text, self.n_qubits) for text in outputs)
        return Network(**dict(self), outputs=sums)


class _Classes(Stored):
    """A classifier's head. JSON has fewer types than labels do, so theirs is stored with them."""

    classes: list[bool | int | float | str]
    class_type: Annotated[str, Field(pattern=_LABEL_TYPE)]
    weights: Matrix
    bias: Vector

    @classmethod
    def of(cls, head: ClassificationHead) -> Self:
        kind = head.classes.dtype
        return cls(
            classes=(head.classes.astype(np.int64) if kind.kind in "mM" else head.classes).tolist(),
            class_type=kind.str.rstrip("0123456789") if kind.kind in "SU" else kind.str,
            weights=head.weights,
            bias=head.bias,
        )

    def head(self) -> ClassificationHead:
        try:
            classes = np.array(self.classes, dtype=self.class_type)
        except OverflowError as error:
            raise ValueError("a label does not fit its type") from error
        return ClassificationHead(classes, self.weights, self.bias)


class ModelFile(Document):
    """A `Model` in its stored form. docs/formats.md describes each entry."""

    KIND, VERSION, MAX_BYTES = "model", 3, 256 * 2**20
    FIX = "Restore the file from a copy, or fit again."

    written_by: str = __version__
    task: Literal["regression", "classification"]
    settings: Hyperparameters
    targets: tuple[str, ...]
    columns: dict[str, Any]
    input_maps: InputMaps
    network: _NetworkShape
    outputs: Annotated[list[list[str]], Field(min_length=1)]
    head: RegressionHead | _Classes
    held_out: HeldOut | None
    notes: tuple[str, ...]
    outliers: list[Annotated[int, Field(ge=0, lt=2**63)]]
    params: Vector
    penalty: Penalty | None
    history: tuple[HistoryEntry, ...]
    residuals: tuple[Residuals, ...] = ()

    @classmethod
    def of(cls, model: Model) -> Self:
        head = model.head
        return cls.model_construct(
            task=model.task,
            settings=model.hyperparameters,
            targets=model.target_names,
            columns=model.schema.to_json(),
            input_maps=model.input_maps,
            network=_NetworkShape.model_validate(model.networks[0], from_attributes=True),
            outputs=[[str(output) for output in network.outputs] for network in model.networks],
            head=head if isinstance(head, RegressionHead) else _Classes.of(head),
            held_out=model.held_out,
            notes=model.notes,
            outliers=model.outliers.tolist(),
            params=model.params,
            penalty=model.penalty,
            history=model.history,
            residuals=model.residuals,
        )

    @cached_property
    def model(self) -> Model:
        return Model(
            hyperparameters=self.settings,
            schema=Schema.from_json(self.columns),
            input_maps=self.input_maps,
            networks=tuple(map(self.network.network, self.outputs)),
            params=self.params,
            head=self.head if isinstance(self.head, RegressionHead) else self.head.head(),
            target_names=self.targets,
            penalty=self.penalty,
            history=self.history,
            held_out=self.held_out,
            notes=self.notes,
            outliers=np.array(self.outliers, dtype=int),
            residuals=self.residuals,
        )

    @field_validator("settings", mode="before")
    @classmethod
    def _as_fitted(cls, settings: object) -> object:
        """Version 1 does not store `keep_outliers`, and its fits left them out."""
        return {"keep_outliers": False} | settings if isinstance(settings, dict) else settings

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.model.task != self.task:
            raise ValueError(f"its head is not one for {self.task}")
        if isinstance(self.head, RegressionHead):
            with np.errstate(over="ignore", invalid="ignore"):
                ends = self.head.values(output_ranges(self.model.networks))
            if not np.isfinite(ends).all():
                raise ValueError("its head gives no finite values")
        return self


def fingerprint(model: Model) -> str:
    """SHA-256 of everything that predictions depend on. It must not change between releases."""
    decisive = ModelFile.of(model).model_dump(mode="json", include=_DECISIVE)
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
