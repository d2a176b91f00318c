"""A table as JSON, to the last digit, as a job is sent it and returns it."""

import json
from math import isinf
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import JsonValue, model_validator

from braket_evqkan.documents import Stored
from braket_evqkan.errors import InputError

MAX_CELLS = 20_000_000


class _StoredColumn(Stored):
    name: str | int | float | None
    kind: Literal["number", "date", "category", "mixed"]
    values: list[Any]

    @classmethod
    def of(cls, name: object, column: pd.Series) -> Self:
        kind: Any = {"f": "number", "M": "date"}.get(column.dtype.kind, "mixed")
        if isinstance(column.dtype, pd.CategoricalDtype):
            kind = "category"
        values, numeric = column.tolist(), isinstance(column.dtype, np.dtype)
        if not (numeric and column.dtype.kind in "biuf" and np.isfinite(column).all()):
            cells = zip(values, column.isna().tolist(), strict=True)
            values = [None if missing else as_json(cell) for cell, missing in cells]
        return cls(name=as_json(name), kind=kind, values=values)

    def to_series(self) -> pd.Series:
        cells = pd.Series(self.values, dtype=object)
        if self.kind == "number":
            return cells.astype(float)
        if self.kind == "date":
            return pd.to_datetime(cells, format="ISO8601", utc=True)
        if self.kind == "category":
            return cells.astype("category")
        # Beside a missing cell, whole numbers would become floats.
        return cells if cells.isna().any() else cells.infer_objects()


class _StoredIndex(Stored):
    name: str | int | float | None
    values: list[int]


class StoredTable(Stored):
    """A table as JSON that means the same under every version of pandas, to the last digit.

    `reading` says how its file was read. `array` marks a table that was given without names, and
    `flat` one that had a single axis.

    >>> StoredTable.of(pd.DataFrame({"x": [0.5, None], "label": [3, 7]})).to_frame()
         x  label
    0  0.5      3
    1  NaN      7
    """

    index: _StoredIndex
    columns: list[_StoredColumn]
    reading: dict[str, JsonValue]
    array: bool = False
    flat: bool = False

    @model_validator(mode="after")
    def _is_rectangular(self) -> Self:
        if any(len(column.values) != len(self.index.values) for column in self.columns):
            raise ValueError("its columns differ in length")
        return self

    @classmethod
    def of(cls, table: pd.DataFrame | pd.Series | ArrayLike) -> Self:
        """Keep the cells, their types and an index of whole numbers, such as a file's lines."""
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
        if frame.size > MAX_CELLS:
            raise InputError(
                f"The table has {frame.size:,} cells, and a job takes at most {MAX_CELLS:,}. "
                "Submit it in parts."
            )
        numbered = frame.index.dtype.kind in "iu" and frame.index.is_unique
        index = frame.index if numbered else pd.RangeIndex(len(frame))
        reading = {name: frame.attrs.get(name) for name in ("decimal", "dates", "missing", "width")}
        return cls(
            index=_StoredIndex(name=as_json(index.name), values=index.tolist()),
            columns=[_StoredColumn.of(name, cells) for name, cells in frame.items()],
            reading=json.loads(json.dumps({name: how for name, how in reading.items() if how})),
            array=not isinstance(table, pd.DataFrame | pd.Series),
            flat=np.ndim(table) == 1,
        )

    def to_frame(self) -> pd.DataFrame:
        index = pd.Index(self.index.values, dtype=int, name=self.index.name)
        cells = {number: column.to_series() for number, column in enumerate(self.columns)}
        frame = pd.DataFrame(cells, range(len(index)))
        frame.index, frame.columns = index, [column.name for column in self.columns]
        frame.attrs = dict(self.reading)
        return frame

    def as_given(self) -> pd.DataFrame | pd.Series | np.ndarray:
        table = self.to_frame().iloc[:, 0] if self.flat else self.to_frame()
        return table.to_numpy().copy() if self.array else table


def as_json(value: Any) -> Any:
    """A number, a truth value or None as it is, and anything else as its text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    is_json = value is None or isinstance(value, int | float)
    return value if is_json and not (isinstance(value, float) and isinf(value)) else str(value)
