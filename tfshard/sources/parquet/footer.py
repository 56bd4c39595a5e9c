"""Estimates how much memory the rows of a Parquet file take, from its footer and dictionaries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.schemas.null_sizes import null_bytes
from tfshard.schemas.widening import plain_type
from tfshard.sources.array_sizes import value_lengths
from tfshard.sources.parquet.fixed_lists import has_fixed_list
from tfshard.sources.parquet.opening import stored_columns

_SMALL_DICTIONARY_BYTES = 512
_SHORT_ENTRY_BYTES = 32
_LARGE_DICTIONARY_BYTES = 16 << 20  # writers give up on a dictionary long before this
_PROBED_ROWS = 1024
_PROBE_BUFFER_BYTES = 64 << 10


@dataclass(frozen=True)
class VaryingLeaf:
    """A leaf (a column as Parquet stores it, without nesting) whose rows may differ in size."""

    index: int  # among the file's leaves
    column: int  # the Arrow column that it is part of
    value_bytes: int  # the least that a value takes in memory
    is_bytes: bool


class TypeSizes(NamedTuple):
    """The sizes that follow from the columns' Arrow types alone, and so hold for any file."""

    leaves: Sequence[tuple[int, int]]  # of each: its column, and the least that a value takes
    least_row_bytes: int
    has_dictionary: bool
    has_fixed_lists: bool


def type_sizes(schema: pa.Schema) -> TypeSizes:
    # Cached: for a small file this takes as long as reading it, and most files share one schema.
    return _type_sizes(schema.remove_metadata().serialize().to_pybytes())


@lru_cache(maxsize=8)
def _type_sizes(serialized_schema: bytes) -> TypeSizes:
    types = pa.ipc.read_schema(pa.py_buffer(serialized_schema)).types
    leaves = [(column, leaf) for column, type in enumerate(types) for leaf in _leaf_types(type)]
    return TypeSizes(
        [(column, null_bytes(leaf)) for column, leaf in leaves],
        sum(null_bytes(plain_type(type)) for type in types),
        any(pa.types.is_dictionary(leaf) for _, leaf in leaves),
        any(map(has_fixed_list, types)),
    )


@dataclass(frozen=True)
class RowSizes:
    """The leaves of one file that vary in size, and the least bytes that a row takes."""

    varying: Sequence[VaryingLeaf]
    least_row_bytes: int

    @classmethod
    def of(
        cls, types: TypeSizes, indexes: Sequence[int], metadata: pq.FileMetaData, lists_only: bool
    ) -> Self:
        """Finds the leaves that vary. `indexes` says where the file has those of `types`."""
        varying, schema = [], stored_columns(metadata)
        for index, (column, value_bytes) in zip(indexes, types.leaves, strict=True):
            stored = schema.column(index)
            in_list = stored.max_repetition_level > 0
            if in_list or (not lists_only and stored.physical_type == "BYTE_ARRAY"):
                is_bytes = stored.physical_type == "BYTE_ARRAY"
                varying.append(VaryingLeaf(index, column, value_bytes, is_bytes))
        return cls(varying, types.least_row_bytes)


class ChunkBytes(NamedTuple):
    """The bytes of one leaf in one row group."""

    least: int
    repeated: int  # if each value were the longest in its dictionary; 0 where that is no risk


class FooterSizes:
    """Gives the rows and bytes of a file's row groups. It reopens the file to read dictionaries."""

    def __init__(self, metadata: pq.FileMetaData, open_file: Callable[..., pq.ParquetFile]) -> None:
        self._metadata, self._open_file = metadata, open_file

    def rows(self, group: int) -> int:
        return int(self._metadata.row_group(group).num_rows)

    def chunk_bytes(self, group: int, leaves: Sequence[VaryingLeaf]) -> list[ChunkBytes]:
        """Returns the bytes that each of these leaves has in a row group."""
        if not leaves:
            return []
        # pyarrow aborts the process when it is asked for a chunk's metadata that is damaged.
        # A read of no rows makes the same checks, and raises.
        indexes = [leaf.index for leaf in leaves]
        next(self._metadata_checker.iter_batches(0, [group], indexes, use_threads=False), None)
        return [self._leaf_bytes(group, leaf) for leaf in leaves]

    def _leaf_bytes(self, group: int, leaf: VaryingLeaf) -> ChunkBytes:
        chunk = self._metadata.row_group(group).column(leaf.index)
        least = chunk.num_values * leaf.value_bytes
        if not leaf.is_bytes:
            return ChunkBytes(least, 0)
        longest = self._longest_entry(group, leaf.index) if _may_repeat_long_values(chunk) else 0
        return ChunkBytes(max(least, chunk.total_uncompressed_size), chunk.num_values * longest)

    @cached_property
    def _metadata_checker(self) -> pq.ParquetReader:
        return self._open_reader(None)

    def _open_reader(self, read_dictionary: list[int] | None) -> pq.ParquetReader:
        return self._open_file(
            buffer_bytes=_PROBE_BUFFER_BYTES,
            metadata=self._metadata,
            read_dictionary=read_dictionary,
        ).reader

    def _longest_entry(self, group: int, leaf: int) -> int:
        """Returns the bytes of the longest value in one leaf's dictionary."""
        reader = self._open_reader([leaf])
        for batch in reader.iter_batches(_PROBED_ROWS, [group], [leaf], use_threads=False):
            array = batch.column(0)
            while (array := getattr(array, "storage", array)).type.num_fields:
                array = array.field(0) if pa.types.is_struct(array.type) else array.values
            if not pa.types.is_dictionary(array.type):
                break
            if len(array.dictionary):  # pyarrow loads it, whole, for the first value
                return int(value_lengths(array.dictionary).max())
        return 0


def _leaf_types(type: pa.DataType) -> list[pa.DataType]:
    """Returns the types inside all lists, maps and structs, in the order of Parquet's leaves."""
    type = getattr(type, "storage_type", type)
    children = [type.field(i).type for i in range(type.num_fields)]
    return [leaf for child in children for leaf in _leaf_types(child)] or [type]


def _may_repeat_long_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether a chunk's dictionary may hold long values, which is costly to check."""
    if not chunk.has_dictionary_page or not chunk.num_values:
        return False
    data_bytes = chunk.total_compressed_size - chunk.data_page_offset + chunk.dictionary_page_offset
    dictionary_bytes = chunk.total_uncompressed_size - data_bytes
    if not _SMALL_DICTIONARY_BYTES < dictionary_bytes <= _LARGE_DICTIONARY_BYTES:
        return False
    # The bits per index bound the number of entries. A dictionary that is large for that number
    # has long entries, or its indexes come in long runs.
    entries = 2 ** min(8 * data_bytes / chunk.num_values, 32)
    if dictionary_bytes > _SHORT_ENTRY_BYTES * entries:
        return True
    # Pages may also hold their least and greatest value, and long ones would pass for indexes.
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max:
        return False
    return len(statistics.min_raw) + len(statistics.max_raw) > _SMALL_DICTIONARY_BYTES
