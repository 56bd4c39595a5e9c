"""Plans a job's WriteTasks, from what its route can tell before any record is written."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from tfshard.codec import Block
from tfshard.errors import DataError
from tfshard.format import names
from tfshard.job.context import JobContext
from tfshard.job.encode import SegmentEncoder
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.routes import Foresight
from tfshard.job.sampling import is_sampled, sample_segment
from tfshard.job.sizing import record_sizes
from tfshard.job.survey import Segment
from tfshard.options import DEFAULT_SPLIT
from tfshard.writer.commit import Attempt
from tfshard.writer.cuts import ShardRanges, SplitRecords, cut_split
from tfshard.writer.record_sizes import SegmentKey, SizedPart, save_sizes, saved_offsets
from tfshard.writer.runs import RunFolder
from tfshard.writer.tasks import (
    SegmentWork,
    WriteTask,
    direct_splits,
    tasks_for_known_cuts,
    tasks_for_one_pass,
)

# The share of its work that a task may repeat. Packing records costs more than encoding them again,
# and only separate tasks pack side by side.
_MOST_WASTE, _MOST_WASTE_IF_PACKED = 1 / 8, 1 / 2


@dataclass(frozen=True)
class Forecast:
    """What is known of one segment's records before they are written."""

    key: SegmentKey
    parts: Sequence[SizedPart] = ()
    estimates: Mapping[str, float] | None = None  # from a sample: each split's bytes on disk
    segment: Segment | None = None  # where the planner has to try how well its records pack


@dataclass(frozen=True)
class WritePlan:
    """A job's WriteTasks, by their first segments. Where it has none, each segment is staged."""

    tasks: Mapping[SegmentKey, WriteTask] = field(default_factory=dict)

    @cached_property
    def _readers(self) -> dict[SegmentKey, list[SegmentKey]]:
        readers = defaultdict(list)
        for first, task in self.tasks.items():
            for work in (*task.segments, *task.overrun):
                readers[work.key].append(first)
        return readers

    def reading(self, segment: SegmentKey) -> list[SegmentKey]:
        """Returns the first segment of each task that reads this one."""
        return self._readers[segment] if self.tasks else [segment]

    def task(self, first: SegmentKey) -> WriteTask:
        return self.tasks[first] if self.tasks else WriteTask((SegmentWork(first, 0),))


def forecast_segment(
    segment: Segment,
    encoding: EncodingPlan,
    foresight: Foresight,
    attempt: Attempt,
    context: JobContext,
) -> Iterator[Forecast]:
    """Yields what the route needs to know of a segment, if anything."""
    if foresight is Foresight.SAMPLE:
        if is_sampled(segment.key, encoding.layout, context.options):
            # Writing meets a bad row too, and reports the input's first, which this may not be.
            with suppress(DataError):
                yield Forecast(segment.key, estimates=sample_segment(segment, encoding, context))
    else:
        runs = RunFolder.of(attempt)
        sizes = record_sizes(segment, encoding, foresight, context, runs)
        parts = save_sizes(runs, segment.key, sizes)
        yield Forecast(segment.key, parts, segment=segment if context.is_spooled else None)


def plan_writing(
    forecasts: Sequence[Forecast],
    encoding: EncodingPlan,
    foresight: Foresight,
    attempt: Attempt,
    context: JobContext,
) -> WritePlan:
    """Returns the tasks of a direct route, once all segments have their forecasts."""
    planner = _Planner({each.key: each for each in forecasts}, encoding, attempt, context)
    plan = planner.one_pass if foresight is Foresight.SAMPLE else planner.known_cuts
    # The segments of one split make tasks of their own, wherever they lie in the input.
    by_split: dict[str | None, list[SegmentWork]] = defaultdict(list)
    for key, position in encoding.layout.segment_positions.items():
        split = None if context.options.mixes_splits else position.split or DEFAULT_SPLIT
        by_split[split].append(SegmentWork(key, position.size))
    tasks = (task for split, segments in by_split.items() for task in plan(split, segments))
    return WritePlan({task.segments[0].key: task for task in tasks})


