"""Merges all surveys into an InputLayout, by which each segment is read as part of one table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from tfshard import storage
from tfshard.amounts import counted
from tfshard.errors import DataError, quoted
from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.job.embedded_media import with_embedded_media
from tfshard.job.embedding import embedded_schema
from tfshard.job.missing_columns import bind_where, refuse_missing
from tfshard.job.pruned_folders import PrunedFolders
from tfshard.job.survey import Segment, SurveyedPartitions
from tfshard.job.table_survey import Bounds, InputSurvey, TableSurvey, merge_surveys
from tfshard.job.unnamed_column import expected_name
from tfshard.job.zip_advice import zip_advice
from tfshard.job.zipped_splits import check_zipped_splits
from tfshard.schemas import Schema
from tfshard.schemas.schema import listed
from tfshard.schemas.widening import UnlikeColumnsError, merge_columns
from tfshard.sources.registered import source_named
from tfshard.sources.source import InferredColumns, Partition
from tfshard.storage.urls import display_url
from tfshard.where.conditions import Condition
from tfshard.writer.record_sizes import SegmentKey

INDEX = "index"  # pandas' row labels, which each of several zipped tables may have
_STORED_INDEX = "__index_level_0__"  # their name in Parquet and Arrow files


@dataclass(frozen=True)
class InputTable:
    """The main input, or one --zip table."""

    inferred: dict[str, InferredColumns[object]]  # by format
    schema: pa.Schema  # of all its files, widened, with the hive keys
    hive_keys: tuple[str, ...]


@dataclass(frozen=True)
class ZippedTable:
    """A --zip table with all of its partitions, as any segment may need any of its rows."""

    table: InputTable
    name: str
    partitions: tuple[tuple[str, Partition[object]], ...]  # each with its format
    starts: tuple[int, ...]  # each one's first row
    renamed: tuple[str | None, ...]  # its columns' names beside the others; None: already there


class SegmentPosition(NamedTuple):
    """Where a segment, or a slice of one, lies in the input once all surveys are settled."""

    first_row: int  # in the whole input
    rows: int
    moved_bounds: Mapping[int, Bounds]  # by partition, where they are not those that were cut
    size: int  # about how many bytes it holds
    split: str | None  # that its files belong to
    partition_rows: Sequence[int] = ()
    # Of a slice: the rows of other slices in its first partition, and in its last.
    rows_before: int = 0
    rows_after: int = 0


@dataclass(frozen=True)
class InputLayout:
    """The columns of the whole input, and the position of each segment in it."""

    table: InputTable
    zipped: tuple[ZippedTable, ...]
    segment_positions: dict[SegmentKey, SegmentPosition]  # by main input segment keys
    columns: pa.Schema  # of the rows that are read: zipped, embedded and selected
    rows: int
    warnings: tuple[str, ...]
    previous: Schema | None  # of the dataset that is appended to
    where: Condition | None = None  # bound to the zipped columns, before any is left out

    def partitions_of(self, segment: Segment) -> list[Partition[object]]:
        """Returns a segment's partitions with their settled bounds."""
        partitions = [replace(partition, exact=True) for partition in segment.partitions]
        moved = self.segment_positions[segment.key].moved_bounds
        for at, (start, stop, row, line) in moved.items():
            partitions[at] = replace(
                partitions[at], start=start, stop=stop, first_row=row, first_line=line
            )
        return partitions


def zipped_names(names: list[str]) -> list[str]:
    """Returns a table's column names in a --zip, where row labels have one name in all formats."""
    return [INDEX if name == _STORED_INDEX and INDEX not in names else name for name in names]


def build_input_layout(
    surveys: InputSurvey,
    context: JobContext,
    previous: Schema | None,
    pruned: PrunedFolders | None = None,
) -> InputLayout:
    """Decides the input's columns and numbers its rows. `previous` is appended to."""
    if pruned:
        surveys = merge_surveys([surveys, {0: pruned.survey}])
    layout = _LayoutBuilder(context, previous).build(defaultdict(TableSurvey.empty, surveys))
    if pruned:
        pruned.refuse_columns(layout.table.hive_keys)
    return layout


