"""Figures of a fitted model. Each function returns a matplotlib `Figure`."""

from braket_evqkan.plots.boundary import plot_boundary
from braket_evqkan.plots.canvas import save_figure
from braket_evqkan.plots.effects import plot_effects, plot_splines
from braket_evqkan.plots.performance import plot_history, plot_importance, plot_predictions

__all__ = [
    "plot_boundary",
    "plot_effects",
    "plot_history",
    "plot_importance",
    "plot_predictions",
    "plot_splines",
    "save_figure",
]
