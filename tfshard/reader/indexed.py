"""Reads the records of a dataset that has a manifest, through its shards' indexes.

A read has two rounds: first the index entries, then the records. Each round is checked for all
shards at once, so a shard costs only two Python calls.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import MAX_RECORD_BYTES, Block, RecordError
from tfshard.codec.block import FRAME_BYTES
from tfshard.codec.buffers import Offsets, allocate, offsets_from
from tfshard.errors import ChangedError, DataError, TfshardError
from tfshard.format.index import ENTRY, BadIndexError, entry_checks, entry_position
from tfshard.format.manifest import Manifest, Shard
from tfshard.format.selection import ShardSelection
from tfshard.reader.extents import FileExtents
from tfshard.reader.local_take import LocalTake
from tfshard.reader.record_ranges import head_of
from tfshard.reader.records import Overview, ReadLimit
from tfshard.reader.shard_reader import TRUSTED_RECORD_BYTES, ShardReader
from tfshard.schemas import Schema
from tfshard.storage import Store, is_local
from tfshard.storage.waiting import map_reads
from tfshard.tfrecord.compressed import InflateCursors, SlowSeekWarning, UnreadableError
from tfshard.tfrecord.open_files import OpenFiles

Result = TypeVar("Result")

_SHARDS_AT_ONCE = 32
# Remote indexes this small are fetched whole, which spares later look-ups a round trip.
_KEPT_INDEX_BYTES = 8 << 20
_KEPT_INDEXES_BYTES = 128 << 20
# Local indexes are loaded once one record in this many has been taken at random: by then the
# look-ups have cost as much as the loading will.
_LOAD_AFTER_ONE_IN = 256


class _ShardRows(NamedTuple):
    """The rows of a read that one shard gives."""

    reader: ShardReader
    rows: slice


class _ShardCache:
    """One process's open files, readers and locks, which a fork or a pickle must not inherit."""

    def __init__(self, selection: ShardSelection, store: Store, slow_seek: SlowSeekWarning) -> None:
        self.pid = os.getpid()
        self.bypass = store.bypassing_cache()  # None unless the store has a cache on the disk
        self.folder, self.shards = selection.folder, selection.shards
        self.firsts = offsets_from(np.array([shard.records for shard in self.shards], np.int64))
        self.files = OpenFiles(store)
        self.readers: dict[int, ShardReader] = {}
        self.cursors = InflateCursors(slow_seek.warn)
        self._taken = 0
        self._counting = threading.Lock()
        self._local: LocalTake | None = None

    def keeps_index(self, shard: Shard) -> bool:
        return bool(
            shard.records * ENTRY.itemsize <= _KEPT_INDEX_BYTES
            and self.firsts[-1] * ENTRY.itemsize <= _KEPT_INDEXES_BYTES
        )

    def local_take(self, count: int) -> LocalTake | None:
        """Counts the records taken at random, and returns the LocalTake once it has been loaded."""
        with self._counting:
            due = self._taken <= self.firsts[-1] // _LOAD_AFTER_ONE_IN < self._taken + count
            self._taken += count
        fits = due and 2 * len(self.shards) <= self.files.most_local
        if fits and all(map(self.keeps_index, self.shards)):
            with suppress(TfshardError):
                self._local = LocalTake.load(list(map(self.reader, range(len(self.shards)))))
        return self._local

    def reader(self, position: int) -> ShardReader:
        if position not in self.readers:
            shard = self.shards[position]
            reader = ShardReader(
                self.files, self.cursors, self.folder, shard, self.keeps_index(shard)
            )
            self.readers.setdefault(position, reader)
        return self.readers[position]

    def parts(self, numbers: Offsets) -> tuple[list[_ShardRows], Offsets]:
        """Groups ascending record numbers by shard, and returns each one's number in its shard."""
        owners = np.searchsorted(self.firsts, numbers, "right") - 1
        cuts = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), len(numbers)]
        readers = map(self.reader, owners[cuts[:-1]].tolist())
        parts = list(map(_ShardRows, readers, map(slice, cuts, cuts[1:])))
        return parts, numbers - self.firsts[owners]


