"""Reads Parquet files, cut by row group and streamed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.sources.batch_parts import LEEWAY, cut_to_fit, numbered_parts, target_batch_bytes
from tfshard.sources.declared_columns import DeclaredColumns, merge_declared_columns
from tfshard.sources.file_errors import explain_arrow_errors, wrong_format_error
from tfshard.sources.parquet.fixed_lists import with_list_sizes, without_list_sizes
from tfshard.sources.parquet.footer import FooterSizes, RowSizes, type_sizes
from tfshard.sources.parquet.step_sizes import StepSizer, join_steps
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import InferredColumns, Partition, Rows, Source, Survey, Surveys
from tfshard.storage import File, FileInfo

_MAGIC = b"PAR1"
_BUFFERS_BYTES = 8 << 20  # for all columns together
_REMOTE_BUFFERS_BYTES = 128 << 20
_MOST_ROWS = 1 << 16
_INTERVAL_NOTE = (
    "Parquet intervals come back as 12 bytes: months, days and milliseconds, each a little-endian "
    "uint32."
)
_INT96_NOTE = "Parquet int96 timestamps are read to the microsecond, up to the year 262,000."


@dataclass(frozen=True)
class _RowGroupRange:
    """What the footer says of a partition's row groups."""

    rows: int
    columns: DeclaredColumns


