"""Turns a column of strings, bytes or tensors into Python objects."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import Offsets, int64s, offsets_of, validity_of

_TEXT = {pa.string().id, pa.large_string().id}


def to_objects(array: pa.Array) -> NDArray[np.object_]:
    """Returns a string or binary array as objects. A null is None. Equal values may be shared."""
    out, valid = np.empty(len(array), object), validity_of(array)
    data, offsets = array.buffers()[2] or b"", int64s(offsets_of(array))
    bits = b"" if valid is None else np.packbits(valid, bitorder="little")
    _core.fill_objects(out, data, offsets, bits, array.type.id in _TEXT)
    return out


def to_row_arrays(
    values: NDArray[Any], offsets: Offsets, shapes: Offsets, ranks: Offsets, as_views: bool
) -> NDArray[np.object_]:
    """Returns an array for each row, or None where its rank is -1.

    Row i is `values[offsets[i]:offsets[i + 1]]` in the shape `shapes[i, :ranks[i]]`. A view is
    quicker to make than a copy, but keeps all of `values` in memory.
    """
    out = np.empty(len(ranks), object)
    if not _core.fill_rows(out, values, int64s(offsets), int64s(shapes), int64s(ranks), as_views):
        bounds = offsets.tolist()
        for row, (shape, rank) in enumerate(zip(shapes.tolist(), ranks.tolist(), strict=True)):
            if rank >= 0:
                out[row] = values[bounds[row] : bounds[row + 1]].reshape(shape[:rank]).copy()
    return out
