"""The price of predicting with a model, offline and without credentials."""

from dataclasses import replace
from numbers import Integral
from typing import Any

from braket_evqkan.cost.estimate import MAX_JOB_MINUTES, CostEstimate, price_plan
from braket_evqkan.cost.prices import DEFAULT_INSTANCE
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.estimators.running import parse_keywords, plan_for
from braket_evqkan.runs.paid_terms import resolve_profile
from braket_evqkan.runs.planning import plan_sizes

SIZES = ("n_qubits", "n_layers", "n_features", "n_outputs", "preset", "acceptance")


def estimate_cost(
    model: Any,
    X: Any,
    device: str = "ionq",
    shots: int | None = None,
    *,
    job: bool = False,
    instance: str | None = None,
    job_minutes: int | None = None,
    **keywords: Any,
) -> CostEstimate:
    """Price the very plan that `model.run` would carry out with the same arguments.

    Args:
        model: A fitted model, or None to price sizes alone: the keywords `n_qubits`, `n_layers`,
            `n_features`, `n_outputs`, `preset` and, for `precision`, the assumed `acceptance`.
        X: The rows, or their number.
        device: As for `run`. A free device costs nothing.
        shots: As for `run`.
        job: Add the instance of a Hybrid Job. `instance` and `job_minutes` imply it.
        instance: The job's instance type, "ml.m5.large" unless given.
        job_minutes: How long the job lasts; a guess unless given.
        **keywords: Those of `run`, such as `precision`, `prices` and `debias`.

    >>> estimate = estimate_cost(None, 25, device="rigetti", shots=4000, readout_correction=False)
    >>> estimate.tasks, estimate.shots, round(estimate.total, 2)
    (1, 100000, Decimal('42.80'))
    """
    sizes = {name: keywords.pop(name) for name in SIZES if name in keywords}
    options, payment = parse_keywords({"device": device, "shots": shots} | keywords)
    profile = resolve_profile(device, payment)
    if job_minutes is not None:
        job_minutes = require_count("job_minutes", job_minutes, 1, MAX_JOB_MINUTES)
    if model is None:
        plan = plan_sizes(_row_count(X), options, profile, **sizes)
    elif sizes:
        raise InputError(f"A model has its own sizes: give it or {next(iter(sizes))}, not both.")
    elif not hasattr(model, "networks_"):
        raise InputError(
            "Pass a fitted model, or None and sizes, as in estimate_cost(None, 100, n_layers=3)."
        )
    else:
        plan = plan_for(model, X, options, profile)
    if options.precision and profile.kind == "qpu":
        drift = "For a precision, a run counts its shots again from that day's calibration."
        plan = replace(plan, notes=(*plan.notes, drift))
    if job or job_minutes:
        instance = instance or DEFAULT_INSTANCE
    return price_plan(plan, payment, instance=instance, job_minutes=job_minutes)


def _row_count(X: Any) -> int:
    if isinstance(X, Integral):
        return int(X)
    if isinstance(X, str) or not hasattr(X, "__len__"):
        raise InputError(f"X must be a table or a whole number of rows, not {X!r}.")
    return len(X)
