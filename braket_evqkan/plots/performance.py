"""How well a model does, exactly and on a device, and what that costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from braket_evqkan.arrays import Array
from braket_evqkan.cost.estimate import CostEstimate, price_plan
from braket_evqkan.cost.prices import PRICES_DATE
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.display import where_run
from braket_evqkan.errors import InputError, option
from braket_evqkan.estimators.base import Data
from braket_evqkan.estimators.loading import Estimator
from braket_evqkan.estimators.records import analyse_record, predictor_of
from braket_evqkan.files import PathLike
from braket_evqkan.measurement.estimate import Z95
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.held_out import RegressionScore
from braket_evqkan.model.model import Model, Prepared
from braket_evqkan.model.predictor import ModelPredictor
from braket_evqkan.options import DEFAULT_SHOTS, Payment, RunOptions
from braket_evqkan.plots.canvas import (
    PANELS_ACROSS,
    evenly,
    in_units,
    literal,
    name_ticks,
    new_figure,
    panels,
    some_of,
)
from braket_evqkan.plots.sweep import (
    ColumnSweep,
    actual_responses,
    choose_columns,
    choose_responses,
    exact_responses,
)
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.record import RunRecord
from braket_evqkan.runs.result import ClassificationResult, Rows, RunResult
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.tables import Column, from_days

MAX_DOTS = 500
MAX_CURVES = 6
CURVE_POINTS = 201
PRICED_DEVICES = ("rigetti", "ionq")
MAX_PRICED_ROWS = 10_000
# The standard errors that are priced, as shares of the target's standard deviation.
PRECISIONS = np.geomspace(0.5, 0.005, 9)


@dataclass(frozen=True)
class RunRows:
    """A run's result beside its rows.

    Attributes:
        x, features: `[row, feature]`, in [0, 1] and in the user's units. The second is NaN where
            only a record tells it, and it lay too far outside the training range for that.
        values, raw, exact, stderr, actual: `[row, response]`. An unknown actual value is NaN.
    """

    result: RunResult
    x: Array
    features: Array
    values: Array
    raw: Array
    exact: Array
    stderr: Array
    actual: Array
    record: RunRecord | None

    @classmethod
    def find(
        cls,
        model: Estimator,
        X: Data | None,
        y: Data | None,
        result: RunResult | None = None,
        record: PathLike | None = None,
        shots: int | None = None,
        seed: int | None = None,
    ) -> Self:
        """Pair a `result` or a `record` with the table. With neither, simulate `shots`."""
        given = [result is not None, record is not None, shots is not None or seed is not None]
        if sum(given) > 1:
            raise InputError(
                f"Draw one run: a finished one, or one that {option('shots')} and "
                f"{option('seed')} simulate. Leave the other out."
            )
        table, stored = None if X is None else model.prepare(X), None
        if record is not None:
            stored = RunRecord.read(record)
            if predictor_of(stored, record).fingerprint != model.fingerprint():
                raise InputError(
                    f"{record} is the record of another model. Give the model that was run, "
                    "which may have been fitted or tuned again since."
                )
            result, x = analyse_record(record), stored.features
            found = np.full(len(x), -1) if table is None else _find_rows(table, x, result)
            features = _in_own_units(model.model_, x, result.outside_range)
        elif X is None or table is None:
            raise InputError(f"This figure needs rows, or a run's {option('record')}.")
        else:
            shots = DEFAULT_SHOTS if shots is None else shots
            result = result or model.run(X, shots=shots, seed=seed or 0)
            if (found := result.rows).max() >= len(table.values):
                raise InputError("The result has more rows than X. Pass the X that was run.")
            x, features = table.values[found], table.encoded.values[found]
        if isinstance(result, ClassificationResult):
            chances = result.probabilities, result.raw_probabilities, result.exact_probabilities
            figures = [*chances, result.probability_stderr]
        else:
            figures = [result.values, result.raw, result.exact, result.stderr]
        values, raw, exact, stderr = (figure.reshape(len(x), -1) for figure in figures)
        own = exact_responses(model.model_, x)
        if own.shape != exact.shape or not np.allclose(own, exact, atol=1e-6 * own.std()):
            raise InputError("The result is of other rows or another model. Pass those of its run.")
        actual, known = np.full(values.shape, np.nan), found >= 0
        if table is not None:
            features[known] = table.encoded.values[found[known]]
            if y is not None:
                actual[known] = actual_responses(model.model_, y, len(table.values))[found[known]]
        return cls(result, x, features, values, raw, exact, stderr, actual, stored)

    @property
    def measured(self) -> bool:
        return bool(self.result.shots.any())

    @property
    def caption(self) -> str:
        if not self.measured:
            return "Exact predictions."
        result = self.result
        return (
            f"{np.median(result.shots):,.0f} shots for the median row, "
            f"{literal(where_run(result.device, paid=bool(result.receipt)), 120)}. Bars are 95% "
            "intervals for the model's exact output: they leave out the model's own error."
        )

    def rows_with(self, *figures: Array) -> Array:
        """The positions of the rows that have a prediction, and all of these figures too."""
        return np.flatnonzero(np.isfinite(np.column_stack([self.values, *figures])).all(axis=1))

    def title(self, title: str, dots: Array) -> str:
        return title + some_of(len(dots), len(self.x), "rows")


def _find_rows(table: Prepared, x: Array, result: RunResult) -> Array:
    """Where a record's rows are in the table, or -1. It may be sorted anew, or lack some."""
    if result.rows.max() < len(table.values) and np.allclose(table.values[result.rows], x, 0, 1e-9):
        return result.rows

    def keys(rows: Array) -> pd.MultiIndex:
        hashes = pd.util.hash_pandas_object(pd.DataFrame(rows.round(9)), index=False)
        return pd.MultiIndex.from_arrays([hashes, hashes.groupby(hashes).cumcount()])

    # Different values beyond the training range can have the same feature.
    return np.where(result.outside_range, -1, keys(table.values).get_indexer(keys(x)))


