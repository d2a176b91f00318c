"""The price of predicting or training on a device, offline and without credentials."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, fields, replace
from functools import cache
from numbers import Integral
from typing import Any, Literal, Unpack, cast

import numpy as np
import pandas as pd

from braket_evqkan.cost.estimate import CostEstimate, Plan, price_plan, price_table
from braket_evqkan.display import Displayed, View
from braket_evqkan.errors import InputError, option, require_count
from braket_evqkan.estimators.base import EVQKAN, Data
from braket_evqkan.estimators.rivals.quantum import QuantumRival
from braket_evqkan.measurement.estimate import Z95
from braket_evqkan.model.chain import NetworkChain
from braket_evqkan.model.heads import RegressionHead
from braket_evqkan.model.held_out import ClassScore, RegressionScore
from braket_evqkan.model.presets import Hyperparameters, build_networks, count_outputs
from braket_evqkan.money import Amount, dollars, parse_amount
from braket_evqkan.network import Network
from braket_evqkan.options import (
    MAX_JOB_MINUTES,
    CostKeywords,
    JobTerms,
    RunOptions,
    TuneOptions,
    not_none,
    pick,
    spelled_out,
)
from braket_evqkan.runs.chain import Chain
from braket_evqkan.runs.experiment import MAX_ROWS
from braket_evqkan.runs.prediction import prediction_plan, sized_plan
from braket_evqkan.runs.schedule import ASSUMED_ACCEPTANCE
from braket_evqkan.runs.setup import DeviceSetup, resolve
from braket_evqkan.training.device.experiment import paper_plan, size_training

# Rows that a price for fixed shots reads, to notice a table that does not suit the model.
CHECKED_ROWS = 1000
# A precision needs the model's output for each row. Past this many rows, which is more than a
# paid run of split circuits takes, a sample stands in for them.
MAX_FORECAST_ROWS = 250_000
SAMPLED_ROWS = 20_000
_PRECISIONS = [float(f"{k}e{power}") for power in range(-24, 24) for k in range(10, 100)]
# Errors add in squares, so a standard error of this share of the model's own adds 5% to it.
_HARMLESS_SHARE = 0.32
# What the paper's protocol leaves open, and its name there.
_PROTOCOL = {
    **{name: name for name in ("n_qubits", "n_layers", "n_features", "task")},
    "steps": "trials",
    "X": "train_rows",
}


@dataclass(frozen=True)
class ModelSizes:
    """A model that has not been fitted yet. Its networks are those that `fit` would build."""

    n_qubits: int | Literal["auto"] = Hyperparameters.n_qubits
    n_layers: int = Hyperparameters.n_layers
    preset: str = Hyperparameters.preset
    task: str = "regression"
    n_features: int = 4
    n_outputs: int = 1
    acceptance: float = ASSUMED_ACCEPTANCE

    def networks(self, n_rows: int) -> tuple[Network, ...]:
        n_outputs = require_count("n_outputs", self.n_outputs, 1, MAX_ROWS)
        return build_networks(
            Hyperparameters(self.n_qubits, self.n_layers, self.preset),
            self.task,
            require_count("The number of rows", n_rows, 1, MAX_ROWS),
            require_count("n_features", self.n_features, 1, MAX_ROWS),
            count_outputs(n_outputs) if self.task == "classification" else n_outputs,
        )


@spelled_out
def estimate_cost(
    model: EVQKAN | QuantumRival | None = None,
    X: Data | int | None = None,
    device: str = "ionq",
    shots: int | None = None,
    *,
    synthesis: str = RunOptions.synthesis,
    y: Data | None = None,
    n_qubits: int | None = None,
    n_layers: int | None = None,
    preset: str | None = None,
    task: str | None = None,
    n_features: int | None = None,
    n_outputs: int | None = None,
    acceptance: float | None = None,
    paper_protocol: bool = False,
    job: bool = False,
    instance: str | None = None,
    job_minutes: int | None = None,
    **keywords: Unpack[CostKeywords],
) -> CostEstimate:
    """Price the very plan that `model.run` or `model.tune` carries out with these arguments.

    The price is that of a prediction, unless you give `y` or one of `tune`'s own keywords, from
    `optimizer` to `check_rows`. Their defaults apply only then. Keywords that change no price, such
    as `max_cost`, are taken so that one set serves both the estimate and the run.

    Args:
        model: A model, one of the paper's quantum rivals, or None to price the model that `fit`
            would make for the sizes below.
        X: The rows, or their number.
        device, shots, synthesis: As for `run`. A free device costs nothing.
        y: The targets. Training is from scratch unless `model` is fitted.
        n_qubits, n_layers, preset: Without a model, as for the estimators' constructor.
        task: Without a model, "regression" (unless given) or "classification".
        n_features: Without a model, the number of features; 4 unless given.
        n_outputs: Without a model, the number of targets or classes; 1 unless given.
        acceptance: Without a model, the share of surviving shots that `precision` assumes.
        paper_protocol: Price the paper's experiment: ten trainings of three layers by COBYLA on
            10 rows (or `X`), of 1,000 trials (or `steps`), each tested on 50 rows.
        job: Add the instance of a Hybrid Job, for as long as it may run, so that `total` is the cap
            that the job needs. `instance` and `job_minutes` imply it.
        instance: The job's instance type, "ml.m5.large" unless given.
        job_minutes: The job's `max_minutes`, with the same default.

    >>> estimate = estimate_cost(None, 25, "rigetti", 4000, native=False, readout_correction=False)
    >>> estimate.purposes["prediction"].shots, estimate.expected == estimate.total
    (148000, True)
    """
    shape = {
        "n_qubits": n_qubits,
        "n_layers": n_layers,
        "preset": preset,
        "task": task,
        "n_features": n_features,
        "n_outputs": n_outputs,
        "acceptance": acceptance,
    }
    work = {"model": model, "X": X, "device": device, "shots": shots, "synthesis": synthesis}
    given = not_none({**work, **shape, **keywords})
    (setup, payment), tuning = resolve(given), pick(TuneOptions, given)
    sizes = [name for name in shape if name in given]
    training = [field.name for field in fields(TuneOptions) if field.name in given]
    trains = y is not None or bool(training)
    if job_minutes is not None:
        job_minutes = require_count("job_minutes", job_minutes, 1, MAX_JOB_MINUTES)

    if paper_protocol:
        names = [name for name in ("model", "X", *sizes, *training) if name in given]
        plan = _protocol_plan({name: given[name] for name in names}, setup)
    elif model is None:
        sized, n_rows = pick(ModelSizes, given), _row_count(X)
        networks = sized.networks(n_rows)
        if trains:
            plan = size_training(networks, n_rows, tuning, setup, warm_start=False).plan()
        else:
            plan = sized_plan(NetworkChain.sized(networks), n_rows, setup, sized.acceptance)
    elif sizes:
        raise InputError(f"A model has its own sizes: give it or {option(sizes[0])}, not both.")
    elif isinstance(model, QuantumRival) and X is not None:
        if trains:
            raise InputError(
                f"{type(model).__name__} is not trained from shots. Price its rows alone."
            )
        plan = _rival_plan(model, X, setup)
    elif (
        X is None or not isinstance(model, EVQKAN) or not (trains or model.__sklearn_is_fitted__())
    ):
        raise InputError(
            "Pass a fitted model and its rows, or None and sizes, as in "
            "estimate_cost(None, 100, n_layers=3)."
        )
    elif trains:
        plan = _training_plan(model, X, y, tuning, setup)
    else:
        plan = _prediction_plan(model, X, setup)

    if job or job_minutes or instance:
        payment = pick(
            JobTerms, given, instance=instance or JobTerms.instance, max_minutes=job_minutes
        )
    return price_plan(plan, payment)


@dataclass(frozen=True, repr=False)
class BudgetPlan(Displayed):
    """What a budget buys on one device.

    Attributes:
        precision: The finest standard error, to two digits, whose `total` is within the budget.
            It stops where the device's bias is as large as the shot noise, and is None if even
            the fewest shots cost more.
        estimate: The price of that precision, or of the fewest shots.
        floor: The precision past which more money hardly helps. Either the run then adds only 5% to
            `model_error`, or the device's bias is as large as the shot noise. None for a device
            without noise if `model_error` is unknown.
        floor_estimate: The price of `floor`.
        model_error: How far the exact model's predictions lie from the truth, in the units of
            `precision`. It comes from the held-out score, or else the intervals. None if the model
            has neither.
    """

    precision: float | None
    estimate: CostEstimate
    floor: float | None = None
    floor_estimate: CostEstimate | None = None
    model_error: float | None = None

    @property
    def advice(self) -> str:
        """What the model's own error means for the choice of a precision."""
        if not self.model_error:
            return (
                "The model's own error is unknown, so only the device's bias was counted, and "
                "money may stop helping far sooner. `evqkan fit` measures that error."
            )
        return (
            f"The model's own error is about {self.model_error:.2g}, and a precision of a third of "
            "that adds only 5% to it. A finer one serves only to study the device."
        )

    def _view(self) -> View:
        bought = f"a precision of {self.precision:g}" if self.precision else "too few shots to run"
        floor = ""
        if self.floor and self.floor_estimate:
            price = dollars(self.floor_estimate.expected)
            floor = f" More money stops helping at {self.floor:g}, for an expected {price}."
        return View(
            f"On {self.estimate.device}, the budget buys {bought}.{floor}",
            {line[0]: line[1] for line in price_table([self.estimate])},
            (self.advice, *self.estimate.notes),
        )


