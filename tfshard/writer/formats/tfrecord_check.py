"""Finds all that is wrong with a TFRecord shard's records and its index.

The shard is first read as any TFRecord reader would read it. If that meets damage and the index is
sound, the index then names every damaged record, which a reader that has lost its place cannot.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import MAX_RECORD_BYTES, Block, RecordError
from tfshard.codec.block import FRAME_BYTES
from tfshard.codec.buffers import allocate
from tfshard.errors import NotFoundError
from tfshard.format.index import BadIndexError, entry_checks
from tfshard.format.manifest import Shard
from tfshard.reader.shard_reader import ShardReader
from tfshard.storage import File
from tfshard.storage.urls import display_url
from tfshard.tfrecord.compressed import UnreadableError
from tfshard.tfrecord.stream import BLOCK_BYTES, Damage, RecordPlace, read_placed

_ENTRIES_AT_ONCE = 1 << 16
_OTHER_RECORD = "this is not the record that was indexed"


def index_problems(reader: ShardReader, quick: bool) -> list[str]:
    """Returns what is wrong with a shard's index. A `quick` check reads only its header."""
    try:
        _ = reader.header
        if not quick:
            reader.check_index()
    except NotFoundError:
        return [f"{display_url(reader.index_url)}: this index is missing."]
    except BadIndexError as error:
        return [f"{error}."]
    return []


def check_records(file: File, shard: Shard, reader: ShardReader | None) -> list[str]:
    """Returns the problems of a shard's records. `reader` has its index, if that is sound."""
    problems: list[str] = []
    records = offset = 0
    addressable = reader is not None and file.size == shard.bytes and not reader.is_streamed
    for place, item in read_placed(file, shard.compression, lenient=True):
        if isinstance(item, Damage):
            problems.append(str(item))
        else:
            records, offset = place.record + len(item), place.offset + item.nbytes
            # Once the file has strayed from its index, every later record would differ too.
            if reader and not problems and (row := _first_mismatch(reader, place, item)) >= 0:
                at = place.offset + int(item.offsets[row])
                mismatch = RecordPlace(file.url, place.record + row, at, shard.compression)
                problems.append(f"{mismatch}: {_OTHER_RECORD}.")
        if problems and reader and addressable:
            if listed := list(_damage_lines(reader)):
                return listed
            addressable = False
    if not problems and records != shard.records:
        end = RecordPlace(file.url, records, offset, shard.compression)
        problems.append(f"{end}: the file ends here, but should hold {shard.records:,} records.")
    if reader and not problems and offset != reader.header.stream_bytes:
        problems.append(
            f"{display_url(reader.index_url)}: its header gives the records a wrong size."
        )
    if reader and not problems and reader.header.flush_bytes:
        # Only entering at each flush point shows that it is one.
        blame = f"{display_url(reader.index_url)}: a flush point is wrong, so this cannot be read: "
        problems += [blame + line for line in _damage_lines(reader)]
    return problems


def _first_mismatch(reader: ShardReader, place: RecordPlace, block: Block) -> int:
    """Returns the first row of a block that is not what the index says, or else -1."""
    count = max(0, min(len(block), reader.shard.records - place.record))
    entries = reader.entries(place.record, place.record + count + 1)
    offsets = entries["offset"].astype(np.int64) - place.offset
    numbers = np.arange(place.record, place.record + count)
    checks = entry_checks(block.payload_crcs()[:count], numbers, reader.shard.crc32c)
    bad = checks != entries["check"][:-1]
    bad |= (offsets[:-1] != block.offsets[:count]) | (offsets[1:] != block.offsets[1 : count + 1])
    return int(bad.argmax()) if bad.any() else count if count < len(block) else -1


def _damage_lines(reader: ShardReader) -> Iterator[str]:
    """Yields one line for each run of consecutive damaged records."""

    def line(first: int, last: int, reason: str) -> str:
        more = f"; all records up to {last:,} are damaged too" if last > first else ""
        return f"{reader.place(first)}: {reason}{more}."

    run = None
    for record, reason in _damaged_records(reader):
        if run and record == run[1] + 1:
            run = run[0], record, run[2]
            continue
        if run:
            yield line(*run)
        run = record, record, reason
    if run:
        yield line(*run)


def _damaged_records(reader: ShardReader) -> Iterator[tuple[int, str]]:
    """Yields the number of each damaged record with the reason, reading through the index."""
    for first in range(0, reader.shard.records, _ENTRIES_AT_ONCE):
        last = min(first + _ENTRIES_AT_ONCE, reader.shard.records)
        entries = reader.entries(first, last + 1)
        offsets = entries["offset"].astype(np.int64)
        inside = offsets.min() >= 0 and offsets.max() <= reader.header.stream_bytes
        sizes = np.diff(offsets) - FRAME_BYTES
        if not inside or sizes.min() < 0 or sizes.max() > MAX_RECORD_BYTES:
            raise BadIndexError(
                f"{display_url(reader.index_url)}: the index holds impossible offsets."
            )
        start = 0
        while start < last - first:
            fitting = int(np.searchsorted(offsets, offsets[start] + BLOCK_BYTES, "right")) - 1
            stop = max(start + 1, fitting)
            yield from _damaged_among(reader, first + start, entries[start : stop + 1])
            start = stop


def _damaged_among(
    reader: ShardReader, first: int, entries: NDArray[np.void]
) -> Iterator[tuple[int, str]]:
    """Yields the damaged records of `entries`, halving any range that does not inflate."""
    offsets, count = entries["offset"].astype(np.int64), len(entries) - 1
    block = Block(allocate(int(offsets[-1] - offsets[0])), offsets - offsets[0])
    try:
        reader.read(offsets[:1], offsets[-1:], block.data, block.offsets[:1])
    except UnreadableError as error:
        if count == 1:
            yield first, error.reason
        else:
            yield from _damaged_among(reader, first, entries[: count // 2 + 1])
            yield from _damaged_among(reader, first + count // 2, entries[count // 2 :])
        return
    checks = entry_checks(block.payload_crcs(), first + np.arange(count), reader.shard.crc32c)
    mismatches = np.flatnonzero(checks != entries["check"][:-1]).tolist()
    reasons, row = dict.fromkeys(mismatches, _OTHER_RECORD), 0
    while row < count:
        stop = min(count, row + 256)
        try:
            block.slice(row, stop).check()
            row = stop
        except RecordError as error:
            reasons[row + error.row] = error.reason
            row += error.row + 1
    yield from ((first + row, reasons[row]) for row in sorted(reasons))
