"""Runs: staging files of finished records, which are also the checkpoints of a rerun.

A Run is its parts, then a footer that describes them. A part is its records, then where each one
ends, then each one's shuffle key if it has one. Asides may lie between the parts.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tfshard import storage
from tfshard.codec import Block, RecordError, crc32c
from tfshard.codec.buffers import Bytes, Flags, Offsets, allocate, offsets_from
from tfshard.codec.keys import Keys
from tfshard.errors import ChangedError, NotFoundError, StorageError
from tfshard.format.manifest import Shard
from tfshard.storage import Store, Writer
from tfshard.storage.urls import display_url
from tfshard.storage.waiting import map_reads
from tfshard.tfrecord.open_files import gather
from tfshard.writer.asides import EDGE_BYTES, Aside, write_aside
from tfshard.writer.commit import Attempt
from tfshard.writer.summary import SegmentSummary

T = TypeVar("T")

CHUNK_BYTES = 2 << 20  # stays in the processor's cache between reading, checking and writing
_REMOTE_CHUNK_BYTES = 16 << 20
_PART_BYTES = 64 << 20
_READ_TRIES = 5  # a step that runs twice may replace a Run by an equal one while it is being read
_TRAILER = struct.Struct("<QI")  # the footer's size and CRC32C


class PartMask(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Says which of a part's staged records count. RunFolder passes over the others."""

    bits: Aside  # one for each
    size: int  # of all that are staged
    records: int


