"""What a study puts on a device, and the file in which a paid one keeps it."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, JsonValue, NonNegativeInt

from braket_evqkan.documents import Counting, Document, Matrix, Stored
from braket_evqkan.estimators.records import stored_predictor
from braket_evqkan.estimators.rivals.quantum import RivalChain
from braket_evqkan.runs.chain import Predictor
from braket_evqkan.runs.result import Rows
from braket_evqkan.runs.series import Part

OK = "ok"


class Entry(NamedTuple):
    """A fitted `method`, named with its size, and the rows that one `seed` holds out."""

    method: str
    seed: int
    predictor: Predictor
    rows: Rows
    fit_seconds: float = 0.0

    def at(self, shots: int) -> Part:
        return Part(self.predictor, self.rows, shots, self.method)


class Allowance(Stored):
    """The shots a row that an entry gets of one `budget`, or in `status` why it cannot run.

    `price` is what that is expected to cost as a run by itself; on an emulator, on the device
    which that stands for.
    """

    entry: NonNegativeInt
    budget: int
    status: str = OK
    shots: int | None = None
    price: Decimal | None = None
    two_qubit_gates: int | None = None


class _Entry(Stored):
    method: str
    seed: int
    fit_seconds: float
    kind: str
    model: dict[str, JsonValue]
    features: Matrix
    outside_range: list[bool]
    substituted: list[bool]
    positions: Counting


class StudyPlan(Document):
    """It is in the ledger before the first task is sent, so a repeat fits and plans nothing."""

    KIND, MAX_BYTES = "study plan", 2**32
    FIX = "Restore it from a copy, or pay for a new study."

    entries: Annotated[list[_Entry], Field(min_length=1)]
    allowances: list[Allowance]

    @classmethod
    def of(cls, entries: list[Entry], allowances: list[Allowance]) -> Self:
        stored = [
            _Entry.model_construct(
                method=method,
                seed=seed,
                fit_seconds=seconds,
                kind=predictor.KIND,
                model=predictor.stored(),
                features=rows.x,
                outside_range=rows.outside_range.tolist(),
                substituted=rows.substituted.tolist(),
                positions=rows.positions,
            )
            for method, seed, predictor, rows, seconds in entries
        ]
        return cls.model_construct(entries=stored, allowances=allowances)

    def unpack(self, path: Path) -> list[Entry]:
        entries = []
        for one in self.entries:
            flags = np.array(one.outside_range), np.array(one.substituted)
            rows = Rows(one.features, *flags, one.positions, len(one.features))
            predictor = among_others(stored_predictor(one.kind, one.model, path))
            entries.append(Entry(one.method, one.seed, predictor, rows, one.fit_seconds))
        return entries


def among_others(predictor: Predictor) -> Predictor:
    """Fit for a run with other predictors."""
    return RivalChain(predictor.file, True) if isinstance(predictor, RivalChain) else predictor
