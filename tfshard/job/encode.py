"""Turns each Segment into a Run: read, transform, assign to splits, encode."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from tfshard.codec import Block, Codec, RecordError
from tfshard.errors import DataError, Fault, RowsError, TransformError, UsageError, quoted
from tfshard.job import user_transform
from tfshard.job.bad_rows import BadRowCollector, GoodRows
from tfshard.job.context import JobContext
from tfshard.job.input_table import InputLayout
from tfshard.job.survey import Segment, SurveyedSegment
from tfshard.job.table_reader import read_segment
from tfshard.options import DEFAULT_SPLIT
from tfshard.schemas import Schema
from tfshard.schemas.conform import Conformer, align, batch_of
from tfshard.schemas.infer import RAW_SCHEMA
from tfshard.schemas.mapping import Mapping, extend, map_columns
from tfshard.schemas.schema import require_columns
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import merge_columns
from tfshard.sources.batch_parts import LaterPart, recut
from tfshard.sources.registered import source_named
from tfshard.sources.source import RecordSource, RowOrigin, record_origin
from tfshard.storage import Writer
from tfshard.storage.urls import display_url
from tfshard.writer import shuffle, splits
from tfshard.writer.keys import Keys
from tfshard.writer.runs import Run, RunFolder, RunWriter
from tfshard.writer.summary import SegmentSummary

_GROWTH = 4  # records take about this many times their input's bytes; only a first guess


@dataclass(frozen=True)
class EncodingPlan:
    """What all Segments share, decided once."""

    layout: InputLayout
    mapping: Mapping
    columns: pa.Schema  # of the batches that are encoded, which is after any transform
    unchanged: bool  # the input's records are passed on as they are
    depth: int | None  # bits of the shuffle's first buckets
    first_place: int  # the rows of earlier commits


@dataclass(frozen=True)
class EncodedBlock:
    split: str
    block: Block
    places: Keys
    statistics: dict[str, Statistics]
    changed_ids: Sequence[str] = ()


def plan_encoding(
    layout: InputLayout,
    settled: Sequence[SurveyedSegment],
    context: JobContext,
    first_place: int = 0,
) -> EncodingPlan:
    """Decides the output's schema, and refuses what cannot be written before the work starts."""
    options = context.options
    segments = [each.segment for each in settled if each.segment.table == 0]
    if (schema := _schema_of_unchanged_records(layout, context)) is not None:
        mapping, columns = Mapping(schema, tuple(schema.names), {}), schema.to_arrow()
    else:
        columns = _first_output(segments, layout, context) if context.transform else layout.columns
        mapping = map_columns(columns, options, context.declared, layout.previous)
    unchanged = schema is not None
    flag = "--split-column" if options.split_column else "--split-key"
    require_columns(context.split_columns, columns.names, flag)
    for name in context.split_columns:
        splits.check_key_type(name, columns.field(name).type, flag)
    if options.label_from_folder and not any(each.source.is_record_per_file for each in segments):
        raise UsageError("--label-from-folder is for a folder of small files. Add --format files.")
    context.shard_format(mapping.schema)  # refuses what the output cannot hold
    size = sum(segment.size * (1 if unchanged else _GROWTH) for segment in segments)
    depth = shuffle.bits_for(size) if options.shuffle else None
    return EncodingPlan(layout, mapping, columns, unchanged, depth, first_place)


def _schema_of_unchanged_records(layout: InputLayout, context: JobContext) -> Schema | None:
    """Returns the output's schema if the inputs are records that keep their bytes, else None."""
    options, previous = context.options, layout.previous
    schema = None
    for format, inferred in layout.table.inferred.items():
        if not isinstance(source := source_named(format), RecordSource):
            continue
        may_keep = len(layout.table.inferred) == 1 and context.keeps_records
        if options.record == "raw":
            schema = RAW_SCHEMA if may_keep else None
            continue
        stored = source.stored_schema(inferred)
        if (
            may_keep
            and options.record in (None, stored.record)
            and source.can_pass_on(inferred, previous)
        ):
            schema = stored
        if schema is None or not options.writes_records or context.split_columns:
            source.require_decodable(inferred)
    if schema is not None and previous:
        return Schema(tuple(extend(previous, schema).values()), schema.record)
    return schema


