"""Takes columns of tensors apart into flat elements and shapes, and puts them together again."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec.buffers import (
    Flags,
    Offsets,
    fixed_width_array,
    int64s,
    nulls_of,
    numbers_of,
    offsets_from,
    parent_array,
    validity_of,
)
from tfshard.codec.columns import FlatColumn, Reject, TensorShapes, dims_of
from tfshard.codec.lists import batch_too_large_error, nest, owner, owners, unnest
from tfshard.codec.values import BadValueError, bitmap_of, require_none, to_values, value_type
from tfshard.schemas.layout import MAX_RANK, Leaf
from tfshard.schemas.tensors import DTYPE_NUMBERS, Tensor, is_list

# A tensor of shape [n, 0] takes a few bytes in a record, but n offsets as a list of lists.
MAX_EMPTY_LISTS = 1 << 24

_NULL_INSIDE = "expected a tensor, found a null inside it"


def keeps_shapes(type: pa.DataType) -> bool:
    """Returns whether a value's shape says more than its type and its number of elements do."""
    if pa.types.is_struct(type):
        return True
    return is_list(type) and is_list(type.value_type)


def tensor_column(leaf: Leaf, tensor: Tensor, array: pa.Array, reject: Reject) -> FlatColumn:
    """Flattens a column of tensors, and `reject` the cells that do not fit `tensor`."""
    offsets, elements, shapes = flatten_tensors(tensor, array, reject)
    values, _ = to_values(elements, value_type(leaf.type))
    return FlatColumn(leaf.key, len(array), values, bitmap_of(validity_of(array)), offsets, shapes)


def flatten_tensors(
    tensor: Tensor, array: pa.Array, reject: Reject
) -> tuple[Offsets | None, pa.Array, TensorShapes]:
    """Returns each tensor's offsets, unless all are scalars, their elements, and their shapes."""
    valid, dtype = validity_of(array), DTYPE_NUMBERS[tensor.dtype]
    offsets, shapes = None, TensorShapes(dtype, dims_of(tensor.shape or ()))
    if isinstance(array.type, pa.FixedShapeTensorType):
        offsets, elements = _unnest_whole(array.storage, None, reject)
    elif pa.types.is_struct(array.type):
        offsets, elements, shapes = _flatten_shaped(array, valid, tensor, reject)
    elif tensor.shape == (None,):
        offsets, elements = _unnest_whole(array, None, reject)
    elif tensor.shape:
        offsets, elements, dims = _flatten_lists(array, tensor.shape, reject)
        if len(tensor.shape) > 1:
            shapes = TensorShapes(
                dtype, dims.ravel(), np.arange(len(array) + 1) * len(tensor.shape)
            )
    else:
        elements = array
    return offsets, elements, shapes


def _unnest_whole(
    lists: pa.Array, cells: Offsets | None, reject: Reject
) -> tuple[Offsets, pa.Array]:
    """Unnests, and reject null items. `cells` says which lists each cell has, if not just one."""
    offsets, items = unnest(lists)
    if (nulls := nulls_of(items)) is not None:
        found = owners(offsets if cells is None else offsets[cells], np.flatnonzero(nulls))
        reject(found, lambda _: _NULL_INSIDE)
    return offsets, items


def _flatten_lists(
    array: pa.Array, shape: tuple[int | None, ...], reject: Reject
) -> tuple[Offsets, pa.Array, NDArray[np.int64]]:
    """Returns each cell's offsets into the elements, the elements, and each cell's dims."""
    dims = np.zeros((len(array), len(shape)), np.int64)
    cells = np.arange(len(array) + 1)
    for axis, size in enumerate(shape):
        offsets, items = _unnest_whole(array, cells, reject)
        lengths, counts = np.diff(offsets), np.diff(cells)
        if size is not None:
            dims[:, axis] = size
        elif len(lengths):
            dims[:, axis] = lengths[np.minimum(cells[:-1], len(lengths) - 1)] * (counts > 0)
        if axis or size is not None:
            _reject_ragged(array, cells, lengths, dims[:, axis], axis, reject)
        array, cells = items, offsets[cells]
    return cells, array, dims


def _reject_ragged(
    lists: pa.Array, cells: Offsets, lengths: Offsets, sizes: Offsets, axis: int, reject: Reject
) -> None:
    wrong = lengths != np.repeat(sizes, np.diff(cells))
    if (valid := validity_of(lists)) is not None:
        wrong &= valid

    def reason(cell: int) -> str:
        found = lengths[cells[cell] + wrong[cells[cell] :].argmax()]
        return f"expected a tensor with {sizes[cell]:,} items along axis {axis}, found {found:,}"

    reject(owners(cells, np.flatnonzero(wrong)), reason)