def _in_own_units(model: Model, x: Array, outside_range: Array) -> Array:
    maps = zip(x.T, model.input_maps.corners, strict=True)
    features = np.column_stack([np.interp(own, levels, units) for own, (units, levels) in maps])
    return np.where(outside_range[:, None] & ((x <= 0) | (x >= 1)), np.nan, features)


def plot_predictions(
    model: Estimator,
    X: Data,
    y: Data,
    *,
    result: RunResult | None = None,
    record: PathLike | None = None,
    shots: int | None = None,
    seed: int | None = None,
    only: Sequence[object] | None = None,
) -> Figure:
    """A run's predictions against the actual values, with 95% error bars.

    Args:
        model: A fitted regressor or classifier.
        X, y: The rows, and their actual values. Training rows flatter the model.
        result: What `model.run(X, ...)` returned, on any device.
        record: Instead of `result`, the file that a run wrote. Its rows are looked up in `X`.
        shots, seed: With neither, a run is simulated without noise: 1,000 shots a row and seed 0,
            unless given.
        only: The targets or classes to draw.
    """
    return draw_predictions(model, RunRows.find(model, X, y, result, record, shots, seed), only)


def draw_predictions(
    model: Estimator, run: RunRows, only: Sequence[object] | None = None
) -> Figure:
    responses, omitted = choose_responses(model.model_, only)
    if not len(kept := run.rows_with(run.actual)):
        raise InputError(
            "No row of the run has both a prediction and an actual value in the table. "
            "Give the table that was run, with its target."
        )
    dots, classifying = kept[evenly(len(kept), MAX_DOTS)], model.task == "classification"
    title = run.title("Predicted against actual", dots) + omitted
    figure, [grid] = panels(
        title, run.caption, 2 if classifying else len(responses), size=(4.6, 4.2)
    )
    if classifying:
        actual = run.actual.argmax(axis=1)
        _draw_confusion(grid[0], responses, actual[kept], run.values[kept].argmax(axis=1))
        _draw_chances(grid[1], responses, actual[dots], run.values[dots], run.stderr[dots])
        return figure
    for (own, name), axes in zip(responses.items(), grid, strict=True):
        _draw_dots(
            axes, run.actual[dots, own], run.values[dots, own], Z95 * run.stderr[dots, own], "C0"
        )
        on_line = run.actual[dots[0], own]
        axes.axline((on_line, on_line), slope=1, color="0.4", linewidth=0.8)
        axes.set(xlabel=f"actual {literal(name)}", ylabel=f"predicted {literal(name)}")
    return figure


