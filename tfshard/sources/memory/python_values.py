"""Python values as Arrow columns, with none of them changed.

pyarrow is given values of one exact type at a time. Left to infer from a mixture, it rounds
integers, drops time zones and nanoseconds, and turns text into bytes.
"""

import dataclasses
import datetime
import enum
import sys
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.casting import CAST_ERRORS, cast, failing_rows
from tfshard.schemas.extensions import ENUM, UUID, with_extension_names
from tfshard.schemas.type_names import MAX_DEPTH, type_name
from tfshard.schemas.widening import widen
from tfshard.sources import ndarrays
from tfshard.sources.ndarrays import TENSOR_ONLY, Array, UnusableError

MAX_KEYS = 10_000
TOO_MANY_KEYS = f"there are more than {MAX_KEYS:,} different keys. Store such keys in a list"
_MAX_CELLS = 8 << 20  # nulls included: dicts with few of many keys are small until they are columns

_NONE = type(None)
_SIMPLE_TYPES = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_TIMES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
_NUMPY_NUMBERS = {np.dtype(code).type for code in "?bhilqBHILQefd"}
_UNCHANGING = {_NONE, int, Decimal, uuid.UUID, *_SIMPLE_TYPES, *_TIMES, *_NUMPY_NUMBERS}
_VALUE_ERRORS = (*CAST_ERRORS, OverflowError, UnicodeError, TypeError)


class TooSparseError(Exception):
    """These values would be mostly nulls as columns, so fewer should be taken at a time."""


class NestedError(UnusableError):
    """An UnusableError beneath some keys."""

    def __init__(self, key: object, error: UnusableError, row: int) -> None:
        super().__init__(error.reason, row)
        self.path: tuple[object, ...] = (key, *getattr(error, "path", ()))


def members_of(value: Any) -> Mapping[Any, Any] | None:
    """The named values of a dict, a NamedTuple, a dataclass or a row of a structured array."""
    if isinstance(value, dict | Mapping):
        return value
    if isinstance(value, type):
        return None
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return None


def snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    """A copy in plain types that its owner can no longer change, and about how large it is."""
    if type(value) in _UNCHANGING:
        return value, sys.getsizeof(value)
    if type(value) is np.ndarray and value.dtype.kind not in "OT":
        return value.copy(), value.nbytes + 128
    if depth > MAX_DEPTH:
        raise UnusableError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if (members := members_of(value)) is not None:
        if _UNCHANGING.issuperset(map(type, members.values())):
            return dict(members), sum(map(sys.getsizeof, members.values()), 64)
        copy, total = {}, 64
        for key, member in members.items():
            try:
                copy[key], size = snapshot(member, depth + 1)
            except UnusableError as error:
                raise NestedError(key, error, 0) from None
            total += size
        return copy, total
    if isinstance(value, list | tuple | range):
        kinds = set(map(type, value))
        if kinds <= {int, float}:
            return list(value), 32 * len(value) + 64
        if kinds <= _UNCHANGING:
            return list(value), sum(map(sys.getsizeof, value), 64)
        items = [snapshot(item, depth + 1) for item in value]
        return [item for item, _ in items], sum(size for _, size in items) + 64
    plain = _plain(value)
    if not isinstance(plain, np.ndarray):
        return plain, sys.getsizeof(plain)
    if plain.dtype.kind in "OT":
        return plain, sum(map(sys.getsizeof, plain.flat), 128)
    return plain, plain.nbytes + 128


def as_ndarray(value: Any) -> Array:
    """The values of anything with `__array__`. They may share its memory."""
    try:
        if hasattr(value, "detach"):  # torch, whose __array__ refuses gradients, GPUs and bfloat16
            value = value.detach().cpu().resolve_conj()
            if str(value.dtype) == "torch.bfloat16":
                import ml_dtypes

                bits = np.asarray(value.view(sys.modules["torch"].int16))
                return np.asarray(bits.view(ml_dtypes.bfloat16))
        array: Array = value if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
        return array
    except ImportError:
        raise UnusableError("bfloat16 needs a package: pip install ml_dtypes") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnusableError(f"it cannot become a NumPy array ({quoted(error, 200)})") from None


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _plain(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if value is np.ma.masked or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, enum.Enum) and type(value.value) in _UNCHANGING:
        return value.value if value == value.value else value  # an IntEnum is its number
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return "".join([value, ""])
    if isinstance(value, np.generic):
        return np.array(value) if value.dtype.name in TENSOR_ONLY else value.copy()
    if isinstance(value, _TIMES):
        return value
    for kind in (int, float, Decimal):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, complex):
        return np.array(value)
    if is_array(value):
        return as_ndarray(value).copy()
    raise UnusableError(
        f"a {type(value).__name__} cannot be stored. Use numbers, text, bytes, dates, arrays, "
        "lists and dicts"
    )