def plan_budget(
    model: EVQKAN | QuantumRival,
    X: Data,
    device: str,
    max_cost: Amount,
    *,
    copies: int | Literal["auto"] = RunOptions.copies,
    prices: Mapping[str, Amount] | None = None,
) -> BudgetPlan:
    """Find the precision that a budget buys for `model.run`, and where money stops helping.

    Args:
        model: A fitted model.
        X: The rows to predict.
        device: A paid device.
        max_cost: The budget in US dollars. A run with this cap and that precision is let through.
        copies, prices: As for `run`.
    """

    def price(precision: float) -> CostEstimate:
        return estimate_cost(model, X, device, precision=precision, copies=copies, prices=prices)

    return search_budget(price, max_cost, model, X)


def search_budget(
    price: Callable[[float], CostEstimate],
    max_cost: Amount,
    model: EVQKAN | QuantumRival | None,
    X: Data,
) -> BudgetPlan:
    """Plan a budget for work that has a `price` for each precision, such as `model`'s on `X`."""
    budget, coarsest = parse_amount("max_cost", max_cost), price(_PRECISIONS[-1])

    @cache
    def priced(precision: float) -> CostEstimate | None:
        try:
            return price(precision)
        except InputError:  # The work itself has passed, so the precision is too fine.
            return None

    def finest(passes: Callable[[CostEstimate, float], bool], start: int = 0) -> int:
        def good(precision: float) -> bool:
            return (estimate := priced(precision)) is not None and passes(estimate, precision)

        return bisect_left(_PRECISIONS, True, start, len(_PRECISIONS) - 1, key=good)

    start = finest(lambda estimate, precision: 2**0.5 * (estimate.bias or 0) <= precision)
    floor = None if coarsest.bias is None else _PRECISIONS[start]
    if error := _model_error(model, X) if isinstance(model, EVQKAN) else None:
        harmless = bisect_right(_PRECISIONS, _HARMLESS_SHARE * error) - 1
        floor = _PRECISIONS[max(start, harmless)]
    at_floor = priced(floor) if floor else None
    if coarsest.total > budget:
        return BudgetPlan(None, coarsest, floor, at_floor, error)
    precision = _PRECISIONS[finest(lambda estimate, _: estimate.total <= budget, start)]
    return BudgetPlan(precision, priced(precision) or coarsest, floor, at_floor, error)


