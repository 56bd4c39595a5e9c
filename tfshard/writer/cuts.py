"""Decides where each split is cut into shards, from the totals of its parts."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfshard.writer.runs import RunPart

OffsetsOf = Callable[[RunPart], NDArray[np.int64]]

_SAMPLES = 8


class RecordRange(NamedTuple):
    """Consecutive records of one RunPart."""

    part: RunPart
    first: int
    stop: int


ShardRanges = tuple[RecordRange, ...]  # the records of one shard


class SplitRecords:
    """The parts of one split, seen as one sequence of records."""

    def __init__(self, parts: Sequence[RunPart], offsets_of: OffsetsOf) -> None:
        self._parts, self._offsets_of = parts, offsets_of
        self._records = [0, *accumulate(part.records for part in parts)]
        self._bytes = [0, *accumulate(part.size for part in parts)]
        self.records, self.bytes = self._records[-1], self._bytes[-1]

    def ranges(self, first: int, stop: int) -> ShardRanges:
        """Returns where the split's records from `first` up to `stop` are staged."""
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
        with ThreadPoolExecutor(16) as pool:
            found = pool.map(nearest_in_part, [(number, list(group)) for number, group in groups])
            return [record for records in found for record in records]


def cut_by_count(records: SplitRecords, shards: int) -> list[ShardRanges]:
    """Cuts a split into shards of equally many records, none of them empty."""
    shards = min(shards, records.records)
    return _cut_at(records, (records.records * i // shards for i in range(1, shards)))


def cut_by_size(records: SplitRecords, shards: int) -> list[ShardRanges]:
    """Cuts a split into shards of equal size, to within one record. None is empty."""
    shards = min(shards, records.bytes // 16)  # no record is smaller, so more would all be empty
    positions = (records.bytes * i // shards for i in range(1, shards))
    return _cut_at(records, records.records_at(positions))


def _cut_at(records: SplitRecords, cuts: Iterable[int]) -> list[ShardRanges]:
    edges = sorted({0, *cuts, records.records})
    return [records.ranges(first, stop) for first, stop in pairwise(edges)]


def estimate_shard_count(
    records: SplitRecords,
    target: int,
    sample_bytes: int,
    measure: Callable[[ShardRanges], tuple[int, int]],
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


def _samples(records: SplitRecords, size: int) -> Iterator[ShardRanges]:
    """Yields evenly spaced samples of about `size` bytes each."""
    count = max(1, min(records.bytes // size, max(_SAMPLES, min(64, (8 << 20) // size))))
    length = max(1, records.records * size // records.bytes)
    middles = (records.bytes * (2 * i + 1) // (2 * count) for i in range(count))
    for middle in records.records_at(middles):
        first = max(0, min(middle - length // 2, records.records - length))
        yield records.ranges(first, first + length)
