"""Takes Arrow lists apart into offsets and items, and puts them together again."""

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import (
    Flags,
    Offsets,
    bit_buffer,
    has_large_offsets,
    int64s,
    offsets_from,
    offsets_of,
    parent_array,
    take,
    validity_of,
)
from tfshard.codec.values import BadValueError
from tfshard.errors import DataError

INT32_MAX = 2**31 - 1


def unnest(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """Returns offsets from 0, and just the items that they cover. A null list has none."""
    if pa.types.is_fixed_size_list(array.type):
        offsets = np.arange(array.offset, array.offset + len(array) + 1) * array.type.list_size
    else:
        offsets = int64s(offsets_of(array))
        if offsets[0] < 0 or offsets[-1] > len(array.values) or (offsets[1:] < offsets[:-1]).any():
            raise damaged_offsets_error()
    items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    if (valid := validity_of(array)) is not None:
        lengths = np.diff(offsets)
        if lengths[~valid].any():  # Arrow lets a null hide items
            kept = np.flatnonzero(np.repeat(valid, lengths))
            return offsets_from(lengths * valid), take(items, kept)
    return offsets - offsets[0] if offsets[0] else offsets, items


def owners(offsets: Offsets, items: Offsets) -> Offsets:
    """Returns the index of the list that each of these items lies in."""
    return int64s(np.searchsorted(offsets, items, "right") - 1)


def owner(offsets: Offsets, item: int) -> int:
    return int(np.searchsorted(offsets, item, "right")) - 1


def damaged_offsets_error() -> DataError:
    return DataError("a column's Arrow offsets point outside its values, so its source is damaged.")


def batch_too_large_error(what: str) -> DataError:
    return DataError(
        f"these records hold {what}, which is more than one batch can. Read fewer at a time."
    )


def nest(type: pa.DataType, offsets: Offsets, items: pa.Array, valid: Flags | None) -> pa.Array:
    """Undoes `unnest`. Raises BadValueError for a fixed-size list of another size."""
    count = len(offsets) - 1
    if pa.types.is_fixed_size_list(type):
        return _nest_fixed(type, np.diff(offsets), items, valid)
    if has_large_offsets(type):
        buffer = pa.py_buffer(offsets)
    elif offsets[-1] > INT32_MAX:
        raise batch_too_large_error(f"{offsets[-1]:,} list items in one column")
    else:
        buffer = pa.py_buffer(offsets.astype(np.int32))
    return pa.Array.from_buffers(type, count, [bit_buffer(valid), buffer], children=[items])


def _nest_fixed(
    type: pa.DataType, lengths: Offsets, items: pa.Array, valid: Flags | None
) -> pa.Array:
    size = type.list_size
    if (wrong := (lengths != size) & (lengths != 0)).any():
        first = int(wrong.argmax())
        raise BadValueError(first, f"expected {size:,} values, found {lengths[first]:,}")
    filled = lengths == size  # other writers may spell null as an empty list
    if filled.all():
        return parent_array(type, len(lengths), [items], valid)
    lists = parent_array(type, int(filled.sum()), [items])
    return take(lists, np.cumsum(filled) - 1, filled if valid is None else filled & valid)
