"""Column: what one key holds in all records of a batch, as core/column.h describes it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from tfshard.codec.buffers import Offsets
from tfshard.codec.values import Bitmap, Values

# Takes the numbers of the cells that cannot be written, and says why each one cannot.
Reject: TypeAlias = Callable[[Offsets, Callable[[int], str]], None]


class Shapes(NamedTuple):
    dtype: int
    dims: Offsets  # -1 stands for the cell's number of values
    offsets: Offsets | None = None  # of each cell's dims, unless all cells have the same


class Column(NamedTuple):
    key: str
    cells: int
    values: Values
    present: Bitmap
    offsets: Offsets | None = None  # of each cell's values, unless each has one
    shapes: Shapes | None = None  # each cell is one serialized tensor
    steps: Offsets | None = None  # of each record's cells, in a feature list
    listed: Bitmap = None  # which records have the feature list


def dims_of(shape: tuple[int | None, ...]) -> Offsets:
    return np.array([-1 if size is None else size for size in shape], np.int64)
