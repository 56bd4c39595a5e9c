"""Reads the windows of an epoch's plan, each while the one before it is in use."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import groupby, starmap
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import Offsets
from tfshard.codec.heap import keep_freed_memory
from tfshard.cores import core_count
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.loose_block import AnyBlock, LooseBlock
from tfshard.reader.read_ahead import NumberedBlocks, decode_ahead, with_numbers
from tfshard.reader.record_ranges import count_that_fits
from tfshard.reader.values.scalars import MixedBatch
from tfshard.reader.views.view import loose_block_of
from tfshard.storage.waiting import results_of

_READS_AT_ONCE = 16
# Small batches are decoded together, which spreads the cost of each column.
_DECODED_RECORDS, _DECODED_BYTES = 2048, 2 << 20

ReadRange = Callable[[int, int], AnyBlock]  # gives fewer records if the window is too large to hold


class Window(Protocol):
    """Batches whose records are read and held together."""

    @property
    def count(self) -> int:
        """How many records are held."""

    @property
    def cuts(self) -> Offsets:
        """Where in `order()` each batch starts, and the last one ends."""

    @property
    def most_bytes(self) -> float:
        """If its records take more, it is not to be held whole."""

    def numbers(self) -> Offsets:
        """Returns the numbers of the records that are held."""

    def order(self) -> Offsets:
        """Returns the order in which they are given out, as positions in `numbers()`."""


# Starts a window's reads in a pool, and returns the call that waits for their Blocks.
StartReading = Callable[[Any, ReadRange, Executor], Callable[[], list[AnyBlock]]]


class EqualBatches(NamedTuple):
    """Consecutive batches of `size` records each, decoded together."""

    records: pa.RecordBatch | MixedBatch
    size: int
    numbers: Offsets


class _WindowBudget:
    """The ReadLimit of all reads of one window: it refuses them once they add up to too much."""

    def __init__(self, most_bytes: float) -> None:
        self._left, self._lock = most_bytes, threading.Lock()

    def __call__(self, sizes: Offsets) -> int:
        with self._lock:
            self._left -= int(sizes.sum())
            return len(sizes) if self._left >= 0 else 0


def _read_ranges(window: Any, read: ReadRange, pool: Executor) -> Callable[[], list[AnyBlock]]:
    """The StartReading of a window that holds all records of its `ranges`."""
    return partial(results_of, [pool.submit(read, start, stop) for start, stop in window.ranges])


def read_windows(
    reader: DatasetReader,
    windows: Iterator[Window],
    mixed: bool = False,
    ahead: bool = False,
    start_reading: StartReading = _read_ranges,
) -> Iterator[EqualBatches]:
    """Yields the windows' batches. It holds two windows at most: the one in use and the next.

    They are Arrow batches, or with `mixed` what `decode_mixed` gives. With `ahead`, the next ones
    of a window are decoded while these are in use.
    """
    keep_freed_memory()
    decode = with_numbers(reader.decode_mixed if mixed else reader.decode)
    # Local reads seldom wait, so more of them than cores would only take turns for the GIL.
    threads = _READS_AT_ONCE if reader.records.is_remote else min(_READS_AT_ONCE, core_count())
    # Not the store's own threads: a read that runs on one of those cannot spread out further.
    pool = ThreadPoolExecutor(threads, "tfshard-window")

    def begin(window: Window | None) -> Callable[[], list[AnyBlock]]:
        if window is None:
            return list
        read = partial(loose_block_of, reader.records, limit=_WindowBudget(window.most_bytes))
        return start_reading(window, read, pool)

    def batches_of(window: Window, held: LooseBlock | None) -> Iterator[EqualBatches]:
        order, numbers = window.order(), window.numbers()
        for start, stop, size in _equal_batches(window):
            if held:
                blocks = _taken(held, order[start:stop], numbers, size, reader.null_row_bytes)
            else:
                blocks = _read(reader, numbers[order[start:stop]], size)
            decoded = (
                decode_ahead(decode, blocks, reader) if ahead and held else starmap(decode, blocks)
            )
            yield from (EqualBatches(records, size, own) for records, own in decoded)

    try:
        window = next(windows, None)
        finish = begin(window)
        while window:
            held = _held(finish(), window.count)
            following = next(windows, None)
            finish = begin(following)
            yield from batches_of(window, held)
            window = following
            del held
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _held(blocks: list[AnyBlock], count: int) -> LooseBlock | None:
    """Returns the window's records, or None if its budget has refused some."""
    return None if sum(map(len, blocks)) < count else LooseBlock.concat(blocks)


def _equal_batches(window: Window) -> Iterator[tuple[int, int, int]]:
    """Yields each run of batches of one size: its start and stop in the order, and that size."""
    start = int(window.cuts[0])
    for size, alike in groupby(np.diff(window.cuts).tolist()):
        stop = start + size * len(list(alike))
        yield start, stop, size
        start = stop


def _taken(
    held: LooseBlock, order: Offsets, numbers: Offsets, size: int, null_row_bytes: int
) -> NumberedBlocks:
    """Yields the records of a held window at the positions `order`, a few batches at a time."""
    record_bytes = int(held.sizes.mean()) + null_row_bytes
    most = min(_DECODED_RECORDS, _DECODED_BYTES // record_bytes)
    while len(rows := order[: max(size, most - most % size)]):
        rows = rows[: count_that_fits(_DECODED_BYTES, size, held.sizes[rows])]
        yield held.take(rows), numbers[rows]
        order = order[len(rows) :]


def _read(reader: DatasetReader, numbers: Offsets, size: int) -> NumberedBlocks:
    """Yields records of a window that is too large to hold, reading a few batches at a time."""
    for first, block in reader.read_blocks(0, len(numbers), size, numbers.take):
        yield block, numbers[first:]
