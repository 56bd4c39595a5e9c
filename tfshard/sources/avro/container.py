"""Reads the framing of an Avro file: its header, and where its blocks are.

A block is a row count, a size, that many bytes, and the file's sync marker. No count or size is
trusted: a block counts only if the marker stands where its size says.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tfshard.errors import DataError
from tfshard.storage import File, FileInfo
from tfshard.storage.urls import display_url

MAGIC = b"Obj\x01"
MARKER_BYTES = 16
COPY_ADVICE = "Copy or write the file again."

_LONG_BYTES = 10  # at most
_MOST_HEADER_BYTES = 64 << 20
_MOST_BLOCK_ROWS = 2**31 - 2
_LEAST_READ = 64 << 10
_MOST_READ = 4 << 20


class DamageError(Exception):
    """Bytes are not what the format demands. Whoever knows the place makes it a DataError."""


@dataclass(frozen=True)
class Header:
    """What a file's header says."""

    schema: bytes  # as JSON
    codec: str
    marker: bytes
    size: int  # where the first block starts


class AvroBlock(NamedTuple):
    """Where a block is in its file."""

    start: int
    data_start: int
    data_stop: int
    rows: int
    first_row: int  # the rows of the file before it

    @property
    def stop(self) -> int:
        return self.data_stop + MARKER_BYTES


class ReadAhead:
    """Serves small reads of a file from large ones, since each may be a request to a bucket."""

    def __init__(self, file: File, likely_stop: int) -> None:
        self.file = file
        self._likely_stop = likely_stop
        self._start = 0
        self._held = memoryview(b"")

    def read(self, start: int, stop: int) -> memoryview:
        """Returns the bytes of a range, clipped to the file's size."""
        stop = min(stop, self.file.size)
        if start < stop and not self._start <= start <= stop <= self._start + len(self._held):
            ahead = min(max(self._likely_stop - start, 0) + _LEAST_READ, _MOST_READ)
            self._start = start
            self._held = memoryview(self.file.read(start, max(stop, start + ahead)))
        return self._held[start - self._start : stop - self._start] if start < stop else _NOTHING


_NOTHING = memoryview(b"")


def encode_long(number: int) -> bytes:
    """Returns Avro's encoding of a number that is not negative."""
    number, encoded = number << 1, bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def decode_varint(data: memoryview, at: int) -> tuple[int, int]:
    """Returns the unsigned number at a position, and the position after it."""
    number = 0
    for count, byte in enumerate(data[at : at + _LONG_BYTES]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DamageError("a number has no end")


def _decode_long(data: memoryview, at: int) -> tuple[int, int]:
    number, at = decode_varint(data, at)
    return (number >> 1) ^ -(number & 1), at


def read_header(file: File) -> Header | None:
    """Returns a file's header, or None if the file does not start as Avro does."""
    reader, at = ReadAhead(file, 0), len(MAGIC)
    if reader.read(0, at) != MAGIC:
        return None

    def take(size: int) -> bytes:
        nonlocal at
        if size < 0 or at + size > min(file.size, _MOST_HEADER_BYTES):
            raise DamageError("it is cut short, or a length in it is wrong")
        at += size
        return bytes(reader.read(at - size, at))

    def take_long() -> int:
        number, size = _decode_long(reader.read(at, at + _LONG_BYTES), 0)
        take(size)
        return number

    entries = {}
    try:
        while count := take_long():
            if count < 0:
                take_long()  # the size of these entries
            for _ in range(abs(count)):
                key, value = take(take_long()), take(take_long())
                if key in (b"avro.schema", b"avro.codec"):
                    entries[key] = value
        marker = take(MARKER_BYTES)
        if b"avro.schema" not in entries:
            raise DamageError("it has no schema")
    except DamageError as error:
        raise header_error(file.info, error) from None
    codec = entries.get(b"avro.codec", b"null").decode(errors="replace")
    return Header(_shared(entries[b"avro.schema"]), codec, marker, at)


@lru_cache(maxsize=8)
def _shared(schema: bytes) -> bytes:
    """Returns one object for equal schemas, which a segment of many files then pickles once."""
    return schema


def guess_block_start(reader: ReadAhead, header: Header, start: int, stop: int) -> int:
    """Returns the first position of a range that follows the marker's bytes, or else `stop`."""
    at, step = max(start, header.size) - MARKER_BYTES, _LEAST_READ
    while at + MARKER_BYTES < stop:
        chunk = bytes(reader.read(at, at + step + MARKER_BYTES))
        if (found := chunk.find(header.marker)) >= 0:
            return at + found + MARKER_BYTES
        at += step
    return stop


def blocks_in(
    reader: ReadAhead, header: Header, start: int, stop: int, first_row: int
) -> Iterator[AvroBlock]:
    """Yields the blocks that start in a range, of which the first starts at `start`.

    It reads only forwards, also for a caller who reads each block's data. So a block is yielded
    before its marker is checked, and holds only once the next has been asked for.
    """
    file = reader.file
    while start < stop:
        try:
            head = reader.read(start, start + 2 * _LONG_BYTES)
            rows, at = _decode_long(head, 0)
            size, at = _decode_long(head, at)
            block = AvroBlock(start, start + at, start + at + size, rows, first_row)
            if size < 0 or not 0 <= rows <= _MOST_BLOCK_ROWS:
                raise DamageError("its row count or size is impossible")
            if block.stop > file.size:
                raise DamageError("the file ends before the block does")
            yield block
            if reader.read(block.data_stop, block.stop) != header.marker:
                raise DamageError("it does not end with the file's sync marker")
        except DamageError as error:
            file.check()
            raise damage_error(block_place(file.info, start, first_row), error) from None
        start, first_row = block.stop, first_row + rows


def block_place(file: FileInfo, start: int, first_row: int) -> str:
    """Names a block for an error. Users count rows from 1."""
    return f"{display_url(file.url)}, Avro block at byte {start:,} (from row {first_row + 1:,})"


def header_error(file: FileInfo, error: DamageError) -> DataError:
    return damage_error(f"{display_url(file.url)}, Avro header", error)


def damage_error(place: str, error: DamageError) -> DataError:
    return DataError(f"{place}: cannot be read ({error}). {COPY_ADVICE}")
