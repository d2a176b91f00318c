"""Figures that overlay a study's methods. Each gives None if the study has no data for it."""

from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from braket_evqkan.comparison.sentences import SETTING
from braket_evqkan.comparison.study import ERRORS, Study, with_classical
from braket_evqkan.comparison.text_tables import PAIRING, scored, setting_words, settings_of
from braket_evqkan.display import where_run
from braket_evqkan.estimators.methods import FOR_TABLES
from braket_evqkan.plots.canvas import literal, new_figure, panels

# The ten strong colours come first, and then their pale partners.
COLOURS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
# Shapes and dashes tell methods apart in grey print, too.
MARKERS, DASHES = "osD^vP<>", ("--", "-.", ":", (0, (8, 2)))
# Errors further apart than this factor get a logarithmic axis, or the best would run together.
WIDE = 5
PLAIN = "{x:,.10g}"
_BELOW: Any = {"ha": "center", "va": "top", "fontsize": "x-small"}


def differences(study: Study) -> Figure | None:
    """Each method's error, beside its paired difference from EVQKAN and that one's interval."""
    blocks = {error: table for error in ERRORS if len(table := scored(study, error))}
    if not blocks:
        return None
    caption = (
        f"Large marks are means over {_seeds(study)}, and dots are single seeds. Differences are "
        "taken on the same split, and bars are their 95% intervals. Right of the line, EVQKAN has "
        "the lower error. Where a bar crosses it, no difference was found."
    )
    if _best_if_wide(study):
        caption += " Both axes are logarithmic, except near zero."
    if _swept(study.results):
        caption += f" {PAIRING}"
    if "device_error" in blocks:
        caption += f" {_device_words(study)} Classical methods take no shots."
    heights = [len(table) + 1 for table in blocks.values()]
    figure = new_figure(_title(study, "by method"), caption, 9, 1 + 0.24 * sum(heights))
    grid = figure.subplots(
        len(blocks), 2, sharex="col", sharey="row", squeeze=False, height_ratios=heights
    )
    styles = _styles(study)
    for (left, right), (error, table) in zip(grid, blocks.items(), strict=True):
        labels, (difference, *interval) = (
            [],
            (ERRORS[error] + n for n in ("difference", "low", "high")),
        )
        for line, (_, row) in enumerate(table.iterrows()):
            own = study.results[study.results["method"] == row["method"]]
            setting = row[[name for name in _swept(own) if name in settings_of(error)]]
            seeds = with_classical(_at(own, setting)).drop_duplicates("seed")[error]
            style = {"marker": "o"} | styles[row["method"]] | {"linestyle": ""}
            left.plot(seeds, [line] * len(seeds), ".", color=style["color"], ms=4, alpha=0.45)
            left.plot(row[error], line, **style)
            right.plot(row[interval], [line, line], color=style["color"])
            right.plot(row[difference], line, **style)
            shots = f"{row['shots']:,.0f} shots" if ERRORS[error] and row["shots"] > 0 else ""
            labels.append(_joined(literal(row["method"]), setting_words(setting), shots))
        left.set_yticks(range(len(table)), labels, fontsize="small")
        left.set_ylim(len(table) - 0.3, -0.7)
        right.axvline(0, color="0.2", linewidth=0.8, zorder=1)
        for axes in (left, right):
            axes.grid(axis="y", color="0.92")
            axes.set_title(_where(study, error), fontsize="medium")
    if best := _best_if_wide(study):
        _logarithmic(grid[0, 0], "x")
        grid[0, 1].set_xscale("symlog", linthresh=10 ** np.floor(np.log10(best / 2)))
        grid[0, 1].autoscale(axis="x")
    grid[-1, 0].set_xlabel(study.about.measure)
    grid[-1, 1].set_xlabel(f"{study.about.measure} minus EVQKAN's")
    return _with_readable_ticks(figure, grid[-1])


def against_dollars(study: Study) -> Figure | None:
    """The error on the device against what the device charges for it."""
    if not (study.results["price"] > 0).any() or study.results["device_error"].isna().all():
        return None
    figure, grid = _overlay(study, "budget", "price", ["device_error"], "dollars")
    for axes in grid:
        axes.set_xlabel("expected price of the test rows, US dollars")
    _logarithmic(grid[0], "x")
    return _with_readable_ticks(figure, grid[:1])


def against_layers(study: Study) -> Figure | None:
    """The errors against depth."""
    return _against_size(study, "layers")


def against_qubits(study: Study) -> Figure | None:
    """The errors against width."""
    return _against_size(study, "qubits")


# By the name of its file.
FIGURES: dict[str, Callable[[Study], Figure | None]] = {
    "differences": differences,
    "dollars": against_dollars,
    "layers": against_layers,
    "qubits": against_qubits,
}


def _against_size(study: Study, size: str) -> Figure | None:
    if size not in _swept(study.results):
        return None
    errors = [name for name in ERRORS if study.results[name].notna().any()]
    if not errors:
        return None
    figure, grid = _overlay(study, size, size, errors, size)
    sizes = np.unique(study.results[size].dropna().to_numpy(float))
    for axes in grid:
        axes.set(xlabel=size, xticks=sizes, xlim=(sizes[0] - 0.3, sizes[-1] + 0.3))
    return figure


