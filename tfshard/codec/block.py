"""Block: many framed records in one buffer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import (
    Bytes,
    Flags,
    Offsets,
    allocate,
    byte_ranges,
    int64s,
    large_binary_array,
    offsets_from,
    validity_of,
)
from tfshard.errors import DataError, RowFault, RowsError

MAX_RECORD_BYTES = 2**31 - 1  # of a payload: protobuf refuses a larger message

RECORD_KINDS = {"example": 0, "sequence": 1, "raw": 2}  # the same numbers as in core/frame.h

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES


class RecordError(DataError):
    """One record of a Block is damaged or breaks the schema. The caller adds the file's name."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row = row
        self.reason = reason

    def __str__(self) -> str:
        return f"record {self.row:,} of the block: {self.reason}."


@dataclass(frozen=True, eq=False)
class Block:
    """Framed records that fill one buffer. Record i is `data[offsets[i]:offsets[i + 1]]`."""

    data: Bytes
    offsets: Offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return len(self.data)

    @staticmethod
    def empty() -> "Block":
        return Block(np.zeros(0, np.uint8), np.zeros(1, np.int64))

    @staticmethod
    def concat(blocks: Iterable["Block"]) -> "Block":
        parts = [block for block in blocks if len(block)]
        if len(parts) < 2:
            return parts[0] if parts else Block.empty()
        offsets = offsets_from(np.concatenate([np.diff(part.offsets) for part in parts]))
        data = np.concatenate([part.data for part in parts], out=allocate(int(offsets[-1])))
        return Block(data, offsets)

    @staticmethod
    def frame(payloads: pa.Array | Sequence[bytes]) -> "Block":
        """Frames each payload as a record. Raises RowsError for any that is null or too large."""
        faults = []
        if isinstance(payloads, pa.ChunkedArray):
            payloads = payloads.combine_chunks()
        if isinstance(payloads, pa.Array):
            source, starts, stops = byte_ranges(payloads)
            if (valid := validity_of(payloads)) is not None:
                reason = "expected the bytes of a record, found null"
                faults = [RowFault(row, None, reason) for row in np.flatnonzero(~valid).tolist()]
        else:
            bounds = offsets_from(np.fromiter(map(len, payloads), np.int64, len(payloads)))
            source, starts, stops = b"".join(payloads), bounds[:-1], bounds[1:]
        if faults:
            faults += oversized(offsets_from(stops - starts + FRAME_BYTES))
            raise RowsError(sorted(faults, key=lambda fault: fault.row))
        return Block.frame_ranges(source, starts, stops)

    @staticmethod
    def frame_ranges(source: Any, starts: Offsets, stops: Offsets, padding: int = 0) -> "Block":
        """Frames each range of a buffer's bytes, followed by `padding` zeros, as `frame` does."""
        offsets = offsets_from(stops - starts + (FRAME_BYTES + padding))
        if faults := oversized(offsets):
            raise RowsError(faults)
        data = allocate(int(offsets[-1]))
        _core.copy_ranges(source, starts, stops, data, offsets[:-1] + HEADER_BYTES)
        for back in range(1, padding + 1):
            data[offsets[1:] - (FOOTER_BYTES + back)] = 0
        _core.seal(data, offsets)
        return Block(data, offsets)

    def slice(self, start: int, stop: int) -> "Block":
        """Returns records `start` to `stop`, clipped as Python's slices are, without a copy."""
        start, stop, _ = slice(start, stop).indices(len(self))
        offsets = self.offsets[start : max(start, stop) + 1]
        return Block(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, indices: ArrayLike) -> "Block":
        rows = int64s(indices)
        return Block(*self._gather(self.offsets[:-1][rows], self.offsets[1:][rows]))

    def filter(self, kept: Flags) -> "Block":
        """Returns the records that are flagged. Unlike `take`, it copies neighbours at once."""
        if kept.all():
            return self
        edges = self.offsets[np.flatnonzero(np.diff(kept, prepend=False, append=False))]
        data, _ = self._gather(edges[::2], edges[1::2])
        return Block(data, offsets_from(np.diff(self.offsets)[kept]))

    def record(self, row: int) -> bytes:
        """Returns one record's payload."""
        start, stop = self.offsets[:-1][row], self.offsets[1:][row]
        return self.data[start + HEADER_BYTES : stop - FOOTER_BYTES].tobytes()

    def payloads(self) -> pa.LargeBinaryArray:
        starts, stops = self.offsets[:-1] + HEADER_BYTES, self.offsets[1:] - FOOTER_BYTES
        data, offsets = self._gather(starts, stops)
        return large_binary_array(data, offsets)

    def payload_crcs(self) -> NDArray[np.uint32]:
        """Returns the masked CRC that each record stores for its payload."""
        stops = int64s(self.offsets[1:])
        crcs = np.empty(len(self), np.uint32)
        targets = np.arange(0, crcs.nbytes, FOOTER_BYTES, dtype=np.int64)
        _core.copy_ranges(self.data, stops - FOOTER_BYTES, stops, crcs, targets)
        return crcs

    def check(self) -> None:
        """Checks every record's length and both of its CRCs. Raises RecordError."""
        if damage := _core.check(self.data, int64s(self.offsets)):
            raise RecordError(*damage)

    def _gather(self, starts: Offsets, stops: Offsets) -> tuple[Bytes, Offsets]:
        offsets = offsets_from(stops - starts)
        data = allocate(int(offsets[-1]))
        _core.copy_ranges(self.data, int64s(starts), int64s(stops), data, offsets[:-1])
        return data, offsets


def oversized(offsets: Offsets) -> list[RowFault]:
    """Returns a RowFault for each record that would be larger than protobuf allows."""
    if offsets[-1] <= MAX_RECORD_BYTES:
        return []
    sizes = np.diff(offsets) - FRAME_BYTES
    return [
        RowFault(row, None, f"its record would take {sizes[row]:,} bytes, past the limit of 2 GiB")
        for row in np.flatnonzero(sizes > MAX_RECORD_BYTES).tolist()
    ]


class BlockScan(NamedTuple):
    """The whole, sound records at the start of a buffer, and what follows them."""

    block: Block
    fault: str | None  # why the next record is damaged
    needed: int  # the next record's whole size, if it is cut short after a sound header; else 0


def scan(buffer: Any) -> BlockScan:
    """Finds and checks the leading records of any contiguous buffer, without copying them."""
    data = np.frombuffer(buffer, np.uint8)
    offsets = allocate(8 * (len(data) // FRAME_BYTES + 1)).view(np.int64)
    offsets[0] = 0
    count, fault, needed = _core.scan(data, offsets[1:])
    return BlockScan(Block(data[: offsets[count]], offsets[: count + 1].copy()), fault, needed)


def find_header(buffer: Any, start: int = 0) -> int:
    """Returns the first position from `start` whose 12 bytes are a sound header, or -1.

    A payload may hold such bytes too, so this is only a guess at where a record starts.
    """
    return _core.find_header(buffer, start)
