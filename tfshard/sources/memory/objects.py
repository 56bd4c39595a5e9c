"""Tables, DataFrames and iterables of Python values, as Arrow batches of bounded size."""

import os
import sys
from collections import Counter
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
from tfshard.sources import ndarrays
from tfshard.sources.array_sizes import plain_bytes
from tfshard.sources.batch_parts import cut_to_fit
from tfshard.sources.memory import python_values
from tfshard.sources.memory.python_values import NestedError, TooSparseError, members_of, snapshot
from tfshard.sources.ndarrays import UnusableError

Column = tuple[pa.Field, pa.Array]

_LEEWAY = 8  # times the bytes that a batch aims at, before it is cut


def to_batches(data: Any, batch_bytes: int = 4 << 20) -> Iterator[pa.RecordBatch]:
    """The rows of `data`, in order. Batches may differ in their columns and in width of type.

    A tensor column has `tensors.shaped_type`, and its field's Feature has that batch's Tensor.
    """
    batcher = _Batcher(batch_bytes)
    if isinstance(data, Mapping):
        return batcher.columns([(_name(key), values) for key, values in data.items()])
    if isinstance(data, np.ndarray) and data.dtype.names:
        return batcher.columns([(name, data[name]) for name in data.dtype.names])
    if type(data).__name__ == "LazyFrame":
        raise UsageError("a LazyFrame has no rows yet. Pass its collect() or collect_batches().")
    if _is_table(data):
        return batcher.table(data)
    if isinstance(data, str | os.PathLike):
        raise UsageError("expected data, found a path. Files are read by tfshard.convert.")
    if python_values.is_array(data) and getattr(data, "dtype", object) != np.dtype(object):
        raise UsageError('a column needs a name. Pass it in a dict, such as {"x": values}.')
    try:
        items = iter(data)
    except TypeError:
        raise UsageError(
            "expected a table, a DataFrame, a dict of columns or an iterable of rows, "
            f"found a {type(data).__name__}."
        ) from None
    return batcher.items(items)


