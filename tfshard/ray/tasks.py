"""What Ray's read tasks are made of, and how one decodes its records in bounded parts."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tfshard.codec import Block
from tfshard.codec.buffers import offsets_from
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.record_ranges import null_row_bytes
from tfshard.schemas import Schema


class Task(NamedTuple):
    """What one task reads. `batches` is pickled for it, so it must be small."""

    records: int
    bytes: int
    batches: Callable[[], Iterable[pa.RecordBatch]]


class TaskPlanner(Protocol):
    """Cuts some records into tasks. Ray asks several times, so that reads nothing."""

    bytes: int

    def tasks(self, size: int) -> Iterator[Task]:
        """Yields tasks of about `size` bytes, in the order of their records."""


def read_records(
    reader: DatasetReader, size: int, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    for first, block in reader.read_blocks(start, stop, 1):
        for at, end in bounded_ranges(block, reader.schema, size):
            yield reader.decode(block.slice(at, end), range(first + at, first + end))


def bounded_ranges(block: Block, schema: Schema, size: int) -> Iterator[tuple[int, int]]:
    """Returns ranges of records that take about `size` bytes, stored or decoded."""
    ends = offsets_from(np.maximum(np.diff(block.offsets), null_row_bytes(schema, {})))
    cuts = np.searchsorted(ends, np.arange(0, ends[-1], size))
    return pairwise(np.unique([*cuts, len(block)]).tolist())
