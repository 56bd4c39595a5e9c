"""Reads a segment as rows of the job's one table: widened, zipped, embedded and selected."""

import sys
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import ChangedError, DataError, RowFault, quoted
from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.job.embedding import embed
from tfshard.job.input_table import INDEX, InputLayout, InputTable, ZippedTable, zipped_names
from tfshard.job.row_filter import mark_matches
from tfshard.job.row_share import RowShare
from tfshard.job.survey import Segment
from tfshard.job.tiny_batches import JoinedRows, bounds_of, concat_rows, gather_tiny
from tfshard.job.user_transform import BATCH_ROWS
from tfshard.schemas.casting import CAST_ERRORS
from tfshard.schemas.conform import align, batch_of
from tfshard.schemas.label_numbers import BatchRenumberer
from tfshard.sources.batch_parts import LaterPart, as_part, recut, slice_part
from tfshard.sources.registered import source_named
from tfshard.sources.source import Partition, RowOrigin, Rows
from tfshard.storage.urls import display_url


def read_segment(segment: Segment, layout: InputLayout, context: JobContext) -> Iterator[Rows]:
    """Streams a segment's rows with the layout's columns, and checks that all are still there."""
    return (rows for _, rows in read_numbered(segment, layout, context))


def read_numbered(
    segment: Segment, layout: InputLayout, context: JobContext, for_transform: bool = False
) -> Iterator[tuple[int, Rows]]:
    """As `read_segment`, and gives the number of each batch's first row in the whole input.

    `for_transform` gives the batches that a transform gets. A slice has those that start in it.
    """
    position = layout.segment_positions[segment.key]
    share = RowShare(position, whole_batches=for_transform)
    cursors = [_ZipCursor(table, share.next_read, layout, context) for table in layout.zipped]
    reader, embedded = _SegmentReader(segment, layout, context), context.options.embed
    for partition in layout.partitions_of(segment):
        aligned = map(reader.align, reader.read(partition))
        selected: Iterator[Rows]
        selected = (reader.select(part) for rows in aligned for part in _zip(rows, cursors))
        if for_transform and not embedded:  # embedding cuts smaller ones, by the files' sizes
            selected = recut(selected, BATCH_ROWS)
        own = share.keep(selected)
        if embedded:
            own = embed(own, embedded, segment.source.folder_of(partition), context.store)
        yield from share.numbered(own)
    if share.has_stopped:
        # A source looks for a change to its file only after the last row. Opening does so too.
        context.store.open(segment.partitions[-1].file).close()
    else:
        reader.check_count()


def read_segment_joined(
    segment: Segment, layout: InputLayout, context: JobContext
) -> Iterator[Rows]:
    """As `read_segment`, but gives tiny batches as JoinedRows. No user's code may see these."""
    if len(segment.partitions) == 1 or layout.zipped or context.may_slice:
        yield from read_segment(segment, layout, context)
        return
    reader = _SegmentReader(segment, layout, context)

    def apart(batches: list[Rows]) -> Iterator[Rows]:
        return (reader.select(reader.align(rows)) for rows in batches)

    for batches in gather_tiny(
        chain.from_iterable(map(reader.read, layout.partitions_of(segment)))
    ):
        joined = None
        if len(batches) > 1:
            with suppress(DataError, pa.ArrowException):  # as for dictionaries that do not merge
                joined = reader.select(reader.align(concat_rows(batches)))
        if joined is None or joined.faults:
            yield from apart(batches)
        else:
            bounds, parts = bounds_of(batches), partial(apart, batches)
            yield JoinedRows(
                joined.batch, joined.origin, matches=joined.matches, bounds=bounds, apart=parts
            )
    reader.check_count()


class _TableReader:
    """Reads the partitions of the main input, or of one --zip table."""

    def __init__(self, table: InputTable, layout: InputLayout, context: JobContext) -> None:
        self._table, self._most_faults = table, context.options.max_bad_rows + 1
        if context.where is not None:  # any number of faults may lie in rows that fail it
            self._most_faults = sys.maxsize
        self._renumber = BatchRenumberer(table.schema, self._most_faults)
        self._options_for = cache(partial(context.read_options, previous=layout.previous))

    def read_keyed(self, format: str, partition: Partition[object]) -> Iterator[Rows]:
        """Streams a partition's rows in their file's own types, with the hive keys."""
        table, url = self._table, partition.file.url
        source, options = source_named(format), self._options_for(format)
        for rows in source.read(partition, table.inferred[format], options):
            if len(rows.batch) and table.hive_keys:
                yield replace(rows, batch=hive.with_keys(rows.batch, url, table.hive_keys))
            elif len(rows.batch):
                yield rows

    def align(self, rows: Rows) -> Rows:
        """Gives rows the column order, the types and the labels' numbers of their whole table."""
        batch, unnumbered = self._renumber(rows.batch)
        batch, faults = align(batch, self._table.schema, self._most_faults)
        return replace(rows, batch=batch, faults=[*rows.faults, *unnumbered, *faults])


