"""Turns arrays of the plain types of `tfshard.sources.avro.wire` into their true types."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfshard.errors import quoted
from tfshard.sources.avro.arrow_types import DURATION
from tfshard.sources.avro.container import DamageError
from tfshard.sources.avro.schema import AvroType
from tfshard.sources.avro.wire import field_name


class UnreadableValueError(Exception):
    """A value is validly encoded, but is not one of its logical type."""


def restore(plain: pa.Array, type: AvroType, target: pa.DataType) -> pa.Array:
    """Returns the decoded values of an Avro type as `target`, which is its Arrow type."""
    if pa.types.is_null(target):
        if plain.null_count < len(plain):
            raise DamageError("a union has a branch that its schema lacks")
        return pa.nulls(len(plain))
    if type.kind == "union":
        return restore(plain, type.branches_with_values[0], target)
    if type.kind == "record":
        return _restore_record(plain, type, target)
    if type.kind in ("array", "map"):
        return _restore_items(plain, type.children[0], target)
    if type.kind == "enum":
        _require_within(plain, 0, len(type.names) - 1, "an enum has a symbol that its schema lacks")
        return pa.array(type.names, pa.string()).take(plain)
    if type.kind == "boolean":
        _require_within(plain, -1, 0, "a boolean is neither 0 nor 1")  # as an int, byte 1 is -1
        return plain.cast(target)
    if type.kind == "string":
        text = plain.cast(pa.binary()).view(pa.string())  # the job checks its UTF-8, row by row
        return text if target == pa.string() else _parse_datetimes(text, target)
    if pa.types.is_decimal(target):
        return _restore_decimals(plain, target)
    if target == DURATION:
        return _restore_durations(plain)
    if target == pa.uuid():
        return pa.ExtensionArray.from_storage(target, plain.cast(target.storage_type))
    return plain.cast(target) if type.kind in ("bytes", "fixed") else plain.view(target)


def constant_values(target: pa.DataType, count: int) -> pa.Array:
    """Returns the values of a type that takes no bytes: nulls, or records of nothing else."""
    if pa.types.is_null(target):
        return pa.nulls(count)
    children = [constant_values(field.type, count) for field in target]
    return pa.Array.from_buffers(target, count, [None], children=children)


def _nulls_of(plain: pa.Array) -> pa.Array | None:
    return plain.is_null() if plain.null_count else None


def _restore_record(plain: pa.Array, type: AvroType, target: pa.DataType) -> pa.Array:
    # Flattened, since what lies under a null record is not a value.
    parts = dict(zip(plain.type.names, plain.flatten(), strict=True))
    children = [
        constant_values(field.type, len(plain))
        if child.takes_no_bytes
        else restore(parts[field_name(number)], child, field.type)
        for number, (child, field) in enumerate(zip(type.children, target, strict=True))
    ]
    return pa.StructArray.from_arrays(children, fields=list(target), mask=_nulls_of(plain))


def _restore_items(plain: pa.Array, item: AvroType, target: pa.DataType) -> pa.Array:
    bounds = plain.offsets.to_numpy()
    items = restore(plain.values[bounds[0] : bounds[-1]], item, target.field(0).type)
    offsets = pa.py_buffer((bounds - bounds[0]).astype(np.int32))
    return pa.Array.from_buffers(target, len(plain), [_validity(plain), offsets], children=[items])


def _validity(plain: pa.Array) -> pa.Buffer | None:
    """Returns an array's validity bits from its first value on, wherever it is sliced."""
    if not plain.null_count:
        return None
    valid = plain.is_valid().to_numpy(zero_copy_only=False)
    return pa.py_buffer(np.packbits(valid, bitorder="little"))


def _require_within(numbers: pa.Array, least: int, most: int, damage: str) -> None:
    found = pc.min_max(numbers).as_py()
    if found["min"] is not None and not least <= found["min"] <= found["max"] <= most:
        raise DamageError(damage)


def _parse_datetimes(text: pa.Array, target: pa.DataType) -> pa.Array:
    try:
        return text.cast(target)
    except pa.ArrowInvalid:
        if len(text) == 1:
            found = text.view(pa.binary())[0].as_py().decode(errors="replace")
            raise UnreadableValueError(
                f"expected a datetime such as 2026-01-31T12:30:00.123456, found {quoted(found)}"
            ) from None
    halves = text[: len(text) // 2], text[len(text) // 2 :]  # to find the value
    return pa.concat_arrays([_parse_datetimes(half, target) for half in halves])


def _bytes_and_bounds(plain: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    _, offsets, data = plain.cast(pa.large_binary()).buffers()
    bounds = np.frombuffer(offsets, np.int64, len(plain) + 1, 8 * plain.offset)
    return np.frombuffer(data or b"", np.uint8), bounds


def _restore_decimals(plain: pa.Array, target: pa.DataType) -> pa.Array:
    """Avro has big-endian integers of any length, and Arrow little-endian ones of one length."""
    data, bounds = _bytes_and_bounds(plain)
    starts, stops, width = bounds[:-1], bounds[1:], target.byte_width
    sizes = np.where(plain.is_valid().to_numpy(zero_copy_only=False), stops - starts, 0)
    signs = np.zeros(len(plain), np.uint8)
    signs[sizes > 0] = (data[starts[sizes > 0]] >> 7) * 255
    digits = np.repeat(signs, width).reshape(-1, width)
    for at in range(min(width, sizes.max(initial=0))):
        digits[:, at] = np.where(sizes > at, data.take(stops - 1 - at, mode="clip"), signs)
    if (long := sizes > width).any():
        # What is cut off must only repeat the sign, as in a fixed that is longer than it need be.
        cut = np.stack([starts[long], stops[long] - width], axis=1).ravel()
        is_sign = [f.reduceat(data, cut)[::2] == signs[long] for f in (np.minimum, np.maximum)]
        if not np.all([*is_sign, digits[long, -1] >> 7 == signs[long] >> 7]):
            raise UnreadableValueError(f"a decimal has more than {target.precision} digits")
    return pa.Array.from_buffers(target, len(plain), [_validity(plain), pa.py_buffer(digits)])


def _restore_durations(plain: pa.Array) -> pa.Array:
    data, bounds = _bytes_and_bounds(plain.fill_null(bytes(12)))
    numbers = data[bounds[0] : bounds[-1]].view("<u4").reshape(-1, 3)
    parts = [pa.array(np.ascontiguousarray(part)) for part in numbers.T]
    return pa.StructArray.from_arrays(parts, fields=list(DURATION), mask=_nulls_of(plain))
