"""Converts NumPy arrays to Arrow columns. Values are copied, so an array may change afterwards."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec.buffers import fixed_width_array, offsets_from, parent_array
from tfshard.codec.lists import nest
from tfshard.schemas import Feature, Tensor
from tfshard.schemas.tensors import ELEMENT_TYPES, shaped_type

Array = NDArray[Any]
FieldAndValues = tuple[pa.Field, pa.Array]

# Arrow has no type for these, so even a single value is a tensor.
TENSOR_ONLY = ("bfloat16", "complex64", "complex128")
_TEXT_KINDS = "USOT"  # the dtypes of str, bytes, objects and NumPy 2's strings
_NEAREST_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s"}


class UnstorableError(ValueError):
    """A value that no column can hold unchanged. The caller reports it as a DataError."""

    def __init__(self, reason: str, row: int = 0, keys: tuple[object, ...] = ()) -> None:
        super().__init__(reason)
        self.reason, self.row, self.keys = reason, row, keys

    def under(self, key: object) -> "UnstorableError":
        """Returns the same error, as seen from the dict that holds the value under `key`."""
        return UnstorableError(self.reason, self.row, (key, *self.keys))


def array_column(name: str, rows: Array) -> FieldAndValues:
    """Returns a column with a row for each index of the first axis: a scalar, or a tensor."""
    if rows.ndim == 1 and rows.dtype.name not in TENSOR_ONLY:
        values = nested_array(rows)
        return pa.field(name, values.type), values
    shape = rows.shape[1:]
    values = _elements(rows)
    tensor = Tensor(_tensor_dtype(rows), shape)
    sizes, ranks = np.full(len(rows), math.prod(shape)), np.full(len(rows), len(shape))
    return _shaped_column(name, tensor, values, sizes, np.tile(shape, len(rows)), ranks, None)


def tensor_column(name: str, tensors: Sequence[Array | None]) -> FieldAndValues:
    """Returns a column with these tensors as rows. They have one dtype, and not all are None."""
    present = {row: tensor for row, tensor in enumerate(tensors) if tensor is not None}
    first = next(iter(present.values()))
    texts: list[pa.Array] = []
    for row, tensor in present.items():
        try:
            if tensor.dtype != first.dtype and _tensor_dtype(tensor) != _tensor_dtype(first):
                raise UnstorableError(
                    f"found a {_tensor_dtype(tensor)} tensor, but earlier rows have "
                    f"{_tensor_dtype(first)}. Give them one dtype, with astype"
                )
            if tensor is first or type(tensor) is not np.ndarray:
                _elements(tensor)  # refuses an unknown dtype, and masked values
            if tensor.dtype.kind in _TEXT_KINDS and len(text := _elements(tensor)):
                if texts and text.type != texts[0].type:
                    raise UnstorableError("tensors of str and of bytes are mixed. Use one of them")
                texts.append(text)
        except UnstorableError as error:
            raise UnstorableError(error.reason, row) from None
    if first.dtype.kind in _TEXT_KINDS:
        values = pa.concat_arrays(texts) if texts else _elements(first)
    else:
        values = _elements(np.concatenate([tensor.reshape(-1) for tensor in present.values()]))

    shapes = {tensor.shape for tensor in present.values()}
    shape = None
    if len(set(map(len, shapes))) == 1:
        shape = tuple(
            axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True)
        )
    return _shaped_column(
        name,
        Tensor(_tensor_dtype(first), shape),
        values,
        np.array([0 if tensor is None else tensor.size for tensor in tensors]),
        np.array([size for tensor in present.values() for size in tensor.shape]),
        np.array([0 if tensor is None else tensor.ndim for tensor in tensors]),
        np.array([tensor is None for tensor in tensors]),
    )


def _tensor_dtype(array: Array) -> str:
    name = "string" if array.dtype.kind in _TEXT_KINDS else array.dtype.name
    if name not in ELEMENT_TYPES:
        raise UnstorableError(
            f"a tensor cannot have the dtype {array.dtype}. Convert it with astype"
        )
    return name


def nested_array(rows: Array) -> pa.Array:
    """Returns rows as scalars, structs and lists, where no tensor can be. Masked ones are null."""
    if rows.ndim > 1:
        items = nested_array(rows.reshape(rows.shape[0] * rows.shape[1], *rows.shape[2:]))
        return list_array(items, np.full(len(rows), rows.shape[1]))
    dtype = rows.dtype
    if dtype.names:
        return pa.StructArray.from_arrays([nested_array(rows[n]) for n in dtype.names], dtype.names)
    if dtype.name in TENSOR_ONLY:
        raise UnstorableError(f"only a column of its own can hold {dtype}, and no list or dict")
    data = np.asarray(rows)
    if dtype.kind in "Mm":
        values = _times(data)
    elif dtype.type is np.void and dtype.itemsize:
        values = _fixed_width(data, pa.binary(dtype.itemsize))
    elif dtype.kind in _TEXT_KINDS:
        values = _strings(data)
    elif dtype.name in ELEMENT_TYPES:
        values = _fixed_width(data, ELEMENT_TYPES[dtype.name])
    else:
        raise UnstorableError(f"no column has the dtype {dtype}. Convert it with astype")
    if (mask := _mask(rows)) is not None:
        return values.take(pa.array(np.arange(len(rows)), mask=mask))
    return values


def list_array(items: pa.Array, lengths: Array, nulls: Array | None = None) -> pa.Array:
    """Returns `items` divided into lists of these lengths."""
    offsets = offsets_from(lengths)
    if offsets[-1] >= 2**31:
        raise UnstorableError("it holds more values than a record can")
    return nest(pa.list_(items.type), offsets, items, _valid(nulls))


def _shaped_column(
    name: str,
    tensor: Tensor,
    values: pa.Array,
    sizes: Array,
    dimensions: Array,
    ranks: Array,
    nulls: Array | None,
) -> FieldAndValues:
    """Builds a tensor column from all values and dimensions, and each row's size and rank."""
    type = shaped_type(values.type)
    shapes = list_array(_fixed_width(dimensions.astype(np.int64), pa.int64()), ranks, nulls)
    children = [list_array(values, sizes, nulls), shapes]
    array = parent_array(type, len(sizes), children, _valid(nulls))
    return Feature(name, type, tensor).to_arrow(), array


