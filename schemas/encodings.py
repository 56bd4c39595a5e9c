"""Describes the ways in which other programs store arrays, by the plain features that hold them."""

import math
import sys
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.schema import Feature
from tfshard.schemas.tensors import ELEMENT_TYPES, Shape, Tensor, is_list, tensor_of
from tfshard.schemas.type_names import type_name

_INFLATED_AT_ONCE = 64 << 20
_GUESSED_SIZE, _MOST_GUESSED_ITEMS = 256, 1 << 16  # of one size that varies, and of all together


class EncodedForm(NamedTuple):
    """What the type of a feature with an Encoding says: the lists around its arrays, and those."""

    lists: tuple[pa.DataType, ...]  # outermost first
    array_type: pa.DataType
    dtype: str
    shape: Shape

    @property
    def has_shape_key(self) -> bool:
        """Whether records give each array's shape, as its size alone cannot tell it."""
        return self.shape.count(None) > 1

    @property
    def element(self) -> pa.DataType:
        type = getattr(self.array_type, "storage_type", self.array_type)
        while type.num_fields:
            type = type.field(0).type
        return type

    @property
    def element_bytes(self) -> int:
        return int(max(1, ELEMENT_TYPES[self.dtype].bit_width // 8))


def encoded_form(feature: Feature) -> EncodedForm:
    """Takes apart the type of a feature with an Encoding. Raises DataError if they do not fit."""
    encoding, type, lists = feature.encoding, feature.type, list[pa.DataType]()
    assert encoding
    while len(lists) < encoding.lists and is_list(type):
        lists.append(type)
        type = type.value_type
    held = tensor_of(type)
    tensor = feature.tensor or held
    if len(lists) != encoding.lists or not held or not tensor or tensor.shape is None:
        raise _refusal(feature, f"{type_name(feature.type)} holds no such arrays")
    is_flat, unknown = encoding.values == "list", tensor.shape.count(None)
    problems = {
        f"{type_name(type)} is no array of {tensor.dtype}": held.dtype != tensor.dtype,
        f"{type_name(type)} cannot have the shape {list(tensor.shape)}": (
            held.shape is not None and not _may_agree(held.shape, tensor.shape)
        ),
        "an array may have no dimension of size 0": 0 in tensor.shape,
        "arrays in lists take a `type` and no `tensor`": bool(lists and feature.tensor),
        "a feature list takes one array for each step, so `lists: 1`": (
            feature.sequence and (len(lists) != 1 or unknown > 1)
        ),
        "strings have no raw bytes": not is_flat and tensor.dtype == "string",
        f"no list holds {tensor.dtype}": is_flat and tensor.dtype.startswith(("complex", "bf")),
        "a flat list tells only one unknown dimension": is_flat and unknown > (0 if lists else 1),
        "one list around flat arrays is their first dimension": is_flat and len(lists) == 1,
    }
    if problem := next((text for text, is_found in problems.items() if is_found), None):
        raise _refusal(feature, problem)
    return EncodedForm(tuple(lists), type, tensor.dtype, tensor.shape)


def _may_agree(one: Shape, other: Shape) -> bool:
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(len({*pair} - {None}) < 2 for pair in pairs)


def _refusal(feature: Feature, problem: str) -> DataError:
    return DataError(
        f"column {quoted(feature.name)}: its encoding does not fit it: {problem}. "
        "Correct the schema file."
    )


def stored_parts(feature: Feature) -> list[Feature]:
    """Returns the plain features, one for each key, that hold a feature with an Encoding.

    The values come first, and then their row lengths, outermost first. Any shapes follow, with
    row lengths of their own. The keys are named as TFDS names them.
    """
    assert feature.encoding
    form, key = encoded_form(feature), feature.record_key
    numbers = _list_of(pa.int64())
    if feature.encoding.values != "list":
        values = _list_of(pa.large_binary()) if form.lists else pa.large_binary()
    else:
        element = pa.float32() if form.dtype == "float64" else form.element
        values = _list_of(element) if form.lists or form.shape else element
    types = (
        {f"{key}/value": values, f"{key}/shape": numbers} if form.has_shape_key else {key: values}
    )
    if len(form.lists) > 1:
        lengths = {f"ragged_row_lengths_{at}": numbers for at in range(len(form.lists) - 1)}
        types = {
            f"{outer}/{inner}": own
            for outer, type in types.items()
            for inner, own in {"ragged_flat_values": type, **lengths}.items()
        }
    return [
        Feature(feature.name, type, sequence=feature.sequence, key=own)
        for own, type in types.items()
    ]


def _list_of(item: pa.DataType) -> pa.DataType:
    return pa.large_list(pa.field("item", item, nullable=False))


def nested_type(element: pa.DataType, shape: Shape) -> pa.DataType:
    """Returns lists of lists, one level for each dimension."""
    for size in reversed(shape):
        element = pa.list_(element, -1 if size is None else size)
    return element


def array_type(element: pa.DataType, tensor: Tensor, lists: Shape = ()) -> pa.DataType:
    """Returns the type of a feature that holds such arrays, in lists of these lengths if any."""
    assert tensor.shape is not None
    return nested_type(element, (*lists, *tensor.shape)) if lists else tensor.arrow_type(element)


def inflated_row_bytes(features: Iterable[Feature]) -> int:
    """Guesses what a record's zlib values inflate to, of which its own size tells nothing."""
    total = 0
    for feature in features:
        if feature.encoding and feature.encoding.values == "zlib":
            form = encoded_form(feature)
            sizes = [*(getattr(each, "list_size", None) for each in form.lists), *form.shape]
            guessed = min(_GUESSED_SIZE ** sizes.count(None), _MOST_GUESSED_ITEMS)
            total += form.element_bytes * guessed * math.prod(filter(None, sizes))
    return total


def rows_to_inflate(features: Iterable[Feature]) -> int:
    """Returns how many records should be decoded together, in view of their zlib values."""
    size = inflated_row_bytes(features)
    return max(1, _INFLATED_AT_ONCE // size) if size else sys.maxsize
