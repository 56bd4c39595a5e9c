"""MixedView: the records of several parts, interleaved by weight."""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.errors import UsageError, printable
from tfshard.reader.extents import FileExtents
from tfshard.reader.loose_block import AnyBlock, gathered
from tfshard.reader.records import ReadLimit, Records
from tfshard.reader.views.combined import CombinedView
from tfshard.reader.views.interleaving import Interleaving
from tfshard.reader.views.mixed_part import MixedPart
from tfshard.reader.views.part_reads import PartRead, ReadPlan, read_planned, read_scattered
from tfshard.reader.views.view import expression_of

MOST_RECORDS = 10**18

_MOST_LAG = 64  # far more than a part's count can be behind its share
_MOST_BYTES = 1 << 62
_SHOWN_WEIGHTS = 200  # characters


class MixedView(CombinedView):
    """The `Records` of `tfshard.mix`. `weights` are whole numbers with no common divisor."""

    def __init__(
        self,
        parts: Sequence[Records],
        columns: Sequence[str] | None,
        weights: Sequence[int],
        length: int | None,
        seed: int,
    ) -> None:
        super().__init__(parts, columns)
        self._all_weights, self._length, self._seed = tuple(weights), length, seed
        # All else knows only the parts that have a weight, and numbers them among themselves.
        self._weights = tuple(filter(None, weights))
        self._used = [part for part, weight in zip(parts, weights, strict=True) if weight]
        _require_records([part for part in self._used if part.overview().is_counted])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_mixed_parts"}

    def expression(self, parts: Sequence[str]) -> str:
        weights = ":".join(map(str, self._all_weights))
        if len(weights) > _SHOWN_WEIGHTS:
            weights = "#" + hashlib.sha256(weights.encode()).hexdigest()[:16]
        length = "" if self._length is None else f", length={self._length}"
        return f"mix([{', '.join(parts)}], weights={weights}{length}, seed={self._seed})"

    def count(self) -> int:
        return self._order_and_count[1]

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        return gathered(self.loose_block(start, stop, limit))

    def loose_block(self, start: int, stop: int, limit: ReadLimit | None = None) -> AnyBlock:
        if min(stop, self.count()) - start == 1:
            return self.take(np.array([start]), limit)
        return read_planned(
            lambda count: self._plan(start, count), min(stop, self.count()) - start, limit
        )

    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block:
        owners, own = self._places(numbers)
        return read_scattered(self._used, owners, own, limit)

    def extents(self) -> FileExtents:
        """Returns one extent, or where a part cannot seek, one for each of that part's files."""
        parts, count = self._mixed_parts, self.count()
        turns = self._order.counts_at(count).tolist()
        size = sum(own * part.bytes // part.count for own, part in zip(turns, parts, strict=True))
        forward = [at for at, part in enumerate(parts) if part.is_forward_only]
        cuts = self._file_starts(forward) if forward else []
        records = np.diff([0, *cuts, count]).tolist()
        size = min(size, _MOST_BYTES)
        return FileExtents.of(((own, own * size // count) for own in records if own), not forward)

    def locate(self, number: int) -> str:
        owners, numbers = self._places(np.array([number]))
        return self._used[int(owners[0])].locate(int(numbers[0]))

    @property
    def _order(self) -> Interleaving:
        return self._order_and_count[0]

    @cached_property
    def _order_and_count(self) -> tuple[Interleaving, int]:
        _require_records(self._used)
        counts = [part.count() for part in self._used]
        key, total = str(self._seed), sum(self._weights)
        if self._length is not None:
            return Interleaving(self._weights, key, self._length), self._length

        def share_ends(extra: int) -> int:
            pairs = zip(counts, self._weights, strict=True)
            return min(MOST_RECORDS, *((n + extra) * total // weight for n, weight in pairs))

        order = Interleaving(self._weights, key, reach := share_ends(_MOST_LAG))

        def first_with(extra: int) -> int:
            """Returns the shortest length at which some part has had `extra` turns too many."""
            return bisect_left(
                range(reach),
                True,
                key=lambda at: bool((order.counts_at(at) - counts).max() >= extra),
            )

        # Of the lengths that use up a part and repeat nothing, the nearest to its count / share.
        return order, min(max(share_ends(0), first_with(0)), first_with(1) - 1)

    @cached_property
    def _mixed_parts(self) -> list[MixedPart]:
        return [MixedPart(part, f"{self._seed} {at}") for at, part in enumerate(self._used)]

    def _places(self, positions: Offsets) -> tuple[Offsets, Offsets]:
        """Returns the part of each position, and the number of its record in that part."""
        owners = self._order.owners(positions).astype(np.int64)
        numbers = self._order.counts_before(owners, positions)
        if self._length is not None:
            for at in np.flatnonzero(np.bincount(owners)).tolist():
                own = owners == at
                numbers[own] = self._mixed_parts[at].numbers(numbers[own])
        return owners, numbers

    def _plan(self, start: int, count: int) -> ReadPlan:
        """Plans the reads of consecutive positions, in which each part has consecutive turns."""
        by_part = np.argsort(self._order.owners_of_range(start, start + count), kind="stable")
        firsts, lasts = (self._order.counts_at(at).tolist() for at in (start, start + count))
        reads: list[PartRead] = []
        rows, placed, held = np.empty(count, np.int64), 0, 0
        for part, first, last in zip(self._mixed_parts, firsts, lasts, strict=True):
            if turns := last - first:
                own = part.plan(first, last)
                own_rows = np.arange(held, held + turns) if own.rows is None else own.rows + held
                rows[by_part[placed : placed + turns]] = own_rows
                reads += own.reads
                placed, held = placed + turns, held + sum(len(read.numbers) for read in own.reads)
        return ReadPlan(reads, rows)

    def _file_starts(self, forward: list[int]) -> list[int]:
        """Returns about where in the mix the files begin, of the part whose files last longest.

        Ranges between these can be read side by side without two of them in one file. Later laps
        come back to the same files, so they are all one range.
        """
        parts, weights = self._mixed_parts, self._weights
        at = max(
            forward,
            key=lambda at: (
                parts[at].count * sum(weights) // (len(parts[at].extents.records) * weights[at])
            ),
        )
        turns = parts[at].extents.records.cumsum()
        # A search for all at once, for the positions that follow each file's last turn.
        low, high = np.zeros_like(turns), np.full_like(turns, self.count())
        while (low < high).any():
            middle = (low + high) // 2
            reached = self._order.counts_before(np.array([at]), middle) >= turns
            low, high = (
                np.where(reached, low, np.minimum(middle + 1, high)),
                np.where(reached, middle, high),
            )
        starts: list[int] = high.tolist()
        return starts


def _require_records(parts: Sequence[Records]) -> None:
    for part in parts:
        if not part.count():
            raise UsageError(
                f"mix: the part {printable(expression_of(part))} has no records, so it cannot fill "
                "its share. Leave it out, or give it the weight 0."
            )