def _elements(array: Array) -> pa.Array:
    """Returns all values of a tensor in row-major order."""
    dtype = _tensor_dtype(array)
    flat = np.asarray(array).reshape(-1)
    values = _strings(flat) if dtype == "string" else _fixed_width(flat, ELEMENT_TYPES[dtype])
    mask = _mask(array)
    if mask is not None or values.null_count:
        missing = values.is_null().to_numpy(zero_copy_only=False) if mask is None else mask
        row = int(missing.argmax()) * len(np.atleast_1d(array)) // array.size
        raise UnstorableError("a tensor cannot hold masked or missing values. Fill them first", row)
    return values


def _mask(array: Array) -> Array | None:
    mask = np.asarray(getattr(array, "mask", False))
    return mask if mask.any() else None


def _valid(nulls: Array | None) -> Array | None:
    return ~nulls if nulls is not None and nulls.any() else None


def _fixed_width(flat: Array, type: pa.DataType, nulls: Array | None = None) -> pa.Array:
    """Copies values into an Arrow array, in this machine's byte order."""
    if type != pa.bool_():
        native = flat.dtype if flat.dtype.isnative else flat.dtype.newbyteorder("=")
        # As bytes, since Python's buffers know no bfloat16.
        flat = flat.astype(native, order="C").view(np.uint8).reshape(len(flat), native.itemsize)
    return fixed_width_array(flat, type, _valid(nulls))


def _strings(flat: Array) -> pa.Array:
    # By way of Python, since pyarrow ends a fixed-width string at its first NUL.
    if flat.dtype.kind == "U":
        points = flat.astype(flat.dtype.newbyteorder("="), order="C").view(np.uint32)
        if points.max(initial=0) > 0x10FFFF:
            raise UnstorableError("its text is not valid Unicode")
    items = flat.tolist()
    kinds = {bytes if isinstance(item, bytes) else type(item) for item in items} - {type(None)}
    text = all(issubclass(kind, str) for kind in kinds) and (kinds or flat.dtype.kind in "UT")
    if not text and not kinds <= {bytes}:
        raise UnstorableError(
            "an array of objects must hold only str or only bytes. Give it a dtype"
        )
    try:
        return pa.array(items, pa.string() if text else pa.binary())
    except UnicodeError:
        raise UnstorableError(
            "its text holds half of a surrogate pair, which UTF-8 cannot"
        ) from None


def _times(flat: Array) -> pa.Array:
    """Converts datetime64 or timedelta64 to Arrow's nearest unit, if that changes no value."""
    unit, _ = np.datetime_data(flat.dtype)
    is_span, nulls = flat.dtype.kind == "m", np.isnat(flat)
    if unit == "generic" and nulls.all():
        return pa.nulls(len(flat))
    if unit in ("ps", "fs", "as", "generic") or (is_span and unit in ("Y", "M")):
        raise UnstorableError(f"no column has the dtype {flat.dtype}. Convert it with astype")
    unit = _NEAREST_UNITS.get(unit, unit)
    unit = "s" if is_span and unit == "D" else unit
    times = flat.astype(f"{flat.dtype.kind}8[{unit}]")
    counts = times.view(np.int64)
    changed = times.astype(flat.dtype) != flat
    if unit == "D":
        changed |= counts.astype(np.int32) != counts
    if (changed := changed & ~nulls).any():
        raise UnstorableError("the time is beyond what a column holds", int(changed.argmax()))
    if unit == "D":
        return _fixed_width(counts.astype(np.int32), pa.date32(), nulls)
    return _fixed_width(counts, pa.duration(unit) if is_span else pa.timestamp(unit), nulls)
