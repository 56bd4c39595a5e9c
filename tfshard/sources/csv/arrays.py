"""Between Arrow and NumPy by their buffers, since pyarrow's own conversions import pandas."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]

_PROBE_CELLS = 32


def strings(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def to_arrow(values: NDArray[Any], type: pa.DataType, valid: Mask | None = None) -> pa.Array:
    data = _pack(values) if type == pa.bool_() else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(type, len(values), [None if valid is None else _pack(valid), data])


def to_numpy(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A view of the values. Those of nulls are arbitrary."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * size)


def present(array: pa.Array) -> Mask:
    return _unpack(array, 0) if array.null_count else np.ones(len(array), bool)


def true(array: pa.Array) -> Mask:
    return _unpack(array, 1) & present(array)


def matches(cells: pa.Array, pattern: str) -> Mask:
    return true(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def among(cells: pa.Array, values: pa.Array) -> Mask:
    return true(pc.is_in(cells, values))


def pick(cells: pa.Array, places: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    return cells.take(to_arrow(places.astype(np.int64, copy=False), pa.int64(), valid))


def join(parts: list[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def nullify(cells: pa.Array, unwanted: Mask) -> pa.Array:
    """The same strings, with nulls in these places."""
    if not unwanted.any():
        return cells
    valid = np.concatenate([np.zeros(cells.offset, bool), present(cells) & ~unwanted])
    buffers = [_pack(valid), *cells.buffers()[1:]]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def bytes_of(cells: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The text of a string array, and the offsets of its cells in that."""
    _, offsets, data = cells.buffers()
    return (
        np.frombuffer(data or b"\0", np.uint8),
        np.frombuffer(offsets, np.int32, len(cells) + 1, cells.offset * 4),
    )


def try_cast(cells: pa.Array, type: pa.DataType) -> pa.Array | None:
    try:
        # A cast goes on after a failure, and words a message for each: so try a few cells first.
        cells[:_PROBE_CELLS].cast(type)
        return cells.cast(type)
    except pa.ArrowInvalid:
        return None


def _pack(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def _unpack(array: pa.Array, buffer: int) -> Mask:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    bits = np.unpackbits(packed, count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)
