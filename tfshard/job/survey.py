"""Cuts input files into Segments, looks at each, and settles where they truly start and end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tfshard.errors import DataError
from tfshard.sources.input_file import InputFile
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.registered import OpaqueSource, source_named
from tfshard.sources.source import Partition, Survey

_MOST_SMALL_FILES, _MOST_TABLES = 4096, 256  # in one FileGroup
_GROUPS_KEPT_WHOLE = 16  # their segments stay readable, for the trial of a transform
_ZIP_PIECE_BYTES = 2 << 20  # every Segment reads the Partitions of a --zip table that it touches


@dataclass(frozen=True)
class FileGroup:
    """Neighbouring input files of one kind: one large file, or many small ones."""

    number: int
    inputs: tuple[InputFile, ...]
    partition_bytes: int


@dataclass(frozen=True)
class Segment:
    """A part of the input that can be read alone. It becomes one Run."""

    key: tuple[int, int]  # in input order
    format: str
    partitions: tuple[Partition[object], ...]
    split: str | None = None
    table: int = 0
    is_outline: bool = False  # it has lost what is needed to read it

    @property
    def source(self) -> OpaqueSource:
        return source_named(self.format)

    @property
    def size(self) -> int:
        return sum(partition.size for partition in self.partitions)


@dataclass(frozen=True)
class SurveyedSegment:
    segment: Segment
    surveys: tuple[Survey[object] | None, ...]  # None: it failed, maybe only for a wrong guess


SurveyedPartitions = list[tuple[Partition[object], Survey[object]]]


def surveyed_partitions(segments: Iterable[SurveyedSegment]) -> SurveyedPartitions:
    """Returns the segments' partitions in order, each with its survey."""
    return [
        (partition, survey)
        for each in segments
        for partition, survey in zip(each.segment.partitions, each.surveys, strict=True)
        if survey is not None
    ]


def partition_bytes_for(total_bytes: int) -> int:
    """Small inputs still spread over all cores; terabytes do not make millions of Runs."""
    return max(4 << 20, min(total_bytes // 64, 16 << 20), min(total_bytes // 1024, 256 << 20))


def group_inputs(inputs: Iterable[InputFile], partition_bytes: int) -> Iterator[FileGroup]:
    group: list[InputFile] = []
    number = size = 0
    for each in inputs:
        if group and (
            _kind(each) != _kind(group[0])
            or size + each.file.size > partition_bytes
            or len(group) >= _most_files(each.format)
        ):
            yield FileGroup(number, tuple(group), partition_bytes)
            group, number, size = [], number + 1, 0
        group.append(each)
        size += each.file.size
    if group:
        yield FileGroup(number, tuple(group), partition_bytes)


def _most_files(format: str) -> int:
    return _MOST_SMALL_FILES if source_named(format).is_record_per_file else _MOST_TABLES


def _kind(each: InputFile) -> tuple[str, str | None, int]:
    return each.format, each.split, each.table


def cut_segments(group: FileGroup, options: ReadOptions) -> list[Segment]:
    format, split, table = _kind(group.inputs[0])
    limit = min(group.partition_bytes, _ZIP_PIECE_BYTES) if table else group.partition_bytes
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
    return [Segment((group.number, i), format, tuple(p), split, table) for i, p in enumerate(packs)]


def survey_segment(segment: Segment, options: ReadOptions) -> SurveyedSegment:
    surveys: list[Survey[object] | None] = []
    for partition in segment.partitions:
        try:
            surveys.append(segment.source.survey(partition, options))
        except DataError:
            if partition.exact and partition.start == 0:
                raise  # nothing before it could change the verdict or its line number
            surveys.append(None)
    # The lists of all small files would not fit on the one worker that merges the surveys.
    outlines = tuple(filter(None, map(segment.source.outline, segment.partitions)))
    if outlines and segment.key[0] >= _GROUPS_KEPT_WHOLE:
        segment = replace(segment, partitions=outlines, is_outline=True)
    return SurveyedSegment(segment, tuple(surveys))


def settle(
    surveyed: Sequence[SurveyedSegment], options_for: Callable[[str], ReadOptions]
) -> list[SurveyedSegment]:
    """Proves each guessed start by the end of the partition before; numbers rows and lines."""
    settled = []
    last: tuple[Partition[object], Survey[object]] | None = None
    last_start = 0
    for each in sorted(surveyed, key=lambda each: each.segment.key):
        pairs = []
        for partition, survey in zip(each.segment.partitions, each.surveys, strict=True):
            # A file that is given twice starts again.
            follows = last and last[0].file == partition.file and partition.start > last_start
            last_start = partition.start
            partition = replace(partition, exact=True)
            if last and follows:
                before, seen = last
                row, line = before.first_row + seen.rows, before.first_line + seen.lines
                partition = replace(partition, start=seen.stop, first_row=row, first_line=line)
            if survey is None or (follows and survey.start != partition.start):
                survey = each.segment.source.survey(partition, options_for(each.segment.format))
            last = replace(partition, start=survey.start, stop=survey.stop), survey
            pairs.append(last)
        partitions, surveys = zip(*pairs, strict=True)
        settled.append(SurveyedSegment(replace(each.segment, partitions=partitions), surveys))
    return settled
