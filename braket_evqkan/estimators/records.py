"""Analysing a run's record again, offline."""

from pathlib import Path

from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike
from braket_evqkan.runs.record import RunRecord
from braket_evqkan.runs.result import RunResult


def analyse_record(path: PathLike) -> RunResult:
    """Compute a run's result again from the counts in its record, with no device and no cost.

    Args:
        path: A file that `run` wrote, on request or into the ledger.

    Returns:
        The result, whose `comparison()` sets the exact, raw and mitigated values side by side.
    """
    record = RunRecord.read(path)
    try:
        result = record.analyse()
    except InputError as error:  # The decoder refuses counts that do not fit their circuits.
        raise InputError(f"{path} is damaged ({error}). {record.FIX}") from error
    result.record_path = Path(path)
    return result
