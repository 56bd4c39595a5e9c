"""Decides which features `pad=` applies to, and pads their Arrow columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import nulls_of
from tfshard.errors import UsageError, quoted
from tfshard.reader.values.arrays import (
    Array,
    dtype_of,
    is_tensor,
    items_of,
    leaf_type,
    tensors_of,
    to_numpy,
)
from tfshard.reader.values.masks import with_nulls
from tfshard.reader.values.padding import (
    NULL_LENGTH,
    PaddedGrid,
    fitted_scalar,
    length_columns,
    unfit_value_error,
    unpaddable_error,
    warn_of_unpadded,
)
from tfshard.reader.values.struct_fields import StructField, struct_fields
from tfshard.schemas import Feature, Schema
from tfshard.schemas.schema import require_columns


def declared_shape(feature: Feature) -> tuple[int | None, ...] | None:
    """Returns one row's shape. None stands for a size that may vary, or for a rank that may."""
    if isinstance(feature.type, pa.FixedShapeTensorType):
        return tuple(feature.type.shape)
    if feature.tensor and not feature.sequence:
        return feature.tensor.shape
    return tuple(leaf_type(feature.type)[1])


@dataclass(frozen=True)
class FeaturePadding:
    """Pads one feature's column to a rectangular array."""

    feature: Feature
    value: Array  # a scalar of the feature's dtype
    taken: frozenset[str]  # names that lengths must not have

    def apply(self, array: pa.Array) -> dict[str, Array]:
        """Returns the padded column and its lengths, by name."""
        name = self.feature.name
        pad = self._pad_tensors if is_tensor(array.type, self.feature.tensor) else self._pad_lists
        padded, grid = pad(array)
        return {name: padded} | length_columns(name, grid.lengths, self.taken)

    def _pad_lists(self, array: pa.Array) -> tuple[Array, PaddedGrid]:
        grid = PaddedGrid(np.ones(len(array), np.bool_))
        nulls = nulls_of(array)
        # For each item at this depth, whether it is null or lies in a null list.
        is_null = np.zeros(len(array), np.bool_) if nulls is None else nulls
        for size in leaf_type(array.type)[1]:
            offsets, array = items_of(array)
            counts = np.diff(offsets)
            grid.add_lists(counts, is_null, size)
            is_null = np.repeat(is_null, counts)
            if (nulls := nulls_of(array)) is not None:
                is_null |= nulls
        padded = grid.spread(to_numpy(array), self.value)
        if is_null.any():
            padded = with_nulls(padded, grid.spread(is_null, np.array(False)))
        return padded, grid

    def _pad_tensors(self, array: pa.Array) -> tuple[Array, PaddedGrid]:
        tensors = tensors_of(array, self.feature.tensor)
        values, present = tensors.values, np.ones(len(array), np.bool_)
        if tensors.nulls is not None:
            present = ~tensors.nulls
            values = values[np.repeat(present, np.diff(tensors.offsets))]
        declared = declared_shape(self.feature)
        if declared is None:
            ranks = sorted(set(tensors.ranks[present].tolist())) or [1]
            if len(ranks) > 1:
                problem = f"tensors of rank {ranks[0]} and {ranks[1]} cannot be padded to one shape"
                raise unpaddable_error(self.feature.name, problem)
            declared = (None,) * ranks[0]
        grid = PaddedGrid(present)
        for axis, size in enumerate(declared):
            sizes = np.full(len(array), NULL_LENGTH)
            if present.any():
                sizes[present] = tensors.shapes[present, axis]
            grid.add_tensor_axis(sizes, size)
        return grid.spread(values, self.value), grid


def plan_padding(schema: Schema, pad: Any, taken: list[str]) -> dict[str, FeaturePadding]:
    """Returns the padding of each feature that gets one.

    A single value pads every feature whose type lets its shape vary. A mapping pads those it names.
    """
    if pad is None:
        return {}
    if isinstance(pad, Mapping):
        fields = struct_fields(schema, taken)
        require_columns(map(str, pad), [*taken, *(f.column.name for f in fields)], "pad")
        paddable = {f.parent for f in fields if _is_array(f.column)}
        paddable |= {f.name for f in (*schema, *(f.column for f in fields)) if _is_array(f)}
        for feature in (*schema, *(field.column for field in fields)):
            if feature.name in pad and feature.name not in paddable:
                raise UsageError(
                    f"pad: column {quoted(feature.name)} is no list or tensor of plain values, so "
                    "it cannot be padded. To replace nulls in a batch, use numpy.ma.filled."
                )
        values = {f: pad[f.name] for f in schema if f.name in pad and _needs_padding(f)}
    else:
        values = {f: _shared_value(f, pad) for f in schema if _needs_padding(f)}
    names = frozenset(taken)
    return {f.name: FeaturePadding(f, _pad_value(f, value), names) for f, value in values.items()}


@dataclass(frozen=True)
class FieldPadding:
    """Pads a struct's field into columns of its own. The struct's column stays as it is."""

    field: StructField
    padding: FeaturePadding
    is_named: bool  # by the user, and not just covered by one value for all columns

    def apply(self, parent: pa.Array) -> dict[str, Array]:
        return self.padding.apply(self.field.values(parent))


def plan_field_padding(schema: Schema, pad: Any, taken: list[str]) -> list[FieldPadding]:
    """Plans as `plan_padding` does, for lists in structs and structs in lists.

    Naming a struct in a mapping names all of its fields.
    """
    if pad is None:
        return []
    fields = struct_fields(schema, taken)
    names = frozenset([*taken, *(field.column.name for field in fields)])
    is_named, paddings = isinstance(pad, Mapping), []
    for field in fields:
        column = field.column
        if not _needs_padding(column) or (is_named and not {column.name, field.parent} & {*pad}):
            continue
        if is_named and column.name in pad:
            value = pad[column.name]
        else:
            value = _shared_value(column, pad[field.parent] if is_named else pad)
        try:
            padding = FeaturePadding(column, _pad_value(column, value), names)
        except UsageError as error:
            if is_named:
                raise
            warn_of_unpadded(column.name, error)
        else:
            paddings.append(FieldPadding(field, padding, is_named))
    return paddings


def _needs_padding(feature: Feature) -> bool:
    return _is_array(feature) and _varies(feature)


def _is_array(feature: Feature) -> bool:
    if is_tensor(feature.type, feature.tensor):
        return not feature.sequence
    leaf, sizes = leaf_type(feature.type)
    return bool(sizes) and not leaf.num_fields and not is_tensor(leaf, None)


def _varies(feature: Feature) -> bool:
    shape = declared_shape(feature)
    return shape is None or None in shape


def _element_type(feature: Feature) -> pa.DataType:
    type = feature.type
    return leaf_type(type[0].type if pa.types.is_struct(type) else type)[0]


def _dtype(feature: Feature) -> np.dtype[Any]:
    if feature.tensor:
        return tensors_of(pa.nulls(0, feature.type), feature.tensor).values.dtype
    return dtype_of(_element_type(feature))


def _shared_value(feature: Feature, value: Any) -> Any:
    """Adapts a value that was given for all features: a number pads text with empty text."""
    if _dtype(feature).kind != "O" or not isinstance(value, int | float | np.number):
        return value
    element = _element_type(feature)
    if element in (pa.string(), pa.large_string()):
        return ""
    return value if pa.types.is_decimal(element) else b""


def _pad_value(feature: Feature, value: Any) -> Array:
    dtype = _dtype(feature)
    if (scalar := fitted_scalar(value, dtype)) is None:
        raise unfit_value_error("pad", feature.name, dtype, value)
    return scalar
