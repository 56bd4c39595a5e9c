"""Takes rows by their numbers from a table that may be far larger than memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_NUMBERS_AT_ONCE = 1 << 20
_BATCHES_AT_ONCE = 4  # the more rows are taken together, the fewer calls each chunk costs


def selected_rows(table: pa.Table, rows: pa.ChunkedArray, batch_bytes: int) -> Iterator[pa.Table]:
    """Yields the table's rows in the order of `rows`, some at a time.

    `Table.take` would first join all of the table's chunks in memory.
    """
    if not len(rows):
        yield table.slice(0, 0)
        return
    chunks = [chunk for chunk in table.to_batches() if len(chunk)]
    starts = np.cumsum([0, *map(len, chunks)])
    row_bytes = np.array([chunk.nbytes // len(chunk) + 1 for chunk in chunks])
    for first in range(0, len(rows), _NUMBERS_AT_ONCE):
        numbers = rows.slice(first, _NUMBERS_AT_ONCE).to_numpy().astype(np.int64)
        owners = np.searchsorted(starts, numbers, side="right") - 1
        groups = np.cumsum(row_bytes[owners]) // (_BATCHES_AT_ONCE * batch_bytes)
        cuts = np.flatnonzero(np.diff(groups)) + 1
        within = numbers - starts[owners]
        for own, places in zip(np.split(owners, cuts), np.split(within, cuts), strict=True):
            yield pa.Table.from_batches([_take(chunks, own, places)])


def _take(
    chunks: Sequence[pa.RecordBatch], owners: NDArray[np.int64], places: NDArray[np.int64]
) -> pa.RecordBatch:
    """Returns row `places[i]` of chunk `owners[i]` for each i, with one call for each chunk."""
    order = np.argsort(owners, kind="stable")
    used, firsts = np.unique(owners[order], return_index=True)
    by_chunk = zip(used, np.split(places[order], firsts[1:]), strict=True)
    taken = pa.concat_batches([chunks[chunk].take(own) for chunk, own in by_chunk])
    return taken.take(np.argsort(order))
