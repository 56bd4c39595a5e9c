"""The encoder's input: one flat column for each key, as core/column.h describes it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tfshard.codec.buffers import Offsets
from tfshard.codec.values import Bitmap, ValueBuffers

# Takes the numbers of the cells that cannot be written, and says why each one cannot.
Reject: TypeAlias = Callable[[Offsets, Callable[[int], str]], None]


class TensorShapes(NamedTuple):
    dtype: int
    dims: Offsets  # -1 stands for the cell's number of values
    offsets: Offsets | None = None  # of each cell's dims, unless all cells have the same


class FlatColumn(NamedTuple):
    """What one key holds in all records of a batch. A cell is a record, or one step of it."""

    key: str
    cells: int
    values: ValueBuffers
    present: Bitmap
    offsets: Offsets | None = None  # of each cell's values, unless each has one
    shapes: TensorShapes | None = None  # each cell is one serialized tensor
    steps: Offsets | None = None  # of each record's cells, in a feature list
    listed: Bitmap = None  # which records have the feature list


def dims_of(shape: tuple[int | None, ...]) -> Offsets:
    """Returns a shape as the core takes it, with -1 for a size that varies."""
    return np.array([-1 if size is None else size for size in shape], np.int64)
