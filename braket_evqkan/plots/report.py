"""One self-contained HTML page about a model, its rows and a run, laid out by report.html."""

import base64
import io
import warnings
from collections.abc import Callable
from datetime import date
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from braket_evqkan import __version__
from braket_evqkan.cost.estimate import CostEstimate, price_table
from braket_evqkan.display import digits_for, where_run
from braket_evqkan.errors import InputError
from braket_evqkan.estimators import holdout
from braket_evqkan.estimators.base import Data
from braket_evqkan.estimators.costing import estimate_cost
from braket_evqkan.estimators.inputs import as_table, row_index
from braket_evqkan.estimators.loading import Estimator
from braket_evqkan.estimators.trial import MIN_ROWS, FitArguments
from braket_evqkan.files import PathLike, check_output, write_atomically
from braket_evqkan.model.analysis import EntanglementSummary, summarise_entanglement
from braket_evqkan.model.chain import RowCircuit
from braket_evqkan.model.held_out import HeldOut
from braket_evqkan.model.predictor import row_circuits
from braket_evqkan.money import dollars, parse_amount
from braket_evqkan.options import DEFAULT_SHOTS, Payment, RunOptions
from braket_evqkan.plots import effects, performance
from braket_evqkan.plots.canvas import evenly
from braket_evqkan.plots.chip import plot_chip
from braket_evqkan.plots.performance import PRICED_DEVICES, RunRows
from braket_evqkan.plots.sweep import ColumnSweep
from braket_evqkan.progress import quietly
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.tables import Column, from_days, quote_some

LISTED_COLUMNS, LISTED_ROWS, LISTED_RUN_ROWS = 60, 8, 200
MAX_DRAWN_GATES = 150
PIXELS_AN_INCH = 88

# The first line is the header.
Lines = list[list[str]]


def save_report(
    model: Estimator,
    X: Data,
    y: Data | None = None,
    *,
    path: PathLike,
    record: PathLike | None = None,
) -> None:
    """Write one HTML page that explains the model to a colleague. It loads nothing from elsewhere.

    Args:
        model: A fitted regressor or classifier.
        X, y: Rows and their actual values: the training table, or any other. The page holds up to
            a few hundred of them, in its figures and tables.
        path: The file to write.
        record: The record of a run of this model, whose results and chip the page then shows.
    """
    check_output(path, [record])
    if Path(path).suffix.lower() not in (".html", ".htm", ""):
        raise InputError(
            f"The report is a web page, so it cannot be {path}. "
            "End its name with .html; a browser prints that as a PDF."
        )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"grouped": "{:,}".format, "quoted": quote_some}
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    # The browser draws the figures' text, so it needs no letter from matplotlib's font.
    style = plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "evqkan", "interactive": False})
    with quietly(), style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        report = _Report(model, X, y, record)
        page = template.render(
            report=report, model=report.model, version=__version__, today=date.today()
        )
    write_atomically(path, page)


class Picture(NamedTuple):
    title: str
    caption: str
    address: str
    width: int

    @classmethod
    def of(cls, figure: Figure) -> "Picture":
        """The title and the caption leave the figure, so that they wrap on a narrow screen."""
        words = figure.get_suptitle(), figure.get_supxlabel()
        title, caption = (text.replace(r"\$", "$") for text in words)
        for text in figure.texts:
            text.set_text("")
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        try:
            figure.savefig(
                content := io.BytesIO(), format="svg", bbox_inches="tight", metadata=unsigned
            )
        finally:
            plt.close(figure)
        address = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
        return cls(title, caption, address, round(PIXELS_AN_INCH * figure.get_figwidth()))


