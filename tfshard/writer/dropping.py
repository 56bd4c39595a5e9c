"""Finds ranges of a split's records in its shards, and reads them or the records around them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import Block
from tfshard.format.manifest import Shard
from tfshard.storage import Store
from tfshard.writer.formats.shard_format import ShardFormat

# The starts and stops of ranges of records, by turns, in rising order. Some ranges may be empty.
Edges = NDArray[np.int64]


@dataclass(frozen=True)
class ShardRecords:
    """Some ranges of a committed shard's records."""

    store: Store
    folder: str
    format: ShardFormat
    shard: Shard
    edges: tuple[int, ...]

    @property
    def count(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def others(self) -> "ShardRecords":
        """Returns the rest of the shard."""
        edges = 0, *self.edges, self.shard.records
        return ShardRecords(self.store, self.folder, self.format, self.shard, edges)

    def blocks(self) -> Iterator[Block]:
        edges, first = np.array(self.edges), 0
        for block in self.format.read(self.store, self.folder, self.shard):
            numbers = np.arange(first, first := first + len(block))
            rows = np.flatnonzero(edges.searchsorted(numbers, "right") % 2)
            if len(rows):
                yield block if len(rows) == len(block) else block.take(rows)

    def fingerprint(self) -> str:
        return repr((self.shard, self.edges))


def ranges_by_shard(
    shards: Sequence[Shard], ranges: Mapping[str, Edges]
) -> Iterator[tuple[Shard, tuple[int, ...]]]:
    """Yields each shard that holds some of its split's `ranges`, with their edges within it."""
    before: Counter[str] = Counter()
    for shard in shards:
        start, stop = before[shard.split], before[shard.split] + shard.records
        before[shard.split] = stop
        if (edges := ranges.get(shard.split)) is not None:
            low, high = edges.searchsorted([start, stop], "right")
            own = edges[low - low % 2 : high + high % 2].clip(start, stop) - start
            if (own[1::2] > own[::2]).any():
                yield shard, tuple(own.tolist())
