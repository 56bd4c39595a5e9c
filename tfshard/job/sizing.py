"""Finds the size of each of a segment's records, without writing the records."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import Block
from tfshard.codec.sizes import unpack_sizes
from tfshard.errors import NotFoundError
from tfshard.job.context import JobContext
from tfshard.job.encode import SegmentEncoder
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.routes import Foresight
from tfshard.job.survey import Segment, SurveyedSegment
from tfshard.schemas.conform import batch_of
from tfshard.schemas.statistics import Statistics
from tfshard.sources.source import RecordSource
from tfshard.writer.record_sizes import SplitSizes, segment_file_name
from tfshard.writer.runs import RunFolder

# For each partition: its start, and the packed sizes of its blocks' records.
_SurveyedSizes = list[tuple[int, tuple[bytes, ...]] | None]


def record_sizes(
    segment: Segment,
    encoding: EncodingPlan,
    foresight: Foresight,
    context: JobContext,
    runs: RunFolder,
) -> Iterator[SplitSizes]:
    """Streams the sizes of a segment's records, in the cheapest way that `foresight` allows."""
    sizer = _SegmentSizer(
        segment, encoding, replace(context, sizes_only=foresight is Foresight.FILE_SIZES), "size"
    )
    if foresight is Foresight.RECORD_SIZES:
        return sizer.split_sizes(_unchanged_sizes(segment, encoding, context, runs))
    return ((each.split, np.diff(each.block.offsets)) for each in sizer)


class _SegmentSizer(SegmentEncoder):
    """Gives Blocks that have offsets, but neither bytes nor statistics."""

    def _encode(self, batch: pa.RecordBatch) -> tuple[Block, dict[str, Statistics]]:
        return Block(Block.empty().data, self._codec.record_offsets(batch)), {}

    def split_sizes(self, sizes: Iterator[NDArray[np.int64]]) -> Iterator[SplitSizes]:
        """Shares out the sizes of all the segment's rows, whose splits need no column."""
        row_id, no_columns = self._first_row_id, batch_of([], pa.schema([]), 0)
        for own in sizes:
            row_ids = np.arange(row_id, row_id + len(own), dtype=np.uint64)
            for split, rows in self._assign_splits(no_columns, row_ids, Block.empty):
                yield split, own if rows is None else own[rows]
            row_id += len(own)
            self._count_rows(len(own))


def put_sizes_aside(surveyed: SurveyedSegment, runs: RunFolder) -> SurveyedSegment:
    """Moves the record sizes that surveys found into staging, as they are too many for Beam."""
    surveys = surveyed.surveys
    found: _SurveyedSizes = [
        (s.start, s.record_sizes) if s and s.record_sizes else None for s in surveys
    ]
    url = _surveyed_url(surveyed.segment, runs)
    runs.store.write_bytes(url, msgspec.msgpack.encode(found), durable=False)
    return replace(surveyed, surveys=tuple(s and replace(s, record_sizes=()) for s in surveys))


def _surveyed_url(segment: Segment, runs: RunFolder) -> str:
    return runs.url(segment_file_name("surveyed", segment.key))


def _unchanged_sizes(
    segment: Segment, encoding: EncodingPlan, context: JobContext, runs: RunFolder
) -> Iterator[NDArray[np.int64]]:
    """Streams the sizes of a source's own records: those that the survey saw, or else its own."""
    source, options = segment.source, context.read_options(segment.format)
    assert isinstance(source, RecordSource)
    partitions = encoding.layout.partitions_of(segment)
    try:
        saved = runs.store.read_bytes(_surveyed_url(segment, runs))
        found = msgspec.msgpack.decode(saved, type=_SurveyedSizes)
    except NotFoundError:
        found = [None] * len(partitions)
    for partition, surveyed in zip(partitions, found, strict=True):
        if surveyed and surveyed[0] == partition.start:  # else its start was a wrong guess
            yield from map(unpack_sizes, surveyed[1])
        else:
            yield from source.record_sizes(partition, options)
