"""Users' tables, in and out."""

from braket_evqkan.tables.columns import Column
from braket_evqkan.tables.names import name_rows
from braket_evqkan.tables.reading import read_table
from braket_evqkan.tables.schema import Encoded, Schema
from braket_evqkan.tables.writing import check_table_output, write_table

__all__ = [
    "Column",
    "Encoded",
    "Schema",
    "check_table_output",
    "name_rows",
    "read_table",
    "write_table",
]
