"""What each column does to the prediction, and the splines behind it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.base import is_classifier

from braket_evqkan.arrays import Array
from braket_evqkan.errors import require_count
from braket_evqkan.plots.canvas import in_units, literal, name_ticks, panels
from braket_evqkan.plots.probe import ColumnSweep, choose_columns, choose_responses, evenly, some_of
from braket_evqkan.tables import Column

POINTS = 81
USUAL_PANELS = 12
MAX_PANELS = 40
RUG_ROWS = 300
FEW_VALUES = 12


def plot_effects(
    model: Any,
    X: Any = None,
    *,
    columns: Sequence[str] | None = None,
    only: Sequence[object] | None = None,
) -> Figure:
    """Each column's effect on the prediction, in the user's units.

    With `X` it is the partial dependence over those rows; without, the effect on a typical row.
    `columns` defaults to the 12 strongest. `only` chooses targets or classes.
    """
    probe, responses = ColumnSweep(model, X), choose_responses(model, only)
    known = model.schema_.columns
    if columns:
        shown = choose_columns(model, columns, MAX_PANELS)
    else:
        shown = probe.strongest(known, USUAL_PANELS)
    classifying = is_classifier(model)
    total = len(model.classes_ if classifying else model.target_names_)
    title = "Effect of each column" + some_of(len(shown), len(known), "columns")
    title += some_of(len(responses), total, "classes" if classifying else "targets")
    caption = "The other columns are held at their typical training values."
    if X is not None:
        caption = (
            f"Mean over {len(probe.x)} rows as one column is varied. The band holds the middle 80% "
            "of their\ncentred curves: it is wide where the effect depends on other columns."
        )
    blocks = [list(responses)] if classifying else [[position] for position in responses]
    figure, grids = panels(title, caption, len(shown), blocks=len(blocks))
    for panel, column in enumerate(shown):
        grid, seen = probe.grid(column, POINTS), np.empty(0)
        if probe.data is not None and not column.categories:
            seen = probe.data[:, column.first_feature]
            # Between a few recurring values, the curve rests on no data.
            if 1 < len(levels := np.unique(seen)) <= min(FEW_VALUES, len(seen) / 5):
                grid = levels
        curves = probe.respond(probe.x, {column: grid})
        for block, axes in zip(blocks, (grid_axes[panel] for grid_axes in grids), strict=True):
            _draw_effect(axes, column, grid, curves[:, :, block])
            if len(seen):
                rug = seen[evenly(len(seen), RUG_ROWS)]
                _draw_rug(axes, in_units(axes.xaxis, column.kind, rug))
    for block, block_axes in zip(blocks, grids, strict=True):
        _share_scale(block_axes, "probability" if classifying else responses[block[0]])
        if classifying:
            block_axes[0].set_ylim(*np.clip(block_axes[0].get_ylim(), -0.03, 1.03))
    if classifying:
        handles = [Line2D([], [], color=f"C{colour}") for colour in range(len(responses))]
        figure.legend(handles, map(literal, responses.values()), loc="outside right center")
    return figure


def plot_splines(
    model: Any, *, columns: Sequence[str] | None = None, layer: int = 1, network: int = 1
) -> Figure:
    """One layer's raw splines: a panel for each feature, a curve for each angle that it feeds."""
    trained = model.networks_[require_count("network", network, 1, len(model.networks_)) - 1]
    net = trained.network
    layer = require_count("layer", layer, 1, net.n_layers) - 1
    reads, unit = net.group_features(layer), np.linspace(0, 1, POINTS)
    curves = net.spline_curves(trained.params, layer, unit)
    if layer:
        names = [f"(⟨{_spell(pauli)}⟩ + 1) / 2" for pauli in net.feature_paulis]
        groups = list(range(len(reads)))[:MAX_PANELS]
    else:
        names, known = model.schema_.feature_names, model.schema_.columns
        shown = choose_columns(model, columns, MAX_PANELS) if columns else known[:USUAL_PANELS]
        owner = {f: c for c in shown for f in range(c.features.start, c.features.stop)}
        groups = [group for group, feature in enumerate(reads) if feature in owner][:MAX_PANELS]
    figure, [grid] = panels(
        f"Raw splines of layer {layer + 1}" + some_of(len(groups), len(reads), "groups"),
        "One curve for each angle. Splines differ from seed to seed where predictions agree.",
        max(len(groups), 1),
    )
    for group, axes in zip(groups, grid, strict=False):
        feature, along = reads[group], unit
        if not layer:
            units, levels = model.model_.input_maps.corners[feature]
            along = in_units(axes.xaxis, owner[feature].kind, np.interp(unit, levels, units))
        axes.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.95, net.n_slots)))
        axes.plot(along, curves[group], linewidth=1)
        axes.set_xlabel(literal(names[feature]))
    _share_scale(grid, "radians" if net.activation == "linear" else "spline value")
    return figure


def _draw_effect(axes: Axes, column: Column, grid: Array, curves: Array) -> None:
    """`curves` is `[point, row, response]`."""
    mean = curves.mean(axis=1)
    centred = curves - curves.mean(axis=0) + mean.mean(axis=0)
    low, high = np.quantile(centred, [0.1, 0.9], axis=1)
    along, count = in_units(axes.xaxis, column.kind, grid), mean.shape[1]
    shade = 0.2 / count
    for own in range(count):
        colour = f"C{own}"
        if column.categories or len(grid) == 1:
            at = along + 0.5 * (own - (count - 1) / 2) / count if column.categories else along
            axes.vlines(at, low[:, own], high[:, own], colour, linewidth=6, alpha=0.25)
            axes.plot(at, mean[:, own], "o", color=colour, markersize=4)
        else:
            axes.fill_between(along, low[:, own], high[:, own], color=colour, alpha=shade, lw=0)
            axes.plot(along, mean[:, own], ".-" if len(grid) <= FEW_VALUES else "-", color=colour)
    if column.categories:
        name_ticks(axes, column.categories)
    axes.set_xlabel(literal(column.name))


def _draw_rug(axes: Axes, values: Array) -> None:
    limits = axes.get_xlim()
    axes.vlines(values, 0, 0.03, "0.3", linewidth=0.5, transform=axes.get_xaxis_transform())
    axes.set_xlim(limits)


def _share_scale(grid: list[Axes], label: str) -> None:
    """One vertical scale, so that a weak feature looks weak."""
    limits = np.array([axes.get_ylim() for axes in grid])
    for axes in grid:
        if axes is not grid[0]:
            axes.sharey(grid[0])
        axes.grid(alpha=0.25)
        if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            axes.set_ylabel(literal(label, 30), fontsize=10 if len(label) < 20 else 8)
        else:
            axes.tick_params(labelleft=False)
    grid[0].set_ylim(limits.min(), limits.max())


def _spell(pauli: str) -> str:
    return " ".join(f"{letter}{qubit}" for qubit, letter in enumerate(pauli) if letter != "I")
