"""Casts that change no value unnoticed, at any nesting."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.schemas.tensors import is_list, is_shaped

_TEXT = (pa.string(), pa.large_string())
_BYTES = (pa.binary(), pa.large_binary())
CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


class OverflowsError(pa.ArrowInvalid):
    """A finite number would become infinite."""


class WrongSizeError(pa.ArrowInvalid):
    """Bytes or a flat list do not make an array of the declared shape. The message says why."""


@dataclass
class Narrowing:
    """Records whether narrowing a float changed a whole number, which is likely an id."""

    changed_whole: bool = False


def cast(array: pa.Array, type: pa.DataType, narrowing: Narrowing | None = None) -> pa.Array:
    """Casts an array, or raises one of CAST_ERRORS. Only floats may lose precision."""
    source = array.type
    if source == type:
        return array
    # A struct keeps its fields: Parquet refuses a null in a required one, even under a null.
    are_structs = pa.types.is_struct(source) and pa.types.is_struct(type)
    if array.null_count == len(array) and len(array) and not are_structs:
        return pa.nulls(len(array), type)
    if pa.types.is_null(source):
        return pa.nulls(0, type)
    if pa.types.is_dictionary(source):
        values = array.dictionary
        if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
            values = cast(values, pa.string() if values.type == pa.string_view() else pa.binary())
        return cast(values.take(array.indices), type, narrowing)
    if pa.types.is_run_end_encoded(source):
        return cast(pc.run_end_decode(array), type, narrowing)
    if isinstance(source, pa.BaseExtensionType):
        return cast(array.storage, type, narrowing)
    if is_shaped(source) and not pa.types.is_struct(type):
        data = array.flatten()[0]
        scalar = not is_list(getattr(type, "storage_type", type))
        return cast(pc.list_element(data, 0) if scalar else data, type, narrowing)
    if isinstance(type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(type, cast(array, type.storage_type, narrowing))
    if are_structs:
        return _cast_structs(array, type, narrowing)
    if hasattr(source, "value_type") or pa.types.is_map(source):
        if is_list(type) or pa.types.is_map(type):
            return _cast_lists(array, type, narrowing)
        raise pa.ArrowNotImplementedError("a list is no single value")
    if source in _TEXT and is_list(type):
        return cast(_parse_lists(array), type, narrowing)
    return _cast_values(array, type, narrowing)


def _cast_structs(array: pa.Array, type: pa.DataType, narrowing: Narrowing | None) -> pa.Array:
    # Flattening makes a child null under a null struct, so that what lies there is not cast.
    children = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    columns = [cast(children.get(f.name, pa.nulls(len(array))), f.type, narrowing) for f in type]
    _require_values(columns, list(type), array.null_count)
    for at, field in enumerate(type):
        if field.name in children and children[field.name].type == field.type:
            columns[at] = array.field(field.name)  # Parquet refuses such nulls in a required field
    return pa.StructArray.from_arrays(columns, fields=list(type), mask=array.is_null())


def _require_values(arrays: list[pa.Array], fields: list[pa.Field], allowed: int = 0) -> None:
    if any(a.null_count > allowed and not f.nullable for a, f in zip(arrays, fields, strict=True)):
        raise pa.ArrowInvalid("a null where the type has none")


def _cast_lists(array: pa.Array, type: pa.DataType, narrowing: Narrowing | None) -> pa.Array:
    """Casts lists by way of their buffers, as Arrow's own casts crash on some nested arrays."""
    if pa.types.is_map(array.type):
        as_list, buffers = pa.list_(array.type.field(0)), array.buffers()[:2]
        array = pa.Array.from_buffers(
            as_list, len(array), buffers, -1, array.offset, [array.values]
        )
    values = cast(array.flatten(), type.field(0).type, narrowing)
    _require_values([values], [type.field(0)])
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    valid = array.is_valid()
    buffers = [valid.buffers()[1] if array.null_count else None]
    if pa.types.is_fixed_size_list(type):
        present = valid.to_numpy(zero_copy_only=False)
        if np.any(lengths[present] != type.list_size):
            raise pa.ArrowInvalid("another length")
        if array.null_count:  # a null list takes up its items too
            filled = np.repeat(present, type.list_size)
            values = values.take(pa.array(np.cumsum(filled) - 1, mask=~filled))
    else:
        width = np.int64 if pa.types.is_large_list(type) else np.int32
        if len(values) > np.iinfo(width).max:
            raise pa.ArrowInvalid("too many items")
        buffers.append(pa.py_buffer(np.concatenate([[0], np.cumsum(lengths)]).astype(width)))
    values = pa.concat_arrays([values]) if values.offset else values  # as maps require
    return pa.Array.from_buffers(type, len(array), buffers, children=[values])


