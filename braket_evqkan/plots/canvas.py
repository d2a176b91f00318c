"""What all figures share: panels, users' text as labels, and saving."""

import io
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike, write_atomically
from braket_evqkan.tables.cells import from_days

FORMATS = ("png", "pdf", "svg")
PANELS_ACROSS = 4
LABEL_LENGTH = 36
CAPTION_LETTERS_AN_INCH = 14.5


class _ShownOnce(Figure):
    """A notebook shows a cell's value and then every open figure, so being shown closes this."""

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> None:
        if plt.get_backend().endswith("inline"):
            plt.close(self)


def evenly(n_rows: int, most: int) -> Array:
    """Positions of at most `most` rows from all along a table."""
    return np.linspace(0, n_rows - 1, min(n_rows, most)).round().astype(int)


def some_of(shown: int, total: int, things: str) -> str:
    """For a title: that not everything is drawn."""
    return f" ({shown} of {total:,} {things})" if shown < total else ""


def literal(text: object, length: int = LABEL_LENGTH) -> str:
    """A user's text as a label that matplotlib neither typesets as mathematics nor overflows."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(shown) > length:
        shown = f"{shown[: length - 9]}…{shown[-8:]}"
    return shown.replace("$", r"\$")


def new_figure(title: str, caption: str, width: float, height: float) -> Figure:
    """`width` and `height` are the inches that the panels need."""
    width = max(width, 6.4)
    lines = textwrap.wrap(caption, int(CAPTION_LETTERS_AN_INCH * width), break_on_hyphens=False)
    size = width, height + 0.5 + 0.15 * len(lines)
    figure = plt.figure(figsize=size, layout="constrained", FigureClass=_ShownOnce)
    figure.suptitle(title)
    figure.supxlabel("\n".join(lines), fontsize="small", color="0.35")
    return figure


def panels(
    title: str,
    caption: str,
    count: int,
    *,
    blocks: Sequence[float] = (1,),
    size: tuple[float, float] = (3, 2.4),
) -> tuple[Figure, list[list[Axes]]]:
    """A figure with grids of `count` panels, one below the other, as high as their `blocks` say."""
    down = math.ceil(count / PANELS_ACROSS)
    across = math.ceil(count / down)
    figure = new_figure(title, caption, size[0] * across, max(size[1] * down * sum(blocks), 3))
    grid = figure.add_gridspec(down * len(blocks), across, height_ratios=np.repeat(blocks, down))
    return figure, [
        [figure.add_subplot(grid[block * down * across + panel]) for panel in range(count)]
        for block in range(len(blocks))
    ]


def in_units(axis: Axis, kind: str, values: Array) -> Array:
    """A feature's values as they are drawn along `axis`, whose ticks are set to suit them."""
    if kind != "date":
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=3))
        return values
    axis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
    axis.set_major_formatter(ConciseDateFormatter(locator))
    return from_days(values)


def name_ticks(axes: Axes, names: Sequence[object]) -> None:
    labels = [literal(name, 18) for name in names]
    style: dict[str, Any] = {"fontsize": "xx-small"} if len(labels) > 12 else {}
    if sum(map(len, labels)) > 24:
        style |= {"rotation": 90 if len(labels) > 12 else 40, "ha": "right"}
        style |= {"rotation_mode": "anchor", "va": "center"}
    axes.set_xticks(range(len(labels)), labels, **style)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def figure_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name with .png, .pdf or .svg.")
    return suffix


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write `figure` to `path`, whose ending chooses PNG, PDF or SVG, whole or not at all."""
    figure.savefig(
        content := io.BytesIO(), format=figure_format(path), dpi=150, bbox_inches="tight"
    )
    write_atomically(path, content.getvalue())
