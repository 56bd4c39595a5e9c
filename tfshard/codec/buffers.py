"""Moves values between Arrow and NumPy through their buffers.

pyarrow's own conversions (`to_numpy`, `pa.array`) import pandas, which slows every start.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Offsets: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

_LARGE = {pa.large_string().id, pa.large_binary().id, pa.large_list(pa.null()).id}


def allocate(size: int) -> Bytes:
    """Returns uninitialised bytes. Arrow's pool reuses pages, where malloc maps fresh ones."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


def int64s(numbers: ArrayLike) -> Offsets:
    return np.ascontiguousarray(numbers, np.int64)


def offsets_from(lengths: NDArray[Any]) -> Offsets:
    """Returns 0 and the running totals of `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def has_large_offsets(type: pa.DataType) -> bool:
    return type.id in _LARGE


def numbers_of(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """Returns a view of a fixed-width array's values. Those of nulls are arbitrary."""
    dtype = np.dtype(dtype)
    if not len(array):  # its buffer may be missing
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def bools_of(array: pa.Array) -> Flags:
    """Returns a boolean array's values. Those of nulls are arbitrary."""
    return bits_of(array.buffers()[1], array.offset, len(array))


def offsets_of(array: pa.Array) -> NDArray[Any]:
    """Returns where each string, binary, list or map value starts, and where the last one ends."""
    dtype = np.dtype(np.int64 if has_large_offsets(array.type) else np.int32)
    if not len(array):  # its buffer may be empty
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def bits_of(buffer: pa.Buffer, start: int, count: int) -> Flags:
    """Unpacks `count` bits of an Arrow bitmap, from bit `start`."""
    if not count:
        return np.zeros(0, np.bool_)
    packed = np.frombuffer(buffer, np.uint8)[start // 8 : (start + count + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[start % 8 :][:count].view(np.bool_)


def validity_of(array: pa.Array) -> Flags | None:
    """Returns which values are not null, or None if the array has no null."""
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.bool_)
    return bits_of(array.buffers()[0], array.offset, len(array))


def nulls_of(array: pa.Array) -> Flags | None:
    """Returns which values are null, or None if the array has no null."""
    valid = validity_of(array)
    return None if valid is None else ~valid


def byte_ranges(array: pa.Array) -> tuple[pa.Buffer | bytes, Offsets, Offsets]:
    """Returns a string or binary array's data, and each value's start and stop. A null is empty."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if array.type not in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string()):
        array = array.cast(pa.large_binary())
    offsets, valid = int64s(offsets_of(array)), validity_of(array)
    starts, stops = offsets[:-1], offsets[1:]
    if valid is not None:
        stops = np.where(valid, stops, starts)
    return array.buffers()[2] or b"", starts, stops


def bit_buffer(flags: Flags | None) -> pa.Buffer | None:
    """Packs flags into an Arrow bitmap. None stays None, which as a validity means "no null"."""
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def fixed_width_array(
    values: NDArray[Any], type: pa.DataType, valid: Flags | None = None
) -> pa.Array:
    """Returns `values`, one along the first axis, as an array of a type with the same layout.

    The array shares their memory where it can.
    """
    is_bool = pa.types.is_boolean(type)
    data = bit_buffer(values) if is_bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(type, len(values), [bit_buffer(valid), data])


def large_binary_array(data: Bytes | bytes | pa.Buffer, offsets: Offsets) -> pa.Array:
    """Returns the ranges of `data` between neighbouring offsets, without a copy."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def string_array(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def parent_array(
    type: pa.DataType, count: int, children: list[pa.Array], valid: Flags | None = None
) -> pa.Array:
    """Returns `count` structs or fixed-size lists, made of these children."""
    return pa.Array.from_buffers(type, count, [bit_buffer(valid)], children=children)


def take(array: pa.Array, indices: ArrayLike, valid: Flags | None = None) -> pa.Array:
    """Returns the values at these indices, with a null wherever `valid` is false."""
    return array.take(fixed_width_array(int64s(indices), pa.int64(), valid))
