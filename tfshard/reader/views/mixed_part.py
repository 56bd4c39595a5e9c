"""MixedPart: one part of a mix, and the reads that give a range of its turns."""

from functools import cached_property

import numpy as np

from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.reader.records import Records
from tfshard.reader.views.laps import ForwardLapOrder, LapOrder
from tfshard.reader.views.part_reads import PartRead, ReadPlan

_BRIDGED_BYTES = 32 << 10  # reading a gap of this size costs less than another read
# On disk. A part that cannot seek is inflated whole for each read if it is this small, which frees
# its order. Saved states depend on the number.
_REREAD_BYTES = 256 << 10


class MixedPart:
    """A part that has records. Its turns are its places in the mix, counted over all its laps."""

    def __init__(self, records: Records, key: str) -> None:
        self.records, self._key = records, key
        self.count = records.count()
        self.extents = records.extents()
        self.bytes = int(self.extents.bytes.sum())
        self._is_reread = not self.extents.seekable and records.overview().bytes <= _REREAD_BYTES
        self.is_forward_only = not self.extents.seekable and not self._is_reread

    def numbers(self, turns: Offsets) -> Offsets:
        """Returns the record of each turn."""
        return turns if turns.max() < self.count else self._laps.numbers(turns)

    def plan(self, start: int, stop: int) -> ReadPlan:
        """Plans a few reads of consecutive records, which hold those of these turns."""
        if stop <= self.count and not self._is_reread:
            return ReadPlan([PartRead(self.records, range(start, stop))])
        numbers = self.numbers(np.arange(start, stop))
        if self._is_reread:
            return ReadPlan([PartRead(self.records, range(self.count))], numbers)
        wanted = np.sort(numbers)
        bridged = _BRIDGED_BYTES * self.count // max(1, self.bytes)
        gaps = np.flatnonzero(wanted[1:] - wanted[:-1] > bridged + 1)
        starts, stops = wanted[np.append(0, gaps + 1)], wanted[np.append(gaps, -1)] + 1
        rows = numbers - starts[0]
        if len(gaps):
            skipped = offsets_from(starts[1:] - stops[:-1])
            rows -= skipped[stops.searchsorted(numbers, "right")]
        reads = [PartRead(self.records, own) for own in map(range, starts.tolist(), stops.tolist())]
        return ReadPlan(reads, rows)

    @cached_property
    def _laps(self) -> LapOrder:
        if self.is_forward_only:
            return ForwardLapOrder(self.extents.records, self._key)
        return LapOrder(self.count, self._key)
