"""Packs the sizes of records into about a byte each, with a checksum."""

import zlib

import numpy as np
from numpy.typing import NDArray


def pack_sizes(sizes: NDArray[np.int64]) -> bytes:
    # The sizes' high bytes are nearly all zero, so they go together.
    return zlib.compress(sizes.astype("<u4").view(np.uint8).reshape(-1, 4).T.tobytes(), 1)


def unpack_sizes(packed: bytes) -> NDArray[np.int64]:
    """Returns what `pack_sizes` was given. Raises zlib.error if the bytes are damaged."""
    planes = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(4, -1)
    return np.frombuffer(planes.T.tobytes(), "<u4").astype(np.int64)
