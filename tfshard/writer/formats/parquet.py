"""Parquet shards, which hold the records' rows with their original types."""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.codec import Block, Codec
from tfshard.codec.buffers import Offsets
from tfshard.errors import DataError, RowsError, quoted
from tfshard.format.manifest import Compression, Shard
from tfshard.schemas import Schema
from tfshard.schemas.casting import cast
from tfshard.schemas.conform import align
from tfshard.schemas.encodings import rows_to_inflate
from tfshard.schemas.null_sizes import rows_at_once
from tfshard.schemas.schema import FEATURE_METADATA
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import with_children
from tfshard.storage import File, Store
from tfshard.storage.files import Writer
from tfshard.storage.urls import display_url
from tfshard.writer.formats.parquet_bounds import row_group_bounds
from tfshard.writer.formats.record_queue import RecordQueue
from tfshard.writer.formats.shard_format import (
    ContentCheck,
    OpenShard,
    ShardFiller,
    ShardFormat,
    ShardGoal,
    WrittenShard,
    create_shard_file,
)

ROW_GROUP_BYTES = 32 << 20  # of records
_PAGE_BYTES = 1 << 20
_OFFSET_BYTES = 24  # by which a column's offsets in the footer can be longer late in a file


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

    def filler(self, shard: OpenShard, goal: ShardGoal) -> ShardFiller:
        assert isinstance(shard, _OpenParquetShard)
        return _ParquetFiller(shard.file, shard.groups, goal)

    def read_file(self, file: File, shard: Shard) -> Iterator[Block]:
        codec, columns = Codec(self.schema), self.schema.to_arrow()
        try:
            with file.arrow() as source:
                parquet = pq.ParquetFile(source, page_checksum_verification=True)
                for group in range(parquet.num_row_groups):
                    for batch in parquet.read_row_group(group, use_threads=False).to_batches():
                        rows, faults = align(batch, columns, 1)
                        if faults:
                            raise RowsError(faults)
                        yield codec.encode(rows)
        except (pa.ArrowException, OSError, RowsError) as error:
            raise DataError(
                f"{display_url(file.url)}: this shard cannot be read ({error}). Restore it."
            ) from None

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
        self.most_rows = min(rows_at_once(padded), rows_to_inflate(schema))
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

    def measure(self, rows: pa.RecordBatch | None) -> int:
        """Returns the size of a file that holds just this row group, or none."""
        sink = pa.MockOutputStream()
        with self._new_writer(sink) as writer, _explaining_lost_values():
            if rows is not None:
                writer.write_batch(rows, len(rows))
        return int(sink.size())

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
        self.file, self.groups, self._publish = file, groups, publish

    def add(self, block: Block) -> None:
        self.groups.add(block)

    def finish(self) -> WrittenShard:
        self.groups.finish()
        self._publish()
        return WrittenShard(self.groups.rows, self.file.size, self.file.crc32c)


class _ParquetFiller(ShardFiller):
    """Writes row groups that are sized by the room left and by how well the last one packed.

    A row group cannot be taken back. So unless a bound shows that it fits, it is first encoded
    once to be measured, and cut down if need be.
    """

    def __init__(self, file: Writer, groups: _RowGroupWriter, goal: ShardGoal) -> None:
        self._file, self._groups, self._goal = file, groups, goal
        self._ratio = goal.ratio
        self._margin = goal.bytes // 50  # a shard this near to its goal is full
        self._empty_size = groups.measure(None)
        self._size = self._empty_size  # with the footer, and never too low
        self._columns = 0  # Parquet's own, of which a struct has several
        self._doubt = 0  # by how much it may be too high

    def fill(self, waiting: RecordQueue) -> bool:
        while waiting:
            left = max(1.0, (self._goal.bytes - self._size) / self._ratio)
            wanted = math.ceil(left / math.ceil(left / ROW_GROUP_BYTES))  # for even row groups
            if not (waiting.has_ended or waiting.holds(wanted, self._groups.most_rows)):
                return False
            if self._try_row_group(waiting, wanted):
                return True
        return False

    def _try_row_group(self, waiting: RecordQueue, wanted: int) -> bool:
        """Writes records, or learns that more of them fit. Returns whether the shard is full."""
        groups, room = self._groups, self._goal.bytes - self._size
        is_last = not waiting.holds(wanted, groups.most_rows)
        group = waiting.take(wanted, groups.most_rows)
        rows, record_bytes = groups.decode(group), group.nbytes
        is_whole = is_last or 2 * record_bytes >= ROW_GROUP_BYTES or len(rows) == groups.most_rows
        pages, footer, self._columns = row_group_bounds(rows)
        if groups.rows and record_bytes * self._ratio <= room + self._margin:
            surely_fits = self._size + pages + footer <= self._goal.most_bytes
        else:  # only a ratio from this very shard is trusted to meet the goal
            surely_fits = is_whole and pages + footer <= room
        if surely_fits and self._doubt + footer <= self._margin:
            del group  # or its memory would be held while the rows are encoded
            start = self._file.size
            groups.write(rows)
            cost = self._file.size - start + footer
            self._doubt += footer
        else:
            cost = self._cost(rows)
            if cost > self._most_cost:
                count = self._fitting_count(rows, group.offsets, cost)
                if count:
                    groups.write(rows.slice(0, count))
                waiting.put_back(group.slice(count, len(group)))
                return True
            if cost < room - self._margin and not is_whole:
                # Aims past the goal, since more rows pack better, and too many are easily cut down.
                self._ratio = cost / record_bytes * cost / room
                waiting.put_back(group)
                return False
            groups.write(rows)
        self._size += cost
        self._ratio = cost / record_bytes
        return self._size >= self._goal.bytes - self._margin

    @property
    def _most_cost(self) -> int:
        return min(self._goal.bytes + self._margin, self._goal.most_bytes) - self._size

    def _cost(self, rows: pa.RecordBatch) -> int:
        """Returns what these rows would add to the file, with their part of the footer."""
        cost = self._groups.measure(rows) - self._empty_size
        return cost + (_OFFSET_BYTES * self._columns if self._groups.rows else 0)

    def _fitting_count(self, rows: pa.RecordBatch, offsets: Offsets, cost: int) -> int:
        """Returns how many of these rows, which together cost too much, should end the shard."""
        room = self._goal.bytes - self._size
        low, low_cost, high, high_cost = 0, 0, len(rows), cost
        for trial in itertools.count():
            if high - low == 1 or room <= 0:
                break
            share = (room - low_cost) / (high_cost - low_cost)
            count = int(offsets.searchsorted(offsets[low] + share * (offsets[high] - offsets[low])))
            if trial > 1 and trial % 2 == 0:  # on uneven rows, interpolating alone may crawl
                count = (low + high) // 2
            count = max(low + 1, min(count, high - 1))
            cost = self._cost(rows.slice(0, count))
            if cost > self._most_cost:
                high, high_cost = count, cost
            elif cost < room - self._margin:
                low, low_cost = count, cost
            else:
                return count
        if high_cost - room < room - low_cost and self._size + high_cost <= self._goal.most_bytes:
            return high
        return low if self._groups.rows else max(low, 1)
