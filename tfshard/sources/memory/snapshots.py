"""Copies a user's Python values into plain types, since a generator may reuse its buffers."""

import dataclasses
import datetime
import enum
import sys
import uuid
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from tfshard.errors import quoted
from tfshard.schemas.type_names import MAX_DEPTH
from tfshard.sources.ndarrays import TENSOR_ONLY, Array, UnstorableError

TIME_TYPES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
_NUMPY_NUMBERS = {np.dtype(code).type for code in "?bhilqBHILQefd"}
_IMMUTABLE = {type(None), bool, int, float, str, bytes, Decimal, uuid.UUID, *TIME_TYPES}.union(
    _NUMPY_NUMBERS
)


def members_of(value: Any) -> Mapping[Any, Any] | None:
    """Returns the named values of a dict, NamedTuple, dataclass or structured row, or else None."""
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
    """Returns a copy in plain types that its owner cannot change, and about its size in bytes."""
    if type(value) in _IMMUTABLE:
        return value, sys.getsizeof(value)
    if type(value) is np.ndarray and value.dtype.kind not in "OT":
        return value.copy(), value.nbytes + 128
    if depth > MAX_DEPTH:
        raise UnstorableError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if (members := members_of(value)) is not None:
        if _IMMUTABLE.issuperset(map(type, members.values())):
            return dict(members), sum(map(sys.getsizeof, members.values()), 64)
        copy, total = {}, 64
        for key, member in members.items():
            try:
                copy[key], size = snapshot(member, depth + 1)
            except UnstorableError as error:
                raise error.under(key) from None
            total += size
        return copy, total
    if isinstance(value, list | tuple | range):
        kinds = set(map(type, value))
        if kinds <= {int, float}:
            return list(value), 32 * len(value) + 64
        if kinds <= _IMMUTABLE:
            return list(value), sum(map(sys.getsizeof, value), 64)
        items = [snapshot(item, depth + 1) for item in value]
        return [item for item, _ in items], sum(size for _, size in items) + 64
    plain = _plain_value(value)
    if not isinstance(plain, np.ndarray):
        return plain, sys.getsizeof(plain)
    if plain.dtype.kind in "OT":
        return plain, sum(map(sys.getsizeof, plain.flat), 128)
    return plain, plain.nbytes + 128


def as_ndarray(value: Any) -> Array:
    """Returns the values of anything with `__array__`. They may share its memory."""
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
        raise UnstorableError("bfloat16 needs a package: pip install ml_dtypes") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnstorableError(f"it cannot become a NumPy array ({quoted(error, 200)})") from None


def is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _plain_value(value: Any) -> Any:
    """Copies a value that is no container into a built-in or NumPy type."""
    pandas = sys.modules.get("pandas")
    if value is np.ma.masked or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, enum.Enum) and type(value.value) in _IMMUTABLE:
        return value.value if value == value.value else value  # an IntEnum is its number
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return "".join([value, ""])
    if isinstance(value, np.generic):
        return np.array(value) if value.dtype.name in TENSOR_ONLY else value.copy()
    if isinstance(value, TIME_TYPES):
        return value
    for kind in (int, float, Decimal):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, complex):
        return np.array(value)
    if is_array(value):
        return as_ndarray(value).copy()
    raise UnstorableError(
        f"a {type(value).__name__} cannot be stored. Use numbers, text, bytes, dates, arrays, "
        "lists and dicts"
    )
