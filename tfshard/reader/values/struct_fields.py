"""Makes each field of a struct a column of its own, with the lists around and inside it."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from tfshard.codec.buffers import validity_of
from tfshard.codec.lists import nest, unnest
from tfshard.reader.values.arrays import leaf_type
from tfshard.schemas import Feature, Schema
from tfshard.schemas.schema import unused_name
from tfshard.schemas.tensors import is_list


@dataclass(frozen=True)
class StructField:
    parent: str  # the feature that holds it
    column: Feature  # named `parent/child`, as in `tfshard.tensorflow`
    path: tuple[str, ...]  # which field to take of each struct on the way

    def values(self, parent: pa.Array) -> pa.Array:
        """Returns the field's column, which is null wherever a struct around it is."""
        return _project(parent, self.path)


def struct_fields(schema: Schema, taken: list[str]) -> list[StructField]:
    """Returns the innermost fields of all structs, with names that are not `taken`."""
    fields, names = [], set(taken)
    for feature in schema:
        if feature.tensor or not pa.types.is_struct(leaf_type(feature.type)[0]):
            continue
        for wanted, type, path in _leaves(feature.name, feature.type):
            name = unused_name(wanted, names)
            names.add(name)
            fields.append(StructField(feature.name, Feature(name, type), path))
    return fields


def _leaves(name: str, type: pa.DataType) -> Iterator[tuple[str, pa.DataType, tuple[str, ...]]]:
    if pa.types.is_struct(type):
        for field in type:
            for below, leaf, path in _leaves(f"{name}/{field.name}", field.type):
                yield below, leaf, (field.name, *path)
    elif is_list(type):
        for below, leaf, path in _leaves(name, type.value_type):
            yield below, _list_like(type, leaf), path
    elif not pa.types.is_null(type):
        yield name, type, ()


def _list_like(type: pa.DataType, item: pa.DataType) -> pa.DataType:
    return pa.list_(item, type.list_size) if hasattr(type, "list_size") else pa.large_list(item)


def _project(array: pa.Array, path: tuple[str, ...]) -> pa.Array:
    if not path:
        return array
    if pa.types.is_struct(array.type):
        return _project(array.flatten()[array.type.get_field_index(path[0])], path[1:])
    offsets, items = unnest(array)
    items = _project(items, path)
    return nest(_list_like(array.type, items.type), offsets, items, validity_of(array))
