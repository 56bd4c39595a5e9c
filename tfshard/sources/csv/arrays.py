"""Tests and edits arrays of text cells. Results are NumPy flags, and pandas is never imported."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfshard.codec.buffers import Flags, bit_buffer, bools_of, offsets_of, string_array, validity_of

Ints = NDArray[np.int64]

_PROBE_CELLS = 32


def present(array: pa.Array) -> Flags:
    """Returns which values are not null."""
    valid = validity_of(array)
    return np.ones(len(array), bool) if valid is None else valid


def true(array: pa.Array) -> Flags:
    """Returns which booleans are true. A null is not."""
    return bools_of(array) & present(array)


def matches(cells: pa.Array, pattern: str) -> Flags:
    """Returns which cells match the pattern from start to end."""
    return true(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def among(cells: pa.Array, values: pa.Array) -> Flags:
    return true(pc.is_in(cells, values))


def join(parts: list[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def nullify(cells: pa.Array, unwanted: Flags) -> pa.Array:
    """Returns the same strings, with a null wherever `unwanted` is true."""
    if not unwanted.any():
        return cells
    valid = np.concatenate([np.zeros(cells.offset, bool), present(cells) & ~unwanted])
    buffers = [bit_buffer(valid), *cells.buffers()[1:]]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)


def without_nulls(cells: pa.Array, null: Sequence[str]) -> pa.Array:
    """Returns the cells with a null for each marker of --null."""
    return nullify(cells, among(cells, string_array(null))) if null else cells


def bytes_of(cells: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Returns the bytes of a string array, and the offsets of its cells in them."""
    return np.frombuffer(cells.buffers()[2] or b"\0", np.uint8), offsets_of(cells)


def try_cast(cells: pa.Array, type: pa.DataType) -> pa.Array | None:
    """Returns the cells cast to a type, or None if any does not fit it."""
    try:
        # A cast goes on after a failure, and words a message for each: so try a few cells first.
        cells[:_PROBE_CELLS].cast(type)
        return cells.cast(type)
    except pa.ArrowInvalid:
        return None
