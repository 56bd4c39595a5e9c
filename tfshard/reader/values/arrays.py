"""Reads Arrow scalars, lists and tensors as NumPy arrays, without importing pandas."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec.buffers import (
    Flags,
    Offsets,
    bools_of,
    nulls_of,
    numbers_of,
    offsets_of,
)
from tfshard.codec.objects import to_objects, to_row_arrays
from tfshard.schemas import Tensor
from tfshard.schemas.layout import is_bytes
from tfshard.schemas.tensors import is_list

Array: TypeAlias = NDArray[Any]

_NUMBERS = {
    pa.type_for_alias(name).id: np.dtype(name)
    for name in (
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "bool"),
    )
}


def is_number(type: pa.DataType) -> bool:
    return type.id in _NUMBERS


def dtype_of(type: pa.DataType) -> np.dtype[Any]:
    """Returns a type's NumPy dtype, or `object`. A time of day is the time since midnight."""
    if type.id in _NUMBERS:
        return _NUMBERS[type.id]
    if pa.types.is_timestamp(type):
        return np.dtype(f"datetime64[{type.unit}]")
    if pa.types.is_date(type):
        return np.dtype("datetime64[D]" if type.bit_width == 32 else "datetime64[ms]")
    if pa.types.is_duration(type) or pa.types.is_time(type):
        return np.dtype(f"timedelta64[{type.unit}]")
    return np.dtype(object)


def objects(items: list[Any]) -> Array:
    """Returns an array with one element for each item, even if they are arrays of one shape."""
    return np.fromiter(items, object, len(items))


def to_numpy(array: pa.Array) -> Array:
    """Returns scalars as a writable array. A null is None among objects, and else arbitrary."""
    type = array.type
    if is_bytes(type):
        return to_objects(array)
    dtype = dtype_of(type)
    if dtype.kind == "O":
        return objects(array.to_pylist())
    if dtype.kind == "b":
        return bools_of(array)
    width = type.byte_width
    if width == dtype.itemsize:
        return _writable_numbers(array, dtype)
    return _writable_numbers(array, np.dtype(f"int{8 * width}")).astype(dtype)


def _writable_numbers(array: pa.Array, dtype: np.dtype[Any]) -> Array:
    values = numbers_of(array, dtype)
    return values if values.flags.writeable else values.copy()


def items_of(lists: pa.Array) -> tuple[Offsets, pa.Array]:
    """Returns offsets from 0 and their items. Unlike with `unnest`, a null list may have some."""
    if pa.types.is_fixed_size_list(lists.type):
        size = lists.type.list_size
        offsets = np.arange(len(lists) + 1) * size
        return offsets, lists.values.slice(lists.offset * size, len(lists) * size)
    offsets = offsets_of(lists).astype(np.int64)
    first, last = int(offsets[0]), int(offsets[-1])
    return offsets - first, lists.values.slice(first, last - first)


def leaf_type(type: pa.DataType) -> tuple[pa.DataType, list[int | None]]:
    """Returns the innermost type of nested lists, and each level's size: None where it may vary."""
    sizes = []
    while is_list(type):
        sizes.append(getattr(type, "list_size", None))
        type = type.value_type
    return type, sizes


@dataclass(frozen=True)
class TensorColumn:
    """A column of tensors. Row i is `values[offsets[i]:offsets[i + 1]]`, in its shape."""

    values: Array
    offsets: Offsets
    shapes: Offsets  # a row for each tensor, as wide as the highest rank
    ranks: Offsets
    nulls: Flags | None

    def row_list(self) -> list[Array | None]:
        """Returns a copy of each row, so that one that is kept does not keep its neighbours."""
        rows: list[Array | None] = self._rows(as_views=False).tolist()
        return rows

    def row_views(self) -> Array:
        """Returns a column of objects: None, or a view of `values` that overlaps no other."""
        return self._rows(as_views=True)

    def _rows(self, as_views: bool) -> Array:
        ranks = self.ranks if self.nulls is None else np.where(self.nulls, -1, self.ranks)
        return to_row_arrays(self.values, self.offsets, self.shapes, ranks, as_views)


def tensors_of(array: pa.Array, tensor: Tensor | None) -> TensorColumn:
    """Reads a column of tensors, in any of the Arrow types that a tensor feature may have."""
    count, nulls = len(array), nulls_of(array)
    if pa.types.is_struct(array.type):
        offsets, items = items_of(array.field(0))
        cuts, sizes = items_of(array.field(1))
        ranks = np.diff(cuts)
        shapes = np.zeros((count, ranks.max(initial=0)), np.int64)
        shapes[np.arange(shapes.shape[1]) < ranks[:, None]] = to_numpy(sizes)
        return TensorColumn(_elements(items, tensor), offsets, shapes, ranks, nulls)
    if isinstance(array.type, pa.FixedShapeTensorType):
        shape = array.type.shape
        offsets, items = np.arange(count + 1) * math.prod(shape), items_of(array.storage)[1]
        shapes = np.broadcast_to(np.array(shape, np.int64), (count, len(shape)))
    else:
        declared = leaf_type(array.type)[1]
        if tensor and tensor.shape is not None and len(tensor.shape) == len(declared):
            declared = list(tensor.shape)
        shapes = np.empty((count, len(declared)), np.int64)
        if declared:
            offsets, items = items_of(array)
            shapes[:, 0] = np.diff(offsets)
        else:
            offsets, items = np.arange(count + 1), array
        for axis, size in enumerate(declared[1:], 1):
            lists = np.diff(offsets)
            inner, items = items_of(items)
            offsets = inner[offsets]
            # Below an empty axis there is no list to measure.
            shapes[:, axis] = np.where(lists, np.diff(offsets) // np.maximum(lists, 1), size or 0)
    ranks = np.full(count, shapes.shape[1])
    return TensorColumn(_elements(items, tensor), offsets, shapes, ranks, nulls)


def _elements(items: pa.Array, tensor: Tensor | None) -> Array:
    if tensor and tensor.dtype in ("complex64", "complex128"):
        return _writable_numbers(items, np.dtype(tensor.dtype))
    if tensor and tensor.dtype == "bfloat16":
        bits = _writable_numbers(items, np.dtype(np.uint16))
        try:
            import ml_dtypes
        except ImportError:  # NumPy has no such dtype; float32 holds each value exactly
            return (bits.astype(np.uint32) << 16).view(np.float32)
        return np.asarray(bits.view(ml_dtypes.bfloat16))
    return to_numpy(items)


def is_tensor(type: pa.DataType, tensor: Tensor | None) -> bool:
    return tensor is not None or isinstance(type, pa.FixedShapeTensorType)
