"""Plans an epoch of streaming: which worker reads which records, and in what order.

Shards are cut into chunks of consecutive records, and an epoch puts the chunks in an order. Each
rank takes one range of that order, and each of its workers one range of the rank's. A worker
holds a window of some dozens of chunks at a time, and shuffles the records within it.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.errors import UsageError
from tfshard.reader.extents import FileExtents

REMAINDERS = ("keep", "drop", "pad")

STRATA_BITS = 6
WINDOW_CHUNKS = 1 << STRATA_BITS
_LEAST_CHUNKS_PER_RANK = 8 * WINDOW_CHUNKS  # so that the workers mix a small dataset well too
STREAMS = 8  # files inflated side by side; two such groups fit the readers' cursors
BOOKKEEPING_BYTES = 32  # for each record of a window: its offset, number and place in the order


@dataclass(frozen=True)
class EpochWindow:
    """Whole batches that a worker holds and shuffles together, and the reads that give them."""

    ranges: list[tuple[int, int]]  # of record numbers
    cuts: Offsets  # where in `order()` each batch starts, and the last one ends
    key: str | None  # what fixes the shuffle
    most_bytes: float  # if its records take more, it is not to be held whole

    @property
    def count(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def numbers(self) -> Offsets:
        """Returns the numbers of the records of `ranges`, as they are read."""
        return np.concatenate([np.arange(start, stop) for start, stop in self.ranges])

    def order(self) -> Offsets:
        """Returns the order in which they are given out, as positions in `numbers()`."""
        count = self.count
        return np.arange(count) if self.key is None else keyed_random(self.key).permutation(count)


@dataclass(frozen=True)
class EpochPlan:
    """The settings that fix an epoch's order. Ranks share them, but may differ in their workers."""

    extents: FileExtents
    batch_size: int
    ranks: int
    remainder: str
    seed: int | None  # None: no shuffle
    window_bytes: int

    def __post_init__(self) -> None:
        count = self.extents.count
        if self.remainder == "keep" and count // self.ranks < self.steps:
            raise UsageError(
                f"{count:,} records cannot give each of {self.ranks:,} ranks the same number of "
                f'batches of up to {self.batch_size:,}. Pass remainder="drop" to leave some '
                'records out, or remainder="pad" to repeat some.'
            )

    @property
    def steps(self) -> int:
        """How many batches each rank gets."""
        full, rest = divmod(self.extents.count, self.ranks * self.batch_size)
        return full + bool(rest and self.remainder != "drop")

    def worker_steps(self, worker: int, workers: int) -> range:
        """Returns a worker's share of the rank's batches, where a loader asks each in turn.

        The one that is asked last gets the rank's last batch, which may be short.
        """
        in_turn = [(self.steps + at) % workers for at in range(workers)]
        counts = [len(range(one, self.steps, workers)) for one in in_turn]
        at = in_turn.index(worker)
        return range(sum(counts[:at]), sum(counts[: at + 1]))

    def windows(self, epoch: int, rank: int, steps: range, done: int = 0) -> Iterator[EpochWindow]:
        """Yields the windows that give the batches of `steps`, without the first `done`."""
        if done >= len(steps):
            return
        key = None if self.seed is None else f"{self.seed} {epoch}"
        first, last = self._positions(rank, np.array([steps.start, steps.stop])).tolist()
        chunks = self._chunks(key).between(first, last)
        for start, stop in pairwise(self._window_steps(chunks, steps)):
            skipped = max(0, steps.start + done - start)
            if start + skipped < stop:
                cuts = self._positions(rank, np.arange(start, stop + 1)) - first
                held = chunks.between(int(cuts[0]), int(cuts[-1]))
                ranges = held.ranges(key is not None, self._read_bytes)
                own_key = key and f"{key} {rank} {start}"
                yield EpochWindow(ranges, cuts[skipped:] - cuts[0], own_key, self._most_bytes(held))

    def _most_bytes(self, chunks: "_Chunks") -> float:
        """Returns the most that a window may hold. The plan knows only each shard's mean record."""
        if self.seed is not None and not self.extents.seekable:
            return float("inf")  # its records cannot be read in their shuffled order
        planned = int(np.diff(chunks.positions) @ chunks.record_bytes)
        return 2 * max(planned, self.window_bytes)

    @property
    def _read_bytes(self) -> float:
        """Neighbouring chunks are read as one up to this size."""
        return self.window_bytes / WINDOW_CHUNKS if self.extents.seekable else float("inf")

    def _positions(self, rank: int, steps: Offsets) -> Offsets:
        """Returns where in the epoch's order these batches of a rank start."""
        if self.remainder != "keep":
            return (rank * self.steps + steps) * self.batch_size
        first, last = (self.extents.count * one // self.ranks for one in (rank, rank + 1))
        # A rank that would be done a step early holds back a record for that step.
        return np.minimum(first + steps * self.batch_size, last - (self.steps - steps))

    def _chunks(self, key: str | None) -> "_Chunks":
        """Cuts all shards into chunks, and puts them in the order that `key` fixes."""
        records = self.extents.records
        sizes = self.extents.bytes + BOOKKEEPING_BYTES * records
        target = min(
            self.window_bytes // WINDOW_CHUNKS,
            int(sizes.sum()) // (_LEAST_CHUNKS_PER_RANK * self.ranks),
        )
        counts = np.minimum(records, -(-sizes // max(1, target)))
        firsts = offsets_from(counts)
        if key is None:
            order = np.arange(firsts[-1])
        elif self.extents.seekable:
            order = _stratified(int(firsts[-1]), keyed_random(key))
        else:
            order = _interleaved(counts, keyed_random(key))
        shards = np.searchsorted(firsts, order, "right") - 1
        within, held, chunk_counts = order - firsts[shards], records[shards], counts[shards]
        starts = held * within // chunk_counts
        return _Chunks(
            offsets_from(records)[shards] + starts,
            offsets_from(held * (within + 1) // chunk_counts - starts),
            sizes[shards] // held,
        )

    def _window_steps(self, chunks: "_Chunks", steps: range) -> list[int]:
        """Returns the bounds of windows of equal size, as a small last one would mix badly."""
        filled = offsets_from(np.diff(chunks.positions) * chunks.record_bytes)
        marks = np.linspace(0, filled[-1], -(-int(filled[-1]) // self.window_bytes) + 1)[1:-1]
        inner = np.interp(marks, filled, chunks.positions).astype(np.int64) // self.batch_size
        return sorted({steps.start, *(steps.start + inner).tolist(), steps.stop})


@dataclass(frozen=True)
class _Chunks:
    """Chunks in an epoch's order. Chunk i runs from `positions[i]` to `positions[i + 1]` in it."""

    starts: Offsets  # the number of each one's first record
    positions: Offsets
    record_bytes: Offsets  # each one's mean

    def between(self, first: int, last: int) -> "_Chunks":
        """Returns the chunks of those positions. Past its end the order repeats, which pads it."""
        total, count = int(self.positions[-1]), len(self.starts)

        def chunk_at(position: int) -> int:
            lap, within = divmod(position, total)
            return lap * count + int(np.searchsorted(self.positions, within, "right")) - 1

        laps, chosen = np.divmod(np.arange(chunk_at(first), chunk_at(last - 1) + 1), count)
        starts, positions = self.starts[chosen], self.positions[chosen] + laps * total - first
        starts[0] -= positions[0]
        positions[0] = 0
        return _Chunks(starts, np.append(positions, last - first), self.record_bytes[chosen])

    def ranges(self, sort: bool, read_bytes: float) -> list[tuple[int, int]]:
        """Returns the chunks as ranges of record numbers, joining neighbours up to `read_bytes`."""
        stops = self.starts + np.diff(self.positions)
        chunks = np.stack([self.starts, stops, self.record_bytes], 1).tolist()
        ranges: list[tuple[int, int]] = []
        held = 0
        for start, stop, record_bytes in sorted(chunks) if sort else chunks:
            size = (stop - start) * record_bytes
            if ranges and ranges[-1][1] == start and held + size <= read_bytes:
                ranges[-1], held = (ranges[-1][0], stop), held + size
            else:
                ranges.append((start, stop))
                held = size
        return ranges


def _stratified(count: int, random: np.random.RandomState) -> Offsets:
    """Returns a random order in which any run of chunks is spread evenly over the dataset.

    It takes one chunk from each 64th of the dataset in turn. A plain shuffle would leave each
    window of sorted data with too much of some labels, and none of others.
    """
    depth = -(-count // WINDOW_CHUNKS)
    strata = bit_reversed(STRATA_BITS) ^ random.randint(WINDOW_CHUNKS)
    slots = np.stack([stratum * depth + random.permutation(depth) for stratum in strata], 1).ravel()
    # The slots that hold no chunk are spread over the strata.
    chunks = slots * count // len(slots)
    held: Offsets = chunks[(slots + 1) * count // len(slots) > chunks]
    return held


def _interleaved(counts: Offsets, random: np.random.RandomState) -> Offsets:
    """Returns an order for files that can only be read forwards: a few at a time, in step."""
    files = np.repeat(np.arange(len(counts)), counts)
    progress = (np.arange(len(files)) - offsets_from(counts)[files] + 0.5) / counts[files]
    turns = random.permutation(len(counts))
    groups = turns * -(-len(counts) // STREAMS) // len(counts)
    return np.lexsort((turns[files], progress, groups[files]))


def bit_reversed(bits: int) -> Offsets:
    """Returns all numbers of that many bits, in an order of which any run is spread evenly."""
    return np.array([int(f"{at:0{bits}b}"[::-1], 2) for at in range(1 << bits)])


def keyed_random(key: str) -> np.random.RandomState:
    """Returns a generator whose numbers depend on the key alone."""
    # NumPy keeps the numbers of this older generator the same for ever, unlike Generator's.
    return np.random.RandomState(np.frombuffer(hashlib.sha256(key.encode()).digest(), "<u4"))
