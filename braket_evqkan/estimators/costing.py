"""The price of predicting or training on a device, offline and without credentials."""

from dataclasses import asdict, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.cost.batching import Plan
from braket_evqkan.cost.estimate import MAX_JOB_MINUTES, CostEstimate, price_plan
from braket_evqkan.cost.payment import resolve_profile
from braket_evqkan.cost.prices import DEFAULT_INSTANCE
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.estimators.runner import Runner
from braket_evqkan.estimators.running import plan_for
from braket_evqkan.estimators.tuning import parse_tune_keywords, plan_tuning
from braket_evqkan.runs.options import RunOptions
from braket_evqkan.runs.planning import plan_schedule, plan_sizes, sized_networks
from braket_evqkan.training.device.options import TuneOptions
from braket_evqkan.training.device.plan import chart_course, plan_paper_protocol

# A precision needs the model's output for each row. Past this many rows, which is more than a
# paid run of split circuits takes, a sample stands in for them.
MAX_FORECAST_ROWS = 250_000
SAMPLED_ROWS = 20_000

_NETWORK = {"n_qubits": 3, "n_layers": 1, "preset": "default", "n_features": 4, "n_outputs": 1}
SIZES = (*_NETWORK, "acceptance")
# The paper's protocol fixes everything else.
_PROTOCOL = {
    **{name: name for name in ("n_qubits", "n_layers", "n_features")},
    "steps": "trials",
    "X": "train_rows",
}


def estimate_cost(
    model: Any = None,
    X: Any = None,
    device: str = "ionq",
    shots: int | None = None,
    *,
    y: Any = None,
    paper_protocol: bool = False,
    job: bool = False,
    instance: str | None = None,
    job_minutes: int | None = None,
    **keywords: Any,
) -> CostEstimate:
    """Price the very plan that `model.run` or `model.tune` carries out with these arguments.

    Args:
        model: A model, or None to price sizes alone: the keywords `n_qubits`, `n_layers`,
            `n_features`, `n_outputs`, `preset` and, for `precision`, the assumed `acceptance`.
        X: The rows, or their number.
        device: As for `run`. A free device costs nothing.
        shots: As for `run`.
        y: The targets. With them, or with a keyword of `tune` such as `optimizer`, the price is
            that of training: from scratch unless `model` is fitted.
        paper_protocol: Price the paper's experiment: ten trainings of three layers by COBYLA on
            10 rows (or `X`), of 1,000 trials (or `steps`), each tested on 50 rows.
        job: Add the instance of a Hybrid Job. `instance` and `job_minutes` imply it.
        instance: The job's instance type, "ml.m5.large" unless given.
        job_minutes: How long the job lasts; a guess unless given.
        **keywords: Those of `run` and `tune`, such as `precision`, `prices` and `debias`.

    >>> estimate = estimate_cost(None, 25, device="rigetti", shots=4000, readout_correction=False)
    >>> estimate.tasks, estimate.shots, round(estimate.total, 2)
    (1, 100000, Decimal('42.80'))
    """
    sizes = {name: keywords.pop(name) for name in SIZES if name in keywords}
    tuning, options, payment = parse_tune_keywords({"device": device, "shots": shots} | keywords)
    trains = y is not None or any(field.name in keywords for field in fields(TuneOptions))
    profile = resolve_profile(device, payment)
    if job_minutes is not None:
        job_minutes = require_count("job_minutes", job_minutes, 1, MAX_JOB_MINUTES)

    if paper_protocol:
        chosen = {name: value for name, value in asdict(tuning).items() if name in keywords}
        given = {"model": model, "X": None if X is None else _row_count(X), **sizes, **chosen}
        plan = _protocol_plan(given, options, profile)
    elif model is None:
        plan = _sized_plan(_row_count(X), sizes, tuning if trains else None, options, profile)
    elif sizes:
        raise InputError(f"A model has its own sizes: give it or {next(iter(sizes))}, not both.")
    elif X is None or not (hasattr(model, "networks_") or (hasattr(model, "tune") and trains)):
        raise InputError(
            "Pass a fitted model and its rows, or None and sizes, as in "
            "estimate_cost(None, 100, n_layers=3)."
        )
    elif trains:
        plan = plan_tuning(model, X, y, tuning, options, profile)
    elif options.precision and not options.sample and _is_long_table(X):
        plan = _sampled_plan(model, X, options, profile)
    else:
        plan = plan_for(model, X, options, profile)

    if job or job_minutes:
        instance = instance or DEFAULT_INSTANCE
    return price_plan(plan, payment, instance=instance, job_minutes=job_minutes)


def _sized_plan(
    rows: int,
    sizes: dict[str, Any],
    tuning: TuneOptions | None,
    options: RunOptions,
    profile: Profile,
) -> Plan:
    if tuning is None:
        return plan_sizes(rows, options, profile, **sizes)
    networks = sized_networks(**{name: sizes.get(name, usual) for name, usual in _NETWORK.items()})
    return chart_course(networks, rows, tuning, options, profile, warm_start=False).plan()


def _is_long_table(X: Any) -> bool:
    return isinstance(X, np.ndarray | pd.DataFrame) and X.ndim == 2 and len(X) > MAX_FORECAST_ROWS


def _sampled_plan(model: Any, X: Any, options: RunOptions, profile: Profile) -> Plan:
    rows = np.sort(np.random.default_rng(0).choice(len(X), SAMPLED_ROWS, replace=False))
    schedule = Runner(model, X.take(rows, axis=0), options).schedule(profile)
    note = (
        f"The shots for this precision are forecast from {SAMPLED_ROWS:,} rows drawn at random. "
        f"For an exact price, take the table in parts of at most {MAX_FORECAST_ROWS:,} rows."
    )
    whole = replace(schedule, shots=np.resize(schedule.shots, len(X)))
    return plan_schedule(whole, options, profile, [note])


def _protocol_plan(given: dict[str, Any], options: RunOptions, profile: Profile) -> Plan:
    given = {name: value for name, value in given.items() if value is not None}
    if fixed := [name for name in given if name not in _PROTOCOL]:
        raise InputError(f"The paper's protocol fixes its own {fixed[0]}. Leave that out.")
    changes = {_PROTOCOL[name]: value for name, value in given.items()}
    return plan_paper_protocol(options, profile, **changes)


def _row_count(X: Any) -> int:
    if isinstance(X, Integral):
        return int(X)
    if isinstance(X, str) or not hasattr(X, "__len__"):
        raise InputError(f"X must be a table or a whole number of rows, not {X!r}.")
    return len(X)