def column(name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
    """From snapshots. An array is a tensor here, but lists within a list or a dict."""
    kinds = set(map(type, values)) - {_NONE}
    if kinds and all(issubclass(kind, np.ndarray) for kind in kinds):
        return ndarrays.tensor_column(name, values)
    if any(issubclass(kind, np.ndarray) for kind in kinds):
        found = [(row, isinstance(v, np.ndarray)) for row, v in enumerate(values) if v is not None]
        row = next(row for row, is_tensor in found if is_tensor != found[0][1])
        raise UnusableError("arrays are mixed with other values. Make all of them arrays", row)
    lost: set[str] = set()
    array = _array(values, lost)
    return with_extension_names(pa.field(name, array.type), lost), array


def keys_of(dicts: Sequence[Mapping[Any, Any]]) -> list[str]:
    keys = list(dict.fromkeys(chain.from_iterable(dicts)))
    for number, key in enumerate(keys):
        if not isinstance(key, str) or not _is_encodable(key):
            reason = f"the key {quoted(repr(key))} is not text. Make it a str"
        elif number == MAX_KEYS:
            reason = TOO_MANY_KEYS
        else:
            continue
        raise UnusableError(reason, next(row for row, each in enumerate(dicts) if key in each))
    if len(keys) * len(dicts) > _MAX_CELLS and len(keys) * len(dicts) > 4 * sum(map(len, dicts)):
        raise TooSparseError
    return keys


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """As `widen`. Python's integers have no type, so those that need uint64 take it for all."""
    if pa.uint64() in (a, b) and pa.types.is_integer(a) and pa.types.is_integer(b):
        return pa.uint64()
    return widen(a, b)


def conflict(found: pa.DataType, earlier: pa.DataType) -> str:
    return (
        f"found {type_name(found)}, but earlier values are {type_name(earlier)}. "
        "Give them one type, with None for a missing value"
    )


def cast_exactly(array: pa.Array, type: pa.DataType) -> pa.Array:
    try:
        return cast(array, type)
    except CAST_ERRORS:
        row, _ = next(failing_rows(array, lambda part: cast(part, type)))
        reason = f"{quoted(array[row])} would change in {type_name(type)}, which other values need"
        raise UnusableError(f"{reason}. Give them one type", row) from None


def _is_encodable(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _array(values: Sequence[Any], lost: set[str]) -> pa.Array:
    """Adds to `lost` the types of the values that it holds in another."""
    kinds = set(map(type, values))
    if any(issubclass(kind, enum.Enum) for kind in kinds):
        lost.add(ENUM)
        return _array([v.value if isinstance(v, enum.Enum) else v for v in values], lost)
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
            groups[_kind(value)].append(row)
    arrays: list[pa.Array] = []
    common = pa.null()
    places = np.full(len(values), -1)
    rows: list[int] = []
    try:
        for rows in groups.values():
            array = _of_one_kind(type(values[rows[0]]), [values[row] for row in rows], lost)
            if (wider := common_type(common, array.type)) is None:
                raise UnusableError(conflict(array.type, common))
            places[rows] = np.arange(len(rows)) + sum(len(earlier) for earlier in arrays)
            arrays.append(array)
            common = wider
        for number, rows in enumerate(groups.values()):  # noqa: B007 - the error needs the rows
            arrays[number] = cast_exactly(arrays[number], common)
    except UnusableError as error:
        error.row = rows[error.row]
        raise
    return pa.concat_arrays(arrays).take(pa.array(places, mask=places < 0))


def _kind(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.ndim
    if isinstance(value, np.generic):
        return value.dtype
    if isinstance(value, _TIMES):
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
        return ndarrays.nested(np.array(values))
    if kind is int:
        return _integers(values)
    type = _SIMPLE_TYPES.get(kind)
    if getattr(values[0], "unit", None) == "ns":  # pandas' Timestamp or Timedelta
        is_span = issubclass(kind, datetime.timedelta)
        type = pa.duration("ns") if is_span else pa.timestamp("ns", values[0].tzinfo)
    if issubclass(kind, datetime.time) and values[0].tzinfo:
        raise UnusableError("a time of day cannot keep its zone. Use a datetime, or text")
    try:
        array = pa.array(values, type)
    except _VALUE_ERRORS as error:
        row = next((row for row, value in enumerate(values) if not _converts(value, type)), 0)
        reason = f"{quoted(values[row])} cannot be stored ({quoted(error, 200)})"
        raise UnusableError(reason, row) from None
    if isinstance(array, pa.ChunkedArray):
        raise UnusableError("it holds more bytes than a record can")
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
    raise UnusableError(reason, next(beyond, row))


def _structs(values: Sequence[dict[str, Any] | None], lost: set[str]) -> pa.Array:
    dicts = [value or {} for value in values]
    members = {}
    for key in keys_of(dicts):
        try:
            members[key] = _array([each.get(key) for each in dicts], lost)
        except UnusableError as error:
            raise NestedError(key, error, error.row) from None
    if not members:
        return pa.array(values, pa.struct([]))
    nulls = pa.array([value is None for value in values])
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=nulls)


def _lists(values: Sequence[Sequence[Any] | None], lost: set[str]) -> pa.Array:
    lengths = np.array([0 if value is None else len(value) for value in values])
    try:
        items = _array(
            list(chain.from_iterable(value for value in values if value is not None)), lost
        )
    except UnusableError as error:
        error.row = int(np.searchsorted(np.cumsum(lengths), error.row, side="right"))
        raise
    return ndarrays.lists(items, lengths, np.array([value is None for value in values]))


def _nested_arrays(values: Sequence[Array]) -> pa.Array:
    arrays = []
    for row, value in enumerate(values):
        try:
            arrays.append(ndarrays.nested(value[np.newaxis]))
        except UnusableError as error:
            raise UnusableError(error.reason, row) from None
        if arrays[-1].type != arrays[0].type:
            raise UnusableError(conflict(arrays[-1].type, arrays[0].type), row)
    return pa.concat_arrays(arrays)
