"""Cuts the batches that go into the user's transform, and checks those that come out."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import pyarrow as pa

from tfshard.errors import DataError, TransformError, quoted
from tfshard.job import user_transform
from tfshard.job.bad_rows import BadRowCollector
from tfshard.job.context import JobContext
from tfshard.job.input_table import InputLayout
from tfshard.job.survey import Segment
from tfshard.job.table_reader import read_numbered
from tfshard.job.table_survey import SegmentOutline
from tfshard.job.transform_labels import refuse_changed_labels
from tfshard.schemas.conform import align
from tfshard.schemas.label_numbers import BatchRenumberer
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import merge_columns
from tfshard.sources.batch_parts import LaterPart
from tfshard.sources.source import RowOrigin
from tfshard.storage.urls import display_url

_OUTPUT_OF, _BATCH_AT = "the output of ", " for the batch at "


def first_output_columns(
    segments: Sequence[SegmentOutline], layout: InputLayout, context: JobContext
) -> pa.Schema:
    """Tries the transform, and returns the columns of its first output that has rows."""
    assert context.transform
    name = _OUTPUT_OF + context.transform.name
    trial = user_transform.for_trial(context.transform, context.workers)
    first = None
    for segment in map(SegmentOutline.unpack, takewhile(lambda each: each.packed, segments)):
        bad = BadRowCollector(context.options.max_bad_rows)
        for batch, place, _ in transform_inputs(segment, layout, context, bad):
            for output in user_transform.apply_once(trial, batch, place, context.workers):
                if len(output):
                    return merge_columns([(name, output.schema)])
                first = first or output.schema
    if first is None:
        empty = pa.RecordBatch.from_pylist([], layout.columns)
        place = "the end of the input"
        first = user_transform.apply_once(trial, empty, place, context.workers)[0].schema
    return merge_columns([(name, first)])


def transform_inputs(
    segment: Segment, layout: InputLayout, context: JobContext, bad: BadRowCollector
) -> Iterator[tuple[pa.RecordBatch, str, tuple[int, int]]]:
    """Yields batches without bad rows, each with its place, first row and count of rows read.

    The parts of a batch that was too large to hold all have the first row of the whole.
    """
    first = unmatched = 0
    for row, rows in read_numbered(segment, layout, context, for_transform=True):
        first = first if isinstance(rows, LaterPart) else row
        if len(batch := bad.good_rows(rows).batch):
            origin, count = rows.origin(0), unmatched + len(rows.batch)
            yield batch, f"{display_url(origin.file)}, {origin.place}", (first, count)
            unmatched = 0
        elif rows.matches is not None:
            unmatched += len(rows.batch)


def output_origin(name: str, place: str, first: int, row: int) -> RowOrigin:
    """Returns the origin of a row that the transform `name` gave for the batch at `place`."""
    return RowOrigin(_OUTPUT_OF + name, f"row {first + row + 1:,}{_BATCH_AT}{place}")


def file_of_output(file: str, place: str) -> str:
    """Returns the input file of a row with this origin, which may be an `output_origin`."""
    return (
        place.partition(_BATCH_AT)[2].rpartition(", ")[0] if file.startswith(_OUTPUT_OF) else file
    )


def conform_output(output: pa.RecordBatch, first: pa.Schema, place: str) -> pa.RecordBatch:
    """Casts an output to the types of the first. A mismatch fails the job, and is no bad row."""
    found, rule = output.schema, "the transform must always return the same columns and types"
    if found.equals(first, check_metadata=True):
        return output
    refuse_changed_labels(found, first, place)
    output, faults = BatchRenumberer(first, 1)(output)
    if faults:
        raise TransformError(
            f"{rule}, with the same labels: its output for {place}, column "
            f"{quoted(faults[0].column)}: {faults[0].reason}."
        )
    if output.schema.equals(first):
        return output
    try:
        merge_columns([("its first output", first), (f"its output for {place}", found)])
    except DataError as error:
        raise TransformError(f"{rule}: {str(error).rpartition('. ')[0]}.") from None
    batch, faults = align(output, first, 1)
    for field in first:
        type = found.field(field.name).type
        widths = zip(_float_widths(type), _float_widths(field.type), strict=False)
        if any(f.column == field.name for f in faults) or any(a > b > 0 for a, b in widths):
            raise TransformError(
                f"{rule}: its output for {place}, column {quoted(field.name)}: found "
                f"{type_name(type)}, but its first output has {type_name(field.type)}. "
                "Spell the type out, as in pyarrow.array(values, type)."
            )
    return batch


def _float_widths(type: pa.DataType) -> list[int]:
    """Returns the bits of each leaf that is a float, and 0 for any other."""
    type = getattr(type, "storage_type", type)
    inner = [width for i in range(type.num_fields) for width in _float_widths(type.field(i).type)]
    return inner or [type.bit_width if pa.types.is_floating(type) else 0]
