"""Reads any TFRecord file from front to back, without an index and in bounded memory."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfshard.codec import Block, scan
from tfshard.codec.block import FRAME_BYTES, HEADER_BYTES
from tfshard.codec.compression import InflateError
from tfshard.errors import DataError
from tfshard.format.manifest import Compression
from tfshard.storage import File
from tfshard.storage.urls import display_url
from tfshard.tfrecord import sniff
from tfshard.tfrecord.inflate import inflate
from tfshard.tfrecord.resync import next_record
from tfshard.tfrecord.sniff import HEAD_BYTES

BLOCK_BYTES = 4 << 20

_RESTORE = "Restore the file, or save its intact records with tfshard convert --max-bad-rows N."
_NOT_RECORDS = (
    "If it holds a table, make a dataset of it with tfshard convert and its --format. "
    "If it should hold records, decompress or restore it, or leave it out."
)


@dataclass(frozen=True)
class RecordPlace:
    """Where a record starts. Records count from 0, as `ds[i]` does."""

    url: str
    record: int
    offset: int
    compression: Compression = "none"

    def after(self, records: int, size: int) -> "RecordPlace":
        return RecordPlace(self.url, self.record + records, self.offset + size, self.compression)

    @property
    def within_file(self) -> str:
        inflated = "" if self.compression == "none" else " once decompressed"
        return f"record {self.record:,}, byte {self.offset:,}{inflated}"

    def __str__(self) -> str:
        return f"{display_url(self.url)}, {self.within_file}"


@dataclass(frozen=True)
class Damage:
    """A range of a file's bytes that holds no intact record. It counts as one record."""

    place: RecordPlace
    reason: str
    advice: str = _RESTORE
    resume: int | None = None  # where the records go on, if they can be followed further

    @property
    def summary(self) -> str:
        """The reason, and how much is lost."""
        if self.resume is None:
            return f"{self.reason}; nothing after it can be read"
        return f"{self.reason}; {self.resume - self.place.offset:,} bytes are unusable"

    def __str__(self) -> str:
        return f"{self.place}: {self.summary}."


_PlacedItems = Iterator[tuple[RecordPlace, Block | Damage]]


def compression_of(file: File) -> Compression:
    """Returns a file's compression, going by its first bytes."""
    if sniff.starts_with_header(file.read(0, HEADER_BYTES)):
        return "none"
    return sniff.compression_of(read_head(file))


def read_head(file: File) -> bytes:
    """Returns a file's first bytes. If a cache's copy shows no records, it asks the original."""
    head, original = file.read(0, HEAD_BYTES), file.bypassing_cache()
    return original.read(0, HEAD_BYTES) if original and not sniff.is_tfrecord(head) else head


def read_blocks(
    file: File,
    compression: Compression | None = None,
    *,
    start: int = 0,
    stop: int | None = None,
    first_record: int = 0,
    block_bytes: int = BLOCK_BYTES,
) -> Generator[Block, None, None]:
    """Yields checked Blocks, none empty. Damage is a DataError, after the records before it.

    `start` and `stop` are for plain files: the records that start in that range of bytes.
    """
    for _, item in read_placed(
        file,
        compression,
        start=start,
        stop=stop,
        first_record=first_record,
        block_bytes=block_bytes,
    ):
        assert isinstance(item, Block)
        yield item


def read_placed(
    file: File,
    compression: Compression | None = None,
    *,
    start: int = 0,
    stop: int | None = None,
    first_record: int = 0,
    block_bytes: int = BLOCK_BYTES,
    lenient: bool = False,
) -> Generator[tuple[RecordPlace, Block | Damage], None, None]:
    """As `read_blocks`, with each Block's place. If `lenient`, damage is yielded, not raised.

    A plain file is then read on from its next intact record; a compressed one only for as long
    as it inflates and its records' lengths are sound.
    """
    place = RecordPlace(file.url, first_record, start, compression or compression_of(file))
    stop = file.size if stop is None else min(stop, file.size)

    def read(file: File, first: RecordPlace) -> _PlacedItems:
        if first.compression == "none":
            return _read_plain(file, first, stop, block_bytes, lenient)
        return _from(first, _read_compressed(file, place, block_bytes))

    for at, item in _doubting_cache(read, file, place):
        if isinstance(item, Damage) and not lenient:
            raise DataError(f"{at}: {item.reason}. {item.advice}")
        yield at, item


