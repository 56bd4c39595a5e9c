"""Fills the nulls of batches, and splits a batch into rows only if a collate function asks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError, UsageError, quoted
from tfshard.reader.dataset import Dataset, reader_of
from tfshard.reader.dataset_reader import RecordNumbers
from tfshard.reader.values.arrays import Array, dtype_of, is_number, leaf_type
from tfshard.reader.values.columns import Columns
from tfshard.reader.values.feature_padding import FieldPadding
from tfshard.reader.values.padding import fitted_scalar, unfit_value_error, warn_of_unpadded
from tfshard.reader.values.scalars import MixedBatch
from tfshard.reader.values.struct_fields import StructField, struct_fields
from tfshard.schemas.schema import require_columns

Transform = Callable[[dict[str, Any]], Any]

_NUMBERS = (int, float, np.number, np.bool_)


class FilledDataset:
    """A Dataset whose columns come with their nulls replaced, as `fill=` says."""

    def __init__(self, dataset: Dataset, fill: Any) -> None:
        self.dataset = dataset
        # Also scans files without a manifest, here and once rather than in every worker.
        schema = dataset.schema
        self._filled_fields: list[StructField] = []
        if isinstance(fill, Mapping):
            fields = struct_fields(schema, reader_of(dataset).records.schema.names)
            require_columns(
                map(str, fill), [*schema.names, *(f.column.name for f in fields)], "fill"
            )
            self._fills = dict(fill)
            self._filled_fields = [field for field in fields if field.column.name in fill]
        elif fill is None or isinstance(fill, _NUMBERS):
            self._fills = {} if fill is None else dict.fromkeys(schema.names, fill)
        else:
            raise UsageError(
                f"fill: expected a number, or a value for each column, found {quoted(fill)}."
            )
        self._bools = [f.name for f in schema if pa.types.is_boolean(leaf_type(f.type)[0])]

    def columns(
        self, batch: pa.RecordBatch | MixedBatch, numbers: RecordNumbers, pad: Any
    ) -> Columns:
        """Returns a batch's columns, filled. Any null that is left among numbers is masked."""
        return reader_of(self.dataset).with_media(self._encoded_columns(batch, pad), numbers, pad)

    def rows(
        self, batch: pa.RecordBatch | MixedBatch, numbers: RecordNumbers
    ) -> Iterator[dict[str, Any]]:
        """Yields a batch's rows. Only a few of them hold their decoded images or audio at once."""
        columns, media = self._encoded_columns(batch, None), reader_of(self.dataset).media
        rows = [_row(columns, at) for at in range(batch.num_rows)]
        return iter(rows) if media is None else media.rows(rows, numbers)

    def split(
        self, batch: pa.RecordBatch | MixedBatch, numbers: RecordNumbers, size: int
    ) -> Iterator[Columns]:
        """Yields what `columns` gives without padding, for each `size` rows."""
        reader = reader_of(self.dataset)
        for at, columns in enumerate(reader.converter().split(batch, size)):
            yield reader.with_media(self._finished(columns), numbers[at * size :])

    def _encoded_columns(self, batch: pa.RecordBatch | MixedBatch, pad: Any) -> Columns:
        converter = reader_of(self.dataset).converter(pad)
        columns = self._finished(converter.convert(batch))
        for padding in converter.field_paddings:
            self._finish_field(columns, padding)
        return columns

    def _finished(self, columns: Columns) -> Columns:
        for name in self._bools:
            if name in columns:
                columns[name] = _masked_bools(columns[name])
        for name, value in self._fills.items():
            if name in columns:  # a struct's field is there only if it is padded
                columns[name] = _filled(name, columns[name], value)
        for field in self._filled_fields:
            _fill_structs(columns[field.parent], field, self._fills[field.column.name])
        return columns

    def _finish_field(self, columns: Columns, padding: FieldPadding) -> None:
        name, type = padding.field.column.name, padding.field.column.type
        column = columns[name]
        if pa.types.is_boolean(leaf_type(type)[0]):
            column = _masked_bools(column)
        value = self._fills.get(name, self._fills.get(padding.field.parent))
        try:
            columns[name] = column if value is None else _filled(name, column, value)
            require_no_null(name, columns[name])
        except (DataError, UsageError) as error:
            if padding.is_named:
                raise
            del columns[name]
            warn_of_unpadded(name, error)


def require_no_null(name: str, array: Array) -> None:
    """Raises DataError for a masked null, unless it is among floats, where NaN stands for it."""
    if (
        isinstance(array, np.ma.MaskedArray)
        and array.mask.any()
        and "float" not in array.dtype.name
    ):
        raise null_error(name, array.dtype)


