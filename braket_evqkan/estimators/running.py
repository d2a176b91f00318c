"""The estimators' `run` and `circuits`, and the plan that prices a run."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.cost.batching import Plan
from braket_evqkan.cost.payment import Payment, resolve_profile
from braket_evqkan.devices.profile import Profile, find_profile
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.runner import Runner
from braket_evqkan.files import PathLike, check_output
from braket_evqkan.runs import planning
from braket_evqkan.runs.circuit_meter import Bench
from braket_evqkan.runs.options import RunOptions
from braket_evqkan.runs.result import RunResult

# Rows that a price for fixed shots reads, to notice a table that does not suit the model.
CHECKED_ROWS = 1000


class RowCircuits(list[Any]):
    """A list of Braket circuits. `bases` and `layouts` say, for each, what is read and where."""

    def __init__(self) -> None:
        super().__init__()
        self.bases: list[str] = []
        self.layouts: list[Any] = []


class RunMixin:
    """Gives a fitted estimator `run` and `circuits`."""

    def run(
        self: Any,
        X: Any,
        device: str = "exact",
        shots: int | None = None,
        *,
        record: PathLike | None = None,
        **keywords: Any,
    ) -> RunResult:
        """Predict from shots on `device`, with postselection and error bars.

        Args:
            X: The rows, as for `predict`.
            device: "exact", "local", "emulator:ionq", "emulator:rigetti" or "emulator:FILE", which
                are free; "ionq", "rigetti", "sv1", "dm1" or an ARN, which need `max_cost`.
            shots: For one row and measurement setting, before postselection. 1,000 unless given;
                "exact" without `shots` or `precision` gives the exact values.
            record: A file for the run's record. A paid run always leaves one in the ledger too.
            **keywords: `precision`, `synthesis`, `seed`, `readout_correction`, `extrapolation`,
                `reference_rows`, `native` and `sample`, as in `RunOptions`; `max_cost` and the
                other terms of `Payment`.
        """
        options, payment = parse_keywords({"device": device, "shots": shots} | keywords)
        if record is not None:
            check_output(record)
            if not options.uses_shots:
                raise InputError("A run without shots has no counts to record. Give shots.")
        profile, runner = resolve_profile(device, payment), Runner(self, X, options)
        if profile.paid:
            return runner.run_paid(profile, payment, record)
        if options.uses_shots:
            return runner.run_free(profile, record)
        return runner.run_without_shots(profile)

    def circuits(
        self: Any,
        x: Any,
        device: str = "local",
        *,
        synthesis: str = "auto",
        shots: int | None = None,
        native: bool = True,
    ) -> RowCircuits:
        """Return the Braket circuits that measure one row's outputs, as `device` would get them.

        They are the last round's, with exact features between the layers. `shots` matter only to
        the choice of the "auto" synthesis.
        """
        options = RunOptions(device, shots, synthesis=synthesis, native=native)
        features = self.prepare(_as_table(x)).values
        if len(features) != 1:
            raise InputError(f"circuits takes one row, not {len(features):,}. Pass X[i].")
        bench, found = Bench(find_profile(device), options), RowCircuits()
        schedule = planning.schedule_run(self.networks_, 1, options, bench.profile)
        for trained, rounds in zip(self.networks_, schedule.networks, strict=True):
            start = trained.network.start_angles(features)
            angles = trained.network.angles(trained.params, features)
            for setting in rounds[-1]:
                template = bench.template(setting.shape)
                found += template.bind(start, angles).to_braket()
                found.bases += [setting.shape.basis] * setting.shape.strata
                found.layouts += [template.layout] * setting.shape.strata
        return found


def parse_keywords(keywords: dict[str, Any]) -> tuple[RunOptions, Payment]:
    """Check the keywords of `run`, and split them into what is measured and how it is paid."""
    options, others = RunOptions.take(keywords)
    terms = [field.name for field in fields(Payment)]
    if unknown := sorted(set(others).difference(terms)):
        known = ", ".join([*(field.name for field in fields(RunOptions)), *terms])
        raise InputError(f"There is no option {unknown[0]!r}. The options are {known}.")
    return options, Payment(**others)


def plan_for(model: Any, X: Any, options: RunOptions, profile: Profile) -> Plan:
    """Return the plan that `model.run` carries out for the table `X`, or for a number of rows."""
    if isinstance(X, int | np.integer):
        return planning.plan_run(model.networks_, int(X), options, profile)
    if options.precision is None and isinstance(X, np.ndarray | pd.DataFrame) and X.ndim == 2:
        model.prepare(X[:CHECKED_ROWS] if isinstance(X, np.ndarray) else X.head(CHECKED_ROWS))
        return planning.plan_run(model.networks_, len(X), options, profile)
    runner = Runner(model, X, options)
    return runner.plan(runner.schedule(profile), profile)


def _as_table(row: Any) -> Any:
    if isinstance(row, pd.Series | dict):
        return pd.DataFrame([row])
    return [row] if np.ndim(row) == 1 else row