class _Batcher:
    """Counts rows and remembers types, so that an error names its row whatever the batch size."""

    def __init__(self, batch_bytes: int) -> None:
        self._batch_bytes = batch_bytes
        self._rows = 0
        self._types: dict[str, tuple[pa.DataType, str | None]] = {}  # with a tensor's dtype

    def items(self, items: Iterable[Any]) -> Iterator[pa.RecordBatch]:
        rows: list[dict[str, Any]] = []
        size = 0
        for item in items:
            if type(item) is not dict and _is_table(item):
                yield from self._from_rows(rows)
                rows, size = [], 0
                # A copy, since the table may be a view of a buffer that its maker fills again.
                yield from (pa.concat_batches([batch]) for batch in self.table(item))
                continue
            try:
                row, row_size = snapshot(_as_row(item))
            except UnusableError as error:
                raise _located(error, self._rows + len(rows)) from None
            rows.append(row)
            size += row_size
            if size >= self._batch_bytes:
                yield from self._from_rows(rows)
                rows, size = [], 0
        yield from self._from_rows(rows)

    def table(self, table: Any) -> Iterator[pa.RecordBatch]:
        if _is_pandas(table, "DataFrame"):
            yield from self.columns(_frame_columns(table, self._rows))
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

    def columns(self, columns: list[tuple[str, Any]]) -> Iterator[pa.RecordBatch]:
        count = _row_count(columns)
        sources = {name: _sliceable(name, values) for name, values in columns}
        loose = {name: iter(values) for name, values in sources.items() if _is_loose(values)}
        packed_bytes = sum(values.nbytes for name, values in sources.items() if name not in loose)
        row_bytes = packed_bytes // max(count, 1) + 8 * len(columns)
        step = max(1, self._batch_bytes // max(row_bytes, 1))
        chunked = [values for values in sources.values() if isinstance(values, pa.ChunkedArray)]
        start = 0
        while columns and (start < count or not count):
            stop = _stop_that_fits(chunked, start, min(start + step, count), self._batch_bytes)
            rows: list[dict[str, Any]] = []
            size = 0
            while loose and start + len(rows) < stop and size < self._batch_bytes:
                with _locating(self._rows + len(rows)):
                    row, row_size = snapshot({name: next(each) for name, each in loose.items()})
                rows.append(row)
                size += row_size + row_bytes
            stop = start + len(rows) if loose else stop
            packed = {n: values[start:stop] for n, values in sources.items() if n not in loose}
            yield from self._batches(list(sources), rows, packed, stop - start)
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
        """One batch, or several where the rows have few of many keys."""
        try:
            with _locating(self._rows):
                keys = python_values.keys_of(rows) if names is None else names
                columns = [self._column(key, rows, packed.get(key)) for key in keys]
        except TooSparseError:
            if count == 1:
                reason = "it has many dicts with different keys. Store such keys in a list"
                raise _located(UnusableError(reason), self._rows) from None
            for start, stop in ((0, count // 2), (count // 2, count)):
                half = {name: values[start:stop] for name, values in packed.items()}
                yield from self._batches(names, rows[start:stop], half, stop - start)
            return
        schema = pa.schema([field for field, _ in columns])
        self._rows += count
        yield batch_of([array for _, array in columns], schema, count)

    def _column(self, name: str, rows: list[dict[str, Any]], packed: Any) -> Column:
        try:
            if isinstance(packed, np.ndarray):
                return ndarrays.column(name, packed)
            if packed is not None:
                array = _without_views(
                    pa.concat_arrays(packed.chunks or [pa.nulls(0, packed.type)])
                )
                return pa.field(name, array.type), array
            return self._agreeing(*python_values.column(name, [row.get(name) for row in rows]))
        except UnusableError as error:
            raise NestedError(name, error, error.row) from None

    def _agreeing(self, field: pa.Field, array: pa.Array) -> Column:
        """The column, once it is known to have a type in common with the earlier batches."""
        feature = declared_feature(field)
        dtype = feature.tensor.dtype if feature and feature.tensor else None
        known, known_dtype = self._types.setdefault(field.name, (pa.null(), None))
        if len(self._types) > python_values.MAX_KEYS:
            raise UnusableError(python_values.TOO_MANY_KEYS)
        if pa.types.is_null(array.type):
            return field, array
        common, reason = python_values.common_type(known, array.type), None
        if dtype != known_dtype and not pa.types.is_null(known):
            found, earlier = (f"a {d} tensor" if d else "no tensor" for d in (dtype, known_dtype))
            reason = f"found {found}, but earlier rows have {earlier}. Give them one dtype"
        elif common is None:
            reason = python_values.conflict(array.type, known)
        elif common != known and _count_keys(common) > python_values.MAX_KEYS:
            reason = python_values.TOO_MANY_KEYS
        if reason:
            raise UnusableError(reason, array.is_valid().to_pylist().index(True))
        self._types[field.name] = common, dtype
        if common == pa.uint64():
            return field.with_type(common), python_values.cast_exactly(array, common)
        return field, array


def _count_keys(type: pa.DataType) -> int:
    return sum(1 + _count_keys(type.field(i).type) for i in range(type.num_fields))


def _slices(batch: pa.RecordBatch, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    step = max(1, len(batch) * batch_bytes // max(batch.nbytes, 1))
    for start in range(0, len(batch), step):
        for part in _fitting(batch.slice(start, step), batch_bytes):
            columns = [_without_views(column) for column in part.columns]
            fields = [f.with_type(c.type) for f, c in zip(batch.schema, columns, strict=True)]
            yield batch_of(columns, pa.schema(fields, batch.schema.metadata), len(part))


def _fitting(batch: pa.RecordBatch, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    """Cuts a slice whose rows are far above the mean. Its dictionaries are saved as they are."""
    return cut_to_fit(batch, _LEEWAY * batch_bytes, dictionaries=False)


def _stop_that_fits(columns: list[pa.ChunkedArray], start: int, stop: int, batch_bytes: int) -> int:
    """As `_fitting`, for rows of columns that are not yet a batch."""
    while stop - start > 1:
        chunks = (chunk for column in columns for chunk in column[start:stop].chunks)
        if sum(plain_bytes(chunk, dictionaries=False) for chunk in chunks) <= _LEEWAY * batch_bytes:
            break
        stop = (start + stop) // 2
    return stop


def _without_views(array: pa.Array) -> pa.Array:
    """A slice of Polars' strings, for one, would be saved with the text of the whole column."""
    if pa.types.is_dictionary(array.type) and hasattr(array.type.value_type, "storage_type"):
        array = array.dictionary_decode()  # as from pandas.cut: Arrow cannot read it back
    if "_view" not in str(array.type):
        return array
    try:
        return cast(array, plain_type(array.type))
    except ValueError:
        return array  # refused by name when the columns are merged


def _is_pandas(value: Any, *names: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, n) for n in names))


def _is_table(value: Any) -> bool:
    if _is_pandas(value, "Series"):
        return False
    return _is_pandas(value, "DataFrame") or hasattr(value, "__arrow_c_stream__")


def _as_row(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, bytes | bytearray | memoryview):
        return {"record": item}
    if (members := members_of(item)) is None:
        raise UnusableError(
            "expected a dict, a NamedTuple, a dataclass, bytes or a table, found a "
            f'{type(item).__name__}. Name its values, as in {{"x": x, "y": y}}'
        )
    return members


def _name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return "/".join(str(part) for part in parts if part != "")


def _frame_columns(frame: Any, first_row: int) -> list[tuple[str, Any]]:
    """A DataFrame's columns, led by its index unless that only counts the rows."""
    columns = [(_name(label), values) for label, values in frame.items()]
    index, by_name, leading = frame.index, dict(columns), []
    if index.names == [None] and (index.dtype.kind in "iu" or not len(index)):
        counts = (sys.modules["pandas"].RangeIndex(n, n + len(index)) for n in (0, first_row))
        if any(map(index.equals, counts)):
            return columns
    for level, label in enumerate(index.names):
        values = index.get_level_values(level).to_series()
        alone = index.nlevels == 1 and "index" not in by_name
        name = _name(label) if label is not None else "index" if alone else f"level_{level}"
        if name not in by_name or not by_name[name].array.equals(values.array):
            leading.append((name, values))
    return leading + columns


def _row_count(columns: list[tuple[str, Any]]) -> int:
    lengths = {}
    for name, values in columns:
        try:
            if isinstance(values, str | bytes | Mapping | set):
                raise TypeError
            lengths[name] = len(values)
        except TypeError:
            raise UsageError(
                f"column {quoted(name)}: expected a list or an array with a value for each row, "
                f"found a {type(values).__name__}. To write one row, pass [row]."
            ) from None
        first = columns[0][0]
        if lengths[name] != lengths[first]:
            raise DataError(
                f"column {quoted(first)} has {lengths[first]:,} rows, but {quoted(name)} has "
                f"{lengths[name]:,}. A dict is read as columns; to write one row, pass [row]."
            )
    if len(lengths) < len(columns):
        name = Counter(name for name, _ in columns).most_common(1)[0][0]
        raise DataError(f"two columns are named {quoted(name)}. Rename one.")
    return next(iter(lengths.values()), 0)


def _sliceable(name: str, values: Any) -> Any:
    """A column as an ndarray, a ChunkedArray, or else an iterable of Python values."""
    if _is_pandas(values, "Series", "Index", "Categorical"):
        if isinstance(values.dtype, np.dtype) and not values.dtype.hasobject:
            return values.to_numpy()  # in which NaN stays NaN, where pyarrow would make it null
        if not isinstance(values.dtype, np.dtype):
            try:
                array = pa.array(values)
                return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
            except (pa.ArrowException, TypeError):
                pass  # such as a sparse column, or categories of several types
        # Among objects, NaN is how pandas says that a value is missing.
        return (None if isinstance(value, float) and value != value else value for value in values)
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if python_values.is_array(values):
        try:
            return python_values.as_ndarray(values)
        except UnusableError as error:
            raise DataError(f"column {quoted(name)}: {error.reason}.") from None
    return values


def _is_loose(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return bool(values.dtype.kind == "O")
    return not isinstance(values, pa.ChunkedArray)


@contextmanager
def _locating(first_row: int) -> Iterator[None]:
    try:
        yield
    except UnusableError as error:
        raise _located(error, first_row) from None


def _located(error: UnusableError, first_row: int) -> DataError:
    path = "/".join(map(str, getattr(error, "path", ())))
    key = f", key {quoted(path)}" if path else ""
    return DataError(f"row {first_row + error.row + 1:,}{key}: {error.reason}.")
