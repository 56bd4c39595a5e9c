"""The correctness check: a digest of every value, null and length of a table, in row order.

It does not depend on where batches end, on the order of columns, or on the width of integers.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Fingerprint = dict[str, int]

# What readers that have no nulls put in their place. No workload holds these values.
NO_NUMBER, NO_TEXT = -1, b""


class WrongOutputError(Exception):
    pass


def fingerprint(batches: Iterable[pa.RecordBatch | pa.Table]) -> Fingerprint:
    sums: Fingerprint = {}
    for batch in batches:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            for array in getattr(column, "chunks", [column]):
                for part, data in _parts(array, name):
                    sums[part] = zlib.crc32(data, sums.get(part, 0))
    return sums


def fingerprint_by_id(batches: Iterable[pa.RecordBatch | pa.Table]) -> Fingerprint:
    """Return the fingerprint of rows that may come in any order. A file's id is its base name."""
    table = pa.concat_tables(map(pa.table, batches), promote_options="default")
    if "id" in table.column_names:
        return fingerprint([table.sort_by("id")])
    ids = pc.replace_substring_regex(table["path"], r".*/|\.\w+$", "").cast(pa.int64())
    return fingerprint([table.take(pc.sort_indices(ids))])


def require_same(found: Fingerprint, expected: Fingerprint, who: str) -> None:
    wrong = sorted(key for key in found | expected if found.get(key) != expected.get(key))
    require(not wrong, f"{who} differs from its input in: {', '.join(wrong[:5])}")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise WrongOutputError(otherwise)


def _parts(array: pa.Array, name: str) -> Iterator[tuple[str, Any]]:
    if not len(array):
        return
    if array.null_count:
        yield f"{name} nulls", array.is_null().to_numpy(zero_copy_only=False)
        array = array.drop_null()
    else:
        yield f"{name} nulls", bytes(len(array))
    if pa.types.is_integer(array.type):
        yield f"{name} values", array.to_numpy().astype(np.int64, copy=False)
    elif pa.types.is_floating(array.type):
        yield f"{name} values", array.to_numpy().astype(np.float32, copy=False)
    elif pa.types.is_nested(array.type):
        yield f"{name} lengths", pc.list_value_length(array).to_numpy().astype(np.int64)
        yield from _parts(array.flatten(), f"{name} item")
    elif len(array):
        array = array.cast(pa.large_binary())
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
        yield f"{name} lengths", np.diff(bounds)
        yield f"{name} bytes", memoryview(data)[bounds[0] : bounds[-1]]


def as_arrow(batch: pa.RecordBatch | Mapping[str, Any]) -> pa.RecordBatch:
    """Convert a reader's batch of NumPy, torch or TensorFlow columns."""
    if isinstance(batch, pa.RecordBatch):
        return batch
    return pa.record_batch({name: _column(column) for name, column in batch.items()})


def _column(column: Any) -> pa.Array:
    if hasattr(column, "row_splits"):
        return pa.LargeListArray.from_arrays(column.row_splits.numpy(), column.values.numpy())
    if hasattr(column, "numpy"):
        column = column.numpy()
    if isinstance(column, list) or column.dtype == object:
        return pa.array([None if _is_no_text(value) else value for value in column])
    if column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
    if column.dtype.kind == "i":
        column = np.ma.filled(column, NO_NUMBER)
        return pa.array(column, mask=column == NO_NUMBER)
    return pa.array(column)


def _is_no_text(value: Any) -> bool:
    return isinstance(value, bytes) and value == NO_TEXT
