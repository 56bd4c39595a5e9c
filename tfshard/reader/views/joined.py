"""JoinedView: the records of several parts, one part after another."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.reader.extents import FileExtents
from tfshard.reader.loose_block import gathered
from tfshard.reader.records import ReadLimit
from tfshard.reader.views.combined import CombinedView
from tfshard.reader.views.part_reads import PartRead, ReadPlan, read_planned, read_scattered


class JoinedView(CombinedView):
    """The `Records` of `tfshard.open([a, b])`."""

    def expression(self, parts: Sequence[str]) -> str:
        return f"[{', '.join(parts)}]"

    def count(self) -> int:
        return int(self._firsts[-1])

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        def plan_first(count: int) -> ReadPlan:
            first, last = self._owners(np.array([start, start + count - 1])).tolist()
            reads = []
            for at in range(first, last + 1):
                begins, ends = self._firsts[at : at + 2].tolist()
                if own := range(max(start, begins) - begins, min(start + count, ends) - begins):
                    reads.append(PartRead(self.parts[at], own))
            return ReadPlan(reads)

        return gathered(read_planned(plan_first, min(stop, self.count()) - start, limit))

    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block:
        owners = self._owners(numbers)
        return read_scattered(self.parts, owners, numbers - self._firsts[owners], limit)

    def extents(self) -> FileExtents:
        each = [part.extents() for part in self.parts]
        return FileExtents(
            np.concatenate([own.records for own in each]),
            np.concatenate([own.bytes for own in each]),
            all(own.seekable for own in each),
        )

    def locate(self, number: int) -> str:
        owner = int(self._owners(np.array([number]))[0])
        return self.parts[owner].locate(number - int(self._firsts[owner]))

    @cached_property
    def _firsts(self) -> Offsets:
        """The number of each part's first record, and then the count."""
        return offsets_from(np.array([part.count() for part in self.parts], np.int64))

    def _owners(self, numbers: Offsets) -> Offsets:
        return self._firsts.searchsorted(numbers, "right") - 1