class _Report:
    """What the template asks for."""

    shots = DEFAULT_SHOTS

    def __init__(
        self, estimator: Estimator, X: Data, y: Data | None, record: PathLike | None
    ) -> None:
        self.estimator, self.X, self.y = estimator, X, y
        self.model = estimator.model_.with_splines()
        self.table, self.index = estimator.prepare(X), row_index(as_table(X))
        self.run = None if record is None else RunRows.find(estimator, X, y, record=record)
        self.exact = RunRows.find(estimator, X, y, estimator.run(X))
        self.n_rows = len(self.index)
        self.table_name = X.attrs.get("source", "") if isinstance(X, pd.DataFrame) else ""

    def columns(self) -> Lines:
        header = ["column", "read as", "in training", "if empty"]
        return [header, *map(self._describe, self.model.schema.columns[:LISTED_COLUMNS])]

    def _describe(self, column: Column) -> list[str]:
        if names := column.categories:
            return [column.name, "categories", quote_some(names), names[int(column.fill)]]
        low, high, fill = (
            str(from_days(value))[:10] if column.kind == "date" else f"{value:.6g}"
            for value in (*self.model.input_maps.seen[:, column.first_feature], column.fill)
        )
        return [column.name, f"{column.kind}s", f"{low} to {high}", fill]

    def unused_columns(self) -> list[str]:
        used = {column.name for column in self.model.schema.columns}
        return [name for name in self.model.schema.inputs if name not in used]

    def table_notes(self) -> list[str]:
        """Those that training did not give already, as it would have for the same table."""
        notes = (note.removeprefix(f"{self.table_name}: ") for note in self.exact.result.notes)
        return [note for note in notes if note not in self.model.notes]

    @cached_property
    def held_out(self) -> HeldOut | None:
        """The model's own, or else that of fresh copies which are fitted to parts of the table."""
        if self.model.held_out or self.y is None or self.n_rows < MIN_ROWS:
            return self.model.held_out
        examples, names = self.estimator.examples(self.X, self.y), self.model.target_names
        y = pd.DataFrame(examples.y.reshape(self.n_rows, -1), self.index, list(names))
        rows = FitArguments(pd.DataFrame(examples.table), y.squeeze("columns"))
        return holdout.score_by_splitting(self.estimator, rows, seed=0).held_out

    def fit_picture(self) -> Picture:
        return Picture.of(performance.draw_predictions(self.estimator, self.exact))

    def effects_picture(self) -> Picture:
        if len(self.model.schema.columns) == 1 and self._numeric:
            return Picture.of(performance.draw_curve(self.estimator, self.X, self.y, self.exact))
        return Picture.of(effects.plot_effects(self.estimator, self.X))

    def example_rows(self) -> Lines:
        """A few rows' predictions, with their intervals or probabilities."""
        rows, names = evenly(self.n_rows, LISTED_ROWS), self.exact.result.names
        exact, actual = self.exact.exact[rows], self.exact.actual[rows]
        columns = {self._row_word: [str(label) for label in self.index[rows]]}
        if self.model.task == "classification":
            columns["predicted"] = [names[own] for own in exact.argmax(axis=1)]
            columns["its probability"] = [f"{chance:.3f}" for chance in exact.max(axis=1)]
            if self.y is not None:
                columns["actual"] = [names[own] for own in actual.argmax(axis=1)]
            return _lines(columns)
        outside = self.exact.result.outside_range[rows]
        bounds = self.model.interval(self.exact.x[rows], exact, outside_range=outside)
        for own, name in enumerate(names):
            of, show = f" {name}" * (len(names) > 1), digits_for(np.ptp(bounds[:, own], axis=1))
            columns[f"predicted{of}"] = [*map(show, exact[:, own])]
            columns[f"95% interval{of}"] = [" to ".join(map(show, b)) for b in bounds[:, own]]
            if self.y is not None:
                columns[f"actual{of}"] = [*map(show, actual[:, own])]
        return _lines(columns)

    @cached_property
    def entanglement(self) -> EntanglementSummary:
        return summarise_entanglement(self.model, self.table.values)

    def circuits(self) -> tuple[Lines, list[str]]:
        """The size of a row's last circuits on each device, and why a device would refuse them."""
        lines, refusals = (
            [["", "circuits a row", "qubits", "gates", "two-qubit gates", "depth"]],
            [],
        )
        for device in ("exact", *PRICED_DEVICES):
            try:
                found = self._circuits(device)
            except InputError as error:
                refusals.append(f"{device}: {error}")
                continue
            most = max((each.circuit for each in found), key=lambda circuit: circuit.n_gates)
            sizes = len(found), len(most.qubits), most.n_gates, most.n_two_qubit_gates, most.depth
            name = "textbook gates" if device == "exact" else device
            lines.append([name, *(f"{size:,}" for size in sizes)])
        return lines, refusals

    def drawing(self) -> tuple[str, str] | None:
        """The first circuit, and how its shots are read."""
        from braket.circuits.text_diagram_builders.ascii_circuit_diagram import AsciiCircuitDiagram

        first = self._circuits("exact")[0]
        if first.circuit.n_gates > MAX_DRAWN_GATES:
            return None
        diagram = AsciiCircuitDiagram.build_diagram(first.circuit.to_braket()[0])
        return diagram, first.caption.partition("; ")[2]

    def _circuits(self, device: str) -> list[RowCircuit]:
        setup = DeviceSetup.resolve(RunOptions(device), Payment())
        return row_circuits(self.model, self.table.values[:1], setup)

    def prices(self) -> tuple[Lines, list[str]]:
        """What the table's rows cost on each device, and the estimates' notes and refusals."""
        estimates, notes = list[CostEstimate](), []
        for device in PRICED_DEVICES:
            try:
                estimates.append(estimate_cost(self.estimator, self.n_rows, device, self.shots))
            except InputError as error:
                notes.append(f"{device} cannot run this: {error}")
        for estimate in estimates:
            shared = (all(note in other.notes for other in estimates) for note in estimate.notes)
            notes += [
                note if of_all else f"{estimate.device}: {note}"
                for note, of_all in zip(estimate.notes, shared, strict=True)
            ]
        header = ["", *(estimate.device for estimate in estimates)]
        return [header, *price_table(estimates)] if estimates else [], [*dict.fromkeys(notes)]

    def price_picture(self) -> Picture | None:
        return _picture_if_any(
            lambda: performance.draw_price(self.estimator, self.run or self.exact)
        )

    @property
    def where(self) -> str:
        assert self.run
        return where_run(self.run.result.device, paid=bool(self.run.result.receipt))

    def run_facts(self) -> Lines:
        """A receipt's task ARNs stay out, since they hold the number of the AWS account."""
        assert self.run
        assert self.run.record
        result, record = self.run.result, self.run.record
        facts = {
            "device": record.device.arn or result.device,
            "finished": record.finished.replace("T", " ").replace("+00:00", " UTC"),
            "rows": f"{len(result.rows):,}",
            "rows with no surviving shot": f"{len(result.lost_rows):,}",
            "shots for the median row": f"{np.median(result.shots):,.0f}",
            "acceptance of the median row": f"{np.median(result.acceptance):.2f}",
            "paid": dollars(parse_amount("cost", result.receipt["cost"]))
            if result.receipt
            else "nothing",
        }
        return [[], *map(list, facts.items())]

    def run_pictures(self) -> list[Picture]:
        """Those that the run's rows allow: a curve needs a numeric column, for example."""
        estimator, run = self.estimator, self.run
        assert run
        figures = (
            lambda: performance.draw_curve(estimator, self.X, self.y, run),
            lambda: performance.draw_predictions(estimator, run),
            lambda: performance.draw_residuals(estimator, run),
            lambda: plot_chip(run.result),
        )
        return [picture for picture in map(_picture_if_any, figures) if picture]

    def sites(self) -> Lines:
        assert self.run
        return [["qubits", "survey", "signal", "verdict"]] + [
            [
                ", ".join(map(str, site.qubits)),
                str(site.survey + 1),
                f"{site.signal:.2f}",
                site.verdict,
            ]
            for site in self.run.result.sites
        ]

    def run_rows(self) -> Lines:
        assert self.run
        run, rows = self.run, np.arange(min(len(self.run.x), LISTED_RUN_ROWS))
        columns = {"row": [f"{1 + row:,}" for row in run.result.rows[rows]]}
        figures = {
            "exact": run.exact,
            "uncorrected": run.raw,
            "measured": run.values,
            "standard error": run.stderr,
        }
        for own, name in enumerate(names := run.result.names):
            of, show = f" {name}" * (len(names) > 1), digits_for(run.stderr[:, own])
            columns |= {
                f"{kind}{of}": [*map(show, each[rows, own])] for kind, each in figures.items()
            }
        return _lines(columns)

    @property
    def _numeric(self) -> bool:
        return bool(ColumnSweep(self.estimator).numeric_columns())

    @property
    def _row_word(self) -> str:
        return "line" if self.index.name == "line" else "row"


def _picture_if_any(draw: Callable[[], Figure]) -> Picture | None:
    try:
        return Picture.of(draw())
    except InputError:
        return None


def _lines(columns: dict[str, list[str]]) -> Lines:
    return [[*columns], *map(list, zip(*columns.values(), strict=True))]
