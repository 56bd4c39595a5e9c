"""Avro as a Source, cut into byte ranges that find their blocks by the file's sync marker."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.avro.columns import ColumnReader, UnreadableColumnError, column_reader
from tfshard.sources.avro.compression import CODECS, TooLargeError, decompress
from tfshard.sources.avro.container import (
    COPY_ADVICE,
    MAGIC,
    AvroBlock,
    DamageError,
    Header,
    ReadAhead,
    block_place,
    blocks_in,
    damage_error,
    guess_block_start,
    header_error,
    read_header,
)
from tfshard.sources.avro.decoding import library
from tfshard.sources.avro.schema import parse_columns
from tfshard.sources.batch_parts import target_batch_bytes
from tfshard.sources.declared_columns import DeclaredColumns
from tfshard.sources.file_errors import wrong_format_error
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Partition, Survey
from tfshard.sources.table_source import TableSource
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

MOST_BLOCK_BYTES = 256 << 20  # a block is held whole, a few times over

_BATCHES_AT_ONCE = 4  # each call of the library costs about 0.1 ms a column, with the GIL
_SIGNATURE = re.compile(re.escape(MAGIC) + rb".*?(\x16avro\.schema|\x14avro\.codec)", re.DOTALL)
_LEAVE_OUT_ADVICE = "Leave the column out with --columns."


class _PlainBlock(NamedTuple):
    block: AvroBlock
    data: bytes  # decompressed


class AvroSource(TableSource[Header]):
    """Reads Avro files. A partition has the blocks that start in its range of bytes."""

    may_have_table_log = True

    def recognises(self, head: bytes) -> bool:
        return _SIGNATURE.match(head) is not None

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[Header]]:
        with options.store.open(file) as opened:
            header = read_header(opened)
        if header is None:
            advice = "Copy the file again, or name the format that it really has with --format."
            raise wrong_format_error(options.store, file, "an Avro file", advice)
        if header.codec not in CODECS:
            raise DataError(
                f"{display_url(file.url)}: its codec {quoted(header.codec)} is not one of Avro's. "
                f"Write it again with one of {', '.join(CODECS)}."
            )
        library()  # so that a missing extra is named before the work starts
        size = file.size - header.size
        count = max(1, -(-size // options.partition_bytes))
        cuts = [0, *(header.size + size * n // count for n in range(1, count + 1))]
        for start, stop in pairwise(cuts):
            yield Partition(file, start, stop, stop - start, header, exact=start == 0)

    def header_names(self, file: FileInfo, options: ReadOptions) -> list[str]:
        header = next(self.partitions(file, options)).detail
        try:
            return list(parse_columns(header.schema))
        except DamageError as error:
            raise header_error(file, error) from None

    def describe(
        self, partition: Partition[Header], options: ReadOptions
    ) -> tuple[pa.Schema, None]:
        return _column_reader(partition, options.columns).schema, None

    def survey(self, partition: Partition[Header], options: ReadOptions) -> Survey[DeclaredColumns]:
        """Finds the partition's blocks, and adds up the row counts in their heads."""
        schema, _ = self.describe(partition, options)
        header, rows = partition.detail, 0
        with options.store.open(partition.file) as file:
            reader = ReadAhead(file, partition.stop)
            start = max(partition.start, header.size)
            if not partition.exact:
                start = guess_block_start(reader, header, start, partition.stop)
            stop = start
            for block in blocks_in(reader, header, start, partition.stop, partition.first_row):
                # A job may never read a partition that has no rows.
                if not block.rows and _plain_data(reader, header, block):
                    damage = DamageError("it has data, but a row count of 0")
                    raise damage_error(_place(file.info, block), damage)
                stop, rows = block.stop, rows + block.rows
            file.check()
        return Survey(start, stop, rows, DeclaredColumns.of(schema))

    def batches(
        self, partition: Partition[Header], columns: Collection[str], options: ReadOptions
    ) -> Iterator[pa.RecordBatch]:
        decoder = _column_reader(partition, frozenset(columns))
        header = partition.detail
        target = _BATCHES_AT_ONCE * target_batch_bytes(len(columns), options)
        group: list[_PlainBlock] = []
        size = 0.0
        with options.store.open(partition.file) as file:
            reader, start = ReadAhead(file, partition.stop), max(partition.start, header.size)
            for block in blocks_in(reader, header, start, partition.stop, partition.first_row):
                data = _plain_data(reader, header, block)
                own = decoder.decoded_bytes(len(data), block.rows)
                if group and size + own > target:
                    yield _decode(file.info, group, decoder)
                    group, size = [], 0
                if block.rows:
                    group.append(_PlainBlock(block, data))
                    size += own
            file.check()
        if group:
            yield _decode(partition.file, group, decoder)


SOURCE = AvroSource()


def _column_reader(partition: Partition[Header], wanted: frozenset[str] | None) -> ColumnReader:
    try:
        return column_reader(partition.detail.schema, wanted)
    except DamageError as error:
        raise header_error(partition.file, error) from None
    except UnreadableColumnError as error:
        raise _column_error(display_url(partition.file.url), error) from None


def _plain_data(reader: ReadAhead, header: Header, block: AvroBlock) -> bytes:
    try:
        if block.data_stop - block.data_start > MOST_BLOCK_BYTES:
            raise TooLargeError
        stored = reader.read(block.data_start, block.data_stop)
        return decompress(header.codec, stored, MOST_BLOCK_BYTES) if stored else b""
    except DamageError as error:
        reader.file.check()
        raise damage_error(_place(reader.file.info, block), error) from None
    except TooLargeError:
        raise _too_large_error(reader.file.info, block) from None


def _decode(file: FileInfo, group: list[_PlainBlock], decoder: ColumnReader) -> pa.RecordBatch:
    """Decodes blocks as one batch, or raises a DataError for the first that cannot be decoded."""
    first, rows = group[0].block, sum(each.block.rows for each in group)
    try:
        if rows * decoder.row_bytes > 4 * MOST_BLOCK_BYTES:
            raise _too_large_error(file, first)
        return decoder.read([each.data for each in group], rows)
    except (DamageError, UnreadableColumnError) as error:
        failure = error
    for each in group if len(group) > 1 else ():
        _decode(file, [each], decoder)
    if isinstance(failure, UnreadableColumnError):
        raise _column_error(_place(file, first), failure)
    if decoder.cut_columns:
        raise DataError(
            f"{_place(file, first)}: column {quoted(decoder.cut_columns[0])} nests too deeply even "
            f"to be left out, so write the file without it. Or the block is damaged: {COPY_ADVICE}"
        )
    raise damage_error(_place(file, first), failure)


def _place(file: FileInfo, block: AvroBlock) -> str:
    return block_place(file, block.start, block.first_row)


def _column_error(place: str, error: UnreadableColumnError) -> DataError:
    return DataError(f"{place}, column {quoted(error.column)}: {error.reason}. {_LEAVE_OUT_ADVICE}")


def _too_large_error(file: FileInfo, block: AvroBlock) -> DataError:
    return DataError(
        f"{_place(file, block)}: it is too large to hold, with {block.rows:,} rows; the limit is "
        f"{MOST_BLOCK_BYTES >> 20} MiB before compression, and four times that once decoded. Write "
        "the file again with smaller blocks, as fastavro.writer does."
    )
