"""Chooses how a job's records reach their shards: straight, or by way of staging files.

The choice follows from the inputs and the options alone, so a rerun makes the same one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import pyarrow as pa

from tfshard import storage
from tfshard.job.context import JobContext
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.table_survey import SegmentOutline
from tfshard.schemas.widening import holds_binary
from tfshard.writer.tasks import MOST_INPUT_BYTES_PER_SHARD

# From here on a row costs little more than its bytes, so reading it again beats copying its record.
_LARGE_ROW_BYTES = 16 << 10
_LARGE_ROW_BYTES_PER_COLUMN = 512  # a tiny Parquet file has about 100 for each, in headers
_EMBEDDED_FILE_COST = 64 << 10  # in bytes of input, which would take as long to read


class Foresight(Enum):
    """What tells a job where to cut its shards, before it has encoded a record."""

    NONE = auto()  # it stages its records
    ROW_COUNTS = auto()  # the survey's
    FILE_SIZES = auto()  # the listing's, or those in an archive's headers
    RECORD_SIZES = auto()  # an index's, or the survey's
    SIZING_PASS = auto()
    SAMPLE = auto()  # --one-pass


@dataclass(frozen=True)
class Route:
    """A job's way to its shards, and the reason for it in words that follow "because"."""

    foresight: Foresight
    reason: str

    @property
    def name(self) -> str:
        return {Foresight.NONE: "staged", Foresight.SAMPLE: "one-pass"}.get(
            self.foresight, "direct"
        )


def choose_route(
    encoding: EncodingPlan,
    segments: Sequence[SegmentOutline],
    output: str,
    context: JobContext,
    scale: float = 1.0,
) -> Route:
    """Returns the cheapest route. `segments` are the main input's, or one `scale`th of them."""
    options = context.options
    if options.one_pass:
        return Route(Foresight.SAMPLE, "--one-pass cuts the shards as the records come")
    size = sum(segment.size for segment in segments)
    work = size + encoding.layout.rows * len(options.embed) * _EMBEDDED_FILE_COST
    if reason := next(_reasons_to_stage(encoding, round(work * scale), context), None):
        return Route(Foresight.NONE, reason)
    keeps_all_rows = not options.max_bad_rows and context.where is None
    if options.num_shards and keeps_all_rows and not options.mixes_splits:
        return Route(Foresight.ROW_COUNTS, "the row counts say where the shards end")
    if _follows_from_listing(encoding, segments, context):
        return Route(Foresight.FILE_SIZES, "the files' sizes say where the shards end")
    if encoding.keeps_records and keeps_all_rows and not context.split_columns:
        return Route(Foresight.RECORD_SIZES, "the records keep their sizes")
    if _is_staged_already(context):
        return Route(Foresight.SIZING_PASS, "the data is staged already")
    large_row = max(_LARGE_ROW_BYTES, _LARGE_ROW_BYTES_PER_COLUMN * len(encoding.columns))
    has_large_rows = size >= large_row * max(encoding.layout.rows, 1)
    if has_large_rows and _is_cheap_to_read_twice(encoding, segments, output, context):
        skipping = all(_skips_contents(encoding, segment) for segment in segments)
        if skipping and _contents_decide_nothing(encoding, context):
            return Route(Foresight.FILE_SIZES, "the members' sizes say where the shards end")
        return Route(Foresight.SIZING_PASS, "sizing such large records costs less than a copy")
    unknown = "the records' sizes are"
    if options.num_shards:
        left = "the bad rows are" if context.where is None else "the rows that meet --where are"
        unknown = "each split's rows are" if options.mixes_splits else left
    advice = "" if options.num_shards else "; --one-pass would write them once"
    return Route(Foresight.NONE, f"{unknown} known only once they are encoded{advice}")


def may_need_record_sizes(context: JobContext) -> bool:
    """Whether the options leave a route open that needs the sizes of a TFRecord file's records."""
    options = context.options
    needs_records = options.shuffle or options.dedup or options.max_bad_rows
    rules_out = needs_records or options.one_pass or context.split_columns
    return context.may_keep_records and not rules_out and context.where is None


def _reasons_to_stage(encoding: EncodingPlan, work: int, context: JobContext) -> Iterator[str]:
    """Yields what rules out every direct route. `work` is counted in bytes of input."""
    options, format = context.options, context.shard_format(encoding.mapping.schema)
    if options.shuffle:
        yield "a shuffle needs all records before its first shard"
    if context.transform:
        yield "only the transform can tell which rows it gives"
    if options.dedup:
        yield "only all records together can tell which are duplicates"
    if options.pack:
        yield "a packed record depends on the lengths of all rows before it"
    if encoding.deleted:
        yield "only the records can tell which of them a delete has named"
    if encoding.kept_splits:
        yield "only the records can tell which split they were in"
    if options.embed and options.max_bad_rows:
        yield "only reading the embedded files tells which rows are bad"
    if format.depends_on_nulls:
        yield "the shards' column types depend on which columns have a null"
    if options.num_shards and work > options.num_shards * MOST_INPUT_BYTES_PER_SHARD:
        yield "so few shards would leave most workers idle"
    if not (options.num_shards or format.keeps_size or _is_staged_already(context)):
        yield "only the records can tell how well they compress"


def _is_staged_already(context: JobContext) -> bool:
    return context.is_spooled and not context.options.embed  # of whose files it has only paths


def _follows_from_listing(
    encoding: EncodingPlan, segments: Sequence[SegmentOutline], context: JobContext
) -> bool:
    """Whether each record holds a file whose content decides nothing: no size, split or fault."""
    if context.options.embed or not all(s.source.is_record_per_file for s in segments):
        return False
    return _contents_decide_nothing(encoding, context)


def _skips_contents(encoding: EncodingPlan, segment: SegmentOutline) -> bool:
    return segment.source.skips_contents(encoding.layout.table.inferred[segment.format])


def _contents_decide_nothing(encoding: EncodingPlan, context: JobContext) -> bool:
    mapping, columns = encoding.mapping, [*encoding.columns, *encoding.layout.table.schema]
    contents = {field.name for field in columns if holds_binary(field.type)}
    stored = zip(mapping.columns, mapping.schema, strict=True)
    return contents.isdisjoint((*context.split_columns, *context.where_columns)) and all(
        feature.type in (pa.binary(), pa.large_binary())
        for column, feature in stored
        if column in contents
    )


def _is_cheap_to_read_twice(
    encoding: EncodingPlan, segments: Sequence[SegmentOutline], output: str, context: JobContext
) -> bool:
    is_downloaded = storage.is_local(output) and not all(segment.is_local for segment in segments)
    # The size is that of all the input's columns, and the large one may have been left out.
    may_be_narrow = context.needed_columns and not any(map(holds_binary, encoding.columns.types))
    one_of_each = {segment.format: segment for segment in segments}.values()
    return not (is_downloaded or may_be_narrow or context.options.embed) and all(
        each.source.decodes_quickly(encoding.columns) or _skips_contents(encoding, each)
        for each in one_of_each
    )
