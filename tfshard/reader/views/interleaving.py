"""Says which part of a mix each position belongs to. Saved loader states depend on this order.

The order repeats a table of some 60,000 slots. In it, record k of a part with share w lies at
a random slot from k / w to (k + 1) / w. So the part's count up to any position is within 1 of its
share, and in any stretch within 2, and yet there is no short cycle for a sampler's stride to meet.

Weights that are too fine for one table are rounded down in it. That leaves a few spare slots, which
another such order deals out by what the rounding took away, so that no share drifts. With up to 64
parts they lie over 1,000 slots apart, and add at most 1 to the error of a stretch of that length.
"""

import hashlib
from functools import lru_cache
from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfshard.codec.buffers import Offsets, offsets_from

MOST_PARTS = 10_000

Owners = NDArray[np.uint16]  # NumPy sorts so narrow a type in linear time

_SLOTS = 1 << 16
_MOST_EXACT_TOTAL = 100_000
_FEWEST_ROUNDED_SLOTS, _SLOTS_PER_PART = 1 << 14, 1024


class Interleaving:
    """The order of the first `length` positions, for weights that are whole numbers.

    A longer one begins with the same order.
    """

    def __init__(self, weights: tuple[int, ...], key: str, length: int) -> None:
        self._arguments = weights, key, length
        total = sum(weights)
        self._period = period = _period(total, len(weights))
        quotas = tuple(weight * period // total for weight in weights)
        self._spares = period - sum(quotas)
        self._table = _table(quotas, self._spares, key)
        self._quotas = np.array(quotas, np.int64)
        self._firsts = offsets_from(self._quotas)[:-1]
        # Each slot is listed as its part's base plus its number, so one search serves all parts.
        self._bases = np.arange(len(weights)) * period
        self._slots_by_part = np.sort(self._table.astype(np.int64) * period + np.arange(period))
        self._rest = None
        if spares := length * self._spares // period:
            left = tuple(weight * period % total for weight in weights)
            self._rest = Interleaving(left, key + "+", spares)

    def __reduce__(self) -> tuple[Any, ...]:
        return Interleaving, self._arguments

    def owners(self, positions: Offsets) -> Owners:
        """Returns the part of each position."""
        owners = self._table[positions % self._period]
        if self._rest and len(spare := np.flatnonzero(owners == len(self._quotas))):
            owners[spare] = self._rest.owners(self._spares_before(positions[spare]))
        return owners

    def owners_of_range(self, start: int, stop: int) -> Owners:
        """As `owners`, for consecutive positions, which are quicker."""
        head = self._table[start % self._period :][: stop - start]
        periods, tail = divmod(stop - start - len(head), self._period)
        owners = np.concatenate([head, *[self._table] * periods, self._table[:tail]])
        if self._rest and len(spare := np.flatnonzero(owners == len(self._quotas))):
            first = start * self._spares // self._period
            owners[spare] = self._rest.owners_of_range(first, first + len(spare))
        return owners

    def counts_before(self, parts: Offsets, positions: Offsets) -> Offsets:
        """Returns how many records each of these parts has before the position given with it."""
        periods, slots = np.divmod(positions, self._period)
        within = self._slots_by_part.searchsorted(self._bases[parts] + slots)
        counts: Offsets = periods * self._quotas[parts] + within - self._firsts[parts]
        if self._rest:
            counts += self._rest.counts_before(parts, self._spares_before(positions))
        return counts

    def counts_at(self, position: int) -> Offsets:
        """As `counts_before`, for every part at one position, which is quicker."""
        periods, slot = divmod(position, self._period)
        within = self._slots_by_part.searchsorted(self._bases + slot)
        counts: Offsets = periods * self._quotas + within - self._firsts
        if self._rest:
            counts += self._rest.counts_at(position * self._spares // self._period)
        return counts

    def _spares_before(self, positions: Offsets) -> Offsets:
        periods, slots = np.divmod(positions, self._period)  # apart, so that nothing overflows
        spares: Offsets = periods * self._spares + slots * self._spares // self._period
        return spares


def _period(total: int, parts: int) -> int:
    """Returns the table's length. It is as odd as it can be, since strides are mostly even."""
    if total <= _MOST_EXACT_TOTAL:
        return total * (_SLOTS // total | 1)
    return min(_SLOTS, max(_FEWEST_ROUNDED_SLOTS, _SLOTS_PER_PART * parts)) + 1


@lru_cache(maxsize=32)
def _table(quotas: tuple[int, ...], spares: int, key: str) -> Owners:
    """Returns each slot's part. The spare slots are evenly spread, and have the next number."""
    period = sum(quotas) + spares
    table = np.full(period, len(quotas), np.uint16)
    table[np.diff(np.arange(period + 1) * spares // period) == 0] = _schedule(quotas, key)
    return table


def _schedule(quotas: tuple[int, ...], key: str) -> Offsets:
    """Gives each record a slot in its own range, and returns each slot's part.

    Every record wishes for a random place in its range. A slot goes to the earliest wish, unless
    that would leave the records whose ranges end sooner with too few slots.
    """
    count = sum(quotas)
    parts = np.repeat(np.arange(len(quotas)), quotas)
    ranks = np.arange(count) - offsets_from(np.array(quotas))[parts]
    quota = np.array(quotas, np.int64)[parts]
    starts, stops = ranks * count // quota, -(-(ranks + 1) * count // quota)
    random = np.frombuffer(hashlib.shake_256(key.encode()).digest(2 * count), "<u2")
    by_wish = np.argsort(((ranks << 16) + random) * count // quota, kind="stable")
    starts, stop_of = starts[by_wish], stops[by_wish].tolist()  # records are now numbered by wish

    arrivals = np.argsort(starts, kind="stable").tolist()
    arrived = offsets_from(np.bincount(starts, minlength=count)).tolist()
    # For each slot, how many of the free slots before it are not needed by records due by then.
    slack = (np.arange(count + 1) - np.bincount(stops, minlength=count + 1).cumsum()).tolist()
    waiting: list[int] = []
    placed = []
    for slot in range(count):
        for record in arrivals[arrived[slot] : arrived[slot + 1]]:
            heappush(waiting, record)
        if 0 in (ahead := slack[slot + 1 : stop_of[waiting[0]]]):
            due = slot + 1 + ahead.index(0)
            record = min(record for record in waiting if stop_of[record] <= due)
            waiting.remove(record)
            heapify(waiting)
            ahead = slack[slot + 1 : stop_of[record]]
        else:
            record = heappop(waiting)
        slack[slot + 1 : stop_of[record]] = [free - 1 for free in ahead]
        placed.append(record)
    owners: Offsets = parts[by_wish[placed]]
    return owners