def _cast_values(array: pa.Array, type: pa.DataType, narrowing: Narrowing | None) -> pa.Array:
    source = array.type
    textual = source in (*_TEXT, *_BYTES, pa.string_view(), pa.binary_view())
    if pa.types.is_floating(type) and type != pa.float64():
        wide = array if source == pa.float64() else _cast_values(array, pa.float64(), None)
        return _narrow(wide, type, narrowing)
    if textual and pa.types.is_decimal(type):
        return _parse_decimals(array.cast(pa.large_string()), type)
    if pa.types.is_integer(source) and pa.types.is_decimal(type):
        array = array.cast(pa.decimal128(20, 0))  # else Arrow wants room for the largest integer
        source = array.type
    if textual and pa.types.is_time(type):  # which Arrow parses only after a date
        dated = pc.replace_substring_regex(array.cast(pa.string()), "^.", r"1970-01-01T\0")
        return dated.cast(pa.timestamp(type.unit)).cast(type)
    if textual and pa.types.is_timestamp(type) and type.tz:
        return _parse_zoned_times(array.cast(pa.large_string()), type)
    if type in _BYTES and not textual and not pa.types.is_fixed_size_binary(source):
        array = array.cast(pa.string())
    result = array.cast(type)
    # Arrow's safe cast still turns 2 into true and drops a time of day: the way back shows it.
    if not textual and type not in (*_TEXT, *_BYTES) and not pa.types.is_floating(type):
        same = pc.equal(result.cast(source), array)
        if not pc.all(same, min_count=0).as_py():
            raise pa.ArrowInvalid("the value would change")
    return result


def _parse_lists(texts: pa.Array) -> pa.Array:
    """Parses cells such as `[1, 2.5]`. Numbers stay text, so that their cast checks them."""
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode
    try:
        lists = [parse(text) if text else None for text in texts.to_pylist()]
        if all(each is None or isinstance(each, list) for each in lists):
            return pa.array(lists)
    except (ValueError, RecursionError):
        pass
    raise pa.ArrowInvalid("not a JSON array")


def _parse_decimals(texts: pa.Array, type: pa.DataType) -> pa.Array:
    """Parses decimals with Python's parser, as Arrow's crashes on a huge exponent."""
    plain = pc.match_substring_regex(texts, r"^[+-]?(\d{1,99}\.?|\d{0,99}\.\d{1,99})$")
    if not pc.all(plain, min_count=0).as_py():
        raise pa.ArrowInvalid("not a decimal number")
    return pa.array([None if text is None else Decimal(text) for text in texts.to_pylist()], type)


def _parse_zoned_times(texts: pa.Array, type: pa.DataType) -> pa.Array:
    """Parses ISO 8601, and zones as BigQuery or git writes them: `03:04 UTC`, `03:04 +0100`."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(type)
    texts = pc.replace_substring_regex(texts, r"(?i)(:[\d.]+) ?(?:utc|gmt|z)$", r"\1Z")
    return pc.replace_substring_regex(texts, r"(:[\d.]+) ([+-][\d:]+)$", r"\1\2").cast(type)


def _narrow(array: pa.Array, type: pa.DataType, narrowing: Narrowing | None) -> pa.Array:
    result = array.cast(type, safe=False)
    wide = np.frombuffer(array.buffers()[1] or b"", np.float64, len(array), 8 * array.offset)
    # Every whole number up to here is exact, so most columns need no closer look.
    exact = 2.0 ** (24 if type == pa.float32() else 11)
    if not len(wide) or (np.fmin.reduce(wide) >= -exact and np.fmax.reduce(wide) <= exact):
        return result
    wide = array.drop_null().to_numpy()
    narrow = result.drop_null().cast(pa.float64()).to_numpy()
    if np.any(np.isinf(narrow) & np.isfinite(wide)):
        raise OverflowsError("too large")
    if narrowing and np.any((narrow != wide) & (np.floor(wide) == wide) & (np.abs(wide) < 2e19)):
        narrowing.changed_whole = True
    return result


def failing_rows(
    array: pa.Array, attempt: Callable[[pa.Array], object], first: int = 0
) -> Iterator[tuple[int, Exception]]:
    """Yields each row on which `attempt` fails, in order, with its error. It bisects the array."""
    try:
        attempt(array)
    except CAST_ERRORS as error:
        if len(array) <= 1:
            yield first, error
            return
        half = len(array) // 2
        yield from failing_rows(array[:half], attempt, first)
        yield from failing_rows(array[half:], attempt, first + half)