class _Planner:
    """Plans the tasks of some segments: those of one `split`, or given None, all mixed ones."""

    def __init__(
        self,
        forecasts: Mapping[SegmentKey, Forecast],
        encoding: EncodingPlan,
        attempt: Attempt,
        context: JobContext,
    ) -> None:
        self._forecasts = dict(sorted(forecasts.items()))
        self._encoding, self._attempt, self._context = encoding, attempt, context
        self._positions = encoding.layout.segment_positions
        self._format = context.shard_format(encoding.mapping.schema)
        self._cursor: _RecordCursor | None = None

    def one_pass(self, split: str | None, segments: list[SegmentWork]) -> Iterator[WriteTask]:
        sizes: dict[str, float] = defaultdict(float)
        for forecast in self._forecasts.values():
            for name, size in (forecast.estimates or {}).items():
                sizes[split or name] += size
        sampled = max(sum(self._positions[key].size for key in self._forecasts), 1)
        options = self._context.options
        if not sizes:  # the shards are taken to be as large as the input
            shares = {split: 1.0} if split else options.split or {}
            sizes = {name: share * sampled for name, share in shares.items()}
        growth = {name: sizes[name] / sampled for name in direct_splits(sizes)}
        return tasks_for_one_pass(segments, growth, options.target_size, self._attempt.commit)

    def known_cuts(self, split: str | None, segments: list[SegmentWork]) -> Iterator[WriteTask]:
        parts: dict[str, list[SizedPart]] = defaultdict(list)
        counted = []
        for work in segments:
            records: Counter[str] = Counter()
            for part in self._parts_of(work.key, split):
                parts[part.split].append(part)
                records[part.split] += part.records
            counted.append(work._replace(records=dict(records)))
        sizes = {name: sum(part.size for part in own) for name, own in parts.items()}
        shards = {name: self._shards(name, parts[name]) for name in direct_splits(sizes)}
        most_waste = _MOST_WASTE if self._format.keeps_size else _MOST_WASTE_IF_PACKED
        return tasks_for_known_cuts(counted, shards, most_waste)

    def _parts_of(self, key: SegmentKey, split: str | None) -> Sequence[SizedPart]:
        if key in self._forecasts:
            return self._forecasts[key].parts
        assert split  # each row is a record of this split, and the cuts need no sizes
        rows = self._positions[key].rows
        return [SizedPart(key, split, 0, rows, 0, 0, 0)] if rows else []

    def _shards(self, split: str, parts: list[SizedPart]) -> list[tuple[str, int]]:
        """Returns the name and the record count of each shard, as staging would cut them."""
        records = SplitRecords(parts, partial(saved_offsets, RunFolder.of(self._attempt)))
        shards = cut_split(records, self._format, self._context.options, self._blocks)
        commit, extension = self._attempt.commit, self._format.extension
        return [
            (
                names.shard_name(split, commit, number, len(shards), extension),
                sum(stop - first for _, first, stop in ranges),
            )
            for number, ranges in enumerate(shards)
        ]

    def _blocks(self, ranges: ShardRanges[SizedPart]) -> Iterator[Block]:
        """Encodes a sample of spooled data. Most samples lie after the one before."""
        for part, first, stop in ranges:
            segment, cursor = self._forecasts[part.segment].segment, self._cursor
            assert segment
            if not (cursor and cursor.is_before(part.segment, part.split, part.first + first)):
                encoder = SegmentEncoder(segment, self._encoding, self._context, "sample")
                cursor = self._cursor = _RecordCursor(part.segment, part.split, encoder)
            yield from cursor.blocks(part.first + first, part.first + stop)


class _RecordCursor:
    """Goes forward through one split's records in a segment, which may not all fit in memory."""

    def __init__(self, segment: SegmentKey, split: str, encoder: SegmentEncoder) -> None:
        self._place = segment, split
        self._later = (each.block for each in encoder if each.split == split)
        self._block, self._start = Block.empty(), 0

    def is_before(self, segment: SegmentKey, split: str, record: int) -> bool:
        return self._place == (segment, split) and self._start <= record

    def blocks(self, first: int, stop: int) -> Iterator[Block]:
        """Yields the records from `first` up to `stop`."""
        while first < stop:
            while (end := self._start + len(self._block)) <= first:
                self._block, self._start = next(self._later), end
            yield self._block.slice(first - self._start, min(stop, end) - self._start)
            first = end
