"""Parquet shards, which hold the records' rows with their original types."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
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
from tfshard.storage.files import Writer
from tfshard.storage.urls import display_url
from tfshard.writer.formats.record_queue import RecordQueue
from tfshard.writer.formats.shard_format import (
    ContentCheck,
    OpenShard,
    ShardFormat,
    WrittenShard,
    create_shard_file,
)

ROW_GROUP_BYTES = 32 << 20  # of records
_PAGE_BYTES = 1 << 20


class ParquetShards(ShardFormat):
    """Decodes records, and writes their rows as Parquet."""

    name = "parquet"
    sample_bytes = 16 << 20  # its dictionaries last a row group

    def __init__(self, schema: Schema, compression: Compression, with_nulls: frozenset[str]):
        super().__init__(schema, compression, with_nulls)
        self._columns = parquet_schema(schema, with_nulls)

    @property
    def depends_on_nulls(self) -> bool:
        types = (_decoded_type(feature.type) for feature in self.schema)
        return any(_stored_type(type, True) != _stored_type(type, False) for type in types)

    def size_on_disk(self, block: Block) -> int:
        sink = pa.MockOutputStream()
        write_parquet(sink, [block], self.schema, self._columns, self.compression)
        return int(sink.size())

    @contextmanager
    def open(self, store: Store, url: str, index_url: str) -> Iterator[OpenShard]:
        with (
            create_shard_file(store, url) as (file, publish),
            closing(_RowGroupWriter(file, self.schema, self._columns, self.compression)) as groups,
        ):
            yield _OpenParquetShard(file, groups, publish)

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
    with closing(_RowGroupWriter(sink, schema, stored, compression)) as groups:
        for block in blocks:
            groups.add(block)
        groups.finish()
    return groups.rows


class _RowGroupWriter:
    """Cuts records into row groups, in a way that does not depend on where the blocks end."""

    def __init__(
        self, sink: Any, schema: Schema, stored: pa.Schema, compression: Compression
    ) -> None:
        self.rows = 0
        # A null is next to nothing in a record, but takes its whole fixed size once it is decoded.
        padded = [f.type for f, field in zip(schema, stored, strict=True) if f.type != field.type]
        self.most_rows = rows_at_once(padded)
        features = tuple(replace(feature, type=_decoded_type(feature.type)) for feature in schema)
        self._codec = Codec(Schema(features, schema.record))
        self._sink, self._stored, self._compression = sink, stored, compression
        self._waiting = RecordQueue()
        self._writer: pq.ParquetWriter | None = None
        self._values_at_once = 1

    def add(self, block: Block) -> None:
        self._waiting.append(block)
        while self._waiting.holds(ROW_GROUP_BYTES, self.most_rows):
            self._write_waiting()

    def finish(self) -> None:
        """Writes the records that still wait, and the footer."""
        if self._waiting:
            self._write_waiting()
        self._started().close()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def decode(self, group: Block) -> pa.RecordBatch:
        """Returns the rows of the next row group."""
        if not self._writer:
            # pyarrow ends a page only after this many values; 1,024 images would be one huge page.
            self._values_at_once = max(1, min(1024, _PAGE_BYTES * len(group) // group.nbytes))
        decoded = self._codec.decode(group)
        del group  # or its memory would be held while the columns are cast
        columns = [cast(c, f.type) for c, f in zip(decoded.columns, self._stored, strict=True)]
        with _explaining_lost_values():
            return pa.RecordBatch.from_arrays(columns, schema=self._stored)

    def write(self, rows: pa.RecordBatch) -> None:
        """Writes one row group."""
        with _explaining_lost_values():
            self._started().write_batch(rows, len(rows))
        self.rows += len(rows)

    def _write_waiting(self) -> None:
        self.write(self.decode(self._waiting.take(ROW_GROUP_BYTES, self.most_rows)))

    def _started(self) -> pq.ParquetWriter:
        self._writer = self._writer or self._new_writer(self._sink)
        return self._writer

    def _new_writer(self, sink: Any) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            sink,
            self._stored,
            compression="gzip" if self._compression == "gzip" else "snappy",
            write_page_checksum=True,
            write_batch_size=self._values_at_once,
        )


@contextmanager
def _explaining_lost_values() -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:  # such as seconds that overflow as milliseconds
        raise DataError(
            f"Parquet cannot hold a value of these records ({quoted(error, 200)}). Leave "
            "its column out with --columns, or give it another type in a schema file."
        ) from None


class _OpenParquetShard(OpenShard):
    def __init__(self, file: Writer, groups: _RowGroupWriter, publish: Callable[[], None]) -> None:
        self._file, self._groups, self._publish = file, groups, publish

    def add(self, block: Block) -> None:
        self._groups.add(block)

    def finish(self) -> WrittenShard:
        self._groups.finish()
        self._publish()
        return WrittenShard(self._groups.rows, self._file.size, self._file.crc32c)
