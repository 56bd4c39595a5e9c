"""Turns decoded batches into NumPy columns.

A column's form follows from the whole dataset, not from the rows that a batch happens to hold: a
feature that is null anywhere is always masked, and one whose length varies is never stacked.
"""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import nulls_of
from tfshard.reader.values.arrays import (
    Array,
    is_tensor,
    items_of,
    leaf_type,
    objects,
    tensors_of,
    to_numpy,
)
from tfshard.reader.values.feature_padding import (
    FeaturePadding,
    FieldPadding,
    declared_shape,
    plan_field_padding,
    plan_padding,
)
from tfshard.reader.values.masks import split_rows, with_nulls
from tfshard.reader.values.rows import dense, feature_objects, feature_values, has_tensor_steps
from tfshard.reader.values.scalars import MixedBatch, ScalarDecoder
from tfshard.schemas import Feature, Schema
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.tensors import is_list

Columns = dict[str, Array]


@dataclass(frozen=True)
class _ColumnForm:
    """The form that one feature's column has in every batch."""

    feature: Feature
    nullable: bool
    fixed: bool  # every row has one shape, by its type
    ragged: bool  # known not to stack
    scalar: bool
    padding: FeaturePadding | None
    field_paddings: tuple[FieldPadding, ...]


class ColumnConverter:
    """Turns the batches of one schema into NumPy columns. `taken` has all the dataset's names.

    The features in `media` are decoded later, so their lists are neither stacked nor padded.
    """

    def __init__(
        self,
        schema: Schema,
        statistics: Mapping[str, Statistics],
        pad: Any,
        taken: list[str],
        media: Container[str] = (),
    ) -> None:
        plain = Schema(tuple(f for f in schema if f.name not in media), schema.record)
        paddings = plan_padding(plain, pad, taken)
        self.field_paddings = plan_field_padding(plain, pad, taken)
        forms = (
            _form(f, statistics.get(f.name), paddings.get(f.name), self.field_paddings)
            for f in schema
        )
        self._forms = [replace(f, ragged=True) if f.feature.name in media else f for f in forms]
        self.scalars = ScalarDecoder(
            [(form.feature, form.nullable) if form.scalar else None for form in self._forms]
        )

    def convert(self, batch: pa.RecordBatch | MixedBatch) -> Columns:
        columns: Columns = {}
        for form, array in zip(self._forms, batch.columns, strict=True):
            if isinstance(array, np.ndarray):
                columns[form.feature.name] = array
            else:
                columns |= _columns(form, array)
        return columns

    def split(self, batch: pa.RecordBatch | MixedBatch, size: int) -> Iterator[Columns]:
        """Yields what `convert` gives for each `size` rows. Most columns are converted once."""
        arrays, size = batch.columns, max(1, min(size, batch.num_rows))
        wholes = [
            _sliceable_column(form, array) for form, array in zip(self._forms, arrays, strict=True)
        ]
        parts = [None if whole is None else split_rows(whole, size) for whole in wholes]
        for at, start in enumerate(range(0, batch.num_rows, size)):
            columns = {}
            for form, array, ready in zip(self._forms, arrays, parts, strict=True):
                if ready is None:
                    columns.update(_columns(form, array.slice(start, size)))
                else:
                    columns[form.feature.name] = ready[at]
            yield columns


def _form(
    feature: Feature,
    figures: Statistics | None,
    padding: FeaturePadding | None,
    fields: list[FieldPadding],
) -> _ColumnForm:
    shape = declared_shape(feature)
    fixed = shape is not None and None not in shape
    nullable = not feature.required if figures is None else figures.nulls > 0
    varies = figures is None or figures.min_length != figures.max_length or nullable
    holds_records = not is_tensor(feature.type, feature.tensor) and _is_compound(feature.type)
    ragged = holds_records or has_tensor_steps(feature) or (varies and not fixed)
    scalar = shape == () and not ragged and feature.tensor is None
    own = tuple(each for each in fields if each.field.parent == feature.name)
    return _ColumnForm(feature, nullable, fixed, ragged, scalar, padding, own)


def _is_compound(type: pa.DataType) -> bool:
    leaf = leaf_type(type)[0]
    return bool(leaf.num_fields) or is_tensor(leaf, None)


def _columns(form: _ColumnForm, array: pa.Array) -> Columns:
    if form.padding:
        return form.padding.apply(array)
    column = _sliceable_column(form, array)
    if column is None:
        column = objects(feature_values(array, form.feature))
    columns = {form.feature.name: column}
    for padding in form.field_paddings:
        columns |= padding.apply(array)
    return columns


def _sliceable_column(form: _ColumnForm, array: pa.Array | Array) -> Array | None:
    """Returns the NumPy column if slicing it gives the column of the sliced array, else None."""
    if isinstance(array, np.ndarray):
        return array
    if form.padding or form.field_paddings:
        return None
    if form.scalar:
        values = to_numpy(array)
        if values.dtype.kind == "O":
            return values
        return _masked_if_nullable(form, values, nulls_of(array))
    if form.ragged:
        return feature_objects(array, form.feature)
    if is_tensor(array.type, form.feature.tensor):
        return _stacked_tensors(form, array)
    if not form.fixed and not _has_even_lengths(array):
        return None
    return _masked_if_nullable(form, *dense(array))


def _has_even_lengths(array: pa.Array) -> bool:
    """Returns whether nested lists have one length at each level, so that they can be stacked."""
    while is_list(array.type):
        offsets, items = items_of(array)
        lengths = np.diff(offsets)
        if (lengths != lengths[:1]).any():
            return False
        if array.null_count and not pa.types.is_fixed_size_list(array.type):
            return False
        array = items
    return True


def _stacked_tensors(form: _ColumnForm, array: pa.Array) -> Array | None:
    tensors = tensors_of(array, form.feature.tensor)
    if form.fixed:
        shape = [size or 0 for size in declared_shape(form.feature) or ()]
    elif tensors.nulls is not None or not len(array):
        return None
    elif (tensors.ranks == tensors.ranks[0]).all() and (tensors.shapes == tensors.shapes[0]).all():
        shape = tensors.shapes[0].tolist()
    else:
        return None
    if tensors.nulls is None:
        return _masked_if_nullable(form, tensors.values.reshape(len(array), *shape), None)
    present = ~tensors.nulls
    values = np.zeros((len(array), *shape), tensors.values.dtype)
    kept = tensors.values[np.repeat(present, np.diff(tensors.offsets))]
    values[present] = kept.reshape(int(present.sum()), *shape)
    nulls = np.zeros(values.shape, np.bool_)
    nulls[tensors.nulls] = True
    return with_nulls(values, nulls)


def _masked_if_nullable(form: _ColumnForm, values: Array, nulls: Array | None) -> Array:
    if nulls is None and not form.nullable:
        return values
    return with_nulls(values, np.zeros(values.shape, np.bool_) if nulls is None else nulls)
