"""Parquet shards, which hold the records' rows with their original types."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.codec import Block, Codec
from tfshard.errors import DataError, quoted
from tfshard.format.manifest import Compression, Shard
from tfshard.schemas import Schema
from tfshard.schemas.casting import cast
from tfshard.schemas.null_sizes import rows_at_once
from tfshard.schemas.schema import FEATURE_METADATA
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import with_children
from tfshard.storage import File, Store
from tfshard.storage.urls import display_url
from tfshard.writer.formats.shard_format import ContentCheck, ShardFormat, WrittenShard

ROW_GROUP_BYTES = 32 << 20  # of records
_PAGE_BYTES = 1 << 20


class ParquetShards(ShardFormat):
    """Decodes records, and writes their rows as Parquet."""

    name = "parquet"
    sample_bytes = 16 << 20  # its dictionaries last a row group

    def __init__(self, schema: Schema, compression: Compression, with_nulls: frozenset[str]):
        super().__init__(schema, compression, with_nulls)
        self._columns = parquet_schema(schema, with_nulls)

    def size_on_disk(self, block: Block) -> int:
        sink = pa.MockOutputStream()
        write_parquet(sink, [block], self.schema, self._columns, self.compression)
        return int(sink.size())

    def write(
        self, store: Store, url: str, index_url: str, blocks: Iterable[Block]
    ) -> WrittenShard:
        with store.create(url, checksum=True) as out:
            rows = write_parquet(out, blocks, self.schema, self._columns, self.compression)
            return WrittenShard(rows, out.size, out.crc32c)

    @staticmethod
    def verify(
        store: Store, folder: str, shard: Shard, quick: bool
    ) -> tuple[list[str], ContentCheck]:
        return [], partial(_check_footer, shard)


SHARD_FORMAT = ParquetShards


def _check_footer(shard: Shard, file: File) -> list[str]:
    try:
        with file.arrow() as source:
            rows = pq.read_metadata(source).num_rows
    except (pa.ArrowException, OSError):
        return [f"{display_url(file.url)}: the Parquet footer cannot be read."]
    if rows != shard.records:
        return [f"{display_url(file.url)}: expected {shard.records:,} rows, found {rows:,}."]
    return []


def _decoded_type(type: pa.DataType) -> pa.DataType:
    """Returns the type to decode records as: this one, or an equivalent if Parquet lacks it."""
    if pa.types.is_decimal(type) and not 0 <= type.scale <= type.precision:
        # Parquet wants the point within the digits, so the zeros up to it count as digits.
        scale = max(type.scale, 0)
        digits = max(type.precision - type.scale, 0) + scale
        wide = pa.decimal128 if digits <= 38 else pa.decimal256
        return wide(digits, scale) if digits <= 76 else type
    return pa.binary() if type == pa.binary(0) else with_children(type, _decoded_type)


def _stored_type(type: pa.DataType, may_be_null: bool) -> pa.DataType:
    """Returns the type in the file. pyarrow cannot read back a null list of fixed size."""
    if isinstance(type, pa.FixedShapeTensorType):
        return pa.list_(type.value_type) if may_be_null else type
    if pa.types.is_fixed_size_list(type) and (may_be_null or not type.list_size):
        type = pa.list_(type.value_field)
    return with_children(type, lambda child: _stored_type(child, True))


def parquet_schema(schema: Schema, with_nulls: frozenset[str]) -> pa.Schema:
    """Returns the columns of the files, with the metadata that gives the same records back."""
    fields = []
    for feature in schema:
        type = _stored_type(_decoded_type(feature.type), feature.name in with_nulls)
        metadata = {FEATURE_METADATA: json.dumps(feature.to_dict())}
        field = pa.field(feature.name, type, not feature.required, metadata)
        try:
            pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
        except (pa.ArrowException, OSError):
            raise DataError(
                f"column {quoted(feature.name)}: Parquet cannot hold {type_name(type)}. "
                "Leave the column out with --columns."
            ) from None
        fields.append(field)
    return pa.schema(fields, schema.to_arrow().metadata)


def write_parquet(
    sink: Any, blocks: Iterable[Block], schema: Schema, stored: pa.Schema, compression: Compression
) -> int:
    """Writes records as rows, and returns their number. `stored` is from `parquet_schema`."""
    # A null is next to nothing in a record, but takes its whole fixed size once it is decoded.
    padded = [f.type for f, field in zip(schema, stored, strict=True) if f.type != field.type]
    features = tuple(replace(feature, type=_decoded_type(feature.type)) for feature in schema)
    codec = Codec(Schema(features, schema.record))
    groups, rows = _row_groups(blocks, rows_at_once(padded)), 0
    group = next(groups, Block.empty())
    with pq.ParquetWriter(
        sink,
        stored,
        compression="gzip" if compression == "gzip" else "snappy",
        write_page_checksum=True,
        # pyarrow ends a page only after this many values; 1,024 images would be one huge page.
        write_batch_size=max(1, min(1024, _PAGE_BYTES * len(group) // max(group.nbytes, 1))),
    ) as writer:
        while len(group):
            decoded = codec.decode(group)
            del group  # or its memory would be held while the next one is gathered
            columns = [cast(c, f.type) for c, f in zip(decoded.columns, stored, strict=True)]
            try:
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=stored), len(decoded))
            except pa.ArrowInvalid as error:  # such as seconds that overflow as milliseconds
                raise DataError(
                    f"Parquet cannot hold a value of these records ({quoted(error, 200)}). Leave "
                    "its column out with --columns, or give it another type in a schema file."
                ) from None
            rows += len(decoded)
            del decoded, columns
            group = next(groups, Block.empty())
    return rows


def _row_groups(blocks: Iterable[Block], most_rows: int) -> Iterator[Block]:
    """Cuts records into row groups, in a way that does not depend on where the blocks end."""
    waiting: list[Block] = []
    room, rows = ROW_GROUP_BYTES, most_rows
    for block in blocks:
        while block.nbytes >= room or len(block) >= rows:
            count = min(int(block.offsets.searchsorted(room)), rows)
            waiting.append(block.slice(0, count))
            yield _concat_and_clear(waiting)
            block, room, rows = block.slice(count, len(block)), ROW_GROUP_BYTES, most_rows
        waiting.append(block)
        room, rows = room - block.nbytes, rows - len(block)
    yield _concat_and_clear(waiting)


def _concat_and_clear(blocks: list[Block]) -> Block:
    whole = Block.concat(blocks)
    blocks.clear()
    return whole