def _overlay(
    study: Study, setting: str, x: str, errors: list[str], against: str
) -> tuple[Figure, list[Axes]]:
    """Errors along one setting, with a panel for each combination of the other swept settings."""
    results = study.results.dropna(subset="exact_error")
    held = [name for name in _swept(study.results) if name != setting]
    views = [
        (error, fixed)
        for error in errors
        for fixed in _combinations(
            study.results, [name for name in held if name in settings_of(error)]
        )
    ]
    caption = (
        f"Lower is better. Large marks are means over {_seeds(study)}, and dots are single seeds. "
        "Level lines are the means of classical methods."
    )
    if "device_error" in errors:
        caption += f" {_device_words(study)}"
    size = (3.6, 3.6) if len(views) > 1 else (6.4, 3.8)
    figure, (grid,) = panels(_title(study, f"against {against}"), caption, len(views), size=size)
    styles, drawn = _styles(study), set()
    for axes, (error, fixed) in zip(grid, views, strict=True):
        shots = []
        for method, rows in results.groupby("method", sort=False):
            style = styles[method]
            if rows["kind"].iloc[0] == "classical":
                axes.axhline(rows["exact_error"].mean(), **style)
                drawn.add(method)
            elif len(rows := _at(rows, fixed).dropna(subset=[x, error])):
                means = (
                    rows[[x, error, "shots"]].groupby(rows[setting].to_numpy(), dropna=False).mean()
                )
                axes.plot(rows[x], rows[error], ".", color=style["color"], ms=4, alpha=0.45)
                axes.plot(means[x], means[error], **style)
                drawn.add(method)
                if ERRORS[error] and x != "price":
                    shots.append(
                        f"{literal(method)}: " + ", ".join(map("{:,.0f}".format, means["shots"]))
                    )
        # Equal dollars buy a larger circuit fewer shots, which the lines alone would hide.
        said = "\n".join(["Shots a row, from left to right", *shots]) if shots else ""
        axes.annotate(said, (0.5, 0), (0, -36), "axes fraction", "offset points", **_BELOW)
        axes.set_title(_joined(_where(study, error), setting_words(fixed)), fontsize="medium")
        axes.set_ylabel(study.about.measure)
    for axes in grid[1:]:
        axes.sharex(grid[0])
        axes.sharey(grid[0])
    grid[0].autoscale()
    if _best_if_wide(study):
        _logarithmic(grid[0], "y")
    methods = [method for method in styles if method in drawn]
    handles = [Line2D([], [], **styles[method]) for method in methods]
    figure.legend(handles, map(literal, methods), loc="outside right center", frameon=False)
    return figure, grid


def _best_if_wide(study: Study) -> float | None:
    """The lowest error, if the errors call for a logarithmic axis and none of them is zero."""
    errors = study.results[[*ERRORS]]
    best, worst = errors.min(axis=None), errors.max(axis=None)
    return best if 0 < best < worst / WIDE else None


def _logarithmic(axes: Axes, name: Literal["x", "y"]) -> None:
    """With plain numbers as ticks, and a margin that brings some into a narrow range."""
    axes.set(**{f"{name}scale": "log"})
    axes.autoscale(axis=name)
    axis = axes.xaxis if name == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axes.set(**{f"{name}lim": (low / 1.25, high * 1.25)})
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axis.set_major_formatter(PLAIN)
    axis.set_minor_formatter(NullFormatter())


def _with_readable_ticks(figure: Figure, grid: Iterable[Axes]) -> Figure:
    """From zero outwards, keep each tick along x whose label has room beside those before it."""
    for axes in grid:
        axes.xaxis.set_major_formatter(PLAIN)
        figure.draw_without_rendering()
        (low, high), kept = axes.get_xlim(), dict[float, Bbox]()
        for label in sorted(axes.get_xticklabels(), key=lambda each: abs(each.get_position()[0])):
            place, box = label.get_position()[0], label.get_window_extent().padded(3)
            if low <= place <= high and not box.count_overlaps([*kept.values()]):
                kept[place] = box
        axes.set_xticks(sorted(kept))
    return figure


def _swept(results: pd.DataFrame) -> list[str]:
    """The settings in which some method varies."""
    counts = results.groupby("method")[SETTING[1:]].nunique().max()
    return [name for name in SETTING[1:] if counts[name] > 1]


def _combinations(results: pd.DataFrame, names: list[str]) -> list[pd.Series]:
    if not names:
        return [pd.Series()]
    varying = results.groupby("method").filter(lambda rows: (rows[names].nunique() > 1).all())
    return [row for _, row in varying[names].dropna().drop_duplicates().iterrows()]


def _at(rows: pd.DataFrame, fixed: pd.Series) -> pd.DataFrame:
    """One method's rows in a panel. A method that ignores a setting is in all of its panels."""
    names = [name for name in fixed.index if rows[name].nunique() > 1]
    return rows[(rows[names] == fixed[names]).all(axis=1)]


def _styles(study: Study) -> dict[str, dict]:
    """A built-in method looks the same in every study. Marks are hollow, to hide no other."""
    kinds = study.results.groupby("method", sort=False)["kind"].first()
    names = dict.fromkeys([*FOR_TABLES, *kinds.index])
    looks = dict(zip(names, zip(cycle(COLOURS), cycle(MARKERS), cycle(DASHES)), strict=False))
    styles = {}
    for method, kind in kinds.items():
        colour, marker, dashes = looks[method]
        shape = {"linestyle": dashes} if kind == "classical" else {"marker": marker}
        styles[method] = {"color": colour, "linewidth": 1.3, "fillstyle": "none"} | shape
    return styles


def _where(study: Study, error: str) -> str:
    return "exact" if error == "exact_error" else f"on {literal(study.about.device)}"


def _title(study: Study, how: str) -> str:
    return f"Held-out {study.about.measure} for {literal(study.about.target)}, {how}"


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _seeds(study: Study) -> str:
    return f"{study.about.seeds} seed{'s' * (study.about.seeds > 1)}"


def _device_words(study: Study) -> str:
    where = where_run(literal(study.about.device, 80), paid=study.about.paid)
    return f"Shots were taken {where}."
