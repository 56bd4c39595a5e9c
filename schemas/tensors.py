"""The dtypes of serialized tensors, and the Arrow columns that hold tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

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


@dataclass(frozen=True)
class Tensor:
    """A feature stored as `tf.io.serialize_tensor` stores it.

    `None` in `shape` is a dimension that varies; a `shape` of `None` means that the rank does.
    """

    dtype: str
    shape: tuple[int | None, ...] | None

    def arrow_type(self, element: pa.DataType | None = None) -> pa.DataType:
        """The column for such tensors, where they did not come from an Arrow column."""
        element = element or ELEMENT_TYPES[self.dtype]
        if self.shape == ():
            return element
        if self.shape is not None and len(self.shape) == 1:
            return pa.list_(element)
        sizes = [size or 0 for size in self.shape or [0]]
        if math.prod(sizes) and (pa.types.is_integer(element) or pa.types.is_floating(element)):
            return pa.fixed_shape_tensor(element, sizes)
        return shaped_type(element)


def shaped_type(element: pa.DataType) -> pa.DataType:
    """The column that holds tensors of any shape: row-major values, and each one's shape."""
    return pa.struct({"data": pa.list_(element), "shape": pa.list_(pa.int64())})


def with_shape(lists: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Lists of row-major values as tensors of one shape, in a struct of data and shape."""
    shapes = pa.repeat(pa.scalar(shape, pa.list_(pa.int64())), len(lists))
    return pa.StructArray.from_arrays([lists, shapes], ["data", "shape"], mask=lists.is_null())


def is_list(type: pa.DataType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        not pa.types.is_map(type)
    )


def contains_type(type: pa.DataType, matches: Callable[[pa.DataType], bool]) -> bool:
    """Return whether this type, or a type at any depth inside it, `matches`."""
    if matches(type):
        return True
    if isinstance(type, pa.BaseExtensionType):
        return contains_type(type.storage_type, matches)
    if pa.types.is_dictionary(type):
        return contains_type(type.value_type, matches)
    return any(contains_type(type.field(at).type, matches) for at in range(type.num_fields))


def is_shaped(type: pa.DataType) -> bool:
    return bool(
        pa.types.is_struct(type)
        and [field.name for field in type] == ["data", "shape"]
        and all(is_list(field.type) for field in type)
    )


def tensor_of(type: pa.DataType) -> Tensor | None:
    """The tensor that a value of this column is, or None if it cannot be one."""
    shape: tuple[int | None, ...] | None = ()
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
