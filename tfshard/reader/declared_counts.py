"""Reads a TFDS folder by its declared types and counts, so that no pass needs a scan first."""

import os
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.codec.observe import observe
from tfshard.reader.extents import FileExtents
from tfshard.reader.records import Overview, ReadLimit
from tfshard.reader.unindexed_records import UnindexedRecords, warn_each
from tfshard.schemas import Schema
from tfshard.storage import File, FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.discover import FoundShards
from tfshard.tfrecord.parallel import map_files, occasional_progress
from tfshard.tfrecord.scan import FileScan, ScannedFile
from tfshard.tfrecord.stream import compression_of, read_blocks
from tfshard.tfrecord.tfds.declared_types import infer_declared
from tfshard.tfrecord.tfds.folder import check_count, declared_shard

_SAMPLE_BYTES = 1 << 20


def has_declared_counts(found: FoundShards) -> bool:
    """Whether side files give the number of records in each file, and the type of each feature."""
    if found.described_by is None or not all(f.feature for f in found.described_by.features):
        return False
    return all(declared_shard(found.tfds, file.url) for file in found.files)


class _Pass:
    """A read from front to back that has come as far as the record `position`."""

    def __init__(self, position: int, blocks: Generator[Block, None, None]) -> None:
        self.position, self._blocks, self._held = position, blocks, Block.empty()
        self.pid = os.getpid()

    def next_block(self, count: int, limit: ReadLimit) -> Block:
        """Returns the next `count` records, or as many as `limit` allows."""
        parts, sizes = [self._held], np.diff(self._held.offsets)
        while len(sizes) < count and (not len(sizes) or limit(sizes) == len(sizes)):
            if (block := next(self._blocks, None)) is None:
                break
            parts.append(block)
            sizes = np.concatenate([sizes, np.diff(block.offsets)])
        count = limit(sizes[:count]) if len(sizes) else 0
        last = parts.pop()
        cut = count - sum(map(len, parts))
        if cut < 0:  # the limit has cut into an earlier part
            last, parts, cut = Block.concat([*parts, last]), [], count
        self._held = last.slice(cut, len(last))
        self.position += count
        return Block.concat([*parts, last.slice(0, cut)])


