"""Enhanced Variational Quantum Kolmogorov-Arnold Networks, from a table to Amazon Braket."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `evqkan --help` waits for no numerical library.
_HOMES = {
    "EVQKANClassifier": "estimators.classifier",
    "EVQKANError": "errors",
    "EVQKANRegressor": "estimators.regressor",
    "analyse_record": "estimators.records",
    "estimate_cost": "estimators.costing",
    "load": "estimators.loading",
    "postselect": "measurement.postselection",
    "read_table": "tables",
    "show_progress": "progress",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