def _model_error(estimator: EVQKAN, X: Data) -> float | None:
    """That of the target with the least, since one precision serves all of them."""
    model = estimator.model_
    if held_out := model.held_out:
        scores = (each["exact"] for each in held_out.scores.values())
        return min(_score_error(score, held_out.rows) for score in scores)
    if not model.residuals:
        return None
    x = estimator.prepare(X).values
    x = x[:: 1 + len(x) // CHECKED_ROWS]
    predicted = cast(RegressionHead, model.head).values(model.evaluate(x)[0])
    widths = np.ptp(model.interval(x, predicted), axis=-1)
    return float(np.median(widths, axis=0).min() / (2 * Z95))


def _score_error(score: RegressionScore | ClassScore, n_rows: int) -> float:
    if isinstance(score, RegressionScore):
        return score.rmse
    # By Laplace's rule, since a few rows without a mistake do not show a perfect model.
    wrong = ((1 - score.accuracy) * n_rows + 1) / (n_rows + 2)
    # Where the label is wrong, the true class's probability is off by at least a half.
    return 0.5 * wrong**0.5


def _training_plan(
    model: EVQKAN, X: Data | int, y: Data | None, tuning: TuneOptions, setup: DeviceSetup
) -> Plan:
    """A fitted model needs no `y`, and `X` may then be a number of rows."""
    if y is not None or not model.__sklearn_is_fitted__():
        return model.experiment_to_tune(X, y, tuning, setup).plan
    n_rows = int(X) if isinstance(X, Integral) else len(model.prepare(X).values)
    return size_training(model.model_.networks, n_rows, tuning, setup, warm_start=True).plan()


def _prediction_plan(model: EVQKAN, X: Data | int, setup: DeviceSetup) -> Plan:
    options, chains = setup.options, NetworkChain.sized(model.model_.networks)
    if isinstance(X, Integral):
        return _counted_plan(chains, int(X), setup)
    if not (isinstance(X, np.ndarray | pd.DataFrame) and X.ndim == 2):
        return model.experiment_to_run(X, setup).plan
    if options.precision is None:
        model.prepare(X[:CHECKED_ROWS] if isinstance(X, np.ndarray) else X.head(CHECKED_ROWS))
        return sized_plan(chains, len(X), setup)
    if options.sample or len(X) <= MAX_FORECAST_ROWS:
        return model.experiment_to_run(X, setup).plan
    rows = np.sort(np.random.default_rng(0).choice(len(X), SAMPLED_ROWS, replace=False))
    sampled = model.experiment_to_run(X.take(rows, axis=0), setup)
    note = (
        f"The shots for this precision are forecast from {SAMPLED_ROWS:,} rows drawn at random. "
        f"For an exact price, take the table in parts of at most {MAX_FORECAST_ROWS:,} rows."
    )
    shots = np.resize(sampled.schedule.row_shots, len(X))
    found = prediction_plan(replace(sampled.schedule, row_shots=shots), setup, ())
    return replace(found, notes=(note, *sampled.plan.notes), bias=sampled.plan.bias)


def _rival_plan(rival: QuantumRival, X: Data | int, setup: DeviceSetup) -> Plan:
    if not isinstance(X, Integral):
        return rival.experiment_to_run(X, setup).plan
    return _counted_plan(rival.chain().chains, int(X), setup)


def _counted_plan(chains: Sequence[Chain], n_rows: int, setup: DeviceSetup) -> Plan:
    if setup.options.precision:
        raise InputError(
            f"{option('precision')} chooses shots from the rows themselves. Pass the rows."
        )
    return sized_plan(chains, n_rows, setup)


def _protocol_plan(given: dict[str, Any], setup: DeviceSetup) -> Plan:
    if fixed := [name for name in given if name not in _PROTOCOL]:
        raise InputError(f"The paper's protocol fixes its own {fixed[0]}. Leave that out.")
    if "X" in given:
        given["X"] = _row_count(given["X"])
    return paper_plan(setup, **{_PROTOCOL[name]: value for name, value in given.items()})


def _row_count(X: object) -> int:
    if isinstance(X, Integral):
        return int(X)
    if isinstance(X, str) or not isinstance(X, Sized):
        raise InputError(f"X must be a table or a whole number of rows, not {X!r}.")
    return len(X)
