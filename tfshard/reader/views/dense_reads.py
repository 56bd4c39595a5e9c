"""Reads records that lie close together as whole ranges, and drops those between them.

It holds one bounded read of unwanted records at a time, however sparse the wanted ones are.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.reader.record_ranges import most_records, read_limit
from tfshard.reader.records import ReadLimit, Records

_SIZES_AT_ONCE = 1 << 19


def read_through(records: Records, ascending: Offsets, limit: ReadLimit | None) -> Block:
    """Reads the records that have these numbers. `limit` is asked once, and only about them."""
    left, block = _begun(records, ascending, limit) if limit else (ascending, Block.empty())
    parts, width = [], most_records(0, records.is_remote)
    while len(left):
        first, last = int(left[0]), int(next(_runs(left, width))[-1])
        block = block or records.block(first, last + 1, read_limit(1, records.is_remote))
        done = int(left.searchsorted(first + len(block)))
        parts.append(block.take(left[:done] - first))
        left, block = left[done:], Block.empty()
    return Block.concat(parts)


def read_reordered(records: Records, numbers: Offsets, limit: ReadLimit | None) -> Block:
    """As `read_through`, for numbers in any order."""
    wanted, order = np.unique(numbers, return_inverse=True)
    if limit and (count := limit(_sizes(records, wanted)[order])) < len(numbers):
        wanted, order = np.unique(numbers[:count], return_inverse=True)
    return read_through(records, wanted, None).take(order)


def _begun(records: Records, ascending: Offsets, limit: ReadLimit) -> tuple[Offsets, Block]:
    """Returns the numbers that `limit` allows, and a first read if the same look-up gave one."""
    first, stop = int(ascending[0]), int(ascending[-1]) + 1
    counts: list[int] = []

    def ask(sizes: Offsets) -> int:
        if len(sizes) < stop - first:  # a file that is streamed knows only the sizes so far
            return 0
        counts.append(count := limit(sizes[ascending - first]))
        needed = ascending[count - 1] - first + 1 if count else 0
        return read_limit(1, records.is_remote)(sizes[:needed])

    block = records.block(first, stop, ask) if stop - first <= _SIZES_AT_ONCE else Block.empty()
    return ascending[: counts[-1] if counts else limit(_sizes(records, ascending))], block


def _runs(ascending: Offsets, width: int) -> Iterator[Offsets]:
    """Cuts record numbers into runs that each lie within `width` records."""
    while len(ascending):
        count = int(ascending.searchsorted(ascending[0] + width))
        yield ascending[:count]
        ascending = ascending[count:]


def _sizes(records: Records, ascending: Offsets) -> Offsets:
    """Returns the sizes of records, from ranges of their index."""
    found = []
    for run in _runs(ascending, _SIZES_AT_ONCE):
        first, stop = int(run[0]), int(run[-1]) + 1
        sizes = _offered_sizes(partial(records.block, first, stop))
        is_whole = len(sizes) == stop - first
        found.append(sizes[run - first] if is_whole else _offered_sizes(partial(records.take, run)))
    return np.concatenate(found)


def _offered_sizes(read: Callable[[ReadLimit], Block]) -> Offsets:
    """Returns the sizes that a read shows its limit, which lets it fetch nothing."""
    offered: list[Offsets] = []

    def refuse(sizes: Offsets) -> int:
        offered.append(sizes)
        return 0

    block = read(refuse)  # a single record may be read without asking
    return offered[-1] if offered else np.diff(block.offsets)
