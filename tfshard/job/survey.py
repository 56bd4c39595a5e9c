"""Cuts input files into segments, surveys each, and settles where they truly start and end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from tfshard.errors import DataError
from tfshard.job.file_groups import FileGroup
from tfshard.sources.packed_inputs import columns_of
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.registered import OpaqueSource, source_named
from tfshard.sources.source import Partition, Survey
from tfshard.writer.record_sizes import SegmentKey

_ZIP_PARTITION_BYTES = 2 << 20  # each segment reads the --zip partitions that it touches


@dataclass(frozen=True)
class Segment:
    """Consecutive partitions that one step encodes, into one Run."""

    key: SegmentKey
    format: str
    partitions: tuple[Partition[object], ...]
    split: str | None = None
    table: int = 0  # 1 and up: the --zip table that it belongs to
    is_whole_group: bool = False  # no other segment has a part of its files
    first_input: int = 0  # its group's
    # Where in the group each partition's file is. For a record per file, each row's.
    inputs: Sequence[int] = ()

    @property
    def source(self) -> OpaqueSource:
        return source_named(self.format)

    @property
    def size(self) -> int:
        return sum(partition.size for partition in self.partitions)


@dataclass(frozen=True)
class SurveyedSegment:
    """A segment with a survey of each of its partitions."""

    segment: Segment
    surveys: tuple[Survey[object] | None, ...]  # None: it failed, maybe only for a wrong guess


SurveyedPartitions = list[tuple[Partition[object], Survey[object]]]


def surveyed_partitions(segments: Iterable[SurveyedSegment]) -> SurveyedPartitions:
    """Returns the segments' partitions in order, each with its survey."""
    return [
        (partition, survey)
        for surveyed in segments
        for partition, survey in zip(surveyed.segment.partitions, surveyed.surveys, strict=True)
        if survey is not None
    ]


def cut_segments(group: FileGroup, options: ReadOptions) -> list[Segment]:
    """Cuts a group's files into partitions, and packs those into segments."""
    first = group.inputs[0]
    format, split, table = first.format, first.split, first.table
    limit = min(group.partition_bytes, _ZIP_PARTITION_BYTES) if table else group.partition_bytes
    options = replace(options, partition_bytes=limit)
    partitions = source_named(format).partition_all(group.inputs, options)
    packs: list[list[Partition[object]]] = []
    size = 0
    for partition in partitions:
        if not packs or size + partition.size > limit:
            packs.append([])
            size = 0
        packs[-1].append(partition)
        size += partition.size
    whole = Segment((), format, (), split, table, len(packs) == 1, group.first_input)
    if whole.source.is_record_per_file:
        inputs = [_places_of_rows(pack, whole.source, group) for pack in packs]
    else:
        places = _places_of_partitions(partitions, group)
        inputs = [tuple(islice(places, len(pack))) for pack in packs]
    return [
        replace(whole, key=(group.number, number), partitions=tuple(pack), inputs=inputs[number])
        for number, pack in enumerate(packs)
    ]


def _places_of_partitions(
    partitions: Iterable[Partition[object]], group: FileGroup
) -> Iterator[int]:
    urls, at, last = columns_of(group.inputs).urls, -1, None
    for partition in partitions:
        # A file that is given twice starts again.
        if not (last and last.file == partition.file and partition.start > last.start):
            at = urls.index(partition.file.url, at + 1)
        last = partition
        yield at


def _places_of_rows(
    partitions: Sequence[Partition[object]], source: OpaqueSource, group: FileGroup
) -> Sequence[int]:
    if sum(each.stop - each.start for each in partitions) == len(group.inputs):
        return range(len(group.inputs))
    left = {url for partition in partitions for url in source.urls_of(partition)}
    return [at for at, url in enumerate(columns_of(group.inputs).urls) if url in left]


def survey_segment(segment: Segment, options: ReadOptions) -> SurveyedSegment:
    """Surveys a segment's partitions. A failure that a wrong guess may explain is not raised."""
    surveys: list[Survey[object] | None] = []
    for partition in segment.partitions:
        try:
            surveys.append(segment.source.survey(partition, options))
        except DataError:
            if partition.exact and partition.start == 0:
                raise  # nothing before it could change the verdict or its line number
            surveys.append(None)
    return SurveyedSegment(segment, tuple(surveys))


def settle_boundaries(
    segments: Sequence[SurveyedSegment], options_for: Callable[[str], ReadOptions]
) -> list[SurveyedSegment]:
    """Returns the segments in order, with exact bounds and their first row and line numbers.

    A partition whose guessed start is not the end of the one before is surveyed again.
    """
    settled = []
    last: tuple[Partition[object], Survey[object]] | None = None
    last_start = 0
    for surveyed in sorted(segments, key=lambda surveyed: surveyed.segment.key):
        segment, pairs = surveyed.segment, []
        for partition, survey in zip(segment.partitions, surveyed.surveys, strict=True):
            # A file that is given twice starts again.
            follows = last and last[0].file == partition.file and partition.start > last_start
            last_start = partition.start
            partition = replace(partition, exact=True)
            if last and follows:
                before, found = last
                row, line = before.first_row + found.rows, before.first_line + found.lines
                partition = replace(partition, start=found.stop, first_row=row, first_line=line)
            if survey is None or (follows and survey.start != partition.start):
                survey = segment.source.survey(partition, options_for(segment.format))
            last = replace(partition, start=survey.start, stop=survey.stop), survey
            pairs.append(last)
        partitions, surveys = zip(*pairs, strict=True)
        settled.append(SurveyedSegment(replace(segment, partitions=partitions), surveys))
    return settled
