"""Turns a Delta table's schema into Arrow's, with the names or ids under which files store it."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.lake.stored_fields import NEEDS_FIELD_IDS
from tfshard.sources.lake.table import FIELD_ID, STORED_NAMES

DeltaField = Mapping[str, Any]  # as in the log's JSON

_PRIMITIVES = {
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "date": pa.date32(),
    "double": pa.float64(),
    "float": pa.float32(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "short": pa.int16(),
    "string": pa.string(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}
_DECIMAL = re.compile(r"decimal\((\d+), ?(\d+)\)")
_IDS_ADVICE = b"Its table maps columns by id, so rewrite the file with the table's own tools."


def arrow_schema(fields: Sequence[DeltaField], mapping: str, place: str) -> pa.Schema:
    """Returns a table's columns. `mapping` is its column mapping mode: none, name or id."""

    def field_of(field: DeltaField, above: str) -> pa.Field:
        path, metadata = above + field["name"], {}
        if mapping != "none":
            metadata[STORED_NAMES] = json.dumps([stored_name(field, mapping)])
        if mapping == "id":
            metadata[FIELD_ID] = str(field["metadata"]["delta.columnMapping.id"])
        return pa.field(field["name"], type_of(field["type"], path), field["nullable"], metadata)

    def type_of(type: Any, path: str) -> pa.DataType:
        match type:
            case {"type": "struct"}:
                return pa.struct([field_of(field, f"{path}.") for field in type["fields"]])
            case {"type": "array"}:
                items = type_of(type["elementType"], path)
                return pa.list_(pa.field("element", items, type["containsNull"]))
            case {"type": "map"}:
                values = type_of(type["valueType"], path)
                keys = type_of(type["keyType"], path)
                return pa.map_(keys, pa.field("value", values, type["valueContainsNull"]))
            case str() if type in _PRIMITIVES:
                return _PRIMITIVES[type]
            case str() if decimal := _DECIMAL.fullmatch(type):
                return pa.decimal128(int(decimal[1]), int(decimal[2]))
        raise DataError(
            f"{place}, column {quoted(path)}: the Delta type {quoted(type)} is not supported. "
            "Export the table with that column cast to text, or without it."
        )

    metadata = {NEEDS_FIELD_IDS: _IDS_ADVICE} if mapping == "id" else None
    return pa.schema([field_of(field, "") for field in fields], metadata)


def stored_name(field: DeltaField, mapping: str) -> str:
    """Returns the name that a field has in data files and in the log's statistics."""
    name: str = field["name"]
    return name if mapping == "none" else field["metadata"]["delta.columnMapping.physicalName"]


def was_widened(field: DeltaField) -> bool:
    return "delta.typeChanges" in field["metadata"]
