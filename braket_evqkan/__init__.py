"""Enhanced Variational Quantum Kolmogorov-Arnold Networks, from a table to Amazon Braket."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"

if TYPE_CHECKING:
    from braket_evqkan.comparison.contest import compare
    from braket_evqkan.comparison.study import Study
    from braket_evqkan.cost.cap import CapError
    from braket_evqkan.cost.estimate import CostEstimate
    from braket_evqkan.cost.repeats import RepeatError
    from braket_evqkan.devices.check import CircuitError
    from braket_evqkan.devices.sampler import SurveyError
    from braket_evqkan.devices.tasks import DeviceError
    from braket_evqkan.errors import (
        DataWarning,
        EVQKANError,
        EVQKANWarning,
        InputError,
        MissingExtra,
        ResultWarning,
    )
    from braket_evqkan.estimators.classifier import EVQKANClassifier
    from braket_evqkan.estimators.costing import BudgetPlan, estimate_cost, plan_budget
    from braket_evqkan.estimators.given_angles import angle_model
    from braket_evqkan.estimators.loading import load
    from braket_evqkan.estimators.own_circuits import estimate_circuits_cost, run_circuits
    from braket_evqkan.estimators.records import analyse_record
    from braket_evqkan.estimators.regressor import EVQKANRegressor
    from braket_evqkan.jobs import JobError
    from braket_evqkan.journal import BusyError
    from braket_evqkan.measurement.decoder import PostselectionError, postselect
    from braket_evqkan.model.analysis import EntanglementSummary
    from braket_evqkan.progress import show_progress
    from braket_evqkan.runs.prediction import OutOfReachError
    from braket_evqkan.runs.result import ClassificationResult, RunResult
    from braket_evqkan.tables import read_table
    from braket_evqkan.training.device.tuning import TuningReport
else:
    # Loaded on first use, so that `evqkan --help` waits for no numerical library.
    _HOMES = {
        "BudgetPlan": "estimators.costing",
        "BusyError": "journal",
        "CapError": "cost.cap",
        "CircuitError": "devices.check",
        "ClassificationResult": "runs.result",
        "CostEstimate": "cost.estimate",
        "DataWarning": "errors",
        "DeviceError": "devices.tasks",
        "EVQKANClassifier": "estimators.classifier",
        "EVQKANError": "errors",
        "EVQKANRegressor": "estimators.regressor",
        "EVQKANWarning": "errors",
        "EntanglementSummary": "model.analysis",
        "InputError": "errors",
        "JobError": "jobs",
        "MissingExtra": "errors",
        "OutOfReachError": "runs.prediction",
        "PostselectionError": "measurement.decoder",
        "RepeatError": "cost.repeats",
        "ResultWarning": "errors",
        "RunResult": "runs.result",
        "Study": "comparison.study",
        "SurveyError": "devices.sampler",
        "TuningReport": "training.device.tuning",
        "analyse_record": "estimators.records",
        "compare": "comparison.contest",
        "angle_model": "estimators.given_angles",
        "estimate_circuits_cost": "estimators.own_circuits",
        "estimate_cost": "estimators.costing",
        "load": "estimators.loading",
        "plan_budget": "estimators.costing",
        "postselect": "measurement.decoder",
        "read_table": "tables",
        "run_circuits": "estimators.own_circuits",
        "show_progress": "progress",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            home = import_module(f"{__name__}.{_HOMES[name]}")
        except AttributeError as error:  # Python would report that `name` does not exist.
            raise ImportError(f"{__name__}.{_HOMES[name]} failed to load: {error}") from error
        return getattr(home, name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "BudgetPlan",
    "BusyError",
    "CapError",
    "CircuitError",
    "ClassificationResult",
    "CostEstimate",
    "DataWarning",
    "DeviceError",
    "EVQKANClassifier",
    "EVQKANError",
    "EVQKANRegressor",
    "EVQKANWarning",
    "EntanglementSummary",
    "InputError",
    "JobError",
    "MissingExtra",
    "OutOfReachError",
    "PostselectionError",
    "RepeatError",
    "ResultWarning",
    "RunResult",
    "Study",
    "SurveyError",
    "TuningReport",
    "analyse_record",
    "angle_model",
    "compare",
    "estimate_circuits_cost",
    "estimate_cost",
    "load",
    "plan_budget",
    "postselect",
    "read_table",
    "run_circuits",
    "show_progress",
]
