"""TFRecord files as input: decoded into rows, or passed on with every record's bytes unchanged.

A plain file is cut into ranges of bytes, and a compressed one is one Partition. A shard with a
manifest and an index is cut into ranges of records instead, compressed or not.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.observe import stray_rows
from tfshard.codec.sizes import pack_sizes
from tfshard.errors import DataError, RowFault
from tfshard.schemas import Schema
from tfshard.schemas.encodings import rows_to_inflate
from tfshard.schemas.null_sizes import null_bytes, unpadded_type
from tfshard.schemas.observation import PackedObservation
from tfshard.schemas.stored_form import is_misread
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import (
    InferredColumns,
    Partition,
    RecordBlock,
    RecordSource,
    RowOrigin,
    Rows,
    Survey,
    record_origin,
)
from tfshard.sources.tfrecord.inference import DecodingPlan, RecordSurveys, infer_columns
from tfshard.sources.tfrecord.listed_shards import (
    ListedShard,
    ShardDetail,
    find_listed,
    find_tfds_shard,
    indexed_bytes,
    indexed_sizes,
    read_indexed,
)
from tfshard.sources.tfrecord.repeats import without_repeats
from tfshard.storage import File, FileInfo
from tfshard.storage.urls import display_url
from tfshard.tfrecord.resync import next_header
from tfshard.tfrecord.scan import FileScan
from tfshard.tfrecord.stream import compression_of

_MOST_CELLS = 1 << 21  # of one batch: an absent feature takes no room in a record, but does there
# Up to here records are decoded with their fixed size, for which an empty list counts as a null.
_LARGEST_DECODED_NULL = 64 << 10
_BAD_ROW_ADVICE = "Change the schema file to fit it"


class TFRecordSource(RecordSource[ShardDetail, PackedObservation | None, DecodingPlan]):
    """Reads TFRecord files. A partition's detail is what the files beside it say of it."""

    has_hive_keys = False

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[ShardDetail]]:
        listed = _listed(file, options)
        # Past damage, only a scan finds the intact records.
        if listed and not options.lenient and (found := indexed_bytes(options.store, file, listed)):
            size, splittable = found
            records, detail = listed.shard.records, replace(listed, by_index=True)
            count = max(1, min(records, -(-size // options.partition_bytes))) if splittable else 1
            for start, stop in pairwise(records * at // count for at in range(count + 1)):
                yield Partition(file, start, stop, size // count, detail=detail)
            return
        count, beside = 1, listed or find_tfds_shard(options.store, file)
        if file.size > options.partition_bytes:
            with options.store.open(file) as opened:
                if compression_of(opened) == "none":
                    count = -(-file.size // options.partition_bytes)
        for start, stop in pairwise(file.size * at // count for at in range(count + 1)):
            yield Partition(file, start, stop, stop - start, exact=start == 0, detail=beside)

    def survey(
        self, partition: Partition[ShardDetail], options: ReadOptions
    ) -> Survey[PackedObservation | None]:
        if isinstance(partition.detail, ListedShard) and partition.detail.by_index:
            return Survey(partition.start, partition.stop, partition.stop - partition.start, None)
        with options.store.open(partition.file) as file:
            if not partition.exact:
                start = next_header(file, partition.start, partition.stop)
                partition = replace(partition, start=start)
            scan = _scan(file, partition, options)
            sizes: list[bytes] = []

            def note_sizes(block: Block) -> None:
                sizes.append(pack_sizes(np.diff(block.offsets)))

            seen = scan.observe(note_sizes if options.notes_record_sizes else None)
        return Survey(partition.start, scan.end, seen.rows, seen.pack(), record_sizes=tuple(sizes))

    def infer_columns(
        self, surveys: RecordSurveys, options: ReadOptions
    ) -> InferredColumns[DecodingPlan]:
        return infer_columns(surveys, options)

    def without_repeats(self, files: Sequence[RecordSurveys]) -> list[RecordSurveys]:
        return without_repeats(files)

    def read(
        self,
        partition: Partition[ShardDetail],
        inferred: InferredColumns[DecodingPlan],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        self.require_decodable(inferred)
        plan, listed = inferred.plan, partition.detail
        schema = plan.own_schemas.get(listed.folder, plan.schema) if listed else plan.schema
        codec, row = Codec(schema), partition.first_row
        step = min(max(1, _MOST_CELLS // max(1, len(schema))), rows_to_inflate(schema))
        for part in self.records(partition, options):
            for start in range(0, len(part.block), step):
                block = part.block.slice(start, start + step)
                faults = _stray_faults(block) if plan.has_strays else []
                batch = _decode(codec, block, faults)
                yield Rows(batch, partial(record_origin, partition.file, row), faults)
                row += len(block)
            for origin, reason in part.damage:
                batch = _with_null_rows(codec.decode(Block.empty()), np.ones(1, np.bool_))
                yield Rows(batch, [origin].__getitem__, [RowFault(0, None, reason)])
                row += 1

    def records(
        self, partition: Partition[ShardDetail], options: ReadOptions
    ) -> Iterator[RecordBlock]:
        if isinstance(partition.detail, ListedShard) and partition.detail.by_index:
            blocks = read_indexed(
                options.store,
                partition.detail,
                partition.start,
                partition.stop,
                options.batch_bytes,
            )
            yield from map(RecordBlock, blocks)
            return
        with options.store.open(partition.file) as file:
            for item in _scan(file, partition, options):
                if isinstance(item, Block):
                    yield RecordBlock(item)
                else:
                    origin = RowOrigin(display_url(file.url), item.place.within_file)
                    yield RecordBlock(Block.empty(), [(origin, item.summary)])

    def record_sizes(
        self, partition: Partition[ShardDetail], options: ReadOptions
    ) -> Iterator[NDArray[np.int64]]:
        if isinstance(partition.detail, ListedShard) and partition.detail.by_index:
            return indexed_sizes(options.store, partition.detail, partition.start, partition.stop)
        return super().record_sizes(partition, options)

    def narrowed(
        self, inferred: InferredColumns[DecodingPlan], columns: Container[str]
    ) -> InferredColumns[DecodingPlan]:
        def only(schema: Schema) -> Schema:
            return schema.select([n for n in schema.names if n in columns] or schema.names[:1])

        own = {folder: only(schema) for folder, schema in inferred.plan.own_schemas.items()}
        plan = replace(inferred.plan, schema=only(inferred.plan.schema), own_schemas=own)
        return replace(inferred, schema=plan.schema.to_arrow(), plan=plan)

    def stored_schema(self, inferred: InferredColumns[DecodingPlan]) -> Schema:
        return inferred.plan.schema

    def can_pass_on(self, inferred: InferredColumns[DecodingPlan], previous: Schema | None) -> bool:
        plan = inferred.plan
        is_unlike = previous is not None and plan.is_declared and is_misread(plan.schema, previous)
        return not (plan.own_schemas or is_unlike)

    def require_decodable(self, inferred: InferredColumns[DecodingPlan]) -> None:
        if inferred.plan.conflict:
            raise DataError(inferred.plan.conflict)

    def type_to_read(self, wanted: pa.DataType) -> pa.DataType:
        return unpadded_type(wanted) if null_bytes(wanted) > _LARGEST_DECODED_NULL else wanted


SOURCE = TFRecordSource()


def _listed(file: FileInfo, options: ReadOptions) -> ListedShard | None:
    """Returns a file's entry in the manifest beside it, unless a schema file overrules that."""
    listed, schema = find_listed(options.store, file) or (None, None)
    # A schema file can type the records that an earlier job had to leave raw.
    if schema is not None and schema.record == "raw" and options.wanted is not None:
        return listed if options.wanted.names == schema.names else None
    return listed


def _scan(file: File, partition: Partition[ShardDetail], options: ReadOptions) -> FileScan:
    return FileScan(
        file,
        partition.start,
        partition.stop,
        first_record=partition.first_row,
        block_bytes=options.batch_bytes,
        lenient=options.lenient,
    )


def _stray_faults(block: Block) -> list[RowFault]:
    """Returns a fault for each record that is no Example. Some would decode as a row of nulls."""
    reason = "expected a tf.train.Example, found another kind of record"
    return [RowFault(row, None, reason) for row in stray_rows(block)]


def _decode(codec: Codec, block: Block, faults: list[RowFault]) -> pa.RecordBatch:
    """Decodes a row for each record. One that breaks the schema is null, and joins `faults`."""
    bad = np.zeros(len(block), np.bool_)
    bad[[fault.row for fault in faults]] = True
    batches: list[pa.RecordBatch] = []
    # The record that the codec names need not be the first bad one, so both sides are tried again.
    edges = [-1, *np.flatnonzero(bad).tolist(), len(block)]
    waiting = [(low + 1, high) for low, high in pairwise(edges)][::-1]
    while waiting:
        start, stop = waiting.pop()
        if start == stop and batches:
            continue
        try:
            batches.append(codec.decode(block.slice(start, stop)))
        except RecordError as error:
            row = start + error.row
            bad[row] = True
            faults.append(RowFault(row, None, error.reason, _BAD_ROW_ADVICE))
            waiting += [(row + 1, stop), (start, row)]
    faults.sort(key=lambda fault: fault.row)
    return _with_null_rows(pa.concat_batches(batches), bad) if faults else batches[0]


def _with_null_rows(batch: pa.RecordBatch, bad: np.ndarray) -> pa.RecordBatch:
    """Returns the batch's rows, with a null row inserted wherever `bad` says."""
    if not batch.num_columns:
        return pa.RecordBatch.from_struct_array(pa.repeat(pa.scalar({}, pa.struct([])), len(bad)))
    return batch.take(pa.array(np.cumsum(~bad) - 1, mask=bad))
