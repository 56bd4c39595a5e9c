"""Turns a batch of input columns into exactly the columns of a Schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import DataError, RowFault, RowsError, quoted
from tfshard.schemas.appending import KEPT_ADVICE
from tfshard.schemas.casting import (
    CAST_ERRORS,
    Narrowing,
    OverflowsError,
    WrongSizeError,
    cast,
    failing_rows,
)
from tfshard.schemas.mapping import ColumnMapping
from tfshard.schemas.null_sizes import (
    MAX_BATCH_PADDING,
    check_null,
    check_padding,
    is_padded,
    unpadded,
)
from tfshard.schemas.schema import Feature
from tfshard.schemas.tensors import is_shaped, with_shape
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import flat_shape, plain_type


def display_value(value: pa.Scalar) -> Any:
    """Returns a value to show in a message, even one that Python's own types cannot hold."""
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        return getattr(value, "value", "?")


def _faults(
    array: pa.Array, convert: Callable[[pa.Array], object], name: str, expected: str, most: int
) -> list[RowFault]:
    faults = []
    for row, error in islice(failing_rows(array, convert), most):
        # Without extension types, whose scalars may run code: Ray's objects unpickle themselves.
        found = quoted(display_value(cast(array.slice(row, 1), plain_type(array.type))[0]))
        if isinstance(error, OverflowsError):
            reason = f"{found} would become infinite as {expected}"
            faults.append(RowFault(row, name, reason, "Add --lossless to keep float64 exact"))
        elif isinstance(error, WrongSizeError):
            faults.append(RowFault(row, name, str(error), "Correct the schema file"))
        else:
            faults.append(RowFault(row, name, f"expected {expected}, found {found}"))
    return faults


def align(
    batch: pa.RecordBatch, schema: pa.Schema, most: int
) -> tuple[pa.RecordBatch, list[RowFault]]:
    """Gives a file's batch the column order and widened types of all files.

    Values that do not fit become null, and up to `most` for each column come back as faults.
    """
    if batch.schema.equals(schema):
        return batch, []
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns, faults = [], []
    for field in schema:
        array = present[field.name] if field.name in present else pa.nulls(len(batch))
        if is_shaped(field.type) and field.name in present:
            array = _with_declared_shape(array, batch.schema.field(field.name))
        check_padding(array, field.type, field.name)
        convert = partial(cast, type=field.type)
        try:
            columns.append(convert(array))
        except CAST_ERRORS:
            found = _faults(array, convert, field.name, type_name(field.type), most)
            rows = np.arange(len(batch))
            # With `most` of them the job fails anyway, so the rest need not be looked at.
            bad = np.isin(rows, [fault.row for fault in found]) | (len(found) == most)
            columns.append(convert(array.take(pa.array(rows, mask=bad))))
            faults += found
    return batch_of(columns, schema, len(batch)), faults


def _with_declared_shape(array: pa.Array, field: pa.Field) -> pa.Array:
    shape = flat_shape(field)
    return array if shape is None else with_shape(getattr(array, "storage", array), shape)


