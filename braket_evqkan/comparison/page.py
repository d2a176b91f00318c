"""A study's figures and its self-contained page, drawn from the study alone."""

import re
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from jinja2 import Environment, StrictUndefined

from braket_evqkan.comparison.figures import FIGURES
from braket_evqkan.comparison.sentences import listed
from braket_evqkan.comparison.study import Study
from braket_evqkan.comparison.text_tables import PAIRING, failure_table, score_tables
from braket_evqkan.display import where_run
from braket_evqkan.files import PathLike, write_atomically
from braket_evqkan.model.presets import Hyperparameters
from braket_evqkan.plots.canvas import save_figure
from braket_evqkan.plots.report import Picture

# Journals refuse Matplotlib's default of Type 3 fonts.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "evqkan",
    "pdf.fonttype": 42,
    "interactive": False,
}


def draw(study: Study, folder: PathLike) -> Path:
    """Write a study's figures as PNG and PDF, `tables.tex`, and the self-contained `index.html`.

    Args:
        study: A finished study, or one that `Study.read` gave.
        folder: An existing folder. A figure of an earlier study is removed if this one lacks it.

    Returns:
        The page's path.
    """
    pictures = []
    style = plt.rc_context(_STYLE)
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for name, plot in FIGURES.items():
            figure = plot(study)
            for path in (Path(folder, f"{name}.{kind}") for kind in ("png", "pdf")):
                save_figure(figure, path) if figure else path.unlink(missing_ok=True)
            pictures += [Picture.of(figure)] if figure else []
    latex = [table.latex() for table in score_tables(study, brief=True)]
    write_atomically(Path(folder, "tables.tex"), "\n\n".join(latex) + "\n")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    about, measured = study.about, study.results["device_error"].notna().any()
    page = template.render(
        study=study,
        about=about,
        style=_report_style(),
        where=where_run(about.device, paid=about.paid) if about.device and measured else None,
        pairing=PAIRING,
        paragraph=_methods_paragraph(study),
        tables=score_tables(study),
        failures=failure_table(study),
        pictures=pictures,
    )
    write_atomically(path := Path(folder, "index.html"), page)
    return path


def _report_style() -> str:
    """The style sheet of a model's report, so that the two pages look alike."""
    report = (files("braket_evqkan.plots") / "report.html").read_text("utf-8")
    return re.split("</?style>", report)[1]


def _methods_paragraph(study: Study) -> str:
    """What all methods share. Each one's own description follows it on the page."""
    about, quantum = study.about, study.results[study.results["kind"] == "quantum"]
    split = ", with its share of every class," * (about.measure != "RMSE")
    sentences = [
        f"Each of {about.seeds} seeds held out a random fifth of the {about.rows:,} rows{split} "
        "and kept related rows together. Within a seed, every method was trained and tuned on "
        "the same rows, on an ordinary computer, with the same encoding of categories and "
        "missing cells. The quantum methods and splines share a monotone map of each feature to "
        "[0, 1], and for amounts the bend of the map from output to target, both as EVQKAN "
        "learns them. The other classical methods get standardized features, and the built-in "
        "ones a standardized target."
    ]
    if len(measured := quantum.dropna(subset="device_error")):
        shots = measured.groupby("method", sort=False)["shots"].agg(["min", "max"])
        each = [
            f"{name} {low:,.0f}" + f" to {high:,.0f}" * (high > low)
            for name, low, high in shots.itertuples()
        ]
        sentences.append(
            f"Only the held-out rows were measured on {about.device}, with these shots for each "
            f"row and round: {listed(each)}. Training allowed for the noise of "
            f"{Hyperparameters.planned_shots:,} shots a row."
        )
    return " ".join(sentences)
