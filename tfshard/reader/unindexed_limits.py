"""Limits reads of files that have no manifest, by the offsets that their scan left in memory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.reader.records import Limit

if TYPE_CHECKING:
    from tfshard.reader.unindexed import UnindexedRecords


@dataclass(frozen=True)
class LimitedUnindexedRecords:
    """The `LimitedRecords` of bare files."""

    records: "UnindexedRecords"

    def block(self, start: int, stop: int, limit: Limit) -> Block:
        numbers = np.arange(start, min(stop, self.records.count()))
        return self.records.block(start, start + limit(self._sizes(numbers)))

    def take(self, numbers: Offsets, limit: Limit) -> Block:
        wanted, order = np.unique(numbers, return_inverse=True)
        return self.records.take(numbers[: limit(self._sizes(wanted)[order])])

    def _sizes(self, ascending: Offsets) -> Offsets:
        indexes = self.records._scanned()
        sizes = np.empty(len(ascending), np.int64)
        cuts = np.searchsorted(ascending, indexes.firsts)
        for at in np.flatnonzero(np.diff(cuts)).tolist():
            rows = slice(cuts[at], cuts[at + 1])
            offsets, records = indexes.files[at].offsets, ascending[rows] - indexes.firsts[at]
            sizes[rows] = offsets[records + 1] - offsets[records]
        return sizes
