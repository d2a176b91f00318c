"""How well a model does: against actual values, by column, and during training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.inputs import as_labels, as_targets
from braket_evqkan.plots.canvas import literal, name_ticks, new_figure, panels
from braket_evqkan.plots.probe import choose_responses, evenly, some_of
from braket_evqkan.runs.result import RunResult

MAX_DOTS = 500
MAX_BARS = 30
Z_95 = 1.96


def actual_values(model: Any, y: Any, n_rows: int) -> Array:
    """`y` as `[row, target]`; a label becomes its position among the model's classes."""
    index = pd.RangeIndex(n_rows)
    if is_classifier(model):
        return model.model_.head.encode(as_labels(y, index)).argmax(axis=1)[:, None]
    targets = as_targets(y, index).reshape(n_rows, -1)
    model.model_.head.encode(targets)  # Refuses another number of targets.
    return targets


def plot_predictions(
    model: Any,
    X: Any,
    y: Any,
    *,
    result: RunResult | None = None,
    shots: int = 1000,
    seed: int = 0,
    only: Sequence[object] | None = None,
) -> Figure:
    """Predicted against actual values, with 95% intervals of the shot noise.

    `result` is that of `model.run(X, ...)` on any device. Without it, `shots` are simulated.
    """
    responses = choose_responses(model, only)
    run: Any = result or model.run(X, shots=shots, seed=seed)
    if run.rows.max() >= len(X):
        raise InputError(f"The result has more rows than X, which has {len(X):,}. Pass its own X.")
    actual = actual_values(model, y, len(X))[run.rows]
    kept = np.flatnonzero(~np.isin(run.rows, run.lost_rows))
    dots = kept[evenly(len(kept), MAX_DOTS)]
    classifying = is_classifier(model)
    total = len(model.classes_ if classifying else model.target_names_)
    title = "Predicted against actual" + some_of(len(dots), len(X), "rows")
    title += some_of(len(responses), total, "classes" if classifying else "targets")
    caption = "Exact predictions."
    if run.shots.any():
        where = "simulated" if run.device == "exact" else f"on {literal(run.device)}"
        caption = (
            f"{np.median(run.shots):,.0f} shots a row, {where}. Bars are 95% intervals of the\n"
            "shot noise alone: they leave out the model's own error."
        )
    figure, [grid] = panels(title, caption, 2 if classifying else len(responses), size=(5, 4.6))
    if classifying:
        _draw_confusion(grid[0], responses, actual[kept, 0], run.probabilities[kept].argmax(axis=1))
        chances, stderr = run.probabilities[dots], run.probability_stderr[dots]
        _draw_chances(grid[1], responses, actual[dots, 0], chances, stderr)
        return figure
    values, stderr = (each.reshape(len(actual), -1)[dots] for each in (run.values, run.stderr))
    for (own, name), axes in zip(responses.items(), grid, strict=True):
        _draw_dots(axes, actual[dots, own], values[:, own], Z_95 * stderr[:, own], "C0")
        on_line = actual[0, own]
        axes.axline((on_line, on_line), slope=1, color="0.4", linewidth=0.8)
        axes.set(xlabel=f"actual {literal(name)}", ylabel=f"predicted {literal(name)}")
    return figure


def plot_importance(model: Any, X: Any, y: Any) -> Figure:
    """Permutation importance: the score that is lost when a column is shuffled."""
    importances = pd.Series(model.importances(X, y)).sort_values(kind="stable")
    shown = importances.iloc[-MAX_BARS:]
    figure = new_figure(
        "Permutation importance" + some_of(len(shown), len(importances), "columns"),
        "Columns that carry the same information can share their importance in any proportion.",
        7,
        1.2 + 0.25 * len(shown),
    )
    axes = figure.subplots()
    axes.barh(range(len(shown)), shown, tick_label=[literal(name) for name in shown.index])
    axes.margins(y=0.02)
    axes.set_xlabel(f"fall in {'accuracy' if is_classifier(model) else 'R²'} when shuffled")
    return figure


def plot_history(model: Any) -> Figure:
    """The training loss at each step of the optimiser."""
    check_is_fitted(model)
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


def _draw_dots(axes: Axes, at: Array, values: Array, bars: Array, colour: str) -> None:
    axes.errorbar(at, values, bars, fmt="o", color=colour, ms=3, elinewidth=0.7, alpha=0.6)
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
        bars = np.minimum(Z_95 * stderr[rows, own], [chance, 1 - chance])
        _draw_dots(axes, order + np.linspace(-0.4, 0.4, len(rows)), chance, bars, f"C{order}")
    name_ticks(axes, list(classes.values()))
    axes.set(xlabel="actual class", ylabel="probability given to that class", ylim=(-0.03, 1.03))
