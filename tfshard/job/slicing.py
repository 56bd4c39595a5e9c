"""Cuts segments into slices of rows, where a row costs far more than its bytes in the input.

That is so with --embed, and may be with a transform. A slice is a segment of its own from then on.
It reads its first partition from the start, as the whole segment would, and passes over the rows of
earlier slices before any file is fetched or any row transformed.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from tfshard.job.context import JobContext
from tfshard.job.input_table import InputLayout, SegmentPosition
from tfshard.job.survey import Segment
from tfshard.job.table_survey import SegmentOutline
from tfshard.job.user_transform import BATCH_ROWS
from tfshard.writer.record_sizes import SegmentKey

Slices = Mapping[SegmentKey, Sequence[range]]  # of a segment that is cut: each slice's partitions

_MOST_SLICES = 256  # of one segment, as each reads half of a partition again on average
_WANTED_SLICES = 64  # of a small job with --embed
_LEAST_FILES, _MOST_FILES = 256, 8192  # that one slice embeds
# A transform may be cheap, so its slices read at most about this much again between them.
_MOST_BYTES_READ_AGAIN = 8 << 30


def cut_into_slices(
    layout: InputLayout, segments: Sequence[SegmentOutline], context: JobContext
) -> tuple[InputLayout, Slices]:
    """Returns the layout with slices in place of costly segments, and how to make those slices."""
    least_rows, most_slices = _limits(layout, sum(each.size for each in segments), context)
    positions: dict[SegmentKey, SegmentPosition] = {}
    slices: dict[SegmentKey, list[range]] = {}
    for segment in segments:
        position = layout.segment_positions[segment.key]
        count = min(segment.rows // least_rows, most_slices)
        # Small files are spread by their own bytes, and are read with their partition.
        if count < 2 or segment.source.is_record_per_file:
            positions[segment.key] = position
            continue
        for number, (partitions, own) in enumerate(_cut(position, count)):
            positions[*segment.key, number] = own
            slices.setdefault(segment.key, []).append(partitions)
    return replace(layout, segment_positions=positions), slices


def slices_of(segment: Segment, slices: Slices) -> list[Segment]:
    """Returns a segment's slices, or the segment itself if it is not cut."""
    return [
        replace(
            segment,
            key=(*segment.key, number),
            partitions=segment.partitions[own.start : own.stop],
            inputs=segment.inputs[own.start : own.stop],
        )
        for number, own in enumerate(slices.get(segment.key, ()))
    ] or [segment]


def _limits(layout: InputLayout, size: int, context: JobContext) -> tuple[int, int]:
    """Returns the least rows of a slice, and the most slices of a segment."""
    options = context.options
    if context.transform:
        if options.embed:  # a slice takes whole batches of the table, which may be long
            return 4 * BATCH_ROWS, _MOST_SLICES
        # Local processes share out a segment's batches anyway. And one pass cuts its shards by the
        # segments, which must then be the same on every runner.
        if context.workers.transform_pool or options.one_pass:
            return 1, 1
        return BATCH_ROWS, min(_MOST_SLICES, 2 * _MOST_BYTES_READ_AGAIN // max(size, 1))
    if options.embed:
        return min(max(layout.rows // _WANTED_SLICES, _LEAST_FILES), _MOST_FILES), _MOST_SLICES
    return 1, 1


def _cut(whole: SegmentPosition, count: int) -> Iterator[tuple[range, SegmentPosition]]:
    """Yields `count` even slices, each as the partitions that hold its rows, and its position."""
    starts = list(accumulate(whole.partition_rows, initial=0))
    for start, stop in pairwise(whole.rows * number // count for number in range(count + 1)):
        partitions = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        moved = whole.moved_bounds
        yield (
            partitions,
            whole._replace(
                first_row=whole.first_row + start,
                rows=stop - start,
                moved_bounds={at - partitions.start: moved[at] for at in partitions if at in moved},
                size=whole.size * stop // whole.rows - whole.size * start // whole.rows,
                partition_rows=whole.partition_rows[partitions.start : partitions.stop],
                rows_before=start - starts[partitions.start],
                rows_after=starts[partitions.stop] - stop,
            ),
        )
