"""Reads Parquet files, cut by row group and streamed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.codec.parquet_pages import PageDecoder, ParsedFooter
from tfshard.schemas.tensors import nested_types
from tfshard.schemas.widening import holds_binary
from tfshard.sources.batch_parts import LEEWAY, cut_to_fit, numbered_parts, target_batch_bytes
from tfshard.sources.declared_columns import (
    DeclaredColumns,
    SeenColumns,
    merge_declared_columns,
    without_repeated_columns,
)
from tfshard.sources.file_errors import explain_arrow_errors
from tfshard.sources.hugging_face.features import with_own_features
from tfshard.sources.input_file import InputFile
from tfshard.sources.parquet.fixed_lists import with_list_sizes, without_list_sizes
from tfshard.sources.parquet.footer import FooterSizes, RowSizes, type_sizes
from tfshard.sources.parquet.opening import (
    MAGIC,
    leaves_of,
    open_parquet,
    parse_footer,
    shared_schema,
)
from tfshard.sources.parquet.row_groups import RowGroupRange, cut_row_groups
from tfshard.sources.parquet.step_sizes import StepSizer, join_steps
from tfshard.sources.parquet.steps import ArrowSteps, CoreColumns, CoreSteps, core_columns
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import InferredColumns, Partition, Rows, Source, Survey, Surveys
from tfshard.storage import File, FileInfo

_BUFFERS_BYTES = 8 << 20  # for all columns together
_REMOTE_BUFFERS_BYTES = 128 << 20
_MOST_ROWS = 1 << 16


def _buffer_bytes(file: File, partition: Partition[RowGroupRange], columns: int) -> int:
    """Returns how much of each column to read at once. 0: all that a row group has of it."""
    if file.fileno is not None:
        return max(4 << 10, min(1 << 20, _BUFFERS_BYTES // max(columns, 1)))
    # Each read may be a request, and whole columns come in the file's order, as read-ahead wants.
    if partition.size <= _REMOTE_BUFFERS_BYTES * (partition.stop - partition.start):
        return 0
    return max(64 << 10, min(16 << 20, _REMOTE_BUFFERS_BYTES // max(columns, 1)))


class ParquetSource(Source[RowGroupRange, DeclaredColumns, None]):
    """Reads Parquet files. A partition is a range of row groups."""

    may_have_table_log = True
    has_quick_survey = True

    def recognises(self, head: bytes) -> bool:
        return head.startswith(MAGIC)

    def decodes_quickly(self, columns: pa.Schema) -> bool:
        # Lists cost far more than their bytes. Beside a binary column they are taken to be short.
        types = [each for type in columns.types for each in nested_types(type)]
        has_lists = any(pa.types.is_nested(t) and not pa.types.is_struct(t) for t in types)
        return not has_lists or any(map(holds_binary, columns.types))

    def partitions(
        self, file: FileInfo, options: ReadOptions
    ) -> Iterator[Partition[RowGroupRange]]:
        return cut_row_groups(file, options)

    def partition_all(
        self, inputs: Sequence[InputFile], options: ReadOptions
    ) -> list[Partition[RowGroupRange]]:
        # A file that declares nothing new shares an earlier one's schema, which then pickles once.
        seen, partitions = SeenColumns(), []
        for partition in (p for each in inputs for p in self.partitions(each.file, options)):
            rows, columns = partition.detail.rows, partition.detail.columns
            columns = (rows and seen.earlier_like(columns)) or columns
            partitions.append(replace(partition, detail=replace(partition.detail, columns=columns)))
        return partitions

    def survey(
        self, partition: Partition[RowGroupRange], options: ReadOptions
    ) -> Survey[DeclaredColumns]:
        groups = partition.detail
        return Survey(partition.start, partition.stop, groups.rows, groups.columns)

    def infer_columns(
        self, surveys: Surveys[RowGroupRange, DeclaredColumns], options: ReadOptions
    ) -> InferredColumns[None]:
        return merge_declared_columns(surveys, options)

    def without_repeats(
        self, files: Sequence[Surveys[RowGroupRange, DeclaredColumns]]
    ) -> Iterator[Surveys[RowGroupRange, DeclaredColumns]]:
        return without_repeated_columns(files)

    def read(
        self,
        partition: Partition[RowGroupRange],
        inferred: InferredColumns[None],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        if not partition.detail.rows:
            return
        if pruned := partition.detail.pruned_before:  # messages count all of a file's rows
            partition = replace(partition, first_row=partition.first_row + pruned)
        names = frozenset(inferred.schema.names)
        target = target_batch_bytes(len(names), options)
        place = f"row groups {partition.start} to {partition.stop - 1}"
        with options.store.open(partition.file) as file, explain_arrow_errors(file, place):
            footer = parse_footer(file, range(partition.start, partition.stop))
            if footer and (batch := _read_tiny(file, footer, partition, names, target)):
                yield from numbered_parts(partition, [[with_own_features(batch)]])
            else:
                reader = _PartitionReader(file, footer, partition, names, target)
                yield from numbered_parts(partition, reader.batches())
            file.check()


SOURCE = ParquetSource()


def _first_batch_rows(partition: Partition[RowGroupRange], target: int) -> int:
    """Returns the rows of the first batch. It is small, and each one sets the rows of the next."""
    return max(1, min(256, target * partition.detail.rows // max(partition.size, 1)))


def _read_tiny(
    file: File,
    footer: ParsedFooter,
    partition: Partition[RowGroupRange],
    names: frozenset[str],
    target: int,
) -> pa.RecordBatch | None:
    """Returns a partition that is surely one batch of one part, if the core can decode it all.

    pyarrow takes longer to open such a file than the core takes to read it.
    """
    rows, shared = partition.detail.rows, shared_schema(footer.without_rows)
    if not shared or rows > _first_batch_rows(partition, target) or not len(footer.chunks):
        return None
    # It must fit even if every value repeats the longest.
    most_values = int(footer.chunks["values"].max()) * (partition.stop - partition.start)
    if most_values * partition.size > LEEWAY * target // 2:
        return None
    schema, columns = _shared_columns(footer.without_rows, names)
    if columns.other_leaves or not columns.positions:
        return None
    return PageDecoder(file, footer, columns.layouts, schema).read(rows)


@lru_cache(maxsize=8)
def _shared_columns(without_rows: bytes, names: frozenset[str]) -> tuple[pa.Schema, CoreColumns]:
    shared = shared_schema(without_rows)
    assert shared
    schema = _selected(shared.schema, names)
    columns = core_columns(without_rows, schema)
    return pa.schema(list(schema), columns.metadata), columns


def _selected(schema: pa.Schema, names: frozenset[str]) -> pa.Schema:
    return pa.schema([field for field in schema if field.name in names], schema.metadata)


class _PartitionReader:
    """Reads each batch in one step if the footer shows that to be safe, and otherwise in many."""

    def __init__(
        self,
        file: File,
        parsed: ParsedFooter | None,
        partition: Partition[RowGroupRange],
        names: frozenset[str],
        target: int,
    ) -> None:
        def open_file(**settings: Any) -> pq.ParquetFile:
            usual = {"buffer_bytes": _buffer_bytes(file, partition, len(names))}
            return open_parquet(file.arrow(), **(usual | settings))

        self._url, self._target = partition.file.url, target
        parquet = open_file()
        stored = parquet.schema_arrow
        schema = self._schema = _selected(stored, names)
        types = type_sizes(self._schema)
        self._has_fixed_lists = types.has_fixed_lists
        if self._has_fixed_lists:
            parquet = open_file(metadata=without_list_sizes(parquet.metadata, stored))
            schema = _selected(parquet.schema_arrow, names)
        metadata, leaves = parquet.metadata, leaves_of(parquet, names)
        self._has_dictionary, self._most_bytes = types.has_dictionary, LEEWAY * target
        groups = range(partition.start, partition.stop)
        self._rows_left: int = partition.detail.rows
        # In so small a partition, text fits even if every row repeats the longest.
        lists_only = partition.size * self._rows_left <= self._most_bytes
        sizes = RowSizes.of(types, leaves, metadata, lists_only)
        footer = FooterSizes(metadata, open_file)
        self._sizer = StepSizer(footer, groups, sizes, self._most_bytes)
        self._batch_bytes = 0
        self._first_rows = _first_batch_rows(partition, target)
        self._steps: ArrowSteps | CoreSteps = ArrowSteps(parquet.reader, groups, leaves)
        # With a dictionary, pyarrow's steps are not as long as they were asked to be.
        if parsed and len(parsed.chunks) and not self._has_dictionary:
            columns = core_columns(parsed.without_rows, schema)
            if columns.positions:
                self._steps = CoreSteps(file, parsed, columns, schema, self._steps)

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
            step = self._steps.read(self._sizer.next_rows(wanted))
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
            part = with_own_features(part)
            yield from cut_to_fit(part, self._most_bytes) if self._has_dictionary else [part]
