"""RecordQueue: records that wait to be written, taken in amounts that ignore where blocks end."""

import sys
from collections import deque

from tfshard.codec import Block


class RecordQueue:
    """Holds blocks in order, and gives out their leading records."""

    def __init__(self) -> None:
        self.has_ended = False  # whether no more records will come
        self._blocks: deque[Block] = deque()
        self._records = self.nbytes = 0

    def __len__(self) -> int:
        return self._records

    def append(self, block: Block) -> None:
        if len(block):
            self._blocks.append(block)
            self._count(block, 1)

    def put_back(self, block: Block) -> None:
        """Puts records that were taken in front again."""
        if len(block):
            self._blocks.appendleft(block)
            self._count(block, 1)

    def holds(self, size: int, most_records: int) -> bool:
        """Returns whether `take` would give the same records however many more came."""
        return self.nbytes >= size or self._records >= most_records

    def take(self, size: int, most_records: int) -> Block:
        """Removes and returns the fewest records that reach `size` bytes or `most_records`."""
        parts = []
        while self._blocks and size > 0 and most_records > 0:
            parts.append(part := self.take_slice(size, most_records))
            size, most_records = size - part.nbytes, most_records - len(part)
        return Block.concat(parts)

    def take_slice(self, size: int, most_records: int = sys.maxsize) -> Block:
        """Does as `take`, but stops at the end of the first block, and so copies nothing."""
        block = self._blocks.popleft()
        self._count(block, -1)
        count = min(int(block.offsets.searchsorted(size)), most_records)
        if count >= len(block):
            return block
        self.put_back(block.slice(count, len(block)))
        return block.slice(0, count)

    def _count(self, block: Block, sign: int) -> None:
        self._records += sign * len(block)
        self.nbytes += sign * block.nbytes