class RunPart(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Consecutive records of one split and shuffle bucket."""

    run: str
    start: int
    size: int
    records: int
    split: str
    depth: int | None  # leading key bits that its records share; None without keys
    bucket: int  # those bits
    crc: int  # of the ends and keys; the records have their own
    mask: PartMask | None = None  # then `size` and `records` are of those that count

    def unmasked(self) -> "RunPart":
        if (mask := self.mask) is None:
            return self
        return msgspec.structs.replace(self, size=mask.size, records=mask.records, mask=None)


def write_mask(out: Writer, file: str, part: RunPart, offsets: Offsets, kept: Flags) -> RunPart:
    """Returns a part of just the `kept` records, and writes its mask. It has no shuffle keys."""
    if kept.all():
        return part
    mask = PartMask(write_aside(out, file, [np.packbits(kept).data]), part.size, part.records)
    size, records = int(np.diff(offsets)[kept].sum()), int(kept.sum())
    return msgspec.structs.replace(part, size=size, records=records, mask=mask)


def in_record_order(parts: Iterable[RunPart]) -> list[RunPart]:
    """Sorts parts by their Runs' names, which follow the input or the shuffle's keys."""
    return sorted(parts, key=lambda part: (part.run, part.start))


class Run(msgspec.Struct, frozen=True, array_like=True):
    """A staging file. Its footer lists all else that its task made, so that a rerun reuses that.

    The footer is an array. A build that expects other fields would take their defaults from a map,
    and so lose the summaries.
    """

    name: str
    parts: tuple[RunPart, ...]
    summaries: tuple[SegmentSummary, ...]  # none for the Runs that a shuffle makes of others
    shards: tuple[Shard, ...]  # those that the task wrote without staging
    reused: bool = False
    asides: tuple[Aside, ...] = ()


class DamagedRunError(StorageError):
    """A Run fails its checksums."""


@dataclass
class _OpenPart:
    start: int
    group: tuple[str, int]  # its split and bucket
    sizes: list[NDArray[np.int64]] = field(default_factory=list)
    keys: list[Keys] = field(default_factory=list)


class RunWriter:
    """Writes a Run, keeping each split's order. With `depth`, it sorts records into buckets."""

    def __init__(self, out: Writer, name: str, depth: int | None = None, gather: bool = False):
        self._out, self._name, self._depth = out, name, depth
        # Records for several parts wait in memory, or each batch would make tiny parts.
        self._gather = gather or bool(depth)
        self._waiting: dict[tuple[str, int], list[tuple[Block, Keys | None]]] = {}
        self._waiting_bytes = 0
        self._open: _OpenPart | None = None
        self._parts: list[RunPart] = []
        self._asides: list[Aside] = []

    def add(self, split: str, block: Block, keys: Keys | None = None) -> None:
        """Adds records of one split, with their shuffle keys if the job shuffles."""
        if not len(block):
            return
        if keys is not None and self._depth:
            buckets = keys >> np.uint64(64 - self._depth)
            # Only the last 8 bits differ within one Run, and NumPy sorts bytes in linear time.
            order = np.argsort(buckets.astype(np.uint8), kind="stable")
            block, keys, buckets = block.take(order), keys[order], buckets[order]
            edges = [0, *(np.flatnonzero(np.diff(buckets)) + 1).tolist(), len(block)]
            for start, stop in pairwise(edges):
                waiting = self._waiting.setdefault((split, int(buckets[start])), [])
                waiting.append((block.slice(start, stop), keys[start:stop]))
        else:
            self._waiting.setdefault((split, 0), []).append((block, keys))
        self._waiting_bytes += block.nbytes + 16 * len(block)
        if not self._gather or self._waiting_bytes >= _PART_BYTES:
            self._flush()

    def add_aside(self, sections: Iterable[bytes | memoryview]) -> None:
        """Writes an Aside, after the parts of all records so far."""
        self._flush()
        self._close_part()
        self._asides.append(write_aside(self._out, self._name, sections))

    def finish(self, summaries: Iterable[SegmentSummary] = (), shards: Iterable[Shard] = ()) -> Run:
        """Writes the waiting records and the footer."""
        self._flush()
        self._close_part()
        asides = tuple(self._asides)
        run = Run(self._name, tuple(self._parts), tuple(summaries), tuple(shards), asides=asides)
        footer = msgspec.msgpack.encode(run)
        self._out.write(footer + _TRAILER.pack(len(footer), crc32c(footer)))
        return run

    def _flush(self) -> None:
        """Writes the waiting records, in a new part for each split and bucket."""
        for group, waiting in self._waiting.items():
            part = self._open
            if part is None or part.group != group or self._out.size - part.start >= _PART_BYTES:
                self._close_part()
                part = self._open = _OpenPart(self._out.size, group)
            blocks = [block for block, _ in waiting]
            for block in [Block.concat(blocks)] if self._depth else blocks:
                self._out.write(block.data.data)
                part.sizes.append(np.diff(block.offsets))
            part.keys += [keys for _, keys in waiting if keys is not None]
        self._waiting, self._waiting_bytes = {}, 0

    def _close_part(self) -> None:
        if part := self._open:
            ends = np.cumsum(np.concatenate(part.sizes))
            tail = b"".join(array.tobytes() for array in (ends, *part.keys))
            self._out.write(tail)
            split, bucket = part.group
            size, crc = int(ends[-1]), crc32c(tail)
            self._parts.append(
                RunPart(self._name, part.start, size, len(ends), split, self._depth, bucket, crc)
            )
        self._open = None


@dataclass(frozen=True)
class RunFolder:
    """Makes and reads the Runs in one staging folder."""

    store: Store
    folder: str

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        return cls(attempt.store, attempt.staging)

    def url(self, name: str) -> str:
        return storage.join(self.folder, name)

    def make(
        self, name: str, write: Callable[[Writer], Run], is_usable: Callable[[Run], bool] = bool
    ) -> Run:
        """Returns the Run that an earlier try finished if it is sound, or else writes it."""
        if (run := self._read_finished(name)) and is_usable(run):
            return msgspec.structs.replace(run, reused=True)
        with self.store.create(self.url(name), durable=False) as out:
            out.checksum_with(crc32c)  # an upload has one
            return write(out)

    def _read_finished(self, name: str) -> Run | None:
        """Returns the Run of this name, if it is there and every byte passes its checksum."""
        info = self.store.stat(self.url(name))
        if info is None or info.size < _TRAILER.size:
            return None
        try:
            end = info.size - _TRAILER.size
            size, crc = _TRAILER.unpack(self.read(name, end, info.size))
            footer = self.read(name, end - size, end) if 0 < size <= min(end, 1 << 30) else b""
            if not footer or crc32c(footer) != crc:
                return None
            run = msgspec.msgpack.decode(footer, type=Run)
            # A Run is not fsynced, so after a crash any byte of it may be wrong.
            for part in run.parts:
                for _block in self.blocks(part, 0, part.records):
                    pass
            if any(crc32c(self.read(name, a.start, a.stop)) != a.crc for a in run.asides):
                return None
        except (DamagedRunError, ChangedError, NotFoundError, msgspec.DecodeError):
            return None
        return run

    def read(self, name: str, start: int, stop: int) -> bytes:
        """Returns a range of a staging file."""
        data = memoryview(bytearray(stop - start))
        self._fill(name, start, data)
        return data.tobytes()

    def sections(self, aside: Aside, first: int, stop: int) -> Bytes:
        """Reads a range of an Aside's sections, and checks them."""
        edges = np.empty((stop - first + 1, 2), np.int64)
        table = aside.start + aside.size
        self._fill(aside.file, table + first * EDGE_BYTES, edges.data.cast("B"))
        (start, crc_before), (end, crc_after) = edges[[0, -1]].tolist()
        if 0 <= start <= end <= aside.size and 0 <= crc_before < 2**32:
            data = allocate(end - start)
            if len(data):
                self._fill(aside.file, aside.start + start, data.data)
            if crc32c(data, crc_before) == crc_after:
                return data
        raise self.damaged(aside.file, "a part of it fails its checksum")

    def offsets(self, part: RunPart) -> NDArray[np.int64]:
        """Returns where each of a part's records starts, and where the last ends."""
        offsets = self._offsets_and_keys(part.unmasked())[0]
        return offsets_from(np.diff(offsets)[self._kept_by(part.mask)]) if part.mask else offsets

    def blocks(self, part: RunPart, first: int, stop: int) -> Iterator[Block]:
        """Streams a range of a part's records, and checks them."""
        if first >= stop:
            return
        offsets = self.offsets(part.unmasked())
        kept = self._kept_by(part.mask) if part.mask else None
        if kept is not None:
            first, last = np.flatnonzero(kept)[[first, stop - 1]].tolist()
            stop = last + 1
        for rows in record_chunks(offsets, first, stop, self._chunk_bytes):
            if kept is None or kept[rows].any():
                block = self._read_block(part, offsets, rows.start, rows.stop)
                yield self._checked(part, block if kept is None else block.filter(kept[rows]))

    def pieces(self, part: RunPart, edges: Offsets) -> Iterator[tuple[Block, Keys]]:
        """Streams a part that has no mask, cut at these records, with any keys. None is checked."""
        offsets, keys = self._offsets_and_keys(part)
        for some in record_chunks(offsets[edges], 0, len(edges) - 1, self._chunk_bytes):
            own = edges[some.start : some.stop + 1].tolist()
            block = self._read_block(part, offsets, own[0], own[-1])
            for start, stop in pairwise(own):
                yield block.slice(start - own[0], stop - own[0]), keys[start:stop]

    def take(self, part: RunPart, rows: NDArray[np.int64]) -> Block:
        """Reads the records at some ascending places in a part, and checks them."""
        offsets = self.offsets(part.unmasked()) + part.start
        rows = np.flatnonzero(self._kept_by(part.mask))[rows] if part.mask else rows
        starts, stops = offsets[rows], offsets[rows + 1]
        own = offsets_from(stops - starts)
        block = Block(allocate(int(own[-1])), own)

        def read() -> None:
            with self.store.open(self.url(part.run)) as file:
                gather(file, starts, stops, block.data, own[:-1])

        _read_again_if_replaced(read)
        return self._checked(part, block)

    def load(self, parts: Sequence[RunPart]) -> tuple[Block, Keys]:
        """Reads whole parts into one Block, with their keys. The records are not checked yet."""
        assert not any(part.mask for part in parts)  # a part with keys has none
        starts = np.cumsum([0, *(part.size for part in parts)])
        data = allocate(int(starts[-1]))

        def load_one(number: int) -> tuple[NDArray[np.int64], Keys]:
            part, start = parts[number], starts[number]
            # One read for both, because a large shuffle has millions of small parts.
            tail = _empty_tail(part)
            self._fill(part.run, part.start, data[start : start + part.size].data, tail)
            ends, keys = self._ends_and_keys(part, tail)
            return ends + start, keys

        threads = 1 if storage.is_local(self.folder) else 16
        ends, keys = zip(*map_reads(load_one, range(len(parts)), threads), strict=True)
        return Block(data, np.concatenate([[0], *ends])), np.concatenate(keys)

    @property
    def _chunk_bytes(self) -> int:
        return CHUNK_BYTES if storage.is_local(self.folder) else _REMOTE_CHUNK_BYTES

    def _offsets_and_keys(self, part: RunPart) -> tuple[Offsets, Keys]:
        tail = _empty_tail(part)
        self._fill(part.run, part.start + part.size, tail)
        ends, keys = self._ends_and_keys(part, tail)
        return np.concatenate([[0], ends]), keys

    def _kept_by(self, mask: PartMask) -> Flags:
        return np.unpackbits(self.sections(mask.bits, 0, 1), count=mask.records).view(np.bool_)

    def _read_block(self, part: RunPart, offsets: Offsets, first: int, stop: int) -> Block:
        own = offsets[first : stop + 1]
        block = Block(allocate(int(own[-1] - own[0])), own - own[0])
        self._fill(part.run, part.start + int(own[0]), block.data.data)
        return block

    def _fill(self, name: str, start: int, *buffers: memoryview) -> None:
        """Fills the buffers in turn with a staging file's bytes from `start` on.

        No version is pinned, which would cost a request: any version of a Run is as good as
        another, and its checksums catch one that is not.
        """
        read = partial(self.store.read_range_into, self.url(name), start, *buffers)
        if _read_again_if_replaced(read) < sum(map(len, buffers)):
            raise self.damaged(name, "it is cut short")

    def _checked(self, part: RunPart, block: Block) -> Block:
        try:
            block.check()
        except RecordError as error:
            raise self.damaged(part.run, error.reason) from None
        return block

    def _ends_and_keys(self, part: RunPart, tail: memoryview) -> tuple[NDArray[np.int64], Keys]:
        if crc32c(tail) != part.crc:
            raise self.damaged(part.run, "its offsets fail their checksum")
        ends = np.frombuffer(tail, np.int64, part.records)
        return ends, np.frombuffer(tail, np.uint64)[part.records :]

    def damaged(self, name: str, reason: str) -> DamagedRunError:
        """Returns the error for a staging file that fails a check."""
        url = display_url(self.url(name))
        return DamagedRunError(
            f"{url}: this staging file is damaged ({reason}). Run the job again."
        )


def _read_again_if_replaced(read: Callable[[], T]) -> T:
    for _ in range(_READ_TRIES - 1):
        with suppress(ChangedError):
            return read()
    return read()


def _empty_tail(part: RunPart) -> memoryview:
    """Returns room for what follows a part's records: their ends, and their keys if any."""
    return memoryview(bytearray(part.records * (8 if part.depth is None else 16)))


def record_chunks(offsets: NDArray[np.int64], first: int, stop: int, size: int) -> Iterator[slice]:
    """Yields ranges of records that take at most `size` bytes, or hold just one record."""
    while first < stop:
        end = int(np.searchsorted(offsets, offsets[first] + size, "right")) - 1
        end = min(max(end, first + 1), stop)
        yield slice(first, end)
        first = end
