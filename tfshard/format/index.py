"""The index of a shard: where each record starts. docs/format.md specifies it."""

import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import crc32c
from tfshard.errors import DataError, StorageError
from tfshard.format.manifest import Compression
from tfshard.storage import File, Store
from tfshard.storage.urls import display_url

INDEX_VERSION = 1
MAGIC = b"TFSHIDX\0"
ENTRY = np.dtype([("offset", "<u8"), ("check", "<u4")])
POINT = np.dtype("<u8")

_FIELDS = struct.Struct("<8sIIQQQII")
_CRC = struct.Struct("<I")
HEADER_BYTES = _FIELDS.size + _CRC.size
_COMPRESSIONS: tuple[Compression, ...] = ("none", "gzip", "zlib")
_NUMBER_MIXER = 0x9E3779B1
_CHUNK_BYTES = ENTRY.itemsize << 18
_PIECE_BYTES = ENTRY.itemsize << 14  # larger temporary arrays take fresh pages, which cost more


class BadIndexError(DataError):
    """An index is damaged, too new, or no index at all."""


@dataclass(frozen=True)
class IndexHeader:
    """The start of an index: the figures of its shard."""

    compression: Compression
    records: int
    shard_bytes: int  # on disk
    stream_bytes: int  # after inflating
    shard_crc32c: int
    flush_bytes: int  # of the stream between two flush points; 0 where there are none

    @property
    def points(self) -> int:
        """How many flush points are listed, the end of the stream included."""
        return -(-self.stream_bytes // self.flush_bytes) + 1 if self.flush_bytes else 0

    @property
    def points_start(self) -> int:
        return entry_position(self.records + 1)

    @property
    def index_bytes(self) -> int:
        return self.points_start + self.points * POINT.itemsize + _CRC.size

    def encode(self) -> bytes:
        fields = _FIELDS.pack(
            MAGIC,
            INDEX_VERSION,
            _COMPRESSIONS.index(self.compression),
            self.records,
            self.shard_bytes,
            self.stream_bytes,
            self.shard_crc32c,
            self.flush_bytes,
        )
        return fields + _CRC.pack(crc32c(fields))


def entry_position(record: int) -> int:
    """Returns the byte of an index at which a record's entry starts."""
    return HEADER_BYTES + record * ENTRY.itemsize


def entry_checks(
    payload_crcs: NDArray[np.uint32],
    numbers: NDArray[np.int64],
    shard_crc32c: int | NDArray[np.uint32],
) -> NDArray[np.uint32]:
    """Returns the entries' checks. Each ties a record's CRC to its number and its shard."""
    return payload_crcs ^ (numbers.astype(np.uint32) * _NUMBER_MIXER) ^ np.uint32(shard_crc32c)


def entry_check(payload_crc: int, number: int, shard_crc32c: int) -> int:
    """As `entry_checks`, for one record and without NumPy."""
    return payload_crc ^ (number * _NUMBER_MIXER & 0xFFFFFFFF) ^ shard_crc32c


def read_header(file: File) -> IndexHeader:
    """Reads an index's header. Raises BadIndexError unless it is sound and fits the file."""
    data = file.read(0, HEADER_BYTES)
    url = display_url(file.url)
    if len(data) < HEADER_BYTES or not data.startswith(MAGIC):
        raise BadIndexError(f"{url}, byte 0: not a tfshard index")
    _, version, compression, *figures = _FIELDS.unpack_from(data)
    if _CRC.unpack_from(data, _FIELDS.size)[0] != crc32c(data[: _FIELDS.size]):
        raise BadIndexError(f"{url}, byte 0: the index's header does not match its checksum")
    if version != INDEX_VERSION or compression >= len(_COMPRESSIONS):
        raise BadIndexError(
            f"{url}: the index's version is {version}, and this tfshard reads "
            f"{INDEX_VERSION}. Upgrade tfshard"
        )
    header = IndexHeader(_COMPRESSIONS[compression], *figures)
    plain_size = (header.stream_bytes, header.flush_bytes) == (header.shard_bytes, 0)
    if header.stream_bytes >= 2**62 or (header.compression == "none" and not plain_size):
        raise BadIndexError(f"{url}, byte 0: the index's header contradicts itself")
    if file.size != header.index_bytes:
        raise BadIndexError(
            f"{url}: expected an index of {header.index_bytes:,} bytes, found {file.size:,}"
        )
    return header


def check_body(file: File) -> None:
    """Reads a whole index, whose header is sound, and compares it with its last four bytes."""
    end, crc = file.size - _CRC.size, 0
    for start in range(0, end, _CHUNK_BYTES):
        crc = crc32c(file.read(start, min(start + _CHUNK_BYTES, end)), crc)
    if _CRC.pack(crc) != file.read(end, file.size):
        raise BadIndexError(f"{display_url(file.url)}: the index does not match its checksum")


def read_entries(file: File, start: int, stop: int) -> NDArray[np.void]:
    """Reads the entries of records `start` to `stop`, unchecked."""
    return np.frombuffer(file.read(entry_position(start), entry_position(stop)), ENTRY)


class IndexWriter:
    """Gathers a shard's entries, and writes its index once the shard's checksum is known.

    Entries beyond a few megabytes wait in a temporary file.
    """

    def __init__(self, compression: Compression, flush_bytes: int = 0) -> None:
        self.records = 0
        self.stream_bytes = 0
        self._compression = compression
        self._flush_bytes = flush_bytes
        self._entries = _spool()
        self._points = _spool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._entries.close()
        self._points.close()

    def add(self, offsets: NDArray[np.int64], payload_crcs: NDArray[np.uint32]) -> None:
        """Adds the next records, as a Block gives them: n + 1 offsets that start at 0."""
        entries = np.empty(len(payload_crcs), ENTRY)
        entries["offset"] = offsets[:-1] + self.stream_bytes
        entries["check"] = payload_crcs
        with _explaining_spool_errors():
            self._entries.write(entries.view(np.uint8).data)
        self.records += len(entries)
        self.stream_bytes += int(offsets[-1])

    def add_points(self, file_offsets: Sequence[int]) -> None:
        """Adds the next flush points, as offsets in the compressed file."""
        with _explaining_spool_errors():
            self._points.write(np.array(file_offsets, POINT).tobytes())

    def write(self, store: Store, url: str, shard_bytes: int, shard_crc32c: int) -> None:
        header = IndexHeader(
            self._compression,
            self.records,
            shard_bytes,
            self.stream_bytes,
            shard_crc32c,
            self._flush_bytes,
        )
        crc = 0
        with store.create(url) as writer:
            for part in self._parts(header):
                writer.write(part)
                crc = crc32c(part, crc)
            writer.write(_CRC.pack(crc))

    def _parts(self, header: IndexHeader) -> Iterator[bytes | bytearray]:
        yield header.encode()
        first = 0
        for chunk in _chunks(self._entries):
            entries = np.frombuffer(piece := bytearray(chunk), ENTRY)
            numbers = np.arange(first, first + len(entries))
            entries["check"] = entry_checks(entries["check"], numbers, header.shard_crc32c)
            first += len(entries)
            yield piece
        yield np.array([(header.stream_bytes, 0)], ENTRY).tobytes()
        yield from _chunks(self._points)


def _spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(4 * _CHUNK_BYTES)


def _chunks(spool: IO[bytes]) -> Iterator[bytes]:
    with _explaining_spool_errors():
        spool.seek(0)
        while chunk := spool.read(_PIECE_BYTES):
            yield chunk


@contextmanager
def _explaining_spool_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{tempfile.gettempdir()}: cannot keep an unfinished index there ({error.strerror}). "
            "Free some space, or set TMPDIR to another folder."
        ) from None
