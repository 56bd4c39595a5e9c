"""Converts tables, DataFrames and iterables of Python values to Arrow batches of bounded size."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError, UsageError, quoted
from tfshard.schemas.casting import cast
from tfshard.schemas.conform import batch_of
from tfshard.schemas.schema import declared_feature
from tfshard.schemas.widening import plain_type
from tfshard.sources.array_sizes import plain_bytes
from tfshard.sources.batch_parts import cut_to_fit
from tfshard.sources.hugging_face.in_memory import as_tables
from tfshard.sources.memory import python_values
from tfshard.sources.memory.cursors import as_stream
from tfshard.sources.memory.python_values import TooSparseError
from tfshard.sources.memory.snapshots import is_array, members_of, snapshot
from tfshard.sources.memory.user_columns import (
    as_sliceable,
    column_name,
    frame_columns,
    holds_objects,
    is_arrow_stream,
    is_pandas,
    row_count,
)
from tfshard.sources.ndarrays import FieldAndValues, UnstorableError, array_column

_LEEWAY = 8  # times the bytes that a batch aims at, before it is cut


def to_batches(data: Any, batch_bytes: int = 4 << 20) -> Iterator[pa.RecordBatch]:
    """Yields the rows of `data` in order. Batches may differ in columns and in width of type.

    A tensor column has `tensors.shaped_type`, and its field's Feature has that batch's Tensor.
    """
    batcher, data = _Batcher(batch_bytes), as_stream(as_tables(data, batch_bytes))
    if isinstance(data, Mapping):
        return batcher.from_columns([(column_name(key), values) for key, values in data.items()])
    if isinstance(data, np.ndarray) and data.dtype.names:
        return batcher.from_columns([(name, data[name]) for name in data.dtype.names])
    if type(data).__name__ == "LazyFrame":
        raise UsageError("a LazyFrame has no rows yet. Pass its collect() or collect_batches().")
    if _is_table(data):
        return batcher.from_table(data)
    if isinstance(data, str | os.PathLike):
        raise UsageError("expected data, found a path. Files are read by tfshard.convert.")
    if is_array(data) and getattr(data, "dtype", object) != np.dtype(object):
        raise UsageError('a column needs a name. Pass it in a dict, such as {"x": values}.')
    try:
        items = iter(data)
    except TypeError:
        raise UsageError(
            "expected a table, a DataFrame, a dict of columns or an iterable of rows, "
            f"found a {type(data).__name__}."
        ) from None
    return batcher.from_items(items)


class _Batcher:
    """Makes the batches. It counts rows and remembers types, so that an error names its row."""

    def __init__(self, batch_bytes: int) -> None:
        self._batch_bytes = batch_bytes
        self._rows = 0
        self._types: dict[str, tuple[pa.DataType, str | None]] = {}  # with a tensor's dtype

    def from_items(self, items: Iterable[Any]) -> Iterator[pa.RecordBatch]:
        """Batches an iterable of rows, of tables, or of both."""
        rows: list[dict[str, Any]] = []
        size = 0
        for item in items:
            if type(item) is not dict and _is_table(item):
                yield from self._from_rows(rows)
                rows, size = [], 0
                # A copy, since the table may be a view of a buffer that its maker fills again.
                yield from (pa.concat_batches([batch]) for batch in self.from_table(item))
                continue
            try:
                row, row_size = snapshot(_as_row(item))
            except UnstorableError as error:
                raise _data_error(error, self._rows + len(rows)) from None
            rows.append(row)
            size += row_size
            if size >= self._batch_bytes:
                yield from self._from_rows(rows)
                rows, size = [], 0
        yield from self._from_rows(rows)

    def from_table(self, table: Any) -> Iterator[pa.RecordBatch]:
        if is_pandas(table, "DataFrame"):
            yield from self.from_columns(frame_columns(table, self._rows))
            return
        # Arrow's own objects are asked directly. The stream interface would wrap a reader's
        # errors, forget that a nested list is never null, and misplace empty slices.
        table = pa.Table.from_batches([table]) if isinstance(table, pa.RecordBatch) else table
        reader = table.to_reader() if isinstance(table, pa.Table) else table
        try:
            if not isinstance(reader, pa.RecordBatchReader):
                reader = pa.RecordBatchReader.from_stream(table)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise UsageError(f"this {type(table).__name__} is no table: {error}.") from None
        first = self._rows
        for batch in reader:
            yield from _slices(batch, self._batch_bytes)
            self._rows += len(batch)
        if self._rows == first:
            yield pa.RecordBatch.from_pylist([], reader.schema)

    def from_columns(self, columns: list[tuple[str, Any]]) -> Iterator[pa.RecordBatch]:
        """Batches named columns. Arrays are sliced, and Python objects are copied row by row."""
        count = row_count(columns)
        by_name = {name: as_sliceable(name, values) for name, values in columns}
        objects = {name: iter(values) for name, values in by_name.items() if holds_objects(values)}
        packed_bytes = sum(values.nbytes for name, values in by_name.items() if name not in objects)
        row_bytes = packed_bytes // max(count, 1) + 8 * len(columns)
        step = max(1, self._batch_bytes // max(row_bytes, 1))
        chunked = [values for values in by_name.values() if isinstance(values, pa.ChunkedArray)]
        start = 0
        while columns and (start < count or not count):
            stop = _stop_that_fits(chunked, start, min(start + step, count), self._batch_bytes)
            rows: list[dict[str, Any]] = []
            size = 0
            while objects and start + len(rows) < stop and size < self._batch_bytes:
                with _as_data_error(self._rows + len(rows)):
                    row, row_size = snapshot({name: next(each) for name, each in objects.items()})
                rows.append(row)
                size += row_size + row_bytes
            stop = start + len(rows) if objects else stop
            packed = {n: values[start:stop] for n, values in by_name.items() if n not in objects}
            yield from self._batches(list(by_name), rows, packed, stop - start)
            if (start := stop) == count:
                return

    def _from_rows(self, rows: list[dict[str, Any]]) -> Iterator[pa.RecordBatch]:
        return self._batches(None, rows, {}, len(rows)) if rows else iter(())

    def _batches(
        self,
        names: list[str] | None,
        rows: list[dict[str, Any]],
        packed: dict[str, Any],
        count: int,
    ) -> Iterator[pa.RecordBatch]:
        """Yields one batch of `rows` and the arrays in `packed`, or several if it is too sparse."""
        try:
            with _as_data_error(self._rows):
                keys = python_values.keys_of(rows) if names is None else names
                columns = [self._column(key, rows, packed.get(key)) for key in keys]
        except TooSparseError:
            if count == 1:
                reason = "it has many dicts with different keys. Store such keys in a list"
                raise _data_error(UnstorableError(reason), self._rows) from None
            for start, stop in ((0, count // 2), (count // 2, count)):
                half = {name: values[start:stop] for name, values in packed.items()}
                yield from self._batches(names, rows[start:stop], half, stop - start)
            return
        schema = pa.schema([field for field, _ in columns])
        self._rows += count
        yield batch_of([array for _, array in columns], schema, count)

    def _column(self, name: str, rows: list[dict[str, Any]], packed: Any) -> FieldAndValues:
        try:
            if isinstance(packed, np.ndarray):
                return array_column(name, packed)
            if packed is not None:
                array = _without_views(
                    pa.concat_arrays(packed.chunks or [pa.nulls(0, packed.type)])
                )
                return pa.field(name, array.type), array
            return self._unify_type(
                *python_values.python_column(name, [row.get(name) for row in rows])
            )
        except UnstorableError as error:
            raise error.under(name) from None

    def _unify_type(self, field: pa.Field, array: pa.Array) -> FieldAndValues:
        """Returns the column, after checking that it has a type in common with earlier batches."""
        feature = declared_feature(field)
        dtype = feature.tensor.dtype if feature and feature.tensor else None
        known, known_dtype = self._types.setdefault(field.name, (pa.null(), None))
        if len(self._types) > python_values.MAX_KEYS:
            raise UnstorableError(python_values.TOO_MANY_KEYS)
        if pa.types.is_null(array.type):
            return field, array
        common, reason = python_values.common_type(known, array.type), None
        if dtype != known_dtype and not pa.types.is_null(known):
            found, earlier = (f"a {d} tensor" if d else "no tensor" for d in (dtype, known_dtype))
            reason = f"found {found}, but earlier rows have {earlier}. Give them one dtype"
        elif common is None:
            reason = python_values.type_conflict(array.type, known)
        elif common != known and _count_keys(common) > python_values.MAX_KEYS:
            reason = python_values.TOO_MANY_KEYS
        if reason:
            raise UnstorableError(reason, array.is_valid().to_pylist().index(True))
        self._types[field.name] = common, dtype
        if common == pa.uint64():
            return field.with_type(common), python_values.cast_exactly(array, common)
        return field, array


def _count_keys(type: pa.DataType) -> int:
    return sum(1 + _count_keys(type.field(i).type) for i in range(type.num_fields))


def _slices(batch: pa.RecordBatch, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    step = max(1, len(batch) * batch_bytes // max(batch.nbytes, 1))
    for start in range(0, len(batch), step):
        # Dictionaries are spooled as they are, so only their indexes count.
        for part in cut_to_fit(batch.slice(start, step), _LEEWAY * batch_bytes, dictionaries=False):
            columns = [_without_views(column) for column in part.columns]
            fields = [f.with_type(c.type) for f, c in zip(batch.schema, columns, strict=True)]
            yield batch_of(columns, pa.schema(fields, batch.schema.metadata), len(part))


def _stop_that_fits(columns: list[pa.ChunkedArray], start: int, stop: int, batch_bytes: int) -> int:
    """Halves a range of rows until it is within the leeway, and returns its stop."""
    while stop - start > 1:
        chunks = (chunk for column in columns for chunk in column[start:stop].chunks)
        if sum(plain_bytes(chunk, dictionaries=False) for chunk in chunks) <= _LEEWAY * batch_bytes:
            break
        stop = (start + stop) // 2
    return stop


def _without_views(array: pa.Array) -> pa.Array:
    """Casts views away. A slice of Polars' strings would be saved with its whole column's text."""
    if pa.types.is_dictionary(array.type) and hasattr(array.type.value_type, "storage_type"):
        array = array.dictionary_decode()  # as from pandas.cut: Arrow cannot read it back
    # Not `contains_type`: the text also matches fields named so, and hides an extension's storage.
    # The spooled bytes are the identity of the data, so the choice must stay as it was released.
    if "_view" not in str(array.type):
        return array
    try:
        return cast(array, plain_type(array.type))
    except ValueError:
        return array  # refused by name when the columns are merged


def _is_table(value: Any) -> bool:
    if is_pandas(value, "Series"):
        return False
    return is_pandas(value, "DataFrame") or is_arrow_stream(value)


def _as_row(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, bytes | bytearray | memoryview):
        return {"record": item}
    if (members := members_of(item)) is None:
        raise UnstorableError(
            "expected a dict, a NamedTuple, a dataclass, bytes or a table, found a "
            f'{type(item).__name__}. Name its values, as in {{"x": x, "y": y}}'
        )
    return members


@contextmanager
def _as_data_error(first_row: int) -> Iterator[None]:
    try:
        yield
    except UnstorableError as error:
        raise _data_error(error, first_row) from None


def _data_error(error: UnstorableError, first_row: int) -> DataError:
    path = "/".join(map(str, error.keys))
    key = f", key {quoted(path)}" if path else ""
    return DataError(f"row {first_row + error.row + 1:,}{key}: {error.reason}.")
