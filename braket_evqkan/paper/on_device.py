"""Table 1's trained quantum methods, measured at their test points on a device."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from braket_evqkan.comparison.entries import OK, Entry, among_others
from braket_evqkan.comparison.hardware import DeviceStudy, Outcome
from braket_evqkan.estimators.loading import load
from braket_evqkan.options import DEFAULT_SHOTS
from braket_evqkan.paper.attempts import Attempt, model_path
from braket_evqkan.paper.studies import ScoredRow, mean_of
from braket_evqkan.runs.setup import NO_DEVICE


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
    study: DeviceStudy,
    jobs: int | None,
) -> list[DeviceRow]:
    """Within an attempt, every method gets the dollars that the default preset's shots cost."""
    quantum = [row for row in rows if row.setup.keeps_model]
    quantum.sort(key=lambda row: row.setup.method != "default")
    records.mkdir(exist_ok=True)

    def entry(attempt: Attempt) -> Entry:
        model = load(model_path(models / attempt.file_name()))
        experiment = model.experiment_to_run(attempt.points().x_test, NO_DEVICE)
        return Entry(
            attempt.method, attempt.seed, among_others(experiment.predictor), experiment.rows
        )

    entries = [entry(attempt) for row in quantum for attempt in row.row.attempts]
    study.plan(entries, [study.series.options.shots or DEFAULT_SHOTS], jobs)
    outcomes = study.measure(records, jobs)
    return [
        _summary(row, [o for o in outcomes if o.entry.method == row.setup.method])
        for row in quantum
    ]


def _summary(row: ScoredRow, outcomes: Sequence[Outcome]) -> DeviceRow:
    results = {k: outcome.result for k, outcome in enumerate(outcomes) if outcome.result}
    errors = []
    for k, result in results.items():
        # A point with no surviving shot counts as a guess: leaving it out would flatter the method.
        guess = row.row.attempts[k].points().y_train.mean()
        errors.append(np.abs(np.nan_to_num(result.values, nan=guess) - row.targets[k]).sum())
    agreements = [result.agreement for result in results.values() if result.agreement.values]
    ran = [each.allowance for each in [outcomes[k] for k in results] or outcomes]
    # A paid study's models are those that it stored, which another release may have fitted.
    exact = [np.abs(result.exact - row.targets[k]).sum() for k, result in results.items()]
    bills = [outcome.bill for outcome in outcomes if outcome.bill is not None]
    return DeviceRow(
        row.setup.method,
        row.label,
        len(results),
        mean_of(exact or row.errors.sum(axis=1)),
        mean_of(errors),
        mean_of([agreement.distance for agreement in agreements]),
        mean_of([each.coverage for each in outcomes if each.coverage is not None]),
        mean_of([len(result.lost_rows) for result in results.values()]),
        mean_of([each.two_qubit_gates for each in ran if each.two_qubit_gates is not None]),
        mean_of([each.shots for each in ran if each.shots]),
        mean_of([float(each.price) for each in ran if each.price]),
        float(sum(bills)) if bills else None,
        " ".join(dict.fromkeys(each.status for each in outcomes if each.status != OK)),
    )
