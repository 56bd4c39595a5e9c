"""The types in which a condition compares columns, and the conversion of arrays to them."""

from enum import Enum
from fractions import Fraction

import pyarrow as pa
import pyarrow.compute as pc

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MAX_DIGITS = 76  # of decimal256


class ValueKind(Enum):
    """What a column holds, as a message says it. Only values of one kind can be compared."""

    NUMBER = "numbers"
    TEXT = "text"
    BOOL = "true or false"
    MOMENT = "dates or timestamps"
    TIME = "times of day"
    DURATION = "durations"
    NULL = "only nulls"
    OTHER = "lists, structs or other values without an order"


def storage_type(type: pa.DataType) -> pa.DataType:
    """Returns the type of a column's values, without any dictionary or extension around them."""
    if isinstance(type, pa.BaseExtensionType):
        return storage_type(type.storage_type)
    if pa.types.is_dictionary(type) or pa.types.is_run_end_encoded(type):
        return storage_type(type.value_type)
    return type


def comparable_type(type: pa.DataType) -> pa.DataType:
    """Returns the column's storage type, or a wider one where Arrow's kernels lack that."""
    type = storage_type(type)
    if pa.types.is_string_view(type):
        return pa.large_string()
    if pa.types.is_binary_view(type) or pa.types.is_fixed_size_binary(type):
        return pa.large_binary()
    if pa.types.is_decimal32(type) or pa.types.is_decimal64(type):
        return pa.decimal128(type.precision, type.scale)
    return pa.float32() if pa.types.is_float16(type) else type


def comparable(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Returns the array in its `comparable_type`."""
    if isinstance(array, pa.ChunkedArray):
        chunks = [comparable(chunk) for chunk in array.chunks]
        return pa.chunked_array(chunks, comparable_type(array.type)).combine_chunks()
    if isinstance(array.type, pa.BaseExtensionType):
        return comparable(array.storage)
    if pa.types.is_dictionary(array.type):
        return comparable(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(array.type):
        return comparable(pc.run_end_decode(array))
    type = comparable_type(array.type)
    return array if type == array.type else array.cast(type)


def kind_of(type: pa.DataType) -> ValueKind:
    type, types = comparable_type(type), pa.types
    if types.is_integer(type) or types.is_floating(type) or types.is_decimal(type):
        return ValueKind.NUMBER
    if type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return ValueKind.TEXT
    if types.is_date(type) or types.is_timestamp(type):
        return ValueKind.MOMENT
    if types.is_time(type):
        return ValueKind.TIME
    if types.is_duration(type):
        return ValueKind.DURATION
    return {pa.bool_().id: ValueKind.BOOL, pa.null().id: ValueKind.NULL}.get(
        type.id, ValueKind.OTHER
    )


def tick_of(type: pa.DataType) -> Fraction:
    """Returns the step between the values of an exact type. For a time it is in seconds."""
    if pa.types.is_integer(type):
        return Fraction(1)
    if pa.types.is_decimal(type):
        return Fraction(10) ** -int(type.scale)
    if pa.types.is_date(type):
        return Fraction(86_400) if pa.types.is_date32(type) else Fraction(1, 1000)
    return Fraction(1, _TICKS_PER_SECOND[type.unit])


def common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """Returns the type in which two columns are compared, or None if they cannot be."""
    left, right, kind = comparable_type(left), comparable_type(right), kind_of(left)
    if kind != kind_of(right) or kind is ValueKind.OTHER:
        return None
    if left == right:
        return left
    if kind is ValueKind.TEXT:
        return pa.large_binary()
    if kind is not ValueKind.NUMBER:
        return pa.decimal256(40, 0)  # nanoseconds: a timestamp in that unit ends in 2262
    if pa.types.is_floating(left) or pa.types.is_floating(right):
        return pa.float64()
    if all(pa.types.is_integer(type) and type != pa.uint64() for type in (left, right)):
        return pa.int64()
    sizes = [(t.precision, t.scale) if pa.types.is_decimal(t) else (20, 0) for t in (left, right)]
    scale = max(scale for _, scale in sizes)
    digits = max(precision - scale for precision, scale in sizes) + scale
    return pa.decimal256(digits, scale) if digits <= _MAX_DIGITS else None


def in_common_type(array: pa.Array, type: pa.DataType) -> pa.Array:
    """Converts a comparable array to the `common_type` of itself and another."""
    if array.type == type:
        return array
    if pa.types.is_temporal(array.type):
        ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
        nanoseconds = pa.scalar(int(tick_of(array.type) * 10**9), pa.decimal256(20, 0))
        return pc.multiply(ticks.cast(pa.decimal256(19, 0)), nanoseconds)
    if pa.types.is_decimal(array.type) and pa.types.is_floating(type):
        # Arrow's direct cast can miss the nearest float, so that 0.3 would differ from 0.3.
        array = array.cast(pa.string())
    return array.cast(type, safe=not pa.types.is_floating(type))
