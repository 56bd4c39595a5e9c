"""DatasetReader: the interface on which Dataset and all of tfshard's adapters are built.

It is not part of the public API. `reader_of` in dataset.py returns the reader of a Dataset.
"""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.buffers import Offsets
from tfshard.errors import DataError
from tfshard.reader.media.forms import Decode, chosen_forms
from tfshard.reader.record_ranges import most_records, null_row_bytes, read_bounded, read_limit
from tfshard.reader.records import ReadLimit, Records
from tfshard.reader.shard_reader import SEE_VERIFY
from tfshard.reader.values.columns import ColumnConverter, Columns
from tfshard.reader.values.rows import row_scalars, to_rows
from tfshard.reader.values.scalars import MixedBatch, ScalarDecoder
from tfshard.reader.views.view import statistics_of
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics

if TYPE_CHECKING:
    from tfshard.reader.media.decoder import MediaDecoder

RecordNumbers = Sequence[int] | Offsets  # of a Block's records, so that an error can name one

_HEAD_RECORDS = 1024


class DatasetReader:
    """Reads, checks and decodes the chosen columns of one split's records."""

    def __init__(self, records: Records, columns: list[str] | None, decode: Decode = False) -> None:
        self.records = records
        self.decodes = decode
        self.columns = columns  # None: all
        self.statistics: Mapping[str, Statistics] = {}
        if figures := statistics_of(records):
            self.statistics = {n: figures[n] for n in self.schema.names if n in figures}
        if records.is_indexed:
            _ = self.media  # refuses a wrong `decode` now, where that takes no scan

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = ("schema", "_codec", "_unpadded", "_row_scalars", "_media_forms", "media")
        return {name: value for name, value in self.__dict__.items() if name not in rebuilt}

    @cached_property
    def schema(self) -> Schema:
        """The features that are decoded. `records.schema` has all that are stored."""
        schema = self.records.schema
        return schema if self.columns is None else schema.select(self.columns)

    @cached_property
    def media(self) -> "MediaDecoder | None":
        """What decodes the images and audio in rows and columns, if that was asked for."""
        if not self._media_forms:
            return None
        from tfshard.reader.media.decoder import MediaDecoder

        stored = self.records.schema.names
        return MediaDecoder(self._media_forms, self.schema, stored, self.records.locate)

    @cached_property
    def null_row_bytes(self) -> int:
        """The most that decoding adds to a record's stored size by giving its nulls room."""
        return null_row_bytes(self.schema, self.statistics)

    def read_one(self, key: Any) -> tuple[int, Block]:
        """Returns the number that a user's index stands for, and that record, unchecked."""
        try:
            if isinstance(key, bool):
                raise TypeError
            index = operator.index(key)
        except TypeError:
            advice = " To read one column, open with columns=." if isinstance(key, str) else ""
            raise TypeError(
                f"expected a record's number, found {type(key).__name__}.{advice}"
            ) from None
        number = index + self.records.count() if index < 0 else index
        if 0 <= number < sys.maxsize and len(block := self.records.block(number, number + 1)):
            return number, block
        raise self._out_of_range(index)

    def take_block(
        self, indices: ArrayLike | Iterable[int], limit: ReadLimit | None = None
    ) -> Block:
        """Returns the records at a user's indices, checked and still encoded."""
        numbers = self.record_numbers(indices)
        return self.checked(self.records.take(numbers, limit), numbers)

    def take_mixed(self, numbers: Offsets) -> MixedBatch | pa.RecordBatch:
        """Returns the records that have these numbers, as `decode_mixed` gives them."""
        return self.decode_mixed(self.records.take(numbers), numbers)

    def read_blocks(
        self, start: int, stop: int, step: int, order: Callable[[Offsets], Offsets] | None = None
    ) -> Iterator[tuple[int, Block]]:
        """Yields unchecked Blocks of bounded size, each with its first position.

        All but the last hold a multiple of `step` records. `order` maps positions to records.
        """
        records, remote = self.records, self.records.is_remote
        limit = read_limit(step, remote)

        def read(first: int, last: int) -> Block:
            if order:
                return records.take(order(np.arange(first, last)), limit)
            return records.block(first, last, limit)

        return read_bounded(read, start, stop, step, self.null_row_bytes, remote)

    def head_batches(self, start: int, count: int) -> Iterator[pa.RecordBatch]:
        """Yields up to `count` records from `start` on, a few at a time.

        Unindexed files are not scanned for this, so each batch is typed by its own records.
        """
        step, codec = _HEAD_RECORDS, None
        if self.records.is_indexed:
            step, codec = min(step, most_records(self.null_row_bytes, remote=False)), self._codec
        for block, schema in self.records.head(start, count, step):
            yield self.decode(block, range(start, start + len(block)), codec or Codec(schema))
            start += len(block)

    def checked(self, block: Block, numbers: RecordNumbers) -> Block:
        """Returns the block if its CRCs hold. Raises a DataError that names the damaged record."""
        try:
            block.check()
        except RecordError as error:
            place = self.records.locate(int(numbers[error.row]))
            self.records.close()  # the next read then sees a file that has been restored
            raise DataError(f"{place}: {error.reason}. {SEE_VERIFY}") from None
        return block

    def decode(
        self, block: Block, numbers: RecordNumbers, codec: Codec | None = None
    ) -> pa.RecordBatch:
        """Checks records, and decodes them into Arrow."""
        try:
            return (codec or self._codec).decode(block, self.columns)
        except RecordError as error:
            self.checked(block.slice(error.row, error.row + 1), numbers[error.row :])
            place = self.records.locate(int(numbers[error.row]))
            sampled = " To have all records decide its type, run tfshard index."
            raise DataError(
                f"{place}: {error.reason}. The record is intact but does not fit the schema: "
                "leave the feature out with columns=, or get the bytes with record()."
                + ("" if self.records.is_indexed else sampled)
            ) from None

    def decode_mixed(self, block: Block, numbers: RecordNumbers) -> MixedBatch | pa.RecordBatch:
        """Checks and decodes records for any `converter`, with scalars kept out of Arrow."""
        parts = self._unpadded.scalars.decode(self._codec, block, self.columns)
        return parts or self.decode(block, numbers)

    def decode_rows(self, block: Block, numbers: RecordNumbers) -> list[dict[str, Any]]:
        """Checks records, and decodes each into a dict of values."""
        return to_rows(self.decode_for_rows(block, numbers), self.schema)

    def decode_for_rows(self, block: Block, numbers: RecordNumbers) -> MixedBatch | pa.RecordBatch:
        """Does the part of `decode_rows` that comes before `to_rows`, mostly without the GIL."""
        parts = self._row_scalars.decode_lists(self._codec, block, self.columns)
        return parts or self.decode(block, numbers)

    def converter(self, pad: Any = None) -> ColumnConverter:
        """Returns what turns decoded records into NumPy columns, padded as `pad` says."""
        if pad is None:
            return self._unpadded
        stored = self.records.schema.names
        return ColumnConverter(self.schema, self.statistics, pad, stored, self._media_forms)

    def with_media(self, columns: Columns, numbers: RecordNumbers, pad: Any = None) -> Columns:
        """Returns a `converter`'s columns with their images and audio decoded, if that is asked."""
        return columns if self.media is None else self.media.columns(columns, numbers, pad)

    @cached_property
    def _media_forms(self) -> dict[str, str]:
        if self.decodes is False:  # asking for the schema would scan files that have no index
            return {}
        return chosen_forms(self.decodes, self.schema, self.records.schema.names)

    @cached_property
    def _row_scalars(self) -> ScalarDecoder:
        return row_scalars(self.schema)

    @cached_property
    def _codec(self) -> Codec:
        return Codec(self.records.schema)

    @cached_property
    def _unpadded(self) -> ColumnConverter:
        return ColumnConverter(self.schema, self.statistics, None, [], self._media_forms)

    def record_numbers(self, indices: Any) -> Offsets:
        """Returns a user's indices as record numbers. Negative ones count from the end."""
        if isinstance(indices, Iterator):
            indices = list(indices)
        given = np.asarray(indices)
        if given.ndim != 1 or (len(given) and given.dtype.kind not in "iu"):
            found = f"{given.dtype} values" if given.ndim == 1 else type(indices).__name__
            advice = " For a mask, pass numpy.flatnonzero(mask)." if given.dtype.kind == "b" else ""
            raise TypeError(f"expected a flat list of record numbers, found {found}.{advice}")
        if not len(given):
            return np.zeros(0, np.int64)
        count, numbers = self.records.count(), given.astype(np.int64)
        if int(numbers.view(np.uint64).max()) < count:  # as unsigned, a negative number is large
            return numbers
        for extreme in (int(given.min()), int(given.max())):
            if not -count <= extreme < count:
                raise self._out_of_range(extreme)
        return numbers % count

    def _out_of_range(self, index: int) -> IndexError:
        count = self.records.count()
        return IndexError(f"there is no record {index:,}: the dataset has {count:,}.")