def _flatten_shaped(
    array: pa.Array, valid: Flags | None, tensor: Tensor, reject: Reject
) -> tuple[Offsets, pa.Array, TensorShapes]:
    present = np.ones(len(array), np.bool_) if valid is None else valid
    data, shape = array.flatten()
    for part in (data, shape):
        if (whole := validity_of(part)) is not None:
            reject(np.flatnonzero(present & ~whole), lambda _: _NULL_INSIDE)
    offsets, elements = _unnest_whole(data, None, reject)
    bounds, sizes = _unnest_whole(shape, None, reject)
    dims = int64s(numbers_of(sizes, _integer_dtype(sizes.type)))
    ranks, counts = np.diff(bounds), np.diff(offsets)

    def found(cell: int) -> str:
        listed = dims[bounds[cell] : bounds[cell + 1]].tolist()
        return str(listed) if len(listed) <= 16 else f"of {len(listed):,} dimensions"

    # As floats, no product can wrap around. TensorFlow refuses one that would, zeros or not.
    def products(factors: Offsets) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):
            each = np.multiply.reduceat(np.append(factors, 1).astype(np.float64), bounds)[:-1]
        return np.where(ranks > 0, each, 1)

    impossible = (ranks > MAX_RANK) | (products(np.maximum(dims, 1)) >= 2.0**63)
    impossible[owners(bounds, np.flatnonzero(dims < 0))] = True
    reject(np.flatnonzero(impossible), lambda cell: f"no tensor has a shape {found(cell)}")
    reject(
        np.flatnonzero(present & (products(dims) != counts)),
        lambda cell: f"its tensor has {counts[cell]:,} elements, but the shape {found(cell)}",
    )
    if tensor.shape is not None:
        wanted, fits = list(tensor.shape), ranks == len(tensor.shape)
        for axis, size in enumerate(wanted):
            if size is not None:
                fits[fits] = dims[bounds[:-1][fits] + axis] == size
        reject(
            np.flatnonzero(present & ~fits),
            lambda cell: f"expected a tensor of shape {wanted}, found {found(cell)}",
        )
    return offsets, elements, TensorShapes(DTYPE_NUMBERS[tensor.dtype], dims, bounds)


def _integer_dtype(type: pa.DataType) -> str:
    return f"{'i' if pa.types.is_signed_integer(type) else 'u'}{type.byte_width}"


def fixed_shape_array(
    type: pa.DataType, count: int, elements: pa.Array, valid: Flags | None
) -> pa.Array:
    """Returns tensors of one shape. `elements` has room for those of each null too."""
    storage = parent_array(type.storage_type, count, [elements], valid)
    return pa.ExtensionArray.from_storage(type, storage)


def shaped_array(
    type: pa.DataType,
    offsets: Offsets,
    elements: pa.Array,
    bounds: Offsets,
    dims: Offsets,
    valid: Flags | None,
) -> pa.Array:
    """Returns tensors as a struct of data and shape. `bounds` says which dims each one has."""
    data_type, shape_type = (field.type for field in type)
    narrow = dims.astype(_integer_dtype(shape_type.value_type))
    if (changed := narrow != dims).any():
        reason = f"a dimension of its tensor does not fit {shape_type.value_type}"
        raise BadValueError(owner(bounds, int(changed.argmax())), reason)
    sizes = fixed_width_array(narrow, shape_type.value_type)
    children = [nest(data_type, offsets, elements, None), nest(shape_type, bounds, sizes, None)]
    return parent_array(type, len(offsets) - 1, children, valid)


def nested_array(
    type: pa.DataType, elements: pa.Array, bounds: Offsets, dims: Offsets, valid: Flags | None
) -> pa.Array:
    """Returns tensors, all of the type's rank, as lists of lists."""
    types = [type]
    while is_list(types[-1].value_type):
        types.append(types[-1].value_type)
    shapes = np.zeros((len(bounds) - 1, len(types)), np.int64)
    shapes[slice(None) if valid is None else valid] = dims.reshape(-1, len(types))
    counts = np.cumprod(shapes, axis=1)  # of each cell's items, along each axis
    _limit_empty_lists(counts)
    for axis in range(len(types) - 1, 0, -1):
        lengths = np.repeat(shapes[:, axis], counts[:, axis - 1])
        elements = nest(types[axis], offsets_from(lengths), elements, None)
    return nest(type, offsets_from(shapes[:, 0]), elements, valid)


def _limit_empty_lists(counts: NDArray[np.int64]) -> None:
    empty = np.where(counts[:, -1] == 0, counts.max(axis=1), 0)
    reason = f"its tensor would be more than {MAX_EMPTY_LISTS:,} empty lists"
    require_none(empty > MAX_EMPTY_LISTS, reason)
    if empty.sum() > 4 * MAX_EMPTY_LISTS:
        raise batch_too_large_error(f"tensors that make {empty.sum():,} empty lists")
