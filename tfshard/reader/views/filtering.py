"""The view that `Dataset.filter` makes. It scans its parent once, as far as it has been read."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.extents import FileExtents
from tfshard.reader.record_ranges import most_records, read_limit
from tfshard.reader.records import Overview, ReadLimit, Records
from tfshard.reader.views.bitmap import Bitmap
from tfshard.reader.views.subset import Subset, knows_schema
from tfshard.storage.waiting import holding
from tfshard.where.binding import bind
from tfshard.where.conditions import Condition, columns_in
from tfshard.where.evaluation import matching_rows
from tfshard.where.parsing import parse_condition
from tfshard.where.wording import IN_PYTHON, worded_for_filter

_FIRST_RECORDS, _GROWTH, _READ_BYTES = 256, 8, 16 << 20


class _Scan(NamedTuple):
    """How far a scan has come. It is replaced whole, so no fork or Ctrl-C finds it half changed."""

    matches: Bitmap
    matched_bytes: int = 0
    next_records: int = _FIRST_RECORDS
    is_over: bool = False


class FilterView(Subset):
    """The records that meet a condition, in their parent's order."""

    def __init__(self, parent: Records, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(
                'filter: expected a condition as text, such as "length > 100", found '
                f"{type(text).__name__}. {IN_PYTHON}"
            )
        super().__init__(parent)
        self._text = text
        with worded_for_filter():
            self._condition = parse_condition(text)
        self._scan = _Scan(Bitmap())
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may copy a held one
        # The latest matches and the number of the first, which a pass then need not read again.
        self._held = 0, Block.empty()
        if knows_schema(parent):
            _ = self._bound

    def __getstate__(self) -> dict[str, Any]:
        self.count()  # or else every worker that gets a copy would scan for itself
        state = self.__dict__ | {"_locks": {}, "_held": (0, Block.empty())}
        return {name: value for name, value in state.items() if name not in ("_bound", "_tested")}

    def expression(self, parts: Sequence[str]) -> str:
        return f"{parts[0]}.filter({self._text!r})"

    def count(self) -> int:
        return self.count_up_to(sys.maxsize)

    def count_up_to(self, most: int) -> int:
        while not self._scan.is_over and self._scan.matches.ones < most:
            with self._scanning():
                if not self._scan.is_over and self._scan.matches.ones < most:
                    self._held = 0, Block.empty()
                    self._scan_on(keep=False)
        return min(most, self._scan.matches.ones)

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        if start < stop and (not self._scan.is_over or len(self._held[1])):
            with self._scanning():
                if (block := self._block_from_scan(start, stop, limit)) is not None:
                    return block
        return super().block(start, stop, limit)

    def parent_numbers(self, numbers: Offsets) -> Offsets:
        if not self._scan.is_over and len(numbers):
            self.count_up_to(int(numbers.max()) + 1)
        return self._scan.matches.select(numbers)

    def parent_range(self, start: int, stop: int) -> Offsets:
        return self._scan.matches.select_range(start, stop)

    def counts_before(self, bounds: Offsets) -> Offsets:
        self.count()
        return self._scan.matches.rank(bounds)

    def extents(self) -> FileExtents:
        # A condition such as "length > 100" picks records that are far from the mean size.
        files = super().extents()
        scale = self._scan.matched_bytes / max(1, int(files.bytes.sum()))
        sizes = np.ceil(files.bytes * scale).astype(np.int64)
        return FileExtents(files.records, sizes, files.seekable)

    def overview(self) -> Overview:
        overview = super().overview()
        return overview._replace(is_counted=overview.is_counted and self._scan.is_over)

    def close(self) -> None:
        self._held = 0, Block.empty()
        super().close()

    @cached_property
    def _bound(self) -> Condition:
        schema = self.parent.schema.to_arrow()
        with worded_for_filter():
            return bind(self._condition, schema, "the dataset")

    @cached_property
    def _tested(self) -> DatasetReader:
        return DatasetReader(self.parent, columns_in(self._condition))

    @cached_property
    def _parent_count(self) -> int | None:
        """The parent's count, if that takes no scan. Otherwise an empty read shows its end."""
        return self.parent.count() if self.parent.overview().is_counted else None

    def _scanning(self) -> AbstractContextManager[None]:
        return holding(self._locks.setdefault(os.getpid(), threading.Lock()))

    def _scan_on(self, keep: bool) -> Block:
        """Tests one more read of the parent. With `keep`, returns its matches."""
        bound, scan, remote = self._bound, self._scan, self.is_remote
        start = scan.matches.size
        count = min(scan.next_records, most_records(self._tested.null_row_bytes, remote))
        block = self.parent.block(start, start + count, read_limit(1, remote))
        if not len(block):
            self._scan = scan._replace(is_over=True)
            return block
        mask = matching_rows(bound, self._tested.decode(block, range(start, start + len(block))))
        matches = scan.matches.extended(mask)
        self._scan = _Scan(
            matches,
            scan.matched_bytes + int(np.diff(block.offsets)[mask].sum()),
            max(1, min(_GROWTH * count, _READ_BYTES * len(block) // block.nbytes)),
            matches.size == self._parent_count,
        )
        return block.take(np.flatnonzero(mask)) if keep else Block.empty()

    def _block_from_scan(self, start: int, stop: int, limit: ReadLimit | None) -> Block | None:
        """Returns records as the scan finds them. Returns None if it has passed them already."""
        first, held = self._held
        if first + len(held) != self._scan.matches.ones:
            first, held = self._scan.matches.ones, Block.empty()
        if start < first:
            if self._scan.is_over:
                self._held = 0, Block.empty()
            if self._scan.is_over or stop <= self._scan.matches.ones:
                return None
            # A pass has caught up with an earlier one, and takes the scan over from here.
            passed = self._read(self.parent_range(start, first), limit)
            if len(passed) < first - start:
                return passed
            first, held = start, Block.concat([passed, held])
        while first + len(held) <= start and not self._scan.is_over:
            first, held = first + len(held), self._scan_on(keep=True)
        parts = [held.slice(start - first, len(held))]
        sizes = np.diff(parts[0].offsets)
        while len(sizes) < stop - start and not self._scan.is_over:
            if limit and limit(sizes) < len(sizes):
                break
            parts.append(self._scan_on(keep=True))
            sizes = np.concatenate([sizes, np.diff(parts[-1].offsets)])
        sizes = sizes[: stop - start]
        count = limit(sizes) if limit and len(sizes) else len(sizes)
        found = Block.concat(parts)
        rest = found.slice(count, len(found))
        # A copy where the rest is small, as a slice would keep all the memory of a large read.
        self._held = start + count, rest if len(rest) > count else rest.take(np.arange(len(rest)))
        return found.slice(0, count)
