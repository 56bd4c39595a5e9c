"""A fast path for `take` on uncompressed, local shards, with all their indexes in memory.

It raises no errors: on any fault it returns None, and IndexedRecords then says what is wrong.
"""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from tfshard.codec import Block
from tfshard.codec.block import FRAME_BYTES
from tfshard.codec.buffers import Offsets, allocate, offsets_from
from tfshard.codec.ranges import gather_mapped, read_files
from tfshard.format.index import entry_checks
from tfshard.reader.records import ReadLimit
from tfshard.reader.shard_reader import TRUSTED_RECORD_BYTES, ShardReader
from tfshard.storage import File

# A system call for each small record costs as much as decoding it, so such shards are mapped.
# Larger datasets are not: their pages may be out of the cache, and they would swell the RSS.
_MAPPED_RECORD_BYTES = 4 << 10
_MAPPED_BYTES = 4 << 30


class LocalTake:
    """Reads scattered records. The shards count as one stream, in which `_offsets` finds each."""

    def __init__(self, records: Offsets, sizes: Offsets) -> None:
        self._firsts, self._bases = offsets_from(records), offsets_from(sizes)
        self._offsets = np.zeros(self._firsts[-1] + 1, np.int64)
        self._crcs = np.empty(self._firsts[-1], np.uint32)  # what each payload's must be
        self._descriptors = np.empty(len(records), np.int64)
        self._files: list[File] = []  # keeps the descriptors open
        self._maps: tuple[mmap.mmap, ...] = ()  # if there are any, they stand in for the files

    @classmethod
    def load(cls, readers: Sequence[ShardReader]) -> Self | None:
        """Returns None unless it suits all shards. Raises TfshardError for a damaged index."""
        if any(reader.is_remote or reader.shard.compression != "none" for reader in readers):
            return None
        figures = np.array([(r.header.records, r.header.stream_bytes) for r in readers])
        loaded = cls(*figures.T)
        if not all(map(loaded._add, readers)):
            return None
        if loaded._bases[-1] <= min(_MAPPED_BYTES, loaded._firsts[-1] * _MAPPED_RECORD_BYTES):
            loaded._map()
        return loaded

    def _map(self) -> None:
        sizes = np.diff(self._bases).tolist()
        # Some systems and file systems refuse a step of this, and then the files serve.
        with suppress(OSError, ValueError):
            maps = tuple(
                mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
                for descriptor, size in zip(self._descriptors.tolist(), sizes, strict=True)
            )
            for each in maps:
                each.madvise(mmap.MADV_RANDOM)
            gather_mapped(maps, [0], [0], [1], allocate(1))
            self._maps, self._files = maps, []

    def _add(self, reader: ShardReader) -> bool:
        """Loads the next shard's index, and returns whether the shard suits this path."""
        at, shard, file = len(self._files), reader.shard, reader.file()
        reader.check_index()
        entries = reader.entries(0, shard.records + 1)
        if file.fileno is None or len(entries) != shard.records + 1:
            return False
        first, last = self._firsts[at : at + 2]
        offsets = self._offsets[first : last + 1]
        offsets[:] = entries["offset"]
        sizes = np.diff(offsets)
        if offsets[0] != 0 or offsets[-1] != shard.bytes:
            return False
        if ((sizes < FRAME_BYTES) | (sizes > TRUSTED_RECORD_BYTES)).any():
            return False
        offsets += self._bases[at]
        # A check is the CRC with other things XORed in, so the same steps give the CRC back.
        numbers = np.arange(shard.records)
        self._crcs[first:last] = entry_checks(entries["check"][:-1], numbers, shard.crc32c)
        self._descriptors[at] = file.fileno
        self._files.append(file)
        return True

    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block | None:
        starts = self._offsets[numbers]
        sizes = self._offsets[numbers + 1] - starts
        if limit and (count := limit(sizes)) < len(numbers):
            return self.take(numbers[:count])
        offsets = offsets_from(sizes)
        block = Block(allocate(int(offsets[-1])), offsets)
        owners = self._firsts[1:].searchsorted(numbers, "right")
        starts -= self._bases[owners]
        try:
            if self._maps:
                gather_mapped(self._maps, owners, starts, sizes, block.data)
            else:
                order = numbers.argsort()  # a disk is read forwards
                starts, files = starts[order], self._descriptors[owners[order]]
                read_files(files, starts, starts + sizes[order], block.data, offsets[order])
        except (OSError, EOFError):
            return None
        return block if block.payload_crcs().tobytes() == self._crcs[numbers].tobytes() else None
