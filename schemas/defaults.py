"""Turns the default that a schema file gives into a value of its feature's type."""

from typing import Any

import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.schemas import casting
from tfshard.schemas.label_mapping import numbered_default
from tfshard.schemas.schema import Feature
from tfshard.schemas.schema_file import Entry
from tfshard.schemas.tensors import is_list
from tfshard.schemas.type_names import type_name


def default_scalar(entry: Entry, feature: Feature) -> Any:
    if pa.types.is_null(feature.type):
        raise UsageError(
            f"feature {quoted(entry.name)}: the input has no value that tells its type. "
            "Give it a type beside its default."
        )
    try:
        default = numbered_default(entry.default, feature)
        written = pa.array([_respell_default(default, feature.type)])
        return casting.cast(written, feature.type)[0]
    except casting.CAST_ERRORS:
        raise UsageError(
            f"feature {quoted(entry.name)}: its default, {quoted(entry.default)}, is not "
            f"{type_name(feature.type)}. Correct the schema file."
        ) from None


def _respell_default(value: Any, type: pa.DataType) -> Any:
    """Respells the values that YAML and Arrow write differently: `no`, `.nan` and maps."""
    if isinstance(value, str) and pa.types.is_boolean(type):
        words = {"yes": "true", "on": "true", "no": "false", "off": "false"}
        return words.get(value.lower(), value)
    if isinstance(value, str) and pa.types.is_floating(type):
        return value.lower().replace(".nan", "nan").replace(".inf", "inf")
    if isinstance(value, list) and is_list(type):
        return [_respell_default(item, type.value_type) for item in value]
    if isinstance(value, dict) and pa.types.is_map(type):
        key, item = type.key_field.name, type.item_field.name
        return [{key: k, item: _respell_default(v, type.item_type)} for k, v in value.items()]
    if isinstance(value, dict) and pa.types.is_struct(type):
        types = {field.name: field.type for field in type}
        if not value.keys() <= types.keys():
            raise pa.ArrowInvalid("no such field")
        return {name: _respell_default(item, types[name]) for name, item in value.items()}
    return value