def _first_output(
    segments: Sequence[Segment], layout: InputLayout, context: JobContext
) -> pa.Schema:
    """The columns of the transform's first batch that has rows."""
    assert context.transform
    name = f"the output of {context.transform.name}"
    trial = user_transform.for_trial(context.transform, context.workers)
    first = None
    for segment in segments:
        if segment.is_outline:
            break
        bad = BadRowCollector(context.options.max_bad_rows)
        for batch, place, _ in _to_transform(segment, layout, context, bad):
            for output in user_transform.apply_once(trial, batch, place, context.workers):
                if len(output):
                    return merge_columns([(name, output.schema)])
                first = first or output.schema
    if first is None:
        empty = pa.RecordBatch.from_pylist([], layout.columns)
        place = "the end of the input"
        first = user_transform.apply_once(trial, empty, place, context.workers)[0].schema
    return merge_columns([(name, first)])


def _to_transform(
    segment: Segment, layout: InputLayout, context: JobContext, bad: BadRowCollector
) -> Iterator[tuple[pa.RecordBatch, str, tuple[int, int]]]:
    """Batches without bad rows, each with its place, its first row and the rows that were read.

    The parts of a batch that was too large to hold all have the first row of the whole.
    """
    first = row = layout.places[segment.key].first_row
    for some in recut(read_segment(segment, layout, context), user_transform.BATCH_ROWS):
        first = first if isinstance(some, LaterPart) else row
        kept = bad.drop(GoodRows.all(some.batch, some.origin), some.faults)
        if len(kept.batch):
            origin = some.origin(0)
            yield (
                kept.batch,
                f"{display_url(origin.file)}, {origin.place}",
                (first, len(some.batch)),
            )
        row += len(some.batch)


def _origin_after(name: str, place: str, first: int, row: int) -> RowOrigin:
    return RowOrigin(f"the output of {name}", f"row {first + row + 1:,} for the batch at {place}")


def _float_widths(type: pa.DataType) -> list[int]:
    """The bits of each leaf that is a float, and 0 for any other."""
    type = getattr(type, "storage_type", type)
    inner = [width for i in range(type.num_fields) for width in _float_widths(type.field(i).type)]
    return inner or [type.bit_width if pa.types.is_floating(type) else 0]


