"""Reads the windows of an epoch's plan, each while the one before it is in use."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets, allocate, offsets_from
from tfshard.codec.heap import keep_freed_memory
from tfshard.codec.ranges import gather_buffers
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.epochs import EpochWindow
from tfshard.reader.read_ahead import NumberedBlocks, decode_ahead, with_numbers
from tfshard.reader.record_ranges import count_that_fits
from tfshard.reader.values.scalars import MixedBatch
from tfshard.storage.waiting import results_of

_READS_AT_ONCE = 16
# Small batches are decoded together, which spreads the cost of each column.
_DECODED_RECORDS, _DECODED_BYTES = 2048, 2 << 20


class EqualBatches(NamedTuple):
    """Consecutive batches of `size` records each, decoded together."""

    records: pa.RecordBatch | MixedBatch
    size: int
    numbers: Offsets


class _HeldWindow:
    """A window's records, in the Blocks that they were read as. Joining those would take longer."""

    def __init__(self, parts: list[Block]) -> None:
        self._buffers = tuple(part.data for part in parts)
        self._firsts = offsets_from(np.array([len(part) for part in parts]))
        self._starts = np.concatenate([part.offsets[:-1] for part in parts])
        self.sizes = np.concatenate([np.diff(part.offsets) for part in parts])

    def take(self, rows: Offsets) -> Block:
        sizes, owners = self.sizes[rows], self._firsts[1:].searchsorted(rows, "right")
        offsets = offsets_from(sizes)
        data = allocate(int(offsets[-1]))
        gather_buffers(self._buffers, owners, self._starts[rows], sizes, data)
        return Block(data, offsets)


class _WindowBudget:
    """The ReadLimit of all reads of one window: it refuses them once they add up to too much."""

    def __init__(self, most_bytes: float) -> None:
        self._left, self._lock = most_bytes, threading.Lock()

    def __call__(self, sizes: Offsets) -> int:
        with self._lock:
            self._left -= int(sizes.sum())
            return len(sizes) if self._left >= 0 else 0


def read_windows(
    reader: DatasetReader, windows: Iterator[EpochWindow], mixed: bool = False, ahead: bool = False
) -> Iterator[EqualBatches]:
    """Yields the windows' batches. It holds two windows at most: the one in use and the next.

    They are Arrow batches, or with `mixed` what `decode_mixed` gives. With `ahead`, the next ones
    of a window are decoded while these are in use.
    """
    keep_freed_memory()
    decode = with_numbers(reader.decode_mixed if mixed else reader.decode)
    # Not the store's own threads: a read that runs on one of those cannot spread out further.
    pool = ThreadPoolExecutor(_READS_AT_ONCE, "tfshard-window")

    def start_reading(window: EpochWindow | None) -> list[Future[Block]]:
        if window is None:
            return []
        read, budget = reader.records.block, _WindowBudget(window.most_bytes)
        return [pool.submit(read, start, stop, budget) for start, stop in window.ranges]

    def batches_of(window: EpochWindow, held: _HeldWindow | None) -> Iterator[EqualBatches]:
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
        parts = start_reading(window)
        while window:
            held = _held(parts, window.count)
            parts.clear()
            following = next(windows, None)
            parts = start_reading(following)
            yield from batches_of(window, held)
            window = following
            del held
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _held(parts: list[Future[Block]], count: int) -> _HeldWindow | None:
    """Returns the window's records, or None if its budget has refused some."""
    blocks = results_of(parts)
    return None if sum(map(len, blocks)) < count else _HeldWindow(blocks)


def _equal_batches(window: EpochWindow) -> Iterator[tuple[int, int, int]]:
    """Yields each run of batches of one size: its start and stop in the order, and that size."""
    start = int(window.cuts[0])
    for size, alike in groupby(np.diff(window.cuts).tolist()):
        stop = start + size * len(list(alike))
        yield start, stop, size
        start = stop


def _taken(
    held: _HeldWindow, order: Offsets, numbers: Offsets, size: int, null_row_bytes: int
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
