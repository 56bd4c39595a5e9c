"""Bitmap: a bit for each record, which tells quickly where the nth set bit is."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfshard.codec.buffers import Offsets

_ROW_WORDS, _ROW_BITS = 8, 512
_AT_ONCE = 1 << 16  # look-ups, each of which takes some hundred bytes while it lasts


def _unpacked(words: NDArray[Any]) -> NDArray[np.bool_]:
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").view(np.bool_)


# For each value of a byte, the places of its set bits come first.
_PLACES_IN_BYTE = np.argsort(~_unpacked(np.arange(256, dtype=np.uint8)[:, None]), kind="stable")


@dataclass(frozen=True, eq=False)
class Bitmap:
    """`size` bits, of which `ones` are set. It takes an eighth more memory than the bits.

    It never changes, so threads need no lock. Both arrays may have room to spare.
    """

    size: int = 0
    ones: int = 0
    _rows: NDArray[np.uint64] = field(default_factory=lambda: np.zeros((1, _ROW_WORDS), "<u8"))
    _ones_before: Offsets = field(default_factory=lambda: np.zeros(1, np.int64))  # each row

    def __reduce__(self) -> tuple[Any, ...]:
        used = self._used_rows
        return Bitmap, (self.size, self.ones, self._rows[:used], self._ones_before[:used])

    def extended(self, bits: NDArray[np.bool_]) -> "Bitmap":
        """Returns a longer Bitmap. It may share this one's arrays, so extend each in one way."""
        first, kept = divmod(self.size, _ROW_BITS)
        stop = (self.size + len(bits)) // _ROW_BITS + 1
        rows, before = self._rows, self._ones_before
        if stop > len(rows) or not rows.flags.writeable:
            rows, before = np.zeros((2 * stop, _ROW_WORDS), "<u8"), np.zeros(2 * stop, np.int64)
            rows[: first + 1] = self._rows[: first + 1]
            before[: first + 1] = self._ones_before[: first + 1]
        tail = np.zeros((stop - first) * _ROW_BITS, np.bool_)
        tail[:kept], tail[kept : kept + len(bits)] = _unpacked(rows[first])[:kept], bits
        rows[first:stop] = np.packbits(tail, bitorder="little").view("<u8").reshape(-1, _ROW_WORDS)
        counts = np.bitwise_count(rows[first : stop - 1]).sum(axis=1, dtype=np.int64)
        before[first + 1 : stop] = before[first] + counts.cumsum()
        return Bitmap(self.size + len(bits), self.ones + int(np.count_nonzero(bits)), rows, before)

    def rank(self, places: Offsets) -> Offsets:
        """Returns how many bits are set before each place. A place may be `size`."""
        rows, within = np.divmod(places, _ROW_BITS)
        widths = np.clip(within[:, None] - 64 * np.arange(_ROW_WORDS), 0, 64).astype(np.uint64)
        masks = (np.uint64(1) << widths) - np.uint64(1)  # NumPy shifts by 64 to 0
        counts = np.bitwise_count(self._rows[rows] & masks).sum(axis=1, dtype=np.int64)
        ranks: Offsets = self._ones_before[rows] + counts
        return ranks

    def select(self, ranks: Offsets) -> Offsets:
        """Returns the place of the set bit that has each rank. All are below `ones`."""
        if len(ranks) > _AT_ONCE:
            starts = range(0, len(ranks), _AT_ONCE)
            return np.concatenate([self.select(ranks[at : at + _AT_ONCE]) for at in starts])
        rows = self._ones_before[: self._used_rows].searchsorted(ranks, "right") - 1
        word_at, words, left = _narrowed(self._rows[rows], ranks - self._ones_before[rows])
        byte_at, bytes_, left = _narrowed(words.view(np.uint8).reshape(-1, 8), left)
        places: Offsets = rows * _ROW_BITS + word_at * 64 + byte_at * 8
        places += _PLACES_IN_BYTE[bytes_, left]
        return places

    def select_range(self, start: int, stop: int) -> Offsets:
        """As `select` for consecutive ranks, and many times quicker where the bits are close."""
        ends = self._ones_before[: self._used_rows].searchsorted([start, stop - 1], "right") - 1
        first, last = ends.tolist()
        if last - first > (stop - start) // 4:
            return self.select(np.arange(start, stop))
        places = np.flatnonzero(_unpacked(self._rows[first : last + 1]))
        skipped = start - int(self._ones_before[first])
        return places[skipped : skipped + stop - start] + int(first) * _ROW_BITS

    @property
    def _used_rows(self) -> int:
        return self.size // _ROW_BITS + 1


def _narrowed(rows: NDArray[Any], ranks: Offsets) -> tuple[Offsets, NDArray[Any], Offsets]:
    """Finds the item of each row that has the bit of that rank: its place, it, and the new rank."""
    counts = np.bitwise_count(rows)
    through = counts.cumsum(axis=1, dtype=np.int16)
    at = (through > ranks[:, None]).argmax(axis=1)
    found = np.arange(len(rows)), at
    return at, rows[found], ranks - through[found] + counts[found]
