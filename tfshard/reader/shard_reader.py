"""Reads one shard through its index, and says what is wrong when the two disagree."""

import os
import struct
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import Block, RecordError
from tfshard.codec.block import FOOTER_BYTES, FRAME_BYTES
from tfshard.codec.buffers import Bytes, Offsets, allocate
from tfshard.errors import ChangedError, DataError, NotFoundError, TfshardError
from tfshard.format import index
from tfshard.format.index import BadIndexError, IndexHeader
from tfshard.format.manifest import Shard
from tfshard.reader.records import ReadLimit
from tfshard.storage import File, Store, is_local, resolve
from tfshard.storage.urls import display_url, scheme, split_root
from tfshard.tfrecord import sniff
from tfshard.tfrecord.compressed import InflateCursors, UnreadableError, read_flushed
from tfshard.tfrecord.open_files import OpenFiles, gather
from tfshard.tfrecord.stream import RecordPlace

SEE_VERIFY = "Run tfshard verify on the dataset to list all the damage."
_REOPEN = (
    "If the dataset was synced, compacted, deleted from or overwritten, open it again; otherwise "
    "restore the file."
)
# A record larger than this is only allocated once its whole index is known to be sound.
TRUSTED_RECORD_BYTES = 16 << 20
_PAIR_BYTES = 2 * index.ENTRY.itemsize


def missing_shard(url: str) -> NotFoundError:
    return NotFoundError(f"{display_url(url)}: this shard is missing. Restore it.")


def locate_file(folder: str, path: str) -> str:
    """Returns the URL of a manifest's path. A remote manifest may name only its own store."""
    url = resolve(folder, path)
    if not is_local(folder):
        on_the_web = scheme(folder) in ("http", "https")
        home = split_root(folder)[0] + "/" if on_the_web else folder.partition("://")[0] + "://"
        if not url.startswith(home) or "::" in path:
            raise DataError(
                f"{display_url(folder)}: the manifest names {display_url(path)}, which is not on "
                "the same store. If you trust it, copy the manifest and _index/ to a local folder, "
                "and open that."
            )
    return url