class SegmentEncoder:
    """Encodes one Segment. Not for two threads at once."""

    def __init__(self, segment: Segment, encoding: EncodingPlan, context: JobContext) -> None:
        self._segment, self._encoding, self._context = segment, encoding, context
        self._most_faults = context.options.max_bad_rows + 1
        self._codec = Codec(encoding.mapping.schema)
        self._conform = Conformer(encoding.mapping, self._most_faults)
        self._first = encoding.first_place + encoding.layout.places[segment.key].first_row
        self.bad = BadRowCollector(context.options.max_bad_rows)
        self.rows_read = 0

    def _count(self, rows: int) -> None:
        self.rows_read += rows
        self._context.advance("encode", rows)

    def __iter__(self) -> Iterator[EncodedBlock]:
        if self._encoding.unchanged:
            return self._unchanged()
        return self._transformed() if self._context.transform else self._plain()

    def _plain(self) -> Iterator[EncodedBlock]:
        place = self._first
        for rows in read_segment(self._segment, self._encoding.layout, self._context):
            kept = self.bad.drop(GoodRows.all(rows.batch, rows.origin), rows.faults)
            self._count(len(rows.batch))
            yield from self.bad.without_bad(kept, partial(self._encode, place))
            place += len(rows.batch)

    def _transformed(self) -> Iterator[EncodedBlock]:
        context, encoding = self._context, self._encoding
        assert context.transform
        inputs = _to_transform(self._segment, encoding.layout, context, self.bad)
        outputs_from: Counter[int] = Counter()  # rows so far, by their batch's first row
        for outputs, place, (row, count) in user_transform.apply(
            context.transform, inputs, context.workers
        ):
            self._count(count)
            # Output rows have no place in the input, so they count on from a hash of the batch's.
            first = np.array([encoding.first_place + row], np.uint64)
            base, done = int(splits.hash_places(first)[0] >> np.uint64(2)) + outputs_from[row], 0
            for output in filter(len, outputs):
                batch = self._like_the_first(output, place)
                origin = partial(_origin_after, context.transform.name, place, done)
                kept = GoodRows.all(batch, origin)
                yield from self.bad.without_bad(kept, partial(self._encode, base + done))
                done += len(output)
            outputs_from[row] += done

    def _like_the_first(self, output: pa.RecordBatch, place: str) -> pa.RecordBatch:
        """A value that is too wide for the first output's type is no fault of its row."""
        first, found = self._encoding.columns, output.schema
        if found.equals(first):
            return output
        rule = "the transform must always return the same columns and types"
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

    def _encode(self, first_place: int, kept: GoodRows) -> list[EncodedBlock]:
        if not len(kept.batch):
            return []
        conformed = self._conform(kept.batch)
        places = (kept.rows + first_place).astype(np.uint64)
        encoded = []
        for split, rows in self._splits(kept.batch, places):
            batch = conformed.batch if rows is None else conformed.batch.take(rows)
            try:
                block, statistics = self._codec.encode_measured(batch)
            except RowsError as error:
                if rows is None:
                    raise
                raise RowsError([replace(f, row=int(rows[f.row])) for f in error.faults]) from None
            own = places if rows is None else places[rows]
            encoded.append(EncodedBlock(split, block, own, statistics, conformed.changed_ids))
        return encoded

    def _splits(self, batch: pa.RecordBatch, places: Keys) -> list[tuple[str, np.ndarray | None]]:
        """Each split with its rows. None stands for all of them."""
        options = self._context.options
        keys = [batch[name] for name in self._context.split_columns]
        if options.split_column:
            names, numbers = splits.by_column(keys[0], options.split_column, self._most_faults)
        elif options.split:
            hashes = splits.hash_keys(keys) if keys else splits.hash_places(places)
            names, numbers = splits.by_share(hashes, options.split)
        else:
            return [(self._segment.split or DEFAULT_SPLIT, None)]
        found = np.flatnonzero(np.bincount(numbers)).tolist()
        return [(names[number], np.flatnonzero(numbers == number)) for number in found]

    def _unchanged(self) -> Iterator[EncodedBlock]:
        context, layout = self._context, self._encoding.layout
        place, source = self._first, self._segment.source
        assert isinstance(source, RecordSource)
        options = context.read_options(self._segment.format)
        for partition in layout.partitions_of(self._segment):
            row = partition.first_row
            for some in source.records(partition, options):
                self._count(count := len(some.block) + len(some.damage))
                origin = partial(record_origin, partition.file, row)
                # A batch of no columns keeps count of the records that are still in.
                kept = GoodRows.all(batch_of([], pa.schema([]), len(some.block)), origin)
                yield from self.bad.without_bad(kept, partial(self._pass_on, some.block, place))
                for where, reason in some.damage:
                    self.bad.add(where, Fault(0, None, reason))
                row, place = row + count, place + count

    def _pass_on(self, whole: Block, first_place: int, kept: GoodRows) -> list[EncodedBlock]:
        if not len(kept.rows):
            return []
        block = whole if len(kept.rows) == len(whole) else whole.take(kept.rows)
        places = (kept.rows + first_place).astype(np.uint64)
        rows, encoded = None, []
        try:
            names = self._context.split_columns
            keys = self._codec.decode(block, names) if names else kept.batch
            for split, rows in self._splits(keys, places):
                own = block if rows is None else block.take(rows)
                statistics = self._codec.measure(own)
                encoded.append(
                    EncodedBlock(split, own, places if rows is None else places[rows], statistics)
                )
        except RecordError as error:
            row = error.row if rows is None else int(rows[error.row])
            raise RowsError([Fault(row, None, error.reason)]) from None
        return encoded


def run_name(segment: Segment) -> str:
    return "run-{:09}-{:07}".format(*segment.key)


def make_run(segment: Segment, encoding: EncodingPlan, context: JobContext, runs: RunFolder) -> Run:
    options, name = context.options, run_name(segment)
    rows = encoding.layout.places[segment.key].rows

    def write(out: Writer) -> Run:
        writer = RunWriter(out, name, encoding.depth, bool(options.split or options.split_column))
        encoder = SegmentEncoder(segment, encoding, context)
        statistics: dict[str, dict[str, Statistics]] = {}
        changed_ids: dict[str, None] = {}
        for each in encoder:
            keys = shuffle.shuffle_keys(each.places, options.seed) if options.shuffle else None
            writer.add(each.split, each.block, keys)
            so_far = statistics.get(each.split, {})
            statistics[each.split] = add_statistics([so_far, each.statistics])
            changed_ids |= dict.fromkeys(each.changed_ids)
            if len(statistics) > splits.MOST_SPLITS:
                raise splits.too_many_splits(options.split_column)
        bad_rows_file = f"{name}.bad" if encoder.bad.lines else ""
        if bad_rows_file:
            runs.store.write_bytes(runs.url(bad_rows_file), b"".join(encoder.bad.lines))
        packed = msgspec.msgpack.encode(statistics)
        summary = SegmentSummary(
            rows,
            tuple(statistics),
            packed,
            tuple(changed_ids),
            len(encoder.bad.lines),
            bad_rows_file,
        )
        return writer.finish(summary)

    run = runs.make(name, write)
    if run.reused:
        context.advance("encode", rows)
    return run
