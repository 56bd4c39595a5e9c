"""Reads unindexed TFRecord files, through the offsets that one scan leaves in memory."""

import os
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tfshard.codec import Block, RecordError
from tfshard.codec.buffers import Offsets, allocate, offsets_from
from tfshard.codec.observe import observe
from tfshard.errors import ChangedError
from tfshard.reader.extents import FileExtents
from tfshard.reader.records import Overview, ReadLimit
from tfshard.schemas import Schema
from tfshard.schemas.infer import Inference
from tfshard.storage import File, Store, is_local
from tfshard.storage.files import changed_error
from tfshard.storage.urls import display_url
from tfshard.tfrecord.compressed import InflateCursors, SlowSeekWarning, UnreadableError
from tfshard.tfrecord.discover import FoundShards
from tfshard.tfrecord.open_files import gather
from tfshard.tfrecord.parallel import occasional_progress
from tfshard.tfrecord.scan import ScannedFile, scan_files
from tfshard.tfrecord.stream import BLOCK_BYTES, RecordPlace, read_placed
from tfshard.tfrecord.tfds.declared_types import infer_declared

_OPEN_FILES = 32
_HEAD_READ_BYTES = 64 << 10
_QUIET_SCAN_BYTES = 64 << 20  # a smaller scan is over before advice would help


