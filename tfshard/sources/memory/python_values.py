"""Converts Python values to Arrow columns without changing any of them.

pyarrow is given values of one exact type at a time. Left to infer from a mixture, it rounds
integers, drops time zones and nanoseconds, and turns text into bytes.
"""

import datetime
import enum
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.casting import CAST_ERRORS, cast, failing_rows
from tfshard.schemas.extensions import ENUM, UUID, with_extension_names
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import widen
from tfshard.sources.memory.snapshots import TIME_TYPES
from tfshard.sources.ndarrays import (
    Array,
    FieldAndValues,
    UnstorableError,
    list_array,
    nested_array,
    tensor_column,
)

MAX_KEYS = 10_000
TOO_MANY_KEYS = f"there are more than {MAX_KEYS:,} different keys. Store such keys in a list"
_MAX_CELLS = 8 << 20  # nulls included: dicts with few of many keys are small until they are columns

_NONE = type(None)
_SIMPLE_TYPES = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_VALUE_ERRORS = (*CAST_ERRORS, OverflowError, UnicodeError, TypeError)


class TooSparseError(Exception):
    """These values would be mostly nulls as columns, so fewer should be taken at a time."""


def python_column(name: str, values: Sequence[Any]) -> FieldAndValues:
    """Converts snapshots to a column. An array is a tensor, unless it is inside a list or dict."""
    kinds = set(map(type, values)) - {_NONE}
    if kinds and all(issubclass(kind, np.ndarray) for kind in kinds):
        return tensor_column(name, values)
    if any(issubclass(kind, np.ndarray) for kind in kinds):
        found = [(row, isinstance(v, np.ndarray)) for row, v in enumerate(values) if v is not None]
        row = next(row for row, is_tensor in found if is_tensor != found[0][1])
        raise UnstorableError("arrays are mixed with other values. Make all of them arrays", row)
    lost: set[str] = set()
    array = _to_array(values, lost)
    return with_extension_names(pa.field(name, array.type), lost), array


