"""Sizes the reads of a pass over a dataset: large enough to be cheap, and bounded in bytes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.reader.records import ReadLimit, Records
from tfshard.schemas import Schema
from tfshard.schemas.encodings import inflated_row_bytes
from tfshard.schemas.layout import element_type
from tfshard.schemas.null_sizes import null_bytes
from tfshard.schemas.statistics import Statistics
from tfshard.storage.waiting import result_of

_LOCAL_BYTES, _LOCAL_RECORDS = 8 << 20, 1 << 14
_REMOTE_BYTES, _REMOTE_RECORDS = 16 << 20, 1 << 17
_GROWTH = 8
_LEEWAY = 2  # a read that is cut looks its records up again, so a small excess is let through


def read_bounded(
    read: Callable[[int, int], Block],
    start: int,
    stop: int,
    step: int,
    null_row_bytes: int,
    remote: bool,
) -> Iterator[tuple[int, Block]]:
    """Yields Blocks with their first positions. All but the last hold whole steps of records.

    The first is one step, so that it comes quickly. Each then tells how many records to ask for
    next. That is only a guess, so `read` should give no more of them than `read_limit` allows.
    """
    target, most = _REMOTE_BYTES if remote else _LOCAL_BYTES, most_records(null_row_bytes, remote)

    def blocks(position: int) -> Iterator[tuple[int, Block]]:
        count = step
        while position < stop and len(block := read(position, min(position + count, stop))):
            yield position, block
            position += len(block)
            count = min(most, _GROWTH * count, target * len(block) // block.nbytes)
            count = max(step, count - count % step)

    return _one_ahead(blocks(start)) if remote else blocks(start)


def head_of(records: Records, start: int, count: int, step: int) -> Iterator[tuple[Block, Schema]]:
    """Does `Records.head` for records that have one schema and can be read from any number on."""
    stop, limit = start + count, read_limit(1, remote=False)
    while len(block := records.block(start, min(stop, start + step), limit)):
        yield block, records.schema
        start += len(block)


def most_records(null_row_bytes: int, remote: bool) -> int:
    """Returns how many records a read may have, if decoding adds that many bytes to each."""
    target, most = (_REMOTE_BYTES, _REMOTE_RECORDS) if remote else (_LOCAL_BYTES, _LOCAL_RECORDS)
    return max(1, min(most, _LEEWAY * target // max(1, null_row_bytes)))


def read_limit(step: int, remote: bool) -> ReadLimit:
    """Returns a limit that cuts a read far above its target to a multiple of `step` records."""
    return partial(count_that_fits, _REMOTE_BYTES if remote else _LOCAL_BYTES, step)


def count_that_fits(target: int, step: int, sizes: Offsets) -> int:
    """Returns how many leading records make about `target` bytes: all, or a multiple of `step`."""
    if sizes.sum() <= _LEEWAY * target:
        return len(sizes)
    count = int(sizes.cumsum().searchsorted(target, "right"))
    return min(len(sizes), max(step, count - count % step))


def null_row_bytes(schema: Schema, statistics: Mapping[str, Statistics]) -> int:
    """Returns the bytes of a decoded row that its record does not show: nulls and zlib values."""
    total = inflated_row_bytes(schema)
    for feature in schema:
        figures = statistics.get(feature.name)
        if figures.nulls if figures else not feature.required:
            size = null_bytes(feature.type)
            if feature.tensor and feature.tensor.shape:  # a null becomes a masked row of this shape
                items = math.prod(extent or 0 for extent in feature.tensor.shape)
                size = max(size, items * null_bytes(element_type(feature.type)))
            total += size
    return total


def _one_ahead(items: Iterator[tuple[int, Block]]) -> Iterator[tuple[int, Block]]:
    """Fetches the next item while this one is in use."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1, "tfshard-ahead")
    try:
        item = next(items, None)
        while item is not None:
            ahead = pool.submit(next, items, None)
            yield item
            item = result_of(ahead)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
