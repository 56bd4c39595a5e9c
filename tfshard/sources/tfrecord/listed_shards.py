"""Reads input files that are shards of a dataset, whose manifest has their count and schema."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import Block, RecordError
from tfshard.codec.block import FRAME_BYTES
from tfshard.codec.buffers import int64s
from tfshard.errors import ChangedError, DataError, NotFoundError, StorageError
from tfshard.format.manifest import Inputs, Manifest, Shard, holds_records
from tfshard.format.names import MANIFEST_NAME, is_named_as_our_shard
from tfshard.format.selection import ShardSelection, read_manifest
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.shard_reader import SEE_VERIFY, ShardReader
from tfshard.schemas import Schema
from tfshard.storage import FileInfo, Store, basename, join, parent
from tfshard.storage.urls import display_url
from tfshard.tfrecord.tfds.folder import read_without_labels

_ENTRIES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class ListedShard:
    """A file's entry in the manifest beside it."""

    folder: str
    shard: Shard
    by_index: bool = False  # its Partitions count records, not bytes


@dataclass(frozen=True)
class TfdsShard:
    """A file beside a features.json."""

    folder: str
    records: int | None  # if a dataset_info.json lists it


ShardDetail = ListedShard | TfdsShard | None


def find_tfds_shard(store: Store, file: FileInfo) -> TfdsShard | None:
    if is_named_as_our_shard(file.url) or not (
        folder := read_without_labels(store, parent(file.url))
    ):
        return None
    shard = folder.shard(file.url)
    return TfdsShard(folder.url, shard.records if shard else None)


def declared_records(detail: ShardDetail) -> int | None:
    """Returns how many records the files beside a file say that it has."""
    if isinstance(detail, ListedShard):
        return detail.shard.records
    return detail.records if detail else None


def find_listed(store: Store, file: FileInfo) -> tuple[ListedShard, Schema] | None:
    """Returns a file's entry and schema from the manifest beside it, if that lists it."""
    folder = parent(file.url)
    try:
        manifest = store.stat(join(folder, MANIFEST_NAME))
        entries = manifest and _entries(manifest, _UnkeyedStore(store))
    except (DataError, StorageError):
        return None  # the user did not name the manifest, and the file can be read without it
    if not entries or (shard := entries[0].get(basename(file.url))) is None:
        return None
    return ListedShard(folder, shard), entries[1]


@dataclass(frozen=True)
class _UnkeyedStore:
    """Passes a Store through a cache without being part of its key."""

    store: Store = field(compare=False)


@lru_cache(4)  # each of a manifest's many shards asks for it; a FileInfo includes the version
def _entries(file: FileInfo, through: _UnkeyedStore) -> tuple[dict[str, Shard], Schema] | None:
    manifest = read_manifest(through.store, parent(file.url))
    if manifest is None or not holds_records(manifest):
        return None
    return {shard.path: shard for shard in manifest.shards}, manifest.schema


def schema_of(store: Store, file: FileInfo) -> Schema:
    """Returns the schema of a file that `find_listed` has found before."""
    if found := find_listed(store, file):
        return found[1]
    raise ChangedError(
        f"{display_url(file.url)}: its dataset was overwritten meanwhile. Run again."
    )


def indexed_bytes(store: Store, file: FileInfo, listed: ListedShard) -> tuple[int, bool] | None:
    """Returns the size of a shard's records, and whether a read can start in the middle.

    None if the index is of no use. The file is then scanned, which names any damage.
    """
    if file.size != listed.shard.bytes or listed.shard.index is None:
        return None
    try:
        reader = ShardReader.alone(store, listed.folder, listed.shard)
        return reader.header.stream_bytes, not reader.is_streamed
    except (DataError, NotFoundError):
        return None


def indexed_sizes(
    store: Store, listed: ListedShard, start: int, stop: int
) -> Iterator[NDArray[np.int64]]:
    """Yields the sizes of records `start` to `stop`. Reading a record checks its entry in full."""
    reader = ShardReader.alone(store, listed.folder, listed.shard)
    for first in range(start, stop, _ENTRIES_AT_ONCE):
        offsets = reader.entries(first, min(stop, first + _ENTRIES_AT_ONCE) + 1)["offset"]
        sizes = int64s(np.diff(offsets))
        if sizes.min() < FRAME_BYTES or offsets.max() > reader.header.stream_bytes:
            raise reader.mismatch(first + int(sizes.argmin()), None)
        yield sizes


def read_indexed(
    store: Store, listed: ListedShard, start: int, stop: int, block_bytes: int
) -> Iterator[Block]:
    """Yields records `start` to `stop` of a shard, each checked against its CRCs and entry."""
    records = _records(store, listed)
    reader = ShardReader.alone(store, listed.folder, listed.shard)
    for first in range(start, stop, _ENTRIES_AT_ONCE):
        last = min(stop, first + _ENTRIES_AT_ONCE)
        block_numbers = reader.entries(first, last)["offset"] // np.uint64(block_bytes)
        cuts = (first + 1 + np.flatnonzero(np.diff(block_numbers))).tolist()
        for low, high in zip([first, *cuts], [*cuts, last], strict=True):
            block = records.block(low, high)
            try:
                block.check()
            except RecordError as error:
                place = records.locate(low + error.row)
                raise DataError(f"{place}: {error.reason}. {SEE_VERIFY}") from None
            yield block


def _records(store: Store, listed: ListedShard) -> IndexedRecords:
    """Opens the shard as a dataset of its own, which spares every worker the whole manifest."""
    shard = listed.shard
    alone = Manifest(
        written_by="",
        commit="",
        job="",
        plain_schema=Schema(()).to_dict(),
        splits=(shard.split,),
        shards=(shard,),
        inputs=Inputs(0, "", 0, ()),
    )
    return IndexedRecords(
        listed.folder, ShardSelection(store, listed.folder, shard.split, [0], alone)
    )
