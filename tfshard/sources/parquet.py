"""Parquet files, cut by row group and streamed."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.sources.base import Piece, ReadOptions, Rows, Survey, Typing
from tfshard.sources.columnar import batch_bytes, decide, explained, numbered
from tfshard.sources.formats import unreadable
from tfshard.storage import File, FileInfo

__all__ = ["decide", "read", "split", "survey"]

_BUFFERS_BYTES = 8 << 20  # for all columns together
_REMOTE_BUFFERS_BYTES = 128 << 20
_MOST_ROWS = 1 << 16
_INTERVAL_NOTE = (
    "Parquet intervals come back as 12 bytes: months, days and milliseconds, each a little-endian "
    "uint32."
)
_INT96_NOTE = "Parquet int96 timestamps are read to the microsecond, up to the year 262,000."


def _buffer_bytes(file: File, piece: Piece, columns: int) -> int:
    """How much of each column is read at once. 0: all that a row group has of it."""
    if file.fileno is not None:
        return max(4 << 10, min(1 << 20, _BUFFERS_BYTES // max(columns, 1)))
    # Each read may be a request, and whole columns come in the file's order, as read-ahead wants.
    if piece.size <= _REMOTE_BUFFERS_BYTES * (piece.stop - piece.start):
        return 0
    return max(64 << 10, min(16 << 20, _REMOTE_BUFFERS_BYTES // max(columns, 1)))


def _open(file: File, buffer_bytes: int = 0) -> pq.ParquetFile:
    return pq.ParquetFile(
        file.arrow(),
        # pyarrow's defaults hold a whole row group in memory, and wrap int96 past the year 2262.
        pre_buffer=False,
        buffer_size=buffer_bytes,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def split(file: FileInfo, options: ReadOptions) -> Iterator[Piece]:
    with options.store.open(file) as opened:
        if opened.read(max(file.size - 4, 0), file.size) != b"PAR1":
            advice = "It may be cut short: copy or write it again."
            raise unreadable(options.store, file, "a Parquet footer at its end", advice)
        with explained(opened, "Parquet footer"):
            parquet = _open(opened)
            schema = parquet.schema_arrow.serialize().to_pybytes()
            int96 = any(column.physical_type == "INT96" for column in parquet.schema)
            interval = any(column.converted_type == "INTERVAL" for column in parquet.schema)
            groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
    evidence = (schema, (_INT96_NOTE,) * int96 + (_INTERVAL_NOTE,) * interval)
    start = size = rows = 0
    for stop, group in enumerate(groups, 1):
        size += group.total_byte_size
        rows += group.num_rows
        if size >= options.piece_bytes and stop < len(groups):
            yield Piece(file, start, stop, size, detail=(rows, evidence))
            start, size, rows = stop, 0, 0
    yield Piece(file, start, len(groups), size, detail=(rows, evidence))


def survey(piece: Piece, options: ReadOptions) -> Survey:
    rows, evidence = piece.detail
    return Survey(piece.start, piece.stop, rows, evidence=evidence)


def read(piece: Piece, typing: Typing, options: ReadOptions) -> Iterator[Rows]:
    if piece.detail[0]:
        yield from numbered(piece, _batches(piece, typing.schema.names, options))


def _batches(piece: Piece, names: list[str], options: ReadOptions) -> Iterator[pa.RecordBatch]:
    target = batch_bytes(len(names), options)
    place = f"row groups {piece.start} to {piece.stop - 1}"
    with options.store.open(piece.file) as file, explained(file, place):
        reader = _open(file, _buffer_bytes(file, piece, len(names))).reader
        # By index: pyarrow would take the name "a.b" for a field inside a column "a".
        wanted = set(names)
        leaves = [i for i, path in enumerate(reader.column_paths) if path[0] in wanted]
        # The footer's sizes are of encoded data, which may grow without bound. So the first
        # batch is small, and each one sets the size of the next.
        rows = max(1, min(256, target * piece.detail[0] // max(piece.size, 1)))
        groups = range(piece.start, piece.stop)
        for batch in reader.iter_batches(rows, groups, leaves, use_threads=False):
            per_row = max(batch.get_total_buffer_size() // max(len(batch), 1), 1)
            rows = max(1, min(target // per_row, rows * 32, _MOST_ROWS))
            reader.set_batch_size(rows)
            yield batch
        file.check()