def warn_each(notes: Collection[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=1)


def index_advice(url: str) -> str:
    return (
        f"{display_url(url)} has no index, so its count and schema take a scan of every record. "
        f"To scan only once, run: tfshard index {display_url(url)}"
    )


@dataclass(frozen=True)
class _ScannedSplit:
    files: list[ScannedFile]
    firsts: Offsets  # the number of each file's first record, and then the count
    inference: Inference


class _FileCache:
    """One process's open files, cursors and locks, which a fork or a pickle must not inherit."""

    def __init__(self, store: Store, slow_seek: SlowSeekWarning) -> None:
        self.pid = os.getpid()
        self.open = lru_cache(_OPEN_FILES)(store.open)
        self.scanning = threading.Lock()
        self.cursors = InflateCursors(slow_seek.warn)


class UnindexedRecords:
    """The `Records` of one split. As with `tfshard index`, all splits decide the schema."""

    is_indexed = False
    manifest = None

    def __init__(
        self,
        store: Store,
        url: str,
        found: FoundShards,
        split: str,
        columns: Collection[str] | None,
    ) -> None:
        self.url, self.split = url, split
        self.is_remote = not is_local(url)
        self._store, self._found, self._columns = store, found, columns
        self._files = [f for f, of in zip(found.files, found.splits, strict=True) if of == split]
        self._scanned_split: _ScannedSplit | None = None
        self._slow_seek = SlowSeekWarning(url)
        self._cache: _FileCache | None = _FileCache(store, self._slow_seek)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": None}

    @property
    def is_scanned(self) -> bool:
        """Whether the scan has run. Until then, `head` types records by themselves alone."""
        return self._scanned_split is not None

    @property
    def schema(self) -> Schema:
        return self._scanned().inference.decodable_schema()

    def count(self) -> int:
        return int(self._scanned().firsts[-1])

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        if limit:
            stop = start + limit(self._sizes(np.arange(start, min(stop, self.count()))))
        blocks = []
        while start < min(stop, self.count()):
            file, record = self._find(start)
            offsets = file.offsets[record : record + stop - start + 1]
            blocks.append(Block(allocate(int(offsets[-1] - offsets[0])), offsets - offsets[0]))
            self._read(file, offsets[:1], offsets[-1:], blocks[-1])
            start += len(offsets) - 1
        return Block.concat(blocks)

    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block:
        wanted, order = np.unique(numbers, return_inverse=True)
        if limit and (count := limit(self._sizes(wanted)[order])) < len(numbers):
            return self.take(numbers[:count])
        blocks = []
        for file, records in self._by_file(wanted):
            starts, stops = file.offsets[records], file.offsets[records + 1]
            offsets = offsets_from(stops - starts)
            blocks.append(Block(allocate(int(offsets[-1])), offsets))
            if file.compression != "none" and records[-1] - records[0] >= len(records):
                self._slow_seek.warn(file.url)
            self._read(file, starts, stops, blocks[-1])
        return Block.concat(blocks).take(order)

    def head(self, start: int, count: int, step: int) -> Iterator[tuple[Block, Schema]]:
        if self.is_scanned:
            stop = min(start + count, self.count())
            for first in range(start, stop, step):
                yield self.block(first, min(stop, first + step)), self.schema
            return
        parts, done = [], 0
        for place, block in self._stream(start, count):
            while len(part := block.slice(0, step - done % step)):
                parts.append((place, part))
                place, done = place.after(len(part), part.nbytes), done + len(part)
                block = block.slice(len(part), len(block))
                if done % step == 0:
                    yield self._typed(parts)
                    parts = []
        if parts or (count and not done):  # even with no records, an unknown column is an error
            yield self._typed(parts)

    def extents(self) -> FileExtents:
        files = self._scanned().files
        plain = all(file.compression == "none" for file in files)
        return FileExtents.of(((file.records, int(file.offsets[-1])) for file in files), plain)

    def overview(self) -> Overview:
        sizes, splits = [file.size for file in self._files], dict.fromkeys(self._found.splits)
        return Overview(len(sizes), sum(sizes), tuple(splits), self.is_scanned)

    def locate(self, number: int) -> str:
        file, record = self._find(number)
        return str(RecordPlace(file.url, record, int(file.offsets[record]), file.compression))

    def close(self) -> None:
        self._cache = None

    def _file_cache(self) -> _FileCache:
        cache = self._cache
        if cache is None or cache.pid != os.getpid():
            cache = self._cache = _FileCache(self._store, self._slow_seek)
        return cache

    def _scanned(self) -> _ScannedSplit:
        if self._scanned_split is None:
            with self._file_cache().scanning:
                self._scanned_split = self._scanned_split or self._scan()
        return self._scanned_split

    def _scan(self) -> _ScannedSplit:
        found = self._found
        if sum(file.size for file in found.files) > _QUIET_SCAN_BYTES:
            warn_each([index_advice(self.url)])
        progress = occasional_progress(self.url)
        scanned, inference = scan_files(self._store, found, progress, self._columns, self.split)
        warn_each(inference.notes)
        files = [file for file in scanned if file.split == self.split]
        firsts = offsets_from(np.array([file.records for file in files], np.int64))
        return _ScannedSplit(files, firsts, inference)

    def _firsts(self) -> Offsets:
        """Returns the number of each file's first record, and then the count."""
        return self._scanned().firsts

    def _scanned_at(self, positions: list[int]) -> list[ScannedFile]:
        """Returns some of the split's files, with their records' offsets."""
        files = self._scanned().files
        return [files[at] for at in positions]

    def _find(self, number: int) -> tuple[ScannedFile, int]:
        """Returns the file that has a record, and the record's number within it."""
        firsts = self._firsts()
        at = int(np.searchsorted(firsts, number, "right")) - 1
        return self._scanned_at([at])[0], number - int(firsts[at])

    def _by_file(self, ascending: Offsets) -> Iterator[tuple[ScannedFile, Offsets]]:
        """Yields each file that has some of these records, with their numbers within it."""
        firsts = self._firsts()
        cuts = np.searchsorted(ascending, firsts)
        positions = np.flatnonzero(np.diff(cuts)).tolist()
        for at, file in zip(positions, self._scanned_at(positions), strict=True):
            yield file, ascending[cuts[at] : cuts[at + 1]] - firsts[at]

    def _sizes(self, ascending: Offsets) -> Offsets:
        sizes = [file.offsets[at + 1] - file.offsets[at] for file, at in self._by_file(ascending)]
        return np.concatenate(sizes) if sizes else np.zeros(0, np.int64)

    def _typed(self, parts: list[tuple[RecordPlace, Block]]) -> tuple[Block, Schema]:
        """Joins consecutive records, and infers a schema from them alone if that will do."""
        block = Block.concat(part for _, part in parts)
        if self.is_scanned:  # by an earlier batch, for a column that it lacked
            return block, self.schema
        observations = [(display_url(place.url), observe(part)) for place, part in parts]
        first_row = parts[0][0].record if parts else 0
        folder = self._found.described_by
        inference = infer_declared(folder, observations, None, self._columns, first_row)
        schema = inference.decodable_schema()
        warn_each(inference.notes)
        # Only later records can have a column that these lack, so that takes the scan.
        return block, schema if set(self._columns or ()) <= set(schema.names) else self.schema

    def _stream(self, skip: int, count: int) -> Iterator[tuple[RecordPlace, Block]]:
        """Yields `count` records after the first `skip`, with no scan and little read ahead."""
        size = BLOCK_BYTES if skip + count > 1000 else _HEAD_READ_BYTES
        for info in self._files:
            if count <= 0:
                break
            with (
                self._store.open(info) as file,
                closing(read_placed(file, block_bytes=size)) as items,
            ):
                for place, block in items:
                    assert isinstance(block, Block)
                    if len(part := block.slice(skip, skip + count)):
                        offset = place.offset + int(block.offsets[skip])
                        yield RecordPlace(info.url, place.record + skip, offset), part
                    skip, count = max(0, skip - len(block)), count - len(part)
                    if count <= 0:
                        break

    def _read(self, file: ScannedFile, starts: Offsets, stops: Offsets, block: Block) -> None:
        """Fills a Block from one range of a file, or from a range for each record."""
        cache = self._file_cache()
        opened = cache.open(file.info)
        if original := opened.bypassing_cache():
            with suppress(ChangedError, RecordError):
                _read_ranges(opened, file, cache.cursors, starts, stops, block)
                return block.check()
            self.close()  # a cursor may hold damaged bytes
            return _read_ranges(original, file, InflateCursors(), starts, stops, block)
        return _read_ranges(opened, file, cache.cursors, starts, stops, block)


def _read_ranges(
    opened: File,
    file: ScannedFile,
    cursors: InflateCursors,
    starts: Offsets,
    stops: Offsets,
    block: Block,
) -> None:
    out, targets = block.data, block.offsets[: len(starts)]
    if file.compression == "none":
        gather(opened, starts, stops, out, targets)
        if opened.fileno is not None:  # other reads check the version themselves
            opened.check()
        return
    try:
        cursors.read(opened, file.compression, starts, stops, out, targets)
    except UnreadableError:
        raise changed_error(file.url) from None  # it was whole when it was scanned
