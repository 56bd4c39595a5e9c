"""Merges all surveys into what every Segment needs in order to be read as part of one table."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate

import pyarrow as pa

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.job.embedding import embedded_schema
from tfshard.job.survey import (
    Segment,
    SurveyedPartitions,
    SurveyedSegment,
    settle,
    surveyed_partitions,
)
from tfshard.job.unnamed_column import expected_name
from tfshard.job.zip_advice import zip_advice
from tfshard.schemas import Schema
from tfshard.schemas.schema import listed, require_columns
from tfshard.schemas.widening import UnlikeColumnsError, merge_columns
from tfshard.sources.registered import source_named
from tfshard.sources.source import InferredColumns, Partition
from tfshard.storage.urls import display_url

INDEX = "index"  # pandas' row labels, which each of several zipped tables may have
_STORED_INDEX = "__index_level_0__"  # their name in Parquet and Arrow files


@dataclass(frozen=True)
class InputTable:
    """The main input, or one --zip table."""

    inferred: dict[str, InferredColumns[object]]  # by format
    schema: pa.Schema  # of all its files, widened, with the hive keys
    keys: tuple[str, ...]


@dataclass(frozen=True)
class ZippedTable:
    """A --zip table, whole: any Segment of the main input may need any of its rows."""

    table: InputTable
    name: str
    partitions: tuple[tuple[str, Partition[object]], ...]  # each with its format
    starts: tuple[int, ...]  # each one's first row
    renamed: tuple[str | None, ...]  # its columns' names beside the others; None: already there


@dataclass(frozen=True)
class SegmentPosition:
    """Where a Segment turned out to be."""

    first_row: int  # in the whole input
    rows: int
    bounds: tuple[
        tuple[int, int, int, int], ...
    ]  # of each Partition: start, stop, first row and line


@dataclass(frozen=True)
class InputLayout:
    table: InputTable
    sides: tuple[ZippedTable, ...]
    places: dict[tuple[int, int], SegmentPosition]
    columns: pa.Schema  # of the rows that are read: zipped, embedded and selected
    rows: int
    warnings: tuple[str, ...]
    previous: Schema | None

    def partitions_of(self, segment: Segment) -> list[Partition[object]]:
        bounds = self.places[segment.key].bounds
        return [
            replace(partition, start=start, stop=stop, first_row=row, first_line=line, exact=True)
            for partition, (start, stop, row, line) in zip(segment.partitions, bounds, strict=True)
        ]


def zipped_names(names: list[str]) -> list[str]:
    """A table's column names in a --zip, where row labels have one name in every format."""
    return [INDEX if name == _STORED_INDEX and INDEX not in names else name for name in names]


def settle_all(
    surveyed: Sequence[SurveyedSegment], context: JobContext, previous: Schema | None
) -> list[SurveyedSegment]:
    return settle(surveyed, lambda format: context.read_options(format, previous))


def lay_out(
    settled: Sequence[SurveyedSegment], context: JobContext, previous: Schema | None
) -> InputLayout:
    by_table = defaultdict(list)
    for each in settled:
        by_table[each.segment.table].append(each)
    warnings: list[str] = []
    table = _main_table(by_table[0], context, previous, warnings)
    places, rows = {}, 0
    for each in by_table[0]:
        count = sum(survey.rows for _, survey in surveyed_partitions([each]))
        bounds = tuple(
            (p.start, p.stop, p.first_row, p.first_line) for p in each.segment.partitions
        )
        places[each.segment.key] = SegmentPosition(rows, count, bounds)
        rows += count

    columns, sides = table.schema, []
    if context.zipped:
        fields = map(pa.Field.with_name, columns, zipped_names(columns.names))
        columns = pa.schema(fields, columns.metadata)
    for number, url in enumerate(context.zipped, 1):
        other = _table(by_table[number], context, previous, warnings)
        side = _side(other, by_table[number], url, columns.names, rows, warnings)
        for field, name in zip(other.schema, side.renamed, strict=True):
            columns = columns if name is None else columns.append(field.with_name(name))
        sides.append(side)
    if (needed := context.needed_columns) is not None:
        present = set(columns.names)
        if missing := [name for name in needed if name not in present]:
            _refuse_missing(missing, columns.names, by_table[0], context, previous)
        columns = pa.schema([columns.field(n) for n in needed if n in present], columns.metadata)
    columns = embedded_schema(columns, context.options.embed)
    return InputLayout(table, tuple(sides), places, columns, rows, tuple(warnings), previous)


def _refuse_missing(
    missing: list[str],
    found: list[str],
    surveyed: Sequence[SurveyedSegment],
    context: JobContext,
    previous: Schema | None,
) -> None:
    """A schema file's column may be missing if it has a default, or the dataset has it."""
    declared = None if context.transform else context.declared
    earlier = previous.names if previous else []
    entries = declared.entries if declared else ()
    excused = {e.column for e in entries if e.default is not None or e.name in earlier}
    if missing := [name for name in missing if name not in excused]:
        # Only the columns that were asked for have been read, so look for the nearest name.
        format, partition = surveyed[0].segment.format, surveyed[0].segment.partitions[0]
        reader = source_named(format)
        options = replace(context.read_options(format), columns=None, wanted=None)
        with suppress(DataError):
            others = reader.infer_columns(
                [(partition, reader.survey(partition, options))], options
            ).schema.names
            found = list(dict.fromkeys([*others, *found]))
        require_columns(
            missing, found, declared.name if declared else display_url(partition.file.url)
        )