def plot_curve(
    model: Estimator,
    X: Data | None = None,
    y: Data | None = None,
    *,
    result: RunResult | None = None,
    record: PathLike | None = None,
    shots: int | None = None,
    seed: int | None = None,
    columns: Sequence[str] | None = None,
    only: Sequence[object] | None = None,
) -> Figure:
    """The exact model along one column, with a run's points and bars, and their distance from it.

    Args:
        model, result, record, shots, seed, only: As for `plot_predictions`.
        X, y: Rows, and the actual values to draw. With a `record` they need not be the run's rows.
        columns: One column of numbers or dates; unless given, the strongest that the run varied.
    """
    run = RunRows.find(model, X, y, result, record, shots, seed)
    return draw_curve(model, X, y, run, columns, only)


def draw_curve(
    model: Estimator,
    X: Data | None,
    y: Data | None,
    run: RunRows,
    columns: Sequence[str] | None = None,
    only: Sequence[object] | None = None,
) -> Figure:
    responses, omitted = choose_responses(model.model_, only, PANELS_ACROSS)
    sweep = ColumnSweep(model, X)
    column = _curve_column(sweep, run, columns)
    kept = run.rows_with(run.features[:, column.first_feature])
    dots = kept[evenly(len(kept), MAX_DOTS)]
    curves = _curves(sweep, column, run, dots, y)
    caption = run.caption
    if curves[0].line is None:
        caption += " The rows differ in other columns too, so they lie on no one curve."
    elif len(curves) == 1 < len(model.schema_.columns):
        caption += " The other columns have the same values throughout."
    title = run.title("The model" + " and its measured values" * run.measured, dots) + omitted
    blocks = (1, 0.4) if run.measured else (1,)
    figure, grids = panels(title, caption, len(responses), blocks=blocks, size=(4.6, 3.4))
    for (own, name), axes, lowest in zip(responses.items(), grids[0], grids[-1], strict=True):
        for number, curve in enumerate(curves):
            _draw_curve(axes, lowest, column, curve, run, own, f"C{number}")
        axes.set_ylabel(_response_label(model, name))
        axes.grid(alpha=0.25)
        lowest.set_xlabel(literal(column.name))
        if run.measured:
            lowest.sharex(axes)
            lowest.axhline(0, color="0.4", linewidth=0.8)
            lowest.set_ylabel("measured\n− exact")
            axes.tick_params(labelbottom=False)
    handles, labels = grids[0][0].get_legend_handles_labels()
    entries = [(handles[labels.index(label)], label) for label in dict.fromkeys(labels)]
    if len(curves) > 1:
        names = _curve_names(model.model_, column, run.features[[c.first_row for c in curves]])
        entries += [(Line2D([], [], color=f"C{k}", lw=4), name) for k, name in enumerate(names)]
    grids[0][0].legend(*zip(*entries, strict=True), fontsize="small")
    return figure


class _Curve(NamedTuple):
    """Some of a run's `rows`, the exact `line` through them, and the `actual` values along it."""

    first_row: int
    rows: Array
    grid: Array
    line: Array | None
    actual_at: Array
    actual: Array


