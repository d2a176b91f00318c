"""Users' tables in and out."""

from braket_evqkan.tables.columns import Column
from braket_evqkan.tables.names import name_rows
from braket_evqkan.tables.schema import Encoded, Schema

__all__ = ["Column", "Encoded", "Schema", "name_rows"]
