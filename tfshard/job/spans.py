"""Counts the records that each input file gives, for the manifest's `origins`."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from tfshard.format.manifest import Origin, Shard
from tfshard.format.origins import UNKNOWN_RECIPE, Counts, new_origin
from tfshard.job.context import JobContext
from tfshard.job.input_table import InputLayout
from tfshard.job.start import JobStart
from tfshard.job.survey import Segment

_MOST_COUNTED = 100_000  # spans, whose counts one worker gathers


class _SegmentSpans(msgspec.Struct, array_like=True):
    firsts: list[int]  # the number of each span's first file among the job's inputs
    records: dict[str, list[int]]


def files_per_span(inputs: int) -> int:
    """Returns how many neighbouring files a job of so many inputs counts together."""
    return inputs // _MOST_COUNTED + 1


def input_rows(segment: Segment, layout: InputLayout) -> NDArray[np.int64]:
    """Returns the row of the whole input at which each of `segment.inputs` starts here."""
    position = layout.segment_positions[segment.key]
    is_row_each = segment.source.is_record_per_file
    rows = np.ones(len(segment.inputs)) if is_row_each else np.array(position.partition_rows)
    starts = rows.cumsum() - rows + position.first_row - position.rows_before
    return np.array(starts, np.int64)


class SpanCounter:
    """Counts one segment's records by span and split."""

    def __init__(
        self, segment: Segment, layout: InputLayout, files_per_span: int, context: JobContext
    ) -> None:
        inputs = np.array(segment.inputs, np.int64)
        if context.transform and segment.source.is_record_per_file:
            inputs[:] = 0  # a batch has many files, and only the transform knows which gave a row
        self._firsts, at = np.unique(inputs - inputs % files_per_span, return_index=True)
        self._firsts += segment.first_input
        self._later_rows = input_rows(segment, layout)[at[1:]]
        self._records: dict[str, Counts] = {}

    def add(self, split: str, rows: NDArray[np.int64]) -> None:
        """Counts records, given the row of the input that each came from, in rising order."""
        counts = np.diff(rows.searchsorted(self._later_rows), prepend=0, append=len(rows))
        self._records[split] = self._records.get(split, 0) + counts

    def packed(self) -> bytes:
        records = {split: counts.tolist() for split, counts in self._records.items()}
        return msgspec.msgpack.encode(_SegmentSpans(self._firsts.tolist(), records))


def origin_of_job(
    counted: Iterable[bytes], started: JobStart, shards: Sequence[Shard], context: JobContext
) -> Origin:
    """Returns the Origin of a job's own inputs and shards, from what its SpanCounters packed."""
    inputs = started.inputs.count
    segments = [msgspec.msgpack.decode(each, type=_SegmentSpans) for each in counted]
    options = context.options
    # These mix the files' records or let them depend on each other, and staged rows are not the
    # input that is listed.
    if options.shuffle or options.pack or options.dedup or context.is_spooled:
        segments = [_SegmentSpans([0], {shard.split: [shard.records]}) for shard in shards]
    firsts = np.unique([0, *(first for each in segments for first in each.firsts)])[:inputs]
    records = {shard.split: np.zeros(len(firsts), np.int64) for shard in shards}
    for each in segments:
        spans = firsts.searchsorted(each.firsts, "right") - 1
        for split, counts in each.records.items():
            np.add.at(records[split], spans, counts)
    files = np.diff(firsts, append=inputs)
    recipe = UNKNOWN_RECIPE if started.sync and started.sync.keeps_old_types else context.recipe
    origin = new_origin(recipe, options.where, files, records, len(shards))
    return msgspec.structs.replace(
        origin,
        folders=started.folders,
        file_splits=started.file_splits,
        side_files=started.side_files,
    )
