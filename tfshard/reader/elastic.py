"""Plans an elastic epoch, whose steps hold the same records for any number of ranks and workers.

The epoch is cut into windows of whole steps, and a window is filled with chunks of consecutive
records. Its records, in that order, are cut into one column for each record of the global batch.
Each column is shuffled alone, and each step takes one record from each. A rank owns neighbouring
columns, so what it reads of a window is a few whole chunks that no other rank needs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.errors import UsageError
from tfshard.reader.elastic_chunks import (
    Chunks,
    ForwardChunks,
    StratifiedChunks,
    WindowGrid,
)
from tfshard.reader.epochs import BOOKKEEPING_BYTES, STRATA_BITS, WINDOW_CHUNKS, keyed_random
from tfshard.reader.extents import FileExtents

# With a large batch, a window of the usual size would have so few steps that each of many ranks
# reads only scraps of it. So it grows to this many steps, or until a column is this part of it.
_LEAST_STEPS, _COLUMNS_PER_WINDOW = 16, 1024
# Workers are a few batches apart. With this many for each in a window, they are in the same one.
_STEPS_PER_WORKER = 4
_GAP_BYTES = 256 << 10  # without a shuffle, reading this much in vain is cheaper than a request


@dataclass(frozen=True)
class RankWindow:
    """A rank's batches of consecutive steps, and the reads that give them."""

    number: int  # counts up through the epoch
    steps: range
    ranges: list[tuple[int, int]]  # of record numbers
    rows: Offsets  # the batches' records, as positions in `numbers()`
    cuts: Offsets  # where in `rows` each batch starts, and the last one ends
    most_bytes: float  # if its records take more, it is not to be held whole
    files: list[int] | None  # the file of each range, where files can only be read forwards

    @property
    def count(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def numbers(self) -> Offsets:
        """Returns the numbers of the records of `ranges`, as they are read."""
        return np.concatenate([np.arange(start, stop) for start, stop in self.ranges])

    def order(self) -> Offsets:
        return self.rows


@dataclass(frozen=True)
class ElasticPlan:
    """The settings that fix an elastic epoch's order, and the rank whose part of it is wanted."""

    extents: FileExtents
    global_batch_size: int
    remainder: str
    seed: int | None  # None: no shuffle
    window_bytes: int
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        if self.ranks > self.global_batch_size:
            raise UsageError(
                f"global_batch_size: expected a record or more for each of {self.ranks:,} ranks, "
                f"found {self.global_batch_size:,}. Use fewer ranks, or a larger batch."
            )

    @cached_property
    def steps(self) -> int:
        """How many batches each rank gets."""
        return self._grid.full_steps + bool(self.last_step_records)

    @cached_property
    def last_step_records(self) -> int:
        """How many records all ranks get after the full steps."""
        rest = self._grid.count % self.global_batch_size
        return {"keep": rest, "drop": 0, "pad": rest and self.global_batch_size}[self.remainder]

    def is_empty(self, step: int) -> bool:
        """Whether this rank gets no record in a step. Its window then has a stand-in for it."""
        return step == self._grid.full_steps and not self._share(self.last_step_records)

    def windows(self, epoch: int, step: int = 0, workers: int = 1) -> Iterator[RankWindow]:
        """Yields the rank's windows, from the one that has `step`. `workers` changes no batch."""
        if step >= self.steps:
            return
        grid, key = self._grid, f"{self.seed} {epoch}"
        chunks = self._chunks(key)
        together = 1 if workers == 1 else -(-_STEPS_PER_WORKER * workers // grid.window_steps)
        first = min(step // grid.window_steps, grid.windows - 1) // together
        for number in range(first, -(-grid.windows // together)):
            windows = range(number * together, min(grid.windows, (number + 1) * together))
            parts = [
                self._shuffled(one, chunks.of_window(one), key) if chunks else self._in_order(one)
                for one in windows
            ]
            yield self._rank_window(number, windows, parts)

    @cached_property
    def _record_bytes(self) -> int:
        return int(self.extents.bytes.sum()) // max(1, self.extents.count) + BOOKKEEPING_BYTES

    @cached_property
    def _grid(self) -> WindowGrid:
        count, columns = self.extents.count, self.global_batch_size
        fitting = self.window_bytes // self._record_bytes
        most = max(1, fitting // columns, min(_LEAST_STEPS, fitting // _COLUMNS_PER_WINDOW))
        full_steps = max(1, count // columns)
        windows = -(-full_steps // most)
        return WindowGrid(count, columns, -(-full_steps // windows))

    def _chunks(self, key: str) -> StratifiedChunks | ForwardChunks | None:
        if self.seed is None:
            return None
        if not self.extents.seekable:
            return ForwardChunks(self._grid, self.extents.records, key)
        # A window that has grown has more chunks, not larger ones.
        records = self._grid.records(0)
        growth = min(records * self._record_bytes // self.window_bytes, records // WINDOW_CHUNKS)
        return StratifiedChunks(self._grid, STRATA_BITS + max(1, growth).bit_length() - 1, key)

    def _share(self, records: int) -> range:
        """Returns which of a step's records this rank gets."""
        return range(records * self.rank // self.ranks, records * (self.rank + 1) // self.ranks)

    def _last_share(self, window: int) -> Offsets:
        """Returns which records of the step after the full ones this rank reads in a window."""
        if window < self._grid.windows - 1 or not self.last_step_records:
            return np.zeros(0, np.int64)
        own = self._share(self.last_step_records)
        return np.arange(own.start, max(own.stop, own.start + 1))

    def _in_order(self, window: int) -> tuple[Chunks, Offsets]:
        """Returns the chunks that the rank needs of a window, and its rows among their records."""
        grid, own = self._grid, self._share(self.global_batch_size)
        steps = grid.steps(window)
        last = (grid.full_steps * grid.columns + self._last_share(window)) % grid.count
        starts = np.append(np.arange(steps.start, steps.stop) * grid.columns + own.start, last)
        counts = np.repeat([len(own), 1], [len(steps), len(last)])
        return Chunks(starts, counts), np.arange(counts.sum())

    def _shuffled(self, window: int, chunks: Chunks, key: str) -> tuple[Chunks, Offsets]:
        """Does as `_in_order` does, for a window that is filled with these chunks."""
        grid, own = self._grid, self._share(self.global_batch_size)
        steps = len(grid.steps(window))
        salt = int(keyed_random(f"{key} {window} columns").randint(1 << 62, dtype=np.int64))

        def shuffled(columns: Offsets) -> Offsets:
            starts, stops = (grid.column_starts(window, columns + at) for at in (0, 1))
            return _shuffled_columns(starts, stops - starts, steps + 1, salt)

        first, stop = grid.column_starts(window, np.array([own.start, own.stop])).tolist()
        parts = [chunks.between(first, stop)]
        rows = shuffled(np.arange(own.start, own.stop))[:, :steps].T.ravel() - first
        if len(last := self._last_share(window)):
            rest = grid.count % grid.columns
            if not steps:
                last %= rest
            elif self.remainder == "pad":  # a column with no record left repeats its first
                table = shuffled(last)
                last = np.where(table[:, steps] < 0, table[:, 0], table[:, steps])
            else:
                last = shuffled(((last + 1) * grid.columns - 1) // rest)[:, steps]
            # The ranks share a short step evenly, so a record may lie in a neighbour's columns.
            strays = (last < first) | (last >= stop)
            parts += [chunks.between(at, at + 1) for at in last[strays].tolist()]
            rows = np.append(rows, np.where(strays, stop + strays.cumsum() - 1, last) - first)
        return Chunks.concat(parts), rows

    def _rank_window(
        self, number: int, windows: range, parts: list[tuple[Chunks, Offsets]]
    ) -> RankWindow:
        grid = self._grid
        chunks = Chunks.concat([own for own, _ in parts])
        firsts = offsets_from(np.array([own.counts.sum() for own, _ in parts]))
        rows = np.concatenate([own + at for (_, own), at in zip(parts, firsts, strict=False)])
        reads, places = self._reads(chunks, sum(map(grid.records, windows)))
        rows += np.repeat(places - offsets_from(chunks.counts)[:-1], chunks.counts)[rows]

        is_last = windows.stop == grid.windows
        steps = range(
            grid.steps(windows.start).start, self.steps if is_last else grid.steps(windows[-1]).stop
        )
        cuts = np.arange(len(steps) + 1) * len(self._share(grid.columns))
        cuts[-1] = len(rows)
        ranges = list(zip(reads.starts.tolist(), np.add(*reads).tolist(), strict=True))
        most_bytes = 2.0 * max(int(reads.counts.sum()) * self._record_bytes, self.window_bytes)
        if self.extents.seekable:
            return RankWindow(number, steps, ranges, rows, cuts, most_bytes, None)
        files = self._files(reads.starts).tolist()
        return RankWindow(number, steps, ranges, rows, cuts, float("inf"), files)

    def _reads(self, chunks: Chunks, window_records: int) -> tuple[Chunks, Offsets]:
        """Joins chunks that lie close together. Also returns where each is among the reads."""
        order = np.argsort(chunks.starts, kind="stable")
        starts = chunks.starts[order]
        stops = np.maximum.accumulate(starts + chunks.counts[order])
        if self.extents.seekable:
            gap = 0 if self.seed is not None else _GAP_BYTES // self._record_bytes
            regions = starts // max(1, self.window_bytes // WINDOW_CHUNKS // self._record_bytes)
        else:  # two reads of one file could overtake each other, and a gap is inflated anyway
            gap = window_records
            regions = np.zeros_like(starts) if self.seed is None else self._files(starts)
        is_first = np.append(True, (starts[1:] - stops[:-1] > gap) | (np.diff(regions) > 0))
        reads = Chunks(starts[is_first], stops[np.roll(is_first, -1)] - starts[is_first])
        places = np.empty_like(starts)
        shifts = offsets_from(reads.counts)[:-1] - reads.starts
        places[order] = starts + shifts[is_first.cumsum() - 1]
        return reads, places

    def _files(self, numbers: Offsets) -> Offsets:
        return np.searchsorted(self.extents.records.cumsum(), numbers, "right")


def _shuffled_columns(starts: Offsets, counts: Offsets, width: int, salt: int) -> Offsets:
    """Returns a line for each column: its positions in a random order, then -1 up to `width`.

    Positions are sorted by their hashes, so a column's order does not depend on the others.
    """
    within, bits = np.arange(width), np.uint64(width.bit_length())
    keys = ((starts + salt)[:, None] + within).view(np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        keys ^= keys >> np.uint64(31)
        keys *= np.uint64(factor)
    low = (np.uint64(1) << bits) - np.uint64(1)
    is_short = counts < width
    keys[is_short, -1] = np.iinfo(np.uint64).max
    keys &= ~low
    keys |= within.view(np.uint64)
    keys.sort()
    keys &= low
    table: Offsets = keys.view(np.int64) + starts[:, None]
    table[is_short, -1] = -1
    return table