class _SegmentReader(_TableReader):
    """Reads a segment's partitions in order, and counts their rows."""

    def __init__(self, segment: Segment, layout: InputLayout, context: JobContext) -> None:
        super().__init__(layout.table, layout, context)
        self._segment, self._names = segment, layout.columns.names
        self._where = layout.where
        position = layout.segment_positions[segment.key]
        self._first_row = position.first_row - position.rows_before
        self._surveyed = position.rows_before + position.rows + position.rows_after
        self._count = 0

    def read(self, partition: Partition[object]) -> Iterator[Rows]:
        """Streams a partition's rows, but none past those that the survey counted."""
        for rows in self.read_keyed(self._segment.format, partition):
            if self._segment.source.is_spooled:
                first_row = self._first_row + self._count
                rows = replace(rows, origin=partial(_origin_in_memory, first_row))
            self._count += len(rows.batch)
            if self._count > self._surveyed:
                return
            yield rows

    def select(self, rows: Rows) -> Rows:
        """Marks the rows that meet --where, and leaves out the columns that are not used."""
        if self._where is not None:
            rows = mark_matches(rows, self._where)
        is_selected = rows.batch.schema.names == self._names
        return rows if is_selected else replace(rows, batch=rows.batch.select(self._names))

    def check_count(self) -> None:
        """Raises ChangedError unless exactly the surveyed rows were read."""
        if self._count != self._surveyed:
            raise ChangedError(
                f"{display_url(self._segment.partitions[0].file.url)}: its rows no longer add up "
                f"to the {self._surveyed:,} that were counted. It is damaged, or changed "
                "while the job ran."
            )


def _origin_in_memory(first_row: int, row: int) -> RowOrigin:
    return RowOrigin("the data", f"row {first_row + row + 1:,}")


class _ZipCursor:
    """Reads a --zip table in step with the main input, starting at a given row."""

    def __init__(
        self, zipped: ZippedTable, row: int, layout: InputLayout, context: JobContext
    ) -> None:
        self.zipped = zipped
        self._batches = self._read(row, layout, context)
        self._rest: Rows | None = None

    def _read(self, row: int, layout: InputLayout, context: JobContext) -> Iterator[Rows]:
        first = bisect_right(self.zipped.starts, row) - 1
        skip = row - self.zipped.starts[first]
        reader = _TableReader(self.zipped.table, layout, context)
        for format, partition in self.zipped.partitions[first:]:
            for rows in map(reader.align, reader.read_keyed(format, partition)):
                if skip < len(rows.batch):
                    yield slice_part(rows, skip, len(rows.batch))
                skip = max(0, skip - len(rows.batch))
        raise ChangedError(f"{self.zipped.name}: it has fewer rows than were counted in it.")

    def peek(self) -> Rows:
        self._rest = self._rest or next(self._batches)
        return self._rest

    def take(self, count: int) -> Rows:
        rows = self.peek()
        self._rest = slice_part(rows, count, len(rows.batch)) if count < len(rows.batch) else None
        return slice_part(rows, 0, count)


def _zip(rows: Rows, cursors: list[_ZipCursor]) -> Iterator[Rows]:
    """Yields the rows with the columns of each --zip table beside them."""
    if not cursors:
        yield rows
        return
    rows = replace(rows, batch=rows.batch.rename_columns(zipped_names(rows.batch.schema.names)))
    start = 0
    while start < len(rows.batch):
        count = min(len(rows.batch) - start, *(len(cursor.peek().batch) for cursor in cursors))
        joined = slice_part(rows, start, start + count)
        for cursor in cursors:
            joined = _join_columns(joined, cursor.take(count), cursor.zipped)
        yield joined
        start += count


def _join_columns(left: Rows, right: Rows, zipped: ZippedTable) -> Rows:
    """Sets equally many rows side by side. A bad row's origin names both tables."""
    fields, columns = list(left.batch.schema), list(left.batch.columns)
    faults = [*left.faults, *right.faults]
    for field, column, name in zip(
        right.batch.schema, right.batch.columns, zipped.renamed, strict=True
    ):
        if name is None:
            faults += _unequal_labels(left.batch[INDEX], column, zipped.name)
        else:
            fields.append(field.with_name(name))
            columns.append(column)
    only_right = {fault.row for fault in right.faults} - {fault.row for fault in left.faults}

    def origin(row: int) -> RowOrigin:
        own, other = left.origin(row), right.origin(row)
        text = "\n".join(filter(None, (own.text, other.text))) or None
        if row in only_right:
            return replace(other, text=text)
        return RowOrigin(
            own.file, f"{own.place} (beside {display_url(other.file)}, {other.place})", text
        )

    joined = Rows(batch_of(columns, pa.schema(fields), len(left.batch)), origin, faults)
    return as_part(joined, isinstance(left, LaterPart) and isinstance(right, LaterPart))


def _unequal_labels(ours: pa.Array, theirs: pa.Array, table: str) -> list[RowFault]:
    """Returns a fault for each row whose labels differ: the tables are not in the same order."""
    try:
        unequal = pc.not_equal(ours, theirs)
    except CAST_ERRORS:
        unequal = pc.not_equal(ours.cast(pa.string()), theirs.cast(pa.string()))
    unequal = pc.or_kleene(unequal, pc.xor(ours.is_null(), theirs.is_null()))
    advice = "Put both tables in the same order, or drop the index column from one"
    return [
        RowFault(
            row, INDEX, f"it is {quoted(ours[row])}, but {quoted(theirs[row])} in {table}", advice
        )
        for row in pc.indices_nonzero(unequal).to_pylist()
    ]