class IndexedRecords:
    """The `Records` of one split of a dataset that has a manifest."""

    is_indexed = True

    def __init__(self, url: str, selection: ShardSelection) -> None:
        self.url = url
        self.selection = selection
        self.split = selection.split
        self.schema = selection.manifest.schema
        self._count = sum(shard.records for shard in selection.shards)
        self._cache: _ShardCache | None = None
        self._slow_seek = SlowSeekWarning(url)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": None}

    @property
    def manifest(self) -> Manifest:
        return self.selection.manifest

    @property
    def is_remote(self) -> bool:
        # A local manifest may adopt files that lie in a bucket.
        return not all(map(is_local, [self.url, *(s.path for s in self.selection.shards[:1])]))

    def count(self) -> int:
        return self._count

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        stop = min(stop, self._count)
        if start >= stop:
            return Block.empty()

        def read(cache: _ShardCache) -> Block:
            owner = int(cache.firsts.searchsorted(start, "right")) - 1
            first, last = cache.firsts[owner : owner + 2].tolist()
            if stop - start == 1:
                if block := cache.reader(owner).read_one(start - first):
                    return block
            elif stop <= last:
                block = cache.reader(owner).read_range(start - first, stop - first, limit)
                if block is not None:
                    return block
            parts, records = cache.parts(np.arange(start, stop))
            pairs = _consecutive_pairs(parts, records)
            if limit and (count := limit(_sizes(pairs))) < len(pairs):
                return self.block(start, start + count)
            return self._fetch(parts, records, pairs, consecutive=True)

        return self._read_records(read)

    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block:
        if not len(numbers):
            return Block.empty()
        if len(numbers) == 1:
            return self.block(int(numbers[0]), int(numbers[0]) + 1, limit)
        # Only for scattered records: those that lie close together take fewer reads below.
        if int(numbers.max() - numbers.min()) >= 2 * len(numbers):
            with self._reading() as cache:
                local = cache.local_take(len(numbers))
            if local and (block := local.take(numbers, limit)):
                return block
        wanted, order = np.unique(numbers, return_inverse=True)
        consecutive = bool(wanted[-1] - wanted[0] + 1 == len(wanted))

        def read(cache: _ShardCache) -> Block:
            parts, records = cache.parts(wanted)
            pairs = (_consecutive_pairs if consecutive else _scattered_pairs)(parts, records)
            if limit and (count := limit(_sizes(pairs)[order])) < len(numbers):
                return self.take(numbers[:count])
            return self._fetch(parts, records, pairs, consecutive).take(order)

        return self._read_records(read)

    def head(self, start: int, count: int, step: int) -> Iterator[tuple[Block, Schema]]:
        return head_of(self, start, count, step)

    def extents(self) -> FileExtents:
        shards, ratio = self.selection.shards, self._inflation()
        sizes = [s.bytes if s.compression == "none" else int(s.bytes * ratio) for s in shards]
        # Only an index tells if its shard has flush points. The first is taken to stand for all.
        first = next((at for at, shard in enumerate(shards) if shard.compression != "none"), None)
        seekable = first is None or not self._read(lambda cache: cache.reader(first).is_streamed)
        return FileExtents.of(
            zip((shard.records for shard in shards), sizes, strict=True), seekable
        )

    def overview(self) -> Overview:
        sizes = [shard.bytes for shard in self.selection.shards]
        return Overview(len(sizes), sum(sizes), self.manifest.splits, is_counted=True)

    def locate(self, number: int) -> str:
        def read(cache: _ShardCache) -> str:
            parts, records = cache.parts(np.array([number]))
            parts[0].reader.check_index()  # a damaged offset makes a sound record look damaged
            return str(parts[0].reader.place(int(records[0])))

        return self._read(read)

    def close(self) -> None:
        self._cache = None

    def _inflation(self) -> float:
        """Returns how much larger records are in memory than on disk, going by the statistics."""
        manifest = self.manifest
        shards = [shard for shard in manifest.shards if shard.split == self.split]
        held = sum(figures.bytes for figures in manifest.statistics.get(self.split, {}).values())
        held += FRAME_BYTES * sum(shard.records for shard in shards)
        return max(1.0, held / max(1, sum(shard.bytes for shard in shards)))

    def _read_records(self, read: Callable[[_ShardCache], Block]) -> Block:
        """As `_read`. Records that came through a cache on the disk are checked at once."""

        def checked(cache: _ShardCache) -> Block:
            block = read(cache)
            if cache.bypass and self.is_remote:
                block.check()
            return block

        return self._read(checked)

    def _read(self, read: Callable[[_ShardCache], Result]) -> Result:
        """Returns what `read` does. If that finds damage, it is repeated past any disk cache."""
        with self._reading() as cache:
            if cache.bypass is None:
                return read(cache)
            with suppress(DataError, ChangedError, RecordError):
                return read(cache)
            self.close()
            return read(_ShardCache(self.selection, cache.bypass, self._slow_seek))

    @contextmanager
    def _reading(self) -> Iterator[_ShardCache]:
        """Gives this process's cache, and drops it if the read fails."""
        cache = self._cache
        if cache is None or cache.pid != os.getpid():
            cache = self._cache = _ShardCache(self.selection, self.selection.store, self._slow_seek)
        try:
            yield cache
        except TfshardError as error:
            self.close()  # the next read then sees a file that has been restored
            if isinstance(error, BadIndexError):
                advice = "Restore the index, or make a new one with tfshard index."
                raise DataError(f"{error}. {advice}") from None
            raise

    def _fetch(
        self, parts: list[_ShardRows], records: Offsets, pairs: NDArray[np.void], consecutive: bool
    ) -> Block:
        """Reads the records that `pairs` describe, and proves that they are the ones indexed."""
        counts = [rows.stop - rows.start for _, rows in parts]
        starts, stops = np.ascontiguousarray(pairs["offset"].T, np.int64)
        sizes = stops - starts
        limits = np.repeat([reader.header.stream_bytes for reader, _ in parts], counts)
        bad = (starts < 0) | (stops < starts) | (stops > limits)
        bad |= (sizes < FRAME_BYTES) | (sizes > MAX_RECORD_BYTES + FRAME_BYTES)
        bad[1:] |= (starts[1:] < stops[:-1]) & _within_parts(parts)
        if bad.any():
            row = int(bad.argmax())
            raise _shard_reader_at(parts, row).mismatch(int(records[row]), None)
        for row in np.flatnonzero(sizes > TRUSTED_RECORD_BYTES).tolist():
            _shard_reader_at(parts, row).check_index()

        offsets = offsets_from(sizes)
        block = Block(allocate(int(offsets[-1])), offsets)

        def read_records(reader: ShardReader, rows: slice) -> None:
            firsts = lasts = rows
            if consecutive:
                firsts, lasts = slice(rows.start, rows.start + 1), slice(rows.stop - 1, rows.stop)
            elif reader.is_streamed:
                self._slow_seek.warn(reader.url)
            try:
                reader.read(starts[firsts], stops[lasts], block.data, offsets[firsts])
            except UnreadableError as error:
                raise reader.unreadable(error) from None

        _for_each_shard(read_records, parts)
        shard_crcs = np.repeat(np.array([p.reader.shard.crc32c for p in parts], np.uint32), counts)
        bad = entry_checks(block.payload_crcs(), records, shard_crcs) != pairs["check"][:, 0]
        if bad.any():
            row = int(bad.argmax())
            raise _shard_reader_at(parts, row).mismatch(
                int(records[row]), block.slice(row, row + 1)
            )
        return block


