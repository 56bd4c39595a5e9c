"""Parses an Avro schema into types whose references by name are resolved."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfshard.errors import quoted
from tfshard.sources.avro.container import DamageError

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_UNNAMED_COLUMN = "value"  # as Spark calls it


@dataclass(eq=False, repr=False)
class AvroType:
    """One type of a schema. A recursive type is among its own descendants.

    A map has one child, a record of a key and a value, since it is encoded as an array of those.
    """

    kind: str  # a primitive's name, or record, enum, fixed, array, map or union
    children: list["AvroType"] = field(default_factory=list)  # fields, items or branches
    names: list[str] = field(default_factory=list)  # of a record's fields or an enum's symbols
    size: int = 0  # of a fixed
    attributes: Mapping[str, Any] = field(default_factory=dict)  # such as logicalType
    takes_no_bytes: bool = False  # such as null, or a record of nothing else

    @property
    def branches_with_values(self) -> list["AvroType"]:
        """A union's branches other than null."""
        return [child for child in self.children if child.kind != "null"]

    @property
    def is_optional(self) -> bool:
        """Whether it is a union of at most null and one other type, and so is read as that type."""
        return self.kind == "union" and len(self.children) <= 2 > len(self.branches_with_values)


def parse_columns(text: bytes) -> dict[str, AvroType]:
    """Returns a schema's columns: a record's fields, or any other type as the one column."""
    try:
        root = _parse(json.loads(text), "", {})
    except RecursionError:
        raise DamageError("its schema nests too deeply") from None
    except ValueError:
        raise DamageError("its schema is not valid JSON in UTF-8") from None
    if root.kind != "record":
        return {_UNNAMED_COLUMN: root}
    return dict(zip(root.names, root.children, strict=True))


def _parse(schema: Any, namespace: str, named: dict[str, AvroType]) -> AvroType:
    match schema:
        case str() if schema in PRIMITIVES:
            return AvroType(schema, takes_no_bytes=schema == "null")
        case str():
            if found := named.get(_full_name(schema, namespace)) or named.get(schema):
                return found
            raise DamageError(f"its schema has the unknown type {quoted(schema)}")
        case [_, *_]:
            return AvroType("union", [_parse(branch, namespace, named) for branch in schema])
        case {"type": "array", "items": items}:
            return AvroType("array", [_parse(items, namespace, named)])
        case {"type": "map", "values": values}:
            parts = [AvroType("string"), _parse(values, namespace, named)]
            return AvroType("map", [AvroType("record", parts, ["key", "value"])])
        case {"type": "record" | "error" | "enum" | "fixed", "name": str()}:
            return _parse_named(schema, namespace, named)
        case {"type": str(kind)} if kind in PRIMITIVES:
            return AvroType(kind, attributes=schema, takes_no_bytes=kind == "null")
        case {"type": inner}:
            return _parse(inner, namespace, named)
    raise _invalid(schema)


def _parse_named(schema: dict[str, Any], namespace: str, named: dict[str, AvroType]) -> AvroType:
    name = _full_name(schema["name"], schema.get("namespace", namespace) or "")
    # It is known before its fields are parsed, as they may refer to it.
    parsed = named[name] = AvroType(schema["type"], attributes=schema)
    match schema:
        case {"type": "fixed", "size": int(size)} if size >= 0:
            parsed.size, parsed.takes_no_bytes = int(size), size == 0
        case {"type": "enum", "symbols": [*symbols]}:
            parsed.names = [_checked_name(symbol) for symbol in symbols]
        case {"type": "record" | "error", "fields": [*fields]}:
            parsed.kind = "record"
            for each in fields:
                if not isinstance(each, dict) or not each.keys() >= {"name", "type"}:
                    raise _invalid(each)
                parsed.names.append(_checked_name(each["name"]))
                parsed.children.append(_parse(each["type"], name.rpartition(".")[0], named))
            if len(set(parsed.names)) < len(fields):
                raise DamageError(f"two fields of its record {quoted(name)} have one name")
            parsed.takes_no_bytes = all(child.takes_no_bytes for child in parsed.children)
        case _:
            raise _invalid(schema)
    return parsed


def _full_name(name: str, namespace: object) -> str:
    return name if "." in name or not namespace else f"{namespace}.{name}"


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise _invalid(name)
    name.encode()  # JSON can spell half a surrogate pair, which Arrow cannot
    return name


def _invalid(part: object) -> DamageError:
    return DamageError(f"its schema is not valid at {quoted(json.dumps(part))}")
