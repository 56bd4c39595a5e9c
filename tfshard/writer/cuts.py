"""Decides where each split is cut into shards, from the totals of its parts."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import Block
from tfshard.options import Options
from tfshard.storage.waiting import map_reads
from tfshard.writer.formats.shard_format import ShardFormat

_SAMPLES = 8


class _Counted(Protocol):
    @property
    def records(self) -> int: ...

    @property
    def size(self) -> int: ...


Part = TypeVar("Part", bound=_Counted)  # consecutive records, which are staged or only sized


class RecordRange(NamedTuple, Generic[Part]):
    """Consecutive records of one part."""

    part: Part
    first: int
    stop: int


ShardRanges = tuple[RecordRange[Part], ...]  # the records of one shard


class SplitRecords(Generic[Part]):
    """The parts of one split, seen as one sequence of records."""

    def __init__(
        self, parts: Sequence[Part], offsets_of: Callable[[Part], NDArray[np.int64]]
    ) -> None:
        self._parts, self._offsets_of = parts, offsets_of
        self._records = [0, *accumulate(part.records for part in parts)]
        self._bytes = [0, *accumulate(part.size for part in parts)]
        self.records, self.bytes = self._records[-1], self._bytes[-1]

    def ranges(self, first: int, stop: int) -> ShardRanges[Part]:
        """Returns where the split's records from `first` up to `stop` lie."""
        found = []
        number = bisect_right(self._records, first) - 1
        while first < stop:
            base, end = self._records[number], min(stop, self._records[number + 1])
            found.append(RecordRange(self._parts[number], first - base, end - base))
            first, number = end, number + 1
        return tuple(found)

    def records_at(self, positions: Iterable[int]) -> list[int]:
        """Returns the record boundary nearest to each of these ascending byte positions."""

        def nearest_in_part(group: tuple[int, list[int]]) -> list[int]:
            number, wanted = group
            offsets = self._offsets_of(self._parts[number]) + self._bytes[number]
            after = np.searchsorted(offsets, wanted, "right")
            nearer_before = wanted - offsets[after - 1] <= offsets[after] - wanted
            return list(map(int, after - nearer_before + self._records[number]))

        groups = groupby(positions, lambda position: bisect_right(self._bytes, position) - 1)
        found = map_reads(nearest_in_part, [(number, list(group)) for number, group in groups], 16)
        return [record for records in found for record in records]


def cut_split(
    records: SplitRecords[Part],
    format: ShardFormat,
    options: Options,
    read: Callable[[ShardRanges[Part]], Iterable[Block]],
) -> list[ShardRanges[Part]]:
    """Cuts a split into even shards. `read` is called only for samples of records to pack."""
    if options.num_shards:
        return cut_by_count(records, options.num_shards)
    target = options.target_size
    if format.keeps_size:
        return cut_by_size(records, math.ceil(records.bytes / target))

    def measure(ranges: ShardRanges[Part]) -> tuple[int, int]:
        block = Block.concat(read(ranges))
        return block.nbytes, format.size_on_disk(block)

    return cut_by_size(records, estimate_shard_count(records, target, format.sample_bytes, measure))


def cut_by_count(records: SplitRecords[Part], shards: int) -> list[ShardRanges[Part]]:
    """Cuts a split into shards of equally many records, none of them empty."""
    shards = min(shards, records.records)
    return _cut_at(records, (records.records * i // shards for i in range(1, shards)))


def cut_by_size(records: SplitRecords[Part], shards: int) -> list[ShardRanges[Part]]:
    """Cuts a split into shards of equal size, to within one record. None is empty."""
    shards = min(shards, records.bytes // 16)  # no record is smaller, so more would all be empty
    positions = (records.bytes * i // shards for i in range(1, shards))
    return _cut_at(records, records.records_at(positions))


def _cut_at(records: SplitRecords[Part], cuts: Iterable[int]) -> list[ShardRanges[Part]]:
    edges = sorted({0, *cuts, records.records})
    return [records.ranges(first, stop) for first, stop in pairwise(edges)]


def estimate_shard_count(
    records: SplitRecords[Part],
    target: int,
    sample_bytes: int,
    measure: Callable[[ShardRanges[Part]], tuple[int, int]],
) -> int:
    """Returns how many shards give `target` bytes each, where a shard packs its records.

    `measure` writes some records as a shard, and gives their size before and after. A small shard
    packs worse than a large one, so samples are resized until they are like the shards.
    """
    ratio, size = 1.0, 0
    for _ in range(4):
        wanted = max(1, min(round(target / ratio), sample_bytes, records.bytes))
        if abs(wanted - size) <= size // 20:
            break
        size = wanted
        before, after = map(sum, zip(*map(measure, _samples(records, size)), strict=True))
        ratio = after / before
    shards = records.bytes * ratio / target
    # Rounding up would put the mean of five shards at the very edge of its 20%.
    return math.ceil(shards) if shards < 4 else round(shards)


def _samples(records: SplitRecords[Part], size: int) -> Iterator[ShardRanges[Part]]:
    """Yields evenly spaced samples of about `size` bytes each."""
    count = max(1, min(records.bytes // size, max(_SAMPLES, min(64, (8 << 20) // size))))
    length = max(1, records.records * size // records.bytes)
    middles = (records.bytes * (2 * i + 1) // (2 * count) for i in range(count))
    for middle in records.records_at(middles):
        first = max(0, min(middle - length // 2, records.records - length))
        yield records.ranges(first, first + length)
