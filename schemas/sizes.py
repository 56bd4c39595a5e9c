"""What an Arrow type alone tells about the memory that its values take."""

import pyarrow as pa

_OFFSET_BYTES = 4


def null_bytes(type: pa.DataType) -> int:
    """The bytes that a null takes, which is the least that any value of the type does."""
    type = getattr(type, "storage_type", type)
    if pa.types.is_fixed_size_list(type):
        return int(type.list_size) * null_bytes(type.value_type)
    if pa.types.is_struct(type):
        return sum(null_bytes(field.type) for field in type)
    if pa.types.is_null(type):
        return 0
    if pa.types.is_primitive(type) or pa.types.is_fixed_size_binary(type):
        return int(type.bit_width + 7) // 8
    return int(type.byte_width) if pa.types.is_decimal(type) else _OFFSET_BYTES


def leaf_types(type: pa.DataType) -> list[pa.DataType]:
    """The types inside all lists, maps and structs, in the order of Parquet's columns."""
    type = getattr(type, "storage_type", type)
    children = [type.field(i).type for i in range(type.num_fields)]
    return [leaf for child in children for leaf in leaf_types(child)] or [type]
