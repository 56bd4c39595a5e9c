"""Chooses the chunks of consecutive records that fill each window of an elastic epoch.

Any window's chunks follow by arithmetic, so an epoch's last is found as quickly as its first.
Saved states rely on these orders: they must never change.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.reader.epochs import STREAMS, bit_reversed, keyed_random
from tfshard.reader.permutation import Permutation


class Chunks(NamedTuple):
    """Ranges of record numbers, which stand for their records one after another."""

    starts: Offsets
    counts: Offsets

    def between(self, first: int, last: int) -> "Chunks":
        """Returns the chunks of the records at those positions. None of them is empty."""
        bounds = offsets_from(self.counts)
        clipped = bounds.clip(first, last)
        counts = np.diff(clipped)
        return Chunks((self.starts + clipped[:-1] - bounds[:-1])[counts > 0], counts[counts > 0])

    @staticmethod
    def concat(parts: "list[Chunks]") -> "Chunks":
        return Chunks(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class WindowGrid:
    """An epoch as a table, with a row for each step and a column for each record of a batch.

    Its rows are cut into windows. The last window also holds the records that fill no whole step,
    which make some of its columns longer by one.
    """

    count: int  # of records
    columns: int
    window_steps: int

    @property
    def full_steps(self) -> int:
        return self.count // self.columns

    @property
    def windows(self) -> int:
        return max(1, -(-self.full_steps // self.window_steps))

    def steps(self, window: int) -> range:
        """Returns a window's full steps."""
        first = window * self.window_steps
        return range(first, min(self.full_steps, first + self.window_steps))

    def records(self, window: int) -> int:
        whole = self.window_steps * self.columns
        return whole if window < self.windows - 1 else self.count - window * whole

    def column_starts(self, window: int, columns: Offsets) -> Offsets:
        """Returns where these columns start among a window's records."""
        return shares(self.records(window), self.columns, columns)


def shares(total: int, parts: int, at: Offsets) -> Offsets:
    """Returns where these parts start, if `total` is cut as evenly as can be."""
    whole, rest = divmod(total, parts)
    return at * whole + at * rest // parts


class StratifiedChunks:
    """Cuts the dataset into strata of equal size, and gives each window one chunk of each.

    A plain shuffle of chunks would leave a window of sorted data with none of some labels.
    """

    def __init__(self, grid: WindowGrid, strata_bits: int, key: str) -> None:
        strata, self._key, self._earlier = 1 << strata_bits, key, grid.windows - 1
        edges, random = np.arange(strata + 1), keyed_random(key)
        self._counts = np.diff(shares(grid.records(0), strata, edges))
        self._last_counts = np.diff(shares(grid.records(self._earlier), strata, edges))
        self._firsts = offsets_from(self._earlier * self._counts + self._last_counts)[:-1]
        # The last window's chunk has a size of its own. It lies after this many of the others.
        self._last_places, self._delays, self._shifts = random.randint(
            grid.windows, size=(3, strata), dtype=np.int64
        )
        self._shuffle = Permutation(self._earlier, int(random.randint(1 << 62, dtype=np.int64)))
        # With reversed bits, the few chunks of one rank are spread over the dataset too.
        self._spread = bit_reversed(strata_bits)

    def of_window(self, window: int) -> Chunks:
        if window == self._earlier:
            starts, counts = self._last_places * self._counts, self._last_counts
        else:
            places = self._shuffle((window + self._delays) % self._earlier)
            places = (places + self._shifts) % self._earlier
            starts = places * self._counts + (places >= self._last_places) * self._last_counts
            counts = self._counts
        order = self._spread ^ keyed_random(f"{self._key} {window}").randint(len(counts))
        return Chunks((self._firsts + starts)[order], counts[order])


class ForwardChunks:
    """For files that can only be read forwards: each band of columns goes through its own files.

    A rank so inflates only the files of the bands that its columns are in.
    """

    def __init__(self, grid: WindowGrid, file_records: Offsets, key: str) -> None:
        order = keyed_random(key).permutation(len(file_records))
        self._files = Chunks(offsets_from(file_records)[order], file_records[order])
        # A band is longer than any file, so that two bands are not in one file at the same time.
        fitting = 4 * grid.count // (5 * int(file_records.max()))
        bands = max(1, min(STREAMS, grid.columns, fitting))
        self._grid, self._edges = grid, shares(grid.columns, bands, np.arange(bands + 1))

    def of_window(self, window: int) -> Chunks:
        grid, edges = self._grid, self._edges
        firsts = shares(grid.count, grid.columns, edges[:-1])
        firsts += np.diff(edges) * grid.steps(window).start
        lasts = firsts + np.diff(grid.column_starts(window, edges))
        return Chunks.concat(list(map(self._files.between, firsts.tolist(), lasts.tolist())))
