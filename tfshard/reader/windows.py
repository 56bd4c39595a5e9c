"""Reads the windows of an epoch's plan, each while the one before it is in use."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.epochs import EpochWindow
from tfshard.reader.record_ranges import count_that_fits

_READS_AT_ONCE = 16
# Small batches are decoded together, which spreads the cost of each column.
_DECODED_RECORDS, _DECODED_BYTES = 2048, 2 << 20


class EqualBatches(NamedTuple):
    """Consecutive batches of `size` records each, decoded together."""

    records: pa.RecordBatch
    size: int


class _WindowBudget:
    """The ReadLimit of all reads of one window: it refuses them once they add up to too much."""

    def __init__(self, most_bytes: float) -> None:
        self._left, self._lock = most_bytes, threading.Lock()

    def __call__(self, sizes: Offsets) -> int:
        with self._lock:
            self._left -= int(sizes.sum())
            return len(sizes) if self._left >= 0 else 0


def read_windows(reader: DatasetReader, windows: Iterator[EpochWindow]) -> Iterator[EqualBatches]:
    """Yields the windows' batches. It holds two windows at most: the one in use and the next."""
    # Not the store's own threads: a read that runs on one of those cannot spread out further.
    pool = ThreadPoolExecutor(_READS_AT_ONCE, "tfshard-window")

    def start_reading(window: EpochWindow | None) -> list[Future[Block]]:
        if window is None:
            return []
        read, budget = reader.records.block, _WindowBudget(window.most_bytes)
        return [pool.submit(read, start, stop, budget) for start, stop in window.ranges]

    try:
        window = next(windows, None)
        parts = start_reading(window)
        while window:
            block = _joined(parts, window.count)
            parts.clear()
            following = next(windows, None)
            parts = start_reading(following)
            yield from (
                _decoded(reader, window, block) if block else _decoded_in_parts(reader, window)
            )
            window = following
            del block
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _joined(parts: list[Future[Block]], count: int) -> Block | None:
    """Returns the window's records, or None if its budget has refused some."""
    # The first failure ends the wait, however long other reads would retry.
    if sum(len(part.result()) for part in as_completed(parts)) < count:
        return None
    return Block.concat(part.result() for part in parts)


def _equal_batches(window: EpochWindow) -> Iterator[tuple[int, int, int]]:
    """Yields each run of batches of one size: its start and stop in the order, and that size."""
    start = int(window.cuts[0])
    for size, alike in groupby(np.diff(window.cuts).tolist()):
        stop = start + size * len(list(alike))
        yield start, stop, size
        start = stop


def _decoded(reader: DatasetReader, window: EpochWindow, block: Block) -> Iterator[EqualBatches]:
    """Yields the batches of a window whose records are all in `block`."""
    order, numbers = window.order(), window.numbers()
    record_bytes = block.nbytes // len(block) + reader.null_row_bytes
    most = min(_DECODED_RECORDS, _DECODED_BYTES // record_bytes)
    for first, stop, size in _equal_batches(window):
        while first < stop:
            rows = order[first : min(first + max(size, most - most % size), stop)]
            sizes = block.offsets[rows + 1] - block.offsets[rows]
            rows = rows[: count_that_fits(_DECODED_BYTES, size, sizes)]
            yield EqualBatches(reader.decode(block.take(rows), numbers[rows]), size)
            first += len(rows)


def _decoded_in_parts(reader: DatasetReader, window: EpochWindow) -> Iterator[EqualBatches]:
    """Yields the batches of a window that is too large to hold, reading a few at a time."""
    numbers = window.numbers()[window.order()]
    for start, stop, size in _equal_batches(window):
        for first, block in reader.read_blocks(start, stop, size, numbers.take):
            yield EqualBatches(reader.decode(block, numbers[first:]), size)
