"""Gives an Iceberg schema, and values of its types, in Arrow.

pyiceberg's own conversion loads much more of pyarrow, and its large types would have to be cast
from what Parquet files hold.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.table.name_mapping import MappedField, NameMapping

from tfshard.errors import DataError, quoted
from tfshard.schemas.widening import plain_type
from tfshard.sources.lake.stored_fields import INITIAL_DEFAULT, NEEDS_FIELD_IDS, packed_default
from tfshard.sources.lake.table import FIELD_ID, STORED_NAMES

_ARROW_TYPES: dict[type, pa.DataType] = {
    types.BooleanType: pa.bool_(),
    types.IntegerType: pa.int32(),
    types.LongType: pa.int64(),
    types.FloatType: pa.float32(),
    types.DoubleType: pa.float64(),
    types.DateType: pa.date32(),
    types.TimeType: pa.time64("us"),
    types.TimestampType: pa.timestamp("us"),
    types.TimestamptzType: pa.timestamp("us", "UTC"),
    types.TimestampNanoType: pa.timestamp("ns"),
    types.TimestamptzNanoType: pa.timestamp("ns", "UTC"),
    types.StringType: pa.string(),
    types.UUIDType: pa.uuid(),
    types.BinaryType: pa.binary(),
    types.GeometryType: pa.binary(),  # as WKB
    types.GeographyType: pa.binary(),
    types.UnknownType: pa.null(),
}
_MAPPING_ADVICE = (
    "Its Iceberg table has no name mapping either, so nothing tells which column is which. Set the "
    "table's property schema.name-mapping.default."
)


def arrow_schema(schema: Schema, mapping: NameMapping | None, owner: str) -> pa.Schema:
    """Returns the columns, with the metadata by which they are found in a data file."""
    names = dict(_names_by_id(mapping or ()))

    def arrow_field(field: types.NestedField) -> pa.Field:
        type = arrow_type(field)
        metadata = {
            FIELD_ID: str(field.field_id).encode(),
            STORED_NAMES: json.dumps(names.get(field.field_id, [])).encode(),
        }
        if field.initial_default is not None:
            metadata[INITIAL_DEFAULT] = packed_default(
                arrow_values([field.initial_default], type)[0]
            )
        return pa.field(field.name, type, not field.required, metadata)

    def arrow_type(field: types.NestedField) -> pa.DataType:
        own = field.field_type
        if isinstance(own, types.StructType):
            return pa.struct(map(arrow_field, own.fields))
        if isinstance(own, types.ListType):
            return pa.list_(arrow_field(own.element_field))
        if isinstance(own, types.MapType):
            return pa.map_(arrow_field(own.key_field), arrow_field(own.value_field))
        if isinstance(own, types.DecimalType):
            return pa.decimal128(own.precision, own.scale)
        if isinstance(own, types.FixedType):
            return pa.binary(len(own))
        if type(own) not in _ARROW_TYPES:
            raise DataError(
                f"{owner}, column {quoted(field.name)}: the Iceberg type {own} is not read. Export "
                "the columns that you need to another table."
            )
        return _ARROW_TYPES[type(own)]

    metadata = None if mapping else {NEEDS_FIELD_IDS: _MAPPING_ADVICE}
    return pa.schema(map(arrow_field, schema.fields), metadata)


def arrow_values(values: Sequence[Any], type: pa.DataType) -> pa.Array:
    """Returns values as pyiceberg gives them, in the plain form of their column's type."""
    return pa.array([v.bytes if isinstance(v, UUID) else v for v in values], plain_type(type))


def _names_by_id(fields: Iterable[MappedField]) -> Iterator[tuple[int | None, list[str]]]:
    for field in fields:
        yield field.field_id, field.names
        yield from _names_by_id(field.fields)
