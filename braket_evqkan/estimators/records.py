"""Analysing a run's record again, offline."""

from pathlib import Path

from braket_evqkan.errors import InputError
from braket_evqkan.estimators.own_circuits import CircuitOutlines, OwnCircuits
from braket_evqkan.estimators.rivals.on_tables import ScaledRival
from braket_evqkan.estimators.rivals.quantum import RivalChain, RivalFile
from braket_evqkan.files import PathLike
from braket_evqkan.model.file import ModelFile
from braket_evqkan.model.predictor import ModelPredictor
from braket_evqkan.runs.chain import Predictor
from braket_evqkan.runs.record import RunRecord
from braket_evqkan.runs.result import RunResult


def analyse_record(path: PathLike) -> RunResult:
    """Compute a run's result again from the counts in its record, with no device and no cost.

    Args:
        path: A file that `run` or `run_circuits` wrote, on request or into the ledger.

    Returns:
        The result, whose `comparison()` sets the exact, raw and mitigated values side by side.
    """
    record = RunRecord.read(path)
    predictor = predictor_of(record, path)
    try:
        result = record.analyse(predictor)
    except InputError as error:  # The decoder refuses counts that do not fit their circuits.
        raise InputError(f"{path} is damaged ({error}). {record.FIX}") from error
    result.record_path = Path(path)
    return result


def predictor_of(record: RunRecord, path: PathLike) -> Predictor:
    """What was run, from the record that was read at `path`."""
    if record.kind == OwnCircuits.KIND:
        return OwnCircuits(CircuitOutlines.parse(record.model, path), record.all_features)
    return stored_predictor(record.kind, record.model, path)


def stored_predictor(kind: str, model: object, path: PathLike) -> Predictor:
    """A model or a rival from its `KIND` and from what its `stored` gave, as read at `path`."""
    if kind == RivalChain.KIND:
        return RivalChain(RivalFile.parse(model, path))
    if kind == ScaledRival.KIND:
        return ScaledRival.parse(model, path)
    return ModelPredictor(ModelFile.parse(model, path).model)
