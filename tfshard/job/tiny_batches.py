"""Joins the tiny batches of neighbouring files, since every batch has a cost for each column."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import pyarrow as pa

from tfshard.sources.source import RowOrigin, Rows

_TINY_COLUMN_BYTES = 4 << 10  # a tiny batch's columns are no larger on average
_MOST_BYTES = 4 << 20  # of the batches that are joined into one
_MOST_ROWS = 1 << 16  # nulls and dictionary indices take little room until they are encoded


@dataclass(frozen=True)
class JoinedRows(Rows):
    """Several batches as one. If anything is wrong with it, use the batches of `apart` instead.

    Bad rows are found batch by batch and some limits hold for a batch, so only those give the
    right errors in the right order.
    """

    bounds: Sequence[int] = field(kw_only=True)  # where each batch starts, and the last one ends
    apart: Callable[[], Iterable[Rows]] = field(kw_only=True)


def gather_tiny(batches: Iterable[Rows]) -> Iterator[list[Rows]]:
    """Yields the batches in order: tiny neighbours of one schema together, and others alone."""
    waiting: list[Rows] = []
    total_bytes = total_rows = 0
    try:
        for rows in batches:
            batch = rows.batch
            size = batch.get_total_buffer_size()
            is_tiny = 0 < size <= _TINY_COLUMN_BYTES * batch.num_columns and not rows.faults
            if waiting and not (
                is_tiny
                and total_bytes + size <= _MOST_BYTES
                and total_rows + len(batch) <= _MOST_ROWS
                and batch.schema.equals(waiting[0].batch.schema, check_metadata=True)
            ):
                yield waiting
                waiting, total_bytes, total_rows = [], 0, 0
            if is_tiny:
                waiting.append(rows)
                total_bytes, total_rows = total_bytes + size, total_rows + len(batch)
            else:
                yield [rows]
    except Exception:
        if waiting:  # an error in these rows comes before that of a later file
            yield waiting
        raise
    if waiting:
        yield waiting


def bounds_of(batches: Sequence[Rows]) -> list[int]:
    """Returns where each batch starts once they are joined, and where the last one ends."""
    return list(accumulate((len(rows.batch) for rows in batches), initial=0))


def concat_rows(batches: Sequence[Rows]) -> Rows:
    """Returns batches of one schema and without faults as one. Each row keeps its origin."""
    starts = bounds_of(batches)

    def origin(row: int) -> RowOrigin:
        at = bisect_right(starts, row) - 1
        return batches[at].origin(row - starts[at])

    return Rows(pa.concat_batches([rows.batch for rows in batches]), origin)
