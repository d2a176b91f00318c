"""The estimators' `tune`, and the plan that prices it."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Self

import numpy as np

from braket_evqkan.cost.batching import Plan
from braket_evqkan.cost.payment import Payment, resolve_profile
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.running import parse_keywords
from braket_evqkan.estimators.tuner import Tuner
from braket_evqkan.estimators.tuning_report import TuningReport
from braket_evqkan.files import PathLike, check_output
from braket_evqkan.runs.options import RunOptions
from braket_evqkan.training.device.options import TuneOptions
from braket_evqkan.training.device.plan import chart_course


class TuneMixin:
    """Gives an estimator `tune`."""

    tuning_: TuningReport

    def tune(
        self,
        X: Any,
        y: Any,
        device: str = "exact",
        shots: int | None = None,
        *,
        callback: Callable[[dict[str, Any]], object] | None = None,
        checkpoint: PathLike | None = None,
        **keywords: Any,
    ) -> Self:
        """Train from shots on `device`: onward from a fitted model, or else from scratch.

        A fitted model is changed only if the result beats it in a last check on the device.
        `tuning_` reports what happened. After an error the model is as it was.

        Args:
            X, y: The rows and their targets, as for `fit`.
            device, shots: As for `run`. "exact" without `shots` uses exact probabilities.
            callback: Called with each step's history entry.
            checkpoint: A file that is kept up to date, and resumed from if it exists.
            **keywords: Those of `TuneOptions`; `synthesis`, `seed`, `readout_correction` and
                `native`, as in `RunOptions`; `max_cost` and the other terms of `Payment`.
        """
        given = {"device": device, "shots": shots} | keywords
        tuning, options, payment = parse_tune_keywords(given)
        if callback is not None and not callable(callback):
            raise InputError(f"callback must be a function of a history entry, not {callback!r}.")
        if checkpoint is not None:
            check_output(checkpoint)
        profile = resolve_profile(device, payment)
        tuned = Tuner(self, X, y, tuning, options).tune(profile, payment, callback, checkpoint)
        settings = tuned.get_params()
        vars(self).update({name: v for name, v in vars(tuned).items() if name not in settings})
        return self


def parse_tune_keywords(keywords: dict[str, Any]) -> tuple[TuneOptions, RunOptions, Payment]:
    """Check the keywords of `tune`: how it trains, what it measures and how that is paid."""
    others, names = dict(keywords), [field.name for field in fields(TuneOptions)]
    tuning = TuneOptions(**{name: others.pop(name) for name in names if name in others})
    try:
        return tuning, *parse_keywords(others)
    except InputError as error:
        if others.keys() <= {field.name for field in (*fields(RunOptions), *fields(Payment))}:
            raise
        raise InputError(f"{error} Training adds {', '.join(names)}.") from None


def plan_tuning(
    model: Any, X: Any, y: Any, tuning: TuneOptions, options: RunOptions, profile: Profile
) -> Plan:
    """Return the plan that `model.tune` carries out.

    A fitted model needs no `y`, and `X` may then be a number of rows.
    """
    if y is not None or not model.__sklearn_is_fitted__():
        return Tuner(model, X, y, tuning, options).course(profile).plan()
    rows = int(X) if isinstance(X, int | np.integer) else len(model.prepare(X).values)
    networks = [trained.network for trained in model.networks_]
    return chart_course(networks, rows, tuning, options, profile, warm_start=True).plan()