def keys_of(dicts: Sequence[Mapping[Any, Any]]) -> list[str]:
    """Returns the keys of all dicts in order of first use. Raises if they cannot be columns."""
    keys = list(dict.fromkeys(chain.from_iterable(dicts)))
    for number, key in enumerate(keys):
        if not isinstance(key, str) or not _is_encodable(key):
            reason = f"the key {quoted(repr(key))} is not text. Make it a str"
        elif number == MAX_KEYS:
            reason = TOO_MANY_KEYS
        else:
            continue
        raise UnstorableError(reason, next(row for row, each in enumerate(dicts) if key in each))
    if len(keys) * len(dicts) > _MAX_CELLS and len(keys) * len(dicts) > 4 * sum(map(len, dicts)):
        raise TooSparseError
    return keys


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Returns `widen(a, b)`, except that integers all become uint64 once one of them needs it."""
    if pa.uint64() in (a, b) and pa.types.is_integer(a) and pa.types.is_integer(b):
        return pa.uint64()
    return widen(a, b)


def type_conflict(found: pa.DataType, earlier: pa.DataType) -> str:
    return (
        f"found {type_name(found)}, but earlier values are {type_name(earlier)}. "
        "Give them one type, with None for a missing value"
    )


def cast_exactly(array: pa.Array, type: pa.DataType) -> pa.Array:
    """Casts an array, or raises for the first value that would change."""
    try:
        return cast(array, type)
    except CAST_ERRORS:
        row, _ = next(failing_rows(array, lambda part: cast(part, type)))
        reason = f"{quoted(array[row])} would change in {type_name(type)}, which other values need"
        raise UnstorableError(f"{reason}. Give them one type", row) from None


def _is_encodable(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _to_array(values: Sequence[Any], lost: set[str]) -> pa.Array:
    """Converts values of any types. Adds to `lost` those that it stores as another, as UUID."""
    kinds = set(map(type, values))
    if any(issubclass(kind, enum.Enum) for kind in kinds):
        lost.add(ENUM)
        return _to_array([v.value if isinstance(v, enum.Enum) else v for v in values], lost)
    if uuid.UUID in kinds:
        lost.add(UUID)
    if kinds <= {_NONE}:
        return pa.nulls(len(values))
    present = kinds - {_NONE}
    if len(present) == 1 and (kind := present.pop()) in (int, list, dict, *_SIMPLE_TYPES):
        return _of_one_kind(kind, values, lost)

    groups: defaultdict[object, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        if value is not None:
            groups[_exact_kind(value)].append(row)
    arrays: list[pa.Array] = []
    common = pa.null()
    places = np.full(len(values), -1)
    rows: list[int] = []
    try:
        for rows in groups.values():
            array = _of_one_kind(type(values[rows[0]]), [values[row] for row in rows], lost)
            if (wider := common_type(common, array.type)) is None:
                raise UnstorableError(type_conflict(array.type, common))
            places[rows] = np.arange(len(rows)) + sum(len(earlier) for earlier in arrays)
            arrays.append(array)
            common = wider
        for number, rows in enumerate(groups.values()):  # noqa: B007 - the error needs the rows
            arrays[number] = cast_exactly(arrays[number], common)
    except UnstorableError as error:
        error.row = rows[error.row]
        raise
    return pa.concat_arrays(arrays).take(pa.array(places, mask=places < 0))


def _exact_kind(value: Any) -> object:
    """Returns a key that is equal for values which pyarrow can convert together."""
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.ndim
    if isinstance(value, np.generic):
        return value.dtype
    if isinstance(value, TIME_TYPES):
        return type(value), str(getattr(value, "tzinfo", None)), getattr(value, "unit", None)
    return type(value)


def _of_one_kind(kind: type, values: Sequence[Any], lost: set[str]) -> pa.Array:
    if kind is dict:
        return _structs(values, lost)
    if kind is list:
        return _lists(values, lost)
    if issubclass(kind, np.ndarray):
        return _nested_arrays(values)
    if issubclass(kind, np.generic):
        return nested_array(np.array(values))
    if kind is int:
        return _integers(values)
    type = _SIMPLE_TYPES.get(kind)
    if getattr(values[0], "unit", None) == "ns":  # pandas' Timestamp or Timedelta
        is_span = issubclass(kind, datetime.timedelta)
        type = pa.duration("ns") if is_span else pa.timestamp("ns", values[0].tzinfo)
    if issubclass(kind, datetime.time) and values[0].tzinfo:
        raise UnstorableError("a time of day cannot keep its zone. Use a datetime, or text")
    try:
        array = pa.array(values, type)
    except _VALUE_ERRORS as error:
        row = next((row for row, value in enumerate(values) if not _converts(value, type)), 0)
        reason = f"{quoted(values[row])} cannot be stored ({quoted(error, 200)})"
        raise UnstorableError(reason, row) from None
    if isinstance(array, pa.ChunkedArray):
        raise UnstorableError("it holds more bytes than a record can")
    return getattr(array, "storage", array)


def _converts(value: Any, type: pa.DataType | None) -> bool:
    try:
        pa.array([value], type)
    except _VALUE_ERRORS:
        return False
    return True


def _integers(values: Sequence[int | None]) -> pa.Array:
    for type in (pa.int64(), pa.uint64()):
        try:
            return pa.array(values, type)
        except _VALUE_ERRORS:
            continue
    row = next(row for row, value in enumerate(values) if not _converts(value, pa.int64()))
    beyond = (r for r, v in enumerate(values) if v is not None and not -(2**63) <= v < 2**64)
    reason = "neither int64 nor uint64 holds this integer and the others. Store them as text"
    raise UnstorableError(reason, next(beyond, row))


def _structs(values: Sequence[dict[str, Any] | None], lost: set[str]) -> pa.Array:
    dicts = [value or {} for value in values]
    members = {}
    for key in keys_of(dicts):
        try:
            members[key] = _to_array([each.get(key) for each in dicts], lost)
        except UnstorableError as error:
            raise error.under(key) from None
    if not members:
        return pa.array(values, pa.struct([]))
    nulls = pa.array([value is None for value in values])
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=nulls)


def _lists(values: Sequence[Sequence[Any] | None], lost: set[str]) -> pa.Array:
    lengths = np.array([0 if value is None else len(value) for value in values])
    try:
        items = _to_array(
            list(chain.from_iterable(value for value in values if value is not None)), lost
        )
    except UnstorableError as error:
        error.row = int(np.searchsorted(np.cumsum(lengths), error.row, side="right"))
        raise
    return list_array(items, lengths, np.array([value is None for value in values]))


def _nested_arrays(values: Sequence[Array]) -> pa.Array:
    arrays = []
    for row, value in enumerate(values):
        try:
            arrays.append(nested_array(value[np.newaxis]))
        except UnstorableError as error:
            raise UnstorableError(error.reason, row) from None
        if arrays[-1].type != arrays[0].type:
            raise UnstorableError(type_conflict(arrays[-1].type, arrays[0].type), row)
    return pa.concat_arrays(arrays)