def _buffer_bytes(file: File, partition: Partition[_RowGroupRange], columns: int) -> int:
    """Returns how much of each column to read at once. 0: all that a row group has of it."""
    if file.fileno is not None:
        return max(4 << 10, min(1 << 20, _BUFFERS_BYTES // max(columns, 1)))
    # Each read may be a request, and whole columns come in the file's order, as read-ahead wants.
    if partition.size <= _REMOTE_BUFFERS_BYTES * (partition.stop - partition.start):
        return 0
    return max(64 << 10, min(16 << 20, _REMOTE_BUFFERS_BYTES // max(columns, 1)))


def _open(file: File, buffer_bytes: int = 0, **settings: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        file.arrow(),
        # pyarrow's defaults hold a whole row group in memory, and wrap int96 past the year 2262.
        pre_buffer=False,
        buffer_size=buffer_bytes,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        **settings,
    )


class ParquetSource(Source[_RowGroupRange, DeclaredColumns, None]):
    """Reads Parquet files. A partition is a range of row groups."""

    may_have_table_log = True

    def recognises(self, head: bytes) -> bool:
        return head.startswith(_MAGIC)

    def partitions(
        self, file: FileInfo, options: ReadOptions
    ) -> Iterator[Partition[_RowGroupRange]]:
        with options.store.open(file) as opened:
            if opened.read(max(file.size - 4, 0), file.size) != _MAGIC:
                advice = "It may be cut short: copy or write it again."
                raise wrong_format_error(options.store, file, "a Parquet footer at its end", advice)
            with explain_arrow_errors(opened, "Parquet footer"):
                parquet = _open(opened)
                schema = parquet.schema_arrow
                int96 = any(column.physical_type == "INT96" for column in parquet.schema)
                interval = any(column.converted_type == "INTERVAL" for column in parquet.schema)
                groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        columns = DeclaredColumns.of(schema, (_INT96_NOTE,) * int96 + (_INTERVAL_NOTE,) * interval)
        start = size = rows = 0
        for stop, group in enumerate(groups, 1):
            size += group.total_byte_size
            rows += group.num_rows
            if size >= options.partition_bytes and stop < len(groups):
                yield Partition(file, start, stop, size, _RowGroupRange(rows, columns))
                start, size, rows = stop, 0, 0
        yield Partition(file, start, len(groups), size, _RowGroupRange(rows, columns))

    def survey(
        self, partition: Partition[_RowGroupRange], options: ReadOptions
    ) -> Survey[DeclaredColumns]:
        groups = partition.detail
        return Survey(partition.start, partition.stop, groups.rows, groups.columns)

    def infer_columns(
        self, surveys: Surveys[_RowGroupRange, DeclaredColumns], options: ReadOptions
    ) -> InferredColumns[None]:
        return merge_declared_columns(surveys, options)

    def read(
        self,
        partition: Partition[_RowGroupRange],
        inferred: InferredColumns[None],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        if not partition.detail.rows:
            return
        names = inferred.schema.names
        place = f"row groups {partition.start} to {partition.stop - 1}"
        with options.store.open(partition.file) as file, explain_arrow_errors(file, place):
            open_file = partial(
                _open, file, buffer_bytes=_buffer_bytes(file, partition, len(names))
            )
            reader = _PartitionReader(
                open_file, partition, set(names), target_batch_bytes(len(names), options)
            )
            yield from numbered_parts(partition, reader.batches())
            file.check()


SOURCE = ParquetSource()


class _PartitionReader:
    """Reads each batch in one step if the footer shows that to be safe, and otherwise in many."""

    def __init__(
        self,
        open_file: Callable[..., pq.ParquetFile],
        partition: Partition[_RowGroupRange],
        names: set[str],
        target: int,
    ) -> None:
        self._url, self._target = partition.file.url, target
        parquet = open_file()
        stored = parquet.schema_arrow
        self._schema = pa.schema([f for f in stored if f.name in names], stored.metadata)
        types = type_sizes(self._schema)
        self._has_fixed_lists = types.has_fixed_lists
        if self._has_fixed_lists:
            parquet = open_file(metadata=without_list_sizes(parquet.metadata, stored))
        self._reader, metadata = parquet.reader, parquet.metadata
        # By index: pyarrow would take the name "a.b" for a field inside a column "a".
        leaves = [i for i, path in enumerate(self._reader.column_paths) if path[0] in names]
        self._has_dictionary, self._most_bytes = types.has_dictionary, LEEWAY * target
        groups = range(partition.start, partition.stop)
        self._rows_left: int = partition.detail.rows
        # In so small a partition, text fits even if every row repeats the longest.
        lists_only = partition.size * self._rows_left <= self._most_bytes
        sizes = RowSizes.of(types, leaves, metadata, lists_only)
        footer = FooterSizes(metadata, open_file)
        self._sizer = StepSizer(footer, groups, sizes, self._most_bytes)
        self._batch_bytes = 0
        # The first batch is small, and each one sets the rows of the next.
        self._first_rows = max(1, min(256, target * self._rows_left // max(partition.size, 1)))
        first_step = self._sizer.next_rows(self._first_rows)
        self._reads = self._reader.iter_batches(first_step, groups, leaves, use_threads=False)

    def batches(self) -> Iterator[Iterator[pa.RecordBatch]]:
        """Yields each batch as its parts, which must be consumed before the next batch."""
        rows = self._first_rows
        while self._rows_left > 0:
            wanted = min(rows, self._rows_left)
            while wanted and self._rows_left > 0:
                # Each row group has its own dictionaries, so pyarrow ends a batch where it does.
                most = self._sizer.rows_left_in_group() if self._has_dictionary else wanted
                count, self._batch_bytes = min(wanted, most), 0
                yield self._parts(self._read(count, wanted))
                per_row = max(self._batch_bytes // count, 1)
                rows = max(1, min(self._target // per_row, rows * 32, _MOST_ROWS))
                wanted -= count

    def _read(self, count: int, wanted: int) -> Iterator[pa.RecordBatch]:
        """Yields the first `count` of the `wanted` rows. pyarrow keeps any more that it read."""
        while count > 0:
            self._reader.set_batch_size(self._sizer.next_rows(wanted))
            step = next(self._reads, None)
            if step is None:  # fewer rows than the footer says, which the caller's count shows
                self._rows_left = 0
                return
            self._sizer.add(step)
            count, wanted = count - len(step), wanted - len(step)
            self._rows_left -= len(step)
            yield with_list_sizes(step, self._schema, self._url) if self._has_fixed_lists else step

    def _parts(self, steps: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for part, size in join_steps(steps, self._most_bytes // 2):
            self._batch_bytes += size
            yield from cut_to_fit(part, self._most_bytes) if self._has_dictionary else [part]
