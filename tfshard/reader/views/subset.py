"""Subset, the base of selections and filters: it reads some of one parent's records."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.reader.extents import FileExtents
from tfshard.reader.records import ReadLimit, Records
from tfshard.reader.views.dense_reads import read_reordered, read_through
from tfshard.reader.views.view import View, statistics_of
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics

# Reading through gaps this wide, on average, is quicker than reading around them.
_REMOTE_GAP_BYTES = 128 << 10
_LOCAL_GAP_BYTES, _LOCAL_GAP_RECORDS = 2 << 10, 1


class Subset(View):
    """Records that are chosen from one parent, whose schema and statistics they keep."""

    def __init__(self, parent: Records) -> None:
        super().__init__([parent])
        self.parent = parent

    @abstractmethod
    def count_up_to(self, most: int) -> int:
        """Returns the count, or `most` if that is less. A filter scans no further than it must."""

    @abstractmethod
    def parent_numbers(self, numbers: Offsets) -> Offsets:
        """Returns the numbers that these records, which all exist, have in the parent."""

    @abstractmethod
    def counts_before(self, bounds: Offsets) -> Offsets | None:
        """Returns how many records come from before each of these places in the parent.

        Returns None if the records are not in the parent's order.
        """

    @property
    def schema(self) -> Schema:
        return self.parent.schema

    @property
    def statistics(self) -> Mapping[str, Statistics]:
        return statistics_of(self.parent)

    def parent_range(self, start: int, stop: int) -> Offsets:
        """As `parent_numbers`, for consecutive records."""
        return self.parent_numbers(np.arange(start, stop))

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        stop = self.count_up_to(stop)
        return self._read(self.parent_range(start, stop), limit) if start < stop else Block.empty()

    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block:
        return self.parent.take(self.parent_numbers(numbers), limit)

    def locate(self, number: int) -> str:
        return self.parent.locate(int(self.parent_numbers(np.array([number]))[0]))

    def extents(self) -> FileExtents:
        files = self.parent.extents()
        if (before := self.counts_before(offsets_from(files.records))) is None:
            # Any range of such records may lie in all of the files, so they count as one.
            return FileExtents.of([(self.count(), self.count() * _mean_bytes(files))])
        records = np.diff(before)
        sizes = np.ceil(files.bytes * (records / files.records)).astype(np.int64)
        return FileExtents(records[records > 0], sizes[records > 0], files.seekable)

    @cached_property
    def _layout(self) -> tuple[int, bool]:
        """The mean size of the parent's records, and whether its files can seek."""
        files = self.parent.extents()
        return _mean_bytes(files), files.seekable

    def _read(self, numbers: Offsets, limit: ReadLimit | None) -> Block:
        """Reads the parent's records that have these numbers, in large ranges where that pays."""
        parent, steps = self.parent, np.diff(numbers)
        if isinstance(parent, Subset):  # only the files' own numbers show how far apart they lie
            return parent._read(parent.parent_numbers(numbers), limit)
        if (steps == 1).all():
            return parent.block(int(numbers[0]), int(numbers[-1]) + 1, limit)
        if (steps >= 0).all():
            if self._is_dense(numbers) or not self._layout[1]:
                return read_through(parent, numbers, limit)
        elif self.is_remote and self._is_dense(numbers):
            return read_reordered(parent, numbers, limit)
        return parent.take(numbers, limit)

    def _is_dense(self, numbers: Offsets) -> bool:
        gap = int(numbers.max() - numbers.min()) / (len(numbers) - 1) - 1
        if self.is_remote:
            return gap * self._layout[0] <= _REMOTE_GAP_BYTES
        return gap < _LOCAL_GAP_RECORDS and gap * self._layout[0] <= _LOCAL_GAP_BYTES


def count_up_to(records: Records, most: int) -> int:
    """Returns the count, or `most` if that is less, with as little scanning as can be."""
    return records.count_up_to(most) if isinstance(records, Subset) else min(most, records.count())


def knows_schema(records: Records) -> bool:
    """Whether the schema can be had without scanning unindexed files."""
    if isinstance(records, View):
        return all(map(knows_schema, records.parts))
    return records.overview().is_counted


def _mean_bytes(files: FileExtents) -> int:
    return -(-int(files.bytes.sum()) // max(1, files.count))