class ShardReader:
    """Reads one shard and its index, and opens neither before its first read.

    The ranges that it is given are in ascending order and do not overlap.
    """

    def __init__(
        self, files: OpenFiles, cursors: InflateCursors, folder: str, shard: Shard, keep_index: bool
    ) -> None:
        if shard.index is None:
            raise DataError(
                f"{display_url(folder)}: the manifest gives {display_url(shard.path)} no index."
            )
        self.shard = shard
        self.url = locate_file(folder, shard.path)
        self.index_url = locate_file(folder, shard.index)
        self.is_remote = not (is_local(self.url) and is_local(self.index_url))
        self._files, self._cursors = files, cursors
        self._keep_index = keep_index and not is_local(self.index_url)
        self._kept: Bytes | None = None
        self._header: IndexHeader | None = None
        self._index_is_sound = False
        # Threads that begin on a remote shard together would each make its first requests.
        self._opening = threading.RLock()

    @classmethod
    def alone(cls, store: Store, folder: str, shard: Shard) -> "ShardReader":
        """Returns a reader that shares its open files with no other."""
        return cls(OpenFiles(store), InflateCursors(), folder, shard, keep_index=False)

    @property
    def header(self) -> IndexHeader:
        if self._header is None:
            with self._opening:
                self._header = self._header or self._read_header()
        return self._header

    def _read_header(self) -> IndexHeader:
        with _explaining_loss(self.index_url, "index"):
            header, shard = index.read_header(self._open(self.index_url)), self.shard
        found = header.records, header.shard_bytes, header.shard_crc32c, header.compression
        if found != (shard.records, shard.bytes, shard.crc32c, shard.compression):
            raise BadIndexError(
                f"{display_url(self.index_url)}, byte 0: this index belongs to another shard. It "
                f"describes {_figures(*found[:3])}; the manifest gives {display_url(shard.path)} "
                f"{_figures(shard.records, shard.bytes, shard.crc32c)}"
            )
        return header

    @property
    def is_streamed(self) -> bool:
        """Whether reaching a record means inflating all that precedes it."""
        return self.shard.compression != "none" and not self.header.flush_bytes

    def check_index(self) -> None:
        """Reads the whole index once, and raises BadIndexError if it is damaged."""
        if not self._index_is_sound:
            with _explaining_loss(self.index_url, "index"):
                index.check_body(self._index())
            self._index_is_sound = True

    def entries(self, start: int, stop: int) -> NDArray[np.void]:
        with _explaining_loss(self.index_url, "index"):
            return index.read_entries(self._index(), start, stop)

    def file(self) -> File:
        """Returns the open shard. Raises ChangedError if its size is not the manifest's."""
        file = self._open(self.url)
        if file.size != self.shard.bytes:
            raise ChangedError(f"{self._wrong_size(file)}. {_REOPEN}")
        return file

    def read_one(self, record: int) -> Block | None:
        """Reads one record of an uncompressed, local shard quickly. None: use the general path."""
        if self.is_remote or self.shard.compression != "none":
            return None
        entries, file = self._index(), self._open(self.url)
        if entries.fileno is None or file.fileno is None or file.size != self.shard.bytes:
            return None
        with suppress(OSError, struct.error):
            entry = os.pread(entries.fileno, 20, index.entry_position(record))
            start, check, stop = struct.unpack("<QIQ", entry)
            if stop <= file.size and FRAME_BYTES <= stop - start <= TRUSTED_RECORD_BYTES:
                data = os.pread(file.fileno, stop - start, start)
                crc = int.from_bytes(data[-FOOTER_BYTES:], "little")
                if check == index.entry_check(crc, record, self.shard.crc32c):
                    return Block(np.frombuffer(data, np.uint8), np.array([0, len(data)]))
        return None

    def read_range(self, start: int, stop: int, limit: ReadLimit | None) -> Block | None:
        """As `read_one`, for consecutive records. A shuffled stream makes many such short reads."""
        if self.is_remote or self.shard.compression != "none":
            return None
        stream_bytes, entries = self.header.stream_bytes, self.entries(start, stop + 1)
        places = entries["offset"].astype(np.int64)
        sizes = places[1:] - places[:-1]
        if places.min() < 0 or places[-1] > stream_bytes:
            return None
        if sizes.min() < FRAME_BYTES or sizes.max() > TRUSTED_RECORD_BYTES:
            return None
        if not (count := limit(sizes) if limit else len(sizes)):
            return Block.empty()
        offsets = places[: count + 1] - places[0]
        block = Block(allocate(int(offsets[-1])), offsets)
        try:
            self.read(places[:1], places[count : count + 1], block.data, offsets[:1])
        except UnreadableError:
            return None
        records = np.arange(start, start + count)
        checks = index.entry_checks(block.payload_crcs(), records, self.shard.crc32c)
        return block if (checks == entries["check"][:count]).all() else None

    def read_pairs(self, positions: Offsets, out: Bytes, targets: Offsets) -> None:
        """Reads two entries from each place in the index: a record's own, and the next one."""
        file = self._index()
        with _explaining_loss(self.index_url, "index"):
            if self._keep_index:
                if self._kept is None:
                    self._kept = np.frombuffer(file.read(0, file.size), np.uint8)
                within = np.arange(_PAIR_BYTES)
                out[targets[:, None] + within] = self._kept[positions[:, None] + within]
            else:
                gather(file, positions, positions + _PAIR_BYTES, out, targets)

    def read(self, starts: Offsets, stops: Offsets, out: Bytes, targets: Offsets) -> None:
        """Reads ranges of the record stream. Raises UnreadableError where it cannot inflate."""
        file = self.file()
        with _explaining_loss(self.url, "shard or its index"):
            if self.shard.compression == "none":
                gather(file, starts, stops, out, targets)
            elif not self.is_streamed:
                read_flushed(file, self._index(), self.header, starts, stops, out, targets)
            else:
                self._cursors.read(file, self.shard.compression, starts, stops, out, targets)

    def place(self, record: int) -> RecordPlace:
        return RecordPlace(self.url, record, self._offset(record), self.shard.compression)

    def _wrong_size(self, file: File) -> str:
        sizes = f"expected {self.shard.bytes:,} bytes, found {file.size:,}"
        if kind := sniff.foreign_kind(file.read(0, sniff.HEAD_BYTES)):
            return f"{RecordPlace(self.url, 0, 0)}: expected TFRecord data, found {kind}"
        if self.shard.compression == "none" and file.size < self.shard.bytes:
            place = self.place(self._record_at(file.size))
            return f"{place}: the file is cut short, or was replaced: {sizes}"
        return f"{display_url(self.url)}: the file is not the one that was indexed: {sizes}"

    def unreadable(self, error: UnreadableError) -> TfshardError:
        """Returns the error that names the record at which inflating failed."""
        self.check_index()
        place = self.place(self._record_at(error.offset))
        return DataError(f"{place}: {error.reason}. {SEE_VERIFY}")

    def mismatch(self, record: int, found: Block | None) -> TfshardError:
        """Returns the error for a record that is not what its entry says. `found` lay there."""
        self.check_index()
        if found is None:
            return BadIndexError(
                f"{display_url(self.index_url)}, record {record:,}: impossible offsets"
            )
        try:
            found.check()
        except RecordError as error:
            return DataError(f"{self.place(record)}: {error.reason}. {SEE_VERIFY}")
        return ChangedError(
            f"{self.place(record)}: this is not the record that was indexed, so the shard has "
            f"changed. {_REOPEN}"
        )

    def _offset(self, record: int) -> int:
        return int(self.entries(record, record + 1)["offset"][0])

    def _record_at(self, offset: int) -> int:
        return max(0, bisect_right(range(self.shard.records), offset, key=self._offset) - 1)

    def _index(self) -> File:
        expected, file = self.header.index_bytes, self._open(self.index_url)
        if file.size != expected:
            raise ChangedError(f"{display_url(self.index_url)}: the index has changed. {_REOPEN}")
        return file

    def _open(self, url: str) -> File:
        try:
            with self._opening:
                return self._files.get(url)
        except NotFoundError:
            raise _lost(url, "shard" if url == self.url else "index") from None


def _lost(url: str, kind: str) -> NotFoundError:
    return NotFoundError(f"{display_url(url)}: this {kind} is missing. {_REOPEN}")


@contextmanager
def _explaining_loss(url: str, kind: str) -> Iterator[None]:
    """In a bucket, a file that is open can still vanish."""
    try:
        yield
    except NotFoundError:
        raise _lost(url, kind) from None


def _figures(records: int, size: int, crc32c: int) -> str:
    return f"{records:,} records in {size:,} bytes with CRC32C {crc32c:08x}"
