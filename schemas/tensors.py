"""The dtypes of serialized tensors, and the Arrow columns that hold tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

Shape: TypeAlias = tuple[int | None, ...]  # None is a size that varies

# The Arrow type of one element. Arrow has no bfloat16 or complex numbers: those stay bytes.
ELEMENT_TYPES: dict[str, pa.DataType] = {
    "bool": pa.bool_(),
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "uint8": pa.uint8(),
    "uint16": pa.uint16(),
    "uint32": pa.uint32(),
    "uint64": pa.uint64(),
    "float16": pa.float16(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "bfloat16": pa.binary(2),
    "complex64": pa.binary(8),
    "complex128": pa.binary(16),
    "string": pa.binary(),
}

# Each dtype's number in tensorflow.DataType.
DTYPE_NUMBERS = {
    "float32": 1,
    "float64": 2,
    "int32": 3,
    "uint8": 4,
    "int16": 5,
    "int8": 6,
    "string": 7,
    "complex64": 8,
    "int64": 9,
    "bool": 10,
    "bfloat16": 14,
    "uint16": 17,
    "complex128": 18,
    "float16": 19,
    "uint32": 22,
    "uint64": 23,
}


@dataclass(frozen=True)
class Tensor:
    """The dtype and shape of a feature that is stored as `tf.io.serialize_tensor` stores it.

    `None` in `shape` is a dimension that varies; a `shape` of `None` means that the rank does.
    """

    dtype: str
    shape: Shape | None

    def arrow_type(self, element: pa.DataType | None = None) -> pa.DataType:
        """Returns the Arrow type for such tensors, where no input column has decided it."""
        element = element or ELEMENT_TYPES[self.dtype]
        if self.shape == ():
            return element
        if self.shape is not None and len(self.shape) == 1:
            return pa.list_(element)
        sizes = [size or 0 for size in self.shape or [0]]
        if math.prod(sizes) and (pa.types.is_integer(element) or pa.types.is_floating(element)):
            return pa.fixed_shape_tensor(element, sizes)
        return shaped_type(element)

    def covers(self, other: "Tensor") -> bool:
        """Returns whether every tensor that `other` allows is one that this allows."""
        return self.dtype == other.dtype and shape_covers(self.shape, other.shape)


def shape_covers(wide: Shape | None, narrow: Shape | None) -> bool:
    """Returns whether every shape that `narrow` allows is one that `wide` allows."""
    if wide is None or narrow is None:
        return wide is None
    pairs = zip(wide, narrow, strict=False)
    return len(wide) == len(narrow) and all(size in (None, own) for size, own in pairs)


def shaped_type(element: pa.DataType) -> pa.DataType:
    """Returns the type that holds tensors of any shape: a struct of row-major data and shape."""
    return pa.struct({"data": pa.list_(element), "shape": pa.list_(pa.int64())})


def with_shape(lists: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Returns lists of row-major values as a `shaped_type` array, all with this shape."""
    shapes = pa.repeat(pa.scalar(shape, pa.list_(pa.int64())), len(lists))
    return pa.StructArray.from_arrays([lists, shapes], ["data", "shape"], mask=lists.is_null())


def is_list(type: pa.DataType) -> bool:
    """Returns whether this is a plain, large or fixed-size list. A map is not."""
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        not pa.types.is_map(type)
    )


def nested_types(type: pa.DataType) -> Iterator[pa.DataType]:
    """Yields this type, then the types of its items and fields at every depth."""
    yield type
    for at in range(type.num_fields):
        yield from nested_types(type.field(at).type)


def contains_type(type: pa.DataType, matches: Callable[[pa.DataType], bool]) -> bool:
    """Returns whether this type, or a type at any depth inside it, `matches`."""
    if matches(type):
        return True
    if isinstance(type, pa.BaseExtensionType):
        return contains_type(type.storage_type, matches)
    if pa.types.is_dictionary(type):
        return contains_type(type.value_type, matches)
    return any(contains_type(type.field(at).type, matches) for at in range(type.num_fields))


def is_shaped(type: pa.DataType) -> bool:
    """Returns whether this is a struct of data and shape, as `shaped_type` gives."""
    return bool(
        pa.types.is_struct(type)
        and [field.name for field in type] == ["data", "shape"]
        and all(is_list(field.type) for field in type)
    )


def tensor_of(type: pa.DataType) -> Tensor | None:
    """Returns the Tensor that describes one value of this type, or None if none can."""
    shape: Shape | None = ()
    if isinstance(type, pa.FixedShapeTensorType):
        shape, type = tuple(type.shape), type.value_type
    elif is_shaped(type):
        shape, type = None, type[0].type.value_type
    else:
        sizes = []
        while is_list(type):
            sizes.append(getattr(type, "list_size", None))
            type = type.value_type
        shape = tuple(sizes)
    if type in (pa.string(), pa.large_string(), pa.large_binary()):
        return Tensor("string", shape)
    return next((Tensor(name, shape) for name, t in ELEMENT_TYPES.items() if t == type), None)
