"""LooseBlock: a sequence of records that still lie in the buffers that they were read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Bytes, Offsets, allocate, offsets_from
from tfshard.codec.ranges import gather_buffers


@dataclass(frozen=True, eq=False)
class LooseBlock:
    """Joining and reordering it copies no record, so each is copied once, when it is taken."""

    buffers: tuple[Bytes, ...]
    bounds: Offsets  # where each buffer starts if they are laid end to end, and the last one ends
    starts: Offsets  # of each record, counted in the same way
    sizes: Offsets

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def nbytes(self) -> int:
        """The bytes of its records. The buffers may hold others too."""
        return int(self.sizes.sum())

    @property
    def held_bytes(self) -> int:
        return int(self.bounds[-1])

    @staticmethod
    def concat(blocks: Sequence["AnyBlock"]) -> "LooseBlock":
        """Returns the records of one or more blocks, end to end."""
        buffers: list[Bytes] = []
        starts, sizes, held = [], [], 0
        for block in blocks:
            if isinstance(block, Block):
                buffers.append(block.data)
                starts.append(block.offsets[:-1] + held)
                sizes.append(block.offsets[1:] - block.offsets[:-1])
                held += block.nbytes
            else:
                buffers += block.buffers
                starts.append(block.starts + held)
                sizes.append(block.sizes)
                held += block.held_bytes
        bounds = np.array([0, *accumulate(map(len, buffers))], np.int64)
        return LooseBlock(tuple(buffers), bounds, np.concatenate(starts), np.concatenate(sizes))

    def reordered(self, rows: Offsets) -> "LooseBlock":
        return LooseBlock(self.buffers, self.bounds, self.starts[rows], self.sizes[rows])

    def take(self, rows: Offsets) -> Block:
        return self._gather(self.starts[rows], self.sizes[rows])

    def slice(self, start: int, stop: int) -> Block:
        return self._gather(self.starts[start:stop], self.sizes[start:stop])

    def _gather(self, starts: Offsets, sizes: Offsets) -> Block:
        owners = self.bounds[1:].searchsorted(starts, "right")
        offsets = offsets_from(sizes)
        data = allocate(int(offsets[-1]))
        gather_buffers(self.buffers, owners, starts - self.bounds[owners], sizes, data)
        return Block(data, offsets)


AnyBlock = Block | LooseBlock


def gathered(block: AnyBlock) -> Block:
    """Returns the records in one buffer."""
    return block if isinstance(block, Block) else block.slice(0, len(block))