def _curves(
    sweep: ColumnSweep, column: Column, run: RunRows, dots: Array, y: Data | None
) -> list[_Curve]:
    """Rows share a curve if they agree in every other column. Too many curves become none."""
    model, feature = sweep.model, column.first_feature
    at, others = run.features[:, feature], np.delete(run.x, column.features, axis=1)
    grid = np.union1d(sweep.grid(column, CURVE_POINTS), at[dots])
    _, firsts, curve_of = np.unique(others, axis=0, return_index=True, return_inverse=True)
    if len(firsts) > min(MAX_CURVES, max(1, len(others) // 2)):
        return [_Curve(0, dots, grid, None, at[dots], run.actual[dots])]
    features, actual = run.features[:0], run.actual[:0]
    if sweep.data is not None and y is not None:
        features, actual = sweep.data, actual_responses(model, y, len(sweep.data))
    others_in_table, curves = np.delete(model.input_maps(features)[0], column.features, axis=1), []
    for number, first in enumerate(firsts):
        line = sweep.respond(run.x[[first]], {column: grid})[:, 0]
        alike = np.flatnonzero(np.isclose(others_in_table, others[first], 0, 1e-9).all(axis=1))
        alike, rows = alike[evenly(len(alike), MAX_DOTS)], dots[curve_of[dots] == number]
        curves.append(_Curve(first, rows, grid, line, features[alike, feature], actual[alike]))
    return curves


def _draw_curve(
    axes: Axes, below: Axes, column: Column, curve: _Curve, run: RunRows, own: int, colour: str
) -> None:
    places = curve.grid, run.features[curve.rows, column.first_feature], curve.actual_at
    grid, at, actual_at = (in_units(axes.xaxis, column.kind, values) for values in places)
    values, exact, raw = (figure[curve.rows, own] for figure in (run.values, run.exact, run.raw))
    if np.isfinite(actual := curve.actual[:, own]).any():
        axes.plot(actual_at, actual, "o", color="0.5", mfc="none", ms=5, mew=0.7, label="actual")
    if curve.line is None:
        axes.plot(at, exact, "_", color="C1", zorder=3, label="exact model")
    else:
        axes.plot(grid, curve.line[:, own], color=colour, linewidth=1, label="exact model")
    if run.measured:
        bars = Z95 * run.stderr[curve.rows, own]
        _draw_dots(axes, at, values, bars, colour)
        _draw_dots(below, at, values - exact, bars, colour)
        if (raw != values).any():
            axes.plot(at, raw, "x", color=colour, ms=3, mew=0.7, alpha=0.6, label="uncorrected")


def _curve_column(sweep: ColumnSweep, run: RunRows, names: Sequence[str] | None) -> Column:
    numeric = sweep.numeric_columns()
    varied = [column for column in numeric if np.ptp(run.x[:, column.first_feature])]
    columns = choose_columns(sweep.model, names, 1) if names else varied or numeric
    if not columns or columns[0] not in numeric:
        raise InputError(
            "A curve needs a column of numbers or dates that is not constant. Name one, or draw "
            "the residuals instead."
        )
    return sweep.strongest(columns, 1)[0]


def _curve_names(model: Model, along: Column, features: Array) -> list[str]:
    """For each row, the values that set it apart from the other rows."""
    parts = []
    for column in model.schema.columns:
        own = features[:, column.features]
        if column == along or not np.ptp(own, axis=0).any():
            continue
        if column.categories:
            positions = own.argmax(axis=1) if own.shape[1] > 1 else own[:, 0].round().astype(int)
            texts = [column.categories[position] for position in positions]
        elif column.kind == "date":
            texts = [str(day)[:10] for day in from_days(own[:, 0].round(6))]
        else:
            texts = [f"{value:g}" for value in own[:, 0]]
        parts.append([f"{column.name} = {text}" for text in texts])
    return [literal(", ".join(texts), 48) for texts in zip(*parts, strict=True)]


def plot_residuals(
    model: Estimator,
    X: Data | None = None,
    y: Data | None = None,
    *,
    result: RunResult | None = None,
    record: PathLike | None = None,
    shots: int | None = None,
    seed: int | None = None,
    only: Sequence[object] | None = None,
) -> Figure:
    """The device's error (measured − exact), above a regressor's own (actual − exact).

    Args:
        model, result, record, shots, seed, only: As for `plot_predictions`.
        X, y: Rows, and their actual values. The device's error alone needs neither with a `record`.
    """
    return draw_residuals(model, RunRows.find(model, X, y, result, record, shots, seed), only)


def draw_residuals(model: Estimator, run: RunRows, only: Sequence[object] | None = None) -> Figure:
    responses, omitted = choose_responses(model.model_, only, PANELS_ACROSS)
    errors = {"measured": run.values - run.exact} if run.measured else {}
    if model.task == "regression":
        errors["actual"] = run.actual - run.exact
    if not (errors := {name: each for name, each in errors.items() if np.isfinite(each).any()}):
        raise InputError(
            "Residuals need a run with surviving shots, or a regressor's actual values."
        )
    figure, grids = panels(
        "Residuals" + omitted,
        run.caption + " Rows that the model was trained on flatter it." * ("actual" in errors),
        len(responses),
        blocks=[1] * len(errors),
        size=(4.6, 2.6),
    )
    for (source, error), grid in zip(errors.items(), grids, strict=True):
        kept = np.flatnonzero(np.isfinite(error).all(axis=1))
        dots = kept[evenly(len(kept), MAX_DOTS)]
        for (own, name), axes in zip(responses.items(), grid, strict=True):
            rms, bars = np.sqrt(np.mean(error[kept, own] ** 2)), Z95 * run.stderr[:, own]
            if source == "measured":
                inside = np.sum(np.abs(error[kept, own]) <= bars[kept])
                title, colour = f"The run: RMS {rms:.3g}; {inside:,} within their bars, of", "C0"
            else:
                title, colour, bars = f"The model: RMS {rms:.3g} over", "0.3", 0 * error[:, own]
            _draw_dots(axes, run.exact[dots, own], error[dots, own], bars[dots], colour)
            axes.axhline(0, color="0.4", linewidth=0.8)
            drawn = f" ({len(dots)} drawn)" if len(dots) < len(kept) else ""
            axes.set_title(f"{title} {len(kept):,} rows{drawn}", fontsize="small")
            axes.set(xlabel=f"exact {_response_label(model, name)}", ylabel=f"{source} − exact")
    return figure


def plot_price(
    model: Estimator,
    X: Data | None = None,
    *,
    result: RunResult | None = None,
    record: PathLike | None = None,
    devices: Sequence[str] = PRICED_DEVICES,
) -> Figure:
    """The standard error that each price buys, forecast offline, beside the model's own error.

    Args:
        model: A fitted regressor or classifier.
        X: The rows to price. With a run, its own rows are priced.
        result, record: A run to mark, as for `plot_predictions`.
        devices: The paid devices to compare, by name or ARN.
    """
    if result is None and record is None and X is not None:
        result = model.run(X)
    return draw_price(model, RunRows.find(model, X, None, result, record), devices)


def draw_price(model: Estimator, run: RunRows, devices: Sequence[str] = PRICED_DEVICES) -> Figure:
    x, held_out = run.x[evenly(len(run.x), MAX_PRICED_ROWS)], model.model_.held_out
    devices = [devices] if isinstance(devices, str) else devices
    forecasts, refusals = {}, []
    for device in devices:
        if not find_profile(device).paid:
            raise InputError(f"{device} is free, so it has no price to draw. Name a paid device.")
        try:
            forecasts[device] = _forecast_prices(model.model_, x, device)
        except InputError as error:
            refusals.append(f"{device} is left out: {error}")
    if not forecasts:
        raise InputError(f"There is no price to draw. {' '.join(refusals)}")
    own_errors = {
        target: score.rmse
        for target, scores in (held_out.scores if held_out else {}).items()
        if isinstance(score := scores["exact"], RegressionScore)
    }
    title = f"Error against price, for {len(x):,} rows" + " of the run" * run.measured
    title += f" (of {len(run.x):,})" * (len(x) < len(run.x))
    caption = (
        f"Forecasts at the list prices of {PRICES_DATE}, not measurements. A line is the expected "
        "price, and its band reaches the most that it can be. The error is the distance from the "
        "model's exact output, and no price takes it below a device's bias. "
    )
    figure = new_figure(title, caption + literal(" ".join(refusals), 400), 6.4, 4)
    axes = figure.subplots()
    for device, found in forecasts.items():
        expected, most = np.array([(e.expected, e.total) for e in found.values()], float).T
        [line] = axes.plot(expected, [*found], ".-", label=literal(device.split("/")[-1]))
        axes.fill_betweenx([*found], expected, most, color=line.get_color(), alpha=0.2, lw=0)
    for number, (target, rmse) in enumerate([*own_errors.items()][:PANELS_ACROSS]):
        label = "the model's held-out error" + f" in {literal(target, 20)}" * (len(own_errors) > 1)
        axes.axhline(rmse, color="0.3", linewidth=1, dashes=(5, 2) + (1, 2) * number, label=label)
    if run.measured and len(kept := run.rows_with()):
        reached = np.sqrt(np.mean((run.values - run.exact)[kept] ** 2, axis=0)).max()
        receipt, label = run.result.receipt, f"measured on {literal(run.result.device)}"
        if receipt and float(receipt["cost"]) and len(x) == len(run.x):
            axes.plot(float(receipt["cost"]), reached, "k*", ms=11, label=label)
        else:
            axes.axhline(reached, color="C3", linewidth=1, linestyle=":", label=label)
    unit = literal(model.target_names_[0]) if run.values.shape[1] == 1 else "the worst target"
    unit = unit if model.task == "regression" else "a class's probability"
    axes.set(xscale="log", yscale="log", xlabel="price in US dollars", ylabel=f"error in {unit}")
    axes.xaxis.set_major_formatter(lambda price, _: f"{price:,.10g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small")
    return figure


def _forecast_prices(model: Model, x: Array, device: str) -> dict[float, CostEstimate]:
    """The price of ever finer standard errors, for as long as the device can give them."""
    head = model.head
    spread = np.abs(head.scale * head.spread).max() if isinstance(head, RegressionHead) else 0.3
    found: dict[float, CostEstimate] = {}
    for precision in (spread or 1) * PRECISIONS:
        setup = DeviceSetup.resolve(RunOptions(device, precision=precision), Payment())
        try:
            estimate = price_plan(
                PredictionExperiment(setup, ModelPredictor(model), Rows.of(x)).plan
            )
        except InputError:
            if found:
                break
            raise
        if (estimate.bias or 0) < precision:
            found[precision] = estimate
        elif not found:
            raise InputError("its bias is too large for this model.")
    return found


def plot_history(model: Estimator) -> Figure:
    """The training loss of the fitted `model` at each step of the optimiser."""
    if not model.history_:
        raise InputError("This model's training took no step, so there is no history to draw.")
    history = pd.DataFrame(model.history_)
    figure = new_figure("Training history", "", 6.4, 3.6)
    axes = figure.subplots()
    losses = history.filter(regex="loss$")
    for name, loss in losses.items():
        known = loss.notna()
        marker = "." if known.sum() < 50 else ""
        axes.plot(history["step"][known], loss[known], marker=marker, label=name.replace("_", " "))
    if 0 < 10 * losses.min(axis=None) < losses.max(axis=None):
        axes.set_yscale("log")
    if losses.shape[1] > 1:
        axes.legend()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="step", ylabel="loss")
    axes.grid(alpha=0.25)
    return figure


def _response_label(model: Estimator, name: str) -> str:
    return literal(name) if model.task == "regression" else f"probability of {literal(name, 22)}"


def _draw_dots(axes: Axes, at: Array, values: Array, bars: Array, colour: str) -> None:
    axes.errorbar(
        at, values, bars, fmt="o", color=colour, ms=3, elinewidth=0.8, alpha=0.75, label="measured"
    )
    axes.grid(alpha=0.25)


def _draw_confusion(axes: Axes, classes: dict[int, str], actual: Array, predicted: Array) -> None:
    counts = np.array(
        [[np.sum((actual == a) & (predicted == p)) for a in classes] for p in classes]
    )
    axes.imshow(counts, cmap="Blues", origin="lower", aspect="auto", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count > counts.max() / 2 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    name_ticks(axes, list(classes.values()))
    axes.set_yticks(range(len(classes)), [literal(name, 18) for name in classes.values()])
    axes.set(xlabel="actual class", ylabel="predicted class")


def _draw_chances(
    axes: Axes, classes: dict[int, str], actual: Array, chances: Array, stderr: Array
) -> None:
    for order, own in enumerate(classes):
        rows = np.flatnonzero(actual == own)
        rows = rows[np.argsort(chances[rows, own])]
        chance = chances[rows, own]
        bars = np.minimum(Z95 * stderr[rows, own], [chance, 1 - chance])
        _draw_dots(axes, order + np.linspace(-0.4, 0.4, len(rows)), chance, bars, f"C{order}")
    name_ticks(axes, list(classes.values()))
    axes.set(xlabel="actual class", ylabel="probability given to that class", ylim=(-0.03, 1.03))
