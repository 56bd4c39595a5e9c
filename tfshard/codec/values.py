"""Converts flat Arrow arrays to the buffers and types that the core takes, and back."""

from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import (
    Bytes,
    Flags,
    Offsets,
    bits_of,
    bools_of,
    byte_ranges,
    fixed_width_array,
    has_large_offsets,
    numbers_of,
    validity_of,
)
from tfshard.errors import quoted
from tfshard.schemas import Feature
from tfshard.schemas.layout import is_bytes, kind_of
from tfshard.schemas.type_names import type_name


class ElementKind(IntEnum):
    """The kinds of value that the core knows, numbered as in core/values.h."""

    SIGNED = 0
    UNSIGNED = 1
    BOOL = 2
    FLOAT = 3
    OPAQUE = 4
    BYTES = 5
    TEXT = 6
    NULL = 7


# An ElementKind, and its width in bytes; for strings, the width of an offset.
ValueType: TypeAlias = tuple[ElementKind, int]

# A buffer of bits, and the first bit that counts. None means that all are set.
Bitmap: TypeAlias = tuple[Any, int] | None

INT64: ValueType = (ElementKind.SIGNED, 8)


class ValueBuffers(NamedTuple):
    """The buffers of `size` values, which begin at item `start`."""

    type: ValueType
    start: int
    size: int
    items: Any  # a buffer of numbers, or of the strings' offsets
    data: Any = b""  # the strings' bytes


class BadValueError(Exception):
    """An item breaks the schema. Each enclosing level raises it again with its own index."""

    def __init__(self, index: int, reason: str) -> None:
        self.index = index
        self.reason = reason


def require_none(wrong: Flags, reason: str) -> None:
    """Raises BadValueError for the first item that is flagged."""
    if wrong.any():
        raise BadValueError(int(wrong.argmax()), reason)


@cache
def stored_type(type: pa.DataType, in_tensor: bool) -> pa.DataType:
    """Returns the type that the core sees in place of this one."""
    if pa.types.is_decimal(type):
        return pa.large_string()
    if pa.types.is_fixed_size_binary(type) and not in_tensor:
        return pa.large_binary()
    return pa.float32() if type == pa.float16() and not in_tensor else type


@cache
def value_type(stored: pa.DataType) -> ValueType:
    if is_bytes(stored):
        text = stored in (pa.string(), pa.large_string())
        return ElementKind.TEXT if text else ElementKind.BYTES, 8 if has_large_offsets(
            stored
        ) else 4
    if pa.types.is_null(stored):
        return ElementKind.NULL, 1
    if pa.types.is_boolean(stored):
        return ElementKind.BOOL, 1
    if pa.types.is_fixed_size_binary(stored) or stored == pa.float16():
        return ElementKind.OPAQUE, stored.byte_width
    if pa.types.is_floating(stored):
        return ElementKind.FLOAT, stored.byte_width
    unsigned = pa.types.is_unsigned_integer(stored)
    return ElementKind.UNSIGNED if unsigned else ElementKind.SIGNED, stored.byte_width


def plain_value_type(feature: Feature) -> ValueType | None:
    """Returns the feature's ValueType if it is one value that the core takes as Arrow holds it."""
    type = feature.type
    if feature.tensor or feature.encoding or not kind_of(type) or stored_type(type, False) != type:
        return None
    return value_type(type)


def bitmap_of(flags: Flags | None) -> Bitmap:
    return None if flags is None else (np.packbits(flags, bitorder="little"), 0)


def integers(numbers: NDArray[np.int64]) -> ValueBuffers:
    return ValueBuffers(INT64, 0, len(numbers), np.ascontiguousarray(numbers, np.int64))


def to_values(array: pa.Array, type: ValueType) -> tuple[ValueBuffers, Bitmap]:
    """Returns the buffers of an array of a stored type, and its validity."""
    size = len(array)
    if not size:  # its buffers may be missing
        return ValueBuffers(type, 0, 0, bytes(8)), None
    valid, items, *data = array.buffers()
    start = array.offset
    bitmap = (valid, start) if array.null_count else None
    if type[0] is ElementKind.BOOL:
        return ValueBuffers(type, 0, size, bits_of(items, start, size)), bitmap
    return ValueBuffers(type, start, size, items, (data and data[0]) or b""), bitmap