def null_error(name: str, dtype: object) -> DataError:
    return DataError(
        f"column {quoted(name)} has a null, which a tensor of {dtype} cannot hold. Give the "
        f"dataset a value for it, as in fill={{{quoted(name)}: ...}}, or leave the column out "
        "with tfshard.open(path, columns=...)."
    )


def _filled(name: str, column: Array, value: Any) -> Array:
    """Fills a column's nulls: those among numbers with a number, those among objects otherwise."""
    if isinstance(column, np.ma.MaskedArray):
        numbers = column.view(np.int64) if column.dtype.kind in "mM" else column
        return np.asarray(numbers.filled(_fill_value(name, value, numbers.dtype)))
    wanted = np.ma.MaskedArray if isinstance(value, _NUMBERS) else type(None)
    if column.dtype.kind == "O" and wanted in set(map(type, column.flat)):
        for at, item in np.ndenumerate(column):
            if type(item) is wanted:
                column[at] = value if item is None else _filled(name, item, value)
    return column


def _fill_structs(column: Array, field: StructField, fill: Any) -> None:
    """Fills one field's nulls where they lie, in the dicts of a column."""
    name, (leaf, lists) = field.column.name, leaf_type(field.column.type)
    scalar = _fill_value(name, fill, dtype_of(leaf)).item() if is_number(leaf) else fill

    def filled(value: Any, path: tuple[str, ...], lists_below: int) -> Any:
        if isinstance(value, dict):
            return value | {path[0]: filled(value[path[0]], path[1:], lists_below)}
        if isinstance(value, list):
            return [filled(item, path, lists_below - 1) for item in value]
        if isinstance(value, np.ndarray):
            return _filled(name, _masked_bools(value), fill)
        return scalar if value is None and not path and not lists_below else value

    for row, value in enumerate(column):
        column[row] = filled(value, field.path, len(lists))


def _masked_bools(column: Array) -> Array:
    """Turns bools that may be null, which come as objects, into a masked array."""
    if column.dtype.kind != "O" or not set(map(type, column.flat)) <= {bool, type(None)}:
        return column
    return np.ma.MaskedArray(column.astype(np.bool_), np.equal(column, np.array(None)))


def _fill_value(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    if not isinstance(value, _NUMBERS) or (scalar := fitted_scalar(value, dtype)) is None:
        raise unfit_value_error("fill", name, dtype, value)
    return scalar[()]


class RecordRow(dict[str, Any]):
    """One record. Its type tells torch's default collate function to call ours."""


class LazyRows(Sequence[RecordRow]):
    """A batch that acts as a list of rows, and makes each row only when it is asked for."""

    def __init__(
        self, source: FilledDataset, batch: pa.RecordBatch | MixedBatch, numbers: RecordNumbers
    ) -> None:
        self._source, self._batch, self._numbers = source, batch, numbers
        self._made: dict[
            int, tuple[RecordRow, dict[str, Any]]
        ] = {}  # each with what it held at first

    def __len__(self) -> int:
        return int(self._batch.num_rows)

    def __getitem__(self, key: Any) -> Any:
        at = range(len(self))[key]
        if isinstance(at, range):
            return [self[one] for one in at]
        if at not in self._made:
            values = _row(self._columns, at)
            self._made[at] = RecordRow(values), values
        return self._made[at][0]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def sort(self, *, key: Any, reverse: bool = False) -> None:
        """Sorts in place, as a list does. Collate functions for packed sequences often do."""
        ordered = sorted(self, key=key, reverse=reverse)
        self._made = {at: (row, {}) for at, row in enumerate(ordered)}

    def columns(self, pad: Any) -> Columns | None:
        """Returns the whole batch as columns, or None if one of its rows may have been changed."""
        if pad is not None:
            return None if self._made else self._source.columns(self._batch, self._numbers, pad)
        for row, values in self._made.values():
            if row.keys() != values.keys() or any(row[name] is not values[name] for name in row):
                return None
        return self._columns

    @cached_property
    def _columns(self) -> Columns:
        return self._source.columns(self._batch, self._numbers, None)

    def transformed(self, transform: Transform) -> list[Any]:
        """Returns what `transform` makes of each row. A dict is collated as our own rows are."""
        results = []
        for row in self._source.rows(self._batch, self._numbers):
            if (result := transform(row)) is None:
                raise UsageError("transform: expected it to return the record, found None.")
            results.append(RecordRow(result) if type(result) is dict else result)
        return results


def _row(columns: Columns, at: int) -> dict[str, Any]:
    return {name: _item(column[at]) for name, column in columns.items()}


def _item(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        if value is np.ma.masked:
            return None
        return value if value.mask.any() else value.data
    return value
