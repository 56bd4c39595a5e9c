"""Lists a dataset as TensorFlow needs it: a schema, and whole files with their counts."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tfshard.format.manifest import Compression
from tfshard.reader import opening, unindexed
from tfshard.reader.dataset import reader_of
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.declared_counts import DeclaredRecords
from tfshard.reader.shard_reader import ShardReader, locate_file
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.storage import Store, normalize
from tfshard.tfrecord.discover import find_shards
from tfshard.tfrecord.parallel import occasional_progress

_SHUFFLE_BYTES = 256 << 20
_RECORD_OVERHEAD_BYTES = 200  # roughly what TensorFlow spends on each tensor that it holds
_GUESSED_RATIO = 5  # of compressed files without statistics


@dataclass(frozen=True)
class ListedFile:
    url: str
    compression: Compression
    records: int
    bytes: int

    @property
    def compression_type(self) -> str:
        return "" if self.compression == "none" else self.compression.upper()


@dataclass(frozen=True)
class DatasetFiles:
    schema: Schema
    statistics: dict[str, Statistics]  # of all splits, so that their batches have the same form
    splits: dict[str, list[ListedFile]]
    # Another program compressed some files, perhaps in several members.
    foreign_compression: bool
    shuffle_buffer: int  # records that take about _SHUFFLE_BYTES
    split_statistics: dict[str, Statistics]  # of `splits` alone
    is_inferred: bool  # the schema was told from the records, and not declared
    reader: DatasetReader  # of the first of `splits`


def list_dataset_files(
    path: str | os.PathLike[str],
    split: str | None,
    columns: Iterable[str] | None,
    storage_options: Mapping[str, Any] | None,
    every_split: bool = False,
) -> DatasetFiles:
    """Lists the files of `split`. With `every_split`, a `split` of None means all of them."""
    store, url = Store(storage_options), normalize(path)
    located = opening.locate(store, url)
    wanted = [split]
    if split is None and every_split:
        named = [s.split for s in located.shards] if located else find_shards(store, url).splits
        wanted = [*dict.fromkeys(named or (located.manifest.splits if located else ()))] or wanted
    dataset = opening.open(url, wanted[0], columns, storage_options)
    reader = reader_of(dataset)
    splits: dict[str, list[ListedFile]] = {name or str(dataset.split): [] for name in wanted}
    if located is None:
        records = reader.records
        if isinstance(records, DeclaredRecords) and (declared := records.declared_files()):
            # With `records.schema`, every text would get a `_missing` column.
            description = unindexed.UnindexedDescription(declared, records.sampled_schema, None, [])
        else:
            description = unindexed.describe(store, url, occasional_progress(url))
        for file in description.files:
            if file.split in splits and file.records:
                figures = file.compression, file.records, file.bytes
                splits[file.split].append(ListedFile(file.url, *figures))
        # The Dataset's own scan raises a conflict, unless it lies outside `columns`.
        schema = dataset.schema if description.conflict else description.schema
        if (names := reader.columns) is not None:
            schema = schema.select(names)
        foreign = any(file.compression != "none" for file in description.files)
        buffer = _shuffle_buffer(splits, None)
        return DatasetFiles(schema, {}, splits, foreign, buffer, {}, True, reader)

    manifest, shards = located.manifest, [s for s in located.shards if s.split in splits]
    for shard in shards:
        figures = shard.compression, shard.records, shard.bytes
        splits[shard.split].append(ListedFile(locate_file(located.folder, shard.path), *figures))
    first = next((shard for shard in shards if shard.compression != "none"), None)
    foreign = first is not None and ShardReader.alone(store, located.folder, first).is_streamed
    statistics = add_statistics(manifest.statistics.values())
    mean = sum(figures.bytes for figures in statistics.values()) // max(1, manifest.records)
    own = add_statistics(manifest.statistics.get(name, {}) for name in splits)
    inferred = "adopted" in manifest.options and "schema" not in manifest.options
    buffer = _shuffle_buffer(splits, mean)
    return DatasetFiles(dataset.schema, statistics, splits, foreign, buffer, own, inferred, reader)


def _shuffle_buffer(splits: dict[str, list[ListedFile]], record_bytes: int | None) -> int:
    files = [file for of_split in splits.values() for file in of_split]
    records = max(1, sum(file.records for file in files))
    if not record_bytes:
        held = sum(f.bytes * (1 if f.compression == "none" else _GUESSED_RATIO) for f in files)
        record_bytes = held // records
    return max(1, min(records, _SHUFFLE_BYTES // (record_bytes + _RECORD_OVERHEAD_BYTES)))
