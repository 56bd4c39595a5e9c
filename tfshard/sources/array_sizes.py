"""Measures the values of an Arrow slice, without those of the array that it was cut from."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TEXT_AND_BYTES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_VIEWS = (pa.string_view(), pa.binary_view())


def plain_bytes(array: pa.Array, dictionaries: bool = True) -> int:
    """Estimates the bytes of a slice's values, with views and, if asked, dictionaries decoded."""
    array = getattr(array, "storage", array)
    type = array.type
    if not len(array):
        return 0
    if pa.types.is_dictionary(type):
        if not dictionaries:
            return int(array.indices.nbytes)
        values = array.dictionary
        if values.type in _TEXT_AND_BYTES + _VIEWS:
            return int(value_lengths(values)[array.indices.drop_null().to_numpy()].sum())
        return plain_bytes(values) * len(array) // max(len(values), 1)
    if type in _VIEWS:
        return int(value_lengths(array).sum())
    if pa.types.is_run_end_encoded(type):
        runs = array.values.slice(array.find_physical_offset(), array.find_physical_length())
        return plain_bytes(runs, dictionaries) * (len(array) if dictionaries else 1) // len(runs)
    if pa.types.is_struct(type):
        return sum(plain_bytes(array.field(i), dictionaries) for i in range(type.num_fields))
    if pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_map(type):
        start, stop = array.offsets[0].as_py(), array.offsets[-1].as_py()
        return plain_bytes(array.values[start:stop], dictionaries)
    if pa.types.is_fixed_size_list(type):
        items = array.values.slice(array.offset * type.list_size, len(array) * type.list_size)
        return plain_bytes(items, dictionaries)
    if pa.types.is_list_view(type) or pa.types.is_large_list_view(type):
        used: int = pc.sum(pc.list_value_length(array), min_count=0).as_py()
        return plain_bytes(array.values, dictionaries) * used // max(len(array.values), 1)
    return int(array.nbytes)


def value_lengths(array: pa.Array) -> np.ndarray:
    """Returns the bytes of each text or binary value, and 0 for a null."""
    if array.type not in _VIEWS:
        return np.asarray(pc.binary_length(array).fill_null(0))
    # pyarrow has no kernel for views. Each is four int32s, of which the first is its length.
    views = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)
    return np.where(np.asarray(array.is_valid()), views[::4], 0)
