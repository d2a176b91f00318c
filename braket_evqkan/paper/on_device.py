"""Table 1's trained quantum methods, measured at their test points on a device."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from braket_evqkan.comparison.hardware import Entry, Heat, Outcome, measure
from braket_evqkan.estimators.loading import load
from braket_evqkan.options import DEFAULT_SHOTS, Payment, RunOptions
from braket_evqkan.paper.attempts import Attempt, model_path
from braket_evqkan.paper.studies import ScoredRow, mean_of


class DeviceRow(NamedTuple):
    """A method's means over the `attempts` that the device could run; `status` explains the rest.

    The errors are sums over the test points. `price` is in dollars for one attempt, and `bill` is
    what all of them counted against the cap.
    """

    method: str
    label: str
    attempts: int
    exact_error: float | None
    device_error: float | None
    distance: float | None
    coverage: float | None
    lost_points: float | None
    two_qubit_gates: float | None
    shots: float | None
    price: float | None
    bill: float | None
    status: str


def measure_rows(
    rows: Sequence[ScoredRow],
    models: Path,
    records: Path,
    options: RunOptions,
    payment: Payment,
    jobs: int | None,
) -> list[DeviceRow]:
    """Within an attempt, every method gets the dollars that the default preset's shots cost."""
    quantum = [row for row in rows if row.setup.keeps_model]
    quantum.sort(key=lambda row: row.setup.method != "default")
    records.mkdir(exist_ok=True)

    def entry(attempt: Attempt) -> Entry:
        model = load(model_path(models / attempt.file_name()))
        record = records / f"{attempt.method}-{attempt.seed}.json"
        return Entry(partial(model.experiment_to_run, attempt.points().x_test), record)

    heats = [
        Heat([*map(entry, attempts)], options.shots or DEFAULT_SHOTS, attempts[0].seed)
        for attempts in zip(*(row.row.attempts for row in quantum), strict=True)
    ]
    by_method = zip(*measure(heats, options, payment, jobs), strict=True)
    return [_summary(row, outcomes) for row, outcomes in zip(quantum, by_method, strict=True)]


def _summary(row: ScoredRow, outcomes: Sequence[Outcome]) -> DeviceRow:
    results = {k: outcome.result for k, outcome in enumerate(outcomes) if outcome.result}
    errors = []
    for k, result in results.items():
        # A point with no surviving shot counts as a guess: leaving it out would flatter the method.
        guess = row.row.attempts[k].points().y_train.mean()
        errors.append(np.abs(np.nan_to_num(result.values, nan=guess) - row.targets[k]).sum())
    agreements = [result.agreement for result in results.values() if result.agreement.values]
    ran = [outcomes[k] for k in results] or outcomes
    bills = [outcome.bill for outcome in outcomes if outcome.bill is not None]
    return DeviceRow(
        row.setup.method,
        row.label,
        len(results),
        mean_of(row.errors.sum(axis=1)[[*results] or slice(None)]),
        mean_of(errors),
        mean_of([agreement.distance for agreement in agreements]),
        mean_of([agreement.coverage for agreement in agreements]),
        mean_of([len(result.lost_rows) for result in results.values()]),
        mean_of([each.two_qubit_gates for each in ran if each.two_qubit_gates is not None]),
        mean_of([each.shots for each in ran if each.shots]),
        mean_of([float(each.price) for each in ran if each.price]),
        float(sum(bills)) if bills else None,
        " ".join(dict.fromkeys(each.status for each in outcomes if not each.result)),
    )
