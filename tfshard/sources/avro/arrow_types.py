"""Gives the Arrow type of each Avro type, and says which ones cannot be read."""

import pyarrow as pa

from tfshard.sources.avro.schema import AvroType
from tfshard.sources.avro.wire import MOST_LEVELS, least_bytes

DURATION = pa.struct([pa.field(n, pa.uint32(), False) for n in ("months", "days", "milliseconds")])

_MOST_DIGITS = 76  # of Arrow's widest decimal
_MOST_NULL_OVERSHOOT = 8
_PLAIN_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_LOGICAL_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
    ("string", "datetime"): pa.timestamp("us"),  # BigQuery's
}
_LOGICAL_FIXED_TYPES = {(16, "uuid"): pa.uuid(), (12, "duration"): DURATION}


class UnreadableTypeError(Exception):
    """A valid type has no Arrow type that records can hold. Its text follows "it has"."""


def arrow_field(name: str, type: AvroType, outer: tuple[AvroType, ...] = ()) -> pa.Field:
    """Returns the field for a type that lies within those of `outer`."""
    if type.kind != "union":
        return pa.field(name, _arrow_type(type, outer), type.kind == "null")
    branches = type.branches_with_values
    if not type.is_optional or any(branch.kind == "union" for branch in branches):
        kinds = [child.kind for child in type.children]
        raise UnreadableTypeError(f"a union of {', '.join(kinds[:6])}{', ...' * (len(kinds) > 6)}")
    if branches and branches[0].takes_no_bytes:
        raise UnreadableTypeError(f"an optional {branches[0].kind} that is always empty")
    return pa.field(name, _arrow_type(branches[0], outer) if branches else pa.null())


def _arrow_type(type: AvroType, outer: tuple[AvroType, ...]) -> pa.DataType:
    if type.kind not in ("record", "array", "map"):
        return _leaf_type(type)
    if type in outer:
        raise UnreadableTypeError("a type that contains itself")
    if len(outer) == MOST_LEVELS:
        raise UnreadableTypeError(f"types that nest deeper than {MOST_LEVELS} levels")
    outer = (*outer, type)
    if type.kind == "record":
        pairs = zip(type.names, type.children, strict=True)
        return pa.struct([arrow_field(name, child, outer) for name, child in pairs])
    (child,) = type.children
    if child.takes_no_bytes:  # a few bytes could then stand for any number of items
        raise UnreadableTypeError("an array whose items are always null or empty")
    item = arrow_field("item", child, outer)
    return pa.list_(item) if type.kind == "array" else pa.map_(*item.type)


def _leaf_type(type: AvroType) -> pa.DataType:
    """A logical type that is unknown or invalid is read as the type under it, as Avro demands."""
    logical = str(type.attributes.get("logicalType"))
    if type.kind == "fixed" and not type.size:
        raise UnreadableTypeError("a fixed of no bytes")
    if type.kind == "bytes" and logical == "big-decimal":
        raise UnreadableTypeError("a big-decimal, whose scale differs from value to value")
    if type.kind in ("bytes", "fixed") and logical == "decimal":
        match type.attributes.get("precision"), type.attributes.get("scale", 0):
            case int(precision), int(scale) if 0 <= scale <= precision > 0:
                return _decimal_type(precision, scale)
    if type.kind == "fixed":
        return _LOGICAL_FIXED_TYPES.get((type.size, logical), pa.binary(type.size))
    if type.attributes.get("adjust-to-utc") is False and logical.startswith("timestamp-"):
        logical = f"local-{logical}"  # Iceberg's way to say so
    return _LOGICAL_TYPES.get((type.kind, logical), _PLAIN_TYPES[type.kind])


def _decimal_type(precision: int, scale: int) -> pa.DataType:
    if scale > _MOST_DIGITS:
        raise UnreadableTypeError(f"a decimal with more than {_MOST_DIGITS} places")
    if precision <= 38:
        return pa.decimal128(precision, scale)
    # BigQuery's BIGNUMERIC declares 77 digits. A value that uses them all makes a bad row.
    return pa.decimal256(min(precision, _MOST_DIGITS), scale)


def slot_bytes(type: AvroType) -> int:
    """Returns the most memory that a value takes, even as a null, without its text and items."""
    if type.kind in ("record", "union"):
        return max(1, sum(map(slot_bytes, type.children)))
    if type.kind == "enum":
        return 4 + max((len(symbol.encode()) for symbol in type.names), default=0)
    if type.attributes.get("logicalType") == "decimal":
        return max(32, type.size)
    return {"null": 0, "fixed": type.size, "long": 8, "double": 8}.get(type.kind, 4)


def item_growth(type: AvroType) -> float:
    """Returns about the most memory that an encoded byte becomes in a type's arrays and maps."""
    growth = max(map(item_growth, type.children), default=1.0)
    if type.kind not in ("array", "map"):
        return growth
    (item,) = type.children
    least = least_bytes(item)
    if item.kind == "union":
        # A null is one byte. Reckoning with nothing but nulls would make batches of wide optional
        # records tiny, so such data may overshoot by a bounded factor.
        least = min(_MOST_NULL_OVERSHOOT, 1 + sum(map(least_bytes, item.children)))
    return max(growth, slot_bytes(item) / least)
