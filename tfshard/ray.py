"""Reads a dataset into Ray Data. docs/ray.md describes its blocks."""

import math
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfshard.codec import Block, Codec
from tfshard.codec.buffers import Offsets, offsets_from, validity_of
from tfshard.codec.lists import nest, unnest
from tfshard.codec.measure import count_null_items
from tfshard.errors import DataError, quoted
from tfshard.extras import require
from tfshard.format.manifest import Compression, Shard
from tfshard.reader import opening
from tfshard.reader.arguments import whole_number
from tfshard.reader.dataset import reader_of
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.record_ranges import null_row_bytes
from tfshard.reader.shard_opener import ShardOpener
from tfshard.reader.unindexed_records import warn_each
from tfshard.reader.values.arrays import Array, is_number, leaf_type, tensors_of
from tfshard.schemas import Feature, Schema
from tfshard.schemas.layout import element_type
from tfshard.schemas.observation import Observation
from tfshard.schemas.schema import require_columns
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.tensors import tensor_of
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.discover import find_shards
from tfshard.tfrecord.scan import FileScan
from tfshard.tfrecord.stream import BLOCK_BYTES, read_blocks
from tfshard.tfrecord.tfds.declared_types import infer_declared
from tfshard.tfrecord.tfds.folder import check_count

require("ray", "ray")

import ray.data  # noqa: E402
from ray.data.block import BlockMetadata  # noqa: E402
from ray.data.extensions import (  # noqa: E402
    ArrowVariableShapedTensorType,
    create_arrow_fixed_shape_tensor_type,
)

__all__ = ["read"]

_DEFAULT_BLOCK_BYTES = 128 << 20  # where Ray's own limit is turned off
# Ray joins what a task yields until a block is full. Small parts keep it from going far past that,
# even where decoding makes a byte into eight.
_PARTS_PER_BLOCK = 16
# Arrow has no such numbers. Each maps to an element type that holds it exactly, and an added axis.
_REAL_PARTS = {
    "bfloat16": (pa.float32(), ()),
    "complex64": (pa.float32(), (2,)),
    "complex128": (pa.float64(), (2,)),
}