class _LayoutBuilder:
    """Builds one InputLayout, and collects the warnings on the way."""

    def __init__(self, context: JobContext, previous: Schema | None) -> None:
        self._context, self._previous = context, previous
        self._warnings: list[str] = []

    def build(self, by_table: InputSurvey) -> InputLayout:
        context, table = self._context, self._main_table(by_table[0])
        positions, rows = {}, 0
        for each in by_table[0].segments:
            positions[each.key] = SegmentPosition(
                rows, each.rows, each.moved_bounds, each.size, each.split, each.partition_rows
            )
            rows += each.rows

        columns, zipped = table.schema, []
        if context.zipped:
            fields = map(pa.Field.with_name, columns, zipped_names(columns.names))
            columns = pa.schema(fields, columns.metadata)
        for number, url in enumerate(context.zipped, 1):
            zipped.append(other := self._zipped_table(by_table[number], url, columns.names, rows))
            if context.has_asked_for_splits:
                check_zipped_splits(by_table[0].segments, by_table[number].segments, url)
            for field, name in zip(other.table.schema, other.renamed, strict=True):
                columns = columns if name is None else columns.append(field.with_name(name))
        files = by_table[0].end_files
        where = bind_where(columns, table.inferred, table.hive_keys, files, context, self._previous)
        if (needed := context.needed_columns) is not None:
            present = set(columns.names)
            if missing := [name for name in needed if name not in present]:
                refuse_missing(missing, columns.names, files[0], context, self._previous)
            columns = pa.schema(
                [columns.field(n) for n in needed if n in present], columns.metadata
            )
        columns = embedded_schema(columns, embedded := context.options.embed)
        if embedded and files:
            format = files[0].format
            reading = table.inferred[format], context.read_options(format, self._previous)
            columns = with_embedded_media(columns, embedded, files[0], *reading)
        warnings = tuple(self._warnings)
        return InputLayout(
            table, tuple(zipped), positions, columns, rows, warnings, self._previous, where
        )

    def _main_table(self, survey: TableSurvey) -> InputTable:
        advice = zip_advice(survey.end_files, self._context, ignored={INDEX, _STORED_INDEX})
        try:
            table = self._table(survey)
        except UnlikeColumnsError as error:
            if advice is None:
                raise
            raise DataError(f"{advice} Otherwise: {error}") from None
        self._warnings += [advice] if advice else []
        return table

    def _table(self, survey: TableSurvey) -> InputTable:
        """Merges the columns of a table's formats, and adds its hive keys."""
        context, previous = self._context, self._previous
        inferred, named, urls = {}, [], []
        gaps: dict[str, str] = {}
        for format, surveys in survey.by_format().items():
            inferred[format] = self._infer_columns(format, surveys, survey.hive_urls(format))
            self._warnings += inferred[format].warnings
            gaps.update(inferred[format].gaps or {})
            named.append((display_url(surveys[0][0].file.url), inferred[format].schema))
            if source_named(format).has_hive_keys:
                urls += survey.hive_urls(format)
        # Of a format whose files were all in folders that --where ruled out.
        urls += [url for (own, _), (_, url) in survey.hive_files.items() if own not in inferred]
        missing_ok = context.declared is not None
        schema = merge_columns(named, None, missing_ok, gaps if context.options.extends else None)
        self._warn_of_gaps(gaps)
        keys = hive.key_fields(urls, previous, context.label_columns(previous))
        keys = [field for field in keys if field.name not in schema.names]
        for field in keys:
            schema = schema.append(field)
        return InputTable(inferred, schema, tuple(field.name for field in keys))

    def _infer_columns(
        self, format: str, surveys: SurveyedPartitions, hive_urls: list[str]
    ) -> InferredColumns[object]:
        """Has a source decide its columns, and gives an unnamed one the name that is expected."""
        source, options = source_named(format), self._context.read_options(format, self._previous)
        if options.wanted is not None:
            features = tuple(replace(f, type=source.type_to_read(f.type)) for f in options.wanted)
            options = replace(options, wanted=replace(options.wanted, features=features))
        inferred = source.infer_columns(surveys, options)
        if (invented := inferred.invented_name) is None:
            return inferred
        filled = [field.name for field in hive.key_fields(hive_urls)]
        name = expected_name(invented, filled, self._context, self._previous, self._warnings)
        if name == invented:
            return inferred
        return source.infer_columns(surveys, replace(options, unnamed_column=name))

    def _warn_of_gaps(self, gaps: dict[str, str]) -> None:
        """Warns of the columns that some files lack, and refuses one that rows are keyed by."""
        by_file = defaultdict(list)
        for name, file in gaps.items():
            if name in self._context.split_columns:  # as nulls, all rows would get one split
                raise DataError(
                    f"{file} has no column {quoted(name)}, which decides each row's split. "
                    "Add the column, or leave the file out."
                )
            if name in self._context.dedup_columns:  # as nulls, all rows would be duplicates
                raise DataError(
                    f"{file} has no column {quoted(name)}, by which --dedup compares its rows. "
                    "Add the column, or leave the file out."
                )
            by_file[file].append(name)
        self._warnings += [
            f"{file} lacks {listed(names)}: those values are null, as in any other such file."
            for file, names in by_file.items()
        ]

    def _zipped_table(
        self, survey: TableSurvey, url: str, taken: list[str], rows: int
    ) -> ZippedTable:
        """Checks that a --zip table has `rows` rows, and renames its columns that are `taken`."""
        table, title = self._table(survey), display_url(url)
        if any(segment.source.is_record_per_file for segment in survey.segments):
            raise DataError(f"{title}: --zip takes a table. Give the folder as the main input.")
        *starts, count = accumulate((each.rows for _, each in survey.zipped_partitions), initial=0)
        if count != rows:
            raise DataError(
                f"{title} has {counted(count, 'row')}, and the main input has {rows:,}. --zip sets "
                "tables side by side, so they need equally many. Check whether both have a header."
            )
        stem = storage.basename(storage.redact(url)).partition(".")[0]
        renamed: list[str | None] = []
        names = zipped_names(table.schema.names)
        for name in names:
            new = name
            while new in taken or (new != name and new in names):
                new = f"{stem}_{new}"
            renamed.append(None if name == INDEX and new != name else new)
            if renamed[-1] not in (None, name):
                self._warnings.append(f"{title}: its column {quoted(name)} is named {quoted(new)}.")
        partitions = [(each.format, each.partition) for _, each in survey.zipped_partitions]
        return ZippedTable(table, title, tuple(partitions), tuple(starts), tuple(renamed))