def batch_of(columns: Sequence[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """Returns a batch of these columns. It has `rows` rows even if there is no column."""
    if not columns:
        return pa.RecordBatch.from_struct_array(pa.repeat(pa.scalar({}, pa.struct([])), rows))
    return pa.RecordBatch.from_arrays(list(columns), schema=schema)


@dataclass(frozen=True)
class Conformed:
    batch: pa.RecordBatch  # a column whose nulls would be large has its `unpadded_type`
    changed_ids: list[str]  # features in which narrowing changed a whole number


class Conformer:
    """Casts batches to a job's schema, fills in defaults, and checks required features.

    A mapping with `arrays` needs `read_arrays`, which rests on the codec and so is passed in.
    """

    def __init__(
        self,
        mapping: ColumnMapping,
        most_faults: int,
        read_arrays: Callable[[pa.Array, Feature], pa.Array] | None = None,
    ) -> None:
        self._read_arrays = read_arrays
        self._mapping = mapping
        self._most = most_faults
        self._arrow_schema = mapping.schema.to_arrow()
        self._padded = [at for at, f in enumerate(mapping.schema) if is_padded(f.type)]
        self._default_bytes = {
            name: pa.repeat(default, 1).nbytes for name, default in mapping.defaults.items()
        }

    def __call__(self, batch: pa.RecordBatch) -> Conformed:
        """Returns the conformed batch. Raises RowsError for the rows that break the schema."""
        mapping = self._mapping
        present = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns, changed_ids, faults = [], [], list[RowFault]()
        for feature, name in zip(mapping.schema, mapping.columns, strict=True):
            array = present[name] if name in present else pa.nulls(len(batch))
            if numbering := mapping.numberings.get(feature.name):
                array, found = numbering(array, name, self._most)
                if found:
                    faults += found
                    continue
            if stored := mapping.arrays.get(feature.name):
                array = self._arrays(array, stored, name, faults)
                if array is None:
                    continue
            default = mapping.defaults.get(feature.name)
            if default is not None:
                _check_defaults(name, array.null_count, self._default_bytes[feature.name])
            if array.type != feature.type:
                narrowing = Narrowing()
                convert = partial(_convert, feature=feature, narrowing=narrowing)
                if array.null_count and default is None and is_padded(feature.type):
                    if not feature.required:
                        check_null(feature.type, name)
                    check_padding(array.drop_null(), feature.type, name)
                    convert = partial(_convert_present, convert=convert)
                else:
                    check_padding(array, feature.type, name)
                try:
                    array = convert(array)
                except CAST_ERRORS:
                    found = _faults(array, convert, name, _expected(feature), self._most)
                    kept = feature.name in mapping.kept
                    faults += [replace(f, advice=KEPT_ADVICE) if kept else f for f in found]
                    continue
                if narrowing.changed_whole:
                    changed_ids.append(feature.name)
            if default is not None and array.null_count:
                array = _fill(array, default)
            if feature.required and array.null_count:
                advice = "Give it a default in a schema file, or do not require it"
                if feature.name in mapping.kept:
                    advice = KEPT_ADVICE
                faults += [
                    RowFault(row, name, "expected a value, found none", advice)
                    for row in pc.indices_nonzero(array.is_null())[: self._most].to_pylist()
                ]
            columns.append(array)
        if faults:
            raise RowsError(faults)
        schema = self._arrow_schema
        for at in self._padded:
            schema = schema.set(at, schema.field(at).with_type(columns[at].type))
        return Conformed(batch_of(columns, schema, len(batch)), changed_ids)

    def _arrays(
        self, column: pa.Array, stored: Feature, name: str, faults: list[RowFault]
    ) -> pa.Array | None:
        """Returns the arrays in a column of raw bytes or flat lists, or adds to `faults`."""
        read_arrays = self._read_arrays
        assert read_arrays
        check_padding(column, stored.type, name)

        def read(values: pa.Array) -> pa.Array:
            return read_arrays(values, stored)

        try:
            return read(column)
        except CAST_ERRORS:
            faults += _faults(column, read, name, _expected(stored), self._most)
            return None


def _check_defaults(column: str, count: int, size: int) -> None:
    if count * size > MAX_BATCH_PADDING:
        raise DataError(
            f"column {quoted(column)}: its default takes {size:,} bytes, too many to stand in for "
            f"{count:,} nulls at once. Give it a smaller default, or none."
        )


def _convert_present(array: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return unpadded(convert(array.drop_null()), array.is_valid())


def _expected(feature: Feature) -> str:
    if feature.tensor and feature.tensor.shape is not None:
        return f"a {feature.tensor.dtype} tensor of shape {list(feature.tensor.shape)}"
    return type_name(feature.type)


def _convert(array: pa.Array, feature: Feature, narrowing: Narrowing) -> pa.Array:
    wanted = feature.tensor.shape if feature.tensor else None
    if feature.sequence and not feature.tensor and is_shaped(array.type):
        size = getattr(feature.type.value_type, "list_size", None)
        wanted = (None,) if size is None else (None, size)
    # The cast keeps only a tensor's values, so its shape is checked first.
    if wanted is not None and is_shaped(array.type):
        shapes = array.flatten()[1].drop_null()
        if pc.any(pc.not_equal(pc.list_value_length(shapes), len(wanted))).as_py():
            raise pa.ArrowInvalid("another rank")
        sizes = shapes.flatten().to_numpy().reshape(len(shapes), len(wanted))
        if any(size is not None and np.any(sizes[:, i] != size) for i, size in enumerate(wanted)):
            raise pa.ArrowInvalid("another shape")
        if not feature.tensor and len(wanted) == 2:
            array = _as_rows(array.flatten()[0], feature.type.value_type.list_size)
    elif wanted and len(held := getattr(array.type, "shape", ())) > 1:
        fits = len(held) == len(wanted) and all(map(lambda a, b: b in (a, None), held, wanted))
        if not fits and array.null_count < len(array):
            raise pa.ArrowInvalid("another shape")
    return cast(array, feature.type, narrowing)


def _as_rows(lists: pa.Array, size: int) -> pa.Array:
    """Groups each list's values into rows of `size`."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy() // size
    rows = pa.FixedSizeListArray.from_arrays(lists.flatten(), size)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pa.LargeListArray.from_arrays(offsets, rows, mask=lists.is_null())


def _fill(array: pa.Array, default: pa.Scalar) -> pa.Array:
    # `take` works for every type, nested ones too, and `fill_null` does not.
    rows = np.where(array.is_null().to_numpy(zero_copy_only=False), len(array), range(len(array)))
    return pa.concat_arrays([array, pa.repeat(default, 1)]).take(rows)
