"""Takes apart the Python lists and dicts of rows that have no schema."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfshard.reader.values.padding import NULL_LENGTH, PaddedGrid
from tfshard.schemas.schema import unused_name


def unnested(values: list[Any]) -> tuple[list[Any], PaddedGrid]:
    """Returns the items inside nested lists, and their places in a padded array."""
    grid = PaddedGrid(np.ones(len(values), np.bool_))
    while are_all(list, values):
        counts = np.array([NULL_LENGTH if items is None else len(items) for items in values])
        grid.add_lists(counts, counts == NULL_LENGTH)
        values = [item for items in values for item in items or ()]
    return values, grid


def has_no_items(values: list[Any]) -> bool:
    """Returns whether the values hold nothing but nulls and empty lists."""
    return all(item is None for item in unnested(values)[0])


def field_values(columns: Mapping[str, list[Any]]) -> dict[str, tuple[str, list[Any]]]:
    """Returns each innermost field of the dicts in these columns: its column, and its values."""
    fields: dict[str, tuple[str, list[Any]]] = {}
    taken = set(columns)
    for parent, values in columns.items():
        for wanted, below in _fields(parent, values):
            taken.add(name := unused_name(wanted, taken))
            fields[name] = parent, below
    return fields


def _fields(name: str, values: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    items = unnested(values)[0]
    if not are_all(dict, items):
        return
    for key in dict.fromkeys(key for item in items for key in item or ()):
        below = [_field(value, key) for value in values]
        yield from list(_fields(f"{name}/{key}", below)) or [(f"{name}/{key}", below)]


def _field(value: Any, key: Any) -> Any:
    if isinstance(value, list):
        return [_field(item, key) for item in value]
    return None if value is None else value.get(key)


def are_all(kind: Any, values: list[Any]) -> bool:
    """Returns whether there is a value that is not None, and all such values are of this kind."""
    present = [value for value in values if value is not None]
    return bool(present) and all(isinstance(value, kind) for value in present)