def to_stored(array: pa.Array, stored: pa.DataType) -> pa.Array:
    return array if array.type == stored else array.cast(stored)


def with_placeholders(array: pa.Array, valid: Flags, stored: pa.DataType) -> pa.Array:
    """Returns the array as the stored type, with zero or an empty string for each null."""
    type = array.type
    if pa.types.is_boolean(type):
        return fixed_width_array(bools_of(array) & valid, type)
    if is_bytes(type):
        return array.fill_null(_empty_string(type))
    width = type.byte_width
    if not width:
        return pa.repeat(_empty_string(stored), len(array))
    items = numbers_of(array, f"V{width}").copy()
    items[~valid] = bytes(width)
    return to_stored(fixed_width_array(items, type), stored)


def _empty_string(type: pa.DataType) -> pa.Scalar:
    return pa.Array.from_buffers(type, 1, [None, pa.py_buffer(bytes(16)), pa.py_buffer(b"")])[0]


def from_stored(array: pa.Array, type: pa.DataType) -> pa.Array:
    """Undoes `to_stored`. Raises BadValueError for the first value that `type` cannot hold."""
    if type == pa.float16():
        return _to_float16(array)
    items = np.zeros(len(array) * type.byte_width, np.uint8)
    fill = _fill_decimals if pa.types.is_decimal(type) else _fill_fixed_size
    if (done := fill(array, type, items)) < len(array):
        raise BadValueError(
            done, f"expected {type_name(type)}, found {quoted(array[done].as_py())}"
        )
    return pa.Array.from_buffers(type, len(array), [array.buffers()[0], pa.py_buffer(items)])


def decimals_or_null(texts: pa.Array, type: pa.DataType) -> pa.Array:
    """Parses decimals, with null for each that `type` cannot hold. Arrow's cast crashes on some."""
    items = np.zeros((len(texts), type.byte_width), np.uint8)
    valid = np.ones(len(texts), np.bool_) if (known := validity_of(texts)) is None else known
    start = 0
    while start < len(texts):
        part = texts.slice(start, 4096)  # each call checks all of its offsets
        done = _fill_decimals(part, type, items[start:])
        start += done
        if done < len(part):
            valid[start] = False
            start += 1
    return fixed_width_array(items, type, valid)


def _fill_decimals(array: pa.Array, type: pa.DataType, out: Bytes) -> int:
    texts, valid = to_values(array, value_type(array.type))
    return _core.parse_decimals(texts, valid, type.precision, type.scale, type.byte_width, out)


def _fill_fixed_size(array: pa.Array, type: pa.DataType, out: Bytes) -> int:
    data, starts, stops = byte_ranges(array)
    wrong = stops - starts != type.byte_width
    if (valid := validity_of(array)) is not None:
        wrong &= valid
    if wrong.any():
        return int(wrong.argmax())
    _core.copy_ranges(data, starts, stops, out, np.arange(len(array)) * type.byte_width)
    return len(array)


def too_many_digits(array: pa.Array) -> Offsets:
    """Returns the rows of decimals past their precision, which files hold but readers refuse."""
    if not pa.types.is_decimal(array.type) or _is_valid(array):
        return np.zeros(0, np.int64)
    return np.flatnonzero([not _is_valid(array.slice(i, 1)) for i in range(len(array))])


def _is_valid(array: pa.Array) -> bool:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _to_float16(array: pa.Array) -> pa.Array:
    wide = numbers_of(array, np.float32)
    with np.errstate(all="ignore"):
        narrow = wide.astype(np.float16)
        changed = np.flatnonzero((narrow != wide) & ~np.isnan(wide))
    if len(changed):
        raise BadValueError(int(changed[0]), f"expected float16, found {wide[changed[0]]}")
    return fixed_width_array(narrow, pa.float16(), validity_of(array))
