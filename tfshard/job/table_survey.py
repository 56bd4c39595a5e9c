"""Merges the surveys of a table's files into what the job's plan needs of them.

Surveys are merged on the workers that made them, in any order and with the same result. The result
has a few numbers for each segment, and its columns only from the files that show something new.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import NamedTuple

from tfshard import storage
from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.job.survey import (
    Segment,
    SurveyedPartitions,
    SurveyedSegment,
    settle_boundaries,
    surveyed_partitions,
)
from tfshard.schemas import Schema
from tfshard.sources.packed_inputs import pack, unpack
from tfshard.sources.registered import OpaqueSource, source_named
from tfshard.sources.source import Partition
from tfshard.writer.record_sizes import SegmentKey

_GROUPS_OF_SMALL_FILES_TRIED = 16  # the lists of all would not fit on one worker

Bounds = tuple[int, int, int, int]  # a partition's start, stop, first row and first line
FileOrder = tuple[int, int]  # the numbers of a file's group, and of the file in it


class SegmentOutline(NamedTuple):
    """A surveyed segment, without its partitions."""

    key: SegmentKey
    format: str
    split: str | None
    rows: int
    size: int
    is_local: bool
    moved_bounds: Mapping[int, Bounds]  # by partition, where settling has changed them
    partition_rows: tuple[int, ...]
    packed: bytes  # the Segment itself, only if the plan has to read it

    @property
    def source(self) -> OpaqueSource:
        return source_named(self.format)

    def unpack(self) -> Segment:
        segment: Segment = unpack(self.packed)
        return segment


class SurveyedFile(NamedTuple):
    """The settled partitions of one file, or of one group of small files, with their surveys."""

    order: FileOrder
    format: str
    surveys: SurveyedPartitions


class ZippedPartition(NamedTuple):
    format: str
    partition: Partition[object]
    rows: int


@dataclass(frozen=True)
class TableSurvey:
    """The surveys of some files of the main input, or of one --zip table. Lists are in order."""

    segments: list[SegmentOutline]
    telling_files: list[SurveyedFile]  # from which each source infers the columns of all
    end_files: list[SurveyedFile]  # the first of all, and the first and last table, unchanged
    hive_files: dict[tuple[str, Hashable], tuple[FileOrder, str]]  # by format and kind of keys
    zipped_partitions: list[tuple[FileOrder, ZippedPartition]]

    @staticmethod
    def empty() -> "TableSurvey":
        return TableSurvey([], [], [], {}, [])

    def by_format(self) -> dict[str, SurveyedPartitions]:
        """Returns the surveys for each source's `infer_columns`."""
        surveys: dict[str, SurveyedPartitions] = {each.format: [] for each in self.segments}
        for file in self.telling_files:
            surveys.setdefault(file.format, []).extend(file.surveys)
        return surveys

    def hive_urls(self, format: str) -> list[str]:
        """Returns some files whose folders give the same hive columns as those of all files."""
        firsts = (first for (own, _), first in self.hive_files.items() if own == format)
        return [url for _, url in sorted(firsts)]


InputSurvey = dict[int, TableSurvey]  # by table, of which 0 is the main input


def outlined(surveyed: SurveyedSegment, context: JobContext) -> SurveyedSegment:
    """Returns a segment without such detail as only reading needs, unless the plan may read it."""
    segment = surveyed.segment
    if _may_be_tried(segment, context):
        return surveyed
    partitions = tuple(map(segment.source.outline, segment.partitions))
    return replace(surveyed, segment=replace(segment, partitions=partitions))


