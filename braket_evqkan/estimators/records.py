"""A model's run records: writing one, and analysing one again offline."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from braket_evqkan.errors import InputError
from braket_evqkan.estimators import reporting
from braket_evqkan.estimators.reporting import Rows
from braket_evqkan.files import PathLike
from braket_evqkan.runs.circuit_meter import Bench
from braket_evqkan.runs.execution import Execution
from braket_evqkan.runs.record import read_record, replay, write_record
from braket_evqkan.runs.result import RunResult
from braket_evqkan.runs.rounds import chunks


def save_record(
    path: PathLike, model: Any, rows: Rows, bench: Bench, execution: Execution, result: RunResult
) -> None:
    """Write the record of a finished run, and note its place in `result`."""
    reported = result.comparison().to_json(orient="split", double_precision=15, default_handler=str)
    about = {
        "options": asdict(bench.options),
        "receipt": result.receipt,
        "model_sha256": model.fingerprint(),
        "notes": result.notes,
        "reported": json.loads(reported),
        "model": model.to_json(),
        "table_rows": rows.total,
        "positions": rows.positions.tolist(),
        "outside_range": rows.outside_range.tolist(),
        "substituted": rows.substituted.tolist(),
    }
    write_record(path, execution, bench.profile, about)
    result.record_path = Path(path)


def analyse_record(path: PathLike) -> RunResult:
    """Compute a run's result again from the counts in its record, with no device and no cost.

    `.comparison()` sets the exact, raw and mitigated values side by side.
    """
    from braket_evqkan.estimators.loading import from_json  # The estimators import this module.

    record = read_record(path)
    try:
        model = from_json(record["model"])
        execution = replay(record, model.networks_)
        flags = np.array([record["outside_range"], record["substituted"]], dtype=bool)
        outside, substituted = flags.reshape(2, len(execution.x))
        positions = np.array(record["positions"], dtype=int).reshape(len(execution.x))
        rows = Rows(execution.x, outside, substituted, positions, record["table_rows"])
        parts = execution.estimates(chunks(model.networks_, len(rows.x)))
        result = reporting.collect(model, model.networks_, rows, record["device"]["name"], parts)
        result.notes, result.receipt = list(record["notes"]), record["receipt"]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is a damaged run record ({type(error).__name__}: {error}). "
            "Restore it from a copy."
        ) from error
    result.record_path = Path(path)
    return result
