"""Reads a segment as rows of the job's one table: widened, zipped, embedded and selected."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import ChangedError, RowFault, quoted
from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.job.embedding import embed
from tfshard.job.input_table import INDEX, InputLayout, InputTable, ZippedTable, zipped_names
from tfshard.job.survey import Segment
from tfshard.schemas.casting import CAST_ERRORS
from tfshard.schemas.conform import align, batch_of
from tfshard.sources.batch_parts import LaterPart, as_part, slice_part
from tfshard.sources.registered import source_named
from tfshard.sources.source import Partition, RowOrigin, Rows
from tfshard.storage.urls import display_url


def read_segment(segment: Segment, layout: InputLayout, context: JobContext) -> Iterator[Rows]:
    """Streams a segment's rows with the layout's columns, and checks that all are still there."""
    position = layout.segment_positions[segment.key]
    cursors = [_ZipCursor(table, position.first_row, layout, context) for table in layout.zipped]
    names, embedded = layout.columns.names, context.options.embed
    row = position.first_row

    def selected(partition: Partition[object]) -> Iterator[Rows]:
        nonlocal row
        for rows in _read_partition(segment.format, partition, layout.table, layout, context):
            if segment.source.is_spooled:
                rows = replace(rows, origin=partial(_origin_in_memory, row))
            row += len(rows.batch)
            if row > position.first_row + position.rows:
                return
            for joined in _zip(rows, cursors):
                is_selected = joined.batch.schema.names == names
                yield joined if is_selected else replace(joined, batch=joined.batch.select(names))

    for partition in layout.partitions_of(segment):
        if embedded:
            table = "./data" if segment.source.is_spooled else partition.file.url
            yield from embed(selected(partition), embedded, table, context.store)
        else:
            yield from selected(partition)
    if row != position.first_row + position.rows:
        raise ChangedError(
            f"{display_url(segment.partitions[0].file.url)}: its rows no longer add up to the "
            f"{position.rows:,} that were counted. It is damaged, or changed while the job ran."
        )


def _origin_in_memory(first_row: int, row: int) -> RowOrigin:
    return RowOrigin("the data", f"row {first_row + row + 1:,}")


def _read_partition(
    format: str,
    partition: Partition[object],
    table: InputTable,
    layout: InputLayout,
    context: JobContext,
) -> Iterator[Rows]:
    """Streams a partition's rows with the hive keys and the types of its whole table."""
    options = context.read_options(format, layout.previous)
    for rows in source_named(format).read(partition, table.inferred[format], options):
        if len(rows.batch):
            batch = hive.with_keys(rows.batch, partition.file.url, table.hive_keys)
            batch, faults = align(batch, table.schema, context.options.max_bad_rows + 1)
            yield replace(rows, batch=batch, faults=[*rows.faults, *faults])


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
        for format, partition in self.zipped.partitions[first:]:
            for rows in _read_partition(format, partition, self.zipped.table, layout, context):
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
