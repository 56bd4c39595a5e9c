"""Dataset: numbered records, read by position, in batches or as a table."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar, overload

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.codec.heap import keep_freed_memory
from tfshard.format.manifest import Manifest
from tfshard.reader.arguments import whole_number
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.media.forms import Decode
from tfshard.reader.permutation import Permutation
from tfshard.reader.printing import dataset_text
from tfshard.reader.read_ahead import (
    NumberedBlocks,
    decode_ahead,
    read_ahead,
    wait_for_threads,
    with_numbers,
)
from tfshard.reader.record_ranges import read_bounded, read_limit
from tfshard.reader.records import Records
from tfshard.reader.values.columns import Columns
from tfshard.reader.values.frames import import_pandas, to_frame
from tfshard.reader.values.rows import to_rows
from tfshard.reader.views.selecting import selection_of
from tfshard.reader.views.subset import count_up_to
from tfshard.reader.views.view import View, expression_of
from tfshard.schemas import Schema
from tfshard.storage import redact

if TYPE_CHECKING:
    import pandas

_DECODED_RECORDS = 1 << 14  # at once: as Python objects, short records take many times their size
_TABLE_STEP = 16
_Batch = TypeVar("_Batch")


class Dataset:
    """One split of a dataset. `tfshard.open` makes one; docs/reading.md describes its values.

    It may be shared between threads, pickled, and used after a fork.
    """

    def __init__(
        self, records: Records, columns: list[str] | None = None, decode: Decode = False
    ) -> None:
        self._reader = DatasetReader(records, columns, decode)

    @property
    def schema(self) -> Schema:
        """The features that are read: all of them, or those named in `columns`."""
        return self._reader.schema

    @property
    def manifest(self) -> Manifest | None:
        """The dataset's manifest, or None for unindexed TFRecord files."""
        return self._reader.records.manifest

    @property
    def split(self) -> str | None:
        """The name of the split that is read."""
        return self._reader.records.split

    def __len__(self) -> int:
        return self._reader.records.count()

    @overload
    def __getitem__(self, key: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int]) -> Columns: ...
    def __getitem__(self, key: Any) -> dict[str, Any]:
        """Returns one record as a dict of values; a slice or a list as a dict of columns."""
        reader = self._reader
        if isinstance(key, slice):
            start, stop, step = key.indices(self._count_for(key))
            if step == 1:
                block, numbers = reader.records.block(start, stop), range(start, stop)
                columns = reader.converter().convert(reader.decode_mixed(block, numbers))
                return reader.with_media(columns, numbers)
            return self.take(np.arange(start, stop, step))
        if isinstance(key, list | range) or (isinstance(key, np.ndarray) and key.ndim):
            return self.take(key)
        number, block = reader.read_one(key)
        rows = reader.decode_rows(block, [number])
        return rows[0] if reader.media is None else next(reader.media.rows(rows, [number]))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        reader = self._reader
        for batch, numbers in self._decoded(with_numbers(reader.decode_for_rows), 0, 1, None):
            rows = to_rows(batch, self.schema)
            yield from rows if reader.media is None else reader.media.rows(rows, numbers)

    def take(self, indices: ArrayLike | Iterable[int]) -> Columns:
        """Returns these records, in this order, as a dict of columns."""
        reader = self._reader
        numbers = reader.record_numbers(indices)
        return reader.with_media(reader.converter().convert(reader.take_mixed(numbers)), numbers)

    def select(self, indices: slice | ArrayLike | Iterable[int]) -> Self:
        """Returns a Dataset of these records, in this order. It reads nothing yet.

        A slice is clipped to the dataset. Other indices must exist, and may repeat or be negative.
        """
        return self._viewing(selection_of(self._reader.records, indices))

    def filter(self, condition: str) -> Self:
        """Returns a Dataset of the records that meet a SQL condition, such as `"length > 100"`.

        It reads nothing yet. The records are tested once, when they or their count are needed.
        """
        from tfshard.reader.views.filtering import FilterView  # it imports pyarrow.compute

        return self._viewing(FilterView(self._reader.records, condition))

    def batches(
        self, size: int, start: int = 0, shuffle: bool = False, seed: int = 0, pad: Any = None
    ) -> Iterator[Columns]:
        """Yields dicts of `size` rows each; the last may have fewer.

        `start` is how many records of the order to skip. With `shuffle`, the order is a permutation
        of all records that `seed` fixes. `pad` is a value, or a mapping from column to value: lists
        and tensors of varying shape are padded with it, and `<name>_length` gives their lengths.
        """
        size, start = whole_number("size", size, 1), whole_number("start", start, 0)
        order = Permutation(len(self), whole_number("seed", seed, None)) if shuffle else None
        reader, converter = self._reader, self._reader.converter(pad)
        decoded = self._decoded(with_numbers(reader.decode_mixed), start, size, order)
        return (
            reader.with_media(columns, numbers[at * size :], pad) if reader.media else columns
            for batch, numbers in decoded
            for at, columns in enumerate(converter.split(batch, size))
        )

    def record(self, index: SupportsIndex) -> bytes:
        """Returns one record's payload, as it is stored."""
        number, block = self._reader.read_one(index)
        return self._reader.checked(block, [number]).record(0)

    def arrow_batches(self) -> Iterator[pa.RecordBatch]:
        """Yields all records in order. The batches differ in size, and none is empty."""
        return self._decoded(self._reader.decode, 0, 1, None)

    def to_arrow(self) -> pa.Table:
        """Returns all records as one table, in memory."""
        batches = starmap(self._reader.decode, self._blocks(0, _TABLE_STEP, None))
        return pa.Table.from_batches(batches, self.schema.to_arrow())

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns all records as a DataFrame, in memory, with every value as it is stored."""
        import_pandas()  # before the read, which may take long
        return to_frame(self.to_arrow(), self.schema, self._reader.statistics)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        """Exports `arrow_batches` to pyarrow, Polars, DuckDB and others. Each call starts anew."""
        stream = pa.RecordBatchReader.from_batches(self.schema.to_arrow(), self.arrow_batches())
        return stream.__arrow_c_stream__(requested_schema)

    def close(self) -> None:
        """Closes open files. A later read opens them again."""
        wait_for_threads(self._reader)
        self._reader.records.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        # Grain compares it to see that a checkpoint belongs to this data.
        names, url = self._reader.columns, redact(self._reader.records.url)
        columns = "" if names is None else f", columns={names!r}"
        decode = "" if self._reader.decodes is False else f", decode={self._reader.decodes!r}"
        if isinstance(self._reader.records, View):
            return f"<Dataset {expression_of(self._reader.records)}{columns}{decode}>"
        records = f", {len(self):,} records" if self._reader.records.is_indexed else ""
        return f"<Dataset {url!r}, split={self.split!r}{columns}{decode}{records}>"

    def __str__(self) -> str:
        return dataset_text(self._reader)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Has IPython and notebooks show `str`, and not `repr`."""
        printer.text(str(self))

    def _viewing(self, view: View) -> Self:
        """Returns a copy that reads the view. That of a subclass keeps its class and attributes."""
        made = copy.copy(self)
        made._reader = DatasetReader(view, self._reader.columns, self._reader.decodes)
        return made

    def _count_for(self, key: slice) -> int:
        """Returns a count that clips the slice as the true one does, and spares a filter's scan."""
        _, stop, step = key.indices(sys.maxsize)
        is_forward = step > 0 and min(key.start or 0, key.stop or 0) >= 0
        return count_up_to(self._reader.records, stop) if is_forward else len(self)

    def _decoded(
        self,
        decode: Callable[[Block, Offsets], _Batch],
        start: int,
        step: int,
        order: Permutation | None,
    ) -> Iterator[_Batch]:
        keep_freed_memory()
        blocks = self._blocks(start, step, order)
        while self._is_scanning() and (numbered := next(blocks, None)):
            yield decode(*numbered)
        if self._reader.records.is_remote:  # its reads are ahead already, and take far longer
            yield from starmap(decode, blocks)
            return
        if isinstance(self._reader.records, View):  # its blocks cost a copy more than a file's
            blocks = read_ahead(blocks, self._reader)
        yield from decode_ahead(decode, blocks, self._reader)

    def _blocks(self, start: int, step: int, order: Permutation | None) -> NumberedBlocks:
        """Yields all records from `start` on with their numbers, in multiples of `step`."""
        stop = order.count if order else sys.maxsize
        most = max(step, _DECODED_RECORDS - _DECODED_RECORDS % step)
        for first, block in self._read(start, stop, step, order):
            positions = np.arange(first, first + len(block))
            numbers = order(positions) if order else positions
            for at in range(0, len(block), most):
                yield block.slice(at, at + most), numbers[at:]

    def _read(
        self, start: int, stop: int, step: int, order: Permutation | None
    ) -> Iterator[tuple[int, Block]]:
        """As `read_blocks`, which it hands over to once no filter has anything left to scan."""
        reader = self._reader
        if order is None and self._is_scanning():
            read = partial(reader.records.block, limit=read_limit(step, remote=False))
            for first, block in read_bounded(read, start, stop, step, reader.null_row_bytes, False):
                yield first, block
                start = first + len(block)
                if not self._is_scanning():
                    break
            else:
                return
        yield from reader.read_blocks(start, stop, step, order)

    def _is_scanning(self) -> bool:
        """Whether the next read may scan far, so that no thread may read ahead.

        That thread would go on after a `break` or Ctrl-C, and keep the process from ending.
        """
        records = self._reader.records
        return isinstance(records, View) and not records.overview().is_counted


def reader_of(dataset: Dataset) -> DatasetReader:
    """Returns a Dataset's reader, which is all that tfshard's adapters may use beyond its API."""
    return dataset._reader
