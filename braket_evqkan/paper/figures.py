"""The figures of each study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from braket_evqkan.paper.attempts import CLASSIFICATION
from braket_evqkan.paper.layout import task_title
from braket_evqkan.paper.methods import LABELS, REFERENCES, TRAINED_BY_COBYLA
from braket_evqkan.paper.scores import ScoredRow, grouped

_COLOURS = dict(
    zip(LABELS, ["C0", "C2", "C1", "C3", "C6", "C5", "C8", "k", "C7", "C9", "C4"], strict=True)
)
_SMALLEST_ERROR = 1e-4  # A logarithmic axis cannot show 0.


def draw(study: str, rows: Sequence[ScoredRow]) -> dict[str, Figure]:
    """Return a study's figures by file stem."""
    if study == "layers":
        return {study: _against_depth(rows)}
    if study == "sizes":
        return {study: _against_size(rows)}
    first_task = grouped(rows, "task")[rows[0].setup.task]
    return {f"{study}-loss": _losses(first_task), f"{study}-errors": _point_errors(first_task)}


def _losses(rows: Sequence[ScoredRow]) -> Figure:
    rows = [row for row in rows if row.setup.method in TRAINED_BY_COBYLA]
    figure = Figure((max(6.5, 2.3 * len(rows)), 2.9), layout="constrained")
    panels = figure.subplots(1, len(rows), sharey=True)
    for axes, row in zip(panels, rows, strict=True):
        for outcome in row.outcomes:
            trials, losses = np.reshape(outcome.descent, (-1, 2)).T
            axes.step(trials, losses, where="post", lw=0.8, color=_COLOURS[row.setup.method])
        axes.set_title(row.label, fontsize="medium")
        axes.set(xlabel="Trial", yscale="log")
    panels[0].set_ylabel("Lowest loss so far")
    figure.suptitle(f"{task_title(rows[0])}: one line an attempt")
    return figure


def _point_errors(rows: Sequence[ScoredRow]) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, average in zip(panels, ("mean", "median"), strict=True):
        for row in rows:
            # Each attempt has its own test points, so only their ranks can be matched.
            errors = getattr(np, average)(np.sort(row.errors), axis=0).clip(_SMALLEST_ERROR)
            axes.plot(np.arange(len(errors)) + 1, errors, label=row.label, **_style(row))
        axes.set_title(f"{average.capitalize()} over attempts", fontsize="medium")
        axes.set(xlabel="Test point, from best to worst", yscale="log")
    panels[0].set_ylabel("Absolute error")
    figure.suptitle(task_title(rows[0]))
    return _with_legend(figure, panels[0])


def _against_depth(rows: Sequence[ScoredRow]) -> Figure:
    figure = Figure((10, 5.2), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True)
    for (errors, times), group in zip(panels.T, grouped(rows, "task").values(), strict=True):
        deep = grouped(group, "method")["evqkan"]
        depths = [row.setup.n_layers for row in deep]
        means = [row.figures["mean"] for row in deep]
        spread = [row.figures["stderr"] or 0 for row in deep]
        errors.errorbar(depths, means, spread, marker="o", label="EVQKAN", **_style(deep[0]))
        for row in group:
            if row.setup.method in REFERENCES:
                errors.axhline(row.figures["mean"], label=row.label, **_style(row))
        errors.set(title=task_title(deep[0]), ylabel="Sum of absolute errors")
        seconds = [np.median([outcome.cpu_seconds for outcome in row.outcomes]) for row in deep]
        times.plot(depths, seconds, marker="o", **_style(deep[0]))
        times.set(xlabel="Layers", ylabel="Median CPU seconds a fit", ylim=0)
    return _with_legend(figure, panels[0, 0])


def _against_size(rows: Sequence[ScoredRow]) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, (task, group) in zip(panels, grouped(rows, "task").items(), strict=True):
        key = "accuracy" if task == CLASSIFICATION else "mean"
        sizes = list(grouped(group, "train_size"))
        for line in grouped(group, "method").values():
            values = [row.figures[key] for row in line]
            axes.plot(sizes, values, marker="o", label=line[0].label, **_style(line[0]))
        axes.set(title=task_title(group[0]), xlabel="Training points", xscale="log")
        axes.set_xticks(sizes, map(str, sizes))
    panels[0].set(ylabel="Sum of absolute errors", yscale="log")
    panels[1].set(ylabel="Accuracy")
    return _with_legend(figure, panels[0])


def _style(row: ScoredRow) -> dict[str, Any]:
    method = row.setup.method
    return {"color": _COLOURS[method], "linestyle": "--" if method in REFERENCES else "-"}


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
