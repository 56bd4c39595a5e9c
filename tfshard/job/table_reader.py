"""Reads a Segment as rows of the job's one table: widened, zipped, embedded and selected."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import ChangedError, Fault, quoted
from tfshard.job import hive
from tfshard.job.context import Recipe
from tfshard.job.embedding import embed
from tfshard.job.input_table import INDEX, Layout, Side, Table, zipped_names
from tfshard.job.survey import Segment
from tfshard.schemas.casting import CAST_ERRORS
from tfshard.schemas.conform import align, batch_of
from tfshard.sources.batch_parts import LaterPart, as_part, slice_part
from tfshard.sources.formats import reader_of
from tfshard.sources.source import Origin, Piece, Rows
from tfshard.storage.urls import shown


def read_segment(segment: Segment, layout: Layout, recipe: Recipe) -> Iterator[Rows]:
    place = layout.places[segment.key]
    sides = [_Cursor(side, place.first_row, layout, recipe) for side in layout.sides]
    options = recipe.read_options(segment.format, layout.previous)
    names, embedded = layout.columns.names, recipe.options.embed
    row = place.first_row

    def selected(piece: Piece) -> Iterator[Rows]:
        nonlocal row
        for rows in _read_piece(segment.format, piece, layout.table, layout, recipe):
            if segment.format == "data":
                rows = replace(rows, origin=partial(_origin_in_memory, row))
            row += len(rows.batch)
            if row > place.first_row + place.rows:
                return
            for some in _zip(rows, sides):
                is_selected = some.batch.schema.names == names
                yield some if is_selected else replace(some, batch=some.batch.select(names))

    for piece in layout.pieces_of(segment):
        if embedded:
            table = "./data" if segment.format == "data" else piece.file.url
            yield from embed(selected(piece), embedded, table, options.store)
        else:
            yield from selected(piece)
    if row != place.first_row + place.rows:
        raise ChangedError(
            f"{shown(segment.pieces[0].file.url)}: its rows no longer add up to the "
            f"{place.rows:,} that were counted. It is damaged, or changed while the job ran."
        )


def _origin_in_memory(first_row: int, row: int) -> Origin:
    return Origin("the data", f"row {first_row + row + 1:,}")


def _read_piece(
    format: str, piece: Piece, table: Table, layout: Layout, recipe: Recipe
) -> Iterator[Rows]:
    options = recipe.read_options(format, layout.previous)
    for rows in reader_of(format).read(piece, table.typings[format], options):
        if len(rows.batch):
            batch = hive.with_keys(rows.batch, piece.file.url, table.keys)
            batch, faults = align(batch, table.schema, recipe.options.max_bad_rows + 1)
            yield replace(rows, batch=batch, faults=[*rows.faults, *faults])


class _Cursor:
    """Reads a --zip table on from some row."""

    def __init__(self, side: Side, row: int, layout: Layout, recipe: Recipe) -> None:
        self.side = side
        self._batches = self._read(row, layout, recipe)
        self._rest: Rows | None = None

    def _read(self, row: int, layout: Layout, recipe: Recipe) -> Iterator[Rows]:
        first = bisect_right(self.side.starts, row) - 1
        skip = row - self.side.starts[first]
        for format, piece in self.side.pieces[first:]:
            for rows in _read_piece(format, piece, self.side.table, layout, recipe):
                if skip < len(rows.batch):
                    yield slice_part(rows, skip, len(rows.batch))
                skip = max(0, skip - len(rows.batch))
        raise ChangedError(f"{self.side.name}: it has fewer rows than were counted in it.")

    def peek(self) -> Rows:
        self._rest = self._rest or next(self._batches)
        return self._rest

    def take(self, count: int) -> Rows:
        rows = self.peek()
        self._rest = slice_part(rows, count, len(rows.batch)) if count < len(rows.batch) else None
        return slice_part(rows, 0, count)


def _zip(rows: Rows, cursors: list[_Cursor]) -> Iterator[Rows]:
    if not cursors:
        yield rows
        return
    rows = replace(rows, batch=rows.batch.rename_columns(zipped_names(rows.batch.schema.names)))
    start = 0
    while start < len(rows.batch):
        count = min(len(rows.batch) - start, *(len(cursor.peek().batch) for cursor in cursors))
        joined = slice_part(rows, start, start + count)
        for cursor in cursors:
            joined = _beside(joined, cursor.take(count), cursor.side)
        yield joined
        start += count


def _beside(left: Rows, right: Rows, side: Side) -> Rows:
    fields, columns = list(left.batch.schema), list(left.batch.columns)
    faults = [*left.faults, *right.faults]
    for field, column, name in zip(
        right.batch.schema, right.batch.columns, side.renamed, strict=True
    ):
        if name is None:
            faults += _unequal_labels(left.batch[INDEX], column, side.name)
        else:
            fields.append(field.with_name(name))
            columns.append(column)
    only_right = {fault.row for fault in right.faults} - {fault.row for fault in left.faults}

    def origin(row: int) -> Origin:
        own, other = left.origin(row), right.origin(row)
        text = "\n".join(filter(None, (own.text, other.text))) or None
        if row in only_right:
            return replace(other, text=text)
        return Origin(own.file, f"{own.place} (beside {shown(other.file)}, {other.place})", text)

    joined = Rows(batch_of(columns, pa.schema(fields), len(left.batch)), origin, faults)
    return as_part(joined, isinstance(left, LaterPart) and isinstance(right, LaterPart))


def _unequal_labels(ours: pa.Array, theirs: pa.Array, table: str) -> list[Fault]:
    """Row labels that differ mean that the tables are not in the same order."""
    try:
        unequal = pc.not_equal(ours, theirs)
    except CAST_ERRORS:
        unequal = pc.not_equal(ours.cast(pa.string()), theirs.cast(pa.string()))
    unequal = pc.or_kleene(unequal, pc.xor(ours.is_null(), theirs.is_null()))
    advice = "Put both tables in the same order, or drop the index column from one"
    return [
        Fault(
            row, INDEX, f"it is {quoted(ours[row])}, but {quoted(theirs[row])} in {table}", advice
        )
        for row in pc.indices_nonzero(unequal).to_pylist()
    ]
