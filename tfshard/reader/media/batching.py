"""Makes one column of a batch's decoded arrays: stacked, padded, or an array of objects."""

from typing import Any

import numpy as np

from tfshard.reader.values.arrays import Array, objects
from tfshard.reader.values.padding import NULL_LENGTH, PaddedGrid


def stacked(values: list[Any]) -> Array:
    """Returns one array if all values are arrays of one shape and dtype, and else objects."""
    forms = {(v.shape, v.dtype) if isinstance(v, np.ndarray) else None for v in values}
    return np.stack(values) if len(forms) == 1 and None not in forms else objects(values)


def unnested(values: list[Any], depth: int) -> tuple[list[Any], PaddedGrid]:
    """Returns the items that lie `depth` lists deep, and their places in a padded array."""
    grid = PaddedGrid(np.ones(len(values), np.bool_))
    for _ in range(depth):
        counts = np.array([len(items or ()) for items in values], np.int64)
        grid.add_lists(counts, np.array([items is None for items in values], np.bool_))
        values = [item for items in values for item in items or ()]
    return values, grid


def padded(
    items: list[Array | None], grid: PaddedGrid, axes: int, channels: tuple[int, ...], pad: Array
) -> tuple[Array, list[Array]]:
    """Pads arrays whose first `axes` vary. Returns them with the lengths of lists and of axes."""
    null = (NULL_LENGTH,) * axes
    shapes = [null if item is None else item.shape[:axes] for item in items]
    sizes = np.array(shapes, np.int64).reshape(-1, axes)
    column = np.full((*grid.filled.shape, *sizes.max(axis=0, initial=0), *channels), pad, pad.dtype)
    for place, item in zip(np.argwhere(grid.filled).tolist(), items, strict=True):
        if item is not None:
            column[tuple(place)][tuple(slice(size) for size in item.shape)] = item
    zero = np.zeros((), np.int64)
    return column, [*grid.lengths, *(grid.spread(own.copy(), zero) for own in sizes.T)]
