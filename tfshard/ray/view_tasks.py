"""Cuts any Dataset into tasks, which share one copy of it in Ray's object store."""

from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from tfshard.codec.buffers import offsets_from
from tfshard.ray.tasks import Task, read_records
from tfshard.reader.dataset_reader import DatasetReader


class ViewTasks:
    """Plans tasks that each carry a range of record numbers, and a reference to the reader."""

    def __init__(self, reader: DatasetReader, part_bytes: int) -> None:
        # This runs every filter and scan that is still due, so the copy holds their results.
        self._extents = reader.records.extents()
        self._read = partial(_read_range, ray.put(reader), part_bytes)
        self.bytes = int(self._extents.bytes.sum())

    def tasks(self, size: int) -> Iterator[Task]:
        """Joins small ranges, as a filter may leave only a few records of each file."""
        extents = self._extents
        cuts = [0, *(stop for _, stop in extents.ranges(size))]
        before = np.interp(cuts, offsets_from(extents.records), offsets_from(extents.bytes))
        first = 0
        for at in range(1, len(cuts)):
            if at == len(cuts) - 1 or before[at + 1] - before[first] > size:
                read = partial(self._read, cuts[first], cuts[at])
                yield Task(cuts[at] - cuts[first], int(before[at] - before[first]), read)
                first = at


def _read_range(shared: Any, size: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
    reader = _fetch_reader(shared)
    with closing(reader.records):
        yield from read_records(reader, size, start, stop)


@lru_cache(2)  # a job often reads a training and a validation set by turns
def _fetch_reader(shared: Any) -> DatasetReader:
    """Returns a worker's copy. It is kept for later tasks, as a new one reads the manifests."""
    reader: DatasetReader = ray.get(shared)
    return reader