def _doubting_cache(
    read: Callable[[File, RecordPlace], _PlacedItems], file: File, place: RecordPlace
) -> _PlacedItems:
    """Yields what `read` does. At damage in a cached file, it goes on in the original."""
    for at, item in read(file, place):
        if isinstance(item, Damage) and (original := file.bypassing_cache()):
            yield from read(original, at)
            return
        yield at, item


def _from(first: RecordPlace, items: _PlacedItems) -> _PlacedItems:
    """Leaves out the intact records before a place."""
    for place, item in items:
        if place.offset >= first.offset or isinstance(item, Damage):
            yield place, item
        elif (skip := first.record - place.record) < len(item):
            yield first, item.slice(skip, len(item))


def _read_plain(
    file: File, place: RecordPlace, stop: int, size: int, lenient: bool
) -> _PlacedItems:
    previous = None
    while True:
        try:
            for block in _plain_blocks(file, place.offset, stop, size):
                yield place, block
                previous = place.offset + int(block.offsets[-2])
                place = place.after(len(block), block.nbytes)
            return
        except _BadRecord as error:
            damage = _explain(file, place, str(error))
        resume = next_record(file, place.offset, previous) if lenient else file.size
        yield place, replace(damage, resume=resume)
        place = place.after(1, resume - place.offset)
        size = min(size, 256 << 10)  # damage clusters, and each fault wastes the rest of a read


class _BadRecord(Exception):
    """The next record cannot be read. The message says why."""


def _plain_blocks(file: File, position: int, stop: int, size: int) -> Iterator[Block]:
    rest, needed = np.empty(0, np.uint8), 0
    while position < stop:
        left, needed = file.size - position, needed or HEADER_BYTES
        if needed > left:  # before anything of that size is allocated
            raise _BadRecord(_cut_short(left, needed))
        buffer = np.empty(max(needed, min(size, stop - position)), np.uint8)
        buffer[: len(rest)] = rest
        filled = len(rest) + file.read_into(position + len(rest), buffer[len(rest) :].data)
        if filled < len(buffer):
            file.check()
            raise _BadRecord(_cut_short(filled, needed))
        found = scan(buffer)
        if len(found.block):
            yield found.block
        position += found.block.nbytes
        if found.fault and position < stop:
            raise _BadRecord(found.fault)
        rest, needed = buffer[found.block.nbytes :], found.needed


def _read_compressed(file: File, place: RecordPlace, size: int) -> _PlacedItems:
    # A record's bytes are gathered as they arrive: its header alone never sizes an allocation.
    chunks = inflate(file, place.compression, size)
    rest, needed, ended, reason = memoryview(b""), 0, False, None
    while not ended:
        parts, held = [rest], len(rest)
        try:
            while held < max(size, needed, HEADER_BYTES):
                parts.append(memoryview(next(chunks)))
                held += len(parts[-1])
        except StopIteration:
            ended = True
        except InflateError as error:
            ended, reason = True, str(error)
        rest = memoryview(b"".join(parts))
        del parts
        while True:
            block, fault, needed = scan(rest)
            if len(block):
                yield place, block
                place, rest = place.after(len(block), block.nbytes), rest[block.nbytes :]
            if not fault:
                break
            skip = FRAME_BYTES + int.from_bytes(rest[:8], "little")
            if skip > len(rest) or not sniff.starts_with_header(bytes(rest[:HEADER_BYTES])):
                yield place, _explain(file, place, fault)
                return
            yield place, Damage(place, fault, resume=place.offset + skip)
            place, rest = place.after(1, skip), rest[skip:]
    if reason or rest:
        yield place, _explain(file, place, reason or _cut_short(len(rest), needed or HEADER_BYTES))


def _cut_short(left: int, needed: int) -> str:
    whole = "the record's header" if needed == HEADER_BYTES else f"a record of {needed:,}"
    return f"the file is cut short: it ends {left:,} bytes into {whole}"


def _explain(file: File, place: RecordPlace, reason: str) -> Damage:
    """Returns the Damage at a place. At byte 0, the file may well be of another kind."""
    if place.offset == 0:
        head = file.read(0, HEAD_BYTES)
        if sniff.is_compressed_twice(head):
            return Damage(place, "the file is compressed twice", "Decompress it once.")
        if kind := sniff.foreign_kind(head):
            advice = sniff.advice_for(kind) or _NOT_RECORDS
            return Damage(place, f"expected TFRecord data, found {kind}", advice)
        if not sniff.is_tfrecord(head):
            reason = f"this is no TFRecord file, or its start is damaged ({reason})"
    return Damage(place, reason)