def _main_table(
    surveyed: Sequence[SurveyedSegment],
    context: JobContext,
    previous: Schema | None,
    warnings: list[str],
) -> InputTable:
    advice = zip_advice(surveyed, context, ignored={INDEX, _STORED_INDEX})
    try:
        table = _table(surveyed, context, previous, warnings)
    except UnlikeColumnsError as error:
        if advice is None:
            raise
        raise DataError(f"{advice} Otherwise: {error}") from None
    warnings += [advice] if advice else []
    return table


def _table(
    surveyed: Sequence[SurveyedSegment],
    context: JobContext,
    previous: Schema | None,
    warnings: list[str],
) -> InputTable:
    by_format = defaultdict(list)
    for each in surveyed:
        by_format[each.segment.format].append(each)
    inferred, named, urls = {}, [], []
    gaps: dict[str, str] = {}
    for format, own in by_format.items():
        pairs = surveyed_partitions(own)
        inferred[format] = _infer_columns(format, pairs, context, previous, warnings)
        warnings += inferred[format].warnings
        gaps.update(inferred[format].gaps or {})
        named.append((display_url(pairs[0][0].file.url), inferred[format].schema))
        if source_named(format).has_hive_keys:
            urls += [partition.file.url for partition, _ in pairs]
    missing_ok = context.declared is not None
    schema = merge_columns(named, None, missing_ok, gaps if context.options.append else None)
    warnings += _gap_warnings(gaps, context)
    keys = [field for field in hive.key_fields(urls) if field.name not in schema.names]
    for field in keys:
        if previous and field.name in previous.names:
            field = field.with_type(previous[field.name].type)
        schema = schema.append(field)
    return InputTable(inferred, schema, tuple(field.name for field in keys))


def _infer_columns(
    format: str,
    surveys: SurveyedPartitions,
    context: JobContext,
    previous: Schema | None,
    warnings: list[str],
) -> InferredColumns[object]:
    """Has a source decide its columns, and gives an unnamed one the name that the job expects."""
    source, options = source_named(format), context.read_options(format, previous)
    if options.wanted is not None:
        features = tuple(replace(f, type=source.type_to_read(f.type)) for f in options.wanted)
        options = replace(options, wanted=replace(options.wanted, features=features))
    inferred = source.infer_columns(surveys, options)
    if inferred.invented_name is None:
        return inferred
    filled = [field.name for field in hive.key_fields(each.file.url for each, _ in surveys)]
    name = expected_name(inferred.invented_name, filled, context, previous, warnings)
    if name == inferred.invented_name:
        return inferred
    return source.infer_columns(surveys, replace(options, unnamed_column=name))


def _gap_warnings(gaps: dict[str, str], context: JobContext) -> list[str]:
    by_file = defaultdict(list)
    for name, file in gaps.items():
        if name in context.split_columns:  # as nulls, all its rows would fall into one split
            raise DataError(
                f"{file} has no column {quoted(name)}, which decides each row's split. "
                "Add the column, or leave the file out."
            )
        by_file[file].append(name)
    return [
        f"{file} lacks {listed(names)}: those values are null, as in any other such file."
        for file, names in by_file.items()
    ]


def _side(
    table: InputTable,
    surveyed: Sequence[SurveyedSegment],
    url: str,
    taken: list[str],
    rows: int,
    warnings: list[str],
) -> ZippedTable:
    if any(each.segment.source.is_record_per_file for each in surveyed):
        raise DataError(
            f"{display_url(url)}: --zip takes a table. Give the folder as the main input."
        )
    *starts, count = accumulate(
        (survey.rows for _, survey in surveyed_partitions(surveyed)), initial=0
    )
    if count != rows:
        raise DataError(
            f"{display_url(url)} has {count:,} row{'s' * (count != 1)}, and the main input has "
            f"{rows:,}. --zip sets tables side by side, so they need equally many. Check whether "
            "both have a header."
        )
    stem = storage.basename(storage.redact(url)).partition(".")[0]
    renamed: list[str | None] = []
    own = zipped_names(table.schema.names)
    for name in own:
        new = name
        while new in taken or (new != name and new in own):
            new = f"{stem}_{new}"
        renamed.append(None if name == INDEX and new != name else new)
        if renamed[-1] not in (None, name):
            warnings.append(
                f"{display_url(url)}: its column {quoted(name)} is named {quoted(new)}."
            )
    partitions = [
        (each.segment.format, partition)
        for each in surveyed
        for partition in each.segment.partitions
    ]
    return ZippedTable(table, display_url(url), tuple(partitions), tuple(starts), tuple(renamed))
