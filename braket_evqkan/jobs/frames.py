"""Tables as JSON that means the same under every version of pandas, to the last digit."""

from collections.abc import Mapping
from math import isinf
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.errors import InputError

MAX_CELLS = 20_000_000


def frame_to_json(frame: pd.DataFrame) -> dict[str, Any]:
    """Keep the cells, their types and an index of whole numbers, such as a file's line numbers."""
    if frame.size > MAX_CELLS:
        raise InputError(
            f"The table has {frame.size:,} cells, and a job takes at most {MAX_CELLS:,}. "
            "Submit it in parts."
        )
    numbered = frame.index.dtype.kind in "iu" and frame.index.is_unique
    index = frame.index if numbered else pd.RangeIndex(len(frame))
    return {
        "index": {"name": plain(index.name), "values": index.tolist()},
        "columns": [
            {"name": plain(name), **_column_to_json(cells)} for name, cells in frame.items()
        ],
        "reading": {name: frame.attrs.get(name) for name in ("decimal", "dates")},
    }


def frame_from_json(document: Mapping[str, Any]) -> pd.DataFrame:
    """
    >>> frame_from_json(frame_to_json(pd.DataFrame({"x": [0.5, None], "label": [3, 7]})))
         x  label
    0  0.5      3
    1  NaN      7
    """
    index = pd.Index(document["index"]["values"], dtype=int, name=document["index"]["name"])
    columns = document["columns"]
    frame = pd.DataFrame(dict(enumerate(map(_column_from_json, columns))), range(len(index)))
    frame.index, frame.columns = index, [column["name"] for column in columns]
    frame.attrs = dict(document["reading"])
    return frame


def plain(value: Any) -> Any:
    """A number, a truth value or None as it is, and anything else as its text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    is_json = value is None or isinstance(value, int | float)
    return value if is_json and not (isinstance(value, float) and isinf(value)) else str(value)


def _column_to_json(column: pd.Series) -> dict[str, Any]:
    kind = {"f": "number", "M": "date"}.get(column.dtype.kind, "mixed")
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind = "category"
    if (
        isinstance(column.dtype, np.dtype)
        and column.dtype.kind in "biuf"
        and np.isfinite(column).all()
    ):
        return {"kind": kind, "values": column.tolist()}
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return {"kind": kind, "values": [None if missing else plain(cell) for cell, missing in cells]}


def _column_from_json(column: Mapping[str, Any]) -> pd.Series:
    cells = pd.Series(column["values"], dtype=object)
    if column["kind"] == "number":
        return cells.astype(float)
    if column["kind"] == "date":
        return pd.to_datetime(cells, format="ISO8601", utc=True)
    if column["kind"] == "category":
        return cells.astype("category")
    # Beside a missing cell, whole numbers would become floats.
    return cells if cells.isna().any() else cells.infer_objects()
