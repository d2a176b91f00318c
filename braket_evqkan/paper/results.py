"""A study's results as tables of text, for the terminal and for Markdown, and as figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from braket_evqkan.display import TextTable
from braket_evqkan.paper import published
from braket_evqkan.paper.attempts import CLASSIFICATION, LABELS, REFERENCES, TRAINED_BY_COBYLA
from braket_evqkan.paper.on_device import DeviceRow
from braket_evqkan.paper.studies import STATISTICS, ScoredRow, grouped
from braket_evqkan.paper.tasks import FUNCTIONS

ERROR = "sum of absolute errors on 50 test points"
# Heading, key among the figures, format.
_COLUMNS = (
    ("Mean", "mean", ".2f"),
    ("±", "stderr", ".2f"),
    ("Median", "median", ".2f"),
    ("Min", "min", ".2f"),
    ("Max", "max", ".2f"),
    ("Accuracy", "accuracy", ".3f"),
    ("AUC", "auc", ".3f"),
    ("Loss", "training_loss", ".2f"),
    ("CPU s", "cpu_seconds", ",.1f"),
    ("Paper s", "paper_seconds", ",d"),
)
_DEVICE_COLUMNS = (
    ("Method", "label", "s"),
    ("Attempts", "attempts", "d"),
    ("Exact", "exact_error", ".2f"),
    ("Device", "device_error", ".2f"),
    ("Distance", "distance", ".3f"),
    ("Coverage", "coverage", ".0%"),
    ("Lost", "lost_points", ".1f"),
    ("Two-qubit gates", "two_qubit_gates", ".0f"),
    ("Shots", "shots", ",.0f"),
    ("Price $", "price", ",.2f"),
    ("Bill $", "bill", ",.2f"),
    ("What is missing", "status", "s"),
)


def lay_out(study: str, rows: Sequence[ScoredRow]) -> list[TextTable]:
    """One table a task, or for the training sizes one a task and measure."""
    tasks = grouped(rows, "task")
    if study != "sizes":
        return [_by_method(study, group) for group in tasks.values()]
    return [
        _by_size(tasks["equation8"], "mean", ERROR, ".2f"),
        _by_size(tasks[CLASSIFICATION], "mean", ERROR, ".2f"),
        _by_size(tasks[CLASSIFICATION], "accuracy", "accuracy", ".3f"),
        _by_size(tasks[CLASSIFICATION], "auc", "AUC", ".3f"),
    ]


def device_table(
    device: str, rows: Sequence[ScoredRow], measured: Sequence[DeviceRow]
) -> TextTable:
    """The `measured` methods, with the classical references among Table 1's `rows` beside them."""
    exact = {row.setup.method: row.figures["mean"] for row in rows}
    caption = (
        f"On {device}: {ERROR}. Figures are means over the attempts that ran, and the price is "
        f"that of one. A constant has {exact['constant']:.2f}, and a Gaussian process "
        f"{exact['gp']:.2f}."
    )
    columns = {
        heading: [_cell(getattr(row, key), spec) for row in measured]
        for heading, key, spec in _DEVICE_COLUMNS
    }
    return TextTable.of(caption, columns)


def task_title(row: ScoredRow) -> str:
    task, boundary = row.setup.task, row.setup.boundary
    if task != CLASSIFICATION:
        return f"Fitting {FUNCTIONS[task].formula}"
    if boundary == "random":
        return "Classifying by random boundaries"
    return f"Classifying by Table 5's {boundary} boundary"


def _by_method(study: str, rows: Sequence[ScoredRow]) -> TextTable:
    columns = {"Method": [row.label for row in rows]}
    columns["Paper (mean / median / min / max)"] = [_paper_cell(row.figures) for row in rows]
    for heading, key, spec in _COLUMNS:
        columns[heading] = [_cell(row.figures[key], spec) for row in rows]
    return TextTable.of(_caption(study, rows), columns)


def _caption(study: str, rows: Sequence[ScoredRow]) -> str:
    setup, count = rows[0].setup, len(rows[0].outcomes)
    sentences = [
        f"{task_title(rows[0])} from {setup.train_size:,} training points: {ERROR}, "
        f"over {count:,} attempt{'s' if count > 1 else ''} of up to {setup.max_iter:,} trials."
    ]
    if setup.growing_grid:
        sentences.append("EVQKAN samples its splines on the growing grid.")
    if setup.train_size != published.TRAIN_SIZE and any(row.row.paper for row in rows):
        sentences.append(f"The paper's figures are for {published.TRAIN_SIZE} training points.")
    if any(row.figures["paper_withdrawn"] for row in rows):
        sentences.append("† Withdrawn by the authors: the label had leaked into the circuit.")
    if study == "table3" and setup.task == "equation8":
        sentences.append("The paper's EVQKAN figures here repeat those for 3 layers in Table 1.")
    return " ".join(sentences)


def _by_size(rows: Sequence[ScoredRow], key: str, measure: str, spec: str) -> TextTable:
    sizes = [f"{size:,}" for size in grouped(rows, "train_size")]
    cells = [
        [group[0].label, str(len(group[0].outcomes)), *(_cell(r.figures[key], spec) for r in group)]
        for group in grouped(rows, "method").values()
    ]
    caption = f"{task_title(rows[0])}: mean {measure}, by the number of training points."
    return TextTable(caption, ["Method", "Attempts", *sizes], cells)


def _paper_cell(figures: dict[str, Any]) -> str:
    if figures["paper_mean"] is None:
        return ""
    values = " / ".join(f"{figures[f'paper_{name}']:.2f}" for name in STATISTICS)
    return f"{values} †" if figures["paper_withdrawn"] else values


def _cell(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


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
    panels = figure.subplots(1, len(rows), sharey=True, squeeze=False)[0]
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
