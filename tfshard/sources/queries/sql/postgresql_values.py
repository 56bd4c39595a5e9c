"""Gives the PostgreSQL driver's arrays their types, and refuses values that it has changed."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import DataError
from tfshard.sources.queries.intervals import interval_parts

NULL_IN_ARRAY = (
    "found a null composite inside an array, which the driver misreads. "
    "Select to_jsonb(COLUMN) in --query."
)
# In 4714 BC. The driver's sums wrap around, so that both infinities come out before this day, and
# so do the timestamps after the year 294,246.
_FIRST_DAY = -2_440_588
_MICROSECONDS_PER_DAY = 86_400_000_000


def next_column(arrays: Iterator[pa.Array], kind: pa.DataType, place: str) -> pa.Array:
    """Returns a column of that type, made of the driver's next arrays. `place` names it."""
    first = next(arrays)
    if pa.types.is_struct(kind) and first.type == pa.bool_():  # a composite's test for null
        children = [next_column(arrays, field.type, place) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=first)
    return _converted(first, kind, place)


def _converted(array: pa.Array, kind: pa.DataType, place: str) -> pa.Array:
    if isinstance(array.type, pa.OpaqueType):
        array = array.storage
    if array.type == pa.month_day_nano_interval():
        return interval_parts(array)
    if pa.types.is_list(array.type):
        items = _converted(array.values, kind.value_type, place)
        return pa.ListArray.from_arrays(array.offsets, items, kind, mask=array.is_null())
    if pa.types.is_struct(array.type):
        if array.null_count:
            raise DataError(f"{place}: {NULL_IN_ARRAY}")
        children = [_converted(array.field(i), field.type, place) for i, field in enumerate(kind)]
        return pa.StructArray.from_arrays(children, fields=list(kind))
    if pa.types.is_decimal(kind):
        return _decimals(array, kind, place)
    if kind == pa.uint32():  # an oid, which the driver takes for signed
        return array.view(kind)
    _check_times(array, place)
    return array


def _decimals(array: pa.Array, kind: pa.DataType, place: str) -> pa.Array:
    if array.type == pa.int64():  # money, in its smallest unit
        return array.cast(pa.decimal128(19, 0)).view(kind)
    try:
        return array.cast(kind)
    except pa.ArrowInvalid:
        raise DataError(
            f"{place}: expected a number, found NaN, which a decimal cannot hold. In a query, "
            "make it null with NULLIF(COLUMN, 'NaN'), or cast the column to text."
        ) from None


def _check_times(array: pa.Array, place: str) -> None:
    if array.null_count == len(array):
        return
    if pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
        unit = 1 if pa.types.is_date(array.type) else _MICROSECONDS_PER_DAY
        if pc.min(array).value < _FIRST_DAY * unit:
            raise DataError(
                f"{place}: found infinity, or a time too far off for Arrow. In a query, make it "
                "null with CASE WHEN isfinite(COLUMN) THEN COLUMN END, or cast the column to text."
            )
    elif pa.types.is_time(array.type) and pc.max(array).value >= _MICROSECONDS_PER_DAY:
        raise DataError(
            f"{place}: found 24:00:00, which Arrow's time of day cannot hold. "
            "Cast the column to text in a query."
        )
