"""Limits the memory that nulls take. In Arrow, a null of a fixed size is as large as a value.

"Padding" here is the room that such a null fills. It has nothing to do with `pad=`.
"""

import sys
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.tensors import is_list, nested_types, shaped_type, with_shape
from tfshard.schemas.type_names import type_name

MAX_NULL_BYTES = 256 << 20
MAX_BATCH_PADDING = 1 << 30
_DECODED_PADDING = 64 << 20
_LARGE_NULL_BYTES = 1 << 10  # smaller nulls are not worth avoiding
_OFFSET_BYTES = 4


@lru_cache(maxsize=1024)
def null_bytes(type: pa.DataType) -> int:
    """Returns about how much memory one null of this type takes."""
    type = getattr(type, "storage_type", type)
    if pa.types.is_fixed_size_list(type):
        return int(type.list_size * null_bytes(type.value_type))
    if pa.types.is_struct(type):
        return sum(null_bytes(field.type) for field in type)
    if pa.types.is_null(type) or pa.types.is_boolean(type):
        return 1
    is_fixed = pa.types.is_primitive(type) or pa.types.is_fixed_size_binary(type)
    return int(type.byte_width) if is_fixed else _OFFSET_BYTES


def is_padded(type: pa.DataType) -> bool:
    """Returns whether this type has a fixed size that makes its nulls large."""
    return not pa.types.is_struct(type) and null_bytes(type) >= _LARGE_NULL_BYTES


@lru_cache(maxsize=1024)
def has_large_nulls(type: pa.DataType) -> bool:
    """Returns whether a null is large at any depth of this type."""
    return any(map(is_padded, nested_types(type)))


def rows_at_once(types: Iterable[pa.DataType]) -> int:
    """Returns how many records of these types can be decoded together, even if all are null."""
    padding = sum(null_bytes(type) for type in types if has_large_nulls(type))
    return max(1, _DECODED_PADDING // padding) if padding else sys.maxsize


def unpadded_type(type: pa.DataType) -> pa.DataType:
    """Returns a type that is encoded to the same records, but whose own nulls are small."""
    if not is_padded(type):
        return type
    if isinstance(type, pa.FixedShapeTensorType):
        return shaped_type(type.value_type)
    if pa.types.is_fixed_size_list(type):
        return pa.large_list(type.value_field)
    return pa.large_binary()


def unpadded(values: pa.Array, valid: pa.Array) -> pa.Array:
    """Returns `values` in their `unpadded_type`, with a null put in wherever `valid` is false."""
    type = values.type
    if pa.types.is_fixed_size_binary(type):
        values = values.cast(pa.large_binary())
    else:
        lists = getattr(values, "storage", values)
        offsets = np.arange(len(lists) + 1) * lists.type.list_size
        wide = pa.large_list(lists.type.value_field)
        values = pa.LargeListArray.from_arrays(offsets, lists.flatten(), wide)
    present = valid.to_numpy(zero_copy_only=False)
    values = values.take(pa.array(np.cumsum(present) - 1, mask=~present))
    if isinstance(type, pa.FixedShapeTensorType):
        return with_shape(values.cast(pa.list_(type.value_type)), type.shape)
    return values


def without_large_sizes(type: pa.DataType) -> pa.DataType:
    """Returns the plain lists or bytes to parse text into, before it is cast to this type."""
    if not has_large_nulls(type) or pa.types.is_struct(type) or pa.types.is_map(type):
        return type
    type = getattr(type, "storage_type", type)
    if is_list(type):
        return pa.list_(type.value_field.with_type(without_large_sizes(type.value_type)))
    return pa.binary()


def check_padding(array: pa.Array, type: pa.DataType, column: str) -> None:
    """Raises DataError if the nulls of a column would take too much memory as this type."""
    padding = _padding(array, type, column)
    if padding > MAX_BATCH_PADDING:
        raise _too_much(column, type, f"the nulls of {len(array):,} rows", padding)


def check_null(type: pa.DataType, column: str) -> None:
    """Raises DataError if a single null of this type would take too much memory."""
    if null_bytes(type) > MAX_NULL_BYTES:
        raise _too_much(column, type, "one null", null_bytes(type))


def _too_much(column: str, type: pa.DataType, nulls: str, size: int) -> DataError:
    return DataError(
        f"column {quoted(column)}: as {type_name(type)}, {nulls} would take {size:,} bytes of "
        "memory. In a schema file, give it a type without a fixed size, as list<float32> is."
    )


def _padding(array: pa.Array, type: pa.DataType, column: str) -> int:
    """Returns the bytes that the array's nulls, at any depth, would take as this type."""
    if not has_large_nulls(type) or array.type == type:
        return 0
    if array.null_count:
        check_null(type, column)
    size: int = array.null_count * null_bytes(type)
    array = getattr(array, "storage", array)
    if pa.types.is_struct(type) and pa.types.is_struct(array.type):
        present = array.drop_null()
        children = dict(zip(array.type.names, present.flatten(), strict=True))
        absent = pa.nulls(len(present))
        return size + sum(_padding(children.get(f.name, absent), f.type, column) for f in type)
    if pa.types.is_map(type) and pa.types.is_map(array.type):
        return size + _padding(array.items, type.item_type, column)
    if is_list(type) and is_list(array.type):
        return size + _padding(array.flatten(), type.value_type, column)
    return size
