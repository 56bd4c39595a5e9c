"""Dataset: numbered records, read by position, in batches or as a table."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, cast, overload

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.buffers import Offsets
from tfshard.errors import DataError, UsageError, quoted
from tfshard.format.manifest import Manifest, Shard
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.permutation import Permutation
from tfshard.reader.record_ranges import most_records, null_row_bytes, read_stretches, stretch_limit
from tfshard.reader.records import Limit, LimitedRecords, Records
from tfshard.reader.shard_reader import SEE_VERIFY, locate_file
from tfshard.reader.unindexed_limits import LimitedUnindexedRecords
from tfshard.reader.values.columns import Columnar, Columns
from tfshard.reader.values.rows import row_scalars, to_rows
from tfshard.reader.values.scalars import Parts, Scalars
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.storage import is_local, redact

if TYPE_CHECKING:
    from tfshard.reader.unindexed import UnindexedRecords

_DECODED_RECORDS = 1 << 14  # at once: as Python objects, short records take many times their size
_TABLE_STEP = 16
_HEAD_RECORDS = 1024


class Dataset:
    """One split of a dataset. `tfshard.open` makes one; docs/reading.md describes its values.

    It may be shared between threads, pickled, and used after a fork.
    """

    def __init__(self, records: Records, columns: list[str] | None = None) -> None:
        self._records = records
        self._names = columns
        self._indexed = records if isinstance(records, IndexedRecords) else None
        self._statistics: Mapping[str, Statistics] = {}
        if self.manifest:
            # Of all splits, so that training and test batches have the same form.
            figures = add_statistics(self.manifest.statistics.values())
            self._statistics = {n: figures[n] for n in self.schema.names if n in figures}

    @cached_property
    def schema(self) -> Schema:
        """The features that are read: all of them, or those named in `columns`."""
        schema = self._records.schema
        return schema if self._names is None else schema.select(self._names)

    @property
    def manifest(self) -> Manifest | None:
        """None for TFRecord files that have none."""
        return self._indexed.selection.manifest if self._indexed else None

    @property
    def split(self) -> str | None:
        return self._records.split

    def __len__(self) -> int:
        return self._records.count()

    @overload
    def __getitem__(self, key: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int]) -> Columns: ...
    def __getitem__(self, key: Any) -> dict[str, Any]:
        """One record as a dict of values; a slice or a list of numbers as a dict of columns."""
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            if step == 1:
                block = self._records.block(start, stop)
                return self._columns(self._parts(block, range(start, stop)))
            return self.take(np.arange(start, stop, step))
        if isinstance(key, list | range) or (isinstance(key, np.ndarray) and key.ndim):
            return self.take(key)
        number, block = self._one(key)
        return self._rows(block, [number])[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for block, numbers in self._blocks(0, 1, None):
            yield from self._rows(block, numbers)

    def take(self, indices: ArrayLike | Iterable[int]) -> Columns:
        """These records, in this order, as a dict of columns."""
        return self._columns(self._take_parts(indices))

    def batches(
        self, size: int, start: int = 0, shuffle: bool = False, seed: int = 0, pad: Any = None
    ) -> Iterator[Columns]:
        """Dicts of `size` rows each; the last may have fewer.

        `start` is how many records of the order to skip. With `shuffle`, the order is a permutation
        of all records that `seed` fixes. `pad` is a value, or a mapping from column to value: lists
        and tensors of varying shape are padded with it, and `<name>_length` gives their lengths.
        """
        size, start = _whole_number("size", size, 1), _whole_number("start", start, 0)
        order = Permutation(len(self), _whole_number("seed", seed, None)) if shuffle else None
        columnar = self._columnar(pad)
        return (
            columns
            for block, numbers in self._blocks(start, size, order)
            for columns in columnar.split(self._parts(block, numbers), size)
        )

    def record(self, index: SupportsIndex) -> bytes:
        """One record's payload, as it is stored."""
        number, block = self._one(index)
        return self._checked(block, [number]).record(0)

    def arrow_batches(self) -> Iterator[pa.RecordBatch]:
        """All records in order, a read at a time. The batches differ in size, and none is empty."""
        return self._decoded(0, 1, None)

    def to_arrow(self) -> pa.Table:
        """All records as one table, in memory."""
        return pa.Table.from_batches(self._decoded(0, _TABLE_STEP, None), self.schema.to_arrow())

    def close(self) -> None:
        """Lets go of open files now. A later read opens them again."""
        self._records.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = ("schema", "_codec", "_unpadded", "_row_scalars")
        return {name: value for name, value in self.__dict__.items() if name not in rebuilt}

    def __repr__(self) -> str:
        # Grain compares it to see that a checkpoint belongs to this data.
        columns = "" if self._names is None else f", columns={self._names!r}"
        records = f", {len(self):,} records" if self._indexed else ""
        return f"<Dataset {redact(self._url)!r}, split={self.split!r}{columns}{records}>"

    # The rest serves tfshard's own adapters and commands.

    @property
    def _url(self) -> str:
        return self._records.url

    @property
    def _shards(self) -> tuple[Shard, ...] | None:
        return self._indexed.selection.shards if self._indexed else None

    def _shard_urls(self) -> list[str]:
        if self._indexed is None:
            return []
        selection = self._indexed.selection
        return [locate_file(selection.folder, shard.path) for shard in selection.shards]

    def _spans(self, max_bytes: int) -> list[tuple[int, int]]:
        return self._records.spans(max_bytes)

    def _block(self, start: int, stop: int) -> Block:
        return self._checked(self._records.block(start, stop), range(start, stop))

    def _arrow(self, start: int, stop: int) -> pa.RecordBatch:
        return self._decode(self._records.block(start, stop), range(start, stop))

    def _head(self, start: int, count: int) -> pa.RecordBatch:
        """Like `_arrow`, but bare files get a schema from these records alone."""
        start = max(0, start + len(self)) if start < 0 else start
        block, schema = self._records.head(start, count)
        return self._decode(block, range(start, start + count), Codec(schema))

    def _head_batches(self, start: int, count: int) -> Iterator[pa.RecordBatch]:
        """The records of `_head`, a few at a time. Only an index can bound their bytes."""
        stop = start + count
        most = min(_HEAD_RECORDS, most_records(self._null_row_bytes if self._indexed else 0, False))
        while start < stop:
            asked = min(most, stop - start)
            if self._indexed:
                block = self._indexed.block(start, start + asked, stretch_limit(1, False))
                batch = self._decode(block, range(start, stop))
                is_last = start + len(batch) >= len(self)
            else:
                batch = self._head(start, asked)
                is_last = len(batch) < asked
            yield batch
            start = stop if is_last else start + len(batch)

    def _take_block(self, indices: ArrayLike | Iterable[int], limit: Limit = len) -> Block:
        numbers = self._numbers(indices)
        return self._checked(self._limited.take(numbers, limit), numbers)

    def _take_parts(self, indices: ArrayLike | Iterable[int]) -> Parts | pa.RecordBatch:
        numbers = self._numbers(indices)
        return self._parts(self._records.take(numbers), numbers)

    def _decode(
        self, block: Block, numbers: Sequence[int] | Offsets, codec: Codec | None = None
    ) -> pa.RecordBatch:
        """`numbers` are the records' own, for the error if one is damaged."""
        try:
            return (codec or self._codec).decode(block, self._names)
        except RecordError as error:
            self._checked(block.slice(error.row, error.row + 1), numbers[error.row :])
            place = self._records.locate(int(numbers[error.row]))
            raise DataError(
                f"{place}: {error.reason}. The record is intact but does not fit the schema: "
                "leave the feature out with columns=, or get the bytes with record()."
            ) from None

    def _parts(self, block: Block, numbers: Sequence[int] | Offsets) -> Parts | pa.RecordBatch:
        """As `_decode`, for a Columnar alone. Any will do, as scalars are never padded."""
        parts = self._unpadded.scalars.decode(self._codec, block, self._names)
        return parts or self._decode(block, numbers)

    def _columns(self, batch: pa.RecordBatch | Parts, pad: Any = None) -> Columns:
        return self._columnar(pad).convert(batch)

    def _rows(self, block: Block, numbers: Sequence[int] | Offsets) -> list[dict[str, Any]]:
        parts = self._row_scalars.decode_lists(self._codec, block, self._names)
        return to_rows(parts or self._decode(block, numbers), self.schema)

    @cached_property
    def _null_row_bytes(self) -> int:
        """The most that decoding adds to a record's stored size by giving its nulls room."""
        return null_row_bytes(self.schema, self._statistics)

    @cached_property
    def _row_scalars(self) -> Scalars:
        return row_scalars(self.schema)

    @cached_property
    def _codec(self) -> Codec:
        return Codec(self._records.schema)

    @cached_property
    def _unpadded(self) -> Columnar:
        return Columnar(self.schema, self._statistics, None, [])

    def _columnar(self, pad: Any) -> Columnar:
        if pad is None:
            return self._unpadded
        return Columnar(self.schema, self._statistics, pad, self._records.schema.names)

    def _checked(self, block: Block, numbers: Sequence[int] | Offsets) -> Block:
        try:
            block.check()
        except RecordError as error:
            place = self._records.locate(int(numbers[error.row]))
            self.close()  # the next read then sees a file that has been restored
            raise DataError(f"{place}: {error.reason}. {SEE_VERIFY}") from None
        return block

    def _decoded(
        self, start: int, step: int, order: Permutation | None
    ) -> Iterator[pa.RecordBatch]:
        return (self._decode(*piece) for piece in self._blocks(start, step, order))

    def _blocks(
        self, start: int, step: int, order: Permutation | None
    ) -> Iterator[tuple[Block, Offsets]]:
        """All records from `start` on, with their numbers, in multiples of `step` but the last."""

        def numbers(first: int, last: int) -> Offsets:
            positions = np.arange(first, last)
            return order(positions) if order else positions

        stop = order.count if order else sys.maxsize
        most = max(step, _DECODED_RECORDS - _DECODED_RECORDS % step)
        for first, block in self._stretches(start, stop, step, order):
            held = numbers(first, first + len(block))
            for at in range(0, len(block), most):
                yield block.slice(at, at + most), held[at:]

    def _stretches(
        self, start: int, stop: int, step: int, order: Callable[[Offsets], Offsets] | None = None
    ) -> Iterator[tuple[int, Block]]:
        """Bounded reads, each with its first position. `order` maps positions to records."""
        remote = not all(map(is_local, [self._url, *(s.path for s in (self._shards or ())[:1])]))
        records, limit = self._limited, stretch_limit(step, remote)

        def read(first: int, last: int) -> Block:
            if order:
                return records.take(order(np.arange(first, last)), limit)
            return records.block(first, last, limit)

        return read_stretches(read, start, stop, step, self._null_row_bytes, remote)

    @property
    def _limited(self) -> LimitedRecords:
        return self._indexed or LimitedUnindexedRecords(cast("UnindexedRecords", self._records))

    def _one(self, key: Any) -> tuple[int, Block]:
        try:
            if isinstance(key, bool):
                raise TypeError
            index = operator.index(key)
        except TypeError:
            advice = " To read one column, open with columns=." if isinstance(key, str) else ""
            raise TypeError(
                f"expected a record's number, found {type(key).__name__}.{advice}"
            ) from None
        number = index + len(self) if index < 0 else index
        if 0 <= number < sys.maxsize and len(block := self._records.block(number, number + 1)):
            return number, block
        raise self._out_of_range(index)

    def _numbers(self, indices: Any) -> Offsets:
        if isinstance(indices, Iterator):
            indices = list(indices)
        given = np.asarray(indices)
        if given.ndim != 1 or (len(given) and given.dtype.kind not in "iu"):
            found = f"{given.dtype} values" if given.ndim == 1 else type(indices).__name__
            advice = " For a mask, pass numpy.flatnonzero(mask)." if given.dtype.kind == "b" else ""
            raise TypeError(f"expected a flat list of record numbers, found {found}.{advice}")
        if not len(given):
            return np.zeros(0, np.int64)
        count, numbers = len(self), given.astype(np.int64)
        if int(numbers.view(np.uint64).max()) < count:  # as unsigned, a negative number is large
            return numbers
        for extreme in (int(given.min()), int(given.max())):
            if not -count <= extreme < count:
                raise self._out_of_range(extreme)
        return numbers % count

    def _out_of_range(self, index: int) -> IndexError:
        return IndexError(f"there is no record {index:,}: the dataset has {len(self):,}.")


def _whole_number(name: str, value: Any, least: int | None) -> int:
    if not isinstance(value, int | np.integer) or (least is not None and value < least):
        floor = "" if least is None else f" of {least} or more"
        raise UsageError(f"{name}: expected a whole number{floor}, found {quoted(value)}.")
    return int(value)
