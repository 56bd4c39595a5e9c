"""Finds the names in the text columns that become labels, before any row is encoded.

Each segment gives its distinct names, and those are merged on the way. So the names depend on the
rows alone, and not on how the work was shared out.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, islice

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import DataError, quoted
from tfshard.job import user_transform
from tfshard.job.bad_rows import BadRowCollector
from tfshard.job.context import JobContext
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.input_table import InputLayout, InputTable, zipped_names
from tfshard.job.survey import Segment
from tfshard.job.table_reader import read_segment_joined
from tfshard.job.transform_batches import conform_output, transform_inputs
from tfshard.schemas.casting import CAST_ERRORS, cast, failing_rows
from tfshard.schemas.label_numbers import map_leaves
from tfshard.schemas.schema import Labels
from tfshard.sources.registered import source_named

FoundNames = Mapping[str, frozenset[str]]  # by feature

# Every reader loads the names with the manifest.
MAX_LABELS = 100_000
MAX_LABEL_CHARACTERS = 8_000_000  # of one feature's names together


def find_names(
    segment: Segment, encoding: EncodingPlan, context: JobContext, most_batches: int | None = None
) -> FoundNames:
    """Returns the names in a segment's rows that meet --where, or in what a transform makes."""
    mapping = encoding.mapping
    columns = dict(zip(mapping.schema.names, mapping.columns, strict=True))
    present = {name: columns[name] for name in mapping.searched}
    present = {name: column for name, column in present.items() if column in encoding.columns.names}
    if not present:
        return {}
    if context.transform:
        batches = _transformed(segment, encoding, context)
    else:
        batches = _read_only(set(present.values()), segment, encoding.layout, context)
    found = {name: _NameSet(name) for name in present}
    for batch in islice(batches, most_batches):
        for name, column in present.items():
            for values in _distinct_names(batch[column], mapping.searched[name]):
                found[name].add(values.to_pylist())
    return {name: frozenset(own.names) for name, own in found.items()}


def merge_names(parts: Sequence[FoundNames]) -> FoundNames:
    """Merges the names of any segments, given in any order."""
    found: dict[str, _NameSet] = {}
    for part in parts:
        for name, names in part.items():
            found.setdefault(name, _NameSet(name)).add(names)
    return {name: frozenset(own.names) for name, own in found.items()}


def sorted_names(found: FoundNames) -> dict[str, Labels]:
    return {name: tuple(sorted(names)) for name, names in found.items()}


class _NameSet:
    """One feature's distinct names. It raises DataError as soon as they are too many."""

    def __init__(self, feature: str) -> None:
        self._feature, self._characters = feature, 0
        self.names: set[str] = set()

    def add(self, names: Collection[str]) -> None:
        new = set(names) - self.names
        self.names |= new
        self._characters += sum(map(len, new))
        if len(self.names) > MAX_LABELS or self._characters > MAX_LABEL_CHARACTERS:
            raise DataError(
                f"column {quoted(self._feature)} has too many distinct values to be labels: the "
                f"limit is {MAX_LABELS:,} names, of {MAX_LABEL_CHARACTERS:,} characters together. "
                "Keep it as text, or number it with --transform."
            )


def _distinct_names(column: pa.Array, read_as: pa.DataType | None) -> list[pa.Array]:
    if read_as is not None:
        column = _cast_readable(column, read_as)
    found = []

    def note(_: str, values: pa.Array) -> pa.Array:
        found.append(pc.unique(cast(values, pa.large_string())).drop_null())
        return values

    map_leaves(column, [""], note)
    return found


def _cast_readable(column: pa.Array, type: pa.DataType) -> pa.Array:
    """Casts the rows that can be. Encoding reports the others as bad rows."""
    with suppress(*CAST_ERRORS):
        return cast(column, type)
    bad = {row for row, _ in failing_rows(column, lambda rows: cast(rows, type))}
    return cast(column.filter([row not in bad for row in range(len(column))]), type)


def _read_only(
    columns: set[str], segment: Segment, layout: InputLayout, context: JobContext
) -> Iterator[pa.RecordBatch]:
    """Streams the rows that meet --where, having read no more than these columns and its own."""
    needed = columns.union(context.where_columns)
    options = replace(context.options, embed=())
    context = replace(context, options=options, only_columns=tuple(sorted(columns)))
    names = layout.table.schema.names
    kept = [name in needed for name in (zipped_names(names) if layout.zipped else names)]
    zipped = []
    for table in layout.zipped:
        if any(own := [name in needed for name in table.renamed]):
            renamed = tuple(compress(table.renamed, own))
            zipped.append(replace(table, table=_narrowed(table.table, own), renamed=renamed))
    if layout.zipped:  # so that the names are the same without the tables that are left out
        columns = columns.union(compress(names, kept))
    layout = replace(
        layout,
        table=_narrowed(layout.table, kept),
        zipped=tuple(zipped),
        columns=pa.schema(field for field in layout.columns if field.name in columns),
    )
    bad = BadRowCollector(context.options.max_bad_rows)
    for rows in read_segment_joined(segment, layout, context):
        context.advance("label", len(rows.batch))
        yield bad.good_rows(rows).batch


def _narrowed(table: InputTable, kept: Sequence[bool]) -> InputTable:
    schema = pa.schema(compress(table.schema, kept), table.schema.metadata)
    names = set(schema.names)
    inferred = {
        format: source_named(format).narrowed(own, names) for format, own in table.inferred.items()
    }
    return InputTable(inferred, schema, tuple(key for key in table.hive_keys if key in names))


def _transformed(
    segment: Segment, encoding: EncodingPlan, context: JobContext
) -> Iterator[pa.RecordBatch]:
    assert context.transform
    bad = BadRowCollector(context.options.max_bad_rows)
    inputs = transform_inputs(segment, encoding.layout, context, bad)
    transform = user_transform.for_first_pass(context.transform)
    for outputs, place, (_, count) in user_transform.apply(transform, inputs, context.workers):
        context.advance("label", count)
        yield from (conform_output(each, encoding.columns, place) for each in filter(len, outputs))
