"""Turns a column of strings or bytes into Python objects."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import int64s, offsets_of, validity_of

_TEXT = {pa.string().id, pa.large_string().id}


def to_objects(array: pa.Array) -> NDArray[np.object_]:
    """Returns a string or binary array as objects. A null is None. Equal values may be shared."""
    out, valid = np.empty(len(array), object), validity_of(array)
    data, offsets = array.buffers()[2] or b"", int64s(offsets_of(array))
    bits = b"" if valid is None else np.packbits(valid, bitorder="little")
    _core.fill_objects(out, data, offsets, bits, array.type.id in _TEXT)
    return out
