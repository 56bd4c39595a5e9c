"""Shares a job's segments out to WriteTasks, each of which writes whole shards of its own."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import NamedTuple

from tfshard.format import names
from tfshard.writer.direct_shards import KnownCuts, RollingCuts, ShardCuts
from tfshard.writer.record_sizes import SegmentKey

# A task keeps a shard open for each split, and is as long as its smallest split needs to fill one.
_MOST_DIRECT_SPLITS, _LEAST_DIRECT_SHARE = 4, 1 / 16
# One worker writes a shard, and a rerun starts it afresh. Staging shares out and keeps such work.
MOST_INPUT_BYTES_PER_SHARD = 8 << 30
_MOST_SPAN = 8  # times its even share of the input, past which a shard holds up the job
_SIZE_TOLERANCE = 0.08  # of a one-pass task's shards, as they are estimated
_MOST_INPUT_BYTES = 4 << 30  # of a one-pass task, even if it keeps too few rows to fill a shard


class SegmentWork(NamedTuple):
    """A segment, as far as sharing out work is concerned."""

    key: SegmentKey
    size: int  # in the input
    records: Mapping[str, int] | None = None  # by split, where they are known


@dataclass(frozen=True)
class WriteTask:
    """Encodes consecutive segments. It writes the splits in `cuts` as shards, and stages others."""

    segments: tuple[SegmentWork, ...]
    cuts: Mapping[str, ShardCuts] = field(default_factory=dict)
    # Other tasks' segments, each with the leading records that complete this task's last shards.
    overrun: tuple[SegmentWork, ...] = ()


def direct_splits(sizes: Mapping[str, float]) -> list[str]:
    """Returns those of some interleaved splits that are large enough not to be staged."""
    least = sum(sizes.values()) * _LEAST_DIRECT_SHARE
    largest = sorted(sizes, key=lambda split: (-sizes[split], split))[:_MOST_DIRECT_SPLITS]
    return [split for split in largest if sizes[split] >= least]


class _CutSplit:
    """The shards of one split, seen from the segments that hold its records."""

    def __init__(
        self, split: str, shards: Sequence[tuple[str, int]], segments: Sequence[SegmentWork]
    ):
        self.split, self._shards = split, shards
        self._edges = [0, *accumulate(records for _, records in shards)]
        self.before = [0, *accumulate((s.records or {}).get(split, 0) for s in segments)]

    def _next_shard(self, segment: int) -> int:
        return bisect_left(self._edges, self.before[segment])

    def next_edge(self, segment: int) -> int:
        """Returns the first record, from this segment on, at which a shard starts or all end."""
        return self._edges[self._next_shard(segment)]

    def reach(self, segment: int) -> float:
        """Returns how far into the segments that edge lies: 3.5 is the middle of the fourth."""
        edge = self.next_edge(segment)
        if edge == self.before[segment]:
            return segment
        last = bisect_left(self.before, edge) - 1
        return last + (edge - self.before[last]) / (self.before[last + 1] - self.before[last])

    def has_sprawling_shard(self, work_before: Sequence[int]) -> bool:
        """Whether a shard spans so much input, as of other splits, that one task cannot take it."""
        even_share = work_before[-1] / max(len(self._shards), 1)
        most = max(MOST_INPUT_BYTES_PER_SHARD, _MOST_SPAN * even_share)
        inner_segments = (
            (bisect_right(self.before, first), bisect_left(self.before, stop) - 1)
            for first, stop in pairwise(self._edges)
        )
        return any(work_before[stop] - work_before[start] > most for start, stop in inner_segments)

    def cuts(self, start: int, stop: int) -> KnownCuts:
        """Returns the shards whose first record lies in these segments."""
        shards = self._shards[self._next_shard(start) : self._next_shard(stop)]
        return KnownCuts(self.split, self.next_edge(start) - self.before[start], tuple(shards))


def tasks_for_known_cuts(
    segments: Sequence[SegmentWork],
    shards: Mapping[str, Sequence[tuple[str, int]]],
    most_waste: float,
) -> Iterator[WriteTask]:
    """Yields the tasks that write these shards, given by split as names with record counts.

    Where a shard spans two tasks' segments, both encode its last records. So a task goes on until
    those are at most `most_waste` of its work. A split that would make one far too long is staged.
    """
    sizes = [max(segment.size, 1) for segment in segments]
    work_before = [0, *accumulate(sizes)]
    splits = [_CutSplit(split, own, segments) for split, own in shards.items()]
    splits = [split for split in splits if not split.has_sprawling_shard(work_before)]

    def waste(stop: int) -> float:
        whole, share = divmod(max((split.reach(stop) for split in splits), default=stop), 1)
        partly = share and share * sizes[int(whole)]
        return work_before[int(whole)] + partly - work_before[stop]

    start = 0
    for stop in range(1, len(segments) + 1):
        is_wasteful = waste(stop) > most_waste * (work_before[stop] - work_before[start])
        # The overrun takes all of the next segment, so the task may as well own that.
        next_is_better = stop < len(sizes) and waste(stop) >= max(sizes[stop], waste(stop + 1))
        if is_wasteful or next_is_better:
            continue
        cuts = {split.split: split.cuts(start, stop) for split in splits}
        writing = [split for split in splits if cuts[split.split].shards]
        yield WriteTask(tuple(segments[start:stop]), cuts, _overrun(segments, stop, writing))
        start = stop


def _overrun(
    segments: Sequence[SegmentWork], stop: int, splits: Sequence[_CutSplit]
) -> tuple[SegmentWork, ...]:
    """Returns the segments from `stop` on that hold the rest of these splits' open shards."""
    found = []
    for number in range(stop, math.ceil(max((s.reach(stop) for s in splits), default=stop))):
        needed = {
            split.split: min(split.before[number + 1], split.next_edge(stop)) - split.before[number]
            for split in splits
        }
        if needed := {split: count for split, count in needed.items() if count > 0}:
            found.append(segments[number]._replace(records=needed))
    return tuple(found)


def tasks_for_one_pass(
    segments: Sequence[SegmentWork],
    growth: Mapping[str, float],
    target: int,
    commit: str,
) -> Iterator[WriteTask]:
    """Yields tasks that are each expected to fill a whole number of shards of each split.

    `growth` has, for each split that is not staged, its bytes on disk for a byte of input.
    """
    work_before = [0, *accumulate(segment.size for segment in segments)]

    def fills_shards(start: int, stop: int) -> bool:
        work = work_before[stop] - work_before[start]
        counts = (work * rate / target for rate in growth.values())
        are_even = all(abs(n / max(round(n), 1) - 1) <= _SIZE_TOLERANCE for n in counts)
        return are_even or work >= max(_MOST_INPUT_BYTES, 32 * target)

    edges = [0]
    for stop in range(1, len(segments)):
        if fills_shards(edges[-1], stop):
            edges.append(stop)
    if len(edges) > 1 and not fills_shards(edges[-1], len(segments)):
        edges.pop()  # the task before shares out the rest
    for number, (start, stop) in enumerate(pairwise([*edges, len(segments)])):
        size = work_before[stop] - work_before[start]
        cuts = {
            split: RollingCuts(
                split, names.series_stem(split, commit, number, len(edges)), target, size * rate
            )
            for split, rate in growth.items()
        }
        yield WriteTask(tuple(segments[start:stop]), cuts)
