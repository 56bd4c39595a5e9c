"""The order in which a part of a mix gives its records, lap after lap. Saved states depend on it.

The first lap is in the part's own order. The later ones are shuffled in such a way that a range of
them still lies in a few ranges of the part.
"""

import hashlib

import numpy as np

from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.codec.keys import Keys, mix
from tfshard.reader.permutation import Permutation

_FEWEST_RUNS = 16
_RUN_BITS, _GROUP_BITS = 13, 4
_GROUP_ORDERS = 256
_SORTED_RUNS = 64  # so few are shuffled for all laps at once: a tiny part has many in one read


class LapOrder:
    """Maps the turns of a part, counted over all its laps, to its records.

    A later lap starts at a random record, cuts the part from there into runs of up to 8,192 records
    and shuffles those. Within a run, it shuffles each group of up to 16 neighbours.
    """

    def __init__(self, count: int, key: str) -> None:
        self._count = count
        self._seed = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "little")
        self._run_bits = min(_RUN_BITS, max(0, (count // _FEWEST_RUNS).bit_length() - 1))
        self._group_bits = min(_GROUP_BITS, self._run_bits)
        size, keys = 1 << self._group_bits, self._keys(~np.arange(_GROUP_ORDERS))
        # End to end, with the plain order last.
        self._group_orders = np.append(_orders(keys, size), np.arange(size))

    def numbers(self, turns: Offsets) -> Offsets:
        """Returns the record of each turn."""
        if turns.min() >= self._count:
            return self._shuffled(turns)
        numbers = turns.copy()
        if (later := turns >= self._count).any():
            numbers[later] = self._shuffled(turns[later])
        return numbers

    def _shuffled(self, turns: Offsets) -> Offsets:
        laps = turns // self._count
        places = turns - laps * self._count
        within = places & ((1 << self._group_bits) - 1)
        # Consecutive turns share their group, so all but the last step is done once for each.
        groups = turns - within
        firsts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
        starts, orders = self._groups(laps[firsts], places[firsts] - within[firsts])
        sizes = np.diff(firsts, append=len(turns))
        within += np.repeat(orders << self._group_bits, sizes)
        numbers: Offsets = np.repeat(starts, sizes) + self._group_orders[within]
        numbers[numbers >= self._count] -= self._count
        return numbers

    def _groups(self, laps: Offsets, places: Offsets) -> tuple[Offsets, Offsets]:
        """Returns for the groups at these places their first records, and their orders' numbers."""
        keys = self._keys(laps)
        orders = (_hashed(keys, ~places) % np.uint64(_GROUP_ORDERS)).view(np.int64)
        orders[places + (1 << self._group_bits) > self._count] = _GROUP_ORDERS  # a short last one
        runs = places >> self._run_bits
        whole = runs < self._count >> self._run_bits  # a short last run stays last
        moved = runs.copy()
        moved[whole] = self._moved_runs(laps[whole], runs[whole])
        turned = (keys % np.uint64(self._count)).view(np.int64)
        return (places + ((moved - runs) << self._run_bits) + turned) % self._count, orders

    def _moved_runs(self, laps: Offsets, runs: Offsets) -> Offsets:
        count = self._count >> self._run_bits
        distinct, which = np.unique(laps, return_inverse=True)
        if count <= _SORTED_RUNS:
            return _orders(self._keys(distinct), count)[which, runs]
        moved = np.empty_like(runs)
        for at, lap in enumerate(distinct.tolist()):
            moved[which == at] = Permutation(count, self._seed, lap)(runs[which == at])
        return moved

    def _keys(self, laps: Offsets) -> Keys:
        return _hashed(np.array([self._seed], np.uint64), laps)


class ForwardLapOrder(LapOrder):
    """The laps of a part whose files can only be read forwards.

    A later lap shuffles the files, and goes round each from a random record on.
    """

    def __init__(self, file_records: Offsets, key: str) -> None:
        super().__init__(int(file_records.sum()), key)
        self._records, self._firsts = file_records, offsets_from(file_records)

    def _shuffled(self, turns: Offsets) -> Offsets:
        laps, places = np.divmod(turns, self._count)
        numbers = np.empty_like(turns)
        for lap in np.unique(laps):
            key, own = self._keys(np.array([lap])), laps == lap
            order = _orders(key, len(self._records))[0]
            records = self._records[order]
            begins = offsets_from(records)
            turned = (_hashed(key, ~order) % records.view(np.uint64)).view(np.int64)
            at = begins.searchsorted(places[own], "right") - 1
            within = (places[own] - begins[at] + turned[at]) % records[at]
            numbers[own] = self._firsts[order[at]] + within
        return numbers


def _orders(keys: Keys, count: int) -> Offsets:
    """Returns for each key a random order of `count` things."""
    return np.argsort(_hashed(keys[:, None], np.arange(count)), axis=1, kind="stable")


def _hashed(keys: Keys, numbers: Offsets) -> Keys:
    """Returns these numbers of the splitmix64 sequences that start at `keys`."""
    return mix(keys + (numbers.view(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
