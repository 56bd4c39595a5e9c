"""Turns decoded columns into the Python values that `ds[i]` gives."""

import math
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import nulls_of
from tfshard.reader.values.arrays import (
    Array,
    TensorColumn,
    is_number,
    is_tensor,
    items_of,
    leaf_type,
    objects,
    tensors_of,
    to_numpy,
)
from tfshard.reader.values.masks import with_nulls
from tfshard.reader.values.scalars import MixedBatch, ScalarDecoder
from tfshard.schemas import Feature, Schema
from tfshard.schemas.tensors import is_list

_FEW_ROWS = 16  # are quicker to slice one by one than to describe to the core
_TIMES = {
    pa.type_for_alias(name).id
    for name in ("timestamp[s]", "date32", "date64", "time32[s]", "time64[us]", "duration[s]")
}


def row_scalars(schema: Schema) -> ScalarDecoder:
    """Returns the ScalarDecoder for rows. It skips times, which NumPy would convert differently."""
    return ScalarDecoder([None if f.type.id in _TIMES else (f, not f.required) for f in schema])


def to_rows(batch: pa.RecordBatch | MixedBatch, schema: Schema) -> list[dict[str, Any]]:
    """Returns a dict for each row of a batch."""
    if not len(schema):
        return [{} for _ in range(batch.num_rows)]
    columns = [
        column if isinstance(column, list) else feature_values(column, feature)
        for column, feature in zip(batch.columns, schema, strict=True)
    ]
    names = schema.names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def feature_values(array: pa.Array, feature: Feature) -> list[Any]:
    """Returns the Python value of each row of a feature's column."""
    if feature.tensor is None:
        return _values(array, feature.type)
    if feature.sequence:
        return _steps(array, feature)
    return tensors_of(array, feature.tensor).row_list()


def feature_objects(array: pa.Array, feature: Feature) -> Array:
    """Returns what `feature_values` does as a column, whose rows may be views of `array`."""
    if is_tensor(feature.type, feature.tensor) and not has_tensor_steps(feature):
        return tensors_of(array, feature.tensor).row_views()
    if lists := _number_lists(array):
        return lists.row_views()
    return objects(feature_values(array, feature))


def has_tensor_steps(feature: Feature) -> bool:
    return feature.sequence and feature.tensor is not None


def _steps(array: pa.Array, feature: Feature) -> list[Any]:
    """Returns the rows of a feature list whose every step is a tensor."""
    offsets, items = items_of(array)
    steps = tensors_of(items, feature.tensor).row_list()
    return _with_nones([steps[start:stop] for start, stop in pairwise(offsets.tolist())], array)


def _values(array: pa.Array, type: pa.DataType) -> list[Any]:
    if is_tensor(type, None):
        return tensors_of(array, None).row_list()
    if type.id in _TIMES:
        return _times(array)
    if not type.num_fields:
        return list(array.to_pylist())
    if pa.types.is_struct(type):
        names = [field.name for field in type]
        fields = zip(*(_child_values(array, at) for at in range(len(names))), strict=True)
        return _with_nones([dict(zip(names, row, strict=True)) for row in fields], array)
    if len(array) > _FEW_ROWS and (lists := _number_lists(array)):
        return lists.row_list()
    offsets, items = items_of(array)
    bounds = pairwise(offsets.tolist())
    if not is_list(type):  # a map, whose keys may repeat
        pairs = list(zip(_child_values(items, 0), _child_values(items, 1), strict=True))
        return _with_nones([pairs[start:stop] for start, stop in bounds], array)
    if not _is_dense(items.type):
        values = _values(items, items.type)
        return _with_nones([values[start:stop] for start, stop in bounds], array)
    numbers, nulls = dense(items)
    # Copies, so that a row that is kept does not keep its neighbours' memory.
    if nulls is None:
        return _with_nones([numbers[start:stop].copy() for start, stop in bounds], array)
    return _with_nones(
        [_masked_if_any(numbers[a:b].copy(), nulls[a:b].copy()) for a, b in bounds], array
    )


def _is_dense(type: pa.DataType) -> bool:
    """Returns whether a type is a number, or numbers in lists of fixed sizes."""
    leaf, sizes = leaf_type(type)
    return is_number(leaf) and None not in sizes


def _number_lists(array: pa.Array) -> TensorColumn | None:
    """Returns lists of dense items as tensors. Returns None for other values, or a null item."""
    if not is_list(array.type) or not _is_dense(array.type.value_type):
        return None
    offsets, items = items_of(array)
    numbers, nulls = dense(items)
    if nulls is not None:
        return None
    shapes = np.empty((len(array), numbers.ndim), np.int64)
    shapes[:] = numbers.shape
    shapes[:, 0] = offsets[1:] - offsets[:-1]
    ranks, bounds = np.full(len(array), numbers.ndim), offsets * math.prod(numbers.shape[1:])
    return TensorColumn(numbers.reshape(-1), bounds, shapes, ranks, nulls_of(array))


def _child_values(structs: pa.Array, at: int) -> list[Any]:
    return _values(structs.field(at), structs.type[at].type)


def dense(array: pa.Array) -> tuple[Array, Array | None]:
    """Returns scalars, or nested lists whose lengths agree, as one array, with its null flags."""
    nulls = nulls_of(array)
    if not is_list(array.type):
        return to_numpy(array), nulls
    offsets, items = items_of(array)
    size = int(offsets[1]) if len(array) else getattr(array.type, "list_size", 0)
    values, inner = dense(items)
    shape = (len(array), size, *values.shape[1:])
    if nulls is not None:
        nulls = np.broadcast_to(nulls.reshape(-1, *[1] * values.ndim), shape).copy()
    if inner is not None:
        nulls = inner.reshape(shape) if nulls is None else nulls | inner.reshape(shape)
    return values.reshape(shape), nulls


def _masked_if_any(values: Array, nulls: Array) -> Array:
    return with_nulls(values, nulls) if nulls.any() else values


def _with_nones(values: list[Any], array: pa.Array) -> list[Any]:
    if (nulls := nulls_of(array)) is not None:
        for row in np.flatnonzero(nulls).tolist():
            values[row] = None
    return values


def _times(array: pa.Array) -> list[Any]:
    """Returns times as Python's types where those hold them exactly, and else as NumPy's."""
    type, values = array.type, to_numpy(array)
    zone = _zone(type.tz) if getattr(type, "tz", None) else None

    def converted(value: Any, exact: Any) -> Any:
        if value is None or isinstance(value, int):  # nanoseconds, or out of Python's range
            return exact
        if pa.types.is_time(type):
            in_day = timedelta(0) <= value < timedelta(days=1)
            return (datetime.min + value).time() if in_day else exact
        if pa.types.is_date64(type):
            return value.date() if value.time() == time() else exact
        try:
            return value.replace(tzinfo=UTC).astimezone(zone) if zone else value
        except OverflowError:
            return exact

    return _with_nones(list(map(converted, values.tolist(), values)), array)


@cache
def _zone(name: str) -> tzinfo:
    """Looks up a time zone, or UTC for an unknown one. pyarrow's own look-up imports pandas."""
    from zoneinfo import ZoneInfo

    try:
        if name[0] in "+-":
            return datetime.strptime(name.ljust(5, "0"), "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return UTC