def _consecutive_pairs(parts: list[_ShardRows], records: Offsets) -> NDArray[np.void]:
    """Returns each record's entry and the next one, from one read of each shard's index."""
    pairs = np.empty((len(records), 2), ENTRY)

    def read_entries(reader: ShardReader, rows: slice) -> None:
        first = int(records[rows.start])
        entries = reader.entries(first, first + rows.stop - rows.start + 1)
        pairs[rows, 0], pairs[rows, 1] = entries[:-1], entries[1:]

    _for_each_shard(read_entries, parts)
    return pairs


def _scattered_pairs(parts: list[_ShardRows], records: Offsets) -> NDArray[np.void]:
    """Returns each record's entry and the next one, from a read for each record."""
    pair = 2 * ENTRY.itemsize
    raw = np.empty(len(records) * pair, np.uint8)
    positions = entry_position(0) + records * ENTRY.itemsize
    targets = np.arange(0, len(raw), pair)
    _for_each_shard(lambda one, rows: one.read_pairs(positions[rows], raw, targets[rows]), parts)
    return raw.view(ENTRY).reshape(-1, 2)


def _sizes(pairs: NDArray[np.void]) -> Offsets:
    offsets = pairs["offset"]
    sizes: Offsets = (offsets[:, 1] - offsets[:, 0]).view(np.int64)
    return sizes


def _within_parts(parts: list[_ShardRows]) -> NDArray[np.bool_]:
    """Returns for each row but the first whether it is in the same shard as the one before."""
    same = np.ones(parts[-1].rows.stop - 1, np.bool_)
    same[[rows.start - 1 for _, rows in parts[1:]]] = False
    return same


def _shard_reader_at(parts: list[_ShardRows], row: int) -> ShardReader:
    return next(reader for reader, rows in parts if row < rows.stop)


def _for_each_shard(
    read: Callable[[ShardReader, slice], None], parts: Sequence[_ShardRows]
) -> None:
    """Calls `read` for each shard's rows, on several threads if the shards are remote."""
    threads = 1 if len(parts) == 1 or not parts[0].reader.is_remote else _SHARDS_AT_ONCE
    map_reads(lambda part: read(*part), parts, threads)
