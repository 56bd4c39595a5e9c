"""Finds repeated digests: sorts them into buckets, and adds those of one bucket to a hash set."""

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import Bytes, Offsets, allocate
from tfshard.codec.digests import DIGEST_BYTES, Digests

_DIGEST = np.dtype(f"V{DIGEST_BYTES}")
ENTRY = np.dtype([("digest", _DIGEST), ("row", "<u4")])  # as in core/digest_set.h
Entries = NDArray[np.void]

NEW, REPEATED = 1, 2  # verdicts. An entry of another bucket gets 0.

_ENTRIES_AT_ONCE = 1 << 16


def entries_of(digests: Digests, first_row: int = 0) -> Entries:
    """Returns the digests, each with its row."""
    entries = allocate(len(digests) * ENTRY.itemsize).view(ENTRY)
    entries["digest"] = np.ascontiguousarray(digests).view(_DIGEST)[:, 0]
    entries["row"] = np.arange(first_row, first_row + len(digests), dtype=np.uint32)
    return entries


def digests_in(entries: Entries) -> Digests:
    return np.ascontiguousarray(entries["digest"]).view(np.uint64).reshape(-1, 2)


def spread(entries: Entries, bits: int) -> tuple[Entries, Offsets]:
    """Sorts entries into 2**bits buckets, stably. Also returns the offsets of the buckets."""
    out, offsets = allocate(entries.nbytes), np.zeros(2**bits + 1, np.int64)
    _core.spread_digests(entries.view(np.uint8), bits, out, offsets[1:])
    return out.view(ENTRY), offsets


class DigestSet:
    """The digests seen so far in one of 2**bits buckets. It grows past `expected` if it must."""

    def __init__(self, bits: int, bucket: int, expected: int) -> None:
        self._bits, self._bucket, self._count = bits, bucket, 0
        self._slots = _free_slots(expected + min(expected, _ENTRIES_AT_ONCE))

    def add(self, entries: Entries) -> Bytes:
        """Adds the bucket's own entries in order, and returns each entry's verdict."""
        verdicts = np.empty(len(entries), np.uint8)
        for start in range(0, len(entries), _ENTRIES_AT_ONCE):
            some = slice(start, start + _ENTRIES_AT_ONCE)
            if (most := self._count + len(verdicts[some])) > 0.8 * len(self._slots):
                held, self._slots = self._slots[self._slots.any(axis=1)], _free_slots(most * 3 // 2)
                self._insert(entries_of(held), np.empty(len(held), np.uint8))
            self._insert(entries[some], verdicts[some])
            self._count += int(np.count_nonzero(verdicts[some] == NEW))
        return verdicts

    def _insert(self, entries: Entries, verdicts: Bytes) -> None:
        _core.add_digests(self._slots, self._bits, self._bucket, entries.view(np.uint8), verdicts)


def _free_slots(digests: int) -> Digests:
    # Not from Arrow's pool, which would hold on to so large a buffer.
    return np.zeros((digests * 3 // 2 + 1, 2), np.uint64)
