"""Cuts a dataset that has a manifest into tasks."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from tfshard.codec.buffers import offsets_from
from tfshard.format.manifest import Shard
from tfshard.ray.tasks import Task, read_records
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.shard_opener import ShardOpener


class ShardTasks:
    """Plans tasks that each know only of the shard that they read."""

    def __init__(self, records: IndexedRecords, opener: ShardOpener, part_bytes: int) -> None:
        self._extents = records.extents()
        self._shards = [s for s in records.selection.shards if s.records]  # as in the extents
        self._read = partial(_read_shard, opener, part_bytes)
        self.bytes = int(self._extents.bytes.sum())

    def tasks(self, size: int) -> Iterator[Task]:
        mean = self.bytes / max(1, self._extents.count)
        firsts = offsets_from(self._extents.records).tolist()
        for start, stop in self._extents.ranges(size):  # none spans two shards
            at = bisect_right(firsts, start) - 1
            read = partial(self._read, self._shards[at], start - firsts[at], stop - firsts[at])
            yield Task(stop - start, int((stop - start) * mean), read)


def _read_shard(
    opener: ShardOpener, size: int, shard: Shard, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    with opener.open(shard) as reader:
        yield from read_records(reader, size, start, stop)