def survey_of_group(
    surveyed: Iterable[SurveyedSegment], context: JobContext, previous: Schema | None
) -> InputSurvey:
    """Settles the segments of one group of files, and merges their surveys."""
    given = sorted(surveyed, key=lambda each: each.segment.key)
    settled = settle_boundaries(given, lambda format: context.read_options(format, previous))
    first = settled[0].segment
    files = [
        SurveyedFile((first.key[0], number), first.format, surveys)
        for number, surveys in enumerate(_by_file(surveyed_partitions(settled)))
    ]
    urls = [(file.order, file.surveys[0][0].file.url) for file in files]
    folders = {storage.parent(url): (order, url) for order, url in reversed(urls)}
    survey = TableSurvey(
        [_outline(old.segment, new, context) for old, new in zip(given, settled, strict=True)],
        files,
        files,
        {
            (first.format, hive.kind_of_keys(url)): (order, url)
            for order, url in sorted(folders.values(), reverse=True)
        },
        [
            (file.order, ZippedPartition(first.format, partition, survey.rows))
            for file in (files if first.table else ())
            for partition, survey in file.surveys
        ],
    )
    return {first.table: _merge_tables([survey])}


def merge_surveys(surveys: Sequence[InputSurvey]) -> InputSurvey:
    """Merges the surveys of any groups, given in any order."""
    tables = sorted({table for survey in surveys for table in survey})
    return {
        table: _merge_tables([survey[table] for survey in surveys if table in survey])
        for table in tables
    }


def _merge_tables(surveys: Sequence[TableSurvey]) -> TableSurvey:
    hive_files = chain.from_iterable(each.hive_files.items() for each in surveys)
    zipped = chain.from_iterable(each.zipped_partitions for each in surveys)
    return TableSurvey(
        sorted(chain.from_iterable(each.segments for each in surveys), key=lambda s: s.key),
        _without_repeats(_in_order(each.telling_files for each in surveys)),
        _ends(_in_order(each.end_files for each in surveys)),
        dict(sorted(hive_files, key=lambda item: item[1], reverse=True)),
        sorted(zipped, key=lambda pair: pair[0]),
    )


def _in_order(lists: Iterable[Iterable[SurveyedFile]]) -> list[SurveyedFile]:
    return sorted(chain.from_iterable(lists), key=lambda file: file.order)


def _without_repeats(files: list[SurveyedFile]) -> list[SurveyedFile]:
    kept = []
    for format, group in groupby(sorted(files, key=lambda f: f.format), lambda f: f.format):
        own = list(group)
        left = source_named(format).without_repeats([file.surveys for file in own])
        kept.append(
            [file._replace(surveys=list(new)) for file, new in zip(own, left, strict=True) if new]
        )
    return _in_order(kept)


def _ends(files: list[SurveyedFile]) -> list[SurveyedFile]:
    tables = [file for file in files if source_named(file.format).is_table_per_file]
    return list({file.order: file for file in (*files[:1], *tables[:1], *tables[-1:])}.values())


def _by_file(surveys: SurveyedPartitions) -> Iterator[SurveyedPartitions]:
    return (list(own) for _, own in groupby(surveys, lambda pair: pair[0].file))


def _may_be_tried(segment: Segment, context: JobContext) -> bool:
    """Whether the plan may try the job's transform on this segment, to learn its columns."""
    is_late = segment.key[0] >= _GROUPS_OF_SMALL_FILES_TRIED
    is_too_large = segment.source.is_record_per_file and is_late
    return context.transform is not None and not segment.table and not is_too_large


def _outline(given: Segment, settled: SurveyedSegment, context: JobContext) -> SegmentOutline:
    pairs = zip(
        map(_bounds, given.partitions), map(_bounds, settled.segment.partitions), strict=True
    )
    rows = tuple(survey.rows for _, survey in surveyed_partitions([settled]))
    return SegmentOutline(
        given.key,
        given.format,
        given.split,
        sum(rows),
        given.size,
        storage.is_local(given.partitions[0].file.url),
        {number: new for number, (old, new) in enumerate(pairs) if new != old},
        rows,
        pack(given) if _may_be_tried(given, context) else b"",
    )


def _bounds(partition: Partition[object]) -> Bounds:
    return partition.start, partition.stop, partition.first_row, partition.first_line
