"""Upper bounds on what a row group adds to a Parquet file, found without encoding it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_MOST_STATISTIC_BYTES = 4096  # pyarrow leaves out a longer minimum or maximum
_CHUNK_BYTES = 256  # a column's entry in the footer, without its path and statistics
_DICTIONARY_VALUES = 1 << 19  # twice as many as a dictionary of 1 MiB can hold
_EXPANSION = 1.05  # by the compressor, and by the headers of full pages


class RowGroupBounds(NamedTuple):
    """Sizes that a row group cannot pass."""

    pages: int
    footer: int
    columns: int  # Parquet's own, of which a struct has several


class _Leaf(NamedTuple):
    """The values of one of Parquet's columns."""

    values: pa.Array
    slots: int  # its values, and the lists above it, which take levels even when they are empty
    depth: int
    path_bytes: int


def row_group_bounds(rows: pa.RecordBatch) -> RowGroupBounds:
    """Returns the most that these rows, as one row group, add to the pages and to the footer."""
    pages, footer, columns = 0.0, _CHUNK_BYTES, 0
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        for leaf in _leaves(column, 0, 0, len(name.encode())):
            columns += 1
            plain, widest = _plain_bytes(leaf.values)
            # A minimum and a maximum, each under an old and a new name.
            statistics = 4 * min(widest, _MOST_STATISTIC_BYTES)
            footer += _CHUNK_BYTES + leaf.path_bytes + statistics
            levels = leaf.slots * (1 + leaf.depth // 4)
            indices = 3 * min(len(leaf.values), _DICTIONARY_VALUES)
            pages += (plain + levels + indices) * _EXPANSION + 3 * (_CHUNK_BYTES + statistics)
    return RowGroupBounds(int(pages), footer, columns)


def _leaves(array: pa.Array, lists: int, depth: int, path_bytes: int) -> Iterator[_Leaf]:
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage, lists, depth, path_bytes)
    elif isinstance(array, pa.StructArray):
        for number, field in enumerate(array.type):
            path = path_bytes + len(field.name.encode()) + 4
            yield from _leaves(array.field(number), lists, depth + 1, path)
    elif pa.types.is_nested(array.type):
        yield from _leaves(array.values, lists + len(array), depth + 1, path_bytes + 16)
    else:
        yield _Leaf(array, lists + len(array), depth, path_bytes)


def _plain_bytes(values: pa.Array) -> tuple[int, int]:
    """Returns the size of the values in Parquet's plain encoding, and that of the widest."""
    type = values.type
    if pa.types.is_null(type) or not len(values):
        return 0, 0
    is_large = pa.types.is_large_binary(type) or pa.types.is_large_string(type)
    if is_large or pa.types.is_binary(type) or pa.types.is_string(type):
        offsets = np.frombuffer(
            values.buffers()[1], "i8" if is_large else "i4", values.offset + len(values) + 1
        )[values.offset :]
        return int(offsets[-1] - offsets[0]) + 4 * len(values), int(np.diff(offsets).max())
    width = max(4, type.bit_width // 8)  # Parquet has no narrower integer
    return width * len(values), width