def read(
    path: str | os.PathLike[str],
    split: str | None = None,
    columns: Iterable[str] | None = None,
    *,
    block_bytes: int | None = None,
    keep_arrow: Iterable[str] = (),
    as_floats: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **ray_options: Any,
) -> ray.data.Dataset:
    """Reads one split in blocks of about `block_bytes` at most, however large its files are.

    That defaults to Ray's `target_max_block_size`. Files without a manifest are first scanned by
    Ray tasks, for their schema and count. Tensors and fixed-size lists of numbers become Ray's
    tensors, unless `keep_arrow` names them. Those of bfloat16 or complex numbers, which Arrow holds
    as bytes, do so only with `as_floats`. `ray_options` go to `ray.data.read_datasource`.
    """
    if block_bytes is None:
        block_bytes = ray.data.DataContext.get_current().target_max_block_size
    limit = whole_number(
        "block_bytes", _DEFAULT_BLOCK_BYTES if block_bytes is None else block_bytes, 1
    )
    part_bytes = max(1, min(BLOCK_BYTES, limit // _PARTS_PER_BLOCK))
    reader = reader_of(opening.open(path, split, columns, storage_options))
    source: _IndexedInput | _UnindexedInput
    if isinstance(reader.records, IndexedRecords):
        source = _IndexedInput(reader, reader.records.selection.shards, part_bytes)
    else:
        source = _UnindexedInput(Store(storage_options), reader, part_bytes)
    kept = [keep_arrow] if isinstance(keep_arrow, str) else list(keep_arrow)
    require_columns(kept, source.schema.names, "keep_arrow")
    types = [
        f.type if f.name in kept else _block_type(f, reader.statistics.get(f.name), as_floats)
        for f in source.schema
    ]
    result = ray.data.read_datasource(_Datasource(source, types, limit), **ray_options)
    result.context.target_max_block_size = limit  # this Dataset's own copy
    return result


class _Task(NamedTuple):
    """What one task reads."""

    records: int
    bytes: int
    batches: Callable[[], Iterable[pa.RecordBatch]]


class _Datasource(ray.data.Datasource):
    def __init__(
        self, source: "_IndexedInput | _UnindexedInput", types: list[pa.DataType], block_bytes: int
    ) -> None:
        super().__init__()
        self._source, self._types, self._block_bytes = source, types, block_bytes

    def get_name(self) -> str:
        return "Tfshard"

    def estimate_inmemory_data_size(self) -> int:
        return self._source.bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ray.data.ReadTask]:
        schema = self._source.schema
        empty = Codec(schema).decode(Block.empty())
        size = min(self._block_bytes, math.ceil(self._source.bytes / max(1, parallelism)))
        tasks = list(self._source.tasks(max(1, size))) or [_Task(0, 0, lambda: [empty])]
        arrow_schema = pa.schema(zip(schema.names, self._types, strict=True))
        return [
            ray.data.ReadTask(
                partial(_ray_blocks, task.batches, schema, self._types),
                BlockMetadata(task.records, task.bytes, exec_stats=None),
                arrow_schema,
                per_task_row_limit,
            )
            for task in tasks
        ]


class _IndexedInput:
    """Cuts a dataset that has a manifest into tasks. Each knows only of the shard that it reads."""

    def __init__(self, reader: DatasetReader, shards: Iterable[Shard], part_bytes: int) -> None:
        self.schema, self._extents = reader.schema, reader.records.extents()
        self._shards = [shard for shard in shards if shard.records]  # as in the extents
        self._read = partial(_read_shard, ShardOpener(reader), part_bytes)
        self.bytes = int(self._extents.bytes.sum())

    def tasks(self, size: int) -> Iterator[_Task]:
        mean = self.bytes / max(1, self._extents.count)
        firsts = offsets_from(self._extents.records).tolist()
        for start, stop in self._extents.ranges(size):  # none spans two shards
            at = bisect_right(firsts, start) - 1
            read = partial(self._read, self._shards[at], start - firsts[at], stop - firsts[at])
            yield _Task(stop - start, int((stop - start) * mean), read)


def _read_shard(
    opener: ShardOpener, size: int, shard: Shard, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    with opener.open(shard) as reader:
        yield from _read_records(reader, size, start, stop)


def _read_records(
    reader: DatasetReader, size: int, start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    for first, block in reader.read_blocks(start, stop, 1):
        for at, end in _bounded_ranges(block, reader.schema, size):
            yield reader.decode(block.slice(at, end), range(first + at, first + end))


@dataclass(frozen=True)
class _MarkedFile:
    """A scanned file, or a range of it, with the places at which a task may start."""

    file: FileInfo
    compression: Compression
    marks: list[tuple[int, int]]  # a record's number and offset, for some records and for the end


def _scan(store: Store, info: FileInfo, size: int) -> tuple[_MarkedFile, Observation]:
    marks = [(0, 0)]

    def mark(block: Block) -> None:
        marks.append((marks[-1][0] + len(block), marks[-1][1] + block.nbytes))

    with store.open(info) as file:
        scan = FileScan(file, block_bytes=size)
        observation = scan.observe(mark)
    return _MarkedFile(info, scan.compression, marks), observation


class _UnindexedInput:
    """Scans unindexed files in Ray tasks, and cuts them where the scan saw records begin."""

    def __init__(self, store: Store, reader: DatasetReader, part_bytes: int) -> None:
        split, columns = reader.records.split, reader.columns
        found, scan = find_shards(store, reader.records.url), ray.remote(_scan)
        # All splits decide the schema, as they do for tfshard.open.
        scans = ray.get([scan.remote(store, file, part_bytes) for file in found.files])
        for one, seen in scans:
            check_count(found.tfds, one.file.url, seen.records)
        parts = [(display_url(one.file.url), seen) for one, seen in scans]
        inference = infer_declared(found.described_by, parts, columns=columns)
        schema = inference.decodable_schema()
        warn_each(inference.notes)
        self.schema = schema if columns is None else schema.select(columns)
        self._scans = [one for (one, _), of in zip(scans, found.splits, strict=True) if of == split]
        self._read = partial(_read_bytes, store, self.schema, part_bytes)
        self.bytes = sum(one.marks[-1][1] for one in self._scans)

    def tasks(self, size: int) -> Iterator[_Task]:
        for scan in self._scans:
            first, *marks = scan.marks
            for at, mark in enumerate(marks, 1):
                is_full = at < len(marks) and marks[at][1] - first[1] > size
                if at == len(marks) or (is_full and scan.compression == "none"):
                    part = replace(scan, marks=[first, mark])
                    yield _Task(mark[0] - first[0], mark[1] - first[1], partial(self._read, part))
                    first = mark


def _read_bytes(
    store: Store, schema: Schema, size: int, part: _MarkedFile
) -> Iterator[pa.RecordBatch]:
    (record, start), (_, end) = part.marks
    codec, stop = Codec(schema), end if part.compression == "none" else None
    with store.open(part.file) as file:
        for block in read_blocks(
            file, part.compression, start=start, stop=stop, first_record=record, block_bytes=size
        ):
            yield from (
                codec.decode(block.slice(*part)) for part in _bounded_ranges(block, schema, size)
            )


def _bounded_ranges(block: Block, schema: Schema, size: int) -> Iterator[tuple[int, int]]:
    """Returns ranges of records that take about `size` bytes, stored or decoded."""
    ends = offsets_from(np.maximum(np.diff(block.offsets), null_row_bytes(schema, {})))
    cuts = np.searchsorted(ends, np.arange(0, ends[-1], size))
    return pairwise(np.unique([*cuts, len(block)]).tolist())


def _ray_blocks(
    batches: Callable[[], Iterable[pa.RecordBatch]], schema: Schema, types: list[pa.DataType]
) -> Iterator[pa.Table]:
    for batch in batches():
        columns = map(_to_column, batch.columns, schema, types)
        yield pa.Table.from_arrays(list(columns), schema.names)


def _block_type(feature: Feature, figures: Statistics | None, as_floats: bool) -> pa.DataType:
    """Returns the type that Ray turns into the feature's ndarrays and tensors, if it has one."""
    type, tensor = feature.type, feature.tensor
    if isinstance(type, pa.FixedShapeTensorType):
        tensor = tensor_of(type)
    leaf, sizes = leaf_type(type)
    if tensor and tensor.shape is not None and not feature.sequence:
        is_recast = as_floats and tensor.dtype in _REAL_PARTS
        element, parts = _REAL_PARTS[tensor.dtype] if is_recast else (element_type(type), ())
        shape = (*tensor.shape, *parts)
        if not is_number(element):
            return type
        if not all(shape):
            return ArrowVariableShapedTensorType(element, len(shape))
        return create_arrow_fixed_shape_tensor_type(shape, element) if shape else element
    if tensor or not sizes or leaf.num_fields or isinstance(leaf, pa.BaseExtensionType):
        return type
    if is_number(leaf) and all(sizes) and not _may_hold_null_items(sizes, figures):
        return create_arrow_fixed_shape_tensor_type(tuple(sizes), leaf)
    # `to_tf` knows no other kind of list.
    return pa.list_(type.value_field) if len(sizes) == 1 else type


def _may_hold_null_items(sizes: list[Any], figures: Statistics | None) -> bool:
    if figures is None:
        return False  # as other programs write them; `_to_column` makes sure
    if figures.counts_null_items:
        return bool(figures.null_items)
    return bool(figures.count + figures.nans < figures.total_length * math.prod(sizes[1:]))


def _to_column(array: pa.Array, feature: Feature, type: pa.DataType) -> pa.Array:
    """Converts a decoded column to the type that `_block_type` chose."""
    if type == array.type:
        return array
    if pa.types.is_list(type):
        return nest(type, *unnest(array), validity_of(array))
    if count_null_items(feature, array):
        raise DataError(
            f"column {quoted(feature.name)} has a null inside a list, which Ray's tensors cannot "
            f"hold. Pass keep_arrow=[{quoted(feature.name)}] to get it as lists."
        )
    tensors = tensors_of(array, feature.tensor)
    nulls = None if tensors.nulls is None else pa.array(tensors.nulls)
    values, offsets, shapes = tensors.values, tensors.offsets, tensors.shapes
    if values.dtype.kind == "c":
        values, offsets = values.view(values.real.dtype), 2 * offsets
        shapes = np.column_stack([shapes, np.full(len(array), 2)])
    elif values.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    if not isinstance(type, pa.BaseExtensionType):
        return pa.array(values, mask=tensors.nulls)
    if isinstance(type, ArrowVariableShapedTensorType):
        data = pa.LargeListArray.from_arrays(offsets, pa.array(values), mask=nulls)
        sizes = np.zeros((len(array), type.ndim), np.int64)
        sizes[:, : shapes.shape[1]] = shapes  # narrower where all rows are null
        cuts = np.arange(len(array) + 1, dtype=np.int32) * type.ndim
        parts = [data, pa.ListArray.from_arrays(cuts, sizes.ravel())]
        storage = pa.StructArray.from_arrays(parts, ["data", "shape"], mask=nulls)
    else:
        storage = _fixed_storage(values, offsets, nulls, math.prod(type.shape))
    return pa.ExtensionArray.from_storage(type, storage.cast(type.storage_type))


def _fixed_storage(values: Array, offsets: Offsets, nulls: pa.Array | None, size: int) -> pa.Array:
    """Returns the storage of fixed-shape tensors. Ray needs all elements even for a null row."""
    lengths = np.diff(offsets)
    if (lengths != size).any():
        whole = np.zeros((len(lengths), size), values.dtype)
        whole[lengths == size] = values.reshape(-1, size)
        values = whole.ravel()
    cuts = np.arange(len(lengths) + 1) * size
    return pa.LargeListArray.from_arrays(cuts, pa.array(values), mask=nulls)
