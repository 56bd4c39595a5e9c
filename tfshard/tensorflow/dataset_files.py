"""Lists a dataset as TensorFlow needs it: a schema, and whole files with their counts."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tfshard.format.manifest import Compression
from tfshard.format.selection import LocatedDataset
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
    stored_names: list[str]  # of all features, also those that `schema` leaves out
    statistics: Mapping[str, Statistics]  # of all splits, so that their batches have the same form
    splits: dict[str, list[ListedFile]]
    # Another program compressed some files, perhaps in several members.
    foreign_compression: bool
    record_bytes: int  # the mean, in memory
    split_statistics: dict[str, Statistics]  # of `splits` alone
    is_inferred: bool  # the schema was told from the records, and not declared
    reader: DatasetReader  # of the first of `splits`, or of a join's first part that has records

    @property
    def records(self) -> int:
        return sum(file.records for files in self.splits.values() for file in files)

    @property
    def shuffle_buffer(self) -> int:
        """The number of records that take about _SHUFFLE_BYTES."""
        fitting = _SHUFFLE_BYTES // (self.record_bytes + _RECORD_OVERHEAD_BYTES)
        return max(1, min(self.records, fitting))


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
    reader = reader_of(opening.open(url, wanted[0], columns, storage_options))
    names = [name or reader.records.split for name in wanted]
    if located is None:
        return unindexed_files(store, reader, names)
    return indexed_files(store, reader, names, located)


def unindexed_files(store: Store, reader: DatasetReader, names: list[str]) -> DatasetFiles:
    """Scans the files that `reader` reads, and lists those of the splits `names`."""
    records = reader.records
    if isinstance(records, DeclaredRecords) and (declared := records.declared_files()):
        # With `records.schema`, every text would get a `_missing` column.
        description = unindexed.UnindexedDescription(declared, records.sampled_schema, None, [])
    else:
        description = unindexed.describe(store, records.url, occasional_progress(records.url))
    splits: dict[str, list[ListedFile]] = {name: [] for name in names}
    for file in description.files:
        if file.split in splits and file.records:
            figures = file.compression, file.records, file.bytes
            splits[file.split].append(ListedFile(file.url, *figures))
    # The reader's own scan raises a conflict, unless it lies outside `columns`.
    stored = records.schema if description.conflict else description.schema
    return DatasetFiles(
        schema=stored if reader.columns is None else stored.select(reader.columns),
        stored_names=stored.names,
        statistics={},
        splits=splits,
        foreign_compression=any(file.compression != "none" for file in description.files),
        record_bytes=_guessed_record_bytes(splits),
        split_statistics={},
        is_inferred=True,
        reader=reader,
    )


def indexed_files(
    store: Store, reader: DatasetReader, names: list[str], located: LocatedDataset
) -> DatasetFiles:
    """Lists the shards of the splits `names`."""
    splits: dict[str, list[ListedFile]] = {name: [] for name in names}
    manifest, shards = located.manifest, [s for s in located.shards if s.split in splits]
    for shard in shards:
        figures = shard.compression, shard.records, shard.bytes
        splits[shard.split].append(ListedFile(locate_file(located.folder, shard.path), *figures))
    first = next((shard for shard in shards if shard.compression != "none"), None)
    foreign = first is not None and ShardReader.alone(store, located.folder, first).is_streamed
    statistics = add_statistics(manifest.statistics.values())
    mean = sum(figures.bytes for figures in statistics.values()) // max(1, manifest.records)
    return DatasetFiles(
        schema=reader.schema,
        stored_names=reader.records.schema.names,
        statistics=statistics,
        splits=splits,
        foreign_compression=foreign,
        record_bytes=mean or _guessed_record_bytes(splits),
        split_statistics=add_statistics(manifest.statistics.get(name, {}) for name in splits),
        is_inferred="adopted" in manifest.options and "schema" not in manifest.options,
        reader=reader,
    )


def _guessed_record_bytes(splits: dict[str, list[ListedFile]]) -> int:
    files = [file for of_split in splits.values() for file in of_split]
    held = sum(f.bytes * (1 if f.compression == "none" else _GUESSED_RATIO) for f in files)
    return held // max(1, sum(file.records for file in files))
