"""Takes apart the Python lists and dicts of rows that have no schema."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfshard.reader.values.arrays import Array
from tfshard.reader.values.padding import NULL_LENGTH


def unnested(values: list[Any]) -> tuple[list[Any], Array, list[Array]]:
    """The items inside nested lists, their places in a padded array, and each level's lengths."""
    filled, lengths = np.ones(len(values), np.bool_), []
    while _are(list, values):
        sizes = np.zeros(filled.shape, np.int64)
        sizes[filled] = [NULL_LENGTH if items is None else len(items) for items in values]
        lengths.append(sizes)
        filled = np.arange(sizes.max(initial=0)) < sizes[..., None]
        values = [item for items in values for item in items or ()]
    return values, filled, lengths


def is_void(values: list[Any]) -> bool:
    """Whether there is nothing but nulls and empty lists."""
    return all(item is None for item in unnested(values)[0])


def field_values(columns: Mapping[str, list[Any]]) -> dict[str, tuple[str, list[Any]]]:
    """For each innermost field of the dicts in these columns, its column and each row's value."""
    fields: dict[str, tuple[str, list[Any]]] = {}
    for parent, values in columns.items():
        for name, below in _fields(parent, values):
            while name in columns or name in fields:
                name += "_"
            fields[name] = parent, below
    return fields


def _fields(name: str, values: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    items = unnested(values)[0]
    if not _are(dict, items):
        return
    for key in dict.fromkeys(key for item in items for key in item or ()):
        below = [_field(value, key) for value in values]
        yield from list(_fields(f"{name}/{key}", below)) or [(f"{name}/{key}", below)]


def _field(value: Any, key: Any) -> Any:
    if isinstance(value, list):
        return [_field(item, key) for item in value]
    return None if value is None else value.get(key)


def _are(kind: type, values: list[Any]) -> bool:
    """Whether those that are not null are all of this kind, and there is one."""
    present = [value for value in values if value is not None]
    return bool(present) and all(isinstance(value, kind) for value in present)
