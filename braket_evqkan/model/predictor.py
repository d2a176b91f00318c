"""A model as the code that measures sees it, and its outputs in the user's units or classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import JsonValue

from braket_evqkan.arrays import Array
from braket_evqkan.measurement.estimate import (
    Estimate,
    allowed_stderr,
    log_odds,
    probability_stderr,
)
from braket_evqkan.model.chain import NetworkChain, RowCircuit
from braket_evqkan.model.file import ModelFile, fingerprint
from braket_evqkan.model.heads import ClassificationHead, RegressionHead
from braket_evqkan.model.intervals import NO_INTERVALS, flat_rows_notes
from braket_evqkan.model.model import Model, Table
from braket_evqkan.runs.chain import Predictor
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.result import ClassificationResult, Rows, RunResult
from braket_evqkan.runs.setup import DeviceSetup


def prediction_experiment(model: Model, table: Table, setup: DeviceSetup) -> PredictionExperiment:
    """The experiment of predicting `table`, or a pilot's share of it."""
    x, outside, encoded = model.prepare(table)
    index = table.index if isinstance(table, pd.DataFrame) else None
    rows = Rows(x, outside, encoded.filled | encoded.unseen, np.arange(len(x)), len(x), index)
    return PredictionExperiment.of(ModelPredictor(model), rows, setup, encoded.notes)


def row_circuits(model: Model, x: Array, setup: DeviceSetup) -> list[RowCircuit]:
    """The last round's circuits for the one row of `x`, with exact features between the layers."""
    return [each for chain in ModelPredictor(model).chains for each in chain.row_circuits(x, setup)]


@dataclass(frozen=True, eq=False)
class ModelPredictor(Predictor):
    KIND = "model"

    model: Model

    @cached_property
    def chains(self) -> list[NetworkChain]:
        return [NetworkChain(each.network, each.params) for each in self.model.trained_networks]

    def stored(self) -> dict[str, JsonValue]:
        return ModelFile.of(self.model).model_dump(mode="json")

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.model)

    @property
    def deciding_quantile(self) -> float:
        """No bias moves a classifier's sure rows, so its doubtful ones decide."""
        return 0.5 if self.model.task == "regression" else 0.9

    def excess(self, precision: float, estimate: Estimate) -> Array:
        if isinstance(head := self.model.head, ClassificationHead):
            odds, stderr = _log_odds(head, estimate)
            return (stderr / allowed_stderr(odds, precision)).max(axis=1) ** 2
        return (_stderr(head, estimate) / precision).max(axis=1) ** 2

    def own_error(self) -> str:
        model, parts = self.model, ["It leaves out the model's own error."]
        if model.residuals:
            parts.append("lower and upper bound the true value with 95% chance.")
        if model.held_out:
            parts.append(model.held_out.summary)
        elif not model.residuals:
            parts.append("That was not measured on held-out rows.")
        return " ".join(parts)

    def _figures(self, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
        if isinstance(head := self.model.head, RegressionHead):
            return _regressed(head, exact, estimate)
        return _classified(head, exact, estimate)

    def _result(self, x: Array, fields: dict[str, Any]) -> RunResult:
        model = self.model
        if isinstance(head := model.head, ClassificationHead):
            for name, prefix in (("values", ""), ("raw", "raw_"), ("exact", "exact_")):
                fields[name] = _labels(head.classes, fields[f"{prefix}probabilities"])
            return ClassificationResult(names=list(map(str, head.classes)), **fields)
        result = RunResult(names=list(model.target_names), **fields)
        if model.residuals:
            result.has_intervals, outside = True, result.outside_range
            bounds = model.interval(x, result.exact, outside_range=outside)
            result.notes += flat_rows_notes(bounds)  # Before rows that lost their shots get NaN.
            if result.shots.any():
                measured = result.values, result.stderr
                bounds = model.interval(x, result.exact, measured=measured, outside_range=outside)
            result.lower, result.upper = np.moveaxis(bounds.reshape(*result.stderr.shape, 2), -1, 0)
        else:
            result.notes.append(NO_INTERVALS)
        return result


def _regressed(head: RegressionHead, exact: Array, estimate: Estimate | None) -> dict[str, Array]:
    figures = {
        "values": head.values(estimate.values if estimate else exact),
        "raw": head.values(estimate.raw if estimate else exact),
        "exact": head.values(exact),
        "stderr": _stderr(head, estimate) if estimate else np.zeros(exact.shape),
    }
    return {name: head.shape_like_y(figure) for name, figure in figures.items()}


def _stderr(head: RegressionHead, estimate: Estimate) -> Array:
    return np.abs(head.slopes(estimate.values)) * estimate.stderr


def _classified(
    head: ClassificationHead, exact: Array, estimate: Estimate | None
) -> dict[str, Array]:
    chances = head.probabilities(estimate.values if estimate else exact)
    stderr, misses = np.zeros((2, *chances.shape))
    if estimate:
        odds, noise = _log_odds(head, estimate)
        exact_odds, _ = _log_odds(head, replace(estimate, values=exact))
        stderr = probability_stderr(odds, noise)
        np.divide(odds - exact_odds, noise, out=misses, where=noise > 0)
    return {
        "probabilities": chances,
        "raw_probabilities": head.probabilities(estimate.raw if estimate else exact),
        "exact_probabilities": head.probabilities(exact),
        "probability_stderr": stderr,
        "odds_misses": misses,
        "stderr": stderr[np.arange(len(chances)), chances.argmax(axis=1)],
    }


def _log_odds(head: ClassificationHead, estimate: Estimate) -> tuple[Array, Array]:
    covariance = head.weights.T @ estimate.covariance @ head.weights
    return log_odds(head.logits(estimate.values), covariance)


def _labels(classes: Array, probabilities: Array) -> Array:
    labels = np.asarray(classes)[probabilities.argmax(axis=1)]
    if (lost := np.isnan(probabilities[:, 0])).any():
        labels = labels.astype(object)
        labels[lost] = None
    return labels
