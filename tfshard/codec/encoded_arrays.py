"""Turns the plain columns that hold a feature with an Encoding into its arrays, and back."""

import math
import zlib
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import (
    Bytes,
    Flags,
    Offsets,
    bools_of,
    byte_ranges,
    fixed_width_array,
    int64s,
    large_binary_array,
    numbers_of,
    offsets_from,
    take,
    validity_of,
)
from tfshard.codec.columns import Reject
from tfshard.codec.lists import INT32_MAX, batch_too_large_error, nest, owner, owners, unnest
from tfshard.codec.tensors import fixed_shape_array, flatten_tensors, nested_array, shaped_array
from tfshard.codec.values import BadValueError, require_none
from tfshard.schemas import Feature, Tensor
from tfshard.schemas.encodings import EncodedForm, encoded_form, stored_parts

MAX_INFLATED_BYTES = 1 << 30  # of one value
_MISMATCH = "its keys disagree on how many values it has"
_NULL_INSIDE = "expected a value, found a null inside it"


class ArrayCodec:
    """Converts between one feature's column and the columns of its `parts`."""

    def __init__(self, feature: Feature) -> None:
        assert feature.encoding
        self.parts = stored_parts(feature)
        self._feature, self._form = feature, encoded_form(feature)
        self._values = feature.encoding.values
        self._known_items = math.prod(filter(None, self._form.shape))

    def decode(self, parts: list[pa.Array]) -> pa.Array:
        """Returns the feature's column. The index of a BadValueError is a row's."""
        valid = validity_of(parts[0])
        if valid is None:
            return self._decode_present(parts)
        if self._feature.required:
            require_none(~valid, "expected a value, found none")
        rows = np.flatnonzero(valid)
        try:
            return _spread(self._decode_present([take(part, rows) for part in parts]), valid)
        except BadValueError as error:
            raise BadValueError(int(rows[error.index]), error.reason) from None

    def encode(self, array: pa.Array, reject: Reject) -> list[pa.Array] | None:
        """Returns the column of each part, or None once it has rejected some rows."""
        valid, rejected = validity_of(array), list[int]()
        rows = np.arange(len(array)) if valid is None else np.flatnonzero(valid)
        if valid is not None and self._feature.required:
            reject(np.flatnonzero(~valid), lambda _: "expected a value, found null")

        def reject_items(bounds: Offsets) -> Reject:
            def reject_own(items: Offsets, reason: Callable[[int], str]) -> None:
                found, firsts = np.unique(rows[owners(bounds, items)], return_index=True)
                item_of = dict(zip(found.tolist(), items[firsts].tolist(), strict=True))
                reject(found, lambda row: reason(item_of[row]))
                rejected.extend(item_of)

            return reject_own

        items = array if valid is None else take(array, rows)
        bounds, lengths = np.arange(len(rows) + 1), []  # of each row's items at this level
        for level in range(len(self._form.lists)):
            offsets, items = unnest(items)
            if level:
                lengths.append(_integer_lists(bounds, np.diff(offsets)))
            bounds = offsets[bounds]
            if (whole := validity_of(items)) is not None:
                reject_items(bounds)(np.flatnonzero(~whole), lambda _: _NULL_INSIDE)
        tensor = Tensor(self._form.dtype, self._form.shape)
        cuts, elements, shapes = flatten_tensors(tensor, items, reject_items(bounds))
        if rejected:
            return None
        offsets = np.arange(len(items) + 1) if cuts is None else cuts
        if self._values == "list":
            values = self._flat_lists(elements, offsets[bounds], reject_items(offsets[bounds]))
        else:
            values = self._packed(elements, offsets)
            values = nest(self.parts[0].type, bounds, values, None) if self._form.lists else values
        parts = [values, *lengths]
        if self._form.has_shape_key:
            parts += [_integer_lists(bounds * len(self._form.shape), shapes.dims), *lengths]
        if rejected:
            return None
        return parts if valid is None else [_spread(part, valid) for part in parts]

    def _decode_present(self, parts: list[pa.Array]) -> pa.Array:
        form, values = self._form, parts[0]
        if not form.lists:
            return self._arrays(values, self._stored_dims(parts, np.arange(len(values) + 1)))
        bounds, items = unnest(values)  # of each row's arrays
        if self._values == "list":
            bounds, rest = np.divmod(bounds, self._known_items)
            require_none(rest[1:] != 0, f"expected a multiple of {self._known_items:,} values")
            cuts = np.arange(bounds[-1] + 1) * self._known_items
            items = nest(values.type, cuts, items, None)
        dims = self._stored_dims(parts, bounds)
        try:
            items = self._arrays(items, dims)
        except BadValueError as error:
            raise BadValueError(owner(bounds, error.index), error.reason) from None
        for level in range(len(form.lists) - 1, 0, -1):
            outer, numbers = unnest(parts[level])
            lengths = numbers_of(numbers, np.int64)
            if (wrong := (lengths < 0) | (lengths > INT32_MAX)).any():
                raise BadValueError(owner(outer, int(wrong.argmax())), _MISMATCH)
            inner = offsets_from(lengths)
            require_none(inner[outer[1:]] != bounds[1:], _MISMATCH)
            items, bounds = _nest_exactly(form.lists[level], inner, items, outer), outer
        return _nest_exactly(form.lists[0], bounds, items, np.arange(len(bounds)))

    def _stored_dims(self, parts: list[pa.Array], bounds: Offsets) -> Offsets | None:
        """Returns a row of dimensions for each array, if the records have a key for them."""
        if not self._form.has_shape_key:
            return None
        offsets, numbers = unnest(parts[len(parts) // 2])
        rank = len(self._form.shape)
        require_none(offsets[1:] != bounds[1:] * rank, f"expected shapes of {rank} dimensions")
        return numbers_of(numbers, np.int64).reshape(-1, rank)

    def _arrays(self, values: pa.Array, dims: Offsets | None) -> pa.Array:
        """Returns an array for each stored value. The index of a BadValueError is a value's."""
        form = self._form
        if dims is not None:
            _check_dims(dims, form)
        if self._values == "list":
            is_scalar = not values.type.num_fields
            offsets, elements = (
                (np.arange(len(values) + 1), values) if is_scalar else unnest(values)
            )
            dims = self._fitted_dims(np.diff(offsets), dims, 1, "values")
            elements = elements if elements.type == form.element else elements.cast(form.element)
            return _shaped(form.array_type, offsets, elements, dims)
        width = form.element_bytes
        data, offsets = _joined_bytes(values)
        if self._values == "zlib":
            data, offsets = _inflate(data, offsets, self._most_bytes(len(values), dims))
        dims = self._fitted_dims(np.diff(offsets), dims, width, "bytes")
        if form.dtype == "bool":
            elements = fixed_width_array(data != 0, form.element)
        else:
            data = data.copy() if data.ctypes.data % min(width, 8) else data
            elements = fixed_width_array(data.reshape(-1, width), form.element)
        return _shaped(form.array_type, offsets // width, elements, dims)

    def _most_bytes(self, count: int, dims: Offsets | None) -> Offsets:
        width = self._form.element_bytes
        if dims is not None:
            return int64s(np.minimum(dims.prod(axis=1) * width, MAX_INFLATED_BYTES))
        size = MAX_INFLATED_BYTES if None in self._form.shape else self._known_items * width
        return np.full(count, min(size, MAX_INFLATED_BYTES))

    def _fitted_dims(self, sizes: Offsets, dims: Offsets | None, width: int, unit: str) -> Offsets:
        """Returns each array's dimensions, once its size, in `unit`, is seen to fit them."""
        shape, step = self._form.shape, self._known_items * width
        is_open = dims is None and None in shape
        if dims is None:
            dims = np.empty((len(sizes), len(shape)), np.int64)
            dims[:] = [size or 0 for size in shape]
            if is_open:
                dims[:, shape.index(None)] = sizes // step
        expected = dims.prod(axis=1) * width
        if (wrong := expected != sizes).any():
            at = int(wrong.argmax())
            amount = f"a multiple of {step:,}" if is_open else f"{expected[at]:,}"
            named = str(list(shape) if is_open else dims[at].tolist()).replace("None", "null")
            what = f"{self._form.dtype} of shape {named}"
            raise BadValueError(at, f"expected {amount} {unit} for {what}, found {sizes[at]:,}")
        return dims

    def _flat_lists(self, elements: pa.Array, offsets: Offsets, reject: Reject) -> pa.Array:
        if self._form.dtype == "float64":
            wide = numbers_of(elements, np.float64)
            with np.errstate(all="ignore"):
                narrow = wide.astype(np.float32)
            reject(
                np.flatnonzero((narrow != wide) & ~np.isnan(wide)),
                lambda at: f"its records hold float32 values, and {wide[at]} is none",
            )
            elements = fixed_width_array(narrow, pa.float32())
        type = self.parts[0].type
        return nest(type, offsets, elements, None) if type.num_fields else elements

    def _packed(self, elements: pa.Array, offsets: Offsets) -> pa.Array:
        """Returns the bytes of each array."""
        width = self._form.element_bytes
        numbers = (
            bools_of(elements) if self._form.dtype == "bool" else numbers_of(elements, f"V{width}")
        )
        data, bounds = numbers.view(np.uint8), int64s(offsets * width)
        if self._values != "zlib":
            return large_binary_array(data, bounds)
        packed = [zlib.compress(data[start:stop].data) for start, stop in pairwise(bounds.tolist())]
        return large_binary_array(b"".join(packed), offsets_from(int64s(list(map(len, packed)))))


def _spread(values: pa.Array, valid: Flags) -> pa.Array:
    """Returns the values with a null put in wherever `valid` is false."""
    return take(values, np.cumsum(valid) - 1, valid)


def _integer_lists(offsets: Offsets, numbers: Offsets) -> pa.Array:
    items = fixed_width_array(int64s(numbers), pa.int64())
    return nest(pa.large_list(pa.int64()), int64s(offsets), items, None)


def _nest_exactly(type: pa.DataType, offsets: Offsets, items: pa.Array, rows: Offsets) -> pa.Array:
    """Nests as `nest` does, but an empty list is no null. `rows` says which lists each row has."""
    size, lengths = getattr(type, "list_size", None), np.diff(offsets)
    if size is not None and (wrong := lengths != size).any():
        at = int(wrong.argmax())
        raise BadValueError(owner(rows, at), f"expected {size:,} items, found {lengths[at]:,}")
    return nest(type, int64s(offsets), items, None)


def _check_dims(dims: Offsets, form: EncodedForm) -> None:
    """Refuses stored shapes that the declared one rules out, or that no record can hold."""
    wrong = (dims < 0).any(axis=1)
    with np.errstate(all="ignore"):  # as floats, no product can wrap around
        wrong |= np.maximum(dims, 1).astype(np.float64).prod(axis=1) > INT32_MAX
    for axis, size in enumerate(form.shape):
        if size is not None:
            wrong |= dims[:, axis] != size
    if wrong.any():
        at, wanted = int(wrong.argmax()), str(list(form.shape)).replace("None", "null")
        reason = f"expected the shape {wanted}, with under 2**31 values, found {dims[at].tolist()}"
        raise BadValueError(at, reason)


def _joined_bytes(values: pa.Array) -> tuple[Bytes, Offsets]:
    """Returns the bytes of binary values that have no null, and their offsets from 0."""
    data, starts, stops = byte_ranges(values)
    first, last = (int(starts[0]), int(stops[-1])) if len(values) else (0, 0)
    return np.frombuffer(data, np.uint8)[first:last], offsets_from(stops - starts)


def _inflate(data: Bytes, offsets: Offsets, limits: Offsets) -> tuple[Bytes, Offsets]:
    """Inflates each value, and stops at once in one that grows past its limit."""
    joined, ends = bytearray(), [0]
    bounds = zip(pairwise(offsets.tolist()), limits.tolist(), strict=True)
    for at, ((start, stop), limit) in enumerate(bounds):
        inflater = zlib.decompressobj()
        try:
            value = inflater.decompress(data[start:stop].data, limit + 1)
        except zlib.error as error:
            raise BadValueError(at, f"expected zlib data, found other bytes ({error})") from None
        if len(value) > limit:
            raise BadValueError(at, f"expected at most {limit:,} bytes once inflated, found more")
        if not inflater.eof or inflater.unused_data:
            raise BadValueError(at, "its zlib data is cut short, or has other bytes after it")
        joined += value
        ends.append(len(joined))
        if len(joined) > INT32_MAX:
            raise batch_too_large_error("zlib values that inflate to over 2 GiB")
    return np.frombuffer(joined, np.uint8), int64s(ends)


def _shaped(type: pa.DataType, offsets: Offsets, elements: pa.Array, dims: Offsets) -> pa.Array:
    """Returns flat elements as arrays of this type. `dims` has a row for each."""
    count, rank = dims.shape
    if isinstance(type, pa.FixedShapeTensorType):
        return fixed_shape_array(type, count, elements, None)
    if not type.num_fields:
        return elements
    bounds = np.arange(count + 1) * rank
    if pa.types.is_struct(type):
        return shaped_array(type, offsets, elements, bounds, dims.ravel(), None)
    if rank == 1:
        return nest(type, int64s(offsets), elements, None)
    return nested_array(type, elements, bounds, dims.ravel(), None)
