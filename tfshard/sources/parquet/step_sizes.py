"""Chooses how many rows of a Parquet file to read in one step, so that memory stays bounded.

pyarrow reads by rows, and the footer gives only each column's total bytes. So the rows read so far
are compared with that total: while they are too small to account for it, large rows lie ahead.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from tfshard.sources.parquet.footer import ChunkBytes, FooterSizes, RowSizes

_SHORT_STEP_ROWS, _SHORT_STEP_BYTES = 256, 256 << 10  # enough to spread the cost of a call
_GROWTH = 16
_VARIATION = 1.125  # by which the rows ahead may be larger than those seen, and still be alike


@dataclass
class _ColumnBytes:
    total: int = 0  # by the footer
    seen: int = 0
    latest_mean: float = 0.0  # of a row in the last step


class StepSizer:
    """Sizes the reads of consecutive row groups, so that each takes at most about `most_bytes`."""

    def __init__(
        self, footer: FooterSizes, groups: range, sizes: RowSizes, most_bytes: int
    ) -> None:
        self._most_bytes = most_bytes
        self._later = (
            _UnreadRowGroup(rows, sizes, footer.chunk_bytes(group, sizes.varying), most_bytes)
            for group in groups
            if (rows := footer.rows(group)) > 0
        )
        self._ahead: deque[_UnreadRowGroup] = deque()

    def rows_left_in_group(self) -> int:
        return next((group.rows_left for group in self._groups()), 0)

    def next_rows(self, wanted: int) -> int:
        """Returns how many of the `wanted` rows the next step may read."""
        rows = size = 0
        for group in self._groups():
            size += group.bytes_left
            if rows and (group.is_large or size > 2 * self._most_bytes):
                break
            allowed = group.next_rows()
            rows += allowed
            if allowed < group.rows_left or rows >= wanted:
                break
        return min(rows, wanted)

    def add(self, batch: pa.RecordBatch) -> None:
        """Takes note of the rows that were read."""
        rows = len(batch)
        while self._ahead and rows >= self._ahead[0].rows_left:
            rows -= self._ahead.popleft().rows_left
        if rows and self._ahead:
            self._ahead[0].add(batch, rows)

    def _groups(self) -> Iterator["_UnreadRowGroup"]:
        yield from self._ahead
        for group in self._later:
            self._ahead.append(group)
            yield group


class _UnreadRowGroup:
    """The rows and bytes of one row group that are still to be read."""

    def __init__(
        self, rows: int, sizes: RowSizes, chunks: list[ChunkBytes], most_bytes: int
    ) -> None:
        self.rows_left, self._rows_seen, self._most_bytes = rows, 0, most_bytes
        self._row_bytes = sizes.least_row_bytes + sum(chunk.repeated for chunk in chunks) // rows
        self._columns: dict[int, _ColumnBytes] = {}
        for leaf, chunk in zip(sizes.varying, chunks, strict=True):
            self._columns.setdefault(leaf.column, _ColumnBytes()).total += chunk.least
        self.is_large = self._varying_bytes_left() > most_bytes

    @property
    def bytes_left(self) -> int:
        return max(self._varying_bytes_left(), self.rows_left * self._row_bytes)

    def next_rows(self) -> int:
        rows = max(1, min(self.rows_left, self._most_bytes // max(self._row_bytes, 1)))
        if not self.is_large or (bytes_left := self._varying_bytes_left()) <= self._most_bytes // 2:
            return rows
        mean, columns = bytes_left / self.rows_left, self._columns.values()
        if sum(map(self._unaccounted, columns)) > self._most_bytes // 2:
            return max(1, min(rows, _SHORT_STEP_ROWS, int(_SHORT_STEP_BYTES / mean)))
        mean = max(mean, sum(column.latest_mean for column in columns))
        return max(1, min(rows, _GROWTH * self._rows_seen, int(self._most_bytes / mean)))

    def add(self, batch: pa.RecordBatch, rows: int) -> None:
        """Notes that the batch's last `rows` were this group's. In a large group, all were."""
        self.rows_left -= rows
        self._rows_seen += rows
        for position, column in self._columns.items() if self.is_large else ():
            size = batch.column(position).get_total_buffer_size()
            column.seen += size
            column.latest_mean = size / rows

    def _varying_bytes_left(self) -> int:
        return sum(max(0, column.total - column.seen) for column in self._columns.values())

    def _unaccounted(self, column: _ColumnBytes) -> float:
        """Returns the bytes that would be left over if the rows ahead were like those seen."""
        mean = min(column.latest_mean, column.seen / max(self._rows_seen, 1))
        return max(0.0, column.total - column.seen - _VARIATION * mean * self.rows_left)


def join_steps(
    steps: Iterable[pa.RecordBatch], enough_bytes: int
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Joins steps until they have `enough_bytes`. Yields each result with its size as one read."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for step in steps:
        waiting.append(step)
        size += step.get_total_buffer_size()
        if size >= enough_bytes:
            yield _join_and_clear(waiting)
            size = 0
    if waiting:
        yield _join_and_clear(waiting)


def _join_and_clear(steps: list[pa.RecordBatch]) -> tuple[pa.RecordBatch, int]:
    whole, dropped = steps[0], 0
    if len(steps) > 1:
        whole = pa.concat_batches(steps)
        dropped = sum(map(_dropped_bitmap_bytes, steps[0].columns, whole.columns))
    steps.clear()
    return whole, whole.get_total_buffer_size() + dropped


def _dropped_bitmap_bytes(step: pa.Array, whole: pa.Array) -> int:
    """Returns the bytes of the validity bitmaps that joining dropped.

    pyarrow reads some types with a bitmap though none is null. It must still be counted, because a
    batch's size sets where the next one ends.
    """
    step, whole = getattr(step, "storage", step), getattr(whole, "storage", whole)
    if pa.types.is_struct(whole.type):
        fields = range(whole.type.num_fields)
        return sum(_dropped_bitmap_bytes(step.field(i), whole.field(i)) for i in fields)
    if whole.type.num_fields:
        return _dropped_bitmap_bytes(step.values, whole.values)
    is_dropped = step.buffers()[0] is not None and whole.buffers()[0] is None
    return -(-len(whole) // 8) if is_dropped else 0
