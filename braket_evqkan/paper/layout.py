"""Lay out a study's figures as tables of text, for the terminal and for Markdown."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from braket_evqkan.paper import published
from braket_evqkan.paper.attempts import CLASSIFICATION
from braket_evqkan.paper.scores import STATISTICS, ScoredRow, grouped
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


class Table(NamedTuple):
    caption: str
    header: list[str]
    cells: list[list[str]]

    def markdown(self) -> str:
        rule = ["---", *["--:"] * (len(self.header) - 1)]
        lines = [f"| {' | '.join(line)} |" for line in (self.header, rule, *self.cells)]
        return "\n".join([self.caption, "", *lines])


def lay_out(study: str, rows: Sequence[ScoredRow]) -> list[Table]:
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


def task_title(row: ScoredRow) -> str:
    task, boundary = row.setup.task, row.setup.boundary
    if task != CLASSIFICATION:
        return f"Fitting {FUNCTIONS[task].formula}"
    if boundary == "random":
        return "Classifying by random boundaries"
    return f"Classifying by Table 5's {boundary} boundary"


def _by_method(study: str, rows: Sequence[ScoredRow]) -> Table:
    columns = {"Method": [row.label for row in rows]}
    columns["Paper (mean / median / min / max)"] = [_paper_cell(row.figures) for row in rows]
    for heading, key, spec in _COLUMNS:
        columns[heading] = [_cell(row.figures[key], spec) for row in rows]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    cells = [list(line) for line in zip(*columns.values(), strict=True)]
    return Table(_caption(study, rows), list(columns), cells)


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


def _by_size(rows: Sequence[ScoredRow], key: str, measure: str, spec: str) -> Table:
    sizes = [f"{size:,}" for size in grouped(rows, "train_size")]
    cells = [
        [group[0].label, str(len(group[0].outcomes)), *(_cell(r.figures[key], spec) for r in group)]
        for group in grouped(rows, "method").values()
    ]
    caption = f"{task_title(rows[0])}: mean {measure}, by the number of training points."
    return Table(caption, ["Method", "Attempts", *sizes], cells)


def _paper_cell(figures: dict[str, Any]) -> str:
    if figures["paper_mean"] is None:
        return ""
    values = " / ".join(f"{figures[f'paper_{name}']:.2f}" for name in STATISTICS)
    return f"{values} †" if figures["paper_withdrawn"] else values


def _cell(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)
