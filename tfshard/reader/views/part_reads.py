"""Reads records from several parts as one sequence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.reader.loose_block import AnyBlock, LooseBlock, gathered
from tfshard.reader.records import ReadLimit, Records
from tfshard.storage.waiting import map_reads

_REMOTE_READS_AT_ONCE = 16
# A limit needs the sizes of all parts' records, and asking for those first would look each record
# up twice. So up to this much is fetched before the limit is asked: less than any limit cuts.
_UNASKED_BYTES = 8 << 20
_MOST_HELD = 1.125  # times the wanted bytes. A limit knows only of those, so more is not kept.


class PartRead(NamedTuple):
    """One read of one part."""

    part: Records
    numbers: range | Offsets

    def run(self, limit: ReadLimit | None = None) -> Block:
        if isinstance(self.numbers, range):
            return self.part.block(self.numbers.start, self.numbers.stop, limit)
        return self.part.take(self.numbers, limit)


class ReadPlan(NamedTuple):
    """Reads, and which rows of their results, laid end to end, are wanted."""

    reads: Sequence[PartRead]
    rows: Offsets | None = None  # None: all, in order


def read_planned(
    plan_first: Callable[[int], ReadPlan], count: int, limit: ReadLimit | None
) -> AnyBlock:
    """Reads `count` records, or as many as `limit` allows. `plan_first(n)` plans the first n."""
    if count <= 0:
        return Block.empty()
    reads, rows = plan_first(count)
    if len(reads) == 1 and rows is None:
        return reads[0].run(limit)
    total = sum(len(read.numbers) for read in reads)
    put_off: dict[int, Offsets] = {}

    def run_if_small(at: int) -> Block:
        def all_or_none(sizes: Offsets) -> int:
            if int(sizes.sum()) * total <= _UNASKED_BYTES * len(sizes):
                return len(sizes)
            put_off[at] = sizes
            return 0

        return reads[at].run(limit and all_or_none)

    blocks = _run_each(reads, run_if_small)
    if limit:
        sizes = np.concatenate([put_off.get(at, _sizes(block)) for at, block in enumerate(blocks)])
        if (allowed := limit(sizes if rows is None else sizes[rows])) < count:
            return read_planned(plan_first, allowed, None)
    if put_off:
        blocks = _run_each(reads, lambda at: blocks[at] or reads[at].run())
    if rows is None:
        return Block.concat(blocks)
    loose = LooseBlock.concat(blocks).reordered(rows)
    return loose if loose.held_bytes <= _MOST_HELD * loose.nbytes else gathered(loose)


def read_scattered(
    parts: Sequence[Records], owners: Offsets, numbers: Offsets, limit: ReadLimit | None
) -> Block:
    """Makes one `take` of each part. `owners` says in which part each of `numbers` counts."""

    def plan_first(count: int) -> ReadPlan:
        return _scattered_plan(parts, owners[:count], numbers[:count])

    return gathered(read_planned(plan_first, len(numbers), limit))


def _scattered_plan(parts: Sequence[Records], owners: Offsets, numbers: Offsets) -> ReadPlan:
    order = np.argsort(owners, kind="stable")
    cuts = np.flatnonzero(np.diff(owners[order])) + 1
    reads = [PartRead(parts[owners[own[0]]], numbers[own]) for own in np.split(order, cuts)]
    if len(reads) == 1:
        return ReadPlan(reads)
    rows = np.empty_like(order)
    rows[order] = np.arange(len(order))
    return ReadPlan(reads, rows)


def _run_each(reads: Sequence[PartRead], run: Callable[[int], Block]) -> list[Block]:
    remote = sum(read.part.is_remote for read in reads)
    return map_reads(run, range(len(reads)), max(1, min(remote, _REMOTE_READS_AT_ONCE)))


def _sizes(block: Block) -> Offsets:
    return block.offsets[1:] - block.offsets[:-1]
