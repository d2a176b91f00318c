"""Figures of a fitted model and of its runs. Each `plot_` function gives a matplotlib `Figure`."""

from braket_evqkan.plots.canvas import save_figure
from braket_evqkan.plots.chip import plot_chip
from braket_evqkan.plots.effects import plot_boundary, plot_effects, plot_importance, plot_splines
from braket_evqkan.plots.performance import (
    plot_curve,
    plot_history,
    plot_predictions,
    plot_price,
    plot_residuals,
)
from braket_evqkan.plots.report import save_report

__all__ = [
    "plot_boundary",
    "plot_chip",
    "plot_curve",
    "plot_effects",
    "plot_history",
    "plot_importance",
    "plot_predictions",
    "plot_price",
    "plot_residuals",
    "plot_splines",
    "save_figure",
    "save_report",
]
