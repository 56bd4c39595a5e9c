"""Cuts a batch that is too large to hold into parts, which still count as one batch.

Where a batch starts decides the split and shuffle of a transform's output. So a source keeps its
usual batches, whatever their size, and marks the later parts of one that it has to cut.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tfshard.sources.array_sizes import plain_bytes
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Partition, Rows, row_origin, slice_rows

LEEWAY = 4  # a batch is cut once it has this many times the bytes that were aimed at


@dataclass(frozen=True)
class LaterPart(Rows):
    """Rows that belong to the same batch as the Rows before them."""


def target_batch_bytes(columns: int, options: ReadOptions) -> int:
    """Returns the size to aim at. Wide tables get more, as each column has a fixed cost."""
    return options.batch_bytes * min(2, 1 + columns // 256)


def as_part(rows: Rows, later: bool) -> Rows:
    """Marks rows as a later part of a batch, or as the start of one."""
    return (LaterPart if later else Rows)(rows.batch, rows.origin, rows.faults, rows.matches)


def slice_part(rows: Rows, start: int, stop: int) -> Rows:
    """As `slice_rows`, but the slice stays a part of its batch."""
    return as_part(slice_rows(rows, start, stop), start > 0 or isinstance(rows, LaterPart))


def numbered_parts(
    partition: Partition[object], batches: Iterable[Iterable[pa.RecordBatch]]
) -> Iterator[Rows]:
    """Yields the parts of a partition's batches as Rows that know their row numbers."""
    row = partition.first_row
    for parts in batches:
        rows_type = Rows
        for part in parts:
            yield rows_type(part, partial(row_origin, partition.file, row))
            rows_type, row = LaterPart, row + len(part)


def cut_to_fit(
    batch: pa.RecordBatch, most_bytes: int, dictionaries: bool = True
) -> Iterator[pa.RecordBatch]:
    """Halves a batch until each slice is one row or has at most `most_bytes` of `plain_bytes`."""
    if len(batch) > 1 and sum(plain_bytes(c, dictionaries) for c in batch.columns) > most_bytes:
        yield from cut_to_fit(batch[: len(batch) // 2], most_bytes, dictionaries)
        yield from cut_to_fit(batch[len(batch) // 2 :], most_bytes, dictionaries)
    else:
        yield batch


def recut(batches: Iterable[Rows], most_rows: int) -> Iterator[Rows]:
    """Starts a new batch after every `most_rows` rows of each one."""
    done = 0
    for rows in batches:
        done, start = done if isinstance(rows, LaterPart) else 0, 0
        while start < len(rows.batch):
            stop = min(len(rows.batch), start + most_rows - done)
            yield as_part(slice_rows(rows, start, stop), done > 0)
            done, start = (done + stop - start) % most_rows, stop
