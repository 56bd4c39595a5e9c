"""Documents as they are staged: a frame of raw values for each row of the packed column.

Whole numbers take as few bytes as their batch needs, since token ids seldom need their type's.
Half a value of padding follows them. So the lowest bit that is set in a payload's size tells their
width, and a part's offsets alone tell how many values each of its documents has.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import Block
from tfshard.codec.block import FRAME_BYTES, HEADER_BYTES
from tfshard.codec.buffers import Bytes, Offsets, allocate, offsets_from
from tfshard.codec.ranges import gather_buffers

Values = NDArray[Any]


def frame_documents(values: Values, bounds: Offsets) -> Block:
    """Returns a frame for each range of the values. Raises RowsError for one that is too large."""
    width = _width_for(values)
    if width < values.itemsize:
        wide, values = values, _empty(len(values), np.dtype(f"u{width}"))
        values[:] = wide
    return Block.frame_ranges(values, bounds[:-1] * width, bounds[1:] * width, width // 2)


def _width_for(values: Values) -> int:
    if values.dtype.kind not in "iu" or values.itemsize <= 2:
        return values.itemsize
    most = values.view(f"u{values.itemsize}").max(initial=0)  # a negative number is large
    return next((width for width in (2, 4) if most < 256**width), values.itemsize)


def _empty(count: int, dtype: np.dtype[Any]) -> Values:
    return allocate(count * dtype.itemsize).view(dtype)


def widths_and_bounds(offsets: Offsets, dtype: np.dtype[Any]) -> tuple[Offsets, Offsets]:
    """Returns the width of each frame's values, and how many come before each and after all."""
    sizes = np.diff(offsets) - FRAME_BYTES
    widths = 2 * (sizes & -sizes) if dtype.itemsize > 1 else np.ones_like(sizes)
    return widths, offsets_from(sizes // widths)


class Documents(NamedTuple):
    """Consecutive documents, still in their frames. The first and the last may be only pieces."""

    data: Bytes
    starts: Offsets  # in `data`
    widths: Offsets
    bounds: Offsets

    @staticmethod
    def of(frames: Block, dtype: np.dtype[Any]) -> "Documents":
        starts = frames.offsets[:-1] + HEADER_BYTES
        return Documents(frames.data, starts, *widths_and_bounds(frames.offsets, dtype))

    @property
    def values(self) -> int:
        return int(self.bounds[-1])

    def between(self, start: int, stop: int) -> "Documents":
        """Returns a range of the values, as the pieces of the documents in it."""
        if start <= 0 and stop >= self.values:
            return self
        bounds = self.bounds.clip(start, stop)
        kept = np.flatnonzero(bounds[1:] > bounds[:-1])
        widths = self.widths[kept]
        starts = self.starts[kept] + (bounds[kept] - self.bounds[kept]) * widths
        return Documents(self.data, starts, widths, np.append(bounds[kept], bounds[-1]) - start)


def join_documents(parts: Sequence[Documents], out: Values) -> Offsets:
    """Fills `out` with the documents' values, and returns their bounds in it."""
    buffers = tuple(part.data for part in parts)
    owners = np.repeat(np.arange(len(parts)), [len(part.starts) for part in parts])
    starts = np.concatenate([part.starts for part in parts])
    widths = np.concatenate([part.widths for part in parts])
    sizes = np.concatenate([np.diff(part.bounds) for part in parts])
    for width in np.flatnonzero(np.bincount(widths)).tolist():
        own = widths == width
        dtype = out.dtype if width == out.itemsize else np.dtype(f"u{width}")
        values = out if own.all() and dtype == out.dtype else _empty(sizes[own].sum(), dtype)
        gather_buffers(buffers, owners[own], starts[own], sizes[own] * width, values.view(np.uint8))
        if values is not out:
            out[slice(None) if own.all() else np.repeat(own, sizes)] = values
    return offsets_from(sizes)
