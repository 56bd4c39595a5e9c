"""Makes the schemas that the library is given: the same bytes, in the plainest types.

Polars changes some logical types and panics at others, so it meets none. Text is bytes, an enum or
a boolean is an int, a map is an array of records, and what takes no bytes is left out of its
record. `tfshard.sources.avro.values` restores the true types.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tfshard.sources.avro.container import encode_long
from tfshard.sources.avro.schema import AvroType

WireSchema = Any  # as JSON has it

# The library's JSON parser stops at 128 levels, and one of ours takes up to four of those.
MOST_LEVELS = 30

_PLAINER = {"string": "bytes", "enum": "int", "boolean": "int"}
_FIXED_BYTES_PER_TYPE = 256
_UNLIKELY_BYTES = bytes.fromhex("d73a9c419e5b2cc6")  # no NaN, which would not equal itself
_UNLIKELY_VALUES = {
    "null": b"",
    "int": encode_long(0x5B2C_9E37),
    "long": encode_long(0x5B2C_9E37_419C_3AD7),
    "float": _UNLIKELY_BYTES[:4],
    "double": _UNLIKELY_BYTES,
    "bytes": encode_long(len(_UNLIKELY_BYTES)) + _UNLIKELY_BYTES,
}


def field_name(number: int) -> str:
    """Names a record's field on the wire, where a user's name might be refused or be a pattern."""
    return f"f{number}"


def wire_record(fields: Mapping[int, WireSchema], name: str) -> WireSchema:
    listed = [{"name": field_name(number), "type": type} for number, type in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def wire_schema(type: AvroType, levels: int, names: Iterator[str]) -> WireSchema:
    """Writes a type out in full, to a depth of `levels`. A value that nests deeper will fail."""
    if type.kind == "fixed":
        return {"type": "fixed", "name": next(names), "size": type.size}
    if not type.children and type.kind != "record":
        return _PLAINER.get(type.kind, type.kind)
    if type.is_optional and not any(child.kind == "union" for child in type.children):
        branches = [wire_schema(child, levels, names) for child in type.children]
        # The library takes a union for a nullable type only if it has both branches.
        return [*branches, "int" if branches == ["null"] else "null"][:2]
    if levels == 0:
        return wire_record({0: []}, next(names))  # no value is valid for a union of nothing
    parts = {
        number: wire_schema(child, levels - 1, names)
        for number, child in enumerate(type.children)
        if type.kind != "record" or not child.takes_no_bytes
    }
    if type.kind == "record":
        return wire_record(parts, next(names))
    if type.kind == "union":  # records keep apart the branches that are alike on the wire
        return [wire_record({0: part}, next(names)) for part in parts.values()]
    return {"type": "array", "items": parts[0]}


def written_size(type: AvroType, levels: int, known: dict[tuple[AvroType, int], int]) -> int:
    """Returns about how many types `wire_schema` would write. A long fixed counts as many.

    References by name let a short schema stand for billions, so `known` remembers the results.
    """
    if (type, levels) not in known:
        is_free = type.is_optional and not any(child.kind == "union" for child in type.children)
        left = levels if is_free else levels - 1
        within = sum(written_size(child, left, known) for child in type.children if left >= 0)
        known[type, levels] = 1 + type.size // _FIXED_BYTES_PER_TYPE + within
    return known[type, levels]


def unlikely_value(schema: WireSchema) -> bytes | None:
    """Returns the encoding of a value that real data is unlikely to hold, or None if none fits."""
    match schema:
        case str():
            return _UNLIKELY_VALUES[schema]
        case [*branches]:
            for number, branch in sorted(enumerate(branches), key=lambda pair: pair[1] == "null"):
                if (value := unlikely_value(branch)) is not None:
                    return encode_long(number) + value
            return None
        case {"type": "fixed", "size": int(size)}:
            return (_UNLIKELY_BYTES * (size // len(_UNLIKELY_BYTES) + 1))[:size]
        case {"type": "array", "items": items}:
            item = unlikely_value(items)
            return (encode_long(1) + item if item else b"") + encode_long(0)
    values = [unlikely_value(each["type"]) for each in schema["fields"]]
    return None if None in values else b"".join(filter(None, values))


def least_bytes(type: AvroType) -> int:
    """Returns a lower bound for the bytes of one value. The type must not be recursive."""
    if type.kind == "record":
        return sum(map(least_bytes, type.children))
    return {"null": 0, "fixed": type.size, "float": 4, "double": 8}.get(type.kind, 1)
