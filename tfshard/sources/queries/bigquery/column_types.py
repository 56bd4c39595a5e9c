"""Gives BigQuery's columns their Arrow types, and fits the arrays that it sends to them.

The types come from a table's metadata or a query's dry run, and not from a read session, so that
they are known before anything is paid for.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.queries.intervals import INTERVAL, interval_parts

Column = Mapping[str, Any]  # a TableFieldSchema of BigQuery's REST API

_TYPES = {
    "BOOL": pa.bool_(),
    "BOOLEAN": pa.bool_(),
    "BYTES": pa.binary(),
    "DATE": pa.date32(),
    "DATETIME": pa.timestamp("us"),
    "FLOAT": pa.float64(),
    "FLOAT64": pa.float64(),
    "GEOGRAPHY": pa.string(),  # as WKT
    "INT64": pa.int64(),
    "INTEGER": pa.int64(),
    "INTERVAL": INTERVAL,
    "JSON": pa.json_(),
    "STRING": pa.string(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
}
_DECIMALS = {"NUMERIC": (pa.decimal128, 38, 9), "BIGNUMERIC": (pa.decimal256, 76, 38)}
_MICROSECOND_DIGITS = 6


class UnexpectedTypeError(Exception):
    """An array cannot be made into the type that its column was declared with."""


class TooManyDigitsError(Exception):
    """A BIGNUMERIC has 77 digits, which is one more than an Arrow decimal may have."""


def arrow_schema(columns: Sequence[Column], url: str) -> pa.Schema:
    """Raises DataError for a column that would not arrive whole."""
    return pa.schema(
        pa.field(c["name"], _arrow_type(c, c["name"], url), c.get("mode") != "REQUIRED")
        for c in columns
    )


def _arrow_type(column: Column, path: str, url: str) -> pa.DataType:
    item = _item_type(column, path, url)
    return pa.list_(item) if column.get("mode") == "REPEATED" else item


def _item_type(column: Column, path: str, url: str) -> pa.DataType:
    kind = column["type"].upper()
    if kind in ("RECORD", "STRUCT"):
        fields = column.get("fields", ())
        return pa.struct((f["name"], _arrow_type(f, f"{path}.{f['name']}", url)) for f in fields)
    if kind == "RANGE":
        bound = _item_type(column["rangeElementType"], path, url)
        return pa.struct([("start", bound), ("end", bound)])
    if kind in _DECIMALS:
        decimal, precision, scale = _DECIMALS[kind]
        if column.get("precision"):
            return decimal(int(column["precision"]), int(column.get("scale") or 0))
        return decimal(precision, scale)
    if int(column.get("timestampPrecision") or 0) > _MICROSECOND_DIGITS:
        kind = f"TIMESTAMP({column['timestampPrecision']})"  # which would be cut to microseconds
    if kind not in _TYPES:
        raise DataError(
            f"{url}, column {quoted(path)}: its type, {quoted(kind)}, cannot be read exactly. "
            "Leave it out with --columns, or cast it to STRING in a --query."
        )
    return _TYPES[kind]


def fitted(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Returns the same values as `wanted`, or raises one of the two errors above.

    Arrow's cast would also parse text, and fill a struct's missing fields with nulls.
    """
    found = array.type
    if pa.types.is_list(found) and pa.types.is_list(wanted):
        items = fitted(array.values, wanted.value_type)
        return pa.Array.from_buffers(
            wanted, len(array), array.buffers()[:2], offset=array.offset, children=[items]
        )
    if pa.types.is_struct(found) and pa.types.is_struct(wanted) and found.names == wanted.names:
        # `flatten` makes the fields of a null struct null, whatever the server has put there.
        fields = [fitted(part, f.type) for part, f in zip(array.flatten(), wanted, strict=True)]
        return pa.StructArray.from_arrays(fields, fields=list(wanted), mask=array.is_null())
    if pa.types.is_decimal256(found):
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:
            raise TooManyDigitsError from None
    if found == wanted:
        return array
    if found == pa.month_day_nano_interval() and wanted == INTERVAL:
        return interval_parts(array)
    if found == pa.string() and wanted == pa.json_():
        return pa.ExtensionArray.from_storage(wanted, array)
    if _are_decimals(found, wanted) or _are_zoned_times(found, wanted):
        try:
            return array.cast(wanted)
        except pa.ArrowInvalid:  # it would lose digits
            raise UnexpectedTypeError from None
    raise UnexpectedTypeError


def _are_decimals(*types: pa.DataType) -> bool:
    return all(map(pa.types.is_decimal, types))


def _are_zoned_times(*types: pa.DataType) -> bool:
    return all(pa.types.is_timestamp(t) and t.tz for t in types)