class DeclaredRecords(UnindexedRecords):
    """The `Records` of one split of a TFDS folder. A file is scanned only for a look-up in it."""

    def __init__(
        self,
        store: Store,
        url: str,
        found: FoundShards,
        split: str,
        columns: Collection[str] | None,
    ) -> None:
        super().__init__(store, url, found, split, columns)
        shards = (declared_shard(found.tfds, file.url) for file in self._files)
        self._counts = [shard.records for shard in shards if shard]
        self._first_numbers = offsets_from(np.array(self._counts, np.int64))
        self._scanned_files: dict[int, ScannedFile] = {}
        self._passes: dict[int, _Pass] = {}  # the last one that is not being read, by its position

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_passes": {}}

    @cached_property
    def schema(self) -> Schema:
        """As `sampled_schema`, but no feature is required that later records may lack."""
        folder, sampled = self._found.described_by, self.sampled_schema
        optional = {each.name for each in folder.features if each.may_be_absent} if folder else ()
        features = (replace(f, required=False) if f.name in optional else f for f in sampled)
        return replace(sampled, features=tuple(features))

    @cached_property
    def sampled_schema(self) -> Schema:
        """The declared features, as far as the first records bear them out."""
        file = next((f for f in self._found.files if f.size), self._found.files[0])
        with (
            self._store.open(file) as opened,
            closing(read_blocks(opened, block_bytes=_SAMPLE_BYTES)) as blocks,
        ):
            sample = [(display_url(file.url), observe(next(blocks, Block.empty())))]
        folder = self._found.described_by
        inference = infer_declared(folder, sample, columns=self._columns)
        declared = {each.name for each in folder.features} if folder else set()
        if not set(inference.schema.names) <= declared:
            return self._scanned().inference.decodable_schema()  # only all records can type those
        warn_each(inference.notes)
        return inference.decodable_schema()

    def declared_files(self) -> list[ScannedFile] | None:
        """Returns the files of all splits with their declared counts, or None if compressed."""
        with self._store.open(self._found.files[0]) as first:
            if compression_of(first) != "none":
                return None
        pairs = ((file, declared_shard(self._found.tfds, file.url)) for file in self._found.files)
        no_offsets = np.zeros(1, np.int64)
        return [
            ScannedFile(f, own.split, "none", own.records, no_offsets) for f, own in pairs if own
        ]

    def count(self) -> int:
        return int(self._first_numbers[-1])

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        """Reads consecutive records. A pass from a file's start, which has a `limit`, streams."""
        if start >= min(stop, self.count()):
            return Block.empty()
        under_way = self._passes.pop(start, None) if limit else None
        if under_way and under_way.pid != os.getpid():
            under_way = None
        if limit and not under_way and (at := self._file_starting_at(start)) is not None:
            under_way = _Pass(start, self._stream_from(at))
        if not (limit and under_way):
            return super().block(start, stop, limit)
        block = under_way.next_block(stop - start, limit)
        if under_way.position < self.count():
            self._passes = {under_way.position: under_way}
        else:  # any files that are left are declared to be empty, and this checks that
            under_way.next_block(1, limit)
        return block

    def head(self, start: int, count: int, step: int) -> Iterator[tuple[Block, Schema]]:
        schema = self.schema
        for _, block in self._stream(start, count):
            for first in range(0, len(block), step):
                yield block.slice(first, first + step), schema
        if start >= self.count():  # even with no records, an unknown column is an error
            yield Block.empty(), schema

    def extents(self) -> FileExtents:
        sizes = (file.size for file in self._files)
        return FileExtents.of(zip(self._counts, sizes, strict=True), True)

    def overview(self) -> Overview:
        return super().overview()._replace(is_counted=True)

    def close(self) -> None:
        self._passes = {}
        super().close()

    def _file_starting_at(self, number: int) -> int | None:
        at = int(np.searchsorted(self._first_numbers, number))
        return at if self._first_numbers[at] == number else None

    def _stream_from(self, first: int) -> Generator[Block, None, None]:
        return _checked_blocks(self._store, self._found, self._files[first:], self._counts[first:])

    def _firsts(self) -> Offsets:
        return self._first_numbers

    def _scanned_at(self, positions: list[int]) -> list[ScannedFile]:
        if not all(at in self._scanned_files for at in positions):
            with self._file_cache().scanning:
                new = [at for at in positions if at not in self._scanned_files]
                files, progress = [self._files[at] for at in new], occasional_progress(self.url)
                scanned = map_files(self._scan_offsets, self._store, files, progress)
                self._scanned_files |= dict(zip(new, scanned, strict=True))
        return [self._scanned_files[at] for at in positions]

    def _scan_offsets(self, file: File) -> ScannedFile:
        scan = FileScan(file)
        sizes = [np.diff(item.offsets) for item in scan if isinstance(item, Block)]
        check_count(self._found.tfds, file.url, scan.records)
        offsets = offsets_from(np.concatenate([np.zeros(0, np.int64), *sizes]))
        return ScannedFile(file.info, self.split, scan.compression, scan.records, offsets)


def _checked_blocks(
    store: Store, found: FoundShards, files: list[FileInfo], counts: list[int]
) -> Generator[Block, None, None]:
    """Yields the files' records, and raises DataError at one that has too many or too few."""
    for info, declared in zip(files, counts, strict=True):
        records, last = 0, []
        with store.open(info) as file:
            for block in read_blocks(file):
                records += len(block)
                if records < declared:
                    yield block
                else:  # it waits for the check, as a worker's share may end with this file
                    last = [block]
        check_count(found.tfds, info.url, records)
        yield from last
