"""Divides a rank's windows among its workers, so that together they read each range once.

A loader asks its workers in turn, so each makes every so-manyth batch, and needs some records of
every range. One worker reads a range ahead of its use, and leaves the others their records.
"""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial

import numpy as np

from tfshard.codec import Block, RecordError
from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.reader.elastic import RankWindow
from tfshard.reader.exchange import BlockExchange
from tfshard.reader.loose_block import AnyBlock
from tfshard.reader.windows import ReadRange
from tfshard.storage.waiting import results_of

# The exchange's slots. Ranks have their own, since they may all stem from one process.
_RANKS, _WINDOWS, _RANGES = 1024, 3, 4096


class WorkerWindow:
    """One worker's batches of a RankWindow: those of `steps`, which all workers stride alike.

    `name` must differ for any other epoch, rank or number of ranks.
    """

    def __init__(
        self, window: RankWindow, steps: range, exchange: BlockExchange, rank: int, name: str
    ) -> None:
        self._window, self._exchange, self._name = window, exchange, f"{name} {window.number}"
        self._first_slot = (rank % _RANKS * _WINDOWS + window.number % _WINDOWS) * _RANGES
        # A lane is the steps that leave one remainder. Which worker has it depends on the start.
        self._lanes, self._lane = steps.step, steps.start % steps.step
        self.most_bytes = window.most_bytes

        all_steps, sizes = np.arange(window.steps.start, window.steps.stop), np.diff(window.cuts)
        self._firsts = offsets_from(np.array([stop - start for start, stop in window.ranges]))
        total, lanes = int(self._firsts[-1]), all_steps % self._lanes
        keys = np.sort(np.repeat(lanes * total, sizes) + window.rows)
        # Lane i needs `_rows[_bounds[i, j] : _bounds[i, j + 1]]` of range j.
        self._bounds = keys.searchsorted(np.arange(self._lanes)[:, None] * total + self._firsts)
        self._rows = keys % total
        self._held: Offsets = self._rows[self._bounds[self._lane, 0] : self._bounds[self._lane, -1]]

        is_own = (lanes == self._lane) & (all_steps >= steps.start)
        self._wanted: Offsets = window.rows[np.repeat(is_own, sizes)]
        self.cuts, self.count = offsets_from(sizes[is_own]), len(self._held)

    def numbers(self) -> Offsets:
        """Returns the numbers of the records that this worker holds."""
        return self._window.numbers()[self._held]

    def order(self) -> Offsets:
        """Returns its batches' records, as positions in `numbers()`."""
        places = np.empty(self._firsts[-1], np.int64)
        places[self._held] = np.arange(self.count)
        return places[self._wanted]

    def start_reading(self, read: ReadRange, pool: Executor) -> Callable[[], list[AnyBlock]]:
        """Starts the reads that fall to this worker. The result's call gives all its records."""
        needed = np.flatnonzero(np.diff(self._bounds[self._lane])).tolist()

        def start(at: int) -> Future[AnyBlock]:
            return pool.submit(self._get, read, at)

        own = {at: start(at) for at in needed if self._reader_of(at) == self._lane}

        def finish() -> list[AnyBlock]:
            # Its own come first, so that it does not take over reads that others are about to make.
            results_of(own.values())
            return results_of([own.pop(at) if at in own else start(at) for at in needed])

        return finish

    def _reader_of(self, at: int) -> int:
        """Returns the lane that reads a range. A file that cannot seek stays with one of them."""
        lanes, files = (
            np.flatnonzero(self._bounds[:, at + 1] > self._bounds[:, at]),
            self._window.files,
        )
        return int(lanes[(files[at] if files else at) % len(lanes)])

    def _get(self, read: ReadRange, at: int) -> AnyBlock:
        slot, divided = self._first_slot + at % _RANGES, partial(self._divided, read, at)
        return self._exchange.get(slot, f"{self._name} {at}", self._lane, self._lanes, divided)

    def _divided(self, read: ReadRange, at: int) -> list[Block]:
        """Reads a range, and returns each lane's records of it."""
        start, stop = self._window.ranges[at]
        block, blocks = read(start, stop), [Block.empty()] * self._lanes
        if len(block) < stop - start:  # the window is too large to hold
            return blocks
        for lane, (first, last) in enumerate(self._bounds[:, at : at + 2].tolist()):
            blocks[lane] = block.take(self._rows[first:last] - self._firsts[at])
            # Damaged records are not passed on: they could stay there after the file is restored.
            if lane != self._lane and not _is_sound(blocks[lane]):
                blocks[lane] = Block.empty()
        return blocks


def _is_sound(block: Block) -> bool:
    try:
        block.check()
    except RecordError:
        return False
    return True
