"""Gives decoded columns the types that Ray turns into ndarrays and tensors."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.extensions import ArrowVariableShapedTensorType, create_arrow_fixed_shape_tensor_type

from tfshard.codec.buffers import Offsets, validity_of
from tfshard.codec.lists import nest, unnest
from tfshard.codec.measure import count_null_items
from tfshard.errors import DataError, quoted
from tfshard.reader.values.arrays import Array, is_number, leaf_type, tensors_of
from tfshard.schemas import Feature
from tfshard.schemas.layout import element_type
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.tensors import tensor_of

# Arrow has no such numbers. Each maps to an element type that holds it exactly, and an added axis.
_REAL_PARTS = {
    "bfloat16": (pa.float32(), ()),
    "complex64": (pa.float32(), (2,)),
    "complex128": (pa.float64(), (2,)),
}


def block_type(feature: Feature, figures: Statistics | None, as_floats: bool) -> pa.DataType:
    """Returns the type that Ray turns into the feature's ndarrays and tensors, if it has one."""
    type, tensor = feature.type, feature.tensor
    if isinstance(type, pa.FixedShapeTensorType):
        tensor = tensor_of(type)
    leaf, sizes = leaf_type(type)
    if tensor and tensor.shape is not None and not feature.sequence:
        is_recast = as_floats and tensor.dtype in _REAL_PARTS
        element, parts = _REAL_PARTS[tensor.dtype] if is_recast else (element_type(type), ())
        shape = (*tensor.shape, *parts)
        if not is_number(element):
            return type
        if not all(shape):
            return ArrowVariableShapedTensorType(element, len(shape))
        return create_arrow_fixed_shape_tensor_type(shape, element) if shape else element
    if tensor or not sizes or leaf.num_fields or isinstance(leaf, pa.BaseExtensionType):
        return type
    if is_number(leaf) and all(sizes) and not _may_hold_null_items(sizes, figures):
        return create_arrow_fixed_shape_tensor_type(tuple(sizes), leaf)
    # `to_tf` knows no other kind of list.
    return pa.list_(type.value_field) if len(sizes) == 1 else type


def _may_hold_null_items(sizes: list[Any], figures: Statistics | None) -> bool:
    if figures is None:
        return False  # as other programs write them; `to_column` makes sure
    if figures.counts_null_items:
        return bool(figures.null_items)
    return bool(figures.count + figures.nans < figures.total_length * math.prod(sizes[1:]))


def to_column(array: pa.Array, feature: Feature, type: pa.DataType) -> pa.Array:
    """Converts a decoded column to the type that `block_type` chose."""
    if type == array.type:
        return array
    if pa.types.is_list(type):
        return nest(type, *unnest(array), validity_of(array))
    if count_null_items(feature, array):
        raise DataError(
            f"column {quoted(feature.name)} has a null inside a list, which Ray's tensors cannot "
            f"hold. Pass keep_arrow=[{quoted(feature.name)}] to get it as lists."
        )
    tensors = tensors_of(array, feature.tensor)
    nulls = None if tensors.nulls is None else pa.array(tensors.nulls)
    values, offsets, shapes = tensors.values, tensors.offsets, tensors.shapes
    if values.dtype.kind == "c":
        values, offsets = values.view(values.real.dtype), 2 * offsets
        shapes = np.column_stack([shapes, np.full(len(array), 2)])
    elif values.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    if not isinstance(type, pa.BaseExtensionType):
        return pa.array(values, mask=tensors.nulls)
    if isinstance(type, ArrowVariableShapedTensorType):
        data = pa.LargeListArray.from_arrays(offsets, pa.array(values), mask=nulls)
        sizes = np.zeros((len(array), type.ndim), np.int64)
        sizes[:, : shapes.shape[1]] = shapes  # narrower where all rows are null
        cuts = np.arange(len(array) + 1, dtype=np.int32) * type.ndim
        parts = [data, pa.ListArray.from_arrays(cuts, sizes.ravel())]
        storage = pa.StructArray.from_arrays(parts, ["data", "shape"], mask=nulls)
    else:
        storage = _fixed_storage(values, offsets, nulls, math.prod(type.shape))
    return pa.ExtensionArray.from_storage(type, storage.cast(type.storage_type))


def _fixed_storage(values: Array, offsets: Offsets, nulls: pa.Array | None, size: int) -> pa.Array:
    """Returns the storage of fixed-shape tensors. Ray needs all elements even for a null row."""
    lengths = np.diff(offsets)
    if (lengths != size).any():
        whole = np.zeros((len(lengths), size), values.dtype)
        whole[lengths == size] = values.reshape(-1, size)
        values = whole.ravel()
    cuts = np.arange(len(lengths) + 1) * size
    return pa.LargeListArray.from_arrays(cuts, pa.array(values), mask=nulls)
