"""`pad=`: features of varying shape as rectangular arrays, with their lengths."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import nulls_of
from tfshard.errors import DataError, UsageError, quoted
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
from tfshard.reader.values.struct_fields import StructField, struct_fields
from tfshard.schemas import Feature, Schema
from tfshard.schemas.schema import require_columns

NULL_LENGTH = -1


def declared_shape(feature: Feature) -> tuple[int | None, ...] | None:
    """One row's shape. None stands for a size that may vary, or for a rank that may."""
    if isinstance(feature.type, pa.FixedShapeTensorType):
        return tuple(feature.type.shape)
    if feature.tensor and not feature.sequence:
        return feature.tensor.shape
    return tuple(leaf_type(feature.type)[1])


@dataclass(frozen=True)
class Padding:
    feature: Feature
    value: Array  # a scalar of the feature's dtype
    taken: frozenset[str]  # names that lengths must not have

    def apply(self, array: pa.Array) -> dict[str, Array]:
        pad = self._tensors if is_tensor(array.type, self.feature.tensor) else self._lists
        padded, lengths = pad(array)
        columns = {self.feature.name: padded}
        for at, sizes in enumerate(lengths, 1):
            name = f"{self.feature.name}_length" + (f"_{at}" if at > 1 else "")
            while name in self.taken:
                name += "_"
            columns[name] = sizes
        return columns

    def _lists(self, array: pa.Array) -> tuple[Array, list[Array]]:
        filled = np.ones(len(array), np.bool_)  # where the padded array has an item
        void = np.zeros(len(array), np.bool_)  # for each item, whether it lies in a null list
        lengths = []
        for size in leaf_type(array.type)[1]:
            offsets, items = items_of(array)
            counts = np.diff(offsets)
            if (nulls := nulls_of(array)) is not None:
                void = void | nulls
            sizes = np.zeros(filled.shape, np.int64)
            sizes[filled] = counts
            if size is None:
                lengths.append(sizes.copy())
                lengths[-1][filled] = np.where(void, NULL_LENGTH, counts)
            filled = _below(sizes, counts.max(initial=0) if size is None else size)
            array, void = items, np.repeat(void, counts)
        padded = self._spread(to_numpy(array), filled)
        if (nulls := nulls_of(array)) is not None:
            void |= nulls
        if void.any():
            mask = np.zeros(filled.shape, np.bool_)
            mask[filled] = void
            padded = with_nulls(padded, mask)
        return padded, lengths

    def _tensors(self, array: pa.Array) -> tuple[Array, list[Array]]:
        tensors = tensors_of(array, self.feature.tensor)
        values, present = tensors.values, np.ones(len(array), np.bool_)
        if tensors.nulls is not None:
            present = ~tensors.nulls
            values = values[np.repeat(present, np.diff(tensors.offsets))]
        declared = declared_shape(self.feature)
        if declared is None:
            ranks = sorted(set(tensors.ranks[present].tolist())) or [1]
            if len(ranks) > 1:
                raise DataError(
                    f"column {quoted(self.feature.name)}: tensors of rank {ranks[0]} and "
                    f"{ranks[1]} cannot be padded to one shape. Name only the other columns, as "
                    "in pad={'name': 0}."
                )
            declared = (None,) * ranks[0]
        filled, lengths = present, []
        for axis, size in enumerate(declared):
            sizes = np.full(len(array), NULL_LENGTH)
            if present.any():
                sizes[present] = tensors.shapes[present, axis]
            if size is None:
                lengths.append(sizes)
            width = sizes.max(initial=0) if size is None else size
            filled = filled[..., None] & _below(sizes.reshape(-1, *[1] * axis), width)
        return self._spread(values, filled), lengths

    def _spread(self, values: Array, filled: Array) -> Array:
        if len(values) == filled.size:
            return values.reshape(filled.shape)
        padded = np.full(filled.shape, self.value, self.value.dtype)
        padded[filled] = values
        return padded


def _below(sizes: Array, width: int) -> Array:
    """For each size, `width` flags of which that many are set."""
    narrow = np.min_scalar_type(-width - 1)  # far fewer bytes to compare
    return np.arange(width, dtype=narrow) < sizes.astype(narrow)[..., None]


def plan_padding(schema: Schema, pad: Any, taken: list[str]) -> dict[str, Padding]:
    """One value pads every feature whose type lets its shape vary; a mapping, those it names."""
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
    return {f.name: Padding(f, _scalar(f, value), names) for f, value in values.items()}


@dataclass(frozen=True)
class FieldPadding:
    """Pads a struct's field into columns of its own. The struct's column stays as it is."""

    field: StructField
    padding: Padding
    is_named: bool  # by the user, and not just covered by one value for all columns

    def apply(self, parent: pa.Array) -> dict[str, Array]:
        return self.padding.apply(self.field.values(parent))


def plan_field_padding(schema: Schema, pad: Any, taken: list[str]) -> list[FieldPadding]:
    """As `plan_padding`, for lists in structs and structs in lists. A struct names its fields."""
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
            padding = Padding(column, _scalar(column, value), names)
        except UsageError as error:
            if is_named:
                raise
            warn_of_unpadded(column.name, error)
        else:
            paddings.append(FieldPadding(field, padding, is_named))
    return paddings


def warn_of_unpadded(name: str, error: Exception) -> None:
    """For a field that nobody asked for by name: its values are still in the struct's column."""
    warnings.warn(f"the batch has no padded {quoted(name)}, because of this: {error}", stacklevel=1)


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
    """A number for all features pads text with empty text."""
    if _dtype(feature).kind != "O" or not isinstance(value, int | float | np.number):
        return value
    element = _element_type(feature)
    if element in (pa.string(), pa.large_string()):
        return ""
    return value if pa.types.is_decimal(element) else b""


def _scalar(feature: Feature, value: Any) -> Array:
    dtype = _dtype(feature)
    scalar = np.empty((), dtype)
    try:
        with np.errstate(all="raise", under="ignore"):
            scalar[()] = value
        if dtype.kind in "iub":
            fits = bool(scalar == value)
        else:
            fits = dtype.kind in "OmM" or not isinstance(value, str | bytes | None)
    except (ValueError, TypeError, ArithmeticError):
        fits = False
    if not fits or np.ndim(value):
        raise UsageError(
            f"pad: column {quoted(feature.name)} holds {dtype}, which {quoted(value)} is not. "
            "Give each column a value of its own, as in pad={'name': 0}."
        )
    return scalar
