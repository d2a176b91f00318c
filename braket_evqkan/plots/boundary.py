"""The prediction over the plane of two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.plots.canvas import in_units, literal, panels
from braket_evqkan.plots.performance import actual_values
from braket_evqkan.plots.probe import ColumnSweep, choose_columns, choose_responses, evenly, some_of

POINTS = 150
MAX_DOTS = 2000


def plot_boundary(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    columns: Sequence[str] | None = None,
    only: Sequence[object] | None = None,
) -> Figure:
    """A classifier's decision regions, or a regressor's contours, with the rows of `X` as dots.

    `columns` defaults to the two strongest numeric ones. `y` colours the dots.
    """
    probe, responses = ColumnSweep(model, X), choose_responses(model, only)
    known = model.schema_.columns
    numeric = [c for c in known if not c.categories and len(probe.grid(c, 2)) > 1]
    pair = choose_columns(model, columns, 2) if columns else numeric
    if len(pair) < 2 or not set(pair) <= set(numeric):
        raise InputError(
            "This figure needs two columns of numbers or dates that are not constant. "
            "Name two such columns, or draw the effects instead."
        )
    pair = probe.strongest(pair, 2) if len(pair) > 2 else pair
    mesh = np.meshgrid(*(probe.grid(column, POINTS) for column in pair))
    settings = {column: values.ravel() for column, values in zip(pair, mesh, strict=True)}
    surface = probe.respond(probe.typical, settings).reshape(*mesh[0].shape, -1)

    dots, actual = np.empty((2, 0)), None
    if probe.data is not None:
        rows = evenly(len(probe.data), MAX_DOTS)
        dots = probe.data[rows][:, [column.first_feature for column in pair]].T
        actual = None if y is None else actual_values(model, y, len(probe.data))[rows]
    classifying = is_classifier(model)
    title = "Decision regions" if classifying else "Prediction"
    title += some_of(len(responses), surface.shape[2], "classes" if classifying else "targets")
    caption = "" if actual is None else "Dots have the colour of their actual value. "
    if len(known) > 2:
        caption += "The other columns are held at\ntheir typical training values"
        caption += (
            "." if X is None else ", so a dot's own prediction can differ from its background."
        )
    figure, [grid] = panels(title, caption, 1 if classifying else len(responses), size=(5.5, 4.6))
    for position, axes in zip(responses, grid, strict=False):
        along = list(zip((axes.xaxis, axes.yaxis), (column.kind for column in pair), strict=True))
        plane = [in_units(*axis, values) for axis, values in zip(along, mesh, strict=True)]
        at = [in_units(*axis, values) for axis, values in zip(along, dots, strict=True)]
        if classifying:
            colours = _draw_regions(axes, plane, surface, responses, actual)
        else:
            own = None if actual is None else actual[:, position]
            colours = _draw_contours(axes, plane, surface[..., position], responses[position], own)
        axes.scatter(at[0], at[1], 14, colours, edgecolors="white", linewidths=0.4, zorder=3)
        axes.set(xlabel=literal(pair[0].name), ylabel=literal(pair[1].name))
    return figure


def _draw_regions(
    axes: Axes, plane: list[Array], chances: Array, classes: dict[int, str], actual: Array | None
) -> Any:
    """Shade where each class leads, and return the dots' colours."""
    colours = {position: f"C{order}" for order, position in enumerate(classes)}
    for position, colour in colours.items():
        lead = chances[..., position] - np.delete(chances, position, axis=2).max(axis=2)
        axes.contourf(*plane, lead, [0, 2], colors=[colour], alpha=0.25)
    handles = [Patch(color=colour) for colour in colours.values()]
    axes.legend(handles, map(literal, classes.values()), loc="upper left", bbox_to_anchor=(1, 1))
    return "0.3" if actual is None else [colours.get(label, "0.8") for label in actual[:, 0]]


def _draw_contours(
    axes: Axes, plane: list[Array], values: Array, name: str, actual: Array | None
) -> Any:
    """Fill the contours, and return the dots' colours on the same scale."""
    shown = values if actual is None else np.append(values, actual)
    filled = axes.contourf(*plane, values, MaxNLocator(20).tick_values(shown.min(), shown.max()))
    axes.figure.colorbar(filled, ax=axes, label=literal(name))
    return "0.3" if actual is None else filled.to_rgba(actual)
